//! Lists objects in pages that are bounded in bytes, and decodes them one at a time.

use futures::{Stream, TryStreamExt, stream};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::transport::{Call, JSON, Transport};
use super::{Error, Kind};
use crate::decide::base::object::ObjectKey;

const MAX_PAGE_OBJECTS: usize = 200;
/// The API server pages by count. A page that turns out longer than this is dropped, and asked for with fewer objects.
const MAX_PAGE_BYTES: usize = 2 << 20;

const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";

/// Which objects of a kind to list. An empty field selects all.
#[derive(Clone, Copy, Default)]
pub struct Selection<'a> {
    pub namespace: &'a str,
    pub labels: &'a str,
    pub fields: &'a str,
    /// Ask for each object's metadata alone.
    pub metadata_only: bool,
}

#[derive(Deserialize)]
struct Page {
    #[serde(default)]
    metadata: ListMeta,
    items: Option<Vec<Box<RawValue>>>,
}

#[derive(Deserialize)]
struct Named {
    metadata: Name,
}

#[derive(Deserialize)]
struct Name {
    #[serde(default)]
    namespace: String,
    name: String,
}

/// Where the next page begins, and how many objects to ask for.
struct Cursor {
    token: String,
    limit: usize,
}

pub(super) fn list<'a, T: DeserializeOwned + 'a>(
    transport: &'a Transport,
    kind: &'a Kind,
    selection: Selection<'a>,
) -> impl Stream<Item = Result<T, Error>> + 'a {
    let unreadable = move |error: serde_json::Error| Error::new(&format!("list {kind}"), error.into());
    let start = Cursor { token: String::new(), limit: MAX_PAGE_OBJECTS };
    let pages = stream::try_unfold(Some(start), move |cursor: Option<Cursor>| async move {
        let Some(Cursor { mut token, mut limit }) = cursor else { return Ok(None) };
        let reply = loop {
            let count = limit.to_string();
            let accept = if selection.metadata_only { METADATA_LIST } else { JSON };
            let mut call = Call::get(format!("list {kind}"), kind.path(selection.namespace, "")).accepting(accept);
            call.query = vec![("limit", &count), ("labelSelector", selection.labels), ("continue", &token)];
            call.query.extend((!selection.fields.is_empty()).then_some(("fieldSelector", selection.fields)));
            match transport.fetch(&call, if limit > 1 { MAX_PAGE_BYTES } else { usize::MAX }).await {
                Err(error) if error.is_too_long() => limit = limit.div_ceil(8),
                Err(error) if let Some(fresh) = fresh_token(&error).filter(|fresh| *fresh != token) => token = fresh,
                reply => break reply?,
            }
        };
        let page: Page = serde_json::from_slice(&reply).map_err(unreadable)?;
        let limit = if reply.len() < MAX_PAGE_BYTES / 4 { MAX_PAGE_OBJECTS.min(limit * 2) } else { limit };
        let next = page.metadata.continue_.filter(|token| !token.is_empty()).map(|token| Cursor { token, limit });
        let items = page.items.into_iter().flatten().map(move |item| decode(&item, kind));
        Ok::<_, Error>(Some((stream::iter(items), next)))
    });
    pages.try_flatten()
}

/// Once etcd has dropped the revision that a list began at, the API server offers to go on from the same key at the
/// present one. No object that has existed all along is missed.
fn fresh_token(error: &Error) -> Option<String> {
    error.status().filter(|status| status.code == 410)?.metadata.as_ref()?.continue_.clone().filter(|it| !it.is_empty())
}

/// An error names the object.
fn decode<T: DeserializeOwned>(item: &RawValue, kind: &Kind) -> Result<T, Error> {
    serde_json::from_str(item.get()).map_err(|error| {
        let key = |Named { metadata }: Named| {
            ObjectKey::new(&kind.group, &kind.kind, &metadata.namespace, &metadata.name).to_string()
        };
        let named = serde_json::from_str(item.get()).map_or_else(|_| kind.to_string(), key);
        Error::new(&format!("read {named}"), error.into())
    })
}
