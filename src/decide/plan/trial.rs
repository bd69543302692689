//! Whether a release whose pods are ready has shown that it works: it leads, and its operands stay ready.

use std::collections::BTreeSet;
use std::time::Duration;

use k8s_openapi::jiff::{SignedDuration, Timestamp};

use super::hooks::{self, Trouble};
use super::program::job::Job;
use super::time::after;
use super::{Facts, Health, Situation};
use crate::decide::plan::program::DefaultOperands;
use crate::decide::plan::program::leaders::Leadership;
use crate::decide::record::{HookRun, Led, Trial, When};

/// How long a release must lead before the next hop, and its operands stay ready. `settleSeconds` may ask for more.
pub(super) const LEAST: SignedDuration = SignedDuration::from_secs(10);

pub(super) enum Verdict {
    Passed,
    /// Record this first.
    Note(Box<Trial>),
    /// It does not work yet, for this cause. The time counts towards the step's deadline.
    Unmet(String),
    /// Make this hook's Job.
    Start(Box<HookRun>),
    Failed(String),
    /// All is well, but has to stay so until then.
    Settling(String, Timestamp),
}

/// What was seen of the leaders, unless the record has stopped waiting for them since.
fn leadership<'a>(trial: &Trial, facts: &'a Facts) -> &'a Leadership {
    static NONE_AWAITED: Leadership = Leadership::Leads(BTreeSet::new());
    if trial.leaders.is_empty() { &NONE_AWAITED } else { &facts.program.leadership }
}

/// For a pending step.
pub(super) fn judge(situation: &Situation, facts: &Facts) -> Verdict {
    let trial = &situation.record.trial;
    let now = facts.now;
    let note = |changed: Trial| Verdict::Note(Box::new(changed));
    let cause = match (&facts.health, leadership(trial, facts)) {
        (Health::Unhealthy(cause) | Health::Failed(cause), _) | (_, Leadership::Awaited(cause)) => Some(cause),
        (_, Leadership::GivenUp(why)) => {
            return note(Trial { leaders: Vec::new(), led: None, never_led: Some(why.clone()), ..trial.clone() });
        }
        (_, Leadership::Leads(holders)) => match count_from_now(situation, holders, now) {
            Some(changed) => return note(changed),
            None => facts.program.unready.as_ref(),
        },
    };
    let settle = LEAST.max(SignedDuration::from_secs(situation.spec.upgrade().settle_seconds.into()));
    match (cause, trial.ready_since) {
        (Some(cause), None) => Verdict::Unmet(cause.clone()),
        (Some(_), Some(since)) => {
            let settled = trial.settled_seconds.unwrap_or_default().saturating_add(now.duration_since(since).as_secs());
            note(Trial { ready_since: None, settled_seconds: Some(settled), ..trial.clone() })
        }
        (None, _) if !has_operands(situation) => judge_hook(situation, facts),
        (None, None) => note(Trial { ready_since: Some(now), ..trial.clone() }),
        (None, Some(since)) if after(since, settle) <= now => judge_hook(situation, facts),
        (None, Some(since)) => {
            Verdict::Settling(format!("its operands must stay ready for {} s", settle.as_secs()), after(since, settle))
        }
    }
}

/// For a pending step that has passed all the rest of its trial.
fn judge_hook(situation: &Situation, facts: &Facts) -> Verdict {
    let Situation { spec, record, .. } = situation;
    let (Some(cron_job), Some(step), Some(installed), false) =
        (spec.hooks().after, record.pending_upgrade(), &record.installed, record.trial.skips_hooks)
    else {
        return Verdict::Passed;
    };
    let Some(run) = record.trial.after_hook.as_ref().filter(|run| run.cron_job == cron_job) else {
        let run = HookRun::new(When::After, &cron_job, &installed.version, &step.release.version, facts.now);
        return Verdict::Note(Box::new(Trial { after_hook: Some(run), ..record.trial.clone() }));
    };
    match hooks::trouble(run, situation, facts) {
        _ if run.has_completed() => Verdict::Passed,
        _ if facts.jobs.get(&run.job) == Some(&Job::Absent) => Verdict::Start(Box::new(run.clone())),
        Trouble::None(cause) | Trouble::Unstartable(cause) => Verdict::Unmet(cause),
        Trouble::Failed(cause) => Verdict::Failed(cause),
    }
}

