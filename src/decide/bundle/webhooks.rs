//! Admission and conversion webhooks, and the Service in front of each Deployment that serves some.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::{Value, json};

use super::csv::{Csv, Deployment};
use super::fault::{Faults, Problem};
use super::kinds::ADMISSION;
use super::manifests::Manifests;
use super::{Target, WebhookService, names, tidy};
use crate::object::{self, ObjectKey};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
enum Type {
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
    r#type: Type,
    #[serde(default)]
    generate_name: String,
    #[serde(default)]
    deployment_name: String,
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
    fn name(&self) -> &str {
        self.generate_name.strip_suffix('-').unwrap_or(&self.generate_name)
    }

    /// The Service's port, despite the field's name.
    fn port(&self) -> u16 {
        if self.container_port == 0 { 443 } else { self.container_port }
    }

    fn target_port(&self) -> Value {
        self.target_port.clone().filter(|port| *port != 0 && port != "").unwrap_or(self.port().into())
    }

    pub(super) fn converted_crds(&self) -> impl Iterator<Item = &String> {
        self.conversion_crds.iter().filter(|_| self.r#type == Type::Conversion)
    }

    fn client_config(&self, namespace: &str, default_path: Option<&str>) -> Value {
        let path = self.webhook_path.as_deref().or(default_path);
        let name = names::service(&self.deployment_name);
        json!({"service": {"name": name, "namespace": namespace, "path": path, "port": self.port()}})
    }

    fn configuration(&self, Target { namespace, watch }: Target<'_>) -> Option<Value> {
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
            let watched = json!([{"key": "kubernetes.io/metadata.name", "operator": "In", "values": [watch]}]);
            object::set(&mut webhook, &["namespaceSelector", "matchExpressions"], watched);
        }
        tidy::nulls(&mut webhook);
        tidy::empty_lists(&mut webhook);
        Some(json!({"apiVersion": ADMISSION, "kind": kind, "metadata": {"name": self.name()}, "webhooks": [webhook]}))
    }

    fn conversion(&self, namespace: &str) -> Value {
        json!({"strategy": "Webhook", "webhook": {
            "clientConfig": self.client_config(namespace, Some("/")),
            "conversionReviewVersions": object::items(&self.rest, "/admissionReviewVersions"),
        }})
    }

