//! The API server's validation of a custom object, except for CEL rules.
//!
//! A general JSON Schema validator would differ on `nullable`, int-or-string, list types, formats and patterns.

use std::collections::HashSet;

use serde_json::{Map, Value};

use super::embedded;
use super::formats::has_format;
use super::path::Trail;
use super::schema::{Schema, is_same};
use crate::decide::base::pattern::Patterns;
use crate::decide::base::text;

/// Told of each failure: where it is, the keyword that fails, and what that keyword demands.
pub(super) type Report<'r> = dyn FnMut(&Trail, &str, String) + 'r;

/// Stands in the place of a keyword that ratline cannot check, so that the value may or may not suit it.
pub(super) const UNCHECKED: &str = "unchecked";

pub(super) fn validate(value: &Value, schema: Schema, patterns: &mut Patterns, at: &Trail, fail: &mut Report) {
    let types = schema.types();
    let allowed = types.contains(&type_of(value)) || (value.is_null() && schema.flag("nullable"));
    if !types.is_empty() && !allowed {
        return fail(at, "type", format!("must be of type {}", types.join(" or ")));
    }
    let options = schema.list("enum");
    if !options.is_empty() && !options.iter().any(|option| is_same(option, value)) {
        fail(at, "enum", format!("must be one of {}", text::list(options.iter().take(8), ", ", 7)));
    }
    match value {
        Value::Null => return,
        Value::Bool(_) => {}
        // Every JSON number has a nearest float.
        Value::Number(number) => validate_number(number.as_f64().unwrap_or_default(), schema, at, fail),
        Value::String(text) => validate_string(text, schema, patterns, at, fail),
        Value::Array(items) => validate_items(items, schema, patterns, at, fail),
        Value::Object(fields) => validate_fields(fields, schema, patterns, at, fail),
    }
    validate_junctors(value, schema, patterns, at, fail);
}

fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.as_f64().is_some_and(|number| number.fract() == 0.0) => "integer",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

fn validate_number(number: f64, schema: Schema, at: &Trail, fail: &mut Report) {
    for (keyword, exclusive, sign) in [("minimum", "exclusiveMinimum", -1.0), ("maximum", "exclusiveMaximum", 1.0)] {
        let Some(bound) = schema.number(keyword) else { continue };
        if (number - bound) * sign > 0.0 || (number == bound && schema.flag(exclusive)) {
            fail(at, keyword, format!("{} is {bound}", if schema.flag(exclusive) { exclusive } else { keyword }));
        }
    }
    if let Some(factor) = schema.number("multipleOf")
        && ((number / factor).round() - number / factor).abs() > 1e-9
    {
        fail(at, "multipleOf", format!("must be a multiple of {factor}"));
    }
    if schema.text("format") == "int32" && !(f64::from(i32::MIN)..=f64::from(i32::MAX)).contains(&number) {
        fail(at, "format", "must have the format int32".to_owned());
    }
}

fn validate_size(size: usize, [least, most]: [&str; 2], schema: Schema, at: &Trail, fail: &mut Report) {
    if let Some(bound) = schema.number(least).filter(|&bound| (size as f64) < bound) {
        fail(at, least, format!("{least} is {bound}"));
    }
    if let Some(bound) = schema.number(most).filter(|&bound| (size as f64) > bound) {
        fail(at, most, format!("{most} is {bound}"));
    }
}

fn validate_string(text: &str, schema: Schema, patterns: &mut Patterns, at: &Trail, fail: &mut Report) {
    validate_size(text.chars().count(), ["minLength", "maxLength"], schema, at, fail);
    for keyword in ["pattern", "format"] {
        let wanted = schema.text(keyword);
        let matches = match keyword {
            _ if wanted.is_empty() => continue,
            "pattern" => patterns.matches(wanted, text),
            _ => has_format(patterns, wanted, text),
        };
        match matches {
            Some(true) => {}
            Some(false) => fail(at, keyword, format!("must match the {keyword} {wanted}")),
            None => fail(at, UNCHECKED, format!("must match the {keyword} {wanted}, which ratline cannot check")),
        }
    }
}

