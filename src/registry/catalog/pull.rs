//! Streams a catalog out of its image, skipping the layers that are known to hold none of it.

use std::fs::{self, DirEntry, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use super::contents::Contents;
use super::error::{Error, LABEL};
use super::reuse::Previous;
use super::spool::Spool;
use crate::decide::base::limits::Limits;
use crate::decide::base::object;
use crate::registry::image::{self, Digest, Fault, Image, Puller, Tree, Wanted};

/// How many layers to remember as holding no catalog. Most catalog images bring a new one, opm's cache, with each build.
const BASE_LAYERS_KEPT: usize = 512;

/// Streams an image's catalog into a file in `folder`.
pub(super) async fn pull(
    puller: &Puller,
    wanted: Wanted,
    folder: PathBuf,
    base_layers: Option<PathBuf>,
    previous: Option<Arc<Previous>>,
) -> Result<Contents, Error> {
    let limits = puller.limits();
    puller.open(wanted, move |image| unpack(&image, limits, &folder, base_layers.as_deref(), previous.clone())).await?
}

/// Blocks. The outer error is a fault of the pull, which a mirror may not have; the inner one is the catalog's own.
pub(super) fn unpack(
    image: &Image<'_>,
    limits: Limits,
    folder: &Path,
    base_layers: Option<&Path>,
    previous: Option<Arc<Previous>>,
) -> Result<Result<Contents, Error>, Fault> {
    let Some(label) = image.label(LABEL)?.filter(|label| !label.is_empty()) else {
        return Ok(Err(Error::Unlabelled(image.pinned.to_string())));
    };
    let root: PathBuf = image::normalize(Path::new(&label)).ok_or_else(|| Fault::Escape(label.clone().into()))?;
    let marker = |layer: &Digest| Some(base_layers?.join(object::digest(format!("{layer} {label}"))));
    let mut spool = Spool::new(folder, limits, previous)?;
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
    spool.needed_login = image.needed_login();
    Ok(spool.finish(tree.paths().map(|path| (path, tree.file(path).copied())).collect()))
}

/// Whether the marker exists. If so, it is now the newest.
pub(super) fn renew(marker: &Path) -> bool {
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
