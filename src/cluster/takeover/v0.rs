//! What OLM v0 installed for a Subscription, and how to make it let go without harm.
//!
//! Deleting a ClusterServiceVersion is destructive in three ways, each of which is disarmed first: the garbage
//! collector takes what it owns, OLM deletes cluster-scoped objects by their `olm.owner` labels, and OLM switches off
//! the conversion of its CRDs.

use std::collections::{BTreeMap, BTreeSet};

use futures::TryStreamExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::error::Error;
use super::find::find;
use super::helm::OlmBundle;
use super::made::{CSV, owns};
use super::predecessor::Predecessor;
use crate::cluster::{Cluster, Selection};
use crate::decide::api::marks;
use crate::decide::base::object::{self, ObjectKey, RBAC};
use crate::decide::fleet::ownership::label;
use crate::decide::plan::program::veto;
use crate::decide::record::{Inventory, Origin};

const GROUP: &str = "operators.coreos.com";
const ADMISSION: &str = "admissionregistration.k8s.io";
/// Holds a deleted CSV, on which OLM no longer acts, until it is safe to let it go.
const FINALIZER: &str = "ratline/adopt";
/// What OLM v0 makes from a CSV, as opposed to what a bundle brings or an operator creates.
const GENERATED: [(&str, &str); 7] = [
    ("apps", "Deployment"),
    (RBAC, "Role"),
    (RBAC, "RoleBinding"),
    (RBAC, "ClusterRole"),
    (RBAC, "ClusterRoleBinding"),
    (ADMISSION, "MutatingWebhookConfiguration"),
    (ADMISSION, "ValidatingWebhookConfiguration"),
];

pub fn key(kind: &str, namespace: &str, name: &str) -> ObjectKey {
    ObjectKey::new(GROUP, kind, namespace, name)
}

/// A Subscription that can be adopted.
pub struct Install {
    pub subscription: Value,
    pub csv: Value,
    /// Sorted and joined with commas; empty for all namespaces; `None` if the CSV does not say.
    pub watch: Option<String>,
    /// The CSV's CRDs, and what OLM generated from it.
    pub objects: BTreeSet<ObjectKey>,
}

/// A CSV or a Subscription without its bulk.
#[derive(Deserialize)]
struct Outline {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: OutlineSpec,
}

#[derive(Default, Deserialize)]
struct OutlineSpec {
    name: Option<String>,
    replaces: Option<String>,
}

async fn all<T: serde::de::DeserializeOwned>(cluster: &Cluster, kind: &str, namespace: &str) -> Result<Vec<T>, Error> {
    let Some(kind) = cluster.kind(GROUP, kind).await? else { return Ok(Vec::new()) };
    Ok(cluster.list(&kind, Selection { namespace, ..Selection::default() }).try_collect().await?)
}

pub async fn operator_group(cluster: &Cluster, namespace: &str) -> Result<Option<Value>, Error> {
    Ok(all(cluster, "OperatorGroup", namespace).await?.pop())
}

