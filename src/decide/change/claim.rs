//! The patches that make someone else's object ours.
//!
//! Server-side apply drops a field only if its own manager held it. So OLM's entries in `managedFields` are not
//! deleted but become ours: the next apply then removes whatever OLM set and the bundle no longer has.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{FieldsV1, ManagedFieldsEntry, ObjectMeta};
use serde_json::{Map, Value, json};

use super::certificates::client_configs;
use super::facts::{Facts, Halt};
use super::kept;
use crate::decide::api::marks::{self, MANAGER, OWNER_KIND, OWNER_NAME};
use crate::decide::base::object::{self, JOB, ObjectKey};
use crate::decide::bundle::desired::{Desired, Manifest};

/// OLM's field managers, which are named for its binaries. Whoever wrote one of its labels counts too.
const MANAGERS: [&str; 4] = ["operator-controller", "olm", "olm.install", "catalog"];
const V0_LABELS: [&str; 7] = [
    "olm.owner",
    "olm.owner.kind",
    "olm.owner.namespace",
    "olm.managed",
    "olm.deployment-spec-hash",
    "olm.webhook-description-generate-name",
    "olm.webhook-description-hash",
];

fn is_old_label(key: &str, value: &str) -> bool {
    V0_LABELS.contains(&key)
        || key.starts_with("operators.coreos.com/")
        || (key, value) == ("app.kubernetes.io/managed-by", "Helm")
}

fn is_old_annotation(key: &str) -> bool {
    let prefixes = [
        "meta.helm.sh/",
        "operatorframework.io/installed-alongside-",
        "cert-manager.io/inject-ca-from",
        "service.beta.openshift.io/inject-cabundle",
    ];
    prefixes.iter().any(|prefix| key.starts_with(prefix))
}

/// For an object of OLM's: a merge patch, valid for this `resourceVersion` only; `None` if the object needs none.
pub(super) fn patch(kind: &str, metadata: &ObjectMeta, extension: &str) -> Option<Value> {
    let entries = metadata.managed_fields.as_deref().unwrap_or_default();
    let mut patch = relabel(metadata, extension, inherit(entries))?;
    let has_set_data = |entry: &ManagedFieldsEntry| {
        let is_installer = is_ours(entry) || MANAGERS.contains(&entry.manager.as_deref().unwrap_or_default());
        !is_installer && entry.fields_v1.as_ref().is_some_and(|fields| !fields.0["f:data"].is_null())
    };
    // A restore tool's values become ours to manage, but must not pass for what the bundle has declared.
    if kind == "Secret" && entries.iter().any(has_set_data) {
        object::set(&mut patch, &["metadata", "annotations", marks::DECLARED], "{}");
    }
    Some(patch)
}

/// For an object that was kept for the package.
pub(super) fn adopt(
    key: &ObjectKey,
    live: &ObjectMeta,
    watch: &str,
    extension: &str,
    facts: &Facts,
) -> Result<Value, Halt> {
    let mut annotations = kept::left_by_adoption(key, live, watch, facts)?;
    annotations.extend([marks::KEPT_FOR, marks::KEPT_VERSION].map(|name| (name.to_owned(), Value::Null)));
    Ok(json!({"metadata": {
        "resourceVersion": live.resource_version,
        "labels": {OWNER_KIND: "ClusterExtension", OWNER_NAME: extension},
        "annotations": annotations,
    }}))
}

/// The next patch that takes an object under `spec.install.takeOver`. The former webhook server's CA goes first: it
/// would be taken for one that the operator manages, and kept in place of ours. A plain bundle's operator keeps its own.
pub(super) fn take(
    manifest: &Manifest,
    live: &ObjectMeta,
    desired: &Desired,
    extension: &str,
    facts: &Facts,
) -> Result<Option<Value>, Halt> {
    let has_clients = client_configs(&manifest.object).any(|at| manifest.object.pointer(&at).is_some());
    if has_clients
        && !desired.is_plain
        && let Some(whole) = facts.object(&manifest.key)?
    {
        let cas = client_configs(whole).map(|at| at + "/caBundle").filter(|at| !object::text(whole, at).is_empty());
        let mut patch = Vec::from_iter(cas.map(|path| json!({"op": "remove", "path": path})));
        if !patch.is_empty() {
            patch.insert(0, json!({"op": "test", "path": "/metadata/uid", "value": live.uid}));
            return Ok(Some(patch.into()));
        }
    }
    Ok(seize(manifest, live, extension))
}

