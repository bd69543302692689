//! An extension's bundle pulls. They run beside its task, so a slow registry never holds up repair or uninstall.
//!
//! A tag is asked about for as long as its bundle is waited on, since its publisher may push a fix under it. That is a
//! HEAD request, at intervals that grow with the wait.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::cluster::records::Archive;
use crate::controller::Shared;
use crate::controller::background::BackgroundTask;
use crate::controller::backoff::Backoff;
use crate::controller::inbox::Inbox;
use crate::decide::api::ClusterExtension;
use crate::decide::check::{Problem, ProblemKind};
use crate::registry::image::{self, PulledBundle};

/// How long a reconcile waits for a pull before it goes on without.
const PATIENCE: Duration = Duration::from_secs(2);
const SHORTEST_TAG_INTERVAL: Duration = Duration::from_secs(10);
const LONGEST_TAG_INTERVAL: Duration = Duration::from_mins(10);

pub struct Fetched {
    /// By digest.
    pub image: String,
    pub archive: Archive,
}

#[derive(Default)]
pub struct Fetcher {
    /// By reference.
    pulls: HashMap<String, Pull>,
    /// The tag that was last asked about.
    tag: Option<Tag>,
    /// The stamp of the signature policy under which the pulls were begun.
    policy: u64,
}

struct Tag {
    reference: String,
    image: Option<String>,
    first_asked: Instant,
    ask_again: Instant,
}

type PullResult = Result<Arc<Fetched>, Arc<image::Error>>;

#[derive(Default)]
struct Pull {
    running: Option<BackgroundTask<io::Result<PullResult>>>,
    /// With the time at which to pull again. It stands until the next result, so that the status does not flicker.
    last: Option<(PullResult, Option<Instant>)>,
    first_ended: Option<Instant>,
    backoff: Backoff,
    wanted: bool,
}

impl Fetcher {
    /// Begins a pull, unless one is running or its result is still current. The extension is woken when it ends.
    pub fn start(&mut self, shared: &Shared, inbox: &Arc<Inbox<ClusterExtension>>, reference: &str) {
        // A bundle that waits here for its step may have been admitted by a policy that no longer holds.
        if std::mem::replace(&mut self.policy, shared.puller.policy_stamp()) != self.policy {
            self.pulls.clear();
        }
        let pull = self.pulls.entry(reference.to_owned()).or_default();
        pull.wanted = true;
        let is_due = pull.last.as_ref().is_none_or(|(_, again)| again.is_some_and(|again| again <= Instant::now()));
        if is_due && pull.running.is_none() {
            let shared = shared.clone();
            let inbox = inbox.clone();
            let reference = reference.to_owned();
            let held = pull.last.as_ref().and_then(|(result, _)| result.as_ref().ok()).cloned();
            let work = async move { fetch(&shared, &reference, held).await };
            pull.running = Some(BackgroundTask::start(work, move || inbox.wake()));
        }
    }

    pub async fn get(
        &mut self,
        shared: &Shared,
        inbox: &Arc<Inbox<ClusterExtension>>,
        reference: &str,
    ) -> Result<Arc<Fetched>, Problem> {
        let was_running = self.pulls.get(reference).is_some_and(|pull| pull.running.is_some());
        self.start(shared, inbox, reference);
        let pull = self.pulls.entry(reference.to_owned()).or_default();
        // A pull that an earlier reconcile gave up on is not waited for again.
        let patience = if was_running { Duration::ZERO } else { PATIENCE };
        if let Some(running) = &mut pull.running
            && let Some(ended) = running.result(patience).await
        {
            pull.running = None;
            pull.end(ended.flatten().map_err(unpackable)?, is_by_digest(reference));
        }
        match &pull.last {
            Some((Ok(fetched), _)) => {
                if let Some(tag) = self.tag.as_mut().filter(|tag| tag.reference == reference) {
                    tag.image = Some(fetched.image.clone());
                }
                Ok(fetched.clone())
            }
            Some((Err(error), _)) => Err(Problem::from(&**error)),
            None => Err(Problem::new(ProblemKind::Pulling, format!("pulling {reference}"))),
        }
    }

