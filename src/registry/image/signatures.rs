//! Fetches the signatures of a manifest: cosign's from the registry, and OpenPGP ones from a lookaside.

use std::io::{self, Read};

use futures::future::{try_join, try_join_all};
use http::StatusCode;
use serde::Deserialize;
use url::Url;

use super::error::Fault;
use super::lookaside::{self, Stores};
use super::manifest::{self, Descriptor, Manifest};
use super::session::Session;
use crate::decide::base::reference::{Digest, Reference, Target};
use crate::decide::check::trust::Signature;

/// Of each kind, for one manifest. Where there are more in the registry, the newest count.
const MAX_SIGNATURES: usize = 64;
/// A signature with its certificates and proofs has about ten kilobytes. What is far larger is an attestation.
const MAX_SIGNATURE_BYTES: u64 = 128 << 10;
const SIMPLE_SIGNING: &str = "application/vnd.dev.cosign.simplesigning.v1+json";
const BUNDLE: &str = "application/vnd.dev.sigstore.bundle";

/// The manifests in the registry that hold one manifest's signatures.
pub(super) struct Attached {
    /// The image that cosign 2 tags as `sha256-….sig`.
    pub(super) image: Option<Manifest>,
    /// The referrers that hold a Sigstore bundle.
    pub(super) referrers: Vec<Manifest>,
}

impl Attached {
    pub(super) async fn find(session: &Session, digest: &Digest) -> Result<Self, Fault> {
        let image = Target::Tag(image_tag(digest));
        let (image, referrers) = try_join(if_present(session, &image), referrers(session, digest)).await?;
        Ok(Self { image, referrers })
    }

    pub(super) async fn read(&self, session: &Session) -> Result<Vec<Signature>, Fault> {
        let is_small = |layer: &&Descriptor| layer.size <= MAX_SIGNATURE_BYTES;
        let layers = self.image.iter().flat_map(|image| &image.layers).filter(is_small);
        let layers = layers.filter(|layer| layer.media_type.as_deref() == Some(SIMPLE_SIGNING));
        let mut signatures = Vec::new();
        for layer in layers.rev().take(MAX_SIGNATURES).collect::<Vec<_>>() {
            let annotations = layer.annotations.clone().unwrap_or_default();
            signatures.push(Signature::attachment(layer.read(session).await?, annotations));
        }
        for layer in self.referrers.iter().filter_map(bundle_layer).filter(is_small).collect::<Vec<_>>() {
            signatures.push(Signature::bundle(layer.read(session).await?));
        }
        Ok(signatures)
    }
}

pub(super) fn image_tag(digest: &Digest) -> String {
    format!("{}.sig", referrers_tag(digest))
}

/// The tag of the index that stands in for the referrers API where a registry lacks it.
pub(super) fn referrers_tag(digest: &Digest) -> String {
    let mut tag = digest.to_string().replace(':', "-");
    tag.truncate("sha256-".len() + 64);
    tag
}

pub(super) fn bundle_layer(referrer: &Manifest) -> Option<&Descriptor> {
    referrer.layers.first().filter(|layer| layer.media_type.as_ref().is_some_and(|kind| kind.starts_with(BUNDLE)))
}

pub(super) async fn if_present(session: &Session, target: &Target) -> Result<Option<Manifest>, Fault> {
    match Manifest::fetch(session, target).await {
        Err(Fault::NotFound(_)) => Ok(None),
        outcome => outcome.map(Some),
    }
}

