//! Whose an existing object is.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ManagedFieldsEntry, ObjectMeta, OwnerReference};
use serde_json::{Value, json};

use crate::decide::api::marks;
use crate::decide::base::object::{self, CRD, ObjectKey};
use crate::decide::base::text;
use crate::decide::check::{Problem, Topic};

#[derive(Clone, Copy)]
pub struct Owner<'a> {
    pub extension: &'a str,
    pub package: &'a str,
}

#[derive(Debug, PartialEq)]
pub enum Ownership {
    Ours,
    /// It was kept for this package when an extension let go of it.
    Adoptable,
    Foreign(Holder),
}

/// Who holds an object that is someone else's, as far as the object tells.
#[derive(Clone, Debug, PartialEq)]
pub enum Holder {
    Extension(String),
    /// An extension of this name and another package left it when it was deleted with `--cascade=orphan`.
    OrphanOf(String),
    /// An uninstall kept it for the data of this package.
    KeptFor(String),
    Helm {
        release: String,
        namespace: String,
    },
    OlmV0,
    /// Its first ownerReference.
    Object {
        kind: String,
        name: String,
    },
    /// What its label `app.kubernetes.io/managed-by` says.
    Tool(String),
    FieldManager(String),
    Unknown,
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Extension(name) => write!(f, "ClusterExtension {name}"),
            Self::OrphanOf(name) => write!(f, "another package, which a ClusterExtension {name} left as an orphan"),
            Self::KeptFor(package) => write!(f, "package {package}, for whose data it was kept"),
            Self::Helm { release, namespace } => write!(f, "Helm release {release} in namespace '{namespace}'"),
            Self::OlmV0 => f.write_str("OLM v0 (`ratline adopt` hands a Subscription over)"),
            Self::Object { kind, name } => write!(f, "{kind} {name}"),
            Self::Tool(tool) => f.write_str(tool),
            Self::FieldManager(manager) => write!(f, "whoever wrote it as {manager:?}"),
            Self::Unknown => f.write_str("someone else"),
        }
    }
}

#[derive(Debug)]
pub struct Collision {
    pub key: ObjectKey,
    pub holder: Holder,
}

impl fmt::Display for Collision {
    /// The message begins as OLM v1's does.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { key: ObjectKey { kind, name, namespace, .. }, holder } = self;
        let place = if namespace.is_empty() { String::new() } else { format!(" in namespace '{namespace}'") };
        write!(f, "{kind} '{name}' already exists{place} and cannot be managed by ratline: it belongs to {holder}")
    }
}

/// The refusal of a step that these objects are in the way of.
pub fn refusal(collisions: &[Collision]) -> Problem {
    // Uninstalling a CRD's owner may delete the CRD too, so that is not advised either.
    let advice = match collisions.iter().any(|collision| collision.key.kind == CRD) {
        true => ". Keep the CRD: deleting it would delete all its objects",
        false => ": remove it, or uninstall its owner first",
    };
    let topics = collisions.iter().flat_map(|Collision { key, holder }| match holder {
        Holder::Extension(name) => {
            Vec::from_iter(Topic::of_crd(key).into_iter().chain([Topic::Extension(name.clone())]))
        }
        _ => Vec::from_iter(Topic::of_crd(key)),
    });
    Problem::stall(format!("{}. Nothing is taken over{advice}", text::list(collisions, "; ", 10))).waiting_for(topics)
}

pub fn label<'a>(metadata: &'a ObjectMeta, name: &str) -> Option<&'a str> {
    metadata.labels.as_ref()?.get(name).map(String::as_str)
}

pub fn annotation<'a>(metadata: &'a ObjectMeta, name: &str) -> Option<&'a str> {
    metadata.annotations.as_ref()?.get(name).map(String::as_str)
}

/// The extension that the owner labels name.
pub fn extension(metadata: &ObjectMeta) -> Option<&str> {
    if label(metadata, marks::OWNER_KIND)? == "ClusterExtension" { label(metadata, marks::OWNER_NAME) } else { None }
}

pub fn must_be_kept(metadata: &ObjectMeta) -> bool {
    annotation(metadata, "helm.sh/resource-policy") == Some("keep")
}

/// The fields that our last apply still holds.
pub fn applied_fields(metadata: &ObjectMeta) -> Option<&ManagedFieldsEntry> {
    metadata
        .managed_fields
        .iter()
        .flatten()
        .find(|entry| entry.manager.as_deref() == Some(marks::MANAGER) && entry.operation.as_deref() == Some("Apply"))
}

