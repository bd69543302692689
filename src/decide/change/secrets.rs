//! A Secret's value stays if it differs from what the bundle or a patch last declared.
//!
//! Each write notes a digest of every declared value on the Secret. Field managers could not tell: after a restore,
//! the restore tool holds every value, whoever chose it.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::decide::api::marks;
use crate::decide::base::object;

/// The keys whose values someone else has put into a live Secret.
pub(super) fn filled_keys(live: &Value) -> Vec<&str> {
    if live["type"] == "kubernetes.io/service-account-token" {
        return Vec::new();
    }
    // A note that cannot be read vouches for no value.
    let noted = live["metadata"]["annotations"][marks::DECLARED].as_str();
    let noted: Option<BTreeMap<String, String>> = noted.map(|text| serde_json::from_str(text).unwrap_or_default());
    let is_declared = |key: &str, value: &Value| match &noted {
        Some(noted) => noted.get(key) == Some(&digest(key, value)),
        // An older ratline noted nothing. What it alone has applied was declared.
        None => holders(live, key) == (true, false),
    };
    values(live).filter(|(key, value)| !is_declared(key, value)).map(|(key, _)| key).collect()
}

/// Makes `body` leave the filled-in values of `live` as they are, and note what it declares.
pub(super) fn spare_values(body: &mut Value, live: Option<&Value>) {
    let declared: BTreeMap<&str, String> = values(body).map(|(key, value)| (key, digest(key, value))).collect();
    let declared = json!(declared).to_string();
    let patched = body["metadata"]["annotations"][marks::PATCHED_KEYS].as_str().unwrap_or_default().to_owned();
    object::set(body, &["metadata", "annotations", marks::DECLARED], declared);
    let Some(live) = live else { return };
    for key in filled_keys(live).into_iter().filter(|key| !patched.split(',').any(|patched| patched == *key)) {
        let (_, has_other_holder) = holders(live, key);
        if !has_other_holder {
            // An apply removes what it leaves out, unless someone else holds that.
            object::set(body, &["data", key], live["data"][key].clone());
        } else if body["data"][key] != live["data"][key] {
            object::remove(body, "/data", key);
        }
    }
}

fn values(secret: &Value) -> impl Iterator<Item = (&str, &Value)> {
    secret["data"].as_object().into_iter().flatten().map(|(key, value)| (key.as_str(), value))
}

/// The API server drops the line breaks of base64, and may give an empty value as null.
fn digest(key: &str, value: &Value) -> String {
    object::digest(format!("{key} {}", value.as_str().unwrap_or_default().replace(['\r', '\n'], "")))
}

/// Whether our apply holds a key, and whether anyone else does.
fn holders(live: &Value, key: &str) -> (bool, bool) {
    let entries = object::items(live, "/metadata/managedFields").iter();
    let holding = entries.filter(|entry| entry["fieldsV1"]["f:data"].get(format!("f:{key}")).is_some());
    let (ours, others): (Vec<&Value>, Vec<&Value>) =
        holding.partition(|entry| entry["manager"] == marks::MANAGER && entry["operation"] == "Apply");
    (!ours.is_empty(), !others.is_empty())
}
