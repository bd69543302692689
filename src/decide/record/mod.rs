//! The release record: what is installed, what is pending, and which objects belong to them.
//!
//! This is the stored form, `release.json`. Every later release must be able to read it, and a release that adds a
//! field raises [`FORMAT`], because an older binary would drop what it does not know. Each change of state is a
//! function from one record to the next; `records` stores the result.

pub mod digest;
mod format1;
mod hook;
mod inventory;
mod receipt;
mod release;
mod step;
mod trial;

pub use hook::{HookOutcome, HookRun, When};
pub use inventory::{Inventory, Item};
use k8s_openapi::jiff::Timestamp;
pub use receipt::{ApplyInputs, Receipt};
pub use release::{Declared, Offer, Outsiders, PodAnnotations, Release, RoleBasis, Stored};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
pub use step::{Detour, PastStep, RolledBack, Step, StepKind, StepOutcome};

pub use trial::{Leader, Led, ReadyBefore, Trial};

use crate::decide::api::{self, ClusterExtensionSpec, WayOut};
use crate::decide::base::object::ObjectKey;
use crate::decide::base::version::{self, Version};
use crate::decide::check::requirements::Requirement;
use crate::decide::check::{Problem, ProblemKind};
use crate::decide::resolve::Choice;

pub const FORMAT: u64 = 3;
/// The history keeps so many changes of version, and beside them so many other steps.
const HOPS_KEPT: usize = 30;
const OTHER_STEPS_KEPT: usize = 10;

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
    #[serde(default, skip_serializing_if = "Trial::is_empty")]
    pub trial: Trial,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rolled_back: Option<RolledBack>,
    /// Other versions whose objects may still be on the cluster, until pruning ends.
    #[serde(rename = "strays", default, skip_serializing_if = "Vec::is_empty")]
    pub unpruned_versions: Vec<Version>,
    /// During a takeover: the OLM that has yet to let go of the inventory's objects.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub taking_over: Option<Origin>,
    /// What the next hop requires of other extensions, while nothing else keeps it from beginning.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub awaited: Vec<Requirement>,
    /// Where the next hops would lead, while dependents hold them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub held: Vec<Offer>,
    /// The version of the next hop, while it waits for the other holders of a CRD.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub asks_for: Option<Version>,
    /// `spec.upgrade.windows`, if other extensions may have to move together with this one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub windows: Vec<api::Window>,
    /// The hook that was last started before a hop which has not begun.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub before_hook: Option<HookRun>,
    /// The bundles that the route goes round, or has just gone round.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub detours: Vec<Detour>,
    pub inventory: Inventory,
    /// The last steps, oldest first.
    #[serde(default)]
    pub history: Vec<PastStep>,
}

/// Who installed an operator before ratline.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Origin {
    OlmV0 {
        subscription: String,
        csv: String,
        /// The conditions and overrides of the CSV's OperatorCondition, which may be deleted along with the CSV.
        #[serde(rename = "said", default, skip_serializing_if = "Option::is_none")]
        condition_spec: Option<Box<Value>>,
    },
    OlmV1,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Unreadable {
    #[error("has format {0}, which a newer ratline wrote; this one reads format {FORMAT}")]
    Newer(u64),
    #[error("is damaged ({0})")]
    Damaged(String),
}

