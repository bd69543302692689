//! OLM v0: a Subscription with its OperatorGroup, and a CatalogSource.

use serde_json::{Value, json};

use super::draft::{self, Draft};
use super::outcome::{Converted, Error};
use crate::decide::api::marks::CATALOG_NAME;
use crate::decide::base::object;
use crate::decide::base::version::Version;
use crate::decide::bundle::DEPLOYMENT_CONFIG;

/// The ClusterExtension for a Subscription, given the OperatorGroup of its namespace. It has the Subscription's name,
/// and selects the ClusterCatalog that has its CatalogSource's name.
pub fn subscription(subscription: &Value, group: Option<&Value>) -> Result<Converted<Value>, Error> {
    let mut draft = Draft::of(subscription);
    match object::text(subscription, "/metadata/namespace") {
        "" => {}
        namespace => draft.set(&["namespace"], namespace),
    }
    draft.carry(&["/name"], &["source", "catalog", "packageName"]);
    draft.carry(&["/source"], &["source", "catalog", "selector", "matchLabels", CATALOG_NAME]);
    draft.take(&["/sourceNamespace"]);
    match draft.take(&["/channel"]) {
        Some(channel) => draft.set(&["source", "catalog", "channels"], json!([channel])),
        None => draft.warn("with no channel, upgrades keep to the default one, but a first install picks from all; to prevent that, set spec.source.catalog.channels"),
    }
    approval(&mut draft)?;
    for field in DEPLOYMENT_CONFIG {
        draft.carry(&[&format!("/config/{field}")], &["config", "inline", "deploymentConfig", field]);
    }
    match group {
        Some(group) => operator_group(&mut draft, group)?,
        None => draft.warn("no OperatorGroup was found for it: the operator will watch all namespaces if it can"),
    }
    draft.extension()
}

/// Manual approval with a starting version is how OLM v0's users pin one. A first install needs no approval, so here
/// that takes a pin too. Once the Subscription has installed something, that is the approved version.
fn approval(draft: &mut Draft<'_>) -> Result<(), Error> {
    let installed = draft.source.pointer("/status/installedCSV");
    let written = draft.take(&["/startingCSV"]);
    let starting = if installed.is_none() { written } else { None };
    let approval: Value = draft.take(&["/installPlanApproval"]).unwrap_or("Automatic".into());
    let version = match approval.as_str() {
        Some("Automatic") => None,
        Some("Manual") => {
            draft.set(&["upgrade", "approval"], "Manual");
            installed.or(starting.as_ref()).and_then(Value::as_str).and_then(version_in).map(|it| it.to_string())
        }
        _ => return Err(draft.fail(format!("spec.installPlanApproval is {approval}; write Automatic or Manual"))),
    };
    if let Some(version) = &version {
        draft.set(&["upgrade", "approvedVersion"], version.as_str());
    }
    match (starting, version) {
        (None, _) => {}
        (Some(_), None) => draft.warn("spec.startingCSV has no equal: a first install picks the highest version"),
        (Some(_), Some(version)) => {
            draft.warn("spec.startingCSV became a pin; to upgrade, raise both version and approvedVersion");
            draft.set(&["source", "catalog", "version"], version);
        }
    }
    Ok(())
}

/// The version in a name such as `etcd.v0.9.4`.
fn version_in(csv: &str) -> Option<Version> {
    csv.match_indices(['.', '-']).find_map(|(at, _)| csv.get(at + 1..)?.trim_start_matches('v').parse().ok())
}

fn operator_group(draft: &mut Draft<'_>, group: &Value) -> Result<(), Error> {
    let mut own = Draft::of(group);
    let (targets, selector) = (own.take(&["/targetNamespaces"]), own.take(&["/selector"]));
    if targets.is_none() && selector.is_some_and(|selector| !selects_all(&selector)) {
        return Err(draft.fail(
            "its OperatorGroup has a spec.selector, which has no equal, and the operator would watch all namespaces; \
             list the namespaces in the OperatorGroup's spec.targetNamespaces, as its status.namespaces has them",
        ));
    }
    draft.watch("its OperatorGroup's spec.targetNamespaces", targets)?;
    if let Some(account) = own.take(&["/serviceAccountName"]) {
        draft.set(&["serviceAccount", "name"], account);
    }
    let strategy = own.take(&["/upgradeStrategy"]);
    if strategy.is_some_and(|it| [&it, &it["name"]].contains(&&json!("TechPreviewUnsafeFailForward"))) {
        draft.set(&["upgrade", "onFailure"], "Continue");
    }
    for field in draft::leaves("spec", &own.old) {
        draft.warn(&format!("no equal, so left out: its OperatorGroup's {field}"));
    }
    Ok(())
}

fn selects_all(selector: &Value) -> bool {
    let is_empty = |terms: &Value| [Value::Null, json!({}), json!([])].contains(terms);
    selector.as_object().is_some_and(|parts| parts.values().all(is_empty))
}

pub(super) fn catalog_source(source: &Value) -> Result<Converted<Value>, Error> {
    let mut draft = Draft::of(source);
    draft.take(&["/sourceType"]);
    if draft.take(&["/secrets"]).is_some() {
        draft.warn("spec.secrets has no equal; give the controller --global-pull-secret");
    }
    let image = draft.take(&["/image"]);
    let interval = draft.take(&["/updateStrategy/registryPoll/interval"]);
    draft.catalog(image, interval)
}
