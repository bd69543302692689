//! The next thing to do for one extension, from its record, its route, its health and the time.
//!
//! The controller calls [`next`], does what it says, and calls it again until it says [`Action::Stay`]. Nothing is
//! carried between calls but the record, so a kill at any point resumes in the same place.

mod route;
#[cfg(test)]
mod tests;

use k8s_openapi::jiff::{SignedDuration, Timestamp};
pub use route::{Catalogs, Route, request};
use serde_json::Value;

use crate::api::{ClusterExtensionSpec, OnFailure};
use crate::object::ObjectKey;
use crate::record::{Outcome, Record, Release, RolledBack, Step, StepKind};
use crate::resolve::Hop;
use crate::{object, text, version};

/// What the spec says about taking steps.
#[derive(Clone, Debug)]
pub struct Wish {
    /// A digest of the fields that choose a bundle.
    pub asked: String,
    /// A digest of the whole spec.
    pub spec: String,
    pub config: Option<Value>,
    pub paused: bool,
    pub on_failure: OnFailure,
    pub settle: SignedDuration,
    pub deadline: Option<SignedDuration>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Health {
    Healthy,
    Unhealthy(String),
    /// A Deployment has passed its own progress deadline.
    Failed(String),
}

/// The steps that could not begin in this reconcile, so that another may.
#[derive(Clone, Copy, Debug, Default)]
pub struct Refused {
    pub hop: bool,
    pub config: bool,
    pub back: bool,
}

pub struct Situation<'a> {
    pub record: &'a Record,
    pub wish: &'a Wish,
    pub route: &'a Route,
    /// Of the current release, once it has been applied and observed.
    pub health: Option<&'a Health>,
    pub refused: Refused,
    pub now: Timestamp,
}

#[derive(Debug)]
pub enum Action {
    /// Apply the current release, prune after an installed one, and look at its health.
    Observe,
    Begin(Target),
    /// Record the pending release as installed.
    Commit(Outcome),
    /// Store this record, which differs only in its notes.
    Amend(Box<Record>),
    Stay(Standing),
}

#[derive(Debug)]
pub enum Target {
    Hop(Hop),
    /// The current release with the spec's config.
    Reconfigure,
    /// The installed release, in place of the pending one. With a note if that one failed.
    Back(Option<RolledBack>),
}

/// Where an extension stands when there is nothing more to do for now.
#[derive(Clone, Debug, PartialEq)]
pub enum Standing {
    Reached,
    Paused,
    /// There is no route, or its next step was refused.
    Stuck,
    /// With the time at which to look again, if nothing happens before.
    RollingOut(String, Option<Timestamp>),
    Failed(String),
    RolledBack(String),
}

impl Wish {
    pub fn of(spec: &ClusterExtensionSpec) -> Self {
        let upgrade = spec.upgrade();
        let digest = |value: Value| object::digest(value.to_string());
        Self {
            asked: digest(serde_json::json!([spec.source, upgrade.approval, upgrade.approved_version])),
            spec: digest(serde_json::json!(spec)),
            config: spec.inline_config().cloned(),
            paused: spec.is_paused(),
            on_failure: upgrade.on_failure,
            settle: SignedDuration::from_secs(upgrade.settle_seconds.into()),
            deadline: spec.progress_deadline_minutes.map(|minutes| SignedDuration::from_mins(minutes.into())),
        }
    }
}

impl Target {
    /// The step to this target, as far as it is known before its bundle is read.
    pub fn draft(&self, record: &Record, wish: &Wish) -> Option<Step> {
        let (pending, config) = (record.pending.as_ref(), wish.config.clone());
        let (kind, release): (StepKind, Release) = match self {
            Self::Hop(Hop { bundle, catalog, .. }) => {
                let kind = if record.installed.is_some() { StepKind::Upgrade } else { StepKind::Install };
                let release = Release::new(&bundle.name, bundle.version.clone(), &bundle.image);
                (kind, Release { catalog: Some(catalog.clone()), config, ..release })
            }
            Self::Reconfigure => {
                let kind = pending.map(|step| step.kind).filter(|kind| *kind != StepKind::Return);
                (
                    kind.unwrap_or(StepKind::Reconfigure),
                    Release { config, pod_annotations: Default::default(), ..record.current()?.clone() },
                )
            }
            Self::Back(_) => (StepKind::Return, record.installed.clone()?),
        };
        // A new config keeps the bundle, and so also what was asked when the bundle was chosen.
        let asked = pending.filter(|_| matches!(self, Self::Reconfigure)).map_or(&wish.asked, |step| &step.asked);
        let one_way = pending.is_some_and(|step| step.one_way);
        Some(Step { kind, release, began: Timestamp::UNIX_EPOCH, asked: asked.to_owned(), one_way })
    }

