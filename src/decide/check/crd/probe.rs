//! Tries live objects against a changed schema, one at a time, so that a caller can read them in pages.

use std::collections::{BTreeMap, HashSet};

use serde_json::Value;

use super::coerce::coerce;
use super::model::{Dropped, Place};
use super::passage::Reason;
use super::path::{Path, Trail, Waivers};
use super::rules::{Breach, Rules};
use super::schema::Schema;
use super::validate::{UNCHECKED, validate};
use super::{Finding, Severity};
use crate::decide::base::pattern::Patterns;
use crate::decide::base::text;

const NOT_YET: &str = ", which will refuse a hop that stores the new version or stops serving the old one";

/// The changes between two schemas that may hurt an object, and the objects that they were seen to hurt.
#[derive(Debug)]
pub struct Probe<'a> {
    /// The version at which to list the objects; `None` if the CRD serves none.
    pub read_at: Option<&'a str>,
    pub(super) suspects: Vec<Finding>,
    /// Why the objects, if there are any, do not show at `read_at` what is stored of them.
    pub(super) blind: Option<String>,
    /// Before and after the change.
    pub(super) roots: [Place<'a>; 2],
    pub(super) reason: Reason,
    /// The second schema is of another version, whose defaults are filled in on a write but not on a read.
    pub(super) crosses_versions: bool,
    pub(super) patterns: Patterns,
    pub(super) rules: Rules<'a>,
    pub(super) hurt: BTreeMap<(Severity, Path, String), Finding>,
}

/// One way in which one value does not suit a schema.
struct Harm {
    severity: Severity,
    path: Path,
    message: String,
    /// The value and the keyword: an object that fails thus under both schemas is no worse off.
    identity: (String, String),
    /// False if ratline cannot evaluate the demand.
    is_certain: bool,
}

impl<'a> Probe<'a> {
    /// Whether the objects must be read, which they need not if the user has excused all that could happen to them.
    pub fn is_needed(&self, waivers: &Waivers) -> bool {
        self.suspects.iter().any(|suspect| !waivers.covers(&suspect.path))
    }

    pub fn inspect(&mut self, object: &Value) {
        if let Some(why) = self.blind.take() {
            return self.give_up(&why);
        }
        let [old, new] = self.roots;
        let harms = self.harms(object, new);
        let (false, Some(template)) = (harms.is_empty(), self.suspects.first().cloned()) else { return };
        let known: HashSet<(String, String)> = self.harms(object, old).into_iter().map(|harm| harm.identity).collect();
        let fresh: HashSet<(Severity, Path, String)> = harms
            .into_iter()
            // Whatever the API server has just returned, it still keeps: a loss is always new.
            .filter(|harm| harm.severity == Severity::Loss || !known.contains(&harm.identity))
            // A demand that is new has a probe of its own, so this one was there before.
            .filter(|harm| harm.is_certain || self.reason != Reason::Abandoned)
            .map(|Harm { severity, path, message, .. }| match (severity, self.reason) {
                (Severity::Invalid, Reason::Offered) => (Severity::Note, path, format!("{message}{NOT_YET}")),
                _ => (severity, path, message),
            })
            .collect();
        for key in fresh {
            let finding = self.hurt.entry(key).or_insert_with_key(|(severity, path, message)| Finding {
                severity: *severity,
                path: path.clone(),
                message: message.clone(),
                object: Some(name_of(object)),
                warning: *severity == Severity::Note,
                ..template.clone()
            });
            finding.objects += 1;
        }
    }

    /// The objects could not be read, so each change that may hurt is taken to hurt.
    pub fn give_up(&mut self, why: &str) {
        for mut suspect in std::mem::take(&mut self.suspects) {
            suspect.severity = Severity::Unchecked;
            suspect.message = format!("{}, and the objects cannot be checked: {why}", suspect.message);
            self.hurt.insert((suspect.severity, suspect.path.clone(), suspect.message.clone()), suspect);
        }
    }