/// For an object of anyone's. Who set its fields is not known, so all but those of its metadata become ours.
///
/// What the bundle does not set stays in kinds that hold data, and in those that Kubernetes completes by itself.
fn seize(manifest: &Manifest, metadata: &ObjectMeta, extension: &str) -> Option<Value> {
    let kind = manifest.key.kind.as_str();
    let managers = match kind {
        "Secret" | "ConfigMap" | "ServiceAccount" | "PersistentVolumeClaim" | "PersistentVolume" | "Pod" | JOB => None,
        _ if manifest.is_data() => None,
        _ => inherit_bodies(metadata.managed_fields.clone().unwrap_or_default()),
    };
    let mut patch = relabel(metadata, extension, managers)?;
    object::set(&mut patch, &["metadata", "annotations", marks::KEPT_FOR], Value::Null);
    object::set(&mut patch, &["metadata", "annotations", marks::KEPT_VERSION], Value::Null);
    if ["Secret", "ConfigMap"].contains(&kind) {
        object::set(&mut patch, &["metadata", "annotations", "helm.sh/resource-policy"], "keep");
    }
    Some(patch)
}

fn relabel(metadata: &ObjectMeta, extension: &str, managers: Option<Vec<ManagedFieldsEntry>>) -> Option<Value> {
    let labels = metadata.labels.iter().flatten();
    let mut new_labels: Map<String, Value> =
        labels.filter(|(key, value)| is_old_label(key, value)).map(|(key, _)| (key.clone(), Value::Null)).collect();
    for (key, value) in [(OWNER_KIND, "ClusterExtension"), (OWNER_NAME, extension)] {
        if metadata.labels.as_ref().and_then(|labels| labels.get(key)).is_none_or(|live| live != value) {
            new_labels.insert(key.to_owned(), value.into());
        }
    }
    let annotations = metadata.annotations.iter().flatten().map(|(key, _)| key);
    let annotations: Map<String, Value> =
        annotations.filter(|key| is_old_annotation(key)).map(|key| (key.clone(), Value::Null)).collect();
    let is_owned = metadata.owner_references.is_some();
    if new_labels.is_empty() && annotations.is_empty() && !is_owned && managers.is_none() {
        return None;
    }
    Some(json!({"metadata": {
        "resourceVersion": metadata.resource_version,
        "labels": new_labels,
        "annotations": annotations,
        "ownerReferences": null,
        "managedFields": managers.as_ref().or(metadata.managed_fields.as_ref()),
    }}))
}

/// The entries with OLM's merged into our own; `None` if OLM has none.
fn inherit(entries: &[ManagedFieldsEntry]) -> Option<Vec<ManagedFieldsEntry>> {
    let name = |entry: &ManagedFieldsEntry| entry.manager.clone().unwrap_or_default();
    let wrote_label = |entry: &&ManagedFieldsEntry| {
        let labels = entry.fields_v1.as_ref().map(|fields| &fields.0["f:metadata"]["f:labels"]);
        [OWNER_NAME, "olm.owner", "olm.managed"]
            .iter()
            .any(|key| labels.is_some_and(|l| l.get(format!("f:{key}")).is_some()))
    };
    let mut olm: Vec<String> = entries.iter().filter(wrote_label).map(name).filter(|name| name != MANAGER).collect();
    olm.extend(MANAGERS.map(str::to_owned));
    let is_olms = |entry: &ManagedFieldsEntry| entry.subresource.is_none() && olm.contains(&name(entry));

    let first = entries.iter().find(|entry| is_olms(entry))?;
    let (merged, mut kept): (Vec<ManagedFieldsEntry>, Vec<ManagedFieldsEntry>) =
        entries.iter().cloned().partition(|entry| is_olms(entry) || is_ours(entry));
    let mut fields = json!({});
    merged.into_iter().filter_map(|entry| entry.fields_v1).for_each(|more| unite(&mut fields, more.0));
    kept.push(ours(fields, first));
    Some(kept)
}