    /// The record with the finished `step` pending.
    pub fn begin(&self, mut record: Record, step: Step, objects: impl IntoIterator<Item = ObjectKey>) -> Record {
        if let Self::Back(failed) = self {
            record.rolled_back = failed.clone();
        }
        record.begin(step, objects)
    }
}

impl Refused {
    pub fn add(&mut self, target: &Target) {
        match target {
            Target::Hop(_) => self.hop = true,
            Target::Reconfigure => self.config = true,
            Target::Back(_) => self.back = true,
        }
    }
}

pub fn next(situation: &Situation) -> Action {
    let Situation { record, wish, health, .. } = situation;
    if wish.paused {
        let unobserved = health.is_none() && record.current().is_some();
        return if unobserved { Action::Observe } else { Action::Stay(Standing::Paused) };
    }
    if record.rolled_back.as_ref().is_some_and(|failed| failed.spec != wish.spec) {
        return amend(record, |record| record.rolled_back = None);
    }
    match (&record.pending, &record.installed) {
        (Some(step), _) => situation.redirect(step).unwrap_or_else(|| situation.during(step)),
        (None, Some(installed)) => situation.between(installed),
        (None, None) => situation.begin_hop().unwrap_or(Action::Stay(Standing::Stuck)),
    }
}

fn amend(record: &Record, change: impl FnOnce(&mut Record)) -> Action {
    let mut record = record.clone();
    change(&mut record);
    Action::Amend(Box::new(record))
}