    fn harms(&mut self, object: &Value, root: Place<'a>) -> Vec<Harm> {
        let schema = root.schema;
        let mut harms: Vec<Harm> = Vec::new();
        let mut kept = object.clone();
        coerce(&mut kept, root, &Trail::Root, &mut |at, why| {
            let path = at.path();
            let message = "would lose its value".to_owned();
            let blocks_writes = why == Dropped::Malformed || (why == Dropped::NullItem && self.crosses_versions);
            if !path.is_status() || blocks_writes {
                harms.push(Harm {
                    severity: Severity::Loss,
                    path,
                    message,
                    identity: Default::default(),
                    is_certain: true,
                });
            }
        });
        let undefaulted = self.crosses_versions.then(|| common_part(&kept, object));
        let old = undefaulted.as_ref().unwrap_or(&kept);
        // The API server excuses a status that stays as it is, and only the new operator can write a better one.
        let status = kept.get("status").zip(schema.property("status"));
        let excuses_status =
            status.is_some_and(|(status, schema)| old["status"] == *status && is_comparable(status, schema));
        let mut invalid = |at: &Trail, is_certain: bool, excusable: bool, keyword: String, message: String| {
            let path = at.path();
            if !(excusable && excuses_status && path.is_status()) {
                harms.push(Harm {
                    severity: Severity::Invalid,
                    path,
                    message,
                    identity: (at.pointer(), keyword),
                    is_certain,
                });
            }
        };
        validate(&kept, schema, &mut self.patterns, &Trail::Root, &mut |at, keyword, demand| {
            // Server-side apply reads types and the keys of lists, and CEL rules read formats. Neither excuses anything.
            let excusable = !matches!(keyword, "type" | "format") && !keyword.starts_with("x-kubernetes-");
            // What cannot be checked is no worse off only under the very same demand.
            let identity = if keyword == UNCHECKED { demand.clone() } else { keyword.to_owned() };
            invalid(at, keyword != UNCHECKED, excusable, identity, format!("would fail validation: {demand}"));
        });
        self.rules.check(&kept, root, Some(old), &Trail::Root, &mut |at, source, breach| {
            let rule = text::shorten(source, 200);
            let (message, identity) = match &breach {
                Breach::False | Breach::FalseTransition => {
                    (format!("would fail the rule `{rule}`"), format!("{breach:?}"))
                }
                Breach::Error(why) => (format!("would fail the rule `{rule}`: {why}"), why.to_string()),
                Breach::Unknown { why, reads } => (format!("may fail the rule `{rule}`: {why}"), reads.clone()),
            };
            let is_certain = !matches!(breach, Breach::Unknown { .. });
            invalid(at, is_certain, matches!(breach, Breach::False), format!("{identity} {source}"), message);
        });
        harms
    }
}

/// `kept` without the defaults that were added to `original`.
fn common_part(kept: &Value, original: &Value) -> Value {
    match (kept, original) {
        (Value::Object(fields), _) => {
            fields.iter().filter_map(|(name, field)| Some((name, common_part(field, original.get(name)?)))).collect()
        }
        (Value::Array(items), Value::Array(originals)) => {
            items.iter().zip(originals).map(|(item, original)| common_part(item, original)).collect()
        }
        _ => original.clone(),
    }
}

/// Whether the API server can see that the value has not changed. It cannot where the schema leaves a field undeclared.
fn is_comparable(value: &Value, schema: Schema) -> bool {
    match value {
        Value::Object(fields) => fields.iter().all(|(name, field)| {
            schema.property(name).or(schema.values()).is_some_and(|own| own.0.is_object() && is_comparable(field, own))
        }),
        Value::Array(items) if schema.text("x-kubernetes-list-type") == "map" => {
            items.iter().all(|item| is_comparable(item, schema.items()))
        }
        _ => true,
    }
}

/// `namespace/name`, or the name alone.
pub(crate) fn name_of(object: &Value) -> String {
    let name = object["metadata"]["name"].as_str().unwrap_or_default();
    match object["metadata"]["namespace"].as_str() {
        Some(namespace) => format!("{namespace}/{name}"),
        None => name.to_owned(),
    }
}
