//! The release record: what is installed, what is pending, and which objects belong to them.
//!
//! This is the stored form, `release.json`. Every later release must be able to read it, so a field is only ever
//! added with a default, and anything more raises [`FORMAT`]. Each change of state is a function from one record to
//! the next; `release` stores the result.

mod inventory;

use std::collections::BTreeMap;

pub use inventory::{Inventory, Item};
use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::api::BundleId;
use crate::object::ObjectKey;
use crate::preflight::requirements::Requirement;
use crate::version::Version;

pub const FORMAT: u64 = 1;
const HISTORY: usize = 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub format: u64,
    pub package: String,
    pub namespace: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub installed: Option<Release>,
    /// Since when the installed bundle has been healthy, as far as `settleSeconds` needs to know.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub healthy_since: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pending: Option<Step>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rolled_back: Option<RolledBack>,
    /// Other versions whose objects may still be on the cluster, until pruning ends.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub strays: Vec<Version>,
    /// Who has yet to let go of the inventory's objects.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub taking_over: Option<Origin>,
    pub inventory: Inventory,
    /// The last steps, oldest first.
    #[serde(default)]
    pub history: Vec<Past>,
}

/// A bundle with all that is needed to render it again, without a registry or a catalog.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Release {
    pub name: String,
    pub version: Version,
    /// By digest.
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
    /// What OLM rendered otherwise, kept after a takeover so that the pods are not restarted.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub pod_annotations: PodAnnotations,
}

/// By Deployment and annotation: the value to have in place of the rendered one, if any.
pub type PodAnnotations = BTreeMap<String, BTreeMap<String, Option<String>>>;

/// Who installed an operator before ratline.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Origin {
    OlmV0 { subscription: String, csv: String },
    OlmV1,
}

/// Names the Secrets that hold a bundle's files.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stored {
    pub digest: String,
    pub parts: usize,
}

/// A release that is being applied.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Step {
    pub kind: StepKind,
    pub release: Release,
    pub began: Timestamp,
    /// A digest of the part of the spec that chose this bundle, to tell the user's change of mind from a catalog's.
    pub asked: String,
    /// It adds conversion or changes a storage version, so it is never rolled back unasked.
    #[serde(default)]
    pub one_way: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum StepKind {
    Install,
    Upgrade,
    /// The installed bundle with another config.
    Reconfigure,
    /// The installed bundle again, in place of a step that was dropped.
    Return,
}

/// A step that failed and is not to be tried again while the spec and its image stay the same.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RolledBack {
    pub name: String,
    pub version: Version,
    pub image: String,
    /// A digest of the whole spec.
    pub spec: String,
    pub cause: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Past {
    pub kind: StepKind,
    pub name: String,
    pub version: Version,
    pub began: Timestamp,
    pub ended: Timestamp,
    pub outcome: Outcome,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    Healthy,
    /// It failed, and was recorded as installed to reach the next hop.
    Continued,
    RolledBack,
    /// Another step took its place.
    Dropped,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Unreadable {
    #[error("has format {0}, which a newer ratline wrote; this one reads format {FORMAT}")]
    Newer(u64),
    #[error("is damaged ({0})")]
    Damaged(String),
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
            pod_annotations: PodAnnotations::new(),
        }
    }

    pub fn id(&self) -> BundleId {
        BundleId { name: self.name.clone(), version: self.version.to_string() }
    }
}

impl Record {
    pub fn new(package: &str, namespace: &str) -> Self {
        Self {
            format: FORMAT,
            package: package.to_owned(),
            namespace: namespace.to_owned(),
            installed: None,
            healthy_since: None,
            pending: None,
            rolled_back: None,
            strays: Vec::new(),
            taking_over: None,
            inventory: Inventory::default(),
            history: Vec::new(),
        }
    }

    pub fn parse(json: &[u8]) -> Result<Self, Unreadable> {
        let damaged = |error: serde_json::Error| Unreadable::Damaged(error.to_string());
        let value: Value = serde_json::from_slice(json).map_err(damaged)?;
        if let Some(format) = value.get("format").and_then(Value::as_u64).filter(|format| *format > FORMAT) {
            return Err(Unreadable::Newer(format));
        }
        let record = Self::deserialize(value).map_err(damaged)?;
        if record.current().is_none() {
            return Err(Unreadable::Damaged("it names no bundle".to_owned()));
        }
        Ok(record)
    }

    /// The release that should be on the cluster: the pending one, else the installed one.
    pub fn current(&self) -> Option<&Release> {
        self.pending.as_ref().map(|step| &step.release).or(self.installed.as_ref())
    }

    pub fn releases(&self) -> impl Iterator<Item = &Release> {
        self.installed.iter().chain(self.pending.iter().map(|step| &step.release))
    }

    pub fn releases_mut(&mut self) -> impl Iterator<Item = &mut Release> {
        self.installed.iter_mut().chain(self.pending.iter_mut().map(|step| &mut step.release))
    }

    /// Whether the cluster runs `version` without this record knowing of it, as after a restore from an older backup.
    pub fn is_behind(&self, version: &Version) -> bool {
        let known = self.releases().any(|release| release.version == *version) || self.strays.contains(version);
        !known
            && self
                .installed
                .as_ref()
                .is_none_or(|installed| crate::version::compare(version, &installed.version).is_gt())
    }

