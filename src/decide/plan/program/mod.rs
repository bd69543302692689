//! The operator as a running program: who leads, whether its operands are ready, and whether it objects to an upgrade.
//!
//! These functions read pods, Leases and custom objects. What follows from them is the planner's to decide.

pub mod job;
pub mod leaders;
mod observed;
pub mod operands;
mod pod;
#[cfg(test)]
mod tests;
pub mod veto;

pub use observed::{DefaultOperands, Observed};
pub use pod::Pod;
