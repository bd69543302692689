//! The values in a config that may be secrets: those of variables, and those that patches write. Their names and paths
//! may be shown in a status, an Event, a log or a diff. They themselves may not.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::decide::base::limits::Limits;
use crate::decide::base::{document, object};

/// Stands for a value that is not shown.
pub const MASK: &str = "(masked)";

/// Strings and numbers, as text.
#[derive(Debug, Default)]
pub struct PrivateValues(BTreeSet<String>);

impl PrivateValues {
    /// `configs` are values of `spec.config.inline`, valid or not.
    pub fn of<'a>(configs: impl IntoIterator<Item = &'a Value>) -> Self {
        let mut values = Self::default();
        for config in configs {
            values.add_variables(config);
            for entry in object::items(config, "/patches") {
                values.add_patch(&entry["patch"]);
            }
        }
        values
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Variables are looked for everywhere, since a misplaced one is quoted in its error.
    fn add_variables(&mut self, value: &Value) {
        for (name, field) in value.as_object().into_iter().flatten() {
            match name.as_str() {
                "env" | "value" => self.add_all(field),
                _ => self.add_variables(field),
            }
        }
        object::items(value, "").iter().for_each(|item| self.add_variables(item));
    }

    fn add_patch(&mut self, patch: &Value) {
        let documents = match patch {
            // The error of a patch that does not parse has a line, and none of its text.
            Value::String(text) => document::parse(text.as_bytes(), &Limits::DEFAULT).unwrap_or_default(),
            other => vec![other.clone()],
        };
        for mut document in documents {
            if let Value::Array(operations) = &document {
                operations.iter().for_each(|operation| self.add_all(&operation["value"]));
            } else {
                for (parent, field) in
                    [("", "apiVersion"), ("", "kind"), ("/metadata", "name"), ("/metadata", "namespace")]
                {
                    object::remove(&mut document, parent, field);
                }
                self.add_all(&document);
            }
        }
    }

    fn add_all(&mut self, value: &Value) {
        match value {
            Value::Object(fields) => fields.values().for_each(|field| self.add_all(field)),
            Value::Array(items) => {
                for item in items {
                    // An item's name only says which one is meant, and `valueFrom` only names another object.
                    let fields = item.as_object().into_iter().flatten();
                    fields
                        .filter(|(key, _)| *key != "name" && *key != "valueFrom")
                        .for_each(|(_, it)| self.add_all(it));
                    if !item.is_object() {
                        self.add_all(item);
                    }
                }
            }
            scalar => self.0.extend(as_text(scalar).filter(|text| !text.is_empty())),
        }
    }

    /// `value` with each of these values masked, and with the value of each variable, whoever has set it.
    pub fn mask(&self, value: &mut Value) {
        match value {
            Value::Object(fields) => {
                for (name, field) in fields {
                    if name == "env" {
                        mask_variables(field);
                    }
                    self.mask(field);
                }
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.mask(item)),
            _ if as_text(value).is_some_and(|text| self.0.contains(&text)) => *value = MASK.into(),
            _ => {}
        }
    }

    /// A message without these values, where it quotes one as the API server, the kubelet or a parser does.
    pub fn mask_quoted(&self, message: &str) -> String {
        let mut message = message.to_owned();
        for value in &self.0 {
            for quoted in [Value::from(value.as_str()).to_string(), format!("{value:?}"), format!("`{value}`")] {
                if message.contains(&quoted) {
                    message = message.replace(&quoted, MASK);
                }
            }
            message = message.replace(&format!("value: {value}:"), &format!("value: {MASK}:"));
        }
        message
    }
}

/// Masks the values in a container's `env`.
pub fn mask_variables(env: &mut Value) {
    let values = env.as_array_mut().into_iter().flatten().filter_map(|variable| variable.get_mut("value"));
    values.for_each(|value| *value = MASK.into());
}

fn as_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn values_are_private_and_names_and_paths_are_not() {
        let config = json!({
            "watchNamespace": "ops",
            "deploymentConfig": {"env": [{"name": "PROXY", "value": "a\"1"}, {"name": "B", "valueFrom": {"secretKeyRef": {"name": "s"}}}]},
            "patches": [
                {"target": {"kind": "Secret"}, "patch": "[{op: add, path: /stringData/pin, value: 1234}]"},
                {"patch": "{kind: Deployment, metadata: {name: db}, spec: {containers: [{name: c, args: [--key=b2]}]}}"},
            ],
        });
        let private = PrivateValues::of([&config]);
        assert_eq!(Vec::from_iter(&private.0), ["--key=b2", "1234", "a\"1"]);
        assert_eq!(
            private.mask_quoted(r#""db": env[0]: Invalid value: "a\"1": integer `1234`; Invalid value: 1234: no"#),
            r#""db": env[0]: Invalid value: (masked): integer (masked); Invalid value: (masked): no"#
        );
    }
}
