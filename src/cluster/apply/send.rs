//! Writing one object by server-side apply, and what to do when the API server will not take it as an update.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::dependents::disown;
use super::{Applier, Error};
use crate::cluster;
use crate::cluster::index::SlimObject;
use crate::decide::base::object::{self, DEPLOYMENT, ObjectKey};
use crate::decide::bundle;
use crate::decide::bundle::Phase;
use crate::decide::bundle::certs;
use crate::decide::bundle::customize::ignore;
use crate::decide::bundle::desired::Manifest;
use crate::decide::check::crd::Crd;
use crate::decide::fleet::ownership;
use crate::decide::plan::program::platform_terms;

/// Kinds that hold nothing but what the bundle says, so that one can be replaced where it cannot be updated.
const STATELESS: [&str; 6] =
    ["Deployment", "Service", "RoleBinding", "ClusterRoleBinding", "PriorityClass", "ConfigMap"];
/// The API server names one undeclared field at a time.
const MAX_UNDECLARED_FIELDS: usize = 100;

/// How often ignored fields are read again, if the object changes between the read and the write.
const CARRY_TRIES: usize = 8;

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

pub(crate) fn client_configs(object: &Value) -> impl Iterator<Item = String> + use<> {
    let admission = (0..object::items(object, "/webhooks").len()).map(|at| format!("/webhooks/{at}/clientConfig"));
    admission.chain(["/spec/conversion/webhook/clientConfig".to_owned()])
}

pub(super) fn ca_at(object: &Value, client_config: &str) -> Vec<u8> {
    BASE64_STANDARD.decode(object::text(object, &format!("{client_config}/caBundle"))).unwrap_or_default()
}

/// Fails with a conflict if the object exists: apply ignores a resource version when it creates, and no live
/// object has this one.
pub(super) async fn create(applier: &Applier<'_>, manifest: &mut Manifest) -> Result<SlimObject, cluster::Error> {
    send(applier, manifest, "resourceVersion", "1").await
}

pub(super) async fn update(applier: &Applier<'_>, manifest: &mut Manifest, uid: &str) -> Result<SlimObject, Error> {
    spare_foreign_cas(applier, manifest).await?;
    keep_platform_terms(applier, manifest).await?;
    match send_over(applier, manifest, uid).await {
        Err(error) if needs_replacing(applier, manifest, &error).await => {
            tracing::info!(extension = applier.owner.extension, object = %manifest.key, "recreating: {error}");
            disown(applier, std::slice::from_ref(&manifest.key), false).await?;
            applier.writer.delete(&manifest.key, uid).await?;
            Ok(create(applier, manifest).await?)
        }
        // A caBundle that was patched in is not among our applied fields, so an apply cannot take it out.
        Err(error) if drops_conversion(manifest, &error) => {
            let off = json!({"metadata": {"uid": uid}, "spec": {"conversion": {"strategy": "None", "webhook": null}}});
            applier.writer.patch::<IgnoredAny>(&manifest.key, &off).await?;
            Ok(send_over(applier, manifest, uid).await?)
        }
        reply => Ok(reply?),
    }
}

/// Applies over the live object. Ignored fields get their live values, and keep them in `manifest` for a recreation.
async fn send_over(applier: &Applier<'_>, manifest: &mut Manifest, uid: &str) -> Result<SlimObject, cluster::Error> {
    let mut tries = 0;
    loop {
        if ignore::has_paths(&manifest.object)
            && let Some(live) = applier.reader.get::<Value>(&manifest.key).await?
        {
            ignore::carry(&mut manifest.object, &live);
            // Or the write could undo what an autoscaler has set since the read.
            object::set(
                &mut manifest.object,
                &["metadata", "resourceVersion"],
                live["metadata"]["resourceVersion"].clone(),
            );
        }
        let reply = send(applier, manifest, "uid", uid).await;
        let has_carried = manifest.object.pointer("/metadata/resourceVersion").is_some();
        object::remove(&mut manifest.object, "/metadata", "resourceVersion");
        tries += 1;
        if !has_carried || tries == CARRY_TRIES || !reply.as_ref().is_err_and(cluster::Error::is_conflict) {
            return reply;
        }
    }
}

