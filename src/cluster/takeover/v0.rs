//! What OLM v0 has installed for a Subscription.

use std::collections::{BTreeMap, BTreeSet};

use futures::TryStreamExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;

use super::error::Error;
use super::find::find;
use crate::cluster::{Cluster, Selection, observe};
use crate::decide::base::object::{self, ObjectKey, RBAC};
use crate::decide::change::olm::{self, CSV, GROUP, key, owns};
use crate::decide::record::Origin;
use crate::decide::takeover::olm_release::OlmBundle;
use crate::decide::takeover::predecessor::Predecessor;

/// A Subscription that can be adopted.
pub struct Install {
    pub subscription: Value,
    pub csv: Value,
    /// Sorted and joined with commas; empty for all namespaces; `None` if the CSV does not say.
    pub watch: Option<String>,
    /// The CSV's CRDs, and what OLM generated from it.
    pub objects: BTreeSet<ObjectKey>,
}

/// A Subscription without its bulk.
#[derive(Deserialize)]
struct Outline {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: OutlineSpec,
}

#[derive(Default, Deserialize)]
struct OutlineSpec {
    name: Option<String>,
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
        let neighbours = observe::list(cluster, &olm::neighbours(&installed)).await?;
        olm::check_settled(&installed, csv["spec"]["replaces"].as_str(), &neighbours)?;
        let is_twin = |other: &Outline| {
            other.spec.name.as_deref() == subscription["spec"]["name"].as_str()
                && ObjectKey::named(GROUP, &own.kind, &other.metadata) != own
        };
        let crds = object::items(&csv, "/spec/customresourcedefinitions/owned");
        if !crds.is_empty()
            && let Some(twin) = all(cluster, &own.kind, "").await?.into_iter().find(is_twin)
        {
            let twin = ObjectKey::named(GROUP, &own.kind, &twin.metadata);
            return Err(refuse(format!(
                "{twin} shares its CRDs, so OLM v0 would go on changing them; keep one of the two"
            )));
        }

        let mut objects: BTreeSet<ObjectKey> =
            crds.iter().map(|crd| ObjectKey::crd(object::text(crd, "/name"))).collect();
        for listing in olm::generated(&installed) {
            objects.extend(observe::list(cluster, &listing).await?.into_iter().map(|it| it.key));
        }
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
        let condition_spec = condition.as_ref().map(olm::statements).map(Box::new);
        let origin = Origin::OlmV0 { subscription: own.name, csv: csv.name, condition_spec };
        let Self { watch, objects, .. } = self;
        Ok(Predecessor { origin, installed, pending: None, spare_image: None, watch, objects, pods: BTreeMap::new() })
    }
}
