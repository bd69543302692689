//! How one hop's objects differ from those before it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::Serialize;
use serde_json::Value;

use super::crds::{Effect, Judged};
use crate::cli::case::Case;
use crate::cli::output::{Colour, paint};
use crate::decide::api::marks;
use crate::decide::base::object::{CRD, ObjectKey};
use crate::decide::base::text;
use crate::decide::bundle::customize::private::{self, MASK, PrivateValues};
use crate::decide::bundle::{self, OutsideGrant};
use crate::decide::check::permissions::{self, Gain, Rule};
use crate::decide::plan;
use crate::decide::record::Release;

/// How many of an object's changed fields, and of a hop's harmless findings, are shown to people. JSON has all.
const MOST_FIELDS: usize = 20;
const MOST_ALLOWED: usize = 2;
const MOST_VALUE_BYTES: usize = 100;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Diff {
    added: Vec<ObjectKey>,
    changed: Vec<Changed>,
    removed: Vec<ObjectKey>,
    /// By any subject.
    rbac_gained: Vec<Rule>,
    rbac_gained_by_subject: Vec<Gain>,
    /// Every outsider that a binding names after the step.
    outsiders: Vec<OutsideGrant>,
    left_out_subjects: Vec<OutsideGrant>,
    crd_findings: Vec<Judged>,
}

/// What a diff must know of a step beside its objects.
#[derive(Default)]
pub struct Setting<'a> {
    namespace: &'a str,
    left_out_subjects: &'a [OutsideGrant],
    private: PrivateValues,
}

impl<'a> Setting<'a> {
    pub fn of(case: &'a Case, release: &'a Release) -> Self {
        Self {
            namespace: &case.spec.namespace,
            left_out_subjects: release.outsiders.as_ref().map_or(&[], |outsiders| &outsiders.left_out),
            private: plan::private_values(&case.spec, Some(&case.record)),
        }
    }
}

#[derive(Serialize)]
struct Changed {
    #[serde(flatten)]
    key: ObjectKey,
    /// Empty for a CRD, whose findings say more.
    fields: Vec<String>,
    /// One for each of the fields.
    values: Vec<Change>,
}

/// Null stands for a value that is absent.
#[derive(Debug, PartialEq, Serialize)]
struct Change {
    path: String,
    old: Value,
    new: Value,
}

impl Diff {
    pub fn between(before: &[Value], after: &[Value], crd_findings: Vec<Judged>, setting: &Setting) -> Self {
        let mut old: BTreeMap<ObjectKey, &Value> =
            before.iter().map(|object| (ObjectKey::of(object), object)).collect();
        let (mut added, mut changed): (Vec<ObjectKey>, Vec<Changed>) = Default::default();
        for new in after {
            let key = ObjectKey::of(new);
            match old.remove(&key) {
                None => added.push(key),
                Some(old) if key.kind == CRD => changed.extend((old != new).then(|| Changed::new(key, Vec::new()))),
                Some(old) => {
                    let values = changes(old, new, key.kind == "Secret", &setting.private);
                    changed.extend((!values.is_empty()).then(|| Changed::new(key, values)));
                }
            }
        }
        let (rbac_gained_by_subject, rbac_gained) = permissions::gained(before, after);
        Self {
            added,
            changed,
            removed: old.into_keys().collect(),
            rbac_gained,
            rbac_gained_by_subject,
            outsiders: bundle::outside_grants(after, setting.namespace),
            left_out_subjects: setting.left_out_subjects.to_vec(),
            crd_findings,
        }
    }

    fn write_rights(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_quiet = self.rbac_gained.is_empty() && self.left_out_subjects.is_empty();
        writeln!(f, "  RBAC gained:{}", if is_quiet { " none" } else { "" })?;
        for Gain { subject, rules } in &self.rbac_gained_by_subject {
            let who = subject
                .as_ref()
                .map_or("whoever holds its unbound or aggregated roles".to_owned(), ToString::to_string);
            writeln!(f, "    {}:", text::printable(&who))?;
            rules.iter().try_for_each(|rule| writeln!(f, "      {}", paint(Colour::Yellow, &rule.to_string())))?;
        }
        for OutsideGrant { subject, binding, role, .. } in &self.left_out_subjects {
            let line = format!("{subject}: left out of {binding}; with allowSubjects it would get {role}");
            writeln!(f, "    {}", paint(Colour::Red, &line))?;
        }
        if !self.outsiders.is_empty() {
            writeln!(f, "  Outsiders:")?;
        }
        for grant in &self.outsiders {
            let line = format!("{grant}{}", if grant.powerful { ", which is powerful" } else { "" });
            writeln!(f, "    {}", paint(Colour::Yellow, &line))?;
        }
        Ok(())
    }
}

