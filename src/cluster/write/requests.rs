//! The requests that write one object.

use std::sync::Arc;

use http::Method;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

use super::Permit;
use crate::cluster::transport::{Call, JSON};
use crate::cluster::{Cluster, Error, Kind};
use crate::decide::base::object::{self, ObjectKey};

pub struct Writer<'a> {
    cluster: &'a Cluster,
    /// The kind of every object that it writes. Without one, discovery is asked.
    kind: Option<Arc<Kind>>,
    /// The only namespace that it writes to, if it is held to one.
    namespace: Option<&'a str>,
}

impl<'a> Writer<'a> {
    pub(super) fn new(cluster: &'a Cluster) -> Self {
        Self { cluster, kind: None, namespace: None }
    }

    /// Writes at the version that `kind` names, since another may need a conversion webhook.
    pub(super) fn of_kind(cluster: &'a Cluster, kind: Kind, namespace: Option<&'a str>) -> Self {
        Self { cluster, kind: Some(Arc::new(kind)), namespace }
    }

    /// Server-side apply, taking the declared fields from whoever holds them.
    ///
    /// A `uid` or `resourceVersion` in the object's metadata is a precondition.
    pub async fn apply<T: DeserializeOwned>(&self, object: &Value) -> Result<T, Error> {
        self.apply_json(object, object.to_string()).await
    }

    /// [`Self::apply`] of `json`. Of `object`, only the kind and name are read.
    pub(super) async fn apply_json<T: DeserializeOwned>(&self, object: &Value, json: String) -> Result<T, Error> {
        let (key, path) = self.locate(object, true).await?;
        let mut call = call(format!("apply {key}"), Method::PATCH, path, "application/apply-patch+yaml", json);
        // Field validation would have the server parse the body a second time, only to find duplicate keys, which
        // JSON written from a map cannot have. An apply with an undeclared field is refused either way.
        call.query.extend([("force", "true"), ("fieldValidation", "Ignore")]);
        self.cluster.transport.send(call).await
    }

    pub async fn create<T: DeserializeOwned>(&self, object: &Value) -> Result<T, Error> {
        let (key, path) = self.locate(object, false).await?;
        self.cluster.transport.send(call(format!("create {key}"), Method::POST, path, JSON, object.to_string())).await
    }

    /// Replaces the object if its `resourceVersion` is still current.
    pub async fn replace<T: DeserializeOwned>(&self, object: &Value) -> Result<T, Error> {
        let (key, path) = self.locate(object, true).await?;
        self.cluster.transport.send(call(format!("update {key}"), Method::PUT, path, JSON, object.to_string())).await
    }

    /// Replaces the object's status if its `resourceVersion` is still current.
    pub async fn replace_status<T: DeserializeOwned>(&self, object: &Value) -> Result<T, Error> {
        let (key, path) = self.locate(object, true).await?;
        let action = format!("update the status of {key}");
        self.cluster.transport.send(call(action, Method::PUT, path + "/status", JSON, object.to_string())).await
    }

    /// A JSON patch if `patch` is a list, else a merge patch; `None` if the object is absent.
    pub async fn patch<T: DeserializeOwned>(&self, key: &ObjectKey, patch: &Value) -> Result<Option<T>, Error> {
        let Some(path) = self.path(key).await? else { return Ok(None) };
        let format = if patch.is_array() { "application/json-patch+json" } else { "application/merge-patch+json" };
        let call = call(format!("patch {key}"), Method::PATCH, path, format, patch.to_string());
        self.cluster.transport.send(call).await.map(Some).or_else(Error::none_if_absent)
    }

    /// Deletes the object if it still has this UID; its dependents follow in the background. Absence is no error.
    pub async fn delete(&self, key: &ObjectKey, uid: &str) -> Result<(), Error> {
        self.delete_with(key, json!({"uid": uid}), "Background").await
    }

    pub(super) async fn delete_with(
        &self,
        key: &ObjectKey,
        preconditions: Value,
        propagation: &str,
    ) -> Result<(), Error> {
        let Some(path) = self.path(key).await? else { return Ok(()) };
        let mut options = json!({"propagationPolicy": propagation, "preconditions": preconditions});
        if self.cluster.transport.dry_run {
            // With a body, the API server ignores the query.
            object::set(&mut options, &["dryRun"], json!(["All"]));
        }
        let mut call = call(format!("delete {key}"), Method::DELETE, path, JSON, options.to_string());
        call.query.clear();
        self.cluster.transport.send::<IgnoredAny>(call).await.map(Some).or_else(Error::none_if_absent).map(drop)
    }

    /// The path of an object at its own version or, unless it `is_named`, of its collection.
    async fn locate(&self, object: &Value, is_named: bool) -> Result<(ObjectKey, String), Error> {
        let key = ObjectKey::of(object);
        let kind = match &self.kind {
            Some(kind) => kind.clone(),
            None => self.cluster.kind_of(object).await?,
        };
        let path = kind.path(self.namespace.unwrap_or(&key.namespace), if is_named { &key.name } else { "" });
        Ok((key, path))
    }

    /// `None` if the kind is not served.
    async fn path(&self, key: &ObjectKey) -> Result<Option<String>, Error> {
        let kind = match &self.kind {
            Some(kind) => Some(kind.clone()),
            None => self.cluster.kind(&key.group, &key.kind).await?,
        };
        Ok(kind.map(|kind| kind.path(self.namespace.unwrap_or(&key.namespace), &key.name)))
    }
}

fn call(action: String, method: Method, path: String, content_type: &str, json: String) -> Call<'_> {
    Call::write(Permit(()), action, method, path, content_type, json)
}
