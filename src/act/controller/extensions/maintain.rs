//! The first stage: apply or repair the running release, renew its certificates, prune, and look at its health.
//!
//! It works from the record and the stored bundle. Of the spec it reads only `paused` and the account, so nothing that
//! is wrong with the spec, the catalogs or the next hop can stop it.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use k8s_openapi::jiff::{SignedDuration, Timestamp};

use super::memory::{Converged, Memory, Upkeep};
use super::subject::Subject;
use crate::apply::{self, Applied, Mode, Removal, Removed, certificates};
use crate::controller::dispatcher::RESYNC;
use crate::desired::Desired;
use crate::desired::Manifest;
use crate::object::{self, ObjectKey};
use crate::plan::notice::Notice;
use crate::plan::{Health, Maintained, Problem, RenderInput, Topic, Wake};
use crate::program::operands;
use crate::record::{Item, Record, Release};
use crate::records::RecordHandle;
use crate::{takeover, text};

/// Pods are not watched, so those of an unhealthy Deployment are asked this often.
const POD_INTERVAL: Duration = Duration::from_secs(5);
/// A step's pods have nothing to say before this.
const POD_GRACE: SignedDuration = SignedDuration::from_secs(2);
/// How often to look at what is waited for, beside its watch.
pub const WAIT_INTERVAL: Duration = Duration::from_secs(2);

pub async fn maintain(subject: &Subject<'_>, record: &mut RecordHandle, memory: &mut Memory) -> Maintained {
    let Some(release) = record.running().cloned() else { return Maintained::default() };
    let mut wake = Wake::default();
    let mut applied: Result<Option<String>, Problem> = Ok(None);
    if !is_converged(subject, record, &memory.upkeep) {
        memory.upkeep.converged = None;
        applied = converge(subject, &release, record, memory).await.map_err(|problem| problem.about(&release));
        // Without its namespace every write fails, each in words that name only the object.
        if applied != Ok(None)
            && let Err(cause @ apply::Error::Namespace(..)) =
                apply::check_namespaces(&subject.applier, &subject.spec.namespace, &release.watch_namespace).await
        {
            applied = Err(cause.into());
        }
    }
    let may_prune = !subject.spec.is_paused() && !record.is_in_doubt();
    let pruned = if may_prune { prune(subject, record, &mut memory.upkeep, &mut wake).await } else { Ok(()) };
    let is_applied = may_prune && matches!(applied, Ok(None));
    let scaled = if is_applied { scale_for_step(subject, record).await } else { Ok(()) };
    let workloads = workloads(subject, record, &memory.upkeep, &mut wake).await;

    let mut notes = leftovers(&release, &memory.upkeep, &mut wake);
    let health = match (&applied, &workloads) {
        (Err(problem), _) | (_, Err(problem)) => Health::Unhealthy(problem.cause.clone()),
        (Ok(Some(waiting)), _) => {
            wake.within(WAIT_INTERVAL);
            notes = vec![waiting.clone()];
            Health::Unhealthy(waiting.clone())
        }
        (Ok(None), Ok(health)) => health.clone(),
    };
    Maintained {
        health,
        // A rebuilt record lists no object until its bundle has been read.
        workloads: workloads.as_ref().ok().filter(|_| record.inventory.wanted().next().is_some()).cloned(),
        problem: applied.and(pruned).and(scaled).and(workloads).err(),
        certificate_expiry: memory.upkeep.converged.as_ref().and_then(|it| it.certificate).map(|(expires, _)| expires),
        notes,
        unmet: None,
        wake,
    }
}

fn live_stamp(subject: &Subject, item: &Item) -> Option<String> {
    subject.context.watches.seen(&item.key, subject.name).filter(|seen| !seen.deleting).map(|seen| seen.stamp)
}

fn digest_of_live_stamps(subject: &Subject, record: &Record) -> String {
    object::digest(record.inventory.wanted().filter_map(|item| live_stamp(subject, item)).collect::<String>())
}

fn groups(objects: &[ObjectKey]) -> Vec<Topic> {
    objects.iter().map(|key| Topic::ApiGroup(key.group.clone())).collect()
}

