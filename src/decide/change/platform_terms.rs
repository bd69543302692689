//! Terms that a platform adds to a webhook's `namespaceSelector`, to keep the webhook away from its own namespaces.
//!
//! Server-side apply replaces a selector as a whole, so they must be applied along with ours, or the two would fight.

use serde_json::Value;

use crate::decide::base::object;

const TERMS: &str = "/namespaceSelector/matchExpressions";

/// Adds the live configuration's foreign terms to the one that is about to be applied. If that declares no selector,
/// the live one is touched only if we `declared_before`, to take our own term out.
pub fn keep(configuration: &mut Value, live: &Value, declared_before: bool) {
    let is_scope = |term: &Value| term["key"] == "kubernetes.io/metadata.name" && term["operator"] == "In";
    for webhook in configuration.get_mut("webhooks").and_then(Value::as_array_mut).into_iter().flatten() {
        let Some(live) = object::items(live, "/webhooks").iter().find(|it| it["name"] == webhook["name"]) else {
            continue;
        };
        if webhook["namespaceSelector"].is_null() && !declared_before {
            continue;
        }
        let ours = object::items(webhook, TERMS);
        let is_replaced = |term: &Value| {
            is_scope(term) || ours.iter().any(|our| our["key"] == term["key"] && our["operator"] == term["operator"])
        };
        // The live order stays, in case the platform compares lists.
        let kept = object::items(live, TERMS).iter().filter(|term| ours.contains(term) || !is_replaced(term));
        let missing = ours.iter().filter(|term| !object::items(live, TERMS).contains(term));
        let terms: Vec<Value> = missing.chain(kept).cloned().collect();
        if !terms.is_empty() {
            object::set(webhook, &["namespaceSelector", "matchExpressions"], terms);
        }
    }
}
