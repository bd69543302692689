//! Listing objects of kinds that a cluster may not have.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::cluster::{self, Cluster, observe};
use crate::decide::base::object::ObjectKey;
use crate::decide::change::Listing;

/// The selected objects of a kind; none if the kind is not served.
pub(super) async fn find(
    cluster: &Cluster,
    (group, kind): (&str, &str),
    namespace: &str,
    labels: &str,
) -> Result<Vec<(ObjectKey, ObjectMeta)>, cluster::Error> {
    let listing = Listing { labels: labels.to_owned(), ..Listing::of(group, kind, namespace) };
    Ok(observe::list(cluster, &listing).await?.into_iter().map(|it| (it.key, it.metadata)).collect())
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
