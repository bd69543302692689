//! Makes objects fit for server-side apply without changing what they mean.
//!
//! OLM passes objects through Go's types, which forgive nulls, empty lists and repeated keys. Server-side apply refuses
//! some of those, and for others takes ownership of a field that a controller fills in, which repair would then empty.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Map, Value, json};

use super::kinds::{Kind, Origin};
use crate::decide::base::object::{self, CRD, WORKLOADS, remove};
use crate::decide::bundle::customize::ignore;

const STRING_MAPS: [&str; 5] = ["annotations", "label", "labels", "matchLabels", "nodeSelector"];
const STRING_LISTS: [&str; 8] =
    ["apiGroups", "args", "command", "nonResourceURLs", "resourceNames", "resources", "values", "verbs"];

pub(super) fn manifest(object: &mut Value, kind: &Kind) {
    remove(object, "", "status");
    match kind.name {
        "ConfigMap" => strings(object.get_mut("data")),
        "Secret" => secret(object),
        "Service" => strings(object.pointer_mut("/spec/selector")),
        // A controller fills in the rules of an aggregated role.
        "ClusterRole" if object["aggregationRule"].is_object() => remove(object, "", "rules"),
        _ => {}
    }
    // In a schema, null and [] are values. The list of versions is applied as a whole, so it needs no tidying.
    let versions = (kind.name == CRD).then(|| take(object, "/spec/versions")).flatten();
    nulls(object);
    metadata(object);
    if kind.origin == Origin::Core {
        empty_lists(object);
        core(object, kind);
    }
    if kind.origin == Origin::Core || object::group_version(object).0.is_empty() {
        object::set(object, &["apiVersion"], kind.api_version);
    }
    if let Some(versions) = versions {
        object::set(object, &["spec", "versions"], versions);
    }
}

/// An object of a plain bundle, with its kind if ratline knows that.
pub(super) fn plain(object: &mut Value, kind: Option<&Kind>) {
    let Some(kind) = kind.filter(|kind| kind.origin != Origin::Addon) else {
        // What its fields mean is not known, so only what kubectl would drop goes.
        remove(object, "", "status");
        null_fields(object);
        object.get_mut("metadata").map(nulls);
        return metadata(object);
    };
    manifest(object, kind);
    if kind.origin != Origin::Core {
        empty_lists(object);
    }
    for pod in ["/spec/template/spec", "/spec/jobTemplate/spec/template/spec"] {
        object.pointer_mut(pod).map(unique_keys);
    }
}

fn null_fields(value: &mut Value) {
    match value {
        Value::Object(fields) => fields.retain(|_, field| {
            null_fields(field);
            !field.is_null()
        }),
        Value::Array(items) => items.iter_mut().for_each(null_fields),
        _ => {}
    }
}

/// After a patch. An empty list stays, since the admin asked for it.
pub(super) fn patched(object: &mut Value, kind: &str) {
    match kind {
        "ConfigMap" => strings(object.get_mut("data")),
        "Secret" => {
            secret(object);
            remove(object, "", "stringData");
        }
        _ if WORKLOADS.contains(&kind) => {
            nulls(object);
            object.pointer_mut("/spec/template/spec").map(unique_keys);
        }
        _ => {}
    }
    object.get_mut("metadata").map(nulls);
}

fn core(object: &mut Value, kind: &Kind) {
    match kind.name {
        "Service" => unique(object, "/spec/ports", |port| port_key(port, "port"), keep_name),
        "ServiceAccount" => unique(object, "/secrets", by("name"), |_, _| {}),
        // An empty selector chose no pods in v1beta1, and chooses all in v1.
        "PodDisruptionBudget" if object["apiVersion"] == "policy/v1beta1" && is_blank(&object["spec"]["selector"]) => {
            remove(object, "/spec", "selector");
        }
        // Old scaffolding leaves a line break as the CA, and a CRD with a CA that does not parse is never established.
        CRD => {
            const CLIENT: &str = "/spec/conversion/webhook/clientConfig";
            if object.pointer(CLIENT).is_some_and(|client| client["caBundle"] == "Cg==" || client["caBundle"] == "") {
                remove(object, CLIENT, "caBundle");
            }
        }
        _ => {}
    }
}

/// `stringData` is never stored, so it would look like drift for ever.
fn secret(secret: &mut Value) {
    strings(secret.get_mut("data"));
    strings(secret.get_mut("stringData"));
    if let Some(Value::Object(plain)) = take(secret, "/stringData") {
        for (key, text) in plain {
            object::set(secret, &["data", &key], STANDARD.encode(text.as_str().unwrap_or_default()));
        }
    }
}

/// Keeps the name, labels and annotations. The rest is the cluster's, or would tie the object's life to another's.
pub(super) fn metadata(object: &mut Value) {
    let Some(Value::Object(metadata)) = object.get_mut("metadata") else { return };
    metadata.retain(|field, value| match (field.as_str(), value) {
        ("labels" | "annotations", Value::Object(entries)) => {
            entries.retain(|key, _| !ignore::is_mark(key));
            !entries.is_empty()
        }
        (field, _) => field == "name",
    });
}

