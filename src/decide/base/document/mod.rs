//! JSON and YAML files as values, read as kubectl reads them.
//!
//! Bundles are written for, and tested with, Go's YAML 1.1 reader: there `0644` is octal, `yes` is true and the last of
//! two equal keys wins. Reading them any other way would silently install something else. Size, depth, the number of nodes
//! and what aliases expand to are bounded by [`crate::decide::base::limits::Limits`], and every error has a line.

mod budget;
mod edit;
mod error;
mod json;
mod list;
mod reader;
mod scalar;
mod shallow;
#[cfg(test)]
mod tests;
mod transcribe;
mod yaml;

pub use edit::Editor;
pub use error::{Cause, Error};
pub use list::unlist;
pub(crate) use reader::Reader;
pub use reader::{parse, parse_objects, to_yaml};
pub use shallow::shallow;
pub use transcribe::transcribe;
