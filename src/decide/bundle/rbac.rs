//! The operator's accounts and rights, and the roles that let a namespace's users use its APIs.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::csv::Csv;
use super::kinds::RBAC;
use super::{Target, names, tidy};
use crate::object;

pub(super) const MAX_RIGHTS: usize = 250_000;

/// Its JSON is hashed into the names of roles, so the order of fields and what is left out must stay as in OLM v1.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Permission {
    service_account_name: String,
    rules: Option<Vec<Rule>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Rule {
    verbs: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    api_groups: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    resources: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    resource_names: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty", rename = "nonResourceURLs")]
    non_resource_urls: Vec<String>,
}

impl Permission {
    pub(super) fn account(&self) -> &str {
        if self.service_account_name.is_empty() { "default" } else { &self.service_account_name }
    }

    /// An operator that watches all namespaces may also see which there are.
    fn promoted(&self) -> Self {
        let mut promoted = self.clone();
        promoted.rules.get_or_insert_default().push(Rule {
            verbs: Some(["get", "list", "watch"].map(String::from).into()),
            api_groups: vec![String::new()],
            resources: vec!["namespaces".to_owned()],
            ..Rule::default()
        });
        promoted
    }

    /// A role and its binding: in the namespace `scope`, or cluster-wide if that is "".
    fn grant(&self, csv: &str, namespace: &str, scope: &str) -> [Value; 2] {
        let name = names::join(&format!("{csv}-{}", self.account()), &names::hash(self));
        let kind = if scope.is_empty() { "ClusterRole" } else { "Role" };
        // A URL lies in no namespace: the API server refuses a Role that names one.
        let rules: Vec<&Rule> =
            self.rules.iter().flatten().filter(|rule| scope.is_empty() || rule.non_resource_urls.is_empty()).collect();
        let role = json!({"apiVersion": RBAC, "kind": kind, "metadata": {"name": name}, "rules": rules});
        let binding = json!({
            "apiVersion": RBAC,
            "kind": format!("{kind}Binding"),
            "metadata": {"name": name},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": name},
            "subjects": [{"kind": "ServiceAccount", "name": self.account(), "namespace": namespace}],
        });
        [role, binding].map(|mut object| {
            if !scope.is_empty() {
                object::set(&mut object, &["metadata", "namespace"], scope);
            }
            tidy::nulls(&mut object);
            tidy::empty_lists(&mut object);
            object
        })
    }
}

pub(super) fn accounts(csv: &Csv, namespace: &str) -> impl Iterator<Item = Value> {
    csv.accounts().into_iter().filter(|name| *name != "default").map(
        move |name| json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name, "namespace": namespace}}),
    )
}

pub(super) fn grants(csv: &Csv, Target { namespace, watch }: Target<'_>) -> Vec<Value> {
    let cluster_wide = csv.cluster_permissions.iter().map(|permission| permission.grant(&csv.name, namespace, ""));
    let where_watched = csv.permissions.iter().map(|permission| match watch {
        "" => permission.promoted().grant(&csv.name, namespace, ""),
        _ => permission.grant(&csv.name, namespace, watch),
    });
    cluster_wide.chain(where_watched).flatten().collect()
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