/// The entries with every field outside `metadata` and `status` moved into our own; `None` if there are no entries.
fn inherit_bodies(mut entries: Vec<ManagedFieldsEntry>) -> Option<Vec<ManagedFieldsEntry>> {
    let first = entries.iter().find(|entry| entry.subresource.is_none())?.clone();
    let mut fields = json!({});
    for entry in &mut entries {
        let takes_all = is_ours(entry);
        let Some(FieldsV1(Value::Object(set))) = &mut entry.fields_v1 else { continue };
        let is_taken = |name: &str| takes_all || !["f:metadata", "f:status"].contains(&name);
        let (taken, left): (Map<_, _>, Map<_, _>) =
            std::mem::take(set).into_iter().partition(|(name, _)| is_taken(name));
        unite(&mut fields, taken.into());
        *set = left;
    }
    entries.retain(|entry| entry.fields_v1.as_ref().is_some_and(|fields| fields.0 != json!({})));
    forget_cas(&mut fields);
    entries.push(ours(fields, &first));
    Some(entries)
}

/// An apply would remove a `caBundle` that was ours, and the operator may write its own only as it starts.
fn forget_cas(fields: &mut Value) {
    if let Value::Object(fields) = fields {
        fields.remove("f:caBundle");
        fields.values_mut().for_each(forget_cas);
    }
}

fn is_ours(entry: &ManagedFieldsEntry) -> bool {
    entry.manager.as_deref() == Some(MANAGER) && entry.operation.as_deref() == Some("Apply")
}

/// Our entry, with the API version and the time of `like`.
fn ours(fields: Value, like: &ManagedFieldsEntry) -> ManagedFieldsEntry {
    let (manager, operation) = (Some(MANAGER.to_owned()), Some("Apply".to_owned()));
    ManagedFieldsEntry { manager, operation, fields_v1: Some(FieldsV1(fields)), ..like.clone() }
}

fn unite(set: &mut Value, more: Value) {
    if let (Value::Object(set), Value::Object(more)) = (set, more) {
        more.into_iter().for_each(|(key, below)| unite(set.entry(key).or_insert_with(|| json!({})), below));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(manager: &str, operation: &str, fields: Value) -> Value {
        json!({"manager": manager, "operation": operation, "apiVersion": "v1", "fieldsType": "FieldsV1", "fieldsV1": fields})
    }

    #[test]
    fn olms_fields_become_ours_and_those_of_others_stay_theirs() {
        let label = json!({"f:labels": {format!("f:{OWNER_NAME}"): {}}});
        let operator = entry("manager", "Update", json!({"f:data": {"f:c": {}}}));
        let mut metadata = json!({
            "resourceVersion": "7",
            "labels": {OWNER_KIND: "ClusterExtension", OWNER_NAME: "db", "app.kubernetes.io/managed-by": "Helm", "team": "a"},
            "annotations": {"meta.helm.sh/release-name": "db", "note": "kept"},
            "ownerReferences": [{"apiVersion": "olm.operatorframework.io/v1", "kind": "ClusterExtension", "name": "db", "uid": "1"}],
            "managedFields": [
                entry("restorer", "Update", json!({"f:metadata": label, "f:data": {"f:a": {}}})),
                entry("operator-controller", "Update", json!({"f:data": {"f:b": {}}})),
                operator,
            ],
        });
        let ours = entry(MANAGER, "Apply", json!({"f:metadata": label, "f:data": {"f:a": {}, "f:b": {}}}));
        let made = patch("ConfigMap", &serde_json::from_value(metadata.clone()).unwrap(), "db").unwrap();
        assert_eq!(
            made["metadata"],
            json!({
                "resourceVersion": "7",
                "labels": {"app.kubernetes.io/managed-by": null},
                "annotations": {"meta.helm.sh/release-name": null},
                "ownerReferences": null,
                "managedFields": [operator, ours],
            })
        );
        metadata =
            json!({"labels": {OWNER_KIND: "ClusterExtension", OWNER_NAME: "db"}, "managedFields": [operator, ours]});
        assert_eq!(patch("ConfigMap", &serde_json::from_value(metadata).unwrap(), "db"), None);
    }
}
