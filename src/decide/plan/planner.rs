//! The next thing to do for one extension, once its running release has been maintained.

use k8s_openapi::jiff::SignedDuration;

use super::hooks;
use super::program::DefaultOperands;
use super::program::job::Job;
use super::trial::{self, Verdict};
use super::{
    Draft, Facts, Gate, GateKind, Health, Move, Route, Situation, Standing, Turn, detour, gate, hold, notes,
    private_values, route,
};
use crate::decide::api::OnFailure;
use crate::decide::base::{text, version};
use crate::decide::check::ProblemKind;
use crate::decide::record::{Detour, HookRun, Record, Release, RolledBack, Step, StepKind, StepOutcome, digest};
use crate::decide::resolve::Hop;

pub struct Planner<'a> {
    pub situation: Situation<'a>,
    pub route: Route,
}

#[derive(Debug)]
pub enum Action {
    Begin(Box<Draft>),
    /// Record the pending release as installed.
    Commit(StepOutcome),
    /// Store this record, which differs only in its notes.
    Amend(Box<Record>),
    /// Make the Job of this recorded run.
    StartHook(Box<HookRun>),
    /// Add this to the record's detours. The refusal of the hop then no longer counts.
    GoRound(Detour),
    Stay(Standing),
}

impl<'a> Planner<'a> {
    pub fn new(situation: Situation<'a>) -> Self {
        Self { route: hold::locked_route(&situation), situation }
    }

    /// The image of a bundle that is pending or was rolled back. If its publisher pushes other content under that
    /// reference, the bundle is tried again.
    pub fn image_to_check(&self) -> Option<&str> {
        let failed = self.situation.record.rolled_back.as_ref();
        let tried = self.route.next().filter(|hop| failed.is_some_and(|failed| failed.name == hop.bundle.name));
        if self.situation.spec.is_paused() {
            return None;
        }
        let hop = self.route.under_way.as_ref().or(tried)?;
        Some(&hop.bundle.image)
    }

    pub fn next(&self, facts: &Facts) -> Action {
        match self.next_for_itself(facts) {
            stay @ Action::Stay(_) => notes::updated(&self.route, &self.situation, facts)
                .map_or(stay, |record| Action::Amend(Box::new(record))),
            action => action,
        }
    }

    /// The next action, apart from keeping the notes for other extensions.
    fn next_for_itself(&self, facts: &Facts) -> Action {
        let Situation { spec, record, .. } = self.situation;
        if record.pending.as_ref().is_some_and(|step| step.paused_at.is_some() != spec.is_paused()) {
            return self
                .amend(|record| record.pending.iter_mut().for_each(|it| it.set_paused(spec.is_paused(), facts.now)));
        }
        if spec.is_paused() {
            return Action::Stay(Standing::Paused);
        }
        if record.rolled_back.as_ref().is_some_and(|failed| failed.spec != digest::of_attempt(spec)) {
            return self.amend(|record| record.rolled_back = None);
        }
        if let Some(noted) = hooks::noted(record, facts) {
            return Action::Amend(Box::new(noted));
        }
        if let Some(detour) = facts.refused.hop.as_ref().and_then(|refusal| detour::find(&self.situation, refusal)) {
            return Action::GoRound(detour);
        }
        if let Some(run) = record.before_hook.as_ref().filter(|run| facts.jobs.get(&run.job) == Some(&Job::Absent))
            && self.gate(facts).is_some_and(|gate| gate.kind == GateKind::Hook)
        {
            return Action::StartHook(Box::new(run.clone()));
        }
        let action = match (&record.pending, &record.installed) {
            (Some(step), _) => self.during(step, facts),
            (None, Some(installed)) => self.between(installed, facts),
            (None, None) => self.begin_hop(facts).unwrap_or_else(|| Action::Stay(self.at_rest(facts))),
        };
        match action {
            Action::Stay(_) if self.route.follows_new_channels => self.amend(|record| {
                let chosen = record.running_mut().and_then(|release| release.chosen_under.as_mut());
                chosen.into_iter().for_each(|chosen| chosen.channels.clone_from(&spec.source.catalog.channels));
            }),
            action => action,
        }
    }

