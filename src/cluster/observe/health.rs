//! Whether the workloads are healthy and, if not, what their pods say.

use std::collections::BTreeMap;
use std::pin::pin;

use futures::TryStreamExt;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::workload::{Workload, pod_reason};
use crate::cluster::{Applier, Error, Selection};
use crate::decide::base::object::{self, DEPLOYMENT, JOB, ObjectKey, WORKLOADS};
use crate::decide::base::text;
use crate::decide::check::Problem;
use crate::decide::plan::Health;
use crate::decide::record::Inventory;

/// Since when each Deployment has been unhealthy while Kubernetes held it to no deadline.
pub type Untimed = BTreeMap<ObjectKey, Timestamp>;

/// The health of the inventory's workloads. It costs a request only for the pods of an unhealthy one, `with_reasons`.
pub async fn health(
    applier: &Applier<'_>,
    inventory: &Inventory,
    needs_pods: &[ObjectKey],
    step_age: Option<SignedDuration>,
    untimed: &mut Untimed,
    with_reasons: bool,
) -> Result<Health, Problem> {
    untimed.retain(|key, _| applier.workload(key).is_some_and(|workload| workload.is_untimed));
    let mut causes: Vec<String> = Vec::new();
    let mut failed: bool = false;
    for key in inventory.wanted().map(|item| &item.key).filter(|key| WORKLOADS.contains(&key.kind.as_str())) {
        // A Job counts only during a step, and one that has run may be gone.
        let is_job = key.kind == JOB;
        if is_job && step_age.is_none() {
            continue;
        }
        applier.watches.of(&key.group, &key.kind).await?;
        let Some(workload) = applier.workload(key) else {
            causes.extend((!is_job).then(|| format!("{key} does not exist")));
            continue;
        };
        if workload.replicas == 0 && needs_pods.contains(key) {
            causes.push(format!("{key} is held at 0 replicas by something other than ratline; scale it up"));
            continue;
        }
        let mut health = workload.health(step_age);
        if let (true, Some(step_age)) = (workload.is_untimed, step_age) {
            // Not the step's age alone: a pod may restart long after it was healthy, while the step waits for more.
            let now = Timestamp::now();
            let untimed_for = now.duration_since(*untimed.entry(key.clone()).or_insert(now));
            health = workload.overdue(untimed_for.min(step_age)).unwrap_or(health);
        }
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

/// The reason of the newest pod that has one, or else why a pod is missing.
async fn ask_pods(applier: &Applier<'_>, key: &ObjectKey, workload: &Workload) -> Result<Option<String>, Error> {
    let pods = Selection { namespace: &key.namespace, labels: &workload.selector, ..Selection::default() };
    let (count, reason) = newest(applier, "Pod", pods, "/metadata/creationTimestamp", pod_reason).await?;
    // A Deployment's status tells why a pod was refused. The other kinds tell that only in an Event.
    if reason.is_some() || count >= workload.replicas || key.kind == DEPLOYMENT {
        return Ok(reason);
    }
    let fields = &format!("reason=FailedCreate,involvedObject.uid={}", workload.uid);
    let events = Selection { namespace: &key.namespace, fields, ..Selection::default() };
    let message = |event: &Value| Some(text::shorten(object::text(event, "/message"), 1024));
    Ok(newest(applier, "Event", events, "/lastTimestamp", message).await?.1)
}

/// How many objects are selected, and the `reason` of the one that has the latest `time` among those that have one.
async fn newest(
    applier: &Applier<'_>,
    kind: &str,
    selection: Selection<'_>,
    time: &str,
    reason: fn(&Value) -> Option<String>,
) -> Result<(i64, Option<String>), Error> {
    let Some(kind) = applier.reader.kind("", kind).await? else { return Ok((0, None)) };
    let (mut count, mut newest) = (0, None);
    let mut objects = pin!(applier.reader.list::<Value>(&kind, selection));
    while let Some(object) = objects.try_next().await? {
        count += 1;
        newest = reason(&object).map(|reason| (object::text(&object, time).to_owned(), reason)).max(newest);
    }
    Ok((count, newest.map(|(_, reason)| reason)))
}
