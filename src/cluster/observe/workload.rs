//! What is known of a workload, and what its pods say of their health.

use k8s_openapi::jiff::SignedDuration;
use serde_json::Value;

use super::rollout::{self, OVERDUE, ROLLING_OUT};
use crate::cluster::index::SlimObject;
use crate::decide::api::marks;
use crate::decide::base::version::Version;
use crate::decide::base::{object, text};
use crate::decide::change::Scale;
use crate::decide::fleet::ownership;
use crate::decide::plan::Health;

#[derive(Debug, PartialEq)]
pub struct Workload {
    pub(super) uid: String,
    pub bundle: Option<Version>,
    health: Health,
    pub(super) replicas: i64,
    /// The replicas that it had before a step stopped it.
    stopped_at: Option<i64>,
    /// Its `progressDeadlineSeconds`.
    deadline: i64,
    /// It is not healthy, and Kubernetes does not count towards that deadline.
    pub(super) is_untimed: bool,
    /// Its pods' label selector.
    pub(super) selector: String,
}

impl Workload {
    pub(super) fn of(live: &SlimObject, health: Health) -> Self {
        Self {
            uid: live.metadata.uid.clone().unwrap_or_default(),
            bundle: ownership::annotation(&live.metadata, marks::BUNDLE_VERSION).and_then(|text| text.parse().ok()),
            is_untimed: health != Health::Healthy && rollout::is_untimed(live),
            health,
            replicas: live.spec.replicas.as_i64().unwrap_or(1),
            stopped_at: ownership::annotation(&live.metadata, marks::STOPPED).and_then(|text| text.parse().ok()),
            deadline: live.spec.progress_deadline_seconds.as_i64().unwrap_or_default(),
            selector: object::selector(&live.spec.selector).unwrap_or_default(),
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

    /// The failure of a Deployment that [`is_untimed`](Self::is_untimed), once it has been so for its deadline.
    pub(super) fn overdue(&self, untimed_for: SignedDuration) -> Option<Health> {
        (untimed_for.as_secs() >= self.deadline).then(|| Health::Failed(OVERDUE.to_owned()))
    }
}

/// Why a pod is not ready, in its own words; `None` if it is ready or on its way out.
pub(super) fn pod_reason(pod: &Value) -> Option<String> {
    let condition =
        |name: &str| object::items(pod, "/status/conditions").iter().find(|c| object::text(c, "/type") == name);
    if object::holds(&pod["status"], "Ready") || pod.pointer("/metadata/deletionTimestamp").is_some() {
        return None;
    }
    let explanation = |state: &Value| -> Option<String> {
        let words: Vec<&str> = [object::text(state, "/reason"), object::text(state, "/message")].into();
        Some(words.into_iter().filter(|word| !word.is_empty()).collect::<Vec<&str>>().join(": "))
            .filter(|explanation| !explanation.is_empty())
    };
    let container = object::container_statuses(pod).filter(|status| status["ready"] != true).find_map(|status| {
        let state = status.pointer("/state/waiting").or(status.pointer("/state/terminated")).and_then(explanation)?;
        let last = object::text(status, "/lastState/terminated/reason");
        let last = if last.is_empty() { String::new() } else { format!(" (last exit: {last})") };
        Some(format!("container {}: {state}{last}", object::text(status, "/name")))
    });
    let unmet = |name: &str| condition(name).filter(|condition| condition["status"] == "False").and_then(explanation);
    let reason = container
        .or_else(|| explanation(&pod["status"]))
        .or_else(|| unmet("PodScheduled"))
        .or_else(|| unmet("Ready"))?;
    Some(format!("pod {}: {}", object::text(pod, "/metadata/name"), text::shorten(&reason, 1024)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_step_younger_than_the_deadline_has_not_passed_it() {
        let status = json!({"conditions": [{"reason": "ProgressDeadlineExceeded"}]});
        let deployment = json!({"metadata": {}, "spec": {"progressDeadlineSeconds": 600}, "status": status});
        let live = serde_json::from_value(deployment).unwrap();
        let workload = Workload::of(&live, rollout::of_deployment(&live));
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
