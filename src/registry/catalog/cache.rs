//! The catalogs that a user's commands have pulled, kept for the next command.
//!
//! ```text
//! KEY.catalog    a catalog, in the format of the controller's store. KEY stands for its image's digest
//! KEY.checked    a note with the catalog's index; its time of change is the entry's last use
//! KEY.OTHER      a note with what some command has worked out from the catalog
//! unpacking/     files that are being written, and those that a killed command has left
//! base-layers/   as in the controller's store
//! lock           shared by the commands that may be writing to unpacking/
//! ```
//!
//! Commands never wait for each other. A file gets its name by a rename, and whoever has it open can read on after it
//! is evicted. Whatever is missing or damaged is made again, so no failure here fails a command.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::NamedTempFile;

use super::contents::Contents;
use super::pull::{renew, unpack};
use super::store::sweep;
use super::{Catalog, Error};
use crate::decide::base::limits::Limits;
use crate::registry::image::{Digest, Image, Puller, Wanted};

/// Part of each key, so that no version reads what another has written. It does count and evict it.
const PROGRAM: &str = concat!("ratline ", env!("CARGO_PKG_VERSION"));

#[derive(Clone)]
pub struct Cache {
    folder: PathBuf,
    max_bytes: u64,
    _lock: Arc<File>,
}

/// The place of one catalog in the cache.
#[derive(Clone)]
pub struct CacheEntry {
    cache: Cache,
    key: String,
}

impl Cache {
    /// Makes a folder of its own in `parent`. Fails unless this user, and nobody else, can write there.
    pub fn open(parent: &Path, max_bytes: u64) -> io::Result<Self> {
        let folder = parent.join("catalog-images");
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        let found = folder.metadata()?;
        let user = tempfile::tempfile_in(&folder)?.metadata()?.uid();
        if found.uid() != user || found.mode() & 0o022 != 0 {
            return Err(io::Error::other(format!("others can write to {}", folder.display())));
        }
        let lock = File::options().create(true).read(true).append(true).open(folder.join("lock"))?;
        if lock.try_lock().is_ok() {
            _ = sweep(&folder.join("unpacking"), |_| false);
            lock.unlock()?;
        }
        // Without the lock, a file that is being written may be swept away, and then is merely not kept.
        _ = lock.try_lock_shared();
        Ok(Self { folder, max_bytes, _lock: Arc::new(lock) })
    }

    /// The catalog in an image. The registry is asked for the manifest, and the policy applied, as for any pull; only
    /// then is the cache looked at.
    pub async fn catalog(&self, puller: &Puller, reference: &str) -> Result<(Catalog, CacheEntry), Error> {
        let cache = self.clone();
        let limits = puller.limits();
        let read = move |image: Image<'_>| {
            let entry = cache.entry(image.manifest_digest(), limits);
            let contents = match entry.get() {
                Some(contents) => Ok(contents),
                None => {
                    let base_layers = cache.folder.join("base-layers");
                    unpack(&image, limits, &cache.unpacking(), Some(&base_layers), None)?
                        .map(|contents| entry.put(contents))
                }
            };
            Ok(contents.map(|contents| (contents, entry)))
        };
        let (contents, entry) = puller.open(Wanted::named(reference)?, read).await??;
        self.evict();
        Ok((Catalog::new(contents)?, entry))
    }

    /// The limits are part of the key, because lower ones might refuse the same image.
    fn entry(&self, manifest: &Digest, limits: Limits) -> CacheEntry {
        let key = Digest::of(format!("{PROGRAM} {manifest} {limits:?}").as_bytes()).hex().to_owned();
        CacheEntry { cache: self.clone(), key }
    }

    fn unpacking(&self) -> PathBuf {
        self.folder.join("unpacking")
    }

    /// Removes the entries that were used longest ago, until the rest fit. One that could never fit displaces none.
    fn evict(&self) {
        let mut entries: HashMap<String, Usage> = HashMap::new();
        for file in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            let name = file.file_name().to_string_lossy().into_owned();
            let (Some((key, _)), Ok(metadata)) = (name.split_once('.'), file.metadata()) else { continue };
            let usage = entries.entry(key.to_owned()).or_default();
            usage.files.push(file.path());
            usage.bytes += metadata.len();
            usage.last = usage.last.max(metadata.modified().ok());
        }
        let mut entries = Vec::from_iter(entries.into_values());
        entries.sort_by_key(|usage| (usage.bytes > self.max_bytes, Reverse(usage.last)));
        let mut total: u64 = 0;
        for usage in entries {
            total += usage.bytes;
            if total > self.max_bytes {
                usage.files.iter().for_each(|file| _ = fs::remove_file(file));
            }
        }
    }
}

