//! An admitted image, and the files in its layers. Nothing is written to disk here.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use bytes::Bytes;
use tokio::runtime::Handle;

use super::error::Fault;
use super::layer;
use super::manifest::{Descriptor, Manifest};
use super::session::Session;
use super::tree::{Keep, Tree};
use crate::decide::base::reference::{Digest, Reference};

/// Told the image's name, the bytes downloaded so far, and the bytes to download in all.
pub type Progress = Box<dyn Fn(&str, u64, u64) + Send + Sync>;

pub struct PulledBundle {
    /// By digest, under the name that was asked for.
    pub reference: String,
    /// What is under `manifests/` and `metadata/`.
    pub files: BTreeMap<String, Vec<u8>>,
}

/// This platform's image at one place. Its methods block.
pub(crate) struct Image<'a> {
    pub(super) session: &'a Session,
    /// By digest, under the name that was asked for.
    pub(crate) pinned: Reference,
    pub(super) manifest: Manifest,
    pub(super) progress: Option<&'a Progress>,
}

impl Image<'_> {
    pub(crate) fn needed_login(&self) -> bool {
        self.session.has_logged_in()
    }

    /// Of this platform's manifest, which settles every byte of the image. `pinned` may name an index.
    pub(crate) fn manifest_digest(&self) -> &Digest {
        &self.manifest.digest
    }

    pub(crate) fn label(&self, name: &str) -> Result<Option<String>, Fault> {
        Handle::current().block_on(self.manifest.label(self.session, name))
    }

    /// Applies to `tree` each layer but those to `skip`. Each verified layer that has no bearing on the tree is
    /// reported to `irrelevant`.
    pub(crate) fn unpack<T: Clone>(
        &self,
        tree: &mut Tree<T>,
        keep: &mut Keep<'_, T>,
        skip: impl Fn(&Digest) -> bool,
        irrelevant: impl Fn(&Digest),
    ) -> Result<(), Fault> {
        let layers: Vec<&Descriptor> = self.manifest.layers.iter().filter(|layer| !skip(&layer.digest)).collect();
        let total: u64 = size_of_layers(layers.iter().copied());
        let limit = self.session.shared.limits.max_unpacked_bytes;
        if total > limit {
            return Err(Fault::Limit { what: "the image's size".to_owned(), limit, flag: "max-unpacked-bytes" });
        }
        let name = self.pinned.name();
        let mut done = 0;
        for layer in layers {
            let report = |bytes: u64| self.progress.iter().for_each(|progress| progress(&name, done + bytes, total));
            if !layer::read(self.session, layer, &report, |tar| tree.apply(tar, keep))? {
                irrelevant(&layer.digest);
            }
            done += layer.size;
        }
        Ok(())
    }

    pub(super) fn bundle(self) -> Result<PulledBundle, Fault> {
        let limits = self.session.shared.limits;
        let charge = |total: &mut u64, size: u64| {
            *total = total.saturating_add(size);
            let what = "the size of the bundle's files";
            let limit = limits.max_bundle_bytes;
            let refusal = || Fault::Limit { what: what.to_owned(), limit, flag: "max-bundle-bytes" };
            (*total <= limit).then_some(()).ok_or_else(refusal)
        };
        let mut read: u64 = 0;
        let mut kept: u64 = 0;
        let mut keep = |_: &Path, size: u64, content: &mut dyn Read| {
            charge(&mut read, size)?;
            let mut bytes: Vec<u8> = Vec::with_capacity(size as usize);
            content.read_to_end(&mut bytes).map_err(Fault::Archive)?;
            Ok(Bytes::from(bytes))
        };
        let mut tree: Tree<Bytes> = Tree::new(vec!["manifests".into(), "metadata".into()], limits);
        self.unpack(&mut tree, &mut keep, |_| false, |_| ())?;
        // Counted again, because each link to a file becomes a copy of it.
        let mut files: Vec<(String, Bytes)> = Vec::new();
        for path in tree.paths() {
            let content = tree.file(path)?;
            charge(&mut kept, content.len() as u64)?;
            files.push((path.to_string_lossy().into_owned(), content.clone()));
        }
        drop(tree);
        let files: BTreeMap<String, Vec<u8>> = files.into_iter().map(|(path, bytes)| (path, bytes.into())).collect();
        Ok(PulledBundle { reference: self.pinned.to_string(), files })
    }
}

/// The bytes to download for these layers.
pub(super) fn size_of_layers<'a>(layers: impl IntoIterator<Item = &'a Descriptor>) -> u64 {
    layers.into_iter().fold(0, |total, layer| total.saturating_add(layer.size))
}
