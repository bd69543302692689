//! What a command fails with.

/// Any error or message, by `?` or `into`. It is printed with its causes.
pub type Error = Box<dyn std::error::Error + Send + Sync>;
