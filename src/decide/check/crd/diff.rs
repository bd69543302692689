//! The differences between two schemas, each either harmless or able to hurt an object.
//!
//! Invariant: if no difference is a suspect, then no object that suits the old schema loses a value outside `status`
//! or fails the new one. That is what lets most upgrades pass without reading any object.

use std::collections::{BTreeSet, HashSet};

use serde_json::{Value, json};

use super::model::{Field, Place};
use super::path::{Path, Trail};
use super::rules;
use super::schema::Schema;
use crate::decide::base::text;

/// Each with its direction: -1 for a lower bound, and 1 for an upper one.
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

/// Constraints on a value as a whole, which it may come to fail when something inside it is added or pruned.
const ON_THE_WHOLE: [&str; 8] =
    ["enum", "allOf", "anyOf", "oneOf", "not", "minProperties", "maxProperties", "x-kubernetes-list-map-keys"];

pub(super) struct Difference {
    pub(super) hurts: bool,
    pub(super) path: Path,
    pub(super) message: String,
}

pub(super) fn diff(mut old: Place, new: Place) -> Vec<Difference> {
    let mut diff = Diff::default();
    if old.keeps_all() && !new.keeps_all() {
        // That holds at every place, so it is said once, for the root.
        diff.removal(&Trail::Root, "spec.preserveUnknownFields ends, so undeclared fields are pruned");
        old = Place::root(old.schema, false);
    }
    diff.node(old, new, &Trail::Root);
    diff.found
}

#[derive(Default)]
struct Diff {
    found: Vec<Difference>,
    /// How many changes so far can alter how a valid value reads: a new default, pruning, or another type in CEL.
    alterations: usize,
}

impl Diff {
    fn push(&mut self, hurts: bool, at: &Trail, what: impl Into<String>) {
        self.found.push(Difference { hurts, path: at.path(), message: what.into() });
    }

    /// The operator writes the status again, so a field that is dropped from there is no loss.
    fn removal(&mut self, at: &Trail, what: &str) {
        self.alterations += 1;
        self.push(!at.path().is_status(), at, what);
    }

    fn node(&mut self, was: Place, is: Place, at: &Trail) {
        let (old, new) = (was.schema, is.schema);
        let alterations = self.alterations;
        self.shape(old, new, at);
        if was.takes_null() != is.takes_null() {
            self.alterations += 1;
            self.push(was.takes_null(), at, format!("nullable becomes {}", is.takes_null()));
        }
        let own_alterations = self.alterations;
        self.rules(old, new, at);
        self.constraints(old, new, at);
        self.required(old, new, at);
        if old.is_embedded() != new.is_embedded() {
            self.alterations += 1;
            self.push(true, at, format!("x-kubernetes-embedded-resource becomes {}", new.is_embedded()));
        }
        self.named_fields(was, is, at);
        self.other_fields(was, is, at);
        if old.allows("array") && new.allows("array") && old.get("items").or(new.get("items")).is_some() {
            self.node(was.items(), is.items(), &Trail::Item(at, 0));
        }
        let is_constrained = ON_THE_WHOLE.iter().any(|keyword| new.get(keyword).is_some())
            || new.text("x-kubernetes-list-type") == "set"
            || new.names("required").any(|name| old.property(name).is_some() && new.property(name).is_none());
        let has_rules = new.get(rules::KEYWORD).is_some();
        if (has_rules && self.alterations > alterations) || (is_constrained && self.alterations > own_alterations) {
            self.push(true, at, "its constraints apply to values that may read differently");
        }
    }

    fn rules(&mut self, old: Schema, new: Schema, at: &Trail) {
        let [was, is] = [old, new].map(|schema| {
            schema.list(rules::KEYWORD).iter().map(Schema).map(|rule| (rule.text("rule"), rule.flag("optionalOldSelf")))
        });
        let [was, is]: [BTreeSet<(&str, bool)>; 2] = [was.collect(), is.collect()];
        for (source, _) in is.difference(&was) {
            self.push(true, at, format!("the rule `{}` is added", text::shorten(source, 200)));
        }
        if !was.is_subset(&is) {
            self.push(false, at, "a rule is dropped");
        }
    }

