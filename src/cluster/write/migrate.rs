//! Rewrites a CRD's objects at its storage version, so that the older versions can be dropped.
//!
//! Nothing is written until a dry run has shown that no object loses a value. Every write has a `resourceVersion`,
//! so no concurrent edit is undone, and `status.storedVersions` is trimmed last: an interrupted run is simply repeated.

use std::collections::BTreeMap;
use std::future::ready;
use std::pin::pin;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::requests::Writer;
use crate::cluster::index::SlimObject;
use crate::cluster::{self, Cluster, Kind, Selection};
use crate::decide::base::object::{self, ObjectKey};
use crate::decide::base::text;
use crate::decide::check::crd::{Crd, Finding, Path, Staleness, Waivers, hidden_by, lost_values, name_of};

/// Objects written at once.
const PARALLEL: usize = 8;
/// How often a write is tried that conflicts although nothing that matters has changed.
const ATTEMPTS: usize = 4;
/// How long, in seconds, the API server may take to announce a new storage version.
const MOVE_SECONDS: usize = 60;
/// The time that Kubernetes itself allows every API server of a cluster to see a changed CRD.
const SPREAD: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error("CRD {0} was deleted meanwhile")]
    NoCrd(String),
    #[error("CRD {0} serves no version, so its objects cannot be rewritten; serve its storage version")]
    Unserved(String),
    #[error(
        "nothing was rewritten, because values would be lost at version {storage}: {losses}. \
         Move them, or give them up with `ratline migrate {crd} --waive PATH`"
    )]
    Loss { crd: String, storage: String, losses: String },
    #[error(
        "the API server did not begin to store CRD {0} at its new version, so nothing was rewritten; run this again"
    )]
    Unmoved(String),
    #[error("CRD {0} changed while its objects were rewritten, so status.storedVersions stays; migrate it again")]
    Changed(String),
    #[error(transparent)]
    Cluster(#[from] cluster::Error),
}

#[derive(Debug, serde::Serialize)]
pub struct Migrated {
    /// The version that every object is now stored at.
    pub storage: String,
    /// The versions that left `status.storedVersions`. If none did, nothing was written.
    pub dropped: Vec<String>,
    pub objects: usize,
}

/// Reads through `cluster` and writes through `writer`, which may impersonate an account or run dry.
pub(super) async fn migrate(
    cluster: &Cluster,
    writer: &Cluster,
    name: &str,
    waived_paths: &[&str],
) -> Result<Migrated, Error> {
    let live: Value = cluster.get(&ObjectKey::crd(name)).await?.ok_or_else(|| Error::NoCrd(name.to_owned()))?;
    let crd = Crd(&live);
    let storage = crd.storage().unwrap_or_default().to_owned();
    let dropped: Vec<String> = crd.stored().into_iter().filter(|&v| v != storage).map(str::to_owned).collect();
    if dropped.is_empty() {
        return Ok(Migrated { storage, dropped, objects: 0 });
    }
    let migration = Migration::new(cluster, writer, &live)?;
    let api_version = Kind::defined_by(&live, &storage).api_version();
    let renamed = |mut object: Value| {
        // Server-side apply fails on an object whose managers name a version that the CRD has dropped.
        let managers = object.pointer_mut("/metadata/managedFields").and_then(Value::as_array_mut);
        managers.into_iter().flatten().for_each(|manager| object::set(manager, &["apiVersion"], &*api_version));
        Some(object)
    };
    let mut objects = 0;
    let run = async {
        migration.check(&Waivers::new(waived_paths)).await?;
        objects = migration.rewrite(&renamed).await?;
        migration.trim().await
    };
    match run.await {
        // A hop and the command line may migrate at once, and the hop then drops the old versions.
        Err(error) if stored_versions(cluster, &ObjectKey::crd(name)).await? != json!([storage]) => Err(error),
        _ => Ok(Migrated { storage, dropped, objects }),
    }
}

async fn stored_versions(cluster: &Cluster, crd: &ObjectKey) -> Result<Value, cluster::Error> {
    Ok(cluster.get::<SlimObject>(crd).await?.map(|it| it.status["storedVersions"].clone()).unwrap_or_default())
}

