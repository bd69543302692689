//! Files as an image of one layer. Nothing of the machine or the time goes into it.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, Write};
use std::rc::Rc;

use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};
use tar::{EntryType, Header};

use super::parcel::{self, Parcel, Role};
use super::source::Source;
use crate::decide::base::reference::{Digest, Reference};
use crate::registry::image::error::Fault;
use crate::registry::image::manifest::OCI_MANIFEST;

pub(super) struct Image<'a> {
    /// Each by its path.
    pub(super) files: Vec<(&'a str, &'a [u8])>,
    pub(super) labels: Value,
    /// Of the manifest.
    pub(super) annotations: Value,
    pub(super) compression: Compression,
}

impl Image<'_> {
    pub(super) fn pack(&self, name: Reference, role: Role) -> Result<Parcel, Fault> {
        let mut blobs = HashMap::new();
        let mut add = |kind: &str, bytes: Vec<u8>| {
            let digest = Digest::of(&bytes);
            let descriptor = json!({"mediaType": format!("application/vnd.oci.image.{kind}"), "digest": digest, "size": bytes.len()});
            blobs.insert(digest, Bytes::from(bytes));
            descriptor
        };
        let (archive, compressed) = self.archive().map_err(Fault::Archive)?;
        let config = json!({
            "architecture": "amd64", "os": "linux", "config": {"Labels": self.labels},
            "rootfs": {"type": "layers", "diff_ids": [Digest::of(&archive)]},
        });
        let top = parcel::made(&json!({
            "schemaVersion": 2, "mediaType": OCI_MANIFEST,
            "config": add("config.v1+json", config.to_string().into()),
            "layers": [add("layer.v1.tar+gzip", compressed)],
            "annotations": self.annotations,
        }))?;
        Ok(Parcel { name, role, top, below: Vec::new(), source: Rc::new(Source::Memory(blobs)) })
    }

    /// The layer, plain and compressed.
    fn archive(&self) -> io::Result<(Vec<u8>, Vec<u8>)> {
        let folders = BTreeSet::from_iter(self.files.iter().filter_map(|(path, _)| path.get(..=path.rfind('/')?)));
        let folders = folders.into_iter().map(|path| (path, EntryType::Directory, 0o755, &[][..]));
        let files = self.files.iter().map(|(path, content)| (*path, EntryType::Regular, 0o644, *content));
        let mut archive = tar::Builder::new(Vec::new());
        for (path, kind, mode, content) in folders.chain(files) {
            let mut header = Header::new_ustar();
            header.set_entry_type(kind);
            header.set_mode(mode);
            header.set_size(content.len() as u64);
            header.set_uid(0);
            header.set_gid(0);
            archive.append_data(&mut header, path, content)?;
        }
        let archive = archive.into_inner()?;
        let mut gzip = GzEncoder::new(Vec::new(), self.compression);
        gzip.write_all(&archive)?;
        Ok((archive, gzip.finish()?))
    }
}
