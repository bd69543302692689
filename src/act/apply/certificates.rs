//! The certificates of an extension's webhook Services, and the places that must agree with them.
//!
//! Each is in three: its Secret, the `caBundle` of every client config that names the Service, and an annotation on
//! the pod template. Renewal changes them in that order and nothing else, so it also runs while an extension is paused.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use k8s_openapi::ByteString;
use k8s_openapi::jiff::Timestamp;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Applier, Desired, Error, Manifest, ownership};
use crate::api::marks;
use crate::bundle::WebhookService;
use crate::certs::{self, Material};
use crate::cluster;
use crate::object::{self, DEPLOYMENT, ObjectKey};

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

/// A CRD, webhook configuration or Deployment without its bulk.
#[derive(Deserialize, Serialize)]
struct Outline {
    metadata: Value,
    #[serde(default)]
    webhooks: Value,
    spec: Option<OutlineSpec>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct OutlineSpec {
    conversion: Value,
    template: Value,
}

impl Certificates {
    /// When the first of them expires, and when the first is to be renewed.
    pub fn due(&self) -> Option<(Timestamp, Timestamp)> {
        self.0.iter().map(|certificate| (certificate.material.expires(), certificate.material.renews())).min()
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

pub(crate) fn client_configs(object: &Value) -> impl Iterator<Item = String> + use<> {
    let admission = (0..object::items(object, "/webhooks").len()).map(|at| format!("/webhooks/{at}/clientConfig"));
    admission.chain(["/spec/conversion/webhook/clientConfig".to_owned()])
}

fn ca_at(object: &Value, client_config: &str) -> Vec<u8> {
    BASE64_STANDARD.decode(object::text(object, &format!("{client_config}/caBundle"))).unwrap_or_default()
}

impl Applier<'_> {
    /// Reads or issues each certificate, renews those that are due, and puts them into the manifests.
    pub async fn certificates(&self, desired: &mut Desired, now: Timestamp) -> Result<Certificates, Error> {
        let namespace = desired.namespace.clone();
        let mut certificates: Vec<Certificate> = Vec::new();
        for service in desired.services.clone() {
            let stored: Option<Secret> = self.reader.get(&secret(&service, &namespace)).await?;
            let ours = stored.filter(|secret| ownership::extension(&secret.metadata) == Some(self.owner.extension));
            let mut certificate = match ours
                .and_then(|secret| Some((Material::read(&secret.data)?, secret.metadata.uid)))
            {
                Some((material, uid)) => Certificate { service, material, uid },
                None => {
                    Certificate { material: Material::issue(&service.service, &namespace, now)?, service, uid: None }
                }
            };
            if let Some(staged) = certificate.material.staged(&certificate.service.service, &namespace, now)? {
                self.store(&mut certificate, staged, desired).await?;
            }
            if let Some(swapped) = certificate.material.swapped() {
                self.trust(&certificate, desired).await?;
                self.store(&mut certificate, swapped, desired).await?;
                tracing::info!(
                    extension = self.owner.extension,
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
        &self,
        certificates: &Certificates,
        desired: &Desired,
        was_applied: impl Fn(&ObjectKey) -> bool,
    ) -> Result<(), Error> {
        for certificate in &certificates.0 {
            if certificate.uid.is_none() && !was_applied(&secret(&certificate.service, &desired.namespace)) {
                continue;
            }
            self.trust(certificate, desired).await?;
            let mut restart = Value::Null;
            object::set(&mut restart, &POD_ANNOTATION, certificate.fingerprint());
            let key = deployment(&certificate.service, &desired.namespace);
            if let Some(live) = self.own_outline(&key).await?.filter(|live| !object::contains(live, &restart)) {
                object::set(&mut restart, &["metadata", "uid"], live["metadata"]["uid"].clone());
                self.writer.patch::<IgnoredAny>(&key, &restart).await?;
            }
        }
        Ok(())
    }

    async fn store(
        &self,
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
            self.update(secret, uid).await?;
        }
        Ok(())
    }

    async fn trust(&self, certificate: &Certificate, desired: &Desired) -> Result<(), cluster::Error> {
        let (namespace, trusted): (&str, &[u8]) = (&desired.namespace, &certificate.material.trusted);
        for Manifest { key, object, .. } in &desired.manifests {
            if clients(&certificate.service, object, namespace).is_empty() {
                continue;
            }
            let Some(live) = self.own_outline(key).await? else { continue };
            let outdated = |at: &String| ca_at(&live, at) != trusted && certs::may_replace(&ca_at(&live, at), trusted);
            let add = |at: String| json!({"op": "add", "path": at + "/caBundle", "value": certificate.ca_bundle()});
            let mut patch: Vec<Value> =
                clients(&certificate.service, &live, namespace).into_iter().filter(outdated).map(add).collect();
            if !patch.is_empty() {
                patch.push(json!({"op": "replace", "path": "/metadata/resourceVersion", "value": live["metadata"]["resourceVersion"]}));
                self.writer.patch::<IgnoredAny>(key, &Value::Array(patch)).await?;
            }
        }
        Ok(())
    }

    /// Takes our CA out of the manifest wherever the live object has someone else's.
    pub(super) async fn spare_foreign_cas(&self, manifest: &mut Manifest) -> Result<(), cluster::Error> {
        let with_ca: Vec<String> =
            client_configs(&manifest.object).filter(|at| !ca_at(&manifest.object, at).is_empty()).collect();
        if with_ca.is_empty() {
            return Ok(());
        }
        let live = self.outline(&manifest.key).await?.unwrap_or_default();
        for at in with_ca {
            let ours = ca_at(&manifest.object, &at);
            if client_configs(&live).any(|theirs| !certs::may_replace(&ca_at(&live, &theirs), &ours)) {
                object::remove(&mut manifest.object, &at, "caBundle");
            }
        }
        Ok(())
    }

    pub(super) async fn outline(&self, key: &ObjectKey) -> Result<Option<Value>, cluster::Error> {
        Ok(self.reader.get::<Outline>(key).await?.map(|outline| json!(outline)))
    }

    async fn own_outline(&self, key: &ObjectKey) -> Result<Option<Value>, cluster::Error> {
        let ours = |live: &Value| live["metadata"]["labels"][marks::OWNER_NAME] == self.owner.extension;
        Ok(self.outline(key).await?.filter(ours))
    }
}
