//! Where a live object differs from its manifest, and who made it so. Paths and names only: never a value.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{ignore, lists};
use crate::decide::api::marks;
use crate::decide::base::object::{self, ObjectKey};
use crate::decide::base::text;

/// More than these are counted, so that a message fits into an Event.
const FIELDS_NAMED: usize = 5;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Difference {
    /// Into the manifest.
    pub pointer: String,
    /// The field manager that holds the live value. Kubernetes does not record who removed one.
    pub manager: Option<String>,
}

/// An object that was put back as its release has it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Repair {
    pub key: ObjectKey,
    /// Empty if the object had been deleted.
    pub differences: Vec<Difference>,
}

/// The fields that `manifest` declares and that `live` lacks or has otherwise.
pub fn differences(manifest: &Value, live: &Value) -> Vec<Difference> {
    let managers = object::items(live, "/metadata/managedFields").iter();
    let holders = managers.map(|entry| (object::text(entry, "/manager"), &entry["fieldsV1"])).collect();
    let mut walk =
        Walk { kind: object::text(manifest, "/kind"), fields: Vec::new(), path: Vec::new(), found: Vec::new() };
    walk.compare(manifest, live, holders);
    walk.found
}

/// Each manager that holds something at or below a place, with its node of `fieldsV1` for that place.
type Holders<'a> = Vec<(&'a str, &'a Value)>;

struct Walk<'a> {
    kind: &'a str,
    /// `path` without the numbers of items.
    fields: Vec<&'a str>,
    path: Vec<String>,
    found: Vec<Difference>,
}

impl<'a> Walk<'a> {
    fn compare(&mut self, declared: &'a Value, live: &Value, holders: Holders<'_>) {
        let keys = lists::keys(self.kind, &self.fields);
        match (declared, live) {
            (Value::Object(fields), Value::Object(_) | Value::Null) if !live.is_null() || self.is_map_of_names() => {
                for (name, field) in fields {
                    self.fields.push(name);
                    self.descend(name.clone(), field, &live[name], below(&holders, |_| Some(format!("f:{name}"))));
                    self.fields.pop();
                }
            }
            (Value::Array(items), Value::Array(live)) if !keys.is_empty() => {
                for (at, item) in items.iter().enumerate() {
                    let key = lists::identity(item, keys);
                    let found = lists::position(live, &key).map_or(&Value::Null, |at| &live[at]);
                    self.descend(at.to_string(), item, found, below(&holders, |node| lists::managed_name(node, &key)));
                }
            }
            // What ratline still holds is as it was applied, however the API server spells it.
            _ if holders.iter().any(|(manager, _)| *manager == marks::MANAGER) || agrees(declared, live) => {}
            _ => {
                let manager = if live.is_null() { None } else { holders.first().map(|(name, _)| (*name).to_owned()) };
                self.found.push(Difference { pointer: ignore::join(&self.path), manager });
            }
        }
    }

    fn descend(&mut self, token: String, declared: &'a Value, live: &Value, holders: Holders<'_>) {
        self.path.push(token);
        self.compare(declared, live, holders);
        self.path.pop();
    }

    /// Such a map vanishes with its last entry, and it is the entry that someone removed.
    fn is_map_of_names(&self) -> bool {
        matches!(self.fields[..], [.., "labels" | "annotations" | "data" | "binaryData"])
    }
}

/// A node without children stands for a whole value, so its manager holds all that is inside.
fn below<'a>(holders: &Holders<'a>, name: impl Fn(&Value) -> Option<String>) -> Holders<'a> {
    let step = |(manager, node): &(&'a str, &'a Value)| match node.as_object() {
        Some(children) if children.is_empty() => Some((*manager, *node)),
        _ => Some((*manager, node.get(name(node)?)?)),
    };
    holders.iter().filter_map(step).collect()
}

/// Whether `live` is what the API server makes of `declared`: it fills in defaults, and leaves out what is empty.
fn agrees(declared: &Value, live: &Value) -> bool {
    match (declared, live) {
        (Value::Object(fields), _) => fields.iter().all(|(name, field)| agrees(field, &live[name])),
        (Value::Array(items), _) => {
            let live = object::items(live, "");
            items.len() == live.len() && items.iter().zip(live).all(|(item, live)| agrees(item, live))
        }
        (_, Value::Null) => declared.is_null() || declared == "" || *declared == false,
        _ => declared == live,
    }
}

impl Repair {
    /// What happened, and the entry of `ignore` that would have let it stand.
    pub fn message(&self) -> String {
        let Self { key, differences } = self;
        if differences.is_empty() {
            return format!("recreated {key}, which had been deleted");
        }
        let fields = differences.iter().map(|Difference { pointer, manager }| match manager {
            Some(manager) => format!("{pointer} (changed by {manager})"),
            None => format!("{pointer} (removed)"),
        });
        let message = format!("restored {key}: {}", text::list(fields, ", ", FIELDS_NAMED));
        let pointers = differences.iter().take(FIELDS_NAMED).map(|difference| difference.pointer.as_str());
        let pointers: BTreeSet<&str> = pointers.filter(|pointer| ignore::checked_path(pointer).is_ok()).collect();
        if pointers.is_empty() {
            return message;
        }
        let entry = ignore::entry(key, &Vec::from_iter(pointers));
        format!("{message}. To keep such a change, add this to spec.config.inline.ignore: {entry}")
    }
}
