//! Reasons not to begin the next hop yet. A gate leaves repair, a change of config and a way back alone.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::hooks::Trouble;
use super::program::DefaultOperands;
use super::program::job::Job;
use super::{Facts, Health, Route, Situation, hooks, time, trial};
use crate::decide::api::WayOut;
use crate::decide::api::conditions::Reason;
use crate::decide::api::window::Windows;
use crate::decide::base::version;
use crate::decide::check::Problem;
use crate::decide::record::{Step, When, digest};
use crate::decide::resolve::Hop;

/// How long the default operands hold back a hop before the extension counts as stalled.
const OPERANDS_PATIENCE: SignedDuration = SignedDuration::from_mins(30);
/// Between two readings of them.
const LEAST_PAUSE: SignedDuration = SignedDuration::from_secs(2);
const LONGEST_PAUSE: SignedDuration = SignedDuration::from_secs(30);

#[derive(Clone, Debug, PartialEq)]
pub struct Gate {
    pub kind: GateKind,
    pub message: String,
    /// When it may open by itself.
    pub until: Option<Timestamp>,
    pub way_out: Option<WayOut>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GateKind {
    Settling,
    Approval,
    /// The operator says `Upgradeable=False`.
    Veto,
    Dependent,
    Window,
    /// Objects that were ready before the last hop are not known to be ready now.
    Operands,
    /// They have not been for so long that a person should look.
    OperandsOverdue,
    /// The Job of the `before` hook is running.
    Hook,
    HookFailed,
}

impl GateKind {
    /// Whether the extension is between two hops of an upgrade, as opposed to at rest.
    pub fn is_part_of_rollout(self) -> bool {
        matches!(self.reason(), Reason::Upgrading | Reason::AwaitingHook)
    }