    fn shape(&mut self, old: Schema, new: Schema, at: &Trail) {
        let (was, is) = (old.types(), new.types());
        let alters = old.get("format") != new.get("format");
        let gains_default = old.get("default").is_none() && new.get("default").is_some();
        self.alterations += usize::from(alters || gains_default || was != is);
        if was != is {
            let widens = is.is_empty() || (!was.is_empty() && was.iter().all(|name| is.contains(name)));
            let name = |types: &[&str]| if types.is_empty() { "any".to_owned() } else { types.join(" or ") };
            self.push(!widens, at, format!("type changes from {} to {}", name(was), name(is)));
        }
        for keyword in ["exclusiveMinimum", "exclusiveMaximum"] {
            if old.flag(keyword) != new.flag(keyword) {
                self.push(new.flag(keyword), at, format!("{keyword} becomes {}", new.flag(keyword)));
            }
        }
        let list =
            |schema: Schema| ["x-kubernetes-list-type", "x-kubernetes-list-map-keys"].map(|k| schema.get(k).cloned());
        if list(old) != list(new) {
            // Rules compare and join lists by their type.
            self.alterations += 1;
            let unique = new.has_unique_items();
            self.push(unique, at, if unique { "items must be unique" } else { "the list is atomic" });
        }
        for keyword in ["default", "x-kubernetes-map-type"] {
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

    fn named_fields(&mut self, old: Place, new: Place, at: &Trail) {
        for (name, was) in old.declared() {
            let here = Trail::Field(at, name);
            match new.field(name) {
                Field::Meta(is) if is.schema.is_blank() => {}
                Field::Meta(is) | Field::Declared(is) | Field::Entry(is) => self.node(was, is, &here),
                Field::Preserved => self.push(false, &here, "is no longer declared, but is preserved"),
                Field::Pruned => self.removal(&here, "is removed"),
            }
        }
        // A field that is new in the schema may be old in the objects.
        for (name, is) in new.declared().filter(|(name, _)| old.schema.property(name).is_none()) {
            let here = Trail::Field(at, name);
            self.alterations += usize::from(is.default().is_some());
            match old.field(name) {
                Field::Meta(mut was) => {
                    let implied = implied_schema(name, is.schema);
                    was.schema = Schema(&implied);
                    self.node(was, is, &here);
                }
                Field::Declared(was) | Field::Entry(was) => self.node(was, is, &here),
                Field::Preserved => {
                    self.alterations += 1;
                    self.push(true, &here, "is declared where any value was preserved");
                }
                Field::Pruned => {}
            }
        }
    }

    fn other_fields(&mut self, old: Place, new: Place, at: &Trail) {
        let entry = Trail::Entry(at, "");
        match (old.other_fields(), new.other_fields()) {
            (_, Field::Entry(is)) if *is.schema.0 == false && old.schema.values() != Some(is.schema) => {
                self.push(true, at, "additionalProperties becomes false");
            }
            (Field::Entry(was), Field::Entry(is)) => self.node(was, is, &entry),
            (Field::Preserved, Field::Entry(is)) => self.node(Place::ANYTHING, is, &entry),
            (Field::Entry(_), Field::Pruned) => self.removal(at, "additionalProperties is removed"),
            (Field::Preserved, Field::Pruned) => self.removal(at, "unknown fields are no longer preserved"),
            _ => {}
        }
    }
}

/// As much of `declared` as is true of every resource's `apiVersion`, `kind` or `metadata`.
fn implied_schema(name: &str, declared: Schema) -> Value {
    let string = json!({"type": "string"});
    if name != "metadata" {
        return string;
    }
    let known = ["name", "generateName", "namespace"].into_iter().filter(|name| declared.property(name).is_some());
    json!({"type": "object", "properties": known.map(|name| (name, string.clone())).collect::<Value>()})
}
