//! What a conversion gives, or why it fails.

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Converted<T> {
    pub output: T,
    /// Each names the old object and what has no equal.
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{object}: {problem}")]
pub struct Error {
    pub(super) object: String,
    pub(super) problem: String,
}
