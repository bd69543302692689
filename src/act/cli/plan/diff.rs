//! How one hop's objects differ from those before it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::Serialize;
use serde_json::Value;

use super::crds::{Effect, Judged};
use crate::cli::output::{Colour, paint};
use crate::object::{CRD, ObjectKey};
use crate::preflight::permissions::{self, Rule};
use crate::text;

/// How many of an object's changed fields, and of a hop's harmless findings, are shown to people. JSON has all.
const MOST_FIELDS: usize = 5;
const MOST_ALLOWED: usize = 2;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Diff {
    added: Vec<ObjectKey>,
    changed: Vec<Changed>,
    removed: Vec<ObjectKey>,
    rbac_gained: Vec<Rule>,
    crd_findings: Vec<Judged>,
}

#[derive(Serialize)]
struct Changed {
    #[serde(flatten)]
    key: ObjectKey,
    /// Empty for a CRD, whose findings say more.
    fields: Vec<String>,
}

impl Diff {
    pub fn between(before: &[Value], after: &[Value], crd_findings: Vec<Judged>) -> Self {
        let mut old: BTreeMap<ObjectKey, &Value> =
            before.iter().map(|object| (ObjectKey::of(object), object)).collect();
        let (mut added, mut changed): (Vec<ObjectKey>, Vec<Changed>) = Default::default();
        for new in after {
            let key = ObjectKey::of(new);
            match old.remove(&key) {
                None => added.push(key),
                Some(old) if old == new => {}
                Some(_) if key.kind == CRD => changed.push(Changed { key, fields: Vec::new() }),
                Some(old) => changed.push(Changed { key, fields: changed_fields(old, new) }),
            }
        }
        let rbac_gained = permissions::gained(before, after);
        Self { added, changed, removed: old.into_keys().collect(), rbac_gained, crd_findings }
    }
}

/// The paths at which two values differ. Annotations count as one field, since a pod carries dozens from the CSV.
fn changed_fields(old: &Value, new: &Value) -> Vec<String> {
    let mut fields: Vec<String> = Vec::new();
    let mut open = vec![(String::new(), old, new)];
    while let Some((path, old, new)) = open.pop() {
        match (old, new) {
            _ if old == new => {}
            (Value::Object(a), Value::Object(b)) if !path.ends_with(".metadata.annotations") => {
                let keys: BTreeSet<&String> = a.keys().chain(b.keys()).collect();
                open.extend(keys.into_iter().rev().map(|key| (format!("{path}.{key}"), &old[key], &new[key])));
            }
            (Value::Array(a), Value::Array(b)) if a.len() == b.len() => {
                open.extend(a.iter().zip(b).enumerate().rev().map(|(at, (a, b))| (format!("{path}[{at}]"), a, b)));
            }
            _ => fields.push(path),
        }
    }
    fields
}

impl fmt::Display for Diff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for key in &self.added {
            writeln!(f, "  {}", paint(Colour::Green, &format!("+ {key}")))?;
        }
        for Changed { key, fields } in &self.changed {
            writeln!(f, "  {}", paint(Colour::Yellow, &format!("~ {key}")))?;
            if !fields.is_empty() {
                let fields = fields.iter().map(|field| text::printable(field));
                writeln!(f, "      {}", text::list(fields, "\n      ", MOST_FIELDS))?;
            }
        }
        for key in &self.removed {
            writeln!(f, "  {}", paint(Colour::Red, &format!("- {key}")))?;
        }
        writeln!(f, "  RBAC gained:{}", if self.rbac_gained.is_empty() { " none" } else { "" })?;
        for rule in &self.rbac_gained {
            writeln!(f, "    {}", paint(Colour::Yellow, &rule.to_string()))?;
        }
        writeln!(f, "  CRD findings:{}", if self.crd_findings.is_empty() { " none" } else { "" })?;
        let shown = self.crd_findings.partition_point(|judged| judged.effect != Effect::Allowed) + MOST_ALLOWED;
        for Judged { effect, finding } in self.crd_findings.iter().take(shown) {
            let label = match effect {
                Effect::Refused => paint(Colour::Red, "refused"),
                Effect::Depends => paint(Colour::Yellow, "depends"),
                Effect::Allowed => paint(Colour::Green, "allowed"),
            };
            writeln!(f, "    {label}: {}", text::printable(&finding.to_string()))?;
        }
        match self.crd_findings.len().saturating_sub(shown) {
            0 => Ok(()),
            rest => writeln!(f, "    and {rest} more that are allowed; -o json lists them"),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn fields_are_named_as_deep_as_they_line_up() {
        let old = json!({"metadata": {"annotations": {"a": 1}}, "list": [{"x": 1}, 2], "grown": [1], "gone": 1});
        let new = json!({"metadata": {"annotations": {"b": 1}}, "list": [{"x": 2}, 2], "grown": [1, 2]});
        assert_eq!(changed_fields(&old, &new), [".gone", ".grown", ".list[0].x", ".metadata.annotations"]);
    }
}
