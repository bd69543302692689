//! What an object loses on its way through another version and back.

use serde_json::Value;

use super::path::{Path, Trail};
use super::{Crd, diff};

/// Where `after`, the object as it would read once rewritten, lacks or has altered a value of `before`.
pub fn lost_values(crd: Crd, before: &Value, after: &Value) -> Vec<Path> {
    let mut lost: Vec<Path> = Vec::new();
    for (name, value) in before.as_object().into_iter().flatten().filter(|(name, _)| *name != "metadata") {
        compare_values(crd, value, after.get(name), &Trail::Field(&Trail::Root, name), &mut lost);
    }
    lost.sort();
    lost.dedup();
    lost
}

fn compare_values(crd: Crd, before: &Value, after: Option<&Value>, at: &Trail, lost: &mut Vec<Path>) {
    match (before, after) {
        (Value::Object(fields), Some(after @ Value::Object(_))) => {
            for (name, value) in fields {
                compare_values(crd, value, after.get(name), &Trail::Field(at, name), lost);
            }
        }
        (Value::Array(items), Some(after @ Value::Array(_))) => {
            for (index, item) in items.iter().enumerate() {
                compare_values(crd, item, after.get(index), &Trail::Item(at, index), lost);
            }
        }
        (_, Some(after)) if before == after => {}
        // A webhook written in Go leaves out zero values, and its operator reads them back as the same.
        (_, None) if crd.converts() && is_zero(before) => {}
        _ => lost.push(at.path()),
    }
}

/// Where an object stored at version `from` could hold what version `to` does not show, if nothing converts it.
pub fn hidden_by(crd: Crd, from: &str, to: &str) -> Vec<Path> {
    // Nothing vouches for a version that the CRD lacks.
    let Some((from, to)) = crd.root(from).zip(crd.root(to)) else { return vec![Path::default()] };
    diff::diff(from, to).into_iter().filter(|difference| difference.hurts).map(|difference| difference.path).collect()
}

fn is_zero(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(flag) => !flag,
        Value::Number(number) => number.as_f64() == Some(0.0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.values().all(is_zero),
    }
}
