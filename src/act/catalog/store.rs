//! The catalogs in the cache folder, which belongs to one process.
//!
//! ```text
//! catalogs/NAME/DIGEST   a catalog, whole, or absent
//! unpacking/             pulls under way; emptied at the start
//! base-layers/           an empty file for each layer known to hold nothing of a catalog
//! ```

use std::fs::{self, DirEntry, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::contents::Contents;
use super::spool::Spool;
use super::{Catalog, Error};
use crate::image::{self, Digest, Fault, Image, Puller, Tree};
use crate::object;

pub(super) const LABEL: &str = "operators.operatorframework.io.index.configs.v1";
/// Most catalog images bring a new such layer, opm's own cache, with each build.
const BASE_LAYERS_KEPT: usize = 512;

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

    /// Pulls a catalog, which is gone when it is dropped unless it is [`put`](Self::put).
    pub(crate) async fn pull(&self, puller: &Puller, reference: &str) -> Result<Catalog, Error> {
        pull(puller, reference, self.root.join("unpacking"), Some(self.root.join("base-layers"))).await
    }

    pub(crate) fn put(&self, name: &str, digest: &Digest, catalog: &mut Catalog) -> Result<(), Error> {
        let Some(temporary) = catalog.contents.temporary.take() else { return Ok(()) };
        fs::create_dir_all(self.folder(name)).map_err(Fault::Disk)?;
        Ok(temporary.persist(self.path(name, digest)).map_err(|failed| Fault::Disk(failed.error))?)
    }

    /// Removes a catalog's contents, but for one. Whoever still reads them can finish.
    pub(crate) fn collect(&self, name: &str, keep: Option<&Digest>) {
        let swept = match keep {
            Some(digest) => sweep(&self.folder(name), |file| file == digest.hex()),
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

/// Streams an image's catalog into a file in `folder`.
pub(super) async fn pull(
    puller: &Puller,
    reference: &str,
    folder: PathBuf,
    base_layers: Option<PathBuf>,
) -> Result<Catalog, Error> {
    let limits = puller.limits();
    let unpack = move |image: Image<'_>| {
        let image = image.for_platform()?;
        let Some(label) = image.label(LABEL)?.filter(|label| !label.is_empty()) else {
            return Ok(Err(Error::Unlabelled(image.pinned.to_string())));
        };
        let root: PathBuf = image::normalize(Path::new(&label)).ok_or_else(|| Fault::Escape(label.clone().into()))?;
        let marker = |layer: &Digest| Some(base_layers.as_ref()?.join(object::digest(format!("{layer} {label}"))));
        let mut spool = Spool::new(&folder, limits)?;
        let mut tree = Tree::new(vec![root], limits);
        image.unpack(
            &mut tree,
            &mut |path, _, content| spool.add(path, content),
            |layer| marker(layer).is_some_and(|marker| renew(&marker)),
            // A marker that cannot be written costs only a download.
            |layer| _ = marker(layer).map(|marker| mark(&marker)),
        )?;
        if tree.paths().next().is_none() {
            return Ok(Err(Error::NoFiles { reference: image.pinned.to_string(), folder: label }));
        }
        Ok(spool.finish(tree.paths().map(|path| (path, tree.file(path).copied())).collect()))
    };
    puller.open(reference, unpack).await?
}

/// Whether the marker exists. If so, it is now the newest.
fn renew(marker: &Path) -> bool {
    File::open(marker).inspect(|file| _ = file.set_modified(SystemTime::now())).is_ok()
}

fn mark(marker: &Path) -> io::Result<()> {
    let folder = marker.parent().unwrap_or(marker);
    fs::create_dir_all(folder)?;
    File::create(marker)?;
    let mut markers: Vec<DirEntry> = fs::read_dir(folder)?.collect::<io::Result<_>>()?;
    markers.sort_by_cached_key(|marker| marker.metadata().and_then(|found| found.modified()).ok());
    markers.iter().rev().skip(BASE_LAYERS_KEPT).try_for_each(|old| fs::remove_file(old.path()))
}

/// Removes each entry of a folder, if there is one, whose name is not to be kept.
fn sweep(folder: &Path, keep: impl Fn(&str) -> bool) -> io::Result<()> {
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
