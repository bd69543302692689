//! Making the cluster match the record: apply the current release, prune after an installed one, look at its health.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use k8s_openapi::jiff::{SignedDuration, Timestamp};

use super::failure::Failure;
use super::pass::Pass;
use crate::apply::{Applied, Desired, Mode, Removal, Removed, Seen};
use crate::object::{self, ObjectKey};
use crate::record::{Item, Record, Release};
use crate::step::Health;
use crate::text;

/// Pods are not watched, so those of an unhealthy Deployment are asked this often.
const POD_INTERVAL: Duration = Duration::from_secs(5);
/// A step's pods have nothing to say before this.
const POD_GRACE: SignedDuration = SignedDuration::from_secs(2);
/// How often to look for the kinds of skipped objects, should no CRD announce them.
const SKIPPED_INTERVAL: Duration = Duration::from_secs(60);
/// How often to look at what is waited for, beside its watch.
pub(super) const WAIT_INTERVAL: Duration = Duration::from_secs(2);
/// How long a failure to list or rewrite custom objects is retried before their CRD is kept as it is.
pub(super) const DATA_PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct Observed {
    /// Of the release as a whole: it is not healthy before all of it is applied.
    pub health: Health,
    /// Of its Deployments alone, if that is known.
    pub workloads: Option<Health>,
    pub failure: Option<Failure>,
}

/// The current release was applied in full. While this holds, a reconcile neither renders it nor sends a request.
pub(super) struct Converged {
    /// While paused, a digest of how the objects stood, drift and all.
    paused_at: Option<String>,
    skipped: Vec<ObjectKey>,
    /// When the first certificate expires, and when it is to be renewed.
    certificate: Option<(Timestamp, Timestamp)>,
    surroundings: u64,
    at: Instant,
}

