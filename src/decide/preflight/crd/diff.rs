//! The differences between two schemas, each either harmless or able to hurt an object.
//!
//! Invariant: if no difference is a suspect, then no object that suits the old schema loses a value outside `status`
//! or fails the new one. That is what lets most upgrades pass without reading any object.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::Severity::{self, Note, Suspect};
use super::path::{Path, Trail};
use super::schema::{Schema, is_meta};

const BOUNDS: [(&str, f64); 8] = [
    ("minimum", -1.0),
    ("minLength", -1.0),
    ("minItems", -1.0),
    ("minProperties", -1.0),
    ("maximum", 1.0),
    ("maxLength", 1.0),
    ("maxItems", 1.0),
    ("maxProperties", 1.0),
];

/// Constraints that cannot be ordered: dropping one is harmless, and any other change may hurt.
const OPAQUE: [&str; 7] = ["pattern", "format", "multipleOf", "allOf", "anyOf", "oneOf", "not"];

pub(super) fn diff(old: Schema, new: Schema) -> Vec<(Severity, Path, String)> {
    let mut diff: Diff = Diff(Vec::new());
    diff.node(old, new, [false, false], &Trail::Root);
    diff.0
}

struct Diff(Vec<(Severity, Path, String)>);

impl Diff {
    fn push(&mut self, hurts: bool, at: &Trail, what: impl Into<String>) {
        self.0.push((if hurts { Suspect } else { Note }, at.path(), what.into()));
    }

    /// The operator writes the status again, so what it drops from there is nobody's data.
    fn removal(&mut self, at: &Trail, what: &str) {
        self.push(!at.path().is_status(), at, what);
    }

    /// `preserved` tells, of each side, whether this is the item of a list that preserves unknown fields.
    fn node(&mut self, old: Schema, new: Schema, preserved: [bool; 2], at: &Trail) {
        let preserves = [preserved[0] || old.preserves(), preserved[1] || new.preserves()];
        self.shape(old, new, at);
        self.constraints(old, new, at);
        self.required(old, new, at);
        self.fields(old, new, preserves, at);
        if old.get("items").or(new.get("items")).is_some() {
            self.node(old.items(), new.items(), preserves, &Trail::Item(at, 0));
        }
    }

    fn shape(&mut self, old: Schema, new: Schema, at: &Trail) {
        let (was, is) = (old.types(), new.types());
        if was != is {
            let widens = is.is_empty() || (!was.is_empty() && was.iter().all(|name| is.contains(name)));
            let name = |types: &[&str]| if types.is_empty() { "any".to_owned() } else { types.join(" or ") };
            self.push(!widens, at, format!("type changes from {} to {}", name(was), name(is)));
        }
        for (keyword, hurts_if) in [("nullable", false), ("exclusiveMinimum", true), ("exclusiveMaximum", true)] {
            if old.flag(keyword) != new.flag(keyword) {
                self.push(new.flag(keyword) == hurts_if, at, format!("{keyword} becomes {}", new.flag(keyword)));
            }
        }
        if old.is_embedded() != new.is_embedded() {
            self.push(true, at, format!("x-kubernetes-embedded-resource becomes {}", new.is_embedded()));
        }
        let list =
            |schema: Schema| ["x-kubernetes-list-type", "x-kubernetes-list-map-keys"].map(|k| schema.get(k).cloned());
        if list(old) != list(new) {
            let unique = matches!(new.text("x-kubernetes-list-type"), "set" | "map");
            self.push(unique, at, if unique { "items must be unique" } else { "the list is atomic" });
        }
        for keyword in ["default", "x-kubernetes-map-type", "x-kubernetes-validations"] {
            if old.get(keyword) != new.get(keyword) {
                self.push(false, at, format!("{keyword} changes"));
            }
        }
    }

