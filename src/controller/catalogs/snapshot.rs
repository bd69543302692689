//! What the catalogs held at one moment, and which packages have changed since.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use crate::registry::catalog::Catalog;
use crate::registry::image::blocking;

pub struct Snapshot {
    pub(super) counts: Counts,
    pub(super) contents: BTreeMap<String, Arc<Catalog>>,
}

/// How many changes there have been.
#[derive(Clone, Copy, Default)]
pub(super) struct Counts {
    /// A catalog's content gave way to other content.
    pub(super) replacements: u64,
    /// Anything else, such as a catalog's labels or a pull secret. That may concern every package.
    pub(super) others: u64,
}

/// The old and the new content of one catalog.
pub struct Comparison {
    old: Arc<Catalog>,
    new: Arc<Catalog>,
    verdicts: HashMap<String, bool>,
}

impl Snapshot {
    /// `None` unless one replacement is all that has happened. Of two, the second might have undone the first, after
    /// an extension had acted on that.
    pub fn since(&self, before: &Self) -> Option<Comparison> {
        if self.counts.others != before.counts.others || self.counts.replacements != before.counts.replacements + 1 {
            return None;
        }
        let (old, new) = before.contents.values().zip(self.contents.values()).find(|(a, b)| !Arc::ptr_eq(a, b))?;
        Some(Comparison { old: old.clone(), new: new.clone(), verdicts: HashMap::new() })
    }
}

impl Comparison {
    /// Whether both say the same of a package. What cannot be read counts as changed.
    pub async fn is_same(&mut self, package: &str) -> bool {
        if let Some(verdict) = self.verdicts.get(package) {
            return *verdict;
        }
        let old = self.old.clone();
        let new = self.new.clone();
        let name = package.to_owned();
        let verdict = blocking(move || old.agrees_with(&new, &name).unwrap_or(false)).await;
        self.verdicts.insert(package.to_owned(), verdict);
        verdict
    }
}
