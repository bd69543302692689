//! The little of a Deployment's pod that matters here.

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use crate::decide::base::object::{holds, items, text};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    pub name: String,
    pub deployment: String,
    /// It has ended, or is being deleted.
    pub is_leaving: bool,
    /// Since when it has run and been as ready, or as unready, as it is now. `None` if it does not run yet.
    pub running_since: Option<Timestamp>,
    /// Its containers all run, and yet it is not ready.
    pub is_waiting: bool,
    /// The hash of its template.
    pub template: String,
}

impl Pod {
    /// `None` if the pod is not the Deployment's. Operators in one namespace often have the same selector.
    pub fn of(pod: &Value, deployment: &str) -> Option<Self> {
        let replica_set = format!("{deployment}-{}", text(pod, "/metadata/labels/pod-template-hash"));
        items(pod, "/metadata/ownerReferences").iter().find(|owner| owner["name"] == replica_set)?;
        let phase = text(pod, "/status/phase");
        let readiness = items(pod, "/status/conditions").iter().filter(|condition| condition["type"] == "Ready");
        // A restart does not start the count again: a liveness probe may end a pod that only waits to lead.
        let first_runs = items(pod, "/status/containerStatuses").iter().filter(|status| status["restartCount"] == 0);
        let times = (readiness.map(|condition| text(condition, "/lastTransitionTime")))
            .chain(first_runs.map(|status| text(status, "/state/running/startedAt")))
            .chain([text(pod, "/metadata/creationTimestamp")]);
        let containers = items(pod, "/status/containerStatuses");
        let all_run = !containers.is_empty() && containers.iter().all(|status| status["state"]["running"].is_object());
        Some(Self {
            is_waiting: all_run && !holds(&pod["status"], "Ready"),
            template: text(pod, "/metadata/labels/pod-template-hash").to_owned(),
            name: text(pod, "/metadata/name").to_owned(),
            deployment: deployment.to_owned(),
            is_leaving: pod["metadata"]["deletionTimestamp"].is_string() || ["Failed", "Succeeded"].contains(&phase),
            running_since: if phase == "Running" { times.filter_map(|time| time.parse().ok()).max() } else { None },
        })
    }
}
