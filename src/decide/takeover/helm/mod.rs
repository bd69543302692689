//! A Helm release as a value, and what a handover to an extension does with its objects and its values.

mod fate;
mod release;
mod values;

pub use fate::{Fate, is_of_release};
pub use release::{Release, unzip};
pub use values::Values;

#[cfg(test)]
mod tests;
