//! What OLM v1 leaves behind: the extension's status, Helm's revisions, and a Lease.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::error::Error;
use super::find::{find, placed};
use crate::cluster::Cluster;
use crate::decide::api::{ClusterExtensionSpec, GROUP, InstallStatus, marks};
use crate::decide::base::limits::Limits;
use crate::decide::base::object::{DEPLOYMENT, ObjectKey};
use crate::decide::bundle;
use crate::decide::change::olm::ISSUANCE;
use crate::decide::fleet::ownership::label;
use crate::decide::record::Origin;
use crate::decide::takeover::olm_release::{self, OlmBundle, Revision};
use crate::decide::takeover::predecessor::Predecessor;

const LEASE: &str = "9c4404e7.operatorframework.io";
/// The experimental runtime's kind, under its present and its former name.
const OBJECT_SETS: [&str; 2] = ["ClusterObjectSet", "ClusterExtensionRevision"];
const MAX_EXTRA_CHUNKS: usize = 10;

pub fn is_finalizer(name: &str) -> bool {
    name.starts_with("olm.operatorframework.io/cleanup-")
}

/// One index Secret.
struct Index {
    number: u64,
    status: String,
    key: ObjectKey,
}

/// The revisions of an extension's release, oldest first. Only OLM's own namespaces, `homes`, are looked in:
/// a release names an image to install, so it must not be open to forgery.
async fn indexes(cluster: &Cluster, homes: &[String], extension: &str) -> Result<Vec<Index>, Error> {
    let labels = format!("owner=operator-controller,type=index,name={extension}");
    let index = |(key, metadata): (ObjectKey, ObjectMeta)| {
        Some(Index {
            number: label(&metadata, "version")?.parse().ok()?,
            status: label(&metadata, "status")?.to_owned(),
            key,
        })
    };
    let mut found: Vec<Index> = Vec::new();
    for home in homes {
        found.extend(find(cluster, ("", "Secret"), home, &labels).await?.into_iter().filter_map(index));
    }
    found.sort_by_key(|index| index.number);
    Ok(found)
}

fn lease(namespace: &str) -> ObjectKey {
    ObjectKey::new("coordination.k8s.io", "Lease", namespace, LEASE)
}

/// Fails while operator-controller may still act on the extension, or if it did so through ClusterObjectSets.
pub async fn check_stopped(cluster: &Cluster, homes: &[String], extension: &str, now: Timestamp) -> Result<(), Error> {
    for home in homes {
        let spec = cluster.get::<Lease>(&lease(home)).await?.and_then(|lease| lease.spec).unwrap_or_default();
        let lasts: SignedDuration = SignedDuration::from_secs(spec.lease_duration_seconds.unwrap_or_default().into());
        let is_fresh =
            spec.renew_time.or(spec.acquire_time).is_some_and(|renewed| now.duration_since(renewed.0) < lasts);
        if let Some(holder) = spec.holder_identity.filter(|holder| is_fresh && !holder.is_empty()) {
            return Err(Error::Running(lease(home).to_string(), holder));
        }
    }
    for kind in OBJECT_SETS {
        let is_ours = |(key, metadata): &(ObjectKey, ObjectMeta)| match label(metadata, marks::OWNER_NAME) {
            Some(owner) => owner == extension,
            None => key.name.rsplit_once('-').is_some_and(|(owner, _)| owner == extension),
        };
        let sets: Vec<ObjectKey> =
            find(cluster, (GROUP, kind), "", "").await?.into_iter().filter(is_ours).map(|(key, _)| key).collect();
        if !sets.is_empty() {
            return Err(Error::ObjectSets(sets));
        }
    }
    Ok(())
}

