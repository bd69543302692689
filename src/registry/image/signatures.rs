//! Fetches the signatures of a manifest: cosign's from the registry, and OpenPGP ones from a lookaside.
//!
//! One good signature is enough, so a place that cannot be read stops no other from being read. It is noted as a gap.

use std::io::{self, Read};
use std::sync::atomic::Ordering::Relaxed;

use futures::future::{join_all, join3};
use http::{Method, StatusCode};
use serde::Deserialize;
use url::Url;

use super::error::Fault;
use super::lookaside::{self, Stores};
use super::manifest::{self, Descriptor, Manifest};
use super::pages::{self, MAX_PAGES};
use super::session::{Request, Session};
use crate::decide::base::reference::{Digest, Reference, Target};
use crate::decide::check::trust::Signature;

/// Of each kind, for one manifest. Where there are more in the registry, the newest count.
const MAX_SIGNATURES: usize = 64;
/// A signature with its certificates and proofs has about ten kilobytes. What is far larger is an attestation.
const MAX_SIGNATURE_BYTES: u64 = 128 << 10;
const SIMPLE_SIGNING: &str = "application/vnd.dev.cosign.simplesigning.v1+json";
const BUNDLE: &str = "application/vnd.dev.sigstore.bundle";

/// What kept signatures from being read.
#[derive(Default)]
pub(super) struct Gaps {
    /// Another try may find more.
    pub(super) faults: Vec<Fault>,
    /// Answers that some registries always give where they have no signature.
    pub(super) quirks: Vec<Fault>,
}

impl Gaps {
    /// The value, or else nothing and a gap.
    pub(super) fn note<T: Default>(&mut self, outcome: Result<T, Fault>) -> T {
        outcome.unwrap_or_else(|fault| {
            self.faults.push(fault);
            T::default()
        })
    }

    /// As [`note`](Self::note), for a tag that need not exist. Artifactory denies a tag that it does not have.
    fn note_tag(&mut self, outcome: Result<Option<Manifest>, Fault>) -> Option<Manifest> {
        match outcome {
            Err(denied @ Fault::Denied { .. }) => {
                self.quirks.push(denied);
                None
            }
            other => self.note(other),
        }
    }

    /// Why an image is not admitted, given the policy's `refusal` of what could be read.
    pub(super) fn explain(self, refusal: Fault) -> Fault {
        match (self.faults.into_iter().next(), self.quirks.first(), refusal) {
            (Some(fault), ..) => fault,
            (None, Some(quirk), Fault::Untrusted { path, cause }) => {
                Fault::Untrusted { path, cause: format!("{cause}; a place for signatures could not be read: {quirk}") }
            }
            (.., refusal) => refusal,
        }
    }
}

/// The manifests in the registry that hold one manifest's signatures.
#[derive(Default)]
pub(super) struct Attached {
    /// The image that cosign 2 tags as `sha256-….sig`.
    pub(super) image: Option<Manifest>,
    /// The index under the [`referrers_tag`].
    pub(super) index: Option<Manifest>,
    /// The referrers that hold a Sigstore bundle.
    pub(super) referrers: Vec<Manifest>,
}

impl Attached {
    pub(super) async fn find(session: &Session, digest: &Digest, gaps: &mut Gaps) -> Self {
        let [image, index] = [image_tag(digest), referrers_tag(digest)].map(Target::Tag);
        let (image, index, mut entries) =
            join3(if_present(session, &image), if_present(session, &index), listed_referrers(session, digest, gaps))
                .await;
        let image = gaps.note_tag(image);
        let index = gaps.note_tag(index);
        entries.extend(index.iter().filter_map(|index| index.entries.clone()).flatten());
        Self { image, index, referrers: bundles_among(session, &entries, gaps).await }
    }

    /// `read` gives the content of a layer.
    pub(super) async fn read(
        &self,
        read: impl AsyncFn(&Descriptor) -> Result<Vec<u8>, Fault>,
        gaps: &mut Gaps,
    ) -> Vec<Signature> {
        let is_small = |layer: &&Descriptor| layer.size <= MAX_SIGNATURE_BYTES;
        let layers = self.image.iter().flat_map(|image| &image.layers).filter(is_small);
        let layers = layers.filter(|layer| layer.media_type.as_deref() == Some(SIMPLE_SIGNING));
        let mut signatures = Vec::new();
        for layer in layers.rev().take(MAX_SIGNATURES) {
            let annotations = layer.annotations.clone().unwrap_or_default();
            signatures.extend(gaps.note(read(layer).await.map(|it| Some(Signature::attachment(it, annotations)))));
        }
        for layer in self.referrers.iter().filter_map(bundle_layer).filter(is_small).take(MAX_SIGNATURES) {
            signatures.extend(gaps.note(read(layer).await.map(|json| Some(Signature::bundle(json)))));
        }
        signatures
    }
}

