//! Leader election on a Lease, and the fence that stops every other write before the Lease can pass to someone else.
//!
//! Clocks are never compared between processes. A follower waits until it has itself seen the Lease unchanged for
//! [`DURATION`]; the holder writes only for [`TENURE`] from the moment at which it sent its last renewal.

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::{Method, Request};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::client::Body;
use parking_lot::Mutex;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::cluster::write::Own;
use crate::cluster::{self, Cluster};
use crate::decide::base::object::{self, ObjectKey};

const NAME: &str = "ratline";
const DURATION: Duration = Duration::from_secs(13);
const TENURE: Duration = Duration::from_secs(10);
const RENEW_EVERY: Duration = Duration::from_secs(3);
const POLL_EVERY: Duration = Duration::from_secs(1);
const ATTEMPT_DEADLINE: Duration = Duration::from_secs(4);

/// Until when this process may write.
#[derive(Clone, Default)]
pub struct Fence(Arc<Mutex<Option<Instant>>>);

impl Fence {
    /// Lets a request through if it only reads, is for the Lease or its namespace, or is within this process's tenure. It is asked as
    /// the request leaves, so work that was frozen in mid-step is stopped too.
    pub fn admit(&self, request: Request<Body>) -> Result<Request<Body>, &'static str> {
        let path = request.uri().path();
        let for_lease = path.starts_with("/apis/coordination.k8s.io/") || path == "/api/v1/namespaces";
        // A standby serves catalogs too, and a review stores nothing.
        let is_review =
            ["/apis/authentication.k8s.io/v1/tokenreviews", "/apis/authorization.k8s.io/v1/subjectaccessreviews"]
                .contains(&path);
        let allowed = request.method() == Method::GET || for_lease || is_review || self.is_open();
        if allowed { Ok(request) } else { Err("this process does not hold the Lease") }
    }

    fn is_open(&self) -> bool {
        self.0.lock().is_some_and(|until| Instant::now() < until)
    }

    fn set(&self, until: Option<Instant>) {
        *self.0.lock() = until;
    }
}

pub struct Candidate {
    cluster: Cluster,
    key: ObjectKey,
    identity: String,
    fence: Fence,
    leader: watch::Sender<bool>,
    /// The Lease as we last wrote it, while nobody else can have.
    held: Option<Value>,
    /// The resource version of someone else's Lease, and since when we have seen it.
    seen: Option<(String, Instant)>,
}

impl Candidate {
    /// `client` is not shared with other work's queue, so a renewal never waits behind it.
    pub fn new(client: kube::Client, namespace: &str, identity: String, fence: Fence) -> Self {
        let key = ObjectKey::new("coordination.k8s.io", "Lease", namespace, NAME);
        Self {
            cluster: Cluster::new(client),
            key,
            identity,
            fence,
            leader: watch::Sender::new(false),
            held: None,
            seen: None,
        }
    }

    pub fn leader(&self) -> watch::Receiver<bool> {
        self.leader.subscribe()
    }

    /// Takes the Lease whenever it can, and keeps it.
    pub async fn campaign(&mut self) {
        loop {
            if !self.fence.is_open() {
                self.step_down();
            }
            let sent = Instant::now();
            match tokio::time::timeout(ATTEMPT_DEADLINE, self.attempt()).await {
                Ok(Ok(true)) => {
                    self.fence.set(Some(sent + TENURE));
                    self.announce(true);
                }
                Ok(Ok(false)) => self.step_down(),
                Ok(Err(error)) => tracing::warn!("{error}"),
                Err(_) => tracing::warn!("the API server did not answer for {} in time", self.key),
            }
            tokio::time::sleep(if self.held.is_some() { RENEW_EVERY } else { POLL_EVERY }).await;
        }
    }

    /// Stops writing, and frees the Lease so that a follower need not wait it out.
    pub async fn resign(mut self) {
        let was_leader = self.fence.is_open();
        self.step_down();
        let free = async {
            let lease: Option<Value> = self.cluster.get(&self.key).await?;
            let Some(mut lease) = lease.filter(|lease| lease["spec"]["holderIdentity"] == *self.identity) else {
                return Ok(());
            };
            object::remove(&mut lease, "/spec", "holderIdentity");
            Own::Lease.on(&self.cluster).replace::<IgnoredAny>(&lease).await.map(drop)
        };
        if was_leader && !matches!(tokio::time::timeout(POLL_EVERY * 2, free).await, Ok(Ok(()))) {
            tracing::warn!("{} was not freed; it runs out by itself", self.key);
        }
    }

    fn step_down(&mut self) {
        self.fence.set(None);
        self.held = None;
        self.announce(false);
    }

    fn announce(&self, leader: bool) {
        if self.leader.send_if_modified(|current| std::mem::replace(current, leader) != leader) {
            tracing::info!(
                identity = self.identity,
                "{}",
                if leader { "holding the Lease" } else { "no longer holding the Lease" }
            );
        }
    }

    /// Whether we hold the Lease now.
    async fn attempt(&mut self) -> Result<bool, cluster::Error> {
        let lease: Option<Value> = match self.held.take() {
            Some(held) => Some(held),
            None => self.cluster.get(&self.key).await?,
        };
        let Some(lease) = lease else { return self.create().await };
        let holder = object::text(&lease, "/spec/holderIdentity");
        if !holder.is_empty() && holder != self.identity && !self.has_run_out(&lease) {
            return Ok(false);
        }
        self.held = Some(Own::Lease.on(&self.cluster).replace(&self.claim(lease)).await?);
        Ok(true)
    }

    async fn create(&mut self) -> Result<bool, cluster::Error> {
        let metadata = json!({"namespace": self.key.namespace, "name": NAME});
        let lease = self.claim(json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata}));
        self.held = Some(match Own::Lease.on(&self.cluster).create(&lease).await {
            // Run outside the cluster, ratline may be the first to need its namespace.
            Err(error) if error.code() == Some(404) => {
                let namespace =
                    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.key.namespace}});
                Own::Namespace.on(&self.cluster).create::<IgnoredAny>(&namespace).await?;
                Own::Lease.on(&self.cluster).create(&lease).await?
            }
            created => created?,
        });
        Ok(true)
    }

    fn has_run_out(&mut self, lease: &Value) -> bool {
        let version = object::text(lease, "/metadata/resourceVersion");
        let since = self.seen.take().filter(|(seen, _)| seen == version).map_or_else(Instant::now, |(_, since)| since);
        self.seen = Some((version.to_owned(), since));
        since.elapsed() >= lease["spec"]["leaseDurationSeconds"].as_u64().map_or(DURATION, Duration::from_secs)
    }

    fn claim(&self, mut lease: Value) -> Value {
        let now = json!(MicroTime(Timestamp::now()));
        if lease["spec"]["holderIdentity"] != *self.identity {
            let transitions = lease["spec"]["leaseTransitions"].as_u64().map_or(0, |before| before + 1);
            let spec = json!({"holderIdentity": self.identity, "acquireTime": now, "leaseTransitions": transitions});
            object::set(&mut lease, &["spec"], spec);
        }
        object::set(&mut lease, &["spec", "renewTime"], now);
        object::set(&mut lease, &["spec", "leaseDurationSeconds"], DURATION.as_secs());
        lease
    }
}
