//! Writes to a registry. A blob that is there is skipped, and one that another repository has is mounted.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::rc::Rc;

use bytes::Bytes;
use futures::future::{try_join, try_join_all};
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use http::{Method, StatusCode, header};
use serde_json::Value;
use tokio::sync::{Mutex, OnceCell, Semaphore, mpsc};

use super::parcel::{self, Parcel};
use super::retry::retry;
use super::source::Source;
use super::tally::Tally;
use crate::decide::base::reference::{Digest, Target};
use crate::decide::resolve::mirror;
use crate::registry::image::download::Check;
use crate::registry::image::error::Fault;
use crate::registry::image::manifest::{self, Descriptor, Manifest};
use crate::registry::image::session::{Request, Session};

/// A blob this small takes one round trip and next to no memory, so it does not queue behind the layers.
const SMALL_BYTES: u64 = 64 << 10;

/// A repository, and a blob in it.
type Placement = (String, Digest);

pub(super) struct Pusher<'a> {
    tally: &'a Tally<'a>,
    parallel: usize,
    transfers: Semaphore,
    /// A repository that has the blob. The lock is held during its first upload, so that others wait and then mount it.
    homes: RefCell<HashMap<Digest, Rc<Mutex<Option<String>>>>>,
    /// The blobs that are in each repository, or on their way. Distribution rewrites a blob's link when it is mounted
    /// again, and meanwhile refuses a manifest that names it, so each is placed only once.
    placed: RefCell<HashMap<Placement, Rc<OnceCell<()>>>>,
}

impl<'a> Pusher<'a> {
    pub(super) fn new(tally: &'a Tally<'a>, parallel: usize) -> Self {
        Self {
            tally,
            parallel,
            transfers: Semaphore::new(parallel),
            homes: RefCell::default(),
            placed: RefCell::default(),
        }
    }

    /// Notes that `repository` has these blobs, so that they can be mounted from there.
    pub(super) fn note(&self, repository: &str, blobs: impl IntoIterator<Item = Digest>) {
        let homes = blobs.into_iter().map(|digest| (digest, Rc::new(Mutex::new(Some(repository.to_owned())))));
        self.homes.borrow_mut().extend(homes);
    }

    /// What the session's tag stands for. If that is this parcel, its blobs can be mounted from there.
    pub(super) async fn look(&self, session: &Session, parcel: &Parcel) -> Result<Option<Digest>, Fault> {
        let found = found(session).await?;
        if found.as_ref() == Some(&parcel.top.digest) {
            self.note(&session.reference.repository, parcel.blobs().into_iter().map(|blob| blob.digest.clone()));
            parcel.blobs().into_iter().for_each(|blob| self.tally.reach(blob, blob.size));
        }
        Ok(found)
    }

    /// `found` is what the tag stands for now.
    pub(super) async fn push(&self, session: &Session, parcel: &Parcel, found: Option<Digest>) -> Result<(), Fault> {
        let blobs = stream::iter(parcel.blobs()).map(|blob| self.place(session, &parcel.source, blob));
        blobs.buffer_unordered(self.parallel).try_collect::<()>().await?;
        let by_digest =
            async |manifest: &Manifest| put(session, &Target::Digest(manifest.digest.clone()), manifest).await;
        for group in parcel.below.chunk_by(|a, b| a.entries.is_none() && b.entries.is_none()) {
            for some in group.chunks(self.parallel) {
                try_join_all(some.iter().map(&by_digest)).await?;
            }
        }
        let tag = &session.reference.target;
        if found.is_none() {
            return put(session, tag, &parcel.top).await;
        }
        let existing = retry(1, async |_| Manifest::fetch(&session.renewed(), tag).await).await?;
        let top = if parcel.is_signatures() {
            merged(existing.clone(), &parcel.top)?
        } else {
            // A cluster may run the old image by its digest, so that must not be collected.
            keep(session, mirror::digest_tag(&existing.digest), &existing).await?;
            parcel.top.clone()
        };
        if top.digest == existing.digest {
            return Ok(());
        }
        put(session, tag, &top).await.map_err(|fault| match fault {
            refusal if is_refusal(&refusal) => Fault::Protocol(format!(
                "the tag {tag} has changed at the source, and the registry does not let it move ({refusal}); allow that, or delete the tag"
            )),
            fault => fault,
        })
    }

    fn home(&self, blob: &Descriptor) -> Rc<Mutex<Option<String>>> {
        self.homes.borrow_mut().entry(blob.digest.clone()).or_default().clone()
    }

    async fn place(&self, session: &Session, source: &Source, blob: &Descriptor) -> Result<(), Fault> {
        let placement = (session.reference.repository.clone(), blob.digest.clone());
        let once = self.placed.borrow_mut().entry(placement).or_default().clone();
        once.get_or_try_init(|| self.mount_or_upload(session, source, blob)).await.copied()
    }

    async fn mount_or_upload(&self, session: &Session, source: &Source, blob: &Descriptor) -> Result<(), Fault> {
        let home = self.home(blob);
        let repository = &session.reference.repository;
        let upload = async |source: &Source| {
            retry(source.places(), async |attempt| self.upload(session, source, blob, attempt).await).await
        };
        let mut first = home.lock().await;
        let Some(from) = first.clone() else {
            upload(source).await?;
            *first = Some(repository.clone());
            self.tally.reach(blob, blob.size);
            return Ok(());
        };
        drop(first);
        if from == *repository {
            return Ok(());
        }
        let mount = Request::new(Method::POST, format!("blobs/uploads/?mount={}&from={from}", blob.digest));
        match session.also_reading(&from).send(&mount).await {
            Ok(response) if response.status() == StatusCode::CREATED => self.tally.counts.borrow_mut().mounted += 1,
            // A registry need not mount. What the folder lacks is then read from the other repository.
            _ if source.lacks(&blob.digest) => upload(&Source::Registry(vec![session.beside(&from)])).await?,
            _ => upload(source).await?,
        }
        Ok(())
    }

