//! The differences between two schemas, each either harmless or able to hurt an object.
//!
//! Invariant: if no difference is a suspect, then no object that suits the old schema loses a value outside `status`
//! or fails the new one. That is what lets most upgrades pass without reading any object.

use std::collections::{BTreeSet, HashSet};

use serde_json::{Value, json};

use super::path::{Path, Trail};
use super::rules;
use super::schema::{Schema, is_meta};
use crate::decide::base::cel::Expression;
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
    /// It may hurt, and no look at the objects can tell.
    pub(super) warning: bool,
    pub(super) path: Path,
    pub(super) message: String,
}

pub(super) fn diff(old: Schema, new: Schema) -> Vec<Difference> {
    let mut diff = Diff::default();
    diff.node(old, new, [false, false], &Trail::Root);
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
        self.found.push(Difference { hurts, warning: false, path: at.path(), message: what.into() });
    }

    /// The operator writes the status again, so a field that is dropped from there is no loss.
    fn removal(&mut self, at: &Trail, what: &str) {
        self.alterations += 1;
        self.push(!at.path().is_status(), at, what);
    }

    /// `preserved` tells, of each side, whether this is the item of a list that preserves unknown fields.
    fn node(&mut self, old: Schema, new: Schema, preserved: [bool; 2], at: &Trail) {
        let preserves = [preserved[0] || old.preserves(), preserved[1] || new.preserves()];
        let alterations = self.alterations;
        self.shape(old, new, at);
        let own_alterations = self.alterations;
        self.rules(old, new, at);
        self.constraints(old, new, at);
        self.required(old, new, at);
        self.fields(old, new, preserves, at);
        if old.get("items").or(new.get("items")).is_some() {
            self.node(old.items(), new.items(), preserves, &Trail::Item(at, 0));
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
            let added = format!("the rule `{}` is added", text::shorten(source, 200));
            match Expression::compile(source) {
                Ok(_) => self.push(true, at, added),
                Err(why) => {
                    let message = format!("{added}, and the objects are not checked against it: {why}");
                    self.found.push(Difference { hurts: false, warning: true, path: at.path(), message });
                }
            }
        }
        if !was.is_subset(&is) {
            self.push(false, at, "a rule is dropped");
        }
    }

    fn shape(&mut self, old: Schema, new: Schema, at: &Trail) {
        let (was, is) = (old.types(), new.types());
        let alters = ["format", "nullable"].iter().any(|keyword| old.get(keyword) != new.get(keyword));
        let gains_default = old.get("default").is_none() && new.get("default").is_some();
        self.alterations += usize::from(alters || gains_default || was != is);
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
            self.alterations += usize::from(is.get("default").is_some());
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
