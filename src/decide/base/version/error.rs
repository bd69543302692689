//! The error of both range dialects.

/// A range that does not parse.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("version range {range:?} is invalid: {cause}")]
pub struct Error {
    pub(super) range: String,
    pub(super) cause: String,
}
