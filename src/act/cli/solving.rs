//! Gathers what the solver needs from the catalogs and the cluster.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt};
use kube::ResourceExt;

use super::catalogs::Opened;
use super::{Error, output};
use crate::api::ClusterExtension;
use crate::cluster::Cluster;
use crate::fbc::Gvk;
use crate::resolve::{self, Source};
use crate::solve::Present;
use crate::{plan, text};

const PARALLEL_REQUESTS: usize = 16;
/// The groups of Kubernetes' own APIs whose names end in `.k8s.io`. CRDs use that ending too.
const BUILT_IN: [&str; 16] = [
    "admissionregistration",
    "apiextensions",
    "apiregistration",
    "authentication",
    "authorization",
    "certificates",
    "coordination",
    "discovery",
    "events",
    "flowcontrol.apiserver",
    "networking",
    "node",
    "rbac.authorization",
    "resource",
    "scheduling",
    "storage",
];

/// Every package of the catalogs. One that is malformed is left out with a warning.
pub fn sources(catalogs: &[Opened]) -> Vec<Source> {
    let mut sources = Vec::new();
    for Opened { name, priority, content, .. } in catalogs {
        for package in content.packages().map(|package| content.package(package)) {
            match package {
                Ok(found) => {
                    sources.extend(found.map(|package| Source { catalog: name.clone(), priority: *priority, package }))
                }
                Err(error) => output::note("warning", &format!("catalog {name}: {}", text::causes(&error))),
            }
        }
    }
    sources
}

/// An extension at the version that it has installed, or else will. `None` if it is being deleted or resolves to nothing.
pub fn present(extension: &ClusterExtension, sources: &[Source]) -> Option<Present> {
    let (package, status) = (extension.spec.package(), extension.status.clone().unwrap_or_default());
    let reported = status.install.map(|install| install.bundle).or(status.upgrade.map(|upgrade| upgrade.target));
    let version = match reported {
        _ if extension.metadata.deletion_timestamp.is_some() => return None,
        Some(bundle) => bundle.version.parse().ok()?,
        None => {
            let own = Vec::from_iter(sources.iter().filter(|source| source.package.name == package).cloned());
            let path = resolve::resolve(&plan::request(&extension.spec, None).ok()?, &own).ok()?;
            path.hops.last()?.bundle.version.clone()
        }
    };
    Some(Present { extension: extension.name_any(), package: package.to_owned(), version })
}

/// Those of `apis` that the cluster provides. With no cluster, those that are Kubernetes' own.
pub async fn served(cluster: Option<&Cluster>, apis: BTreeSet<Gvk>) -> Result<BTreeSet<Gvk>, Error> {
    let Some(cluster) = cluster else { return Ok(apis.into_iter().filter(is_built_in).collect()) };
    let checks =
        apis.into_iter().map(async |api| crate::apply::is_provided(cluster, &api).await.map(|yes| yes.then_some(api)));
    let found: Vec<Option<Gvk>> = futures::stream::iter(checks).buffered(PARALLEL_REQUESTS).try_collect().await?;
    Ok(found.into_iter().flatten().collect())
}

fn is_built_in(api: &Gvk) -> bool {
    // A CRD's group must have a dot.
    !api.group.contains('.') || api.group.strip_suffix(".k8s.io").is_some_and(|group| BUILT_IN.contains(&group))
}
