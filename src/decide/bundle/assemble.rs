//! From an operator's manifests to the files of a plain bundle.
//!
//! Each object becomes one file of compact JSON, in the order of the objects' keys. So the files do not depend on how
//! the manifests were split, ordered, indented or commented.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use serde_json::{Value, json};

use super::fault::{Defect, Faults};
use super::files::Files;
use super::manifests::CSV;
use super::metadata::{ANNOTATIONS, MEDIA_TYPE, PACKAGE, PLAIN, VERSION};
use super::{Bundle, plain};
use crate::decide::base::limits::Limits;
use crate::decide::base::object::{self, CRD, NAMESPACE, ObjectKey};
use crate::decide::base::text;
use crate::decide::base::version::Version;

/// The events of Helm's at which ratline applies a hook's object, like any other.
const APPLIED_HOOKS: [&str; 5] = ["pre-install", "post-install", "pre-upgrade", "post-upgrade", "crd-install"];
/// How an action in one of a chart's templates begins.
const CHART_ACTIONS: [&str; 8] =
    [".Values", ".Release", ".Chart", ".Capabilities", "$.", "include ", "toYaml ", "tpl "];

pub struct Assembled {
    pub files: Files,
    pub bundle: Bundle,
    /// What the manifests had and the bundle has not, each with the reason.
    pub left_out: Vec<String>,
}

/// Each manifest comes with the name of its file. Only the `allowed_secrets` may have values.
pub fn assemble(
    manifests: Vec<(String, Value)>,
    (package, version): (&str, &Version),
    allowed_secrets: &[String],
    limits: &Limits,
) -> Result<Assembled, Faults> {
    let mut faults = Faults::default();
    let mut left_out = Vec::new();
    let mut objects: BTreeMap<ObjectKey, (String, Value)> = BTreeMap::new();
    for (index, (file, object)) in manifests.into_iter().enumerate() {
        let key = ObjectKey::of(&object);
        if let Some(events) = unapplied_hook(&object) {
            left_out.push(format!("{key}, which is Helm's {events} hook"));
            continue;
        }
        if let Some(defect) = defect(&object, index, allowed_secrets) {
            faults.add(&file, defect);
            continue;
        }
        match objects.entry(key.clone()) {
            Entry::Vacant(free) => drop(free.insert((file, object))),
            Entry::Occupied(taken) => faults.add(&file, Defect::Duplicate { key, first: taken.get().0.clone() }),
        }
    }
    faults.or(())?;

    let annotations = json!({"annotations": {
        MEDIA_TYPE: PLAIN, PACKAGE: package, VERSION: version,
        "operators.operatorframework.io.bundle.manifests.v1": "manifests/",
        "operators.operatorframework.io.bundle.metadata.v1": "metadata/",
    }});
    let mut files = Files::from([(ANNOTATIONS.to_owned(), annotations.to_string().into_bytes())]);
    let home = plain::home(objects.keys()).map_err(|defect| Faults::one("the manifests", defect))?;
    let home = home.map(|name| ObjectKey::new("", NAMESPACE, "", name));
    if let Some((key, (_, namespace))) = home.and_then(|key| objects.remove_entry(&key)) {
        left_out.push(format!("{key}, which must exist before the install; the bundle keeps its labels"));
        files.insert("metadata/namespace.json".to_owned(), namespace.to_string().into_bytes());
    }
    let mut sources = BTreeMap::new();
    for (number, (key, (source, object))) in objects.into_iter().enumerate() {
        let name = format!("{}-{}", key.kind, key.name).to_ascii_lowercase();
        let file =
            format!("manifests/{number:04}-{:.70}.json", name.replace(|c: char| !c.is_ascii_alphanumeric(), "-"));
        files.insert(file.clone(), object.to_string().into_bytes());
        sources.insert(file, source);
    }
    let source_of = |file: &str| sources.get(file).map_or("the manifests", String::as_str).to_owned();
    let bundle = Bundle::parse(&files, limits).map_err(|faults| faults.renamed(source_of))?;
    Ok(Assembled { files, bundle, left_out })
}

/// The events of a Helm hook that runs only at others than an install or an upgrade.
fn unapplied_hook(object: &Value) -> Option<&str> {
    let events = object["metadata"]["annotations"]["helm.sh/hook"].as_str()?;
    (!events.split(',').any(|event| APPLIED_HOOKS.contains(&event.trim()))).then_some(events)
}

fn defect(object: &Value, index: usize, allowed_secrets: &[String]) -> Option<Defect> {
    let key = ObjectKey::of(object);
    match leftover_template(object).map(|template| text::shorten(template, 100)) {
        _ if key.kind.is_empty() => Some(Defect::NoKind(index + 1)),
        _ if key.kind == CSV => Some(Defect::CsvInPlain),
        Some(template) => Some(Defect::Template { key, template }),
        None if plain::has_secret_values(object) && !allowed_secrets.contains(&key.name) => {
            Some(Defect::SecretValues(key))
        }
        None => None,
    }
}

/// A template that was left unrendered. Many operators take templates of their own, in rules, policies and the files
/// of a ConfigMap. So any template counts only where it cannot be meant, and elsewhere a chart's, in a value of one line.
fn leftover_template(object: &Value) -> Option<&str> {
    let images = object::items(object, "/spec/template/spec/containers").iter().map(|it| object::text(it, "/image"));
    let mut literal =
        ["/metadata/name", "/metadata/namespace"].map(|at| object::text(object, at)).into_iter().chain(images);
    // A schema may describe templates.
    let rest = if object["kind"] == CRD { &object["metadata"] } else { object };
    literal.find(|text| text.contains("{{")).or_else(|| chart_template_in(rest))
}

fn chart_template_in(value: &Value) -> Option<&str> {
    match value {
        Value::String(text) if !text.trim_end().contains('\n') => {
            let mut actions = text.split("{{").skip(1).map(|action| action.trim_start_matches(['-', ' ']));
            actions.any(|action| CHART_ACTIONS.iter().any(|start| action.starts_with(start))).then_some(text)
        }
        Value::Object(fields) => fields.values().find_map(chart_template_in),
        Value::Array(items) => items.iter().find_map(chart_template_in),
        _ => None,
    }
}
