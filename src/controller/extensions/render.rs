//! Rendering for the controller: off the async threads, and only so many bundles in memory at once.
//!
//! A bundle takes a [`Room`] before it is rendered, and keeps it until its objects have been written. Those who find
//! none free wait in the order in which they came. The bound never gives way. Writes can hang, so when nobody has left
//! for a while, those inside are evicted: their reconciles are dropped, trees and all, as a kill would drop them.
//! They start again in queues for the slow, where nobody is evicted and nobody waits for long.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, watch};
use tokio_util::sync::CancellationToken;

use super::fetch::{Fetched, unpackable};
use crate::controller::compute::compute;
use crate::decide::base::limits::Limits;
use crate::decide::check::Problem;
use crate::decide::plan::{self, RenderInput, Rendered};

/// The bytes of files that one queue lets in at once. A larger bundle gets in alone.
const BUDGET_BYTES: u32 = 2 << 20;
/// What a small bundle counts as, for its requests and its objects as trees.
const LEAST_BYTES: u32 = BUDGET_BYTES / 16;
/// How long the first in line waits for somebody to leave.
const PATIENCE: Duration = Duration::from_secs(3);
/// How long a slow extension waits for a room before its reconcile goes on without, to repair and to write its status.
const SLOW_WAIT: Duration = Duration::from_secs(10);
const NO_ROOM: &str = "the API server is slow to answer its requests, as it is behind a webhook that hangs, and other \
                       such bundles fill the memory that is set aside for them; it is tried again";

/// Why a bundle is rendered. Each has queues of its own, so a repair never waits behind steps.
#[derive(Clone, Copy)]
pub enum Occasion {
    NewStep,
    /// The last attempt did not finish, and this one may hang as well.
    Retry,
    Repair,
}

/// One reconcile, as a user of rooms.
pub struct Occupant {
    /// An earlier reconcile of the extension was evicted.
    is_slow: bool,
    eviction: CancellationToken,
}

pub struct Renderer {
    limits: Limits,
    /// One for each occasion, then one for slow steps and one for slow repairs. Each is a pair, for large bundles and
    /// for small ones.
    queues: [[Queue; 2]; 5],
}

/// Whoever holds the lock is first in line.
#[derive(Default)]
struct Queue(Mutex<watch::Sender<Taken>>);

#[derive(Default)]
struct Taken {
    bytes: u32,
    /// How many rooms have been entered. It numbers them.
    entered: u64,
    /// By room: how to evict its occupant.
    evictable: BTreeMap<u64, CancellationToken>,
}

/// A place among the bundles that may be in memory at once.
pub struct Room {
    queue: watch::Sender<Taken>,
    bytes: u32,
    number: u64,
}

impl Occupant {
    pub fn new(is_slow: bool) -> Self {
        Self { is_slow, eviction: CancellationToken::new() }
    }

    /// `None` if the work was evicted.
    pub async fn run<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        self.eviction.run_until_cancelled(work).await
    }
}

impl Renderer {
    pub fn new(limits: Limits) -> Self {
        Self { limits, queues: Default::default() }
    }

    pub async fn render(
        &self,
        files: Arc<Fetched>,
        input: RenderInput,
        occasion: Occasion,
        occupant: &Occupant,
    ) -> Result<(Rendered, Room), Problem> {
        let room = self.enter(files.archive.unpacked_bytes(), occasion, occupant).await?;
        let limits = self.limits;
        let render = move || plan::render_packed(&files.archive.unpack().map_err(unpackable)?, &input, &limits);
        let rendered = compute(render).await.map_err(unpackable)??;
        // Not before now, since dropping a reconcile does not stop the thread that renders for it.
        room.allow_eviction(occupant);
        Ok((rendered, room))
    }

    async fn enter(&self, bytes: u32, occasion: Occasion, occupant: &Occupant) -> Result<Room, Problem> {
        let pair = match (occupant.is_slow, occasion) {
            (false, _) => occasion as usize,
            (true, Occasion::NewStep | Occasion::Retry) => 3,
            (true, Occasion::Repair) => 4,
        };
        let entering = self.queues[pair][usize::from(bytes <= LEAST_BYTES)].enter(bytes);
        if occupant.is_slow {
            tokio::time::timeout(SLOW_WAIT, entering).await.map_err(|_| Problem::fault(NO_ROOM))
        } else {
            Ok(entering.await)
        }
    }
}

impl Queue {
    async fn enter(&self, bytes: u32) -> Room {
        let bytes = bytes.clamp(LEAST_BYTES, BUDGET_BYTES);
        let queue = self.0.lock().await;
        let mut changes = queue.subscribe();
        while changes.borrow_and_update().bytes + bytes > BUDGET_BYTES {
            if tokio::time::timeout(PATIENCE, changes.changed()).await.is_err() {
                queue.borrow().evictable.values().for_each(CancellationToken::cancel);
            }
        }
        queue.send_modify(|taken| {
            taken.bytes += bytes;
            taken.entered += 1;
        });
        Room { queue: queue.clone(), bytes, number: queue.borrow().entered }
    }
}

impl Room {
    fn allow_eviction(&self, occupant: &Occupant) {
        if !occupant.is_slow {
            self.queue.send_modify(|taken| drop(taken.evictable.insert(self.number, occupant.eviction.clone())));
        }
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        self.queue.send_modify(|taken| {
            taken.bytes -= self.bytes;
            taken.evictable.remove(&self.number);
        });
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use futures::FutureExt;
    use futures::future::join_all;

    use super::*;

    #[tokio::test]
    async fn a_bundle_waits_until_enough_have_left() {
        let queue = Queue::default();
        let (first, second) = (queue.enter(BUDGET_BYTES / 2).await, queue.enter(0).await);
        let mut huge = Box::pin(queue.enter(u32::MAX));
        drop(first);
        assert!((&mut huge).now_or_never().is_none());
        drop(second);
        assert!(huge.now_or_never().is_some());
    }

    /// Counts itself for as long as it lives.
    struct Tree<'a>(&'a Cell<u32>);

    impl Drop for Tree<'_> {
        fn drop(&mut self) {
            self.0.set(self.0.get() - 1);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn bundles_that_hang_stay_within_the_bound_and_a_neighbour_gets_its_turn() {
        let renderer = Renderer::new(Limits::DEFAULT);
        let (trees, most, turned_away) = (Cell::new(0), Cell::new(0), Cell::new(0));
        let hang = async |occupant: &Occupant| {
            let Ok(room) = renderer.enter(BUDGET_BYTES / 2, Occasion::NewStep, occupant).await else {
                return turned_away.set(turned_away.get() + 1);
            };
            room.allow_eviction(occupant);
            trees.set(trees.get() + 1);
            most.set(most.get().max(trees.get()));
            let _tree = Tree(&trees);
            std::future::pending::<()>().await;
        };
        let extension = async || {
            for occupant in [false, true].map(Occupant::new) {
                occupant.run(hang(&occupant)).await;
            }
        };
        let neighbour = async {
            tokio::task::yield_now().await;
            drop(renderer.enter(BUDGET_BYTES, Occasion::NewStep, &Occupant::new(false)).await);
            tokio::time::sleep(SLOW_WAIT * 2).await;
        };
        tokio::select! {
            _ = join_all((0..20).map(|_| extension())) => panic!("a slow bundle was evicted"),
            () = neighbour => {}
        }
        assert_eq!((most.get(), turned_away.get()), (4, 18));
    }
}
