//! How one hop's objects differ from those before it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::Serialize;
use serde_json::Value;

use super::crds::{Effect, Judged};
use crate::cli::case::Case;
use crate::cli::output::{Colour, paint};
use crate::decide::api::marks;
use crate::decide::base::object::{CRD, DEPLOYMENT, ObjectKey};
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
const ANY_HOLDER: &str = "whoever holds its unbound or aggregated roles";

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
    #[serde(rename = "renamedFrom", skip_serializing_if = "Option::is_none")]
    renamed_from: Option<String>,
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
        let kept: BTreeSet<ObjectKey> = after.iter().map(ObjectKey::of).collect();
        let is_only_new =
            after.iter().filter(|it| it["kind"] == DEPLOYMENT && !old.contains_key(&ObjectKey::of(it))).count() == 1;
        for new in after {
            let key = ObjectKey::of(new);
            match old.remove(&key) {
                None => match former_self(new, &old, &kept, is_only_new).and_then(|former| old.remove_entry(&former)) {
                    Some((former, old)) => {
                        let values = changes(old, new, false, &setting.private);
                        changed.push(Changed { renamed_from: Some(former.name), ..Changed::new(key, values) });
                    }
                    None => added.push(key),
                },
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

    /// A line for each right that a subject gains, or would gain if it were allowed.
    pub fn rights(&self) -> Vec<String> {
        let gained = self.rbac_gained_by_subject.iter().flat_map(|Gain { subject, rules }| {
            let who = subject.as_ref().map_or(ANY_HOLDER.to_owned(), ToString::to_string);
            rules.iter().map(move |rule| format!("{who}: {rule}"))
        });
        gained.chain(self.left_out_subjects.iter().map(left_out)).collect()
    }

    /// A line for each finding, worst first.
    pub fn findings(&self) -> Vec<String> {
        self.crd_findings.iter().map(|Judged { effect, finding }| format!("{}: {finding}", effect.label().1)).collect()
    }

    fn write_rights(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_quiet = self.rbac_gained.is_empty() && self.left_out_subjects.is_empty();
        writeln!(f, "  RBAC gained:{}", if is_quiet { " none" } else { "" })?;
        for Gain { subject, rules } in &self.rbac_gained_by_subject {
            let who = subject.as_ref().map_or(ANY_HOLDER.to_owned(), ToString::to_string);
            writeln!(f, "    {}:", text::printable(&who))?;
            rules.iter().try_for_each(|rule| writeln!(f, "      {}", paint(Colour::Yellow, &rule.to_string())))?;
        }
        for grant in &self.left_out_subjects {
            writeln!(f, "    {}", paint(Colour::Red, &left_out(grant)))?;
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

fn left_out(OutsideGrant { subject, binding, role, .. }: &OutsideGrant) -> String {
    format!("{subject}: left out of {binding}; with allowSubjects it would get {role}")
}

impl Changed {
    fn new(key: ObjectKey, mut values: Vec<Change>) -> Self {
        // Only the first few are shown, and the image is what people look for.
        values.sort_by_key(|change| !change.path.ends_with(".image"));
        Self { key, renamed_from: None, fields: values.iter().map(|change| change.path.clone()).collect(), values }
    }
}

/// The Deployment that a new one replaces under another name: the one that goes and has a container of the same name
/// or, if just one comes and one goes, that one.
fn former_self(
    new: &Value,
    old: &BTreeMap<ObjectKey, &Value>,
    kept: &BTreeSet<ObjectKey>,
    is_only_new: bool,
) -> Option<ObjectKey> {
    if new["kind"] != DEPLOYMENT {
        return None;
    }
    let mut going = Vec::from_iter(old.iter().filter(|(key, _)| key.kind == DEPLOYMENT && !kept.contains(key)));
    if !is_only_new || going.len() > 1 {
        let container = "/spec/template/spec/containers/0/name";
        going.retain(|(_, old)| old.pointer(container) == new.pointer(container));
    }
    if let [(key, _)] = going[..] { Some(key.clone()) } else { None }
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
        for Changed { key, renamed_from, values, .. } in &self.changed {
            let former = renamed_from.as_ref().map(|name| format!(" (renamed from {name})")).unwrap_or_default();
            writeln!(f, "  {}", paint(Colour::Yellow, &format!("~ {key}{former}")))?;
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
            let (colour, label) = effect.label();
            writeln!(f, "    {}: {}", paint(colour, label), text::printable(&finding.to_string()))?;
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
    fn a_renamed_deployment_is_one_changed_object_with_its_image_first() {
        let deployment = |version: &str| {
            let pod = json!({"spec": {"containers": [{"name": "op", "image": format!("op:{version}")}]}});
            [
                json!({"apiVersion": "apps/v1", "kind": DEPLOYMENT, "metadata": {"name": format!("op-{version}")}, "spec": {"template": pod}}),
            ]
        };
        let diff = Diff::between(&deployment("1"), &deployment("2"), Vec::new(), &Setting::default());
        let expected = "  ~ Deployment op-2 (renamed from op-1)\n      .spec.template.spec.containers[0].image: \"op:1\" -> \"op:2\"";
        assert!(diff.to_string().starts_with(expected) && diff.added.is_empty() && diff.removed.is_empty(), "{diff}");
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
