//! Adopts the objects that a step was admitted to take under `spec.install.takeOver`.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::claim;
use crate::cluster::apply::client_configs;
use crate::cluster::{self, Cluster};
use crate::decide::base::object::{self, ObjectKey};
use crate::decide::bundle::desired::Desired;
use crate::decide::fleet::ownership;
use crate::decide::record::Inventory;

/// Returns the objects that it took. One that has been replaced or claimed since the step's checks is left alone.
pub async fn seize(
    (reader, writer): (&Cluster, &Cluster),
    extension: &str,
    desired: &Desired,
    inventory: &Inventory,
) -> Result<Vec<ObjectKey>, cluster::Error> {
    let mut taken = Vec::new();
    for manifest in &desired.manifests {
        let key = &manifest.key;
        let Some(uid) = inventory.get(key).and_then(|item| item.to_take.as_ref()) else { continue };
        let is_due = |live: &ObjectMeta| ownership::extension(live).is_none() && live.uid.as_ref() == Some(uid);
        if !reader.metadata(key).await?.is_some_and(|live| is_due(&live)) {
            continue;
        }
        if client_configs(&manifest.object).any(|at| manifest.object.pointer(&at).is_some()) {
            drop_cas(reader, writer, key, uid).await?;
        }
        let live = reader.metadata(key).await?.filter(is_due);
        if let Some(patch) = live.and_then(|live| claim::seize(&key.kind, &live, extension)) {
            writer.patch::<IgnoredAny>(key, &patch).await?;
            taken.push(key.clone());
        }
    }
    Ok(taken)
}

/// The former webhook server's CA would be taken for one that the operator manages, and kept in place of ours.
async fn drop_cas(reader: &Cluster, writer: &Cluster, key: &ObjectKey, uid: &str) -> Result<(), cluster::Error> {
    let live: Value = reader.get(key).await?.unwrap_or_default();
    let cas = client_configs(&live).map(|at| at + "/caBundle").filter(|at| !object::text(&live, at).is_empty());
    let mut patch = Vec::from_iter(cas.map(|path| json!({"op": "remove", "path": path})));
    if !patch.is_empty() {
        patch.insert(0, json!({"op": "test", "path": "/metadata/uid", "value": uid}));
        writer.patch::<IgnoredAny>(key, &patch.into()).await?;
    }
    Ok(())
}
