//! What the rest of ratline asks of a registry: to resolve a tag, to admit an image, and to pull it.

use std::convert::identity;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::admission::Admission;
use super::client::{Client, Wanted};
use super::credentials::Keyring;
use super::error::{Attempt, Error, Fault};
use super::manifest::Manifest;
use super::options::Options;
use super::pace::Pace;
use super::session::Session;
use super::unpack::{Image, Progress, PulledBundle, size_of_layers};
use crate::decide::base::limits::Limits;
use crate::decide::base::reference::{Digest, Reference};
use crate::decide::check::trust::Evidence;

#[derive(Clone)]
pub struct Puller(Arc<Inner>);

struct Inner {
    client: Client,
    progress: Option<Progress>,
    pace: Pace,
}

impl Puller {
    /// The controller's puller. Fails if a file that the options name is malformed.
    pub fn new(options: &Options, limits: Limits) -> Result<Self, Error> {
        options.check()?;
        Ok(Self(Arc::new(Inner { client: Client::new(options, limits, false), progress: None, pace: Pace::default() })))
    }

    /// A puller that uses the user's Docker and Podman logins, with their credential helpers. It reads nothing until
    /// the first pull.
    pub fn for_cli(options: &Options, limits: Limits, progress: Progress) -> Self {
        let client = Client::new(options, limits, true);
        Self(Arc::new(Inner { client, progress: Some(progress), pace: Pace::default() }))
    }

    /// Replaces the credentials, for this puller and its clones. Says whether they changed.
    pub fn set_credentials(&self, keyring: Keyring) -> bool {
        let mut current = self.0.client.keyring.write();
        std::mem::replace(&mut *current, keyring) != *current
    }

    pub(super) fn client(&self) -> &Client {
        &self.0.client
    }

    pub(crate) fn limits(&self) -> Limits {
        self.0.client.shared.limits
    }

    /// A number that changes when the policy does, or a key file that it names. A file that cannot be read changes it
    /// too, and the error is met when an image is judged.
    pub(crate) fn policy_stamp(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        if let Ok((path, policy)) = self.0.client.shared.options.policy() {
            policy.files().chain([path.as_path()]).for_each(|file| std::fs::read(file).ok().hash(&mut hasher));
        }
        hasher.finish()
    }

    /// The reference by digest, for one HEAD request. A tag that names an index gives the index's digest. Signatures
    /// are not checked until the image is admitted or pulled.
    pub async fn pin(&self, reference: &str) -> Result<String, Error> {
        let name = Wanted::named(reference)?.name;
        Ok(name.at(self.resolve(&name).await?).to_string())
    }

    /// As [`pin`](Self::pin), but it gives the digest alone. A reference by digest costs no request.
    pub(crate) async fn resolve(&self, name: &Reference) -> Result<Digest, Error> {
        if let Some(digest) = name.digest() {
            return Ok(digest.clone());
        }
        let resolve = |session: &Session, _: &Admission| {
            Handle::current().block_on(Manifest::resolve(session, &session.reference.target))
        };
        self.0.pace.run(&name.registry, self.try_each(Wanted { name: name.clone(), digest: None }, resolve)).await
    }

    /// A registry+v1 bundle, unpacked in memory.
    pub async fn bundle(&self, reference: &str) -> Result<PulledBundle, Error> {
        self.bundle_as(reference, identity).await
    }

    /// What `convert` makes of a bundle. It runs as a part of the pull, so that unpacked bundles never wait in memory.
    pub async fn bundle_as<T: Send + 'static>(
        &self,
        reference: &str,
        convert: fn(PulledBundle) -> T,
    ) -> Result<T, Error> {
        let wanted = Wanted::named(reference)?;
        let puller = self.clone();
        let unpack = move |image: Image<'_>| {
            let _turn = puller.0.pace.turn_to_unpack(size_of_layers(&image.manifest.layers));
            image.bundle().map(convert)
        };
        self.0.pace.run(&wanted.name.registry.clone(), self.open(wanted, unpack)).await
    }

    /// Whether the policy, as it is now, admits an image on this evidence. It asks no registry.
    pub(crate) fn judge(&self, evidence: &Evidence) -> Result<(), Error> {
        Admission::new(&self.0.client.shared.options, &evidence.name)?.judge(evidence).map_err(|fault| Error::Pull {
            reference: evidence.name.to_string(),
            attempts: vec![Attempt { mirror: None, fault }],
        })
    }

    /// Evidence on which the policy admits an image: `known` if that is enough, or else what a registry has now.
    pub(crate) async fn admit(&self, known: Evidence) -> Result<Evidence, Error> {
        if self.judge(&known).is_ok() {
            return Ok(known);
        }
        let wanted = Wanted { name: known.name, digest: Some(known.digest) };
        let admit = {
            let wanted = wanted.clone();
            move |session: &Session, admission: &Admission| Ok(admitted(session, admission, &wanted)?.1)
        };
        self.try_each(wanted, admit).await
    }

    /// Runs `work`, which may block, on this platform's image as each of its mirrors has it, until one serves.
    pub(crate) async fn open<T: Send + 'static>(
        &self,
        wanted: Wanted,
        mut work: impl FnMut(Image<'_>) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Error> {
        let puller = self.clone();
        self.try_each(wanted.clone(), move |session, admission| {
            let (manifest, Evidence { name, digest, .. }) = admitted(session, admission, &wanted)?;
            work(Image { session, pinned: name.at(digest), manifest, progress: puller.0.progress.as_ref() })
        })
        .await
    }

    async fn try_each<T: Send + 'static>(
        &self,
        wanted: Wanted,
        mut work: impl FnMut(&Session, &Admission) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Error> {
        let puller = self.clone();
        let abandoned = CancellationToken::new();
        let _abandon_on_drop = abandoned.clone().drop_guard();
        blocking(move || {
            let client = &puller.0.client;
            let admission = Admission::new(&client.shared.options, &wanted.name)?;
            let mut search = client.search(&wanted, &abandoned)?;
            loop {
                let session = search.next()?;
                match work(&session, &admission) {
                    Ok(value) => return Ok(value),
                    Err(fault) => search.failed(&session, fault),
                }
            }
        })
        .await
    }
}

/// This platform's manifest, once the policy has admitted it. Blocks.
fn admitted(session: &Session, admission: &Admission, wanted: &Wanted) -> Result<(Manifest, Evidence), Fault> {
    Handle::current().block_on(async {
        let top = Manifest::fetch(session, &wanted.target()).await?;
        let digest = top.digest.clone();
        let (manifest, signable) = top.for_platform(session).await?;
        Ok((manifest, admission.admit(session, &digest, &signable).await?))
    })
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
