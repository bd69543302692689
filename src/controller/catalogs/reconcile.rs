//! One ClusterCatalog's content and status.
//!
//! The leader resolves the spec's image and writes the status. Any other replica, and a leader that cannot have that
//! image, serves the digest in the status. Content is stored, then served, then named in the status, and only then
//! is the old removed, so a kill at any point leaves what the status names in the cache.
//!
//! Content is served only while the policy admits it, whether it was just pulled, found in the cache or already loaded.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::status::{self, Content, Failure, Finding};
use super::view::Catalogs;
use crate::cluster::index::version;
use crate::cluster::write::Own;
use crate::cluster::{self};
use crate::controller::dispatcher::Reconciled;
use crate::controller::inbox::Inbox;
use crate::controller::{Shared, backoff};
use crate::decide::api::{AvailabilityMode, ClusterCatalog};
use crate::decide::base::object::ObjectKey;
use crate::decide::base::text;
use crate::decide::check::trust::Evidence;
use crate::registry::catalog::http::Served;
use crate::registry::catalog::{self, Catalog, Store};
use crate::registry::image::{self, Digest, Reference, Wanted};

/// catalogd's own, so that either controller can delete a catalog that the other left.
const FINALIZER: &str = "olm.operatorframework.io/delete-server-cache";
/// An annotation: the reference by which the content in the status was admitted, as `NAME[:TAG]@DIGEST`. The status has
/// no tag, and a policy can say more of a tag than of a digest.
const RESOLVED_FROM: &str = "ratline/resolved-from";
const LONGEST_POLL_MINUTES: i64 = 10 * 365 * 24 * 60;

/// What every catalog's task works with.
#[derive(Clone)]
pub(super) struct Context {
    pub shared: Shared,
    pub catalogs: Catalogs,
    pub store: Store,
    /// What `/catalogs/NAME` follows in a URL.
    pub url: String,
}

pub(super) struct CatalogTask {
    context: Context,
    name: String,
    inbox: Arc<Inbox<ClusterCatalog>>,
    /// How often the pull secrets had changed at the last reconcile.
    credentials: u64,
    /// The newest of what the watch and our own writes have shown.
    object: ClusterCatalog,
    loaded: Option<Loaded>,
    /// The last try, if nothing has happened since that calls for another at once.
    tried: Option<Try>,
    /// An image whose content is at fault, which is not worth downloading again.
    rejected: Option<(Reference, Arc<catalog::Error>)>,
}

struct Loaded {
    reference: Reference,
    evidence: Evidence,
    unpacked: Timestamp,
    catalog: Arc<Catalog>,
}

struct Try {
    goal: Goal,
    /// With the time of the first failure in a row.
    failure: Option<(Failure, Instant)>,
    again: Option<Instant>,
}

#[derive(PartialEq)]
enum Goal {
    /// Whatever the spec of this generation resolves to.
    Spec(Option<i64>),
    Status(Option<Reference>),
}

impl CatalogTask {
    /// Serves what the cache holds of the digest in the status.
    pub(super) async fn open(context: Context, object: ClusterCatalog, inbox: Arc<Inbox<ClusterCatalog>>) -> Self {
        let name = object.name_any();
        let mut this = Self { context, name, inbox, credentials: 0, object, loaded: None, tried: None, rejected: None };
        if let Some(reference) = status::resolved(&this.object)
            && let Some(evidence) = this.known(&reference)
            && this.context.shared.puller.judge(&evidence).is_ok()
            && let Some(catalog) = this.cached(&evidence.digest).await
        {
            this.serve(evidence, catalog);
        }
        this
    }

    pub(super) async fn run(&mut self, catalog: &mut ClusterCatalog) -> Reconciled {
        let credentials = self.context.catalogs.nudges().borrow().credentials;
        if std::mem::replace(&mut self.credentials, credentials) != credentials {
            self.tried.take_if(|tried| tried.failure.is_some());
        }
        self.object.clone_from(catalog);
        let leading = *self.context.shared.leader.borrow();
        let unwritten = self.reconcile(leading).await.err();
        catalog.clone_from(&self.object);
        if is_wanted(catalog) {
            self.context.shared.metrics.set_catalog_serving(&self.name, self.loaded.is_some());
        }
        // A try that is overdue was kept from running by the failed write, which has its own backoff.
        let again = if unwritten.is_none() { self.tried.as_ref().and_then(|tried| tried.again) } else { None };
        let again = again.map(|at| at.saturating_duration_since(Instant::now()));
        Reconciled { has_failed: self.failure().is_some(), again, unwritten }
    }

