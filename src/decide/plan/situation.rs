//! What the planner is told.

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;

use super::Sources;
use super::program::job::Job;
use crate::decide::api::ClusterExtensionSpec;
use crate::decide::base::version::Version;
use crate::decide::bundle::customize::private::PrivateValues;
use crate::decide::check::Problem;
use crate::decide::fleet::neighbours::Neighbours;
use crate::decide::plan::program::Observed;
use crate::decide::record::Record;

/// All that the route depends on.
#[derive(Clone, Copy)]
pub struct Situation<'a> {
    pub spec: &'a ClusterExtensionSpec,
    pub record: &'a Record,
    pub sources: &'a Sources,
    pub neighbours: &'a Neighbours,
    /// The cluster's version, if it is known.
    pub kubernetes: Option<&'a Version>,
}

impl Situation<'_> {
    /// What is wrong with the installed bundle, if `Continue` has passed through it and it has never been healthy. The
    /// next hop then replaces a failed one.
    pub(super) fn passed_failure<'a>(&self, facts: &'a Facts) -> Option<&'a str> {
        let (Health::Unhealthy(cause) | Health::Failed(cause)) = &facts.health else { return None };
        self.record.rests_on_failure().then_some(cause)
    }
}

/// Those of the spec's config, and of the configs in the record.
pub fn private_values(spec: &ClusterExtensionSpec, record: Option<&Record>) -> PrivateValues {
    let recorded = record.into_iter().flat_map(Record::releases).filter_map(|release| release.config.as_ref());
    PrivateValues::of(recorded.chain(spec.inline_config()))
}

/// What has been seen of the cluster and the registry.
#[derive(Clone, Debug)]
pub struct Facts {
    pub now: Timestamp,
    /// Of the running release as a whole. It is not healthy before all of it is applied.
    pub health: Health,
    /// Some of its objects have not been written.
    pub is_partly_applied: bool,
    /// What [`Planner::image_to_check`](super::Planner::image_to_check) resolves to now, by digest.
    pub checked_image: Option<String>,
    pub program: Observed,
    /// The Jobs of the record's open hooks, by name. One that was not read counts as running.
    pub jobs: BTreeMap<String, Job>,
    pub refused: Refused,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Health {
    Healthy,
    Unhealthy(String),
    /// A Deployment has passed its own progress deadline, or the API server will not take an object.
    Failed(String),
}

/// The steps that were tried in this reconcile and could not begin, so that another may.
#[derive(Clone, Debug, Default)]
pub struct Refused {
    pub hop: Option<Problem>,
    pub config: Option<Problem>,
    pub back: Option<Problem>,
}

impl Facts {
    pub fn new(now: Timestamp, health: Health) -> Self {
        Self {
            now,
            health,
            is_partly_applied: false,
            checked_image: None,
            program: Observed::default(),
            jobs: BTreeMap::new(),
            refused: Refused::default(),
        }
    }
}

impl Refused {
    /// The refusal that the status names.
    pub fn first(&self) -> Option<&Problem> {
        self.hop.as_ref().or(self.back.as_ref()).or(self.config.as_ref())
    }
}
