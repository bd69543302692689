//! One bundle as it was installed.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::decide::api::{BundleId, ClusterExtensionSpec, RbacSubject};
use crate::decide::base::object::{self, ObjectKey, RBAC};
use crate::decide::base::version::Version;
use crate::decide::bundle::{self, Config, OutsideGrant};
use crate::decide::check::requirements::Requirement;
use crate::decide::fbc::{Ceiling, Gvk};
use crate::decide::resolve::Choice;

/// A bundle with all that is needed to render it again, without a registry or a catalog.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Release {
    pub name: String,
    pub version: Version,
    /// The bundle's image, by digest.
    pub image: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub catalog: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub config: Option<Value>,
    /// Empty for all namespaces.
    pub watch_namespace: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub requirements: Vec<Requirement>,
    pub files: Stored,
    /// CRDs that stay as a later bundle left them, because this bundle's would hurt their objects.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub held_crds: Vec<String>,
    /// The generated objects that got a suffix because another extension held their name, by that original name.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub suffixed: BTreeSet<ObjectKey>,
    /// What OLM rendered otherwise, kept after a takeover so that the pods are not restarted.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub pod_annotations: PodAnnotations,
    /// The range and channels under which it was chosen, to tell the user's edit from a publisher's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chosen_under: Option<Choice>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub declared: Option<Declared>,
    /// `None` if OLM or an older ratline has installed it. All its subjects are then bound already, and stay until the
    /// next hop.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outsiders: Option<Outsiders>,
}

/// Which outsiders get a release's powerful rights.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Outsiders {
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub allowed: BTreeSet<RbacSubject>,
    /// What the others would have got.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<OutsideGrant>,
}

impl Outsiders {
    pub fn allowed_by(spec: &ClusterExtensionSpec) -> Self {
        Self { allowed: spec.allowed_subjects().iter().map(bundle::canonical).collect(), left_out: Vec::new() }
    }
}

/// What a bundle's own files say that it is, which may differ from its catalog entry.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Declared {
    pub package: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<Version>,
    /// What its CRDs serve.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub apis: BTreeSet<Gvk>,
    #[serde(default, skip_serializing_if = "Ceiling::is_open")]
    pub ceiling: Ceiling,
    /// The labels that a plain bundle's authors give its namespace.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub namespace_labels: BTreeMap<String, String>,
}

/// What a bundle gives to those that depend on its package.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Offer {
    pub version: Version,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub apis: BTreeSet<Gvk>,
}

/// What a release's ClusterRoles follow from. Tenants that agree in this declare the same rules.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RoleBasis {
    pub version: Version,
    /// A digest of the patches that may change one.
    pub patches: String,
}

/// By Deployment and annotation: the value to have in place of the rendered one, if any.
pub type PodAnnotations = BTreeMap<String, BTreeMap<String, Option<String>>>;

/// Names the Secrets that hold a bundle's files.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stored {
    pub digest: String,
    pub parts: usize,
}

impl Release {
    /// A release whose files are not stored yet.
    pub fn new(name: &str, version: Version, image: &str) -> Self {
        Self {
            name: name.to_owned(),
            version,
            image: image.to_owned(),
            catalog: None,
            config: None,
            watch_namespace: String::new(),
            requirements: Vec::new(),
            files: Stored::default(),
            held_crds: Vec::new(),
            suffixed: BTreeSet::new(),
            pod_annotations: PodAnnotations::new(),
            chosen_under: None,
            declared: None,
            outsiders: None,
        }
    }

    /// Whether the spec asks for no other config, and for no other outsiders.
    pub fn is_configured_as(&self, spec: &ClusterExtensionSpec) -> bool {
        self.config.as_ref() == spec.inline_config()
            && self.outsiders.as_ref().is_none_or(|own| own.allowed == Outsiders::allowed_by(spec).allowed)
    }

    pub fn has_operator_condition(&self) -> bool {
        self.config.as_ref().is_some_and(|config| config["operatorCondition"] == true)
    }

    pub fn offer(&self) -> Offer {
        let apis = self.declared.as_ref().map(|declared| declared.apis.clone()).unwrap_or_default();
        Offer { version: self.version.clone(), apis }
    }

    pub fn role_basis(&self) -> RoleBasis {
        let config = Config::parse(self.config.as_ref()).unwrap_or_default();
        let patches = config.patches.for_kind_of(&ObjectKey::new(RBAC, "ClusterRole", "", ""));
        RoleBasis { version: self.version.clone(), patches: object::digest(patches) }
    }

    pub fn id(&self) -> BundleId {
        BundleId { name: self.name.clone(), version: self.version.to_string() }
    }
}
