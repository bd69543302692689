//! Kubernetes objects as untyped JSON: what names one, and how to read and set a nested field without a panic.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use kube::core::Selector;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

pub const CRD: &str = "CustomResourceDefinition";
pub const DEPLOYMENT: &str = "Deployment";
pub const JOB: &str = "Job";
pub const NAMESPACE: &str = "Namespace";
/// The kinds whose status says whether a release is healthy.
pub const WORKLOADS: [&str; 4] = [DEPLOYMENT, "StatefulSet", "DaemonSet", JOB];
/// The API group of roles and bindings.
pub const RBAC: &str = "rbac.authorization.k8s.io";

/// Names one object. The API version is no part of it: an object stays the same when a bundle moves to a newer one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ObjectKey {
    /// Empty for the core group.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub group: String,
    pub kind: String,
    /// Empty for a cluster-scoped object.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    pub name: String,
}

impl ObjectKey {
    pub fn new(group: &str, kind: &str, namespace: &str, name: &str) -> Self {
        Self { group: group.to_owned(), kind: kind.to_owned(), namespace: namespace.to_owned(), name: name.to_owned() }
    }

    pub fn of(object: &Value) -> Self {
        let (group, _) = group_version(object);
        let (namespace, name) = (text(object, "/metadata/namespace"), text(object, "/metadata/name"));
        Self::new(group, text(object, "/kind"), namespace, name)
    }

    pub fn named(group: &str, kind: &str, metadata: &ObjectMeta) -> Self {
        let ObjectMeta { namespace, name, .. } = metadata;
        Self::new(group, kind, namespace.as_deref().unwrap_or_default(), name.as_deref().unwrap_or_default())
    }

    pub fn crd(name: &str) -> Self {
        Self::new("apiextensions.k8s.io", CRD, "", name)
    }
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" => write!(f, "{} {}", self.kind, self.name),
            namespace => write!(f, "{} {namespace}/{}", self.kind, self.name),
        }
    }
}

pub fn group_version(object: &Value) -> (&str, &str) {
    let api_version = text(object, "/apiVersion");
    api_version.split_once('/').unwrap_or(("", api_version))
}

/// The string at a JSON pointer, or "".
pub fn text<'a>(value: &'a Value, pointer: &str) -> &'a str {
    value.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

/// The list at a JSON pointer, or an empty one.
pub fn items<'a>(value: &'a Value, pointer: &str) -> &'a [Value] {
    value.pointer(pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

/// Whether a condition of this type is `True` in an object's status.
pub fn holds(status: &Value, condition: &str) -> bool {
    items(status, "/conditions").iter().any(|found| found["type"] == condition && found["status"] == "True")
}

/// A workload's `spec.selector` as a list takes it. `None` if it is invalid, or would select everything.
pub fn selector(written: &Value) -> Option<String> {
    let selector: Selector = LabelSelector::deserialize(written).ok()?.try_into().ok()?;
    (!selector.selects_all()).then(|| selector.to_string())
}

/// The statuses of a pod's containers, the init containers first.
pub fn container_statuses(pod: &Value) -> impl Iterator<Item = &Value> {
    items(pod, "/status/initContainerStatuses").iter().chain(items(pod, "/status/containerStatuses"))
}

/// Sets a nested field. Whatever lies on the way and is not a map becomes one.
pub fn set(value: &mut Value, path: &[&str], new: impl Into<Value>) {
    let mut at = value;
    for key in path {
        if !at.is_object() {
            *at = Value::Object(Map::new());
        }
        at = &mut at[*key];
    }
    *at = new.into();
}

/// Removes a field from the map at a JSON pointer.
pub fn remove(value: &mut Value, pointer: &str, field: &str) {
    value.pointer_mut(pointer).and_then(Value::as_object_mut).and_then(|map| map.remove(field));
}

/// Whether merging `patch` into `value` would change nothing.
pub fn contains(value: &Value, patch: &Value) -> bool {
    match patch {
        Value::Object(fields) => fields.iter().all(|(name, field)| contains(&value[name], field)),
        _ => value == patch,
    }
}

/// The merge patch that turns `from` into `to`.
pub fn merge_patch(from: &Value, to: &Value) -> Value {
    let (Value::Object(from), Value::Object(to)) = (from, to) else { return to.clone() };
    let removed = from.keys().filter(|name| !to.contains_key(*name)).map(|name| (name.clone(), Value::Null));
    let changed = to.iter().filter(|(name, value)| from.get(*name) != Some(value));
    let changed =
        changed.map(|(name, value)| (name.clone(), merge_patch(from.get(name).unwrap_or(&Value::Null), value)));
    removed.chain(changed).collect()
}

/// A short digest, to tell whether something changed.
pub fn digest(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(&Sha256::digest(bytes)[..10])
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_key_ignores_the_api_version() {
        let budget = |version| json!({"apiVersion": version, "kind": "PodDisruptionBudget", "metadata": {"name": "a"}});
        assert_eq!(ObjectKey::of(&budget("policy/v1beta1")), ObjectKey::of(&budget("policy/v1")));
        assert_eq!(ObjectKey::of(&json!({"apiVersion": "v1"})).group, "");
    }

    #[test]
    fn set_makes_its_way_through_anything() {
        let mut value = json!({"a": [1], "b": 2});
        set(&mut value, &["a", "x", "y"], 3);
        assert_eq!(value, json!({"a": {"x": {"y": 3}}, "b": 2}));
    }
}
