//! What the status of a Deployment, and of its pods, says of their health.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use k8s_openapi::jiff::SignedDuration;
use kube::core::Selector;
use serde::Deserialize;
use serde_json::Value;

use crate::cluster::index::SlimObject;
use crate::decide::api::marks;
use crate::decide::base::version::Version;
use crate::decide::base::{object, text};
use crate::decide::change::Scale;
use crate::decide::fleet::ownership;
use crate::decide::plan::Health;

const ROLLING_OUT: &str = "is not yet updated and available";

/// What is known of a live Deployment.
#[derive(Debug, PartialEq)]
pub struct Workload {
    pub bundle: Option<Version>,
    health: Health,
    pub(super) replicas: i64,
    /// The replicas that it had before a step stopped it.
    stopped_at: Option<i64>,
    /// Its `progressDeadlineSeconds`.
    deadline: i64,
    /// Its pods' label selector.
    pub(super) selector: String,
}

impl Workload {
    pub(super) fn of(deployment: &SlimObject) -> Self {
        let selector: Option<Selector> =
            LabelSelector::deserialize(&deployment.spec.selector).ok().and_then(|selector| selector.try_into().ok());
        Self {
            bundle: ownership::annotation(&deployment.metadata, marks::BUNDLE_VERSION)
                .and_then(|text| text.parse().ok()),
            health: judge(deployment),
            replicas: deployment.spec.replicas.as_i64().unwrap_or(1),
            stopped_at: ownership::annotation(&deployment.metadata, marks::STOPPED).and_then(|text| text.parse().ok()),
            deadline: deployment.spec.progress_deadline_seconds.as_i64().unwrap_or_default(),
            selector: selector.map(|selector| selector.to_string()).unwrap_or_default(),
        }
    }

    pub(super) fn scale(&self) -> Scale {
        Scale {
            replicas: self.replicas,
            stopped_at: self.stopped_at,
            is_rolled_out: self.health == Health::Healthy && self.replicas > 0,
        }
    }

    /// A step younger than the deadline cannot have passed it. With the `Recreate` strategy, the failure of the bundle
    /// before stays in the status until its pods are gone. Kubernetes counts from a whole second, so up to one early.
    pub(super) fn health(&self, step_age: Option<SignedDuration>) -> Health {
        match &self.health {
            Health::Failed(_) if step_age.is_some_and(|age| age.as_secs() + 1 < self.deadline) => {
                Health::Unhealthy(ROLLING_OUT.to_owned())
            }
            health => health.clone(),
        }
    }
}

/// The messages hold no counts, so that a rollout does not rewrite the status for each pod.
fn judge(SlimObject { metadata, spec, status }: &SlimObject) -> Health {
    let count = |field: &str| status.get(field).and_then(Value::as_i64).unwrap_or_default();
    let wanted = spec.replicas.as_i64().unwrap_or(1);
    let observed = count("observedGeneration") >= metadata.generation.unwrap_or_default();
    // An old replica would count as available, and so hide a new one that crashes.
    let replaced = count("updatedReplicas") >= wanted && count("replicas") == count("updatedReplicas");
    if observed && replaced && count("availableReplicas") >= wanted && metadata.deletion_timestamp.is_none() {
        return Health::Healthy;
    }
    let conditions = || object::items(status, "/conditions").iter().filter(|_| observed);
    let no_pods = conditions().find(|condition| object::text(condition, "/type") == "ReplicaFailure");
    let detail = no_pods.map(|failure| format!(": {}", object::text(failure, "/message"))).unwrap_or_default();
    if conditions().any(|condition| object::text(condition, "/reason") == "ProgressDeadlineExceeded") {
        Health::Failed(format!("has passed its progress deadline{detail}"))
    } else {
        Health::Unhealthy(format!("{ROLLING_OUT}{detail}"))
    }
}