impl Situation<'_> {
    /// What takes a pending step's place, if anything. It is asked before that step is applied again.
    fn redirect(&self, step: &Step) -> Option<Action> {
        let on_route = self.route.leads_through(&step.release);
        let asked_anew = step.asked != self.wish.asked;
        let overtaken = match step.kind {
            StepKind::Reconfigure | StepKind::Return => self.wish.settle.is_zero() || asked_anew,
            _ if on_route => self.route.is_republished(&step.release.name, &step.release.image),
            StepKind::Install => true,
            StepKind::Upgrade => asked_anew || self.route.succeeds_pending,
        };
        if let Some(action) = self.begin_hop().filter(|_| overtaken) {
            return Some(action);
        }
        if self.is_unwanted(step) {
            let back = self.route.next().is_none() && !self.refused.back;
            return back.then_some(Action::Begin(Target::Back(None)));
        }
        if on_route && asked_anew {
            let step = Step { asked: self.wish.asked.clone(), ..step.clone() };
            return Some(amend(self.record, |record| record.pending = Some(step)));
        }
        self.begin_reconfigure(&step.release)
    }

    /// The user has changed the spec so that the route no longer leads through this step.
    fn is_unwanted(&self, step: &Step) -> bool {
        matches!(step.kind, StepKind::Install | StepKind::Upgrade)
            && step.asked != self.wish.asked
            && self.route.hops.is_some()
            && !self.route.leads_through(&step.release)
    }

    fn during(&self, step: &Step) -> Action {
        let deadline = self.wish.deadline.and_then(|deadline| step.began.checked_add(deadline).ok());
        match self.health {
            None => Action::Observe,
            Some(_) if self.is_unwanted(step) => Action::Stay(Standing::Stuck),
            Some(Health::Healthy) => Action::Commit(Outcome::Healthy),
            Some(Health::Failed(cause)) => self.after_failure(step, cause),
            Some(Health::Unhealthy(cause)) if deadline.is_some_and(|deadline| deadline <= self.now) => {
                self.after_failure(step, &format!("progressDeadlineMinutes have passed: {cause}"))
            }
            Some(Health::Unhealthy(cause)) => {
                let doing = match step.kind {
                    StepKind::Install => "installing",
                    StepKind::Upgrade => "upgrading to",
                    StepKind::Reconfigure => "reconfiguring",
                    StepKind::Return => "going back to",
                };
                Action::Stay(Standing::RollingOut(format!("{doing} {}: {cause}", step.release.name), deadline))
            }
        }
    }

    fn after_failure(&self, step: &Step, cause: &str) -> Action {
        let Release { name, version, image, .. } = step.release.clone();
        let reversible = matches!(step.kind, StepKind::Upgrade | StepKind::Reconfigure);
        let onward = step.kind == StepKind::Upgrade && self.route.beyond_pending.is_some();
        let held = match self.wish.on_failure {
            OnFailure::Continue if onward => return Action::Commit(Outcome::Continued),
            OnFailure::Rollback if reversible && step.one_way => {
                " It is not rolled back, because it adds conversion to a CRD or changes a storage version."
            }
            OnFailure::Rollback if reversible && !self.refused.back => {
                let (spec, cause) = (self.wish.spec.clone(), text::shorten(cause, 2048));
                return Action::Begin(Target::Back(Some(RolledBack { name, version, image, spec, cause })));
            }
            _ => "",
        };
        let mut message = format!("{name} has failed: {cause}.{held} It stays, and goes on if it gets healthy.");
        if let Some(installed) =
            self.record.installed.as_ref().filter(|_| step.kind == StepKind::Upgrade && !step.one_way)
        {
            message += &format!(" To go back, set spec.source.catalog.version to {}.", installed.version);
        }
        if let Some(fix) = self.route.beyond_pending.as_ref().filter(|_| onward) {
            message += &format!(" To go on to {fix}, set spec.upgrade.onFailure to Continue.");
        }
        Action::Stay(Standing::Failed(message))
    }

    fn between(&self, installed: &Release) -> Action {
        let Some(health) = self.health else { return Action::Observe };
        let settles = !self.wish.settle.is_zero();
        if settles && self.record.healthy_since.is_some() != (*health == Health::Healthy) {
            return amend(self.record, |record| {
                record.healthy_since = (*health == Health::Healthy).then_some(self.now)
            });
        }
        if self.record.inventory.stale().next().is_some() {
            let stale = text::list(self.record.inventory.stale(), ", ", 5);
            return Action::Stay(Standing::RollingOut(
                format!("removing what {} no longer holds: {stale}", installed.name),
                None,
            ));
        }
        let settled_at = self.record.healthy_since.and_then(|since| since.checked_add(self.wish.settle).ok());
        // Only the user asks for a hop down, and that is a way out of a bundle that does not settle.
        let down =
            self.route.next().is_some_and(|hop| version::compare(&hop.bundle.version, &installed.version).is_lt());
        let settled = !settles || down || self.record.continued() || settled_at.is_some_and(|at| at <= self.now);
        if let Some(action) = self.begin_hop().filter(|_| settled).or_else(|| self.begin_reconfigure(installed)) {
            return action;
        }
        Action::Stay(match (&self.record.rolled_back, self.route.next()) {
            (_, Some(hop)) if !settled && !self.is_rolled_back(hop) => {
                let (seconds, next) = (self.wish.settle.as_secs(), &hop.bundle.name);
                let mut why =
                    format!("{} must stay healthy for {seconds} s (settleSeconds) before {next}", installed.name);
                if let Health::Unhealthy(cause) | Health::Failed(cause) = health {
                    why += &format!(", but {cause}. To go on regardless, set spec.upgrade.settleSeconds to 0");
                }
                Standing::RollingOut(why, settled_at)
            }
            (Some(failed), hop)
                if hop.is_some_and(|hop| self.is_rolled_back(hop))
                    || self.route.hops.is_none()
                    || (!self.refused.hop
                        && (failed.name == installed.name || installed.config != self.wish.config)) =>
            {
                Standing::RolledBack(self.explain_rollback(failed, installed))
            }
            (_, None) if self.route.hops.is_some() && !self.refused.config => Standing::Reached,
            _ => Standing::Stuck,
        })
    }

    fn explain_rollback(&self, failed: &RolledBack, installed: &Release) -> String {
        let what = if failed.name == installed.name { "the new config" } else { &failed.name };
        let mut message = format!(
            "{what} has failed: {}. {} runs again. It is not tried again until the spec or its image changes.",
            failed.cause, installed.name
        );
        if let Some([first, fix, ..]) = self.route.hops.as_deref()
            && first.bundle.name == failed.name
        {
            message += &format!(" To go through it to {}, set spec.upgrade.onFailure to Continue.", fix.bundle.name);
        }
        message
    }

    fn is_rolled_back(&self, hop: &Hop) -> bool {
        let same = |failed: &RolledBack| {
            failed.name == hop.bundle.name && !self.route.is_republished(&failed.name, &failed.image)
        };
        self.record.rolled_back.as_ref().is_some_and(same)
    }

    fn begin_hop(&self) -> Option<Action> {
        let hop = self.route.next().filter(|hop| !self.refused.hop && !self.is_rolled_back(hop))?;
        Some(Action::Begin(Target::Hop(hop.clone())))
    }

    /// Not after a rollback: the spec's config may be what failed.
    fn begin_reconfigure(&self, current: &Release) -> Option<Action> {
        let due = current.config != self.wish.config && self.record.rolled_back.is_none();
        (due && !self.refused.config).then_some(Action::Begin(Target::Reconfigure))
    }
}
