//! Pulls images: a reference in, verified files out.
//!
//! Nothing is returned before every byte of it has matched its digest, and nothing is written to disk here. Each pull
//! runs on a thread of its own and shares no queue with other registries, so a slow registry holds up only its own callers.
//! Dropping the future abandons the pull. A failed pull is not repeated: callers back off.

mod credentials;
mod error;
mod layer;
mod manifest;
mod mirrors;
mod options;
mod pace;
mod policy;
mod reference;
mod registry;
mod transport;
mod tree;

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use bytes::Bytes;
use tokio::runtime::Handle;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use self::credentials::Credential;
pub use self::credentials::Keyring;
use self::error::Attempt;
pub use self::error::Error;
pub(crate) use self::error::Fault;
use self::manifest::{Descriptor, Manifest};
use self::mirrors::Location;
pub use self::options::Options;
use self::pace::Pace;
pub use self::reference::{Digest, Reference, Target};
use self::registry::{Memory, Session};
use self::transport::{Security, Transport, Trust};
pub(crate) use self::tree::{Keep, Tree, normalize};
use crate::limits::Limits;

/// Told the image's name, the bytes downloaded so far, and the bytes to download in all.
pub type Progress = Box<dyn Fn(&str, u64, u64) + Send + Sync>;

#[derive(Clone)]
pub struct Puller(Arc<Inner>);

struct Inner {
    options: Options,
    limits: Limits,
    keyring: RwLock<Keyring>,
    /// Only at a terminal, where the user's logins count too.
    progress: Option<Progress>,
    transport: Transport,
    memory: Memory,
    pace: Pace,
}

pub struct PulledBundle {
    /// By digest, under the name that was asked for.
    pub reference: String,
    /// What is under `manifests/` and `metadata/`.
    pub files: BTreeMap<String, Vec<u8>>,
}

impl Puller {
    /// The controller's puller. Fails if a file that the options name is malformed or demands signatures.
    pub fn new(options: &Options, limits: Limits) -> Result<Self, Error> {
        options.check()?;
        Ok(Self::with(options, limits, None))
    }

    /// A puller that uses the user's Docker and Podman logins, with their credential helpers. It reads nothing until
    /// the first pull, and refuses only those images of which the policy demands signatures.
    pub fn for_cli(options: &Options, limits: Limits, progress: Progress) -> Self {
        Self::with(options, limits, Some(progress))
    }

    fn with(options: &Options, limits: Limits, progress: Option<Progress>) -> Self {
        let (keyring, transport, memory, pace): (RwLock<Keyring>, Transport, Memory, Pace) = Default::default();
        Self(Arc::new(Inner { options: options.clone(), limits, keyring, progress, transport, memory, pace }))
    }

    /// Replaces the credentials, for this puller and its clones. Says whether they changed.
    pub fn set_credentials(&self, keyring: Keyring) -> bool {
        let mut current = self.0.keyring.write().unwrap_or_else(PoisonError::into_inner);
        std::mem::replace(&mut *current, keyring) != *current
    }

    pub(crate) fn limits(&self) -> Limits {
        self.0.limits
    }

    /// The reference by digest, for one manifest request. A tag that names an index gives the index's digest.
    pub async fn pin(&self, reference: &str) -> Result<String, Error> {
        self.0.pace.run(&parse(reference)?.registry, self.open(reference, |image| Ok(image.pinned.to_string()))).await
    }

    /// A registry+v1 bundle, unpacked in memory.
    pub async fn bundle(&self, reference: &str) -> Result<PulledBundle, Error> {
        self.0.pace.run(&parse(reference)?.registry, self.open(reference, |image| image.bundle())).await
    }

    /// Runs `work`, which may block, on the image as each of its mirrors has it, until one serves.
    pub(crate) async fn open<T: Send + 'static>(
        &self,
        reference: &str,
        work: impl FnMut(Image<'_>) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Error> {
        let image = parse(reference)?;
        let (puller, abandoned) = (self.clone(), CancellationToken::new());
        let _abandon_on_drop = abandoned.clone().drop_guard();
        blocking(move || puller.0.try_each(&image, &abandoned, work)).await
    }
}

pub(crate) fn parse(reference: &str) -> Result<Reference, Error> {
    reference.parse().map_err(|cause| Error::Reference { reference: crate::text::shorten(reference, 1000), cause })
}

/// Runs `work` where it may block.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // Cancelled: the runtime is shutting down, and takes this task with it.
        Err(Err(_)) => std::future::pending().await,
    }
}

