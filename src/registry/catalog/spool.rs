//! Writes a catalog's files to disk as lines, in whatever order they arrive.
//!
//! Which files count, and in what order, is known only at the end: a later entry may overwrite, hide or ignore an
//! earlier one. So a file's fault is kept until then, and the lines are copied once more only if the order changed.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Error;
use super::contents::{Contents, GRAPH_SCHEMAS, Index, Origin, Run, Writer};
use super::ignores::{self, Ignores};
use super::reuse::{self, MAX_ORIGINS, Previous, Reuse};
use super::scan::{Head, Scanner, Stop};
use super::window::{Growth, Window};
use super::workers::{Content, Converted, Place, Queued, Workers};
use crate::decide::base::document::Cause;
use crate::decide::base::limits::Limits;
use crate::decide::fbc::PackageBuilder;
use crate::registry::image::Fault;

/// What is kept in memory counts as one file, and one more for each this many bytes.
const BYTES_PER_FILE: usize = 256;
const MAX_IGNORE_BYTES: u64 = 1 << 20;

/// What a file came to.
#[derive(Default)]
struct Spooled {
    runs: Vec<Run>,
    /// Packages with a document that is not well formed on its own.
    suspects: BTreeSet<Arc<str>>,
    /// The first, with its line.
    fault: Option<(usize, String)>,
    /// The text of an `.indexignore`.
    patterns: String,
}

pub(super) struct Spool {
    folder: PathBuf,
    limits: Limits,
    writer: Writer,
    files: Vec<Spooled>,
    /// How much is kept in memory, in files.
    kept: usize,
    buffer: Vec<u8>,
    scanner: Scanner,
    workers: Workers,
    reuse: Reuse,
    /// In the order in which the lines were written.
    origins: Vec<Origin>,
    pub(super) needed_login: bool,
    /// Note which file each line came from. An image may have too many for that.
    notes_files: bool,
}

impl Spool {
    /// `previous` is a catalog that may have many of the same documents.
    pub(super) fn new(folder: &Path, limits: Limits, previous: Option<Arc<Previous>>) -> Result<Self, Fault> {
        Ok(Self {
            folder: folder.to_owned(),
            limits,
            writer: Writer::new(folder, limits)?,
            files: Vec::new(),
            kept: 0,
            buffer: Vec::new(),
            scanner: Scanner::default(),
            workers: Workers::new(limits),
            reuse: Reuse::new(previous, &limits),
            origins: Vec::new(),
            needed_login: false,
            notes_files: false,
        })
    }

    /// Takes a file, and returns its number.
    pub(super) fn add(&mut self, path: &Path, content: &mut dyn Read) -> Result<usize, Fault> {
        let file = self.files.len();
        self.files.push(Spooled::default());
        let mut buffer = std::mem::take(&mut self.buffer);
        if ignores::is_ignore_file(path) {
            buffer.clear();
            content.take(MAX_IGNORE_BYTES + 1).read_to_end(&mut buffer).map_err(Fault::Archive)?;
            if buffer.len() as u64 > MAX_IGNORE_BYTES {
                self.fail(Place { file, line: 1 }, "the file is larger than 1 MiB");
            }
            self.charge(buffer.len())?;
            self.files[file].patterns = String::from_utf8_lossy(&buffer).into_owned();
        } else {
            let mut window =
                Window::open(content, &mut buffer, self.limits.max_document_bytes).map_err(Fault::Archive)?;
            match window.first().map_err(Fault::Archive)? {
                Some(b'{') => self.add_json(file, &mut window)?,
                _ => self.add_yaml(file, &mut window, None)?,
            }
        }
        self.buffer = buffer;
        Ok(file)
    }

    fn add_json(&mut self, file: usize, window: &mut Window<'_>) -> Result<(), Fault> {
        let mut documents: usize = 0;
        while window.first().map_err(Fault::Archive)?.is_some() {
            let stop = match self.scanner.scan(window.bytes(), self.limits.max_depth) {
                Ok(length) => {
                    self.write(file)?;
                    window.advance(length);
                    documents += 1;
                    continue;
                }
                Err(Stop::Incomplete) => match window.grow().map_err(Fault::Archive)? {
                    Growth::Grown => continue,
                    Growth::EndOfFile => Stop::Incomplete,
                    Growth::TooLarge => {
                        self.fail(Place { file, line: window.line }, Cause::Size(self.limits.max_document_bytes));
                        break;
                    }
                },
                Err(stop) => stop,
            };
            let line = if let Stop::Syntax { at, .. } = stop { window.line_at(at) } else { window.line };
            // YAML in flow style opens with a brace too, and so does JSON with `---` between its documents.
            if documents < 2 && matches!(stop, Stop::Syntax { .. } | Stop::NotAnObject) {
                return self.add_yaml(file, window, Some((line, stop)));
            }
            self.fail(Place { file, line }, stop);
            break;
        }
        Ok(())
    }

