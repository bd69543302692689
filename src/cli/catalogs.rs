//! The catalogs that a command reads: those named by `--catalog`, else those in its files, else the cluster's.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::ResourceExt;
use tokio::sync::OnceCell;

use super::cache::CacheArgs;
use super::connect::Connection;
use super::pull::Pull;
use super::{Error, live, output};
use crate::decide::api::ClusterCatalog;
use crate::decide::base::text;
use crate::decide::plan::{self, CatalogTerms, NoSources, Sources};
use crate::decide::resolve::Source;
use crate::registry::catalog::{CacheEntry, Catalog};

const OFFLINE_HINT: &str = "to work without a cluster, pass --catalog DIR|IMAGE";

#[derive(clap::Args)]
pub struct CatalogArgs {
    /// A catalog to read; of several, the earlier has priority [default: those of the cluster]
    #[arg(long = "catalog", value_name = "DIR|IMAGE")]
    places: Vec<String>,
    #[command(flatten)]
    pub connection: Connection,
    #[command(flatten)]
    pub pull: Pull,
    #[command(flatten)]
    cache: CacheArgs,
}

pub struct Opened {
    pub name: String,
    pub priority: i32,
    pub content: Arc<Catalog>,
    /// `None` for a folder, or if no cache is in use.
    pub cached: Option<CacheEntry>,
}

/// The catalogs to choose from. Each is pulled once, when it is first selected.
pub struct CatalogList<'a> {
    args: &'a CatalogArgs,
    entries: Vec<Entry>,
}

struct Entry {
    name: String,
    /// `None` for one from `--catalog`, which has no labels and is always selected.
    terms: Option<CatalogTerms>,
    /// `None` for a ClusterCatalog that is not being served.
    place: Option<String>,
    content: OnceCell<(Arc<Catalog>, Option<CacheEntry>)>,
}

impl CatalogArgs {
    pub fn are_on_cluster(&self) -> bool {
        self.places.is_empty()
    }

    /// A catalog of the cluster is read at the digest in its status, so that it is what the controller sees.
    pub async fn list(&self, in_files: &[ClusterCatalog]) -> Result<CatalogList<'_>, Error> {
        let entry = |name: String, terms, place| Entry { name, terms, place, content: OnceCell::new() };
        let of_resource = |catalog: &ClusterCatalog, unserved: Option<&String>| {
            let served = catalog.status.as_ref().and_then(|it| Some(&it.resolved_source.as_ref()?.image.reference));
            entry(catalog.name_any(), Some(CatalogTerms::of(catalog)), served.or(unserved).cloned())
        };
        let entries = if !self.places.is_empty() {
            self.places.iter().map(|place| entry(place.clone(), None, Some(place.clone()))).collect()
        } else if !in_files.is_empty() {
            in_files.iter().map(|catalog| of_resource(catalog, Some(&catalog.spec.source.image.reference))).collect()
        } else {
            let offline = |error: Error| format!("{}\n{OFFLINE_HINT}", text::causes(&*error));
            let cluster = self.connection.cluster().await.map_err(offline)?;
            let listed: Vec<ClusterCatalog> = live::all(&cluster).await.map_err(offline)?;
            listed.iter().map(|catalog| of_resource(catalog, None)).collect()
        };
        Ok(CatalogList { args: self, entries })
    }

    /// The selected catalogs, of which there must be one.
    pub async fn open(&self, selector: Option<&LabelSelector>) -> Result<Vec<Opened>, Error> {
        Ok(self.list(&[]).await?.open(selector).await?.map_err(|why| format!("{why}\n{OFFLINE_HINT}"))?)
    }
}

impl CatalogList<'_> {
    /// The outer error is this command's own, such as a failed pull. The inner one is what the controller would find.
    pub async fn open(&self, selector: Option<&LabelSelector>) -> Result<Result<Vec<Opened>, NoSources>, Error> {
        let named = self.entries.iter().filter(|entry| entry.terms.is_none());
        let mut selected: Vec<_> = named.zip(0_i32..).map(|(entry, rank)| (entry.name.clone(), -rank, entry)).collect();
        if selected.is_empty() {
            let resources = self.entries.iter().filter_map(|entry| {
                Some((entry.name.as_str(), entry.terms.as_ref()?, entry.place.is_some().then_some(entry)))
            });
            selected = match plan::select(selector, resources) {
                Ok(selected) => selected,
                Err(why) => return Ok(Err(why)),
            };
        }
        let mut opened: Vec<Opened> = Vec::new();
        for (name, priority, entry) in selected {
            let (content, cached) = entry.content.get_or_try_init(|| self.read(entry)).await?.clone();
            opened.push(Opened { name, priority, content, cached });
        }
        Ok(Ok(opened))
    }

    /// The labels of a ClusterCatalog, with the one for its name. `None` for a catalog from `--catalog`.
    pub fn labels(&self, name: &str) -> Option<&BTreeMap<String, String>> {
        Some(&self.entries.iter().find(|entry| entry.name == name)?.terms.as_ref()?.labels)
    }

    /// The package, from each selected catalog that has it.
    pub async fn sources(&self, selector: Option<&LabelSelector>, package: &str) -> Result<Sources, Error> {
        let read = |Opened { name, priority, content, .. }: Opened| match content.package(package) {
            Ok(found) => found.map(|package| Ok(Source { catalog: name, priority, package })),
            Err(error) => Some(Err(NoSources::Malformed { catalog: name, cause: text::causes(&error) })),
        };
        Ok(self.open(selector).await?.and_then(|opened| {
            let known = || opened.iter().flat_map(|catalog| catalog.content.packages());
            let hint =
                if known().any(|name| name == package) { String::new() } else { text::suggestion(package, known()) };
            if !hint.is_empty() {
                output::note("warning", &format!("no catalog has package {package:?}{hint}"));
            }
            opened.into_iter().filter_map(read).collect()
        }))
    }

    async fn read(&self, entry: &Entry) -> Result<(Arc<Catalog>, Option<CacheEntry>), Error> {
        let (CatalogArgs { pull, cache, .. }, place) = (self.args, entry.place.as_deref().unwrap_or_default());
        let (catalog, cached) = if entry.terms.is_none() {
            pull.catalog(place, cache).await?
        } else {
            let pulled = cache.pull(&pull.puller(), place).await;
            pulled.map_err(|error| format!("catalog {:?}: {}", entry.name, text::causes(&error)))?
        };
        Ok((Arc::new(catalog), cached))
    }
}
