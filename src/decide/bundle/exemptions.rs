//! The `matchConditions` that keep an admission webhook from locking out its own server, or ratline.
//!
//! A webhook that fails closed refuses everything it covers while its server is down. If that includes pods, the server
//! never starts. Only requests on kinds outside the bundle are exempted; the bundle's own kinds are always checked.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::rendering::Rendering;
use super::tidy;
use crate::decide::api;
use crate::decide::base::object::{self, CRD, JOB, ObjectKey, WORKLOADS};

/// The labels of ratline's own pods, as in `config/`.
const OWN_LABELS: [(&str, &str); 1] = [("app.kubernetes.io/name", "ratline")];

/// Who writes an extension's objects.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Installer {
    /// The controller's user name, and that of `spec.serviceAccount`.
    pub users: Vec<String>,
    /// Where the controller's pods run.
    pub namespace: String,
}

/// Exempts the pods of the workload that serves `webhook`, which `labels` select.
pub(super) fn exempt_server(webhook: &mut Value, namespace: &str, deployment: &str, labels: &Value) {
    let labels = labels.as_object().into_iter().flatten().filter_map(|(key, value)| Some((&**key, value.as_str()?)));
    exempt_pods(webhook, "ratline/not-its-own-server", namespace, deployment, labels);
}

/// Exempts from each webhook of a plain bundle that fails closed the pods behind its Service, and ratline's own kinds.
/// One that fails open locks nobody out, and may enforce the cluster's policies, so it stays as it is.
pub(super) fn exempt_plain_servers(objects: &mut BTreeMap<ObjectKey, Value>) {
    let services = objects.iter().filter(|(key, _)| key.kind == "Service");
    let servers: BTreeMap<ObjectKey, (String, Value)> = services
        .filter_map(|(key, service)| Some((key.clone(), server(key, &service["spec"]["selector"], objects)?)))
        .collect();
    let webhooks = objects.values_mut().flat_map(|object| tidy::items_mut(object, "/webhooks"));
    for webhook in webhooks.filter(|webhook| fails_closed(webhook)) {
        let [namespace, name] =
            ["namespace", "name"].map(|it| object::text(&webhook["clientConfig"]["service"], &format!("/{it}")));
        let service = ObjectKey::new("", "Service", namespace, name);
        if let Some((workload, labels)) = servers.get(&service) {
            exempt_server(webhook, &service.namespace, workload, labels);
        }
        if groups(webhook).any(|group| ["*", api::GROUP].contains(&group)) {
            require(webhook, "ratline/not-ratlines-kinds", &format!("request.resource.group != {}", json!(api::GROUP)));
        }
    }
}

/// The name of a workload whose pods a Service selects, with the labels that it selects them by.
fn server(service: &ObjectKey, selector: &Value, objects: &BTreeMap<ObjectKey, Value>) -> Option<(String, Value)> {
    let is_selected =
        |workload: &Value| object::contains(&workload["spec"]["template"]["metadata"]["labels"], selector);
    let mut workloads = objects.iter().filter(|(key, _)| WORKLOADS.contains(&key.kind.as_str()) && key.kind != JOB);
    let (key, _) = workloads.find(|(key, workload)| key.namespace == service.namespace && is_selected(workload))?;
    (!tidy::is_blank(selector)).then(|| (key.name.clone(), selector.clone()))
}

fn fails_closed(webhook: &Value) -> bool {
    webhook["failurePolicy"] != "Ignore"
}

/// Exempts the installer's requests and ratline's pods from a rendering's admission webhooks.
pub fn exempt_installer(Rendering { objects, is_plain, .. }: &mut Rendering, installer: &Installer) {
    let own = own_groups(objects);
    let webhooks = objects.iter_mut().flat_map(|object| tidy::items_mut(object, "/webhooks"));
    for webhook in webhooks.filter(|webhook| may_lock_out(webhook, &own, *is_plain)) {
        let users = json!(installer.users);
        let own = json!(own);
        let expression = format!("request.resource.group in {own} || !(request.userInfo.username in {users})");
        require(webhook, "ratline/not-the-installer", &expression);
        exempt_pods(webhook, "ratline/not-ratline", &installer.namespace, "ratline", OWN_LABELS.into_iter());
    }
}

/// Whether [`exempt_installer`] has anything to do.
pub fn guards_other_kinds(Rendering { objects, is_plain, .. }: &Rendering) -> bool {
    let own = own_groups(objects);
    objects.iter().flat_map(|object| object::items(object, "/webhooks")).any(|it| may_lock_out(it, &own, *is_plain))
}

fn may_lock_out(webhook: &Value, own_groups: &BTreeSet<String>, is_plain: bool) -> bool {
    groups(webhook).any(|group| !own_groups.contains(group)) && (!is_plain || fails_closed(webhook))
}

fn own_groups(objects: &[Value]) -> BTreeSet<String> {
    let crds = objects.iter().filter(|object| object["kind"] == CRD);
    crds.map(|crd| object::text(crd, "/spec/group").to_owned()).collect()
}

fn groups(webhook: &Value) -> impl Iterator<Item = &str> {
    object::items(webhook, "/rules").iter().flat_map(|rule| object::items(rule, "/apiGroups")).filter_map(Value::as_str)
}

/// A pod starts only if its ReplicaSet, the pod and its binding to a node are all admitted. A binding has no labels.
fn exempt_pods<'a>(
    webhook: &mut Value,
    name: &str,
    namespace: &str,
    deployment: &str,
    labels: impl Iterator<Item = (&'a str, &'a str)>,
) {
    if !groups(webhook).any(|group| ["", "apps", "*"].contains(&group)) {
        return;
    }
    // JSON's strings and lists are also CEL's, so outside text stays a literal.
    let has_label = |(key, value): (&str, &str)| {
        format!(
            " && {key} in o.metadata.labels && o.metadata.labels[{key}] == {value}",
            key = json!(key),
            value = json!(value)
        )
    };
    let expression = format!(
        "!(request.resource.group in ['', 'apps'] && request.resource.resource in ['pods', 'replicasets'] \
         && request.namespace == {namespace} \
         && (has(request.subResource) && request.subResource == 'binding' && request.name.startsWith({prefix}) \
         || [object, oldObject].exists(o, o != null && has(o.metadata) && has(o.metadata.labels){labels})))",
        namespace = json!(namespace),
        prefix = json!(format!("{deployment}-")),
        labels = labels.map(has_label).collect::<String>(),
    );
    require(webhook, name, &expression);
}

/// The webhook is called only where all its conditions hold.
fn require(webhook: &mut Value, name: &str, expression: &str) {
    tidy::edit(webhook, "matchConditions", |all| {
        all.retain(|condition| condition["name"] != name);
        all.push(json!({"name": name, "expression": expression}));
    });
}
