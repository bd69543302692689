//! How to reach the task that reconciles a resource.

use std::collections::HashMap;
use std::sync::Arc;

use kube::{Resource, ResourceExt};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

pub struct Inbox<K> {
    /// The resource as last watched; `None` once it is gone.
    resource: watch::Sender<Option<Arc<K>>>,
    wake: Notify,
}

/// By name. An inbox is here for exactly as long as its task runs.
pub struct Inboxes<K>(Mutex<HashMap<String, Arc<Inbox<K>>>>);

impl<K> Inbox<K> {
    pub fn latest(&self) -> Option<Arc<K>> {
        self.resource.borrow().clone()
    }

    /// Waits until the resource is gone, or `holds` is true of it.
    pub async fn until(&self, holds: impl Fn(&K) -> bool) {
        drop(self.resource.subscribe().wait_for(|latest| latest.as_deref().is_none_or(&holds)).await);
    }

    /// If the task is busy, it reconciles once more afterwards.
    pub fn wake(&self) {
        self.wake.notify_one();
    }

    pub async fn woken(&self) {
        self.wake.notified().await;
    }
}

impl<K> Default for Inboxes<K> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Resource + Clone> Inboxes<K> {
    pub fn get(&self, name: &str) -> Option<Arc<Inbox<K>>> {
        self.0.lock().get(name).cloned()
    }

    pub fn wake(&self, name: &str) {
        self.get(name).inspect(|inbox| inbox.wake());
    }

    pub fn wake_all(&self) {
        self.0.lock().values().for_each(|inbox| inbox.wake());
    }

    pub fn names(&self) -> Vec<String> {
        self.0.lock().keys().cloned().collect()
    }

    /// Returns the inbox if it is new, and so needs a task. `observe` runs under the lock, and so sees versions in order.
    pub fn deliver(&self, resource: K, observe: impl FnOnce(&K)) -> Option<Arc<Inbox<K>>> {
        let mut inboxes = self.0.lock();
        let name = resource.name_any();
        observe(&resource);
        let resource = Some(Arc::new(resource));
        if let Some(inbox) = inboxes.get(&name) {
            inbox.resource.send_replace(resource);
            return None;
        }
        let inbox = Arc::new(Inbox { resource: watch::Sender::new(resource), wake: Notify::new() });
        inboxes.insert(name, inbox.clone());
        Some(inbox)
    }

    /// Tells a task that its resource is gone.
    pub fn dismiss(&self, name: &str) {
        self.get(name).inspect(|inbox| drop(inbox.resource.send_replace(None)));
    }

    /// For a task: its resource as last watched. If that is gone, the inbox goes too, and the task must end.
    pub fn take(&self, name: &str, observe: impl FnOnce(&K)) -> Option<K> {
        let mut inboxes = self.0.lock();
        let resource = inboxes.get(name)?.latest();
        match &resource {
            Some(resource) => observe(resource),
            None => drop(inboxes.remove(name)),
        }
        resource.as_deref().cloned()
    }
}