    /// `as_json` is why the rest of the file is not JSON, which explains more than the size of it as one document.
    fn add_yaml(&mut self, file: usize, window: &mut Window<'_>, as_json: Option<(usize, Stop)>) -> Result<(), Fault> {
        while self.files[file].fault.is_none() {
            let place = Place { file, line: window.line };
            match (window.yaml_document().map_err(Fault::Archive)?, &as_json) {
                (Some(0), _) => break,
                (Some(length), _) => {
                    let yaml = &window.bytes()[..length];
                    let fingerprint = self.reuse.fingerprint(yaml);
                    let known = fingerprint.and_then(|fingerprint| self.reuse.find(fingerprint));
                    let content = known.map_or(Content::New(yaml), Content::Known);
                    self.workers.submit(Queued { place, fingerprint, content });
                    window.advance(length);
                    while self.workers.is_full() && self.collect()? {}
                }
                (None, Some((line, stop))) => self.fail(Place { file, line: *line }, stop),
                (None, None) => self.fail(place, Cause::Size(self.limits.max_document_bytes)),
            }
        }
        Ok(())
    }

    /// Writes the oldest YAML document, and says whether there was one.
    fn collect(&mut self) -> Result<bool, Fault> {
        let Some(Queued { place, fingerprint, content }) = self.workers.next() else { return Ok(false) };
        let start: u64 = self.writer.size();
        let lines: usize = match content {
            Content::New(converted) => self.write_converted(place, &converted)?,
            Content::Known(run) => self.copy(place.file, &run)?,
        };
        if lines == 1 && self.origins.len() < MAX_ORIGINS {
            self.origins.extend(fingerprint.map(|fingerprint| Origin(fingerprint, start..self.writer.size())));
        }
        Ok(true)
    }

    /// Copies a line of the previous catalog, and returns how many lines that made.
    fn copy(&mut self, file: usize, line: &Run) -> Result<usize, Fault> {
        let Some(previous) = self.reuse.file() else { return Ok(0) };
        let bytes = self.writer.copy(previous, line.bytes.clone())?;
        self.add_run(file, Run { bytes, ..line.clone() }).map(|()| 1)
    }

    /// Returns how many lines the document gave.
    fn write_converted(&mut self, place: Place, converted: &Converted) -> Result<usize, Fault> {
        let mut lines: usize = 0;
        let mut json: &[u8] = converted.as_deref().unwrap_or_default();
        if let Err(error) = converted {
            self.fail(Place { line: place.line + error.line.saturating_sub(1), ..place }, &error.cause);
        }
        while !json.is_empty() && self.files[place.file].fault.is_none() {
            match self.scanner.scan(json, self.limits.max_depth) {
                Ok(length) => {
                    self.write(place.file)?;
                    json = &json[length..];
                    lines += 1;
                }
                Err(stop) => self.fail(place, stop),
            }
        }
        Ok(lines)
    }

    /// Writes the document that was scanned last.
    fn write(&mut self, file: usize) -> Result<(), Fault> {
        let Head { schema, package, name } = &self.scanner.head;
        let package: &str = if schema == "olm.package" { name } else { package };
        let start: u64 = self.writer.size();
        self.writer.write(&self.scanner.line)?;
        self.writer.write(b"\n")?;
        if GRAPH_SCHEMAS.contains(&schema.as_str()) && !is_sound(&self.scanner.outline) {
            self.files[file].suspects.insert(package.into());
        }
        self.add_run(file, Run { schema: schema[..].into(), package: package.into(), bytes: start..self.writer.size() })
    }

    fn add_run(&mut self, file: usize, next: Run) -> Result<(), Fault> {
        let runs = &mut self.files[file].runs;
        if runs.last_mut().is_some_and(|run| run.absorb(&next)) {
            return Ok(());
        }
        let bytes: usize = next.schema.len() + next.package.len();
        runs.push(next);
        self.charge(bytes)
    }

    fn fail(&mut self, Place { file, line }: Place, cause: impl ToString) {
        let fault = &mut self.files[file].fault;
        if fault.as_ref().is_none_or(|(first, _)| line < *first) {
            *fault = Some((line, crate::decide::base::text::shorten(&cause.to_string(), BYTES_PER_FILE)));
        }
    }

