//! What a copy has done so far.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use serde::Serialize;

use crate::decide::base::reference::Digest;
use crate::registry::image::manifest::Descriptor;

#[derive(Clone, Copy, Default, Serialize)]
pub struct Counts {
    /// Blobs that were sent.
    pub copied: usize,
    /// Their size.
    pub bytes: u64,
    /// Blobs that the registry took from another of its repositories.
    pub mounted: usize,
}

pub(super) struct Tally<'a> {
    pub(super) counts: RefCell<Counts>,
    /// How much of each blob is at the destination. A retry or a second use of a blob adds nothing.
    reached: RefCell<HashMap<Digest, u64>>,
    done: Cell<u64>,
    report: &'a dyn Fn(u64),
}

impl<'a> Tally<'a> {
    /// `report` is told the bytes that are at the destination.
    pub(super) fn new(report: &'a dyn Fn(u64)) -> Self {
        Self { counts: RefCell::default(), reached: RefCell::default(), done: Cell::new(0), report }
    }

    pub(super) fn reach(&self, blob: &Descriptor, position: u64) {
        let mut reached = self.reached.borrow_mut();
        let before = reached.entry(blob.digest.clone()).or_default();
        self.done.set(self.done.get().saturating_add(position.saturating_sub(*before)));
        *before = position.max(*before);
        (self.report)(self.done.get());
    }

    pub(super) fn copied(&self, blob: &Descriptor) {
        let mut counts = self.counts.borrow_mut();
        counts.copied += 1;
        counts.bytes += blob.size;
    }
}