impl Changed {
    fn new(key: ObjectKey, values: Vec<Change>) -> Self {
        Self { key, fields: values.iter().map(|change| change.path.clone()).collect(), values }
    }
}

/// Where two values differ. Annotations count as one field, since a pod carries dozens from the CSV.
fn changes(old: &Value, new: &Value, is_secret: bool, private: &PrivateValues) -> Vec<Change> {
    let change = |path: String, values: [Value; 2]| {
        let is_variable = path.contains(".env[") && path.ends_with("].value");
        let [old, new] = values.map(|mut value| {
            if (is_secret || is_variable) && !value.is_null() {
                return MASK.into();
            }
            if path.ends_with(".env") {
                private::mask_variables(&mut value);
            }
            private.mask(&mut value);
            value
        });
        Change { path, old, new }
    };
    let mut found: Vec<Change> = Vec::new();
    let mut open: Vec<(String, &Value, &Value)> = vec![(String::new(), old, new)];
    while let Some((path, old, new)) = open.pop() {
        match (old, new) {
            _ if old == new => {}
            _ if path.ends_with(".metadata.annotations") => {
                let [old, new] = [(old, new), (new, old)].map(|(own, other)| differing_annotations(own, other));
                found.extend((old != new).then(|| change(path, [old, new])));
            }
            (Value::Object(a), Value::Object(b)) => {
                let keys: BTreeSet<&String> = a.keys().chain(b.keys()).collect();
                open.extend(keys.into_iter().rev().map(|key| (format!("{path}.{key}"), &old[key], &new[key])));
            }
            (Value::Array(a), Value::Array(b)) if a.len() == b.len() => {
                open.extend(a.iter().zip(b).enumerate().rev().map(|(at, (a, b))| (format!("{path}[{at}]"), a, b)));
            }
            _ => found.push(change(path, [old.clone(), new.clone()])),
        }
    }
    found
}

/// Those of `own` that `other` does not have alike. ratline's marks are left out, as they change with every hop.
fn differing_annotations(own: &Value, other: &Value) -> Value {
    let is_mark = |name: &str| [marks::MANIFEST, marks::BUNDLE_VERSION].contains(&name);
    let differing =
        own.as_object().into_iter().flatten().filter(|(name, value)| other[name] != **value && !is_mark(name));
    differing.map(|(name, value)| (name.clone(), value.clone())).collect()
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |value: &Value| if value.is_null() { "(none)".to_owned() } else { value.to_string() };
        let (old, new) = (show(&self.old), show(&self.new));
        // Long values are shown from shortly before where they begin to differ.
        let shared = old.bytes().zip(new.bytes()).take_while(|(a, b)| a == b).count();
        let is_long = old.len().max(new.len()) > MOST_VALUE_BYTES;
        let start = if is_long { old.floor_char_boundary(shared.saturating_sub(MOST_VALUE_BYTES / 4)) } else { 0 };
        let brief = |value: &str| {
            format!("{}{}", if start > 0 { "…" } else { "" }, text::shorten(&value[start..], MOST_VALUE_BYTES))
        };
        f.write_str(&text::printable(&format!("{}: {} -> {}", self.path, brief(&old), brief(&new))))
    }
}

impl fmt::Display for Diff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for key in &self.added {
            writeln!(f, "  {}", paint(Colour::Green, &format!("+ {key}")))?;
        }
        for Changed { key, values, .. } in &self.changed {
            writeln!(f, "  {}", paint(Colour::Yellow, &format!("~ {key}")))?;
            if !values.is_empty() {
                writeln!(f, "      {}", text::list(values, "\n      ", MOST_FIELDS))?;
            }
        }
        for key in &self.removed {
            writeln!(f, "  {}", paint(Colour::Red, &format!("- {key}")))?;
        }
        self.write_rights(f)?;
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
        let lines =
            Vec::from_iter(changes(&old, &new, false, &PrivateValues::default()).iter().map(ToString::to_string));
        let annotations = r#".metadata.annotations: {"a":1} -> {"b":1}"#;
        assert_eq!(lines, [".gone: 1 -> (none)", ".grown: [1] -> [1,2]", ".list[0].x: 1 -> 2", annotations]);
    }

    #[test]
    fn no_value_of_a_secret_is_shown() {
        let secret = |word: &str| {
            let metadata = json!({"name": "s", "annotations": {"copy": word}});
            [json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"password": word}})]
        };
        let diff = Diff::between(&secret("hunter2"), &secret("hunter3"), Vec::new(), &Setting::default());
        assert!(diff.to_string().contains(r#".stringData.password: "(masked)" -> "(masked)""#), "{diff}");
        assert!(!format!("{diff}{}", json!(diff)).contains("hunter"));
    }
}
