//! Reading a Helm release, from Helm's Secrets or from the copies that a handover has made of them.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::error::Error;
use super::find::{find, placed};
use crate::cluster::Cluster;
use crate::decide::base::limits::Limits;
use crate::decide::base::object::ObjectKey;
use crate::decide::change::{HELM_OWNER, SAVED_OWNER};
use crate::decide::fleet::ownership::{Chart, label};
use crate::decide::takeover::helm::{Installed, Release};

struct Revision {
    key: ObjectKey,
    status: String,
}

/// The revisions whose Secrets have this `owner` label, by number.
async fn revisions(cluster: &Cluster, chart: &Chart, owner: &str) -> Result<BTreeMap<u64, Revision>, Error> {
    let found = find(cluster, ("", "Secret"), &chart.namespace, &format!("owner={owner}")).await?;
    let own = found.into_iter().filter(|(_, metadata)| label(metadata, "name") == Some(&chart.name));
    let revision = |(key, metadata): (ObjectKey, ObjectMeta)| {
        Some((
            label(&metadata, "version")?.parse().ok()?,
            Revision { key, status: label(&metadata, "status")?.to_owned() },
        ))
    };
    Ok(own.filter_map(revision).collect())
}

pub async fn read(cluster: &Cluster, chart: &Chart, limits: &Limits) -> Result<Installed, Error> {
    let refuse = |why: String| Error::Refused(format!("Helm release {chart}"), why);
    let live = revisions(cluster, chart, HELM_OWNER).await?;
    let mut revisions = revisions(cluster, chart, SAVED_OWNER).await?;
    let is_saved = live.is_empty();
    // Helm's last revision is deleted last. Copies above it are from an earlier release of the same name.
    revisions.retain(|number, _| live.last_key_value().is_none_or(|(last, _)| number <= last));
    revisions.extend(live);
    let mut keys = BTreeSet::new();
    for Revision { key, status } in revisions.values().rev() {
        if !["deployed", "failed", "superseded"].contains(&status.as_str()) {
            return Err(refuse(format!("it is {status}; let Helm finish, or roll it back")));
        }
        let secret: Secret =
            cluster.get(key).await?.ok_or_else(|| refuse(format!("{key} was deleted meanwhile; run this again")))?;
        let data = secret.data.and_then(|mut data| data.remove("release")).unwrap_or_default();
        let release =
            Release::decode(&data.0, limits).map_err(|cause| refuse(format!("{key} cannot be read: {cause}")))?;
        keys.extend(release.objects.iter().map(ObjectKey::of));
        if status != "failed" {
            return Ok(Installed { release, objects: look_up(cluster, keys, &chart.namespace).await?, is_saved });
        }
    }
    Err(refuse(match revisions.len() {
        0 => "there is no such release. Only releases that Helm keeps in Secrets, its default, are read".to_owned(),
        _ => "it was never deployed; uninstall it, and use `ratline install`".to_owned(),
    }))
}

async fn look_up(
    cluster: &Cluster,
    keys: BTreeSet<ObjectKey>,
    namespace: &str,
) -> Result<BTreeMap<ObjectKey, ObjectMeta>, Error> {
    let mut objects = BTreeMap::new();
    for key in keys {
        let Some(key) = placed(cluster, &key, namespace).await? else { continue };
        objects.extend(cluster.metadata(&key).await?.map(|live| (key, live)));
    }
    Ok(objects)
}
