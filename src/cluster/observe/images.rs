//! The images that an extension's pods run.

use std::collections::BTreeSet;

use futures::TryStreamExt;
use serde_json::Value;

use crate::cluster::{Cluster, Error, Selection};
use crate::decide::api::marks;
use crate::decide::base::object::{self, DEPLOYMENT};

/// During a rollout these are the old images and the new ones. A workload with no pods runs none.
pub async fn running_images(cluster: &Cluster, extension: &str, namespace: &str) -> Result<BTreeSet<String>, Error> {
    let list = async |group: &str, kind: &str, labels: &str| -> Result<Vec<Value>, Error> {
        let Some(kind) = cluster.kind(group, kind).await? else { return Ok(Vec::new()) };
        cluster.list(&kind, Selection { namespace, labels, ..Selection::default() }).try_collect().await
    };
    let mut images = BTreeSet::new();
    for kind in [DEPLOYMENT, "StatefulSet", "DaemonSet"] {
        let workloads = list("apps", kind, &format!("{}={extension}", marks::OWNER_NAME)).await?;
        // Operators copy labels to what they create, but only ratline writes this annotation.
        for workload in workloads.iter().filter(|it| it["metadata"]["annotations"][marks::MANIFEST].is_string()) {
            let Some(selector) = object::selector(&workload["spec"]["selector"]) else { continue };
            for pod in list("", "Pod", &selector).await? {
                let containers =
                    ["/spec/initContainers", "/spec/containers"].into_iter().flat_map(|at| object::items(&pod, at));
                images.extend(containers.map(|container| object::text(container, "/image").to_owned()));
            }
        }
    }
    Ok(images)
}
