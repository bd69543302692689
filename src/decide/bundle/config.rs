//! `spec.config.inline`, checked strictly: a misspelled field in it must not pass for a setting that took effect.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use k8s_openapi::api::core::v1::{
    Affinity, EnvFromSource, EnvVar, ResourceRequirements, Toleration, Volume, VolumeMount,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{hints, tidy};
use crate::decide::base::names::is_label;
use crate::decide::base::text;
use crate::decide::bundle::customize::{Ignore, Patches};

const FIELDS: [&str; 6] =
    ["watchNamespace", "watchNamespaces", "deploymentConfig", "patches", "ignore", "operatorCondition"];
/// Fields that Kubernetes gained after the oldest version we support, whose types we check against.
const NEWER_FIELDS: [&str; 2] = ["fileKeyRef", "podCertificate"];
/// Each watched namespace gets a copy of every Role, and an entry in the record for it.
const MAX_WATCHED: usize = 200;
/// Of `patches`, and of `ignore`. Each entry is tried on every object.
const MAX_ENTRIES: usize = 200;
/// Far more than any setting needs, and less than the depth at which a resource is [cut off](crate::decide::base::document::shallow).
const MAX_DEPTH: usize = 64;
const QUANTITY_SUFFIXES: [&str; 15] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei", "n", "u", "m", "k", "M", "G", "T", "P", "E"];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Config {
    /// "" asks for all namespaces. Those of `watchNamespaces` are sorted and joined with commas.
    pub watch_namespace: Option<String>,
    pub operator_condition: bool,
    /// `deploymentConfig`, or null.
    pub(super) deployment: Value,
    pub patches: Patches,
    pub(super) ignore: Vec<Ignore>,
}

/// Everything that is wrong with a configuration, in OLM v1's words where it has them.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct ConfigError(Vec<String>);

impl ConfigError {
    pub(super) fn one(problem: String) -> Self {
        Self(vec![problem])
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lead = if self.0.len() > 1 { "multiple errors found:\n  - " } else { "" };
        let problems = self.0.iter().map(|problem| text::printable(&text::shorten(problem, 1000)));
        let problems = text::list(problems, "\n  - ", 20);
        write!(f, "invalid ClusterExtension configuration: {lead}{problems}")
    }
}

impl Config {
    pub fn parse(inline: Option<&Value>) -> Result<Self, ConfigError> {
        if inline.is_some_and(|inline| is_deeper(inline, MAX_DEPTH)) {
            return Err(ConfigError::one(format!(
                "spec.config.inline is nested more than {MAX_DEPTH} deep; correct it"
            )));
        }
        let mut config = Self::default();
        let mut check = Check { problems: Vec::new() };
        for (field, value) in check.fields("spec.config.inline", inline.unwrap_or(&Value::Null)) {
            match field.as_str() {
                "watchNamespace" => config.watch_namespace = check.namespace(value),
                // Fields come in order of name, so `watchNamespace` has been read.
                "watchNamespaces" => config.watch_namespace = check.namespaces(value, config.watch_namespace.take()),
                "operatorCondition" => config.operator_condition = check.flag(field, value),
                "deploymentConfig" => config.deployment = check.deployment(value),
                "patches" => config.patches = Patches(check.entries(field, value)),
                "ignore" => config.ignore = check.entries(field, value),
                _ => check.problems.push(format!("unknown field {field:?}; use {}", FIELDS.join(", "))),
            }
        }
        if check.problems.is_empty() { Ok(config) } else { Err(ConfigError(check.problems)) }
    }
}

struct Check {
    problems: Vec<String>,
}

