//! The ClusterCatalogs: what this process serves of each, to extensions and over HTTP.
//!
//! One watch keeps the view of labels, priorities and availability current. Each catalog has a task of its own for
//! its content and status, so a stalled registry delays neither that view nor another catalog.

mod access;
mod certificate;
mod options;
mod reconcile;
mod reconciler;
mod server;
mod snapshot;
mod status;
mod view;

use std::sync::Arc;

use tokio::signal::unix::{SignalKind, signal};

pub use self::options::{Error, Options};
use self::reconcile::Context;
pub use self::view::Catalogs;
use super::inbox::Inboxes;
use super::{Shared, dispatcher, pull_secrets};
use crate::decide::api::ClusterCatalog;
use crate::registry::catalog::Store;

const SIGXFSZ: i32 = 25;

/// Returns once the ClusterCatalogs are listed.
pub async fn start(options: Options, shared: Shared) -> Result<Catalogs, Error> {
    let catalogs = Catalogs::default();
    let store = Store::open(&shared.cache_dir).map_err(Error::Store)?;
    // Once caught, the signal for a file past its size limit leaves a failed write, and not a dead process.
    _ = signal(SignalKind::from_raw(SIGXFSZ));
    let url = server::start(&options, &shared, &catalogs).await?;
    let view = catalogs.clone();
    pull_secrets::start(options.pull_secrets, &shared, move || view.credentials_changed()).await;
    let inboxes: Arc<Inboxes<ClusterCatalog>> = Arc::default();
    tokio::spawn(wake_on_changes(inboxes.clone(), shared.clone(), catalogs.clone()));
    let client = shared.cluster.client();
    let metrics = shared.metrics.clone();
    let context = Context { shared, catalogs: catalogs.clone(), store, url };
    tokio::spawn(dispatcher::run(Arc::new(context), inboxes, client, metrics));
    catalogs.until_listed().await;
    Ok(catalogs)
}

/// A catalog's task has other work once the Lease or the pull secrets change, or its file is found damaged.
async fn wake_on_changes(inboxes: Arc<Inboxes<ClusterCatalog>>, mut shared: Shared, catalogs: Catalogs) {
    let mut nudges = catalogs.nudges();
    loop {
        tokio::select! {
            Ok(()) = shared.leader.changed() => inboxes.wake_all(),
            Ok(()) = nudges.changed() => inboxes.wake_all(),
            else => return,
        }
    }
}
