//! One extension's task: reconcile, write the status, and sleep until there is a reason to look again.

use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::jiff::Timestamp;
use serde_json::json;
use tokio::sync::watch;
use tracing::Instrument;

use super::pass::{Memory, Pass};
use super::status::{self};
use super::{Context, Inbox};
use crate::api::{self, ClusterExtension, ClusterExtensionStatus};
use crate::cluster::{self, index};
use crate::controller::backoff;

/// Discovery lags a little behind a CRD, and changes come in bursts.
const SURROUNDINGS_DELAY: Duration = Duration::from_millis(500);

const DOUBT: Duration = Duration::from_secs(10);

struct Worker {
    context: Arc<Context>,
    inbox: Arc<Inbox>,
    updates: watch::Receiver<Option<Arc<ClusterExtension>>>,
    surroundings: watch::Receiver<u64>,
}

pub(super) async fn run(context: Arc<Context>, name: String, inbox: Arc<Inbox>) {
    let (updates, surroundings) = (inbox.extension.subscribe(), context.surroundings.subscribe());
    let mut worker = Worker { context, inbox, updates, surroundings };
    let _gauges = Forget(worker.context.clone(), name.clone());
    // An extension that is created again under its name is served by the same task, so the two never overlap.
    while let Some(extension) = worker.take(&name) {
        worker.serve(extension).instrument(tracing::info_span!("reconcile", extension = name)).await;
    }
}

/// Drops an extension's gauges when its task ends, also when the Lease is lost.
struct Forget(Arc<Context>, String);

impl Drop for Forget {
    fn drop(&mut self) {
        self.0.shared.metrics.set_extension(&self.1, None);
    }
}

impl Worker {
    /// The extension as last watched. If it is gone, so is this task's inbox.
    fn take(&mut self, name: &str) -> Option<ClusterExtension> {
        let mut inboxes = self.context.inboxes.lock();
        let extension = self.updates.borrow_and_update().as_deref().cloned();
        if extension.is_none() {
            inboxes.remove(name);
        }
        extension
    }

    /// Returns when the object with this UID is gone.
    async fn serve(&mut self, mut extension: ClusterExtension) {
        let mut memory = Memory::default();
        loop {
            self.surroundings.mark_unchanged();
            // Boxed, so that a sleeping task is small.
            let (delay, waits) = Box::pin(self.reconcile(&mut extension, &mut memory)).await;
            self.sleep(&extension, delay, waits).await;
            match self.updates.borrow_and_update().as_deref() {
                Some(latest) if latest.metadata.uid == extension.metadata.uid => {
                    if latest.metadata.generation != extension.metadata.generation {
                        memory.failing_since = None;
                    }
                    // After failing for a while, the watch's copy is taken even if it seems older, as when etcd was restored.
                    if is_news(latest, &extension) || memory.failing_since.is_some_and(|since| since.elapsed() > DOUBT)
                    {
                        extension = latest.clone();
                    }
                }
                _ => return,
            }
        }
    }

    /// Returns how long to sleep at most, and whether a change in the surroundings ends the sleep.
    async fn reconcile(&self, extension: &mut ClusterExtension, memory: &mut Memory) -> (Option<Duration>, bool) {
        let began = Instant::now();
        let (report, metadata) = Pass::new(&self.context, &self.inbox, extension, memory).run().await;
        extension.metadata = metadata;
        let status = status::derive(extension, &report, Timestamp::now());
        let mut failed = report.failure.as_ref().is_some_and(|failure| failure.is_fault());
        if !report.is_provisional && extension.status.as_ref() != Some(&status) {
            if let Some(failure) = report.failure.as_ref().filter(|_| failed) {
                tracing::warn!("{failure}");
            }
            if let Err(error) = self.write_status(extension, status).await {
                tracing::debug!("{error}");
                failed = true;
            }
        }
        let name = extension.metadata.name.as_deref().unwrap_or_default();
        self.context.shared.metrics.set_extension(name, Some(status::gauges(extension, &report)));
        self.context.shared.metrics.reconciled("extension", !failed, began.elapsed());

        memory.failing_since = failed.then(|| memory.failing_since.unwrap_or(began));
        let retry = memory.failing_since.map(|since| backoff::after(since.elapsed()));
        (retry.into_iter().chain(report.recheck).min(), report.waits_on_others)
    }

    async fn write_status(
        &self,
        extension: &mut ClusterExtension,
        status: ClusterExtensionStatus,
    ) -> Result<(), cluster::Error> {
        let metadata = json!({"name": extension.metadata.name, "resourceVersion": extension.metadata.resource_version});
        let object =
            json!({"apiVersion": api::VERSION, "kind": "ClusterExtension", "metadata": metadata, "status": status});
        let written: ClusterExtension = self.context.shared.cluster.replace_status(&object).await?;
        (extension.metadata.resource_version, extension.status) = (written.metadata.resource_version, written.status);
        Ok(())
    }

    async fn sleep(&mut self, extension: &ClusterExtension, delay: Option<Duration>, waits: bool) {
        let surroundings = async {
            let _ = self.surroundings.changed().await;
            tokio::time::sleep(SURROUNDINGS_DELAY).await;
        };
        tokio::select! {
            _ = self.updates.wait_for(|latest| latest.as_deref().is_none_or(|latest| is_edited(latest, extension))) => {}
            () = self.inbox.wake.notified() => {}
            () = surroundings, if waits => {}
            () = tokio::time::sleep(delay.unwrap_or_default()), if delay.is_some() => {}
        }
    }
}

/// Our own writes come back through the watch, later than their replies.
fn is_news(latest: &ClusterExtension, held: &ClusterExtension) -> bool {
    index::version(&latest.metadata) > index::version(&held.metadata)
        || latest.metadata.generation != held.metadata.generation
}

/// Any edit counts, so that `kubectl annotate` asks for another try at once.
fn is_edited(latest: &ClusterExtension, held: &ClusterExtension) -> bool {
    latest.metadata.uid != held.metadata.uid || is_news(latest, held)
}
