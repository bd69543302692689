//! catalogd's HTTP API. A response is read from disk as the client takes it, from the content that was current when
//! the request came.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;
use std::time::SystemTime;

use axum::body::Body;
use axum::extract::{Path, Query};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Router};
use futures::{StreamExt, stream};
use http::{Extensions, HeaderMap, HeaderName, StatusCode, Version, header};
use tokio::sync::{Semaphore, SemaphorePermit};
use tower_http::compression::predicate::{Predicate, SizeAbove};
use tower_http::compression::{CompressionLayer, CompressionLevel};

use super::{Catalog, Filter};
use crate::registry::image::blocking;

const PRIVATE: &str = "this catalog was pulled with credentials; send a bearer token that may get its ClusterCatalog\n";
const CHUNK_BYTES: u64 = 128 << 10;
const SMALL_CHUNK_BYTES: u64 = 16 << 10;
/// What fits one packet is not worth compressing.
const GZIP_FROM_BYTES: u16 = 1400;

/// A response with a compressor and large chunks holds about 600 KB, so only this many have them at once. The others
/// are sent uncompressed, in small chunks.
static BUFFERS: Semaphore = Semaphore::const_new(16);
/// Each search and each read takes a thread. They have separate limits, since a search may read the whole catalog.
static SEARCHES: Semaphore = Semaphore::const_new(4);
static READS: Semaphore = Semaphore::const_new(4);

/// Marks a response that holds one of the [`BUFFERS`].
#[derive(Clone)]
struct Compressible;

/// A catalog as it is served.
#[derive(Clone)]
pub(crate) struct Served {
    pub(crate) catalog: Arc<Catalog>,
    /// In whole seconds, and the same on every replica.
    pub(crate) modified: SystemTime,
}

pub(crate) enum Lookup {
    Unknown,
    NotLoaded,
    /// The catalog is private, and the request has no valid token.
    Unauthenticated,
    Forbidden,
    /// The catalog is private, and the API server did not say who may read it.
    Unverified,
    Found(Served),
}

/// `look_up` is given the catalog's name and the request's bearer token.
pub(crate) fn router<Found: Future<Output = Lookup> + Send + 'static>(
    look_up: impl Fn(String, Option<String>) -> Found + Clone + Send + Sync + 'static,
) -> Router {
    let answer = move |name: String, filter: Filter, request: HeaderMap| async move {
        match look_up(name, bearer_token(&request)).await {
            Lookup::Found(served) => respond(served, filter, &request).await.unwrap_or_else(|error| {
                tracing::warn!(%error, "cannot read a cached catalog");
                not_loaded()
            }),
            Lookup::NotLoaded => not_loaded(),
            Lookup::Unauthenticated => {
                (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], PRIVATE).into_response()
            }
            Lookup::Forbidden => (StatusCode::FORBIDDEN, PRIVATE).into_response(),
            Lookup::Unverified => unavailable("the token cannot be checked at the moment\n"),
            Lookup::Unknown => (StatusCode::NOT_FOUND, "no such catalog is available\n").into_response(),
        }
    };
    let metas = answer.clone();
    let marked = |_: StatusCode, _: Version, _: &HeaderMap, marks: &Extensions| marks.get::<Compressible>().is_some();
    Router::new()
        .route("/catalogs/{name}/api/v1/all", get(|Path(name), request| answer(name, Filter::default(), request)))
        .route("/catalogs/{name}/api/v1/metas", get(|Path(name), Query(filter), request| metas(name, filter, request)))
        .layer(
            CompressionLayer::new()
                .quality(CompressionLevel::Precise(2))
                .compress_when(SizeAbove::new(GZIP_FROM_BYTES.into()).and(marked)),
        )
}

fn bearer_token(request: &HeaderMap) -> Option<String> {
    let (scheme, token) = request.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    (scheme.eq_ignore_ascii_case("bearer") && !token.trim().is_empty()).then(|| token.trim().to_owned())
}

fn not_loaded() -> Response {
    unavailable("the catalog is not loaded yet\n")
}

fn unavailable(why: &'static str) -> Response {
    (StatusCode::SERVICE_UNAVAILABLE, [(header::RETRY_AFTER, "1")], why).into_response()
}

