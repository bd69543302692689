//! Runs a reconciler over all resources of one kind.
//!
//! One watch fills an [`Inbox`] for each resource, and each has a task of its own. The task owns all that is
//! remembered of its resource, and sleeps until the resource is edited, something wakes its inbox, or its time has come.
//! So no resource waits for another, and one that panics or cannot be decoded fails alone.

use std::collections::{HashMap, HashSet};
use std::fmt::Debug;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{FutureExt, StreamExt};
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::core::{DeserializeGuard, ObjectMeta};
use kube::runtime::watcher::{self, Event};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::task::JoinSet;
use tracing::Instrument;

use super::backoff::Backoff;
use super::inbox::{Inbox, Inboxes};
use super::metrics::Metrics;
use crate::cluster;
use crate::cluster::index::{self, Shallow};
use crate::decide::api::conditions::{Reason, Status, Type};
use crate::decide::base::text;

/// Every resource is looked at again this often, in case a change was missed.
pub const RESYNC: Duration = Duration::from_mins(10);
const WATCH_RETRY: Duration = Duration::from_secs(1);
/// After failing for this long, the watch's copy is taken even if it seems older, as when etcd was restored.
const DOUBT: Duration = Duration::from_secs(10);

pub trait Reconciler: Send + Sync + 'static {
    type Resource: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + Sync + 'static;
    /// What is remembered of one resource between reconciles. It can be lost at any time.
    type Memory: Default + Send;
    /// What logs and metrics call the resource.
    const NAME: &'static str;

    /// Updates `resource` with what it writes to it.
    fn reconcile(
        &self,
        resource: &mut Self::Resource,
        memory: &mut Self::Memory,
        inbox: &Arc<Inbox<Self::Resource>>,
    ) -> impl Future<Output = Reconciled> + Send;

    /// Is told of each version of a resource at once, even while its task is busy. It must not block.
    fn observe(&self, _resource: &Self::Resource) {}

    /// Is told the names of all resources, each time that they have been listed.
    fn listed(&self, _names: &HashSet<String>) {}

    /// The resource is gone, and no reconcile of it is running.
    fn forget(&self, name: &str);
}

#[derive(Default)]
pub struct Reconciled {
    pub has_failed: bool,
    /// When to reconcile again, if that is sooner than the resync.
    pub again: Option<Duration>,
    /// Why the status could not be written. It is logged, and the reconcile is repeated.
    pub unwritten: Option<cluster::Error>,
}

/// Runs until the future is dropped, which stops every task that it began.
pub async fn run<R: Reconciler>(
    reconciler: Arc<R>,
    inboxes: Arc<Inboxes<R::Resource>>,
    client: kube::Client,
    metrics: Arc<Metrics>,
) {
    let api: Api<Shallow<DeserializeGuard<R::Resource>>> = Api::all(client);
    let mut events = pin!(watcher::watcher(api.clone(), watcher::Config::default().page_size(100)));
    let mut tasks: JoinSet<()> = JoinSet::new();
    let mut listed: HashSet<String> = HashSet::new();
    // The generation of each undecodable resource whose status says so.
    let mut undecodable: HashMap<String, Option<i64>> = HashMap::new();
    while let Some(event) = events.next().await {
        while tasks.try_join_next().is_some() {}
        if let Ok(Event::InitApply(resource)) = &event {
            listed.insert(resource.name_any());
        }
        match event {
            Ok(Event::Init) => listed.clear(),
            Ok(Event::InitDone) => {
                inboxes.names().iter().filter(|name| !listed.contains(*name)).for_each(|name| inboxes.dismiss(name));
                reconciler.listed(&std::mem::take(&mut listed));
            }
            Ok(
                Event::Apply(Shallow(DeserializeGuard(Ok(resource))))
                | Event::InitApply(Shallow(DeserializeGuard(Ok(resource)))),
            ) => {
                let name = resource.name_any();
                undecodable.remove(&name);
                if let Some(inbox) = inboxes.deliver(slim(resource), |resource| reconciler.observe(resource)) {
                    let task = Task { reconciler: reconciler.clone(), metrics: metrics.clone(), name, inbox };
                    tasks.spawn(task.run(inboxes.clone()));
                }
            }
            Ok(
                Event::Apply(Shallow(DeserializeGuard(Err(invalid))))
                | Event::InitApply(Shallow(DeserializeGuard(Err(invalid)))),
            ) => {
                let name = invalid.metadata.name.clone().unwrap_or_default();
                let generation = invalid.metadata.generation;
                if undecodable.insert(name, generation) != Some(generation) {
                    tasks.spawn(report_undecodable(api.clone(), invalid.metadata, invalid.error));
                }
            }
            Ok(Event::Delete(resource)) => {
                undecodable.remove(&resource.name_any());
                inboxes.dismiss(&resource.name_any());
            }
            Err(error) => {
                let kind = R::Resource::kind(&());
                let cause = text::causes(&error);
                tracing::warn!(
                    "cannot watch {kind}s (are ratline's CRDs applied? `ratline crds` prints them): {cause}"
                );
                tokio::time::sleep(WATCH_RETRY).await;
            }
        }
    }
}

/// Without the bulk that no reconciler reads.
fn slim<K: Resource>(mut resource: K) -> K {
    resource.meta_mut().managed_fields = None;
    resource.annotations_mut().remove("kubectl.kubernetes.io/last-applied-configuration");
    resource
}

