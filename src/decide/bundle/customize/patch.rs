//! `spec.config.inline.patches`, which mean what they do in a Kustomization.
//!
//! Unlike there, a patch must match something, and none may change what an object is or whose it is.

use std::collections::{BTreeMap, BTreeSet};

use json_patch::{AddOperation, PatchErrorKind, PatchOperation};
use serde::Deserialize;
use serde_json::{Value, json};

use super::selector::Selector;
use super::{ignore, merge};
use crate::decide::base::limits::Limits;
use crate::decide::base::object::{self, ObjectKey};
use crate::decide::base::{document, text};

/// The most values that all patches together may write. Without a bound, each `copy` could double an object.
const MAX_VALUES: usize = 500_000;
/// A string counts as one more value for each so many bytes.
const BYTES_PER_VALUE: usize = 32;
/// What tells the operator's pods where they run and what they watch.
const SCOPE: [&str; 2] = ["olm.operatorNamespace", "olm.targetNamespaces"];

/// One entry of `patches`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Written")]
pub struct Patch {
    /// A strategic merge without a `target` may have several documents, each for the object that it names.
    changes: Vec<(Selector, Change)>,
    optional: bool,
    text: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map with target and patch")]
struct Written {
    target: Option<Selector>,
    patch: Value,
    optional: Option<bool>,
}

#[derive(Clone, Debug, PartialEq)]
enum Change {
    Operations(Vec<PatchOperation>),
    Merge(Value),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Patches(pub Vec<Patch>);

/// Why a patch cannot be used on one bundle.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// Its place in `patches`.
    pub index: usize,
    pub cause: String,
}

impl TryFrom<Written> for Patch {
    type Error = String;

    fn try_from(Written { target, patch, optional }: Written) -> Result<Self, String> {
        let text = patch.as_str().ok_or("its patch must be text; write `patch: |` above it")?;
        let documents = document::parse(text.as_bytes(), &Limits::DEFAULT).map_err(|it| format!("its patch, {it}"))?;
        let changes = match (target, documents.as_slice()) {
            (_, []) => return Err("its patch is empty".to_owned()),
            (None, [Value::Array(_)]) => return Err("a JSON patch needs a target".to_owned()),
            (Some(target), [Value::Array(list)]) => vec![(target, operations(list)?)],
            (Some(target), [document]) => vec![(target, strategic(document)?)],
            (Some(_), _) => return Err("with a target, its patch must be one document; split it up".to_owned()),
            (None, _) => documents.iter().map(named_merge).collect::<Result<_, _>>()?,
        };
        Ok(Self { changes, optional: optional.unwrap_or_default(), text: text.to_owned() })
    }
}

fn operations(list: &[Value]) -> Result<Change, String> {
    let parse = |(index, operation): (usize, &Value)| {
        PatchOperation::deserialize(operation).map_err(|error| {
            let cause = if operation.is_object() { error.to_string() } else { "it needs an op and a path".to_owned() };
            format!("operation {} of its patch: {cause}", index + 1)
        })
    };
    list.iter().enumerate().map(parse).collect::<Result<_, _>>().map(Change::Operations)
}

/// What names the patch itself is not merged, so that one patch can serve many objects.
fn strategic(document: &Value) -> Result<Change, String> {
    if !document.is_object() || document.get("op").is_some() {
        return Err("its patch must be a list of operations, each after a dash, or a part of an object".to_owned());
    }
    let mut merge = document.clone();
    for (parent, field) in [("", "apiVersion"), ("", "kind"), ("/metadata", "name"), ("/metadata", "namespace")] {
        object::remove(&mut merge, parent, field);
    }
    Ok(Change::Merge(merge))
}

fn named_merge(document: &Value) -> Result<(Selector, Change), String> {
    let (change, ObjectKey { kind, name, .. }) = (strategic(document)?, ObjectKey::of(document));
    if kind.is_empty() || name.is_empty() {
        return Err("it needs a target, or a kind and a metadata.name in its patch".to_owned());
    }
    Ok((Selector::exactly(&kind, &name)?, change))
}

impl Patches {
    /// The last of the patches for this object that has `word` in its text.
    pub fn last_with(&self, key: &ObjectKey, word: &str) -> Option<usize> {
        self.0
            .iter()
            .rposition(|it| it.text.contains(word) && it.changes.iter().any(|(target, _)| target.may_match(key)))
    }

