//! Leadership. An operator's pod is ready long before it holds its Lease, and does nothing until then.
//!
//! A pod holds a Lease if the holder's identity begins with the pod's name, as it does with client-go.

use std::collections::BTreeSet;

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::Pod;
use crate::decide::api::{ClusterExtensionSpec, WayOut};
use crate::decide::base::object::{DEPLOYMENT, items, text};
use crate::decide::check::Problem;
use crate::decide::record::Leader;

/// How long a Lease may stay free, beyond its own duration, before a release is taken to do without it.
const PATIENCE: SignedDuration = SignedDuration::from_mins(1);
/// A longer duration is not believed.
const LONGEST_LEASE: i64 = 3600;
/// Some operators hold a Lease for each object that they manage. A few of them show as much as all.
const MAX_LEASES: usize = 16;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Lease {
    pub namespace: String,
    pub name: String,
    pub holder: String,
    pub renewed: Option<Timestamp>,
    pub seconds: i64,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Leadership {
    /// With the holders' identities.
    Leads(BTreeSet<String>),
    /// With the cause.
    Awaited(String),
    GivenUp(String),
}

/// The Deployments before a step, and those of the release that it applies.
pub struct Change<'a> {
    pub before: &'a BTreeSet<String>,
    pub after: &'a BTreeSet<String>,
}

impl Default for Leadership {
    fn default() -> Self {
        Self::Leads(BTreeSet::new())
    }
}

impl Lease {
    pub fn of(lease: &Value) -> Self {
        Self {
            namespace: text(lease, "/metadata/namespace").to_owned(),
            name: text(lease, "/metadata/name").to_owned(),
            holder: text(lease, "/spec/holderIdentity").to_owned(),
            renewed: text(lease, "/spec/renewTime").parse().ok(),
            seconds: lease["spec"]["leaseDurationSeconds"].as_i64().unwrap_or_default().clamp(0, LONGEST_LEASE),
        }
    }

    fn is_held_by(&self, pod: &Pod) -> bool {
        self.holder.starts_with(&pod.name)
    }

    /// Whether it was renewed so lately that a step should still wait for someone to hold it.
    pub fn is_recent(&self, now: Timestamp) -> bool {
        self.renewed.is_some_and(|at| now.duration_since(at) < PATIENCE + SignedDuration::from_secs(self.seconds))
    }

    fn is_of(&self, leader: &Leader) -> bool {
        self.namespace == leader.namespace && self.name == leader.lease
    }

    fn leader(&self, deployment: &str) -> Leader {
        Leader {
            namespace: self.namespace.clone(),
            lease: self.name.clone(),
            deployments: [deployment.to_owned()].into(),
        }
    }
}

/// The Leases that these pods hold.
pub fn held(pods: &[Pod], leases: &[Lease]) -> Vec<Leader> {
    let holder = |lease: &Lease| Some(lease.leader(&pods.iter().find(|pod| lease.is_held_by(pod))?.deployment));
    leases.iter().filter_map(holder).collect()
}

/// The Leases that name a pod of these Deployments, which may be gone.
pub fn left_behind<'a>(deployments: &BTreeSet<String>, leases: impl IntoIterator<Item = &'a Lease>) -> Vec<Leader> {
    let holder = |lease: &Lease| {
        let pod = lease.holder.split('_').next()?;
        deployments.iter().find(|deployment| is_pod_of(pod, deployment)).map(|deployment| lease.leader(deployment))
    };
    leases.into_iter().filter_map(holder).collect()
}

/// A pod is named `DEPLOYMENT-HASH-SUFFIX`, but all before the five characters of the suffix is cut to 58.
fn is_pod_of(pod: &str, deployment: &str) -> bool {
    let prefix = format!("{deployment}-");
    match pod.get(..58) {
        Some(stem) if pod.len() == 63 => {
            prefix.starts_with(stem)
                || stem.strip_prefix(&prefix).is_some_and(|hash| !hash.trim_end_matches('-').contains('-'))
        }
        _ => pod.rsplitn(3, '-').nth(2) == Some(deployment),
    }
}

