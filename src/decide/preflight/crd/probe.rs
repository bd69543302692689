//! Tries live objects against a changed schema, one at a time, so that a caller can read them in pages.

use std::collections::{BTreeMap, HashSet};

use serde_json::Value;

use super::coerce::coerce;
use super::path::{Path, Trail, Waivers};
use super::schema::Schema;
use super::validate::validate;
use super::{Finding, Severity};
use crate::pattern::Patterns;

/// The changes between two schemas that may hurt an object, and the objects that they were seen to hurt.
#[derive(Debug)]
pub struct Probe<'a> {
    /// The version at which to list the objects; `None` if the CRD serves none.
    pub read_at: Option<&'a str>,
    pub(super) suspects: Vec<Finding>,
    /// Why the objects, if there are any, do not show at `read_at` what is stored of them.
    pub(super) blind: Option<String>,
    pub(super) schemas: [Schema<'a>; 2],
    pub(super) patterns: Patterns,
    pub(super) hurt: BTreeMap<(Severity, Path, String), Finding>,
}

/// One way in which one value does not suit a schema.
struct Harm {
    severity: Severity,
    path: Path,
    message: String,
    /// The value and the keyword: an object that fails thus under both schemas is no worse off.
    identity: (String, String),
}

impl Probe<'_> {
    /// Whether the objects must be read, which they need not if the user has excused all that could happen to them.
    pub fn is_needed(&self, waivers: &Waivers) -> bool {
        self.suspects.iter().any(|suspect| !waivers.covers(&suspect.path))
    }

    pub fn inspect(&mut self, object: &Value) {
        if let Some(why) = self.blind.take() {
            return self.give_up(&why);
        }
        let [old, new] = self.schemas;
        let harms = self.harms(object, new);
        let (false, Some(template)) = (harms.is_empty(), self.suspects.first().cloned()) else { return };
        let known: HashSet<(String, String)> = self.harms(object, old).into_iter().map(|harm| harm.identity).collect();
        let fresh: HashSet<(Severity, Path, String)> = harms
            .into_iter()
            // Whatever the API server has just returned, it still keeps: a loss is always new.
            .filter(|harm| harm.severity == Severity::Loss || !known.contains(&harm.identity))
            .map(|harm| (harm.severity, harm.path, harm.message))
            .collect();
        for key in fresh {
            let finding = self.hurt.entry(key).or_insert_with_key(|(severity, path, message)| Finding {
                severity: *severity,
                path: path.clone(),
                message: message.clone(),
                object: Some(name_of(object)),
                ..template.clone()
            });
            finding.objects += 1;
        }
    }

    /// The objects could not be read, so each suspect counts as guilty.
    pub fn give_up(&mut self, why: &str) {
        for mut suspect in std::mem::take(&mut self.suspects) {
            suspect.severity = Severity::Unchecked;
            suspect.message = format!("{}, and the objects cannot be checked: {why}", suspect.message);
            self.hurt.insert((suspect.severity, suspect.path.clone(), suspect.message.clone()), suspect);
        }
    }

    fn harms(&mut self, object: &Value, schema: Schema) -> Vec<Harm> {
        let mut harms: Vec<Harm> = Vec::new();
        let mut kept = object.clone();
        coerce(&mut kept, schema, false, &Trail::Root, &mut |at| {
            let (path, message) = (at.path(), "would lose its value".to_owned());
            if !path.is_status() {
                harms.push(Harm { severity: Severity::Loss, path, message, identity: Default::default() });
            }
        });
        validate(&kept, schema, &mut self.patterns, &Trail::Root, &mut |at, keyword, demand| {
            harms.push(Harm {
                severity: Severity::Invalid,
                path: at.path(),
                message: format!("would fail validation: {demand}"),
                identity: (at.pointer(), keyword.to_owned()),
            });
        });
        harms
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