    /// The targets and texts of the patches that may change an object of this one's kind.
    pub fn for_kind_of(&self, key: &ObjectKey) -> String {
        let changes = self.0.iter().flat_map(|patch| patch.changes.iter().map(|(target, _)| (target, &patch.text)));
        changes
            .filter(|(target, _)| target.matches_kind(key))
            .map(|(target, text)| format!("{target}\n{text}\n"))
            .collect()
    }

    /// Applies the patches in order. Returns each object that was matched, and may now be gone, with its last patch.
    pub fn apply(&self, objects: &mut BTreeMap<ObjectKey, Value>) -> Result<BTreeMap<ObjectKey, usize>, Refusal> {
        let mut matched = BTreeMap::new();
        let mut allowance = Allowance(MAX_VALUES);
        for (index, patch) in self.0.iter().enumerate() {
            for (selector, change) in &patch.changes {
                let selected = objects.iter().filter(|(key, object)| selector.matches(key, object));
                let keys: Vec<ObjectKey> = selected.map(|(key, _)| key.clone()).collect();
                if keys.is_empty() && !patch.optional {
                    return Err(Refusal { index, cause: no_match(selector, objects) });
                }
                for key in keys {
                    let Some(object) = objects.remove(&key) else { continue };
                    let patched = change
                        .apply(&key.kind, object, &mut allowance)
                        .map_err(|cause| Refusal { index, cause: format!("{key}: {cause}") })?;
                    objects.extend(patched.map(|object| (key.clone(), object)));
                    matched.insert(key, index);
                }
            }
        }
        Ok(matched)
    }
}

fn no_match(selector: &Selector, objects: &BTreeMap<ObjectKey, Value>) -> String {
    let of_kind = objects.keys().filter(|key| selector.matches_kind(key));
    let mut there: BTreeSet<String> = of_kind.map(|key| format!("{} {}", key.kind, key.name)).collect();
    if there.is_empty() {
        there = objects.keys().map(|key| key.kind.clone()).collect();
    }
    let there = text::list(there, ", ", 10);
    format!("its target {selector} matches nothing; correct it, or set optional: true. The bundle has {there}")
}

impl Change {
    /// `None` if the change deletes the object.
    fn apply(&self, kind: &str, mut object: Value, allowance: &mut Allowance) -> Result<Option<Value>, String> {
        let before = fixed_parts(&object);
        match self {
            Self::Merge(patch) => {
                allowance.spend(patch, 0)?;
                object = merge::object(kind, object, patch)?;
                if object.is_null() {
                    return Ok(None);
                }
                if patch["$patch"] == "replace" || patch["metadata"]["$patch"] == "replace" {
                    restore_identity(&mut object, &before);
                }
            }
            Self::Operations(operations) => {
                // kustomize keeps annotations of its own on every object, so its users can always add one.
                let had_annotations = object["metadata"].get("annotations").is_some();
                if !had_annotations {
                    object::set(&mut object, &["metadata", "annotations"], json!({}));
                }
                for (number, operation) in (1..).zip(operations) {
                    operate(&mut object, operation, allowance).map_err(|it| format!("operation {number}: {it}"))?;
                }
                if !had_annotations && object["metadata"]["annotations"] == json!({}) {
                    object::remove(&mut object, "/metadata", "annotations");
                }
            }
        }
        let after = fixed_parts(&object);
        match before.keys().chain(after.keys()).find(|path| before.get(*path) != after.get(*path)) {
            Some(path) => Err(format!("no patch may change {path}, as an object's identity and marks are ratline's")),
            None => Ok(Some(object)),
        }
    }
}

/// By pointer, all that says what an object is, how long it lives and whose it is.
fn fixed_parts(object: &Value) -> BTreeMap<String, Value> {
    let metadata = object["metadata"].as_object().into_iter().flatten().map(|(field, _)| field.as_str());
    let metadata = metadata.filter(|field| !["labels", "annotations"].contains(field));
    let pointers = ["/apiVersion", "/kind"].map(str::to_owned).into_iter();
    pointers
        .chain(metadata.map(|field| format!("/metadata/{field}")))
        .chain(SCOPE.map(|name| format!("/spec/template/metadata/annotations/{name}")))
        .chain(ignore::marks_of(object))
        .filter_map(|pointer| object.pointer(&pointer).filter(|it| !it.is_null()).cloned().map(|it| (pointer, it)))
        .collect()
}

fn restore_identity(object: &mut Value, fixed: &BTreeMap<String, Value>) {
    for path in [&["apiVersion"][..], &["kind"], &["metadata", "name"], &["metadata", "namespace"]] {
        fixed.get(&format!("/{}", path.join("/"))).inspect(|value| object::set(object, path, (*value).clone()));
    }
}

fn operate(object: &mut Value, operation: &PatchOperation, allowance: &mut Allowance) -> Result<(), String> {
    let path = operation.path();
    let (written, from) = match operation {
        PatchOperation::Add(add) => (Some(&add.value), ""),
        PatchOperation::Replace(replace) => (Some(&replace.value), ""),
        PatchOperation::Copy(copy) => (object.pointer(copy.from.as_str()), copy.from.as_str()),
        PatchOperation::Move(moved) => (object.pointer(moved.from.as_str()), moved.from.as_str()),
        PatchOperation::Remove(_) | PatchOperation::Test(_) => (None, ""),
    };
    allowance.spend(written.unwrap_or(&json!(null)), path.count())?;
    let in_map = path.parent().and_then(|parent| object.pointer(parent.as_str())).is_some_and(Value::is_object);
    let operation = match operation {
        // RFC 6902 would refuse to replace a field that is not set. kustomize sets it, and many patches rely on that.
        PatchOperation::Replace(replace) if in_map => {
            PatchOperation::Add(AddOperation { path: replace.path.clone(), value: replace.value.clone() })
        }
        other => other.clone(),
    };
    json_patch::patch_unsafe(object, &[operation]).map_err(|error| match error.kind {
        PatchErrorKind::TestFailed => format!("{path} does not have the value that it tests for"),
        PatchErrorKind::InvalidPointer => missing(object, path.as_str()),
        PatchErrorKind::InvalidFromPointer => missing(object, from),
        other => other.to_string(),
    })
}

/// Names the first part of a pointer that leads nowhere.
fn missing(object: &Value, pointer: &str) -> String {
    let mut prefixes = pointer.match_indices('/').map(|(end, _)| &pointer[..end]);
    match prefixes.find(|prefix| object.pointer(prefix).is_none()) {
        Some(parent) => format!("{parent} does not exist; add it first, or correct the path {pointer}"),
        None => format!("{pointer} does not exist; correct the path, in which a key's own / is written ~1"),
    }
}

/// How many more values patches may write.
struct Allowance(usize);

impl Allowance {
    fn spend(&mut self, value: &Value, depth: usize) -> Result<(), String> {
        if depth > Limits::DEFAULT.max_depth {
            return Err(format!("it would be nested more than {} deep", Limits::DEFAULT.max_depth));
        }
        let bytes = match value {
            Value::String(text) => text.len(),
            Value::Object(fields) => fields.keys().map(String::len).sum(),
            _ => 0,
        };
        let left = self.0.checked_sub(1 + bytes / BYTES_PER_VALUE);
        self.0 = left.ok_or_else(|| format!("the patches write more than {MAX_VALUES} values; narrow them"))?;
        match value {
            Value::Object(fields) => fields.values().try_for_each(|field| self.spend(field, depth + 1)),
            Value::Array(items) => items.iter().try_for_each(|item| self.spend(item, depth + 1)),
            _ => Ok(()),
        }
    }
}
