//! The highest versions of Kubernetes and OpenShift that a bundle's authors vouch for.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::decide::base::version::{self, Version};

/// An annotation of a ClusterServiceVersion.
pub const MAX_KUBERNETES: &str = "operatorhub.io/ui-metadata-max-k8s-version";
/// A property of a bundle.
pub const MAX_OPENSHIFT: &str = "olm.maxOpenShiftVersion";

/// The major and the minor number. Every patch release of that version is meant.
type Minor = (u16, u16);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ceiling {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    kubernetes: Option<Minor>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    openshift: Option<Minor>,
}

/// The versions of a cluster, as far as they are known.
#[derive(Clone, Debug, Default)]
pub struct Platform {
    pub kubernetes: Option<Version>,
    pub openshift: Option<Version>,
}

impl Ceiling {
    /// Each is text or a number. A ceiling only informs, so one that is no version counts as none.
    pub fn of(kubernetes: &Value, openshift: &Value) -> Self {
        let read = |value: &Value| {
            let version = version::of_kubernetes(value.to_string().trim_matches('"'))?;
            Some((version.major.try_into().ok()?, version.minor.try_into().ok()?))
        };
        Self { kubernetes: read(kubernetes), openshift: read(openshift) }
    }

    pub fn is_open(&self) -> bool {
        *self == Self::default()
    }

    pub fn names_openshift(&self) -> bool {
        self.openshift.is_some()
    }

    /// With `other`'s where this one says nothing.
    pub fn or(self, other: Self) -> Self {
        Self { kubernetes: self.kubernetes.or(other.kubernetes), openshift: self.openshift.or(other.openshift) }
    }

    /// Says so if the platform is newer than the bundle's authors vouch for.
    pub fn warning(&self, bundle: &str, platform: &Platform) -> Option<String> {
        let exceeded = |name: &str, most: Option<Minor>, has: &Option<Version>| {
            let ((major, minor), has) = most.zip(has.as_ref())?;
            ((has.major, has.minor) > (major.into(), minor.into())).then(|| {
                format!(
                    "{bundle} supports {name} up to {major}.{minor}, but not {}.{}; upgrade to a version that does",
                    has.major, has.minor
                )
            })
        };
        exceeded("OpenShift", self.openshift, &platform.openshift)
            .or_else(|| exceeded("Kubernetes", self.kubernetes, &platform.kubernetes))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_higher_minor_version_is_reported() {
        let ceiling = Ceiling::of(&json!("v1.30"), &json!(4.17));
        let warning = |kubernetes: &str, openshift: &str| {
            ceiling.warning("db", &Platform { kubernetes: kubernetes.parse().ok(), openshift: openshift.parse().ok() })
        };
        assert_eq!([warning("1.30.9", ""), warning("1.30.0", "4.17.3"), warning("", "")], [None, None, None]);
        assert!(warning("1.31.0", "").unwrap().starts_with("db supports Kubernetes up to 1.30, but not 1.31"));
        assert!(warning("", "4.18.0").unwrap().contains("OpenShift up to 4.17, but not 4.18"));
        assert!(Ceiling::of(&json!("none"), &Value::Null).is_open());
    }
}
