//! A step: while it is pending, after it has failed, and in the history.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::Release;
use crate::decide::base::version::Version;

/// A release that is being applied.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Step {
    pub kind: StepKind,
    pub release: Release,
    pub began: Timestamp,
    /// [`of_choice`](super::digest::of_choice) when the step began.
    #[serde(rename = "asked")]
    pub request_digest: String,
    /// It adds conversion or changes a storage version, so it is never rolled back unasked.
    #[serde(default)]
    pub one_way: bool,
    /// Set while the extension is paused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub paused_at: Option<Timestamp>,
    /// How long earlier pauses have lasted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub paused_seconds: Option<i64>,
}

impl Step {
    pub fn new(kind: StepKind, release: Release, began: Timestamp, request_digest: String) -> Self {
        Self { kind, release, began, request_digest, one_way: false, paused_at: None, paused_seconds: None }
    }

    /// Notes that a pause begins or ends.
    pub fn set_paused(&mut self, is_paused: bool, now: Timestamp) {
        if let Some(since) = std::mem::replace(&mut self.paused_at, is_paused.then_some(now)) {
            let seconds = now.duration_since(since).as_secs().max(0);
            self.paused_seconds = Some(self.paused_seconds.unwrap_or(0).saturating_add(seconds)).filter(|sum| *sum > 0);
        }
    }

    /// The time from which its deadlines count: when it began, moved on by its pauses.
    pub fn counts_from(&self) -> Timestamp {
        self.began.checked_add(SignedDuration::from_secs(self.paused_seconds.unwrap_or(0))).unwrap_or(self.began)
    }

    /// Whether it brings another bundle than the installed one.
    pub fn is_hop(&self) -> bool {
        matches!(self.kind, StepKind::Install | StepKind::Upgrade)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum StepKind {
    Install,
    Upgrade,
    /// What the history calls an upgrade to a lower version. No pending step has this kind.
    Downgrade,
    /// The installed bundle with another config.
    Reconfigure,
    /// The installed bundle again, in place of a step that was dropped.
    Return,
}

/// A step that failed and is not to be tried again while the spec and its image stay the same.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RolledBack {
    pub name: String,
    pub version: Version,
    pub image: String,
    /// [`of_attempt`](super::digest::of_attempt) when it failed.
    pub spec: String,
    pub cause: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PastStep {
    pub kind: StepKind,
    pub name: String,
    /// The version that was installed before.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<Version>,
    pub version: Version,
    /// Of the bundle's image.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    pub began: Timestamp,
    pub ended: Timestamp,
    pub outcome: StepOutcome,
}

impl PastStep {
    pub fn is_hop(&self) -> bool {
        matches!(self.kind, StepKind::Install | StepKind::Upgrade | StepKind::Downgrade)
    }
}

/// A bundle that cannot be installed, and that an edge leads round.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Detour {
    pub name: String,
    pub version: Version,
    pub cause: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum StepOutcome {
    Healthy,
    /// It failed, and was recorded as installed to reach the next hop.
    Continued,
    RolledBack,
    /// Another step took its place.
    Dropped,
}
