//! An install by OLM v0 or v1 in; what a record needs out; then OLM's hold on the objects is undone.
//!
//! A survey only reads. The record is written from it before anything is touched, with its [`Origin`], and
//! [`finish`] works from that record alone. Each of its writes can be repeated, so a kill anywhere loses nothing.

mod claim;
mod helm;
mod trust;
pub mod v0;
pub mod v1;

use std::collections::{BTreeMap, BTreeSet};

use futures::TryStreamExt;
use futures::future::try_join_all;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::api::marks;
use crate::apply::ownership::{self, Collision, Owner, Ownership};
use crate::apply::{self, Desired};
use crate::cluster::{self, Cluster, Metadata, Selection};
use crate::object::{self, CRD, DEPLOYMENT, ObjectKey};
use crate::record::{Origin, PodAnnotations, Record};
use crate::text;
pub use helm::Known;

/// How OLM v1 gets webhook certificates.
const ISSUANCE: [(&str, &str); 2] = [("cert-manager.io", "Certificate"), ("cert-manager.io", "Issuer")];

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Cluster(#[from] cluster::Error),
    #[error("waiting to take over from OLM v1: {1:?} still holds {0}; stop operator-controller")]
    Running(String, String),
    #[error(
        "cannot take over from OLM v1's experimental runtime: the objects belong to {}. Nothing is changed; \
         keep OLM v1 for this extension",
        text::list(.0, ", ", 10)
    )]
    ObjectSets(Vec<ObjectKey>),
    #[error("cannot read OLM v1's release in {0}: {1}. Restore that Secret, or delete it to go by the status alone")]
    Release(String, String),
    #[error("cannot take over {0}: no catalog lists it, and OLM left no note of its image; add a catalog that has it")]
    NoImage(String),
    #[error("cannot adopt {0}: {1}")]
    Subscription(String, String),
    #[error("OLM v0 is upgrading: {0} stands beside {1}. Let it finish, or delete the one that has failed")]
    Upgrading(String, String),
    #[error("waiting for the finalizers of {0}")]
    Leaving(String),
}

/// What OLM has installed for one extension.
#[derive(Debug)]
pub struct Predecessor {
    pub origin: Origin,
    pub installed: Option<Known>,
    /// A bundle that OLM had begun to apply.
    pub pending: Option<Known>,
    /// The image of a bundle that renders as the installed one does.
    pub spare_image: Option<String>,
    /// Empty for all namespaces.
    pub watch: Option<String>,
    pub objects: BTreeSet<ObjectKey>,
    /// The live annotations of each pod template that is not to change.
    pods: BTreeMap<String, Value>,
}

impl Predecessor {
    /// Fails for an object of the rendering that exists and is not OLM's to hand over.
    pub async fn check_ownership(
        &self,
        cluster: &Cluster,
        owner: Owner<'_>,
        keys: &[ObjectKey],
    ) -> Result<(), apply::Error> {
        let found = try_join_all(keys.iter().map(|key| cluster.metadata(key))).await?;
        let collision = |(key, metadata): (&ObjectKey, Option<ObjectMeta>)| {
            let metadata = metadata?;
            let Ownership::Foreign(holder) = owner.judge(&metadata, false) else { return None };
            let is_olms = match &self.origin {
                _ if ownership::extension(&metadata).is_some() => false,
                Origin::OlmV0 { csv, .. } => v0::made(csv, key, &metadata),
                Origin::OlmV1 => v1::made(key, &metadata, &self.objects),
            };
            (!is_olms).then(|| Collision { key: key.clone(), holder })
        };
        let collisions: Vec<Collision> = keys.iter().zip(found).filter_map(collision).collect();
        if collisions.is_empty() { Ok(()) } else { Err(apply::Error::Collision(collisions)) }
    }

    /// How the running pods' annotations differ from the rendering's, as OLM's releases differ in those. The ones
    /// that `config` asks for are left to take effect.
    pub fn pod_annotations(&self, desired: &Desired, config: Option<&Value>) -> PodAnnotations {
        let asked =
            |name: &str| config.is_some_and(|config| !config["deploymentConfig"]["annotations"][name].is_null());
        let deployments = desired.manifests.iter().filter(|manifest| manifest.key.kind == DEPLOYMENT);
        let differences = deployments.filter_map(|manifest| {
            let live = self.pods.get(&manifest.key.name)?;
            let rendered = manifest.object["spec"]["template"]["metadata"]["annotations"].as_object()?;
            let differing = rendered.iter().filter(|(name, value)| live[name] != **value && !asked(name));
            let patch: BTreeMap<String, Option<String>> =
                differing.map(|(name, _)| (name.clone(), live[name].as_str().map(str::to_owned))).collect();
            (!patch.is_empty()).then(|| (manifest.key.name.clone(), patch))
        });
        differences.collect()
    }
}

