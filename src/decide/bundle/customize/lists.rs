//! The lists whose items Kubernetes tells apart by a key. Every other list is one value, and is replaced as a whole.

use serde_json::{Map, Value};

use crate::decide::base::object::WORKLOADS;

/// The fields that name an item of the list at `path`, which holds field names only. Empty if the list has none.
pub(super) fn keys(kind: &str, path: &[&str]) -> &'static [&'static str] {
    match (kind, path) {
        ("Service", ["spec", "ports"]) => &["port", "protocol"],
        ("ServiceAccount", ["secrets"]) => &["name"],
        ("MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration", ["webhooks"]) => &["name"],
        (_, ["spec", "template", "spec", in_pod @ ..]) if WORKLOADS.contains(&kind) => match in_pod {
            ["containers" | "initContainers" | "volumes" | "imagePullSecrets"] => &["name"],
            ["hostAliases"] => &["ip"],
            ["topologySpreadConstraints"] => &["topologyKey", "whenUnsatisfiable"],
            ["containers" | "initContainers", "env"] => &["name"],
            ["containers" | "initContainers", "ports"] => &["containerPort", "protocol"],
            ["containers" | "initContainers", "volumeMounts"] => &["mountPath"],
            ["containers" | "initContainers", "volumeDevices"] => &["devicePath"],
            _ => &[],
        },
        _ => &[],
    }
}

/// An item's key, with the protocol that the API server fills in.
pub(super) fn identity(item: &Value, keys: &[&str]) -> Value {
    let part = |key: &&str| match item.get(*key) {
        None if *key == "protocol" => ((*key).to_owned(), "TCP".into()),
        value => ((*key).to_owned(), value.cloned().unwrap_or_default()),
    };
    Value::Object(keys.iter().map(part).collect::<Map<String, Value>>())
}

/// The item with this key.
pub(super) fn position(items: &[Value], key: &Value) -> Option<usize> {
    let keys: Vec<&str> = key.as_object()?.keys().map(String::as_str).collect();
    items.iter().position(|item| identity(item, &keys) == *key)
}

/// The name under which a node of `managedFields` holds the item with this key.
pub(super) fn managed_name(node: &Value, key: &Value) -> Option<String> {
    let is_key = |json: &str| serde_json::from_str::<Value>(json).is_ok_and(|found| found == *key);
    node.as_object()?.keys().find(|name| name.strip_prefix("k:").is_some_and(is_key)).cloned()
}
