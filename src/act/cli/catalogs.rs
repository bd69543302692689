//! The catalogs that a command reads: those named by `--catalog`, or else the cluster's.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::ResourceExt;
use kube::core::{Selector, SelectorExt};

use super::connect::Connection;
use super::pull::Pull;
use super::{Error, live};
use crate::api::{AvailabilityMode, ClusterCatalog, marks};
use crate::catalog::Catalog;
use crate::resolve::Source;
use crate::text;

#[derive(clap::Args)]
pub struct Catalogs {
    /// A catalog to read; of several, the earlier has priority [default: those of the cluster]
    #[arg(long = "catalog", value_name = "DIR|IMAGE")]
    places: Vec<String>,
    #[command(flatten)]
    pub connection: Connection,
    #[command(flatten)]
    pub pull: Pull,
}

pub struct Opened {
    pub name: String,
    pub priority: i32,
    pub content: Catalog,
}

impl Catalogs {
    pub fn are_on_cluster(&self) -> bool {
        self.places.is_empty()
    }

    /// The selector applies only to the cluster's catalogs: others have no labels.
    pub async fn open(&self, selector: Option<&LabelSelector>) -> Result<Vec<Opened>, Error> {
        let mut opened: Vec<Opened> = Vec::new();
        for (place, rank) in self.places.iter().zip(0_i32..) {
            opened.push(Opened { name: place.clone(), priority: -rank, content: self.pull.catalog(place).await? });
        }
        if self.are_on_cluster() {
            for (name, priority, image) in self.served(selector).await? {
                let content = Catalog::from_image(&self.pull.puller(), &image)
                    .await
                    .map_err(|error| format!("catalog {name:?}: {}", text::causes(&error)))?;
                opened.push(Opened { name, priority, content });
            }
        }
        Ok(opened)
    }

    /// Each catalog that has the package.
    pub async fn sources(&self, selector: Option<&LabelSelector>, package: &str) -> Result<Vec<Source>, Error> {
        let mut sources: Vec<Source> = Vec::new();
        for Opened { name, priority, content } in self.open(selector).await? {
            sources.extend(content.package(package)?.map(|package| Source { catalog: name, priority, package }));
        }
        Ok(sources)
    }

    /// The name, priority and image of each selected ClusterCatalog: by digest, so it is what the controller sees.
    async fn served(&self, selector: Option<&LabelSelector>) -> Result<Vec<(String, i32, String)>, Error> {
        let offline = |error: Error| -> String {
            format!("{}\nto work without a cluster, pass --catalog DIR|IMAGE", text::causes(&*error))
        };
        let cluster = self.connection.cluster().await.map_err(offline)?;
        let listed: Vec<ClusterCatalog> = live::all(&cluster).await.map_err(offline)?;
        let selector: Selector = selector.cloned().unwrap_or_default().try_into()?;
        let mut served: Vec<(String, i32, String)> = Vec::new();
        for catalog in listed {
            let (name, mut labels) = (catalog.name_any(), catalog.labels().clone());
            labels.insert(marks::CATALOG_NAME.to_owned(), name.clone());
            if !selector.matches(&labels) || catalog.spec.availability_mode == AvailabilityMode::Unavailable {
                continue;
            }
            let Some(source) = catalog.status.and_then(|status| status.resolved_source) else {
                return Err(format!(
                    "catalog {name:?} is not being served; see kubectl describe clustercatalog {name}"
                )
                .into());
            };
            served.push((name, catalog.spec.priority, source.image.reference));
        }
        if served.is_empty() {
            return Err("no available ClusterCatalog is selected; create one, or pass --catalog DIR|IMAGE".into());
        }
        Ok(served)
    }
}