/// Whether the manifest is valid by itself but not as an update, as when an immutable field changes. A create is
/// validated before its name is found to be taken, so a dry one tells. A policy's refusal is never worked around.
async fn needs_replacing(applier: &Applier<'_>, manifest: &Manifest, error: &cluster::Error) -> bool {
    let invalid = error.status().is_some_and(|status| status.code == 422 && !status.message.contains(" denied "));
    invalid
        && STATELESS.contains(&manifest.key.kind.as_str())
        && applier.writer.dry_run().create::<IgnoredAny>(&manifest.object).await.is_err_and(|error| error.is_conflict())
        && !holds_taken_data(applier, manifest).await
}

/// Whether it is a ConfigMap that someone other than the bundle has marked to be kept, as `takeOver` does.
async fn holds_taken_data(applier: &Applier<'_>, Manifest { key, object, .. }: &Manifest) -> bool {
    const POLICY: &str = "helm.sh/resource-policy";
    let is_unmarked = |live: Option<ObjectMeta>| live.is_none_or(|live| ownership::annotation(&live, POLICY).is_none());
    key.kind == "ConfigMap"
        && object["metadata"]["annotations"][POLICY].is_null()
        && !applier.reader.metadata(key).await.is_ok_and(is_unmarked)
}

async fn send(
    applier: &Applier<'_>,
    manifest: &mut Manifest,
    precondition: &str,
    value: &str,
) -> Result<SlimObject, cluster::Error> {
    object::set(&mut manifest.object, &["metadata", precondition], value);
    // Only a Deployment's status is needed.
    let writer = if manifest.key.kind == DEPLOYMENT { &applier.writer } else { &applier.writer.terse() };
    let mut tries = 0..MAX_UNDECLARED_FIELDS;
    let reply = loop {
        let reply = writer.apply_json(&manifest.object, manifest.json()).await;
        let refusal = reply.as_ref().err().and_then(|error| error.status());
        let Some(refusal) = refusal.filter(|it| it.message.contains(bundle::UNDECLARED)) else { break reply };
        manifest.unpack();
        let dropped = bundle::drop_undeclared(&mut manifest.object, &refusal.message);
        manifest.pack();
        if dropped.is_empty() || tries.next().is_none() {
            break reply;
        }
        tracing::warn!(object = %manifest.key, ?dropped, "left out fields that the cluster does not know");
    };
    object::remove(&mut manifest.object, "/metadata", precondition);
    reply
}

/// Whether all that keeps a CRD without conversion from being applied is what is left of the live one's.
fn drops_conversion(manifest: &Manifest, error: &cluster::Error) -> bool {
    let causes = error.status().filter(|status| status.code == 422).and_then(|status| status.details.as_ref());
    manifest.is_crd()
        && !Crd(&manifest.object).converts()
        && causes.is_some_and(|details| {
            !details.causes.is_empty() && details.causes.iter().all(|cause| cause.field.starts_with("spec.conversion"))
        })
}

async fn keep_platform_terms(applier: &Applier<'_>, manifest: &mut Manifest) -> Result<(), cluster::Error> {
    if Phase::of(&manifest.key.kind) == Phase::Webhooks
        && let Some(live) = outline(applier, &manifest.key).await?
    {
        platform_terms::keep(&mut manifest.object, &live, has_applied(&live, "namespaceSelector"));
    }
    Ok(())
}

/// Whether a field of this name is among those that our last apply still holds.
pub(super) fn has_applied(live: &Value, field: &str) -> bool {
    let metadata = ObjectMeta::deserialize(&live["metadata"]).unwrap_or_default();
    let fields = ownership::applied_fields(&metadata).and_then(|entry| entry.fields_v1.as_ref());
    fields.is_some_and(|fields| fields.0.to_string().contains(&format!("\"f:{field}\"")))
}

/// Takes our CA out of the manifest wherever the live object has someone else's.
pub(super) async fn spare_foreign_cas(applier: &Applier<'_>, manifest: &mut Manifest) -> Result<(), cluster::Error> {
    let with_ca: Vec<String> =
        client_configs(&manifest.object).filter(|at| !ca_at(&manifest.object, at).is_empty()).collect();
    if with_ca.is_empty() {
        return Ok(());
    }
    let live = outline(applier, &manifest.key).await?.unwrap_or_default();
    for at in with_ca {
        let ours = ca_at(&manifest.object, &at);
        if client_configs(&live).any(|theirs| !certs::may_replace(&ca_at(&live, &theirs), &ours)) {
            object::remove(&mut manifest.object, &at, "caBundle");
        }
    }
    Ok(())
}

pub(super) async fn outline(applier: &Applier<'_>, key: &ObjectKey) -> Result<Option<Value>, cluster::Error> {
    Ok(applier.reader.get::<Outline>(key).await?.map(|outline| json!(outline)))
}