impl Inner {
    fn try_each<T>(
        &self,
        image: &Reference,
        abandoned: &CancellationToken,
        mut work: impl FnMut(Image<'_>) -> Result<T, Fault>,
    ) -> Result<T, Error> {
        let trust: &Trust = &self.options.trust()?;
        let mut attempts: Vec<Attempt> = Vec::new();
        for Location { reference, insecure } in &self.options.locate(image)? {
            let credentials: &[Credential] = &self.credentials(reference);
            let mut attempt = |security: Security| {
                let deadline = Instant::now() + Duration::from_secs(self.options.pull_timeout_seconds);
                let session: &Session<'_> =
                    &Session { puller: self, reference, security, trust, credentials, deadline, abandoned };
                let (digest, manifest) = Handle::current().block_on(Manifest::fetch(session))?;
                manifest.check_kind()?;
                work(Image { session, pinned: image.at(digest), manifest })
            };
            let outcome = if self.options.plain_http.contains(&reference.registry) {
                attempt(Security::Plain)
            } else if *insecure {
                match attempt(Security::Unverified) {
                    Err(Fault::Transport(_)) => attempt(Security::Plain),
                    outcome => outcome,
                }
            } else {
                attempt(Security::Verified)
            };
            let fault = match outcome {
                Ok(value) => return Ok(value),
                Err(fault) => fault,
            };
            let go_on = !fault.lies_in_content() && !matches!(fault, Fault::Abandoned | Fault::Disk(_));
            attempts.push(Attempt { mirror: (reference != image).then(|| reference.name()), fault });
            if !go_on {
                break;
            }
        }
        Err(Error::Pull { reference: image.to_string(), attempts })
    }

    fn credentials(&self, image: &Reference) -> Vec<Credential> {
        let mut found = self.keyring.read().unwrap_or_else(PoisonError::into_inner).matching(image);
        found.extend(self.progress.as_ref().and_then(|_| credentials::from_login(image)));
        found
    }
}

/// An image at one place. Its methods block.
pub(crate) struct Image<'a> {
    session: &'a Session<'a>,
    /// By digest, under the name that was asked for.
    pub(crate) pinned: Reference,
    manifest: Manifest,
}

impl Image<'_> {
    /// Steps from an index to this platform's image.
    pub(crate) fn for_platform(self) -> Result<Self, Fault> {
        Ok(Self { manifest: Handle::current().block_on(self.manifest.for_platform(self.session))?, ..self })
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
        let layers: Vec<&Descriptor> = self.manifest.layers().iter().filter(|layer| !skip(&layer.digest)).collect();
        let total: u64 = layers.iter().fold(0, |total, layer| total.saturating_add(layer.size));
        let Inner { limits: Limits { max_unpacked_bytes: limit, .. }, progress, .. } = self.session.puller;
        if total > *limit {
            return Err(Fault::Limit {
                what: "the image's size".to_owned(),
                limit: *limit,
                flag: "max-unpacked-bytes",
            });
        }
        let (name, mut done) = (self.pinned.name(), 0);
        for layer in layers {
            let report = |bytes: u64| progress.iter().for_each(|progress| progress(&name, done + bytes, total));
            if !layer::read(self.session, layer, &report, |tar| tree.apply(tar, keep))? {
                irrelevant(&layer.digest);
            }
            done += layer.size;
        }
        Ok(())
    }

    fn bundle(self) -> Result<PulledBundle, Fault> {
        let limits = self.session.puller.limits;
        let charge = |total: &mut u64, size: u64| {
            *total = total.saturating_add(size);
            let (what, limit) = ("the size of the bundle's files", limits.max_bundle_bytes);
            let refusal = || Fault::Limit { what: what.to_owned(), limit, flag: "max-bundle-bytes" };
            (*total <= limit).then_some(()).ok_or_else(refusal)
        };
        let (mut read, mut kept): (u64, u64) = (0, 0);
        let mut keep = |_: &Path, size: u64, content: &mut dyn Read| {
            charge(&mut read, size)?;
            let mut bytes: Vec<u8> = Vec::with_capacity(size as usize);
            content.read_to_end(&mut bytes).map_err(Fault::Archive)?;
            Ok(Bytes::from(bytes))
        };
        let mut tree: Tree<Bytes> = Tree::new(vec!["manifests".into(), "metadata".into()], limits);
        let image = self.for_platform()?;
        image.unpack(&mut tree, &mut keep, |_| false, |_| ())?;
        // Counted again, because each link to a file becomes a copy of it.
        let mut files: Vec<(String, Bytes)> = Vec::new();
        for path in tree.paths() {
            let content = tree.file(path)?;
            charge(&mut kept, content.len() as u64)?;
            files.push((path.to_string_lossy().into_owned(), content.clone()));
        }
        drop(tree);
        let files: BTreeMap<String, Vec<u8>> = files.into_iter().map(|(path, bytes)| (path, bytes.into())).collect();
        Ok(PulledBundle { reference: image.pinned.to_string(), files })
    }
}
