//! Wakes the extensions that wait for a change elsewhere in the cluster, and only those.
//!
//! An extension learns what it waits for while it reconciles, and subscribes at the end. So that a change in between
//! is not lost, each topic remembers when it last changed.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::controller::inbox::Inboxes;
use crate::decide::api::ClusterExtension;
use crate::decide::check::Topic;

/// Discovery lags a little behind a CRD, and changes come in bursts.
const DELAY: Duration = Duration::from_millis(500);

pub struct Subscriptions {
    inboxes: Arc<Inboxes<ClusterExtension>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    changed: HashMap<Topic, Instant>,
    /// By extension. A wake ends a subscription.
    waiting: HashMap<String, Vec<Topic>>,
}

impl Subscriptions {
    pub fn new(inboxes: Arc<Inboxes<ClusterExtension>>) -> Self {
        Self { inboxes, state: Mutex::default() }
    }

    pub fn announce(&self, topics: impl IntoIterator<Item = Topic>) {
        let mut state = self.state.lock();
        for topic in topics {
            state.waiting.extract_if(|_, topics| topics.contains(&topic)).for_each(|(name, _)| self.wake_soon(name));
            state.changed.insert(topic, Instant::now());
        }
    }

    /// Replaces what an extension waits for. It has looked at the cluster `since` then.
    pub fn subscribe(&self, extension: &str, topics: Vec<Topic>, since: Instant) {
        let mut state = self.state.lock();
        state.waiting.remove(extension);
        if state.has_changed(&topics, since) {
            self.wake_soon(extension.to_owned());
        } else if !topics.is_empty() {
            state.waiting.insert(extension.to_owned(), topics);
        }
    }

    pub fn has_changed(&self, topics: &[Topic], since: Instant) -> bool {
        self.state.lock().has_changed(topics, since)
    }

    fn wake_soon(&self, extension: String) {
        let inboxes = self.inboxes.clone();
        tokio::spawn(async move {
            tokio::time::sleep(DELAY).await;
            inboxes.wake(&extension);
        });
    }
}

impl State {
    /// A change shortly before `since` counts too, because discovery may not have shown it yet.
    fn has_changed(&self, topics: &[Topic], since: Instant) -> bool {
        topics.iter().filter_map(|topic| self.changed.get(topic)).any(|changed| *changed + DELAY > since)
    }
}
