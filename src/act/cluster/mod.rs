//! A thin client for objects of any kind, as JSON.
//!
//! Every request has a deadline, few run at once, and every error says what was tried on what. A reply is read into
//! whatever type the caller names, so a large object need never become a tree in memory.

mod discovery;
mod error;
pub mod index;

use std::sync::Arc;
use std::time::Duration;

pub use discovery::Kind;
pub use error::Error;
use futures::{Stream, TryStreamExt, stream};
use http::{Method, Request};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ListMeta, ObjectMeta};
use kube::client::Body;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use url::form_urlencoded;

use crate::api::marks::MANAGER;
use crate::object::{self, ObjectKey};

/// The API server's own limit on a request is 60 seconds.
const DEADLINE: Duration = Duration::from_secs(65);
/// The client speaks HTTP/1.1, so each request in flight is a TLS connection with buffers of its own.
const IN_FLIGHT: usize = 24;
/// How often a request that the API server turned away with 429 is sent again.
const THROTTLE_RETRIES: u32 = 3;
const PAGE: &str = "200";

const JSON: &str = "application/json";
const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";

/// An object of which only the metadata is read.
#[derive(Clone, Debug, Deserialize)]
pub struct Metadata {
    pub metadata: ObjectMeta,
}

/// Which objects of a kind to list. An empty field selects all.
#[derive(Clone, Copy, Default)]
pub struct Selection<'a> {
    pub namespace: &'a str,
    pub labels: &'a str,
    /// Ask for each object's metadata alone.
    pub metadata_only: bool,
}

/// One page of a list.
#[derive(Deserialize)]
struct Page<T> {
    #[serde(default)]
    metadata: ListMeta,
    items: Option<Vec<T>>,
}

#[derive(Clone)]
pub struct Cluster {
    client: kube::Client,
    discovery: Arc<discovery::Cache>,
    in_flight: Arc<Semaphore>,
    /// The user that requests impersonate.
    user: Option<Arc<str>>,
    dry_run: bool,
}

/// One request, before it is sent.
struct Call<'a> {
    /// What is being tried, for errors: "get Deployment a/b".
    action: String,
    method: Method,
    path: String,
    query: Vec<(&'a str, &'a str)>,
    accept: &'a str,
    body: Option<(&'a str, &'a Value)>,
}

impl<'a> Call<'a> {
    fn get(action: String, path: String) -> Self {
        Self { action, method: Method::GET, path, query: Vec::new(), accept: JSON, body: None }
    }

    fn write(action: String, method: Method, path: String, content_type: &'a str, body: &'a Value) -> Self {
        let query = vec![("fieldManager", MANAGER)];
        Self { action, method, path, query, accept: JSON, body: Some((content_type, body)) }
    }
}

impl Cluster {
    /// Give the client's config to [`Cluster::tune`] first.
    pub fn new(client: kube::Client) -> Self {
        let in_flight = Arc::new(Semaphore::new(IN_FLIGHT));
        Self { client, discovery: Arc::default(), in_flight, user: None, dry_run: false }
    }

    /// Turns off the client's own 15 retries, which can take a quarter of an hour, and bounds its connects.
    pub fn tune(mut config: kube::Config) -> kube::Config {
        config.default_retry = false;
        config.connect_timeout = Some(Duration::from_secs(10));
        config
    }

    /// The client underneath, for watches and typed resources. It neither impersonates nor runs dry.
    pub fn client(&self) -> kube::Client {
        self.client.clone()
    }

    /// This cluster as a ServiceAccount sees it.
    pub fn impersonating(&self, namespace: &str, account: &str) -> Self {
        Self { user: Some(format!("system:serviceaccount:{namespace}:{account}").into()), ..self.clone() }
    }

    /// This cluster with writes that are checked but not stored.
    pub fn dry_run(&self) -> Self {
        Self { dry_run: true, ..self.clone() }
    }

    /// The object at its kind's preferred version; `None` if it is absent or its kind is not served.
    pub async fn get<T: DeserializeOwned>(&self, key: &ObjectKey) -> Result<Option<T>, Error> {
        self.get_as(key, JSON).await
    }

    pub async fn metadata(&self, key: &ObjectKey) -> Result<Option<ObjectMeta>, Error> {
        Ok(self.get_as::<Metadata>(key, METADATA).await?.map(|object| object.metadata))
    }

