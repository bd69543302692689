//! A CRD's conversion webhook: storage moves only once it can answer, and no CRD is left with one that cannot.

use serde_json::{Value, json};

use super::facts::{Facts, Failure, Halt, gather};
use super::goal::Context;
use crate::decide::api::marks;
use crate::decide::base::object::{self, CRD, DEPLOYMENT, ObjectKey};
use crate::decide::bundle::desired::{Desired, Manifest};
use crate::decide::check::Problem;
use crate::decide::check::crd::Crd;

/// The Service through which a CRD converts.
pub(super) fn service(crd: &Value) -> Option<ObjectKey> {
    let service = crd.pointer("/spec/conversion/webhook/clientConfig/service")?;
    Some(ObjectKey::new("", "Service", object::text(service, "/namespace"), object::text(service, "/name")))
}

/// The workloads that serve a CRD's conversion. If the bundle does not say which do, all count.
fn servers<'a>(crd: &Manifest, desired: &'a Desired) -> impl Iterator<Item = &'a Manifest> {
    let named = service(&crd.object).and_then(|key| desired.services.iter().find(|it| it.service == key.name));
    desired.manifests.iter().filter(move |manifest| match named {
        Some(service) => manifest.key.kind == DEPLOYMENT && manifest.key.name == service.deployment,
        None => manifest.needs_pods(),
    })
}

/// The workloads that must roll out before a step may move the storage of a `live` CRD to where `crd` has it.
pub(super) fn awaited(crd: &Manifest, live: &Value, desired: &Desired, facts: &Facts) -> Result<Vec<ObjectKey>, Halt> {
    let stored = Crd(live).storage();
    let can_stay = object::items(&crd.object, "/spec/versions").iter().any(|it| it["name"].as_str() == stored);
    if !Crd(&crd.object).converts() || Crd(&crd.object).storage() == stored || !can_stay {
        return Ok(Vec::new());
    }
    not_rolled_out(servers(crd, desired), facts)
}

/// Those of these workloads that do not run as their manifests say yet.
pub(super) fn not_rolled_out<'a>(
    workloads: impl Iterator<Item = &'a Manifest>,
    facts: &Facts,
) -> Result<Vec<ObjectKey>, Halt> {
    let is_awaited = |workload: &Manifest| {
        let is_up =
            facts.seen(&workload.key)?.is_some_and(|seen| seen.manifest == workload.digest && seen.is_rolled_out());
        Ok((!is_up).then(|| workload.key.clone()))
    };
    Ok(gather(workloads.map(is_awaited))?.into_iter().flatten().collect())
}

/// The CRD with the storage version that `live` has. Its digest differs, so the step writes it again later.
pub(super) fn with_old_storage(crd: &Manifest, live: &Value) -> Manifest {
    let mut staged = crd.clone();
    staged.unpack();
    for version in staged.object.pointer_mut("/spec/versions").and_then(Value::as_array_mut).into_iter().flatten() {
        let is_storage = version["name"].as_str() == Crd(live).storage();
        object::set(version, &["storage"], is_storage);
    }
    staged.pack();
    staged.digest = object::digest(format!("{} with the old storage version", crd.digest));
    object::set(&mut staged.object, &["metadata", "annotations", marks::MANIFEST], staged.digest.as_str());
    staged
}

/// If all that keeps a CRD without conversion from being applied is what is left of the live one's: the patch that
/// removes that. A `caBundle` that was patched in is not among our applied fields, so an apply cannot take it out.
pub(super) fn remains_in_the_way(body: &Manifest, failure: &Failure) -> Option<Value> {
    let is_the_cause = !failure.fields.is_empty() && failure.fields.iter().all(|it| it.starts_with("spec.conversion"));
    let off = json!({"strategy": "None", "webhook": null});
    (body.is_crd() && !Crd(&body.object).converts() && is_the_cause)
        .then(|| json!({"metadata": {"uid": body.object["metadata"]["uid"]}, "spec": {"conversion": off}}))
}

/// The JSON patch that lets a CRD do without its webhook, once all its objects are at the storage version.
pub(super) fn switch_off(live: &Value) -> Value {
    let unchanged = json!({"op": "test", "path": "/metadata/generation", "value": live["metadata"]["generation"]});
    let off = json!({"op": "replace", "path": "/spec/conversion", "value": {"strategy": "None"}});
    let served = object::items(live, "/spec/versions").iter().enumerate().map(|(at, version)| {
        json!({"op": "replace", "path": format!("/spec/versions/{at}/served"), "value": version["storage"] == true})
    });
    [unchanged, off].into_iter().chain(served).collect()
}

/// One of the release's CRDs that converts through this Service.
pub(super) fn user_of(key: &ObjectKey, context: &Context, facts: &Facts) -> Result<Option<ObjectKey>, Halt> {
    let crds = context.inventory.wanted().map(|item| &item.key).filter(|key| key.kind == CRD);
    let uses = |crd: &ObjectKey| Ok((facts.object(crd)?.and_then(service).as_ref() == Some(key)).then(|| crd.clone()));
    Ok(gather(crds.map(uses))?.into_iter().flatten().next())
}

/// Why a release cannot work beside a CRD that is held as a later bundle left it, if so.
pub(super) fn unserved(held: &[String], desired: &Desired, facts: &Facts) -> Result<Option<Problem>, Halt> {
    for crd in desired.manifests.iter().filter(|it| it.is_crd() && held.contains(&it.key.name)) {
        let through = facts.object(&crd.key)?.and_then(service).filter(|it| it.namespace == desired.namespace);
        if let Some(service) = through.filter(|live| Some(live) != self::service(&crd.object).as_ref()) {
            return Ok(Some(Problem::stall(format!(
                "{} has stored objects under a later bundle and converts them through {service}, which version {} \
                 does not serve. Go forward to a version that does",
                crd.key, desired.version
            ))));
        }
    }
    Ok(None)
}
