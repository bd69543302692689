//! A kind at one version, and the paths of its objects.

use std::fmt;

use serde_json::Value;
use url::form_urlencoded;

use crate::decide::base::object;
use crate::decide::fbc::Gvk;

/// A kind at one version.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Kind {
    pub group: String,
    pub version: String,
    pub kind: String,
    pub plural: String,
    pub namespaced: bool,
}

impl Kind {
    /// The kind that a CustomResourceDefinition defines, at one of its versions.
    pub fn defined_by(crd: &Value, version: &str) -> Self {
        Self {
            group: object::text(crd, "/spec/group").to_owned(),
            version: version.to_owned(),
            kind: object::text(crd, "/spec/names/kind").to_owned(),
            plural: object::text(crd, "/spec/names/plural").to_owned(),
            namespaced: object::text(crd, "/spec/scope") == "Namespaced",
        }
    }

    /// The same from the CRD's name, which is the plural and the group.
    pub fn of_crd(name: &str, Gvk { group, version, kind }: Gvk) -> Self {
        let plural = name.split('.').next().unwrap_or_default().to_owned();
        // A request without a namespace has the same path in either scope.
        Self { group, version, kind, plural, namespaced: true }
    }

    pub fn api_version(&self) -> String {
        if self.group.is_empty() { self.version.clone() } else { format!("{}/{}", self.group, self.version) }
    }

    /// The path of one object or, with no name, of its collection.
    pub(super) fn path(&self, namespace: &str, name: &str) -> String {
        let scope = if self.namespaced && !namespace.is_empty() { ["namespaces", namespace] } else { [""; 2] };
        path(&self.group, &[&self.version, scope[0], scope[1], &self.plural, name])
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.kind, self.api_version())
    }
}

/// Names come from bundles, so each is escaped to stay one segment. Empty segments are left out.
pub(super) fn path(group: &str, segments: &[&str]) -> String {
    let root = if group.is_empty() { "api" } else { "apis" };
    let escape = |segment: &&str| -> String {
        form_urlencoded::byte_serialize(segment.as_bytes()).collect::<String>().replace('+', "%20")
    };
    [root, group]
        .iter()
        .chain(segments)
        .filter(|segment| !segment.is_empty())
        .map(|s| format!("/{}", escape(s)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_one_segment() {
        let (version, kind, plural) = ("v1".to_owned(), "Secret".to_owned(), "secrets".to_owned());
        let secrets = Kind { group: String::new(), version, kind, plural, namespaced: true };
        assert_eq!(secrets.path("a", "../b c?d"), "/api/v1/namespaces/a/secrets/..%2Fb%20c%3Fd");
        assert_eq!(secrets.path("", ""), "/api/v1/secrets");
    }
}
