//! What has been seen of the operator beyond its Deployments' health.

use super::leaders::Leadership;

/// The default is an operator of which nothing is awaited.
#[derive(Clone, Debug, Default)]
pub struct Observed {
    pub leadership: Leadership,
    /// Why the operands that the step waits for are not all ready.
    pub unready: Option<String>,
    pub default_operands: DefaultOperands,
    /// Why the operator must not be upgraded now.
    pub veto: Option<String>,
    /// The group and kind of each of the running release's CRDs, if its bundle has been read.
    pub kinds: Option<Vec<(String, String)>>,
    /// How many objects were read to find all this out.
    pub listed: u64,
}

/// How the objects do that were `Ready` before the last hop. They are read only when the next hop is due.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum DefaultOperands {
    #[default]
    Unread,
    Ready,
    /// Some are not ready, or cannot be read; with the cause.
    Lapsed(String),
}
