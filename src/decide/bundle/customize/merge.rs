//! A strategic merge, with the results that kustomize gives.
//!
//! Maps merge, null removes a field, and `$patch` may say `replace` or `delete`. A list with keys merges item by item,
//! and the patch's items come first. Any other list is replaced.

use std::collections::HashMap;

use serde_json::{Map, Value};

use super::lists;

const DIRECTIVE: &str = "$patch";
/// kubectl's other directives. kustomize passes them on as fields, which the API server then refuses.
const UNSUPPORTED: [&str; 3] = ["$retainKeys", "$setElementOrder/", "$deleteFromPrimitiveList/"];

#[derive(Clone, Copy, PartialEq)]
enum Directive {
    Merge,
    Replace,
    Delete,
}

/// The merged object, or null if the patch deletes it.
pub(super) fn object(kind: &str, object: Value, patch: &Value) -> Result<Value, String> {
    Merger { kind, path: Vec::new() }.value(object, patch)
}

struct Merger<'a> {
    kind: &'a str,
    /// The names of the fields that lead to where the merge is.
    path: Vec<&'a str>,
}

impl<'a> Merger<'a> {
    fn value(&mut self, old: Value, patch: &'a Value) -> Result<Value, String> {
        match (old, patch) {
            (_, Value::Null) => Ok(Value::Null),
            (Value::Null, Value::Object(fields)) => self.map(Map::new(), fields),
            (Value::Object(old), Value::Object(fields)) => self.map(old, fields),
            (Value::Null, Value::Array(items)) => self.list(Vec::new(), items),
            (Value::Array(old), Value::Array(items)) => self.list(old, items),
            (old, _) if old.is_null() || shape(&old) == shape(patch) => Ok(patch.clone()),
            (old, _) => Err(self.fail(&format!("is {}, but the patch has {}", shape(&old), shape(patch)))),
        }
    }

    fn map(&mut self, mut merged: Map<String, Value>, patch: &'a Map<String, Value>) -> Result<Value, String> {
        match self.directive(patch.get(DIRECTIVE))? {
            Directive::Delete => return Ok(Value::Null),
            Directive::Replace => merged.clear(),
            Directive::Merge => {}
        }
        for (name, field) in patch.iter().filter(|(name, _)| *name != DIRECTIVE) {
            if UNSUPPORTED.iter().any(|directive| name.starts_with(directive)) {
                return Err(self.fail(&format!("has {name}, which is not supported; use $patch: replace")));
            }
            self.path.push(name);
            let value = self.value(merged.remove(name).unwrap_or_default(), field)?;
            self.path.pop();
            if !value.is_null() {
                merged.insert(name.clone(), value);
            }
        }
        Ok(Value::Object(merged))
    }

    fn list(&mut self, mut old: Vec<Value>, patch: &'a [Value]) -> Result<Value, String> {
        let is_directive =
            |item: &&Value| item.as_object().is_some_and(|it| it.len() == 1 && it.contains_key(DIRECTIVE));
        match self.directive(patch.iter().find(is_directive).map(|item| &item[DIRECTIVE]))? {
            Directive::Delete => return Ok(Value::Null),
            Directive::Replace => old.clear(),
            Directive::Merge => {}
        }
        let items = patch.iter().filter(|item| !is_directive(item));
        let keys = lists::keys(self.kind, &self.path);
        let Some(first_key) = keys.first() else {
            if items.clone().any(|item| item.get(DIRECTIVE).is_some()) {
                return Err(self.fail("is replaced as a whole, so its items take no $patch; list the items to keep"));
            }
            return Ok(items.cloned().collect());
        };
        let mut places: HashMap<Value, usize> = old.iter().map(|item| lists::identity(item, keys)).zip(0..).collect();
        let mut merged: Vec<Value> = Vec::new();
        for item in items {
            if item[first_key].is_null() {
                return Err(self.fail(&format!("is merged by {first_key}, so each item in the patch needs one")));
            }
            let place = places.remove(&lists::identity(item, keys)).and_then(|at| old.get_mut(at));
            match place {
                // Where the key has two parts, kustomize leaves a merged item where it was.
                Some(place) if keys.len() > 1 => *place = self.value(place.take(), item)?,
                place => merged.push(self.value(place.map(Value::take).unwrap_or_default(), item)?),
            }
        }
        Ok(merged.into_iter().chain(old).filter(|item| !item.is_null()).collect())
    }

    fn directive(&self, word: Option<&Value>) -> Result<Directive, String> {
        match word.map(Value::as_str) {
            None | Some(Some("merge")) => Ok(Directive::Merge),
            Some(Some("replace")) => Ok(Directive::Replace),
            Some(Some("delete")) => Ok(Directive::Delete),
            Some(_) => Err(self.fail("has an unknown $patch; write merge, replace or delete")),
        }
    }

    fn fail(&self, problem: &str) -> String {
        format!("{} {problem}", if self.path.is_empty() { "the patch".to_owned() } else { self.path.join(".") })
    }
}

fn shape(value: &Value) -> &'static str {
    match value {
        Value::Object(_) => "a map",
        Value::Array(_) => "a list",
        _ => "a single value",
    }
}
