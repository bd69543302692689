//! What others use of a release. It is released and not deleted, so that a database's pods can still restart.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Value, json};

use super::delete;
use super::facts::{Facts, Halt, Listed, Listing, gather};
use super::goal::{Apply, Context, Step};
use super::set::{Action, ChangeSet, Op, Write};
use crate::decide::api::marks;
use crate::decide::base::object::{self, DEPLOYMENT, JOB, ObjectKey, RBAC};
use crate::decide::bundle::desired::Manifest;
use crate::decide::fleet::ownership::{self, Ownership};

pub(super) const ACCOUNT: &str = "ServiceAccount";
/// The kinds that a pod names, and cannot start without.
pub(super) const NEEDED_BY_PODS: [&str; 3] = [ACCOUNT, "Secret", "ConfigMap"];

const TEMPLATE: &[&str] = &["/spec/template/spec"];
/// The group, the kind, and first among the parts the pod's spec.
const WORKLOADS: [(&str, &str, &[&str]); 8] = [
    ("apps", "StatefulSet", TEMPLATE),
    ("apps", DEPLOYMENT, TEMPLATE),
    ("apps", "DaemonSet", TEMPLATE),
    ("batch", "CronJob", &["/spec/jobTemplate/spec/template/spec"]),
    ("batch", JOB, &["/spec/template/spec", "/status/conditions"]),
    ("apps", "ReplicaSet", TEMPLATE),
    ("", "ReplicationController", TEMPLATE),
    ("", "Pod", &["/spec", "/status/phase"]),
];

/// A pod or a template outside the release that names this account, Secret or ConfigMap. The release is the inventory,
/// and those objects that are `going` beside it.
pub(super) fn user_of(
    key: &ObjectKey,
    going: &[ObjectKey],
    context: &Context,
    facts: &Facts,
) -> Result<Option<ObjectKey>, Halt> {
    let release = || context.inventory.keys().chain(going).filter(|own| own.namespace == key.namespace);
    // With all their names at once, the same lists answer for every object of the release.
    let named = release().chain([key]).filter(|own| NEEDED_BY_PODS.contains(&own.kind.as_str()));
    let naming: BTreeSet<String> = named.map(|own| own.name.clone()).collect();
    let own: BTreeSet<(&str, &str)> = release().map(|own| (own.kind.as_str(), own.name.as_str())).collect();
    let users = WORKLOADS.map(|(group, kind, parts)| {
        let listed =
            facts.list(Listing { parts, naming: naming.clone(), ..Listing::of(group, kind, &key.namespace) })?;
        let uses =
            |it: &&Listed| parts.first().and_then(|spec| it.parts.pointer(spec)).is_some_and(|pod| names(pod, key));
        let is_alive = |it: &&Listed| it.metadata.deletion_timestamp.is_none() && !delete::has_ended(it);
        Ok(listed.iter().filter(uses).filter(is_alive).find(|it| !is_of(&own, it)).map(|it| it.key.clone()))
    });
    Ok(gather(users)?.into_iter().flatten().next())
}

/// Whether it is one of the release's `own` objects, by kind and name, or Kubernetes has made it for one.
fn is_of(own: &BTreeSet<(&str, &str)>, Listed { key, metadata, .. }: &Listed) -> bool {
    let hash = ownership::label(metadata, "pod-template-hash").unwrap_or_default();
    let controller = metadata.owner_references.iter().flatten().find(|owner| owner.controller == Some(true));
    let maker = controller.and_then(|owner| match (key.kind.as_str(), owner.kind.as_str()) {
        ("ReplicaSet", DEPLOYMENT) if !hash.is_empty() => Some((DEPLOYMENT, owner.name.as_str())),
        ("Pod", "ReplicaSet") => Some((DEPLOYMENT, owner.name.strip_suffix(&format!("-{hash}"))?)),
        ("Pod", "StatefulSet" | "DaemonSet" | JOB) | (JOB, "CronJob") => {
            Some((owner.kind.as_str(), owner.name.as_str()))
        }
        _ => None,
    });
    own.contains(&(key.kind.as_str(), key.name.as_str())) || maker.is_some_and(|maker| own.contains(&maker))
}

/// Whether a pod's spec, or any part of it, refers to the object.
fn names(part: &Value, key: &ObjectKey) -> bool {
    let refers = |(field, value): (&String, &Value)| match (key.kind.as_str(), field.as_str()) {
        (ACCOUNT, "serviceAccountName" | "serviceAccount") | ("Secret", "secretName") => *value == *key.name,
        ("Secret", "imagePullSecrets") => object::items(value, "").iter().any(|it| it["name"] == *key.name),
        ("Secret", "secret" | "secretRef" | "secretKeyRef")
        | ("ConfigMap", "configMap" | "configMapRef" | "configMapKeyRef") => {
            value["name"] == *key.name || names(value, key)
        }
        _ => names(value, key),
    };
    match part {
        Value::Object(fields) => fields.iter().any(refers),
        Value::Array(items) => items.iter().any(|item| names(item, key)),
        _ => false,
    }
}

