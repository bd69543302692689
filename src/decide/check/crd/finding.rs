//! What a CRD check found, and how it is told.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};

use serde::Serialize;
use serde_json::{Value, json};

use super::path::Path;
use crate::decide::base::text;
use crate::decide::base::version::Version;

/// How many findings a message spells out, and how many waivers it offers.
const SHOWN: usize = 10;

/// Worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Severity {
    /// The API server cannot make the change. No waiver helps.
    Impossible,
    /// A live object would lose a value.
    Loss,
    /// A live object would newly fail validation, or meets a new demand that ratline cannot evaluate.
    Invalid,
    /// The change may hurt, and the objects could not be read.
    Unchecked,
    /// The change may hurt; that depends on the live objects.
    Suspect,
    /// The change hurts no data.
    Note,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    pub severity: Severity,
    pub crd: String,
    /// `v1`, or `v1 -> v2` where objects pass from one to the other unconverted; empty for the CRD as a whole.
    pub version: String,
    pub path: Path,
    pub message: String,
    /// The first object that is hurt, as `namespace/name`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object: Option<String>,
    /// How many objects are hurt.
    pub objects: usize,
    /// For a stored version that would be dropped: how to get the objects out of it.
    #[serde(skip)]
    pub(super) migration: Option<Migration>,
    /// An object is invalid at a version that only begins to be served, which will refuse a later hop.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub warning: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Migration {
    pub(super) from: String,
    pub(super) to: String,
}

impl Finding {
    pub(crate) fn new(severity: Severity, crd: &str, version: String, path: Path, message: String) -> Self {
        let crd = crd.to_owned();
        Self { severity, crd, version, path, message, object: None, objects: 0, migration: None, warning: false }
    }
}

/// One line of bounded length, safe for a terminal. It never quotes an object's value, which may be a secret.
impl Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fit = |part: &str, bytes: usize| text::shorten(&text::printable(part), bytes);
        write!(f, "CRD {}", fit(&self.crd, 253))?;
        if !self.version.is_empty() {
            write!(f, " {}: {}", fit(&self.version, 130), fit(&self.path.to_string(), 400))?;
        }
        f.write_str(": ")?;
        match (&self.object, self.objects) {
            (None, _) => {}
            (Some(object), ..=1) => write!(f, "{} ", fit(object, 320))?,
            (Some(object), count) => write!(f, "{} (and {} more) ", fit(object, 320), count - 1)?,
        }
        f.write_str(&fit(&self.message, 500))
    }
}

/// The worst findings of an extension's CRDs, and the waivers that would excuse all that can be excused in the step to
/// this version. Under 32 KB for any input.
pub fn explain(findings: &[Finding], extension: &str, step: &Version) -> String {
    let mut worst: Vec<&Finding> = findings.iter().collect();
    worst.sort_by_key(|finding| finding.severity);
    let migrations = migrations(&worst, extension);
    worst.retain(|finding| migrations.is_empty() || finding.migration.is_none());
    let mut message = text::list(migrations.into_iter().chain(worst.iter().map(ToString::to_string)), "; ", SHOWN);
    worst.retain(|finding| !matches!(finding.severity, Severity::Impossible | Severity::Note));
    if !worst.is_empty() {
        let waivers = waivers(&worst);
        if waivers.iter().any(|(crd, path)| !worst.iter().any(|finding| finding.crd == *crd && finding.path == *path)) {
            message.push_str(". The waiver below is wider than these findings: it excuses every change under its path");
        }
        let waivers: Vec<Value> = waivers.iter().take(SHOWN).map(|(crd, path)| offer(crd, path, step)).collect();
        message.push_str(
            ". Change the objects, or accept this under spec.install.preflight.crdUpgradeSafety with waive: ",
        );
        message.push_str(&text::printable(&Value::from(waivers).to_string()));
    }
    message
}

/// One command for all the CRDs that must migrate to the same version.
fn migrations(findings: &[&Finding], extension: &str) -> Vec<String> {
    let all: Vec<(&str, &Migration)> = findings.iter().filter_map(|f| Some((&*f.crd, f.migration.as_ref()?))).collect();
    let line = |to: &str| {
        let those = all.iter().filter(|(_, migration)| migration.to == to);
        let (crds, from): (BTreeSet<&str>, BTreeSet<&str>) =
            those.map(|(crd, migration)| (*crd, &*migration.from)).unzip();
        let line = format!(
            "CRD {}: version {} would be dropped but is in status.storedVersions; first run `ratline migrate -e {extension} --to {to}`",
            text::list(crds, ", ", 3),
            text::list(from, ", ", 3)
        );
        text::shorten(&text::printable(&line), 1600)
    };
    all.iter().map(|(_, migration)| migration.to.as_str()).collect::<BTreeSet<&str>>().into_iter().map(line).collect()
}

/// The waivers that would let the step pass, as they stand in a spec. `None` if no waiver would.
pub fn waivers_for_all(findings: &[Finding], step: &Version) -> Option<Vec<Value>> {
    let waivers = waivers(&Vec::from_iter(findings)).into_iter().map(|(crd, path)| offer(crd, &path, step));
    findings.iter().all(|finding| finding.severity != Severity::Impossible).then(|| waivers.collect())
}

/// An offered waiver names its step, so that one left in the spec excuses nothing later.
fn offer(crd: &str, path: &Path, step: &Version) -> Value {
    json!({"crd": crd, "path": path, "version": text::shorten(&step.to_string(), 256)})
}

/// A waiver for each finding; if those are too many to read, one for each CRD, at the findings' common ancestor.
fn waivers<'a>(findings: &[&'a Finding]) -> BTreeSet<(&'a str, Path)> {
    let exact: BTreeSet<(&str, Path)> = findings.iter().map(|f| (f.crd.as_str(), f.path.pastable())).collect();
    if exact.len() <= SHOWN {
        return exact;
    }
    let mut shared: BTreeMap<&str, Path> = BTreeMap::new();
    for (crd, path) in exact {
        shared.entry(crd).and_modify(|ancestor| ancestor.meet(&path)).or_insert(path);
    }
    shared.into_iter().collect()
}
