//! Sends requests: with a deadline, a few at a time, and no faster than the API server asks.
//!
//! Two limits apply. A *lane* belongs to one caller, and its slots are held until the reply has come, so a caller whose
//! requests hang in a webhook holds up only itself. The *burst* slots are shared by all lanes, and are held for a
//! moment at most: they keep a hundred callers that wake together from opening hundreds of connections.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Method, Request, Response, StatusCode, header};
use http_body_util::BodyExt;
use hyper_util::client::legacy::connect::{Connected, capture_connection};
use kube::client::Body;
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;
use url::form_urlencoded;

use super::error::{Cause, Error};
use super::write::Permit;
use crate::decide::api::marks::MANAGER;

/// The API server's own limit on a request is 60 seconds.
const DEADLINE: Duration = Duration::from_secs(65);
/// The client speaks HTTP/1.1, so each request in flight is a TLS connection with buffers of its own.
const BURST_SLOTS: usize = 24;
/// A request that takes longer than this gives up its burst slot.
const BURST_TIME: Duration = Duration::from_millis(250);
const LANE_SLOTS: usize = 8;
/// A connection's read buffer grows with its longest reply and never shrinks, so it is closed after one of this length.
const LONG_REPLY_BYTES: usize = 32 << 10;
/// How often a request that the API server turned away with 429 is sent again.
const THROTTLE_RETRIES: u32 = 3;
/// The longest `Retry-After` that is obeyed in full.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);

pub(super) const JSON: &str = "application/json";
pub(super) const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";

/// One request, before it is sent.
pub(super) struct Call<'a> {
    /// What is being tried, for errors: "get Deployment a/b".
    pub(super) action: String,
    method: Method,
    pub(super) path: String,
    pub(super) query: Vec<(&'a str, &'a str)>,
    accept: &'a str,
    body: Option<(&'a str, Bytes)>,
}

impl<'a> Call<'a> {
    pub(super) fn accepting(self, accept: &'a str) -> Self {
        Self { accept, ..self }
    }

    pub(super) fn get(action: String, path: String) -> Self {
        Self { action, method: Method::GET, path, query: Vec::new(), accept: JSON, body: None }
    }

    pub(super) fn write(
        _: Permit,
        action: String,
        method: Method,
        path: String,
        content_type: &'a str,
        json: String,
    ) -> Self {
        let query = vec![("fieldManager", MANAGER)];
        Self { action, method, path, query, accept: JSON, body: Some((content_type, encode(json))) }
    }
}

#[derive(Clone)]
pub(super) struct Transport {
    pub(super) client: kube::Client,
    /// The user that requests impersonate.
    pub(super) user: Option<Arc<str>>,
    pub(super) dry_run: bool,
    pub(super) is_terse: bool,
    /// How many requests its lane takes at once.
    pub(super) slots: usize,
    lane: Arc<Semaphore>,
    burst: Arc<Semaphore>,
}

impl Transport {
    pub(super) fn new(client: kube::Client) -> Self {
        let slots = BURST_SLOTS;
        let [lane, burst] = [slots; 2].map(|slots| Arc::new(Semaphore::new(slots)));
        Self { client: obeying_retry_after(client), user: None, dry_run: false, is_terse: false, slots, lane, burst }
    }

    pub(super) fn in_own_lane(&self) -> Self {
        Self { slots: LANE_SLOTS, lane: Arc::new(Semaphore::new(LANE_SLOTS)), ..self.clone() }
    }

    pub(super) async fn send<T: DeserializeOwned>(&self, call: Call<'_>) -> Result<T, Error> {
        let reply = self.fetch(&call, usize::MAX).await?;
        serde_json::from_slice(&reply).map_err(|error| Error::new(&call.action, error.into()))
    }

    /// The reply, unless it is longer than `most` bytes.
    pub(super) async fn fetch(&self, call: &Call<'_>, most: usize) -> Result<Bytes, Error> {
        let _lane = self.lane.acquire().await.ok();
        let mut retries: u32 = 0;
        loop {
            match self.attempt(call, most).await {
                Err(Cause::Refused(status)) if status.code == 429 && retries < THROTTLE_RETRIES => {
                    tokio::time::sleep(Duration::from_millis(50 << retries)).await;
                    retries += 1;
                }
                outcome => return outcome.map_err(|cause| Error::new(&call.action, cause)),
            }
        }
    }

