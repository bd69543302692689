//! Why something could not be done, in the form that the status and the command line both tell it.

use std::fmt;

use super::Topic;
use crate::decide::api::WayOut;
use crate::decide::api::conditions::{Reason, Status};
use crate::decide::api::window;
use crate::decide::base::version::{self, Version};
use crate::decide::bundle;
use crate::decide::check::requirements::{self, Requirement};

#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    pub kind: ProblemKind,
    pub cause: String,
    /// It is tried again, but only a person's act can make that succeed.
    is_stall: bool,
    /// Set if the bundle itself is the reason, so that another may do.
    pub flaw: Option<Flaw>,
    opening: Option<Box<Opening>>,
    /// Edits that are particular to this problem.
    pub ways_out: Vec<WayOut>,
    /// Changes elsewhere in the cluster that may end it.
    pub topics: Vec<Topic>,
    /// If unmet requirements are all that is wrong: each of the bundle's requirements, with whether it is met.
    pub awaited: Box<[(Requirement, bool)]>,
}

/// What OLM v1 says before the cause. Scripts match these words.
#[derive(Clone, Debug, PartialEq)]
enum Opening {
    Bundle { name: String, version: Version },
    UpgradeFrom(Version),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flaw {
    /// Its files are at fault, or it does not support the operator's scope.
    InBundle,
    /// It needs another version of a package than the installed one.
    OtherProvider,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ProblemKind {
    /// Trying again may help.
    Fault,
    /// A pull has not ended yet.
    Pulling,
    /// The extension was edited meanwhile, or another joined its objects, so what was found is out of date.
    Outdated,
    InvalidConfiguration,
    /// Only an edit or another catalog can help.
    Blocked,
    /// The hop would break another extension. That is a gate, and no failure.
    Held,
    /// A hook of the hop cannot be run.
    Hook,
    /// What is installed is not known.
    UnusableRecord,
}

impl Problem {
    pub fn new(kind: ProblemKind, cause: impl ToString) -> Self {
        Self {
            kind,
            cause: cause.to_string(),
            is_stall: false,
            flaw: None,
            opening: None,
            ways_out: Vec::new(),
            topics: Vec::new(),
            awaited: Box::default(),
        }
    }

    pub fn fault(cause: impl ToString) -> Self {
        Self::new(ProblemKind::Fault, cause)
    }

    /// A fault that lasts until a person acts, such as by granting a right or changing an object.
    pub fn stall(cause: impl ToString) -> Self {
        Self { is_stall: true, ..Self::fault(cause) }
    }

    pub fn outdated() -> Self {
        Self::new(ProblemKind::Outdated, "the extension or its neighbours changed meanwhile")
    }

    /// Names the bundle, unless the problem has nothing to do with it.
    pub fn about(mut self, name: &str, version: &Version) -> Self {
        if !matches!(self.kind, ProblemKind::Pulling | ProblemKind::Outdated | ProblemKind::UnusableRecord) {
            self.opening = Some(Box::new(Opening::Bundle { name: name.to_owned(), version: version.clone() }));
        }
        self
    }

    pub fn upgrading_from(self, installed: Option<Version>) -> Self {
        Self { opening: installed.map(|version| Box::new(Opening::UpgradeFrom(version))), ..self }
    }

    /// For a person on call, who wants the cause before OLM v1's words.
    pub fn cause_first(&self) -> String {
        match self.opening.as_deref() {
            Some(Opening::Bundle { name, .. }) => format!("{}\nThis stops {name}.", self.cause),
            Some(Opening::UpgradeFrom(_)) | None => self.cause.clone(),
        }
    }

    pub fn flawed(self, flaw: Flaw) -> Self {
        Self { flaw: Some(flaw), ..self }
    }

    pub fn with_way_out(mut self, way_out: WayOut) -> Self {
        self.ways_out.push(way_out);
        self
    }

    pub fn waiting_for(mut self, topics: impl IntoIterator<Item = Topic>) -> Self {
        self.topics.extend(topics);
        self
    }

    pub fn awaiting(mut self, requirements: &[Requirement], facts: &requirements::ClusterFacts) -> Self {
        self.awaited = requirements.iter().map(|it| (it.clone(), it.holds(facts))).collect();
        self
    }

    /// What the condition `Progressing` says of it.
    pub fn progressing(&self) -> (Status, Reason) {
        match self.kind {
            ProblemKind::Fault | ProblemKind::Held | ProblemKind::Hook | ProblemKind::UnusableRecord => {
                (Status::True, Reason::Retrying)
            }
            ProblemKind::Pulling | ProblemKind::Outdated => (Status::True, Reason::RollingOut),
            ProblemKind::InvalidConfiguration => (Status::False, Reason::InvalidConfiguration),
            ProblemKind::Blocked => (Status::False, Reason::Blocked),
        }
    }

    pub fn needs_person(&self) -> bool {
        self.is_stall
            || matches!(
                self.kind,
                ProblemKind::InvalidConfiguration
                    | ProblemKind::Blocked
                    | ProblemKind::Hook
                    | ProblemKind::UnusableRecord
            )
    }

    /// Whether it is worth trying again soon. Any other problem ends with a change that wakes the extension.
    pub fn may_pass(&self) -> bool {
        self.progressing().1 == Reason::Retrying
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.opening.as_deref() {
            Some(Opening::Bundle { name, version }) => {
                write!(f, "error for resolved bundle {name:?} with version \"{version}\": ")?;
            }
            Some(Opening::UpgradeFrom(version)) => {
                write!(f, "error upgrading from currently installed version \"{version}\": ")?;
            }
            None => {}
        }
        f.write_str(&self.cause)
    }
}

impl std::error::Error for Problem {}

impl From<bundle::Faults> for Problem {
    fn from(faults: bundle::Faults) -> Self {
        if faults.lie_in_config() {
            Self::new(ProblemKind::InvalidConfiguration, faults)
        } else {
            Self::stall(faults).flawed(Flaw::InBundle)
        }
    }
}

impl From<bundle::ConfigError> for Problem {
    fn from(error: bundle::ConfigError) -> Self {
        Self::new(ProblemKind::InvalidConfiguration, error)
    }
}

impl From<requirements::Error> for Problem {
    fn from(error: requirements::Error) -> Self {
        Self::stall(error).flawed(Flaw::InBundle)
    }
}

impl From<window::Error> for Problem {
    fn from(error: window::Error) -> Self {
        Self::new(ProblemKind::InvalidConfiguration, error)
    }
}

impl From<version::Error> for Problem {
    fn from(error: version::Error) -> Self {
        Self::new(ProblemKind::InvalidConfiguration, format!("invalid spec.source.catalog.version: {error}"))
    }
}
