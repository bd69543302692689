//! Reads an image's manifests and finds its signatures, for all its platforms.

use std::collections::BTreeMap;
use std::rc::Rc;

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::parcel::{self, Parcel, Role};
use super::retry::retry;
use super::source::Source;
use crate::decide::base::reference::{Digest, Reference, Target};
use crate::decide::resolve::mirror;
use crate::registry::image::admission::Admission;
use crate::registry::image::client::{Client, Wanted};
use crate::registry::image::error::{Error, Fault};
use crate::registry::image::lookaside::{self, Stores};
use crate::registry::image::manifest::{Descriptor, Manifest, OCI_INDEX};
use crate::registry::image::session::Session;
use crate::registry::image::signatures::{self, Attached};

/// OpenPGP signatures, by their path in a lookaside for the mirror, less the mirror's prefix.
pub(super) type LookasideFiles = BTreeMap<String, Vec<u8>>;

/// A tag or digest in the image's repository, its role, its manifest and those below that.
type Part = (Target, Role, Manifest, Vec<Manifest>);

/// The image, then the tags that hold its signatures, from the first place that has it.
pub(super) async fn survey(
    client: &Client,
    stores: &Stores,
    name: &Reference,
) -> Result<(Vec<Parcel>, LookasideFiles), Error> {
    let admission = Admission::new(&client.shared.options, name)?;
    let mut search = client.search(&Wanted { name: name.clone(), digest: None }, &CancellationToken::new())?;
    loop {
        let session = search.next()?;
        match retry(1, async |_| read(&session, &admission, stores, name).await).await {
            Err(fault) => search.failed(&session, fault),
            Ok((parts, files)) => {
                let sessions = [session].into_iter().chain(std::iter::from_fn(|| search.next().ok()));
                let source = Rc::new(Source::Registry(sessions.collect()));
                let parcels = parts.into_iter().map(|(target, role, top, below)| Parcel {
                    name: Reference { target, ..name.clone() },
                    role,
                    top,
                    below,
                    source: source.clone(),
                });
                return Ok((parcels.collect(), files));
            }
        }
    }
}

async fn read(
    session: &Session,
    admission: &Admission,
    stores: &Stores,
    name: &Reference,
) -> Result<(Vec<Part>, LookasideFiles), Fault> {
    let top = Manifest::fetch(session, &name.target).await?;
    let fetch = async |entry: Descriptor| Manifest::fetch(session, &Target::Digest(entry.digest)).await;
    let below = parcel::descend(&top, fetch).await?;
    let digests = Vec::from_iter([&top].into_iter().chain(&below).map(|manifest| manifest.digest.clone()));
    admission.admit(session, &top.digest, &digests).await?;
    let (mut parts, mut files) = (vec![(name.target.clone(), Role::Image, top, below)], LookasideFiles::new());
    if stores.uses_attachments(&session.reference) {
        let found = stream::iter(&digests).map(|digest| attached(session, digest)).buffered(4);
        parts.extend(found.try_concat().await?);
    }
    for digest in &digests {
        for (message, number) in signatures::in_lookaside(session, stores, name, digest).await?.into_iter().zip(1..) {
            files.insert(lookaside::path(&mirror::repository(name), digest, number), message);
        }
    }
    Ok((parts, files))
}

/// The referrers get a tag of their own, which works whether or not the destination has the referrers API.
async fn attached(session: &Session, digest: &Digest) -> Result<Vec<Part>, Fault> {
    let Attached { image, referrers } = Attached::find(session, digest).await?;
    let part = |tag: String, top, below| (Target::Tag(tag), Role::Signatures, top, below);
    let mut parts = Vec::from_iter(image.map(|image| part(signatures::image_tag(digest), image, Vec::new())));
    if !referrers.is_empty() {
        let entries = referrers.iter().map(|referrer| {
            let mut entry = referrer.descriptor();
            entry["artifactType"] = json!(signatures::bundle_layer(referrer).map(|layer| &layer.media_type));
            entry
        });
        let index = json!({"schemaVersion": 2, "mediaType": OCI_INDEX, "manifests": Vec::from_iter(entries)});
        parts.push(part(signatures::referrers_tag(digest), parcel::made(&index)?, referrers));
    }
    Ok(parts)
}
