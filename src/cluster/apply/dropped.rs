//! The Deployments that a pending step drops. They are stopped, so that their replacements can lead, but not deleted
//! until the step ends, so that a way back can start them again.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::program::{deployments, pods};
use super::{Applier, Error, Removal, Removed, remove};
use crate::decide::api::marks;
use crate::decide::base::object::{DEPLOYMENT, ObjectKey};
use crate::decide::bundle::Phase;
use crate::decide::plan::Health;
use crate::decide::record::Record;

/// Some operators turn ready only once they lead, which they cannot while the old one runs.
const UNREADY_PATIENCE: SignedDuration = SignedDuration::from_secs(30);

/// Scales them to zero once each of the step's own Deployments is available, or has run unready for long enough.
pub async fn stop_dropped(applier: &Applier<'_>, record: &Record) -> Result<(), Error> {
    let replicas = |key: &ObjectKey| applier.workload(key).map(|it| it.replicas).filter(|replicas| *replicas > 0);
    let running: Vec<(&ObjectKey, i64)> =
        record.inventory.stale().filter_map(|key| Some((key, replicas(key)?))).collect();
    if running.is_empty() || !may_take_over(applier, record).await? {
        return Ok(());
    }
    // A dropped webhook would refuse the new version's requests once its server has stopped.
    let webhooks = record.inventory.stale().filter(|key| Phase::of(&key.kind) == Phase::Webhooks).cloned().collect();
    remove(applier, webhooks, Removal::default(), &mut Removed::default()).await?;
    for (key, replicas) in running {
        tracing::info!(extension = applier.owner.extension, object = %key, "stopping what the step drops");
        scale(applier, key, 0, replicas.to_string().into()).await?;
    }
    Ok(())
}

async fn may_take_over(applier: &Applier<'_>, record: &Record) -> Result<bool, Error> {
    let is_unready = |key: &&ObjectKey| applier.workload(key).is_none_or(|it| it.health(None) != Health::Healthy);
    let is_awaited = |key: &&ObjectKey| applier.workload(key).is_none_or(|it| it.replicas > 0);
    let wanted = || record.inventory.wanted().map(|item| &item.key).filter(|key| key.kind == DEPLOYMENT);
    // With nothing but zero replicas, there would be no operator left.
    if wanted().next().is_some() && !wanted().any(|key| is_awaited(&key)) {
        return Ok(false);
    }
    let unready = deployments(wanted().filter(is_awaited).filter(is_unready));
    let (pods, now) = (pods(applier, &record.namespace, &unready).await?, Timestamp::now());
    let has_waited = |name: &String| {
        let own = pods.iter().filter(|pod| pod.deployment == *name && !pod.is_leaving);
        let newest = own.filter_map(|pod| pod.running_since).max();
        newest.is_some_and(|since| now.duration_since(since) >= UNREADY_PATIENCE)
    };
    Ok(unready.iter().all(has_waited))
}

/// Starts the running release's Deployments that an earlier step had stopped.
pub async fn restore_stopped(applier: &Applier<'_>, record: &Record) -> Result<(), Error> {
    for key in record.inventory.wanted().map(|item| &item.key) {
        let Some(workload) = applier.workload(key) else { continue };
        if let Some(before) = workload.stopped_at {
            // If the manifest declares replicas, applying it has set them already.
            scale(applier, key, if workload.replicas > 0 { workload.replicas } else { before }, Value::Null).await?;
        }
    }
    Ok(())
}

async fn scale(applier: &Applier<'_>, key: &ObjectKey, replicas: i64, mark: Value) -> Result<(), Error> {
    let uid = applier.watches.seen(key, applier.owner.extension).map(|seen| seen.uid);
    let patch =
        json!({"metadata": {"uid": uid, "annotations": {marks::STOPPED: mark}}, "spec": {"replicas": replicas}});
    if let (Some(reply), Some(index)) =
        (applier.writer.patch(key, &patch).await?, applier.watches.of("apps", DEPLOYMENT).await?)
    {
        index.note(&reply);
    }
    Ok(())
}
