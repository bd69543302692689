//! Objects that must be written once more, unchanged, before their CRD changes.
//!
//! - The API server fills in defaults as it reads, so a value may exist only as long as its default does. A write
//!   stores it.
//! - The API server also prunes as it reads, but never a resource's metadata. So where a field becomes an embedded
//!   resource, metadata that was stored and hidden shows again. A write removes it.
//! - Server-side apply fails on an object whose `managedFields` name a version that the CRD no longer has.

use std::collections::BTreeSet;

use serde_json::Value;

use super::coerce::default_at;
use super::model::{Field, Place};
use super::path::{Path, Trail};
use super::schema::is_same;
use super::{Crd, Finding, Severity};
use crate::decide::base::object;

/// What makes objects stale when one CRD replaces another.
pub struct Staleness<'a> {
    live: Crd<'a>,
    /// As `managedFields` name them: with the group.
    dropped: BTreeSet<String>,
    /// Before and after, each stored version in which a value would read otherwise.
    roots: Vec<[Place<'a>; 2]>,
    /// Where those values are.
    defaults: BTreeSet<Path>,
}

impl<'a> Staleness<'a> {
    /// `None` if the change can make no object stale.
    pub fn of(live: &'a Value, new: &'a Value) -> Option<Self> {
        let (live, new) = (Crd(live), Crd(new));
        let dropped = live.names().filter(|version| new.root(version).is_none());
        let dropped: BTreeSet<String> = dropped.map(|version| live.api_version(version)).collect();
        let (mut roots, mut defaults) = (Vec::new(), BTreeSet::new());
        for (was, is) in live.stored().into_iter().filter_map(|version| live.root(version).zip(new.root(version))) {
            let mut found: Vec<Path> = Vec::new();
            changed_defaults(was, is, &Trail::Root, &mut found);
            roots.extend((!found.is_empty()).then_some([was, is]));
            defaults.extend(found);
        }
        (!dropped.is_empty() || !roots.is_empty()).then_some(Self { live, dropped, roots, defaults })
    }

    pub fn drops_a_version(&self) -> bool {
        !self.dropped.is_empty()
    }

    /// The object as it should be written, if it is stale.
    pub fn refresh(&self, mut object: Value) -> Option<Value> {
        // A live CRD always has a storage version.
        let storage = self.live.api_version(self.live.storage()?);
        let mut is_stale = self.roots.iter().any(|[was, is]| holds_changed_default(&object, *was, *is));
        let managers = object.pointer_mut("/metadata/managedFields").and_then(Value::as_array_mut);
        for manager in managers.into_iter().flatten() {
            if self.dropped.contains(object::text(manager, "/apiVersion")) {
                object::set(manager, &["apiVersion"], storage.as_str());
                is_stale = true;
            }
        }
        is_stale.then_some(object)
    }

    /// What stands in the way of the change, given `why` the stale objects cannot be written.
    pub fn findings(&self, why: &str) -> Vec<Finding> {
        let managers = Trail::Field(&Trail::Field(&Trail::Root, "metadata"), "managedFields").path();
        let managers = self.drops_a_version().then_some((managers, "must stop naming a version that is dropped"));
        let defaults = self.defaults.iter().map(|path| (path.clone(), "must be stored as it reads now"));
        let finding = |(path, need): (Path, &str)| {
            let message = format!("{need}, and the objects cannot be rewritten: {why}");
            let version = self.live.storage().unwrap_or_default().to_owned();
            Finding::new(Severity::Unchecked, self.live.name(), version, path, message)
        };
        managers.into_iter().chain(defaults).map(finding).collect()
    }
}

fn loses_default(was: Place, is: Place) -> bool {
    was.default().is_some() && was.default() != is.default()
}

fn uncovers_metadata(was: Place, is: Place) -> bool {
    is.is_resource() && matches!(was.field("metadata"), Field::Declared(_) | Field::Pruned)
}

