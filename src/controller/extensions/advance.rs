//! The second stage: ask the planner what is next, and do that.

use k8s_openapi::jiff::Timestamp;

use super::attachment::Attachment;
use super::begin::{Begun, begin};
use super::cautions::caution;
use super::fetch::Fetcher;
use super::memory::Memory;
use super::subject::Subject;
use crate::cluster::records::RecordHandle;
use crate::cluster::{hooks, observe};
use crate::decide::api::marks;
use crate::decide::base::version::Version;
use crate::decide::check::Problem;
use crate::decide::fleet::ownership;
use crate::decide::plan::notice::Notice;
use crate::decide::plan::program::job::Job;
use crate::decide::plan::{Action, Advanced, Facts, Maintained, Planner, Situation, Sources, Standing, detour};
use crate::decide::record::Record;

pub enum Progress {
    /// A step has begun or ended, so the running release must be maintained again.
    Stepped {
        began_hop: bool,
    },
    Stayed(Box<Advanced>),
}

pub async fn advance(
    subject: &Subject<'_>,
    attachment: &mut Attachment<'_>,
    record: &mut RecordHandle,
    memory: &mut Memory,
    maintained: &Maintained,
    may_hop: bool,
) -> Progress {
    let stopped = |problem: Problem| Progress::Stayed(Box::new(Advanced::stopped(problem)));
    if record.is_in_doubt() {
        return Progress::Stayed(Box::default());
    }
    let sources = subject.sources().await;
    let kubernetes = kubernetes(subject, &sources).await;
    let mut facts = Facts::new(Timestamp::now(), maintained.health.clone());
    facts.is_partly_applied = maintained.is_partly_applied;
    if let Err(problem) = look_at_program(subject, record, memory, &mut facts).await {
        return stopped(problem);
    }
    loop {
        let known: Record = record.clone();
        let spec = subject.spec;
        let neighbours = &subject.neighbours(&[]);
        let kubernetes = kubernetes.as_ref();
        let planner = Planner::new(Situation { spec, record: &known, sources: &sources, neighbours, kubernetes });
        if let Some(reference) = planner.image_to_check() {
            facts.checked_image = memory.fetcher.pin(&subject.context.shared, reference).await;
        }
        if known.open_hooks().any(|run| !facts.jobs.contains_key(&run.job)) {
            facts.jobs = hooks::read(&subject.applier, &known).await;
        }
        facts.now = Timestamp::now();
        if planner.awaits_default_operands(&facts) {
            facts.program.default_operands = observe::read_default_operands(subject.applier.reader(), &known).await;
        }
        let standing = match planner.next(&facts) {
            Action::Begin(draft) if draft.hop().is_some() && !may_hop => {
                Standing::RollingOut(format!("upgrading to {}", draft.step.release.name), Some(facts.now))
            }
            Action::Begin(draft) => match begin(subject, attachment, record, memory, (*draft).clone()).await {
                Ok(Begun::Step) => return Progress::Stepped { began_hop: draft.hop().is_some() },
                Ok(Begun::Hook) => continue,
                Err(problem) if record.is_in_doubt() => return stopped(draft.explain(problem)),
                Err(problem) => {
                    record.drop_claims();
                    draft.refuse(problem, &mut facts.refused);
                    continue;
                }
            },
            Action::Commit(outcome) => {
                if let Err(error) = record.save(known.clone().commit(outcome, facts.now)).await {
                    return stopped(error.into());
                }
                memory.upkeep.history = Default::default();
                Notice::of_step(&known, outcome)
                    .into_iter()
                    .chain(Notice::of_never_leading(&known))
                    .for_each(|notice| subject.tell(notice));
                return Progress::Stepped { began_hop: false };
            }
            Action::Amend(amended) => match record.save(*amended).await {
                Ok(()) => continue,
                Err(error) => return stopped(error.into()),
            },
            Action::StartHook(run) => {
                let job = match hooks::start(&subject.applier, &run).await {
                    Ok(()) => {
                        subject.tell(Notice::of_hook(&run, &spec.namespace));
                        Job::Running
                    }
                    Err(problem) => Job::Unavailable(Box::new(problem)),
                };
                facts.jobs.insert(run.job, job);
                continue;
            }
            Action::GoRound(round) => {
                let notice = Notice::warning("BundleSkipped", detour::explain(&round));
                let mut amended = known.clone();
                amended.detours.push(round);
                if let Err(error) = record.save(amended).await {
                    return stopped(error.into());
                }
                subject.tell(notice);
                facts.refused.hop = None;
                continue;
            }
            Action::Stay(standing) => standing,
        };
        let mut advanced = stay(subject, standing, &planner, &facts, &mut memory.fetcher);
        caution(subject, &planner.situation, &mut advanced).await;
        return Progress::Stayed(Box::new(advanced));
    }
}

/// Adds what the operator does to the facts. For a first install, notes the data that an earlier one has left.
async fn look_at_program(
    subject: &Subject<'_>,
    record: &mut RecordHandle,
    memory: &Memory,
    facts: &mut Facts,
) -> Result<(), Problem> {
    if record.running().is_none() {
        // What is running beats any mark. A Helm release runs, whether or not it has written the CRDs.
        let is_from_helm = ownership::annotation(&subject.extension.metadata, marks::ADOPT_HELM).is_some();
        let kept = subject.context.watches.kept_version(subject.spec).await?;
        record.note_kept_version(if is_from_helm { None } else { kept });
    }
    facts.program = observe::observe(&subject.applier, subject.spec.operands(), record, &facts.health).await?;
    facts.program.kinds.clone_from(&memory.upkeep.kinds);
    Ok(())
}

/// The cluster's version, if any bundle asks for one.
async fn kubernetes(subject: &Subject<'_>, sources: &Sources) -> Option<Version> {
    let asks = sources.iter().flatten().flat_map(|it| &it.package.bundles).any(|it| it.min_kubernetes.is_some());
    if asks { subject.context.kubernetes().await } else { None }
}

fn stay(subject: &Subject, standing: Standing, planner: &Planner, facts: &Facts, fetcher: &mut Fetcher) -> Advanced {
    let mut advanced = Advanced::staying(standing, planner, facts);
    if let Some(delay) = planner.image_to_check().and_then(|reference| fetcher.next_pin(reference)) {
        advanced.wake.within(delay);
    }
    if let (Some(obstacle), Ok([])) = (&mut advanced.obstacle, planner.situation.sources.as_deref()) {
        let filter = &subject.spec.source.catalog;
        obstacle.cause += &subject.context.catalogs.suggestion(filter.selector.as_ref(), &filter.package_name);
    }
    // The next bundle is pulled while this one rolls out.
    let is_upgrading = planner.situation.record.pending_upgrade().is_some();
    if is_upgrading
        && !subject.spec.is_paused()
        && let Some(next) = planner.route.next()
    {
        fetcher.start(&subject.context.shared, subject.inbox, &next.bundle.image);
    }
    advanced
}
