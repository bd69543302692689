//! Ends OLM's hold on the objects that a record lists. Every write can be repeated, so a kill loses nothing.

use futures::future::try_join_all;
use serde::de::IgnoredAny;

use super::error::Error;
use super::made::ISSUANCE;
use super::{claim, trust, v0};
use crate::cluster::{self, Cluster};
use crate::decide::api::marks;
use crate::decide::base::object::{CRD, ObjectKey};
use crate::decide::fleet::ownership;
use crate::decide::record::{Origin, Record};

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
        Origin::OlmV0 { subscription, csv, said } => {
            v0::unsubscribe(cluster, namespace, subscription, csv).await?;
            claims.claim(|key| key.namespace.is_empty() && key.kind != CRD).await?;
            v0::retire(cluster, namespace, csv).await?;
            if let Some(condition) = inventory.get(&v0::key("OperatorCondition", namespace, csv)) {
                v0::keep_condition(cluster, &condition.key, extension, said.as_deref()).await?;
            }
            claims.claim(|_| true).await?;
            v0::sweep(cluster, namespace, package, csv, inventory).await?;
        }
        Origin::OlmV1 => {
            claims.claim(|_| true).await?;
            // These go before pruning does. Otherwise cert-manager could overwrite a certificate of ours.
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
            // An object that is about to be pruned needs only our labels. If it has them it is not patched, so the
            // account needs no right to do that.
            Some(owner) => owner != self.extension || is_doomed,
            None => ownership::annotation(&live, marks::KEPT_FOR).is_some(),
        };
        if let Some(patch) = claim::patch(&live, self.extension).filter(|_| !is_settled) {
            self.writer.patch::<IgnoredAny>(key, &patch).await?;
        }
        Ok(())
    }
}