/// The files that have one key.
#[derive(Default)]
struct Usage {
    files: Vec<PathBuf>,
    bytes: u64,
    last: Option<SystemTime>,
}

impl CacheEntry {
    /// What `work` makes of the catalog. It is kept under `name`, and made again only by another build of ratline.
    pub fn remember<T: Serialize + DeserializeOwned, E>(
        &self,
        name: &str,
        work: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        let program = std::env::current_exe().and_then(fs::metadata);
        let build = format!("{:?}", program.map(|file| (file.len(), file.mtime())).ok());
        if let Some(known) = self.read_note(name, &build) {
            return Ok(known);
        }
        let made = work()?;
        _ = self.write_note(name, &build, &made);
        self.cache.evict();
        Ok(made)
    }

    /// The catalog, if it is there and whole. To sum all of it would take longer than the rest of a command, so that is
    /// done only if the file's [`state`] is not the one in which it was last known to be whole.
    fn get(&self) -> Option<Contents> {
        let path = self.path("catalog");
        let file = File::open(&path).ok()?;
        if let Some(index) = state(&file).and_then(|state| self.read_note("checked", &state)) {
            renew(&self.path("checked"));
            return Some(Contents { file, temporary: None, index });
        }
        Contents::open(&path).ok().inspect(|contents| self.note_as_whole(contents))
    }

    /// If the file cannot be given its name, it has none, and goes with the process.
    fn put(&self, mut contents: Contents) -> Contents {
        if contents.temporary.take().is_some_and(|temporary| temporary.persist(self.path("catalog")).is_ok()) {
            self.note_as_whole(&contents);
        }
        contents
    }

    fn note_as_whole(&self, contents: &Contents) {
        // The file system's clock is coarse. With the time set back, even a write in this same instant shows.
        _ = contents.file.set_modified(SystemTime::UNIX_EPOCH);
        _ = self.write_note("checked", &state(&contents.file).unwrap_or_default(), &contents.index);
        renew(&self.path("checked"));
    }

    /// `None` if the note is missing, is damaged, or was written under another `condition`.
    fn read_note<T: DeserializeOwned>(&self, name: &str, condition: &str) -> Option<T> {
        let bytes = fs::read(self.path(name)).ok()?;
        let (head, json) = bytes.split_at(memchr::memchr(b'\n', &bytes)? + 1);
        (head == self.head(condition, json).as_bytes()).then(|| serde_json::from_slice(json).ok())?
    }

    fn write_note(&self, name: &str, condition: &str, value: &impl Serialize) -> io::Result<()> {
        let json = serde_json::to_vec(value)?;
        fs::create_dir_all(self.cache.unpacking())?;
        let mut file = NamedTempFile::new_in(self.cache.unpacking())?;
        file.write_all(self.head(condition, &json).as_bytes())?;
        file.write_all(&json)?;
        file.persist(self.path(name))?;
        Ok(())
    }

    /// The first line of a note.
    fn head(&self, condition: &str, json: &[u8]) -> String {
        let mut checksum = flate2::Crc::new();
        checksum.update(json);
        format!("{} {condition} {:08x}\n", self.key, checksum.sum())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.cache.folder.join(&self.key).with_extension(name)
    }
}

/// A text that changes when the file is written to or replaced, and when the machine restarts: files are not synced,
/// so a power cut can leave holes in one. `None` where the system does not tell one boot from another.
fn state(file: &File) -> Option<String> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let found = file.metadata().ok()?;
    Some(format!("{} {:?}", boot.trim(), (found.ino(), found.len(), found.mtime(), found.ctime(), found.ctime_nsec())))
}
