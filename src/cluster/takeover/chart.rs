//! A Helm release on the cluster, and the writes that end it. Each can be repeated, so a handover can be resumed.
//!
//! `helm uninstall` deletes what the stored manifest lists, whoever holds it now. So the release's Secrets are first
//! copied to where Helm does not look, and deleted. From then on the copies are read.

use std::collections::{BTreeMap, BTreeSet};

use futures::TryStreamExt;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::error::Error;
use super::find::{find, placed};
use crate::cluster::{Cluster, Selection};
use crate::decide::api::marks;
use crate::decide::base::limits::Limits;
use crate::decide::base::object::{self, ObjectKey};
use crate::decide::fleet::ownership::label;
use crate::decide::takeover::helm::{self, Fate, Release};

/// The label `owner` of a revision's Secret: Helm's own, and that of a copy.
const LIVE: &str = "helm";
const SAVED: &str = "ratline-adopt";

/// Names a release.
#[derive(Clone, Debug)]
pub struct Chart {
    pub namespace: String,
    pub name: String,
}

/// A release as the cluster has it.
pub struct Installed {
    /// The last revision that was deployed.
    pub release: Release,
    /// The objects that exist of that revision, and of failed ones since.
    pub objects: BTreeMap<ObjectKey, ObjectMeta>,
    /// Helm no longer knows it.
    pub is_saved: bool,
}

struct Revision {
    key: ObjectKey,
    uid: String,
    status: String,
}

impl std::fmt::Display for Chart {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

impl Chart {
    pub fn holds(&self, live: &ObjectMeta) -> bool {
        helm::is_of_release(live, &self.namespace, &self.name)
    }

    fn refuse(&self, why: String) -> Error {
        Error::Refused(format!("Helm release {self}"), why)
    }

    /// The revisions whose Secrets have this `owner` label, by number.
    async fn revisions(&self, cluster: &Cluster, owner: &str) -> Result<BTreeMap<u64, Revision>, Error> {
        let found = find(cluster, ("", "Secret"), &self.namespace, &format!("owner={owner}")).await?;
        let own = found.into_iter().filter(|(_, metadata)| label(metadata, "name") == Some(&self.name));
        let revision = |(key, metadata): (ObjectKey, ObjectMeta)| {
            let (number, status) = (label(&metadata, "version")?.parse().ok()?, label(&metadata, "status")?.to_owned());
            Some((number, Revision { key, uid: metadata.uid?, status }))
        };
        Ok(own.filter_map(revision).collect())
    }

    async fn secret(&self, cluster: &Cluster, key: &ObjectKey) -> Result<Secret, Error> {
        cluster.get(key).await?.ok_or_else(|| self.refuse(format!("{key} was deleted meanwhile; run this again")))
    }

    pub async fn read(&self, cluster: &Cluster, limits: &Limits) -> Result<Installed, Error> {
        let (live, mut revisions) = (self.revisions(cluster, LIVE).await?, self.revisions(cluster, SAVED).await?);
        let is_saved = live.is_empty();
        // Helm's last revision is deleted last. Copies above it are from an earlier release of the same name.
        revisions.retain(|number, _| live.last_key_value().is_none_or(|(last, _)| number <= last));
        revisions.extend(live);
        let mut keys = BTreeSet::new();
        for Revision { key, status, .. } in revisions.values().rev() {
            if !["deployed", "failed", "superseded"].contains(&status.as_str()) {
                return Err(self.refuse(format!("it is {status}; let Helm finish, or roll it back")));
            }
            let data = self.secret(cluster, key).await?.data.and_then(|mut data| data.remove("release"));
            let release = Release::decode(&data.unwrap_or_default().0, limits)
                .map_err(|cause| self.refuse(format!("{key} cannot be read: {cause}")))?;
            keys.extend(release.objects.iter().map(ObjectKey::of));
            if status != "failed" {
                return Ok(Installed { release, objects: self.look_up(cluster, keys).await?, is_saved });
            }
        }
        Err(self.refuse(match revisions.len() {
            0 => "there is no such release. Only releases that Helm keeps in Secrets, its default, are read".to_owned(),
            _ => "it was never deployed; uninstall it, and use `ratline install`".to_owned(),
        }))
    }

    async fn look_up(
        &self,
        cluster: &Cluster,
        keys: BTreeSet<ObjectKey>,
    ) -> Result<BTreeMap<ObjectKey, ObjectMeta>, Error> {
        let mut objects = BTreeMap::new();
        for key in keys {
            let Some(key) = placed(cluster, &key, &self.namespace).await? else { continue };
            objects.extend(cluster.metadata(&key).await?.map(|live| (key, live)));
        }
        Ok(objects)
    }

