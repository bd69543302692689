//! A catalog that ratline writes, as an image: one file in one layer. The same content always gives the same digest.

use std::collections::BTreeSet;
use std::io::{self, Read};

use flate2::Compression;
use flate2::read::GzDecoder;
use serde_json::{Value, json};

use super::pack::Image;
use super::parcel::{Parcel, Role};
use super::retry::retry;
use crate::decide::base::limits::Limits;
use crate::decide::base::reference::{Reference, Target};
use crate::decide::resolve::mirror::{self, CATALOG_LABEL, Heading};
use crate::registry::image::error::Fault;
use crate::registry::image::manifest;

const FILE: &str = "configs/catalog.json";
/// An annotation on the manifest: the registries whose images the catalog leads to, for which nodes need a rule.
const REGISTRIES: &str = "ratline.registries";

/// A catalog's image, with what it holds.
#[derive(Clone)]
pub(super) struct Catalog {
    pub(super) heading: Heading,
    pub(super) parcel: Parcel,
    pub(super) lines: String,
    pub(super) registries: BTreeSet<String>,
}

impl Catalog {
    pub(super) fn pack(heading: Heading, lines: String, registries: BTreeSet<String>) -> Result<Self, Fault> {
        let annotations = json!({REGISTRIES: Vec::from_iter(registries.iter().map(String::as_str)).join(" ")});
        let image = image_of(&lines, annotations, Compression::default());
        let name = Reference {
            registry: "localhost".to_owned(),
            repository: heading.repository(),
            target: Target::Tag("latest".to_owned()),
        };
        let parcel = image.pack(name, Role::Catalog(heading.clone()))?;
        Ok(Self { heading, parcel, lines, registries })
    }

    /// Reads a catalog that an earlier run has packed.
    pub(super) async fn open(heading: Heading, parcel: Parcel, limits: &Limits) -> Result<Self, Fault> {
        let foreign = || {
            let digest = &parcel.top.digest;
            Fault::Protocol(format!("the catalog {digest} was not made by ratline; choose another place"))
        };
        let [layer] = &parcel.top.layers[..] else { return Err(foreign()) };
        let compressed = retry(1, async |_| parcel.source.read(layer).await).await?;
        let lines = extract(&compressed, limits.max_unpacked_bytes).map_err(Fault::Archive)?.ok_or_else(foreign)?;
        let top: Value = manifest::json(&parcel.top.bytes, "the catalog's manifest")?;
        let registries = match top["annotations"][REGISTRIES].as_str() {
            Some(registries) => registries.split_whitespace().map(str::to_owned).collect(),
            None => listed_images(&lines)?.into_iter().map(|image| image.registry).collect(),
        };
        Ok(Self { heading, parcel, lines, registries })
    }

    /// This catalog added to the `earlier` ones. Where that gives one of them again, the image is that one, so that its
    /// signatures still hold.
    pub(super) fn added_to(&self, earlier: &[Self], graph: &str) -> Result<Self, Fault> {
        let mut heading = self.heading.clone();
        let mut lines = self.lines.clone();
        let mut registries = self.registries.clone();
        for old in earlier {
            heading = heading.after(&old.heading);
            lines = mirror::grow(&old.lines, &lines, graph).map_err(Fault::Protocol)?;
            registries.extend(old.registries.iter().cloned());
        }
        match earlier.iter().chain([self]).find(|it| it.lines == lines && it.registries == registries) {
            Some(same) => {
                let parcel = Parcel { role: Role::Catalog(heading.clone()), ..same.parcel.clone() };
                Ok(Self { heading, parcel, lines, registries })
            }
            None => Self::pack(heading, lines, registries),
        }
    }
}

/// The images that a catalog lists, which is all that an older release left to tell what it leads to. A name that is
/// no reference could never be pulled.
pub(super) fn listed_images(lines: &str) -> Result<BTreeSet<Reference>, Fault> {
    Ok(mirror::listed_images(lines).map_err(Fault::Protocol)?.iter().filter_map(|image| image.parse().ok()).collect())
}

pub(super) fn image_of(lines: &str, annotations: Value, compression: Compression) -> Image<'_> {
    Image {
        files: vec![(FILE, lines.as_bytes())],
        labels: json!({CATALOG_LABEL: "/configs"}),
        annotations,
        compression,
    }
}

/// The one file, or `None` if the archive holds any other.
fn extract(compressed: &[u8], limit: u64) -> io::Result<Option<String>> {
    let mut lines = None;
    for entry in tar::Archive::new(GzDecoder::new(compressed)).entries()? {
        let mut entry = entry?;
        if entry.header().entry_type().is_dir() {
            continue;
        }
        if *entry.path_bytes() != *FILE.as_bytes() || entry.size() > limit {
            return Ok(None);
        }
        entry.read_to_string(lines.insert(String::new()))?;
    }
    Ok(lines)
}
