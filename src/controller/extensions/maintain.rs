//! The first stage: apply or repair the running release, renew its certificates, prune, and look at its health.
//!
//! It works from the record and the stored bundle. Of the spec it reads only `paused` and the account, so nothing that
//! is wrong with the spec, the catalogs or the next hop can stop it.

use std::time::{Duration, Instant};

use k8s_openapi::jiff::{SignedDuration, Timestamp};

use super::converge::{converge, groups, is_converged};
use super::memory::{Converged, Memory, Upkeep};
use super::subject::Subject;
use crate::cluster::apply::{self, Removal, Removed};
use crate::cluster::records::RecordHandle;
use crate::decide::base::object::ObjectKey;
use crate::decide::base::text;
use crate::decide::check::Problem;
use crate::decide::plan::notice::Notice;
use crate::decide::plan::{Health, Maintained, Wake};
use crate::decide::record::{Record, Release};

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
    if !is_converged(subject, record, &mut memory.upkeep).await {
        applied = converge(subject, &release, record, memory)
            .await
            .map_err(|problem| problem.about(&release.name, &release.version));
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
