//! Which kinds the cluster serves, and at which paths.
//!
//! Only a kind that was found is remembered, so one that appears later is seen at once. A request for a remembered
//! kind that has gone since gets a 404, which reads as an absent object.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroup, APIResourceList};
use serde_json::Value;
use tokio::sync::RwLock;
use url::form_urlencoded;

use super::error::Cause;
use super::{Call, Cluster, Error};
use crate::object::{self, ObjectKey};

/// A kind at one version.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Kind {
    pub group: String,
    pub version: String,
    pub kind: String,
    pub plural: String,
    pub namespaced: bool,
}

/// By group, version and kind. The version is empty for the preferred one.
pub(super) type Cache = RwLock<HashMap<[String; 3], Arc<Kind>>>;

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
fn path(group: &str, segments: &[&str]) -> String {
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

impl Cluster {
    /// A kind at its preferred version, if the cluster serves it.
    pub async fn kind(&self, group: &str, kind: &str) -> Result<Option<Arc<Kind>>, Error> {
        self.kind_at(group, "", kind).await
    }

    /// The kind of an object at the object's own version.
    pub async fn kind_of(&self, object: &Value) -> Result<Arc<Kind>, Error> {
        let (key, (_, version)): (ObjectKey, (&str, &str)) = (ObjectKey::of(object), object::group_version(object));
        self.kind_at(&key.group, version, &key.kind).await?.ok_or_else(|| {
            let kind: String = format!("{} in {}", key.kind, object::text(object, "/apiVersion"));
            Error::new(&format!("write {key}"), Cause::Unserved(kind))
        })
    }

    /// Whether the cluster serves a kind at this moment. Nothing remembered is consulted.
    pub async fn serves(&self, group: &str, version: &str, kind: &str) -> Result<bool, Error> {
        Ok(self.discover(group, version).await?.iter().any(|found| found.kind == kind))
    }

    /// Forgets a group, after the versions that it serves may have changed.
    pub async fn forget(&self, group: &str) {
        self.discovery.write().await.retain(|[known, ..], _| known != group);
    }

    async fn kind_at(&self, group: &str, version: &str, kind: &str) -> Result<Option<Arc<Kind>>, Error> {
        let key = [group, version, kind].map(str::to_owned);
        if let Some(known) = self.discovery.read().await.get(&key) {
            return Ok(Some(known.clone()));
        }
        let found: Vec<Kind> = self.discover(group, version).await?;
        let mut cache = self.discovery.write().await;
        // In reverse, so that the most preferred version of a kind is the one that stays.
        for kind in found.into_iter().rev().map(Arc::new) {
            cache.insert([group, &kind.version, &kind.kind].map(str::to_owned), kind.clone());
            cache.insert([group, version, &kind.kind].map(str::to_owned), kind);
        }
        Ok(cache.get(&key).cloned())
    }

    /// The kinds of one version of a group or, if `version` is empty, of all its versions, the preferred one first.
    async fn discover(&self, group: &str, version: &str) -> Result<Vec<Kind>, Error> {
        let call = |version: &str| Call::get(format!("discover the API group {group:?}"), path(group, &[version]));
        let versions: Vec<String> = match (group, version) {
            ("", "") => vec!["v1".to_owned()],
            (_, "") => {
                let found: Option<APIGroup> = self.send(call("")).await.map(Some).or_else(Error::none_if_absent)?;
                found.into_iter().flat_map(|group| group.versions).map(|served| served.version).collect()
            }
            _ => vec![version.to_owned()],
        };
        let mut kinds: Vec<Kind> = Vec::new();
        for version in versions {
            let list: Option<APIResourceList> =
                self.send(call(&version)).await.map(Some).or_else(Error::none_if_absent)?;
            let resources = list.into_iter().flat_map(|list| list.resources);
            kinds.extend(resources.filter(|resource| !resource.name.contains('/')).map(|resource| Kind {
                group: group.to_owned(),
                version: version.clone(),
                kind: resource.kind,
                plural: resource.name,
                namespaced: resource.namespaced,
            }));
        }
        Ok(kinds)
    }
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
