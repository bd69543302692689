//! The subjects of a bundle's own bindings, which often name the namespace that its publisher happened to use.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::csv::Csv;
use super::tidy;
use crate::decide::base::object::{self, ObjectKey};

const ACCOUNT_AS_USER: &str = "system:serviceaccount:";
const NAMESPACE_AS_GROUP: &str = "system:serviceaccounts:";

/// The namespace and the account that a subject names. A group stands for all accounts of a namespace.
fn account(subject: &Value) -> Option<(&str, Option<&str>)> {
    let name = object::text(subject, "/name");
    match object::text(subject, "/kind") {
        "ServiceAccount" => Some((object::text(subject, "/namespace"), Some(name))),
        "User" => name.strip_prefix(ACCOUNT_AS_USER)?.split_once(':').map(|(namespace, name)| (namespace, Some(name))),
        "Group" => Some((name.strip_prefix(NAMESPACE_AS_GROUP)?, None)),
        _ => None,
    }
    .filter(|(namespace, _)| !namespace.is_empty())
}

/// Moves each subject that names one of the bundle's own accounts to the install namespace.
pub(super) fn bring_home(csv: &Csv, manifests: &mut BTreeMap<ObjectKey, Value>, namespace: &str) {
    let shipped = manifests.keys().filter(|key| key.kind == "ServiceAccount").map(|key| key.name.as_str());
    // `default` is in every namespace, so it is the bundle's own only if the bundle gives it rights.
    let running = csv.pod_accounts().into_iter().filter(|name| *name != "default");
    let own: BTreeSet<String> = shipped.chain(running).chain(csv.accounts()).map(str::to_owned).collect();
    for subject in manifests.values_mut().flat_map(|binding| tidy::items_mut(binding, "/subjects")) {
        let Some(name) = account(subject).and_then(|(_, name)| own.get(name?)) else { continue };
        if subject["kind"] == "User" {
            object::set(subject, &["name"], format!("{ACCOUNT_AS_USER}{namespace}:{name}"));
        } else {
            object::set(subject, &["namespace"], namespace);
        }
    }
}

/// A sentence for each right that a binding among `objects` gives to accounts outside the install namespace.
pub fn strangers<'a>(objects: impl IntoIterator<Item = &'a Value>, namespace: &str) -> Vec<String> {
    let mut found: Vec<String> = Vec::new();
    for binding in objects {
        let accounts = object::items(binding, "/subjects").iter().filter_map(account);
        for (place, name) in accounts.filter(|(place, _)| *place != namespace) {
            let role = format!("{} {}", object::text(binding, "/roleRef/kind"), object::text(binding, "/roleRef/name"));
            let who = name.map_or("every ServiceAccount".to_owned(), |name| format!("ServiceAccount {name}"));
            found.push(format!("{} grants {role} to {who} in namespace {place}", ObjectKey::of(binding)));
        }
    }
    found
}
