//! The `matchConditions` that keep an admission webhook from locking out its own server, or ratline.
//!
//! A webhook that fails closed refuses everything it covers while its server is down. If that includes pods, the server
//! never starts. Only requests on kinds outside the bundle are exempted; the bundle's own kinds are always checked.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::tidy;
use crate::decide::base::object::{self, CRD};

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

/// Exempts the pods of the Deployment that serves `webhook`, which `labels` select.
pub(super) fn exempt_server(webhook: &mut Value, namespace: &str, deployment: &str, labels: &Value) {
    let labels = labels.as_object().into_iter().flatten().filter_map(|(key, value)| Some((&**key, value.as_str()?)));
    exempt_pods(webhook, "ratline/not-its-own-server", namespace, deployment, labels);
}

/// Exempts the installer's requests and ratline's pods from every admission webhook among `objects`.
pub fn exempt_installer(objects: &mut [Value], installer: &Installer) {
    let own = own_groups(objects);
    for webhook in objects.iter_mut().flat_map(|object| tidy::items_mut(object, "/webhooks")) {
        if groups(webhook).all(|group| own.contains(group)) {
            continue;
        }
        let (users, own) = (json!(installer.users), json!(own));
        let expression = format!("request.resource.group in {own} || !(request.userInfo.username in {users})");
        require(webhook, "ratline/not-the-installer", &expression);
        exempt_pods(webhook, "ratline/not-ratline", &installer.namespace, "ratline", OWN_LABELS.into_iter());
    }
}

/// Whether [`exempt_installer`] has anything to do.
pub fn guards_other_kinds(objects: &[Value]) -> bool {
    let own = own_groups(objects);
    objects.iter().flat_map(|object| object::items(object, "/webhooks")).flat_map(groups).any(|it| !own.contains(it))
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
    if !groups(webhook).any(|group| ["", "apps"].contains(&group)) {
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
