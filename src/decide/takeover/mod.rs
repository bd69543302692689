//! How an operator that something else has installed becomes an extension.

pub mod adoption;
pub mod convert;
pub mod helm;