/// Where the repository of `image` would have the signatures of a manifest: cosign's image, and the index of referrers.
pub(super) fn tags(image: &Reference, digest: &Digest) -> [Reference; 2] {
    [image_tag(digest), referrers_tag(digest)].map(|tag| Reference { target: Target::Tag(tag), ..image.clone() })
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

/// Some clients list a bundle under the media type of its config, which is the empty one.
fn may_be_bundle(entry: &Descriptor) -> bool {
    let fits = |kind: &String| kind.starts_with(BUNDLE) || kind == "application/vnd.oci.empty.v1+json";
    entry.size <= MAX_SIGNATURE_BYTES && entry.artifact_type.as_ref().is_none_or(fits)
}

async fn bundles_among(session: &Session, entries: &[Descriptor], gaps: &mut Gaps) -> Vec<Manifest> {
    let mut targets = Vec::new();
    for entry in entries.iter().rev().filter(|entry| may_be_bundle(entry)) {
        let target = Target::Digest(entry.digest.clone());
        if targets.len() < MAX_SIGNATURES && !targets.contains(&target) {
            targets.push(target);
        }
    }
    let mut found = Vec::new();
    for some in targets.rchunks(4) {
        let outcomes = join_all(some.iter().rev().map(|target| if_present(session, target))).await;
        found.extend(outcomes.into_iter().filter_map(|outcome| gaps.note(outcome)));
    }
    found.retain(|referrer| bundle_layer(referrer).is_some());
    found
}

/// What the referrers API lists, on all its pages. Registries that lack it refuse the request in several ways.
async fn listed_referrers(session: &Session, digest: &Digest, gaps: &mut Gaps) -> Vec<Descriptor> {
    #[derive(Deserialize)]
    struct Index {
        manifests: Option<Vec<Descriptor>>,
    }
    let mut entries = Vec::new();
    let mut path = format!("referrers/{digest}");
    for number in 0..MAX_PAGES {
        let request = Request::new(Method::GET, path);
        let (body, next) = match pages::read(session, &request).await {
            Ok(page) => page,
            Err(Fault::NotFound(_) | Fault::Denied { .. }) if number == 0 => return entries,
            Err(Fault::Status(status)) if number == 0 && matches!(status.as_u16(), 400 | 405 | 406 | 501) => {
                return entries;
            }
            Err(fault) => {
                // GHCR sends this request on to a host that does not serve it.
                if request.has_left.load(Relaxed) { &mut gaps.quirks } else { &mut gaps.faults }.push(fault);
                return entries;
            }
        };
        match manifest::json(&body, "the list of referrers") {
            Ok(Index { manifests }) => entries.extend(manifests.into_iter().flatten().filter(may_be_bundle)),
            // Some servers answer every path with a web page.
            Err(fault) => gaps.quirks.push(fault),
        }
        entries.drain(..entries.len().saturating_sub(MAX_SIGNATURES));
        let Some(next) = next else { return entries };
        path = next;
    }
    gaps.faults.push(Fault::Protocol(format!("the list of referrers has over {MAX_PAGES} pages")));
    entries
}

/// The OpenPGP signatures of a manifest. The lookaside of the place that serves the image is tried first, as in
/// containers/image, and then that of the image's own `name`.
pub(super) async fn in_lookaside(
    session: &Session,
    stores: &Stores,
    name: &Reference,
    digest: &Digest,
    gaps: &mut Gaps,
) -> Vec<Vec<u8>> {
    let mut found = Vec::new();
    let own = (name.name() != session.reference.name()).then_some(name);
    for image in [Some(&session.reference), own].into_iter().flatten() {
        for base in gaps.note(stores.lookasides(image).map_err(Fault::Lookaside)) {
            while found.len() < MAX_SIGNATURES {
                let mut url = base.clone();
                let path = lookaside::path(&image.repository, digest, found.len() + 1);
                url.set_path(&format!("{}/{path}", base.path().trim_end_matches('/')));
                let Some(signature) = gaps.note(read(session, &url).await) else { break };
                found.push(signature);
            }
            if !found.is_empty() {
                return found;
            }
        }
    }
    found
}

/// `None` if there is no such signature.
async fn read(session: &Session, url: &Url) -> Result<Option<Vec<u8>>, Fault> {
    if let Some(path) = (url.scheme() == "file").then(|| url.to_file_path()) {
        let path = path.map_err(|()| Fault::Lookaside("a file URL must be file:///PATH".to_owned()))?;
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
        // One that is too large is kept as an empty one, which verifies under no key.
        StatusCode::OK if !is_page => Ok(Some(session.body(response, MAX_SIGNATURE_BYTES).await?.unwrap_or_default())),
        StatusCode::OK | StatusCode::NOT_FOUND => Ok(None),
        status => {
            Err(Fault::Lookaside(format!("the lookaside {} answered {status}", url.origin().ascii_serialization())))
        }
    }
}
