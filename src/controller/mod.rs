//! The two reconcilers, and what runs around them.
//!
//! Every process serves catalogs. The one that holds the Lease also reconciles extensions, and is the only one whose
//! writes pass the fence in its client.

mod background;
mod backoff;
mod cache_dir;
pub mod catalogs;
mod compute;
mod dispatcher;
mod extensions;
mod follow;
mod inbox;
mod lease;
mod listen;
pub mod metrics;
mod probes;
mod pull_secrets;
mod shared;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use kube::client::ClientBuilder;
use tokio::signal::unix::{SignalKind, signal};
use tower::filter::FilterLayer;

use crate::cluster::Cluster;
use crate::decide::base::limits::Limits;
use crate::registry::image::{self, Puller};
use cache_dir::CacheDir;
use follow::follow;
use lease::{Candidate, Fence};
use listen::{CannotListen, listen};
use probes::Probes;
use shared::Shared;

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Options {
    /// The namespace of the release records and the Lease
    #[arg(long, default_value = "ratline-system")]
    pub namespace: String,
    /// The folder for catalog content. One process locks it [default: ~/.cache/ratline/controller]
    #[arg(long, value_name = "DIR")]
    pub cache_dir: Option<PathBuf>,
    /// Serve /metrics, /healthz and /readyz on this address
    #[arg(long, value_name = "ADDR")]
    pub metrics_listen: Option<String>,
    /// A namespace in which OLM v1 ran, to take its extensions over from (repeatable)
    #[arg(long = "olm-namespace", value_name = "NAME", default_values = ["olmv1-system", "openshift-operator-controller"])]
    pub olm_namespaces: Vec<String>,
    #[command(flatten)]
    pub catalogs: catalogs::Options,
    #[command(flatten)]
    pub images: image::Options,
    #[command(flatten)]
    pub limits: Limits,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use the cache folder {0}: {1}; choose another with --cache-dir")]
    CacheDir(PathBuf, io::Error),
    #[error(transparent)]
    Listen(#[from] CannotListen),
    #[error("cannot handle signals: {0}")]
    Signals(io::Error),
    #[error(transparent)]
    Client(#[from] kube::Error),
    #[error(transparent)]
    Images(#[from] image::Error),
    #[error(transparent)]
    Catalogs(#[from] catalogs::Error),
}

/// Runs until SIGTERM or SIGINT.
pub async fn run(options: Options, puller: Puller, config: kube::Config) -> Result<(), Error> {
    let Options { namespace, cache_dir, metrics_listen, olm_namespaces, catalogs, limits, .. } = options;
    let mut terminate = signal(SignalKind::terminate()).map_err(Error::Signals)?;
    let mut interrupt = signal(SignalKind::interrupt()).map_err(Error::Signals)?;
    let cache_dir = cache_dir
        .unwrap_or_else(|| std::env::home_dir().unwrap_or_else(std::env::temp_dir).join(".cache/ratline/controller"));
    let lock = CacheDir::lock(&cache_dir).map_err(|error| Error::CacheDir(cache_dir.clone(), error))?;

    let fence = Fence::default();
    let gate = fence.clone();
    let fenced = FilterLayer::new(move |request| gate.admit(request));
    let client = ClientBuilder::try_from(Cluster::tune(config))?.with_layer(&fenced).build();
    let mut candidate = Candidate::new(client.clone(), &namespace, lock.identity.clone(), fence);
    let cluster = Cluster::new(client);
    let leader = candidate.leader();
    let metrics = Arc::default();
    let shared = Shared { cluster, namespace, olm_namespaces, cache_dir, puller, limits, leader, metrics };

    let probes = Probes { metrics: shared.metrics.clone(), leader: shared.leader.clone(), catalogs: Arc::default() };
    if let Some(address) = metrics_listen {
        tokio::spawn(axum::serve(listen(&address).await?, probes.clone().router()).into_future());
    }
    tracing::info!(version = env!("CARGO_PKG_VERSION"), namespace = shared.namespace, "started");
    let outcome = tokio::select! {
        outcome = reconcile(catalogs, shared, probes) => outcome,
        () = candidate.campaign() => Ok(()),
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    };
    candidate.resign().await;
    outcome
}

async fn reconcile(options: catalogs::Options, shared: Shared, probes: Probes) -> Result<(), Error> {
    let catalogs = catalogs::start(options, shared.clone()).await?;
    probes.catalogs.get_or_init(|| catalogs.clone());
    let mut leader = shared.leader.clone();
    // Each tenure starts from the cluster alone: someone else may have held the Lease in between.
    while leader.wait_for(|leader| *leader).await.is_ok() {
        tokio::select! {
            () = extensions::run(&shared, &catalogs) => {}
            _ = leader.changed() => {}
        }
    }
    Ok(())
}
