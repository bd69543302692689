//! Whether a workload has rolled out, by its status.
//!
//! The messages hold no counts, so that a rollout does not rewrite the extension's status for each pod.

use serde_json::Value;

use crate::cluster::index::SlimObject;
use crate::decide::base::object;
use crate::decide::plan::Health;

pub(super) const ROLLING_OUT: &str = "is not yet updated and available";
pub(super) const OVERDUE: &str = "has passed its progress deadline";

fn count(live: &SlimObject, field: &str) -> i64 {
    live.status[field].as_i64().unwrap_or_default()
}

/// Whether the status is about the present spec.
fn is_observed(live: &SlimObject) -> bool {
    count(live, "observedGeneration") >= live.metadata.generation.unwrap_or_default()
}

fn healthy_if(live: &SlimObject, is_rolled_out: bool) -> Health {
    match is_rolled_out && is_observed(live) && live.metadata.deletion_timestamp.is_none() {
        true => Health::Healthy,
        false => Health::Unhealthy(ROLLING_OUT.to_owned()),
    }
}

pub(super) fn of_deployment(live: &SlimObject) -> Health {
    let wanted = live.spec.replicas.as_i64().unwrap_or(1);
    let updated = count(live, "updatedReplicas");
    // An old replica would count as available, and so hide a new one that crashes.
    let is_replaced = updated >= wanted && count(live, "replicas") == updated;
    let health = healthy_if(live, is_replaced && count(live, "availableReplicas") >= wanted);
    if health == Health::Healthy || !is_observed(live) {
        return health;
    }
    let conditions = || object::items(&live.status, "/conditions").iter();
    let no_pods = conditions().find(|condition| condition["type"] == "ReplicaFailure");
    let detail = no_pods.map(|failure| format!(": {}", object::text(failure, "/message"))).unwrap_or_default();
    if conditions().any(|condition| condition["reason"] == "ProgressDeadlineExceeded") {
        Health::Failed(format!("{OVERDUE}{detail}"))
    } else {
        Health::Unhealthy(format!("{ROLLING_OUT}{detail}"))
    }
}

/// Whether Kubernetes takes a Deployment's last rollout for complete, and so holds it to no deadline. It may go on doing
/// so when the pods stay the same, or when the template is one that it has had before, as in a second try of a hop.
pub(super) fn is_untimed(live: &SlimObject) -> bool {
    let mut conditions = object::items(&live.status, "/conditions").iter();
    is_observed(live) && conditions.any(|condition| condition["reason"] == "NewReplicaSetAvailable")
}

/// Under `OnDelete`, Kubernetes replaces no pod, so none is expected to be new.
fn replaces_pods(live: &SlimObject) -> bool {
    live.spec.update_strategy["type"] != "OnDelete"
}

pub(super) fn of_stateful_set(live: &SlimObject) -> Health {
    let wanted = live.spec.replicas.as_i64().unwrap_or(1);
    let held_back = live.spec.update_strategy["rollingUpdate"]["partition"].as_i64().unwrap_or_default();
    let is_replaced = !replaces_pods(live) || count(live, "updatedReplicas") >= wanted.saturating_sub(held_back);
    healthy_if(live, is_replaced && count(live, "availableReplicas") >= wanted)
}

/// Some node is always down in a large cluster, so as many pods may be as its `maxUnavailable` allows, but never all.
pub(super) fn of_daemon_set(live: &SlimObject) -> Health {
    let wanted = count(live, "desiredNumberScheduled");
    let allowed = match &live.spec.update_strategy["rollingUpdate"]["maxUnavailable"] {
        Value::String(share) => {
            share.trim_end_matches('%').parse::<i64>().map_or(0, |it| (wanted.saturating_mul(it) + 99) / 100)
        }
        number => number.as_i64().unwrap_or_default(),
    };
    let needed = wanted.saturating_sub(allowed).max(wanted.min(1));
    let is_replaced = !replaces_pods(live) || count(live, "updatedNumberScheduled") >= wanted;
    healthy_if(live, is_replaced && count(live, "numberAvailable") >= needed)
}

pub(super) fn of_job(live: &SlimObject) -> Health {
    let mut conditions = object::items(&live.status, "/conditions").iter();
    match conditions.find(|condition| condition["type"] == "Failed" && condition["status"] == "True") {
        Some(failure) => {
            Health::Failed(format!("has failed ({}); delete it to run it again", object::text(failure, "/message")))
        }
        None if object::holds(&live.status, "Complete") => Health::Healthy,
        None => Health::Unhealthy("is not yet complete".to_owned()),
    }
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
        of_deployment(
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

    fn is_healthy(judge: fn(&SlimObject) -> Health, spec: Value, status: Value) -> bool {
        judge(&serde_json::from_value(json!({"metadata": {}, "spec": spec, "status": status})).unwrap())
            == Health::Healthy
    }

    #[test]
    fn a_daemon_set_may_lack_as_many_pods_as_it_allows_but_never_all() {
        for (allowed, [wanted, updated, available], expected) in [
            (json!(1), [3, 3, 2], true),
            (json!(1), [3, 3, 1], false),
            (json!(1), [3, 2, 3], false),
            (json!(1), [1, 1, 0], false),
            (json!(1), [0, 0, 0], true),
            (json!("25%"), [10, 10, 7], true),
            (json!("25%"), [10, 10, 6], false),
        ] {
            let spec = json!({"updateStrategy": {"rollingUpdate": {"maxUnavailable": allowed}}});
            let status = json!({"desiredNumberScheduled": wanted, "updatedNumberScheduled": updated, "numberAvailable": available});
            assert_eq!(is_healthy(of_daemon_set, spec, status), expected, "{allowed} {wanted} {updated} {available}");
        }
    }

    #[test]
    fn a_stateful_set_needs_new_pods_only_where_kubernetes_replaces_them() {
        for (strategy, expected) in [
            (json!({}), false),
            (json!({"type": "OnDelete"}), true),
            (json!({"rollingUpdate": {"partition": 2}}), true),
        ] {
            let spec = json!({"replicas": 3, "updateStrategy": strategy});
            assert_eq!(
                is_healthy(of_stateful_set, spec, json!({"availableReplicas": 3, "updatedReplicas": 1})),
                expected
            );
        }
    }
}
