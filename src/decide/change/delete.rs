//! Deleting one object, so that nothing goes with it that ratline could not make again.
//!
//! A deletion orphans the object's dependents. Those that Kubernetes itself has made for it, a Deployment's ReplicaSets
//! and a Service's EndpointSlices, are then deleted by name. Pods go as usual, since locks hang on them.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Value, json};

use super::disown::disown;
use super::facts::{Facts, Halt, Listed, Listing, gather};
use super::goal::Context;
use super::pods;
use super::set::{Op, Write, delete_listed};
use crate::decide::api::marks;
use crate::decide::base::object::{self, CRD, DEPLOYMENT, ObjectKey};

/// The removal that a deletion is a part of.
pub(super) struct Scope<'a> {
    pub keys: &'a [ObjectKey],
    /// What hangs on a namespaced object goes with it, unless it is a custom object of the extension's.
    pub cascades: bool,
}

impl<'a> Scope<'a> {
    pub(super) fn of_one(key: &'a ObjectKey) -> Self {
        Self { keys: std::slice::from_ref(key), cascades: false }
    }
}

/// The next writes towards an object's end, and what is waited for after them.
pub(super) fn next_writes(
    key: &ObjectKey,
    live: &ObjectMeta,
    scope: &Scope,
    context: &Context,
    facts: &Facts,
) -> Result<(Vec<Write>, String), Halt> {
    if live.deletion_timestamp.is_some() {
        let writes = if pods::holds(live) { pods::next_writes(key, live, facts)? } else { Vec::new() };
        return Ok((writes, format!("{key} is being deleted{}", awaited_finalizers(live))));
    }
    let cascades = scope.cascades && !key.namespace.is_empty();
    let mut writes = Vec::new();
    if key.kind == DEPLOYMENT
        && !cascades
        && let Some(deployment) = facts.object(key)?
    {
        let ending = format!("waiting for the pods of {key} to end");
        if deployment["spec"]["paused"] != true || deployment["spec"]["replicas"] != 0 {
            // Its webhooks may be needed for these writes, so they come first. Paused, it makes no new ReplicaSet.
            let mut writes = disown(key, scope.keys, context, facts)?;
            let mut patch = stop_patch(deployment);
            object::set(&mut patch, &["spec", "paused"], true);
            object::set(&mut patch, &["metadata", "resourceVersion"], live.resource_version.clone());
            writes.push(Write::patch(key, patch));
            return Ok((writes, ending));
        }
        let Some(remains) = remains(deployment, context, facts)? else { return Ok((Vec::new(), ending)) };
        let sets = Vec::from_iter(remains.iter().map(|write| write.key.clone()).filter(|key| key.kind == "ReplicaSet"));
        writes.extend(gather(sets.iter().map(|set| disown(set, &sets, context, facts)))?.into_iter().flatten());
        writes.extend(remains);
    }
    let disowning = disown(key, scope.keys, context, facts)?;
    if !disowning.is_empty() {
        let advice = "stop that, or scale the operator to zero";
        return Ok((disowning, format!("something keeps making {key} the owner of custom objects; {advice}")));
    }
    // The API server ignores the propagation policy for a CRD, but the garbage collector obeys the finalizer.
    let finalizer =
        if key.kind == CRD { Some("orphan") } else { (pods::has_pods(key) && !cascades).then_some(marks::PODS) };
    if let Some(finalizer) = finalizer {
        let finalizers = live.finalizers.iter().flatten().map(String::as_str).chain([finalizer]);
        let finalizers: BTreeSet<&str> = finalizers.collect();
        writes.push(Write::patch(
            key,
            json!({"metadata": {"resourceVersion": live.resource_version, "finalizers": finalizers}}),
        ));
    }
    // Someone may fill in a value or ask to keep it at this very moment, so its first write names what was judged.
    let judged = if finalizer.is_some() { None } else { live.resource_version.clone() };
    writes.push(Write::new(key, Op::Delete { uid: live.uid.clone().unwrap_or_default(), judged, cascades }));
    Ok((writes, format!("{key} is being deleted")))
}

