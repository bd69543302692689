//! A step that the planner wants to begin, as far as it is known before its bundle is read.

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use super::Refused;
use crate::decide::api::ClusterExtensionSpec;
use crate::decide::base::object::ObjectKey;
use crate::decide::bundle::customize::private::PrivateValues;
use crate::decide::check::{Problem, ProblemKind};
use crate::decide::record::{
    HookRun, Outsiders, Record, Release, RolledBack, Step, StepKind, StepOutcome, Trial, digest,
};
use crate::decide::resolve::Hop;

#[derive(Clone, Debug)]
pub enum Move {
    Hop(Hop),
    /// The running release with the spec's config.
    Reconfigure,
    /// The installed release, in place of the pending one. With a note if that one has failed.
    Back(Option<RolledBack>),
}

#[derive(Clone, Debug)]
pub struct Draft {
    pub to: Move,
    pub step: Step,
    /// The namespaces to watch if the config names none.
    pub kept_scope: Option<String>,
    /// What the step has to show before it ends.
    pub trial: Trial,
    /// Once the checks have passed, this hook is recorded and run. The step itself then waits.
    pub hook: Option<HookRun>,
}

impl Move {
    pub fn hop(&self) -> Option<&Hop> {
        if let Self::Hop(hop) = self { Some(hop) } else { None }
    }
}

impl Draft {
    /// `None` if the record lacks the release that the move starts from.
    pub fn new(to: Move, spec: &ClusterExtensionSpec, record: &Record, now: Timestamp) -> Option<Self> {
        let pending = record.pending.as_ref();
        let config = spec.inline_config().cloned();
        let outsiders = Some(Outsiders::allowed_by(spec));
        let mut request_digest = digest::of_choice(spec);
        let (kind, release) = match &to {
            Move::Hop(Hop { bundle, catalog, .. }) => {
                let kind = if record.installed.is_some() { StepKind::Upgrade } else { StepKind::Install };
                let release = Release::new(&bundle.name, bundle.version.clone(), &bundle.image);
                let chosen_under = Some(digest::choice(spec));
                (kind, Release { catalog: Some(catalog.clone()), config, chosen_under, outsiders, ..release })
            }
            Move::Reconfigure => {
                // A new config keeps the bundle, and so also what was asked when the bundle was chosen.
                request_digest = pending.map_or(request_digest, |step| step.request_digest.clone());
                let kind = pending.filter(|step| step.is_hop()).map_or(StepKind::Reconfigure, |step| step.kind);
                let running = record.running()?.clone();
                let outsiders = running.outsiders.as_ref().and(outsiders);
                (kind, Release { config, outsiders, pod_annotations: Default::default(), ..running })
            }
            Move::Back(_) => (StepKind::Return, record.installed.clone()?),
        };
        let kept_version = if kind == StepKind::Install { record.trial.kept_version.clone() } else { None };
        let one_way = pending.is_some_and(|step| step.one_way);
        let mut trial = Trial { kept_version, ..Trial::default() };
        if matches!(to, Move::Reconfigure) {
            // A new config is no way round operands that hold back the next hop.
            trial.default_operands.clone_from(&record.trial.default_operands);
            trial.skips_hooks = record.trial.skips_hooks;
            trial.after_hook = record.trial.after_hook.clone().filter(HookRun::has_completed);
        }
        Some(Self {
            trial,
            hook: None,
            kept_scope: kept_scope(&to, record),
            to,
            step: Step { one_way, ..Step::new(kind, release, now, request_digest) },
        })
    }

    pub fn hop(&self) -> Option<&Hop> {
        self.to.hop()
    }

    /// Whether `spec.upgrade.hooks` are for this step.
    pub fn runs_hooks(&self) -> bool {
        self.hop().is_some() && self.step.kind == StepKind::Upgrade && !self.trial.skips_hooks
    }

    /// The record with this step pending, and its objects in the inventory.
    pub fn begin(self, mut record: Record, objects: impl IntoIterator<Item = ObjectKey>) -> Record {
        if let Move::Back(failed) = self.to {
            record.rolled_back = failed;
        }
        Record { trial: self.trial, ..record.begin(self.step, objects) }
    }

    /// The record as it will be once this step has ended healthy.
    pub fn finish(self, record: Record, objects: impl IntoIterator<Item = ObjectKey>) -> Record {
        let now = self.step.began;
        self.begin(record, objects).commit(StepOutcome::Healthy, now).fully_pruned()
    }

    /// A problem with this step as the status tells it.
    pub fn explain(&self, mut problem: Problem) -> Problem {
        problem.cause = PrivateValues::of(&self.step.release.config).mask_quoted(&problem.cause);
        // OLM v1 names no bundle for these, since they are about the spec.
        let is_about_spec = problem.kind == ProblemKind::InvalidConfiguration
            && (self.hop().is_none() || self.step.kind == StepKind::Install);
        if is_about_spec { problem } else { problem.about(&self.step.release.name, &self.step.release.version) }
    }

    /// Notes that this step could not begin.
    pub fn refuse(&self, problem: Problem, refused: &mut Refused) {
        let place = match self.to {
            Move::Hop(_) => &mut refused.hop,
            Move::Reconfigure => &mut refused.config,
            Move::Back(_) => &mut refused.back,
        };
        *place = Some(self.explain(problem));
    }
}

/// A scope that ratline chose stays through every later step. One that the user set goes when the setting goes.
fn kept_scope(to: &Move, record: &Record) -> Option<String> {
    let installed = record.installed.as_ref()?;
    let sets = |field: &str| {
        installed.config.as_ref().and_then(|config| config.get(field)).is_some_and(|it| !Value::is_null(it))
    };
    let was_set = sets("watchNamespace") || sets("watchNamespaces");
    (!was_set || matches!(to, Move::Back(_))).then(|| installed.watch_namespace.clone())
}