/// The patch that takes `owners` out of an object's ownerReferences, if any is there.
pub fn without_owners(owners: &[ObjectKey], object: &ObjectMeta) -> Option<Value> {
    let names = |reference: &OwnerReference, owner: &ObjectKey| {
        let group = reference.api_version.split_once('/').unwrap_or_default().0;
        (group, &reference.kind, &reference.name) == (&owner.group, &owner.kind, &owner.name)
            && (owner.namespace.is_empty() || object.namespace.as_ref() == Some(&owner.namespace))
    };
    let references = object.owner_references.as_ref()?;
    let others: Vec<&OwnerReference> =
        references.iter().filter(|reference| !owners.iter().any(|owner| names(reference, owner))).collect();
    let patch = json!({"metadata": {"resourceVersion": object.resource_version, "ownerReferences": others}});
    (others.len() < references.len()).then_some(patch)
}

/// Names a Helm release.
#[derive(Clone, Debug)]
pub struct Chart {
    pub namespace: String,
    pub name: String,
}

impl Chart {
    /// Whether a live object is still this release's: it has Helm's marks for it, and no extension's.
    pub fn holds(&self, live: &ObjectMeta) -> bool {
        annotation(live, "meta.helm.sh/release-name") == Some(&self.name)
            && annotation(live, "meta.helm.sh/release-namespace") == Some(&self.namespace)
            && label(live, marks::OWNER_NAME).is_none()
    }
}

impl fmt::Display for Chart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

impl Owner<'_> {
    /// `recorded`: the object is in the extension's inventory. Then it stays ours if someone strips its labels.
    pub fn judge(&self, metadata: &ObjectMeta, recorded: bool) -> Ownership {
        match (extension(metadata), annotation(metadata, marks::KEPT_FOR)) {
            (Some(name), _)
                if label(metadata, marks::ORPHAN_OF).is_some_and(|of| of != object::digest(self.package)) =>
            {
                Ownership::Foreign(Holder::OrphanOf(name.to_owned()))
            }
            (Some(name), _) if name == self.extension => Ownership::Ours,
            (Some(name), _) => Ownership::Foreign(Holder::Extension(name.to_owned())),
            (None, Some(package)) if package == self.package => Ownership::Adoptable,
            (None, Some(package)) => Ownership::Foreign(Holder::KeptFor(package.to_owned())),
            (None, None) if recorded && applied_fields(metadata).is_some() => Ownership::Ours,
            (None, None) => Ownership::Foreign(holder(metadata)),
        }
    }
}

fn holder(metadata: &ObjectMeta) -> Holder {
    let managers = metadata.managed_fields.iter().flatten().filter(|entry| entry.subresource.is_none());
    if let Some(release) = annotation(metadata, "meta.helm.sh/release-name") {
        let namespace = annotation(metadata, "meta.helm.sh/release-namespace").unwrap_or_default();
        Holder::Helm { release: release.to_owned(), namespace: namespace.to_owned() }
    } else if label(metadata, "olm.managed").or(label(metadata, "olm.owner")).is_some() {
        Holder::OlmV0
    } else if let Some(owner) = metadata.owner_references.iter().flatten().next() {
        Holder::Object { kind: owner.kind.clone(), name: owner.name.clone() }
    } else if let Some(tool) = label(metadata, "app.kubernetes.io/managed-by") {
        Holder::Tool(tool.to_owned())
    } else if let Some(manager) = managers.filter_map(|entry| entry.manager.as_deref()).next() {
        Holder::FieldManager(manager.to_owned())
    } else {
        Holder::Unknown
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judge(metadata: Value, recorded: bool) -> Ownership {
        Owner { extension: "db", package: "pg" }.judge(&serde_json::from_value(metadata).unwrap(), recorded)
    }

    #[test]
    fn the_labels_decide_before_any_other_mark() {
        let of = |name| json!({"labels": {marks::OWNER_KIND: "ClusterExtension", marks::OWNER_NAME: name}, "annotations": {marks::KEPT_FOR: "pg"}});
        assert_eq!(judge(of("db"), false), Ownership::Ours);
        assert_eq!(judge(of("other"), true), Ownership::Foreign(Holder::Extension("other".into())));
    }

    #[test]
    fn only_the_same_package_adopts() {
        assert_eq!(judge(json!({"annotations": {marks::KEPT_FOR: "pg"}}), false), Ownership::Adoptable);
        assert!(matches!(judge(json!({"annotations": {marks::KEPT_FOR: "mysql"}}), true), Ownership::Foreign(_)));
    }

    #[test]
    fn stripped_labels_leave_an_object_ours_only_if_we_applied_and_recorded_it() {
        let applied = json!({"managedFields": [{"manager": "ratline", "operation": "Apply"}]});
        assert_eq!(judge(applied.clone(), true), Ownership::Ours);
        assert!(matches!(judge(applied, false), Ownership::Foreign(_)));
        let replaced = json!({"managedFields": [{"manager": "kubectl", "operation": "Update"}]});
        assert_eq!(judge(replaced, true), Ownership::Foreign(Holder::FieldManager("kubectl".into())));
    }
}
