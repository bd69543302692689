//! What the cluster has of the things that a bundle requires.

use std::collections::BTreeSet;

use futures::future::BoxFuture;
use serde_json::Value;

use crate::cluster::{self, Applier, Cluster};
use crate::decide::api::marks;
use crate::decide::base::object::{self, ObjectKey};
use crate::decide::base::text;
use crate::decide::base::version::{self, Version};
use crate::decide::check::requirements::{self, ClusterFacts, Need, Requirement, explain};
use crate::decide::check::{Flaw, Problem, Topic};
use crate::decide::fbc::Gvk;
use crate::decide::fleet::ownership;

/// Finds a package in the catalogs that meets a need for an API or a package.
pub type Provider<'a> = &'a (dyn Fn(Need) -> BoxFuture<'a, Option<String>> + Sync);

/// What the cluster has of the things that these requirements ask for.
pub async fn requirement_facts(
    cluster: &Cluster,
    requirements: &[Requirement],
    packages: Vec<(String, Version)>,
) -> Result<ClusterFacts, cluster::Error> {
    let apis = provided_apis(cluster, requirements).await?;
    Ok(ClusterFacts { kubernetes: cluster.version().await?, apis, packages })
}

/// Which of the APIs that these requirements name are there.
pub async fn provided_apis(cluster: &Cluster, requirements: &[Requirement]) -> Result<BTreeSet<Gvk>, cluster::Error> {
    let mut apis = BTreeSet::new();
    for api in requirements::apis(requirements) {
        if is_provided(cluster, &api).await? {
            apis.insert(api);
        }
    }
    Ok(apis)
}

/// `packages` is what other extensions have installed.
pub async fn check_requirements(
    applier: &Applier<'_>,
    requirements: &[Requirement],
    packages: Vec<(String, Version)>,
    provider: Provider<'_>,
) -> Result<(), Problem> {
    let facts = requirement_facts(applier.reader, requirements, packages).await?;
    let mut unmet = Vec::new();
    let mut can_install = false;
    for requirement in requirements::unmet(requirements, &facts) {
        let mut offered = Vec::new();
        for need in explain::missing(requirement, &facts) {
            offered.push((need, provider(need.clone()).await));
        }
        can_install |= !offered.is_empty();
        unmet.push(explain::explain(requirement, &facts, &offered));
    }
    if unmet.is_empty() {
        return Ok(());
    }
    let mut message = format!("waiting for what it requires: {}", text::list(unmet, "; ", 20));
    if can_install {
        let package = applier.owner.package;
        let namespace = &applier.spec.namespace;
        message +=
            &format!(". `ratline install {package} -n {namespace}` installs what is missing, or says why it cannot");
    }
    let problem =
        Problem::fault(message).waiting_for(Topic::of_requirements(requirements)).awaiting(requirements, &facts);
    let lacking =
        requirements::packages(&Vec::from_iter(requirements::unmet(requirements, &facts).into_iter().cloned()));
    let has_other_version = facts.packages.iter().any(|(package, _)| lacking.contains(package));
    Err(if has_other_version { problem.flawed(Flaw::OtherProvider) } else { problem })
}

/// A CRD that an uninstall kept for its data is served, but no operator stands behind it.
pub async fn is_provided(cluster: &Cluster, api: &Gvk) -> Result<bool, cluster::Error> {
    if !cluster.serves(&api.group, &api.version, &api.kind).await? {
        return Ok(false);
    }
    let Some(kind) = cluster.kind(&api.group, &api.kind).await? else { return Ok(false) };
    let crd = cluster.metadata(&ObjectKey::crd(&format!("{}.{}", kind.plural, kind.group))).await?;
    Ok(crd.is_none_or(|crd| ownership::annotation(&crd, marks::KEPT_FOR).is_none()))
}

/// The version of OpenShift; `None` on any other cluster.
pub async fn openshift(cluster: &Cluster) -> Result<Option<Version>, cluster::Error> {
    let live: Option<Value> =
        cluster.get(&ObjectKey::new("config.openshift.io", "ClusterVersion", "", "version")).await?;
    Ok(live.and_then(|live| version::of_kubernetes(object::text(&live, "/status/desired/version"))))
}
