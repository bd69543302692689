//! What can be wrong with a bundle. Each fault names its file and the way out.

use std::fmt;

use super::config::ConfigError;
use crate::decide::base::object::ObjectKey;
use crate::decide::base::{document, text};

/// Every fault found in one bundle.
#[derive(Clone, Debug, Default, PartialEq, thiserror::Error)]
pub struct Faults(Vec<(String, Defect)>);

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(super) enum Defect {
    #[error("the bundle is larger than {0} bytes; raise --max-bundle-bytes")]
    TooLarge(u64),
    #[error("the roles' groups, resources, names and verbs multiply to over {0} single rights; narrow the rules")]
    TooManyRights(usize),
    #[error("{0}")]
    Unreadable(document::Error),
    #[error("the file is missing; a registry+v1 bundle names its package there")]
    NoAnnotations,
    #[error("the package name is empty; set annotations.\"{0}\"")]
    NoPackage(&'static str),
    #[error("subdirectories are not allowed; move the file to manifests/")]
    Subdirectory,
    #[error("no ClusterServiceVersion was found; a registry+v1 bundle needs one")]
    NoCsv,
    #[error("there are no objects; a plain bundle needs at least one")]
    NoObjects,
    #[error("{0} has no apiVersion; give it one")]
    NoApiVersion(ObjectKey),
    #[error("{0} and {1} are in different namespaces; put all workloads in one, or make a package for each")]
    Scattered(Box<ObjectKey>, Box<ObjectKey>),
    #[error("{key} still has the template {template:?}; render the chart first, with `helm template`")]
    Template { key: ObjectKey, template: String },
    #[error(
        "{0} has values, which anyone who may pull the bundle could read, and which `helm template` may have \
         generated; remove them, or pass --allow-secret {name}", name = .0.name
    )]
    SecretValues(ObjectKey),
    #[error("this is a ClusterServiceVersion; publish its bundle's folder with --bundle")]
    CsvInPlain,
    #[error("document {0} is not a Kubernetes object, as it has no kind; add one or remove it")]
    NoKind(usize),
    #[error("a {0} has no metadata.name; give it one")]
    NoName(String),
    #[error(
        "unsupported resource {name:?} with kind {kind:?} ({api_version}); remove it, or let the operator create it"
    )]
    UnsupportedKind { api_version: String, kind: String, name: String },
    #[error(
        "CustomResourceDefinition {0} is apiextensions.k8s.io/v1beta1, which Kubernetes 1.22 removed; \
         choose a version of the operator with v1 CRDs"
    )]
    OldCrd(String),
    #[error("duplicate {key}, also defined in {first}; remove or rename one")]
    Duplicate { key: ObjectKey, first: String },
    #[error("duplicate {what} {name:?}; remove or rename one")]
    DuplicateInCsv { what: &'static str, name: String },
    #[error("a manifest has the name of the generated {0}; rename the manifest")]
    GeneratedName(ObjectKey),
    #[error("{what} name {name:?} is invalid; use lower-case letters, digits, '-' and '.', at most 253")]
    InvalidName { what: &'static str, name: String },
    #[error("{path}: {cause}; correct that field")]
    Field { path: String, cause: String },
    #[error("owned APIService {0} is not supported; choose a version of the operator that uses CRDs only")]
    ApiService(String),
    #[error(
        "spec.installModes supports none of AllNamespaces, OwnNamespace, SingleNamespace and MultiNamespace; enable one"
    )]
    NoInstallMode,
    #[error("owned CustomResourceDefinition {0} is not in the bundle; add it, or list it as required")]
    MissingCrd(String),
    #[error("webhook {webhook:?} references non-existent deployment {deployment:?}; correct its deploymentName")]
    WebhookDeployment { webhook: String, deployment: String },
    #[error(
        "webhook {webhook:?} sends port {port} to another targetPort than an earlier webhook; change its containerPort"
    )]
    WebhookPort { webhook: String, port: u16 },
    #[error(
        "webhook {webhook:?} has a forbidden rule on {what}, which could lock out its own removal; narrow the rule"
    )]
    WebhookRule { webhook: String, what: String },
    #[error("conversion webhook {webhook:?} converts {crd}, which {why}")]
    Conversion { webhook: String, crd: String, why: &'static str },
    #[error("{0}")]
    Scope(ConfigError),
    #[error("spec.config.inline.patches[{index}] does not apply to {bundle}: {cause}")]
    Patch { index: usize, bundle: String, cause: String },
}

impl Faults {
    /// Whether the bundle is sound, and it is the configuration that does not fit it.
    pub fn lie_in_config(&self) -> bool {
        matches!(self.0[..], [(_, Defect::Scope(_) | Defect::Patch { .. })])
    }

    pub(super) fn one(file: &str, defect: Defect) -> Self {
        Self(vec![(file.to_owned(), defect)])
    }

    pub(super) fn add(&mut self, file: &str, defect: Defect) {
        self.0.push((file.to_owned(), defect));
    }

    /// With each file under the name that `rename` gives it.
    pub(super) fn renamed(self, rename: impl Fn(&str) -> String) -> Self {
        Self(self.0.into_iter().map(|(file, defect)| (rename(&file), defect)).collect())
    }

    /// `value`, unless there are faults.
    pub(super) fn or<T>(self, value: T) -> Result<T, Self> {
        if self.0.is_empty() { Ok(value) } else { Err(self) }
    }
}

impl fmt::Display for Faults {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let ([(_, defect)], true) = (&self.0[..], self.lie_in_config()) {
            return f.write_str(&text::printable(&text::shorten(&defect.to_string(), 2000)));
        }
        let lead = if self.0.len() == 1 { " " } else { "\n- " };
        f.write_str("unsupported bundle:")?;
        if self.0.len() > 1 {
            write!(f, " {} faults:", self.0.len())?;
        }
        self.0.iter().try_for_each(|(file, defect)| {
            write!(f, "{lead}{}", text::printable(&text::shorten(&format!("{file}: {defect}"), 1000)))
        })
    }
}
