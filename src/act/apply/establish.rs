//! Waiting until the API server serves new CRDs.
//!
//! Discovery lists a CRD only once it is established, and is far cheaper to ask than the CRD itself, which comes with
//! all its schemas. That is read only to learn why one is not listed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::Applier;
use crate::cluster::index::SlimObject;
use crate::cluster::{self, Kind};
use crate::desired::Manifest;
use crate::object::{self, ObjectKey};
use crate::preflight::crd::Crd;

/// A CRD is usually established within these waits. If not, its watch brings the extension back.
const WAITS_MS: [u64; 8] = [0, 10, 30, 90, 270, 600, 1000, 1000];

/// The kind that a CRD defines, at a version that it serves.
pub(super) fn served_kind(crd: &Manifest) -> Option<Kind> {
    Crd(&crd.object).served().first().map(|version| Kind::defined_by(&crd.object, version))
}

/// Those of the CRDs that are still not established after a while, each with the reason.
pub(super) async fn wait_for(
    applier: &Applier<'_>,
    mut crds: BTreeMap<ObjectKey, Option<Kind>>,
) -> Result<BTreeMap<ObjectKey, String>, cluster::Error> {
    for wait in WAITS_MS {
        let versions: BTreeSet<_> = crds.values().flatten().map(|it| (it.group.clone(), it.version.clone())).collect();
        if !versions.is_empty() && wait > 0 {
            tokio::time::sleep(Duration::from_millis(wait)).await;
        }
        for (group, version) in versions {
            let served = applier.reader.kinds_in(&group, &version).await?;
            crds.retain(|_, kind| kind.as_ref().is_none_or(|kind| !served.contains(kind)));
        }
    }
    let mut reasons = BTreeMap::new();
    for key in crds.into_keys() {
        let status = applier.reader.get::<SlimObject>(&key).await?.map(|crd| crd.status).unwrap_or_default();
        if !object::holds(&status, "Established") {
            let refused = object::items(&status, "/conditions").iter().filter(|it| it["status"] == "False");
            let causes: String = refused.map(|it| format!(": {}", object::text(it, "/message"))).collect();
            reasons.insert(key.clone(), format!("{key} is not established{causes}"));
        }
    }
    Ok(reasons)
}