impl Install {
    pub async fn read(cluster: &Cluster, namespace: &str, name: &str) -> Result<Self, Error> {
        let own = key("Subscription", namespace, name);
        let refuse = |why: String| Error::Refused(own.to_string(), why);
        let subscription: Value = cluster.get(&own).await?.ok_or_else(|| refuse("it does not exist".to_owned()))?;
        let installed = match object::text(&subscription, "/status/installedCSV") {
            "" => {
                return Err(refuse(
                    "it has installed nothing; delete it, and apply what `ratline convert` makes of it".to_owned(),
                ));
            }
            csv => key(CSV, namespace, csv),
        };
        let csv: Value =
            cluster.get(&installed).await?.ok_or_else(|| refuse(format!("its {installed} does not exist")))?;
        if !object::items(&csv, "/spec/apiservicedefinitions/owned").is_empty() {
            return Err(refuse(format!("{installed} owns APIServices, which ratline does not install")));
        }
        // OLM lists them in any order, and an empty name among them stands for all.
        let watch = csv["metadata"]["annotations"]["olm.targetNamespaces"].as_str().map(|listed| {
            let names = BTreeSet::from_iter(listed.split(','));
            if names.contains("") { String::new() } else { Vec::from_iter(names).join(",") }
        });
        check_settled(cluster, &installed, csv["spec"]["replaces"].as_str()).await?;
        let is_twin = |other: &Outline| {
            other.spec.name.as_deref() == subscription["spec"]["name"].as_str()
                && ObjectKey::named(GROUP, &own.kind, &other.metadata) != own
        };
        let crds = object::items(&csv, "/spec/customresourcedefinitions/owned");
        if let Some(twin) = all(cluster, &own.kind, "").await?.into_iter().find(is_twin).filter(|_| !crds.is_empty()) {
            let twin = ObjectKey::named(GROUP, &own.kind, &twin.metadata);
            return Err(refuse(format!(
                "{twin} shares its CRDs, so OLM v0 would go on changing them; keep one of the two"
            )));
        }

        let mut objects: BTreeSet<ObjectKey> =
            crds.iter().map(|crd| ObjectKey::crd(object::text(crd, "/name"))).collect();
        objects.extend(generated(cluster, &installed).await?);
        // The Role that lets a webhook's pod read its certificate has an ownerReference but no such labels.
        for kind in [(RBAC, "Role"), (RBAC, "RoleBinding")] {
            let found = find(cluster, kind, namespace, "").await?.into_iter();
            objects.extend(
                found
                    .filter(|(key, metadata)| key.name.ends_with("-cert") && owns(&installed.name, metadata))
                    .map(|(key, _)| key),
            );
        }
        Ok(Self { watch, subscription, csv, objects })
    }

    /// The installed bundle's image, if an InstallPlan still names it.
    pub async fn image(&self, cluster: &Cluster) -> Result<Option<String>, Error> {
        let csv = ObjectKey::of(&self.csv);
        let plans = all(cluster, "InstallPlan", &csv.namespace).await?;
        let mut lookups = plans.iter().flat_map(|plan| object::items(plan, "/status/bundleLookups"));
        Ok(lookups.find(|it| it["identifier"] == *csv.name).map(|lookup| object::text(lookup, "/path").to_owned()))
    }

    pub async fn predecessor(self, cluster: &Cluster) -> Result<Predecessor, Error> {
        let (own, csv) = (ObjectKey::of(&self.subscription), ObjectKey::of(&self.csv));
        let version = object::text(&self.csv, "/spec/version");
        let invalid = |error: semver::Error| {
            Error::Refused(own.to_string(), format!("{csv} has the version {version:?}: {error}"))
        };
        let image = self.image(cluster).await?;
        let installed: Option<OlmBundle> =
            Some(OlmBundle { name: csv.name.clone(), version: version.parse().map_err(invalid)?, image });
        let condition: Option<Value> = cluster.get(&key("OperatorCondition", &csv.namespace, &csv.name)).await?;
        let said = condition.as_ref().map(veto::statements).map(Box::new);
        let origin = Origin::OlmV0 { subscription: own.name, csv: csv.name, said };
        let Self { watch, objects, .. } = self;
        Ok(Predecessor { origin, installed, pending: None, spare_image: None, watch, objects, pods: BTreeMap::new() })
    }
}

async fn generated(cluster: &Cluster, csv: &ObjectKey) -> Result<Vec<ObjectKey>, Error> {
    let labels = format!("olm.owner={},olm.owner.namespace={}", csv.name, csv.namespace);
    let mut keys: Vec<ObjectKey> = Vec::new();
    for kind in GENERATED {
        keys.extend(find(cluster, kind, "", &labels).await?.into_iter().map(|(key, _)| key));
    }
    Ok(keys)
}

/// Fails if OLM is between two versions, of which the CSV is one.
async fn check_settled(cluster: &Cluster, csv: &ObjectKey, replaces: Option<&str>) -> Result<(), Error> {
    let is_neighbour = |other: &Outline| {
        let is_copy = label(&other.metadata, "olm.copiedFrom").is_some();
        !is_copy && (other.spec.replaces.as_ref() == Some(&csv.name) || other.metadata.name.as_deref() == replaces)
    };
    match all(cluster, CSV, &csv.namespace).await?.into_iter().find(is_neighbour) {
        Some(other) => Err(Error::Upgrading(csv.to_string(), other.metadata.name.unwrap_or_default())),
        None => Ok(()),
    }
}

