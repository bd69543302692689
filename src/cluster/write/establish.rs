//! Waiting until the API server serves new CRDs.
//!
//! Discovery lists a CRD only once it is established, and is far cheaper to ask than the CRD itself, which comes with
//! all its schemas. That is read only to learn why one is not listed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::cluster::index::SlimObject;
use crate::cluster::{self, Cluster, Kind};
use crate::decide::base::object::{self, ObjectKey};

/// A CRD is usually established within these waits. If not, its watch brings the extension back.
const WAITS_MS: [u64; 8] = [0, 10, 30, 90, 270, 600, 1000, 1000];

/// Those of the CRDs that are still not established after a while, each with the reason. One that serves no version has
/// an empty one in its kind.
pub(super) async fn wait_for(
    cluster: &Cluster,
    mut crds: BTreeMap<ObjectKey, Kind>,
) -> Result<BTreeMap<ObjectKey, String>, cluster::Error> {
    for wait in WAITS_MS {
        let versions: BTreeSet<_> = crds
            .values()
            .filter(|it| !it.version.is_empty())
            .map(|it| (it.group.clone(), it.version.clone()))
            .collect();
        if !versions.is_empty() && wait > 0 {
            tokio::time::sleep(Duration::from_millis(wait)).await;
        }
        for (group, version) in versions {
            let served = cluster.kinds_in(&group, &version).await?;
            crds.retain(|_, kind| !served.iter().any(|it| it.group == kind.group && it.plural == kind.plural));
        }
    }
    let mut reasons = BTreeMap::new();
    for key in crds.into_keys() {
        let status = cluster.get::<SlimObject>(&key).await?.map(|crd| crd.status).unwrap_or_default();
        if !object::holds(&status, "Established") {
            let refused = object::items(&status, "/conditions").iter().filter(|it| it["status"] == "False");
            let causes: String = refused.map(|it| format!(": {}", object::text(it, "/message"))).collect();
            reasons.insert(key.clone(), format!("{key} is not established{causes}"));
        }
    }
    Ok(reasons)
}