    /// Sends the blob in one request, unless the repository has it.
    async fn upload(&self, session: &Session, source: &Source, blob: &Descriptor, attempt: usize) -> Result<(), Fault> {
        match session.renewed().send(&Request::new(Method::HEAD, format!("blobs/{}", blob.digest))).await {
            Err(Fault::NotFound(_)) => {}
            outcome => return outcome.map(drop),
        }
        // The semaphore is never closed.
        let _turn = if blob.size > SMALL_BYTES { self.transfers.acquire().await.ok() } else { None };
        let session = session.renewed();
        let start = Request::new(Method::POST, "blobs/uploads/");
        let started = session
            .send(&start)
            .map_err(|fault| if matches!(fault, Fault::NotFound(_)) { Fault::NoRepository } else { fault });
        let (started, mut chunks) = try_join(started, source.open(Check::new(blob), attempt)).await?;
        let location =
            started.headers().get(header::LOCATION).and_then(|to| started.url().join(to.to_str().ok()?).ok());
        let mut url =
            location.ok_or_else(|| Fault::Protocol("the registry named no place for the upload".to_owned()))?;
        url.query_pairs_mut().append_pair("digest", &blob.digest.to_string());

        let (sender, mut receiver) = mpsc::channel::<Bytes>(1);
        let body = stream::poll_fn(move |context| receiver.poll_recv(context)).map(io::Result::Ok);
        let feed = async {
            let sender = sender;
            let mut position = 0;
            while let Some(chunk) = chunks.next().await? {
                position += chunk.len() as u64;
                // If the upload has ended early, its response says why.
                if !session.in_time(async { Ok(sender.send(chunk).await.is_ok()) }).await? {
                    break;
                }
                self.tally.reach(blob, position);
            }
            Ok(())
        };
        try_join(feed, session.put_stream(&url, blob.size, reqwest::Body::wrap_stream(body))).await?;
        self.tally.copied(blob);
        Ok(())
    }
}

/// What the session's tag stands for, if it exists. Some registries answer 403 for a tag that does not, and an account
/// that is really denied cannot push either.
pub(super) async fn found(session: &Session) -> Result<Option<Digest>, Fault> {
    match retry(1, async |_| Manifest::resolve(&session.renewed(), &session.reference.target).await).await {
        Err(Fault::NotFound(_) | Fault::Denied { status: StatusCode::FORBIDDEN, .. }) => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// Gives a manifest that the repository has a `tag` of its own, unless that exists.
pub(super) async fn keep(session: &Session, tag: String, manifest: &Manifest) -> Result<(), Fault> {
    let mut session = session.clone();
    session.reference.target = Target::Tag(tag);
    if found(&session).await?.is_none() { put(&session, &session.reference.target, manifest).await } else { Ok(()) }
}

/// Whether the registry has understood a write, and said no. Each kind has its own status for a tag that may not move.
pub(super) fn is_refusal(fault: &Fault) -> bool {
    match fault {
        Fault::Denied { .. } => true,
        Fault::Status(status) => status.is_client_error() && !matches!(status.as_u16(), 408 | 429),
        _ => false,
    }
}

pub(super) async fn put(session: &Session, target: &Target, manifest: &Manifest) -> Result<(), Fault> {
    let request = Request {
        header: Some((header::CONTENT_TYPE, manifest.media_type.clone())),
        body: manifest.bytes.clone(),
        ..Request::new(Method::PUT, format!("manifests/{target}"))
    };
    let response = retry(1, async |_| session.renewed().send(&request).await).await?;
    let same_algorithm = |stored: &Digest| stored.hex().len() == manifest.digest.hex().len();
    match manifest::announced_digest(&response).filter(same_algorithm) {
        Some(stored) if stored != manifest.digest => {
            Err(Fault::Protocol(format!("the registry rewrote the manifest {} as {stored}", manifest.digest)))
        }
        _ => Ok(()),
    }
}

/// The signatures that the destination lists, such as the user's own, followed by those of `copied` that it lacks.
fn merged(existing: Manifest, copied: &Manifest) -> Result<Manifest, Fault> {
    let key = if copied.entries.is_some() { "manifests" } else { "layers" };
    let (mut theirs, ours): (Value, Value) =
        (manifest::json(&existing.bytes, "a signature")?, manifest::json(&copied.bytes, "a signature")?);
    let (Some(listed), Some(more)) = (theirs.get_mut(key).and_then(Value::as_array_mut), ours[key].as_array()) else {
        return Ok(copied.clone());
    };
    // Signatures of one payload share a digest, and differ in their annotations.
    let same = |a: &Value, b: &Value| {
        a["digest"] == b["digest"] && (key == "manifests" || a["annotations"] == b["annotations"])
    };
    let new = Vec::from_iter(more.iter().filter(|entry| !listed.iter().any(|known| same(known, entry))).cloned());
    if new.is_empty() {
        return Ok(existing);
    }
    listed.extend(new);
    parcel::made(&theirs)
}
