//! A read-only view of a CustomResourceDefinition.

use std::collections::BTreeSet;

use serde_json::Value;

use super::schema::Schema;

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

    pub(super) fn schema(self, version: &str) -> Option<Schema<'a>> {
        self.versions().find(|v| v.text("name") == version).map(|v| Schema(&v.0["schema"]["openAPIV3Schema"]))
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

/// Whether the old CRD cannot simply be put back once objects were written under the new one.
pub fn is_one_way(live: &Value, new: &Value) -> bool {
    let (live, new) = (Crd(live), Crd(new));
    (new.converts() && !live.converts()) || live.storage() != new.storage()
}

/// The first served version or field of `live` that `new` no longer has.
pub fn first_dropped(live: &Value, new: &Value) -> Option<String> {
    let (live, new) = (Crd(live), Crd(new));
    live.served().into_iter().find_map(|version| match live.schema(version).zip(new.schema(version)) {
        Some((old, kept)) if new.served().contains(version) => {
            Some(format!("{version}'s field {}", dropped_field(old, kept)?))
        }
        _ => Some(format!("version {version}")),
    })
}

fn dropped_field(old: Schema, new: Schema) -> Option<String> {
    let of_property = |(name, old)| match new.property(name) {
        Some(new) => Some(format!(".{name}{}", dropped_field(old, new)?)),
        None => (!new.preserves()).then(|| format!(".{name}")),
    };
    let inner = old.get("items").map(|_| (old.items(), new.items())).or(old.values().zip(new.values()));
    old.properties()
        .find_map(of_property)
        .or_else(|| inner.and_then(|(old, new)| Some(format!("[*]{}", dropped_field(old, new)?))))
}
