//! Which kinds the cluster serves, and at which paths.
//!
//! Only a kind that was found is remembered, so one that appears later is seen at once. A request for a remembered
//! kind that has gone since gets a 404, which reads as an absent object.

use std::collections::HashMap;
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroup, APIResource, APIResourceList};
use tokio::sync::RwLock;

use super::Error;
use super::kind::{Kind, path};
use super::transport::{Call, Transport};

/// The kinds found so far, by group, version and kind. The version is empty for the preferred one.
#[derive(Default)]
pub(super) struct Discovery(RwLock<HashMap<[String; 3], Arc<Kind>>>);

impl Discovery {
    pub(super) async fn forget(&self, group: &str) {
        self.0.write().await.retain(|[known, ..], _| known != group);
    }

    pub(super) async fn kind_at(
        &self,
        transport: &Transport,
        group: &str,
        version: &str,
        kind: &str,
    ) -> Result<Option<Arc<Kind>>, Error> {
        let key = [group, version, kind].map(str::to_owned);
        if let Some(known) = self.0.read().await.get(&key) {
            return Ok(Some(known.clone()));
        }
        let found: Vec<Kind> = discover(transport, group, version).await?;
        let mut cache = self.0.write().await;
        // In reverse, so that the most preferred version of a kind is the one that stays.
        for kind in found.into_iter().rev().map(Arc::new) {
            cache.insert([group, &kind.version, &kind.kind].map(str::to_owned), kind.clone());
            cache.insert([group, version, &kind.kind].map(str::to_owned), kind);
        }
        Ok(cache.get(&key).cloned())
    }
}

/// The kinds of one version of a group or, if `version` is empty, of all its versions, the preferred one first.
pub(super) async fn discover(transport: &Transport, group: &str, version: &str) -> Result<Vec<Kind>, Error> {
    let versions: Vec<String> = match (group, version) {
        ("", "") => vec!["v1".to_owned()],
        (_, "") => versions(transport, group).await?,
        _ => vec![version.to_owned()],
    };
    let mut kinds: Vec<Kind> = Vec::new();
    for version in versions {
        let resources = resources(transport, group, &version).await?.into_iter();
        kinds.extend(resources.filter(|resource| !resource.name.contains('/')).map(|resource| Kind {
            group: group.to_owned(),
            version: version.clone(),
            kind: resource.kind,
            plural: resource.name,
            namespaced: resource.namespaced,
        }));
    }
    Ok(kinds)
}

/// The versions of a group, the preferred one first.
pub(super) async fn versions(transport: &Transport, group: &str) -> Result<Vec<String>, Error> {
    let found: Option<APIGroup> = transport.send(call(group, "")).await.map(Some).or_else(Error::none_if_absent)?;
    Ok(found.into_iter().flat_map(|group| group.versions).map(|served| served.version).collect())
}

pub(super) async fn resources(transport: &Transport, group: &str, version: &str) -> Result<Vec<APIResource>, Error> {
    let list: Option<APIResourceList> =
        transport.send(call(group, version)).await.map(Some).or_else(Error::none_if_absent)?;
    Ok(list.map(|list| list.resources).unwrap_or_default())
}

fn call(group: &str, version: &str) -> Call<'static> {
    Call::get(format!("discover the API group {group:?}"), path(group, &[version]))
}