    /// What its rules cover that would let a broken webhook block the very requests that remove it.
    fn forbidden(&self) -> BTreeSet<String> {
        let mut found: BTreeSet<String> = BTreeSet::new();
        for rule in object::items(&self.rest, "/rules") {
            let listed = |list: &str| object::items(rule, list).iter().filter_map(Value::as_str);
            let groups = listed("/apiGroups").filter(|group| ["*", "olm.operatorframework.io"].contains(group));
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
}

pub(super) fn check(csv: &Csv, manifests: &Manifests, faults: &mut Faults) {
    let mut report = |problem: Problem| faults.add(&csv.file, problem);
    let deployments: BTreeSet<&str> = csv.deployments.iter().map(|deployment| deployment.name.as_str()).collect();
    let owned = csv.owned_names();
    let mut seen: BTreeSet<(Type, &str)> = BTreeSet::new();
    let mut converted: BTreeSet<&str> = BTreeSet::new();
    let mut services: BTreeMap<String, &str> = BTreeMap::new();
    let mut targets: BTreeMap<(&str, u16), Value> = BTreeMap::new();
    for definition in &csv.webhooks {
        let (webhook, deployment): (_, &str) = (|| definition.generate_name.clone(), &definition.deployment_name);
        if !names::is_subdomain(definition.name()) {
            report(Problem::InvalidName { what: "webhook", name: webhook() });
        } else if !seen.insert((definition.r#type, definition.name())) {
            report(Problem::DuplicateInCsv { what: "webhook", name: webhook() });
        }
        if !deployments.contains(deployment) {
            report(Problem::WebhookDeployment { webhook: webhook(), deployment: deployment.to_owned() });
        }
        if services.insert(names::service(deployment), deployment).is_some_and(|other| other != deployment) {
            report(Problem::DuplicateInCsv { what: "webhook Service", name: names::service(deployment) });
        }
        let (port, target) = (definition.port(), definition.target_port());
        if *targets.entry((deployment, port)).or_insert(target.clone()) != target {
            report(Problem::WebhookPort { webhook: webhook(), port });
        }
        for what in definition.forbidden().into_iter().filter(|_| definition.r#type != Type::Conversion) {
            report(Problem::WebhookRule { webhook: webhook(), what });
        }
        for crd in definition.converted_crds() {
            let why = if !owned.contains(crd.as_str()) {
                "the bundle does not own; list it under spec.customresourcedefinitions.owned"
            } else if !converted.insert(crd) {
                "another webhook converts too; keep one"
            } else if manifests.crd(crd).is_some_and(|crd| crd["spec"]["preserveUnknownFields"] == true) {
                "has spec.preserveUnknownFields; set that to false"
            } else if !csv.modes.all {
                "needs an operator that watches all namespaces; enable the AllNamespaces install mode"
            } else {
                continue;
            };
            report(Problem::Conversion { webhook: webhook(), crd: crd.clone(), why });
        }
    }
}

/// Adds the configurations and Services to `objects`, and points the CRDs there at their conversion webhooks.
pub(super) fn render(csv: &Csv, target: Target<'_>, objects: &mut BTreeMap<ObjectKey, Value>) -> Vec<WebhookService> {
    let mut ports: BTreeMap<&str, BTreeMap<u16, Value>> = BTreeMap::new();
    for webhook in &csv.webhooks {
        ports.entry(&webhook.deployment_name).or_default().insert(webhook.port(), webhook.target_port());
        objects.extend(webhook.configuration(target).map(|object| (ObjectKey::of(&object), object)));
        for name in webhook.converted_crds() {
            if let Some(crd) = objects.get_mut(&ObjectKey::crd(name)) {
                object::set(crd, &["spec", "conversion"], webhook.conversion(target.namespace));
            }
        }
    }
    let serving = csv.deployments.iter().filter_map(|spec| Some((spec, ports.remove(spec.name.as_str())?)));
    serving
        .map(|(deployment, ports)| {
            let service = names::service(&deployment.name);
            let secret = names::certificate(&service);
            // A manifest of that name is a placeholder for the certificate that the controller puts there.
            objects.remove(&ObjectKey::new("", "Secret", target.namespace, &secret));
            let object = objects.entry(ObjectKey::new("", "Service", target.namespace, &service)).or_insert(
                json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": service, "namespace": target.namespace}}),
            );
            route(object, deployment, ports);
            WebhookService { service, secret, deployment: deployment.name.clone() }
        })
        .collect()
}

/// Makes a Service lead to a Deployment's webhooks. If it came with the bundle, it keeps its other ports and its names.
fn route(service: &mut Value, deployment: &Deployment, mut targets: BTreeMap<u16, Value>) {
    let mut ports = object::items(service, "/spec/ports").to_vec();
    for port in &mut ports {
        let number: Option<u16> = port["port"].as_u64().and_then(|number| number.try_into().ok());
        let tcp = matches!(object::text(port, "/protocol"), "" | "TCP");
        if let Some(target) = number.filter(|_| tcp).and_then(|number| targets.remove(&number)) {
            object::set(port, &["targetPort"], target);
        }
    }
    ports.extend(targets.into_iter().map(|(port, target)| json!({"port": port, "targetPort": target})));
    for port in ports.iter_mut().filter(|port| object::text(port, "/name").is_empty()) {
        let name = port["port"].to_string();
        object::set(port, &["name"], name);
    }
    object::set(service, &["spec", "ports"], ports);
    // A Service cannot select by expression, but the pods' own labels meet any selector that the Deployment has.
    let labels = ["/selector/matchLabels", "/template/metadata/labels"].map(|labels| deployment.spec.pointer(labels));
    if let Some(selector) = labels.into_iter().flatten().find(|labels| !tidy::is_blank(labels)) {
        object::set(service, &["spec", "selector"], selector.clone());
    }
}
