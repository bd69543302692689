//! Where commands keep the catalog images that they pull, and what they do when they cannot.

use std::ffi::OsString;
use std::path::PathBuf;

use super::output;
use crate::registry::catalog::{self, Cache, CacheEntry, Catalog};
use crate::registry::image::{Fault, Puller};

#[derive(clap::Args)]
#[command(next_help_heading = "Catalog cache")]
pub struct CacheArgs {
    /// Keep pulled catalogs under this folder [default: $XDG_CACHE_HOME/ratline, or ~/.cache/ratline]
    #[arg(long, value_name = "DIR", env = "RATLINE_CATALOG_CACHE_DIR")]
    catalog_cache_dir: Option<OsString>,
    /// Most bytes of catalogs to keep; 0 turns the cache off
    #[arg(long, value_name = "BYTES", env = "RATLINE_CATALOG_CACHE_BYTES", default_value_t = 2 << 30)]
    catalog_cache_bytes: u64,
}

impl CacheArgs {
    /// The catalog in an image, with its place in the cache if one is in use.
    pub async fn pull(&self, puller: &Puller, image: &str) -> Result<(Catalog, Option<CacheEntry>), catalog::Error> {
        if let Some(cache) = self.open() {
            match cache.catalog(puller, image).await {
                // The disk for temporary files may have the room that the cache's lacks.
                Err(error) if lies_in_disk(&error) => output::note("warning", &format!("{error}; going without it")),
                outcome => return outcome.map(|(catalog, entry)| (catalog, Some(entry))),
            }
        }
        Ok((Catalog::from_image(puller, image).await?, None))
    }

    /// Only a folder that was asked for is worth a warning. Many containers have no home to write to.
    fn open(&self) -> Option<Cache> {
        if self.catalog_cache_bytes == 0 {
            return None;
        }
        let Some(named) = self.catalog_cache_dir.as_ref().filter(|dir| !dir.is_empty()) else {
            return Cache::open(&users_cache()?.join("ratline"), self.catalog_cache_bytes).ok();
        };
        let warn =
            |error: &_| output::note("warning", &format!("cannot keep catalogs in {}: {error}", named.display()));
        Cache::open(named.as_ref(), self.catalog_cache_bytes).inspect_err(warn).ok()
    }
}

fn lies_in_disk(error: &catalog::Error) -> bool {
    match error {
        catalog::Error::Image(error) => error.lies_in_disk(),
        other => matches!(other, catalog::Error::Unpack(Fault::Disk(_))),
    }
}

/// By the XDG Base Directory rules, which ignore a relative path. A home that does not exist is not made.
fn users_cache() -> Option<PathBuf> {
    let named = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    named.or_else(|| Some(std::env::home_dir().filter(|home| home.is_dir())?.join(".cache")))
}
