//! Bringing the running release's objects to what its bundle renders.

use std::collections::BTreeSet;
use std::time::Instant;

use super::certificates;
use super::converged::{apply_inputs, digest_of_live_stamps, is_in_place};
use super::memory::{Converged, Memory, Upkeep};
use super::render::{Occasion, Room};
use super::subject::Subject;
use crate::cluster::pursue::{self, Outcome, Pursuit};
use crate::cluster::records::RecordHandle;
use crate::decide::base::object::ObjectKey;
use crate::decide::base::text;
use crate::decide::bundle::customize::drift::Repair;
use crate::decide::bundle::desired::Desired;
use crate::decide::bundle::{self, Rendering};
use crate::decide::change::{Action, Apply, Change, Effect, Goal, History, Mended};
use crate::decide::check::Problem;
use crate::decide::fleet::sharing::{self, Holders};
use crate::decide::plan::notice::Notice;
use crate::decide::plan::program::operands;
use crate::decide::plan::{self, RenderInput};
use crate::decide::record::{Item, Receipt, Release};

/// Applies the release, and says how far that got.
pub async fn converge(
    subject: &Subject<'_>,
    release: &Release,
    record: &mut RecordHandle,
    memory: &mut Memory,
) -> Result<Outcome, Problem> {
    let at = Instant::now();
    let is_retry = record.pending.is_some() || (memory.upkeep.has_tried && memory.upkeep.converged.is_none());
    memory.upkeep.has_tried = true;
    memory.upkeep.converged = None;
    let receipt_before = record.receipt.take();
    let (mut desired, _room) = match memory.upkeep.desired.take() {
        Some(rendered) => rendered,
        None => {
            let occasion = if is_retry { Occasion::Retry } else { Occasion::Repair };
            let (desired, room) = render(subject, release, record, memory, occasion).await?;
            widen_inventory(subject, record, &desired).await?;
            subject.applier.check_account().await?;
            (desired, room)
        }
    };
    let upkeep = &mut memory.upkeep;
    upkeep.needs_pods = desired.needing_pods();
    upkeep.kinds = Some(operands::defined(desired.manifests.iter().map(|manifest| &manifest.object)));
    let mut paused_at = None;
    if subject.spec.is_paused() {
        // Nothing is repaired, but a change to a certificate must still be noticed.
        subject.context.watches.of("", "Secret").await?;
        paused_at = Some(digest_of_live_stamps(subject, record));
    }
    let certificates = certificates::keep_current(subject, &mut desired).await?;
    let holders = holders_of(subject, &desired);
    let stamps_before = record.inventory.clone();
    let mut outcome = Outcome::default();
    if paused_at.is_none() {
        outcome = apply(subject, &desired, &holders, Part::Running(release), record, upkeep).await?;
    }
    if outcome.result() != Ok(None) {
        return Ok(outcome);
    }
    // A CRD may have been mended and not applied, so it is looked at again.
    let is_applied = |it: &&Change| {
        matches!(it.effect, Effect::InPlace { .. }) && (it.action == Action::Create || it.key.kind == "Secret")
    };
    let just_applied = outcome.written.iter().filter(is_applied).map(|change| change.key.clone()).collect();
    certificates::distribute(subject, &certificates, &desired, &just_applied).await?;
    if outcome.unusable.is_some() {
        return Ok(outcome);
    }

    let skipped = outcome.with_effect(|effect| matches!(effect, Effect::Skipped));
    let uncorrected = outcome.with_effect(|effect| matches!(effect, Effect::Uncorrected));
    let is_deferred = !outcome.with_effect(|effect| matches!(effect, Effect::Deferred)).is_empty();
    let certificate = certificates.iter().map(|it| (it.material.expires(), it.material.renews())).min();
    if paused_at.is_none() && uncorrected.is_empty() && !is_deferred && outcome.awaited.is_empty() {
        let secrets = Vec::from_iter(certificates.iter().map(|it| it.service.secret_in(&desired.namespace)));
        let valid_for = apply_inputs(subject, record, &secrets).await;
        record.receipt = valid_for.zip(upkeep.kinds.clone()).map(|(valid_for, kinds)| Receipt {
            valid_for,
            skipped: skipped.clone(),
            needs_pods: upkeep.needs_pods.clone(),
            kinds,
            certificate,
            secrets,
        });
    }
    // A step stores its stamps when it ends. Others are stored now, or a restart would take them for drift.
    let has_new_receipt = record.receipt.is_some() && record.receipt != receipt_before;
    if record.pending.is_none() && (record.inventory != stamps_before || has_new_receipt) {
        record.save(record.clone()).await?;
    }
    let account = subject.spec.account().map(str::to_owned);
    let awaited = outcome.awaited.clone();
    let postponed = outcome.with_effect(|effect| matches!(effect, Effect::Postponed));
    // What another holder writes is only `Done`. The holders are those that the apply saw, since one may have moved on.
    let own = outcome.with_effect(|effect| !matches!(effect, Effect::Done));
    let roles = own.iter().filter(|key| key.kind == "ClusterRole");
    let rule_sources = sharing::rule_sources(roles, &holders, &record.package, release);
    upkeep.converged =
        Some(Converged { account, paused_at, skipped, uncorrected, certificate, at, awaited, postponed, rule_sources });
    Ok(outcome)
}

