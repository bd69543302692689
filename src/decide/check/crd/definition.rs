//! A read-only view of a CustomResourceDefinition.

use std::collections::BTreeSet;

use serde_json::Value;

use super::model::Place;
use super::schema::Schema;
use crate::decide::base::object;

/// The parts of a CustomResourceDefinition that decide what becomes of its objects.
#[derive(Clone, Copy, Debug)]
pub struct Crd<'a>(pub &'a Value);

impl<'a> Crd<'a> {
    pub fn name(self) -> &'a str {
        self.0["metadata"]["name"].as_str().unwrap_or_default()
    }

    fn versions(self) -> impl Iterator<Item = Schema<'a>> {
        Schema(&self.0["spec"]).list("versions").iter().map(Schema)
    }

    pub(super) fn names(self) -> impl Iterator<Item = &'a str> {
        self.versions().map(|version| version.text("name"))
    }

    pub(super) fn api_version(self, version: &str) -> String {
        format!("{}/{version}", Schema(&self.0["spec"]).text("group"))
    }

    fn version(self, name: &str) -> Option<Schema<'a>> {
        self.versions().find(|version| version.text("name") == name)
    }

    /// What becomes of an object at this version. `None` if the CRD has no such version.
    pub(super) fn root(self, version: &str) -> Option<Place<'a>> {
        // Only a CRD that was created before Kubernetes 1.22 can have this, and it overrides every schema.
        let keeps_all = self.0["spec"]["preserveUnknownFields"] == true;
        Some(Place::root(Schema(&self.version(version)?.0["schema"]["openAPIV3Schema"]), keeps_all))
    }

    pub(super) fn has_subresource(self, version: &str, name: &str) -> bool {
        self.version(version).is_some_and(|version| version.0["subresources"][name].is_object())
    }

    pub fn storage(self) -> Option<&'a str> {
        self.versions().find(|version| version.flag("storage")).map(|version| version.text("name"))
    }

    pub fn served(self) -> BTreeSet<&'a str> {
        self.versions().filter(|version| version.flag("served")).map(|version| version.text("name")).collect()
    }

    /// The versions in which objects may lie in etcd. A CRD from a bundle, with no status, has only ever had its own.
    pub fn stored(self) -> BTreeSet<&'a str> {
        Schema(&self.0["status"]).names("storedVersions").chain(self.storage()).collect()
    }

    /// The served version that shows most of what is stored.
    pub fn readable(self) -> Option<&'a str> {
        let served = self.served();
        self.storage().into_iter().chain(self.stored()).find(|v| served.contains(v)).or(served.last().copied())
    }

    pub fn converts(self) -> bool {
        self.0["spec"]["conversion"]["strategy"] == "Webhook"
    }
}

/// Whether `new` drops a version that objects are stored at, and keeps the one that they can be migrated to first.
pub fn needs_migration(live: &Value, new: &Value) -> bool {
    let is_kept = |version: &str| object::items(new, "/spec/versions").iter().any(|it| it["name"] == version);
    Crd(live).storage().is_some_and(is_kept) && !Crd(live).stored().into_iter().all(is_kept)
}
