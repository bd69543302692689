//! What the running release has to show beyond ready pods: that it leads, and that its operands stay ready.

use std::collections::BTreeSet;

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::HookRun;
use crate::decide::base::version::Version;

/// Noted when a step begins. Leaders and default operands outlast the step, since the next hop waits for them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Trial {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub leaders: Vec<Leader>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub led: Option<Led>,
    /// Why the step went on without a leader.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub never_led: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub operands: Vec<ReadyBefore>,
    /// A sample of the objects that were `Ready` before the last hop, if the spec listed no operands. They hold back
    /// the next hop. A kind with no ids could not be read then, so each of its objects counts.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub default_operands: Vec<ReadyBefore>,
    /// Since when the next hop has waited for them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lapsed_since: Option<Timestamp>,
    /// Since when all of `operands` have been ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready_since: Option<Timestamp>,
    /// How long they had been ready before each relapse. It is added to the step's deadline.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub settled_seconds: Option<i64>,
    /// The version that had last run on the data that this first install found.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kept_version: Option<Version>,
    /// The hop is a way out of a failure, so no hook runs for it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub skips_hooks: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after_hook: Option<HookRun>,
    /// `Continue` has passed through the installed bundle, which has got healthy after all.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_recovered: bool,
}

/// A Lease that the operator held when the step began.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Leader {
    pub namespace: String,
    pub lease: String,
    /// One of these must lead now: the Deployment that held it or, if the step drops that, those that the step adds.
    pub deployments: BTreeSet<String>,
}

/// For how long the running release has held the Leases of [`Trial::leaders`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Led {
    pub since: Timestamp,
    /// Another holder, such as the same pod after a restart, starts the count again.
    pub holders: BTreeSet<String>,
    /// When the release was first seen to lead.
    pub first: Timestamp,
}

/// The objects of one kind that were ready when the step began.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReadyBefore {
    pub group: String,
    pub kind: String,
    /// The end of each one's UID.
    pub ids: BTreeSet<String>,
}

impl Led {
    /// When the next hop stops waiting, even if the release keeps losing its Lease.
    pub fn expires(&self) -> Timestamp {
        self.first.checked_add(SignedDuration::from_mins(5)).unwrap_or(self.first)
    }
}

impl Trial {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// What is left of it once its step has ended. The hop after a failed one does not wait for that to lead.
    pub(super) fn after_step(self, is_healthy: bool) -> Self {
        Self {
            leaders: self.leaders,
            led: if is_healthy { self.led } else { None },
            never_led: self.never_led,
            default_operands: if is_healthy { self.default_operands } else { Vec::new() },
            ..Self::default()
        }
    }
}
