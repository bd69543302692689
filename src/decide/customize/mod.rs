//! What an admin lays over a bundle: `patches` change its objects, and `ignore` leaves fields of them to others.

pub mod drift;
pub mod ignore;
mod lists;
mod merge;
mod patch;
mod selector;

pub use ignore::Ignore;
pub use patch::{Patch, Patches, Refusal};

#[cfg(test)]
mod tests;
