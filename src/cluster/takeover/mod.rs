//! Reads what OLM v0, OLM v1 or Helm has installed. The writes that end their hold are a change set like any other.

pub mod chart;
mod error;
mod find;
pub mod v0;
pub mod v1;

pub use error::Error;
