//! The `apiVersion`, `kind` and `metadata` of a resource inside an object, which have rules that no schema states.

use std::collections::{BTreeSet, HashSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ManagedFieldsEntry, ObjectMeta, OwnerReference};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::model::{Dropped, Lost};
use super::path::Trail;
use crate::decide::base::names;

const MAX_ANNOTATION_BYTES: usize = 256 << 10;
const MAX_MANAGER_BYTES: usize = 128;

/// Drops what does not fit Kubernetes' own types. One annotation that is no string takes all the others with it.
pub(super) fn coerce(resource: &mut Map<String, Value>, at: &Trail, lost: &mut Lost) {
    for name in ["apiVersion", "kind"] {
        if resource.get(name).is_some_and(|value| !value.is_string()) {
            resource.remove(name);
            lost(&Trail::Field(at, name), Dropped::Malformed);
        }
    }
    let Some(metadata) = resource.get_mut("metadata") else { return };
    if metadata.is_null() {
        *metadata = json!({});
    }
    // With metadata of another type, the API server can no longer read the object at all, nor list its kind.
    let Some(fields) = metadata.as_object_mut() else { return lost(&Trail::Field(at, "metadata"), Dropped::Malformed) };
    fields.retain(|name, value| {
        let typed = ObjectMeta::deserialize(json!({name: value}));
        let is_unknown = typed.as_ref().is_ok_and(|typed| *typed == ObjectMeta::default());
        let kept = typed.map_or(Value::Null, |typed| json!(typed)[name].clone());
        if kept != *value {
            // Only a field that metadata does not have is dropped as quietly as any other.
            let why = if is_unknown { Dropped::Pruned } else { Dropped::Malformed };
            lost(&Trail::Field(&Trail::Field(at, "metadata"), name), why);
        }
        *value = kept;
        // To whoever reads metadata, an empty field and an absent one are the same, so this is no loss.
        let is_empty = [Value::Null, json!(""), json!([]), json!({})].contains(value);
        !(is_empty || (name == "generation" && *value == 0))
    });
}

/// Tells `fail` of each field of a coerced resource that the API server rejects, and of what it must be.
pub(super) fn validate(resource: &Map<String, Value>, at: &Trail, fail: &mut dyn FnMut(&Trail, &str)) {
    let text = |name: &str| resource.get(name).and_then(Value::as_str).unwrap_or_default();
    if text("apiVersion").is_empty() || text("apiVersion").matches('/').count() > 1 {
        fail(&Trail::Field(at, "apiVersion"), "must be a version, with or without a group");
    }
    if !names::is_strict_label(&text("kind").to_lowercase()) {
        fail(&Trail::Field(at, "kind"), "must be the name of a kind");
    }
    let here = Trail::Field(at, "metadata");
    match resource.get("metadata").map(ObjectMeta::deserialize) {
        Some(Ok(metadata)) => {
            for name in invalid_fields(&metadata) {
                fail(&Trail::Field(&here, name), "must be valid in a resource's metadata");
            }
        }
        Some(Err(_)) => fail(&here, "must be a resource's metadata"),
        None => {}
    }
}

fn invalid_fields(metadata: &ObjectMeta) -> Vec<&'static str> {
    let fits_a_path = |name: &String| !name.contains(['/', '%']);
    let annotations = || metadata.annotations.iter().flatten();
    let annotation_bytes: usize = annotations().map(|(key, value)| key.len() + value.len()).sum();
    let is_label = |(key, value): (&String, &String)| names::is_qualified(key) && names::is_label_value(value);
    let checks = [
        ("name", metadata.name.iter().all(|name| fits_a_path(name) && name != "." && name != "..")),
        ("generateName", metadata.generate_name.iter().all(fits_a_path)),
        ("namespace", metadata.namespace.as_deref().is_none_or(names::is_label)),
        ("generation", metadata.generation.is_none_or(|generation| generation >= 0)),
        ("labels", metadata.labels.iter().flatten().all(is_label)),
        ("annotations", annotations().all(|(key, _)| names::is_qualified(&key.to_lowercase()))),
        ("annotations", annotation_bytes <= MAX_ANNOTATION_BYTES),
        ("finalizers", metadata.finalizers.as_deref().is_none_or(are_valid_finalizers)),
        ("ownerReferences", metadata.owner_references.as_deref().is_none_or(are_valid_owners)),
        ("managedFields", metadata.managed_fields.iter().flatten().all(is_valid_manager)),
    ];
    checks.into_iter().filter(|(_, is_valid)| !is_valid).map(|(name, _)| name).collect()
}

/// Server-side apply takes no finalizer twice, and no owner either.
fn are_valid_finalizers(finalizers: &[String]) -> bool {
    let unique: BTreeSet<&str> = finalizers.iter().map(String::as_str).collect();
    unique.len() == finalizers.len()
        && unique.iter().all(|name| names::is_qualified(name))
        && !(unique.contains("orphan") && unique.contains("foregroundDeletion"))
}

fn are_valid_owners(owners: &[OwnerReference]) -> bool {
    let is_valid = |owner: &OwnerReference| {
        let version = owner.api_version.split_once('/').map_or(owner.api_version.as_str(), |(_, version)| version);
        [version, &owner.kind, &owner.name, &owner.uid].iter().all(|part| !part.is_empty())
            && !version.contains('/')
            && !(owner.api_version == "v1" && owner.kind == "Event")
    };
    owners.iter().all(is_valid)
        && owners.iter().map(|owner| &owner.uid).collect::<HashSet<&String>>().len() == owners.len()
        && owners.iter().filter(|owner| owner.controller == Some(true)).count() <= 1
}

fn is_valid_manager(entry: &ManagedFieldsEntry) -> bool {
    let is_plain =
        |name: &String| name.len() <= MAX_MANAGER_BYTES && name.chars().all(|c| c == ' ' || c.is_ascii_graphic());
    matches!(entry.operation.as_deref(), Some("Apply" | "Update"))
        && matches!(entry.fields_type.as_deref(), None | Some("" | "FieldsV1"))
        && entry.manager.iter().chain(&entry.subresource).all(is_plain)
}
