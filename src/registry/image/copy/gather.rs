//! Makes a cargo, from registries or from a folder. Either way, the policy must admit every platform of every image.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use futures::{StreamExt, stream};

use super::cargo::{Cargo, Failure};
use super::catalog::Catalog;
use super::folder;
use super::parcel::Parcel;
use super::survey::{LookasideFiles, survey};
use crate::decide::base::reference::Reference;
use crate::decide::check::trust::{Signature, Signed};
use crate::decide::resolve::mirror::{self, Trimmed};
use crate::registry::image::admission::Admission;
use crate::registry::image::client::{Client, parse};
use crate::registry::image::error::Fault;
use crate::registry::image::lookaside;
use crate::registry::image::manifest::Descriptor;
use crate::registry::image::signatures::{self, Attached, Gaps};

pub(super) type Error = Box<dyn std::error::Error + Send + Sync>;

/// Surveys `images`, up to `at_once` at a time, and packs `catalogs` as images.
pub(super) async fn from_registries(
    client: &Client,
    images: &BTreeSet<String>,
    catalogs: Vec<Trimmed>,
    at_once: usize,
) -> Result<Cargo, Error> {
    let stores = client.shared.options.stores()?;
    let mut cargo = Cargo::default();
    for image in images {
        match parse(image) {
            Ok(name) => _ = cargo.needed.insert(name),
            Err(error) => cargo.failures.push(Failure { image: image.clone(), message: error.to_string() }),
        }
    }
    let names = cargo.needed.clone();
    let surveys = stream::iter(&names).map(async |name| (name, survey(client, &stores, name).await));
    let mut surveys = surveys.buffer_unordered(at_once);
    let mut parcels = BTreeMap::new();
    let mut quirks = BTreeMap::new();
    while let Some((name, outcome)) = surveys.next().await {
        match outcome {
            Ok(found) => {
                parcels.extend(found.parcels.into_iter().map(|parcel| (parcel.name.clone(), parcel)));
                cargo.lookaside.extend(found.lookaside);
                quirks.extend(found.quirk.map(|quirk| (&name.registry, quirk)));
            }
            Err(error) => cargo.failures.push(Failure { image: name.to_string(), message: error.to_string() }),
        }
    }
    let warning = |(registry, quirk)| {
        format!("{registry}: a place for signatures could not be read, and counts as empty: {quirk}")
    };
    cargo.warnings.extend(quirks.into_iter().map(warning));
    cargo.failures.sort_by(|a, b| a.image.cmp(&b.image));
    cargo.parcels = parcels.into_values().collect();
    let registries = BTreeSet::from_iter(names.iter().map(|name| name.registry.clone()));
    for Trimmed { heading, lines, graph } in catalogs {
        cargo.graphs.insert(heading.name.clone(), graph);
        cargo.catalogs.push(Catalog::pack(heading, lines, registries.clone())?);
    }
    Ok(cargo)
}

/// What earlier runs have put in a folder. The signatures are judged as the folder has them.
pub(super) async fn from_folder(client: &Client, path: &Path) -> Result<Cargo, Error> {
    let mut cargo = folder::read(path, &client.shared.limits).await?;
    let parcels = BTreeMap::from_iter(cargo.parcels.iter().map(|parcel| (&parcel.name, parcel)));
    let images = parcels.values().filter(|parcel| parcel.is_image()).map(|parcel| &parcel.name);
    let mut refusals = BTreeMap::new();
    for name in BTreeSet::from_iter(images.chain(&cargo.needed)) {
        let verdict = match (Admission::new(&client.shared.options, name), parcels.get(name)) {
            (Err(refusal), _) => Err(refusal.to_string()),
            (Ok(admission), Some(image)) => {
                judge(&admission, image, &parcels, &cargo.lookaside).await.map_err(|refusal| refusal.to_string())
            }
            // The mirror has it already, and its signatures were judged when it came.
            (Ok(_), None) => Ok(()),
        };
        refusals.extend(verdict.err().map(|refusal| (name.clone(), refusal)));
    }
    cargo.needed.retain(|name| !refusals.contains_key(name));
    cargo.drop_failed(refusals);
    Ok(cargo)
}

async fn judge(
    admission: &Admission,
    image: &Parcel,
    parcels: &BTreeMap<&Reference, &Parcel>,
    files: &LookasideFiles,
) -> Result<(), Fault> {
    if !admission.needs_signatures() {
        return Ok(());
    }
    let mut signed = Vec::new();
    let mut gaps = Gaps::default();
    for digest in image.manifests().map(|manifest| &manifest.digest) {
        let [tagged, referrers] = signatures::tags(&image.name, digest).map(|tag| parcels.get(&tag).copied());
        let attached = Attached {
            image: tagged.map(|parcel| parcel.top.clone()),
            index: None,
            referrers: referrers.iter().flat_map(|parcel| parcel.below.clone()).collect(),
        };
        let in_registry = attached.read(async |layer: &Descriptor| image.source.read(layer).await, &mut gaps).await;
        let repository = mirror::repository(&image.name);
        let messages = (1..).map_while(|number| files.get(&lookaside::path(&repository, digest, number)));
        let all = in_registry.into_iter().chain(messages.cloned().map(Signature::open_pgp));
        signed.extend(all.map(|signature| Signed { digest: digest.clone(), signature }));
    }
    admission.judge_all(&Vec::from_iter(image.manifests()), &signed).map_err(|refusal| gaps.explain(refusal))
}
