//! A catalog that has been spooled to disk, read a package at a time.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::{self, BufRead};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use memchr::memmem::Finder;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::Error;
use super::contents::{self, Contents, GRAPH_SCHEMAS, Run, Stamp, stamp};
use super::pull::pull;
use super::reuse::Previous;
use super::scan::Scanner;
use super::spool::Spool;
use crate::decide::base::limits::Limits;
use crate::decide::base::text;
use crate::decide::check::requirements::{Need, explain};
use crate::decide::fbc::{Gvk, Package, PackageBuilder};
use crate::registry::image::{Puller, Wanted};

/// Graphs stay in memory, the last used first, up to about this many bundles: a few megabytes.
const CACHED_BUNDLES: usize = 4096;
/// More malformed packages than this are counted, but not described.
const FAULTS_DESCRIBED: usize = 20;

/// Which lines to select: those that match every field that is not empty.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Filter {
    pub schema: String,
    pub package: String,
    pub name: String,
}

/// One loaded catalog. It never changes, and its methods may block on the disk.
pub struct Catalog {
    pub(super) contents: Contents,
    /// Of the file, when it was checked.
    stamp: Stamp,
    /// The runs that make up graphs, as places in the index, by package.
    by_package: Vec<usize>,
    faults: Vec<String>,
    graphs: Mutex<VecDeque<Arc<Package>>>,
    providers: Mutex<BTreeMap<Gvk, Option<String>>>,
}

impl Catalog {
    /// The catalog in a folder or a file, spooled to a temporary file.
    pub fn from_dir(path: &Path, limits: &Limits) -> Result<Self, Error> {
        Spool::new(&scratch(), *limits, None)?.read_folder(path).and_then(Self::nameless)
    }

    /// The catalog in an image, spooled to a temporary file.
    pub async fn from_image(puller: &Puller, reference: &str) -> Result<Self, Error> {
        pull(puller, Wanted::named(reference)?, scratch(), None, None).await.and_then(Self::nameless)
    }

    /// Unlinks the open file, so that it goes with the process however that ends.
    fn nameless(contents: Contents) -> Result<Self, Error> {
        Self::new(Contents { temporary: None, ..contents })
    }

    pub(super) fn new(contents: Contents) -> Result<Self, Error> {
        let runs: &[Run] = &contents.index.runs;
        let mut by_package: Vec<usize> = (0..runs.len())
            .filter(|at| !runs[*at].package.is_empty() && GRAPH_SCHEMAS.contains(&&*runs[*at].schema))
            .collect();
        by_package.sort_by_key(|at| &runs[*at].package);
        let stamp = stamp(&contents.file).map_err(Error::Cache)?;
        let (faults, graphs, providers) = Default::default();
        let mut catalog = Self { contents, stamp, by_package, faults, graphs, providers };
        catalog.faults = catalog.contents.index.suspects.iter().filter_map(|name| catalog.fault(name)).collect();
        catalog.faults.iter_mut().skip(FAULTS_DESCRIBED).for_each(|fault| *fault = String::new());
        Ok(catalog)
    }

    /// The names of the packages, in order.
    pub fn packages(&self) -> impl Iterator<Item = &str> {
        let name = |at: &usize| &*self.contents.index.runs[*at].package;
        self.by_package.chunk_by(move |a, b| name(a) == name(b)).filter_map(move |runs| runs.first().map(name))
    }

    pub fn package(&self, name: &str) -> Result<Option<Arc<Package>>, Error> {
        // Held while loading, so that many extensions of one package read it once.
        let mut graphs = self.graphs.lock();
        let cached = graphs.iter().position(|package| package.name == name);
        let package = match cached.and_then(|at| graphs.remove(at)) {
            Some(package) => package,
            None if self.runs_of(name).next().is_none() => return Ok(None),
            None => Arc::new(self.load(name)?),
        };
        let mut bundles: usize = 0;
        graphs.retain(|older| {
            bundles += 1 + older.bundles.len();
            bundles <= CACHED_BUNDLES
        });
        graphs.push_front(package.clone());
        Ok(Some(package))
    }

