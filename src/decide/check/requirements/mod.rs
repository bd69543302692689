//! What must be on the cluster before a bundle is installed. It is waited for: nothing is installed unasked.
//!
//! A package counts if another extension has installed it. An API counts if the cluster serves it, whoever brought it.

pub mod explain;
mod read;
mod requirement;

pub use read::{Error, collect, of_entry};
pub use requirement::{ClusterFacts, Need, Requirement, apis, packages, unmet};

#[cfg(test)]
mod tests;