/// A rolling update never ends if the new pod turns ready only once it holds a Lease that the old one keeps.
pub fn deadlock(lease: &Lease, pods: &[Pod], spec: &ClusterExtensionSpec) -> Option<Problem> {
    let old = pods.iter().find(|pod| lease.is_held_by(pod) && !pod.is_leaving && !pod.is_waiting)?;
    let is_new = |pod: &&Pod| pod.deployment == old.deployment && pod.template != old.template && !pod.is_leaving;
    let new = pods.iter().filter(is_new).find(|pod| pod.is_waiting)?;
    let strategy = json!({"spec": {"strategy": {"type": "Recreate", "rollingUpdate": null}}});
    let entry =
        json!({"target": {"kind": DEPLOYMENT, "name": regex::escape(&old.deployment)}, "patch": strategy.to_string()});
    let mut problem = Problem::fault(format!(
        "pod {} runs but is not ready, while the old pod {} holds Lease {}/{}. If it turns ready only once it leads, \
         add this to spec.config.inline.patches: {entry}",
        new.name, old.name, lease.namespace, lease.name
    ));
    // An edit replaces the whole list, and the patches that are there may hold values that no status may show.
    if spec.inline_config().is_none_or(|config| items(config, "/patches").is_empty()) {
        let patch = json!({"config": {"configType": "Inline", "inline": {"patches": [entry]}}});
        problem.ways_out.push(WayOut::new("stop the old pod before the new one starts", patch));
    }
    Some(problem)
}

/// Who must lead after a step, given who led before it. A leader that is dropped with no replacement is not awaited.
pub fn successors(leaders: impl IntoIterator<Item = Leader>, Change { before, after }: &Change) -> Vec<Leader> {
    let succeed = |leader: Leader| {
        let staying: BTreeSet<String> = leader.deployments.intersection(after).cloned().collect();
        let deployments = if staying.is_empty() { after.difference(before).cloned().collect() } else { staying };
        (!deployments.is_empty()).then_some(Leader { deployments, ..leader })
    };
    let mut all: Vec<Leader> = leaders.into_iter().filter_map(succeed).collect();
    all.sort();
    all.dedup();
    // The first Lease of each Deployment goes ahead of any second one.
    let mut seen: BTreeSet<BTreeSet<String>> = BTreeSet::new();
    let (mut first, further): (Vec<Leader>, Vec<Leader>) =
        all.into_iter().partition(|it| seen.insert(it.deployments.clone()));
    first.extend(further.into_iter().take(MAX_LEASES.saturating_sub(first.len())));
    first
}

/// Whether each of `leaders` leads. The Deployments must be fully rolled out, so that every pod that is not leaving is
/// of the current template. Any Lease counts, since a release may rename its own.
pub fn judge(leaders: &[Leader], pods: &[Pod], leases: &[Lease], now: Timestamp) -> Leadership {
    let (mut holders, mut given_up): (BTreeSet<String>, Option<String>) = Default::default();
    for leader in leaders {
        let candidates: Vec<&Pod> =
            pods.iter().filter(|pod| !pod.is_leaving && leader.deployments.contains(&pod.deployment)).collect();
        let is_held = |lease: &&Lease| candidates.iter().any(|pod| lease.is_held_by(pod));
        let own = leases.iter().find(|lease| lease.is_of(leader));
        if let Some(lease) = own.filter(is_held).or_else(|| leases.iter().find(is_held)) {
            holders.insert(crate::decide::base::text::shorten(&lease.holder, 256));
            continue;
        }
        let who = crate::decide::base::text::list(&leader.deployments, " or ", 3);
        let lease = format!("Lease {}/{}", leader.namespace, leader.lease);
        let started = candidates.iter().filter_map(|pod| pod.running_since).min();
        let free_since = started.max(own.and_then(|lease| lease.renewed));
        let wait = PATIENCE + SignedDuration::from_secs(own.map_or(0, |lease| lease.seconds));
        if free_since.is_some_and(|since| now.duration_since(since) >= wait) && !candidates.is_empty() {
            given_up = Some(format!("Deployment {who} never led: {lease} stayed free"));
        } else if !candidates.is_empty() {
            return Leadership::Awaited(format!("no new pod of Deployment {who} holds {lease} yet"));
        }
    }
    given_up.map_or(Leadership::Leads(holders), Leadership::GivenUp)
}