/// Waits before a migration, since the storage version may have moved a moment ago.
pub(super) async fn let_storage_settle(
    cluster: &Cluster,
    writer: &Cluster,
    crd: &ObjectKey,
) -> Result<(), cluster::Error> {
    if !writer.transport.dry_run && object::items(&stored_versions(cluster, crd).await?, "").len() > 1 {
        tokio::time::sleep(SPREAD).await;
    }
    Ok(())
}

/// Writes once more, unchanged, the objects that would be stale once `new` replaces `live`; see [`Staleness`]. Returns
/// the refusals if that fails, or would lose a value of an object that is stored at an older version.
pub(super) async fn refresh(
    cluster: &Cluster,
    writer: &Cluster,
    live: &Value,
    new: &Value,
    waived: &[&str],
) -> Vec<Finding> {
    let Some(staleness) = Staleness::of(live, new) else { return Vec::new() };
    let waivers = Waivers::new(waived);
    let rewrite = async {
        let migration = Migration::new(cluster, writer, live)?;
        let refreshed = |object: Value| staleness.refresh(object);
        let objects = cluster.list::<Value>(&migration.kind, Selection::default());
        if pin!(objects.try_filter_map(|object| ready(Ok(refreshed(object))))).try_next().await?.is_some() {
            migration.check(&waivers).await?;
            migration.rewrite(&refreshed).await?;
        }
        Ok::<(), Error>(())
    };
    let Err(error) = rewrite.await else { return Vec::new() };
    staleness.findings(&error.to_string()).into_iter().filter(|finding| !waivers.covers(&finding.path)).collect()
}

/// Sends the patch that moves a CRD's storage version, and waits until the API server has seen it.
pub(super) async fn move_storage(cluster: &Cluster, key: &ObjectKey, kind: &Kind, patch: &Value) -> Result<(), Error> {
    let old_hash = cluster.storage_hash(kind).await?;
    Writer::new(cluster).patch::<IgnoredAny>(key, patch).await?;
    let mut waits = 0..MOVE_SECONDS;
    while old_hash.is_some() && cluster.storage_hash(kind).await? == old_hash {
        waits.next().ok_or_else(|| Error::Unmoved(key.name.clone()))?;
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    Ok(())
}

struct Migration<'a> {
    cluster: &'a Cluster,
    writer: &'a Cluster,
    crd: Crd<'a>,
    storage: &'a str,
    /// The objects' kind at the version that they are rewritten through.
    kind: Kind,
}

impl<'a> Migration<'a> {
    fn new(cluster: &'a Cluster, writer: &'a Cluster, live: &'a Value) -> Result<Self, Error> {
        let crd = Crd(live);
        let readable = crd.readable().ok_or_else(|| Error::Unserved(crd.name().to_owned()))?;
        Ok(Self {
            cluster,
            writer,
            crd,
            storage: crd.storage().unwrap_or_default(),
            kind: Kind::defined_by(live, readable),
        })
    }

    /// Fails if an object at an older version would lose a value that is not waived.
    async fn check(&self, waivers: &Waivers) -> Result<(), Error> {
        let mut losses: BTreeMap<Path, String> = BTreeMap::new();
        for version in self.crd.stored() {
            if version != self.storage {
                losses.extend(self.losses(version).await?.into_iter().filter(|(path, _)| !waivers.covers(path)));
            }
        }
        if losses.is_empty() {
            return Ok(());
        }
        let line = |(path, of): (&Path, &String)| text::shorten(&text::printable(&format!("{path} of {of}")), 600);
        let losses = text::list(losses.iter().map(line), "; ", 10);
        Err(Error::Loss { crd: self.crd.name().to_owned(), storage: self.storage.to_owned(), losses })
    }

