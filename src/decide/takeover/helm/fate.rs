//! What a handover does with one of the chart's objects that the bundle does not have.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::decide::api::marks;
use crate::decide::base::object::{DEPLOYMENT, ObjectKey, RBAC};
use crate::decide::fleet::ownership::{annotation, label, must_be_kept};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// A webhook configuration. It is deleted before its server stops, or it would refuse requests.
    Unhook,
    /// A Deployment. It is scaled to zero, and deleted once the bundle's operator is healthy.
    Stop,
    /// Deleted once the bundle's operator is healthy.
    Prune,
    /// It may hold data, or be in use by something else.
    Keep,
}

impl Fate {
    pub fn of(key: &ObjectKey) -> Self {
        match (key.group.as_str(), key.kind.as_str()) {
            ("admissionregistration.k8s.io", kind) if kind.ends_with("WebhookConfiguration") => Self::Unhook,
            ("apps", DEPLOYMENT) => Self::Stop,
            ("", "Service") | (RBAC, _) => Self::Prune,
            _ => Self::Keep,
        }
    }

    /// Whether the object is deleted in the end. Helm's own mark for objects that outlive a release is obeyed.
    pub fn prunes(self, live: &ObjectMeta) -> bool {
        matches!(self, Self::Stop | Self::Prune) && !must_be_kept(live)
    }
}

/// Whether a live object is still that release's: it has Helm's marks for it, and no extension's.
pub fn is_of_release(live: &ObjectMeta, namespace: &str, name: &str) -> bool {
    annotation(live, "meta.helm.sh/release-name") == Some(name)
        && annotation(live, "meta.helm.sh/release-namespace") == Some(namespace)
        && label(live, marks::OWNER_NAME).is_none()
}