    /// Whether both have the same lines for a package's graph.
    pub(crate) fn agrees_with(&self, other: &Self, package: &str) -> io::Result<bool> {
        let hash = |catalog: &Self| {
            let mut hash = Sha256::new();
            catalog.runs_of(package).try_for_each(|run| catalog.each_line(run, |_, line| hash.update(line)))?;
            io::Result::Ok(hash.finalize())
        };
        Ok(hash(self)? == hash(other)?)
    }

    /// A package that meets a need for an API or a package. It is only a hint, so what cannot be read gives none.
    pub fn meeting(&self, need: &Need) -> Option<String> {
        match need {
            Need::Api(api) => self.provider(api),
            Need::Package { name, range } => {
                self.package(name).ok()?.filter(|package| explain::has_in_range(package, range)).map(|_| name.clone())
            }
            _ => None,
        }
    }

    /// The first package with a bundle that provides this API. The first call for an API reads the whole catalog.
    pub fn provider(&self, api: &Gvk) -> Option<String> {
        let search = || {
            // Lines are compact and their keys sorted, so the property has one spelling.
            let property = json!({"type": "olm.gvk", "value": api}).to_string();
            let finder = Finder::new(&property);
            let bundles = self.contents.index.runs.iter().filter(|run| &*run.schema == "olm.bundle");
            let mut providing = bundles.filter(|run| {
                let mut found = false;
                _ = self.each_line(run, |_, line| found |= finder.find(line).is_some());
                found
            });
            providing.next().map(|run| run.package.to_string())
        };
        let providers = || self.providers.lock();
        // The lock is not held during the search, so that answers that are already known never wait for it.
        let known = providers().get(api).cloned();
        known.unwrap_or_else(|| {
            let found = search();
            providers().insert(api.clone(), found.clone());
            found
        })
    }

    /// What is wrong with the packages that are malformed, in whole or in part.
    pub fn malformed(&self) -> Option<String> {
        (!self.faults.is_empty()).then(|| text::list(&self.faults, "; ", FAULTS_DESCRIBED))
    }

    /// Where the selected lines are in the file.
    pub fn select(&self, filter: &Filter) -> io::Result<Vec<Range<u64>>> {
        let admits = |wanted: &str, found: &str| wanted.is_empty() || wanted == found;
        let mut selected: Vec<Range<u64>> = Vec::new();
        let mut add = |bytes: Range<u64>| match selected.last_mut() {
            Some(last) if last.end == bytes.start => last.end = bytes.end,
            _ => selected.push(bytes),
        };
        let mut scanner = Scanner::default();
        for run in self.contents.index.runs.iter().filter(|run| admits(&filter.schema, &run.schema)) {
            // An `olm.package` is indexed by its name, and as a rule has no `package` to match.
            let is_package: bool = &*run.schema == "olm.package";
            if !admits(if is_package { &filter.name } else { &filter.package }, &run.package) {
                continue;
            }
            if (if is_package { &filter.package } else { &filter.name }).is_empty() {
                add(run.bytes.clone());
                continue;
            }
            self.each_line(run, |start, line| {
                let scanned = scanner.scan(line, usize::MAX).is_ok();
                if scanned && admits(&filter.name, &scanner.head.name) && admits(&filter.package, &scanner.head.package)
                {
                    add(start..start + line.len() as u64);
                }
            })?;
        }
        Ok(selected)
    }

    /// Part of the lines.
    pub fn read(&self, bytes: Range<u64>) -> impl BufRead {
        contents::section(&self.contents.file, bytes)
    }

    /// What the next catalog can take from this one. Without that, it is only slower to load.
    pub(super) fn as_previous(&self) -> Option<Arc<Previous>> {
        Previous::of(&self.contents, self.stamp).ok().map(Arc::new)
    }

