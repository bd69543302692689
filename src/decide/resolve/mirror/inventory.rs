//! `inventory.json`: what a mirror holds. It is only a claim, and the registry is asked before any of it is relied on.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::place::Heading;
use crate::decide::base::reference::{Digest, Reference};

/// Its keys are stored, so they never change.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Inventory {
    pub catalogs: Vec<Heading>,
    /// By their names at the source.
    pub images: BTreeMap<Reference, Held>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Held {
    pub digest: Digest,
    /// It is a tag that lists signatures. The mirror may list more under it, and so have another digest.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub signatures: bool,
    /// The manifests and blobs that it leads to.
    pub content: BTreeSet<Digest>,
}

impl Inventory {
    pub fn holds(&self, name: &Reference, digest: &Digest) -> bool {
        self.images.get(name).is_some_and(|held| held.digest == *digest)
    }

    /// Lists an image that is named by digest, if its repository has that digest under a tag. A cluster names the bundle
    /// that it runs so.
    pub fn find_by_digest(&mut self, name: &Reference) {
        let mut images = self.images.iter();
        if let Some((_, held)) =
            images.find(|(other, held)| name.digest() == Some(&held.digest) && other.name() == name.name())
        {
            self.images.insert(name.clone(), held.clone());
        }
    }

    /// Adds `later`, whose word counts where both have one.
    pub fn extend(&mut self, later: Self) {
        self.images.extend(later.images);
        later.catalogs.into_iter().for_each(|heading| self.add_catalog(heading));
    }

    pub fn add_catalog(&mut self, heading: Heading) {
        match self.catalogs.iter_mut().find(|known| known.name == heading.name) {
            Some(known) => *known = heading.after(known),
            None => self.catalogs.push(heading),
        }
    }
}
