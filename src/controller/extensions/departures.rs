//! Takes an extension out of the fleet once both it and its record are gone.
//!
//! A record may outlive its extension and be deleted later, with no task left to notice. Either loss is noted here, so
//! that nobody has to search the whole fleet for such extensions.

use std::collections::BTreeSet;

use parking_lot::Mutex;

use crate::cluster::records::Store;
use crate::controller::inbox::Inboxes;
use crate::decide::api::ClusterExtension;

/// The extensions that may have gone since the last sweep.
#[derive(Default)]
pub struct Departures(Mutex<BTreeSet<String>>);

impl Departures {
    /// For an extension whose resource has gone, or whose record someone else has changed.
    pub fn note(&self, extension: &str) {
        self.0.lock().insert(extension.to_owned());
    }

    pub fn sweep(&self, store: &Store, inboxes: &Inboxes<ClusterExtension>) {
        // The watch on records calls `note` under its own lock, so ours is let go before the store is asked.
        let noted = std::mem::take(&mut *self.0.lock());
        for extension in noted {
            match inboxes.get(&extension) {
                None if store.version(&extension).is_none() => store.enter(&extension, None),
                // Its task is about to end, so the next sweep looks again.
                Some(inbox) if inbox.latest().is_none() => self.note(&extension),
                _ => {}
            }
        }
    }
}