    /// Whether nothing has written to the file since it was checked.
    pub(crate) fn is_intact(&self) -> bool {
        stamp(&self.contents.file).is_ok_and(|stamp| stamp == self.stamp)
    }

    fn runs_of(&self, package: &str) -> impl Iterator<Item = &Run> {
        let runs: &[Run] = &self.contents.index.runs;
        let first = self.by_package.partition_point(|at| &*runs[*at].package < package);
        self.by_package[first..].iter().map(|at| &runs[*at]).take_while(move |run| &*run.package == package)
    }

    /// Reads a package past the cache, for a caller that visits each one once.
    pub(crate) fn load(&self, name: &str) -> Result<Package, Error> {
        let mut builder = PackageBuilder::new(name);
        let mut added = Ok(());
        for run in self.runs_of(name) {
            self.each_line(run, |_, line| added = added.clone().and_then(|()| builder.add(line)))
                .map_err(Error::Cache)?;
        }
        added?;
        let mut package = builder.finish()?;
        if !package.duplicates.is_empty() {
            let rivals = self.defined_in_several_files(name).map_err(Error::Cache)?;
            for what in &mut package.duplicates {
                if let Some(files) = rivals.get(what) {
                    *what += &format!(", in {files},");
                }
            }
        }
        Ok(package)
    }

    /// Those of a package's objects that several files of a folder define, each as `SCHEMA NAME` with those files.
    pub fn defined_in_several_files(&self, package: &str) -> io::Result<BTreeMap<String, String>> {
        let files: &[(String, u64)] = &self.contents.index.files;
        let mut homes: BTreeMap<String, BTreeSet<&str>> = BTreeMap::new();
        let mut scanner = Scanner::default();
        for run in self.runs_of(package).filter(|run| files.len() > 1 && &*run.schema != "olm.deprecations") {
            self.each_line(run, |start, line| {
                // Every line has been scanned once already, when it was written.
                if scanner.scan(line, usize::MAX).is_ok() {
                    let file = files.get(files.partition_point(|(_, end)| *end <= start));
                    let what = format!("{} {}", run.schema, scanner.head.name);
                    homes.entry(what).or_default().extend(file.map(|(path, _)| path.as_str()));
                }
            })?;
        }
        let several = homes.into_iter().filter(|(_, files)| files.len() > 1);
        Ok(several.map(|(what, files)| (what, text::list(files, " and ", 5))).collect())
    }

    /// Whether it was pulled with credentials; `None` if an older release has cached it.
    pub(crate) fn needed_login(&self) -> Option<bool> {
        self.contents.index.needed_login
    }

    fn fault(&self, name: &str) -> Option<String> {
        let fault = match self.load(name) {
            Ok(package) => {
                let (bundle, fault) = package.unusable.first_key_value()?;
                format!(
                    "package {name:?} is served without {} of its bundles: {bundle:?} {fault}",
                    package.unusable.len()
                )
            }
            Err(error) => error.to_string(),
        };
        Some(text::shorten(&fault, 500))
    }

    /// Visits each line, with its newline, and where it starts.
    fn each_line(&self, run: &Run, mut visit: impl FnMut(u64, &[u8])) -> io::Result<()> {
        let mut lines = self.read(run.bytes.clone());
        let mut line = Vec::new();
        let mut start = run.bytes.start;
        while lines.read_until(b'\n', &mut line)? > 0 {
            visit(start, &line);
            start += line.len() as u64;
            line.clear();
        }
        Ok(())
    }
}

/// A folder for temporary files. In ratline's own pod the root is read-only, and only the cache and `/dev/shm` are not.
fn scratch() -> PathBuf {
    let usual = std::env::temp_dir();
    let others = ["/var/cache/ratline", "/dev/shm", "."].map(PathBuf::from);
    [usual.clone()].into_iter().chain(others).find(|folder| tempfile::tempfile_in(folder).is_ok()).unwrap_or(usual)
}