/// What holds an object that is being deleted, to follow its name in a sentence.
fn awaited_finalizers(live: &ObjectMeta) -> String {
    let named = live.finalizers.iter().flatten().map(|finalizer| match finalizer.as_str() {
        "orphan" => "orphan (Kubernetes' garbage collector has yet to release its dependents)",
        other => other,
    });
    match Vec::from_iter(named).join(", ").as_str() {
        "" => String::new(),
        finalizers => format!(", and waits for the finalizers {finalizers}"),
    }
}

/// Scales a Deployment to zero, and notes what it had for the case that it is wanted again.
pub(super) fn stop_patch(deployment: &Value) -> Value {
    let noted = deployment["metadata"]["annotations"][marks::STOPPED].as_str();
    let replicas = deployment["spec"]["replicas"].as_i64().unwrap_or(1);
    let before = match noted {
        Some(noted) if replicas == 0 => noted.to_owned(),
        _ => replicas.to_string(),
    };
    json!({"metadata": {"uid": deployment["metadata"]["uid"], "annotations": {marks::STOPPED: before}}, "spec": {"replicas": 0}})
}

/// The deletions of what a stopped Deployment leaves: ReplicaSets, and pods that have ended. `None` while it may still
/// run a pod, which could make the Deployment an owner again.
pub(super) fn remains(deployment: &Value, context: &Context, facts: &Facts) -> Result<Option<Vec<Write>>, Halt> {
    let key = ObjectKey::of(deployment);
    let has_seen = |status: &Value, generation: Option<i64>| status["observedGeneration"].as_i64() >= generation;
    if !has_seen(&deployment["status"], deployment["metadata"]["generation"].as_i64()) {
        return Ok(None);
    }
    let is_owned_by = |child: &Listed, uid: Option<&str>| {
        child.metadata.owner_references.iter().flatten().any(|owner| Some(owner.uid.as_str()) == uid)
    };
    let parts = &["/spec/replicas", "/status/replicas", "/status/observedGeneration"];
    let sets = facts.list(Listing {
        parts,
        naming: [key.name].into(),
        ..Listing::of("apps", "ReplicaSet", &key.namespace)
    })?;
    let sets = Vec::from_iter(sets.iter().filter(|set| is_owned_by(set, deployment["metadata"]["uid"].as_str())));
    let is_empty = |Listed { metadata, parts, .. }: &Listed| {
        parts["spec"]["replicas"] == 0
            && parts["status"]["replicas"] == 0
            && has_seen(&parts["status"], metadata.generation)
    };
    if sets.is_empty() || !sets.iter().all(|set| is_empty(set)) {
        return Ok(sets.is_empty().then(Vec::new));
    }
    let naming = sets.iter().map(|set| set.key.name.clone()).collect();
    let pods = facts.list(Listing { parts: &["/status/phase"], naming, ..Listing::of("", "Pod", &key.namespace) })?;
    let mut writes = Vec::new();
    for pod in pods.iter().filter(|pod| sets.iter().any(|set| is_owned_by(pod, set.metadata.uid.as_deref()))) {
        match &pod.metadata.deletion_timestamp {
            // That is the end of its grace period. A pod that outlasts it is on a node that does not answer.
            Some(deadline) if deadline.0 <= context.now => {}
            None if has_ended(pod) => writes.push(delete_listed(pod, true)),
            _ => return Ok(None),
        }
    }
    writes.extend(
        sets.iter().filter(|set| set.metadata.deletion_timestamp.is_none()).map(|set| delete_listed(set, false)),
    );
    Ok(Some(writes))
}

/// For a pod or a Job.
pub(super) fn has_ended(Listed { parts, .. }: &Listed) -> bool {
    ["Failed", "Succeeded"].contains(&object::text(parts, "/status/phase"))
        || ["Failed", "Complete"].iter().any(|condition| object::holds(&parts["status"], condition))
}

/// The deletions of the EndpointSlices that Kubernetes had made for a Service which is gone.
pub(super) fn endpoints_of(service: &ObjectKey, facts: &Facts) -> Result<Vec<Write>, Halt> {
    let labels = format!(
        "kubernetes.io/service-name={},endpointslice.kubernetes.io/managed-by=endpointslice-controller.k8s.io",
        service.name
    );
    let slices =
        facts.list(Listing { labels, ..Listing::of("discovery.k8s.io", "EndpointSlice", &service.namespace) })?;
    Ok(slices.iter().map(|slice| delete_listed(slice, false)).collect())
}
