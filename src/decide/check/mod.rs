//! What must hold before a step writes anything, judged on values.

pub mod crd;
pub mod permissions;
mod problem;
pub mod requirements;
mod topic;
pub mod trust;

pub use problem::{Flaw, Problem, ProblemKind};
pub use topic::Topic;
