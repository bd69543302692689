//! `spec.config.inline.ignore`: fields that ratline sets when it creates an object, and then leaves to others.
//!
//! Rendering writes an object's ignored paths into an annotation on it. From there on, the object is all that is needed:
//! a watch on metadata leaves those fields out of its test for drift, and a write first copies their live values.
//! In the annotation an item of a keyed list is named by its key, since a live list may be in another order.

use std::collections::BTreeSet;

use json_patch::jsonptr::{Pointer, Token};
use serde::Deserialize;
use serde_json::{Value, json};

use super::lists;
use super::selector::{self, Selector};
use crate::decide::api::marks;
use crate::decide::base::limits::Limits;
use crate::decide::base::object::{self, ObjectKey};

/// Its value is a JSON list of paths.
pub const ANNOTATION: &str = "ratline/ignore";
pub(super) const MAX_PATHS: usize = 100;

/// One entry of `ignore`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Written")]
pub struct Ignore {
    target: Selector,
    paths: Vec<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map with target and paths")]
struct Written {
    target: Option<Selector>,
    paths: Vec<String>,
}

impl TryFrom<Written> for Ignore {
    type Error = String;

    fn try_from(Written { target, paths }: Written) -> Result<Self, String> {
        if paths.is_empty() || paths.len() > MAX_PATHS {
            return Err(format!("it needs from 1 to {MAX_PATHS} paths, such as /spec/replicas"));
        }
        let paths = paths.iter().map(|pointer| checked_path(pointer)).collect::<Result<_, _>>()?;
        Ok(Self { target: target.unwrap_or_default(), paths })
    }
}

pub(super) fn checked_path(pointer: &str) -> Result<Vec<String>, String> {
    let path = split(pointer).filter(|path| !path.is_empty() && !path.contains(&String::new()));
    let path = path.ok_or_else(|| format!("{pointer:?} is not a JSON pointer such as /spec/replicas"))?;
    if path.iter().any(|token| token == "*" || token == "-") {
        return Err(format!("{pointer:?} names no single field; give each item's number, or ignore the whole list"));
    }
    if is_ignorable(&path) {
        Ok(path)
    } else {
        Err(format!("{pointer:?} cannot be ignored, as an object's identity and marks are ratline's"))
    }
}

fn is_ignorable(path: &[String]) -> bool {
    match Vec::from_iter(path.iter().map(String::as_str))[..] {
        [.., "labels" | "annotations", name] if is_mark(name) => false,
        [.., "clientConfig", "caBundle"] => false,
        ["metadata", "labels" | "annotations", ..] => true,
        ["apiVersion" | "kind" | "metadata", ..] => false,
        _ => true,
    }
}

/// Whether a label or an annotation is one that only the controller may set.
pub fn is_mark(name: &str) -> bool {
    [marks::OWNER_KIND, marks::OWNER_NAME, "ratline/"].iter().any(|reserved| name.starts_with(reserved))
}

/// The pointers to an object's marks.
pub(super) fn marks_of(object: &Value) -> Vec<String> {
    let in_map = |map: &'static str| {
        let names = object.pointer(map).and_then(Value::as_object).into_iter().flat_map(|it| it.keys());
        names.filter(|name| is_mark(name)).map(move |name| format!("{map}{}", join(&[name])))
    };
    ["/metadata/labels", "/metadata/annotations", "/spec/template/metadata/annotations"]
        .into_iter()
        .flat_map(in_map)
        .collect()
}

fn split(pointer: &str) -> Option<Vec<String>> {
    let pointer = Pointer::parse(pointer).ok().filter(|pointer| pointer.count() <= Limits::DEFAULT.max_depth)?;
    Some(pointer.tokens().map(|token| token.decoded().into_owned()).collect())
}

pub(super) fn join(path: &[impl AsRef<str>]) -> String {
    path.iter().map(|token| format!("/{}", Token::new(token.as_ref()).encoded())).collect()
}

/// The entry of `ignore` for these fields of one object.
pub fn entry(key: &ObjectKey, pointers: &[&str]) -> Value {
    json!({"target": {"kind": key.kind, "name": selector::escape(&key.name)}, "paths": pointers})
}

/// Notes on a rendered object which of its fields are ignored.
pub fn annotate(entries: &[Ignore], object: &mut Value) {
    let key = ObjectKey::of(object);
    let paths = entries.iter().filter(|entry| entry.target.matches(&key, object)).flat_map(|entry| &entry.paths);
    let keyed: BTreeSet<String> = paths.filter_map(|path| by_keys(object, &key.kind, path)).collect();
    if !keyed.is_empty() {
        object::set(object, &["metadata", "annotations", ANNOTATION], json!(keyed).to_string());
    }
}

/// `None` for an item that the rendered list lacks: ratline declares nothing of it, so there is nothing to ignore.
fn by_keys(object: &Value, kind: &str, path: &[String]) -> Option<String> {
    let mut at = object;
    let mut fields = Vec::new();
    let mut keyed = Vec::new();
    for token in path {
        let keys = lists::keys(kind, &fields);
        // The name of a keyed list is followed by an item, and only then by a field.
        if !keys.is_empty() && !keyed.last().is_some_and(|last: &String| last.starts_with("k:")) {
            at = at.get(token.parse::<usize>().ok()?)?;
            keyed.push(format!("k:{}", lists::identity(at, keys)));
        } else {
            at = child(at, token).unwrap_or(&Value::Null);
            fields.push(token.as_str());
            keyed.push(token.clone());
        }
    }
    Some(join(&keyed))
}

