//! Opening an extension's record: from memory, from its Secret, or as [`recovery`] says if that cannot be trusted.

use super::attachment::Attachment;
use super::memory::Memory;
use super::subject::Subject;
use super::take_over;
use crate::cluster::observe;
use crate::cluster::records::RecordHandle;
use crate::decide::base::object::{DEPLOYMENT, ObjectKey};
use crate::decide::check::Problem;
use crate::decide::plan::notice::Notice;
use crate::decide::plan::recovery::{self, Evidence, Recovery};
use crate::decide::record::Record;

pub async fn open(
    subject: &Subject<'_>,
    attachment: &mut Attachment<'_>,
    memory: &mut Memory,
) -> Result<RecordHandle, Problem> {
    if take_over::is_due(subject, attachment) {
        memory.record = None;
        take_over::take_over(subject, attachment, &mut memory.fetcher).await?;
    }
    let mut record = match memory.record.take().filter(RecordHandle::is_current) {
        Some(record) => record,
        None => {
            // A step may have ended or begun without this task learning of it.
            memory.upkeep.converged = None;
            memory.upkeep.desired = None;
            memory.upkeep.history = Default::default();
            read(subject).await?
        }
    };
    take_over::finish(subject, attachment, &mut record).await?;
    Ok(record)
}

async fn read(subject: &Subject<'_>) -> Result<RecordHandle, Problem> {
    let store = &subject.context.store;
    let found = store.load(subject.name).await?;
    let stored = found.as_ref().and_then(|found| found.record.as_ref().ok());
    let recovery = recovery::recover(found.as_ref(), &evidence(subject, stored).await?)?;
    let (version, receipt) = found.map(|found| (found.version, found.receipt)).unzip();
    let handle = |record: Record| RecordHandle::new(store, subject.name, record, version);
    let (record, notice) = match recovery {
        Recovery::Use(record) => {
            let mut handle = handle(record);
            handle.receipt = receipt.flatten();
            return Ok(handle);
        }
        Recovery::InstallOver(mut record) => {
            let mut objects = observe::labelled(&subject.applier).await?;
            objects.extend(record.inventory.keys().cloned());
            record.inventory.aim_at(objects);
            return Ok(handle(record));
        }
        Recovery::Rewrite(record) => (record, None),
        Recovery::Rebuild(record, why) => (record, Some(Notice::warning("RecordRebuilt", why))),
    };
    let mut handle = handle(record.clone());
    handle.save(record).await?;
    notice.into_iter().for_each(|notice| subject.tell(notice));
    Ok(handle)
}

/// It costs a request only for each Deployment that the `stored` record does not account for.
pub async fn evidence<'a>(subject: &Subject<'a>, stored: Option<&Record>) -> Result<Evidence<'a>, Problem> {
    let context = subject.context;
    let namespace = &subject.spec.namespace;
    let mut deployments = Vec::new();
    for (name, watched) in context.watches.deployments(namespace, subject.name).await? {
        let key = ObjectKey::new("apps", DEPLOYMENT, namespace, &name);
        let version = watched.workload.and_then(|workload| workload.bundle.clone());
        let is_expected = stored.is_some_and(|record| version.as_ref().is_none_or(|it| !record.is_behind(it)));
        // The watch may lag behind an uninstall that has just ended.
        if is_expected || subject.applier.own_metadata(&key).await?.is_some() {
            deployments.push((key, version));
        }
    }
    let reported = subject.reported();
    let reported_files = reported.and_then(|install| context.store.find(subject.name, install.image.as_ref()?));
    Ok(Evidence { secret: subject.secret(), spec: subject.spec, reported, reported_files, deployments })
}