    async fn reconcile(&mut self, leading: bool) -> Result<(), cluster::Error> {
        self.catch_up();
        if !is_wanted(&self.object) {
            self.unload();
            self.tried = None;
            self.rejected = None;
            self.context.store.collect(&self.name, None);
            self.context.shared.metrics.forget_catalog(&self.name);
            if leading {
                let deleting = self.object.metadata.deletion_timestamp.is_some();
                self.write_status(if deleting { Finding::Deleting } else { Finding::Unavailable }).await?;
                self.set_finalizer(false).await?;
            }
            return Ok(());
        }
        if self
            .loaded
            .as_ref()
            .is_some_and(|held| !self.context.store.holds(&self.name, &held.evidence.digest, &held.catalog))
        {
            tracing::warn!(catalog = self.name, "the cached catalog is damaged, and will be pulled again");
            self.unload();
            self.tried = None;
        }
        self.apply_policy();
        if leading {
            self.set_finalizer(true).await?;
        }
        while self.is_due(leading) {
            if !self.fetch(leading).await {
                return Ok(());
            }
        }
        if leading {
            self.note_origin().await?;
            let url = format!("{}/catalogs/{}", self.context.url, self.name);
            let content = self.loaded.as_ref().map(|loaded| Content {
                reference: loaded.reference.clone(),
                unpacked: loaded.unpacked,
                malformed: loaded.catalog.malformed(),
                url,
            });
            self.write_status(Finding::Available(content, self.failure().cloned())).await?;
        }
        if let Some(loaded) = self.loaded.as_ref().filter(|loaded| self.is_in_status(loaded)) {
            self.context.store.collect(&self.name, Some(&loaded.evidence.digest));
        }
        Ok(())
    }

    /// Stops serving what the policy no longer admits. While the policy cannot be read, the last verdict stands, and
    /// no bundle is pulled.
    fn apply_policy(&mut self) {
        let verdict = self.loaded.as_ref().map(|loaded| self.context.shared.puller.judge(&loaded.evidence));
        if matches!(verdict, Some(Err(image::Error::Rejected { .. } | image::Error::Pull { .. }))) {
            self.unload();
            self.tried = None;
        }
    }

    fn goal(&self, leading: bool) -> Goal {
        if leading { Goal::Spec(self.object.metadata.generation) } else { Goal::Status(status::resolved(&self.object)) }
    }

    fn is_due(&self, leading: bool) -> bool {
        let due = |tried: &Try| tried.goal != self.goal(leading) || tried.again.is_some_and(|at| at <= Instant::now());
        self.tried.as_ref().is_none_or(due)
    }

    /// Tries for the goal. False if the object changed meanwhile so that the pull was dropped.
    async fn fetch(&mut self, leading: bool) -> bool {
        let goal = self.goal(leading);
        let before = self.object.clone();
        let inbox = self.inbox.clone();
        let supersedes = |new: &ClusterCatalog| {
            let retargeted = new.spec.source.image.reference != before.spec.source.image.reference;
            let moved_on = status::resolved(new) != status::resolved(&before);
            let is_other = new.metadata.uid != before.metadata.uid;
            version(&new.metadata) > version(&before.metadata)
                && (is_other || retargeted || moved_on || !is_wanted(new))
        };
        let outcome = tokio::select! {
            outcome = self.load_goal(leading) => outcome,
            () = inbox.until(supersedes) => return false,
        };
        self.context.catalogs.serve(&self.name, self.loaded.as_ref().map(Loaded::served));
        let now = Instant::now();
        let poll = if leading { poll_interval(&before) } else { None };
        self.tried = Some(match outcome {
            Ok(()) => Try { goal, failure: None, again: poll.map(|poll| now + poll) },
            Err(error) => {
                let earlier = self.tried.as_ref().filter(|tried| tried.goal == goal);
                let since = earlier.and_then(|tried| tried.failure.as_ref()).map_or(now, |(_, since)| *since);
                let (failure, retry_after) = describe(&error, &before);
                if self.failure().is_none_or(|last| last.message != failure.message) {
                    tracing::warn!(catalog = self.name, "{}", text::printable(&failure.message));
                }
                let wait = backoff::after(now - since) + retry_after.unwrap_or_default();
                Try { goal, again: (!failure.blocked).then_some(now + wait), failure: Some((failure, since)) }
            }
        });
        self.catch_up();
        is_wanted(&self.object)
    }

