//! An extension on the cluster, with its record.

use futures::TryStreamExt;
use kube::{Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::json;

use super::Error;
use crate::api::ClusterExtension;
use crate::cluster::{Cluster, Selection};
use crate::record::Record;
use crate::{release, text};

#[derive(clap::Args)]
pub struct Records {
    /// The namespace of the controller, where the release records are
    #[arg(long, value_name = "NAME", default_value = "ratline-system", help_heading = "Cluster")]
    pub controller_namespace: String,
}

impl Records {
    /// `None` if nothing was ever installed.
    pub async fn of(&self, cluster: &Cluster, extension: &ClusterExtension) -> Result<Option<Record>, Error> {
        let (namespace, name): (&str, String) = (&self.controller_namespace, extension.name_any());
        let secret = release::record_key(namespace, &name).to_string();
        match release::read(cluster, namespace, &name).await? {
            Some(found) => Ok(Some(found.record.map_err(|error| format!("the record in {secret} {error}"))?)),
            None if extension.status.as_ref().is_some_and(|status| status.install.is_some()) => {
                Err(format!("there is no {secret}; if ratline runs elsewhere, pass --controller-namespace").into())
            }
            None => Ok(None),
        }
    }
}

/// Every ClusterExtension, or every ClusterCatalog.
pub async fn all<T: Resource<DynamicType = ()> + DeserializeOwned>(cluster: &Cluster) -> Result<Vec<T>, Error> {
    let kind = cluster.kind_of(&json!({"apiVersion": T::api_version(&()), "kind": T::kind(&())})).await?;
    Ok(cluster.list(&kind, Selection::default()).try_collect().await?)
}

pub async fn extension(cluster: &Cluster, name: &str) -> Result<ClusterExtension, Error> {
    let mut all: Vec<ClusterExtension> = all(cluster).await?;
    match all.iter().position(|extension| extension.name_any() == name) {
        Some(found) => Ok(all.swap_remove(found)),
        None if all.is_empty() => Err(format!("there is no ClusterExtension {name:?}, nor any other").into()),
        None => {
            let others = text::list(all.iter().map(ResourceExt::name_any), ", ", 10);
            Err(format!("there is no ClusterExtension {name:?}, only {others}").into())
        }
    }
}
