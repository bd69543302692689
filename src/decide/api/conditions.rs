//! The closed lists of condition types and reasons, and how a new condition replaces an old one.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff::Timestamp;

use crate::decide::base::text;

/// Kubernetes' own bound on a condition's message.
const MAX_MESSAGE_BYTES: usize = 32_768;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Ready,
    Installed,
    Progressing,
    Available,
    UpgradeAvailable,
    RequirementsMet,
    Stalled,
    Deprecated,
    PackageDeprecated,
    ChannelDeprecated,
    BundleDeprecated,
    Serving,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    True,
    False,
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Succeeded,
    Failed,
    Absent,
    // Progressing
    Retrying,
    Blocked,
    InvalidConfiguration,
    RollingOut,
    ProgressDeadlineExceeded,
    RolledBack,
    Paused,
    Uninstalling,
    // Available
    ProbesSucceeded,
    ProbeFailure,
    Reconciling,
    // UpgradeAvailable
    Upgrading,
    AwaitingApproval,
    AwaitingWindow,
    AwaitingHook,
    HookFailed,
    HeldByOperator,
    HeldByDependent,
    NeedsNewerKubernetes,
    OutsideRange,
    OtherChannel,
    NoPath,
    UpToDate,
    CatalogsUnreadable,
    // RequirementsMet
    Unmet,
    // The deprecation conditions
    Deprecated,
    NotDeprecated,
    DeprecationStatusUnknown,
    // Serving
    Available,
    Unavailable,
    UserSpecifiedUnavailable,
}

/// A condition without its generation and time.
#[derive(Clone, Debug, PartialEq)]
pub struct Statement {
    pub kind: Type,
    pub status: Status,
    pub reason: Reason,
    pub message: String,
}

impl Type {
    pub fn is(self, status: Status, reason: Reason, message: impl Into<String>) -> Statement {
        Statement { kind: self, status, reason, message: message.into() }
    }

    /// The condition of this type.
    pub fn find(self, conditions: &[Condition]) -> Option<&Condition> {
        let name = format!("{self:?}");
        conditions.iter().find(|condition| condition.type_ == name)
    }
}

impl Reason {
    pub fn is_of(self, condition: &Condition) -> bool {
        condition.reason == format!("{self:?}")
    }
}

impl Statement {
    /// This statement as a condition. It keeps the transition time in `old` unless its status changed.
    pub fn condition(&self, old: &[Condition], generation: Option<i64>, now: Timestamp) -> Condition {
        let status = format!("{:?}", self.status);
        let unchanged = self.kind.find(old).filter(|condition| condition.status == status);
        let lines: Vec<String> = self.message.lines().map(text::printable).collect();
        Condition {
            type_: format!("{:?}", self.kind),
            status,
            reason: format!("{:?}", self.reason),
            message: text::shorten(&lines.join("\n"), MAX_MESSAGE_BYTES),
            observed_generation: generation,
            last_transition_time: unchanged.map_or(Time(now), |condition| condition.last_transition_time.clone()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_transition_time_moves_only_with_the_status() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let old = [Type::Ready.is(Status::False, Reason::Retrying, "a").condition(&[], Some(1), at(1))];
        let same = Type::Ready.is(Status::False, Reason::Blocked, "b").condition(&old, Some(2), at(2));
        let flipped = Type::Ready.is(Status::True, Reason::Succeeded, "c").condition(&old, Some(2), at(2));
        assert_eq!((same.last_transition_time.0, same.reason.as_str()), (at(1), "Blocked"));
        assert_eq!(flipped.last_transition_time.0, at(2));
    }

    #[test]
    fn a_message_is_printable_and_fits() {
        let message = format!("a\x1b\n{}", "é".repeat(40_000));
        let condition = Type::Ready.is(Status::False, Reason::Failed, message).condition(&[], None, Timestamp::MIN);
        assert!(condition.message.starts_with("a\\u{1b}\né"));
        assert!(condition.message.len() <= MAX_MESSAGE_BYTES);
    }
}
