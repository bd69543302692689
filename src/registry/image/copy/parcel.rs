//! The unit of a copy: one tag or digest at the source, with every manifest and blob that it leads to.

use std::rc::Rc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use super::source::Source;
use crate::decide::base::reference::{Digest, Reference};
use crate::decide::resolve::mirror::{Heading, Held};
use crate::registry::image::error::Fault;
use crate::registry::image::manifest::{Descriptor, MAX_NESTED_INDEXES, Manifest};

const MAX_MANIFESTS: usize = 1024;

#[derive(Clone)]
pub(super) enum Role {
    Image,
    /// A tag that lists signatures. Those that the destination has under it are kept.
    Signatures,
    Catalog(Heading),
}

#[derive(Clone)]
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

    pub(super) fn is_image(&self) -> bool {
        matches!(self.role, Role::Image)
    }

    pub(super) fn is_signatures(&self) -> bool {
        matches!(self.role, Role::Signatures)
    }

    /// `None` unless it is a catalog.
    pub(super) fn heading(&self) -> Option<&Heading> {
        if let Role::Catalog(heading) = &self.role { Some(heading) } else { None }
    }

    /// How an inventory lists it.
    pub(super) fn held(&self) -> Held {
        let below = self.below.iter().map(|manifest| &manifest.digest);
        let content = below.chain(self.blobs().into_iter().map(|blob| &blob.digest)).cloned().collect();
        Held { digest: self.top.digest.clone(), signatures: self.is_signatures(), content }
    }
}

fn is_foreign(blob: &Descriptor) -> bool {
    blob.media_type.as_ref().is_some_and(|kind| kind.contains(".foreign.") || kind.contains(".nondistributable."))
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
    let mut below = Vec::new();
    let mut level = top.entries.clone().unwrap_or_default();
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
