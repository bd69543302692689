//! A mirror's catalog as an image: one file in one layer. The same content always gives the same digest.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, Read, Write};
use std::rc::Rc;

use bytes::Bytes;
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

use super::parcel::{self, Parcel, Role};
use super::retry::retry;
use super::source::Source;
use crate::decide::base::limits::Limits;
use crate::decide::base::reference::{Digest, Reference, Target};
use crate::decide::resolve::mirror::{self, CATALOG_LABEL, Heading};
use crate::registry::image::error::Fault;
use crate::registry::image::manifest::{self, OCI_MANIFEST};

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
        let mut blobs = HashMap::new();
        let mut add = |kind: &str, bytes: Vec<u8>| {
            let digest = Digest::of(&bytes);
            let descriptor = json!({"mediaType": format!("application/vnd.oci.image.{kind}"), "digest": digest, "size": bytes.len()});
            blobs.insert(digest, Bytes::from(bytes));
            descriptor
        };
        let (archive, compressed) = archive(&lines).map_err(Fault::Archive)?;
        let config = json!({
            "architecture": "amd64", "os": "linux", "config": {"Labels": {CATALOG_LABEL: "/configs"}},
            "rootfs": {"type": "layers", "diff_ids": [Digest::of(&archive)]},
        });
        let top = parcel::made(&json!({
            "schemaVersion": 2, "mediaType": OCI_MANIFEST,
            "config": add("config.v1+json", config.to_string().into()),
            "layers": [add("layer.v1.tar+gzip", compressed)],
            "annotations": {REGISTRIES: Vec::from_iter(registries.iter().map(String::as_str)).join(" ")},
        }))?;
        let name = Reference {
            registry: "localhost".to_owned(),
            repository: heading.repository(),
            target: Target::Tag("latest".to_owned()),
        };
        let role = Role::Catalog(heading.clone());
        let parcel = Parcel { name, role, top, below: Vec::new(), source: Rc::new(Source::Memory(blobs)) };
        Ok(Self { heading, parcel, lines, registries })
    }

    /// Reads a catalog that an earlier run has packed.
    pub(super) async fn open(heading: Heading, parcel: Parcel, limits: &Limits) -> Result<Self, Fault> {
        let foreign = || {
            let digest = &parcel.top.digest;
            Fault::Protocol(format!("the catalog {digest} was not made by `ratline mirror`; mirror to another place"))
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

/// An archive of the one file, plain and compressed.
fn archive(lines: &str) -> io::Result<(Vec<u8>, Vec<u8>)> {
    let mut archive = tar::Builder::new(Vec::new());
    let mut header = tar::Header::new_ustar();
    for (path, kind, mode, content) in
        [("configs/", tar::EntryType::Directory, 0o755, ""), (FILE, tar::EntryType::Regular, 0o644, lines)]
    {
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_size(content.len() as u64);
        header.set_uid(0);
        header.set_gid(0);
        archive.append_data(&mut header, path, content.as_bytes())?;
    }
    let archive = archive.into_inner()?;
    let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
    gzip.write_all(&archive)?;
    Ok((archive, gzip.finish()?))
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
