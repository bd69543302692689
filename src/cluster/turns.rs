//! A lock for each key, which exists only while someone holds it or waits for it.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Weak};

use tokio::sync::{Mutex, OwnedMutexGuard};

/// Those who wait for one key at the same time pass a `T` on to each other.
pub struct Turns<K, T = ()>(parking_lot::Mutex<HashMap<K, Weak<Mutex<T>>>>);

impl<K, T> Default for Turns<K, T> {
    fn default() -> Self {
        Self(parking_lot::Mutex::default())
    }
}

impl<K: Eq + Hash, T: Default> Turns<K, T> {
    pub async fn take(&self, key: K) -> OwnedMutexGuard<T> {
        self.lock_of(key).lock_owned().await
    }

    fn lock_of(&self, key: K) -> Arc<Mutex<T>> {
        let mut locks = self.0.lock();
        locks.retain(|_, lock| lock.strong_count() > 0);
        let shared = locks.entry(key).or_default();
        let lock = shared.upgrade().unwrap_or_default();
        *shared = Arc::downgrade(&lock);
        lock
    }
}