async fn report_undecodable<K>(api: Api<Shallow<DeserializeGuard<K>>>, metadata: ObjectMeta, cause: String)
where
    K: Resource<DynamicType = ()> + DeserializeOwned + Clone + Debug,
{
    let name = metadata.name.unwrap_or_default();
    let message = format!("{} {name} cannot be decoded: {cause}; correct that field, or upgrade ratline", K::kind(&()));
    tracing::warn!("{}", text::printable(&message));
    let conditions = [(Type::Progressing, Status::False), (Type::Stalled, Status::True)].map(|(kind, status)| {
        kind.is(status, Reason::Blocked, &message).condition(&[], metadata.generation, Timestamp::now())
    });
    let patch = json!({"status": {"conditions": conditions}});
    if let Err(error) = api.patch_status(&name, &PatchParams::default(), &Patch::Merge(patch)).await {
        tracing::debug!("cannot say so in its status: {}", text::causes(&error));
    }
}

struct Task<R: Reconciler> {
    reconciler: Arc<R>,
    metrics: Arc<Metrics>,
    name: String,
    inbox: Arc<Inbox<R::Resource>>,
}

impl<R: Reconciler> Task<R> {
    /// A resource that is created again under its name is served by the same task, so the two never overlap.
    async fn run(self, inboxes: Arc<Inboxes<R::Resource>>) {
        while let Some(resource) = inboxes.take(&self.name, |resource| self.reconciler.observe(resource)) {
            let span = tracing::info_span!("reconcile", extension = None::<&str>, catalog = None::<&str>);
            span.record(R::NAME, &self.name);
            self.serve(resource).instrument(span).await;
            self.reconciler.forget(&self.name);
        }
    }

    /// Returns when the resource with this UID is gone.
    async fn serve(&self, mut resource: R::Resource) {
        let mut memory = R::Memory::default();
        let (mut retry, mut failing) = (Backoff::default(), Backoff::default());
        loop {
            let began = Instant::now();
            // Boxed, so that a sleeping task is small.
            let work = Box::pin(self.reconciler.reconcile(&mut resource, &mut memory, &self.inbox));
            let outcome = AssertUnwindSafe(work).catch_unwind().await;
            let is_lost = outcome.as_ref().ok().is_none_or(|reconciled| reconciled.unwritten.is_some());
            let Reconciled { has_failed, again, unwritten } = outcome.unwrap_or_else(|_| {
                tracing::error!("the reconcile has panicked, and starts afresh");
                memory = R::Memory::default();
                Reconciled::default()
            });
            match unwritten {
                Some(error) if error.is_conflict() => tracing::debug!("{error}"),
                Some(error) => tracing::warn!("{error}"),
                None => {}
            }
            self.metrics.reconciled(R::NAME, !has_failed && !is_lost, began.elapsed());
            failing.note(has_failed || is_lost);
            let resync = RESYNC.mul_f64(1.0 + fastrand::f64() / 10.0);
            let delay = retry.note(is_lost).into_iter().chain(again).fold(resync, Duration::min);
            self.sleep(resource.meta(), delay).await;
            match self.inbox.latest().filter(|latest| latest.meta().uid == resource.meta().uid) {
                Some(latest) if is_news(latest.meta(), resource.meta()) || failing.lasts() > DOUBT => {
                    resource = (*latest).clone();
                }
                Some(_) => {}
                None => return,
            }
        }
    }

    /// Any edit ends the sleep, so that `kubectl annotate` asks for another try at once.
    async fn sleep(&self, held: &ObjectMeta, delay: Duration) {
        tokio::select! {
            () = self.inbox.until(|latest| latest.meta().uid != held.uid || is_news(latest.meta(), held)) => {}
            () = self.inbox.woken() => {}
            () = tokio::time::sleep(delay) => {}
        }
    }
}

/// Our own writes come back through the watch, later than their replies.
fn is_news(latest: &ObjectMeta, held: &ObjectMeta) -> bool {
    index::version(latest) > index::version(held) || latest.generation != held.generation
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use super::*;
    use crate::decide::api::ClusterCatalog;

    /// Panics twice for the resource `bad`, and notes each reconcile with how many its memory has seen.
    #[derive(Default)]
    struct Flaky(Mutex<Vec<(String, u32)>>);

    impl Reconciler for Flaky {
        type Resource = ClusterCatalog;
        type Memory = u32;
        const NAME: &'static str = "catalog";

        async fn reconcile(
            &self,
            it: &mut ClusterCatalog,
            seen: &mut u32,
            _: &Arc<Inbox<ClusterCatalog>>,
        ) -> Reconciled {
            *seen += 1;
            self.0.lock().unwrap().push((it.name_any(), *seen));
            let tries = self.0.lock().unwrap().iter().filter(|(name, _)| name == "bad").count();
            assert!(it.name_any() != "bad" || tries > 2, "this panic is part of the test");
            Reconciled::default()
        }

        fn forget(&self, _: &str) {}
    }

    #[tokio::test]
    async fn a_panic_is_retried_with_a_fresh_memory_for_that_resource_alone() {
        let (reconciler, inboxes) = (Arc::new(Flaky::default()), Arc::new(Inboxes::default()));
        for name in ["bad", "good"] {
            let inbox = inboxes.deliver(ClusterCatalog::new(name, Default::default()), |_| {}).unwrap();
            let task = Task { reconciler: reconciler.clone(), metrics: Arc::default(), name: name.into(), inbox };
            tokio::spawn(task.run(inboxes.clone()));
        }
        let four = async {
            while reconciler.0.lock().unwrap().len() < 4 {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(60), four).await.unwrap();
        let seen = reconciler.0.lock().unwrap().clone();
        assert_eq!(seen, ["bad", "good", "bad", "bad"].map(|name| (name.to_owned(), 1)));
    }
}