    async fn get_as<T: DeserializeOwned>(&self, key: &ObjectKey, accept: &str) -> Result<Option<T>, Error> {
        let Some(kind) = self.kind(&key.group, &key.kind).await? else { return Ok(None) };
        let call = Call::get(format!("get {key}"), kind.path(&key.namespace, &key.name));
        self.send(Call { accept, ..call }).await.map(Some).or_else(Error::none_if_absent)
    }

    /// The selected objects, read a page at a time as the stream is polled.
    pub fn list<'a, T: DeserializeOwned + 'a>(
        &'a self,
        kind: &'a Kind,
        selection: Selection<'a>,
    ) -> impl Stream<Item = Result<T, Error>> + 'a {
        let pages = stream::try_unfold(Some(String::new()), move |token: Option<String>| async move {
            let Some(token) = token else { return Ok(None) };
            let call = Call {
                query: vec![("limit", PAGE), ("labelSelector", selection.labels), ("continue", &token)],
                accept: if selection.metadata_only { METADATA_LIST } else { JSON },
                ..Call::get(format!("list {kind}"), kind.path(selection.namespace, ""))
            };
            let page: Page<T> = self.send(call).await?;
            let items = stream::iter(page.items.into_iter().flatten().map(Ok));
            Ok::<_, Error>(Some((items, page.metadata.continue_.filter(|token| !token.is_empty()))))
        });
        pages.try_flatten()
    }

    /// Server-side apply, taking the declared fields from whoever holds them.
    ///
    /// A `uid` or `resourceVersion` in the object's metadata is a precondition.
    pub async fn apply<T: DeserializeOwned>(&self, object: &Value) -> Result<T, Error> {
        let (key, path) = self.locate(object).await?;
        let mut call = Call::write(format!("apply {key}"), Method::PATCH, path, "application/apply-patch+yaml", object);
        call.query.push(("force", "true"));
        self.send(call).await
    }

    pub async fn create<T: DeserializeOwned>(&self, object: &Value) -> Result<T, Error> {
        let key = ObjectKey::of(object);
        let path = self.kind_of(object).await?.path(&key.namespace, "");
        self.send(Call::write(format!("create {key}"), Method::POST, path, JSON, object)).await
    }

    /// Replaces the object if its `resourceVersion` is still current.
    pub async fn replace<T: DeserializeOwned>(&self, object: &Value) -> Result<T, Error> {
        let (key, path) = self.locate(object).await?;
        self.send(Call::write(format!("update {key}"), Method::PUT, path, JSON, object)).await
    }

    /// Replaces the object's status if its `resourceVersion` is still current.
    pub async fn replace_status<T: DeserializeOwned>(&self, object: &Value) -> Result<T, Error> {
        let (key, path) = self.locate(object).await?;
        self.send(Call::write(format!("update the status of {key}"), Method::PUT, path + "/status", JSON, object)).await
    }

    /// A JSON patch if `patch` is a list, else a merge patch; `None` if the object is absent.
    pub async fn patch<T: DeserializeOwned>(&self, key: &ObjectKey, patch: &Value) -> Result<Option<T>, Error> {
        let Some(kind) = self.kind(&key.group, &key.kind).await? else { return Ok(None) };
        let format = if patch.is_array() { "application/json-patch+json" } else { "application/merge-patch+json" };
        let path = kind.path(&key.namespace, &key.name);
        let call = Call::write(format!("patch {key}"), Method::PATCH, path, format, patch);
        self.send(call).await.map(Some).or_else(Error::none_if_absent)
    }

    /// Deletes the object if it still has this UID; its dependents follow in the background. Absence is no error.
    pub async fn delete(&self, key: &ObjectKey, uid: &str) -> Result<(), Error> {
        self.delete_with(key, in_background(uid)).await
    }

    /// [`Self::delete`] at the version that `kind` names, since another may need a conversion webhook.
    pub async fn delete_as(&self, kind: &Kind, key: &ObjectKey, uid: &str) -> Result<(), Error> {
        self.send_delete(kind, key, in_background(uid)).await
    }

    /// Deletes the object with these DeleteOptions. Absence is no error.
    pub async fn delete_with(&self, key: &ObjectKey, options: Value) -> Result<(), Error> {
        let Some(kind) = self.kind(&key.group, &key.kind).await? else { return Ok(()) };
        self.send_delete(&kind, key, options).await
    }

    async fn send_delete(&self, kind: &Kind, key: &ObjectKey, mut options: Value) -> Result<(), Error> {
        if self.dry_run {
            // With a body, the API server ignores the query.
            object::set(&mut options, &["dryRun"], json!(["All"]));
        }
        let path = kind.path(&key.namespace, &key.name);
        let call = Call::write(format!("delete {key}"), Method::DELETE, path, JSON, &options);
        self.send::<IgnoredAny>(Call { query: Vec::new(), ..call }).await.map(Some).or_else(Error::none_if_absent)?;
        Ok(())
    }

    /// The API server's `gitVersion`.
    pub async fn version(&self) -> Result<String, Error> {
        let info = self.send(Call::get("read the server's version".to_owned(), "/version".to_owned())).await?;
        Ok(object::text(&info, "/gitVersion").to_owned())
    }

    async fn locate(&self, object: &Value) -> Result<(ObjectKey, String), Error> {
        let key = ObjectKey::of(object);
        let path = self.kind_of(object).await?.path(&key.namespace, &key.name);
        Ok((key, path))
    }

    async fn send<T: DeserializeOwned>(&self, call: Call<'_>) -> Result<T, Error> {
        let mut retries: u32 = 0;
        let reply: bytes::Bytes = loop {
            let attempt = async {
                let _permit = self.in_flight.acquire().await.ok();
                tokio::time::timeout(DEADLINE, self.exchange(&call)).await.unwrap_or(Err(error::Cause::Deadline))
            };
            match attempt.await {
                Err(error::Cause::Refused(status)) if status.code == 429 && retries < THROTTLE_RETRIES => {
                    let asked = status.details.map_or(0, |details| details.retry_after_seconds.min(10));
                    tokio::time::sleep(Duration::from_secs(asked.into()) + Duration::from_millis(50 << retries)).await;
                    retries += 1;
                }
                outcome => break outcome.map_err(|cause| Error::new(&call.action, cause))?,
            }
        };
        serde_json::from_slice(&reply).map_err(|error| Error::new(&call.action, error.into()))
    }

    async fn exchange(&self, call: &Call<'_>) -> Result<bytes::Bytes, error::Cause> {
        let dry = (self.dry_run && call.body.is_some()).then_some(&("dryRun", "All"));
        let pairs = call.query.iter().chain(dry).filter(|(_, value)| !value.is_empty());
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
        let uri = if query.is_empty() { call.path.clone() } else { format!("{}?{query}", call.path) };
        let mut request = Request::builder().method(&call.method).uri(uri).header("accept", call.accept);
        if let Some(user) = &self.user {
            request = request.header("impersonate-user", &**user);
        }
        let body: Body = match call.body {
            Some((content_type, body)) => {
                request = request.header("content-type", content_type);
                encode(body)?.into()
            }
            None => Body::empty(),
        };
        let (head, body) = self.client.send(request.body(body)?).await?.into_parts();
        let reply = body.collect_bytes().await?;
        if head.status.is_success() { Ok(reply) } else { Err(error::Cause::refusal(head.status, &reply)) }
    }
}

fn in_background(uid: &str) -> Value {
    json!({"propagationPolicy": "Background", "preconditions": {"uid": uid}})
}

/// JSON that is also YAML, which is how the API server reads an apply patch. YAML forbids or folds some characters
/// that JSON lets stand, so those are escaped. They can only occur inside strings.
fn encode(body: &Value) -> Result<Vec<u8>, serde_json::Error> {
    let json = serde_json::to_string(body)?;
    let special =
        |c: char| matches!(c, '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}');
    if !json.contains(special) {
        return Ok(json.into_bytes());
    }
    let escape = |c: char| if special(c) { format!("\\u{:04x}", u32::from(c)) } else { c.to_string() };
    Ok(json.chars().map(escape).collect::<String>().into_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn characters_that_yaml_forbids_are_escaped() {
        let body = json!({"a": "é\u{80}\u{85}\u{2028}"});
        assert_eq!(encode(&body).unwrap(), "{\"a\":\"é\\u0080\\u0085\\u2028\"}".as_bytes());
        assert_eq!(serde_json::from_slice::<Value>(&encode(&body).unwrap()).unwrap(), body);
    }
}
