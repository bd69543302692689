//! `plan --base`: each extension starts from what the files said before, so that no cluster is needed.

use std::path::PathBuf;

use kube::ResourceExt;

use super::listing::Plan;
use crate::cli::Error;
use crate::cli::case::Case;
use crate::cli::catalogs::CatalogList;
use crate::cli::query::{self, Query};
use crate::cli::rehearsal::RenderArgs;
use crate::cli::resources::Resources;
use crate::decide::api::{BundleId, ClusterExtension, ClusterExtensionStatus, InstallStatus, UninstallPolicy};
use crate::decide::base::text;
use crate::decide::plan;
use crate::decide::record::{Outsiders, digest};
use crate::decide::resolve::{self, Request};

/// The cases of the extensions in `files`, and a plan for each extension that only `base` has.
pub async fn load(
    query: &Query,
    files: &[PathBuf],
    base: &[PathBuf],
    rendering: &RenderArgs,
) -> Result<(Vec<Case>, Vec<Plan>), Error> {
    let limits = &query.catalogs.pull.limits;
    let old = Resources::read_any(base, limits)?;
    let mut new =
        if old.extensions.is_empty() { Resources::read(files, limits)? } else { Resources::read_any(files, limits)? };
    new.catalogs.iter_mut().for_each(|catalog| catalog.status = None);
    let catalogs = query.catalogs.list(&new.catalogs).await?;
    // A pull request may point a ClusterCatalog at another image.
    let is_same =
        old.catalogs.is_empty() || old.catalogs.iter().map(|it| &it.spec).eq(new.catalogs.iter().map(|it| &it.spec));
    let former_catalogs = if is_same { None } else { Some(query.catalogs.list(&old.catalogs).await?) };

    let former = |name: &str| old.extensions.iter().find(|it| it.name_any() == name);
    for extension in &mut new.extensions {
        let name = extension.name_any();
        extension.status = None;
        let Some(before) = former(&name) else { continue };
        let start = async {
            query::check_immutable(&before.spec, &extension.spec, "in the base")?;
            resolved(before, former_catalogs.as_ref().unwrap_or(&catalogs)).await
        };
        let install = start.await.map_err(|error: Error| format!("{name}: {}", text::causes(&*error)))?;
        extension.status = Some(ClusterExtensionStatus { install: Some(install), ..Default::default() });
    }
    let mut cases = query.cases_offline(&new.extensions, &catalogs, rendering).await?;
    for case in &mut cases {
        if let (Some(installed), Some(before)) = (&mut case.record.installed, former(&case.name)) {
            installed.config = before.spec.inline_config().cloned();
            installed.outsiders = Some(Outsiders::allowed_by(&before.spec));
            installed.chosen_under = Some(digest::choice(&before.spec));
        }
    }
    let is_removed = |it: &&ClusterExtension| cases.iter().all(|case| case.name != it.name_any());
    let removed = old.extensions.iter().filter(is_removed).map(removal).collect();
    Ok((cases, removed))
}

/// Where an extension has come to rest under its spec: at the best bundle that it allows and approves.
async fn resolved(extension: &ClusterExtension, catalogs: &CatalogList<'_>) -> Result<InstallStatus, Error> {
    let spec = &extension.spec;
    let sources = catalogs.sources(spec.source.catalog.selector.as_ref(), spec.package()).await??;
    let mut request = plan::request(spec, None)?;
    // An upgrade aims for the default channel, where a first install may leave it.
    let in_default = |channel: &String| {
        resolve::resolve(&Request { channels: vec![channel.clone()], ..request.clone() }, &sources).is_ok()
    };
    if let (true, Some(channel)) = (
        request.channels.is_empty(),
        sources.iter().find_map(|it| it.package.default_channel.clone().filter(in_default)),
    ) {
        request.channels = vec![channel];
    }
    let (name, version, image) =
        match (resolve::resolve(&request, &sources).map(|mut path| path.hops.pop()), spec.pin()) {
            (Ok(Some(hop)), _) => (hop.bundle.name.clone(), hop.bundle.version.clone(), Some(hop.bundle.image.clone())),
            // It has left the catalog since.
            (_, Some(pin)) => (format!("{}.v{pin}", spec.package()), pin, None),
            (Err(refusal), None) => return Err(format!("the base resolves to nothing: {refusal}").into()),
            (Ok(None), None) => return Err("the base approves no version that a catalog has".into()),
        };
    Ok(InstallStatus { bundle: BundleId { name, version: version.to_string() }, image, watch_namespace: None })
}

fn removal(extension: &ClusterExtension) -> Plan {
    let outcome = match extension.spec.uninstall.as_ref().map(|it| it.policy).unwrap_or_default() {
        UninstallPolicy::KeepData => "its operator is uninstalled, and its custom objects stay",
        UninstallPolicy::DeleteAll => "its operator is uninstalled, and its custom objects are DELETED",
        UninstallPolicy::Orphan => "its operator runs on, unmanaged",
    };
    Plan {
        name: extension.name_any(),
        warnings: vec![format!("it is removed from the files, so {outcome}")],
        ..Plan::default()
    }
}
