//! Gathers what the solver needs from the catalogs, the bundles and the cluster, and runs it.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt};
use kube::ResourceExt;
use serde_json::Value;

use super::catalogs::{CatalogArgs, Opened};
use super::pull::Pull;
use super::{Error, output};
use crate::cluster::Cluster;
use crate::decide::api::ClusterExtension;
use crate::decide::base::text;
use crate::decide::bundle::{Bundle, Config};
use crate::decide::check::requirements::{self, Requirement};
use crate::decide::fbc::Gvk;
use crate::decide::plan;
use crate::decide::resolve::solve::{self, Pick, Present, Universe};
use crate::decide::resolve::{self, Request, Source};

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

/// What to install, where, and with which `spec.config.inline`.
pub struct Installation<'a> {
    pub request: &'a Request,
    pub namespace: &'a str,
    pub config: Option<&'a Value>,
}

/// The picks, and the universe that they were picked from. `others` are the extensions that exist.
///
/// A bundle's files can require more than its catalog entry shows. So with a cluster, each pick is pulled, and the
/// solver runs again until it picks nothing new.
pub async fn solve(
    installation: &Installation<'_>,
    catalogs: &CatalogArgs,
    cluster: Option<&Cluster>,
    others: &[ClusterExtension],
) -> Result<(Vec<Pick>, Universe), Error> {
    let sources = sources(&catalogs.open(None).await?);
    let present = others.iter().filter_map(|extension| present(extension, &sources)).collect();
    let mut universe = Universe { sources, present, ..Universe::default() };
    if let Some(cluster) = cluster {
        universe.kubernetes = Some(cluster.version().await?);
    }
    let mut checked = universe.apis();
    universe.served = served(cluster, checked.clone()).await?;
    loop {
        let picks = solve::solve(installation.request, &universe).map_err(|chain| {
            let hint = if cluster.is_none() { " from these catalogs alone" } else { "" };
            format!("cannot install {}{hint}:\n{chain}", installation.request.package)
        })?;
        let unread = picks.iter().find(|pick| cluster.is_some() && !universe.read.contains_key(&pick.bundle.image));
        let Some(pick) = unread else { return Ok((picks, universe)) };
        let read = read(installation, &catalogs.pull, pick).await;
        let read = read.map_err(|error| format!("cannot install {}: {}", pick.bundle.name, text::causes(&*error)))?;
        let new = requirements::apis(&read).into_iter().filter(|api| checked.insert(api.clone())).collect();
        universe.served.extend(served(cluster, new).await?);
        universe.read.insert(pick.bundle.image.clone(), read);
    }
}

/// A pick's requirements. Fails if the controller would refuse its bundle or its config.
async fn read(installation: &Installation<'_>, pull: &Pull, pick: &Pick) -> Result<Vec<Requirement>, Error> {
    let files = match pull.puller().bundle(&pick.bundle.image).await {
        Ok(pulled) => pulled.files,
        // The controller may have credentials or mirrors that this machine lacks.
        Err(error) => {
            let cause = text::causes(&error);
            output::note("warning", &format!("going by the catalog entry of {}: {cause}", pick.bundle.name));
            return Ok(requirements::of_entry(&pick.package, &pick.bundle)?);
        }
    };
    let bundle = Bundle::parse(&files, &pull.limits)?;
    bundle.check_namespace(installation.namespace)?;
    let (config, way_out) = match pick.because {
        None => (installation.config, "give it a config with --config FILE"),
        Some(_) => (None, "install it first, with --config FILE"),
    };
    bundle
        .watch_scope(&Config::parse(config)?, installation.namespace, None)
        .map_err(|error| format!("{error}\n{way_out}"))?;
    Ok(requirements::collect(&bundle, &pick.bundle.requires)?)
}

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
    let package = extension.spec.package();
    let status = extension.status.clone().unwrap_or_default();
    let reported = status.install.map(|install| install.bundle).or(status.upgrade.map(|upgrade| upgrade.target));
    let version = match reported {
        _ if extension.metadata.deletion_timestamp.is_some() => return None,
        // A version that does not parse meets no requirement.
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
    let checks = apis
        .into_iter()
        .map(async |api| crate::cluster::observe::is_provided(cluster, &api).await.map(|yes| yes.then_some(api)));
    let found: Vec<Option<Gvk>> = futures::stream::iter(checks).buffered(PARALLEL_REQUESTS).try_collect().await?;
    Ok(found.into_iter().flatten().collect())
}

fn is_built_in(api: &Gvk) -> bool {
    // A CRD's group must have a dot.
    !api.group.contains('.') || api.group.strip_suffix(".k8s.io").is_some_and(|group| BUILT_IN.contains(&group))
}
