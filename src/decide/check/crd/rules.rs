//! A schema's CEL rules, tried on an object as the API server tries them when only the object's metadata changes.

use std::collections::HashMap;

use serde_json::{Map, Value};

use super::model::{Field, Place};
use super::path::Trail;
use super::schema::Schema;
use crate::decide::base::cel::{self, Expression, Input};

pub(super) const KEYWORD: &str = "x-kubernetes-validations";

#[rustfmt::skip]
const RESERVED: [&str; 21] = [
    "as", "break", "const", "continue", "else", "false", "for", "function", "if", "import", "in", "let", "loop",
    "namespace", "null", "package", "return", "true", "var", "void", "while",
];

/// How a value fails a rule.
#[derive(Debug)]
pub(super) enum Breach {
    /// The API server excuses this while the value stays as it is.
    False,
    /// The rule reads `oldSelf`, so the API server never excuses it.
    FalseTransition,
    Error(cel::Error),
    /// ratline cannot evaluate the rule. It is sure to do as it did before only if what it `reads` is the same.
    Unknown {
        why: cel::Error,
        reads: String,
    },
}

/// Compiles each rule once.
#[derive(Debug, Default)]
pub(super) struct Rules<'a>(HashMap<&'a str, Result<Expression, cel::Error>>);

impl<'a> Rules<'a> {
    /// Reports each rule that fails, with its text. `old` is `None` for a new value, and inside a list without keys.
    pub(super) fn check(
        &mut self,
        value: &Value,
        place: Place<'a>,
        old: Option<&Value>,
        at: &Trail,
        fail: &mut dyn FnMut(&Trail, &str, Breach),
    ) {
        if place.schema.is_blank() || value.is_null() {
            return;
        }
        let rules = place.schema.list(KEYWORD);
        if !rules.is_empty() {
            let seen = as_cel_sees(value, place);
            let seen_before = old.filter(|old| !old.is_null()).map(|old| as_cel_sees(old, place));
            for rule in rules.iter().map(Schema) {
                if let Some(breach) = self.try_rule(rule, &seen, seen_before.as_ref()) {
                    fail(at, rule.text("rule"), breach);
                }
            }
        }
        for (name, value) in value.as_object().into_iter().flatten() {
            let field = place.field(name);
            if let Some(own) = field.place() {
                self.check(value, own, old.and_then(|old| old.get(name)), &field.trail(at, name), fail);
            }
        }
        let old_items = if place.schema.text("x-kubernetes-list-type") == "map" { old } else { None };
        for (index, item) in value.as_array().into_iter().flatten().enumerate() {
            self.check(item, place.items(), old_items.and_then(|old| old.get(index)), &Trail::Item(at, index), fail);
        }
    }

    fn try_rule(&mut self, rule: Schema<'a>, value: &Input, old: Option<&Input>) -> Option<Breach> {
        let source = rule.text("rule");
        let is_optional = rule.flag("optionalOldSelf");
        let compiled = self.0.entry(source).or_insert_with(|| Expression::compile_with_gaps(source));
        let why = match compiled {
            Ok(expression) if expression.uses_old_self() && old.is_none() && !is_optional => return None,
            Ok(expression) => match expression.holds_after(old, value, is_optional) {
                Ok(true) => return None,
                Ok(false) if expression.uses_old_self() => return Some(Breach::FalseTransition),
                Ok(false) => return Some(Breach::False),
                Err(error @ cel::Error::Failed(_)) => return Some(Breach::Error(error)),
                Err(why) => why,
            },
            Err(why) => why.clone(),
        };
        if why == cel::Error::TooCostly {
            // It might use up its budget again for each object.
            *compiled = Err(why.clone());
        }
        Some(Breach::Unknown { why, reads: format!("{is_optional} {:?}", value.named_in(source)) })
    }
}

/// The value with its declared fields under their CEL names, and its numbers and times in their CEL types.
fn as_cel_sees<'v>(value: &'v Value, place: Place) -> Input<'v> {
    let schema = place.schema;
    let typed = match value {
        _ if schema.is_blank() => None,
        Value::Object(fields) => Some(fields_as_cel_sees(fields, place)),
        Value::Array(items) => Some(Input::List {
            items: items.iter().map(|item| as_cel_sees(item, place.items())).collect(),
            is_ordered: !schema.has_unique_items(),
        }),
        Value::Number(number) if schema.text("type") == "number" => number.as_f64().map(Input::Double),
        Value::String(text) if schema.text("type") == "string" => Input::formatted(schema.text("format"), text),
        _ => None,
    };
    typed.unwrap_or(Input::Json(value))
}

fn fields_as_cel_sees<'v>(fields: &'v Map<String, Value>, place: Place) -> Input<'v> {
    let mut seen: Vec<(String, Input)> = Vec::new();
    for (name, value) in fields {
        match place.field(name) {
            // A declared field that is null counts as absent.
            Field::Declared(_) if value.is_null() => {}
            Field::Declared(own) => {
                if RESERVED.contains(&name.as_str()) {
                    seen.push((format!("__{name}__"), as_cel_sees(value, own)));
                }
                seen.push((escape(name), as_cel_sees(value, own)));
            }
            Field::Meta(_) if name == "metadata" && place.is_root() => {
                let shown = ["name", "generateName"].map(|key| Some((key.to_owned(), Input::Json(value.get(key)?))));
                seen.push((name.clone(), Input::Object(shown.into_iter().flatten().collect())));
            }
            Field::Meta(own) | Field::Entry(own) => seen.push((name.clone(), as_cel_sees(value, own))),
            Field::Preserved | Field::Pruned => seen.push((name.clone(), Input::Json(value))),
        }
    }
    if matches!(place.other_fields(), Field::Entry(_)) { Input::Map(seen) } else { Input::Object(seen) }
}

fn escape(name: &str) -> String {
    name.replace("__", "__underscores__").replace('.', "__dot__").replace('-', "__dash__").replace('/', "__slash__")
}
