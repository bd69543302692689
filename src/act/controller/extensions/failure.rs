//! Why a reconcile could not do its work, and what `Progressing` says of that.

use std::sync::Arc;

use crate::api::conditions::{Reason, Status};
use crate::preflight::requirements;
use crate::{apply, bundle, cluster, image, takeover, version};

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("error for resolved bundle {0:?} with version {1:?}: {2}")]
    Of(String, String, Box<Failure>),
    #[error(transparent)]
    Cluster(#[from] cluster::Error),
    #[error(transparent)]
    Apply(#[from] apply::Error),
    #[error(transparent)]
    Takeover(#[from] takeover::Error),
    #[error("{0}")]
    Pull(Arc<image::Error>),
    #[error("pulling {0}")]
    Pulling(String),
    #[error(transparent)]
    Bundle(#[from] bundle::Faults),
    #[error(transparent)]
    Config(#[from] bundle::ConfigError),
    #[error(transparent)]
    Requirements(#[from] requirements::Error),
    #[error("invalid spec.source.catalog.version: {0}")]
    Range(#[from] version::Error),
    #[error("cannot pack or unpack the bundle's files: {0}")]
    Archive(#[from] std::io::Error),
    #[error("its image holds package {found:?}, not {wanted:?}; the catalog entry must be corrected")]
    OtherPackage { found: String, wanted: String },
    #[error("waiting for what it requires: {0}")]
    Unmet(String),
    #[error("{field} is {namespace:?}, where ratline keeps its records; choose another namespace")]
    OwnNamespace { field: &'static str, namespace: String },
    #[error("{0}")]
    Record(String),
    #[error("{0}")]
    ForeignRecord(String),
    #[error("the extension was edited meanwhile")]
    Outdated,
}

impl Failure {
    /// Names the bundle that the failure is about, in OLM v1's words.
    pub fn of(self, bundle: &str, version: &version::Version) -> Self {
        match self {
            Self::Pulling(_) | Self::Record(_) | Self::Outdated => self,
            _ => Self::Of(bundle.to_owned(), version.to_string(), Box::new(self)),
        }
    }

    pub fn cause(&self) -> &Self {
        if let Self::Of(_, _, cause) = self { cause } else { self }
    }

    pub fn progressing(&self) -> (Status, Reason) {
        match self.cause() {
            Self::Pulling(_) | Self::Outdated => (Status::True, Reason::RollingOut),
            Self::Config(_) | Self::Range(_) | Self::OwnNamespace { field: "watchNamespace", .. } => {
                (Status::False, Reason::InvalidConfiguration)
            }
            Self::OwnNamespace { .. } => (Status::False, Reason::Blocked),
            Self::Pull(error) if error.is_terminal() => (Status::False, Reason::Blocked),
            _ => (Status::True, Reason::Retrying),
        }
    }

    /// Whether trying again can help. Every other failure ends with an event that wakes the extension.
    pub fn is_fault(&self) -> bool {
        self.progressing().1 == Reason::Retrying
    }

    /// Whether a new CRD, or a change to another extension's record, may end it.
    pub fn waits_on_others(&self) -> bool {
        matches!(self.cause(), Self::Unmet(_) | Self::Apply(apply::Error::Collision(_) | apply::Error::UnsafeCrds(_)))
    }
}
