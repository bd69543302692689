//! Compares two CRDs, version by version.

use std::collections::BTreeSet;

use serde_json::Value;

use super::diff::Difference;
use super::finding::Migration;
use super::rewrite::hidden_by;
use super::{Crd, Finding, Path, Probe, Severity, Waivers, diff};

/// How two CRDs differ, before any object is read.
#[derive(Debug, Default)]
pub struct Changes<'a> {
    settled: Vec<Finding>,
    pub probes: Vec<Probe<'a>>,
}

/// What stops an upgrade, and what is only worth knowing.
#[derive(Debug, Default)]
pub struct Verdict {
    pub refusals: Vec<Finding>,
    pub notes: Vec<Finding>,
}

pub fn compare<'a>(live: &'a Value, new: &'a Value) -> Changes<'a> {
    let (live, new) = (Crd(live), Crd(new));
    let mut changes = Changes::default();
    let whole = |severity: Severity, message: String| {
        Finding::new(severity, live.name(), String::new(), Path::default(), message)
    };
    for (field, pointer) in [("scope", "/spec/scope"), ("kind", "/spec/names/kind")] {
        if let (Some(was), Some(is)) = (live.0.pointer(pointer), new.0.pointer(pointer))
            && was != is
        {
            changes.settled.push(whole(
                Severity::Impossible,
                format!(
                    "its {field} would change from {was} to {is}, which takes deleting the CRD and all its objects"
                ),
            ));
        }
    }
    for version in live.stored().into_iter().filter(|version| new.schema(version).is_none()) {
        let kept = |version: &&str| new.schema(version).is_some();
        let served = new.storage().into_iter().chain(new.served()).find(|version| live.served().contains(version));
        let migration = live.storage().filter(kept).or(served).map(|to| Migration {
            from: version.to_owned(),
            to: to.to_owned(),
            moves_storage: live.storage() != Some(to),
        });
        let name = live.name();
        let advice = match &migration {
            Some(Migration { moves_storage: false, .. }) => format!("run `ratline migrate {name}`"),
            Some(Migration { to, .. }) => format!("run `ratline migrate {name} --to {to}`"),
            None => {
                format!("install a release that serves both versions, then run `ratline migrate {name} --to VERSION`")
            }
        };
        let message = format!("version {version} would be dropped but is in status.storedVersions; first {advice}");
        changes.settled.push(Finding { migration, ..whole(Severity::Impossible, message) });
    }
    for version in live.served().difference(&new.served()) {
        changes.settled.push(whole(Severity::Note, format!("version {version} is no longer served")));
    }
    if let (Some(was), Some(is)) = (live.storage(), new.storage())
        && was != is
    {
        changes.settled.push(whole(Severity::Note, format!("the storage version changes from {was} to {is}")));
    }
    for (from, to) in passages(live, new) {
        changes.add(live, from, new, to);
    }
    changes
}

/// The pairs of an old and a new version between which an object's values pass with no webhook to convert them.
fn passages<'a>(live: Crd<'a>, new: Crd<'a>) -> BTreeSet<(&'a str, &'a str)> {
    let (stored, was_served, is_served) = (live.stored(), live.served(), new.served());
    let same = stored.iter().chain(was_served.intersection(&is_served)).map(|&version| (version, version));
    let mut pairs: BTreeSet<(&str, &str)> = same.collect();
    if !new.converts() {
        // If objects could already be read at a version, what they lose there is not caused by this upgrade.
        let opened = is_served.iter().copied().filter(|to| live.converts() || !was_served.contains(to));
        let storage = new.storage().filter(|_| live.converts() || live.storage() != new.storage());
        for to in opened.chain(storage) {
            pairs.extend(stored.iter().map(|&from| (from, to)));
        }
    }
    pairs
}

impl<'a> Changes<'a> {
    fn add(&mut self, live: Crd<'a>, from: &'a str, new: Crd<'a>, to: &str) {
        let (Some(was), Some(is)) = (live.schema(from), new.schema(to)) else { return };
        let mut differences = diff::diff(was, is);
        if live.0["spec"]["preserveUnknownFields"] == true && new.0["spec"]["preserveUnknownFields"] != true {
            let message = "unknown fields are no longer preserved".to_owned();
            differences.push(Difference { hurts: true, warning: false, path: Path::default(), message });
        }
        let version = if from == to { to.to_owned() } else { format!("{from} -> {to}") };
        let (suspects, notes): (Vec<Finding>, Vec<Finding>) = differences
            .into_iter()
            .map(|Difference { hurts, warning, path, message }| {
                let severity = if hurts { Severity::Suspect } else { Severity::Note };
                Finding { warning, ..Finding::new(severity, live.name(), version.clone(), path, message) }
            })
            .partition(|finding| finding.severity == Severity::Suspect);
        self.settled.extend(notes);
        if suspects.is_empty() {
            return;
        }
        let read_at = if live.served().contains(from) { Some(from) } else { live.readable() };
        let shows_all = |other: &str| !live.converts() && hidden_by(live, from, other).is_empty();
        let blind = read_at
            .filter(|&other| other != from && !shows_all(other))
            .map(|_| format!("version {from} is stored but not served; run `ratline migrate {}`", live.name()));
        let (patterns, rules, hurt) = Default::default();
        self.probes.push(Probe {
            read_at,
            suspects,
            blind,
            schemas: [was, is],
            crosses_versions: from != to,
            patterns,
            rules,
            hurt,
        });
    }

    /// Every difference, worst first, as far as it can be judged without the objects.
    pub fn findings(&self) -> Vec<Finding> {
        let suspects = self.probes.iter().flat_map(|probe| &probe.suspects);
        let mut all: Vec<Finding> = self.settled.iter().chain(suspects).cloned().collect();
        all.sort_by_key(|finding| (finding.severity, !finding.warning));
        all
    }

    /// The outcome, once each needed probe has seen all the objects or has given up.
    pub fn verdict(self, waivers: &Waivers) -> Verdict {
        let mut all = self.settled;
        for probe in self.probes {
            all.extend(probe.hurt.into_values().chain(probe.suspects));
        }
        all.sort_by_key(|finding| (finding.severity, !finding.warning));
        let (refusals, notes): (Vec<Finding>, Vec<Finding>) =
            all.into_iter().partition(|finding| match finding.severity {
                Severity::Impossible => true,
                Severity::Loss | Severity::Invalid | Severity::Unchecked => !waivers.covers(&finding.path),
                Severity::Suspect | Severity::Note => false,
            });
        Verdict { refusals, notes }
    }
}
