//! Beginning a step: pull, render and check, all before any write; then store the bundle and record it as pending.
//!
//! A first install, an upgrade, a change of config and a way back all come through here.

use futures::FutureExt;
use k8s_openapi::jiff::Timestamp;

use super::attachment::Attachment;
use super::memory::{Memory, Upkeep};
use super::render::Occasion;
use super::subject::Subject;
use crate::cluster::admit::{self, Depth, RestOfCluster};
use crate::cluster::observe;
use crate::cluster::records::RecordHandle;
use crate::decide::base::text;
use crate::decide::change::{Admitted, ChangeSet};
use crate::decide::check::Problem;
use crate::decide::fleet::neighbours::Neighbours;
use crate::decide::fleet::sharing::{self, Holders};
use crate::decide::plan::notice::Notice;
use crate::decide::plan::{self, Draft, Prepared, RenderInput};
use crate::decide::record::Record;

/// What has begun.
pub enum Begun {
    Step,
    /// The hook that the step has to wait for is recorded.
    Hook,
}

pub async fn begin(
    subject: &Subject<'_>,
    attachment: &mut Attachment<'_>,
    record: &mut RecordHandle,
    memory: &mut Memory,
    mut draft: Draft,
) -> Result<Begun, Problem> {
    let (context, spec) = (subject.context, subject.spec);
    plan::refuse_own_namespace(&spec.namespace, "", &context.shared.namespace)?;
    let files = match draft.hop() {
        Some(hop) => subject.pull(&mut memory.fetcher, &hop.bundle.image).await?,
        None => subject.stored_files(&draft.step.release, record, &mut memory.fetcher).await?,
    };
    draft.step.release.image = files.image.clone();
    draft.step.release.files = files.archive.stored();
    if record.installed.is_none() {
        // An install over a lost record goes on watching what the operator did.
        draft.kept_scope = subject.reported().and_then(|install| install.watch_namespace.clone());
    }
    let input = RenderInput::of_step(&draft, spec);
    let (rendered, room) = subject.render(files.clone(), input, Occasion::NewStep).await?;
    plan::choose_names(&mut draft.step.release, &rendered, record, |key| {
        context.fleet().others(subject.name, key).next().is_some()
    });
    let mut prepared = plan::prepare(draft, rendered, (subject.name, spec), record, &context.shared.namespace)?;
    let contested = prepared.contested();
    let holders = context.fleet().holders(subject.name, &contested);
    let neighbours = subject.neighbours(&prepared.draft.step.release.requirements);
    let ChangeSet { admitted, is_one_way, .. } =
        match admit(subject, &prepared, record, &holders, Some(&neighbours)).await {
            Err(problem) => return Err(unless_held_by_more(problem, subject, &mut prepared, record, &holders).await),
            Ok(set) => ChangeSet { stages: Vec::new(), ..set },
        };
    let Admitted { held_crds, notes, to_take, leftovers, .. } = admitted;
    if let Some(run) = prepared.draft.hook.take() {
        if subject.is_outdated() {
            return Err(Problem::outdated());
        }
        record.save(Record { before_hook: Some(run), ..record.clone() }).await?;
        return Ok(Begun::Hook);
    }
    let trial = observe::note_trial(&subject.applier, &prepared, spec.operands(), record).await?;
    let Prepared { mut draft, desired, mut notices, .. } = prepared;
    let turn = context.claiming.take(spec.package().to_owned()).await;
    let holders_now = context.fleet().holders(subject.name, &contested);
    if !sharing::changes_nothing(spec.package(), &draft.step.release, &holders, &holders_now) {
        // The checks are made again at once, beside the newcomers, and the status is left as it is.
        subject.inbox.wake();
        return Err(Problem::outdated());
    }
    subject.claim(&desired.keys(), &holders_now)?;
    if subject.is_outdated() {
        return Err(Problem::outdated());
    }

    attachment.attach().await?;
    context.store.store(subject.name, &files.image, &files.archive).await?;
    draft.step.release.held_crds = held_crds;
    draft.step.began = Timestamp::now();
    draft.step.one_way |= is_one_way;
    draft.trial = trial;
    let hop = draft.hop().map(|hop| hop.bundle.clone());
    let mut before = record.clone();
    before.inventory.aim_at(leftovers);
    let mut begun = draft.begin(before, desired.keys());
    begun.inventory.allow_taking(to_take);
    record.save(begun).await?;
    drop(turn);

    if let Some(bundle) = hop {
        tracing::info!(bundle = bundle.name, "began a step");
        memory.fetcher.release(&bundle.image);
        let (warnings, notes): (Vec<_>, Vec<_>) = notes.into_iter().partition(|note| note.warning);
        if !warnings.is_empty() {
            let message = format!(
                "{} serves a version that objects do not suit yet: {}",
                bundle.name,
                text::list(warnings, "; ", 3)
            );
            notices.push(Notice::warning("ObjectsWillBeInvalid", message));
        }
        if !notes.is_empty() {
            let changes = text::list(notes, "; ", 5);
            let message = format!("{} changes CRDs in ways that are harmless or waived: {changes}", bundle.name);
            notices.push(Notice::normal("CRDsChanged", message));
        }
    }
    notices.into_iter().for_each(|notice| subject.tell(notice));
    memory.upkeep = Upkeep { desired: Some((desired, room)), ..Upkeep::default() };
    Ok(Begun::Step)
}

async fn admit(
    subject: &Subject<'_>,
    prepared: &Prepared,
    record: &Record,
    holders: &Holders,
    neighbours: Option<&Neighbours>,
) -> Result<ChangeSet, Problem> {
    let catalogs = &subject.context.catalogs;
    let provider = |need| catalogs.meeting(need).boxed();
    let packages = subject.packages_for(&prepared.draft.step.release.requirements);
    let rest = RestOfCluster {
        packages,
        holders,
        neighbours,
        provider: &provider,
        coming_namespaces: &[],
        secret: subject.secret(),
    };
    admit::admit(&subject.applier, prepared, record, &rest, Depth::Begin).await
}

/// A provider may go first for a hop only if nothing else would refuse that hop. If something would, it is told too.
async fn unless_held_by_more(
    mut problem: Problem,
    subject: &Subject<'_>,
    prepared: &mut Prepared,
    record: &Record,
    holders: &Holders,
) -> Problem {
    if problem.awaited.is_empty() || record.running().is_none_or(|running| running.requirements.is_empty()) {
        problem.awaited = Box::default();
        return problem;
    }
    prepared.draft.step.release.requirements.clear();
    if let Err(other) = admit(subject, prepared, record, holders, None).await {
        problem.cause = format!("{}\nalso: {}", problem.cause, other.cause);
        problem.awaited = Box::default();
        problem.ways_out.extend(other.ways_out);
    }
    problem
}
