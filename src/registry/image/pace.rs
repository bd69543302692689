//! Spreads a burst of small pulls over time. Each pull takes a thread and a connection, and a thousand extensions
//! applied at once would otherwise take a thousand of both.
//!
//! Each registry has a few places, and a pull needs one to start. It gives the place back after a moment even if it has
//! not ended, so a pull that hangs delays the others only briefly.
//!
//! A bundle is unpacked in memory, so large ones also take turns at that. Nobody waits long for a turn either.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Semaphore;

const PLACES: usize = 4;
const LONGEST_STAY: Duration = Duration::from_millis(100);
/// Layers of this size unpack to about half a megabyte of manifests.
const LARGE_BYTES: u64 = 64 << 10;
const LONGEST_WAIT_FOR_A_TURN: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Pace {
    /// The places of each registry that is being pulled from.
    registries: Mutex<HashMap<String, Weak<Semaphore>>>,
    large_bundle: Mutex<()>,
}

impl Pace {
    pub(super) async fn run<T>(&self, registry: &str, pull: impl Future<Output = T>) -> T {
        let places = self.places(registry);
        // The semaphore is never closed.
        let place = places.acquire().await.ok();
        let mut pull = pin!(pull);
        if let Ok(outcome) = tokio::time::timeout(LONGEST_STAY, &mut pull).await {
            return outcome;
        }
        drop(place);
        pull.await
    }

    /// Blocks. A bundle with layers of this size is to be unpacked while the result is held.
    pub(super) fn turn_to_unpack(&self, bytes: u64) -> Option<MutexGuard<'_, ()>> {
        if bytes < LARGE_BYTES { None } else { self.large_bundle.try_lock_for(LONGEST_WAIT_FOR_A_TURN) }
    }

    fn places(&self, registry: &str) -> Arc<Semaphore> {
        let mut registries = self.registries.lock();
        registries.get(registry).and_then(Weak::upgrade).unwrap_or_else(|| {
            let places = Arc::new(Semaphore::new(PLACES));
            registries.retain(|_, places| places.strong_count() > 0);
            registries.insert(registry.to_owned(), Arc::downgrade(&places));
            places
        })
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::future::pending;

    use futures::FutureExt;
    use futures::future::join_all;

    use super::*;

    #[test]
    fn large_bundles_take_turns_but_one_that_hangs_stops_no_other() {
        let pace = Pace::default();
        assert!(pace.turn_to_unpack(LARGE_BYTES - 1).is_none());
        let hanging = pace.turn_to_unpack(LARGE_BYTES).unwrap();
        assert!(pace.turn_to_unpack(LARGE_BYTES).is_none());
        drop(hanging);
        assert!(pace.turn_to_unpack(LARGE_BYTES).is_some());
    }

    #[tokio::test]
    async fn pulls_that_hang_delay_only_their_own_registry_and_only_for_a_while() {
        let (pace, begun) = (Pace::default(), Cell::new(0));
        let hang = || async {
            begun.set(begun.get() + 1);
            pending::<()>().await;
        };
        let mut hanging = join_all((0..3 * PLACES).map(|_| pace.run("slow", hang())));
        assert!((&mut hanging).now_or_never().is_none());
        assert_eq!(begun.get(), PLACES);
        assert!(pace.run("other", async {}).now_or_never().is_some());

        tokio::select! {
            _ = hanging => unreachable!(),
            () = pace.run("slow", async {}) => assert!(begun.get() > 2 * PLACES),
        }
    }
}
