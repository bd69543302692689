//! From a manifest to the body of its apply: what others have set in the live object is left to them.

use serde_json::Value;

use super::facts::{Facts, Halt};
use super::goal::{Apply, Context};
use super::{certificates, platform_terms, secrets};
use crate::decide::api::marks;
use crate::decide::base::object;
use crate::decide::bundle::customize::ignore;
use crate::decide::bundle::desired::Manifest;
use crate::decide::bundle::{self, Phase};

/// Whether it is a Secret of the bundle's, and not one for a certificate that ratline makes.
fn may_be_filled(manifest: &Manifest, apply: &Apply) -> bool {
    manifest.key.kind == "Secret" && !apply.desired.services.iter().any(|service| service.secret == manifest.key.name)
}

/// A body that fails with a conflict if the object exists: an apply ignores a resource version when it creates, and no
/// live object has this one.
pub(super) fn to_create(manifest: &Manifest, apply: &Apply, context: &Context) -> Manifest {
    let mut body = manifest.clone();
    if may_be_filled(manifest, apply) {
        secrets::spare_values(&mut body.object, None);
    }
    if let Some(before) = context.history.replaced.get(&manifest.key) {
        carry_ignored(&mut body.object, before);
    }
    object::set(&mut body.object, &["metadata", "resourceVersion"], "1");
    body
}

/// A body for the object with this UID. The live one is read only if something of it may have to be kept.
pub(super) fn to_update(
    manifest: &Manifest,
    uid: &str,
    may_restart: bool,
    apply: &Apply,
    facts: &Facts,
) -> Result<Manifest, Halt> {
    let mut body = manifest.clone();
    object::set(&mut body.object, &["metadata", "uid"], uid);
    let copies_values = ignore::has_paths(&manifest.object) || may_be_filled(manifest, apply);
    let is_webhooks = Phase::of(&manifest.key.kind) == Phase::Webhooks;
    let keeps_mounts = !may_restart && bundle::mounts_ca(&manifest.object);
    if !copies_values && !is_webhooks && !keeps_mounts && !manifest.is_crd() {
        return Ok(body);
    }
    // If it has gone meanwhile, the write fails on its UID.
    let live = if copies_values { facts.whole(&manifest.key)? } else { facts.object(&manifest.key)? };
    let Some(live) = live else { return Ok(body) };
    // OLM and earlier releases of ratline do not mount it, and only a step may restart the operator.
    if keeps_mounts && !bundle::mounts_ca(live) {
        bundle::unmount_ca(&mut body.object);
    }
    if may_be_filled(manifest, apply) {
        secrets::spare_values(&mut body.object, Some(live));
    }
    carry_ignored(&mut body.object, live);
    // The CA that a plain bundle has declared is replaced by its next one, until someone else writes theirs.
    if !apply.desired.is_plain || !certificates::has_applied(live, "caBundle") {
        certificates::spare_foreign_cas(&mut body.object, live);
    }
    if is_webhooks {
        platform_terms::keep(&mut body.object, live, certificates::has_applied(live, "namespaceSelector"));
    }
    // CRDs from before Kubernetes 1.22 have this, under no field manager, so leaving it out would not remove it.
    if live["spec"]["preserveUnknownFields"] == true && manifest.is_crd() {
        object::set(&mut body.object, &["spec", "preserveUnknownFields"], false);
    }
    if copies_values {
        // Or the write could undo what an autoscaler or an admin has set since the read.
        object::set(&mut body.object, &["metadata", "resourceVersion"], live["metadata"]["resourceVersion"].clone());
    }
    Ok(body)
}

/// Gives ignored fields their live values. Replicas that ratline itself has set to zero count as they were before.
fn carry_ignored(body: &mut Value, live: &Value) {
    let stopped_at = live["metadata"]["annotations"][marks::STOPPED].as_str().and_then(|text| text.parse::<i64>().ok());
    match stopped_at {
        Some(replicas) if live["spec"]["replicas"] == 0 => {
            let mut running = live.clone();
            object::set(&mut running, &["spec", "replicas"], replicas);
            ignore::carry(body, &running);
        }
        _ => ignore::carry(body, live),
    }
}
