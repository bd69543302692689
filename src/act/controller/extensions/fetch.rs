//! An extension's bundle pulls. They run beside its task, so a slow registry never holds up repair or uninstall.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio_util::task::AbortOnDropHandle;

use super::Inbox;
use super::failure::Failure;
use crate::controller::{Shared, backoff};
use crate::image::{self, PulledBundle};
use crate::release::Archive;

/// How long a reconcile waits for a pull before it goes on without.
const PATIENCE: Duration = Duration::from_secs(2);
/// How long what a tag resolved to counts as current.
pub(super) const TAG_LIFETIME: Duration = Duration::from_secs(20);

pub(super) struct Fetched {
    /// By digest.
    pub image: String,
    pub archive: Archive,
}

#[derive(Default)]
pub(super) struct Fetcher {
    /// By reference.
    pulls: HashMap<String, Pull>,
    /// The last tag that was resolved, to which image, and when.
    tag: Option<(String, Option<String>, Instant)>,
}

type Outcome = Result<Arc<Fetched>, Arc<image::Error>>;

#[derive(Default)]
struct Pull {
    running: Option<AbortOnDropHandle<Result<Outcome, std::io::Error>>>,
    /// With the time at which to pull again. It stands until the next outcome, so that the status does not flicker.
    last: Option<(Outcome, Option<Instant>)>,
    failing_since: Option<Instant>,
    wanted: bool,
}

impl Fetcher {
    /// Begins a pull, unless one is running or its outcome is still current. The extension is woken when it ends.
    pub fn start(&mut self, shared: &Shared, inbox: &Arc<Inbox>, reference: &str) {
        let pull = self.pulls.entry(reference.to_owned()).or_default();
        pull.wanted = true;
        let due = pull.last.as_ref().is_none_or(|(_, again)| again.is_some_and(|again| again <= Instant::now()));
        if due && pull.running.is_none() {
            let (shared, inbox, reference) = (shared.clone(), inbox.clone(), reference.to_owned());
            pull.running = Some(AbortOnDropHandle::new(tokio::spawn(async move {
                let outcome = fetch(&shared, &reference).await;
                inbox.wake.notify_one();
                outcome
            })));
        }
    }

    pub async fn get(&mut self, shared: &Shared, inbox: &Arc<Inbox>, reference: &str) -> Result<Arc<Fetched>, Failure> {
        let under_way = self.pulls.get(reference).is_some_and(|pull| pull.running.is_some());
        self.start(shared, inbox, reference);
        let pull = self.pulls.entry(reference.to_owned()).or_default();
        // A pull that an earlier reconcile gave up on is not waited for again.
        let patience = if under_way { PATIENCE / 20 } else { PATIENCE };
        if let Some(running) = &mut pull.running
            && let Ok(ended) = tokio::time::timeout(patience, running).await
        {
            pull.running = None;
            pull.end(ended.map_err(std::io::Error::other)??, reference.contains('@'));
        }
        match &pull.last {
            Some((Ok(fetched), _)) => {
                self.tag = Some((reference.to_owned(), Some(fetched.image.clone()), Instant::now()));
                Ok(fetched.clone())
            }
            Some((Err(error), _)) => Err(Failure::Pull(error.clone())),
            None => Err(Failure::Pulling(reference.to_owned())),
        }
    }

    /// The image by digest that a reference stands for, if its registry tells in time.
    pub async fn pin(&mut self, shared: &Shared, reference: &str) -> Option<String> {
        if reference.contains('@') {
            return Some(reference.to_owned());
        }
        if self.tag.as_ref().is_none_or(|(tag, _, at)| tag != reference || at.elapsed() >= TAG_LIFETIME) {
            let image = tokio::time::timeout(PATIENCE, shared.puller.pin(reference)).await.ok().and_then(Result::ok);
            self.tag = Some((reference.to_owned(), image, Instant::now()));
        }
        self.tag.as_ref().and_then(|(_, image, _)| image.clone())
    }

    /// Drops a bundle that is stored now.
    pub fn release(&mut self, reference: &str) {
        self.pulls.remove(reference);
    }

    /// Drops, or stops, the pulls that nothing has asked for since the last sweep.
    pub fn sweep(&mut self) {
        self.pulls.retain(|_, pull| std::mem::take(&mut pull.wanted));
    }
}

impl Pull {
    fn end(&mut self, outcome: Outcome, by_digest: bool) {
        let now = Instant::now();
        self.failing_since = outcome.is_err().then(|| self.failing_since.unwrap_or(now));
        let again = match &outcome {
            Ok(_) => (!by_digest).then_some(TAG_LIFETIME / 2),
            // A little under the extension's own backoff, so that its next try finds the pull due.
            Err(error) => Some(
                error
                    .retry_after()
                    .unwrap_or_default()
                    .max(backoff::after(now - self.failing_since.unwrap_or(now)) / 2),
            ),
        };
        self.last = Some((outcome, again.and_then(|delay| now.checked_add(delay))));
    }
}

async fn fetch(shared: &Shared, reference: &str) -> Result<Outcome, std::io::Error> {
    let pulled = shared.puller.bundle(reference).await;
    shared.metrics.pulled("bundle", pulled.is_ok());
    Ok(match pulled {
        Ok(PulledBundle { reference, files }) => {
            let archive = super::render::compute(move || Archive::pack(&files)).await??;
            Ok(Arc::new(Fetched { image: reference, archive }))
        }
        Err(error) => Err(Arc::new(error)),
    })
}
