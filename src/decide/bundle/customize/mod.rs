//! What an admin lays over a bundle: `patches` change its objects, and `ignore` leaves fields of them to others.

pub mod drift;
pub mod hand_edits;
pub mod ignore;
mod label_query;
mod lists;
mod merge;
mod patch;
pub mod private;
mod selector;

pub use hand_edits::HandEdits;
pub use ignore::Ignore;
pub use patch::{Patch, Patches, Refusal};

#[cfg(test)]
mod tests;
