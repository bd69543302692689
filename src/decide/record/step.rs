//! A step: while it is pending, after it has failed, and in the history.

use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Release;
use crate::version::Version;

/// A release that is being applied.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Step {
    pub kind: StepKind,
    pub release: Release,
    pub began: Timestamp,
    /// [`of_choice`](super::digest::of_choice) when the step began.
    pub asked: String,
    /// It adds conversion or changes a storage version, so it is never rolled back unasked.
    #[serde(default)]
    pub one_way: bool,
}

impl Step {
    pub fn new(kind: StepKind, release: Release, began: Timestamp, asked: String) -> Self {
        Self { kind, release, began, asked, one_way: false }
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
    pub version: Version,
    pub began: Timestamp,
    pub ended: Timestamp,
    pub outcome: StepOutcome,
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
