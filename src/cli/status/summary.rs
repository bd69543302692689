//! Each extension, as its status and its record tell of it.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::ResourceExt;
use serde::Serialize;
use serde_json::Value;

use crate::decide::api::conditions::{Reason, Type};
use crate::decide::api::{BundleId, ClusterExtension, UpgradeStatus, WayOut};
use crate::decide::plan;
use crate::decide::record::{PastStep, Record, Release};

pub const STALE: &str =
    "no controller holds the Lease, so these facts are stale: nothing is watched, repaired or upgraded";
const GATES: [Reason; 4] =
    [Reason::AwaitingApproval, Reason::AwaitingWindow, Reason::HeldByOperator, Reason::HeldByDependent];

#[derive(Default, Serialize)]
pub struct Listing {
    pub extensions: Vec<Summary>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unreachable: Vec<Unreachable>,
}

#[derive(Serialize)]
pub struct Unreachable {
    pub context: String,
    pub error: String,
}

#[derive(Serialize)]
pub struct Summary {
    /// The kubeconfig's context, if several clusters are shown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context: Option<String>,
    pub name: String,
    pub package: String,
    pub namespace: String,
    /// `Ready` is true for the present spec, and a controller is running to keep that up to date.
    pub ready: bool,
    /// Only a person can free it.
    pub stalled: bool,
    pub deprecated: bool,
    pub installed: Option<BundleId>,
    /// The bundle that is being rolled out.
    pub pending: Option<BundleId>,
    pub upgrade: Option<UpgradeStatus>,
    pub conditions: Vec<Condition>,
    pub history: Vec<PastStep>,
    pub stuck: Option<Stuck>,
    /// No controller holds the Lease, so all of this is as it was when the last one stopped.
    pub stale: bool,
    /// What its pods run, if that was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub images: Option<BTreeSet<String>>,
}

#[derive(Serialize)]
pub struct Stuck {
    /// Often with the way out in words.
    pub why: String,
    /// Any one of these frees it.
    pub edits: Vec<Edit>,
    /// Nothing is wrong: the next hop is behind a gate, such as an approval.
    pub waiting: bool,
}

#[derive(Serialize)]
pub struct Edit {
    pub to: String,
    /// A merge patch for the ClusterExtension.
    pub patch: Value,
}

impl Summary {
    pub fn new(extension: ClusterExtension, record: Option<Record>, stale: bool) -> Self {
        let status = extension.status.clone().unwrap_or_default();
        let holding = |kind: Type| kind.find(&status.conditions).filter(|condition| condition.status == "True");
        let mut summary = Self {
            ready: !stale
                && holding(Type::Ready).is_some_and(|it| it.observed_generation == extension.metadata.generation),
            stalled: holding(Type::Stalled).is_some(),
            deprecated: holding(Type::Deprecated).is_some(),
            name: extension.name_any(),
            package: extension.spec.package().to_owned(),
            namespace: extension.spec.namespace.clone(),
            installed: match &record {
                Some(record) => record.installed.as_ref().map(Release::id),
                None => status.install.map(|install| install.bundle),
            },
            pending: record.as_ref().and_then(|record| Some(record.pending.as_ref()?.release.id())),
            upgrade: status.upgrade,
            conditions: status.conditions,
            history: record.map(|record| record.history).unwrap_or_default(),
            stuck: None,
            context: None,
            images: None,
            stale,
        };
        summary.stuck = summary.obstacle(&extension, status.ways_out);
        summary
    }

    fn obstacle(&self, extension: &ClusterExtension, ways_out: Vec<WayOut>) -> Option<Stuck> {
        let find = |kind: Type| kind.find(&self.conditions);
        let Some(progress) =
            find(Type::Progressing).filter(|it| it.observed_generation == extension.metadata.generation)
        else {
            let why = "the controller has not seen this spec yet; if that lasts, check that it is running".to_owned();
            return Some(Stuck { why, edits: Vec::new(), waiting: false });
        };
        // ratline wrote these patches, so one that does not parse has been tampered with, and is not offered.
        let edit = |WayOut { to, patch }: WayOut| Some(Edit { to, patch: serde_json::from_str(&patch).ok()? });
        let edits: Vec<Edit> = ways_out.into_iter().filter_map(edit).collect();
        let gate = find(Type::UpgradeAvailable).filter(|it| GATES.iter().any(|reason| reason.is_of(it)));
        let unhealthy = find(Type::Available).filter(|it| Reason::ProbeFailure.is_of(it));
        let (cause, waiting) = match (gate, unhealthy) {
            _ if Reason::RollingOut.is_of(progress) && edits.is_empty() => return None,
            (_, Some(unhealthy)) if Reason::Succeeded.is_of(progress) => (unhealthy, false),
            (gate, None) if Reason::Succeeded.is_of(progress) => (gate?, true),
            // An extension that is outside its range says `Retrying` even if it only waits behind a gate.
            (Some(_), None) if Reason::Retrying.is_of(progress) => {
                (progress, !self.stalled && plan::tells_only_of_gate(&progress.message))
            }
            _ => (progress, false),
        };
        Some(Stuck { why: cause.message.clone(), edits, waiting })
    }
}