    async fn load_goal(&mut self, leading: bool) -> Result<(), Arc<catalog::Error>> {
        let mut in_status = status::resolved(&self.object);
        if !leading {
            return match in_status {
                Some(reference) => self.load_pinned(&reference).await,
                None => Ok(()),
            };
        }
        let outcome = match self.resolve().await {
            Ok((name, digest)) => {
                in_status.take_if(|old| *old == name.at(digest.clone()));
                let signatures = self.stored(&digest).map(|known| known.signatures).unwrap_or_default();
                self.load(Evidence { name, digest, signatures }).await
            }
            Err(error) => Err(Arc::new(error.into())),
        };
        // On failure, fall back to what the status names, unless this leader has already loaded something newer.
        let ahead = self.tried.as_ref().is_some_and(|tried| matches!(tried.goal, Goal::Spec(_)));
        if outcome.is_err()
            && (self.loaded.is_none() || !ahead)
            && let Some(reference) = in_status
        {
            // The status tells of the spec's failure, and of there being no content if this fails too.
            _ = self.load_pinned(&reference).await;
        }
        outcome
    }

    /// The spec's image and its digest: one request for a tag, and none for a digest.
    async fn resolve(&self) -> Result<(Reference, Digest), image::Error> {
        let name = image::parse(&self.object.spec.source.image.reference)?;
        let digest = self.context.shared.puller.resolve(&name).await;
        Ok((name, digest.inspect_err(|_| self.context.shared.metrics.pulled("catalog", false))?))
    }

    /// The evidence on which this digest was last admitted, from memory or the cache.
    fn stored(&self, digest: &Digest) -> Option<Evidence> {
        let loaded = self.loaded.as_ref().map(|loaded| &loaded.evidence).filter(|held| held.digest == *digest);
        loaded.cloned().or_else(|| self.context.store.evidence(&self.name, digest))
    }

    /// What to present to the policy for the image in the status, under the name by which it was found. Where nothing
    /// records that, it is the spec's tag if that is of the same repository. It is never tried under a second name.
    fn known(&self, pinned: &Reference) -> Option<Evidence> {
        let digest = pinned.digest()?;
        let stored = self.stored(digest);
        let annotated = self.object.annotations().get(RESOLVED_FROM);
        let annotated = annotated
            .and_then(|text| text.strip_suffix(&format!("@{digest}")))
            .and_then(|name| if name == pinned.name() { Some(pinned.clone()) } else { name.parse().ok() });
        let in_spec = image::parse(&self.object.spec.source.image.reference).ok().filter(|it| it.digest().is_none());
        let mut names = [annotated, stored.as_ref().map(|stored| stored.name.clone()), in_spec].into_iter().flatten();
        Some(Evidence {
            name: names.find(|name| name.name() == pinned.name()).unwrap_or_else(|| pinned.clone()),
            digest: digest.clone(),
            signatures: stored.map(|stored| stored.signatures).unwrap_or_default(),
        })
    }

    async fn load_pinned(&mut self, pinned: &Reference) -> Result<(), Arc<catalog::Error>> {
        match self.known(pinned) {
            Some(evidence) => self.load(evidence).await,
            None => Ok(()),
        }
    }

    async fn load(&mut self, known: Evidence) -> Result<(), Arc<catalog::Error>> {
        let reference = known.name.at(known.digest.clone());
        let digest = known.digest.clone();
        if let Some((_, error)) = self.rejected.as_ref().filter(|(rejected, _)| *rejected == reference) {
            return Err(error.clone());
        }
        let admitted = self.context.shared.puller.admit(known).await;
        let admitted = admitted.inspect_err(|_| self.context.shared.metrics.pulled("catalog", false));
        let evidence = admitted.map_err(|error| Arc::new(error.into()))?;
        let held = match &self.loaded {
            Some(loaded) if loaded.evidence.digest == digest => Some(loaded.catalog.clone()),
            _ => self.cached(&digest).await,
        };
        let catalog = match held {
            Some(catalog) => catalog,
            None => self.pull(&evidence.name, &digest).await.map_err(Arc::new).inspect_err(|error| {
                self.rejected = error.lies_in_content().then(|| (reference, error.clone()));
            })?,
        };
        self.context.store.keep_evidence(&self.name, &evidence);
        self.serve(evidence, catalog);
        Ok(())
    }

    async fn cached(&self, digest: &Digest) -> Option<Arc<Catalog>> {
        let store = self.context.store.clone();
        let name = self.name.clone();
        let digest = digest.clone();
        image::blocking(move || store.get(&name, &digest)).await.map(Arc::new)
    }

    async fn pull(&self, name: &Reference, digest: &Digest) -> Result<Arc<Catalog>, catalog::Error> {
        let (Context { shared, store, .. }, started): (&Context, Instant) = (&self.context, Instant::now());
        let wanted = Wanted { name: name.clone(), digest: Some(digest.clone()) };
        let previous = self.loaded.as_ref().map(|loaded| &*loaded.catalog);
        let pulled = store.pull(&shared.puller, wanted, previous).await;
        shared.metrics.pulled("catalog", pulled.is_ok());
        let mut catalog = pulled?;
        store.put(&self.name, digest, &mut catalog)?;
        tracing::info!(catalog = self.name, image = %name.at(digest.clone()), took = ?started.elapsed(), "unpacked");
        Ok(Arc::new(catalog))
    }

