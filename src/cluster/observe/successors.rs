//! Whether the Deployments of a pending step can take the place of those that it drops.

use k8s_openapi::jiff::{SignedDuration, Timestamp};

use super::program::{deployments, pods};
use crate::cluster::{Applier, Error};
use crate::decide::base::object::{DEPLOYMENT, ObjectKey};
use crate::decide::plan::Health;
use crate::decide::record::Record;

/// Some operators turn ready only once they lead, which they cannot while the old one runs.
const UNREADY_PATIENCE: SignedDuration = SignedDuration::from_secs(30);

/// Whether the pending step drops a Deployment that still runs, and each of its own is available or has run unready for
/// long enough.
pub async fn may_stop_dropped(applier: &Applier<'_>, record: &Record) -> Result<bool, Error> {
    let runs = |key: &ObjectKey| key.kind == DEPLOYMENT && applier.workload(key).is_some_and(|it| it.replicas > 0);
    if record.pending.is_none() || !record.inventory.stale().any(runs) {
        return Ok(false);
    }
    let is_unready = |key: &&ObjectKey| applier.workload(key).is_none_or(|it| it.health(None) != Health::Healthy);
    let is_awaited = |key: &&ObjectKey| applier.workload(key).is_none_or(|it| it.replicas > 0);
    let wanted = || record.inventory.wanted().map(|item| &item.key).filter(|key| key.kind == DEPLOYMENT);
    // With nothing but zero replicas, there would be no operator left.
    if wanted().next().is_some() && !wanted().any(|key| is_awaited(&key)) {
        return Ok(false);
    }
    let unready = deployments(wanted().filter(is_awaited).filter(is_unready));
    let pods = pods(applier, &record.namespace, &unready).await?;
    let now = Timestamp::now();
    let has_waited = |name: &String| {
        let own = pods.iter().filter(|pod| pod.deployment == *name && !pod.is_leaving);
        let newest = own.filter_map(|pod| pod.running_since).max();
        newest.is_some_and(|since| now.duration_since(since) >= UNREADY_PATIENCE)
    };
    Ok(unready.iter().all(has_waited))
}
