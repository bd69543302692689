//! Waiting until the API server serves new CRDs.
//!
//! Discovery lists a CRD only once it is established, and is far cheaper to ask than the CRD itself, which comes with
//! all its schemas. That is read only to learn why one is not listed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{Applier, Seen};
use crate::cluster::index::SlimObject;
use crate::cluster::{self, Kind};
use crate::decide::base::object::{self, ObjectKey};
use crate::decide::bundle::desired::Manifest;
use crate::decide::check::crd::Crd;
use crate::decide::record::Inventory;

/// A CRD is usually established within these waits. If not, its watch brings the extension back.
const WAITS_MS: [u64; 8] = [0, 10, 30, 90, 270, 600, 1000, 1000];

/// CRDs that have been written, and are not known to be established.
#[derive(Default)]
pub(super) struct NewCrds(BTreeMap<ObjectKey, NewCrd>);

struct NewCrd {
    /// What it defines, at a version that it serves.
    kind: Option<Kind>,
    seen: Seen,
}

impl NewCrds {
    pub(super) fn add(&mut self, crd: &Manifest, seen: Seen) {
        let kind = Crd(&crd.object).served().first().map(|version| Kind::defined_by(&crd.object, version));
        self.0.insert(crd.key.clone(), NewCrd { kind, seen });
    }

    /// Waits for them, and leaves none here. A CRD gets its stamp only once it is established, so a stamped one is
    /// never asked about again. Returns why one is not, if any is not.
    pub(super) async fn stamp_established(
        &mut self,
        applier: &Applier<'_>,
        inventory: &mut Inventory,
    ) -> Result<Option<String>, cluster::Error> {
        let crds = std::mem::take(&mut self.0);
        let reasons =
            wait_for(applier, crds.iter().map(|(key, crd)| (key.clone(), crd.kind.clone())).collect()).await?;
        for (key, NewCrd { seen, .. }) in crds.into_iter().filter(|(key, _)| !reasons.contains_key(key)) {
            inventory.stamp(&key, seen.stamp, seen.uid);
        }
        Ok(reasons.into_values().next())
    }
}

/// Those of the CRDs that are still not established after a while, each with the reason.
async fn wait_for(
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