/// Whether any operands are being judged. Taking a kind out of the spec lets the step go on without it.
fn has_operands(Situation { spec, record, .. }: &Situation) -> bool {
    record.trial.operands.iter().any(|noted| spec.operands().iter().any(|operand| operand.kind == noted.kind))
}

/// The trial with the time of leading counted afresh, if these holders are new. Two kinds of release get that time even
/// with no Lease: a first install that found kept data, and an operator that may set its OperatorCondition.
fn count_from_now(situation: &Situation, holders: &BTreeSet<String>, now: Timestamp) -> Option<Trial> {
    let record = situation.record;
    let trial = &situation.record.trial;
    let may_object = record.running().is_some_and(|release| release.has_operator_condition());
    let is_timed = !holders.is_empty() || (record.pending.is_some() && (trial.kept_version.is_some() || may_object));
    let first = trial.led.as_ref().map_or(now, |led| led.first);
    let is_new = trial.led.as_ref().is_none_or(|led| led.holders != *holders);
    (is_timed && is_new)
        .then(|| Trial { led: Some(Led { since: now, holders: holders.clone(), first }), ..trial.clone() })
}

/// Before a hop: the trial as it should be recorded, if that differs. It ends once the release has led long enough.
pub(super) fn follow(situation: &Situation, facts: &Facts) -> Option<Trial> {
    let trial = &situation.record.trial;
    let led = trial.led.as_ref()?;
    let ended = || Some(Trial { leaders: Vec::new(), led: None, ..trial.clone() });
    match leadership(trial, facts) {
        _ if led.expires() <= facts.now => ended(),
        Leadership::Awaited(_) => None,
        Leadership::GivenUp(_) => ended(),
        Leadership::Leads(holders) => count_from_now(situation, holders, facts.now)
            .or_else(|| if after(led.since, LEAST) <= facts.now { ended() } else { None }),
    }
}

/// The trial with the time since which the default operands have held back the next hop, if that is not noted yet.
pub(super) fn time_lapse(trial: &Trial, facts: &Facts) -> Option<Trial> {
    let lapsed_since = match facts.program.default_operands {
        DefaultOperands::Unread => trial.lapsed_since,
        DefaultOperands::Ready => None,
        DefaultOperands::Lapsed(_) => trial.lapsed_since.or(Some(facts.now)),
    };
    (lapsed_since != trial.lapsed_since).then(|| Trial { lapsed_since, ..trial.clone() })
}

/// Why the next hop waits for the installed release to have led, and until when at least.
pub(super) fn holds_next_hop(Situation { record, .. }: &Situation, facts: &Facts) -> Option<(String, Timestamp)> {
    if record.pending.is_some() {
        return None;
    }
    let led = record.trial.led.as_ref()?;
    let verb = if led.holders.is_empty() { "run" } else { "lead" };
    let rule = format!("{} must {verb} for {} s", record.installed.as_ref()?.name, LEAST.as_secs());
    let is_awaited = matches!(leadership(&record.trial, facts), Leadership::Awaited(_));
    Some((rule, if is_awaited { led.expires() } else { after(led.since, LEAST) }))
}

