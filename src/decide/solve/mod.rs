//! From a package to all that must be installed for it, or to the chain of reasons why nothing will do.
//!
//! [`solve`] takes every package of the catalogs and what the cluster has. It picks at most one bundle for each
//! package, and changes nothing that is installed. `docs/dependencies.md` states the rules.

mod extension;
mod offers;
mod problem;
mod reasons;
mod search;

pub use extension::Filter;
pub use problem::{Pick, Present, Problem, Unsolvable};
pub use search::solve;

#[cfg(test)]
mod tests;
