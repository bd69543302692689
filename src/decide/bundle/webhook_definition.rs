//! One entry of a ClusterServiceVersion's `webhookdefinitions`, and the configuration that it stands for.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::{Value, json};

use super::kinds::ADMISSION;
use super::placement::{Placement, watched};
use super::{names, tidy};
use crate::decide::api;
use crate::decide::base::object;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub(super) enum Type {
    #[serde(rename = "ValidatingAdmissionWebhook")]
    Validating,
    #[serde(rename = "MutatingAdmissionWebhook")]
    Mutating,
    #[serde(rename = "ConversionWebhook")]
    Conversion,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Webhook {
    pub(super) r#type: Type,
    #[serde(default)]
    pub(super) generate_name: String,
    #[serde(default)]
    pub(super) deployment_name: String,
    #[serde(default)]
    container_port: u16,
    target_port: Option<Value>,
    webhook_path: Option<String>,
    #[serde(default, rename = "conversionCRDs")]
    conversion_crds: BTreeSet<String>,
    /// The fields that are passed on as they are.
    #[serde(flatten)]
    rest: Value,
}

const PASSED_ON: [&str; 7] = [
    "admissionReviewVersions",
    "failurePolicy",
    "matchPolicy",
    "objectSelector",
    "rules",
    "sideEffects",
    "timeoutSeconds",
];

impl Webhook {
    pub(super) fn name(&self) -> &str {
        self.generate_name.strip_suffix('-').unwrap_or(&self.generate_name)
    }

    /// The Service's port, despite the field's name.
    pub(super) fn port(&self) -> u16 {
        if self.container_port == 0 { 443 } else { self.container_port }
    }

    pub(super) fn target_port(&self) -> Value {
        self.target_port.clone().filter(|port| *port != 0 && port != "").unwrap_or(self.port().into())
    }

    pub(super) fn converted_crds(&self) -> impl Iterator<Item = &String> {
        let converts = self.r#type == Type::Conversion;
        converts.then_some(&self.conversion_crds).into_iter().flatten()
    }

    fn client_config(&self, namespace: &str, default_path: Option<&str>) -> Value {
        let path = self.webhook_path.as_deref().or(default_path);
        let name = names::service(&self.deployment_name);
        json!({"service": {"name": name, "namespace": namespace, "path": path, "port": self.port()}})
    }

    pub(super) fn configuration(&self, Placement { namespace, watch }: Placement<'_>) -> Option<Value> {
        let (kind, own_field) = match self.r#type {
            Type::Validating => ("ValidatingWebhookConfiguration", None),
            Type::Mutating => ("MutatingWebhookConfiguration", Some("reinvocationPolicy")),
            Type::Conversion => return None,
        };
        let mut webhook = json!({"name": self.name(), "clientConfig": self.client_config(namespace, None)});
        for field in PASSED_ON.into_iter().chain(own_field) {
            object::set(&mut webhook, &[field], self.rest[field].clone());
        }
        if !watch.is_empty() {
            let values: Vec<&str> = watched(watch).collect();
            let terms = json!([{"key": "kubernetes.io/metadata.name", "operator": "In", "values": values}]);
            object::set(&mut webhook, &["namespaceSelector", "matchExpressions"], terms);
        }
        tidy::nulls(&mut webhook);
        tidy::empty_lists(&mut webhook);
        Some(json!({"apiVersion": ADMISSION, "kind": kind, "metadata": {"name": self.name()}, "webhooks": [webhook]}))
    }

    pub(super) fn conversion(&self, namespace: &str) -> Value {
        json!({"strategy": "Webhook", "webhook": {
            "clientConfig": self.client_config(namespace, Some("/")),
            "conversionReviewVersions": object::items(&self.rest, "/admissionReviewVersions"),
        }})
    }

    pub(super) fn forbidden(&self) -> BTreeSet<String> {
        forbidden(&self.rest)
    }
}

/// What a webhook's rules cover that would let it, once broken, block the very requests that remove it.
pub(super) fn forbidden(webhook: &Value) -> BTreeSet<String> {
    let mut found: BTreeSet<String> = BTreeSet::new();
    for rule in object::items(webhook, "/rules") {
        let listed = |list: &str| object::items(rule, list).iter().filter_map(Value::as_str);
        let groups = listed("/apiGroups").filter(|group| ["*", api::GROUP].contains(group));
        found.extend(groups.map(|group| format!("API group {group:?}")));
        if listed("/apiGroups").any(|group| group == "admissionregistration.k8s.io") {
            let resources = listed("/resources").filter(|resource| {
                resource.starts_with('*') || resource.to_ascii_lowercase().contains("webhookconfiguration")
            });
            found.extend(resources.map(|resource| format!("{resource:?} in admissionregistration.k8s.io")));
        }
    }
    found
}
