//! The ClusterExtension reconciler. It runs only while this process holds the Lease.
//!
//! Each extension has a task of its own, which owns all that is remembered of it and sleeps until something that it
//! depends on changes. So no extension waits for another, and one that is at rest costs no request.

mod anchor;
mod begin;
mod converge;
mod events;
mod failure;
mod fetch;
mod pass;
mod recover;
mod render;
mod status;
mod take_over;
mod uninstall;
mod worker;

use std::collections::{HashMap, HashSet};
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use futures::StreamExt;
use kube::runtime::watcher::{self, Event};
use kube::{Api, ResourceExt};
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;

use super::Shared;
use super::catalogs::Catalogs;
use crate::api::ClusterExtension;
use crate::apply::Watches;
use crate::object::CRD;
use crate::release::Store;
use crate::text;

const RETRY: Duration = Duration::from_secs(1);

/// What all extensions share.
struct Context {
    shared: Shared,
    catalogs: Catalogs,
    store: Store,
    watches: Watches,
    inboxes: Arc<Inboxes>,
    /// Counts changes to the CRDs and to other extensions' records, for extensions that wait on those.
    surroundings: watch::Sender<u64>,
    renderer: render::Renderer,
    started: Instant,
}

/// How to reach each extension's task. A task ends by taking its own inbox out.
#[derive(Default)]
struct Inboxes(Mutex<HashMap<String, Arc<Inbox>>>);

struct Inbox {
    /// The resource as last watched; `None` once it is gone.
    extension: watch::Sender<Option<Arc<ClusterExtension>>>,
    wake: Notify,
}

impl Inboxes {
    fn lock(&self) -> MutexGuard<'_, HashMap<String, Arc<Inbox>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wake(&self, name: &str) {
        self.lock().get(name).inspect(|inbox| inbox.wake.notify_one());
    }
}

impl Context {
    async fn open(shared: &Shared, catalogs: &Catalogs) -> Result<Self, crate::release::Error> {
        let (inboxes, surroundings): (Arc<Inboxes>, watch::Sender<u64>) = Default::default();
        let (owners, waiters) = (inboxes.clone(), surroundings.clone());
        let watches = Watches::new(&shared.cluster, move |kind, extension| {
            owners.wake(extension);
            if kind == CRD {
                waiters.send_modify(|count| *count += 1);
            }
        });
        watches
            .of("apiextensions.k8s.io", CRD)
            .await
            .map_err(|error| crate::release::Error::Watch(error.to_string()))?;
        let owners = inboxes.clone();
        let store = Store::open(&shared.cluster, &shared.namespace, move |extension| owners.wake(extension)).await?;
        let (shared, catalogs, renderer) = (shared.clone(), catalogs.clone(), render::Renderer::new(shared.limits));
        Ok(Self { shared, catalogs, store, watches, inboxes, surroundings, renderer, started: Instant::now() })
    }
}

/// Reconciles all extensions until the future is dropped, which stops every task that it began.
pub async fn run(shared: &Shared, catalogs: &Catalogs) {
    let context = loop {
        match Context::open(shared, catalogs).await {
            Ok(context) => break Arc::new(context),
            Err(error) => tracing::warn!("{error}"),
        }
        tokio::time::sleep(RETRY).await;
    };
    let api: Api<ClusterExtension> = Api::all(shared.cluster.client());
    let mut events = pin!(watcher::watcher(api, watcher::Config::default().page_size(100)));
    let mut catalog_changes = catalogs.changes();
    let mut workers: JoinSet<()> = JoinSet::new();
    // During a list, the extensions that it has not shown yet.
    let mut unlisted: HashSet<String> = HashSet::new();
    loop {
        tokio::select! {
            Some(event) = events.next() => match event {
                Ok(Event::Init) => unlisted = context.inboxes.lock().keys().cloned().collect(),
                Ok(Event::Apply(extension) | Event::InitApply(extension)) => {
                    unlisted.remove(&extension.name_any());
                    deliver(&context, &mut workers, extension);
                }
                Ok(Event::Delete(extension)) => dismiss(&context, &extension.name_any()),
                Ok(Event::InitDone) => unlisted.drain().for_each(|name| dismiss(&context, &name)),
                Err(error) => {
                    tracing::warn!("cannot watch ClusterExtensions (are ratline's CRDs applied?): {}", text::causes(&error));
                    tokio::time::sleep(RETRY).await;
                }
            },
            Ok(()) = catalog_changes.changed() => context.inboxes.lock().values().for_each(|inbox| inbox.wake.notify_one()),
            Some(ended) = workers.join_next() => if let Err(error) = ended {
                // Its extension would never be looked at again. Starting over is always safe.
                return tracing::error!("an extension's task ended: {error}");
            },
        }
    }
}

fn deliver(context: &Arc<Context>, workers: &mut JoinSet<()>, mut extension: ClusterExtension) {
    extension.metadata.managed_fields = None;
    extension.annotations_mut().remove("kubectl.kubernetes.io/last-applied-configuration");
    let mut inboxes = context.inboxes.lock();
    let name = extension.name_any();
    if let Some(inbox) = inboxes.get(&name) {
        inbox.extension.send_replace(Some(Arc::new(extension)));
    } else {
        let inbox = Arc::new(Inbox { extension: watch::Sender::new(Some(Arc::new(extension))), wake: Notify::new() });
        inboxes.insert(name.clone(), inbox.clone());
        workers.spawn(worker::run(context.clone(), name, inbox));
    }
}

fn dismiss(context: &Context, name: &str) {
    context.inboxes.lock().get(name).inspect(|inbox| drop(inbox.extension.send_replace(None)));
}
