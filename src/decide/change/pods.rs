//! Deleting a StatefulSet, a DaemonSet or a Job together with its pods, and with nothing else that it owns.
//!
//! None of them can be scaled to zero safely: a StatefulSet may then delete its volume claims. So it is deleted with
//! its dependents orphaned, and a finalizer holds it until its pods and revisions have been deleted by name.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::json;

use super::facts::{Facts, Halt, Listed, Listing};
use super::set::{Rights, Write, delete_listed};
use crate::decide::api::marks;
use crate::decide::base::object::{self, DEPLOYMENT, ObjectKey, WORKLOADS};

/// Whether objects of this kind own pods directly.
pub(super) fn has_pods(key: &ObjectKey) -> bool {
    WORKLOADS.contains(&key.kind.as_str()) && key.kind != DEPLOYMENT
}

pub(super) fn holds(live: &ObjectMeta) -> bool {
    has_finalizer(live, marks::PODS)
}

fn has_finalizer(live: &ObjectMeta, name: &str) -> bool {
    live.finalizers.iter().flatten().any(|finalizer| finalizer == name)
}

/// The next writes for a workload that is being deleted, and that the finalizer [`holds`].
pub(super) fn next_writes(key: &ObjectKey, live: &ObjectMeta, facts: &Facts) -> Result<Vec<Write>, Halt> {
    if has_finalizer(live, "orphan") {
        return Ok(Vec::new());
    }
    let Some(workload) = facts.object(key)? else { return Ok(Vec::new()) };
    let mut writes = Vec::new();
    if let Some(labels) = object::selector(&workload["spec"]["selector"]) {
        let kinds = [("", "Pod"), ("apps", "ControllerRevision")];
        let listings =
            kinds.map(|(group, kind)| Listing { labels: labels.clone(), ..Listing::of(group, kind, &key.namespace) });
        let is_left = |Listed { metadata, .. }: &&Listed| {
            let mut controllers = metadata.owner_references.iter().flatten().filter(|it| it.controller == Some(true));
            metadata.deletion_timestamp.is_none() && controllers.all(|it| Some(&it.uid) == live.uid.as_ref())
        };
        writes.extend(facts.list_all(listings)?.into_iter().filter(is_left).map(|it| delete_listed(it, true)));
    }
    let others = Vec::from_iter(live.finalizers.iter().flatten().filter(|finalizer| *finalizer != marks::PODS));
    let patch = json!({"metadata": {"resourceVersion": live.resource_version, "finalizers": others}});
    writes.push(Write::patch(key, patch).by(Rights::AccountOrOwn));
    Ok(writes)
}
