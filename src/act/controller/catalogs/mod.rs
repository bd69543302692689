//! The ClusterCatalogs: what this process serves of each, to extensions and over HTTP.
//!
//! One watch keeps the view of labels, priorities and availability current. Each catalog has a task of its own for
//! its content and status, so a stalled registry delays neither that view nor another catalog.

mod certificate;
mod options;
mod reconcile;
mod server;
mod status;
mod view;

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;

use futures::StreamExt;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event};
use kube::{Api, ResourceExt};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;

pub use self::options::{Error, Options};
use self::reconcile::{Context, Reconciler};
pub use self::view::{Catalogs, Unreadable};
use super::{Shared, pull_secrets};
use crate::api::ClusterCatalog;
use crate::catalog::Store;
use crate::text;

const SIGXFSZ: i32 = 25;

/// Returns once the ClusterCatalogs are listed and their cached content is being served.
pub async fn start(options: Options, shared: Shared) -> Result<Catalogs, Error> {
    let catalogs = Catalogs::default();
    let store = Store::open(&shared.cache_dir).map_err(Error::Store)?;
    // Once caught, the signal for a file past its size limit leaves a failed write, and not a dead process.
    _ = signal(SignalKind::from_raw(SIGXFSZ));
    let url = server::start(&options, &shared, &catalogs).await?;
    let view = catalogs.clone();
    pull_secrets::start(options.pull_secrets, &shared, move || view.credentials_changed()).await;
    let (listed, is_listed): (oneshot::Sender<()>, oneshot::Receiver<()>) = oneshot::channel();
    tokio::spawn(dispatch(Context { shared, catalogs: catalogs.clone(), store, url }, listed));
    _ = is_listed.await;
    Ok(catalogs)
}

struct Task {
    object: watch::Sender<ClusterCatalog>,
    handle: JoinHandle<()>,
}

/// Keeps a task running for each ClusterCatalog.
async fn dispatch(context: Context, listed: oneshot::Sender<()>) {
    let api: Api<ClusterCatalog> = Api::all(context.shared.cluster.client());
    let mut events = pin!(watcher::watcher(api, watcher::Config::default()).default_backoff());
    let (mut tasks, mut seen): (BTreeMap<String, Task>, BTreeSet<String>) = Default::default();
    let mut listed = Some(listed);
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Init) => seen.clear(),
            Ok(Event::InitApply(object)) => {
                seen.insert(object.name_any());
                apply(&context, &mut tasks, object).await;
            }
            Ok(Event::InitDone) => {
                for name in tasks.keys().filter(|name| !seen.contains(*name)).cloned().collect::<Vec<String>>() {
                    remove(&context, &mut tasks, &name).await;
                }
                context.store.retain(|name| seen.contains(name));
                context.catalogs.set_listed();
                _ = listed.take().map(|listed| listed.send(()));
            }
            Ok(Event::Apply(object)) => apply(&context, &mut tasks, object).await,
            Ok(Event::Delete(object)) => remove(&context, &mut tasks, &object.name_any()).await,
            Err(error) => tracing::warn!(
                "cannot watch ClusterCatalogs: {}; `ratline crds` prints their definition",
                text::causes(&error)
            ),
        }
    }
}

async fn apply(context: &Context, tasks: &mut BTreeMap<String, Task>, mut object: ClusterCatalog) {
    let name = object.name_any();
    object.metadata.managed_fields = None;
    if tasks.get(&name).is_some_and(|task| task.object.borrow().uid() != object.uid()) {
        remove(context, tasks, &name).await;
    }
    context.catalogs.observe(&object);
    if let Some(task) = tasks.get(&name) {
        task.object.send_replace(object);
    } else {
        let object = watch::Sender::new(object);
        let reconciler = Reconciler::open(context.clone(), object.subscribe()).await;
        tasks.insert(name, Task { object, handle: tokio::spawn(reconciler.run()) });
    }
}

async fn remove(context: &Context, tasks: &mut BTreeMap<String, Task>, name: &str) {
    if let Some(task) = tasks.remove(name) {
        task.handle.abort();
        _ = task.handle.await;
    }
    context.catalogs.forget(name);
    context.store.collect(name, None);
    context.shared.metrics.forget_catalog(name);
}
