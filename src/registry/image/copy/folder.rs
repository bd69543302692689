//! A copy to a folder and from one. A folder grows with each run, and its notes say whether it is complete.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::cargo::{Cargo, Failure};
use super::catalog::{self, Catalog};
use super::layout::{self, Layout};
use super::parcel::Parcel;
use super::retry::retry;
use super::tally::Tally;
use crate::decide::base::limits::Limits;
use crate::decide::base::reference::{Digest, Reference};
use crate::decide::base::text;
use crate::decide::resolve::mirror::Inventory;
use crate::registry::image::error::Fault;
use crate::registry::image::manifest::{self, Descriptor};

/// What the far side must know beside the images. The keys are stored, so they never change.
#[derive(Default, Serialize, Deserialize)]
struct Notes {
    /// The images that the catalogs lead to. Each is in the folder or in `have`.
    needed: BTreeSet<Reference>,
    have: Inventory,
    graphs: BTreeMap<String, String>,
    unfinished: Vec<Run>,
}

/// A run that has not brought all it should. It is forgotten when another is made for any of its purposes.
#[derive(Serialize, Deserialize)]
struct Run {
    purposes: BTreeSet<String>,
    cause: String,
}

/// All that a folder holds. What cannot be read is in `damage`.
struct Contents {
    parcels: Vec<Parcel>,
    catalogs: Vec<Catalog>,
    notes: Notes,
    damage: Vec<Failure>,
}

impl Contents {
    async fn of(layout: &Layout, limits: &Limits) -> Result<Self, Fault> {
        let mut this = Self { parcels: Vec::new(), catalogs: Vec::new(), notes: Notes::default(), damage: Vec::new() };
        for (name, parcel) in layout.parcels(limits.max_manifest_bytes).await? {
            if let Err(fault) = this.add(parcel, limits).await {
                this.damage.push(Failure::new(&name, &fault));
            }
        }
        let notes = layout.notes(limits.max_unpacked_bytes);
        match notes.and_then(|bytes| bytes.map(|bytes| manifest::json(&bytes, "the JSON")).transpose()) {
            Ok(Some(notes)) => this.notes = notes,
            without => {
                let unread = |fault| Failure {
                    image: String::new(),
                    message: format!("cannot read the folder's notes: {fault}"),
                };
                this.damage.extend(without.err().map(unread));
                for catalog in &this.catalogs {
                    this.notes.needed.extend(catalog::listed_images(&catalog.lines)?);
                }
            }
        }
        Ok(this)
    }

    async fn add(&mut self, parcel: Result<Parcel, Fault>, limits: &Limits) -> Result<(), Fault> {
        let parcel = parcel?;
        match parcel.heading().cloned() {
            Some(heading) => self.catalogs.push(Catalog::open(heading, parcel, limits).await?),
            None => self.parcels.push(parcel),
        }
        Ok(())
    }
}

impl Notes {
    /// Why a folder that lists `parcels` is incomplete.
    fn gaps<'a>(&self, parcels: impl IntoIterator<Item = &'a Parcel>) -> Vec<Failure> {
        let listed = BTreeSet::from_iter(parcels.into_iter().map(|parcel| &parcel.name));
        let lacking = self.needed.iter().filter(|name| !listed.contains(name) && !self.have.images.contains_key(name));
        let images = lacking.map(|name| (name.to_string(), format!("it lacks {name}, which its catalog leads to")));
        let runs = self.unfinished.iter().map(|Run { purposes, cause }| {
            (String::new(), format!("the run for {} did not finish: {cause}", text::list(purposes, ", ", 10)))
        });
        let failure = |(image, cause)| Failure {
            image,
            message: format!(
                "the folder is incomplete: {cause}\nrepeat the run that wrote it, or start with an empty folder"
            ),
        };
        runs.chain(images).map(failure).collect()
    }
}

/// Whatever is damaged or missing is among the cargo's failures.
pub(super) async fn read(path: &Path, limits: &Limits) -> Result<Cargo, Fault> {
    let layout = Layout(path.to_owned());
    layout.index_path().metadata().map_err(Fault::in_file(&layout.index_path()))?;
    let Contents { parcels, catalogs, notes, damage: mut failures } = Contents::of(&layout, limits).await?;
    for gap in notes.gaps(&parcels) {
        if gap.image.is_empty() || failures.iter().all(|failure| failure.image != gap.image) {
            failures.push(gap);
        }
    }
    let Notes { needed, have, graphs, .. } = notes;
    let lookaside = layout.lookaside(limits.max_manifest_bytes)?;
    let absent =
        parcels.iter().flat_map(|parcel| parcel.blobs().into_iter().filter(|blob| parcel.source.lacks(&blob.digest)));
    let held = BTreeSet::from_iter(have.images.values().flat_map(|held| &held.content));
    let left_out = absent.map(|blob| &blob.digest).filter(|digest| held.contains(digest)).cloned().collect();
    Ok(Cargo { parcels, catalogs, graphs, lookaside, needed, left_out, have, failures, ..Cargo::default() })
}

