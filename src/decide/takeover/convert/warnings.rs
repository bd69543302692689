//! What converts without a fault, object by object, and would still not work.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::decide::api;
use crate::decide::base::object::{self, ObjectKey};
use crate::decide::base::text;

/// Warns of Subscriptions inside an object that passes through, such as a policy or a template.
pub(super) fn nested(outer: &Value) -> Option<String> {
    let key = ObjectKey::of(outer);
    let mut places = Vec::new();
    find(outer, "", &mut places);
    let advice = "convert it in a file of its own, and put the ClusterExtension in its place";
    (!places.is_empty()).then(|| {
        format!("{key}: the Subscription nested at {} is not converted; {advice}", text::list(places, ", ", 5))
    })
}

fn find(value: &Value, path: &str, places: &mut Vec<String>) {
    static AS_TEXT: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r#"\bkind"?:\s*["']?Subscription\b"#).ok());
    let in_text = |text: &str| text.contains("operators.coreos.com/") && AS_TEXT.iter().any(|it| it.is_match(text));
    // A mere reference to a Subscription has neither of these fields.
    let is_whole = value.get("metadata").or(value.get("spec")).is_some();
    let dot = if path.is_empty() { "" } else { "." };
    match value {
        Value::Object(_) if is_whole && value["kind"] == "Subscription" && is_v0(value) => places.push(path.to_owned()),
        // Open Cluster Management makes a Subscription from this.
        Value::Object(_) if value["kind"] == "OperatorPolicy" && value["spec"]["subscription"].is_object() => {
            places.push(format!("{path}{dot}spec.subscription"));
        }
        Value::Object(fields) => {
            let own = fields.iter().filter(|(name, _)| !name.ends_with("/last-applied-configuration"));
            own.for_each(|(name, field)| find(field, &format!("{path}{dot}{name}"), places));
        }
        Value::Array(items) => {
            items.iter().enumerate().for_each(|(at, item)| find(item, &format!("{path}[{at}]"), places));
        }
        Value::String(text) if in_text(text) => places.push(path.to_owned()),
        _ => {}
    }
}

pub(super) fn is_v0(object: &Value) -> bool {
    object::group_version(object).0 == "operators.coreos.com"
}

/// Warns of each extension that would be refused because an earlier one runs its package where it would.
pub(super) fn collisions(objects: &[Value]) -> Vec<String> {
    // By package, and then by watched namespace, where "" is all of them.
    let mut watchers: BTreeMap<&str, BTreeMap<&str, &str>> = BTreeMap::new();
    let mut warnings = Vec::new();
    for extension in objects.iter().filter(|it| it["apiVersion"] == api::VERSION && it["kind"] == "ClusterExtension") {
        let [name, package, one] =
            ["/metadata/name", "/spec/source/catalog/packageName", "/spec/config/inline/watchNamespace"]
                .map(|pointer| object::text(extension, pointer));
        let several = object::items(extension, "/spec/config/inline/watchNamespaces");
        let watched: Vec<&str> =
            if several.is_empty() { vec![one] } else { several.iter().filter_map(Value::as_str).collect() };
        let earlier = watchers.entry(package).or_default();
        let rival = watched.iter().find_map(|namespace| match *namespace {
            "" => earlier.values().next(),
            namespace => earlier.get(namespace).or(earlier.get("")),
        });
        warnings.extend(rival.map(|rival| {
            format!(
                "ClusterExtension {name} would collide with ClusterExtension {rival}: both install package {package}; \
                 keep one, or give each its own spec.config.inline.watchNamespace"
            )
        }));
        watched.into_iter().for_each(|namespace| _ = earlier.entry(namespace).or_insert(name));
    }
    warnings
}
