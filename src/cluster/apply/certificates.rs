//! The certificates of an extension's webhook Services, and the places that must agree with them.
//!
//! Each is in three: its Secret, the `caBundle` of every client config that names the Service, and an annotation on
//! the pod template. Renewal changes them in that order and nothing else, so it also runs while an extension is paused.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use k8s_openapi::ByteString;
use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::send::{ca_at, client_configs, outline, update};
use super::{Applier, Error};
use crate::cluster;
use crate::cluster::keys;
use crate::decide::api::marks;
use crate::decide::base::object::{self, DEPLOYMENT, ObjectKey};
use crate::decide::bundle::certs::{self, Material};
use crate::decide::bundle::desired::{Desired, Manifest};
use crate::decide::bundle::{CA_INJECTORS, WebhookService};
use crate::decide::fleet::ownership;

const POD_ANNOTATION: [&str; 5] = ["spec", "template", "metadata", "annotations", marks::CERTIFICATE];

/// One for each of a release's webhook Services.
pub struct Certificates(Vec<Certificate>);

struct Certificate {
    service: WebhookService,
    material: Material,
    /// Of its Secret, if that holds this material.
    uid: Option<String>,
}

#[derive(Deserialize)]
struct Secret {
    metadata: kube::core::ObjectMeta,
    #[serde(default)]
    data: BTreeMap<String, ByteString>,
}

impl Certificates {
    /// When the first of them expires, and when the first is to be renewed.
    pub fn due(&self) -> Option<(Timestamp, Timestamp)> {
        self.0.iter().map(|certificate| (certificate.material.expires(), certificate.material.renews())).min()
    }

    pub fn secrets(&self, namespace: &str) -> Vec<ObjectKey> {
        self.0.iter().map(|certificate| secret(&certificate.service, namespace)).collect()
    }
}

impl Certificate {
    fn fingerprint(&self) -> String {
        object::digest(&self.material.serving.certificate)
    }

    fn ca_bundle(&self) -> String {
        BASE64_STANDARD.encode(&self.material.trusted)
    }

    fn inject(&self, desired: &mut Desired) {
        let (secret, deployment) =
            (secret(&self.service, &desired.namespace), deployment(&self.service, &desired.namespace));
        for Manifest { key, object, .. } in &mut desired.manifests {
            if *key == secret {
                object::set(object, &["data"], json!(self.material.data()));
            } else if *key == deployment {
                object::set(object, &POD_ANNOTATION, self.fingerprint());
            }
            for at in clients(&self.service, object, &desired.namespace) {
                object
                    .pointer_mut(&at)
                    .into_iter()
                    .for_each(|config| object::set(config, &["caBundle"], self.ca_bundle()));
            }
        }
    }
}

fn secret(service: &WebhookService, namespace: &str) -> ObjectKey {
    ObjectKey::new("", "Secret", namespace, &service.secret)
}

fn deployment(service: &WebhookService, namespace: &str) -> ObjectKey {
    ObjectKey::new("apps", DEPLOYMENT, namespace, &service.deployment)
}

/// The JSON pointers of the object's client configs that name the Service.
fn clients(service: &WebhookService, object: &Value, namespace: &str) -> Vec<String> {
    let named = json!({"service": {"namespace": namespace, "name": service.service}});
    client_configs(object)
        .filter(|at| object.pointer(at).is_some_and(|config| object::contains(config, &named)))
        .collect()
}

/// The objects that carry a certificate whose Secret `waits`. They wait with it, or they would name one that it lacks.
pub(super) fn bound_to(desired: &Desired, waits: impl Fn(&ObjectKey) -> bool) -> Vec<ObjectKey> {
    let namespace: &str = &desired.namespace;
    let mut bound: Vec<ObjectKey> = Vec::new();
    for service in desired.services.iter().filter(|service| waits(&secret(service, namespace))) {
        let callers = desired.manifests.iter().filter(|it| !clients(service, &it.object, namespace).is_empty());
        bound.extend(callers.map(|manifest| manifest.key.clone()).chain([deployment(service, namespace)]));
    }
    bound
}

