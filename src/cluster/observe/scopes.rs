//! The scope of the kinds in a plain bundle that only the cluster knows.

use crate::cluster::{Cluster, Error};
use crate::decide::bundle::Rendering;

/// A kind that is not served stays namespaced. The step waits for it, and renders again when it is there.
pub async fn settle_scopes(cluster: &Cluster, rendering: &mut Rendering) -> Result<(), Error> {
    for (group, kind) in std::mem::take(&mut rendering.foreign_kinds) {
        if cluster.kind(&group, &kind).await?.is_some_and(|served| !served.namespaced) {
            rendering.make_cluster_wide(&group, &kind);
        }
    }
    Ok(())
}
