//! What the reconciles of all extensions share.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::sync::Arc;

use parking_lot::MutexGuard;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::sync::{Mutex, OnceCell};

use super::anchors::Anchors;
use super::departures::Departures;
use super::render::Renderer;
use super::subscriptions::Subscriptions;
use crate::cluster::Turns;
use crate::cluster::observe::Watches;
use crate::cluster::records::{self, Store};
use crate::cluster::write::{Own, Review};
use crate::controller::Shared;
use crate::controller::catalogs::Catalogs;
use crate::controller::compute::compute;
use crate::controller::inbox::Inboxes;
use crate::decide::api::ClusterExtension;
use crate::decide::base::object::{CRD, ObjectKey};
use crate::decide::base::version::{self, Version};
use crate::decide::check::Topic;
use crate::decide::fleet::Fleet;

/// How long the cluster's version counts as current.
const VERSION_LIFETIME: Duration = Duration::from_secs(50);

pub struct Context {
    pub shared: Shared,
    pub catalogs: Catalogs,
    pub store: Arc<Store>,
    pub watches: Arc<Watches>,
    pub anchors: Anchors,
    pub inboxes: Arc<Inboxes<ClusterExtension>>,
    pub subscriptions: Arc<Subscriptions>,
    pub departures: Arc<Departures>,
    pub renderer: Renderer,
    /// By package. Its extensions take turns from claiming their objects to recording that.
    pub claiming: Turns<String>,
    pub started: Instant,
    kubernetes: Mutex<Option<(Version, Instant)>>,
    user: OnceCell<String>,
    binary: OnceCell<Option<String>>,
}

impl Context {
    pub async fn open(shared: &Shared, catalogs: &Catalogs) -> Result<Self, records::Error> {
        let inboxes: Arc<Inboxes<ClusterExtension>> = Arc::default();
        let subscriptions = Arc::new(Subscriptions::new(inboxes.clone()));
        let (owners, subscribers) = (inboxes.clone(), subscriptions.clone());
        let watches = Watches::new(&shared.cluster, move |kind, name, extension| {
            owners.wake(extension);
            subscribers.announce(Topic::of_crd(&ObjectKey::new("", kind, "", name)));
        });
        watches.of("apiextensions.k8s.io", CRD).await.map_err(|error| records::Error::Watch(error.to_string()))?;
        let departures: Arc<Departures> = Arc::default();
        let (owners, subscribers, departed) = (inboxes.clone(), subscriptions.clone(), departures.clone());
        let changed = move |name: &str| {
            departed.note(name);
            owners.wake(name);
        };
        let announce = move |topics| subscribers.announce(topics);
        let anchored = inboxes.clone();
        let anchors = Anchors::watch(shared, move |name| anchored.wake(name)).await?;
        Ok(Self {
            anchors,
            store: Arc::new(Store::open(&shared.cluster, &shared.namespace, changed, announce).await?),
            shared: shared.clone(),
            catalogs: catalogs.clone(),
            watches: Arc::new(watches),
            inboxes,
            subscriptions,
            departures,
            renderer: Renderer::new(shared.limits),
            claiming: Turns::default(),
            started: Instant::now(),
            kubernetes: Mutex::default(),
            user: OnceCell::new(),
            binary: OnceCell::new(),
        })
    }

    /// The fleet, without the extensions that have gone together with their records.
    pub fn fleet(&self) -> MutexGuard<'_, Fleet> {
        self.departures.sweep(&self.store, &self.inboxes);
        self.store.fleet()
    }

    /// The name under which the API server knows the controller.
    pub async fn user(&self) -> Result<String, crate::cluster::Error> {
        let ask = async || {
            let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
            let review: Value = Own::Review(Review::SelfSubject).on(&self.shared.cluster).create(&review).await?;
            Ok(crate::decide::base::object::text(&review, "/status/userInfo/username").to_owned())
        };
        self.user.get_or_try_init(ask).await.cloned()
    }

    /// Stands for this very binary and the user that it runs as. `None` if either cannot be told.
    pub async fn identity(&self) -> Option<String> {
        let binary = self.binary.get_or_init(async || compute(digest_of_own_binary).await.flatten().ok()).await;
        Some(format!("{} {}", binary.as_ref()?, self.user().await.ok()?))
    }

    /// The cluster's version or, if it does not answer, the last one known.
    pub async fn kubernetes(&self) -> Option<Version> {
        let mut known = self.kubernetes.lock().await;
        if known.as_ref().is_none_or(|(_, at)| at.elapsed() > VERSION_LIFETIME) {
            let answer = self.shared.cluster.version().await.ok().and_then(|text| version::of_kubernetes(&text));
            *known = answer.or(known.take().map(|(version, _)| version)).map(|version| (version, Instant::now()));
        }
        known.as_ref().map(|(version, _)| version.clone())
    }
}

/// The version number would not do, since builds that render differently can share one.
fn digest_of_own_binary() -> io::Result<String> {
    let mut file = BufReader::with_capacity(1 << 16, File::open("/proc/self/exe")?);
    let mut hasher = Sha256::new();
    while let chunk @ [_, ..] = file.fill_buf()? {
        let length = chunk.len();
        hasher.update(chunk);
        file.consume(length);
    }
    Ok(hex::encode(hasher.finalize()))
}
