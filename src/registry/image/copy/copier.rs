//! A whole copy: gather what is to go, then send it to a registry or a layout. An image that fails is noted, and the
//! others go on.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;

use futures::{StreamExt, stream};
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use super::layout::{self, Layout};
use super::parcel::{Parcel, Role};
use super::push::Pusher;
use super::retry::retry;
use super::survey::{LookasideFiles, survey};
use super::tally::{Counts, Tally};
use crate::decide::base::limits::Limits;
use crate::decide::base::reference::{Digest, Reference};
use crate::decide::resolve::mirror::{Heading, Mirror, Trimmed};
use crate::registry::image::client::{Client, parse};
use crate::registry::image::error::{Error, Fault};
use crate::registry::image::options::Options;
use crate::registry::image::session::Session;

/// Reading manifests is all waiting, so more images are in hand than blobs in transit.
const IMAGES_PER_TRANSFER: usize = 3;

pub struct Copier {
    client: Client,
    parallel: usize,
}

/// What is to be copied, and what has failed so far.
#[derive(Default)]
pub struct Cargo {
    parcels: Vec<Parcel>,
    lookaside: LookasideFiles,
    pub failures: Vec<Failure>,
}

#[derive(Serialize)]
pub struct Failure {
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

fn size<'a>(parcels: impl IntoIterator<Item = &'a Parcel>) -> u64 {
    let sizes: HashMap<_, _> =
        parcels.into_iter().flat_map(Parcel::blobs).map(|blob| (&blob.digest, blob.size)).collect();
    sizes.into_values().fold(0, u64::saturating_add)
}

impl Cargo {
    pub fn images(&self) -> Vec<Listed> {
        let images = self.parcels.iter().filter(|parcel| matches!(parcel.role, Role::Image));
        let listed =
            images.map(|it| Listed { image: it.name.clone(), digest: it.top.digest.clone(), bytes: size([it]) });
        let mut listed = Vec::from_iter(listed);
        listed.sort_by(|a, b| a.image.cmp(&b.image));
        listed
    }

    pub fn catalogs(&self) -> Vec<(Heading, Digest)> {
        let catalog = |parcel: &Parcel| match &parcel.role {
            Role::Catalog(heading) => Some((heading.clone(), parcel.top.digest.clone())),
            _ => None,
        };
        self.parcels.iter().filter_map(catalog).collect()
    }

    /// The size of all the blobs, each counted once.
    pub fn bytes(&self) -> u64 {
        size(&self.parcels)
    }

    /// Writes the OpenPGP signatures under `folder`, which a registry cannot hold. Says whether there are any.
    pub fn write_lookaside(&self, folder: &Path) -> Result<bool, Fault> {
        layout::write_files(folder, &self.lookaside).map(|()| !self.lookaside.is_empty())
    }

    /// Moves the parcels that have a fault, by their name, to the failures.
    fn drop_failed(&mut self, faults: BTreeMap<Reference, String>) {
        self.parcels.retain(|parcel| !faults.contains_key(&parcel.name));
        self.failures.extend(faults.into_iter().map(|(name, cause)| Failure::new(&name.to_string(), &cause)));
    }
}

impl Failure {
    fn new(image: &str, cause: &dyn std::fmt::Display) -> Self {
        Self { image: image.to_owned(), message: format!("cannot copy {image}: {cause}") }
    }
}

impl Copier {
    /// It uses the user's logins, and moves up to `parallel` blobs at once.
    pub fn new(options: &Options, limits: Limits, parallel: usize) -> Self {
        Self { client: Client::new(options, limits, true), parallel }
    }

    /// Surveys `images` in their registries, and packs `catalogs` as images.
    pub async fn gather(
        &self,
        images: &BTreeSet<String>,
        catalogs: &[Trimmed],
    ) -> Result<Cargo, Box<dyn std::error::Error + Send + Sync>> {
        self.client.shared.options.check()?;
        let (stores, mut cargo, mut names) = (self.client.shared.options.stores()?, Cargo::default(), BTreeSet::new());
        for image in images {
            match parse(image) {
                Ok(name) => _ = names.insert(name),
                Err(error) => cargo.failures.push(Failure { image: image.clone(), message: error.to_string() }),
            }
        }
        let surveys = stream::iter(&names).map(async |name| (name, survey(&self.client, &stores, name).await));
        let (mut surveys, mut parcels) =
            (surveys.buffer_unordered(self.parallel * IMAGES_PER_TRANSFER), BTreeMap::new());
        while let Some((name, outcome)) = surveys.next().await {
            match outcome {
                Ok((found, files)) => {
                    parcels.extend(found.into_iter().map(|parcel| (parcel.name.clone(), parcel)));
                    cargo.lookaside.extend(files);
                }
                Err(error) => cargo.failures.push(Failure { image: name.to_string(), message: error.to_string() }),
            }
        }
        cargo.failures.sort_by(|a, b| a.image.cmp(&b.image));
        cargo.parcels =
            parcels.into_values().map(Ok).chain(catalogs.iter().map(Parcel::of_catalog)).collect::<Result<_, _>>()?;
        Ok(cargo)
    }

