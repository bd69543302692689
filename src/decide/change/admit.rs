//! The checks of a step, in order. None writes anything, so the command line makes the same ones.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Value, json};

use super::facts::{Facts, Halt, Presence, gather};
use super::goal::{Apply, Context, Removal, Step};
use super::set::{Admitted, ChangeSet, Effect, Op};
use super::{adoption, apply, crd_names, data, dry_run, old_webhooks, olm, outsiders, remove, share};
use crate::decide::api::{CrdUpgradeSafety, WayOut};
use crate::decide::base::object::ObjectKey;
use crate::decide::base::version::{self, Version};
use crate::decide::bundle::desired::Manifest;
use crate::decide::bundle::watched;
use crate::decide::check::crd::{self, Finding, Severity};
use crate::decide::check::{Problem, Topic};
use crate::decide::fleet::ownership::{self, Collision, Holder, Ownership};
use crate::decide::fleet::sharing::Share;
use crate::decide::record;

pub(super) fn changes(step: &Step, context: &Context, facts: &Facts) -> Result<ChangeSet, Halt> {
    check_namespaces(&step.desired.namespace, &step.release.watch_namespace, step.coming_namespaces, facts)?;
    let shares = share::admit(step, context, facts)?;
    let safety = &step.spec.crd_safety();
    // OLM's installed bundle gets no step, so it is applied as in a repair, which leaves the CRDs' schemas alone.
    let is_stepping = step.record.taking_over.is_none() || step.record.installed.as_ref() != Some(step.release);
    let apply = Apply {
        desired: step.desired,
        watch: &step.release.watch_namespace,
        role_basis: &step.release.role_basis(),
        is_stepping,
        held_crds: &[],
        holders: step.holders,
        safety,
        except: &BTreeSet::new(),
    };
    let to_take = check_ownership(step, &apply, &shares, context, facts)?;
    old_webhooks::check(step, &to_take, context, facts)?;
    crd_names::check(step, context, facts)?;
    if context.has_account
        && let Some(problem) = facts.missing_rights()?
    {
        return Err(problem.clone().into());
    }

    // From here on, things are decided as they will be once the step has begun.
    let mut inventory = step.record.inventory.clone();
    inventory.aim_at(step.desired.keys());
    inventory.allow_taking(to_take.clone());
    let context = &Context { inventory: &inventory, ..*context };
    let mut set = apply::changes(&apply, Some(step), context, facts)?;
    let mut admitted = Admitted::default();
    if !step.is_later {
        admitted = check_crds(&set, step, &shares, context, facts)?;
    }
    if !admitted.held_crds.is_empty() {
        set = apply::changes(&Apply { held_crds: &admitted.held_crds, ..apply }, Some(step), context, facts)?;
    }
    for change in set.changes() {
        match &change.effect {
            Effect::Blocked(problem) | Effect::Rejected(problem) => return Err(problem.clone().into()),
            _ => admitted.unchecked.extend(facts.was_unauthorized(&change.key).then(|| change.key.clone())),
        }
    }
    admitted.leftovers = outsiders::leftovers(&set, step, context, facts)?;
    admitted.to_take = to_take;
    if context.is_preview {
        let dropped = Vec::from_iter(inventory.stale().chain(&admitted.leftovers).cloned());
        set.stages.extend(remove::changes(&dropped, Removal::Prune, context, facts)?.stages);
    }
    Ok(ChangeSet { admitted, ..set })
}

/// Fails if the install namespace, or a watched one, is gone or going. ratline never creates one.
pub(super) fn check_namespaces(namespace: &str, watch: &str, coming: &[String], facts: &Facts) -> Result<(), Halt> {
    let check = |name: &str| {
        let state = match facts.metadata(&ObjectKey::new("", "Namespace", "", name))? {
            None => "does not exist",
            Some(namespace) if namespace.deletion_timestamp.is_some() => "is being deleted",
            Some(_) => return Ok(()),
        };
        let cause = format!("namespace {name:?} {state}; ratline never creates one, and goes on once it is there");
        Err(Problem::stall(cause).into())
    };
    gather(watched(watch).chain([namespace]).filter(|name| !coming.iter().any(|it| it == name)).map(check)).map(drop)
}

/// An object of the step that exists and is someone else's.
struct Foreign<'a> {
    key: &'a ObjectKey,
    live: &'a ObjectMeta,
    holder: Holder,
}

