//! What a reconcile found: the values that its two stages return, and when each wants to run again.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

use super::{Facts, GateKind, Health, Planner, Standing, detour, locks, meeting, outlook, route, trial, ways_out};
use crate::decide::api::WayOut;
use crate::decide::api::conditions::Reason;
use crate::decide::check::{Problem, ProblemKind, Topic};
use crate::decide::plan::program::operands;
use crate::decide::record::Record;
use crate::decide::resolve::{self, Deprecations, Hop};

/// Timers do not follow the wall clock through a suspend or a correction, so a far time is approached by the hour.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);
/// Nothing announces a new version of Kubernetes, so it is asked for this often while a bundle waits for one.
const KUBERNETES_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Default)]
pub struct Report {
    /// `None` if what is installed is not known.
    pub record: Option<Record>,
    pub maintained: Maintained,
    pub advanced: Advanced,
}

/// What maintaining the running release found.
#[derive(Clone, Debug)]
pub struct Maintained {
    /// Of the release as a whole. It is not healthy before all of it is applied.
    pub health: Health,
    pub is_partly_applied: bool,
    /// Of its Deployments alone, if that is known.
    pub workloads: Option<Health>,
    pub problem: Option<Problem>,
    /// What is not as the bundle has it, though the spec may be reached.
    pub notes: Vec<String>,
    /// Edits that would let its workloads get healthy.
    pub ways_out: Vec<WayOut>,
    pub certificate_expiry: Option<Timestamp>,
    /// What it requires and no longer has, if that is known.
    pub unmet: Option<Vec<String>>,
    pub wake: Wake,
}

/// Where advancing towards the spec has stopped.
#[derive(Clone, Debug)]
pub struct Advanced {
    pub standing: Standing,
    /// Why a step could not begin or end.
    pub problem: Option<Problem>,
    /// Why there is no route to the spec, or why the running bundle does not satisfy it while a gate is closed.
    pub obstacle: Option<Problem>,
    /// The hop under way, and those that follow it.
    pub hops: Vec<Hop>,
    /// The reason and message of `UpgradeAvailable`.
    pub outlook: (Reason, String),
    pub deprecations: Option<Deprecations>,
    pub ways_out: Vec<WayOut>,
    /// What else the status should say, such as a way out that can only be told in words.
    pub notes: Vec<String>,
    pub wake: Wake,
}

/// When to look again, if nothing else happens before.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Wake {
    pub after: Option<Duration>,
    pub topics: Vec<Topic>,
}

impl Wake {
    pub fn within(&mut self, delay: Duration) {
        self.after = Some(self.after.map_or(delay, |sooner| sooner.min(delay)));
    }

    pub fn at(&mut self, time: Timestamp, now: Timestamp) {
        self.within(Duration::try_from(now.duration_until(time)).unwrap_or_default().min(LONGEST_WAIT));
    }
}

impl Default for Maintained {
    fn default() -> Self {
        Self {
            health: Health::Healthy,
            is_partly_applied: false,
            workloads: None,
            problem: None,
            notes: Vec::new(),
            ways_out: Vec::new(),
            certificate_expiry: None,
            unmet: None,
            wake: Wake::default(),
        }
    }
}

impl Default for Advanced {
    fn default() -> Self {
        Self {
            standing: Standing::Stuck,
            problem: None,
            obstacle: None,
            hops: Vec::new(),
            outlook: outlook::unknown(),
            deprecations: None,
            ways_out: Vec::new(),
            notes: Vec::new(),
            wake: Wake::default(),
        }
    }
}

impl Advanced {
    /// The planner was not reached, or its action failed.
    pub fn stopped(problem: Problem) -> Self {
        Self { ways_out: problem.ways_out.clone(), problem: Some(problem), ..Self::default() }
    }

    /// The planner has said to stay.
    pub fn staying(standing: Standing, planner: &Planner, facts: &Facts) -> Self {
        let mut wake = Wake::default();
        let until = match &standing {
            Standing::RollingOut(_, Some(until)) => Some(*until),
            // A gate may also keep a hop from overtaking a pending step.
            _ => planner.gate(facts).and_then(|gate| gate.until).filter(|until| *until > facts.now),
        };
        if let Some(until) = until {
            wake.at(until, facts.now);
        }
        if let Some(pause) = trial::next_look(&planner.situation, facts, planner.route.next().is_some()) {
            wake.within(pause);
        }
        let outlook = outlook::of(&standing, planner);
        if outlook.0 == Reason::NeedsNewerKubernetes {
            wake.within(KUBERNETES_INTERVAL);
        }
        let refused = &facts.refused;
        let hold = planner.route.hold.as_ref();
        let held = refused.hop.as_ref().filter(|problem| problem.kind == ProblemKind::Held);
        wake.topics.extend(held.into_iter().chain(hold.map(|hold| &hold.why)).flat_map(|why| why.topics.clone()));
        let other_digest =
            planner.situation.record.running().and_then(|it| locks::difference(planner.situation.spec, it));
        let is_gate = held.is_some() && matches!(standing, Standing::Gated(_));
        Self {
            problem: if is_gate { refused.config.clone() } else { refused.first().cloned() },
            obstacle: planner
                .route
                .obstacle
                .clone()
                .or_else(|| unknown_operand(&standing, planner, facts))
                .or_else(|| failed_hook(&standing))
                .or_else(|| stranded(&standing, planner, facts))
                .or_else(|| meeting::impossible(planner, facts))
                .or_else(|| unsatisfied(&standing, planner)),
            hops: planner.route.all_hops().cloned().collect(),
            deprecations: deprecations(planner),
            ways_out: ways_out::of(&standing, planner, facts),
            notes: ways_out::private_config(&standing, planner, facts)
                .into_iter()
                .chain(other_digest)
                .chain(planner.situation.record.detours.iter().map(detour::explain))
                .collect(),
            outlook,
            standing,
            wake,
        }
    }
}

