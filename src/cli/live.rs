//! An extension on the cluster, with its record.

use futures::TryStreamExt;
use kube::{Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::json;

use super::Error;
use crate::cluster::index::Shallow;
use crate::cluster::records;
use crate::cluster::{Cluster, Selection};
use crate::decide::api::ClusterExtension;
use crate::decide::base::text;
use crate::decide::plan::recovery::{self, Evidence, Found, Recovery};
use crate::decide::record::Record;

pub const CONTROLLER_NAMESPACE: &str = "ratline-system";

#[derive(clap::Args)]
pub struct Records {
    /// The namespace of the controller, where the release records are
    #[arg(long, value_name = "NAME", default_value = CONTROLLER_NAMESPACE, help_heading = "Cluster")]
    pub controller_namespace: String,
}

impl Records {
    /// `None` if nothing was ever installed.
    pub async fn of(&self, cluster: &Cluster, extension: &ClusterExtension) -> Result<Option<Record>, Error> {
        let secret = records::record_key(&self.controller_namespace, &extension.name_any());
        let found = self.read(cluster, extension).await?.map(|found| found.record);
        Ok(found.transpose().map_err(|error| format!("the record in {secret} {error}"))?)
    }

    /// The record that the controller would work from, as far as the Secret and the status tell.
    pub async fn trusted(&self, cluster: &Cluster, extension: &ClusterExtension) -> Result<Record, Error> {
        let evidence = Evidence {
            secret: records::record_key(&self.controller_namespace, &extension.name_any()),
            spec: &extension.spec,
            reported: extension.status.as_ref().and_then(|status| status.install.as_ref()),
            reported_files: None,
            deployments: Vec::new(),
        };
        let (Recovery::Use(record)
        | Recovery::Rewrite(record)
        | Recovery::Rebuild(record, _)
        | Recovery::InstallOver(record)) = recovery::recover(self.read(cluster, extension).await?.as_ref(), &evidence)?;
        Ok(record)
    }

    async fn read(&self, cluster: &Cluster, extension: &ClusterExtension) -> Result<Option<Found>, Error> {
        let namespace = &self.controller_namespace;
        let name = extension.name_any();
        let found = records::read(cluster, namespace, &name).await?;
        if found.is_none() && extension.status.as_ref().is_some_and(|status| status.install.is_some()) {
            let secret = records::record_key(namespace, &name);
            return Err(format!("there is no {secret}; if ratline runs elsewhere, pass --controller-namespace").into());
        }
        Ok(found)
    }
}

/// Every ClusterExtension, or every ClusterCatalog.
pub async fn all<T: Resource<DynamicType = ()> + DeserializeOwned>(cluster: &Cluster) -> Result<Vec<T>, Error> {
    let kind = cluster.kind_of(&json!({"apiVersion": T::api_version(&()), "kind": T::kind(&())})).await?;
    Ok(cluster.list(&kind, Selection::default()).map_ok(|Shallow(resource)| resource).try_collect().await?)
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
