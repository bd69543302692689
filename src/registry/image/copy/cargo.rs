//! What a copy is to move, and what has failed so far. An image that fails is noted, and the others go on.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt::Display;
use std::path::Path;

use serde::Serialize;

use super::catalog::Catalog;
use super::layout;
use super::parcel::Parcel;
use super::survey::LookasideFiles;
use crate::decide::base::reference::{Digest, Reference};
use crate::decide::resolve::mirror::{Heading, Inventory};
use crate::registry::image::error::Fault;
use crate::registry::image::signatures;

#[derive(Default)]
pub struct Cargo {
    /// Images and signatures.
    pub(super) parcels: Vec<Parcel>,
    pub(super) catalogs: Vec<Catalog>,
    /// By catalog: the source's channels and deprecations.
    pub(super) graphs: BTreeMap<String, String>,
    pub(super) lookaside: LookasideFiles,
    /// The images that must be in a mirror before the catalogs are.
    pub(super) needed: BTreeSet<Reference>,
    /// The blobs that a folder goes without.
    pub(super) left_out: BTreeSet<Digest>,
    /// What the mirror is said to have.
    pub have: Inventory,
    /// The images that the user does without.
    pub excluded: BTreeSet<Reference>,
    /// What the copy is for, such as extensions at their versions. A folder tells by this which run repeats which.
    pub purposes: BTreeSet<String>,
    pub failures: Vec<Failure>,
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
pub struct Failure {
    /// Empty if the failure is not about one.
    pub image: String,
    /// It names the image too.
    pub message: String,
}

#[derive(Serialize)]
pub struct Listed {
    pub image: Reference,
    pub digest: Digest,
    pub bytes: u64,
}

impl Failure {
    pub(super) fn new(image: &dyn Display, cause: &dyn Display) -> Self {
        Self { image: image.to_string(), message: format!("cannot copy {image}: {cause}") }
    }
}

/// The size of each blob.
pub(super) fn sizes<'a>(parcels: impl IntoIterator<Item = &'a Parcel>) -> HashMap<&'a Digest, u64> {
    parcels.into_iter().flat_map(Parcel::blobs).map(|blob| (&blob.digest, blob.size)).collect()
}

pub(super) fn size(parcel: &Parcel) -> u64 {
    sizes([parcel]).into_values().fold(0, u64::saturating_add)
}

impl Cargo {
    pub fn images(&self) -> Vec<Listed> {
        let images = self.parcels.iter().filter(|parcel| parcel.is_image());
        let listed = images.map(|it| Listed { image: it.name.clone(), digest: it.top.digest.clone(), bytes: size(it) });
        let mut listed = Vec::from_iter(listed);
        listed.sort_by(|a, b| a.image.cmp(&b.image));
        listed
    }

    pub fn catalogs(&self) -> impl Iterator<Item = (&Heading, &Digest)> {
        self.catalogs.iter().map(|catalog| (&catalog.heading, &catalog.parcel.top.digest))
    }

    /// The size of all the blobs, each counted once.
    pub fn bytes(&self) -> u64 {
        let sizes = sizes(self.parcels.iter().chain(self.catalogs.iter().map(|catalog| &catalog.parcel)));
        sizes
            .into_iter()
            .filter(|(digest, _)| !self.left_out.contains(digest))
            .map(|(_, size)| size)
            .fold(0, u64::saturating_add)
    }

    /// Writes the OpenPGP signatures under `folder`, since a registry cannot hold them.
    pub fn write_lookaside(&self, folder: &Path) -> Result<(), Fault> {
        layout::write_files(folder, &self.lookaside)
    }

    /// Keeps only what the mirror is not said to have. An image that travels takes all its signatures along, since the far
    /// side checks them in the folder.
    pub fn leave_out_held(&mut self) {
        self.needed.iter().for_each(|name| self.have.find_by_digest(name));
        self.parcels.retain(|parcel| parcel.is_signatures() || !self.have.holds(&parcel.name, &parcel.top.digest));
        let travelling = self.signature_tags(false);
        self.parcels.retain(|it| travelling.contains(&it.name) || !self.have.holds(&it.name, &it.top.digest));
        self.left_out = self.have.images.values().flat_map(|held| &held.content).cloned().collect();
        let whole = self.parcels.iter().filter(|parcel| parcel.is_signatures());
        for digest in sizes(whole.chain(self.catalogs.iter().map(|catalog| &catalog.parcel))).into_keys() {
            self.left_out.remove(digest);
        }
    }

    /// Moves the parcels that have a fault, by their name, to the failures. Signatures go with their image.
    pub(super) fn drop_failed(&mut self, faults: BTreeMap<Reference, String>) {
        self.parcels.retain(|parcel| !faults.contains_key(&parcel.name));
        self.failures.extend(faults.iter().map(|(name, cause)| Failure::new(name, cause)));
        let wanted = self.signature_tags(true);
        self.parcels.retain(|parcel| !parcel.is_signatures() || wanted.contains(&parcel.name));
    }

    /// The tags that the images' signatures would have; `and_held` adds those of needed images that the mirror has.
    fn signature_tags(&self, and_held: bool) -> BTreeSet<Reference> {
        let mut tags = BTreeSet::new();
        for image in self.parcels.iter().filter(|parcel| parcel.is_image()) {
            tags.extend(image.manifests().flat_map(|manifest| signatures::tags(&image.name, &manifest.digest)));
        }
        if and_held {
            for (name, held) in self.have.images.iter().filter(|(name, _)| self.needed.contains(name)) {
                tags.extend(
                    held.content.iter().chain([&held.digest]).flat_map(|digest| signatures::tags(name, digest)),
                );
            }
        }
        tags
    }
}
