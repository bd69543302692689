//! The first stage: apply or repair the running release, renew its certificates, prune, and look at its health.
//!
//! It works from the record and the stored bundle. Of the spec it reads only `paused`, `ignore`, the waivers and the
//! account, so nothing that is wrong with the spec, the catalogs or the next hop can stop it.

use std::time::{Duration, Instant};

use k8s_openapi::jiff::{SignedDuration, Timestamp};

use super::converge::{converge, repair_installed};
use super::converged::{due_rule_sources, groups, is_converged};
use super::memory::{Converged, Memory, Upkeep};
use super::subject::Subject;
use crate::cluster::observe;
use crate::cluster::pursue::{self, Outcome};
use crate::cluster::records::RecordHandle;
use crate::decide::api::WayOut;
use crate::decide::base::object::ObjectKey;
use crate::decide::base::text;
use crate::decide::change::{Action, Goal, Removal};
use crate::decide::check::{Problem, Topic};
use crate::decide::plan::notice::Notice;
use crate::decide::plan::{Health, Maintained, Wake};
use crate::decide::record::{Record, Release};

/// Pods are not watched, so those of an unhealthy workload are asked this often.
const POD_INTERVAL: Duration = Duration::from_secs(5);
/// A step's pods have nothing to say before this.
const POD_GRACE: SignedDuration = SignedDuration::from_secs(2);
/// How often to look at what is waited for, beside its watch.
pub const WAIT_INTERVAL: Duration = Duration::from_secs(2);

pub async fn maintain(subject: &Subject<'_>, record: &mut RecordHandle, memory: &mut Memory) -> Maintained {
    let Some(release) = record.running().cloned() else { return Maintained::default() };
    let mut wake = Wake::default();
    let outcome = match is_converged(subject, record, &mut memory.upkeep).await {
        true => Outcome::default(),
        false => apply(subject, &release, record, memory).await,
    };
    let is_applied = outcome.result() == Ok(None);
    memory.upkeep.applying.note(!is_applied);
    let may_write = !subject.spec.is_paused() && !record.is_in_doubt();
    let mut tidied = Ok(());
    if may_write {
        tidied = prune(subject, record, &mut memory.upkeep, &mut wake).await;
        tidied = tidied.and(match is_applied {
            true => switch(subject, record, &outcome, &mut wake).await,
            false => repair_installed(subject, record, memory).await,
        });
    }
    let (workloads, ways_out) = workloads(subject, record, &mut memory.upkeep, &mut wake).await;

    let mut notes = leftovers(&release, &memory.upkeep, &mut wake);
    let Outcome { problem, waiting, unusable, is_rejected, .. } = outcome;
    // Between steps, an object that cannot be put back makes the release unusable. A CRD that is being deleted is one.
    let stuck = if record.pending.is_none() { waiting.as_ref().map(Problem::fault) } else { None };
    let problem = problem.or(stuck).or(unusable);
    for tenants in due_rule_sources(subject, record).into_values() {
        wake.topics.push(Topic::Package(record.package.clone()));
        wake.topics.extend(tenants.into_iter().map(|(name, _)| Topic::Extension(name)));
    }
    let awaited = memory.upkeep.converged.as_ref().and_then(|converged| converged.awaited.first());
    if waiting.is_some() || awaited.is_some() {
        wake.within(WAIT_INTERVAL);
    }
    let health = match (&problem, &workloads, waiting) {
        (Some(problem), ..) if is_rejected && record.pending.is_some() => Health::Failed(problem.cause.clone()),
        (Some(problem), ..) | (_, Err(problem), _) => Health::Unhealthy(problem.cause.clone()),
        (_, _, Some(waiting)) => {
            notes = vec![waiting.clone()];
            Health::Unhealthy(waiting)
        }
        (_, Ok(Health::Healthy), None) if let Some(workload) = awaited => {
            Health::Unhealthy(format!("what waited for {workload} has yet to be written"))
        }
        (_, Ok(health), None) => health.clone(),
    };
    Maintained {
        health,
        is_partly_applied: !is_applied,
        // A rebuilt record lists no object until its bundle has been read.
        workloads: if record.inventory.wanted().next().is_some() { workloads.as_ref().ok().cloned() } else { None },
        problem: problem.or(tidied.and(workloads).err()),
        certificate_expiry: memory.upkeep.converged.as_ref().and_then(|it| it.certificate).map(|(expires, _)| expires),
        notes,
        ways_out,
        unmet: None,
        wake,
    }
}