    /// Copies each of Helm's Secrets, and only then deletes them, the last revision last.
    pub async fn save(&self, cluster: &Cluster) -> Result<(), Error> {
        let live = self.revisions(cluster, LIVE).await?;
        let Some((last, _)) = live.last_key_value() else { return Ok(()) };
        for (_, Revision { key, uid, .. }) in self.revisions(cluster, SAVED).await?.split_off(&last.saturating_add(1)) {
            cluster.delete(&key, &uid).await?;
        }
        for Revision { key, .. } in live.values() {
            let Secret { metadata, data, .. } = self.secret(cluster, key).await?;
            let name = format!("{SAVED}.{}", key.name);
            let mut copy = json!({
                "apiVersion": "v1", "kind": "Secret", "type": "ratline/helm-release", "data": data,
                "metadata": {"name": name, "namespace": self.namespace, "labels": metadata.labels},
            });
            object::set(&mut copy, &["metadata", "labels", "owner"], SAVED);
            cluster.apply::<IgnoredAny>(&copy).await?;
        }
        for Revision { key, uid, .. } in live.values() {
            cluster.delete(key, uid).await?;
        }
        Ok(())
    }

    fn own<'a>(&self, installed: &'a Installed, fate: Fate) -> impl Iterator<Item = (&'a ObjectKey, &'a ObjectMeta)> {
        installed.objects.iter().filter(move |(key, live)| Fate::of(key) == fate && self.holds(live))
    }

    /// Deletes the webhook configurations, and then scales the Deployments to zero.
    pub async fn stop(&self, cluster: &Cluster, installed: &Installed) -> Result<(), Error> {
        for (key, live) in self.own(installed, Fate::Unhook) {
            cluster.delete(key, live.uid.as_deref().unwrap_or_default()).await?;
        }
        for (key, live) in self.own(installed, Fate::Stop) {
            cluster.patch::<IgnoredAny>(key, &json!({"metadata": {"uid": live.uid}, "spec": {"replicas": 0}})).await?;
        }
        Ok(())
    }

    /// A Deployment of the release that may still run a pod, if there is one.
    pub async fn running<'a>(
        &self,
        cluster: &Cluster,
        installed: &'a Installed,
    ) -> Result<Option<&'a ObjectKey>, Error> {
        let is_owned = |child: &ObjectMeta, parent: &ObjectMeta| {
            child.owner_references.iter().flatten().any(|owner| Some(&owner.uid) == parent.uid.as_ref())
        };
        for (key, deployment) in self.own(installed, Fate::Stop) {
            let mut sets = find(cluster, ("apps", "ReplicaSet"), &key.namespace, "").await?;
            sets.retain(|(_, set)| is_owned(set, deployment));
            let pods = unfinished_pods(cluster, &key.namespace).await?;
            if pods.iter().any(|pod| sets.iter().any(|(_, set)| is_owned(pod, set))) {
                return Ok(Some(key));
            }
        }
        Ok(None)
    }

    /// Deletes what is left of the chart's operator, and returns it. `extension` has taken over by now.
    pub async fn prune(
        &self,
        cluster: &Cluster,
        installed: &Installed,
        extension: &str,
    ) -> Result<Vec<ObjectKey>, Error> {
        let mut doomed = BTreeMap::new();
        for (key, live) in installed.objects.iter().filter(|(key, live)| self.holds(live) && Fate::of(key).prunes(live))
        {
            doomed.insert(live.uid.clone().unwrap_or_default(), key.clone());
        }
        let crds =
            find(cluster, ("apiextensions.k8s.io", object::CRD), "", &format!("{}={extension}", marks::OWNER_NAME))
                .await?;
        let charts = installed.objects.keys().filter(|key| key.kind == object::CRD).cloned();
        for crd in BTreeSet::from_iter(crds.into_iter().map(|(key, _)| key).chain(charts)) {
            disown(cluster, &crd, &doomed).await?;
        }
        for (uid, key) in &doomed {
            cluster.delete(key, uid).await?;
        }
        Ok(Vec::from_iter(BTreeSet::from_iter(doomed.into_values())))
    }
}

/// A pod that was evicted, or has otherwise ended, stays listed even after its Deployment has gone to zero.
async fn unfinished_pods(cluster: &Cluster, namespace: &str) -> Result<Vec<ObjectMeta>, Error> {
    #[derive(Deserialize)]
    struct Pod {
        metadata: ObjectMeta,
        #[serde(default)]
        status: Value,
    }
    let Some(kind) = cluster.kind("", "Pod").await? else { return Ok(Vec::new()) };
    let pods = cluster.list(&kind, Selection { namespace, ..Selection::default() });
    let unfinished = async |Pod { metadata, status }| {
        Ok((!["Failed", "Succeeded"].contains(&object::text(&status, "/phase"))).then_some(metadata))
    };
    Ok(pods.try_filter_map(unfinished).try_collect().await?)
}

/// Takes from a CRD's objects their ownerReferences to `owners`, by UID, or the garbage collector would delete them.
async fn disown(cluster: &Cluster, crd: &ObjectKey, owners: &BTreeMap<String, ObjectKey>) -> Result<(), Error> {
    let Some(crd) = cluster.get::<Value>(crd).await? else { return Ok(()) };
    let (group, kind) = (object::text(&crd, "/spec/group"), object::text(&crd, "/spec/names/kind"));
    for (key, live) in find(cluster, (group, kind), "", "").await? {
        let before = live.owner_references.unwrap_or_default();
        let after = Vec::from_iter(before.iter().filter(|owner| !owners.contains_key(&owner.uid)));
        if after.len() < before.len() {
            let patch = json!({"metadata": {"resourceVersion": live.resource_version, "ownerReferences": after}});
            cluster.patch::<IgnoredAny>(&key, &patch).await?;
        }
    }
    Ok(())
}
