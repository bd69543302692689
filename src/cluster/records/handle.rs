//! One extension's record, with the compare-and-swap that guards its writes.

use std::ops::Deref;
use std::sync::Arc;

use super::Store;
use crate::cluster;
use crate::decide::record::{Inventory, Receipt, Record};

/// Dereferences to the record as it was last read or written.
pub struct RecordHandle {
    store: Arc<Store>,
    extension: String,
    record: Record,
    /// The resource version of its Secret; `None` if there is none yet.
    version: Option<String>,
    is_in_doubt: bool,
    /// It is stored with the next write.
    pub receipt: Option<Receipt>,
}

impl RecordHandle {
    pub fn new(store: &Arc<Store>, extension: &str, record: Record, version: Option<String>) -> Self {
        Self {
            store: store.clone(),
            extension: extension.to_owned(),
            record,
            version,
            is_in_doubt: false,
            receipt: None,
        }
    }

    /// Writes the record, unless someone else has since it was read.
    pub async fn save(&mut self, record: Record) -> Result<(), cluster::Error> {
        let saved = self.store.save(&self.extension, &record, self.receipt.as_ref(), self.version.as_deref()).await;
        self.version = Some(saved.inspect_err(|_| self.is_in_doubt = true)?);
        self.record = record;
        self.store.enter(&self.extension, Some(&self.record));
        Ok(())
    }

    /// A write has failed, but may have taken effect. Nothing must be decided on this record any more.
    pub fn is_in_doubt(&self) -> bool {
        self.is_in_doubt
    }

    /// Whether the Secret still holds this record, as far as the watch tells.
    pub fn is_current(&self) -> bool {
        let is_stored = self.version.is_some() && self.record.running().is_some();
        is_stored && !self.is_in_doubt && self.version == self.store.version(&self.extension)
    }

    /// It is stored with the first step.
    pub fn note_kept_version(&mut self, version: Option<crate::decide::base::version::Version>) {
        self.record.trial.kept_version = version;
    }

    /// For stamping objects as they are applied. The stamps are stored with the next write.
    pub fn inventory_mut(&mut self) -> &mut Inventory {
        &mut self.record.inventory
    }

    /// Gives up the objects that were claimed for a step that has not begun.
    pub fn drop_claims(&self) {
        if !self.is_in_doubt {
            self.store.enter(&self.extension, self.version.is_some().then_some(&self.record));
        }
    }
}

impl Deref for RecordHandle {
    type Target = Record;

    fn deref(&self) -> &Record {
        &self.record
    }
}