/// When to look at the Leases and operands again. They are not watched, so that they cost nothing at rest.
pub(super) fn next_look(situation: &Situation, facts: &Facts, has_next_hop: bool) -> Option<Duration> {
    let trial = &situation.record.trial;
    if facts.jobs.values().any(|job| matches!(job, Job::Unavailable(_))) {
        return Some(hooks::RETRY.unsigned_abs());
    }
    let is_on = match situation.record.pending {
        Some(_) => facts.health == Health::Healthy && (!trial.leaders.is_empty() || has_operands(situation)),
        None => has_next_hop && trial.led.is_some(),
    };
    // Long lists are read less often.
    let pause = Duration::from_secs(1) + Duration::from_millis(facts.program.listed);
    (is_on && !situation.spec.is_paused()).then_some(pause)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::{Action, Planner, Sources, Standing};
    use super::*;
    use crate::decide::record::tests::{at, installed, step};
    use crate::decide::record::{Leader, ReadyBefore, Record, StepKind};

    /// A pending upgrade with a leader, operands, a deadline of one minute and 100 s to settle.
    struct Upgrade(Record);

    impl Upgrade {
        fn new() -> Self {
            let leaders =
                vec![Leader { namespace: "ops".into(), lease: "l".into(), deployments: ["db".into()].into() }];
            let operands = vec![ReadyBefore { group: "g".into(), kind: "Db".into(), ids: ["1".into()].into() }];
            let record = installed("1.0.0").begin(step(StepKind::Upgrade, "1.1.0"), []);
            Self(Record { trial: Trial { leaders, operands, ..Trial::default() }, ..record })
        }

        /// Takes the planner's notes, and returns what it does then.
        fn look(&mut self, second: i64, leadership: Leadership, unready: Option<&str>) -> String {
            let spec = serde_json::from_value(json!({
                "namespace": "ops", "source": {"sourceType": "Catalog", "catalog": {"packageName": "db"}},
                "progressDeadlineMinutes": 1, "upgrade": {"settleSeconds": 100, "operands": [{"kind": "Db"}]},
            }));
            let (spec, sources): (_, Sources) = (spec.unwrap(), Ok(Vec::new()));
            let mut facts = Facts::new(at(second), Health::Healthy);
            (facts.program.leadership, facts.program.unready) = (leadership, unready.map(str::to_owned));
            for _ in 0..5 {
                let situation = Situation {
                    spec: &spec,
                    record: &self.0,
                    sources: &sources,
                    neighbours: &Default::default(),
                    kubernetes: None,
                };
                match Planner::new(situation).next(&facts) {
                    Action::Amend(record) => self.0 = *record,
                    Action::Stay(Standing::RollingOut(why, _)) => return why.rsplit(": ").next().unwrap().to_owned(),
                    Action::Stay(Standing::Failed(_)) => return "failed".to_owned(),
                    other => return format!("{other:?}"),
                }
            }
            panic!("the planner never stops taking notes");
        }
    }

    fn leads() -> Leadership {
        Leadership::Leads(["pod".to_owned()].into())
    }

    #[test]
    fn operands_are_judged_after_the_lead_and_settling_does_not_count_towards_the_deadline() {
        let (mut upgrade, settling) = (Upgrade::new(), "its operands must stay ready for 100 s");
        assert_eq!(upgrade.look(5, Leadership::Awaited("no leader".into()), None), "no leader");
        assert_eq!(upgrade.look(10, leads(), Some("broken")), "broken");
        assert_eq!([20, 110].map(|second| upgrade.look(second, leads(), None)), [settling, settling]);
        assert_eq!(
            [115, 154, 155].map(|second| upgrade.look(second, leads(), Some("broken"))),
            ["broken", "broken", "failed"]
        );
        assert_eq!(
            [200, 299, 300].map(|second| upgrade.look(second, leads(), None)),
            [settling, settling, "Commit(Healthy)"]
        );
    }

    #[test]
    fn a_release_that_never_leads_goes_on_and_the_record_says_so() {
        let mut upgrade = Upgrade::new();
        upgrade.0.trial.operands.clear();
        assert_eq!(upgrade.look(50, Leadership::GivenUp("never".into()), None), "Commit(Healthy)");
        assert_eq!(upgrade.0.trial, Trial { never_led: Some("never".into()), ..Trial::default() });
    }
}
