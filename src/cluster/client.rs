//! The requests by which ratline reads. Those that write are in [`super::write`].

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::Stream;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::discovery::{Discovery, discover, resources, versions};
use super::error::Cause;
use super::transport::{Call, JSON, METADATA, Transport};
use super::{Error, Kind, Selection, pages};
use crate::decide::base::object::{self, ObjectKey};
use crate::decide::fbc::Gvk;

/// An object of which only the metadata is read.
#[derive(Clone, Debug, Deserialize)]
pub struct Metadata {
    #[serde(deserialize_with = "crate::decide::base::document::shallow")]
    pub metadata: ObjectMeta,
}

#[derive(Clone)]
pub struct Cluster {
    pub(super) transport: Transport,
    discovery: Arc<Discovery>,
}

impl Cluster {
    /// Give the client's config to [`Cluster::tune`] first.
    pub fn new(client: kube::Client) -> Self {
        Self { transport: Transport::new(client), discovery: Arc::default() }
    }

    /// Turns off the client's own 15 retries, which can take a quarter of an hour, and bounds its connects.
    pub fn tune(mut config: kube::Config) -> kube::Config {
        config.default_retry = false;
        config.connect_timeout = Some(Duration::from_secs(10));
        config
    }

    /// The client underneath, for watches and typed resources. It neither impersonates nor runs dry.
    pub fn client(&self) -> kube::Client {
        self.transport.client.clone()
    }

    /// This cluster as a ServiceAccount sees it.
    pub fn impersonating(&self, namespace: &str, account: &str) -> Self {
        let mut cluster = self.clone();
        cluster.transport.user = Some(format!("system:serviceaccount:{namespace}:{account}").into());
        cluster
    }

    /// This cluster with writes that are checked but not stored.
    pub fn dry_run(&self) -> Self {
        let mut cluster = self.clone();
        cluster.transport.dry_run = true;
        cluster
    }

    /// This cluster with writes that are answered with the object's metadata alone, and not with all that was sent.
    pub fn terse(&self) -> Self {
        let mut cluster = self.clone();
        cluster.transport.is_terse = true;
        cluster
    }

    /// This cluster with request slots of its own, which its clones share. Requests that hang hold up no other lane.
    pub fn in_own_lane(&self) -> Self {
        Self { transport: self.transport.in_own_lane(), discovery: self.discovery.clone() }
    }

    /// The object at its kind's preferred version; `None` if it is absent or its kind is not served.
    pub async fn get<T: DeserializeOwned>(&self, key: &ObjectKey) -> Result<Option<T>, Error> {
        self.get_as(key, JSON).await
    }

    /// [`Self::get`] at the version that `kind` names.
    pub async fn get_at<T: DeserializeOwned>(&self, kind: &Kind, key: &ObjectKey) -> Result<Option<T>, Error> {
        self.send_get(kind, key, JSON).await
    }

    pub async fn metadata(&self, key: &ObjectKey) -> Result<Option<ObjectMeta>, Error> {
        Ok(self.get_as::<Metadata>(key, METADATA).await?.map(|object| object.metadata))
    }

    async fn get_as<T: DeserializeOwned>(&self, key: &ObjectKey, accept: &str) -> Result<Option<T>, Error> {
        let Some(kind) = self.kind(&key.group, &key.kind).await? else { return Ok(None) };
        self.send_get(&kind, key, accept).await
    }

    async fn send_get<T: DeserializeOwned>(
        &self,
        kind: &Kind,
        key: &ObjectKey,
        accept: &str,
    ) -> Result<Option<T>, Error> {
        let call = Call::get(format!("get {key}"), kind.path(&key.namespace, &key.name));
        self.transport.send(call.accepting(accept)).await.map(Some).or_else(Error::none_if_absent)
    }

    /// The selected objects, read a page at a time as the stream is polled.
    pub fn list<'a, T: DeserializeOwned + 'a>(
        &'a self,
        kind: &'a Kind,
        selection: Selection<'a>,
    ) -> impl Stream<Item = Result<T, Error>> + 'a {
        pages::list(&self.transport, kind, selection)
    }

    /// The API server's `gitVersion`.
    pub async fn version(&self) -> Result<String, Error> {
        let info =
            self.transport.send(Call::get("read the server's version".to_owned(), "/version".to_owned())).await?;
        Ok(object::text(&info, "/gitVersion").to_owned())
    }

    /// A kind at its preferred version, if the cluster serves it.
    pub async fn kind(&self, group: &str, kind: &str) -> Result<Option<Arc<Kind>>, Error> {
        self.discovery.kind_at(&self.transport, group, "", kind).await
    }

    /// The kind of an object at the object's own version.
    pub async fn kind_of(&self, object: &Value) -> Result<Arc<Kind>, Error> {
        let (key, (_, version)): (ObjectKey, (&str, &str)) = (ObjectKey::of(object), object::group_version(object));
        self.discovery.kind_at(&self.transport, &key.group, version, &key.kind).await?.ok_or_else(|| {
            let kind: String = format!("{} in {}", key.kind, object::text(object, "/apiVersion"));
            Error::new(&format!("write {key}"), Cause::Unserved(kind))
        })
    }

    /// Whether the cluster serves a kind at this moment. Nothing remembered is consulted.
    pub async fn serves(&self, group: &str, version: &str, kind: &str) -> Result<bool, Error> {
        Ok(self.kinds_in(group, version).await?.iter().any(|found| found.kind == kind))
    }

    /// The kinds that one version of a group has at this moment or, if `version` is empty, that any has.
    pub async fn kinds_in(&self, group: &str, version: &str) -> Result<Vec<Kind>, Error> {
        discover(&self.transport, group, version).await
    }

    /// A value that changes once the API server stores the kind at another version.
    pub async fn storage_hash(&self, kind: &Kind) -> Result<Option<String>, Error> {
        let mut resources = resources(&self.transport, &kind.group, &kind.version).await?.into_iter();
        Ok(resources.find(|resource| resource.name == kind.plural).and_then(|resource| resource.storage_version_hash))
    }

    /// Each kind that a group serves now, at its preferred version.
    pub async fn kinds_by_plural(&self, group: &str) -> Result<BTreeMap<String, Gvk>, Error> {
        // In reverse, so that the preferred version is the one that stays.
        let kinds = self.kinds_in(group, "").await?.into_iter().rev();
        Ok(kinds.map(|Kind { group, version, kind, plural, .. }| (plural, Gvk { group, version, kind })).collect())
    }

    /// By plural, all the names of each kind that a group serves.
    pub async fn names_in(&self, group: &str) -> Result<BTreeMap<String, BTreeSet<String>>, Error> {
        let mut names: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
        for version in versions(&self.transport, group).await? {
            for it in resources(&self.transport, group, &version).await?.into_iter().filter(|it| !it.name.contains('/'))
            {
                let all =
                    [it.name.clone(), it.singular_name, it.kind].into_iter().chain(it.short_names.unwrap_or_default());
                names.entry(it.name).or_default().extend(all);
            }
        }
        Ok(names)
    }

    /// Forgets a group, after the versions that it serves may have changed.
    pub async fn forget(&self, group: &str) {
        self.discovery.forget(group).await;
    }
}