/// Why a pod is not ready, in its own words; `None` if it is ready or on its way out.
pub(super) fn pod_reason(pod: &Value) -> Option<String> {
    let condition =
        |name: &str| object::items(pod, "/status/conditions").iter().find(|c| object::text(c, "/type") == name);
    if object::holds(&pod["status"], "Ready") || pod.pointer("/metadata/deletionTimestamp").is_some() {
        return None;
    }
    let said = |state: &Value| -> Option<String> {
        let words: Vec<&str> = [object::text(state, "/reason"), object::text(state, "/message")].into();
        Some(words.into_iter().filter(|word| !word.is_empty()).collect::<Vec<&str>>().join(": "))
            .filter(|said| !said.is_empty())
    };
    let containers =
        ["/status/initContainerStatuses", "/status/containerStatuses"].map(|list| object::items(pod, list));
    let container = containers.into_iter().flatten().filter(|status| status["ready"] != true).find_map(|status| {
        let state = status.pointer("/state/waiting").or(status.pointer("/state/terminated")).and_then(said)?;
        let last = object::text(status, "/lastState/terminated/reason");
        let last = if last.is_empty() { String::new() } else { format!(" (last exit: {last})") };
        Some(format!("container {}: {state}{last}", object::text(status, "/name")))
    });
    let unmet = |name: &str| condition(name).filter(|condition| condition["status"] == "False").and_then(said);
    let reason =
        container.or_else(|| said(&pod["status"])).or_else(|| unmet("PodScheduled")).or_else(|| unmet("Ready"))?;
    Some(format!("pod {}: {}", object::text(pod, "/metadata/name"), text::shorten(&reason, 1024)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn health(observed: i64, [replicas, updated, available]: [i64; 3], reason: &str) -> Health {
        let status = json!({
            "observedGeneration": observed, "replicas": replicas, "updatedReplicas": updated,
            "availableReplicas": available, "conditions": [{"type": "Progressing", "reason": reason}],
        });
        judge(
            &serde_json::from_value(json!({"metadata": {"generation": 2}, "spec": {"replicas": 1}, "status": status}))
                .unwrap(),
        )
    }

    #[test]
    fn healthy_means_observed_updated_available_and_no_old_replica() {
        assert_eq!(health(2, [1, 1, 1], ""), Health::Healthy);
        for (observed, counts) in [(1, [1, 1, 1]), (2, [2, 1, 1]), (2, [1, 0, 1]), (2, [1, 1, 0]), (2, [0, 0, 0])] {
            assert!(matches!(health(observed, counts, ""), Health::Unhealthy(_)), "{observed} {counts:?}");
        }
    }

    #[test]
    fn the_deadline_of_an_earlier_generation_does_not_count() {
        assert!(matches!(health(2, [2, 1, 1], "ProgressDeadlineExceeded"), Health::Failed(_)));
        assert!(matches!(health(1, [2, 1, 1], "ProgressDeadlineExceeded"), Health::Unhealthy(_)));
    }

    #[test]
    fn a_step_younger_than_the_deadline_has_not_passed_it() {
        let status = json!({"conditions": [{"reason": "ProgressDeadlineExceeded"}]});
        let deployment = json!({"metadata": {}, "spec": {"progressDeadlineSeconds": 600}, "status": status});
        let workload = Workload::of(&serde_json::from_value(deployment).unwrap());
        let failed =
            |age: Option<i64>| matches!(workload.health(age.map(SignedDuration::from_secs)), Health::Failed(_));
        assert_eq!([Some(0), Some(598), Some(599), None].map(failed), [false, false, true, true]);
    }

    #[test]
    fn a_pod_gives_its_own_reason() {
        let reason = |status| pod_reason(&json!({"metadata": {"name": "p"}, "status": status}));
        let crashing = json!({
            "name": "db", "state": {"waiting": {"reason": "CrashLoopBackOff"}},
            "lastState": {"terminated": {"reason": "OOMKilled"}},
        });
        let unplaced =
            json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "no node"});
        assert_eq!(
            reason(json!({"containerStatuses": [crashing]})).unwrap(),
            "pod p: container db: CrashLoopBackOff (last exit: OOMKilled)"
        );
        assert_eq!(reason(json!({"conditions": [unplaced]})).unwrap(), "pod p: Unschedulable: no node");
        assert_eq!(reason(json!({"conditions": [{"type": "Ready", "status": "True"}]})), None);
    }
}
