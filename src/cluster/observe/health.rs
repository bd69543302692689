//! Whether the workloads are healthy and, if not, what their pods say.

use futures::TryStreamExt;
use k8s_openapi::jiff::SignedDuration;
use serde_json::Value;

use super::workload::{Workload, pod_reason};
use crate::cluster::{Applier, Error, Selection};
use crate::decide::base::object::{self, DEPLOYMENT, ObjectKey};
use crate::decide::base::text;
use crate::decide::check::Problem;
use crate::decide::plan::Health;
use crate::decide::record::Inventory;

/// The health of the inventory's Deployments. It costs a request only for the pods of an unhealthy one, `with_reasons`.
pub async fn health(
    applier: &Applier<'_>,
    inventory: &Inventory,
    needs_pods: &[ObjectKey],
    step_age: Option<SignedDuration>,
    with_reasons: bool,
) -> Result<Health, Problem> {
    applier.watches.of("apps", DEPLOYMENT).await?;
    let (mut causes, mut failed): (Vec<String>, bool) = (Vec::new(), false);
    for key in inventory.wanted().map(|item| &item.key).filter(|key| key.kind == DEPLOYMENT) {
        let Some(workload) = applier.workload(key) else {
            causes.push(format!("{key} does not exist"));
            continue;
        };
        if workload.replicas == 0 && needs_pods.contains(key) {
            causes.push(format!("{key} is held at 0 replicas by something other than ratline; scale it up"));
            continue;
        }
        let health = workload.health(step_age);
        let (Health::Unhealthy(cause) | Health::Failed(cause)) = &health else { continue };
        failed |= matches!(health, Health::Failed(_));
        // The pods only add detail, so a failure to list them is none of the extension's.
        let pod = if with_reasons { ask_pods(applier, key, &workload).await.ok().flatten() } else { None };
        causes.push(format!("{key} {cause}{}", pod.map(|pod| format!(": {pod}")).unwrap_or_default()));
    }
    Ok(match text::list(&causes, "; ", 10) {
        causes if causes.is_empty() => Health::Healthy,
        causes if failed => Health::Failed(causes),
        causes => Health::Unhealthy(causes),
    })
}

/// The reason of the newest pod that has one.
async fn ask_pods(applier: &Applier<'_>, deployment: &ObjectKey, workload: &Workload) -> Result<Option<String>, Error> {
    let Some(pods) = applier.reader.kind("", "Pod").await? else { return Ok(None) };
    let selection = Selection { namespace: &deployment.namespace, labels: &workload.selector, metadata_only: false };
    let newest = applier.reader.list::<Value>(&pods, selection).try_fold(None, async |newest, pod| {
        let created = object::text(&pod, "/metadata/creationTimestamp").to_owned();
        Ok(pod_reason(&pod).map(|reason| (created, reason)).max(newest))
    });
    Ok(newest.await?.map(|(_, reason)| reason))
}
