//! The catalogs in the cache folder, which belongs to one process.
//!
//! ```text
//! catalogs/NAME/DIGEST   a catalog, whole, or absent
//!   and DIGEST.signed    the signatures on which it was admitted, if it needed any
//! unpacking/             pulls under way; emptied at the start
//! base-layers/           an empty file for each layer known to hold nothing of a catalog
//! ```

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::contents::Contents;
use super::pull::pull;
use super::{Catalog, Error};
use crate::decide::check::trust::Evidence;
use crate::registry::image::{Digest, Fault, Puller, Wanted};

#[derive(Clone)]
pub(crate) struct Store {
    root: PathBuf,
}

impl Store {
    pub(crate) fn open(cache: &Path) -> io::Result<Self> {
        let store = Self { root: cache.to_owned() };
        sweep(&store.root.join("unpacking"), |_| false)?;
        Ok(store)
    }

    /// The stored catalog, if it is there and whole. Blocks.
    pub(crate) fn get(&self, name: &str, digest: &Digest) -> Option<Catalog> {
        let path = self.path(name, digest);
        let read = || Catalog::new(Contents::open(&path).map_err(Error::Cache)?);
        let damaged = |error: &Error| {
            tracing::warn!(catalog = name, %error, "the cached catalog is damaged, and will be pulled again");
            _ = fs::remove_file(&path);
        };
        path.exists().then(read)?.inspect_err(damaged).ok()
    }

    /// Whether the catalog's file is still in its place, and has not been written to.
    pub(crate) fn holds(&self, name: &str, digest: &Digest, catalog: &Catalog) -> bool {
        self.path(name, digest).exists() && catalog.is_intact()
    }

    /// Pulls a catalog, which is gone when it is dropped unless it is [`put`](Self::put). What it has in common
    /// with the `previous` one is not parsed again.
    pub(crate) async fn pull(
        &self,
        puller: &Puller,
        wanted: Wanted,
        previous: Option<&Catalog>,
    ) -> Result<Catalog, Error> {
        let previous = previous.and_then(Catalog::as_previous);
        let base_layers = Some(self.root.join("base-layers"));
        Catalog::new(pull(puller, wanted, self.root.join("unpacking"), base_layers, previous).await?)
    }

    pub(crate) fn put(&self, name: &str, digest: &Digest, catalog: &mut Catalog) -> Result<(), Error> {
        let Some(temporary) = catalog.contents.temporary.take() else { return Ok(()) };
        fs::create_dir_all(self.folder(name)).map_err(Fault::Disk)?;
        Ok(temporary.persist(self.path(name, digest)).map_err(|failed| Fault::Disk(failed.error))?)
    }

    /// The signatures on which a catalog was last admitted.
    pub(crate) fn evidence(&self, name: &str, digest: &Digest) -> Option<Evidence> {
        // Without them the policy has nothing to admit it on, and they are fetched again.
        let json = fs::read(self.path(name, digest).with_extension("signed")).ok()?;
        serde_json::from_slice(&json).ok().filter(|evidence: &Evidence| evidence.digest == *digest)
    }

    /// If this fails, the signatures are fetched again after a restart.
    pub(crate) fn keep_evidence(&self, name: &str, evidence: &Evidence) {
        if !evidence.signatures.is_empty() && self.evidence(name, &evidence.digest).as_ref() != Some(evidence) {
            let path = self.path(name, &evidence.digest).with_extension("signed");
            _ = serde_json::to_vec(evidence).map(|json| fs::write(path, json));
        }
    }

    /// Removes a catalog's contents, but for one. Whoever still reads them can finish.
    pub(crate) fn collect(&self, name: &str, keep: Option<&Digest>) {
        let swept = match keep {
            Some(digest) => sweep(&self.folder(name), |file| file.starts_with(digest.hex())),
            None => sweep(&self.root.join("catalogs"), |folder| folder != name),
        };
        swept.unwrap_or_else(|error| tracing::warn!(catalog = name, %error, "cannot remove old content"));
    }

    /// Removes the catalogs that were deleted while nobody watched.
    pub(crate) fn retain(&self, exists: impl Fn(&str) -> bool) {
        sweep(&self.root.join("catalogs"), exists)
            .unwrap_or_else(|error| tracing::warn!(%error, "cannot remove deleted catalogs"));
    }

    fn folder(&self, name: &str) -> PathBuf {
        self.root.join("catalogs").join(name)
    }

    fn path(&self, name: &str, digest: &Digest) -> PathBuf {
        self.folder(name).join(digest.hex())
    }
}

/// Removes each entry of a folder, if there is one, whose name is not to be kept.
pub(super) fn sweep(folder: &Path, keep: impl Fn(&str) -> bool) -> io::Result<()> {
    if !folder.exists() {
        return Ok(());
    }
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if !keep(&entry.file_name().to_string_lossy()) {
            let remove = if entry.file_type()?.is_dir() { fs::remove_dir_all } else { fs::remove_file };
            remove(entry.path())?;
        }
    }
    Ok(())
}
