//! An OCI image layout: the folder that is carried across an air gap.
//!
//! ```text
//! index.json   each image under its name at the source, what is needed to name the catalogs on the far side, whether
//!              the folder is complete, and the digest of its notes
//! blobs/       whole blobs only; one of them is the notes
//! partial/     downloads under way, from which the next run goes on
//! lookaside/   OpenPGP signatures
//! ```

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::parcel::{self, Parcel, Role};
use super::source::Source;
use super::survey::LookasideFiles;
use super::tally::Tally;
use crate::decide::base::reference::{Digest, Reference};
use crate::registry::image::download::Check;
use crate::registry::image::error::Fault;
use crate::registry::image::manifest::{self, Descriptor, Manifest, OCI_INDEX, blob_path};

const NAME: &str = "org.opencontainers.image.ref.name";
const CATALOG: &str = "ratline.catalog";
const SIGNATURES: &str = "ratline.signatures";
const COMPLETE: &str = "ratline.complete";
const NOTES: &str = "ratline.notes";

pub(super) struct Layout(pub(super) PathBuf);

impl Layout {
    /// Makes the folder if need be, and keeps other copies out of it for as long as the file is open.
    pub(super) fn lock(&self) -> Result<fs::File, Fault> {
        let path = self.0.join("oci-layout");
        if !path.exists() {
            replace_file(&path, br#"{"imageLayoutVersion":"1.0.0"}"#)?;
        }
        let file = fs::File::options().append(true).open(&path).map_err(Fault::in_file(&path))?;
        match file.try_lock() {
            Err(fs::TryLockError::WouldBlock) => {
                Err(Fault::in_file(&self.0)(io::Error::other("another copy is writing here")))
            }
            // Some file systems have no locks.
            _ => Ok(file),
        }
    }

    /// Stores a blob unless it is there, and intact.
    pub(super) async fn store(
        &self,
        source: &Source,
        blob: &Descriptor,
        attempt: usize,
        tally: &Tally<'_>,
    ) -> Result<(), Fault> {
        let path = blob_path(&self.0, &blob.digest);
        let partial = self.0.join("partial").join(blob.digest.hex());
        if checked(&path, blob).await.is_some_and(|check| check.finish().is_ok()) {
            tally.reach(blob, blob.size);
            return Ok(());
        }
        let check = checked(&partial, blob).await.filter(|check| check.seen < blob.size);
        let check = check.unwrap_or_else(|| Check::new(blob));
        let mut position = check.seen;
        let in_partial = Fault::in_file(&partial);
        make_parent(&partial)?;
        let mut file =
            tokio::fs::File::options().create(true).append(true).open(&partial).await.map_err(&in_partial)?;
        file.set_len(position).await.map_err(&in_partial)?;
        let mut chunks = source.open(check, attempt).await?;
        loop {
            let chunk = match chunks.next().await {
                Ok(Some(chunk)) => chunk,
                Ok(None) => break,
                Err(fault) => {
                    // Wrong bytes could be anywhere in the file, so none of it is worth keeping.
                    let is_wrong = matches!(&fault, Fault::Source(cause) if matches!(**cause, Fault::Corrupt(_)));
                    // If this fails too, the next run finds out when it checks the file.
                    _ = if is_wrong { file.set_len(0).await } else { file.flush().await };
                    return Err(fault);
                }
            };
            file.write_all(&chunk).await.map_err(&in_partial)?;
            position += chunk.len() as u64;
            tally.reach(blob, position);
        }
        file.flush().await.and(file.sync_data().await).map_err(&in_partial)?;
        make_parent(&path)?;
        fs::rename(&partial, &path).map_err(Fault::in_file(&path))?;
        tally.copied(blob);
        Ok(())
    }

    /// Lists `parcels`, whose blobs are stored, beside those of earlier runs, but for the `outdated`.
    pub(super) fn list(&self, parcels: &[&Parcel], outdated: &BTreeSet<String>) -> Result<(), Fault> {
        let mut index = self.index()?;
        let names = BTreeMap::from_iter(parcels.iter().map(|parcel| (parcel.name.to_string(), parcel)));
        let is_replaced = |name: &str| names.contains_key(name) || outdated.contains(name);
        index.manifests.retain(|entry| !entry["annotations"][NAME].as_str().is_some_and(is_replaced));
        for (name, parcel) in names {
            for manifest in parcel.manifests() {
                replace_file(&blob_path(&self.0, &manifest.digest), &manifest.bytes)?;
            }
            let mut entry = parcel.top.descriptor();
            entry["annotations"] = match &parcel.role {
                Role::Image => json!({NAME: name}),
                Role::Signatures => json!({NAME: name, SIGNATURES: "true"}),
                Role::Catalog(heading) => json!({NAME: name, CATALOG: json!(heading).to_string()}),
            };
            index.manifests.push(entry);
        }
        // It stays if it still holds a download.
        _ = fs::remove_dir(self.0.join("partial"));
        self.write_index(&index)
    }

    /// What was last given to [`set_notes`](Self::set_notes). `None` in a folder of an older release.
    pub(super) fn notes(&self, limit: u64) -> Result<Option<Vec<u8>>, Fault> {
        let Some(digest) = self.index()?.annotations.remove(NOTES) else { return Ok(None) };
        let digest = Digest::try_from(digest).map_err(|cause| Fault::Protocol(format!("{NOTES}: {cause}")))?;
        let bytes = read(&blob_path(&self.0, &digest), limit)?;
        if Digest::of(&bytes) == digest { Ok(Some(bytes)) } else { Err(Fault::Corrupt(digest)) }
    }

    pub(super) fn set_notes(&self, notes: &[u8], is_complete: bool) -> Result<(), Fault> {
        let mut index = self.index()?;
        let digest = Digest::of(notes);
        replace_file(&blob_path(&self.0, &digest), notes)?;
        index.annotations.insert(COMPLETE.to_owned(), is_complete.to_string());
        let old = index.annotations.insert(NOTES.to_owned(), digest.to_string());
        self.write_index(&index)?;
        // Old notes that stay behind only take room.
        if let Some(old) = old.and_then(|old| Digest::try_from(old).ok()).filter(|old| *old != digest) {
            _ = fs::remove_file(blob_path(&self.0, &old));
        }
        Ok(())
    }

    /// What `index.json` lists, each under its name, or why it cannot be read.
    pub(super) async fn parcels(&self, limit: u64) -> Result<Vec<(String, Result<Parcel, Fault>)>, Fault> {
        let source = Rc::new(Source::Layout(self.0.clone()));
        let mut parcels = Vec::new();
        for entry in self.index()?.manifests {
            let entry: Descriptor =
                serde_json::from_value(entry).map_err(|error| Fault::in_file(&self.index_path())(error.into()))?;
            let name = entry.annotations.as_ref().and_then(|all| all.get(NAME)).cloned();
            let name = name.unwrap_or_else(|| entry.digest.to_string());
            parcels.push((name.clone(), self.parcel(&name, entry, &source, limit).await));
        }
        Ok(parcels)
    }

    pub(super) fn lookaside(&self, limit: u64) -> Result<LookasideFiles, Fault> {
        let folder = self.0.join("lookaside");
        let mut files = LookasideFiles::new();
        if !folder.try_exists().map_err(Fault::in_file(&folder))? {
            return Ok(files);
        }
        for entry in ignore::WalkBuilder::new(&folder).standard_filters(false).build() {
            let entry = entry.map_err(|error| Fault::in_file(&folder)(io::Error::other(error)))?;
            if let (Ok(path), Some(true)) =
                (entry.path().strip_prefix(&folder), entry.file_type().map(|it| it.is_file()))
            {
                files.insert(path.to_string_lossy().into_owned(), read(entry.path(), limit)?);
            }
        }
        Ok(files)
    }

    async fn parcel(&self, name: &str, entry: Descriptor, source: &Rc<Source>, limit: u64) -> Result<Parcel, Fault> {
        let name = name.parse().ok().filter(|parsed: &Reference| parsed.to_string() == name);
        let name = name.ok_or_else(|| Fault::Protocol("its name in index.json is not a whole reference".to_owned()))?;
        let annotations = entry.annotations.clone().unwrap_or_default();
        let role = match annotations.get(CATALOG) {
            Some(heading) => Role::Catalog(manifest::json(heading.as_bytes(), "the catalog's annotation")?),
            None if annotations.contains_key(SIGNATURES) => Role::Signatures,
            None => Role::Image,
        };
        let load = async |entry: Descriptor| {
            let bytes = read(&blob_path(&self.0, &entry.digest), limit)?;
            let mut check = Check::new(&entry);
            check.add(&bytes).and_then(|()| check.finish())?;
            Manifest::parse(bytes.into(), entry.digest, entry.media_type.as_deref())
        };
        let top = load(entry).await?;
        if let Some(named) = name.digest().filter(|named| **named != top.digest) {
            return Err(Fault::Corrupt(named.clone()));
        }
        Ok(Parcel { name, role, below: parcel::descend(&top, load).await?, top, source: source.clone() })
    }

    pub(super) fn index_path(&self) -> PathBuf {
        self.0.join("index.json")
    }

    /// Empty in a new folder.
    fn index(&self) -> Result<Index, Fault> {
        let path = self.index_path();
        match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Index::default()),
            bytes => bytes.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)).map_err(Fault::in_file(&path)),
        }
    }

    fn write_index(&self, Index { manifests, annotations }: &Index) -> Result<(), Fault> {
        let index =
            json!({"schemaVersion": 2, "mediaType": OCI_INDEX, "manifests": manifests, "annotations": annotations});
        replace_file(&self.index_path(), index.to_string().as_bytes())
    }
}

