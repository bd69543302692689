//! The unit of a copy: one tag or digest at the source, with every manifest and blob that it leads to.

use std::collections::HashMap;
use std::io::{self, Write};
use std::rc::Rc;

use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use super::source::Source;
use crate::decide::base::reference::{Digest, Reference, Target};
use crate::decide::resolve::mirror::{CATALOG_LABEL, Heading, Trimmed};
use crate::registry::image::error::Fault;
use crate::registry::image::manifest::{Descriptor, MAX_NESTED_INDEXES, Manifest, OCI_MANIFEST};

const MAX_MANIFESTS: usize = 1024;

#[derive(Clone)]
pub(super) enum Role {
    Image,
    /// A tag that lists signatures. Those that the destination has under it are kept.
    Signatures,
    Catalog(Heading),
}

pub(super) struct Parcel {
    pub(super) name: Reference,
    pub(super) role: Role,
    /// What the name stands for.
    pub(super) top: Manifest,
    /// The manifests that it leads to, each before any index that lists it.
    pub(super) below: Vec<Manifest>,
    pub(super) source: Rc<Source>,
}

impl Parcel {
    pub(super) fn manifests(&self) -> impl DoubleEndedIterator<Item = &Manifest> {
        self.below.iter().chain([&self.top])
    }

    /// The configs and layers, each once. Layers that a registry may not distribute are left where they are.
    pub(super) fn blobs(&self) -> Vec<&Descriptor> {
        let all = self.manifests().flat_map(|manifest| manifest.config.iter().chain(&manifest.layers));
        let mut blobs = Vec::from_iter(all.filter(|blob| blob.urls.is_none() || !is_foreign(blob)));
        blobs.sort_by(|a, b| (b.size, &b.digest).cmp(&(a.size, &a.digest)));
        blobs.dedup_by(|a, b| a.digest == b.digest);
        blobs
    }

    /// The image of a catalog. The same content always gives the same digest.
    pub(super) fn of_catalog(catalog: &Trimmed) -> Result<Self, Fault> {
        let mut blobs = HashMap::new();
        let mut add = |kind: &str, bytes: Vec<u8>| {
            let digest = Digest::of(&bytes);
            let descriptor = json!({"mediaType": format!("application/vnd.oci.image.{kind}"), "digest": digest, "size": bytes.len()});
            blobs.insert(digest, Bytes::from(bytes));
            descriptor
        };
        let (archive, compressed) = pack(&catalog.lines).map_err(Fault::Archive)?;
        let config = json!({
            "architecture": "amd64", "os": "linux", "config": {"Labels": {CATALOG_LABEL: "/configs"}},
            "rootfs": {"type": "layers", "diff_ids": [Digest::of(&archive)]},
        });
        let top = made(&json!({
            "schemaVersion": 2, "mediaType": OCI_MANIFEST,
            "config": add("config.v1+json", config.to_string().into()),
            "layers": [add("layer.v1.tar+gzip", compressed)],
        }))?;
        let name = Reference {
            registry: "localhost".to_owned(),
            repository: catalog.heading.repository(),
            target: Target::Tag("latest".to_owned()),
        };
        let role = Role::Catalog(catalog.heading.clone());
        Ok(Self { name, role, top, below: Vec::new(), source: Rc::new(Source::Memory(blobs)) })
    }
}

fn is_foreign(blob: &Descriptor) -> bool {
    blob.media_type.as_ref().is_some_and(|kind| kind.contains(".foreign.") || kind.contains(".nondistributable."))
}

/// An archive of one catalog file, plain and compressed.
fn pack(lines: &str) -> io::Result<(Vec<u8>, Vec<u8>)> {
    let (mut archive, mut header) = (tar::Builder::new(Vec::new()), tar::Header::new_ustar());
    for (path, kind, mode, content) in [
        ("configs/", tar::EntryType::Directory, 0o755, ""),
        ("configs/catalog.json", tar::EntryType::Regular, 0o644, lines),
    ] {
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_size(content.len() as u64);
        header.set_uid(0);
        header.set_gid(0);
        archive.append_data(&mut header, path, content.as_bytes())?;
    }
    let (archive, mut gzip) = (archive.into_inner()?, GzEncoder::new(Vec::new(), Compression::default()));
    gzip.write_all(&archive)?;
    Ok((archive, gzip.finish()?))
}

/// A manifest that is written here, and not copied.
pub(super) fn made(json: &Value) -> Result<Manifest, Fault> {
    let bytes = Bytes::from(json.to_string());
    Manifest::parse(bytes.clone(), Digest::of(&bytes), None)
}

/// Every manifest below `top`, each before any index that lists it.
pub(super) async fn descend(
    top: &Manifest,
    read: impl AsyncFn(Descriptor) -> Result<Manifest, Fault>,
) -> Result<Vec<Manifest>, Fault> {
    let (mut below, mut level) = (Vec::new(), top.entries.clone().unwrap_or_default());
    for _ in 0..MAX_NESTED_INDEXES {
        if below.len() + level.len() > MAX_MANIFESTS {
            break;
        }
        let found: Vec<Manifest> = stream::iter(level).map(|entry| read(entry)).buffered(4).try_collect().await?;
        level = found.iter().filter_map(|manifest| manifest.entries.clone()).flatten().collect();
        below.splice(..0, found);
    }
    let too_many =
        || Fault::Protocol(format!("the image has over {MAX_MANIFESTS} manifests, or nests them too deeply"));
    level.is_empty().then_some(below).ok_or_else(too_many)
}