/// Reads or issues each certificate, renews those that are due, and puts them into the manifests.
pub async fn keep_current(applier: &Applier<'_>, desired: &mut Desired, now: Timestamp) -> Result<Certificates, Error> {
    let namespace = desired.namespace.clone();
    let mut certificates: Vec<Certificate> = Vec::new();
    for service in desired.services.clone() {
        let stored: Option<Secret> = applier.reader.get(&secret(&service, &namespace)).await?;
        let ours = stored.filter(|secret| ownership::extension(&secret.metadata) == Some(applier.owner.extension));
        let mut certificate = match ours.and_then(|secret| Some((Material::read(&secret.data)?, secret.metadata.uid))) {
            Some((material, uid)) => Certificate { service, material, uid },
            None => Certificate { material: keys::issue(&service.service, &namespace, now)?, service, uid: None },
        };
        if let Some(staged) = keys::staged_if_due(&certificate.material, &certificate.service.service, &namespace, now)?
        {
            store(applier, &mut certificate, staged, desired).await?;
        }
        if let Some(swapped) = certificate.material.swapped() {
            trust(applier, &certificate, desired).await?;
            store(applier, &mut certificate, swapped, desired).await?;
            tracing::info!(
                extension = applier.owner.extension,
                service = certificate.service.service,
                "renewed a certificate"
            );
        }
        certificate.inject(desired);
        certificates.push(certificate);
    }
    Ok(Certificates(certificates))
}

/// Has clients trust, and pods serve, the certificates that are in their Secrets. Those that were issued just now
/// are only there if their Secret `was_applied`.
pub async fn distribute(
    applier: &Applier<'_>,
    certificates: &Certificates,
    desired: &Desired,
    was_applied: impl Fn(&ObjectKey) -> bool,
) -> Result<(), Error> {
    for certificate in &certificates.0 {
        if certificate.uid.is_none() && !was_applied(&secret(&certificate.service, &desired.namespace)) {
            continue;
        }
        trust(applier, certificate, desired).await?;
        let mut restart = Value::Null;
        object::set(&mut restart, &POD_ANNOTATION, certificate.fingerprint());
        let key = deployment(&certificate.service, &desired.namespace);
        if let Some(live) = own_outline(applier, &key).await?.filter(|live| !object::contains(live, &restart)) {
            object::set(&mut restart, &["metadata", "uid"], live["metadata"]["uid"].clone());
            applier.writer.patch::<IgnoredAny>(&key, &restart).await?;
        }
    }
    Ok(())
}

async fn store(
    applier: &Applier<'_>,
    certificate: &mut Certificate,
    material: Material,
    desired: &mut Desired,
) -> Result<(), Error> {
    certificate.material = material;
    certificate.inject(desired);
    let key = secret(&certificate.service, &desired.namespace);
    if let (Some(secret), Some(uid)) =
        (desired.manifests.iter_mut().find(|manifest| manifest.key == key), &certificate.uid)
    {
        update(applier, secret, uid).await?;
    }
    Ok(())
}

async fn trust(applier: &Applier<'_>, certificate: &Certificate, desired: &Desired) -> Result<(), cluster::Error> {
    let (namespace, trusted): (&str, &[u8]) = (&desired.namespace, &certificate.material.trusted);
    for Manifest { key, object, .. } in &desired.manifests {
        if clients(&certificate.service, object, namespace).is_empty() {
            continue;
        }
        let Some(live) = own_outline(applier, key).await? else { continue };
        let outdated = |at: &String| ca_at(&live, at) != trusted && certs::may_replace(&ca_at(&live, at), trusted);
        let add = |at: String| json!({"op": "add", "path": at + "/caBundle", "value": certificate.ca_bundle()});
        let mut patch: Vec<Value> =
            clients(&certificate.service, &live, namespace).into_iter().filter(outdated).map(add).collect();
        // An earlier release of ratline applied these along with the bundle's CRD.
        let injectors = CA_INJECTORS
            .iter()
            .filter(|name| object["metadata"]["annotations"][name].is_null() && super::send::has_applied(&live, name));
        patch.extend(
            injectors.map(
                |name| json!({"op": "remove", "path": format!("/metadata/annotations/{}", name.replace('/', "~1"))}),
            ),
        );
        if !patch.is_empty() {
            patch.push(json!({"op": "replace", "path": "/metadata/resourceVersion", "value": live["metadata"]["resourceVersion"]}));
            applier.writer.terse().patch::<IgnoredAny>(key, &Value::Array(patch)).await?;
        }
    }
    Ok(())
}

async fn own_outline(applier: &Applier<'_>, key: &ObjectKey) -> Result<Option<Value>, cluster::Error> {
    let ours = |live: &Value| live["metadata"]["labels"][marks::OWNER_NAME] == applier.owner.extension;
    Ok(outline(applier, key).await?.filter(ours))
}
