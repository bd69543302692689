//! The finalizer: remove what the policy says, then the record. The policy is read anew on every try.

use serde_json::json;

use super::attachment::{Attachment, Cascade};
use super::maintain::WAIT_INTERVAL;
use super::memory::Memory;
use super::subject::Subject;
use super::{dependencies, open, take_over};
use crate::cluster::apply::{self, Applier, Removal, Removed, custom_objects};
use crate::cluster::takeover;
use crate::decide::api::{UninstallPolicy, WayOut, marks};
use crate::decide::base::object::{CRD, ObjectKey};
use crate::decide::base::text;
use crate::decide::bundle::Phase;
use crate::decide::check::Problem;
use crate::decide::plan::notice::Notice;
use crate::decide::plan::recovery::{self, Untouchable};
use crate::decide::plan::{Advanced, Standing};
use crate::decide::record::Record;

const OWN_CRD: &str = "clusterextensions.olm.operatorframework.io";

/// What an uninstall still waits for.
struct Waiting {
    what: String,
    way_out: Option<WayOut>,
}

pub async fn uninstall(subject: &Subject<'_>, attachment: &mut Attachment<'_>, memory: &mut Memory) -> Advanced {
    let outcome = finalize(subject, attachment, memory).await;
    memory.upkeep.removal.note(outcome.is_err());
    let standing = Standing::Uninstalling("uninstalling".to_owned());
    match outcome {
        Ok(Some(Waiting { what, way_out })) => {
            let (standing, ways_out) = (Standing::Uninstalling(what), Vec::from_iter(way_out));
            let mut advanced = Advanced { standing, ways_out, ..Advanced::default() };
            advanced.wake.within(WAIT_INTERVAL);
            advanced
        }
        // There is nobody left to read a status.
        Ok(None) => Advanced { standing, ..Advanced::stopped(Problem::outdated()) },
        Err(problem) => Advanced { standing, ..Advanced::stopped(problem) },
    }
}

async fn finalize(
    subject: &Subject<'_>,
    attachment: &mut Attachment<'_>,
    memory: &mut Memory,
) -> Result<Option<Waiting>, Problem> {
    // OLM v1's finalizers are all that keeps the garbage collector from an operator that is not yet taken over.
    let is_ours = |finalizer: &str| finalizer == marks::UNINSTALL || takeover::v1::is_finalizer(finalizer);
    if !attachment.finalizers().iter().any(|finalizer| is_ours(finalizer)) {
        return Ok(None);
    }
    if take_over::is_due(subject, attachment) {
        take_over::take_over(subject, attachment, &mut memory.fetcher).await?;
    }
    let waiting = clear_away(subject, attachment, memory.upkeep.has_waited_for_data()).await?;
    if waiting.is_none() {
        attachment.detach(is_ours).await?;
        tracing::info!("uninstalled");
    }
    Ok(waiting)
}

async fn clear_away(
    subject: &Subject<'_>,
    attachment: &Attachment<'_>,
    give_up: bool,
) -> Result<Option<Waiting>, Problem> {
    let context = subject.context;
    // Removing ratline removes no operator. The record stays too, so that putting ratline back resumes from it.
    let own_crd = context.shared.cluster.metadata(&ObjectKey::crd(OWN_CRD)).await?;
    if own_crd.is_none_or(|crd| crd.deletion_timestamp.is_some()) {
        return Ok(None);
    }
    let asked = subject.spec.uninstall.clone().unwrap_or_default().policy;
    let cascade = attachment.cascade(context.anchors.is_deleted_in_foreground(&attachment.metadata)).await?;
    let policy = if cascade == Cascade::Delete { asked } else { UninstallPolicy::Orphan };
    let found = context.store.load(subject.name).await?;
    match found.as_ref().and_then(|found| recovery::untouchable(found, subject.spec, &subject.secret())) {
        Some(Untouchable::NewerFormat(problem)) if policy != UninstallPolicy::Orphan => return Err(problem),
        Some(_) => return Ok(None),
        None => {}
    }
    let record = found.and_then(|found| found.record.ok());
    if let Some(what) = record.as_ref().and_then(|record| dependencies::dependents_first(subject, record))
        && policy != UninstallPolicy::Orphan
    {
        return Ok(Some(Waiting { what, way_out: None }));
    }
    if policy != UninstallPolicy::Orphan
        && let Some(waiting) = remove_objects(subject, record.as_ref(), policy, give_up).await?
    {
        return Ok(Some(waiting));
    }
    if let Some(record) = record.as_ref().filter(|_| policy == UninstallPolicy::Orphan) {
        if cascade == Cascade::Unknown {
            let why =
                "its anchor ConfigMap is gone, so this may be --cascade=orphan; the operator and its data are kept";
            subject.tell(Notice::warning("Kept", why.to_owned()));
        }
        apply::orphan(&subject.applier, record.inventory.keys()).await?;
    }
    context.store.remove(subject.name).await?;
    Ok(None)
}

