//! The subjects of a bundle's own bindings, which often name the namespace that its publisher happened to use.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::tidy;
use crate::decide::api::RbacSubject;
use crate::decide::base::object::{self, ObjectKey};

const ACCOUNT_AS_USER: &str = "system:serviceaccount:";

/// The subject in one spelling: an account as a ServiceAccount, even where it is written as a User, and any other
/// with no namespace.
pub fn canonical(subject: &RbacSubject) -> RbacSubject {
    let as_account = subject.name.strip_prefix(ACCOUNT_AS_USER).and_then(|rest| rest.split_once(':'));
    match (subject.kind.as_str(), as_account) {
        ("ServiceAccount", _) => subject.clone(),
        ("User", Some((namespace, name))) => RbacSubject {
            kind: "ServiceAccount".to_owned(),
            name: name.to_owned(),
            namespace: Some(namespace.to_owned()),
        },
        _ => RbacSubject { namespace: None, ..subject.clone() },
    }
}

/// One entry of a binding's `subjects`. An account with no namespace is one of the binding's own.
pub(super) fn read(subject: &Value, binding_namespace: &str) -> RbacSubject {
    let [kind, name, namespace] = ["/kind", "/name", "/namespace"].map(|field| object::text(subject, field).to_owned());
    let namespace = if namespace.is_empty() { binding_namespace.to_owned() } else { namespace };
    canonical(&RbacSubject { kind, name, namespace: Some(namespace) })
}

/// All whom a binding names.
pub fn subjects_of(binding: &Value) -> impl Iterator<Item = RbacSubject> {
    object::items(binding, "/subjects")
        .iter()
        .map(|subject| read(subject, object::text(binding, "/metadata/namespace")))
}

/// The API server refuses a ClusterRoleBinding's account that has no namespace. The install namespace is what is meant.
pub(super) fn complete(binding: &mut Value, namespace: &str) {
    for subject in tidy::items_mut(binding, "/subjects") {
        if subject["kind"] == "ServiceAccount" && object::text(subject, "/namespace").is_empty() {
            object::set(subject, &["namespace"], namespace);
        }
    }
}

/// Moves each subject that names one of the bundle's `own` accounts to the install namespace.
pub(super) fn bring_home(own: &BTreeSet<String>, manifests: &mut BTreeMap<ObjectKey, Value>, namespace: &str) {
    for subject in manifests.values_mut().flat_map(|binding| tidy::items_mut(binding, "/subjects")) {
        let RbacSubject { name, namespace: written, .. } = read(subject, "");
        if written.is_none_or(|written| written.is_empty()) || !own.contains(&name) {
            continue;
        }
        if subject["kind"] == "User" {
            object::set(subject, &["name"], format!("{ACCOUNT_AS_USER}{namespace}:{name}"));
        } else {
            object::set(subject, &["namespace"], namespace);
        }
    }
}
