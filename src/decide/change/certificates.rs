//! The certificates of an extension's webhook Services, and the places that must agree with them.
//!
//! Each is in three: its Secret, the `caBundle` of every client config that names the Service, and an annotation on
//! the pod template. They are changed in that order and nothing else is, so renewal also runs while paused.

use std::collections::BTreeSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::facts::{Facts, Halt, gather, metadata_of};
use super::goal::{Certificate, Context};
use super::set::{Action, Change, ChangeSet, Effect, Op, Write};
use crate::decide::api::marks;
use crate::decide::base::object::{self, ObjectKey};
use crate::decide::bundle::desired::{Desired, Manifest};
use crate::decide::bundle::{CA_INJECTORS, WebhookService, certs};
use crate::decide::fleet::ownership;

const POD_ANNOTATION: [&str; 5] = ["spec", "template", "metadata", "annotations", marks::CERTIFICATE];

/// The JSON pointers at which a webhook configuration or a CRD may have a client config.
pub(super) fn client_configs(object: &Value) -> impl Iterator<Item = String> + use<> {
    let admission = (0..object::items(object, "/webhooks").len()).map(|at| format!("/webhooks/{at}/clientConfig"));
    admission.chain(["/spec/conversion/webhook/clientConfig".to_owned()])
}

/// A bundle that is not base64 is nobody's CA, and counts as none.
pub(super) fn ca_at(object: &Value, client_config: &str) -> Vec<u8> {
    BASE64_STANDARD.decode(object::text(object, &format!("{client_config}/caBundle"))).unwrap_or_default()
}

/// Those of the object's client configs that name the Service.
fn clients(service: &WebhookService, object: &Value, namespace: &str) -> Vec<String> {
    let named = json!({"service": {"namespace": namespace, "name": service.service}});
    client_configs(object).filter(|at| object.pointer(at).is_some_and(|it| object::contains(it, &named))).collect()
}

fn fingerprint(certificate: &Certificate) -> String {
    object::digest(&certificate.material.serving.certificate)
}

/// Puts a certificate into the manifests that carry it.
pub fn inject_certificate(certificate: &Certificate, desired: &mut Desired) {
    let Certificate { service, material, .. } = certificate;
    for Manifest { key, object, .. } in &mut desired.manifests {
        if *key == service.secret_in(&desired.namespace) {
            object::set(object, &["data"], json!(material.data()));
        } else if *key == service.deployment_in(&desired.namespace) {
            object::set(object, &POD_ANNOTATION, fingerprint(certificate));
        }
        for at in clients(service, object, &desired.namespace) {
            if let Some(config) = object.pointer_mut(&at) {
                object::set(config, &["caBundle"], BASE64_STANDARD.encode(&material.trusted));
            }
        }
    }
}

/// Whether the object carries a certificate whose Secret `waits`. It waits too, or it would name one that is not there.
pub(super) fn waits_with_secret(manifest: &Manifest, desired: &Desired, waits: &BTreeSet<ObjectKey>) -> bool {
    let namespace = &desired.namespace;
    desired.services.iter().filter(|service| waits.contains(&service.secret_in(namespace))).any(|service| {
        manifest.key == service.deployment_in(namespace) || !clients(service, &manifest.object, namespace).is_empty()
    })
}

/// Takes our CA out of the body wherever the live object has someone else's.
pub(super) fn spare_foreign_cas(body: &mut Value, live: &Value) {
    for at in client_configs(body) {
        let ours = ca_at(body, &at);
        if !ours.is_empty() && client_configs(live).any(|theirs| !certs::may_replace(&ca_at(live, &theirs), &ours)) {
            object::remove(body, &at, "caBundle");
        }
    }
}

/// Whether a field of this name is among those that our last apply still holds.
pub(super) fn has_applied(live: &Value, field: &str) -> bool {
    let metadata = metadata_of(live);
    let fields = ownership::applied_fields(&metadata).and_then(|entry| entry.fields_v1.as_ref());
    fields.is_some_and(|fields| fields.0.to_string().contains(&format!("\"f:{field}\"")))
}

pub(super) fn changes(
    desired: &Desired,
    certificates: &[Certificate],
    just_applied: &BTreeSet<ObjectKey>,
    context: &Context,
    facts: &Facts,
) -> Result<ChangeSet, Halt> {
    let own = |key: &ObjectKey| {
        let live = if just_applied.contains(key) { None } else { facts.object(key)? };
        Ok::<_, Halt>(live.filter(|live| live["metadata"]["labels"][marks::OWNER_NAME] == context.owner.extension))
    };
    let update = |write: Write| Change::new(Action::Update, &write.key, Effect::Done).writing([write]);
    let mut set = ChangeSet::default();
    for certificate @ Certificate { service, uid, is_unstored, .. } in certificates {
        let secret = service.secret_in(&desired.namespace);
        // One that was issued just now is only there if its Secret has been applied.
        if uid.is_none() && !just_applied.contains(&secret) {
            continue;
        }
        if *is_unstored && let Some(mut body) = desired.get(&secret).cloned() {
            object::set(&mut body.object, &["metadata", "uid"], uid.clone());
            set.then(vec![update(Write::new(&secret, Op::Apply(body)))]);
        }
        let callers =
            desired.manifests.iter().filter(|it| !clients(service, &it.object, &desired.namespace).is_empty());
        let trusts =
            callers.map(|it| Ok(own(&it.key)?.and_then(|live| trust(certificate, it, live, &desired.namespace))));
        set.then(gather(trusts)?.into_iter().flatten().map(update).collect());

        let server = service.deployment_in(&desired.namespace);
        let mut restart = Value::Null;
        object::set(&mut restart, &POD_ANNOTATION, fingerprint(certificate));
        if let Some(live) = own(&server)?.filter(|live| !object::contains(live, &restart)) {
            object::set(&mut restart, &["metadata", "uid"], live["metadata"]["uid"].clone());
            set.then(vec![update(Write::patch(&server, restart))]);
        }
    }
    Ok(set)
}

/// The write that has a live client trust the certificate, if it does not.
fn trust(certificate: &Certificate, client: &Manifest, live: &Value, namespace: &str) -> Option<Write> {
    let trusted = &certificate.material.trusted;
    let is_outdated = |at: &String| ca_at(live, at) != *trusted && certs::may_replace(&ca_at(live, at), trusted);
    let add = |at: String| json!({"op": "add", "path": at + "/caBundle", "value": BASE64_STANDARD.encode(trusted)});
    let mut patch =
        Vec::from_iter(clients(&certificate.service, live, namespace).into_iter().filter(is_outdated).map(add));
    // An earlier release of ratline applied these along with the bundle's CRD.
    let is_left_over =
        |name: &&str| client.object["metadata"]["annotations"][name].is_null() && has_applied(live, name);
    let remove =
        |name: &str| json!({"op": "remove", "path": format!("/metadata/annotations/{}", name.replace('/', "~1"))});
    patch.extend(CA_INJECTORS.into_iter().filter(is_left_over).map(remove));
    if patch.is_empty() {
        return None;
    }
    patch.push(
        json!({"op": "replace", "path": "/metadata/resourceVersion", "value": live["metadata"]["resourceVersion"]}),
    );
    Some(Write::patch(&client.key, patch.into()))
}