/// Returns the objects that the step takes from others, each with its UID.
fn check_ownership(
    step: &Step,
    apply: &Apply,
    shares: &BTreeMap<ObjectKey, Share>,
    context: &Context,
    facts: &Facts,
) -> Result<Vec<(ObjectKey, String)>, Halt> {
    let Step { record, spec, release, .. } = step;
    let has_record = record.running().is_some() || record.inventory.keys().next().is_some();
    let judge = |manifest: &'_ Manifest| {
        let is_recorded = record.inventory.get(&manifest.key).is_some();
        let is_settled = match facts.presence(&manifest.key)? {
            _ if shares.contains_key(&manifest.key) => true,
            Presence::Unserved => true,
            Presence::Unseen => !is_recorded && dry_run::shows_absent(manifest, apply, step, context, facts)?,
            // A guest's last writer may have been orphaned, or have gone without passing it on.
            Presence::Seen(seen) => {
                let is_ours = seen.extension == context.owner.extension && !manifest.is_crd();
                is_recorded && (is_ours || seen.is_guest_of(context.owner.extension))
            }
        };
        let Some(live) = (if is_settled { None } else { facts.metadata(&manifest.key)? }) else { return Ok(None) };
        match context.owner.judge(live, is_recorded) {
            Ownership::Foreign(_) if olm::has_made(&manifest.key, live, record) => Ok(None),
            Ownership::Foreign(holder) => Ok(Some((live, holder))),
            Ownership::Ours if !has_record => {
                let why = format!("is missing, but {} is labelled as this extension's", manifest.key);
                Err(record::unusable(step.secret, &why, None).into())
            }
            Ownership::Ours | Ownership::Adoptable => Ok(None),
        }
    };
    let judged = step.desired.manifests.iter().zip(gather(step.desired.manifests.iter().map(judge))?);
    let foreign =
        judged.filter_map(|(manifest, found)| found.map(|(live, holder)| Foreign { key: &manifest.key, live, holder }));
    let foreign = Vec::from_iter(foreign);
    let scope = adoption::scope(spec, &release.version);
    if foreign.iter().all(|it| adoption::allows(scope, it.key, it.live)) {
        return Ok(foreign.into_iter().map(|it| (it.key.clone(), it.live.uid.clone().unwrap_or_default())).collect());
    }
    let existing = Vec::from_iter(foreign.iter().map(|it| (it.key.clone(), it.live.clone())));
    let collisions = Vec::from_iter(foreign.into_iter().map(|it| Collision { key: it.key.clone(), holder: it.holder }));
    let mut problem = ownership::refusal(&collisions);
    if let Some((sentence, way_out)) = adoption::offer(spec.package(), &release.version, &existing) {
        problem.cause += &format!(". {sentence}");
        problem.ways_out.extend(way_out);
    }
    Err(problem.into())
}

/// Judges every CRD that the step would write over or drop. On a way back, one that would be unsafe is held as it is,
/// and refuses nothing.
fn check_crds(
    set: &ChangeSet,
    step: &Step,
    shares: &BTreeMap<ObjectKey, Share>,
    context: &Context,
    facts: &Facts,
) -> Result<Admitted, Halt> {
    let Step { record, release, .. } = step;
    let is_below_pending =
        record.pending.as_ref().is_some_and(|it| version::compare(&release.version, &it.release.version).is_lt());
    let is_allowed_down = record.running().is_some_and(|it| step.spec.allows_downgrade(&it.version, &release.version));
    let is_going_back =
        is_below_pending || is_allowed_down || record.releases().any(|kept| kept.image == release.image);
    let writes = set.changes().flat_map(|change| &change.writes);
    let checks = gather(writes.filter_map(|write| match &write.op {
        Op::ReplaceCrd { body, waived, .. } => {
            let waived = if is_going_back { Vec::new() } else { waived.clone() };
            Some(facts.crd_safety(body, waived).map(|check| (&write.key, check)))
        }
        _ => None,
    }))?;
    let mut admitted = Admitted::default();
    let mut refusals = Vec::new();
    for (key, check) in &checks {
        if shares.get(key) == Some(&Share::MoveUp)
            && let Some(dropped) = check.dropped.as_ref()
        {
            return Err(share::held_for(key, dropped, step).into());
        }
        if is_going_back && !check.verdict.refusals.is_empty() {
            admitted.held_crds.push(key.name.clone());
        } else {
            admitted.notes.extend(check.verdict.notes.iter().cloned());
            refusals.extend(check.verdict.refusals.iter().cloned());
        }
    }
    if !is_going_back {
        refusals.extend(data::abandoned(step, context, facts)?);
    }
    let topics = refusals.iter().filter_map(|finding| Topic::of_crd(&ObjectKey::crd(&finding.crd)));
    match unsafe_crds(&refusals, context.owner.extension, &step.spec.crd_safety(), &release.version) {
        Some(problem) => Err(problem.waiting_for(topics).into()),
        None => Ok(admitted),
    }
}

/// The refusal that these findings amount to in the step to this version, if there are any.
pub fn unsafe_crds(
    refusals: &[Finding],
    extension: &str,
    safety: &CrdUpgradeSafety,
    step: &Version,
) -> Option<Problem> {
    let cause = (!refusals.is_empty()).then(|| crd::explain(refusals, extension, step))?;
    // Objects that cannot be read now may be readable at the next try.
    let may_pass = refusals.iter().all(|finding| finding.severity == Severity::Unchecked);
    let mut problem = if may_pass { Problem::fault(cause) } else { Problem::stall(cause) };
    // A merge patch replaces a list, so the waivers that are there already must be repeated.
    if let Some(needed) = crd::waivers_for_all(refusals, step) {
        let waive: Vec<Value> = safety.waive.iter().map(|waiver| json!(waiver)).chain(needed).collect();
        let patch = json!({"install": {"preflight": {"crdUpgradeSafety": {"waive": waive}}}});
        problem.ways_out.push(WayOut::new("accept what the findings say of these objects", patch));
    }
    Some(problem)
}