    async fn attempt(&self, call: &Call<'_>, most: usize) -> Result<Bytes, Cause> {
        let burst = self.burst.acquire().await.ok();
        let mut exchange = pin!(self.exchange(call, most));
        if let Ok(outcome) = tokio::time::timeout(BURST_TIME, &mut exchange).await {
            return outcome;
        }
        drop(burst);
        tokio::time::timeout(DEADLINE, exchange).await.unwrap_or(Err(Cause::Deadline))
    }

    async fn exchange(&self, call: &Call<'_>, most: usize) -> Result<Bytes, Cause> {
        let dry = (self.dry_run && call.body.is_some()).then_some(&("dryRun", "All"));
        let pairs = call.query.iter().chain(dry).filter(|(_, value)| !value.is_empty());
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
        let uri = if query.is_empty() { call.path.clone() } else { format!("{}?{query}", call.path) };
        let accept = if self.is_terse && call.body.is_some() { METADATA } else { call.accept };
        let mut request = Request::builder().method(&call.method).uri(uri).header("accept", accept);
        if let Some(user) = &self.user {
            request = request.header("impersonate-user", &**user);
        }
        let body: Body = match &call.body {
            Some((content_type, body)) => {
                request = request.header("content-type", *content_type);
                body.clone().into()
            }
            None => Body::empty(),
        };
        let mut request = request.body(body)?;
        let connection = capture_connection(&mut request);
        let (head, mut body) = self.client.send(request).await?.into_parts();
        let mut reply: Vec<u8> = Vec::new();
        while let Some(frame) = body.frame().await {
            reply.extend_from_slice(&frame?.into_data().unwrap_or_default());
            if reply.len() > LONG_REPLY_BYTES {
                connection.connection_metadata().iter().for_each(Connected::poison);
            }
            if reply.len() > most {
                return Err(Cause::TooLong);
            }
        }
        if head.status.is_success() { Ok(reply.into()) } else { Err(Cause::refusal(head.status, &reply)) }
    }
}

/// Holds each 429 back for as long as it asks. Whoever then tries again, a watch too, has waited long enough.
fn obeying_retry_after(client: kube::Client) -> kube::Client {
    let namespace = client.default_namespace().to_owned();
    let send = move |request: Request<Body>| {
        let client = client.clone();
        async move {
            let response = client.send(request).await?;
            if let Some(wait) = retry_after(&response) {
                tokio::time::sleep(wait.min(MAX_RETRY_AFTER)).await;
            }
            Ok::<_, kube::Error>(response)
        }
    };
    kube::Client::new(tower::service_fn(send), namespace)
}

fn retry_after(response: &Response<Body>) -> Option<Duration> {
    if response.status() != StatusCode::TOO_MANY_REQUESTS {
        return None;
    }
    response.headers().get(header::RETRY_AFTER)?.to_str().ok()?.parse().ok().map(Duration::from_secs)
}

/// JSON that is also YAML, which is how the API server reads an apply patch. YAML forbids or folds some characters
/// that JSON lets stand, so those are escaped. They can only occur inside strings.
fn encode(mut json: String) -> Bytes {
    let special =
        |c: char| matches!(c, '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}');
    if !json.contains(special) {
        json.shrink_to_fit();
        return json.into();
    }
    let escape = |c: char| if special(c) { format!("\\u{:04x}", u32::from(c)) } else { c.to_string() };
    json.chars().map(escape).collect::<String>().into()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn characters_that_yaml_forbids_are_escaped() {
        let body = json!({"a": "é\u{80}\u{85}\u{2028}"});
        assert_eq!(encode(body.to_string()), "{\"a\":\"é\\u0080\\u0085\\u2028\"}".as_bytes());
        assert_eq!(serde_json::from_slice::<Value>(&encode(body.to_string())).unwrap(), body);
    }
}
