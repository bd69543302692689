//! Where an extension stands when there is nothing more to do for now.

use k8s_openapi::jiff::Timestamp;

use super::Gate;

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Standing {
    Reached,
    Paused,
    /// There is no route, or its next step was refused.
    #[default]
    Stuck,
    Gated(Gate),
    /// With the time at which to look again, if nothing happens before.
    RollingOut(String, Option<Timestamp>),
    Failed(String),
    RolledBack(String),
    /// The extension is being deleted; with what that waits for.
    Uninstalling(String),
}
