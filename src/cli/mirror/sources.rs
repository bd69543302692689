//! The ClusterCatalogs to mirror from. They may come from several clusters, and from behind the gap.

use kube::ResourceExt;

use crate::cli::catalogs::CatalogArgs;
use crate::cli::{Error, live};
use crate::decide::api::ClusterCatalog;
use crate::decide::resolve::mirror::MIRRORED_FROM;

/// Those `in_files`, or else the cluster's, with each mirror's catalog set back to its source, and each name once.
pub async fn catalogs(mut in_files: Vec<ClusterCatalog>, args: &CatalogArgs) -> Result<Vec<ClusterCatalog>, Error> {
    if !args.are_on_cluster() {
        return Ok(Vec::new());
    }
    if in_files.is_empty() {
        let listed = async { live::all(&args.connection.cluster().await?).await };
        // With none, the list of catalogs asks the cluster again, and reports a failure with its way out.
        in_files = listed.await.unwrap_or_default();
    }
    let mut catalogs: Vec<ClusterCatalog> = Vec::new();
    for mut catalog in in_files {
        if let Some(source) = catalog.annotations().get(MIRRORED_FROM) {
            catalog.spec.source.image.reference = source.clone();
            catalog.status = None;
        }
        let Some(twin) = catalogs.iter_mut().find(|known| known.name_any() == catalog.name_any()) else {
            catalogs.push(catalog);
            continue;
        };
        let [first, second] = [&*twin, &catalog].map(|it| &it.spec.source.image.reference);
        if first != second {
            let name = catalog.name_any();
            return Err(
                format!("the catalog {name} is both {first} and {second}; mirror each in a run of its own").into()
            );
        }
        // The clusters have resolved the tag at different times, so it is resolved again.
        if served(twin) != served(&catalog) {
            twin.status = None;
        }
        twin.labels_mut().extend(catalog.labels().clone());
    }
    Ok(catalogs)
}

fn served(catalog: &ClusterCatalog) -> Option<&str> {
    Some(&catalog.status.as_ref()?.resolved_source.as_ref()?.image.reference)
}