impl Pass<'_> {
    pub(super) async fn converge(&mut self) -> Observed {
        let mut applied = Ok(None);
        if let Some(release) = self.held.record.current().filter(|_| !self.is_converged()).cloned() {
            self.memory.converged = None;
            applied = self.apply(&release).await.map_err(|failure| failure.of(&release.name, &release.version));
        }
        let pruned = if self.spec.is_paused() || self.in_doubt { Ok(()) } else { self.prune().await };

        let record: &Record = &self.held.record;
        let step_age = record.pending.as_ref().map(|step| Timestamp::now().duration_since(step.began));
        let grace: Option<Duration> = step_age.and_then(|age| POD_GRACE.saturating_sub(age).try_into().ok());
        let workloads = self.applier.health(&record.inventory, step_age, grace.is_none()).await.map_err(Failure::from);
        if !matches!(workloads, Ok(Health::Healthy)) {
            self.report.recheck_in(POD_INTERVAL);
            grace.inspect(|grace| self.report.recheck_in(*grace));
        }
        self.note_leftovers();

        let health = match (&applied, &workloads) {
            (Err(failure), _) | (_, Err(failure)) => Health::Unhealthy(failure.cause().to_string()),
            (Ok(Some(waiting)), _) => Health::Unhealthy(waiting.clone()),
            (Ok(None), Ok(health)) => health.clone(),
        };
        if let Ok(Some(waiting)) = &applied {
            self.report.recheck_in(WAIT_INTERVAL);
            self.report.notes = vec![waiting.clone()];
        }
        // A rebuilt record lists no object until its bundle has been read.
        let is_listed = self.held.record.inventory.wanted().next().is_some();
        let known = workloads.as_ref().ok().filter(|_| is_listed).cloned();
        Observed { health, workloads: known, failure: applied.and(pruned).and(workloads).err() }
    }

    fn seen(&self, item: &Item) -> Option<Seen> {
        self.context.watches.seen(&item.key, self.name).filter(|seen| !seen.deleting)
    }

    fn standing_digest(&self) -> String {
        let stamps =
            self.held.record.inventory.wanted().map(|item| self.seen(item).map(|seen| seen.stamp).unwrap_or_default());
        object::digest(stamps.collect::<String>())
    }

    fn is_converged(&self) -> bool {
        let Some(converged) = &self.memory.converged else { return false };
        let in_place = |item: &Item| {
            converged.skipped.contains(&item.key) || self.seen(item).is_some_and(|seen| Some(seen.stamp) == item.stamp)
        };
        let still_unserved =
            converged.surroundings == *self.context.surroundings.borrow() && converged.at.elapsed() < SKIPPED_INTERVAL;
        converged.certificate.is_none_or(|(_, renews)| Timestamp::now() < renews)
            && (converged.skipped.is_empty() || still_unserved)
            && match &converged.paused_at {
                Some(digest) => self.spec.is_paused() && *digest == self.standing_digest(),
                None => self.held.record.inventory.wanted().all(in_place),
            }
    }

    /// Returns what the rest of the release waits for, if anything.
    async fn apply(&mut self, release: &Release) -> Result<Option<String>, Failure> {
        let surroundings = *self.context.surroundings.borrow();
        let mut rendered = match self.rendered.take() {
            Some(rendered) => rendered,
            None => {
                let files = self.stored_files(release).await?;
                let rendered = self.context.renderer.render(files, self.order(release)).await?;
                self.widen_inventory(&rendered.desired).await?;
                self.applier.check_account().await?;
                rendered
            }
        };
        let desired = &mut rendered.desired;
        let (mut applied, mut paused_at): (Applied, Option<String>) = Default::default();
        if self.spec.is_paused() {
            // Nothing is repaired, but a change to a certificate must still be noticed.
            self.context.watches.of("", "Secret").await?;
            paused_at = Some(self.standing_digest());
        }
        let certificates = self.applier.certificates(desired, Timestamp::now()).await?;
        if paused_at.is_none() {
            let mode = Mode { stepping: self.held.record.pending.is_some(), held_crds: &release.held_crds };
            applied =
                self.applier.apply(desired, mode, &mut self.held.record.inventory, &mut self.memory.flaps).await?;
        }
        if applied.waiting.is_none() {
            let was_applied = |key: &ObjectKey| paused_at.is_none() && !applied.deferred.contains(key);
            self.applier.distribute(&certificates, desired, was_applied).await?;
            let (skipped, certificate) = (applied.skipped, certificates.due());
            self.memory.converged =
                Some(Converged { paused_at, skipped, certificate, surroundings, at: Instant::now() });
        }
        Ok(applied.waiting)
    }

    /// A record that was rebuilt, or written by a ratline that rendered otherwise, may not list the same objects.
    async fn widen_inventory(&mut self, desired: &Desired) -> Result<(), Failure> {
        let objects = desired.keys();
        let wanted: BTreeSet<&ObjectKey> = self.held.record.inventory.wanted().map(|item| &item.key).collect();
        if wanted == objects.iter().collect() {
            return Ok(());
        }
        self.claim(&objects)?;
        let mut record = self.held.record.clone();
        record.inventory.aim_at(objects);
        self.save(record).await
    }

    async fn prune(&mut self) -> Result<(), Failure> {
        let stale: Vec<ObjectKey> = self.held.record.inventory.stale().cloned().collect();
        if self.held.record.pending.is_none() && !stale.is_empty() {
            self.applier.check_account().await?;
            let give_up = self.memory.failing_since.is_some_and(|since| since.elapsed() > DATA_PATIENCE);
            let mut removed = Removed::default();
            let outcome =
                self.applier.remove(stale, Removal { keep_data: true, may_rewrite: true, give_up }, &mut removed).await;
            self.announce_kept(&removed.notes);
            if !removed.gone.is_empty() {
                self.save(self.held.record.clone().pruned(&removed.gone)).await?;
            }
            if !removed.waiting.is_empty() {
                self.report.recheck_in(WAIT_INTERVAL);
            }
            outcome?;
        }
        Ok(self.context.store.collect(self.name, Some(&self.held.record)).await?)
    }

    /// Tells the status of what is not as the bundle has it, and sets the time to look at that again.
    fn note_leftovers(&mut self) {
        let now = Instant::now();
        self.report.notes.clear();
        let contested = self.memory.flaps.contested(now);
        if !contested.is_empty() {
            let objects = text::list(contested.iter().map(|(key, _)| key), ", ", 10);
            self.report.notes.push(format!("something keeps changing {objects} back, so repair has slowed down"));
            contested.iter().for_each(|(_, at)| self.report.recheck_in(*at - now));
        }
        if let Some(release) = self.held.record.current().filter(|release| !release.held_crds.is_empty()) {
            let crds = text::list(&release.held_crds, ", ", 10);
            self.report.notes.push(format!(
                "these CRDs stay as they are, because {}'s would hurt their objects: {crds}",
                release.name
            ));
        }
        let Some(converged) = &self.memory.converged else { return };
        if !converged.skipped.is_empty() {
            let objects = text::list(&converged.skipped, ", ", 20);
            self.report.notes.push(format!("skipped until the cluster serves their kinds: {objects}"));
            self.report.recheck_in(SKIPPED_INTERVAL);
            self.report.waits_on_others = true;
        }
        if let Some((expires, renews)) = converged.certificate {
            self.report.certificate_expiry = Some(expires);
            self.report.recheck_at(renews);
        }
    }
}