fn is_converged(subject: &Subject, record: &Record, upkeep: &Upkeep) -> bool {
    let Some(Converged { paused_at, skipped, uncorrected, certificate, at, account }) = &upkeep.converged else {
        return false;
    };
    let is_left_out = |key: &ObjectKey| {
        skipped.contains(key) || uncorrected.contains(key) || subject.context.watches.is_guest(key, subject.name)
    };
    let is_in_place = |item: &Item| live_stamp(subject, item).is_some_and(|live| Some(live) == item.stamp);
    let is_worth_a_try = (at.elapsed() >= RESYNC && !(skipped.is_empty() && uncorrected.is_empty()))
        || subject.context.subscriptions.has_changed(&groups(skipped), *at);
    certificate.is_none_or(|(_, renews)| Timestamp::now() < renews)
        && !is_worth_a_try
        && account.as_deref() == subject.spec.account()
        && match paused_at {
            Some(digest) => subject.spec.is_paused() && *digest == digest_of_live_stamps(subject, record),
            None => record.inventory.wanted().all(|item| is_in_place(item) || is_left_out(&item.key)),
        }
}

/// Applies the release. Returns what the rest of it waits for, if anything.
async fn converge(
    subject: &Subject<'_>,
    release: &Release,
    record: &mut RecordHandle,
    memory: &mut Memory,
) -> Result<Option<String>, Problem> {
    let (applier, upkeep, at) = (&subject.applier, &mut memory.upkeep, Instant::now());
    let (mut desired, room) = match upkeep.desired.take() {
        Some(rendered) => rendered,
        None => {
            let files = subject.stored_files(release, record, &mut memory.fetcher).await?;
            let input = RenderInput::of(release, &subject.spec.namespace);
            let (rendered, room) = subject.render(files, input).await?;
            let desired = crate::plan::desired(rendered.rendering, release, subject.name, &subject.spec.namespace);
            widen_inventory(subject, record, &desired).await?;
            applier.check_account().await?;
            (desired, room)
        }
    };
    upkeep.needs_pods = desired.needing_pods();
    upkeep.kinds = Some(operands::defined(desired.manifests.iter().map(|manifest| &manifest.object)));
    // Packed, the objects take too little memory to keep another bundle waiting.
    desired.manifests.iter_mut().for_each(Manifest::pack);
    drop(room);
    let (mut applied, mut paused_at): (Applied, Option<String>) = Default::default();
    if subject.spec.is_paused() {
        // Nothing is repaired, but a change to a certificate must still be noticed.
        subject.context.watches.of("", "Secret").await?;
        paused_at = Some(digest_of_live_stamps(subject, record));
    }
    if paused_at.is_none() && record.pending.is_some() {
        let clusters = (&subject.context.shared.cluster, applier.writer());
        let taken = takeover::seize(clusters, subject.name, &desired, &record.inventory).await?;
        if !taken.is_empty() {
            subject.tell(Notice::normal("TakenOver", format!("took over {}", text::list(taken, ", ", 10))));
        }
    }
    let certificates = certificates::keep_current(applier, &mut desired, Timestamp::now()).await?;
    let stamps_before = record.inventory.clone();
    if paused_at.is_none() {
        let mode = Mode { stepping: record.pending.is_some(), held_crds: &release.held_crds };
        let mut repairs = Vec::new();
        let outcome =
            apply::apply(applier, &mut desired, mode, record.inventory_mut(), &mut upkeep.flaps, &mut repairs).await;
        for repair in &repairs {
            subject.context.shared.metrics.repaired(subject.name, repair);
            subject.tell(Notice::warning("Repaired", repair.message()));
        }
        applied = outcome?;
    }
    if !applied.corrected.is_empty() {
        let objects = text::list(&applied.corrected, ", ", 10);
        subject.tell(Notice::normal("Corrected", format!("applied as this release of ratline renders it: {objects}")));
    }
    if applied.waiting.is_some() {
        return Ok(applied.waiting);
    }
    let was_applied = |key: &ObjectKey| paused_at.is_none() && !applied.deferred.contains(key);
    certificates::distribute(applier, &certificates, &desired, was_applied).await?;
    // A step stores its stamps when it ends. Others are stored now, or a restart would take them for drift.
    if record.pending.is_none() && record.inventory != stamps_before {
        record.save(record.clone()).await?;
    }
    let Applied { skipped, uncorrected, .. } = applied;
    let account = subject.spec.account().map(str::to_owned);
    upkeep.converged =
        Some(Converged { account, paused_at, skipped, uncorrected, certificate: certificates.due(), at });
    Ok(None)
}