/// Gives rendered Deployments the annotations that [`Predecessor::pod_annotations`] found.
pub fn keep_pod_annotations(objects: &mut [Value], kept: &PodAnnotations) {
    for deployment in objects.iter_mut().filter(|object| object["kind"] == DEPLOYMENT) {
        for (name, value) in kept.get(object::text(deployment, "/metadata/name")).into_iter().flatten() {
            match value {
                Some(value) => {
                    object::set(deployment, &["spec", "template", "metadata", "annotations", name], value.as_str())
                }
                None => object::remove(deployment, "/spec/template/metadata/annotations", name),
            }
        }
    }
}

/// Undoes OLM's hold on the record's objects. Those are written through `writer`, and OLM's own through `cluster`.
pub async fn finish(
    cluster: &Cluster,
    writer: &Cluster,
    extension: &str,
    record: &Record,
    origin: &Origin,
) -> Result<(), Error> {
    let Record { namespace, package, inventory, .. } = record;
    let claims = Claims { cluster, writer, extension, record };
    match origin {
        Origin::OlmV0 { subscription, csv } => {
            v0::unsubscribe(cluster, namespace, subscription, csv).await?;
            claims.claim(|key| key.namespace.is_empty() && key.kind != CRD).await?;
            v0::retire(cluster, namespace, csv).await?;
            claims.claim(|_| true).await?;
            v0::sweep(cluster, namespace, package, csv).await?;
        }
        Origin::OlmV1 => {
            claims.claim(|_| true).await?;
            // Ahead of pruning, or cert-manager could issue a certificate over one of ours.
            for key in inventory.keys().filter(|key| ISSUANCE.contains(&(&key.group, &key.kind))) {
                let live = cluster.metadata(key).await?;
                if let Some(live) = live.filter(|live| ownership::extension(live) == Some(extension)) {
                    writer.delete(key, &live.uid.unwrap_or_default()).await?;
                }
            }
        }
    }
    let wanted: Vec<&ObjectKey> = inventory.wanted().map(|item| &item.key).collect();
    Ok(trust::hand_over(cluster, writer, &wanted).await?)
}

struct Claims<'a> {
    cluster: &'a Cluster,
    writer: &'a Cluster,
    extension: &'a str,
    record: &'a Record,
}

impl Claims<'_> {
    async fn claim(&self, selected: fn(&ObjectKey) -> bool) -> Result<(), cluster::Error> {
        let keys: Vec<&ObjectKey> = self.record.inventory.keys().filter(|key| selected(key)).collect();
        try_join_all(keys.into_iter().map(|key| self.claim_one(key))).await.map(drop)
    }

    async fn claim_one(&self, key: &ObjectKey) -> Result<(), cluster::Error> {
        let Some(live) = self.cluster.metadata(key).await? else { return Ok(()) };
        let is_doomed = key.kind != CRD && self.record.inventory.get(key).is_some_and(|item| item.stale);
        let is_settled = match ownership::extension(&live) {
            // What is about to be pruned needs no more than its labels, nor the account the right to patch it.
            Some(owner) => owner != self.extension || is_doomed,
            None => ownership::annotation(&live, marks::KEPT_FOR).is_some(),
        };
        if let Some(patch) = claim::patch(&live, self.extension).filter(|_| !is_settled) {
            self.writer.patch::<IgnoredAny>(key, &patch).await?;
        }
        Ok(())
    }
}

/// The selected objects of a kind, which need not be served.
async fn find(
    cluster: &Cluster,
    (group, kind): (&str, &str),
    namespace: &str,
    labels: &str,
) -> Result<Vec<(ObjectKey, ObjectMeta)>, cluster::Error> {
    let Some(served) = cluster.kind(group, kind).await? else { return Ok(Vec::new()) };
    let found = cluster.list(&served, Selection { namespace, labels, metadata_only: true });
    let named = found.map_ok(|Metadata { metadata }| (ObjectKey::named(group, kind, &metadata), metadata));
    named.try_collect().await.or_else(|error| if error.code() == Some(404) { Ok(Vec::new()) } else { Err(error) })
}
