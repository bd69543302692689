//! Spreads a burst of small pulls over time. Each pull takes a thread and a connection, and a thousand extensions
//! applied at once would otherwise take a thousand of both.
//!
//! Each registry has a few places, and a pull needs one to start. It gives the place back after a moment even if it has
//! not ended, so a pull that hangs delays the others only briefly.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Semaphore;

const PLACES: usize = 4;
const LONGEST_STAY: Duration = Duration::from_millis(100);

/// The places of each registry that is being pulled from.
#[derive(Default)]
pub(super) struct Pace(Mutex<HashMap<String, Weak<Semaphore>>>);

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

    fn places(&self, registry: &str) -> Arc<Semaphore> {
        let mut registries = self.0.lock();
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
