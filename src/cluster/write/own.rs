//! Writing what is ratline's own, and no bundle's.

use super::requests::Writer;
use crate::cluster::{Cluster, Kind};
use crate::decide::api::GROUP;

/// A kind that no bundle may hold, or one in the controller's namespace, where no bundle may be installed.
#[derive(Clone, Copy)]
pub enum Own<'a> {
    Extension,
    Catalog,
    Event,
    Lease,
    Namespace,
    Secret {
        home: &'a str,
    },
    ConfigMap {
        home: &'a str,
    },
    /// A question to the API server, which is asked by creating an object that is never stored.
    Review(Review),
}

#[derive(Clone, Copy, Debug)]
pub enum Review {
    SelfSubject,
    SelfSubjectAccess,
    SelfSubjectRules,
    SubjectAccess,
    Token,
}

impl<'a> Own<'a> {
    pub fn on(self, cluster: &'a Cluster) -> Writer<'a> {
        let (group, kind, namespaced) = match self {
            Self::Extension => (GROUP, "ClusterExtension".to_owned(), false),
            Self::Catalog => (GROUP, "ClusterCatalog".to_owned(), false),
            Self::Event => ("", "Event".to_owned(), true),
            Self::Lease => ("coordination.k8s.io", "Lease".to_owned(), true),
            Self::Namespace => ("", "Namespace".to_owned(), false),
            Self::Secret { .. } => ("", "Secret".to_owned(), true),
            Self::ConfigMap { .. } => ("", "ConfigMap".to_owned(), true),
            Self::Review(review @ (Review::SelfSubject | Review::Token)) => {
                ("authentication.k8s.io", format!("{review:?}Review"), false)
            }
            Self::Review(review) => ("authorization.k8s.io", format!("{review:?}Review"), false),
        };
        let home = if let Self::Secret { home } | Self::ConfigMap { home } = self { Some(home) } else { None };
        let plural = kind.to_lowercase() + "s";
        Writer::of_kind(
            cluster,
            Kind { group: group.to_owned(), version: "v1".to_owned(), kind, plural, namespaced },
            home,
        )
    }
}
