//! RBAC as sets of single rights: what an installing account needs, what it holds, and what an upgrade gains.

mod needs;
mod rights;

pub use needs::{Gain, Grant, for_hooks, gained, grants, least, manifests, plurals, watchable_in, writes};
pub use rights::{Right, Rights, Rule};

#[cfg(test)]
mod tests;
