//! Finding an extension's objects without its record.

use futures::TryStreamExt;

use crate::cluster::{self, Applier, Metadata, Selection};
use crate::decide::api::marks;
use crate::decide::base::object::ObjectKey;
use crate::decide::bundle;
use crate::decide::fleet::ownership;

/// The objects that ratline applied for this extension, found by label, for when its record cannot be trusted.
/// Operators copy labels to what they create, so the labels alone do not count.
pub async fn labelled(applier: &Applier<'_>) -> Result<Vec<ObjectKey>, cluster::Error> {
    let labels = format!("{}={}", marks::OWNER_NAME, applier.owner.extension);
    let mut keys: Vec<ObjectKey> = Vec::new();
    for (group, kind) in bundle::known_kinds() {
        let Some(served) = applier.reader.kind(group, kind).await? else { continue };
        let selection = Selection { labels: &labels, metadata_only: true, ..Selection::default() };
        let found: Vec<Metadata> = match applier.reader.list(&served, selection).try_collect().await {
            Err(error) if error.code() == Some(404) => continue,
            found => found?,
        };
        let applied = found
            .iter()
            .map(|object| &object.metadata)
            .filter(|metadata| ownership::applied_fields(metadata).is_some())
            .filter(|metadata| applier.owner.judge(metadata, true) == ownership::Ownership::Ours);
        keys.extend(applied.map(|metadata| ObjectKey::named(group, kind, metadata)));
    }
    Ok(keys)
}