impl Check {
    fn fields<'a>(&mut self, path: &str, value: &'a Value) -> impl Iterator<Item = (&'a String, &'a Value)> + use<'a> {
        if !value.is_object() && !value.is_null() {
            self.problems.push(format!("invalid type for field {path:?}: expected an object"));
        }
        value.as_object().into_iter().flatten()
    }

    fn namespace(&mut self, value: &Value) -> Option<String> {
        let problem = match value {
            Value::Null => return None,
            Value::String(name) if name.is_empty() || is_label(name) => return Some(name.clone()),
            Value::String(name) if name.len() > 63 => {
                format!("field \"watchNamespace\" must have maximum length of 63 (len={})", name.len())
            }
            Value::String(name) => format!(
                "field \"watchNamespace\" must match pattern \"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$\": \
                 {name:?} is not the name of one namespace"
            ),
            other => format!("invalid type for field \"watchNamespace\": expected a string, got {other}"),
        };
        self.problems.push(problem);
        None
    }

    /// `single` is the value of `watchNamespace`.
    fn namespaces(&mut self, value: &Value, single: Option<String>) -> Option<String> {
        let names = value.as_array().map_or(&[][..], Vec::as_slice);
        let problem = match names.iter().find(|name| !name.as_str().is_some_and(is_label)) {
            _ if value.is_null() => return single,
            _ if single.is_some() => "cannot stand beside \"watchNamespace\"; keep one".to_owned(),
            _ if names.is_empty() || names.len() > MAX_WATCHED => {
                format!("must be a list of 1 to {MAX_WATCHED} namespaces")
            }
            Some(name) => format!("is invalid: {name} is not the name of a namespace"),
            None => {
                let sorted: BTreeSet<&str> = names.iter().filter_map(Value::as_str).collect();
                return Some(Vec::from_iter(sorted).join(","));
            }
        };
        self.problems.push(format!("field \"watchNamespaces\" {problem}"));
        None
    }

    fn flag(&mut self, field: &str, value: &Value) -> bool {
        self.conforms::<bool>(field, value);
        *value == true
    }

    fn entries<T: DeserializeOwned>(&mut self, field: &str, list: &Value) -> Vec<T> {
        let entries = list.as_array().map_or(&[][..], Vec::as_slice);
        if entries.len() > MAX_ENTRIES || !(list.is_array() || list.is_null()) {
            self.problems.push(format!("field {field:?} must be a list of at most {MAX_ENTRIES} entries"));
            return Vec::new();
        }
        let parse = |(index, entry): (usize, &Value)| {
            let report = |error: serde_path_to_error::Error<serde_json::Error>| {
                let path = format!("{field}[{index}].{}", error.path());
                self.problems.push(format!("{}: {}", path.trim_end_matches('.'), error.inner()));
            };
            serde_path_to_error::deserialize(entry).map_err(report).ok()
        };
        entries.iter().enumerate().filter_map(parse).collect()
    }

    fn deployment(&mut self, given: &Value) -> Value {
        let mut config = given.clone();
        // YAML reads `cpu: 0.5` as a number, which Kubernetes accepts as a quantity.
        for amounts in ["/resources/limits", "/resources/requests"] {
            tidy::strings(config.pointer_mut(amounts));
        }
        for (field, value) in self.fields("deploymentConfig", &config) {
            let path: &str = &format!("deploymentConfig.{field}");
            match field.as_str() {
                "affinity" => self.conforms::<Affinity>(path, value),
                "annotations" | "nodeSelector" => self.conforms::<BTreeMap<String, String>>(path, value),
                "env" => self.conforms::<Vec<EnvVar>>(path, value),
                "envFrom" => self.conforms::<Vec<EnvFromSource>>(path, value),
                "resources" => {
                    self.conforms::<ResourceRequirements>(path, value);
                    self.quantities(path, value);
                }
                "tolerations" => self.conforms::<Vec<Toleration>>(path, value),
                "volumeMounts" => self.conforms::<Vec<VolumeMount>>(path, value),
                "volumes" => self.conforms::<Vec<Volume>>(path, value),
                _ => self.problems.push(hints::unknown_field(field, value)),
            }
        }
        tidy::nulls(&mut config);
        config
    }

    /// Kubernetes' own type drops what it does not know and fills in what it requires, so a round trip shows both.
    fn conforms<T: DeserializeOwned + Serialize>(&mut self, path: &str, given: &Value) {
        match serde_path_to_error::deserialize::<_, Option<T>>(given) {
            Ok(typed) => self.compare(path, given, &serde_json::to_value(typed).unwrap_or_default()),
            Err(error) => {
                let path = format!("{path}.{}", error.path()).replace(".[", "[");
                self.problems.push(format!(
                    "invalid type for field {:?}: {}",
                    path.trim_end_matches('.'),
                    error.inner()
                ));
            }
        }
    }

    fn compare(&mut self, path: &str, given: &Value, kept: &Value) {
        match (given, kept) {
            (Value::Object(given), Value::Object(kept)) => {
                for (field, value) in given {
                    match kept.get(field) {
                        Some(_) if field == "name" && value == "" && path.ends_with(']') => {
                            self.problems.push(format!("field \"{path}.name\" must have minimum length of 1 (len=0)"));
                        }
                        Some(kept) => self.compare(&format!("{path}.{field}"), value, kept),
                        None if value.is_null() || NEWER_FIELDS.contains(&field.as_str()) => {}
                        None => self.problems.push(format!("unknown field {field:?} in {path}")),
                    }
                }
                // A required list that is missing is an empty one, which is how a part of an affinity is erased.
                let missing = kept
                    .iter()
                    .filter(|(field, value)| !value.is_array() && given.get(*field).is_none_or(Value::is_null));
                self.problems
                    .extend(missing.map(|(field, _)| format!("required field {field:?} is missing in {path}")));
            }
            (Value::Array(given), Value::Array(kept)) => {
                for (index, (given, kept)) in given.iter().zip(kept).enumerate() {
                    self.compare(&format!("{path}[{index}]"), given, kept);
                }
            }
            _ => {}
        }
    }

    fn quantities(&mut self, path: &str, resources: &Value) {
        for side in ["limits", "requests"] {
            for (name, amount) in resources[side].as_object().into_iter().flatten() {
                if !amount.as_str().is_some_and(is_quantity) {
                    let field = format!("{path}.{side}.{name}");
                    let expected = "must be a quantity such as 500m or 128Mi";
                    self.problems.push(format!("field {field:?} has invalid value {amount}: {expected}"));
                }
            }
        }
    }
}

fn is_deeper(value: &Value, depth: usize) -> bool {
    match value {
        Value::Object(fields) => depth == 0 || fields.values().any(|field| is_deeper(field, depth - 1)),
        Value::Array(items) => depth == 0 || items.iter().any(|item| is_deeper(item, depth - 1)),
        _ => false,
    }
}

fn is_quantity(text: &str) -> bool {
    let bare = QUANTITY_SUFFIXES.iter().find_map(|suffix| text.strip_suffix(suffix));
    !bare.is_some_and(|number| number.contains(['e', 'E']))
        && bare.unwrap_or(text).parse::<f64>().is_ok_and(|number| number.is_finite() && number >= 0.0)
}
