//! Converts YAML documents to JSON on several cores, and hands the results back in order.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::thread;

use parking_lot::Mutex;

use super::contents::{Fingerprint, Run};
use crate::decide::base::document;
use crate::decide::base::limits::Limits;

/// Each thread holds a document as values, so more would cost more memory than they save time.
const MAX_THREADS: usize = 8;
const DOCUMENTS_PER_THREAD: usize = 8;
const BYTES_PER_THREAD: usize = 512 << 10;
/// A document with more nodes than this, about 4 MB as values, is converted while no other such document is.
const LARGE_NODES: usize = 64_000;

static LARGE_DOCUMENT: Mutex<()> = Mutex::new(());

/// A JSON stream.
pub(super) type Converted = Result<Vec<u8>, document::Error>;
type Job = (Vec<u8>, SyncSender<Converted>);

/// Where a document begins.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub(super) file: usize,
    pub(super) line: usize,
}

/// A document in the queue.
pub(super) struct Queued<T> {
    pub(super) place: Place,
    pub(super) fingerprint: Option<Fingerprint>,
    pub(super) content: Content<T>,
}

pub(super) enum Content<T> {
    New(T),
    /// Its line in the previous catalog.
    Known(Run),
}

/// The threads start with the first document and end when this is dropped.
pub(super) struct Workers {
    limits: Limits,
    threads: usize,
    jobs: Option<Sender<Job>>,
    /// A new document is here as its length and its result.
    pending: VecDeque<Queued<(usize, Receiver<Converted>)>>,
}

impl Workers {
    pub(super) fn new(limits: Limits) -> Self {
        let threads = thread::available_parallelism().map_or(1, |cores| cores.get().min(MAX_THREADS));
        Self { limits, threads, jobs: None, pending: VecDeque::new() }
    }

    pub(super) fn submit(&mut self, Queued { place, fingerprint, content }: Queued<&[u8]>) {
        let content = match content {
            Content::Known(run) => Content::Known(run),
            Content::New(yaml) => {
                let (reply, result) = mpsc::sync_channel(1);
                // A job that no thread takes drops its reply, which `next` reports.
                _ = self.jobs.get_or_insert_with(|| start(self.threads, self.limits)).send((yaml.to_vec(), reply));
                Content::New((yaml.len(), result))
            }
        };
        self.pending.push_back(Queued { place, fingerprint, content });
    }

    pub(super) fn is_full(&self) -> bool {
        let length = |queued: &Queued<_>| if let Content::New((length, _)) = queued.content { length } else { 0 };
        let bytes: usize = self.pending.iter().map(length).sum();
        self.pending.len() >= self.threads * DOCUMENTS_PER_THREAD || bytes >= self.threads * BYTES_PER_THREAD
    }

    /// Waits for the oldest document.
    pub(super) fn next(&mut self) -> Option<Queued<Converted>> {
        let Queued { place, fingerprint, content } = self.pending.pop_front()?;
        let lost = |_| Err(document::Error { line: 1, cause: document::Cause::Yaml("the reader failed".to_owned()) });
        let content = match content {
            Content::Known(run) => Content::Known(run),
            Content::New((_, result)) => Content::New(result.recv().unwrap_or_else(lost)),
        };
        Some(Queued { place, fingerprint, content })
    }
}

fn start(threads: usize, limits: Limits) -> Sender<Job> {
    let (jobs, queue): (Sender<Job>, Receiver<Job>) = mpsc::channel();
    let queue = Arc::new(Mutex::new(queue));
    for _ in 0..threads {
        let queue = queue.clone();
        thread::spawn(move || {
            while let Some((yaml, reply)) = next_job(&queue) {
                _ = reply.send(convert(&yaml, &limits));
            }
        });
    }
    jobs
}

/// The lock is let go before the job is done.
fn next_job(queue: &Mutex<Receiver<Job>>) -> Option<Job> {
    queue.lock().recv().ok()
}

fn convert(yaml: &[u8], limits: &Limits) -> Converted {
    if let Some(json) = document::transcribe(yaml, limits) {
        return Ok(json);
    }
    match to_json(yaml, &Limits { max_nodes: limits.max_nodes.min(LARGE_NODES), ..*limits }) {
        Err(document::Error { cause: document::Cause::Nodes(_), .. }) => {
            let _alone = LARGE_DOCUMENT.lock();
            to_json(yaml, limits)
        }
        converted => converted,
    }
}

fn to_json(yaml: &[u8], limits: &Limits) -> Converted {
    let documents = document::parse(yaml, limits)?;
    let mut json: Vec<u8> = Vec::with_capacity(yaml.len());
    for document in documents {
        serde_json::to_writer(&mut json, &document)
            .map_err(|error| document::Error { line: 1, cause: document::Cause::Json(error.to_string()) })?;
    }
    Ok(json)
}