fn validate_items(items: &[Value], schema: Schema, patterns: &mut Patterns, at: &Trail, fail: &mut Report) {
    validate_size(items.len(), ["minItems", "maxItems"], schema, at, fail);
    let keys: Vec<&str> = schema.names("x-kubernetes-list-map-keys").collect();
    let key_of = |index: usize| -> Vec<Option<&Value>> { keys.iter().map(|key| items.get(index)?.get(key)).collect() };
    match schema.text("x-kubernetes-list-type") {
        "set" if items.iter().collect::<HashSet<_>>().len() < items.len() => {
            fail(at, "x-kubernetes-list-type", "items must be unique".to_owned());
        }
        "set" if items.iter().any(|item| item.is_object() || item.is_array() || item.is_null()) => {
            fail(at, "x-kubernetes-list-type items", "server-side apply takes only scalars in a set".to_owned());
        }
        "map" if (0..items.len()).map(key_of).collect::<HashSet<_>>().len() < items.len() => {
            fail(at, "x-kubernetes-list-type", format!("items must be unique by {}", keys.join(" and ")));
        }
        "map" if (0..items.len()).flat_map(key_of).any(|key| key.is_none()) => {
            fail(at, "x-kubernetes-list-map-keys", format!("each item must have {}", keys.join(" and ")));
        }
        _ => {}
    }
    for (index, item) in items.iter().enumerate() {
        validate(item, schema.items(), patterns, &Trail::Item(at, index), fail);
    }
}

fn validate_fields(
    fields: &Map<String, Value>,
    schema: Schema,
    patterns: &mut Patterns,
    at: &Trail,
    fail: &mut Report,
) {
    validate_size(fields.len(), ["minProperties", "maxProperties"], schema, at, fail);
    for name in schema.names("required").filter(|name| !fields.contains_key(*name)) {
        fail(&Trail::Field(at, name), "required", "is required".to_owned());
    }
    if schema.is_embedded() {
        embedded::validate(fields, at, &mut |at, demand| fail(at, "x-kubernetes-embedded-resource", demand.to_owned()));
    }
    for (name, value) in fields {
        match (schema.property(name), schema.values()) {
            (Some(own), _) => validate(value, own, patterns, &Trail::Field(at, name), fail),
            (None, Some(Schema(Value::Bool(false)))) => {
                fail(&Trail::Field(at, name), "additionalProperties", "is not allowed".to_owned());
            }
            (None, Some(own)) => validate(value, own, patterns, &Trail::Entry(at, name), fail),
            (None, None) => {}
        }
    }
}

fn validate_junctors(value: &Value, schema: Schema, patterns: &mut Patterns, at: &Trail, fail: &mut Report) {
    for part in schema.list("allOf") {
        validate(value, Schema(part), patterns, at, fail);
    }
    // `None` if the part holds something that cannot be checked, and nothing that fails.
    let mut passes = |part: &Value| {
        let mut verdict = Some(true);
        validate(value, Schema(part), patterns, at, &mut |_, keyword, _| {
            verdict = if keyword == UNCHECKED && verdict != Some(false) { None } else { Some(false) };
        });
        verdict
    };
    let negated = schema.get("not").map_or(&[][..], std::slice::from_ref);
    for (keyword, parts, wanted, demand) in [
        ("anyOf", schema.list("anyOf"), 1..=usize::MAX, "must match a schema of anyOf"),
        ("oneOf", schema.list("oneOf"), 1..=1, "must match exactly one schema of oneOf"),
        ("not", negated, 0..=0, "must not match the schema of not"),
    ] {
        if parts.is_empty() {
            continue;
        }
        let verdicts: Vec<Option<bool>> = parts.iter().map(&mut passes).collect();
        let least = verdicts.iter().filter(|verdict| **verdict == Some(true)).count();
        let most = verdicts.iter().filter(|verdict| **verdict != Some(false)).count();
        if least > *wanted.end() || most < *wanted.start() {
            fail(at, keyword, demand.to_owned());
        } else if !wanted.contains(&least) || !wanted.contains(&most) {
            fail(at, UNCHECKED, format!("{demand}, which ratline cannot check: {}", Value::from(parts)));
        }
    }
}
