//! OLM v0's OperatorCondition, by which an operator says that it must not be upgraded just now.

use serde_json::{Value, json};

use super::csv::Csv;
use super::kinds::{OPERATOR_CONDITION, RBAC};
use super::{names, tidy};
use crate::decide::base::object::{self, DEPLOYMENT};

const VARIABLE: &str = "OPERATOR_CONDITION_NAME";

/// The condition, and the right of the operator's accounts to write it. It has no `spec`, which is the operator's.
pub(super) fn objects(csv: &Csv, namespace: &str) -> [Value; 3] {
    // OLM v0, if it still runs, keeps a Role with the condition's own name.
    let metadata = json!({"name": names::join(&csv.name, "condition"), "namespace": namespace});
    let rule = json!({
        "apiGroups": ["operators.coreos.com"], "resources": ["operatorconditions"],
        "resourceNames": [csv.name], "verbs": ["get", "update", "patch"],
    });
    let subject = |name: &str| json!({"kind": "ServiceAccount", "name": name, "namespace": namespace});
    [
        json!({
            "apiVersion": "operators.coreos.com/v2", "kind": OPERATOR_CONDITION,
            "metadata": {"name": csv.name, "namespace": namespace},
        }),
        json!({"apiVersion": RBAC, "kind": "Role", "metadata": metadata, "rules": [rule]}),
        json!({
            "apiVersion": RBAC, "kind": "RoleBinding", "metadata": metadata,
            "roleRef": {"apiGroup": object::RBAC, "kind": "Role", "name": metadata["name"]},
            "subjects": csv.pod_accounts().into_iter().map(subject).collect::<Value>(),
        }),
    ]
}

/// Tells every container of the Deployments among `objects` the condition's name.
pub(super) fn announce<'a>(objects: impl Iterator<Item = &'a mut Value>, name: &str) {
    let deployments = objects.filter(|object| object["kind"] == DEPLOYMENT);
    for container in deployments.flat_map(|it| tidy::items_mut(it, "/spec/template/spec/containers")) {
        tidy::edit(container, "env", |env| {
            env.retain(|variable| variable["name"] != VARIABLE);
            env.push(json!({"name": VARIABLE, "value": name}));
        });
    }
}