impl From<Advanced> for Report {
    /// For a reconcile that did not get as far as an open record.
    fn from(advanced: Advanced) -> Self {
        Self { advanced, ..Self::default() }
    }
}

impl Report {
    /// The problem that `Progressing` is named for.
    pub fn problem(&self) -> Option<&Problem> {
        self.advanced.problem.as_ref().or(self.maintained.problem.as_ref())
    }

    /// Whether only a person can free the extension. A pause, like an approval, is a wait that a person has asked for.
    pub fn is_stalled(&self) -> bool {
        let Advanced { standing, problem, obstacle, .. } = &self.advanced;
        let needs_person = |problem: &Option<Problem>| problem.as_ref().is_some_and(Problem::needs_person);
        let has_stalling_problem = needs_person(problem) || needs_person(&self.maintained.problem);
        match standing {
            Standing::Paused => false,
            Standing::Failed(_) | Standing::RolledBack(_) => true,
            Standing::Gated(gate) if gate.kind == GateKind::OperandsOverdue => true,
            // What keeps it from the spec matters only once the step has ended.
            Standing::RollingOut(..) => has_stalling_problem,
            _ => has_stalling_problem || needs_person(obstacle),
        }
    }

    /// Whether the status would be out of date before it is written.
    pub fn is_outdated(&self) -> bool {
        self.problem().is_some_and(|problem| problem.kind == ProblemKind::Outdated)
    }

    /// Whether each stage, maintaining and advancing, has a failure to try again soon. One stage's problem never
    /// hides the other's. Anything else is looked at again with the next change, or at the next resync.
    pub fn retries(&self) -> [bool; 2] {
        [&self.maintained.problem, &self.advanced.problem].map(|it| it.as_ref().is_some_and(Problem::may_pass))
    }

    /// The changes elsewhere in the cluster that are worth another look.
    pub fn topics(&self) -> Vec<Topic> {
        let Self { maintained, advanced, .. } = self;
        let problems = maintained.problem.iter().chain(&advanced.problem).flat_map(|problem| &problem.topics);
        problems.chain(&maintained.wake.topics).chain(&advanced.wake.topics).cloned().collect()
    }
}

/// A kind in `spec.upgrade.operands` that the running bundle does not define. With a hop ahead it is the next bundle
/// that must define it, and that is checked when the hop begins.
fn unknown_operand(standing: &Standing, planner: &Planner, facts: &Facts) -> Option<Problem> {
    if *standing != Standing::Reached {
        return None;
    }
    let kinds = facts.program.kinds.as_ref()?;
    operands::check(planner.situation.spec.operands(), kinds).err().map(Problem::from)
}

fn failed_hook(standing: &Standing) -> Option<Problem> {
    match standing {
        Standing::Gated(gate) if gate.kind == GateKind::HookFailed => Some(Problem::stall(&gate.message)),
        _ => None,
    }
}

/// `Continue` has passed through a failed bundle, and then the spec or a catalog has called the next hop off.
fn stranded(standing: &Standing, Planner { situation, .. }: &Planner, facts: &Facts) -> Option<Problem> {
    let cause = situation.passed_failure(facts)?;
    let missing = match standing {
        Standing::Reached => "the spec asks for no later version",
        Standing::Gated(gate) if gate.kind == GateKind::Approval => &gate.message,
        _ => return None,
    };
    let name = &situation.record.installed.as_ref()?.name;
    Some(Problem::stall(format!(
        "{name} is not healthy: {cause}. onFailure: Continue passed through it, but {missing}"
    )))
}

const OUTSIDE_RANGE: &str = " is installed, which is outside ";
const NOTHING_INSTALLED: &str = "nothing is installed, and ";

/// Whether a message of `Progressing` opens with what [`unsatisfied`] says. A fault would come before that, and notes
/// come after it.
pub fn tells_only_of_gate(message: &str) -> bool {
    let after_version = message.trim_start_matches(|c: char| c != ' ');
    after_version.starts_with(OUTSIDE_RANGE) || message.starts_with(NOTHING_INSTALLED)
}

/// Behind a gate, the spec counts as reached only if its range holds what is installed.
fn unsatisfied(standing: &Standing, Planner { situation, route }: &Planner) -> Option<Problem> {
    let Standing::Gated(gate) = standing else { return None };
    if gate.kind.is_part_of_rollout() {
        return None;
    }
    // A range that does not parse is the route's own obstacle.
    let request = route::request(situation.spec, None).ok()?;
    let state = match (&situation.record.installed, &request.range) {
        (Some(installed), _) if request.allows(&installed.version) => return None,
        (Some(installed), Some(range)) => {
            format!("{}{OUTSIDE_RANGE}{:?}", installed.version, range.to_string())
        }
        _ => format!("{NOTHING_INSTALLED}{} waits", route.hops.iter().chain(&route.unapproved).next()?.bundle.version),
    };
    Some(Problem::fault(format!("{state}; {}", gate.message)))
}

fn deprecations(Planner { situation, route }: &Planner) -> Option<Deprecations> {
    let request = route::request(situation.spec, situation.record.installed.as_ref()).ok()?;
    Some(resolve::deprecations(&request, situation.sources.as_ref().ok()?, route.catalog.as_ref()?))
}
