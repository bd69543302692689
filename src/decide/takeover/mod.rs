//! How an operator that something else has installed becomes an extension.

pub mod convert;
pub mod helm;
pub mod olm_release;
pub mod predecessor;
