//! What the API server would say against a new ClusterExtension or ClusterCatalog, read from their CRDs. It needs no
//! cluster, and knows the keywords that those two CRDs use.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use regex::Regex;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::decide::base::cel::Expression;
use crate::decide::base::{object, text};

/// Each names its field, and quotes no value. The status is not looked at, as applying a resource ignores it.
pub fn violations(crd: &Value, resource: &Value) -> Vec<String> {
    let schema = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    let mut found = of_metadata(&resource["metadata"]);
    let mut own = resource.clone();
    ["apiVersion", "kind", "metadata", "status"].iter().for_each(|field| object::remove(&mut own, "", field));
    check_fields("", schema, &own, &mut found);
    if found.is_empty() {
        found.extend(broken_rules(schema, &json!({"metadata": {"name": resource["metadata"]["name"]}})));
    }
    found
}

fn of_metadata(given: &Value) -> Vec<String> {
    let metadata = match ObjectMeta::deserialize(given) {
        Ok(metadata) => metadata,
        Err(error) => return vec![format!("metadata: {error}")],
    };
    let known = json!(metadata);
    let unknown =
        given.as_object().into_iter().flatten().filter(|(name, it)| !it.is_null() && known.get(name).is_none());
    let mut found: Vec<String> = unknown.map(|(name, _)| format!("unknown field metadata.{name}")).collect();
    match metadata.name {
        None => found.push("metadata.name is missing".to_owned()),
        Some(name) if !is_subdomain(&name) => found.push("metadata.name must be a valid DNS1123 subdomain".to_owned()),
        Some(_) => {}
    }
    for (key, value) in metadata.labels.iter().flatten() {
        if !is_key(key) || !(value.is_empty() || is_word(value)) {
            found.push(format!("metadata.labels: {key:?} is no valid label"));
        }
    }
    let odd_keys = metadata.annotations.iter().flatten().filter(|(key, _)| !is_key(&key.to_lowercase()));
    found.extend(odd_keys.map(|(key, _)| format!("metadata.annotations: {key:?} is no valid key")));
    found
}

fn is_subdomain(name: &str) -> bool {
    name.len() <= 253 && matches(&format!("^{0}([.]{0})*$", super::rules::LABEL), name)
}

fn is_word(word: &str) -> bool {
    word.len() <= 63 && matches("^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$", word)
}

fn is_key(key: &str) -> bool {
    key.split_once('/').map_or_else(|| is_word(key), |(prefix, word)| is_subdomain(prefix) && is_word(word))
}

/// A pattern that does not compile admits nothing.
fn matches(pattern: &str, text: &str) -> bool {
    Regex::new(pattern).is_ok_and(|pattern| pattern.is_match(text))
}

fn check(path: &str, schema: &Value, value: &Value, found: &mut Vec<String>) {
    let before = found.len();
    found.extend(broken_keyword(schema, value).map(|fault| format!("{path}: {fault}")));
    if found.len() == before {
        check_fields(path, schema, value, found);
        for (index, item) in object::items(value, "").iter().enumerate() {
            check(&format!("{path}[{index}]"), &schema["items"], item, found);
        }
    }
    // As on the server, a rule may rely on all that the schema says.
    if found.len() == before {
        found.extend(broken_rules(schema, value).map(|message| format!("{path}: {message}")));
    }
}

/// A field that is null counts as absent.
fn check_fields(path: &str, schema: &Value, value: &Value, found: &mut Vec<String>) {
    let Some(fields) = value.as_object() else { return };
    if schema["x-kubernetes-preserve-unknown-fields"] == true {
        return;
    }
    let below = |name: &str| if path.is_empty() { name.to_owned() } else { format!("{path}.{name}") };
    let required = object::items(schema, "/required").iter().filter_map(Value::as_str);
    found.extend(required.filter(|name| value[*name].is_null()).map(|name| format!("{} is missing", below(name))));
    for (name, field) in fields.iter().filter(|(_, field)| !field.is_null()) {
        match schema["properties"].get(name).or(schema.get("additionalProperties")) {
            Some(schema) => check(&below(name), schema, field, found),
            None => found.push(format!("unknown field {}", below(name))),
        }
    }
}

fn broken_keyword(schema: &Value, value: &Value) -> Option<String> {
    let wanted = object::text(schema, "/type");
    // What is bounded, the keywords that bound it, and its unit.
    let (size, [least, most], unit): (i128, [&str; 2], &str) = match (wanted, value) {
        ("string", Value::String(text)) => (text.chars().count() as i128, ["minLength", "maxLength"], " characters"),
        ("array", Value::Array(items)) => (items.len() as i128, ["minItems", "maxItems"], " items"),
        ("object", Value::Object(fields)) => (fields.len() as i128, ["minProperties", "maxProperties"], " fields"),
        ("integer", _) if let Some(number) = value.as_i64() => (number.into(), ["minimum", "maximum"], ""),
        ("boolean", Value::Bool(_)) => return None,
        _ => return Some(format!("it must be of type {wanted}")),
    };
    let bound = |keyword: &str| schema[keyword].as_f64().map(|bound| bound as i128);
    let verb = if unit.is_empty() { "be" } else { "have" };
    if let Some(least) = bound(least).filter(|least| size < *least) {
        return Some(format!("it must {verb} at least {least}{unit}"));
    }
    if let Some(most) = bound(most).filter(|most| size > *most) {
        return Some(format!("it may {verb} at most {most}{unit}"));
    }
    if let Some(choices) = schema["enum"].as_array().filter(|choices| !choices.contains(value)) {
        return Some(format!("it must be one of {}", text::list(choices, ", ", 10)));
    }
    let pattern =
        schema["pattern"].as_str().filter(|pattern| !value.as_str().is_some_and(|text| matches(pattern, text)));
    pattern.map(|pattern| format!("it must match {pattern}"))
}

/// The message of each rule that does not hold, or cannot be evaluated. `oldSelf` is the same value.
fn broken_rules(schema: &Value, value: &Value) -> impl Iterator<Item = String> {
    let holds =
        |rule: &Value| Expression::compile(object::text(rule, "/rule")).and_then(|it| it.holds(value)) == Ok(true);
    let rules = object::items(schema, "/x-kubernetes-validations").iter();
    rules.filter(move |rule| !holds(rule)).map(|rule| object::text(rule, "/message").to_owned())
}