    /// What keeps the next hop from beginning now.
    pub fn gate(&self, facts: &Facts) -> Option<Gate> {
        match self.route.next() {
            Some(hop) => gate::before(hop, &self.situation, facts),
            None => self.route.hold.as_ref().map(|hold| gate::held(&hold.why)).or_else(|| gate::approval(&self.route)),
        }
    }

    /// Whether the default operands must be read, because nothing else keeps the next hop from beginning.
    pub fn awaits_default_operands(&self, facts: &Facts) -> bool {
        facts.program.default_operands == DefaultOperands::Unread
            && !self.situation.spec.is_paused()
            && self.gate(facts).is_some_and(|gate| gate.kind == GateKind::Operands)
    }

    /// Whether the next hop is the one that was rolled back, with the same content.
    pub(super) fn is_next_rolled_back(&self, facts: &Facts) -> bool {
        let failed = self.situation.record.rolled_back.as_ref();
        failed
            .zip(self.route.next())
            .is_some_and(|(failed, hop)| failed.name == hop.bundle.name && !is_republished(&failed.image, facts))
    }

    /// Whether a hop up from the pending upgrade is approved, so that `Continue` would pass through it. A
    /// bundle that has not been applied whole is never passed.
    pub fn may_continue(&self, facts: &Facts) -> bool {
        let pending = if facts.is_partly_applied { None } else { self.situation.record.pending_upgrade() };
        pending.zip(self.route.next()).is_some_and(|(step, hop)| {
            self.route.turn == Turn::FollowPending
                && version::compare(&hop.bundle.version, &step.release.version).is_gt()
        })
    }

    /// The next action while a step is pending.
    fn during(&self, step: &Step, facts: &Facts) -> Action {
        if self.route.turn.rules_out_pending() {
            return self.leave_pending(facts);
        }
        let verdict = trial::judge(&self.situation, facts);
        let has_failed = matches!(verdict, Verdict::Failed(_)) || matches!(facts.health, Health::Failed(_));
        let (cause, settled_at) = &match verdict {
            Verdict::Passed => return Action::Commit(StepOutcome::Healthy),
            Verdict::Note(trial) => return self.amend(|record| record.trial = *trial),
            Verdict::Start(run) => return Action::StartHook(run),
            Verdict::Unmet(cause) | Verdict::Failed(cause) => (cause, None),
            Verdict::Settling(rule, until) => (rule, Some(until)),
        };
        // Time in which the operands settle does not count towards the deadline.
        let settled = SignedDuration::from_secs(self.situation.record.trial.settled_seconds.unwrap_or_default());
        let minutes = self.situation.spec.progress_deadline_minutes;
        let allowed = minutes.map(|minutes| SignedDuration::from_mins(minutes.into()).saturating_add(settled));
        let deadline = settled_at.or(allowed.and_then(|allowed| step.counts_from().checked_add(allowed).ok()));
        let failure = match deadline {
            _ if has_failed => Some(cause.clone()),
            Some(at) if at <= facts.now => Some(format!("progressDeadlineMinutes have passed: {cause}")),
            _ => None,
        };
        let replacement = self.overtake(step, failure.is_some(), facts);
        if let Some(action) = replacement.or_else(|| self.begin_reconfigure(&step.release, facts)) {
            return action;
        }
        if let Some(cause) = failure {
            return self.after_failure(step, &cause, facts);
        }
        let doing = match step.kind {
            StepKind::Install => "installing",
            StepKind::Upgrade | StepKind::Downgrade => "upgrading to",
            StepKind::Reconfigure => "reconfiguring",
            StepKind::Return => "going back to",
        };
        Action::Stay(Standing::RollingOut(format!("{doing} {}: {cause}", step.release.name), deadline))
    }

    /// The user has ruled the pending bundle out, so it is never recorded as installed.
    fn leave_pending(&self, facts: &Facts) -> Action {
        let action = match self.route.turn {
            Turn::Divert if self.gate(facts).is_none() => self.begin_hop(facts),
            _ if facts.refused.back.is_some() => None,
            _ => self.begin(Move::Back(None), facts),
        };
        action.unwrap_or(Action::Stay(Standing::Stuck))
    }

