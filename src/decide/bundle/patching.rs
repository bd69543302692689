//! The last stage of rendering: the admin's patches, then the bundle's own checks again on what they changed.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::config::Config;
use super::fault::{Defect, Faults};
use super::packed::Packed;
use super::webhook_service::WebhookService;
use super::{tidy, webhook_definition};
use crate::decide::api::marks;
use crate::decide::base::object::{self, CRD, DEPLOYMENT, ObjectKey, WORKLOADS};
use crate::decide::bundle::customize::{Refusal, ignore};

/// What the patches of one bundle are judged by.
pub(super) struct Rules<'a> {
    /// For messages.
    pub(super) bundle: &'a str,
    /// The names of the CRDs that no patch may delete.
    pub(super) owned: BTreeSet<&'a str>,
    pub(super) services: &'a [WebhookService],
    /// Webhooks may cover every kind, since ratline's own are exempted afterwards.
    pub(super) allows_wildcards: bool,
}

pub(super) fn apply(
    config: &Config,
    rules: &Rules,
    objects: &mut BTreeMap<ObjectKey, Value>,
    packed: &mut BTreeMap<ObjectKey, Packed>,
) -> Result<(), Faults> {
    if config.patches.0.is_empty() && config.ignore.is_empty() {
        return Ok(());
    }
    // A patch or an ignored field may lie in a schema.
    for (key, versions) in std::mem::take(packed) {
        objects.entry(key).and_modify(|crd| versions.put_back(crd));
    }
    let refuse =
        |Refusal { index, cause }| Faults::one("", Defect::Patch { index, bundle: rules.bundle.to_owned(), cause });
    let secrets = objects.iter().filter(|(key, _)| key.kind == "Secret");
    let unpatched: BTreeMap<ObjectKey, Value> =
        secrets.map(|(key, secret)| (key.clone(), secret["data"].clone())).collect();
    for (key, index) in config.patches.apply(objects).map_err(refuse)? {
        let cause = match objects.get_mut(&key) {
            Some(object) => {
                tidy::patched(object, &key.kind);
                if let Some(data) = unpatched.get(&key) {
                    note_patched_keys(object, data);
                }
                unfit(object, &key.kind, rules)
            }
            None => needed(&key, rules).map(|why| format!("it cannot be deleted, as {why}")),
        };
        if let Some(cause) = cause {
            return Err(refuse(Refusal { index, cause: format!("{key}: {cause}") }));
        }
    }
    for (key, object) in objects {
        ignore::annotate(&config.ignore, object);
        packed.extend(Packed::take(object).map(|versions| (key.clone(), versions)));
    }
    Ok(())
}

/// A value that the spec sets wins over one that someone has filled in, so the Secret says which those are.
fn note_patched_keys(secret: &mut Value, before: &Value) {
    let changed = secret["data"].as_object().into_iter().flatten().filter(|(key, value)| before[key] != **value);
    let keys = Vec::from_iter(changed.map(|(key, _)| key.as_str())).join(",");
    if !keys.is_empty() {
        object::set(secret, &["metadata", "annotations", marks::PATCHED_KEYS], keys);
    }
}

/// Why a bundle that came with this object would be refused.
fn unfit(object: &Value, kind: &str, rules: &Rules) -> Option<String> {
    match kind {
        _ if WORKLOADS.contains(&kind) => {
            let containers = object::items(object, "/spec/template/spec/containers");
            match containers.iter().find(|container| container["image"].is_null()) {
                Some(new) => {
                    Some(format!("container {} would have no image; correct its name, or give one", new["name"]))
                }
                None => containers.is_empty().then(|| "it would have no containers".to_owned()),
            }
        }
        CRD => (object["spec"]["preserveUnknownFields"] == true
            && object["spec"]["conversion"]["strategy"] == "Webhook")
            .then(|| "spec.preserveUnknownFields must be false beside a conversion webhook".to_owned()),
        _ if rules.allows_wildcards => None,
        _ => object::items(object, "/webhooks")
            .iter()
            .flat_map(webhook_definition::forbidden)
            .next()
            .map(|what| format!("it would have a forbidden rule on {what}, which could lock out its own removal")),
    }
}

/// Why the rest of the bundle cannot do without this object.
fn needed(key: &ObjectKey, Rules { owned, services, .. }: &Rules) -> Option<&'static str> {
    let serves = |name: fn(&WebhookService) -> &String| services.iter().any(|service| *name(service) == key.name);
    match key.kind.as_str() {
        CRD if owned.contains(key.name.as_str()) => Some("the bundle owns it"),
        DEPLOYMENT if serves(|it| &it.deployment) => Some("it serves the bundle's webhooks"),
        "Service" if serves(|it| &it.service) => Some("it leads to the bundle's webhooks"),
        _ => None,
    }
}