    /// What objects stored at `version` would lose, each path with the first object that holds it.
    ///
    /// A dry run takes an object through conversion and pruning to the storage version and back, webhook or not.
    async fn losses(&self, version: &str) -> Result<BTreeMap<Path, String>, cluster::Error> {
        if !self.crd.served().contains(version) {
            return self.unseen_losses(version).await;
        }
        let kind = Kind::defined_by(self.crd.0, version);
        let dry = self.writer.dry_run();
        let dry: &Cluster = &dry;
        let trials = self.cluster.list::<Value>(&kind, Selection::default()).map_ok(|before: Value| async move {
            let after = self.replace(dry, &before).await?;
            Ok((name_of(&before), after.map(|after| lost_values(self.crd, &before, &after)).unwrap_or_default()))
        });
        let mut trials = pin!(trials.try_buffered(PARALLEL));
        let mut losses: BTreeMap<Path, String> = BTreeMap::new();
        while let Some((object, paths)) = trials.try_next().await? {
            for path in paths {
                losses.entry(path).or_insert_with(|| object.clone());
            }
        }
        Ok(losses)
    }

    /// A version that is not served cannot be read, so only its schema can vouch for it, or its webhook.
    async fn unseen_losses(&self, version: &str) -> Result<BTreeMap<Path, String>, cluster::Error> {
        let selection = Selection { metadata_only: true, ..Selection::default() };
        if self.crd.converts()
            || pin!(self.cluster.list::<IgnoredAny>(&self.kind, selection)).try_next().await?.is_none()
        {
            return Ok(BTreeMap::new());
        }
        let holder = format!("any object stored at {version}, which must be served to tell");
        Ok(hidden_by(self.crd, version, self.storage).into_iter().map(|path| (path, holder.clone())).collect())
    }

    /// Writes each object for which `edit` gives a value, and counts them.
    async fn rewrite(&self, edit: &(impl Fn(Value) -> Option<Value> + Sync)) -> Result<usize, cluster::Error> {
        let writes = self.cluster.list::<Value>(&self.kind, Selection::default()).map_ok(|listed: Value| async move {
            let key = ObjectKey::of(&listed);
            let mut next = edit(listed);
            let mut count = 0;
            // Someone else's write stores the object anew, but may leave the old managers in it.
            for _ in 0..ATTEMPTS {
                let Some(object) = next.take() else { break };
                count = 1;
                if self.replace(self.writer, &object).await?.is_none() {
                    next = self.cluster.get_at(&self.kind, &key).await?.and_then(edit);
                }
            }
            Ok(count)
        });
        let mut writes = pin!(writes.try_buffer_unordered(PARALLEL));
        let mut count = 0;
        let mut invalid = None;
        while let Some(written) = writes.next().await {
            match written {
                Ok(written) => count += written,
                // One object that takes no write is no reason to leave the others as they are.
                Err(error) if cluster::Error::code(&error) == Some(422) => invalid = invalid.or(Some(error)),
                Err(error) => return Err(error),
            }
        }
        invalid.map_or(Ok(count), Err)
    }

    /// `None` if someone else has deleted or written the object since it was read.
    async fn replace(&self, writer: &Cluster, object: &Value) -> Result<Option<Value>, cluster::Error> {
        let mut attempt: usize = 1;
        loop {
            let error = match Writer::new(writer).replace(object).await {
                Err(error) if matches!(error.code(), Some(404 | 409)) && attempt < ATTEMPTS => error,
                outcome => return outcome.map(Some),
            };
            let now = self.cluster.metadata(&ObjectKey::of(object)).await?.and_then(|m| m.resource_version);
            if now.as_deref() != Some(object::text(object, "/metadata/resourceVersion")) {
                return Ok(None);
            }
            tracing::debug!(%error, "the object is unchanged, so it is written again");
            attempt += 1;
        }
    }

    /// The generation is compared, not the storage version: that may have moved and come back.
    async fn trim(&self) -> Result<(), Error> {
        let same = |now: &Value| ["uid", "generation"].iter().all(|f| now["metadata"][f] == self.crd.0["metadata"][f]);
        for _ in 0..ATTEMPTS {
            let now: Option<Value> = self.cluster.get(&ObjectKey::crd(self.crd.name())).await?;
            let Some(mut now) = now.filter(same) else { break };
            object::set(&mut now, &["status", "storedVersions"], json!([self.storage]));
            match Writer::new(self.writer).replace_status::<IgnoredAny>(&now).await {
                Err(error) if error.is_conflict() => {}
                outcome => return Ok(outcome.map(drop)?),
            }
        }
        Err(Error::Changed(self.crd.name().to_owned()))
    }
}
