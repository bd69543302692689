//! Writes to all of a CRD's objects, a page at a time.

use std::pin::pin;
use std::time::Duration;

use futures::TryStreamExt;
use serde::de::IgnoredAny;

use super::requests::Writer;
use crate::cluster::{Cluster, Error, Kind, Metadata, Selection};
use crate::decide::base::object::ObjectKey;
use crate::decide::fleet::ownership;

/// An operator that still runs may put a reference back. It is given this long, so that the next look shows it.
const GRACE: Duration = Duration::from_millis(500);
const PARALLEL: usize = 8;

/// An object that changes meanwhile is left to the next look.
pub(super) async fn disown(reader: &Cluster, writer: &Cluster, kind: &Kind, owner: &ObjectKey) -> Result<(), Error> {
    let writer = Writer::of_kind(writer, kind.clone(), None);
    let mut objects = pin!(reader.list::<Metadata>(kind, Selection { metadata_only: true, ..Selection::default() }));
    while let Some(Metadata { metadata }) = objects.try_next().await? {
        let Some(patch) = ownership::without_owners(std::slice::from_ref(owner), &metadata) else { continue };
        match writer.patch::<IgnoredAny>(&ObjectKey::named(&kind.group, &kind.kind, &metadata), &patch).await {
            Err(error) if !error.is_conflict() => return Err(error),
            _ => {}
        }
    }
    tokio::time::sleep(GRACE).await;
    Ok(())
}

pub(super) async fn delete(reader: &Cluster, writer: &Cluster, kind: &Kind, namespace: &str) -> Result<(), Error> {
    let writer = Writer::of_kind(writer, kind.clone(), None);
    let objects = reader.list::<Metadata>(kind, Selection { namespace, metadata_only: true, ..Selection::default() });
    let delete = async |Metadata { metadata }| match (&metadata.uid, &metadata.deletion_timestamp) {
        (Some(uid), None) => writer.delete(&ObjectKey::named(&kind.group, &kind.kind, &metadata), uid).await,
        _ => Ok(()),
    };
    objects.try_for_each_concurrent(PARALLEL, delete).await
}
