//! Deadlines.

use k8s_openapi::jiff::{SignedDuration, Timestamp};

/// A wait that would overflow never ends.
pub(super) fn after(time: Timestamp, wait: SignedDuration) -> Timestamp {
    time.checked_add(wait).unwrap_or(Timestamp::MAX)
}
