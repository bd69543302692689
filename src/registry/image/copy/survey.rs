//! Reads an image's manifests and finds its signatures, for all its platforms, each of which the policy must admit.

use std::collections::BTreeMap;
use std::rc::Rc;

use futures::{StreamExt, stream};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::parcel::{self, Parcel, Role};
use super::retry::retry;
use super::source::Source;
use crate::decide::base::reference::{Digest, Reference, Target};
use crate::decide::check::trust::{Signature, Signed};
use crate::decide::resolve::mirror;
use crate::registry::image::admission::Admission;
use crate::registry::image::client::{Client, Wanted};
use crate::registry::image::error::{Error, Fault};
use crate::registry::image::lookaside::{self, Stores};
use crate::registry::image::manifest::{Descriptor, Manifest, OCI_INDEX};
use crate::registry::image::session::Session;
use crate::registry::image::signatures::{self, Attached, Gaps};

/// OpenPGP signatures, by their path in a lookaside for the mirror, less the mirror's prefix.
pub(super) type LookasideFiles = BTreeMap<String, Vec<u8>>;

/// A tag or digest in the image's repository, its role, its manifest and those below that.
type Part = (Target, Role, Manifest, Vec<Manifest>);

pub(super) struct Surveyed {
    /// The image, and the tags that hold its signatures.
    pub(super) parcels: Vec<Parcel>,
    pub(super) lookaside: LookasideFiles,
    /// An answer that was taken to mean that there is no signature.
    pub(super) quirk: Option<String>,
}

/// The image as the first place that has it does.
pub(super) async fn survey(client: &Client, stores: &Stores, name: &Reference) -> Result<Surveyed, Error> {
    let admission = Admission::new(&client.shared.options, name)?;
    let mut search = client.search(&Wanted { name: name.clone(), digest: None }, &CancellationToken::new())?;
    loop {
        let session = search.next()?;
        match retry(1, async |_| read(&session, &admission, stores, name).await).await {
            Err(fault) => search.failed(&session, fault),
            Ok((parts, lookaside, quirk)) => {
                // The others are only spares, so one that cannot be set up ends the list.
                let sessions = [session].into_iter().chain(std::iter::from_fn(|| search.next().ok()));
                let source = Rc::new(Source::Registry(sessions.collect()));
                let parcels = parts.into_iter().map(|(target, role, top, below)| Parcel {
                    name: Reference { target, ..name.clone() },
                    role,
                    top,
                    below,
                    source: source.clone(),
                });
                return Ok(Surveyed { parcels: parcels.collect(), lookaside, quirk });
            }
        }
    }
}

async fn read(
    session: &Session,
    admission: &Admission,
    stores: &Stores,
    name: &Reference,
) -> Result<(Vec<Part>, LookasideFiles, Option<String>), Fault> {
    let top = Manifest::fetch(session, &name.target).await?;
    let fetch = async |entry: Descriptor| Manifest::fetch(session, &Target::Digest(entry.digest)).await;
    let below = parcel::descend(&top, fetch).await?;
    let manifests = Vec::from_iter(below.iter().chain([&top]));
    let mut found = stream::iter(&manifests)
        .map(async |manifest| {
            let mut gaps = Gaps::default();
            let mut attached = Attached::default();
            if stores.uses_attachments(&session.reference) {
                attached = Attached::find(session, &manifest.digest, &mut gaps).await;
            }
            let messages = signatures::in_lookaside(session, stores, name, &manifest.digest, &mut gaps).await;
            (&manifest.digest, attached, messages, gaps)
        })
        .buffered(4);
    let (mut parts, mut files, mut signed, mut all_gaps): (Vec<Part>, LookasideFiles, Vec<Signed>, Gaps) =
        Default::default();
    while let Some((digest, attached, messages, mut gaps)) = found.next().await {
        if admission.needs_signatures() {
            let in_registry = attached.read(async |layer: &Descriptor| layer.read(session).await, &mut gaps).await;
            let all = in_registry.into_iter().chain(messages.iter().cloned().map(Signature::open_pgp));
            signed.extend(all.map(|signature| Signed { digest: digest.clone(), signature }));
        }
        // The far side may need a signature that this side does not, so none is left behind for a passing fault.
        if let Some(fault) = gaps.faults.pop() {
            return Err(fault);
        }
        all_gaps.quirks.extend(gaps.quirks);
        parts.extend(parts_of(digest, attached)?);
        let paths = (1..).map(|number| lookaside::path(&mirror::repository(name), digest, number));
        files.extend(paths.zip(messages));
    }
    drop(found);
    let quirk = all_gaps.quirks.first().map(Fault::to_string);
    admission.judge_all(&manifests, &signed).map_err(|refusal| all_gaps.explain(refusal))?;
    parts.push((name.target.clone(), Role::Image, top, below));
    Ok((parts, files, quirk))
}

/// The referrers get a tag of their own, which works whether or not the destination has the referrers API.
fn parts_of(digest: &Digest, Attached { image, index, referrers }: Attached) -> Result<Vec<Part>, Fault> {
    let part = |tag: String, top, below| (Target::Tag(tag), Role::Signatures, top, below);
    let mut parts = Vec::from_iter(image.map(|image| part(signatures::image_tag(digest), image, Vec::new())));
    if referrers.is_empty() {
        return Ok(parts);
    }
    let lists_just_these = |index: &Manifest| {
        index.entries.iter().flatten().map(|entry| &entry.digest).eq(referrers.iter().map(|it| &it.digest))
    };
    let index = match index.filter(lists_just_these) {
        Some(index) => index,
        None => {
            let entries = referrers.iter().map(|referrer| {
                let mut entry = referrer.descriptor();
                entry["artifactType"] = json!(signatures::bundle_layer(referrer).map(|layer| &layer.media_type));
                entry
            });
            parcel::made(&json!({"schemaVersion": 2, "mediaType": OCI_INDEX, "manifests": Vec::from_iter(entries)}))?
        }
    };
    parts.push(part(signatures::referrers_tag(digest), index, referrers));
    Ok(parts)
}
