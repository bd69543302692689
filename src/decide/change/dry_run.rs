//! The dry run of a step: which writes are tried, and what a failure says to the user.

use super::body;
use super::facts::{Attempt, Facts, Failure, FailureKind, Halt};
use super::goal::{Apply, Context, Step};
use crate::decide::base::object::{self, CRD, NAMESPACE, ObjectKey};
use crate::decide::bundle::Config;
use crate::decide::bundle::desired::Manifest;
use crate::decide::check::{Problem, ProblemKind, Topic};

/// A way back is never refused by a dry run, and a write that depends on an earlier one cannot be tried.
fn is_tried(manifest: &Manifest, step: &Step, context: &Context) -> bool {
    let key = &manifest.key;
    // It gets its certificate only when the step begins.
    let is_certificate = key.kind == "Secret" && step.desired.services.iter().any(|it| it.secret == key.name);
    // The API server looks a role up to decide whether an account may bind it.
    let role = object::text(&manifest.object, "/roleRef/name");
    let awaits_role =
        context.has_account && !role.is_empty() && step.desired.manifests.iter().any(|it| it.key.name == role);
    let awaits_namespace = step.desired.get(&ObjectKey::new("", NAMESPACE, "", &key.namespace)).is_some();
    // A pod needs its account, and a custom object its CRD and its operator's webhooks.
    let awaits_others = key.kind == "Pod" || manifest.is_data();
    !step.is_return
        && !awaits_namespace
        && !awaits_others
        && !step.is_later
        && !step.coming_namespaces.contains(&key.namespace)
        && !is_certificate
        && !awaits_role
}

/// Whether the dry run of its creation shows that an object does not exist, which spares a request.
pub(super) fn shows_absent(
    manifest: &Manifest,
    apply: &Apply,
    step: &Step,
    context: &Context,
    facts: &Facts,
) -> Result<bool, Halt> {
    Ok(is_tried(manifest, step, context)
        && facts.dry_run(&body::to_create(manifest, apply, context), Attempt::New)?.failure.is_none())
}

/// Why the body fails its dry run. A caller who may not make that learns nothing from it.
pub(super) fn failure<'f>(
    body: &Manifest,
    attempt: Attempt,
    step: &Step,
    context: &Context,
    facts: &'f Facts,
) -> Result<Option<&'f Failure>, Halt> {
    if !is_tried(body, step, context) {
        return Ok(None);
    }
    let tried = facts.dry_run(body, attempt)?;
    // A field of a bundle that the cluster does not know is left out. One that an admin has typed must not be, or a
    // typo would pass for a setting that took effect.
    for path in &tried.undeclared {
        if let Some(index) = last_patch(&body.key, path.rsplit('.').next().unwrap_or_default(), step) {
            let cause = format!("the cluster knows no field {path}; correct the patch");
            return Err(invalid_patch(index, &body.key, &cause, step).into());
        }
    }
    Ok(tried.failure.as_ref().filter(|it| !matches!(it.kind, FailureKind::Conflict | FailureKind::Unauthorized)))
}

/// The refusal of a step whose dry run has failed.
pub(super) fn refusal(key: &ObjectKey, failure: &Failure, step: &Step) -> Problem {
    match last_patch(key, "", step) {
        Some(index) if failure.kind == FailureKind::Invalid => invalid_patch(index, key, &failure.message, step),
        _ => Problem::stall(format!("refused in a dry run, so nothing was changed: {}", failure.message))
            .waiting_for(Some(key).filter(|key| key.kind == CRD).and_then(Topic::of_crd)),
    }
}

/// The last patch for this object that has `word` in its text. The config has been parsed before, to render.
fn last_patch(key: &ObjectKey, word: &str, step: &Step) -> Option<usize> {
    Config::parse(step.release.config.as_ref()).ok()?.patches.last_with(key, word)
}

fn invalid_patch(index: usize, key: &ObjectKey, cause: &str, step: &Step) -> Problem {
    let message =
        format!("spec.config.inline.patches[{index}] does not apply to {}: {key}: {cause}", step.release.name);
    Problem::new(ProblemKind::InvalidConfiguration, message)
}