pub(super) fn is_released(live: &ObjectMeta) -> bool {
    ownership::annotation(live, marks::KEPT_FOR).is_some()
}

pub(super) fn is_binding(key: &ObjectKey) -> bool {
    key.group == RBAC && key.kind.ends_with("Binding")
}

/// The account that a subject of this binding names.
pub(super) fn account(subject: &Value, binding: &ObjectKey) -> Option<ObjectKey> {
    let name = object::text(subject, "/name");
    let namespace = subject["namespace"].as_str();
    let (namespace, name) = match object::text(subject, "/kind") {
        ACCOUNT => (namespace.filter(|it| !it.is_empty()).unwrap_or(&binding.namespace), name),
        "User" => name.strip_prefix("system:serviceaccount:")?.split_once(':')?,
        _ => return None,
    };
    Some(ObjectKey::new("", ACCOUNT, namespace, name))
}

/// The role that a binding names.
pub(super) fn role(binding: &Value, key: &ObjectKey) -> ObjectKey {
    let kind = object::text(binding, "/roleRef/kind");
    let namespace = if kind == "Role" { &key.namespace } else { "" };
    ObjectKey::new(RBAC, kind, namespace, object::text(binding, "/roleRef/name"))
}

/// The cluster's bindings that have one of these names as their role's or as a subject's.
pub(super) fn bindings(naming: BTreeSet<String>, facts: &Facts) -> Result<Vec<&Listed>, Halt> {
    let parts = &["/roleRef", "/subjects"];
    facts.list_all(["ClusterRoleBinding", "RoleBinding"].map(|kind| Listing {
        parts,
        naming: naming.clone(),
        ..Listing::of(RBAC, kind, "")
    }))
}

/// A step may take an account out of a binding: one that it drops, or one that was released along with a binding which
/// it adopts, as another tenant's. If outsiders use the account, a copy of the binding keeps its rights, and is released
/// from the start.
pub(super) fn copy_of_binding(
    manifest: &Manifest,
    apply: &Apply,
    context: &Context,
    facts: &Facts,
) -> Result<Option<Write>, Halt> {
    let key = &manifest.key;
    if !apply.is_stepping || !is_binding(key) {
        return Ok(None);
    }
    let Some(live) = facts.object(key)? else { return Ok(None) };
    let is_let_go = |account: &ObjectKey| match context.inventory.get(account) {
        Some(item) => Ok(item.stale),
        None => facts.metadata(account).map(|live| live.is_some_and(is_released)),
    };
    let mut subjects = Vec::new();
    for subject in object::items(live, "/subjects") {
        if let Some(account) = account(subject, key)
            && is_let_go(&account)?
            && user_of(&account, &[], context, facts)?.is_some()
        {
            subjects.push(subject);
        }
    }
    let name = format!("{}-{}", key.name, object::digest(json!([live["roleRef"], subjects]).to_string()));
    let copy = ObjectKey { name, ..key.clone() };
    if subjects.is_empty() || facts.metadata(&copy)?.is_some() {
        return Ok(None);
    }
    let metadata = json!({"namespace": copy.namespace, "name": copy.name, "annotations": {marks::KEPT_FOR: context.owner.package}});
    let body = json!({
        "apiVersion": live["apiVersion"], "kind": key.kind, "metadata": metadata,
        "roleRef": live["roleRef"], "subjects": subjects,
    });
    Ok(Some(Write::new(&copy, Op::Create(body))))
}

/// The bindings and roles that were released along with accounts which a step makes the release's again. An account
/// of the release has exactly its bundle's rights, so they are pruned.
pub(super) fn leftovers(
    set: &ChangeSet,
    step: &Step,
    context: &Context,
    facts: &Facts,
) -> Result<Vec<ObjectKey>, Halt> {
    let was_wanted = |key: &ObjectKey| step.record.inventory.get(key).is_some_and(|item| !item.stale);
    let returning =
        set.changes().filter(|it| it.key.kind == ACCOUNT && it.action != Action::Create && !was_wanted(&it.key));
    let naming: BTreeSet<String> = returning.map(|change| change.key.name.clone()).collect();
    if naming.is_empty() {
        return Ok(Vec::new());
    }
    let is_left_over = |key: &ObjectKey, live| {
        step.desired.get(key).is_none() && context.owner.judge(live, false) == Ownership::Adoptable
    };
    let mut found = BTreeSet::new();
    for Listed { key, metadata, parts } in bindings(naming, facts)? {
        let is_wanted = |subject: &Value| account(subject, key).is_some_and(|it| step.desired.get(&it).is_some());
        if is_left_over(key, metadata) && object::items(parts, "/subjects").iter().all(is_wanted) {
            let role = role(parts, key);
            found.extend(facts.metadata(&role)?.is_some_and(|live| is_left_over(&role, live)).then_some(role));
            found.insert(key.clone());
        }
    }
    Ok(found.into_iter().collect())
}