async fn referrers(session: &Session, digest: &Digest) -> Result<Vec<Manifest>, Fault> {
    let tag = Target::Tag(referrers_tag(digest));
    let (mut entries, tagged) = try_join(listed_referrers(session, digest), if_present(session, &tag)).await?;
    entries.extend(tagged.and_then(|index| index.entries).unwrap_or_default());
    // Some clients list a bundle under the media type of its config, which is the empty one.
    let may_be_bundle = |kind: &String| kind.starts_with(BUNDLE) || kind == "application/vnd.oci.empty.v1+json";
    let mut targets = Vec::new();
    for entry in entries.iter().rev().filter(|entry| entry.artifact_type.as_ref().is_none_or(may_be_bundle)) {
        let target = Target::Digest(entry.digest.clone());
        if entry.size <= MAX_SIGNATURE_BYTES && targets.len() < MAX_SIGNATURES && !targets.contains(&target) {
            targets.push(target);
        }
    }
    let mut found = Vec::new();
    for some in targets.rchunks(4) {
        found.extend(try_join_all(some.iter().rev().map(|target| if_present(session, target))).await?);
    }
    Ok(found.into_iter().flatten().filter(|referrer| bundle_layer(referrer).is_some()).collect())
}

/// What the referrers API lists. Registries that lack it refuse the request in several ways.
async fn listed_referrers(session: &Session, digest: &Digest) -> Result<Vec<Descriptor>, Fault> {
    #[derive(Deserialize)]
    struct Index {
        manifests: Vec<Descriptor>,
    }
    let response = match session.get(&format!("referrers/{digest}")).await {
        Err(Fault::NotFound(_) | Fault::Denied { .. }) => return Ok(Vec::new()),
        Err(Fault::Status(status)) if matches!(status.as_u16(), 400 | 405 | 406 | 501) => return Ok(Vec::new()),
        response => response?,
    };
    let body = session.body(response, session.shared.limits.max_manifest_bytes).await?.unwrap_or_default();
    Ok(manifest::json(&body, "the referrers").map_or(Vec::new(), |Index { manifests }| manifests))
}

/// The OpenPGP signatures of a manifest. The lookaside of the place that serves the image is tried first, as in
/// containers/image, and then that of the image's own `name`.
pub(super) async fn in_lookaside(
    session: &Session,
    stores: &Stores,
    name: &Reference,
    digest: &Digest,
) -> Result<Vec<Vec<u8>>, Fault> {
    let (mut found, own) = (Vec::new(), (name.name() != session.reference.name()).then_some(name));
    for image in [Some(&session.reference), own].into_iter().flatten() {
        for base in stores.lookasides(image).map_err(Fault::Lookaside)? {
            while found.len() < MAX_SIGNATURES {
                let mut url = base.clone();
                let path = lookaside::path(&image.repository, digest, found.len() + 1);
                url.set_path(&format!("{}/{path}", base.path().trim_end_matches('/')));
                let Some(signature) = read(session, &url).await? else { break };
                found.push(signature);
            }
            if !found.is_empty() {
                return Ok(found);
            }
        }
    }
    Ok(found)
}

/// `None` if there is no such signature.
async fn read(session: &Session, url: &Url) -> Result<Option<Vec<u8>>, Fault> {
    if let Some(path) = url.to_file_path().ok().filter(|_| url.scheme() == "file") {
        let mut bytes = Vec::new();
        return match std::fs::File::open(&path).and_then(|file| file.take(MAX_SIGNATURE_BYTES).read_to_end(&mut bytes))
        {
            Ok(_) => Ok(Some(bytes)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(Fault::Lookaside(format!("cannot read {}: {error}", path.display()))),
        };
    }
    let response = session.get_outside(url).await?;
    // Some web servers answer every path with a page.
    let is_page = response.headers().get("content-type").is_some_and(|kind| kind.as_bytes().starts_with(b"text/html"));
    match response.status() {
        StatusCode::OK if !is_page => Ok(Some(session.body(response, MAX_SIGNATURE_BYTES).await?.unwrap_or_default())),
        StatusCode::OK | StatusCode::NOT_FOUND => Ok(None),
        status => {
            Err(Fault::Lookaside(format!("the lookaside {} answered {status}", url.origin().ascii_serialization())))
        }
    }
}
