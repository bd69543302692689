//! Takes over operators that OLM v0, OLM v1 or Helm installed.
//!
//! For OLM, a survey only reads, and gives a [`Predecessor`]. The record is written from that before anything is touched, and
//! [`finish`] works from the record alone. Each of its writes can be repeated, so a kill anywhere loses nothing.

mod chart;
mod claim;
mod error;
mod find;
mod finish;
mod helm;
mod made;
mod predecessor;
mod seize;
mod trust;
pub mod v0;
pub mod v1;

pub use chart::{Chart, Installed};
pub use error::Error;
pub use finish::finish;
pub use helm::OlmBundle;
pub use predecessor::Predecessor;
pub use seize::seize;