    fn serve(&mut self, evidence: Evidence, catalog: Arc<Catalog>) {
        let reference = evidence.name.at(evidence.digest.clone());
        let unpacked = status::unpacked(&self.object, &reference, Timestamp::now());
        let loaded = self.loaded.insert(Loaded { reference, evidence, unpacked, catalog });
        self.context.catalogs.serve(&self.name, Some(loaded.served()));
        self.context.shared.metrics.set_catalog(&self.name, unpacked, Timestamp::now());
    }

    fn unload(&mut self) {
        self.loaded = None;
        self.context.catalogs.serve(&self.name, None);
    }

    fn failure(&self) -> Option<&Failure> {
        self.tried.as_ref()?.failure.as_ref().map(|(failure, _)| failure)
    }

    fn is_in_status(&self, loaded: &Loaded) -> bool {
        status::resolved(&self.object).is_some_and(|resolved| resolved == loaded.reference)
    }

    fn catch_up(&mut self) {
        let latest = self.inbox.latest().filter(|latest| latest.metadata.uid == self.object.metadata.uid);
        if let Some(latest) = latest.filter(|latest| version(&latest.metadata) > version(&self.object.metadata)) {
            self.object.clone_from(&latest);
        }
    }

    async fn write_status(&mut self, finding: Finding) -> Result<(), cluster::Error> {
        let status = status::of(&self.object, finding, Timestamp::now());
        if self.object.status.as_ref() != Some(&status) {
            let object = ClusterCatalog { status: Some(status), ..self.object.clone() };
            self.object = Own::Catalog.on(&self.context.shared.cluster).replace_status(&json!(object)).await?;
        }
        Ok(())
    }

    /// Keeps [`RESOLVED_FROM`] true of what is loaded.
    async fn note_origin(&mut self) -> Result<(), cluster::Error> {
        let Some(Loaded { evidence: Evidence { name, digest, .. }, .. }) = &self.loaded else { return Ok(()) };
        let origin = if name.digest().is_some() { name.to_string() } else { format!("{name}@{digest}") };
        if self.object.annotations().get(RESOLVED_FROM) == Some(&origin) {
            return Ok(());
        }
        self.patch_metadata(json!({"annotations": {RESOLVED_FROM: origin}})).await
    }

    async fn set_finalizer(&mut self, wanted: bool) -> Result<(), cluster::Error> {
        if self.object.finalizers().iter().any(|held| held == FINALIZER) == wanted {
            return Ok(());
        }
        let others = self.object.finalizers().iter().map(String::as_str).filter(|held| *held != FINALIZER);
        let finalizers: Vec<&str> = others.chain(wanted.then_some(FINALIZER)).collect();
        self.patch_metadata(json!({"finalizers": finalizers})).await
    }

    async fn patch_metadata(&mut self, mut metadata: Value) -> Result<(), cluster::Error> {
        metadata["resourceVersion"] = json!(self.object.resource_version());
        let patch = json!({"metadata": metadata});
        let key = ObjectKey::of(&json!(self.object));
        if let Some(patched) = Own::Catalog.on(&self.context.shared.cluster).patch(&key, &patch).await? {
            self.object = patched;
        }
        Ok(())
    }
}

impl Loaded {
    fn served(&self) -> Served {
        Served { catalog: self.catalog.clone(), modified: self.unpacked.into() }
    }
}

fn is_wanted(object: &ClusterCatalog) -> bool {
    object.metadata.deletion_timestamp.is_none() && object.spec.availability_mode == AvailabilityMode::Available
}

/// With up to 1% of jitter, so that clusters set up together do not poll together for ever.
fn poll_interval(object: &ClusterCatalog) -> Option<Duration> {
    let minutes = object.spec.source.image.poll_interval_minutes?.clamp(1, LONGEST_POLL_MINUTES);
    Some(Duration::from_mins(minutes.unsigned_abs()).mul_f64(1.0 + fastrand::f64() / 100.0))
}

/// The failure in catalogd's terms, and how long the registry asked to be left alone.
fn describe(error: &catalog::Error, object: &ClusterCatalog) -> (Failure, Option<Duration>) {
    let by_digest = object.spec.source.image.reference.contains('@');
    let (stage, blocked, retry_after) = match error {
        catalog::Error::Image(error) => ("source catalog content", error.is_terminal(), error.retry_after()),
        catalog::Error::Unlabelled(_) => ("source catalog content", by_digest, None),
        _ => ("error storing fbc", false, None),
    };
    (Failure { message: format!("{stage}: {error}"), blocked }, retry_after)
}
