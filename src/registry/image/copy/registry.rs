//! A copy to a registry: images, then their signatures, and the catalogs only if all of those have arrived.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;

use futures::{StreamExt, stream};
use http::Method;

use super::cargo::{self, Cargo, Failure};
use super::catalog::Catalog;
use super::editions::Editions;
use super::parcel::Parcel;
use super::push::{self, Pusher};
use crate::decide::base::reference::{Digest, Reference};
use crate::decide::resolve::mirror::{Heading, Inventory, Mirror};
use crate::registry::image::client::Client;
use crate::registry::image::error::{Error, Fault};
use crate::registry::image::session::{Request, Session};

/// All that is known to be in a mirror, from this run and from earlier ones.
#[derive(Default)]
pub struct Published {
    pub inventory: Inventory,
    /// The newest of each of the inventory's catalogs.
    pub catalogs: Vec<(Heading, Digest)>,
    /// The registries that the mirror stands in for.
    pub sources: BTreeSet<String>,
}

pub(super) struct Delivery<'a> {
    pub(super) client: &'a Client,
    pub(super) mirror: &'a Mirror,
    /// How many images to have in hand.
    pub(super) at_once: usize,
}

impl Delivery<'_> {
    /// Leaves in `cargo` what has arrived. `None` unless that is everything.
    pub(super) async fn push(&self, cargo: &mut Cargo, pusher: &Pusher<'_>) -> Result<Option<Published>, Error> {
        self.confirm_held(cargo, pusher).await?;
        // Harbor refuses a signature whose image is not there.
        for is_due in [Parcel::is_image, Parcel::is_signatures] {
            let faults = self.push_all(cargo.parcels.iter().filter(|parcel| is_due(parcel)), pusher).await?;
            cargo.drop_failed(faults);
        }
        let catalogs = std::mem::take(&mut cargo.catalogs);
        if !cargo.failures.is_empty() {
            return Ok(None);
        }
        for catalog in catalogs {
            let session = self.client.push_session(self.mirror.catalog(&catalog.heading))?;
            if let Err(fault) = self.publish(&session, catalog, cargo, pusher).await {
                cargo.failures.push(Failure::new(&session.reference, &describe(fault, &session)));
            }
        }
        let published = self.take_stock(cargo).await?;
        Ok(cargo.failures.is_empty().then_some(published))
    }

    /// Gives the cargo the catalogs that a push would, and writes nothing. Returns the repositories that the push would
    /// write to, and that the registry does not say it has.
    pub(super) async fn rehearse(&self, cargo: &mut Cargo) -> Result<BTreeSet<String>, Error> {
        let places = cargo.parcels.iter().map(|parcel| self.mirror.place(&parcel.name));
        let places = places.chain(cargo.catalogs.iter().map(|catalog| self.mirror.catalog(&catalog.heading)));
        let mut sessions = BTreeMap::new();
        for place in places {
            sessions.insert(place.name(), self.client.push_session(place)?);
        }
        let checks = stream::iter(&sessions).map(async |(name, session)| {
            let exists = session.send(&Request::new(Method::GET, "tags/list?n=1")).await.is_ok();
            (!exists).then(|| name.clone())
        });
        let absent = checks.buffer_unordered(self.at_once).filter_map(async |name| name).collect().await;
        for catalog in &mut cargo.catalogs {
            let session = self.client.push_session(self.mirror.catalog(&catalog.heading))?;
            match self.grown(&session, catalog, &cargo.graphs).await {
                Ok((_, grown)) => *catalog = grown,
                Err(fault) => {
                    cargo.warnings.push(format!("cannot read what {} holds: {fault}", session.reference.name()))
                }
            }
        }
        Ok(absent)
    }

    /// Strikes from the inventory what the mirror does not have, and fails if the cargo counted on that.
    async fn confirm_held(&self, cargo: &mut Cargo, pusher: &Pusher<'_>) -> Result<(), Error> {
        let claimed = std::mem::take(&mut cargo.have.images);
        let mut jobs = Vec::new();
        for (name, held) in claimed {
            let place = self.mirror.place(&name);
            let place = if name.digest().is_some() { place.at(held.digest.clone()) } else { place };
            jobs.push((self.client.push_session(place)?, name, held));
        }
        let checks = stream::iter(jobs).map(async |job| (push::found(&job.0).await, job));
        let mut checks = checks.buffered(self.at_once);
        let carried = BTreeSet::from_iter(cargo.parcels.iter().map(|parcel| &parcel.name));
        while let Some((found, (session, name, held))) = checks.next().await {
            match found {
                Ok(Some(digest)) if held.signatures || digest == held.digest => {
                    pusher.note(&session.reference.repository, held.content.iter().cloned());
                    cargo.have.images.insert(name, held);
                }
                // Its push tells how things stand.
                _ if carried.contains(&name) => {}
                Ok(_) if cargo.needed.contains(&name) => {
                    let cause = format!(
                        "the folder was written for a mirror that has it, and {} does not; {WITHOUT_HAVE}",
                        session.reference.name()
                    );
                    cargo.failures.push(Failure::new(&name, &cause));
                }
                Ok(_) => {}
                Err(fault) => {
                    // The same would be said of all the others.
                    cargo.failures.push(Failure::new(&name, &describe(fault, &session)));
                    break;
                }
            }
        }
        Ok(())
    }

    /// Returns the fault of each parcel that has one.
    async fn push_all(
        &self,
        parcels: impl Iterator<Item = &Parcel>,
        pusher: &Pusher<'_>,
    ) -> Result<BTreeMap<Reference, String>, Error> {
        let mut jobs = Vec::new();
        for parcel in parcels {
            jobs.push((self.client.push_session(self.mirror.place(&parcel.name))?, parcel));
        }
        let checks =
            stream::iter(&jobs).map(async |(session, parcel)| (session, *parcel, pusher.look(session, parcel).await));
        let mut missing: Vec<_> = checks.buffer_unordered(self.at_once).collect().await;
        missing.retain(|(_, parcel, found)| !matches!(found, Ok(Some(digest)) if *digest == parcel.top.digest));
        // The largest go first, so that none is left to finish alone.
        missing.sort_by_cached_key(|(_, parcel, _)| Reverse(cargo::size(parcel)));
        let pushes = stream::iter(missing).map(async |(session, parcel, found)| {
            let pushed = async { pusher.push(session, parcel, found?).await };
            Some((parcel.name.clone(), describe(pushed.await.err()?, session)))
        });
        Ok(pushes.buffer_unordered(self.at_once).filter_map(async |fault| fault).collect().await)
    }

    async fn grown(
        &self,
        session: &Session,
        catalog: &Catalog,
        graphs: &BTreeMap<String, String>,
    ) -> Result<(Editions, Catalog), Fault> {
        let editions = Editions::read(session, &catalog.heading, &self.client.shared.limits).await?;
        let grown = catalog.added_to(&editions.newest, graphs.get(&catalog.heading.name).map_or("", String::as_str))?;
        Ok((editions, grown))
    }

    async fn publish(
        &self,
        session: &Session,
        catalog: Catalog,
        cargo: &mut Cargo,
        pusher: &Pusher<'_>,
    ) -> Result<(), Fault> {
        let (editions, grown) = self.grown(session, &catalog, &cargo.graphs).await?;
        if let Some(refusal) = editions.publish(&grown.parcel, pusher).await? {
            let latest = &session.reference;
            cargo.warnings.push(format!("{latest} could not be moved ({refusal}); catalogs.yaml does not need it"));
        }
        cargo.catalogs.push(grown);
        Ok(())
    }

    /// Adds the cargo to what the mirror had.
    async fn take_stock(&self, cargo: &mut Cargo) -> Result<Published, Error> {
        let mut inventory = cargo.have.clone();
        inventory.images.extend(cargo.parcels.iter().map(|parcel| (parcel.name.clone(), parcel.held())));
        cargo.catalogs.iter().for_each(|catalog| inventory.add_catalog(catalog.heading.clone()));
        let sources = inventory.images.keys().map(|name| name.registry.clone()).collect();
        let mut published = Published { sources, ..Published::default() };
        for heading in std::mem::take(&mut inventory.catalogs) {
            let session = self.client.push_session(self.mirror.catalog(&heading))?;
            let newest = match cargo.catalogs.iter().find(|catalog| catalog.heading.name == heading.name) {
                Some(catalog) => Ok(Some(catalog.clone())),
                None => {
                    Editions::read(&session, &heading, &self.client.shared.limits).await.map(|mut it| it.newest.pop())
                }
            };
            match newest {
                Ok(Some(Catalog { parcel, registries, .. })) => {
                    published.sources.extend(registries);
                    published.catalogs.push((heading.clone(), parcel.top.digest));
                    inventory.catalogs.push(heading);
                }
                Ok(None) => {}
                Err(fault) => cargo.failures.push(Failure::new(&session.reference, &describe(fault, &session))),
            }
        }
        Ok(Published { inventory, ..published })
    }
}

const WITHOUT_HAVE: &str = "write the folder again, without --have";

pub(super) fn describe(fault: Fault, session: &Session) -> String {
    let place = session.reference.name();
    match &fault {
        Fault::Source(cause) if matches!(&**cause, Fault::File { cause, .. } if cause.kind() == ErrorKind::NotFound) => {
            format!("{fault}; {WITHOUT_HAVE}")
        }
        Fault::Source(_) => fault.to_string(),
        Fault::Denied { status, trouble: None, .. } => {
            format!(
                "at {place}: the push was refused ({status}); use docker login or podman login for an account that may push"
            )
        }
        _ => format!("at {place}: {fault}"),
    }
}