/// While a step is held up part of the way, repairs what it has not reached of the installed release, which still runs.
pub async fn repair_installed(
    subject: &Subject<'_>,
    record: &mut RecordHandle,
    memory: &mut Memory,
) -> Result<(), Problem> {
    let History { stepped, replaced, .. } = &memory.upkeep.history;
    let is_reached = |key: &ObjectKey| stepped.contains_key(key) || replaced.contains_key(key);
    let has_drifted = |item: &&Item| item.stamp.is_some() && !is_reached(&item.key) && !is_in_place(subject, item);
    let drifted = Vec::from_iter(record.inventory.items().filter(has_drifted).map(|item| item.key.clone()));
    // After a step that was dropped, the objects may be of that step's bundle, and must not go back.
    let is_first_step = record.pending.is_some() && record.unpruned_versions.is_empty();
    let (Some(installed), true) = (record.installed.clone(), is_first_step && !drifted.is_empty()) else {
        return Ok(());
    };
    let (mut desired, _room) = render(subject, &installed, record, memory, Occasion::Repair).await?;
    certificates::keep_current(subject, &mut desired).await?;
    let is_stepped = |key: &ObjectKey, digest: &str| {
        let live = subject.context.watches.own(key, subject.name).map(|watched| watched.seen.manifest);
        live.is_some_and(|live| !live.is_empty() && live != digest)
    };
    let except = desired.manifests.iter().filter(|it| !drifted.contains(&it.key) || is_stepped(&it.key, &it.digest));
    let except = except.map(|manifest| manifest.key.clone()).collect();
    let holders = holders_of(subject, &desired);
    let part = Part::Installed(&installed, &except);
    apply(subject, &desired, &holders, part, record, &mut memory.upkeep).await?.result().map(drop)
}

fn holders_of(subject: &Subject, desired: &Desired) -> Holders {
    subject.context.fleet().holders(subject.name, desired.manifests.iter().map(|manifest| &manifest.key))
}

async fn render(
    subject: &Subject<'_>,
    release: &Release,
    record: &mut RecordHandle,
    memory: &mut Memory,
    occasion: Occasion,
) -> Result<(Desired, Room), Problem> {
    let files = subject.stored_files(release, record, &mut memory.fetcher).await?;
    let (rendered, room) = subject.render(files, RenderInput::of(release, subject.spec), occasion).await?;
    let mut release = release.clone();
    if record.inventory.keys().next().is_none() {
        release.suffixed = recover_names(subject, &rendered.rendering, record).await?;
    }
    Ok((plan::desired(rendered.rendering, &release, subject.name, &subject.spec.namespace), room))
}

/// A record that was rebuilt does not say which generated names have a suffix. The live objects and the fleet do.
async fn recover_names(
    subject: &Subject<'_>,
    rendering: &Rendering,
    record: &mut RecordHandle,
) -> Result<BTreeSet<ObjectKey>, Problem> {
    let watches = &subject.context.watches;
    let mut suffixed = BTreeSet::new();
    for key in &rendering.renamable {
        watches.of(&key.group, &key.kind).await?;
        let renamed = ObjectKey { name: bundle::suffixed(&key.name, &sharing::suffix(subject.name)), ..key.clone() };
        if watches.own(&renamed, subject.name).is_some()
            || subject.context.fleet().others(subject.name, key).next().is_some()
        {
            suffixed.insert(key.clone());
        }
    }
    let mut mended = record.clone();
    mended.releases_mut().for_each(|release| release.suffixed.clone_from(&suffixed));
    if mended != **record {
        record.save(mended).await?;
    }
    Ok(suffixed)
}

