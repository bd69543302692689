//! One reconcile of one extension: open the record, maintain what runs, and then advance towards the spec.

use super::advance::{Progress, advance};
use super::attachment::Attachment;
use super::dependencies::check_requirements;
use super::maintain::maintain;
use super::memory::Memory;
use super::open::open;
use super::subject::Subject;
use super::take_over;
use super::uninstall::uninstall;
use crate::decide::plan::{Advanced, Report, Standing};

pub async fn reconcile(subject: &Subject<'_>, attachment: &mut Attachment<'_>, memory: &mut Memory) -> Report {
    if attachment.is_deleting() {
        return uninstall(subject, attachment, memory).await.into();
    }
    if subject.spec.is_paused() && take_over::is_due(subject, attachment) {
        return Advanced { standing: Standing::Paused, ..Advanced::default() }.into();
    }
    let mut record = match open(subject, attachment, memory).await {
        Ok(record) => record,
        Err(problem) => return Advanced::stopped(problem).into(),
    };
    let attached = if record.running().is_some() { attachment.attach().await } else { Ok(()) };
    // Each hop begins from a fresh look at the spec, and after a status that names the last one.
    let mut may_hop = true;
    let (mut maintained, advanced) = loop {
        let maintained = maintain(subject, &mut record, memory).await;
        if let Err(problem) = &attached {
            break (maintained, Advanced::stopped(problem.clone()));
        }
        match advance(subject, attachment, &mut record, memory, &maintained, may_hop).await {
            Progress::Stepped { began_hop } => may_hop &= !began_hop,
            Progress::Stayed(advanced) => break (maintained, *advanced),
        }
    };
    check_requirements(subject, &record, &mut maintained).await;
    let report = Report { record: record.is_conclusive().then(|| record.clone()), maintained, advanced };
    memory.record = Some(record);
    report
}
