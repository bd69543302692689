//! What concerns several extensions at once: who holds an object, what may be shared, and who requires whom.

pub mod neighbours;
pub mod ownership;
pub mod sharing;

mod holdings;

pub use holdings::{Fleet, held_by};