#[derive(Default, serde::Deserialize)]
struct Index {
    manifests: Vec<Value>,
    #[serde(default)]
    annotations: BTreeMap<String, String>,
}

/// A [`Check`] that has been fed the file's content. `None` if there is no such file, or it cannot be read or is
/// known not to be the blob. The blob is then fetched again.
async fn checked(path: &Path, blob: &Descriptor) -> Option<Check> {
    let mut file = tokio::fs::File::open(path).await.ok()?;
    let mut check = Check::new(blob);
    let mut buffer = vec![0; 256 << 10];
    loop {
        match file.read(&mut buffer).await.ok()? {
            0 => return Some(check),
            count => check.add(&buffer[..count]).ok()?,
        }
    }
}

fn read(path: &Path, limit: u64) -> Result<Vec<u8>, Fault> {
    let mut bytes = Vec::new();
    let file = fs::File::open(path).map_err(Fault::in_file(path))?;
    if file.take(limit.saturating_add(1)).read_to_end(&mut bytes).map_err(Fault::in_file(path))? as u64 > limit {
        return Err(Fault::Limit {
            what: format!("the size of {}", path.display()),
            limit,
            flag: "max-manifest-bytes",
        });
    }
    Ok(bytes)
}

pub(super) fn write_files(folder: &Path, files: &LookasideFiles) -> Result<(), Fault> {
    files.iter().try_for_each(|(path, bytes)| replace_file(&folder.join(path), bytes))
}

/// Replaces a file in one step.
pub fn replace_file(path: &Path, bytes: &[u8]) -> Result<(), Fault> {
    make_parent(path)?;
    let new = path.with_added_extension("new");
    fs::write(&new, bytes).and_then(|()| fs::rename(&new, path)).map_err(Fault::in_file(path))
}

fn make_parent(path: &Path) -> Result<(), Fault> {
    path.parent().map_or(Ok(()), |parent| fs::create_dir_all(parent).map_err(Fault::in_file(parent)))
}