async fn respond(Served { catalog, modified }: Served, filter: Filter, request: &HeaderMap) -> io::Result<Response> {
    // HTTP says to ignore a date or a range that does not parse.
    let date = |name: HeaderName| httpdate::parse_http_date(request.get(name)?.to_str().ok()?).ok();
    let last_modified = [(header::LAST_MODIFIED, httpdate::fmt_http_date(modified))];
    // There are no entity tags, so only `*` matches one. A condition on tags overrides its counterpart on dates.
    let any_tag = |name: HeaderName| request.get(name).map(|tags| tags == "*");
    if !any_tag(header::IF_MATCH).unwrap_or(date(header::IF_UNMODIFIED_SINCE).is_none_or(|since| modified <= since)) {
        return Ok(StatusCode::PRECONDITION_FAILED.into_response());
    }
    if any_tag(header::IF_NONE_MATCH).unwrap_or(date(header::IF_MODIFIED_SINCE).is_some_and(|since| modified <= since))
    {
        return Ok((StatusCode::NOT_MODIFIED, last_modified).into_response());
    }

    let selecting = catalog.clone();
    let selected = in_turn(&SEARCHES, move || selecting.select(&filter)).await?;
    let size: u64 = selected.iter().map(|bytes| bytes.end - bytes.start).sum();
    let same_content = !request.contains_key(header::IF_RANGE) || date(header::IF_RANGE) == Some(modified);
    let range = if same_content { request.get(header::RANGE) } else { None };
    let requested = range.and_then(|range| byte_range(range.to_str().ok()?, size));
    let (status, content_range) = match &requested {
        None => (StatusCode::OK, None),
        Some(part) if part.is_empty() => {
            let whole = [(header::CONTENT_RANGE, format!("bytes */{size}"))];
            return Ok((StatusCode::RANGE_NOT_SATISFIABLE, whole).into_response());
        }
        Some(part) => (StatusCode::PARTIAL_CONTENT, Some(format!("bytes {}-{}/{size}", part.start, part.end - 1))),
    };
    let part = requested.unwrap_or(0..size);
    let headers = [
        (header::CONTENT_TYPE, "application/jsonl".to_owned()),
        (header::ACCEPT_RANGES, "bytes".to_owned()),
        (header::CONTENT_LENGTH, (part.end - part.start).to_string()),
    ];
    let content_range = content_range.map(|range| [(header::CONTENT_RANGE, range)]);
    let buffers = BUFFERS.try_acquire().ok();
    let mark = buffers.is_some().then_some(Extension(Compressible));
    Ok((status, last_modified, headers, content_range, mark, body(catalog, selected, part, buffers)).into_response())
}

async fn in_turn<T: Send + 'static>(threads: &'static Semaphore, work: impl FnOnce() -> T + Send + 'static) -> T {
    let turn = threads.acquire().await.ok();
    // The thread holds the turn, because it runs on if the client goes away.
    blocking(move || (work(), turn).0).await
}

/// The one range that a `Range` header asks for; empty if it is past the end. Any other header may be ignored.
fn byte_range(header: &str, size: u64) -> Option<Range<u64>> {
    match header.strip_prefix("bytes=")?.trim().split_once('-')? {
        ("", last) => Some(size.saturating_sub(last.parse().ok()?)..size),
        (first, "") => Some(first.parse().ok()?..size),
        (first, last) => Some(first.parse().ok()?..last.parse::<u64>().ok()?.saturating_add(1).min(size)),
    }
}

/// `part` of the selected lines, as if they followed each other.
fn body(
    catalog: Arc<Catalog>,
    selected: Vec<Range<u64>>,
    part: Range<u64>,
    buffers: Option<SemaphorePermit<'static>>,
) -> Body {
    let mut passed: u64 = 0;
    let chunks = selected.into_iter().flat_map(move |bytes| {
        let place = |offset: u64| (bytes.start + offset.saturating_sub(passed)).min(bytes.end);
        let (start, end) = (place(part.start), place(part.end));
        passed += bytes.end - bytes.start;
        // Using `buffers` here keeps them taken for as long as the body lives.
        let step = if buffers.is_some() { CHUNK_BYTES } else { SMALL_CHUNK_BYTES };
        (start..end).step_by(step as usize).map(move |from| from..end.min(from + step))
    });
    Body::from_stream(stream::iter(chunks).then(move |bytes| {
        let catalog = catalog.clone();
        in_turn(&READS, move || {
            let mut chunk = vec![0; (bytes.end - bytes.start) as usize];
            catalog.read(bytes).read_exact(&mut chunk).map(|()| chunk)
        })
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_is_clipped_to_the_content() {
        assert_eq!(byte_range("bytes=2-4", 10), Some(2..5));
        assert_eq!(byte_range("bytes=2-18446744073709551615", 10), Some(2..10));
        assert_eq!(byte_range("bytes=7-", 10), Some(7..10));
        assert_eq!(byte_range("bytes=-3", 10), Some(7..10));
        assert_eq!(byte_range("bytes=-30", 10), Some(0..10));
        for past in ["bytes=10-", "bytes=-0", "bytes=4-2"] {
            assert!(byte_range(past, 10).unwrap().is_empty(), "{past}");
        }
        for ignored in ["lines=1-2", "bytes=1-2,4-5", "bytes=-", "bytes=x"] {
            assert_eq!(byte_range(ignored, 10), None, "{ignored}");
        }
    }
}