async fn delete(cluster: &Cluster, key: &ObjectKey) -> Result<(), Error> {
    if let Some(live) = cluster.metadata(key).await?.filter(|live| live.deletion_timestamp.is_none()) {
        cluster.delete(key, &live.uid.unwrap_or_default()).await?;
    }
    Ok(())
}

/// Deletes the Subscription, so that OLM begins no upgrade. Fails if one has begun.
pub(super) async fn unsubscribe(
    cluster: &Cluster,
    namespace: &str,
    subscription: &str,
    csv: &str,
) -> Result<(), Error> {
    delete(cluster, &key("Subscription", namespace, subscription)).await?;
    check_settled(cluster, &key(CSV, namespace, csv), None).await
}

/// Deletes the CSV, whose cluster-scoped objects must have lost OLM's labels. Fails until it is gone.
pub(super) async fn retire(cluster: &Cluster, namespace: &str, csv: &str) -> Result<(), Error> {
    let own = key(CSV, namespace, csv);
    // The CSV itself tells the next stage, so an interrupted run resumes where it was.
    while let Some(live) = cluster.get::<Value>(&own).await? {
        let mut finalizers: Vec<&str> =
            object::items(&live, "/metadata/finalizers").iter().filter_map(Value::as_str).collect();
        let (held, deleted) = (finalizers.contains(&FINALIZER), live["metadata"]["deletionTimestamp"].is_string());
        let mut patch = json!({"metadata": {"resourceVersion": live["metadata"]["resourceVersion"]}});
        match (held, deleted) {
            (false, false) => finalizers.push(FINALIZER),
            (true, false) => {
                let options = json!({"propagationPolicy": "Orphan", "preconditions": {"uid": live["metadata"]["uid"]}});
                cluster.delete_with(&own, options).await?;
                continue;
            }
            // OLM cleans up by the last stored CSV, and the write that drops the last finalizer is not stored. So the
            // webhooks are removed in a write of their own.
            (true, true) if !live["spec"]["webhookdefinitions"].is_null() => {
                object::set(&mut patch, &["spec", "webhookdefinitions"], Value::Null);
            }
            (true, true) => finalizers.retain(|name| *name != FINALIZER && *name != "operators.coreos.com/csv-cleanup"),
            (false, true) => return Err(Error::Leaving(own.to_string())),
        }
        object::set(&mut patch, &["metadata", "finalizers"], finalizers);
        cluster.patch::<IgnoredAny>(&own, &patch).await?;
    }
    Ok(())
}

/// Replaces OLM's OperatorCondition with one that says the same. OLM makes the CSV its owner again for as long as that
/// exists, so the garbage collector may have taken it, or be about to. Only OLM's lists `serviceAccounts`.
pub(super) async fn keep_condition(
    cluster: &Cluster,
    key: &ObjectKey,
    extension: &str,
    said: Option<&Value>,
) -> Result<(), Error> {
    let live: Option<Value> = cluster.get(key).await?;
    if live.as_ref().is_some_and(|live| live["spec"]["serviceAccounts"].is_null()) {
        return Ok(());
    }
    let Some(spec) = live.as_ref().map(veto::statements).or(said.cloned()) else { return Ok(()) };
    delete(cluster, key).await?;
    let labels = json!({marks::OWNER_KIND: "ClusterExtension", marks::OWNER_NAME: extension});
    let metadata = json!({"namespace": key.namespace, "name": key.name, "labels": labels});
    let condition = json!({"apiVersion": format!("{GROUP}/v2"), "kind": key.kind, "metadata": metadata, "spec": spec});
    Ok(cluster.create::<IgnoredAny>(&condition).await.map(drop)?)
}

/// Deletes OLM's notes on the operator, and any role or webhook configuration that it made anew on missing its own.
pub(super) async fn sweep(
    cluster: &Cluster,
    namespace: &str,
    package: &str,
    csv: &str,
    keep: &Inventory,
) -> Result<(), Error> {
    let notes = [key("OperatorCondition", namespace, csv), key("Operator", "", &format!("{package}.{namespace}"))];
    let remade =
        generated(cluster, &key(CSV, namespace, csv)).await?.into_iter().filter(|key| key.namespace.is_empty());
    for leftover in remade.chain(notes.into_iter().filter(|key| keep.get(key).is_none())) {
        delete(cluster, &leftover).await?;
    }
    Ok(())
}