async fn revision(cluster: &Cluster, index: Option<&Index>, limits: &Limits) -> Result<Option<Revision>, Error> {
    let Some(Index { key, .. }) = index else { return Ok(None) };
    let damaged = |cause: String| Error::Release(key.to_string(), cause);
    let data = async |name: &str| {
        let secret: Option<Secret> = cluster.get(&ObjectKey { name: name.to_owned(), ..key.clone() }).await?;
        secret.and_then(|secret| secret.data).ok_or_else(|| damaged(format!("Secret {name} is missing or empty")))
    };
    let mut first = data(&key.name).await?;
    let extra: Option<Vec<String>> = match first.get("extraChunks") {
        Some(names) => serde_json::from_slice(&names.0).map_err(|error| damaged(format!("extraChunks: {error}")))?,
        None => None,
    };
    let mut gzipped = first.remove("chunk").unwrap_or_default().0;
    for name in extra.iter().flatten().take(MAX_EXTRA_CHUNKS) {
        gzipped.extend(data(name).await?.remove("chunk").unwrap_or_default().0);
    }
    Revision::decode(&gzipped, limits).map(Some).map_err(damaged)
}

/// `None` if OLM never got as far as writing an object.
pub async fn survey(
    cluster: &Cluster,
    homes: &[String],
    extension: &str,
    spec: &ClusterExtensionSpec,
    install: Option<&InstallStatus>,
    limits: &Limits,
) -> Result<Option<Predecessor>, Error> {
    let indexes = indexes(cluster, homes, extension).await?;
    let with = |status: &str| indexes.iter().rfind(|index| index.status == status);
    // Between two writes of an upgrade, the old revision is superseded and the new one is not yet deployed.
    let current = with("deployed").or(with("superseded"));
    let is_later = |index: &&Index| current.is_none_or(|current| index.number > current.number);
    let deployed = revision(cluster, current, limits).await?;
    let pending = revision(cluster, indexes.last().filter(is_later), limits).await?;

    let status: Option<OlmBundle> = install.and_then(|InstallStatus { bundle, .. }| {
        Some(OlmBundle { name: bundle.name.clone(), version: bundle.version.parse().ok()?, image: None })
    });
    let helms = deployed.as_ref().map(|revision| &revision.bundle);
    let disagree = status.as_ref().zip(helms).is_some_and(|(status, helms)| status.name != helms.name);
    let previous = revision(cluster, if disagree { with("superseded") } else { None }, limits).await?;
    let installed = olm_release::installed(status, helms, previous.as_ref().map(|revision| &revision.bundle));
    if installed.is_none() && pending.is_none() {
        return Ok(None);
    }

    let mut objects: BTreeSet<ObjectKey> = BTreeSet::new();
    for key in deployed.iter().chain(&pending).flat_map(|revision| &revision.objects) {
        objects.extend(placed(cluster, key, &spec.namespace).await?);
    }
    if objects.is_empty() {
        objects = owned(cluster, extension).await?;
    }
    let spare_image = helms.and_then(|known| known.image.clone());
    let pending = pending.map(|revision| revision.bundle);
    let pending = pending.filter(|next| installed.as_ref().is_none_or(|known| known.name != next.name));
    let mut pods: BTreeMap<String, Value> = BTreeMap::new();
    for key in objects.iter().filter(|key| key.kind == DEPLOYMENT) {
        let live: Option<Value> = cluster.get(key).await?;
        pods.extend(live.map(|live| (key.name.clone(), live["spec"]["template"]["metadata"]["annotations"].clone())));
    }
    let watch = pods.values().find_map(|pod| Some(pod["olm.targetNamespaces"].as_str()?.to_owned()));
    Ok(Some(Predecessor { origin: Origin::OlmV1, installed, pending, spare_image, watch, objects, pods }))
}

/// With Helm's Secrets gone, the ownerReferences still tell what the garbage collector would take.
async fn owned(cluster: &Cluster, extension: &str) -> Result<BTreeSet<ObjectKey>, Error> {
    let labels = format!("{}={}", marks::OWNER_NAME, extension);
    let mut objects: BTreeSet<ObjectKey> = BTreeSet::new();
    for kind in bundle::olm_kinds().chain(ISSUANCE) {
        let is_owned = |metadata: &ObjectMeta| {
            metadata.owner_references.iter().flatten().any(|owner| owner.kind == "ClusterExtension")
        };
        objects.extend(
            find(cluster, kind, "", &labels)
                .await?
                .into_iter()
                .filter(|(_, metadata)| is_owned(metadata))
                .map(|(key, _)| key),
        );
    }
    Ok(objects)
}
