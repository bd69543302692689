//! What an extension's task remembers between reconciles. All of it can be lost: it only saves requests and paces retries.

use std::time::Instant;

use k8s_openapi::jiff::Timestamp;

use super::fetch::Fetcher;
use super::flaps::Flaps;
use super::render::Room;
use crate::cluster::observe::Untimed;
use crate::cluster::records::RecordHandle;
use crate::controller::backoff::Backoff;
use crate::decide::base::object::ObjectKey;
use crate::decide::bundle::desired::Desired;
use crate::decide::change::History;
use crate::decide::fleet::sharing::RuleSources;

#[derive(Default)]
pub struct Memory {
    /// `None` if the record has to be read.
    pub record: Option<RecordHandle>,
    pub upkeep: Upkeep,
    pub fetcher: Fetcher,
    pub is_anchored: bool,
    /// A reconcile was [evicted](super::render), and none has gone well since.
    pub is_slow: bool,
    /// Of maintaining, and of advancing.
    pub backoffs: [Backoff; 2],
    /// The generation of the spec that was last reconciled.
    pub generation: Option<i64>,
}

/// What is known of the running release's objects.
#[derive(Default)]
pub struct Upkeep {
    pub converged: Option<Converged>,
    /// This task has begun an apply, and so knows better than a stored receipt.
    pub has_tried: bool,
    pub flaps: Flaps,
    pub history: History,
    /// The workloads that it does not declare with zero replicas.
    pub needs_pods: Vec<ObjectKey>,
    pub untimed: Untimed,
    /// The group and kind of each of its CRDs, once it has been rendered.
    pub kinds: Option<Vec<(String, String)>>,
    /// The objects of a step that has just begun, so that they are not rendered twice.
    pub desired: Option<(Desired, Room)>,
    /// Of an apply that fails or waits.
    pub applying: Backoff,
    /// Of pruning or uninstalling.
    pub removal: Backoff,
    /// What pruning waits for.
    pub pruning: Option<String>,
}

/// The running release was applied in full. While this holds, a reconcile neither renders it nor sends a request.
pub struct Converged {
    /// While paused, a digest of how the objects stood, drift and all.
    pub paused_at: Option<String>,
    /// Optional objects whose kind the cluster does not serve.
    pub skipped: Vec<ObjectKey>,
    /// Objects that should be corrected, but that the extension's account may not write.
    pub uncorrected: Vec<ObjectKey>,
    /// When the first certificate expires, and when it is to be renewed.
    pub certificate: Option<(Timestamp, Timestamp)>,
    /// When `skipped` and `uncorrected` were last tried.
    pub at: Instant,
    /// `spec.serviceAccount`, which webhooks exempt.
    pub account: Option<String>,
    /// The workloads and Jobs after which the step has more to write.
    pub awaited: Vec<ObjectKey>,
    /// The objects that wait for those.
    pub postponed: Vec<ObjectKey>,
    /// Whose rules the extension has put into each role that it writes.
    pub rule_sources: RuleSources,
}
