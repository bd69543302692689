//! Takes over operators that OLM v0 or v1 installed.
//!
//! A survey only reads, and gives a [`Predecessor`]. The record is written from that before anything is touched, and
//! [`finish`] works from the record alone. Each of its writes can be repeated, so a kill anywhere loses nothing.

mod claim;
mod error;
mod find;
mod finish;
mod helm;
mod made;
mod predecessor;
mod trust;
pub mod v0;
pub mod v1;

pub use error::Error;
pub use finish::finish;
pub use helm::Known;
pub use predecessor::Predecessor;
