//! One entry of a ClusterServiceVersion's `permissions` or `clusterPermissions`, and the role and binding for it.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::kinds::RBAC;
use super::{names, tidy};
use crate::decide::base::object;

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
    pub(super) fn promoted(&self) -> Self {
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
    pub(super) fn grant(&self, csv: &str, namespace: &str, scope: &str) -> [Value; 2] {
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
            "roleRef": {"apiGroup": object::RBAC, "kind": kind, "name": name},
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
