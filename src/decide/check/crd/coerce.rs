//! What the API server does to an object before it validates or returns it: prune unknown fields, drop nulls that
//! are not allowed, fill in defaults.

use serde_json::{Map, Value};

use super::path::Trail;
use super::schema::{Schema, is_meta};

const OBJECT_META: [&str; 15] = [
    "annotations",
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "finalizers",
    "generateName",
    "generation",
    "labels",
    "managedFields",
    "name",
    "namespace",
    "ownerReferences",
    "resourceVersion",
    "selfLink",
    "uid",
];

/// Makes `value` what the API server would keep of it, and tells `lost` where each dropped value was.
/// `preserved` is true for the items of a list that preserves unknown fields.
pub(super) fn coerce(value: &mut Value, schema: Schema, preserved: bool, at: &Trail, lost: &mut dyn FnMut(&Trail)) {
    let preserves = preserved || schema.preserves();
    match value {
        Value::Object(fields) => coerce_fields(fields, schema, preserves, at, lost),
        Value::Array(items) => {
            let each = schema.items();
            for (index, item) in items.iter_mut().enumerate() {
                if let (true, false, Some(default)) = (item.is_null(), each.flag("nullable"), each.get("default")) {
                    lost(&Trail::Item(at, index));
                    item.clone_from(default);
                }
                coerce(item, each, preserves, &Trail::Item(at, index), lost);
            }
        }
        _ => {}
    }
}

fn coerce_fields(
    fields: &mut Map<String, Value>,
    schema: Schema,
    preserves: bool,
    at: &Trail,
    lost: &mut dyn FnMut(&Trail),
) {
    let is_resource = schema.is_embedded() || matches!(at, Trail::Root);
    fields.retain(|name, value| {
        let field = Trail::Field(at, name);
        if is_resource && is_meta(name) {
            if let Value::Object(metadata) = value {
                let unknown = metadata.keys().filter(|key| !OBJECT_META.contains(&key.as_str()));
                unknown.for_each(|key| lost(&Trail::Field(&field, key)));
            }
            return true;
        }
        let (own, here) = match (schema.property(name), schema.values()) {
            (Some(own), _) => (own, field),
            (None, Some(own)) => (own, Trail::Entry(at, name)),
            (None, None) if preserves => return true,
            (None, None) => {
                lost(&field);
                return false;
            }
        };
        if value.is_null() && own.0.is_object() && !own.flag("nullable") {
            lost(&here);
            let Some(default) = own.get("default") else { return false };
            value.clone_from(default);
        }
        coerce(value, own, false, &here, lost);
        true
    });
    for (name, own) in schema.properties() {
        if let (Some(default), false) = (own.get("default"), fields.contains_key(name)) {
            let mut value = default.clone();
            coerce(&mut value, own, false, &Trail::Field(at, name), &mut |_| {});
            fields.insert(name.to_owned(), value);
        }
    }
}
