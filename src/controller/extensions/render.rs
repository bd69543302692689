//! Rendering for the controller: off the async threads, and only so many bundles in memory at once.
//!
//! A bundle takes a [`Room`] before it is rendered, and keeps it until its objects have been written. Those who find
//! none free wait in the order in which they came. Writes can hang, so when nobody has left for a while, the rooms that
//! are taken stop counting: the bound on memory gives way by one budget at a time, and nobody waits for ever. When one of
//! those rooms is left after all, the API server is slow and not hung, so the others go on waiting.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, watch};

use super::fetch::{Fetched, unpackable};
use crate::controller::compute::compute;
use crate::decide::base::limits::Limits;
use crate::decide::check::Problem;
use crate::decide::plan::{self, RenderInput, Rendered};

/// The bytes of files that one queue lets in at once. A larger bundle gets in alone.
const BUDGET_BYTES: u32 = 2 << 20;
/// What a small bundle counts as, for its requests and its objects as trees.
const LEAST_BYTES: u32 = BUDGET_BYTES / 24;
const PATIENCE: Duration = Duration::from_secs(3);

/// Why a bundle is rendered. Each has queues of its own, so a repair never waits behind steps.
#[derive(Clone, Copy)]
pub enum Occasion {
    NewStep,
    /// The last attempt did not finish, and this one may hang as well.
    Retry,
    Repair,
}

pub struct Renderer {
    limits: Limits,
    /// For each occasion, one for large bundles and one for small ones.
    queues: [[Queue; 2]; 3],
}

/// Whoever holds the lock is first in line.
#[derive(Default)]
struct Queue(Mutex<watch::Sender<Taken>>);

#[derive(Default)]
struct Taken {
    /// Of the rooms that were entered in this round.
    bytes: u32,
    /// How often the bound has given way.
    round: u64,
}

/// A place among the bundles that may be in memory at once.
pub struct Room {
    queue: watch::Sender<Taken>,
    bytes: u32,
    round: u64,
}

impl Renderer {
    pub fn new(limits: Limits) -> Self {
        Self { limits, queues: Default::default() }
    }

    pub async fn enter(&self, occasion: Occasion, files: &Fetched) -> Room {
        let bytes = files.archive.unpacked_bytes();
        self.queues[occasion as usize][usize::from(bytes <= LEAST_BYTES)].enter(bytes, PATIENCE).await
    }

    pub async fn render(&self, files: Arc<Fetched>, input: RenderInput) -> Result<Rendered, Problem> {
        let limits = self.limits;
        let render = move || plan::render_packed(&files.archive.unpack().map_err(unpackable)?, &input, &limits);
        compute(render).await.map_err(unpackable)?
    }
}

impl Queue {
    async fn enter(&self, bytes: u32, patience: Duration) -> Room {
        let bytes = bytes.clamp(LEAST_BYTES, BUDGET_BYTES);
        let queue = self.0.lock().await;
        let mut changes = queue.subscribe();
        while changes.borrow_and_update().bytes + bytes > BUDGET_BYTES {
            if tokio::time::timeout(patience, changes.changed()).await.is_err() {
                queue.send_modify(|taken| *taken = Taken { bytes: 0, round: taken.round + 1 });
            }
        }
        queue.send_modify(|taken| taken.bytes += bytes);
        Room { queue: queue.clone(), bytes, round: queue.borrow().round }
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        self.queue.send_modify(|taken| taken.bytes -= if taken.round == self.round { self.bytes } else { 0 });
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    const FOR_EVER: Duration = Duration::from_hours(1);

    #[tokio::test]
    async fn a_bundle_waits_until_enough_have_left() {
        let queue = Queue::default();
        let (first, second) = (queue.enter(BUDGET_BYTES / 2, FOR_EVER).await, queue.enter(0, FOR_EVER).await);
        let mut huge = Box::pin(queue.enter(u32::MAX, FOR_EVER));
        drop(first);
        assert!((&mut huge).now_or_never().is_none());
        drop(second);
        assert!(huge.now_or_never().is_some());
    }

    #[tokio::test]
    async fn bundles_that_hang_let_in_one_more_budget_and_not_all_who_wait() {
        let queue = Queue::default();
        let hanging = queue.enter(BUDGET_BYTES, FOR_EVER).await;
        let _next = queue.enter(BUDGET_BYTES, Duration::ZERO).await;
        drop(hanging);
        assert!(queue.enter(0, FOR_EVER).now_or_never().is_none());
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_bundle_that_leaves_at_last_renews_the_patience() {
        let queue = Queue::default();
        let slow = queue.enter(BUDGET_BYTES, FOR_EVER).await;
        let _next = queue.enter(BUDGET_BYTES, Duration::ZERO).await;
        let start = tokio::time::Instant::now();
        let leave = async {
            tokio::time::sleep(PATIENCE / 2).await;
            drop(slow);
        };
        tokio::join!(queue.enter(0, PATIENCE), leave);
        assert_eq!(start.elapsed(), PATIENCE / 2 + PATIENCE);
    }
}
