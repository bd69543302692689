//! Fields that another manager holds along with us.
//!
//! Server-side apply removes a dropped field only if nobody else holds it, and a restore tool holds all that it has
//! written. While we hold a field too, its value is still the bundle's, so the other's hold on it is ended first.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ManagedFieldsEntry, ObjectMeta};
use serde_json::{Map, Value, json};

use crate::decide::fleet::ownership;

/// Maps whose entries have nothing to do with each other, so that others may add their own.
const OPEN_MAPS: [&str; 9] =
    ["metadata", "annotations", "labels", "data", "binaryData", "nodeSelector", "resources", "limits", "requests"];

fn is_other(entry: &ManagedFieldsEntry, ours: &ManagedFieldsEntry) -> bool {
    entry != ours && entry.subresource.is_none()
}

pub(super) fn is_comanaged(live: &ObjectMeta) -> bool {
    let Some((ours, fields)) = ownership::applied_fields(live).and_then(|it| Some((it, it.fields_v1.as_ref()?))) else {
        return false;
    };
    let others = live.managed_fields.iter().flatten().filter(|entry| is_other(entry, ours));
    others.filter_map(|entry| entry.fields_v1.as_ref()).any(|theirs| overlap(&fields.0, &theirs.0))
}

fn children(node: &Value) -> impl Iterator<Item = (&String, &Value)> {
    node.as_object().into_iter().flatten().filter(|(name, _)| *name != ".")
}

/// Whether both hold one value, and not only the map or list around different ones.
fn overlap(ours: &Value, theirs: &Value) -> bool {
    let is_leaf = children(ours).next().is_none() && children(theirs).next().is_none();
    is_leaf || children(ours).any(|(name, ours)| theirs.get(name).is_some_and(|theirs| overlap(ours, theirs)))
}

/// The patch that ends the others' hold on the fields which we have applied and `body` lacks, if there are any.
pub(super) fn free_dropped(live: &ObjectMeta, body: &Value) -> Option<Value> {
    let ours = ownership::applied_fields(live)?;
    let mut entries = live.managed_fields.clone()?;
    for theirs in entries.iter_mut().filter(|entry| is_other(entry, ours)).filter_map(|it| it.fields_v1.as_mut()) {
        take_dropped(&mut theirs.0, &ours.fields_v1.as_ref()?.0, body);
    }
    let has_changed = Some(&entries) != live.managed_fields.as_ref();
    has_changed.then(|| json!({"metadata": {"resourceVersion": live.resource_version, "managedFields": entries}}))
}

/// `theirs` and `ours` are nodes of `fieldsV1` for the place where the body has `declared`, which may be null.
fn take_dropped(theirs: &mut Value, ours: &Value, declared: &Value) {
    let Some(theirs) = theirs.as_object_mut() else { return };
    for (name, ours) in children(ours) {
        let Some(node) = theirs.get_mut(name).filter(|node| overlap(ours, node)) else { continue };
        let declared = child(declared, name);
        let is_list = children(node).any(|(item, _)| !item.starts_with("f:"));
        let is_open = is_list || name.strip_prefix("f:").is_some_and(|field| OPEN_MAPS.contains(&field));
        if declared.is_some() || is_open {
            take_dropped(node, ours, declared.unwrap_or(&Value::Null));
        }
        // Anything else goes as a whole, with the defaults that the API server has filled into it.
        if declared.is_none() && (!is_open || children(node).next().is_none()) {
            theirs.remove(name);
        }
    }
}

/// What a name in `fieldsV1` stands for: a field, the item with a key, or the item that is a value.
fn child<'a>(parent: &'a Value, name: &str) -> Option<&'a Value> {
    let mut items = parent.as_array().into_iter().flatten();
    match name.split_once(':')? {
        ("f", field) => parent.get(field),
        ("k", key) => {
            let key: Map<String, Value> = serde_json::from_str(key).ok()?;
            // A part of the key that the item lacks is a default, such as a port's protocol.
            items.find(|item| key.iter().all(|(field, value)| item.get(field).is_none_or(|own| own == value)))
        }
        (_, value) => items.find(|item| serde_json::from_str::<Value>(value).is_ok_and(|value| **item == value)),
    }
}