pub(super) fn pod(pod: &mut Value) {
    unique_keys(pod);
    empty_lists(pod);
}

/// Leaves one entry for each key in the lists that server-side apply merges by key.
fn unique_keys(pod: &mut Value) {
    for list in ["/containers", "/initContainers"] {
        for container in items_mut(pod, list) {
            env(container);
            unique(container, "/ports", |port| port_key(port, "containerPort"), keep_name);
            unique(container, "/volumeMounts", by("mountPath"), |first, later| *first = later);
        }
    }
    unique(pod, "/volumes", by("name"), |first, later| *first = later);
    unique(pod, "/imagePullSecrets", by("name"), |_, _| {});
    unique(pod, "/hostAliases", by("ip"), |first, later| {
        edit(first, "hostnames", |names| names.extend_from_slice(object::items(&later, "/hostnames")));
    });
}

/// The kubelet uses a variable's last value. `$(NAME)` sees only what stands above it, so a last value with such a
/// reference keeps its place, and any other takes the place of the first.
fn env(container: &mut Value) {
    let Some(Value::Array(variables)) = container.get_mut("env") else { return };
    let mut slots: Vec<Option<Value>> = Vec::with_capacity(variables.len());
    let mut places: HashMap<String, usize> = HashMap::new();
    for variable in variables.drain(..) {
        let place = places.entry(by("name")(&variable)).or_insert(slots.len());
        match slots.get_mut(*place) {
            Some(first) if !object::text(&variable, "/value").contains("$(") => *first = Some(variable),
            first => {
                first.and_then(Option::take);
                *place = slots.len();
                slots.push(Some(variable));
            }
        }
    }
    variables.extend(slots.into_iter().flatten());
}

fn port_key(port: &Value, number: &str) -> String {
    format!("{}/{}", port[number], port["protocol"].as_str().unwrap_or("TCP"))
}

fn keep_name(first: &mut Value, mut later: Value) {
    if let (None, Some(name)) = (first.get("name"), take(&mut later, "/name")) {
        object::set(first, &["name"], name);
    }
}

fn by(field: &str) -> impl Fn(&Value) -> String {
    move |item| item[field].to_string()
}

fn unique(parent: &mut Value, list: &str, key: impl Fn(&Value) -> String, merge: fn(&mut Value, Value)) {
    let Some(Value::Array(items)) = parent.pointer_mut(list) else { return };
    let mut places: HashMap<String, usize> = HashMap::new();
    for item in std::mem::take(items) {
        match places.entry(key(&item)) {
            Entry::Occupied(first) => merge(&mut items[*first.get()], item),
            Entry::Vacant(free) => {
                free.insert(items.len());
                items.push(item);
            }
        }
    }
}

/// Removes nulls. Where only text can stand, null becomes "" as it does in Go, and other values are spelled out.
pub(super) fn nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => fields.retain(|key, field| {
            match field {
                Value::Object(_) if STRING_MAPS.contains(&key.as_str()) => strings(Some(field)),
                Value::Array(items) if STRING_LISTS.contains(&key.as_str()) => {
                    items.iter_mut().for_each(|item| if item.is_null() { *item = "".into() } else { nulls(item) });
                }
                _ => nulls(field),
            }
            !field.is_null()
        }),
        Value::Array(items) => items.retain_mut(|item| {
            nulls(item);
            !item.is_null()
        }),
        _ => {}
    }
}

pub(super) fn strings(map: Option<&mut Value>) {
    for value in map.and_then(Value::as_object_mut).into_iter().flat_map(Map::values_mut) {
        match value {
            Value::String(_) => {}
            Value::Null => *value = "".into(),
            _ => *value = value.to_string().into(),
        }
    }
}

/// To a built-in kind, an empty list is the same as none.
pub(super) fn empty_lists(value: &mut Value) {
    match value {
        Value::Object(fields) => fields.retain(|_, field| {
            empty_lists(field);
            !field.as_array().is_some_and(Vec::is_empty)
        }),
        Value::Array(items) => items.iter_mut().for_each(empty_lists),
        _ => {}
    }
}

/// Whether a value holds nothing but empty maps and lists.
pub(super) fn is_blank(value: &Value) -> bool {
    match value {
        Value::Object(fields) => fields.values().all(is_blank),
        Value::Array(items) => items.is_empty(),
        other => other.is_null(),
    }
}

/// Leaves a null in the value's place.
pub(super) fn take(value: &mut Value, pointer: &str) -> Option<Value> {
    value.pointer_mut(pointer).map(Value::take).filter(|taken| !taken.is_null())
}

pub(super) fn items_mut<'a>(value: &'a mut Value, pointer: &str) -> &'a mut [Value] {
    value.pointer_mut(pointer).and_then(Value::as_array_mut).map_or(&mut [], Vec::as_mut_slice)
}

/// Changes a list, which need not exist yet. Anything else in its place is left for the API server to refuse.
pub(super) fn edit(parent: &mut Value, field: &str, change: impl FnOnce(&mut Vec<Value>)) {
    if let Some(Value::Array(items)) = parent.as_object_mut().map(|parent| parent.entry(field).or_insert(json!([]))) {
        change(items);
    }
}