/// Leaves in `cargo` what has arrived. Its catalogs are added to the folder's only if that is everything.
pub(super) async fn write(
    cargo: &mut Cargo,
    path: &Path,
    limits: &Limits,
    parallel: usize,
    tally: &Tally<'_>,
) -> Result<(), Fault> {
    let layout = Layout(path.to_owned());
    let _lock = layout.lock()?;
    let Contents { parcels: earlier, catalogs, mut notes, damage } = Contents::of(&layout, limits).await?;
    // A run that is killed leaves this behind.
    notes.unfinished.retain(|run| run.purposes.is_disjoint(&cargo.purposes));
    notes.unfinished.push(Run { purposes: cargo.purposes.clone(), cause: "it was interrupted".to_owned() });
    notes.have.extend(cargo.have.clone());
    layout.set_notes(json!(notes).to_string().as_bytes(), false)?;

    let faults = store(&layout, &cargo.parcels, &cargo.left_out, parallel, tally).await;
    cargo.drop_failed(faults);
    if cargo.failures.is_empty() {
        add_to_earlier(cargo, &catalogs)?;
        let packed = Vec::from_iter(cargo.catalogs.iter().map(|catalog| catalog.parcel.clone()));
        let faults = store(&layout, &packed, &BTreeSet::new(), parallel, tally).await;
        cargo.drop_failed(faults);
    }
    notes.unfinished.pop();
    if cargo.failures.is_empty() {
        notes.needed.retain(|name| !cargo.excluded.contains(name));
        notes.needed.extend(cargo.needed.iter().cloned());
        notes.graphs.extend(cargo.graphs.clone());
    } else {
        cargo.catalogs.clear();
        let cause = text::list(cargo.failures.iter().map(|failure| &failure.message), "; ", 10);
        notes.unfinished.push(Run { purposes: cargo.purposes.clone(), cause });
    }

    let arrived = Vec::from_iter(cargo.parcels.iter().chain(cargo.catalogs.iter().map(|catalog| &catalog.parcel)));
    // A tag that was left out must not be set back to what an earlier run found.
    let is_outdated = |it: &&Parcel| {
        cargo.needed.contains(&it.name)
            && cargo.have.images.get(&it.name).is_some_and(|held| held.digest != it.top.digest)
    };
    let (outdated, kept): (Vec<&Parcel>, Vec<&Parcel>) = earlier.iter().partition(is_outdated);
    layout::write_files(&path.join("lookaside"), &cargo.lookaside)?;
    layout.list(&arrived, &outdated.iter().map(|parcel| parcel.name.to_string()).collect())?;
    let is_mended = |failure: &&Failure| arrived.iter().any(|parcel| parcel.name.to_string() == failure.image);
    let damaged = damage.iter().any(|failure| !failure.image.is_empty() && !is_mended(&failure));
    let gaps = notes.gaps(kept.into_iter().chain(arrived.iter().copied()));
    layout.set_notes(json!(notes).to_string().as_bytes(), gaps.is_empty() && !damaged)?;
    let advice =
        |it: Failure| format!("the folder was damaged; repeat any earlier run that wrote to it: {}", it.message);
    cargo.warnings.extend(damage.into_iter().map(advice));
    if cargo.failures.is_empty() {
        cargo.warnings.extend(gaps.into_iter().map(|gap| gap.message));
    } else {
        cargo.warnings.push("the folder is incomplete, and the far side will publish no catalog from it".to_owned());
    }
    Ok(())
}

/// Gives the cargo the catalogs that [`write`] would, and writes nothing.
pub(super) async fn rehearse(cargo: &mut Cargo, path: &Path, limits: &Limits) -> Result<(), Fault> {
    add_to_earlier(cargo, &Contents::of(&Layout(path.to_owned()), limits).await?.catalogs)
}

fn add_to_earlier(cargo: &mut Cargo, earlier: &[Catalog]) -> Result<(), Fault> {
    for catalog in &mut cargo.catalogs {
        let same = Vec::from_iter(earlier.iter().filter(|old| old.parcel.name == catalog.parcel.name).cloned());
        let grown = catalog.added_to(&same, cargo.graphs.get(&catalog.heading.name).map_or("", String::as_str))?;
        // Packed again if that gives the same image, so that a damaged blob of it is mended.
        let packed = Catalog::pack(grown.heading.clone(), grown.lines.clone(), grown.registries.clone())?;
        *catalog = if packed.parcel.top.digest == grown.parcel.top.digest { packed } else { grown };
    }
    Ok(())
}

/// Stores the parcels' blobs but those to `skip`. Returns the fault of each parcel that has one.
async fn store(
    layout: &Layout,
    parcels: &[Parcel],
    skip: &BTreeSet<Digest>,
    parallel: usize,
    tally: &Tally<'_>,
) -> BTreeMap<Reference, String> {
    let mut users: BTreeMap<&Digest, (&Descriptor, Vec<&Parcel>)> = BTreeMap::new();
    for parcel in parcels {
        for blob in parcel.blobs().into_iter().filter(|blob| !skip.contains(&blob.digest)) {
            users.entry(&blob.digest).or_insert((blob, Vec::new())).1.push(parcel);
        }
    }
    let stores = stream::iter(users.into_values()).map(async |(blob, parcels)| {
        let mut faults = Vec::new();
        // Any image that has the blob can supply it.
        for Parcel { name, source, .. } in parcels {
            match retry(source.places(), async |attempt| layout.store(source, blob, attempt, tally).await).await {
                Ok(()) => return Vec::new(),
                Err(fault) => faults.push((name.clone(), fault.to_string())),
            }
        }
        faults
    });
    stores.buffer_unordered(parallel).concat().await.into_iter().collect()
}
