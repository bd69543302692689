//! `spec.upgrade.hooks`: a Job before a hop, as its last gate, and one after it, as the last part of its trial.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::program::job::Job;
use super::time;
use super::{Facts, Situation};
use crate::decide::api::WayOut;
use crate::decide::base::object;
use crate::decide::check::{Problem, ProblemKind};
use crate::decide::record::{HookOutcome, HookRun, Record, When};
use crate::decide::resolve::Hop;

/// How long the success of a `before` hook counts, and how long after its window a hop may then begin.
pub(super) const GRACE: SignedDuration = SignedDuration::from_hours(1);
/// Between two tries to make a Job.
pub(super) const RETRY: SignedDuration = SignedDuration::from_secs(5);

pub fn without(when: When) -> WayOut {
    WayOut::new(format!("go on without the {when} hook"), json!({"upgrade": {"hooks": {when.to_string(): null}}}))
}

/// The refusal of a hop whose hook names a CronJob that is not there.
pub fn missing(when: When, cron_job: &object::ObjectKey) -> Problem {
    let cause = format!("{cron_job} does not exist; create it, or remove spec.upgrade.hooks.{when}");
    Problem::new(ProblemKind::Hook, cause).with_way_out(without(when))
}

/// Whether no hook runs for this hop: it is a first install, a way down, or it replaces a hop that has failed.
pub(super) fn is_exempt(hop: &Hop, situation: &Situation, facts: &Facts) -> bool {
    let Situation { spec, record, .. } = situation;
    let (Some(running), Some(_)) = (record.running(), &record.installed) else { return true };
    spec.allows_downgrade(&running.version, &hop.bundle.version) || situation.passed_failure(facts).is_some()
}

/// The recorded run of the `before` hook, if it is the one for this hop and still counts.
pub(super) fn run_before<'a>(hop: &Hop, situation: &Situation<'a>, now: Timestamp) -> Option<&'a HookRun> {
    let run = situation.record.before_hook.as_ref()?;
    let is_for_hop = situation.spec.hooks().before.as_ref() == Some(&run.cron_job)
        && run.from == situation.record.installed.as_ref()?.version
        && run.to == hop.bundle.version;
    let is_stale = matches!(run.outcome, Some(HookOutcome::Completed(at)) if time::after(at, GRACE) <= now);
    (is_for_hop && !is_stale).then_some(run)
}

/// The run to record once the hop has passed its checks, if its `before` hook has yet to start.
pub(super) fn due_before(hop: &Hop, situation: &Situation, now: Timestamp) -> Option<HookRun> {
    let cron_job = situation.spec.hooks().before?;
    let from = &situation.record.installed.as_ref()?.version;
    run_before(hop, situation, now)
        .is_none()
        .then(|| HookRun::new(When::Before, &cron_job, from, &hop.bundle.version, now))
}

/// How a run that has not completed stands, in words.
pub(super) enum Trouble {
    None(String),
    Unstartable(String),
    Failed(String),
}

pub(super) fn trouble(run: &HookRun, situation: &Situation, facts: &Facts) -> Trouble {
    let hook = format!("the {} hook's {}", run.when, run.job_in(&situation.spec.namespace));
    match (&run.outcome, facts.jobs.get(&run.job)) {
        (Some(HookOutcome::Failed(why)), _) => {
            Trouble::Failed(format!("{hook} has failed ({why}). Delete that Job to run it again"))
        }
        (_, Some(Job::Unavailable(why))) if why.needs_person() => {
            Trouble::Unstartable(format!("{hook} cannot start: {why}"))
        }
        (_, Some(Job::Unavailable(why))) => Trouble::None(format!("{hook} is tried again: {why}")),
        _ => Trouble::None(format!("{hook} is running")),
    }
}

/// The record with what the Jobs show, if that is news.
pub(super) fn noted(record: &Record, facts: &Facts) -> Option<Record> {
    let job = |run: &HookRun| facts.jobs.get(&run.job);
    let is_retried =
        |run: &mut HookRun| !run.has_completed() && run.outcome.is_some() && job(run) == Some(&Job::Absent);
    let has_ended = |run: &HookRun| run.outcome.is_none() && matches!(job(run), Some(Job::Ended(_)));
    if !record.open_hooks().any(|run| has_ended(run) || is_retried(&mut run.clone())) {
        return None;
    }
    let mut record = record.clone();
    for place in [&mut record.before_hook, &mut record.trial.after_hook] {
        // With no run recorded, the checks are made again and a new one begins.
        place.take_if(is_retried);
        if let Some(run) = place.as_mut().filter(|run| run.outcome.is_none())
            && let Some(Job::Ended(outcome)) = job(run)
        {
            run.outcome = Some(outcome.clone());
        }
    }
    Some(record)
}
