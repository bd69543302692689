//! Reads what a `DIR|IMAGE` argument names, with a progress bar on a terminal.

use std::fs::File;
use std::io::{self, BufRead, Read};
use std::path::Path;
use std::sync::OnceLock;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use serde_json::Value;

use super::Error;
use super::cache::CacheArgs;
use crate::decide::base::limits::Limits;
use crate::decide::base::text;
use crate::decide::bundle::Files;
use crate::registry::catalog::{CacheEntry, Catalog, Filter};
use crate::registry::image::{self, Puller};

/// A download this small ends before a bar could be read.
const QUIET_BYTES: u64 = 1 << 20;

#[derive(clap::Args)]
pub struct Pull {
    #[command(flatten)]
    pub options: image::Options,
    #[command(flatten)]
    pub limits: Limits,
    #[arg(skip)]
    puller: OnceLock<Puller>,
}

impl Pull {
    /// The same for the whole command, so that it runs each credential helper once, and reuses tokens and connections.
    pub fn puller(&self) -> Puller {
        self.puller.get_or_init(|| self.new_puller()).clone()
    }

    fn new_puller(&self) -> Puller {
        let bar = progress_bar();
        let report = move |image: &str, done: u64, total: u64| {
            if done >= total {
                bar.finish_and_clear();
            } else if total > QUIET_BYTES {
                if bar.is_finished() {
                    bar.reset();
                }
                bar.set_message(text::printable(image));
                bar.set_length(total);
                bar.set_position(done);
            }
        };
        Puller::for_cli(&self.options, self.limits, Box::new(report))
    }

    pub async fn catalog(&self, place: &str, cache: &CacheArgs) -> Result<(Catalog, Option<CacheEntry>), Error> {
        if is_local(place)? {
            return Ok((Catalog::from_dir(Path::new(place), &self.limits)?, None));
        }
        Ok(cache.pull(&self.puller(), place).await?)
    }

    pub async fn bundle(&self, place: &str) -> Result<Files, Error> {
        if is_local(place)? {
            return read_bundle(Path::new(place), &self.limits);
        }
        Ok(self.puller().bundle(place).await?.files)
    }
}

/// A bar of bytes, which shows only on a terminal.
pub fn progress_bar() -> ProgressBar {
    let style = ProgressStyle::with_template("{wide_msg} {bar:30} {bytes}/{total_bytes}")
        .unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::with_draw_target(None, ProgressDrawTarget::stderr())
        .with_style(style)
        .with_finish(ProgressFinish::AndClear)
}

/// A package's documents of one schema, read one at a time.
pub fn documents(
    catalog: &Catalog,
    schema: &str,
    package: &str,
) -> io::Result<impl Iterator<Item = io::Result<Value>>> {
    let mut filter = Filter { schema: schema.to_owned(), ..Filter::default() };
    package.clone_into(if schema == "olm.package" { &mut filter.name } else { &mut filter.package });
    let lines = catalog.select(&filter)?.into_iter().flat_map(|bytes| catalog.read(bytes).split(b'\n'));
    Ok(lines.map(|line| Ok(serde_json::from_slice(&line?)?)))
}

/// Whether `place` is on disk, as opposed to an image. An image needs a tag or a digest, so that a mistyped folder is
/// never asked of a public registry.
fn is_local(place: &str) -> Result<bool, Error> {
    let exists = Path::new(place).exists();
    if !exists && !place.rsplit('/').next().is_some_and(|name| name.contains(':')) {
        return Err(format!("there is no folder {place}; an image needs a tag or a digest").into());
    }
    Ok(exists)
}

/// What a bundle image built from this folder would hold.
pub fn read_bundle(folder: &Path, limits: &Limits) -> Result<Files, Error> {
    let mut files = Files::new();
    // One byte past the limit is enough for the parser to refuse the bundle.
    let mut budget = limits.max_bundle_bytes.saturating_add(1);
    for part in ["manifests", "metadata"] {
        for entry in ignore::WalkBuilder::new(folder.join(part)).standard_filters(false).follow_links(true).build() {
            let entry = entry.map_err(|error| format!("{} is no bundle: {error}", folder.display()))?;
            if entry.path().is_file() {
                let mut bytes: Vec<u8> = Vec::new();
                let read = File::open(entry.path()).and_then(|file| file.take(budget).read_to_end(&mut bytes));
                budget -= read.map_err(|error| format!("{}: {error}", entry.path().display()))? as u64;
                files.insert(entry.path().strip_prefix(folder)?.to_string_lossy().into_owned(), bytes);
            }
        }
    }
    Ok(files)
}
