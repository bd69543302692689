//! A schema's CEL rules, tried on an object as the API server tries them when only the object's metadata changes.

use std::collections::HashMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Map, Value, json};

use super::path::Trail;
use super::schema::Schema;
use crate::decide::base::cel::{self, Expression};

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
}

/// Compiles each rule once.
#[derive(Debug, Default)]
pub(super) struct Rules<'a>(HashMap<&'a str, Result<Expression, cel::Error>>);

impl<'a> Rules<'a> {
    /// Reports each rule that fails, with its text. `old` is `None` for a new value, and inside a list without keys.
    pub(super) fn check(
        &mut self,
        value: &Value,
        schema: Schema<'a>,
        old: Option<&Value>,
        at: &Trail,
        fail: &mut dyn FnMut(&Trail, &str, Breach),
    ) {
        let rules = schema.list(KEYWORD);
        if !rules.is_empty() && !value.is_null() {
            let see = |value: &Value| as_cel_sees(value, schema, matches!(at, Trail::Root));
            let (seen, old) = (see(value), old.filter(|old| !old.is_null()).map(see));
            for rule in rules.iter().map(Schema) {
                if let Some(breach) = self.try_rule(rule, &seen, old.as_ref()) {
                    fail(at, rule.text("rule"), breach);
                }
            }
        }
        for (name, field) in value.as_object().into_iter().flatten() {
            let old = old.and_then(|old| old.get(name));
            match (schema.property(name), schema.values()) {
                (Some(own), _) => self.check(field, own, old, &Trail::Field(at, name), fail),
                (None, Some(own)) => self.check(field, own, old, &Trail::Entry(at, name), fail),
                (None, None) => {}
            }
        }
        let has_keys = schema.text("x-kubernetes-list-type") == "map";
        for (index, item) in value.as_array().into_iter().flatten().enumerate() {
            self.check(
                item,
                schema.items(),
                old.filter(|_| has_keys).and_then(|old| old.get(index)),
                &Trail::Item(at, index),
                fail,
            );
        }
    }

    fn try_rule(&mut self, rule: Schema<'a>, value: &Value, old: Option<&Value>) -> Option<Breach> {
        let compiled = self.0.entry(rule.text("rule")).or_insert_with_key(|source| Expression::compile(source));
        let expression = compiled.as_ref().ok()?;
        let is_optional = rule.flag("optionalOldSelf");
        if expression.uses_old_self() && old.is_none() && !is_optional {
            return None;
        }
        match expression.holds_after(old, value, is_optional) {
            Ok(true) => None,
            Ok(false) if expression.uses_old_self() => Some(Breach::FalseTransition),
            Ok(false) => Some(Breach::False),
            Err(error @ cel::Error::Failed(_)) => Some(Breach::Error(error)),
            Err(error) => {
                // A rule that ran out of budget would do so again for each object.
                *compiled = Err(error.clone());
                Some(Breach::Error(error))
            }
        }
    }
}

/// The value with its declared fields under their CEL names, and its numbers and times in their CEL types.
fn as_cel_sees(value: &Value, schema: Schema, is_root: bool) -> Value {
    match value {
        Value::Object(fields) => {
            let mut seen = Map::new();
            for (name, field) in fields {
                match (schema.property(name), schema.values()) {
                    _ if super::model::META_FIELDS.contains(&name.as_str()) && (is_root || schema.is_embedded()) => {
                        let mut field = field.clone();
                        if let Some(metadata) = field.as_object_mut() {
                            metadata.retain(|key, _| key == "name" || key == "generateName");
                        }
                        seen.insert(name.clone(), field);
                    }
                    // A declared field that is null counts as absent.
                    (Some(_), _) if field.is_null() => {}
                    (Some(own), _) => {
                        let field = as_cel_sees(field, own, false);
                        if RESERVED.contains(&name.as_str()) {
                            seen.insert(format!("__{name}__"), field.clone());
                        }
                        seen.insert(escape(name), field);
                    }
                    (None, own) => {
                        drop(seen.insert(name.clone(), as_cel_sees(field, own.unwrap_or(Schema::EMPTY), false)))
                    }
                }
            }
            seen.into()
        }
        Value::Array(items) => items.iter().map(|item| as_cel_sees(item, schema.items(), false)).collect(),
        Value::Number(number) if schema.text("type") == "number" => json!(number.as_f64()),
        // One character for each byte, so that `size()` is right.
        Value::String(text) if schema.text("format") == "byte" => {
            BASE64_STANDARD.decode(text).unwrap_or_default().into_iter().map(char::from).collect::<String>().into()
        }
        Value::String(text) => {
            let nanoseconds = match schema.text("format") {
                "duration" => cel::duration(text),
                "date-time" => cel::timestamp(text),
                "date" => cel::timestamp(&format!("{text}T00:00:00Z")),
                _ => None,
            };
            nanoseconds.map_or_else(|| value.clone(), Value::from)
        }
        _ => value.clone(),
    }
}

fn escape(name: &str) -> String {
    name.replace("__", "__underscores__").replace('.', "__dot__").replace('-', "__dash__").replace('/', "__slash__")
}