async fn remove_objects(
    subject: &Subject<'_>,
    record: Option<&Record>,
    policy: UninstallPolicy,
    give_up: bool,
) -> Result<Option<Waiting>, Problem> {
    // Without its account, the extension borrows the controller's rights: for recorded objects, and never for data.
    let has_account = match subject.applier.check_account().await {
        Err(apply::Error::NoAccount(_)) => false,
        checked => checked.map(|()| true)?,
    };
    let applier = if has_account { &subject.applier } else { &subject.applier.as_controller() };
    let mut objects: Vec<ObjectKey> = record.iter().flat_map(|record| record.inventory.keys()).cloned().collect();
    let evidence = open::evidence(subject, record).await?;
    let is_complete = !objects.is_empty() && record.is_some_and(|record| evidence.newer_than(record).is_none());
    if !is_complete && has_account {
        objects.extend(apply::labelled(applier).await?);
        objects.sort();
        objects.dedup();
    }

    let keep_data = !(policy == UninstallPolicy::DeleteAll && has_account);
    let removal = Removal { keep_data, may_rewrite: has_account, give_up };
    let watched = record.and_then(Record::running).map(|release| release.watch_namespace.as_str());
    let blocking = if keep_data { Vec::new() } else { delete_data(applier, &objects, watched, removal).await? };
    if !blocking.is_empty() {
        let what = format!(
            "the operator runs on until these are deleted: {}. To keep them instead, set spec.uninstall.policy to KeepData",
            text::list(blocking, ", ", 10)
        );
        return Ok(Some(Waiting {
            what,
            way_out: Some(WayOut::new("keep them", json!({"uninstall": {"policy": "KeepData"}}))),
        }));
    }
    let mut removed = Removed::default();
    let outcome = if keep_data {
        let recorded = record.and_then(Record::running).filter(|_| is_complete).map(|release| release.version.clone());
        let last_ran = recorded.or_else(|| subject.reported()?.bundle.version.parse().ok());
        apply::remove_but_data(applier, objects, last_ran.as_ref(), removal, &mut removed).await
    } else {
        apply::remove(applier, objects, removal, &mut removed).await
    };
    removed.notes.into_iter().for_each(|note| subject.tell(Notice::normal("Kept", note)));
    outcome?;
    let what = format!("waiting for the finalizers of {}", text::list(&removed.waiting, ", ", 10));
    Ok((!removed.waiting.is_empty()).then_some(Waiting { what, way_out: None }))
}

/// Deletes the custom objects, and describes those that finalizers still hold.
async fn delete_data(
    applier: &Applier<'_>,
    objects: &[ObjectKey],
    watched: Option<&str>,
    removal: Removal,
) -> Result<Vec<String>, Problem> {
    let mut blocking: Vec<String> = Vec::new();
    for crd in objects.iter().filter(|key| key.kind == CRD) {
        let left = custom_objects::delete_objects(applier, crd, watched).await;
        // A webhook that refuses is obeyed. One that does not answer would hold the uninstall for ever.
        if removal.give_up && left.as_ref().is_err_and(|error| error.to_string().contains("failed calling webhook")) {
            let webhooks = objects.iter().filter(|key| Phase::of(&key.kind) == Phase::Webhooks);
            apply::remove(applier, webhooks.cloned().collect(), removal, &mut Removed::default()).await?;
        }
        blocking.extend(left?);
    }
    Ok(blocking)
}
