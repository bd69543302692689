//! The pods that keep a StatefulSet from reaching its template.
//!
//! Kubernetes replaces none of its pods while one is not ready, not even that one. So a way back, or a hop that brings
//! the fix, would wait for ever. Its manual says to delete the pod, which leaves the volume claims alone.

use serde_json::Value;

use super::facts::{Facts, Halt, Listed, Listing, gather};
use super::goal::Context;
use super::set::{Action, Change, Effect, delete_listed};
use crate::decide::base::object::{self, ObjectKey};

pub(super) fn deletions(context: &Context, facts: &Facts) -> Result<Vec<Change>, Halt> {
    let of_one = |key: &ObjectKey| {
        let is_under_way =
            facts.seen(key)?.is_some_and(|seen| seen.extension == context.owner.extension && !seen.is_rolled_out());
        let live = if is_under_way { facts.object(key)? } else { None };
        let Some((set, labels)) = live.and_then(|set| Some((set, object::selector(&set["spec"]["selector"])?))) else {
            return Ok(Vec::new());
        };
        let pods = facts.list(Listing { labels, parts: &["/status"], ..Listing::of("", "Pod", &key.namespace) })?;
        let delete = |pod: &Listed| {
            let why = format!("it is not ready, and {key} has another template by now");
            Change::new(Action::Delete, &pod.key, Effect::Done).because(why).writing([delete_listed(pod, true)])
        };
        Ok(pods.iter().filter(|pod| is_stuck(pod, set)).map(delete).collect())
    };
    let sets = context.inventory.wanted().map(|item| &item.key).filter(|key| key.kind == "StatefulSet");
    Ok(gather(sets.map(of_one))?.into_iter().flatten().collect())
}

fn is_stuck(Listed { metadata, parts, .. }: &Listed, set: &Value) -> bool {
    let (status, strategy) = (&set["status"], &set["spec"]["updateStrategy"]);
    let Some(revision) = metadata.labels.as_ref().and_then(|labels| labels.get("controller-revision-hash")) else {
        return false;
    };
    let is_due = metadata.owner_references.iter().flatten().any(|owner| set["metadata"]["uid"] == *owner.uid)
        && strategy["type"] == "RollingUpdate"
        && status["observedGeneration"] == set["metadata"]["generation"]
        && status["updateRevision"] != *revision;
    if !is_due || metadata.deletion_timestamp.is_some() || object::holds(&parts["status"], "Ready") {
        return false;
    }
    // A pod of the last template that has rolled out may only be starting, or be meant to stay as it is.
    let keeps_failing =
        object::container_statuses(parts).any(|it| object::text(it, "/state/waiting/reason").ends_with("BackOff"));
    let has_partition = strategy["rollingUpdate"]["partition"].as_i64() > Some(0);
    status["currentRevision"] != *revision || (keeps_failing && !has_partition)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_an_outdated_pod_that_has_no_hope_is_stuck() {
        let waiting = |reason| json!({"containerStatuses": [{"state": {"waiting": {"reason": reason}}}]});
        let ready = json!({"conditions": [{"type": "Ready", "status": "True"}]});
        let strategy = |strategy| json!({"spec": {"updateStrategy": strategy}});
        for (revision, status, edit, expected) in [
            ("failed", json!({}), json!({}), true),
            ("failed", ready, json!({}), false),
            ("failed", json!({}), strategy(json!({"type": "OnDelete"})), false),
            ("failed", json!({}), json!({"metadata": {"generation": 3}}), false),
            ("failed", json!({}), json!({"metadata": {"uid": "another"}}), false),
            ("new", waiting("CrashLoopBackOff"), json!({}), false),
            ("old", waiting("CrashLoopBackOff"), json!({}), true),
            ("old", waiting("CrashLoopBackOff"), strategy(json!({"rollingUpdate": {"partition": 1}})), false),
            ("old", waiting("ContainerCreating"), json!({}), false),
        ] {
            let mut set = json!({
                "metadata": {"uid": "set", "generation": 2}, "spec": {"updateStrategy": {"type": "RollingUpdate"}},
                "status": {"observedGeneration": 2, "currentRevision": "old", "updateRevision": "new"},
            });
            json_patch::merge(&mut set, &edit);
            let owner = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": "set"});
            let metadata = json!({"labels": {"controller-revision-hash": revision}, "ownerReferences": [owner]});
            let listing = Listing { parts: &["/status"], ..Listing::of("", "Pod", "") };
            let pod = listing.keep(json!({"metadata": metadata, "status": status})).unwrap();
            assert_eq!(is_stuck(&pod, &set), expected, "{revision} {status} {edit}");
        }
    }
}
