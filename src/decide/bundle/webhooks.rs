//! Admission and conversion webhooks, and the Service in front of each Deployment that serves some.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::csv::{Csv, Deployment};
use super::exemptions::exempt_server;
use super::fault::{Defect, Faults};
use super::manifests::Manifests;
use super::placement::Placement;
use super::webhook_definition::Type;
use super::webhook_service::WebhookService;
use super::{names, tidy};
use crate::decide::base::names::is_subdomain;
use crate::decide::base::object::{self, ObjectKey};

/// Annotations that ask cert-manager or OpenShift to write an object's `caBundle`, which ratline writes itself.
pub const CA_INJECTORS: [&str; 4] = [
    "cert-manager.io/inject-ca-from",
    "cert-manager.io/inject-ca-from-secret",
    "cert-manager.io/inject-apiserver-ca",
    "service.beta.openshift.io/inject-cabundle",
];

pub(super) fn check(csv: &Csv, manifests: &Manifests, faults: &mut Faults) {
    let mut report = |defect: Defect| faults.add(&csv.file, defect);
    let deployments: BTreeSet<&str> = csv.deployments.iter().map(|deployment| deployment.name.as_str()).collect();
    let owned = csv.owned_names();
    let mut seen: BTreeSet<(Type, &str)> = BTreeSet::new();
    let mut converted: BTreeSet<&str> = BTreeSet::new();
    let mut services: BTreeMap<String, &str> = BTreeMap::new();
    let mut targets: BTreeMap<(&str, u16), Value> = BTreeMap::new();
    for definition in &csv.webhooks {
        let webhook = || definition.generate_name.clone();
        let deployment = definition.deployment_name.as_str();
        if !is_subdomain(definition.name()) {
            report(Defect::InvalidName { what: "webhook", name: webhook() });
        } else if !seen.insert((definition.r#type, definition.name())) {
            report(Defect::DuplicateInCsv { what: "webhook", name: webhook() });
        }
        if !deployments.contains(deployment) {
            report(Defect::WebhookDeployment { webhook: webhook(), deployment: deployment.to_owned() });
        }
        if services.insert(names::service(deployment), deployment).is_some_and(|other| other != deployment) {
            report(Defect::DuplicateInCsv { what: "webhook Service", name: names::service(deployment) });
        }
        let (port, target) = (definition.port(), definition.target_port());
        if *targets.entry((deployment, port)).or_insert(target.clone()) != target {
            report(Defect::WebhookPort { webhook: webhook(), port });
        }
        if definition.r#type != Type::Conversion {
            for what in definition.forbidden() {
                report(Defect::WebhookRule { webhook: webhook(), what });
            }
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
            report(Defect::Conversion { webhook: webhook(), crd: crd.clone(), why });
        }
    }
}

/// Adds the configurations and Services to `objects`, and points the CRDs there at their conversion webhooks.
pub(super) fn render(
    csv: &Csv,
    placement: Placement<'_>,
    objects: &mut BTreeMap<ObjectKey, Value>,
) -> Vec<WebhookService> {
    let mut ports: BTreeMap<&str, BTreeMap<u16, Value>> = BTreeMap::new();
    for webhook in &csv.webhooks {
        ports.entry(&webhook.deployment_name).or_default().insert(webhook.port(), webhook.target_port());
        if let Some(configuration) = webhook.configuration(placement) {
            objects.insert(ObjectKey::of(&configuration), configuration);
        }
        for name in webhook.converted_crds() {
            if let Some(crd) = objects.get_mut(&ObjectKey::crd(name)) {
                object::set(crd, &["spec", "conversion"], webhook.conversion(placement.namespace));
            }
        }
    }
    let serving = csv.deployments.iter().filter_map(|spec| Some((spec, ports.remove(spec.name.as_str())?)));
    let services: Vec<WebhookService> = serving
        .map(|(deployment, ports)| {
            let service = names::service(&deployment.name);
            let secret = names::certificate(&service);
            // A manifest of that name is a placeholder for the certificate that the controller puts there.
            objects.remove(&ObjectKey::new("", "Secret", placement.namespace, &secret));
            let object = objects.entry(ObjectKey::new("", "Service", placement.namespace, &service)).or_insert(
                json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": service, "namespace": placement.namespace}}),
            );
            route(object, deployment, ports);
            WebhookService { service, secret, deployment: deployment.name.clone() }
        })
        .collect();
    bring_conversion_home(&services, placement.namespace, objects);
    services
}

/// A CRD's manifest may send conversion to one of the bundle's Services, in the namespace that its publisher used.
fn bring_conversion_home(served: &[WebhookService], namespace: &str, objects: &mut BTreeMap<ObjectKey, Value>) {
    let own: BTreeSet<String> =
        objects.keys().filter(|key| key.kind == "Service").map(|key| key.name.clone()).collect();
    for crd in objects.values_mut() {
        let Some(service) = crd.pointer_mut("/spec/conversion/webhook/clientConfig/service") else { continue };
        let name = object::text(service, "/name").to_owned();
        if own.contains(&name) {
            object::set(service, &["namespace"], namespace);
        }
        if served.iter().any(|served| served.service == name) {
            CA_INJECTORS.iter().for_each(|annotation| object::remove(crd, "/metadata/annotations", annotation));
        }
    }
}

/// Exempts from each admission webhook the pods that serve it.
pub(super) fn exempt_servers(services: &[WebhookService], namespace: &str, objects: &mut BTreeMap<ObjectKey, Value>) {
    for service in services {
        let server = objects.get(&service.deployment_in(namespace));
        let labels = server.and_then(|server| pod_labels(&server["spec"])).cloned().unwrap_or_default();
        let webhooks = objects.values_mut().flat_map(|object| tidy::items_mut(object, "/webhooks"));
        for webhook in webhooks.filter(|webhook| webhook["clientConfig"]["service"]["name"] == *service.service) {
            exempt_server(webhook, namespace, &service.deployment, &labels);
        }
    }
}

/// Makes a Service lead to a Deployment's webhooks. If it came with the bundle, it keeps its other ports and its names.
fn route(service: &mut Value, deployment: &Deployment, mut targets: BTreeMap<u16, Value>) {
    let mut ports = object::items(service, "/spec/ports").to_vec();
    for port in &mut ports {
        let number: Option<u16> = port["port"].as_u64().and_then(|number| number.try_into().ok());
        let tcp = matches!(object::text(port, "/protocol"), "" | "TCP");
        if tcp && let Some(target) = number.and_then(|number| targets.remove(&number)) {
            object::set(port, &["targetPort"], target);
        }
    }
    ports.extend(targets.into_iter().map(|(port, target)| json!({"port": port, "targetPort": target})));
    for port in ports.iter_mut().filter(|port| object::text(port, "/name").is_empty()) {
        let name = port["port"].to_string();
        object::set(port, &["name"], name);
    }
    object::set(service, &["spec", "ports"], ports);
    if let Some(selector) = pod_labels(&deployment.spec) {
        object::set(service, &["spec", "selector"], selector.clone());
    }
}

/// Labels that select a Deployment's pods. If its selector has only expressions, the pods' own labels meet those.
fn pod_labels(spec: &Value) -> Option<&Value> {
    let labels = ["/selector/matchLabels", "/template/metadata/labels"].map(|labels| spec.pointer(labels));
    labels.into_iter().flatten().find(|labels| !tidy::is_blank(labels))
}