    /// What an earlier copy has put in a layout.
    pub async fn gather_from(&self, folder: &Path) -> Result<Cargo, Fault> {
        let (layout, limit) = (Layout(folder.to_owned()), self.client.shared.limits.max_manifest_bytes);
        let mut cargo = Cargo { lookaside: layout.lookaside(limit)?, ..Cargo::default() };
        for (name, parcel) in layout.parcels(limit).await? {
            match parcel {
                Ok(parcel) => cargo.parcels.push(parcel),
                Err(fault) => cargo.failures.push(Failure::new(&name, &fault)),
            }
        }
        Ok(cargo)
    }

    /// Whether `mirror` is reached without TLS, and whether without checking its certificate.
    pub fn security_of(&self, mirror: &Mirror) -> Result<(bool, bool), Error> {
        let options = &self.client.shared.options;
        let place = options.registries()?.1.exactly(mirror.catalog(&Heading::default()));
        Ok((options.plain_http.contains(&mirror.registry), place.is_some_and(|place| place.insecure)))
    }

    /// Leaves in `cargo` what has arrived. `progress` is told the bytes that have.
    pub async fn to_registry(
        &self,
        cargo: &mut Cargo,
        mirror: &Mirror,
        progress: &dyn Fn(u64),
    ) -> Result<Counts, Error> {
        let (path, registries) = self.client.shared.options.registries()?;
        let mut jobs = Vec::new();
        for parcel in &cargo.parcels {
            let reference = match &parcel.role {
                Role::Catalog(heading) => mirror.catalog(heading),
                _ => mirror.place(&parcel.name),
            };
            let forbidden = Error::Forbidden { reference: reference.to_string(), path: path.clone() };
            let place = registries.exactly(reference).ok_or(forbidden)?;
            jobs.push((self.client.session(place, "pull,push", &CancellationToken::new())?, parcel));
        }
        let (tally, in_hand) = (Tally::new(progress), self.parallel * IMAGES_PER_TRANSFER);
        let pusher = Pusher::new(&tally, self.parallel);
        let checks = stream::iter(&jobs).map(async |job| (!pusher.has(&job.0, job.1).await).then_some(job));
        let mut missing: Vec<_> = checks.buffer_unordered(in_hand).filter_map(async |job| job).collect().await;
        // The largest go first, so that none is left to finish alone.
        missing.sort_by_cached_key(|(_, parcel)| std::cmp::Reverse(size([*parcel])));
        let pushes = stream::iter(missing).map(async |(session, parcel)| {
            Some((parcel.name.clone(), describe(pusher.push(session, parcel).await.err()?, session)))
        });
        let faults = pushes.buffer_unordered(in_hand).filter_map(async |fault| fault).collect().await;
        cargo.drop_failed(faults);
        Ok(tally.counts.take())
    }

    /// As [`to_registry`](Self::to_registry), for a folder.
    pub async fn to_layout(&self, cargo: &mut Cargo, folder: &Path, progress: &dyn Fn(u64)) -> Result<Counts, Fault> {
        let (layout, tally) = (Layout(folder.to_owned()), Tally::new(progress));
        let _lock = layout.lock()?;
        let mut users: BTreeMap<&Digest, (_, Vec<&Parcel>)> = BTreeMap::new();
        for (blob, parcel) in cargo.parcels.iter().flat_map(|it| it.blobs().into_iter().map(move |blob| (blob, it))) {
            users.entry(&blob.digest).or_insert((blob, Vec::new())).1.push(parcel);
        }
        let stores = stream::iter(users.into_values()).map(async |(blob, parcels)| {
            let mut faults = Vec::new();
            // Any image that has the blob can supply it.
            for Parcel { name, source, .. } in parcels {
                match retry(source.places(), async |attempt| layout.store(source, blob, attempt, &tally).await).await {
                    Ok(()) => return Vec::new(),
                    Err(fault) => faults.push((name.clone(), fault.to_string())),
                }
            }
            faults
        });
        let faults = stores.buffer_unordered(self.parallel).concat().await;
        cargo.drop_failed(faults.into_iter().collect());
        layout.list(&Vec::from_iter(&cargo.parcels), &cargo.lookaside)?;
        Ok(tally.counts.take())
    }
}

fn describe(fault: Fault, session: &Session) -> String {
    let place = session.reference.name();
    match fault {
        Fault::Source(_) => fault.to_string(),
        Fault::Denied { status, .. } => {
            format!(
                "at {place}: the push was refused ({status}); use docker login or podman login for an account that may push"
            )
        }
        _ => format!("at {place}: {fault}"),
    }
}