async fn apply(subject: &Subject<'_>, release: &Release, record: &mut RecordHandle, memory: &mut Memory) -> Outcome {
    let outcome = converge(subject, release, record, memory).await;
    let mut outcome = outcome.unwrap_or_else(|problem| Outcome { problem: Some(problem), ..Outcome::default() });
    outcome.problem = outcome.problem.map(|problem| problem.about(&release.name, &release.version));
    if outcome.result() != Ok(None) {
        // Without its namespace every write fails, each in words that name only the object.
        let goal = Goal::Namespaces { namespace: &subject.spec.namespace, watch: &release.watch_namespace };
        if let Err(problem) = pursue::look(&subject.applier, &goal, &record.inventory, false).await
            && problem.needs_person()
        {
            return Outcome { problem: Some(problem), ..Outcome::default() };
        }
    }
    outcome
}

/// Removes what an installed release no longer holds, and the stored bundles that the record no longer names.
async fn prune(
    subject: &Subject<'_>,
    record: &mut RecordHandle,
    upkeep: &mut Upkeep,
    wake: &mut Wake,
) -> Result<(), Problem> {
    let stale: Vec<ObjectKey> = record.inventory.stale().cloned().collect();
    upkeep.pruning = None;
    if record.pending.is_none() && !stale.is_empty() {
        subject.applier.check_account().await?;
        let goal = Goal::Remove(&stale, Removal::Prune);
        let outcome = pursue::reach(&subject.applier, &goal, &record.inventory, upkeep.removal.is_overdue()).await;
        upkeep.removal.note(outcome.problem.is_some());
        subject.tell_of_kept(&outcome.written);
        if !outcome.left.is_empty() {
            record.save(record.clone().pruned(&Vec::from_iter(outcome.left.iter().cloned()))).await?;
        }
        upkeep.pruning = outcome.result()?;
        if upkeep.pruning.is_some() {
            wake.within(WAIT_INTERVAL);
        }
    }
    Ok(subject.context.store.collect(subject.name, Some(record)).await?)
}

/// Gets the running release's workloads going, and stops those that its step drops.
async fn switch(subject: &Subject<'_>, record: &Record, applied: &Outcome, wake: &mut Wake) -> Result<(), Problem> {
    // A CRD that is left unusable may still convert through one of them.
    let stops_dropped = applied.unusable.is_none() && observe::may_stop_dropped(&subject.applier, record).await?;
    let outcome = pursue::reach(&subject.applier, &Goal::Switch { stops_dropped }, &record.inventory, false).await;
    for change in outcome.written.iter().filter(|change| change.action == Action::Stop) {
        tracing::info!(extension = subject.name, object = %change.key, "stopping what the step drops");
    }
    for change in outcome.written.iter().filter(|change| change.key.kind == "Pod") {
        subject.tell(Notice::normal("PodReplaced", format!("{} is deleted: {}", change.key, change.reason)));
    }
    subject.tell_of_kept(&outcome.written);
    if outcome.result()?.is_some() {
        wake.within(WAIT_INTERVAL);
    }
    Ok(())
}

async fn workloads(
    subject: &Subject<'_>,
    record: &Record,
    Upkeep { needs_pods, untimed, .. }: &mut Upkeep,
    wake: &mut Wake,
) -> (Result<Health, Problem>, Vec<WayOut>) {
    let step_age = record.pending.as_ref().map(|step| Timestamp::now().duration_since(step.counts_from()));
    let grace: Option<Duration> = step_age.and_then(|age| POD_GRACE.saturating_sub(age).try_into().ok());
    let mut health =
        observe::health(&subject.applier, &record.inventory, needs_pods, step_age, untimed, grace.is_none()).await;
    if !matches!(health, Ok(Health::Healthy)) {
        wake.within(grace.unwrap_or(POD_INTERVAL).min(POD_INTERVAL));
    }
    // The Leases only add detail, so a failure to read them is none of the extension's.
    if let (Ok(Health::Unhealthy(cause) | Health::Failed(cause)), true) =
        (&mut health, step_age.is_some() && grace.is_none())
        && let Ok(Some(deadlock)) = observe::lease_in_the_way(&subject.applier, record).await
    {
        *cause += &format!("; {}", deadlock.cause);
        return (health, deadlock.ways_out);
    }
    (health, Vec::new())
}

/// Describes what is not as the bundle has it, and sets the time to look at that again.
fn leftovers(release: &Release, upkeep: &Upkeep, wake: &mut Wake) -> Vec<String> {
    let mut notes: Vec<String> = Vec::new();
    let now: Instant = Instant::now();
    let contested = upkeep.flaps.contested(now);
    if !contested.is_empty() {
        let objects = text::list(contested.iter().map(|(key, _)| key), ", ", 10);
        notes.push(format!("something keeps changing {objects} back, so repair has slowed down"));
        contested.iter().for_each(|(_, at)| wake.within(*at - now));
    }
    notes.extend(upkeep.pruning.clone());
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
