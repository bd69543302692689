//! Rewrites a CRD's objects at its storage version, so that the older versions can be dropped.
//!
//! Nothing is written until a dry run has shown that no object loses a value. Every write has a `resourceVersion`,
//! so no concurrent edit is undone, and `status.storedVersions` is trimmed last: an interrupted run is simply repeated.

use std::collections::BTreeMap;
use std::pin::pin;

use futures::TryStreamExt;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::cluster::{self, Cluster, Kind, Selection};
use crate::object::{self, ObjectKey};
use crate::preflight::crd::{Crd, Path, Waivers, hidden_by, lost_values, name_of};
use crate::text;

/// Objects written at once.
const PARALLEL: usize = 8;
/// How often a write is tried that conflicts although nothing that matters has changed.
const ATTEMPTS: usize = 4;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no CRD named {0}; give its full name, as `kubectl get crds` shows it")]
    NoCrd(String),
    #[error("CRD {0} serves no version, so its objects cannot be rewritten; serve its storage version")]
    Unserved(String),
    #[error(
        "nothing was rewritten, because values would be lost at version {storage}: {losses}. \
         Move them, or give them up with `ratline migrate {crd} --waive PATH`"
    )]
    Loss { crd: String, storage: String, losses: String },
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
pub async fn migrate(
    cluster: &Cluster,
    writer: &Cluster,
    name: &str,
    waived_paths: &[&str],
) -> Result<Migrated, Error> {
    let live: Value = cluster.get(&ObjectKey::crd(name)).await?.ok_or_else(|| Error::NoCrd(name.to_owned()))?;
    let crd = Crd(&live);
    let storage = crd.storage().unwrap_or_default();
    let dropped: Vec<String> = crd.stored().into_iter().filter(|&v| v != storage).map(str::to_owned).collect();
    if dropped.is_empty() {
        return Ok(Migrated { storage: storage.to_owned(), dropped, objects: 0 });
    }
    let readable = crd.readable().ok_or_else(|| Error::Unserved(name.to_owned()))?;
    let migration = Migration { cluster, writer, crd, storage, kind: Kind::defined_by(&live, readable) };

    let waivers = Waivers::new(waived_paths);
    let mut losses: BTreeMap<Path, String> = BTreeMap::new();
    for version in &dropped {
        losses.extend(migration.losses(version).await?.into_iter().filter(|(path, _)| !waivers.covers(path)));
    }
    if !losses.is_empty() {
        let line = |(path, of): (&Path, &String)| text::shorten(&text::printable(&format!("{path} of {of}")), 600);
        let losses = text::list(losses.iter().map(line), "; ", 10);
        return Err(Error::Loss { crd: name.to_owned(), storage: storage.to_owned(), losses });
    }
    let objects = migration.rewrite().await?;
    migration.trim().await?;
    Ok(Migrated { storage: storage.to_owned(), dropped, objects })
}

struct Migration<'a> {
    cluster: &'a Cluster,
    writer: &'a Cluster,
    crd: Crd<'a>,
    storage: &'a str,
    /// The objects' kind at the version that they are rewritten through.
    kind: Kind,
}

impl Migration<'_> {
    /// What objects stored at `version` would lose, each path with the first object that holds it.
    ///
    /// A dry run takes an object through conversion and pruning to the storage version and back, webhook or not.
    async fn losses(&self, version: &str) -> Result<BTreeMap<Path, String>, cluster::Error> {
        if !self.crd.served().contains(version) {
            return self.unseen_losses(version).await;
        }
        let (kind, dry) = (Kind::defined_by(self.crd.0, version), self.writer.dry_run());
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

    async fn rewrite(&self) -> Result<usize, cluster::Error> {
        let api_version: &str = &Kind::defined_by(self.crd.0, self.storage).api_version();
        let writes =
            self.cluster.list::<Value>(&self.kind, Selection::default()).map_ok(|mut object: Value| async move {
                // Server-side apply fails on an object whose managers name a version that the CRD has dropped.
                let managers = object.pointer_mut("/metadata/managedFields").and_then(Value::as_array_mut);
                managers.into_iter().flatten().for_each(|manager| object::set(manager, &["apiVersion"], api_version));
                self.replace(self.writer, &object).await
            });
        writes.try_buffer_unordered(PARALLEL).try_fold(0, |count: usize, _| async move { Ok(count + 1) }).await
    }

    /// `None` if someone else has deleted or written the object since it was read, which migrates it just as well.
    async fn replace(&self, writer: &Cluster, object: &Value) -> Result<Option<Value>, cluster::Error> {
        let mut attempt: usize = 1;
        loop {
            let error = match writer.replace(object).await {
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
            match self.writer.replace_status::<IgnoredAny>(&now).await {
                Err(error) if error.is_conflict() => {}
                outcome => return Ok(outcome.map(drop)?),
            }
        }
        Err(Error::Changed(self.crd.name().to_owned()))
    }
}
