//! Why an expression gives no answer.

/// The failure of an expression whose value is no boolean.
pub const NO_VERDICT: &str = "gives neither true nor false";

/// No message quotes a value, which may be a secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("it is not valid CEL: {0}")]
    Syntax(String),
    /// Kubernetes may well evaluate it.
    #[error("ratline cannot evaluate {0}")]
    Unsupported(String),
    /// Kubernetes has a budget of its own, and may evaluate it.
    #[error("ratline cannot evaluate so costly an expression")]
    TooCostly,
    /// It fails on this value in Kubernetes too.
    #[error("it {0}")]
    Failed(&'static str),
}