    /// Whether the installed bundle never became healthy.
    pub fn continued(&self) -> bool {
        self.history.last().is_some_and(|past| past.outcome == Outcome::Continued)
    }

    /// With `step` pending in place of any other, and the inventory widened by its objects.
    pub fn begin(mut self, step: Step, objects: impl IntoIterator<Item = ObjectKey>) -> Self {
        if let Some(dropped) = self.pending.take() {
            let failed = |failed: &RolledBack| step.kind == StepKind::Return && failed.image == dropped.release.image;
            let outcome =
                if self.rolled_back.as_ref().is_some_and(failed) { Outcome::RolledBack } else { Outcome::Dropped };
            self.remember(&dropped, outcome, step.began);
            self.stray(dropped.release.version);
        }
        if step.kind != StepKind::Return {
            self.rolled_back = None;
        }
        self.inventory.aim_at(objects);
        Self { pending: Some(step), ..self }
    }

    /// With the pending release as the installed one.
    pub fn commit(mut self, outcome: Outcome, now: Timestamp) -> Self {
        let Some(step) = self.pending.take() else { return self };
        self.remember(&step, outcome, now);
        self.healthy_since = (outcome == Outcome::Healthy).then_some(now);
        if let Some(before) = self.installed.replace(step.release) {
            self.stray(before.version);
        }
        self.pruned(&[])
    }

    /// Without the objects that are confirmed gone.
    pub fn pruned(mut self, gone: &[ObjectKey]) -> Self {
        self.inventory.forget(gone);
        if self.inventory.stale().next().is_none() && !self.continued() {
            self.strays.clear();
        }
        self
    }

    fn stray(&mut self, version: Version) {
        if !self.strays.contains(&version) {
            self.strays.push(version);
        }
    }

    fn remember(&mut self, step: &Step, outcome: Outcome, ended: Timestamp) {
        let Release { name, version, .. } = step.release.clone();
        self.history.push(Past { kind: step.kind, name, version, began: step.began, ended, outcome });
        self.history.drain(..self.history.len().saturating_sub(HISTORY));
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub fn at(second: i64) -> Timestamp {
        Timestamp::from_second(1_800_000_000 + second).unwrap()
    }

    pub fn step(kind: StepKind, version: &str) -> Step {
        let image = format!("registry.example/db@sha256:{version}");
        let release = Release::new(&format!("db.v{version}"), version.parse().unwrap(), &image);
        Step { kind, release, began: at(0), asked: "asked".to_owned(), one_way: false }
    }

    pub fn installed(version: &str) -> Record {
        Record::new("db", "ops").begin(step(StepKind::Install, version), []).commit(Outcome::Healthy, at(0))
    }

    fn role(name: &str) -> ObjectKey {
        ObjectKey::new("rbac.authorization.k8s.io", "ClusterRole", "", name)
    }

    #[test]
    fn an_object_stays_in_the_inventory_until_it_is_gone() {
        let first = Record::new("db", "ops").begin(step(StepKind::Install, "1.0.0"), [role("a"), role("b")]);
        let second = first.commit(Outcome::Healthy, at(1)).begin(step(StepKind::Upgrade, "1.1.0"), [role("b")]);
        let done = second.commit(Outcome::Healthy, at(2));
        assert_eq!(done.inventory.stale().collect::<Vec<_>>(), [&role("a")]);
        assert_eq!(done.strays, ["1.0.0".parse().unwrap()]);
        let pruned = done.pruned(&[role("a")]);
        assert_eq!(pruned.inventory.keys().collect::<Vec<_>>(), [&role("b")]);
        assert!(pruned.strays.is_empty());
    }

    #[test]
    fn only_an_unknown_higher_version_puts_the_record_behind() {
        let dropped = installed("1.0.0").begin(step(StepKind::Upgrade, "1.1.0"), []);
        let record = dropped.begin(step(StepKind::Return, "1.0.0"), []);
        let behind = ["0.9.0", "1.0.0", "1.1.0", "1.2.0"].map(|version| record.is_behind(&version.parse().unwrap()));
        assert_eq!(behind, [false, false, false, true]);
    }

    #[test]
    fn the_history_keeps_the_last_ten_steps() {
        let record = (1..=20).fold(installed("1.0.0"), |record, minor| {
            record.begin(step(StepKind::Upgrade, &format!("1.{minor}.0")), []).commit(Outcome::Healthy, at(minor))
        });
        assert_eq!(record.history.iter().map(|past| past.version.minor).collect::<Vec<_>>(), Vec::from_iter(11..=20));
    }

    #[test]
    fn a_newer_format_is_told_from_damage() {
        assert_eq!(Record::parse(br#"{"format": 2, "installed": 7}"#), Err(Unreadable::Newer(2)));
        for damaged in ["", "{}", "[]", r#"{"format":1,"package":"db","namespace":"ops","inventory":[]}"#] {
            assert!(matches!(Record::parse(damaged.as_bytes()), Err(Unreadable::Damaged(_))), "{damaged}");
        }
    }
}
