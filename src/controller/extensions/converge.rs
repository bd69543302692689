//! Bringing the running release's objects to what its bundle renders, and knowing when they are so already.

use std::collections::BTreeSet;
use std::time::Instant;

use k8s_openapi::jiff::Timestamp;

use super::memory::{Converged, Memory, Upkeep};
use super::render::Occasion;
use super::subject::Subject;
use crate::cluster::apply::{self, Applied, Mode, certificates};
use crate::cluster::records::RecordHandle;
use crate::cluster::takeover;
use crate::controller::dispatcher::RESYNC;
use crate::decide::base::object::{self, ObjectKey};
use crate::decide::base::text;
use crate::decide::bundle::desired::Desired;
use crate::decide::check::{Problem, Topic};
use crate::decide::plan::RenderInput;
use crate::decide::plan::notice::Notice;
use crate::decide::plan::program::operands;
use crate::decide::record::{Circumstances, Item, Receipt, Record, Release};

fn live_stamp(subject: &Subject, item: &Item) -> Option<String> {
    subject.context.watches.seen(&item.key, subject.name).filter(|seen| !seen.deleting).map(|seen| seen.stamp)
}

fn digest_of_live_stamps(subject: &Subject, record: &Record) -> String {
    object::digest(record.inventory.wanted().filter_map(|item| live_stamp(subject, item)).collect::<String>())
}

pub fn groups(objects: &[ObjectKey]) -> Vec<Topic> {
    objects.iter().map(|key| Topic::ApiGroup(key.group.clone())).collect()
}

/// Whether the last apply still holds, be it this process's or the one that the record's receipt tells of.
pub async fn is_converged(subject: &Subject<'_>, record: &RecordHandle, upkeep: &mut Upkeep) -> bool {
    if upkeep.converged.is_none() && upkeep.desired.is_none() && !upkeep.has_tried {
        honour_receipt(subject, record, upkeep).await;
    }
    let Some(Converged { paused_at, skipped, uncorrected, certificate, at, account }) = &mut upkeep.converged else {
        return false;
    };
    let is_due = at.elapsed() >= RESYNC;
    if is_due || subject.context.subscriptions.has_changed(&groups(skipped), *at) {
        *at = Instant::now();
        if (is_due && !uncorrected.is_empty()) || !are_unserved(subject, skipped).await {
            return false;
        }
    }
    let is_left_out = |key: &ObjectKey| {
        skipped.contains(key) || uncorrected.contains(key) || subject.context.watches.is_guest(key, subject.name)
    };
    let is_in_place = |item: &Item| live_stamp(subject, item).is_some_and(|live| Some(live) == item.stamp);
    certificate.is_none_or(|(_, renews)| Timestamp::now() < renews)
        && account.as_deref() == subject.spec.account()
        && match paused_at {
            Some(digest) => subject.spec.is_paused() && *digest == digest_of_live_stamps(subject, record),
            None => record.inventory.wanted().all(|item| is_in_place(item) || is_left_out(&item.key)),
        }
}

async fn are_unserved(subject: &Subject<'_>, objects: &[ObjectKey]) -> bool {
    for (group, kind) in BTreeSet::from_iter(objects.iter().map(|key| (&key.group, &key.kind))) {
        if !matches!(subject.context.watches.of(group, kind).await, Ok(None)) {
            return false;
        }
    }
    true
}

/// Starts the watches that an apply would, and takes what the receipt says if nothing has changed since.
async fn honour_receipt(subject: &Subject<'_>, record: &RecordHandle, upkeep: &mut Upkeep) -> Option<()> {
    let (context, at) = (subject.context, Instant::now());
    let receipt = record.receipt.clone().filter(|_| record.pending.is_none())?;
    context.store.holds(subject.name, &record.running()?.files).then_some(())?;
    for Item { key, .. } in record.inventory.wanted().filter(|item| !receipt.skipped.contains(&item.key)) {
        context.watches.of(&key.group, &key.kind).await.ok()??;
    }
    let Receipt { valid_for, skipped, needs_pods, kinds, certificate, secrets } = receipt;
    if circumstances(subject, record, &secrets).await? == valid_for && are_unserved(subject, &skipped).await {
        let account = subject.spec.account().map(str::to_owned);
        (upkeep.needs_pods, upkeep.kinds) = (needs_pods, Some(kinds));
        upkeep.converged = Some(Converged { account, paused_at: None, skipped, uncorrected: vec![], certificate, at });
    }
    Some(())
}

/// The digest that a receipt must have at this moment.
async fn circumstances(subject: &Subject<'_>, record: &Record, secrets: &[ObjectKey]) -> Option<String> {
    let controller = &subject.context.identity().await?;
    let secrets = secrets.iter().map(|key| subject.context.watches.seen(key, subject.name)?.revision).collect();
    let (account, release, inventory) = (subject.spec.account(), record.running()?, &record.inventory);
    Some(Circumstances { controller, account, release, inventory, secrets }.digest())
}

/// Applies the release. Returns what the rest of it waits for, if anything.
pub async fn converge(
    subject: &Subject<'_>,
    release: &Release,
    record: &mut RecordHandle,
    memory: &mut Memory,
) -> Result<Option<String>, Problem> {
    let (applier, upkeep, at) = (&subject.applier, &mut memory.upkeep, Instant::now());
    let is_retry = record.pending.is_some() || (upkeep.has_tried && upkeep.converged.is_none());
    (upkeep.has_tried, upkeep.converged) = (true, None);
    let receipt_before = record.receipt.take();
    let (mut desired, _room) = match upkeep.desired.take() {
        Some(rendered) => rendered,
        None => {
            let files = subject.stored_files(release, record, &mut memory.fetcher).await?;
            let input = RenderInput::of(release, &subject.spec.namespace);
            let occasion = if is_retry { Occasion::Retry } else { Occasion::Repair };
            let (rendered, room) = subject.render(files, input, occasion).await?;
            let desired =
                crate::decide::plan::desired(rendered.rendering, release, subject.name, &subject.spec.namespace);
            widen_inventory(subject, record, &desired).await?;
            applier.check_account().await?;
            (desired, room)
        }
    };
    upkeep.needs_pods = desired.needing_pods();
    upkeep.kinds = Some(operands::defined(desired.manifests.iter().map(|manifest| &manifest.object)));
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
    let (Applied { skipped, uncorrected, deferred, .. }, certificate) = (applied, certificates.due());
    if paused_at.is_none() && uncorrected.is_empty() && deferred.is_empty() {
        let (skipped, needs_pods, kinds) = (skipped.clone(), upkeep.needs_pods.clone(), upkeep.kinds.clone());
        let secrets = certificates.secrets(&desired.namespace);
        let valid_for = circumstances(subject, record, &secrets).await;
        let receipt = |(valid_for, kinds)| Receipt { valid_for, skipped, needs_pods, kinds, certificate, secrets };
        record.receipt = valid_for.zip(kinds).map(receipt);
    }
    // A step stores its stamps when it ends. Others are stored now, or a restart would take them for drift.
    let has_new_receipt = record.receipt.is_some() && record.receipt != receipt_before;
    if record.pending.is_none() && (record.inventory != stamps_before || has_new_receipt) {
        record.save(record.clone()).await?;
    }
    let account = subject.spec.account().map(str::to_owned);
    upkeep.converged = Some(Converged { account, paused_at, skipped, uncorrected, certificate, at });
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
    let holders = subject.context.fleet().holders(subject.name, shared);
    subject.claim(&objects, &holders)?;
    let mut widened = record.clone();
    widened.inventory.aim_at(objects);
    Ok(record.save(widened).await?)
}