    fn constraints(&mut self, old: Schema, new: Schema, at: &Trail) {
        for (keyword, sign) in BOUNDS {
            match (old.number(keyword), new.number(keyword)) {
                (was, Some(is)) if was != Some(is) => {
                    let tighter = was.is_none_or(|was| (was - is) * sign > 0.0);
                    self.push(tighter, at, format!("{keyword} becomes {is}"));
                }
                (Some(_), None) => self.push(false, at, format!("{keyword} is dropped")),
                _ => {}
            }
        }
        for keyword in OPAQUE {
            match (old.get(keyword), new.get(keyword)) {
                (None, Some(_)) => self.push(true, at, format!("{keyword} is added")),
                (Some(was), Some(is)) if was != is => self.push(true, at, format!("{keyword} changes")),
                (Some(_), None) => self.push(false, at, format!("{keyword} is dropped")),
                _ => {}
            }
        }
        let [was, is]: [HashSet<&Value>; 2] = [old, new].map(|schema| schema.list("enum").iter().collect());
        if was != is {
            let wider = is.is_empty() || (!was.is_empty() && was.is_subset(&is));
            self.push(!wider, at, if wider { "enum allows more values" } else { "enum allows fewer values" });
        }
    }

    fn required(&mut self, old: Schema, new: Schema, at: &Trail) {
        let [was, is]: [HashSet<&str>; 2] = [old, new].map(|schema| schema.names("required").collect());
        for name in new.names("required").filter(|name| !was.contains(name)) {
            let has_default = new.property(name).is_some_and(|own| own.get("default").is_some());
            let what = if has_default { "becomes required, with a default" } else { "becomes required" };
            self.push(!has_default, &Trail::Field(at, name), what);
        }
        for name in old.names("required").filter(|name| !is.contains(name)) {
            self.push(false, &Trail::Field(at, name), "is no longer required");
        }
    }

    fn fields(&mut self, old: Schema, new: Schema, [was_open, is_open]: [bool; 2], at: &Trail) {
        let is_kept = |name: &str| is_meta(name) && (new.is_embedded() || matches!(at, Trail::Root));
        let anything = json!({"x-kubernetes-preserve-unknown-fields": true, "nullable": true});
        for (name, was) in old.properties() {
            let here = Trail::Field(at, name);
            match new.property(name).or(new.values()) {
                Some(is) if is_kept(name) => self.node(was, is, [true, true], &here),
                Some(is) => self.node(was, is, [false, false], &here),
                None if is_kept(name) => {}
                None if is_open => self.push(false, &here, "is no longer declared, but is preserved"),
                None => self.removal(&here, "is removed"),
            }
        }
        // A field that is new in the schema may be old in the objects.
        for (name, is) in new.properties().filter(|(name, _)| old.property(name).is_none()) {
            let here = Trail::Field(at, name);
            match old.values() {
                _ if is_kept(name) => {
                    // These are in every resource, declared or not.
                    let given = json!({"type": is.text("type")});
                    let named = |(name, _): (&str, Schema)| (name.to_owned(), json!({"type": "string"}));
                    let metadata =
                        json!({"type": "object", "properties": Value::from_iter(is.properties().map(named))});
                    let was = Schema(if name == "metadata" { &metadata } else { &given });
                    self.node(was, is, [true, true], &here);
                }
                Some(was) => self.node(was, is, [false, false], &here),
                None if was_open => self.push(true, &here, "is declared where any value was preserved"),
                None => {}
            }
        }
        match (old.values(), new.values()) {
            (was, Some(Schema(Value::Bool(false)))) if was != new.values() => {
                self.push(true, at, "additionalProperties becomes false");
            }
            (Some(was), Some(is)) => self.node(was, is, [false, false], &Trail::Entry(at, "")),
            (None, Some(is)) if was_open => self.node(Schema(&anything), is, [false, false], &Trail::Entry(at, "")),
            (Some(_), None) if !is_open => self.removal(at, "additionalProperties is removed"),
            (None, None) if was_open && !is_open => self.removal(at, "unknown fields are no longer preserved"),
            _ => {}
        }
    }
}
