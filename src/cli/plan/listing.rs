//! What `ratline plan` has found, and its form for programs.

use std::collections::BTreeSet;

use serde::Serialize;

use super::diff::Diff;
use crate::decide::base::version::Version;
use crate::decide::change::Change;
use crate::decide::plan::Gate;
use crate::decide::record::{Detour, StepKind};
use crate::decide::resolve::Edge;

/// The plan of one extension.
#[derive(Default)]
pub struct Plan {
    pub name: String,
    pub installed: Option<Version>,
    pub steps: Vec<Step>,
    /// Why the spec is not reached.
    pub obstacle: Option<String>,
    /// What keeps a newer version away, as `Reason: message`.
    pub outlook: Option<String>,
    pub warnings: Vec<String>,
    /// Set if the cluster is newer than the bundle at the plan's end supports.
    pub outgrown: Option<String>,
    /// A refused hop that the controller would go round. The plan is then made again.
    pub detour: Option<Detour>,
    pub images: BTreeSet<String>,
    /// Why the command exits with 1.
    pub failure: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Step {
    pub bundle: String,
    pub version: Version,
    /// Of a hop.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub edge: Option<Edge>,
    /// Of any other step.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<StepKind>,
    /// It is a hop to a lower version.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub downgrade: bool,
    /// It has begun already.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub pending: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gate: Option<ClosedGate>,
    /// Why the controller would refuse it, in the controller's words.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refused: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deprecated: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub leaves_default_channel: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub requirements: Vec<Needed>,
    #[serde(flatten)]
    pub diff: Option<Diff>,
    /// Of the next step on a cluster: what it would do to each object there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub change_set: Option<Vec<Change>>,
    /// Where it comes from, if there are several catalogs.
    #[serde(skip)]
    pub catalog: Option<String>,
    #[serde(skip)]
    pub needs_edit: bool,
}

#[derive(Serialize)]
pub struct ClosedGate {
    pub reason: String,
    pub message: String,
}

#[derive(Serialize)]
pub struct Needed {
    pub requirement: String,
    /// `None` without a cluster.
    pub met: Option<bool>,
}

/// The steps of all extensions. With files, each names its extension.
#[derive(Serialize)]
pub struct Listing<'a> {
    /// The hops that need no further approval.
    steps: Vec<Entry<'a, &'a Step>>,
    /// The hops after those.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    gated: Vec<Entry<'a, &'a Step>>,
    /// The ways back and changes of config. They come before the hops.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    changes: Vec<Entry<'a, &'a Step>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    obstacles: Vec<Entry<'a, Message<'a>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub images: Option<BTreeSet<&'a String>>,
}

#[derive(Serialize)]
struct Entry<'a, T> {
    #[serde(skip_serializing_if = "Option::is_none")]
    extension: Option<&'a str>,
    #[serde(flatten)]
    content: T,
}

#[derive(Serialize)]
struct Message<'a> {
    message: &'a str,
}

impl Plan {
    /// Notes what could not be checked. A strict plan does not pass without it.
    pub fn lacks(&mut self, cause: String, is_strict: bool) {
        if is_strict && self.failure.is_none() {
            self.failure = Some(cause);
        } else {
            self.warnings.push(cause);
        }
    }

    /// Drops the warnings and, `for_programs`, all but the bundle, version and edge of each approved hop.
    pub fn make_brief(&mut self, for_programs: bool) {
        self.warnings.clear();
        if for_programs {
            let approved = self.steps.iter().filter(|step| !step.needs_edit);
            self.steps = approved.map(|it| Step { edge: it.edge, ..Step::new(&it.bundle, &it.version) }).collect();
        }
    }
}

impl Step {
    pub fn new(bundle: &str, version: &Version) -> Self {
        Self {
            bundle: bundle.to_owned(),
            version: version.clone(),
            edge: None,
            kind: None,
            downgrade: false,
            pending: false,
            gate: None,
            refused: None,
            deprecated: None,
            leaves_default_channel: None,
            requirements: Vec::new(),
            diff: None,
            change_set: None,
            catalog: None,
            needs_edit: false,
        }
    }
}

impl From<&Gate> for ClosedGate {
    fn from(gate: &Gate) -> Self {
        Self { reason: format!("{:?}", gate.kind.reason()), message: gate.message.clone() }
    }
}

impl<'a> Listing<'a> {
    pub fn of(plans: &'a [Plan], with_names: bool, with_images: bool) -> Self {
        let name = |plan: &'a Plan| with_names.then_some(plan.name.as_str());
        let steps = |is_wanted: fn(&Step) -> bool| {
            let all = plans.iter().flat_map(|plan| plan.steps.iter().map(move |step| (plan, step)));
            all.filter(|(_, step)| is_wanted(step))
                .map(|(plan, content)| Entry { extension: name(plan), content })
                .collect()
        };
        let obstacle = |plan: &'a Plan| {
            Some(Entry { extension: name(plan), content: Message { message: plan.obstacle.as_ref()? } })
        };
        Self {
            steps: steps(|step| step.edge.is_some() && !step.needs_edit),
            gated: steps(|step| step.needs_edit),
            changes: steps(|step| step.edge.is_none()),
            obstacles: plans.iter().filter_map(obstacle).collect(),
            images: with_images.then(|| plans.iter().flat_map(|plan| &plan.images).collect()),
        }
    }
}
