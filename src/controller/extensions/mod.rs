//! The ClusterExtension reconciler. It runs only while this process holds the Lease.
//!
//! It gathers facts, asks the planner, and acts. [`reconcile`] shows the order.

mod advance;
mod anchors;
mod attachment;
mod begin;
mod catalog_changes;
mod cautions;
mod certificates;
mod context;
mod converge;
mod converged;
mod departures;
mod dependencies;
mod events;
mod fetch;
mod flaps;
mod maintain;
mod memory;
mod open;
mod reconcile;
mod reconciler;
mod render;
mod subject;
mod subscriptions;
mod take_over;
mod uninstall;

use std::sync::Arc;
use std::time::Duration;

use super::catalogs::Catalogs;
use super::{Shared, dispatcher};
use context::Context;
use reconciler::Extensions;

const RETRY: Duration = Duration::from_secs(1);

/// Reconciles all extensions until the future is dropped, which stops every task that it began.
pub async fn run(shared: &Shared, catalogs: &Catalogs) {
    let context = loop {
        match Context::open(shared, catalogs).await {
            Ok(context) => break context,
            Err(error) => tracing::warn!("{error}"),
        }
        tokio::time::sleep(RETRY).await;
    };
    let inboxes = context.inboxes.clone();
    let wake_on_catalogs = catalog_changes::wake_concerned(catalogs, catalogs.changes(), &inboxes);
    let reconciler = Arc::new(Extensions(context));
    tokio::select! {
        () = dispatcher::run(reconciler, inboxes.clone(), shared.cluster.client(), shared.metrics.clone()) => {}
        () = wake_on_catalogs => {}
    }
}
