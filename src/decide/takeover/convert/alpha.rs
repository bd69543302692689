//! OLM v1 before its release. `v1alpha1` changed shape several times under one name, so each field has several places.

use serde_json::{Value, json};

use super::draft::Draft;
use super::outcome::{Converted, Error};

const ENFORCEMENT: [&str; 4] = ["install", "preflight", "crdUpgradeSafety", "enforcement"];

pub(super) fn extension(old: &Value, namespace: Option<&str>) -> Result<Converted<Value>, Error> {
    let mut draft = Draft::of(old);
    if let Some(namespace) = namespace {
        draft.set(&["namespace"], namespace);
    }
    draft.carry(&["/installNamespace", "/install/namespace", "/namespace"], &["namespace"]);
    draft.carry(&["/serviceAccount/name", "/install/serviceAccount/name"], &["serviceAccount", "name"]);
    draft.take(&["/source/sourceType"]);
    draft.carry(&["/packageName", "/source/catalog/packageName"], &["source", "catalog", "packageName"]);
    draft.carry(&["/version", "/source/catalog/version"], &["source", "catalog", "version"]);
    draft.carry(&["/source/catalog/channels"], &["source", "catalog", "channels"]);
    if let Some(channel) = draft.take(&["/channel", "/source/catalog/channel"]) {
        draft.set(&["source", "catalog", "channels"], json!([channel]));
    }
    if let Some(selector) = draft.take(&["/catalogSelector", "/source/catalog/selector"]).filter(|it| *it != json!({}))
    {
        draft.set(&["source", "catalog", "selector"], selector);
    }
    if let Some(policy) = draft.take(&["/upgradeConstraintPolicy", "/source/catalog/upgradeConstraintPolicy"]) {
        let policy = renamed(policy, [("Enforce", "CatalogProvided"), ("Ignore", "SelfCertified")]);
        draft.set(&["source", "catalog", "upgradeConstraintPolicy"], policy);
    }
    for safety in ["/preflight/crdUpgradeSafety", "/install/preflight/crdUpgradeSafety"] {
        match draft.take(&[&format!("{safety}/disabled")]) {
            None => {}
            Some(Value::Bool(true)) => draft.set(&ENFORCEMENT, "None"),
            Some(other) => return Err(draft.fail(format!("crdUpgradeSafety.disabled is {other}; write true or false"))),
        }
        if let Some(policy) = draft.take(&[&format!("{safety}/policy"), &format!("{safety}/enforcement")]) {
            draft.set(&ENFORCEMENT, renamed(policy, [("Enabled", "Strict"), ("Disabled", "None")]));
        }
    }
    let watched = draft.take(&["/watchNamespaces"]);
    draft.watch("spec.watchNamespaces", watched)?;
    draft.extension()
}

pub(super) fn catalog(old: &Value) -> Result<Converted<Value>, Error> {
    let mut draft = Draft::of(old);
    draft.take(&["/source/type"]);
    if let Some(mode) = draft.take(&["/availability", "/availabilityMode"]) {
        draft.set(&["availabilityMode"], renamed(mode, [("Enabled", "Available"), ("Disabled", "Unavailable")]));
    }
    if draft.take(&["/source/image/pullSecret"]).is_some() {
        draft.warn("spec.source.image.pullSecret has no equal; give the controller --global-pull-secret");
    }
    if draft.take(&["/source/image/insecureSkipTLSVerify"]).is_some() {
        draft.warn("spec.source.image.insecureSkipTLSVerify has no equal; give the controller --pull-cas-dir");
    }
    let image = draft.take(&["/source/image/ref"]);
    let minutes: Option<Value> = draft.take(&["/source/image/pollIntervalMinutes"]).map(|it| format!("{it}m").into());
    let interval = draft.take(&["/source/image/pollInterval"]).or(minutes);
    draft.catalog(image, interval)
}

fn renamed(value: Value, names: [(&str, &str); 2]) -> Value {
    names.into_iter().find(|(old, _)| value == *old).map_or(value, |(_, new)| new.into())
}
