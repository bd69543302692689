//! The operator's accounts and rights, and the roles that let a namespace's users use its APIs.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::csv::Csv;
use super::kinds::RBAC;
use super::placement::{Placement, watched};
use crate::decide::base::object;

pub(super) const MAX_RIGHTS: usize = 250_000;

pub(super) fn accounts(csv: &Csv, namespace: &str) -> impl Iterator<Item = Value> {
    csv.accounts().into_iter().filter(|name| *name != "default").map(
        move |name| json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name, "namespace": namespace}}),
    )
}

pub(super) fn grants(csv: &Csv, Placement { namespace, watch }: Placement<'_>) -> Vec<Value> {
    let cluster_wide = csv.cluster_permissions.iter().map(|permission| permission.grant(&csv.name, namespace, ""));
    // Whatever it watches, an operator keeps its Lease and its own configuration in its own namespace.
    let places: BTreeSet<&str> = watched(watch).chain([namespace]).collect();
    let namespaced = csv.permissions.iter().flat_map(|permission| match watch {
        "" => vec![permission.promoted().grant(&csv.name, namespace, "")],
        _ => places.iter().map(|place| permission.grant(&csv.name, namespace, place)).collect(),
    });
    cluster_wide.chain(namespaced).flatten().collect()
}

/// OLM v0's roles for each owned API, which Kubernetes adds to the built-in `admin`, `edit` and `view`.
pub(super) fn user_roles(csv: &Csv) -> impl Iterator<Item = Value> {
    csv.owned.iter().flat_map(|crd| {
        let (plural, group) = crd.plural_and_group();
        let on_objects = |verbs: &[&str]| json!({"apiGroups": [group], "resources": [plural], "verbs": verbs});
        let on_definition = json!({
            "apiGroups": ["apiextensions.k8s.io"],
            "resources": ["customresourcedefinitions"],
            "resourceNames": [crd.name],
            "verbs": ["get"],
        });
        [
            ("admin", "admin", on_objects(&["*"])),
            ("edit", "edit", on_objects(&["create", "update", "patch", "delete"])),
            ("view", "view", on_objects(&["get", "list", "watch"])),
            ("crdview", "view", on_definition),
        ]
        .map(|(suffix, built_in, rule)| {
            json!({
                "apiVersion": RBAC,
                "kind": "ClusterRole",
                "metadata": {
                    "name": format!("{}-{}-{suffix}", crd.name, crd.version),
                    "labels": {format!("rbac.authorization.k8s.io/aggregate-to-{built_in}"): "true"},
                },
                "rules": [rule],
            })
        })
    })
}

/// How many single rights a role's rules stand for. The checks of an account's permissions hold each one in memory.
pub(super) fn count_rights(role: &Value) -> usize {
    let lists = ["/apiGroups", "/resources", "/resourceNames", "/nonResourceURLs", "/verbs"];
    let count = |rule: &Value| {
        lists.map(|list| object::items(rule, list).len().max(1)).into_iter().fold(1, usize::saturating_mul)
    };
    object::items(role, "/rules").iter().map(count).fold(0, usize::saturating_add)
}
