//! The two resources that ratline serves, and the marks it puts on other objects.
//!
//! Doc comments on these types become the descriptions in `crds/`, which `ratline crds` prints.

mod catalog;
pub mod conditions;
mod extension;
mod extension_status;
mod rules;
mod violations;
pub mod window;

pub use catalog::{
    AvailabilityMode, CatalogSource, CatalogSourceType, CatalogUrls, ClusterCatalog, ClusterCatalogSpec,
    ClusterCatalogStatus, ImageSource, ResolvedImage, ResolvedSource,
};
pub use extension::{
    Approval, CatalogFilter, ClusterExtension, ClusterExtensionSpec, ConfigType, CrdUpgradeSafety, Enforcement,
    ExtensionConfig, Hooks, InstallConfig, OnFailure, Operand, PreflightConfig, RbacSubject, ServiceAccountReference,
    SourceConfig, SourceType, TakeOver, UninstallConfig, UninstallPolicy, UpgradeConfig, UpgradeConstraintPolicy,
    Waiver, Window,
};
pub use extension_status::{BundleId, ClusterExtensionStatus, InstallStatus, UpgradeStatus, WayOut};
use kube::CustomResourceExt;
use serde_json::Value;
pub use violations::violations;

use crate::decide::base::object::{self, ObjectKey};

pub const GROUP: &str = "olm.operatorframework.io";
/// The `apiVersion` of both resources.
pub const VERSION: &str = "olm.operatorframework.io/v1";

/// Labels, annotations and finalizers. Those of OLM v1 keep their names, so that selectors keep working.
pub mod marks {
    /// Label on every applied object; its value is `ClusterExtension`.
    pub const OWNER_KIND: &str = "olm.operatorframework.io/owner-kind";
    /// Label on every applied object; its value is the extension's name.
    pub const OWNER_NAME: &str = "olm.operatorframework.io/owner-name";
    /// Label that selectors see on every catalog; its value is the catalog's name.
    pub const CATALOG_NAME: &str = "olm.operatorframework.io/metadata.name";
    /// Annotation on every applied object: a digest of the manifest that was applied.
    pub const MANIFEST: &str = "ratline/manifest";
    /// Annotation on a Deployment: the version of the bundle that it came from.
    pub const BUNDLE_VERSION: &str = "ratline/bundle-version";
    /// Annotation on a pod template: a digest of the serving certificate, so that a new one restarts the pods.
    pub const CERTIFICATE: &str = "ratline/certificate";
    /// Label on an orphaned object: a digest of its package's name, which may be too long for a label.
    pub const ORPHAN_OF: &str = "ratline/orphan-of";
    /// Annotation on an object that no extension owns: the package whose next install may adopt it.
    pub const KEPT_FOR: &str = "ratline/kept-for";
    /// Annotation on a CRD that an uninstall has kept: the version that last ran on its data.
    pub const KEPT_VERSION: &str = "ratline/kept-version";
    /// Followed by a namespace: the same for the objects there, as `VERSION EXTENSION PACKAGE`.
    pub const KEPT_IN: &str = "kept-version.ratline/";
    /// Annotation on a Deployment that ratline has scaled to zero: the replicas that it had.
    pub const STOPPED: &str = "ratline/stopped";
    /// Annotation on an extension: the OLM v0 Subscription, in its namespace, that it has yet to take over.
    pub const ADOPT: &str = "ratline/adopt";
    /// Annotation on an extension: the Helm release, as `NAMESPACE/NAME`, whose handover to it is unfinished.
    pub const ADOPT_HELM: &str = "ratline/adopt-helm";
    /// Annotation on an object that is or was shared. On a CRD, it is the version of the bundle whose schema it has.
    pub const SHARED: &str = "ratline/shared";
    /// Annotation on a Secret: by key, a digest of the value that the bundle or a patch last declared.
    pub const DECLARED: &str = "ratline/declared";
    /// Annotation on a Secret: the keys that the spec's patches set, joined with commas.
    pub const PATCHED_KEYS: &str = "ratline/patched-keys";
    /// Annotation on an extension whose Helm release has the very workloads of its bundle, which so keep running.
    pub const IN_PLACE: &str = "ratline/in-place";
    /// Label on a hook's Job: `before` or `after`.
    pub const HOOK: &str = "ratline/hook";
    /// Finalizer on a StatefulSet, a DaemonSet or a Job that is being deleted, until its pods are.
    pub const PODS: &str = "ratline/pods";
    /// Annotation on an object of one of a plain bundle's own CRDs. It is applied last, and counts as data.
    pub const DATA: &str = "ratline/data";
    /// Finalizer on an extension.
    pub const UNINSTALL: &str = "ratline/uninstall";
    /// The field manager of every write.
    pub const MANAGER: &str = "ratline";
}

pub fn extension_key(name: &str) -> ObjectKey {
    ObjectKey::new(GROUP, "ClusterExtension", "", name)
}

/// Both CustomResourceDefinitions, in order of name.
pub fn definitions() -> Result<Vec<Value>, serde_json::Error> {
    let mut catalog = serde_json::to_value(ClusterCatalog::crd())?;
    let mut extension = serde_json::to_value(ClusterExtension::crd())?;
    // Flux takes a resource with no status for ready. This one is behind its spec until ratline has seen it.
    if let Some(status) = extension.pointer_mut("/spec/versions/0/schema/openAPIV3Schema/properties/status") {
        object::set(status, &["default", "observedGeneration"], -1);
    }
    [&mut catalog, &mut extension].into_iter().for_each(forbid_nulls);
    Ok(vec![catalog, extension])
}

/// An optional field may be absent, but not null: the API server then drops a `version:` that is left empty.
fn forbid_nulls(schema: &mut Value) {
    match schema {
        Value::Object(fields) => {
            fields.remove("nullable");
            fields.values_mut().for_each(forbid_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(forbid_nulls),
        _ => {}
    }
}
