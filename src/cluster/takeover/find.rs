//! Listing objects of kinds that a cluster may not have.

use futures::TryStreamExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::cluster::{self, Cluster, Metadata, Selection};
use crate::decide::base::object::ObjectKey;

/// The selected objects of a kind; none if the kind is not served.
pub(super) async fn find(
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

/// The key that an object of a manifest has on the cluster; `None` if its kind is not served. A manifest may leave the
/// namespace out, or give one to an object that is cluster-scoped.
pub(super) async fn placed(
    cluster: &Cluster,
    key: &ObjectKey,
    default: &str,
) -> Result<Option<ObjectKey>, cluster::Error> {
    let Some(kind) = cluster.kind(&key.group, &key.kind).await? else { return Ok(None) };
    let namespace = match key.namespace.as_str() {
        _ if !kind.namespaced => "",
        "" => default,
        given => given,
    };
    Ok(Some(ObjectKey { namespace: namespace.to_owned(), ..key.clone() }))
}