/// The refusal to go on while it is not known what runs. `likely` is the highest version that there is a sign of.
pub fn unusable(secret: &ObjectKey, fault: &str, likely: Option<&Version>) -> Problem {
    let mut problem = Problem::new(
        ProblemKind::UnusableRecord,
        format!(
            "{secret} {fault}. Nothing is changed. To go on, set spec.source.catalog.version to the exact version that \
             should run, with upgradeConstraintPolicy: SelfCertified; once it is installed, both can be taken out again"
        ),
    );
    problem.ways_out.extend(likely.map(|version| {
        let catalog = json!({"version": version, "upgradeConstraintPolicy": "SelfCertified"});
        WayOut::of_filter(format!("go on from {version}"), catalog)
    }));
    problem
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
            trial: Trial::default(),
            rolled_back: None,
            unpruned_versions: Vec::new(),
            taking_over: None,
            awaited: Vec::new(),
            held: Vec::new(),
            asks_for: None,
            windows: Vec::new(),
            before_hook: None,
            detours: Vec::new(),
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
        if record.running().is_none() {
            return Err(Unreadable::Damaged("it names no bundle".to_owned()));
        }
        Ok(record)
    }

    /// In the present format, with what an older one, a rebuild or a takeover left open filled in from the spec.
    pub fn migrated(mut self, spec: &ClusterExtensionSpec) -> Self {
        if self.format == 1 {
            format1::convert_digests(self.pending.as_mut(), self.rolled_back.as_mut(), spec);
        }
        if let Some(step) = self.pending.as_mut().filter(|step| step.release.chosen_under.is_none()) {
            let is_unedited = step.is_hop() && step.request_digest == digest::of_choice(spec);
            step.release.chosen_under = is_unedited.then(|| digest::choice(spec));
        }
        // A release with no noted choice counts as pinned in today's channels. So a range that excludes it reads as the
        // user's edit, but a channel that lacks it does not, since that may be the publisher's doing.
        for release in self.releases_mut().filter(|release| release.chosen_under.is_none()) {
            release.chosen_under = Some(Choice { version: Some(release.version.to_string()), ..digest::choice(spec) });
        }
        Self { format: FORMAT, ..self }
    }

    /// The release that should be on the cluster: the pending one, else the installed one.
    pub fn running(&self) -> Option<&Release> {
        self.pending.as_ref().map(|step| &step.release).or(self.installed.as_ref())
    }

    /// The pending step, if it is a hop from one version to another.
    pub fn pending_upgrade(&self) -> Option<&Step> {
        self.pending.as_ref().filter(|step| step.kind == StepKind::Upgrade)
    }

    pub fn running_mut(&mut self) -> Option<&mut Release> {
        self.releases_mut().last()
    }

    pub fn releases(&self) -> impl Iterator<Item = &Release> {
        self.installed.iter().chain(self.pending.iter().map(|step| &step.release))
    }

    pub fn releases_mut(&mut self) -> impl Iterator<Item = &mut Release> {
        self.installed.iter_mut().chain(self.pending.iter_mut().map(|step| &mut step.release))
    }

    /// Whether the cluster runs `version` without this record knowing of it, as after a restore from an older backup.
    pub fn is_behind(&self, version: &Version) -> bool {
        let known =
            self.releases().any(|release| release.version == *version) || self.unpruned_versions.contains(version);
        !known && self.installed.as_ref().is_none_or(|installed| version::compare(version, &installed.version).is_gt())
    }

    /// Whether it tells what is installed. It does not if it names no bundle and yet knows of objects on the cluster.
    pub fn is_conclusive(&self) -> bool {
        self.running().is_some() || (self.unpruned_versions.is_empty() && self.inventory.keys().next().is_none())
    }

    /// The hooks whose Jobs are running, or may be run again.
    pub fn open_hooks(&self) -> impl Iterator<Item = &HookRun> {
        self.before_hook.iter().chain(&self.trial.after_hook).filter(|run| !run.has_completed())
    }

    /// Whether the installed bundle was not healthy when its step ended.
    pub fn continued(&self) -> bool {
        self.history.last().is_some_and(|past| past.outcome == StepOutcome::Continued)
    }

    /// Whether no step is pending, and the installed bundle has never been seen healthy.
    pub fn rests_on_failure(&self) -> bool {
        self.pending.is_none() && self.continued() && !self.trial.has_recovered
    }

    /// With `step` pending in place of any other, and the inventory widened by its objects.
    pub fn begin(mut self, step: Step, objects: impl IntoIterator<Item = ObjectKey>) -> Self {
        if let Some(dropped) = self.pending.take() {
            let failed = |failed: &RolledBack| step.kind == StepKind::Return && failed.image == dropped.release.image;
            let outcome = if self.rolled_back.as_ref().is_some_and(failed) {
                StepOutcome::RolledBack
            } else {
                StepOutcome::Dropped
            };
            self.remember(&dropped, outcome, step.began);
            self.note_unpruned(dropped.release.version);
        }
        if step.kind != StepKind::Return {
            self.rolled_back = None;
        }
        if let (true, Some(installed)) = (step.is_hop(), &self.installed) {
            self.detours.retain(|detour| version::compare(&detour.version, &installed.version).is_gt());
        }
        self.before_hook.take_if(|run| run.to == step.release.version);
        self.inventory.aim_at(objects);
        Self { pending: Some(step), awaited: Vec::new(), ..self }
    }

    /// With the pending release as the installed one.
    pub fn commit(mut self, outcome: StepOutcome, now: Timestamp) -> Self {
        let Some(step) = self.pending.take() else { return self };
        self.remember(&step, outcome, now);
        self.trial = std::mem::take(&mut self.trial).after_step(outcome == StepOutcome::Healthy);
        self.healthy_since = (outcome == StepOutcome::Healthy).then_some(now);
        if let Some(before) = self.installed.replace(step.release) {
            self.note_unpruned(before.version);
        }
        self.pruned(&[])
    }

    /// Without the objects that are confirmed gone.
    pub fn pruned(mut self, gone: &[ObjectKey]) -> Self {
        self.inventory.forget(gone);
        if self.inventory.stale().next().is_none() && !self.continued() {
            self.unpruned_versions.clear();
        }
        self
    }

    /// As it will be once all that is stale has been pruned.
    pub fn fully_pruned(self) -> Self {
        let stale: Vec<ObjectKey> = self.inventory.stale().cloned().collect();
        self.pruned(&stale)
    }

    fn note_unpruned(&mut self, version: Version) {
        if !self.unpruned_versions.contains(&version) {
            self.unpruned_versions.push(version);
        }
    }

    fn remember(&mut self, step: &Step, outcome: StepOutcome, ended: Timestamp) {
        let Release { name, version, image, .. } = step.release.clone();
        let from = self.installed.as_ref().map(|installed| installed.version.clone());
        let kind = if version::goes_down(from.as_ref(), &version) { StepKind::Downgrade } else { step.kind };
        let digest = image.rsplit_once('@').map(|(_, digest)| digest.to_owned());
        let step = PastStep { kind, name, from, version, digest, began: step.began, ended, outcome };

        let most = if step.is_hop() { HOPS_KEPT } else { OTHER_STEPS_KEPT };
        let alike = Vec::from_iter((0..self.history.len()).filter(|at| self.history[*at].is_hop() == step.is_hop()));
        if let (true, Some(oldest)) = (alike.len() >= most, alike.first()) {
            self.history.remove(*oldest);
        }
        self.history.push(step);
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
        Step::new(kind, release, at(0), "asked".to_owned())
    }

    pub fn installed(version: &str) -> Record {
        Record::new("db", "ops").begin(step(StepKind::Install, version), []).commit(StepOutcome::Healthy, at(0))
    }

    fn role(name: &str) -> ObjectKey {
        ObjectKey::new("rbac.authorization.k8s.io", "ClusterRole", "", name)
    }

    #[test]
    fn an_object_stays_in_the_inventory_until_it_is_gone() {
        let first = Record::new("db", "ops").begin(step(StepKind::Install, "1.0.0"), [role("a"), role("b")]);
        let second = first.commit(StepOutcome::Healthy, at(1)).begin(step(StepKind::Upgrade, "1.1.0"), [role("b")]);
        let done = second.commit(StepOutcome::Healthy, at(2));
        assert_eq!(done.inventory.stale().collect::<Vec<_>>(), [&role("a")]);
        assert_eq!(done.unpruned_versions, ["1.0.0".parse().unwrap()]);
        let pruned = done.pruned(&[role("a")]);
        assert_eq!(pruned.inventory.keys().collect::<Vec<_>>(), [&role("b")]);
        assert!(pruned.unpruned_versions.is_empty());
    }

    #[test]
    fn only_an_unknown_higher_version_puts_the_record_behind() {
        let dropped = installed("1.0.0").begin(step(StepKind::Upgrade, "1.1.0"), []);
        let record = dropped.begin(step(StepKind::Return, "1.0.0"), []);
        let behind = ["0.9.0", "1.0.0", "1.1.0", "1.2.0"].map(|version| record.is_behind(&version.parse().unwrap()));
        assert_eq!(behind, [false, false, false, true]);
    }

    #[test]
    fn changes_of_config_push_no_change_of_version_out_of_the_history() {
        let take = |record: Record, kind, version: &str| {
            record.begin(step(kind, version), []).commit(StepOutcome::Healthy, at(0))
        };
        let up =
            (1..=40).fold(installed("1.0.0"), |record, minor| take(record, StepKind::Upgrade, &format!("1.{minor}.0")));
        let down = take(up, StepKind::Upgrade, "1.2.0");
        let record = (0..25).fold(down, |record, _| take(record, StepKind::Reconfigure, "1.2.0"));
        let hops = Vec::from_iter(record.history.iter().filter(|past| past.is_hop()));
        assert_eq!((hops.len(), record.history.len(), hops[0].version.minor), (30, 40, 12));
        let PastStep { kind, from, digest, .. } = hops[29].clone();
        assert_eq!((kind, from.unwrap().minor, digest.unwrap().as_str()), (StepKind::Downgrade, 40, "sha256:1.2.0"));
    }

    #[test]
    fn a_newer_format_is_told_from_damage() {
        assert_eq!(Record::parse(br#"{"format": 4, "installed": 7}"#), Err(Unreadable::Newer(4)));
        for damaged in ["", "{}", "[]", r#"{"format":1,"package":"db","namespace":"ops","inventory":[]}"#] {
            assert!(matches!(Record::parse(damaged.as_bytes()), Err(Unreadable::Damaged(_))), "{damaged}");
        }
    }
}