/// A record that was rebuilt, or written by a ratline that rendered otherwise, may not list the same objects.
async fn widen_inventory(subject: &Subject<'_>, record: &mut RecordHandle, desired: &Desired) -> Result<(), Problem> {
    let objects = desired.keys();
    let wanted: BTreeSet<&ObjectKey> = record.inventory.wanted().map(|item| &item.key).collect();
    if wanted == objects.iter().collect() {
        return Ok(());
    }
    let shared = objects.iter().filter(|key| subject.context.watches.is_shared(key));
    let holders = subject.context.store.fleet().holders(subject.name, shared);
    subject.claim(&objects, &holders)?;
    let mut widened = record.clone();
    widened.inventory.aim_at(objects);
    Ok(record.save(widened).await?)
}

/// Removes what an installed release no longer holds, and the stored bundles that the record no longer names.
async fn prune(
    subject: &Subject<'_>,
    record: &mut RecordHandle,
    upkeep: &mut Upkeep,
    wake: &mut Wake,
) -> Result<(), Problem> {
    let stale: Vec<ObjectKey> = record.inventory.stale().cloned().collect();
    if record.pending.is_none() && !stale.is_empty() {
        subject.applier.check_account().await?;
        let removal = Removal { keep_data: true, may_rewrite: true, give_up: upkeep.has_waited_for_data() };
        let mut removed = Removed::default();
        let outcome = apply::remove(&subject.applier, stale, removal, &mut removed).await;
        upkeep.removal.note(outcome.is_err());
        removed.notes.into_iter().for_each(|note| subject.tell(Notice::normal("Kept", note)));
        if !removed.gone.is_empty() {
            record.save(record.clone().pruned(&removed.gone)).await?;
        }
        if !removed.waiting.is_empty() {
            wake.within(WAIT_INTERVAL);
        }
        outcome?;
    }
    Ok(subject.context.store.collect(subject.name, Some(record)).await?)
}

async fn scale_for_step(subject: &Subject<'_>, record: &Record) -> Result<(), Problem> {
    apply::restore_stopped(&subject.applier, record).await?;
    if record.pending.is_some() {
        apply::stop_dropped(&subject.applier, record).await?;
    }
    Ok(())
}

async fn workloads(
    subject: &Subject<'_>,
    record: &Record,
    upkeep: &Upkeep,
    wake: &mut Wake,
) -> Result<Health, Problem> {
    let step_age = record.pending.as_ref().map(|step| Timestamp::now().duration_since(step.counts_from()));
    let grace: Option<Duration> = step_age.and_then(|age| POD_GRACE.saturating_sub(age).try_into().ok());
    let health =
        apply::health(&subject.applier, &record.inventory, &upkeep.needs_pods, step_age, grace.is_none()).await;
    if !matches!(health, Ok(Health::Healthy)) {
        wake.within(grace.unwrap_or(POD_INTERVAL).min(POD_INTERVAL));
    }
    Ok(health?)
}

/// Describes what is not as the bundle has it, and sets the time to look at that again.
fn leftovers(release: &Release, upkeep: &Upkeep, wake: &mut Wake) -> Vec<String> {
    let (mut notes, now): (Vec<String>, Instant) = (Vec::new(), Instant::now());
    let contested = upkeep.flaps.contested(now);
    if !contested.is_empty() {
        let objects = text::list(contested.iter().map(|(key, _)| key), ", ", 10);
        notes.push(format!("something keeps changing {objects} back, so repair has slowed down"));
        contested.iter().for_each(|(_, at)| wake.within(*at - now));
    }
    if !release.held_crds.is_empty() {
        let crds = text::list(&release.held_crds, ", ", 10);
        notes.push(format!("these CRDs stay as they are, because {}'s would hurt their objects: {crds}", release.name));
    }
    let Some(Converged { skipped, uncorrected, certificate, .. }) = &upkeep.converged else { return notes };
    if !skipped.is_empty() {
        notes.push(format!("skipped until the cluster serves their kinds: {}", text::list(skipped, ", ", 20)));
        wake.topics.extend(groups(skipped));
    }
    if !uncorrected.is_empty() {
        notes.push(format!(
            "skipped because spec.serviceAccount may not write them (`ratline permissions` prints the rights): {}",
            text::list(uncorrected, ", ", 20)
        ));
    }
    certificate.iter().for_each(|(_, renews)| wake.at(*renews, Timestamp::now()));
    notes
}
