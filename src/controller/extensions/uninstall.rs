//! The finalizer: remove what the policy says, then the record. The policy is read anew on every try.

use serde_json::json;

use super::attachment::{Attachment, Cascade};
use super::maintain::WAIT_INTERVAL;
use super::memory::Memory;
use super::subject::Subject;
use super::{dependencies, open, take_over};
use crate::cluster::takeover;
use crate::cluster::uninstall::Uninstall;
use crate::decide::api::{UninstallPolicy, WayOut, marks};
use crate::decide::base::object::ObjectKey;
use crate::decide::change::Action;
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
            let standing = Standing::Uninstalling(what);
            let ways_out = Vec::from_iter(way_out);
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
    let waiting = clear_away(subject, attachment, memory.upkeep.removal.is_overdue()).await?;
    if waiting.is_none() {
        attachment.detach(is_ours).await?;
        tracing::info!("uninstalled");
    }
    Ok(waiting)
}

async fn clear_away(
    subject: &Subject<'_>,
    attachment: &Attachment<'_>,
    is_overdue: bool,
) -> Result<Option<Waiting>, Problem> {
    let context = subject.context;
    // Removing ratline removes no operator. The record stays too, so that putting ratline back resumes from it.
    let own_crd = context.shared.cluster.metadata(&ObjectKey::crd(OWN_CRD)).await?;
    if own_crd.is_none_or(|crd| crd.deletion_timestamp.is_some()) {
        return Ok(None);
    }
    let in_spec = subject.spec.uninstall.clone().unwrap_or_default().policy;
    let cascade = attachment.cascade(context.anchors.is_deleted_in_foreground(&attachment.metadata)).await?;
    let policy = if cascade == Cascade::Delete { in_spec } else { UninstallPolicy::Orphan };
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
    if cascade == Cascade::Unknown && record.is_some() {
        let why = "its anchor ConfigMap is gone, so this may be --cascade=orphan; the operator and its data are kept";
        subject.tell(Notice::warning("Kept", why.to_owned()));
    }
    let waiting = remove_objects(subject, record.as_ref(), policy, is_overdue).await?;
    if waiting.is_none() {
        context.store.remove(subject.name).await?;
    }
    Ok(waiting)
}

async fn remove_objects(
    subject: &Subject<'_>,
    record: Option<&Record>,
    policy: UninstallPolicy,
    is_overdue: bool,
) -> Result<Option<Waiting>, Problem> {
    let is_current = match record {
        Some(record) => open::evidence(subject, Some(record)).await?.newer_than(record).is_none(),
        None => false,
    };
    let uninstall = Uninstall::prepare(&subject.applier, record, is_current, policy, subject.reported()).await?;
    let outcome = uninstall.run(is_overdue).await;
    subject.tell_of_kept(&outcome.written);
    let awaits_data = outcome.settled.iter().any(|change| change.action == Action::Empty);
    let way_out = awaits_data.then(|| WayOut::new("keep them", json!({"uninstall": {"policy": "KeepData"}})));
    Ok(outcome.result()?.map(|what| Waiting { what, way_out }))
}
