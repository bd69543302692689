//! The Lists that `kubectl get` prints.

use serde_json::Value;

use crate::decide::base::object;

/// The objects that a document holds: itself or, if it is a List, its items, at any depth.
pub fn unlist(document: Value) -> Vec<Value> {
    let mut waiting = vec![document];
    let mut objects = Vec::new();
    while let Some(mut next) = waiting.pop() {
        let item_kind = object::text(&next, "/kind").strip_suffix("List").map(str::to_owned);
        let api_version = next["apiVersion"].clone();
        match (item_kind.as_deref(), next.get_mut("items")) {
            (Some(kind), Some(Value::Array(items))) => {
                // The items of a typed list, such as a SubscriptionList, need not repeat their kind.
                if !kind.is_empty() {
                    for item in items.iter_mut().filter_map(Value::as_object_mut) {
                        item.entry("kind").or_insert(kind.into());
                        item.entry("apiVersion").or_insert(api_version.clone());
                    }
                }
                waiting.extend(items.drain(..).rev().filter(|item| !item.is_null()));
            }
            (Some(_), Some(Value::Null)) | (Some(""), None) => {}
            _ => objects.push(next),
        }
    }
    objects
}
