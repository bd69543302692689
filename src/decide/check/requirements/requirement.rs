//! One requirement, and whether a cluster meets it.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::decide::base::text;
use crate::decide::base::version::{self, SkipRange, Version};
use crate::decide::fbc::Gvk;

/// Records store it as JSON, so that form may be extended but not changed.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Requirement {
    #[serde(flatten)]
    pub(super) need: Need,
    /// The author's `failureMessage`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) message: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Need {
    Api(Gvk),
    Package {
        name: String,
        range: String,
    },
    Kubernetes(Version),
    All(Vec<Requirement>),
    Any(Vec<Requirement>),
    /// None of them.
    Not(Vec<Requirement>),
}

/// What a cluster has.
#[derive(Clone, Debug, Default)]
pub struct ClusterFacts {
    /// The API server's `gitVersion`.
    pub kubernetes: String,
    /// Those of [`apis`] that it serves.
    pub apis: BTreeSet<Gvk>,
    /// What other extensions have installed.
    pub packages: Vec<(String, Version)>,
}

/// Every API whose presence matters.
pub fn apis(requirements: &[Requirement]) -> BTreeSet<Gvk> {
    let of = |requirement: &Requirement| match &requirement.need {
        Need::Api(api) => BTreeSet::from([api.clone()]),
        Need::All(parts) | Need::Any(parts) | Need::Not(parts) => apis(parts),
        Need::Package { .. } | Need::Kubernetes(_) => BTreeSet::new(),
    };
    requirements.iter().flat_map(of).collect()
}

/// Every package whose presence matters.
pub fn packages(requirements: &[Requirement]) -> BTreeSet<String> {
    let of = |requirement: &Requirement| match &requirement.need {
        Need::Package { name, .. } => BTreeSet::from([name.clone()]),
        Need::All(parts) | Need::Any(parts) | Need::Not(parts) => packages(parts),
        Need::Api(_) | Need::Kubernetes(_) => BTreeSet::new(),
    };
    requirements.iter().flat_map(of).collect()
}

pub fn unmet<'a>(requirements: &'a [Requirement], facts: &ClusterFacts) -> Vec<&'a Requirement> {
    requirements.iter().filter(|requirement| !requirement.holds(facts)).collect()
}

impl Requirement {
    pub fn need(&self) -> &Need {
        &self.need
    }

    pub fn holds(&self, facts: &ClusterFacts) -> bool {
        match &self.need {
            Need::Api(api) => facts.apis.contains(api),
            Need::Package { name, range } => range.parse::<SkipRange>().is_ok_and(|range| {
                facts.packages.iter().any(|(package, version)| package == name && range.matches(version))
            }),
            Need::Kubernetes(least) => version::of_kubernetes(&facts.kubernetes).is_some_and(|it| it >= *least),
            Need::All(parts) => parts.iter().all(|part| part.holds(facts)),
            Need::Any(parts) => parts.iter().any(|part| part.holds(facts)),
            Need::Not(parts) => !parts.iter().any(|part| part.holds(facts)),
        }
    }
}

impl From<Need> for Requirement {
    fn from(need: Need) -> Self {
        Self { need, message: None }
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let group = |word: &str, parts: &[Self]| format!("{word} of ({})", text::list(parts, ", ", 20));
        f.write_str(&match &self.need {
            Need::Api(api) => text::printable(&format!("API {api}")),
            Need::Package { name, range } => text::printable(&format!("package {name} {range}")),
            Need::Kubernetes(version) => format!("Kubernetes {version} or later"),
            Need::All(parts) => group("all", parts),
            Need::Any(parts) => group("one", parts),
            Need::Not(parts) => group("none", parts),
        })?;
        self.message.as_ref().map_or(Ok(()), |message| write!(f, " ({})", text::printable(message)))
    }
}
