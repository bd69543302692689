//! Which kinds the cluster serves, and at which paths.
//!
//! Only a kind that was found is remembered, so one that appears later is seen at once. A request for a remembered
//! kind that has gone since gets a 404, which reads as an absent object. Callers that ask about one group at
//! the same time share the answer.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroup, APIResource, APIResourceList};
use tokio::sync::RwLock;

use super::kind::{Kind, path};
use super::transport::{Call, Transport};
use super::{Error, Turns};

#[derive(Default)]
pub(super) struct Discovery {
    /// The kinds found so far, by group, version and kind. The version is empty for the preferred one.
    kinds: RwLock<HashMap<[String; 3], Arc<Kind>>>,
    /// By group and version. A turn is held while that is being asked about, and tells when that was last done.
    turns: Turns<[String; 2], Option<Instant>>,
}

impl Discovery {
    pub(super) async fn forget(&self, group: &str) {
        self.kinds.write().await.retain(|[known, ..], _| known != group);
    }

    pub(super) async fn kind_at(
        &self,
        transport: &Transport,
        group: &str,
        version: &str,
        kind: &str,
    ) -> Result<Option<Arc<Kind>>, Error> {
        let key = [group, version, kind].map(str::to_owned);
        let known = async || self.kinds.read().await.get(&key).cloned();
        if let Some(kind) = known().await {
            return Ok(Some(kind));
        }
        let wanted_at = Instant::now();
        let mut last_asked = self.turns.take([group, version].map(str::to_owned)).await;
        let kind = known().await;
        let now = Instant::now();
        if kind.is_some() || last_asked.is_some_and(|at| at > wanted_at) {
            return Ok(kind);
        }
        let found = discover(transport, group, version).await?;
        *last_asked = Some(now);
        let mut cache = self.kinds.write().await;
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