    fn charge(&mut self, bytes: usize) -> Result<(), Fault> {
        self.kept += 1 + bytes / BYTES_PER_FILE;
        check_index(self.kept, &self.limits)
    }

    /// The catalog made of these files, which are in order, but for those that an `.indexignore` among them excludes.
    pub(super) fn finish(mut self, files: Vec<(&Path, Result<usize, Fault>)>) -> Result<Contents, Error> {
        while self.collect()? {}
        let mut ignores = Ignores::default();
        for (path, file) in files.iter().filter(|(path, _)| ignores::is_ignore_file(path)) {
            ignores.add(path, file.as_ref().map_or("", |file| &self.files[*file].patterns))?;
        }
        let (mut runs, mut suspects): (Vec<Run>, BTreeSet<Arc<str>>) = Default::default();
        let mut ends: Vec<(String, u64)> = Vec::new();
        for (path, file) in files.into_iter().filter(|(path, _)| !ignores.exclude(path)) {
            let file: &Spooled = &self.files[file?];
            if let Some((line, cause)) = &file.fault {
                return Err(Error::File { path: path.to_owned(), line: *line, cause: cause.clone() });
            }
            if self.notes_files {
                let size: u64 = file.runs.iter().map(|run| run.bytes.end - run.bytes.start).sum();
                ends.push((path.display().to_string(), ends.last().map_or(0, |(_, end)| *end) + size));
            }
            runs.extend(file.runs.iter().cloned());
            suspects.extend(file.suspects.iter().cloned());
            check_index(runs.len(), &self.limits)?;
        }
        if !self.reuse.is_intact() {
            return Err(Error::Cache(io::Error::other("the previous catalog was written to while it was read")));
        }
        let origins = reuse::rearranged(&self.origins, &runs);
        let end = runs.iter().try_fold(0, |at, run| (run.bytes.start == at).then_some(run.bytes.end));
        if end != Some(self.writer.size()) {
            let unordered = self.writer.into_file()?;
            self.writer = Writer::new(&self.folder, self.limits)?;
            for run in &mut runs {
                run.bytes = self.writer.copy(&unordered, run.bytes.clone())?;
            }
        }
        runs.dedup_by(|next, run| run.absorb(next));
        Ok(self.writer.finish(Index { runs, suspects, origins, files: ends, needed_login: Some(self.needed_login) })?)
    }

    /// The catalog in a folder, or in a single file.
    pub(super) fn read_folder(mut self, root: &Path) -> Result<Contents, Error> {
        self.notes_files = true;
        let unreadable = |path: &Path, cause: io::Error| Error::Read { path: path.to_owned(), cause };
        let (mut files, mut ignores): (Vec<(PathBuf, usize)>, Ignores) = Default::default();
        let mut pending = vec![root.to_owned()];
        while let Some(path) = pending.pop() {
            if path.is_dir() && (path == root || !path.is_symlink()) {
                let list = || path.read_dir()?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<PathBuf>>>();
                let mut entries = list().map_err(|cause| unreadable(&path, cause))?;
                // Its `.indexignore` comes first, so that what it excludes is never opened.
                entries.sort_by(|a, b| (ignores::is_ignore_file(a), b).cmp(&(ignores::is_ignore_file(b), a)));
                pending.extend(entries);
            } else if !ignores.exclude(&path) && (path == root || path.is_file() || !path.exists()) {
                let mut content = File::open(&path).map_err(|cause| unreadable(&path, cause))?;
                let file: usize = self.add(&path, &mut content).map_err(|fault| match fault {
                    Fault::Archive(cause) => unreadable(&path, cause),
                    fault => fault.into(),
                })?;
                if ignores::is_ignore_file(&path) {
                    ignores.add(&path, &self.files[file].patterns)?;
                }
                files.push((path, file));
            }
        }
        self.finish(files.iter().map(|(path, file)| (path.as_path(), Ok(*file))).collect())
    }
}

fn is_sound(document: &[u8]) -> bool {
    let mut builder = PackageBuilder::new(String::new());
    builder.add(document).is_ok() && builder.finish().is_ok()
}

fn check_index(entries: usize, limits: &Limits) -> Result<(), Fault> {
    let what = "the number of entries in the catalog's index";
    let refusal = || Fault::Limit { what: what.to_owned(), limit: limits.max_files as u64, flag: "max-files" };
    (entries <= limits.max_files).then_some(()).ok_or_else(refusal)
}
