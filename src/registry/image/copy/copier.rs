//! A whole copy: gather what is to go, then send it to a registry or a folder.

use std::collections::BTreeSet;
use std::path::Path;

use super::cargo::Cargo;
use super::push::Pusher;
use super::registry::{Delivery, Published};
use super::tally::{Counts, Tally};
use super::{folder, gather};
use crate::decide::resolve::mirror::{Access, Heading, Mirror, Trimmed};
use crate::registry::image::client::Destination;
use crate::registry::image::error::Error;
use crate::registry::image::puller::Puller;

/// Reading manifests is all waiting, so more images are in hand than blobs in transit.
const IMAGES_PER_TRANSFER: usize = 3;

pub struct Copier {
    puller: Puller,
    destination: Destination,
    parallel: usize,
}

impl Copier {
    /// It moves up to `parallel` blobs at once. From now on `puller` too reads a manifest from the destination if that has
    /// it. Fails if the policy or another file that governs pulls is missing or malformed.
    pub fn new(puller: Puller, destination: &Destination, parallel: usize) -> Result<Self, Error> {
        puller.client().shared.options.check()?;
        puller.client().destination.get_or_init(|| destination.clone());
        Ok(Self { puller, destination: destination.clone(), parallel })
    }

    /// Surveys `images` in their registries, and packs `catalogs` as images.
    pub async fn gather(&self, images: &BTreeSet<String>, catalogs: Vec<Trimmed>) -> Result<Cargo, gather::Error> {
        gather::from_registries(self.puller.client(), images, catalogs, self.parallel * IMAGES_PER_TRANSFER).await
    }

    /// What earlier runs have put in a folder.
    pub async fn gather_from(&self, folder: &Path) -> Result<Cargo, gather::Error> {
        gather::from_folder(self.puller.client(), folder).await
    }

    pub fn access(&self, mirror: &Mirror) -> Result<Access, Error> {
        let options = &self.puller.client().shared.options;
        if options.plain_http.contains(&mirror.registry) {
            return Ok(Access::Plain);
        }
        let place = options.registries()?.1.exactly(mirror.catalog(&Heading::default()));
        Ok(if place.is_some_and(|place| place.insecure) { Access::Unverified } else { Access::Verified })
    }

    /// Leaves in `cargo` what has arrived, and tells `progress` the bytes that have. If everything has arrived in a
    /// registry, it also returns what that holds now.
    pub async fn copy(
        &self,
        cargo: &mut Cargo,
        progress: &dyn Fn(u64),
    ) -> Result<(Counts, Option<Published>), gather::Error> {
        let tally = Tally::new(progress);
        let published = match &self.destination {
            Destination::Registry(mirror) => {
                self.delivery(mirror).push(cargo, &Pusher::new(&tally, self.parallel)).await?
            }
            Destination::Layout(path) => {
                folder::write(cargo, path, &self.puller.limits(), self.parallel, &tally).await?;
                None
            }
        };
        Ok((tally.counts.take(), published))
    }

    /// Gives `cargo` the catalogs that a copy would publish, and writes nothing. Returns the repositories that the copy
    /// needs and that are not known to exist.
    pub async fn rehearse(&self, cargo: &mut Cargo) -> Result<BTreeSet<String>, gather::Error> {
        match &self.destination {
            Destination::Registry(mirror) => Ok(self.delivery(mirror).rehearse(cargo).await?),
            Destination::Layout(path) => {
                folder::rehearse(cargo, path, &self.puller.limits()).await?;
                Ok(BTreeSet::new())
            }
        }
    }

    fn delivery<'a>(&'a self, mirror: &'a Mirror) -> Delivery<'a> {
        Delivery { client: self.puller.client(), mirror, at_once: self.parallel * IMAGES_PER_TRANSFER }
    }
}
