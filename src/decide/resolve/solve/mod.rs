//! From a package to all that must be installed for it, or to the chain of reasons why nothing will do.
//!
//! [`solve`] takes every package of the catalogs and what the cluster has. It picks at most one bundle for each
//! package, and changes nothing that is installed. `docs/resolving.md` states the rules.

mod candidates;
mod conflict;
mod extension;
mod reasons;
mod search;
mod state;
mod universe;

pub use extension::Filter;
pub use search::solve;
pub use universe::{Pick, Present, Universe, Unsolvable};

#[cfg(test)]
mod tests;
