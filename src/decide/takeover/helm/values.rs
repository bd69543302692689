//! Which of a release's values have an equal in an extension's config.
//!
//! A value means only what its chart makes of it. So one is carried over only if it has a name that charts use by
//! convention, and the chart's Deployments show that it was used that way.

use serde_json::{Value, json};

use super::release::Release;
use crate::decide::base::object::{self, DEPLOYMENT};
use crate::decide::bundle::Config;

/// Each value's name, which is also that in `deploymentConfig`, and where it goes in a pod's spec.
const CONVENTIONS: [(&str, &str); 4] = [
    ("affinity", "/affinity"),
    ("nodeSelector", "/nodeSelector"),
    ("resources", "/containers/0/resources"),
    ("tolerations", "/tolerations"),
];

#[derive(Debug, Default, PartialEq)]
pub struct Values {
    /// `spec.config.inline`, or null.
    pub config: Value,
    /// The paths of the values that have no equal. What they hold may be secret, so it is not kept.
    pub lost: Vec<String>,
}

impl Values {
    /// `given` is the config that the user wrote for the extension, or null. What it sets stays as it is.
    pub fn carry(release: &Release, given: Value) -> Self {
        let deployments = Vec::from_iter(release.objects.iter().filter(|object| object["kind"] == DEPLOYMENT));
        let mut values = Self { config: given, lost: Vec::new() };
        for (name, value) in release.values.as_object().into_iter().flatten() {
            let place =
                CONVENTIONS.iter().find(|(known, _)| known == name).map(|(_, at)| format!("/spec/template/spec{at}"));
            let is_used = place.is_some_and(|at| deployments.iter().any(|it| it.pointer(&at) == Some(value)));
            let is_valid = || Config::parse(Some(&json!({"deploymentConfig": {name: value}}))).is_ok();
            if is_used && is_valid() && values.config["deploymentConfig"][name].is_null() {
                object::set(&mut values.config, &["deploymentConfig", name], value.clone());
            } else {
                leaves(name.clone(), value, &mut values.lost);
            }
        }
        values
    }
}

/// `false` and `null` count too, since they override a default.
fn leaves(path: String, value: &Value, into: &mut Vec<String>) {
    match value {
        Value::Object(fields) => fields.iter().for_each(|(name, field)| leaves(format!("{path}.{name}"), field, into)),
        _ => into.push(path),
    }
}