    /// The image by digest that a reference stands for, if its registry tells in time.
    pub async fn pin(&mut self, shared: &Shared, reference: &str) -> Option<String> {
        if is_by_digest(reference) {
            return Some(reference.to_owned());
        }
        let known = self.tag.as_ref().filter(|tag| tag.reference == reference);
        if known.is_none_or(|tag| tag.ask_again <= Instant::now()) {
            let first_asked = known.map_or_else(Instant::now, |tag| tag.first_asked);
            let image = tokio::time::timeout(PATIENCE, shared.puller.pin(reference)).await.ok().and_then(Result::ok);
            self.tag = Some(Tag::new(reference, image, first_asked));
        }
        self.tag.as_ref()?.image.clone()
    }

    /// How long the answer of [`Self::pin`] stands, if it can change at all.
    pub fn next_pin(&self, reference: &str) -> Option<Duration> {
        let tag = self.tag.as_ref().filter(|tag| tag.reference == reference)?;
        Some(tag.ask_again.saturating_duration_since(Instant::now()))
    }

    /// After an edit, tags are asked about at once and often again.
    pub fn hurry(&mut self) {
        self.tag = None;
        for (_, pull) in self.pulls.iter_mut().filter(|(reference, _)| !is_by_digest(reference)) {
            if let Some((Ok(_), again)) = &mut pull.last {
                *again = Some(Instant::now());
                pull.first_ended = None;
            }
        }
    }

    /// Drops a bundle that is stored now, and remembers only what its reference stood for.
    pub fn release(&mut self, reference: &str) {
        let last = self.pulls.remove(reference).and_then(|pull| pull.last?.0.ok());
        let tag = last.map(|it| Tag::new(reference, Some(it.image.clone()), Instant::now()));
        self.tag = if is_by_digest(reference) { None } else { tag };
    }

    /// Drops, or stops, the pulls that nothing has asked for since the last sweep.
    pub fn sweep(&mut self) {
        self.pulls.retain(|_, pull| std::mem::take(&mut pull.wanted));
    }
}

impl Tag {
    fn new(reference: &str, image: Option<String>, first_asked: Instant) -> Self {
        let ask_again = Instant::now() + tag_interval(first_asked.elapsed());
        Self { reference: reference.to_owned(), image, first_asked, ask_again }
    }
}

impl Pull {
    fn end(&mut self, result: PullResult, is_by_digest: bool) {
        let now = Instant::now();
        let backoff = self.backoff.note(result.is_err()).unwrap_or_default();
        let again = match &result {
            Ok(_) => (!is_by_digest).then_some(tag_interval(now - *self.first_ended.get_or_insert(now))),
            // Half of the extension's own backoff, so that its next try finds the pull due.
            Err(error) => Some(error.retry_after().unwrap_or_default().max(backoff / 2)),
        };
        self.last = Some((result, again.and_then(|delay| now.checked_add(delay))));
    }
}

impl From<&image::Error> for Problem {
    fn from(error: &image::Error) -> Self {
        Self::new(if error.is_terminal() { ProblemKind::Blocked } else { ProblemKind::Fault }, error)
    }
}

pub fn unpackable(error: io::Error) -> Problem {
    Problem::fault(format!("cannot pack or unpack the bundle's files: {error}"))
}

fn is_by_digest(reference: &str) -> bool {
    reference.contains('@')
}

/// Half of the time for which a tag has been waited on.
fn tag_interval(waited: Duration) -> Duration {
    (waited / 2).clamp(SHORTEST_TAG_INTERVAL, LONGEST_TAG_INTERVAL)
}

/// The bundle that is `held` already is not pulled again while the tag still names it.
async fn fetch(shared: &Shared, reference: &str, held: Option<Arc<Fetched>>) -> io::Result<PullResult> {
    if let Some(held) = held
        && shared.puller.pin(reference).await.is_ok_and(|image| image == held.image)
    {
        return Ok(Ok(held));
    }
    let pack =
        |PulledBundle { reference, files }| Archive::pack(&files).map(|archive| Fetched { image: reference, archive });
    let pulled = shared.puller.bundle_as(reference, pack).await;
    shared.metrics.pulled("bundle", pulled.is_ok());
    Ok(match pulled {
        Ok(packed) => Ok(Arc::new(packed?)),
        Err(error) => Err(Arc::new(error)),
    })
}
