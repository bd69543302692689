//! Knowing, with no request and no rendering, that the running release's objects are as they should be.

use std::collections::BTreeSet;
use std::time::Instant;

use k8s_openapi::jiff::Timestamp;

use super::memory::{Converged, Upkeep};
use super::subject::Subject;
use crate::cluster::records::RecordHandle;
use crate::controller::dispatcher::RESYNC;
use crate::decide::base::object::{self, JOB, ObjectKey};
use crate::decide::check::Topic;
use crate::decide::fleet::sharing::{self, RuleSources};
use crate::decide::record::{ApplyInputs, Item, Receipt, Record};

fn live_stamp(subject: &Subject, item: &Item) -> Option<String> {
    let seen = subject.context.watches.own(&item.key, subject.name)?.seen;
    (!seen.deleting).then_some(seen.stamp)
}

/// Whether an object is as it was when it was last applied. A Job is never repaired.
pub fn is_in_place(subject: &Subject, item: &Item) -> bool {
    item.key.kind == JOB || live_stamp(subject, item).is_some_and(|live| Some(live) == item.stamp)
}

fn is_under_way(subject: &Subject, workload: &ObjectKey) -> bool {
    subject.context.watches.own(workload, subject.name).is_some_and(|watched| !watched.seen.is_rolled_out())
}

/// Whose rules belong at this moment in each shared role that the extension writes.
pub fn due_rule_sources(subject: &Subject, record: &Record) -> RuleSources {
    let Some(running) = record.running() else { return RuleSources::new() };
    let writes = |key: &&ObjectKey| {
        key.kind == "ClusterRole" && subject.context.watches.own(key, subject.name).is_some_and(|it| it.seen.is_shared)
    };
    let roles = Vec::from_iter(record.inventory.wanted().map(|item| &item.key).filter(writes));
    let holders = subject.context.fleet().holders(subject.name, roles.iter().copied());
    sharing::rule_sources(roles, &holders, &record.package, running)
}

pub fn digest_of_live_stamps(subject: &Subject, record: &Record) -> String {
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
    let Some(Converged { paused_at, skipped, uncorrected, certificate, at, account, awaited, postponed, rule_sources }) =
        &mut upkeep.converged
    else {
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
        let seen = subject.context.watches.anyones(key).map(|watched| watched.seen);
        let is_guest = seen.is_some_and(|seen| seen.is_guest_of(subject.name) && !seen.deleting);
        skipped.contains(key) || uncorrected.contains(key) || postponed.contains(key) || is_guest
    };
    certificate.is_none_or(|(_, renews)| Timestamp::now() < renews)
        && awaited.iter().all(|workload| is_under_way(subject, workload))
        && account.as_deref() == subject.spec.account()
        && match paused_at {
            Some(digest) => subject.spec.is_paused() && *digest == digest_of_live_stamps(subject, record),
            None => {
                record.inventory.wanted().all(|item| is_in_place(subject, item) || is_left_out(&item.key))
                    && due_rule_sources(subject, record).iter().all(|(role, due)| rule_sources.get(role) == Some(due))
            }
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
    let context = subject.context;
    let at = Instant::now();
    if record.pending.is_some() {
        return None;
    }
    let receipt = record.receipt.clone()?;
    context.store.holds(subject.name, &record.running()?.files).then_some(())?;
    for Item { key, .. } in record.inventory.wanted().filter(|item| !receipt.skipped.contains(&item.key)) {
        context.watches.of(&key.group, &key.kind).await.ok()??;
    }
    let Receipt { valid_for, skipped, needs_pods, kinds, certificate, secrets } = receipt;
    if apply_inputs(subject, record, &secrets).await? == valid_for && are_unserved(subject, &skipped).await {
        let account = subject.spec.account().map(str::to_owned);
        upkeep.needs_pods = needs_pods;
        upkeep.kinds = Some(kinds);
        upkeep.converged = Some(Converged {
            account,
            paused_at: None,
            skipped,
            uncorrected: vec![],
            certificate,
            at,
            awaited: vec![],
            postponed: vec![],
            // A receipt does not say, so a shared role is looked at again.
            rule_sources: RuleSources::new(),
        });
    }
    Some(())
}

/// The digest that a receipt must have at this moment.
pub async fn apply_inputs(subject: &Subject<'_>, record: &Record, secrets: &[ObjectKey]) -> Option<String> {
    let controller = &subject.context.identity().await?;
    let secrets = secrets.iter().map(|key| subject.context.watches.own(key, subject.name)?.revision).collect();
    let account = subject.spec.account();
    let release = record.running()?;
    let inventory = &record.inventory;
    Some(ApplyInputs { controller, account, release, inventory, secrets }.digest())
}
