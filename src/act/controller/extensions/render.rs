//! Rendering for the controller: off the async threads, and only so many bundles in memory at once.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::fetch::{Fetched, unpackable};
use crate::controller::compute::compute;
use crate::limits::Limits;
use crate::plan::{self, Problem, RenderInput, Rendered};

/// As JSON values, a bundle takes several times its size.
const LARGE_BYTES: u32 = 512 * 1024;
const LARGE_AT_ONCE: usize = 2;
const SMALL_AT_ONCE: usize = 16;
/// The bound on memory gives way when a queue stands still for this long, so that extensions that hang cannot hold
/// up the others.
const QUEUE_PATIENCE: Duration = Duration::from_secs(3);

pub struct Renderer {
    limits: Limits,
    large: Queue,
    small: Queue,
}

struct Queue {
    places: Arc<Semaphore>,
    entered: AtomicU64,
}

/// A place among the bundles that may be in memory at once. It is held for as long as the objects are.
pub type Room = Option<OwnedSemaphorePermit>;

impl Renderer {
    pub fn new(limits: Limits) -> Self {
        Self { limits, large: Queue::new(LARGE_AT_ONCE), small: Queue::new(SMALL_AT_ONCE) }
    }

    pub async fn render(&self, files: Arc<Fetched>, input: RenderInput) -> Result<(Rendered, Room), Problem> {
        let queue = if files.archive.unpacked_bytes() > LARGE_BYTES { &self.large } else { &self.small };
        let (room, limits) = (queue.enter().await, self.limits);
        let rendered = compute(move || plan::render(&files.archive.unpack().map_err(unpackable)?, &input, &limits));
        Ok((rendered.await.map_err(unpackable)??, room))
    }
}

impl Queue {
    fn new(places: usize) -> Self {
        Self { places: Arc::new(Semaphore::new(places)), entered: AtomicU64::new(0) }
    }

    /// Waits for a place for as long as the queue moves.
    async fn enter(&self) -> Option<OwnedSemaphorePermit> {
        let mut place = pin!(self.places.clone().acquire_owned());
        loop {
            let before = self.entered.load(Ordering::Relaxed);
            if let Ok(place) = tokio::time::timeout(QUEUE_PATIENCE, &mut place).await {
                self.entered.fetch_add(1, Ordering::Relaxed);
                return place.ok();
            }
            if self.entered.load(Ordering::Relaxed) == before {
                return None;
            }
        }
    }
}