fn paths_in(annotation: &str) -> Vec<Vec<String>> {
    // An annotation that does not parse ignores nothing, so every field is still repaired.
    let pointers: Vec<String> = serde_json::from_str(annotation).unwrap_or_default();
    pointers.iter().filter_map(|pointer| split(pointer)).collect()
}

fn paths_of(object: &Value) -> Vec<Vec<String>> {
    paths_in(object["metadata"]["annotations"][ANNOTATION].as_str().unwrap_or_default())
}

pub fn has_paths(object: &Value) -> bool {
    !paths_of(object).is_empty()
}

fn key_in(token: &str) -> Option<Value> {
    serde_json::from_str(token.strip_prefix("k:")?).ok()
}

fn index(items: &[Value], token: &str) -> Option<usize> {
    key_in(token).map_or_else(|| token.parse().ok(), |key| lists::position(items, &key))
}

fn child<'a>(parent: &'a Value, token: &str) -> Option<&'a Value> {
    match parent {
        Value::Array(items) => items.get(index(items, token)?),
        _ => parent.get(token),
    }
}

/// Gives each ignored field of `manifest` the value that it has in `live`, or removes it if it has none there.
pub fn carry(manifest: &mut Value, live: &Value) {
    // An ignored map may hold marks, and an ignored webhook its CA. Those must still follow the release.
    let webhooks = (0..object::items(manifest, "/webhooks").len()).map(|at| format!("/webhooks/{at}"));
    let cas = webhooks.chain(["/spec/conversion/webhook".to_owned()]).map(|it| it + "/clientConfig/caBundle");
    let ours = marks_of(manifest).into_iter().chain(cas);
    let ours: Vec<(Vec<String>, Value)> =
        ours.filter_map(|pointer| Some((split(&pointer)?, manifest.pointer(&pointer)?.clone()))).collect();
    let mut paths = paths_of(manifest);
    // By number, where /args/2 comes before /args/10.
    paths.sort_by_cached_key(|path| Vec::from_iter(path.iter().map(|token| token.parse::<usize>().ok())));
    let is_live = |path: &Vec<String>| path.iter().try_fold(live, |parent, token| child(parent, token)).is_some();
    let (present, absent): (Vec<_>, Vec<_>) = paths.into_iter().partition(is_live);
    // Items are appended first to last and removed last to first, so that neither renumbers those still to come.
    for path in present.iter().chain(absent.iter().rev()) {
        copy(manifest, Some(live), path);
    }
    for (path, value) in ours {
        match manifest.pointer_mut(&join(&path)) {
            Some(place) => *place = value,
            None if path.first().is_some_and(|field| field == "webhooks") => {}
            None => object::set(manifest, &Vec::from_iter(path.iter().map(String::as_str)), value),
        }
    }
}

fn copy(to: &mut Value, from: Option<&Value>, path: &[String]) {
    let Some((token, rest)) = path.split_first() else { return };
    let from = from.and_then(|from| child(from, token));
    match to {
        Value::Array(items) => match (index(items, token).filter(|at| *at < items.len()), from) {
            (None, Some(value)) if rest.is_empty() => items.push(value.clone()),
            (None, _) => {}
            (Some(at), Some(value)) if rest.is_empty() => items[at] = value.clone(),
            (Some(at), None) if rest.is_empty() => drop(items.remove(at)),
            // The item is new, so its fields are being created.
            (Some(_), None) => {}
            (Some(at), Some(_)) => copy(&mut items[at], from, rest),
        },
        Value::Object(fields) => match (fields.get_mut(token), from) {
            (_, Some(value)) if rest.is_empty() => drop(fields.insert(token.clone(), value.clone())),
            (_, None) if rest.is_empty() => drop(fields.remove(token)),
            (Some(field), _) => copy(field, from, rest),
            // Leaving it out of the manifest would remove it, if an earlier bundle set it and nobody has since.
            (None, Some(Value::Object(_))) => {
                let mut field = json!({});
                copy(&mut field, from, rest);
                fields.extend((field != json!({})).then(|| (token.clone(), field)));
            }
            (None, _) => {}
        },
        _ => {}
    }
}

/// A manifest without the values of its ignored fields, so that a change to only those needs no write.
pub fn blanked(manifest: &Value) -> Value {
    let mut blanked = manifest.clone();
    for path in paths_of(manifest) {
        let field = path.iter().try_fold(&mut blanked, |parent, token| match parent {
            Value::Array(items) => index(items, token).and_then(|at| items.get_mut(at)),
            _ => parent.get_mut(token),
        });
        field.map(Value::take);
    }
    let marks = marks_of(manifest).into_iter().map(|pointer| manifest.pointer(&pointer));
    json!([blanked, Vec::from_iter(marks)])
}

/// Takes the ignored fields out of a manager's `fieldsV1`, leaving what would be left had someone else taken them.
///
/// A part of an atomic value, such as one of a container's arguments, stays: only a comparison of values can tell
/// whether the rest of it has changed too.
pub fn subtract(fields: &mut Value, annotation: &str) {
    paths_in(annotation).iter().for_each(|path| _ = take_out(fields, path));
}

/// Whether that leaves nothing of `node`.
fn take_out(node: &mut Value, path: &[String]) -> bool {
    let Some((token, rest)) = path.split_first() else { return true };
    let name = key_in(token).and_then(|key| lists::managed_name(node, &key)).unwrap_or_else(|| format!("f:{token}"));
    let Some(children) = node.as_object_mut() else { return false };
    if !children.get_mut(&name).is_some_and(|child| take_out(child, rest)) {
        return false;
    }
    children.remove(&name);
    // "." stands for the node itself, and is written only beside children.
    let is_held = children.len() == 1 && children.remove(".").is_some();
    children.is_empty() && !is_held
}