enum Part<'a> {
    Running(&'a Release),
    /// While a step is pending: the installed release, but for these objects.
    Installed(&'a Release, &'a BTreeSet<ObjectKey>),
}

/// Pursues the change set for one of the record's releases, and tells of what it has put right.
async fn apply(
    subject: &Subject<'_>,
    desired: &Desired,
    holders: &Holders,
    part: Part<'_>,
    record: &mut RecordHandle,
    upkeep: &mut Upkeep,
) -> Result<Outcome, Problem> {
    let (release, is_stepping, except) = match part {
        Part::Running(release) => (release, record.pending.is_some(), &BTreeSet::new()),
        Part::Installed(release, except) => (release, false, except),
    };
    let safety = &subject.spec.crd_safety();
    let Release { watch_namespace: watch, held_crds, .. } = release;
    let role_basis = &release.role_basis();
    let goal = Goal::Apply(Apply { desired, watch, role_basis, is_stepping, held_crds, holders, safety, except });
    upkeep.history.contested = upkeep.flaps.waiting(Instant::now());
    loop {
        let is_one_way = record.pending.as_ref().is_none_or(|step| step.one_way);
        let is_overdue = upkeep.applying.is_overdue();
        let pursuit =
            Pursuit { inventory: record.inventory_mut(), history: &mut upkeep.history, is_overdue, is_one_way };
        let outcome = pursue::pursue(&subject.applier, &goal, pursuit).await;
        tell(subject, &outcome.written, upkeep);
        if !outcome.needs_one_way {
            return Ok(outcome);
        }
        let mut noted = record.clone();
        noted.pending.iter_mut().for_each(|step| step.one_way = true);
        record.save(noted).await?;
    }
}

fn tell(subject: &Subject, written: &[Change], upkeep: &mut Upkeep) {
    let mut corrected = Vec::new();
    for Change { key, effect, .. } in written {
        let Effect::InPlace { mended: Some(mended), .. } = effect else { continue };
        let differences = match mended {
            Mended::Rendering => {
                corrected.push(key);
                continue;
            }
            Mended::Deletion => None,
            Mended::Edit(differences) => Some(differences.clone()),
        };
        upkeep.flaps.repaired(key, differences.is_none(), Instant::now());
        // With no difference, the write only took back fields whose values were right.
        if differences.as_ref().is_none_or(|differences| !differences.is_empty()) {
            let repair = Repair { key: key.clone(), differences: differences.unwrap_or_default() };
            subject.context.shared.metrics.repaired(subject.name, &repair);
            subject.tell(Notice::warning("Repaired", repair.message()));
        }
    }
    if !corrected.is_empty() {
        let objects = text::list(corrected, ", ", 10);
        subject.tell(Notice::normal("Corrected", format!("applied as this release of ratline renders it: {objects}")));
    }
    let taken: BTreeSet<&ObjectKey> = written.iter().filter(|it| it.action == Action::Take).map(|it| &it.key).collect();
    if !taken.is_empty() && subject.spec.take_over().is_some() {
        subject.tell(Notice::normal("TakenOver", format!("took over {}", text::list(taken, ", ", 10))));
    }
}

/// A record that was rebuilt, or written by a ratline that rendered otherwise, may not list the same objects.
async fn widen_inventory(subject: &Subject<'_>, record: &mut RecordHandle, desired: &Desired) -> Result<(), Problem> {
    let objects = desired.keys();
    let wanted: BTreeSet<&ObjectKey> = record.inventory.wanted().map(|item| &item.key).collect();
    if wanted == objects.iter().collect() {
        return Ok(());
    }
    for (group, kind) in
        BTreeSet::from_iter(objects.iter().filter(|key| key.namespace.is_empty()).map(|key| (&key.group, &key.kind)))
    {
        subject.context.watches.of(group, kind).await?;
    }
    let shared =
        objects.iter().filter(|key| subject.context.watches.anyones(key).is_some_and(|watched| watched.seen.is_shared));
    let holders = subject.context.fleet().holders(subject.name, shared);
    subject.claim(&objects, &holders)?;
    let mut widened = record.clone();
    widened.inventory.aim_at(objects);
    Ok(record.save(widened).await?)
}