/// A field that is pruned is a loss, and no matter of defaults.
fn changed_defaults(was: Place, is: Place, at: &Trail, found: &mut Vec<Path>) {
    if was.schema.is_blank() {
        return;
    }
    if loses_default(was, is) || uncovers_metadata(was, is) {
        found.push(at.path());
    }
    for (name, own) in was.declared() {
        if let Some(kept) = is.field(name).place() {
            changed_defaults(own, kept, &Trail::Field(at, name), found);
        }
    }
    if let Some(entry) = was.other_fields().place() {
        // Where the map goes, an entry may still be a field that the new schema declares.
        changed_defaults(entry, is.other_fields().place().unwrap_or(Place::ANYTHING), &Trail::Entry(at, ""), found);
    }
    changed_defaults(was.items(), is.items(), &Trail::Item(at, 0), found);
}

fn holds_changed_default(value: &Value, was: Place, is: Place) -> bool {
    if was.schema.is_blank() {
        return false;
    }
    let in_field = |(name, field): (&String, &Value)| {
        let places = was.field(name).place().zip(is.field(name).place());
        places.is_some_and(|(was, is)| holds_changed_default(field, was, is))
    };
    (loses_default(was, is) && default_at(was).is_some_and(|default| is_same(&default, value)))
        || (uncovers_metadata(was, is) && value.is_object())
        || value.as_object().into_iter().flatten().any(in_field)
        || value.as_array().into_iter().flatten().any(|item| holds_changed_default(item, was.items(), is.items()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn holding(x: &Value) -> Value {
        json!({"type": "object", "properties": {"x": x}})
    }

    fn is_stale(old: &Value, new: &Value, value: &Value) -> bool {
        let [old, new] = [old, new].map(|x| {
            let version =
                json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": holding(x)}});
            json!({"spec": {"group": "example.com", "versions": [version]}, "status": {"storedVersions": ["v1"]}})
        });
        Staleness::of(&old, &new).is_some_and(|it| it.refresh(json!({"x": value})).is_some())
    }

    #[test]
    fn hidden_metadata_is_removed_before_a_field_becomes_a_resource() {
        let old = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true, "properties": {"metadata": {"type": "object"}}});
        let mut new = old.clone();
        new["x-kubernetes-embedded-resource"] = json!(true);
        assert!(is_stale(&old, &new, &json!({"metadata": {}})) && !is_stale(&new, &new, &json!({"metadata": {}})));
    }

    #[test]
    fn a_default_that_goes_is_stored_first_at_any_depth_of_what_is_kept() {
        let (inner, bare) = (holding(&json!({"type": "integer", "default": 0})), json!({"type": "object"}));
        let list = |items: &Value| json!({"type": "array", "items": items});
        let map = json!({"type": "object", "additionalProperties": inner});
        let open = json!({"x-kubernetes-preserve-unknown-fields": true});
        let open_list = json!({"type": "array", "items": bare, "x-kubernetes-preserve-unknown-fields": true});
        for (old, new, value, expected) in [
            (holding(&inner), &open, json!({"x": {"x": 0}}), true),
            (holding(&inner), &open, json!({"x": {"x": 1}}), false),
            (holding(&inner), &holding(&bare), json!({"x": {"x": 0}}), false),
            (list(&inner), &open, json!([{"x": 0}]), true),
            (list(&list(&inner)), &open, json!([[{"x": 0}]]), true),
            (list(&inner), &open_list, json!([{"x": 0}]), true),
            (list(&inner), &list(&bare), json!([{"x": 0}]), false),
            (map.clone(), &open, json!({"a": {"x": 0}}), true),
            (map, &holding(&holding(&json!({"type": "integer"}))), json!({"x": {"x": 0}}), true),
        ] {
            assert_eq!(is_stale(&old, new, &value), expected, "{old} to {new} with {value}");
        }
    }
}
