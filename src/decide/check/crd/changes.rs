//! Compares two CRDs, version by version.

use serde_json::Value;

use super::diff::Difference;
use super::finding::Migration;
use super::passage::{Passage, Reason, passages};
use super::rewrite::hidden_by;
use super::{Crd, Finding, Path, Probe, Severity, Waivers, diff, needs_migration};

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
    for version in live.stored().into_iter().filter(|version| new.root(version).is_none()) {
        if needs_migration(live.0, new.0)
            && let Some(storage) = live.storage()
        {
            let message = format!("version {version} is dropped, so its objects are first migrated to {storage}");
            changes.settled.push(whole(Severity::Note, message));
            continue;
        }
        let served = new.storage().into_iter().chain(new.served()).find(|version| live.served().contains(version));
        let migration = served.map(|to| Migration { from: version.to_owned(), to: to.to_owned() });
        let name = live.name();
        let advice = match &migration {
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
    for passage in passages(live, new) {
        changes.add(live, new, passage);
    }
    changes
}

impl<'a> Changes<'a> {
    fn add(&mut self, live: Crd<'a>, new: Crd<'a>, Passage { reason, from, to }: Passage<'a>) {
        // Only a stored version that is dropped has no root, and that is a finding of its own.
        let (Some(was), Some(is)) = (live.root(from), new.root(to)) else { return };
        let mut differences = diff::diff(was, is);
        if reason == Reason::Abandoned {
            // The two versions differed before, so only what may hurt is worth a word.
            differences.retain(|difference| difference.hurts);
        }
        let version = if from == to { to.to_owned() } else { format!("{from} -> {to}") };
        let (suspects, notes): (Vec<Finding>, Vec<Finding>) = differences
            .into_iter()
            .map(|Difference { hurts, path, message }| {
                let severity = if hurts { Severity::Suspect } else { Severity::Note };
                Finding::new(severity, live.name(), version.clone(), path, message)
            })
            .partition(|finding| finding.severity == Severity::Suspect);
        self.settled.extend(notes);
        if suspects.is_empty() {
            return;
        }
        // Nothing is stored at an abandoned version, so the objects are taken as they are where they can be read.
        let source = if reason == Reason::Abandoned { live.readable().unwrap_or(from) } else { from };
        let read_at = if live.served().contains(source) { Some(source) } else { live.readable() };
        let shows_all = |other: &str| !live.converts() && hidden_by(live, source, other).is_empty();
        let blind = read_at
            .filter(|&other| other != source && !shows_all(other))
            .map(|_| format!("version {from} is stored but not served; run `ratline migrate {}`", live.name()));
        self.probes.push(Probe {
            read_at,
            suspects,
            blind,
            roots: [was, is],
            reason,
            crosses_versions: source != to,
            patterns: Default::default(),
            rules: Default::default(),
            hurt: Default::default(),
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
            let mut hurt = probe.hurt;
            if probe.reason == Reason::Abandoned {
                // It has tried the objects against a version that an earlier probe may have tried too.
                for known in &all {
                    hurt.remove(&(known.severity, known.path.clone(), known.message.clone()));
                }
            }
            all.extend(hurt.into_values().chain(probe.suspects));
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
