//! A Helm release as a value, and what a handover to an extension does with its objects and its values.

mod handover;
mod release;
mod scope;
mod values;

pub use handover::{Handover, Installed, crds_with_conversion};
pub use release::{Release, unzip};
pub use scope::watched_by_chart;
pub use values::Values;

#[cfg(test)]
mod tests;