    /// A hop that takes the place of a pending step that is not healthy.
    fn overtake(&self, step: &Step, has_failed: bool, facts: &Facts) -> Option<Action> {
        let hop = match (step.kind, &self.route.under_way) {
            (_, Some(same)) => {
                let request = route::request(self.situation.spec, None).ok()?;
                let is_approved = step.kind == StepKind::Install || request.approves(&same.bundle.version);
                (is_approved && is_republished(&step.release.image, facts)).then_some(same)
            }
            // A way back ends before the next hop begins, unless it cannot or the user asks for something new.
            (StepKind::Return, _) if !has_failed && step.request_digest == digest::of_choice(self.situation.spec) => {
                None
            }
            _ if self.is_next_rolled_back(facts) => None,
            _ => self.route.next(),
        }?;
        // A hop that replaces a failed one waits behind no gate.
        let replaces_failed = has_failed && step.is_hop();
        if facts.refused.hop.is_some() || !(replaces_failed || gate::before(hop, &self.situation, facts).is_none()) {
            return None;
        }
        self.begin_with_hooks(hop, replaces_failed, facts)
    }

    fn after_failure(&self, step: &Step, cause: &str, facts: &Facts) -> Action {
        let Situation { spec, record, .. } = self.situation;
        let Release { name, version, image, .. } = step.release.clone();
        let is_reversible = matches!(step.kind, StepKind::Upgrade | StepKind::Reconfigure);
        let mut message = format!("{name} has failed: {cause}.");
        match spec.upgrade().on_failure {
            OnFailure::Continue if self.may_continue(facts) => return Action::Commit(StepOutcome::Continued),
            OnFailure::Rollback if is_reversible && step.one_way => {
                message += " It is not rolled back, because it has changed a CRD's storage version.";
            }
            OnFailure::Rollback if is_reversible && facts.refused.back.is_none() => {
                let cause = text::shorten(&private_values(spec, Some(record)).mask_quoted(cause), 2048);
                let spec = digest::of_attempt(spec);
                let failed = RolledBack { name, version, image, spec, cause };
                return self.begin(Move::Back(Some(failed)), facts).unwrap_or(Action::Stay(Standing::Stuck));
            }
            _ => {}
        }
        message += " It stays, and goes on if it gets healthy.";
        if step.kind == StepKind::Upgrade
            && !step.one_way
            && let Some(installed) = record.installed.as_ref()
        {
            message += &format!(" To go back, set spec.source.catalog.version to {}.", installed.version);
        }
        if self.may_continue(facts)
            && let Some(fix) = self.route.next()
        {
            message += &format!(" To go on to {}, set spec.upgrade.onFailure to Continue.", fix.bundle.name);
        }
        Action::Stay(Standing::Failed(message))
    }

    /// The next action while a bundle is installed and no step is pending.
    fn between(&self, installed: &Release, facts: &Facts) -> Action {
        let Situation { spec, record, .. } = self.situation;
        let is_healthy = facts.health == Health::Healthy;
        if is_healthy && record.rests_on_failure() {
            return self.amend(|record| record.trial.has_recovered = true);
        }
        if spec.upgrade().settle_seconds > 0 && record.healthy_since.is_some() != is_healthy {
            return self.amend(|record| record.healthy_since = is_healthy.then_some(facts.now));
        }
        if let Some(trial) = self.route.next().and_then(|_| trial::follow(&self.situation, facts)) {
            return self.amend(|record| record.trial = trial);
        }
        if let Some(trial) = trial::time_lapse(&record.trial, facts) {
            return self.amend(|record| record.trial = trial);
        }
        if record.inventory.stale().next().is_some() {
            let stale = text::list(record.inventory.stale(), ", ", 5);
            let doing = format!("removing what {} no longer holds: {stale}", installed.name);
            return Action::Stay(Standing::RollingOut(doing, None));
        }
        let action = self.begin_hop(facts).or_else(|| self.begin_reconfigure(installed, facts));
        action.unwrap_or_else(|| Action::Stay(self.at_rest(facts)))
    }