    /// The reason that `UpgradeAvailable` gives.
    pub fn reason(self) -> Reason {
        match self {
            Self::Settling | Self::Operands | Self::OperandsOverdue => Reason::Upgrading,
            Self::Approval => Reason::AwaitingApproval,
            Self::Veto => Reason::HeldByOperator,
            Self::Dependent => Reason::HeldByDependent,
            Self::Window => Reason::AwaitingWindow,
            Self::Hook => Reason::AwaitingHook,
            Self::HookFailed => Reason::HookFailed,
        }
    }
}

/// The first gate that is closed before an approved hop, were it to begin now.
pub(super) fn before(hop: &Hop, situation: &Situation, facts: &Facts) -> Option<Gate> {
    situation.record.installed.as_ref()?;
    // It is a way back.
    if situation.spec.allows_downgrade(&situation.record.running()?.version, &hop.bundle.version) {
        return None;
    }
    veto(hop, facts)
        .or_else(|| settling(hop, situation, facts))
        .or_else(|| leading(hop, situation, facts))
        .or_else(|| window(hop, situation, facts))
        .or_else(|| default_operands(hop, situation, facts))
        .or_else(|| if hooks::is_exempt(hop, situation, facts) { None } else { hook(hop, situation, facts) })
}

/// The gate at the end of the approved hops, if the route goes on from there.
pub(super) fn approval(route: &Route) -> Option<Gate> {
    let wanted = &route.unapproved.last()?.bundle.version;
    Some(Gate {
        kind: GateKind::Approval,
        message: format!("to approve the upgrade, set spec.upgrade.approvedVersion to {wanted}"),
        until: None,
        way_out: Some(WayOut::new("approve it", json!({"upgrade": {"approvedVersion": wanted}}))),
    })
}

fn veto(hop: &Hop, facts: &Facts) -> Option<Gate> {
    let advice = "To overrule it, add Upgradeable=True to its spec.overrides";
    let message = format!("{} waits, because {}. {advice}", hop.bundle.name, facts.program.veto.as_ref()?);
    let way_out = WayOut::new("stop asking the operator", json!({"config": {"inline": {"operatorCondition": null}}}));
    Some(Gate { kind: GateKind::Veto, message, until: None, way_out: Some(way_out) })
}

fn leading(hop: &Hop, situation: &Situation, facts: &Facts) -> Option<Gate> {
    let is_up = version::compare(&hop.bundle.version, &situation.record.installed.as_ref()?.version).is_gt();
    if !is_up {
        return None;
    }
    let (rule, until) = trial::holds_next_hop(situation, facts)?;
    let message = format!("{rule} before {}", hop.bundle.name);
    Some(Gate { kind: GateKind::Settling, message, until: Some(until), way_out: None })
}

/// It is the last gate before the hook, so that operands are read only when the hop is otherwise due.
fn default_operands(hop: &Hop, Situation { spec, record, .. }: &Situation, facts: &Facts) -> Option<Gate> {
    let installed = record.installed.as_ref()?;
    let next = &hop.bundle.name;
    let applies = spec.has_default_operands()
        && !record.trial.default_operands.is_empty()
        && !record.pending.as_ref().is_some_and(Step::is_hop)
        && version::compare(&hop.bundle.version, &installed.version).is_gt();
    if !applies {
        return None;
    }
    let settling = |kind: GateKind, until: Timestamp| {
        let name = &installed.name;
        let seconds = trial::LEAST.as_secs();
        let message = format!("the operands of {name} must be ready after {seconds} s, before {next}");
        Gate { kind, message, until: Some(until), way_out: None }
    };
    // The new version needs a moment before it can have broken anything.
    let due = record.history.last().map_or(facts.now, |step| time::after(step.ended, trial::LEAST));
    let cause = match &facts.program.default_operands {
        _ if facts.now < due => return Some(settling(GateKind::Settling, due)),
        DefaultOperands::Unread => return Some(settling(GateKind::Operands, time::after(facts.now, LEAST_PAUSE))),
        DefaultOperands::Ready => return None,
        DefaultOperands::Lapsed(cause) => cause,
    };
    let waited = facts.now.duration_since(record.trial.lapsed_since.unwrap_or(facts.now));
    Some(Gate {
        kind: if waited < OPERANDS_PATIENCE { GateKind::Operands } else { GateKind::OperandsOverdue },
        message: format!(
            "{next} waits for the operands of {}: {cause}. Mend them or, to go on regardless, set \
             spec.upgrade.operands to []",
            installed.name
        ),
        // The longer they have been unready, the less often they are read.
        until: Some(time::after(facts.now, (waited / 10).clamp(LEAST_PAUSE, LONGEST_PAUSE))),
        way_out: Some(WayOut::new("go on regardless of the operands", json!({"upgrade": {"operands": []}}))),
    })
}

fn hook(hop: &Hop, situation: &Situation, facts: &Facts) -> Option<Gate> {
    let run = hooks::run_before(hop, situation, facts.now).filter(|run| !run.has_completed())?;
    let (kind, cause) = match hooks::trouble(run, situation, facts) {
        Trouble::None(cause) => (GateKind::Hook, cause),
        Trouble::Unstartable(cause) | Trouble::Failed(cause) => (GateKind::HookFailed, cause),
    };
    Some(Gate {
        kind,
        message: format!("{} waits: {cause}", hop.bundle.name),
        until: matches!(facts.jobs.get(&run.job), Some(Job::Unavailable(_)))
            .then(|| time::after(facts.now, hooks::RETRY)),
        way_out: (kind == GateKind::HookFailed).then(|| hooks::without(When::Before)),
    })
}

/// The refusal of a hop for its hook, as a gate.
pub(super) fn of_refused_hook(why: &Problem) -> Gate {
    Gate { kind: GateKind::HookFailed, message: why.cause.clone(), until: None, way_out: None }
}

pub(super) fn held(why: &Problem) -> Gate {
    Gate { kind: GateKind::Dependent, message: why.cause.clone(), until: None, way_out: why.ways_out.first().cloned() }
}

/// A window that does not parse is the route's obstacle, so it leaves no hop to be gated.
fn window(hop: &Hop, situation: &Situation, facts: &Facts) -> Option<Gate> {
    let Situation { spec, record, .. } = situation;
    let windows = Windows::parse(&spec.upgrade().windows).ok()?;
    let opens = windows.closed_until(facts.now)?;
    // A hook that has begun inside a window may outlast it by an hour. Its failure is told at any time.
    let has_begun = hooks::run_before(hop, situation, facts.now).is_some();
    let was_open = windows.closed_until(time::after(facts.now, -hooks::GRACE)).is_none_or(|at| at <= facts.now);
    let has_failed = hook(hop, situation, facts).is_some_and(|gate| gate.kind == GateKind::HookFailed);
    if has_begun && (was_open || has_failed) {
        return None;
    }
    let replaces_failed = match &record.pending {
        Some(step) => step.is_hop() && matches!(facts.health, Health::Failed(_)),
        None => situation.passed_failure(facts).is_some(),
    };
    (!replaces_failed).then(|| Gate {
        kind: GateKind::Window,
        message: format!("{} waits for the next of spec.upgrade.windows, which opens at {opens}", hop.bundle.name),
        until: Some(opens),
        way_out: Some(WayOut::new("upgrade at any time", json!({"upgrade": {"windows": null}}))),
    })
}

fn settling(hop: &Hop, Situation { spec, record, .. }: &Situation, facts: &Facts) -> Option<Gate> {
    let seconds = spec.upgrade().settle_seconds;
    let installed = record.installed.as_ref()?;
    let until =
        record.healthy_since.and_then(|since| since.checked_add(SignedDuration::from_secs(seconds.into())).ok());
    let is_open = match &record.pending {
        // The installed bundle is being applied again. It has yet to settle, unless the user asks for something new.
        Some(step) => step.is_hop() || step.request_digest != digest::of_choice(spec),
        // Only the user asks for a hop down, and that is a way out of a bundle that does not settle.
        None => {
            version::compare(&hop.bundle.version, &installed.version).is_lt()
                || record.continued()
                || until.is_some_and(|until| until <= facts.now)
        }
    };
    if seconds == 0 || is_open {
        return None;
    }
    let name = &installed.name;
    let next = &hop.bundle.name;
    let mut message = format!("{name} must stay healthy for {seconds} s (settleSeconds) before {next}");
    let mut way_out = None;
    if let Health::Unhealthy(cause) | Health::Failed(cause) = &facts.health {
        message += &format!(", but {cause}. To go on regardless, set spec.upgrade.settleSeconds to 0");
        way_out = Some(WayOut::new("go on regardless", json!({"upgrade": {"settleSeconds": 0}})));
    }
    Some(Gate { kind: GateKind::Settling, message, until, way_out })
}