    /// Why nothing begins, while no step is pending.
    fn at_rest(&self, facts: &Facts) -> Standing {
        let Situation { spec, record, .. } = self.situation;
        if let (Some(failed), Some(installed)) = (&record.rolled_back, &record.installed) {
            let withholds_config = failed.name == installed.name || !installed.is_configured_as(spec);
            if self.is_next_rolled_back(facts)
                || self.route.obstacle.is_some()
                || (withholds_config && facts.refused.hop.is_none())
            {
                return Standing::RolledBack(self.explain_rollback(failed, installed));
            }
        }
        match &facts.refused.hop {
            Some(why) if why.kind == ProblemKind::Held => return Standing::Gated(gate::held(why)),
            Some(why) if why.kind == ProblemKind::Hook => return Standing::Gated(gate::of_refused_hook(why)),
            _ => {}
        }
        match self.gate(facts) {
            _ if facts.refused.first().is_some() || self.route.obstacle.is_some() => Standing::Stuck,
            Some(gate) => Standing::Gated(gate),
            None => Standing::Reached,
        }
    }

    fn explain_rollback(&self, failed: &RolledBack, installed: &Release) -> String {
        let what = if failed.name == installed.name { "the new config" } else { &failed.name };
        let mut message = format!(
            "{what} has failed: {}. {} runs again. It is not tried again until the spec or its image changes.",
            failed.cause, installed.name
        );
        if let Some(fix) = self.hop_beyond_rolled_back() {
            message += &format!(" To go through it to {}, set spec.upgrade.onFailure to Continue.", fix.bundle.name);
        }
        message
    }

    /// The hop that `Continue` would reach by passing through the one that was rolled back.
    pub(super) fn hop_beyond_rolled_back(&self) -> Option<&Hop> {
        let (failed, [first, fix, ..]) = (self.situation.record.rolled_back.as_ref()?, &self.route.hops[..]) else {
            return None;
        };
        (first.bundle.name == failed.name).then_some(fix)
    }

    fn begin_hop(&self, facts: &Facts) -> Option<Action> {
        let may_begin = facts.refused.hop.is_none() && !self.is_next_rolled_back(facts) && self.gate(facts).is_none();
        let replaces_failed = self.situation.record.pending.is_some() && matches!(facts.health, Health::Failed(_));
        if may_begin { self.begin_with_hooks(self.route.next()?, replaces_failed, facts) } else { None }
    }

    fn begin_with_hooks(&self, hop: &Hop, replaces_failed: bool, facts: &Facts) -> Option<Action> {
        let Situation { spec, record, .. } = self.situation;
        let mut draft = Draft::new(Move::Hop(hop.clone()), spec, record, facts.now)?;
        draft.trial.skips_hooks =
            record.installed.is_some() && (replaces_failed || hooks::is_exempt(hop, &self.situation, facts));
        // The same version with other content has had its `before` hook.
        let is_under_way = record.running().is_some_and(|running| running.version == hop.bundle.version);
        if draft.runs_hooks() && !is_under_way {
            draft.hook = hooks::due_before(hop, &self.situation, facts.now);
        }
        Some(Action::Begin(Box::new(draft)))
    }

    /// Applies the spec's config if it is new, but not after a rollback, since it may be what failed.
    fn begin_reconfigure(&self, running: &Release, facts: &Facts) -> Option<Action> {
        let Situation { spec, record, .. } = self.situation;
        let is_due = !running.is_configured_as(spec) && record.rolled_back.is_none();
        (is_due && facts.refused.config.is_none()).then(|| self.begin(Move::Reconfigure, facts))?
    }

    fn begin(&self, to: Move, facts: &Facts) -> Option<Action> {
        Draft::new(to, self.situation.spec, self.situation.record, facts.now).map(Box::new).map(Action::Begin)
    }

    fn amend(&self, change: impl FnOnce(&mut Record)) -> Action {
        let mut record = self.situation.record.clone();
        change(&mut record);
        Action::Amend(Box::new(record))
    }
}

/// Whether the checked image has other content than `image` had.
fn is_republished(image: &str, facts: &Facts) -> bool {
    facts.checked_image.as_ref().is_some_and(|now| now.rsplit('@').next() != image.rsplit('@').next())
}
