//! The one file that holds a catalog, so that a rename publishes all of it:
//!
//! ```text
//! the lines, as /api/v1/all serves them | the index, as JSON | the length of the lines: u64 | CRC-32 of all that: u32
//! ```
//!
//! It is never synced: a file that a power cut left short fails its checksum, and is pulled again.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use flate2::CrcWriter;
use serde::{Deserialize, Serialize};

use crate::decide::base::limits::Limits;
use crate::registry::image::Fault;

/// The schemas of the documents that make up a package's upgrade graph.
pub(super) const GRAPH_SCHEMAS: [&str; 4] = ["olm.package", "olm.channel", "olm.bundle", "olm.deprecations"];
const BUFFER_BYTES: usize = 128 << 10;
const FOOTER_BYTES: u64 = 12;

/// Lines in a row that have one schema and belong to one package. A real package has about four.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Run {
    pub(super) schema: Arc<str>,
    pub(super) package: Arc<str>,
    pub(super) bytes: Range<u64>,
}

impl Run {
    /// Grows by `next` if that goes on where this ends, and says whether it did.
    pub(super) fn absorb(&mut self, next: &Self) -> bool {
        let goes_on = self.schema == next.schema && self.package == next.package && self.bytes.end == next.bytes.start;
        if goes_on {
            self.bytes.end = next.bytes.end;
        }
        goes_on
    }
}

/// The first half of a SHA-256.
pub(super) type Fingerprint = u128;

/// A YAML document, and where the one line is that it gave.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Origin(pub(super) Fingerprint, pub(super) Range<u64>);

#[derive(Serialize, Deserialize)]
pub(super) struct Index {
    /// In the order of the file, which they cover.
    pub(super) runs: Vec<Run>,
    /// Packages with a document that is not well formed on its own.
    pub(super) suspects: BTreeSet<Arc<str>>,
    /// The YAML documents that the next catalog need not parse.
    #[serde(default)]
    pub(super) origins: Vec<Origin>,
    /// Of a folder: the path of each file, and where its lines end.
    #[serde(skip)]
    pub(super) files: Vec<(String, u64)>,
    /// Whether it was pulled with credentials. An older release did not note that.
    #[serde(default)]
    pub(super) needed_login: Option<bool>,
}

pub(super) struct Contents {
    pub(super) file: File,
    /// The file's name, until it is published. Dropping it deletes the file.
    pub(super) temporary: Option<tempfile::TempPath>,
    pub(super) index: Index,
}

impl Contents {
    /// Reads all of the file, to check it.
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let damaged = || io::Error::new(io::ErrorKind::InvalidData, "the file does not match its checksum");
        let file = File::open(path)?;
        let footer = file.metadata()?.len().checked_sub(FOOTER_BYTES).ok_or_else(damaged)?;
        let (mut lines, mut sum): ([u8; 8], [u8; 4]) = Default::default();
        file.read_exact_at(&mut lines, footer)?;
        file.read_exact_at(&mut sum, footer + 8)?;
        let mut summed = CrcWriter::new(io::sink());
        io::copy(&mut section(&file, 0..footer + 8), &mut summed)?;
        if summed.crc().sum() != u32::from_le_bytes(sum) {
            return Err(damaged());
        }
        let index = serde_json::from_reader(section(&file, u64::from_le_bytes(lines)..footer))?;
        Ok(Self { file, temporary: None, index })
    }
}

/// A file's length and time of change.
pub(super) type Stamp = (u64, SystemTime);

pub(super) fn stamp(file: &File) -> io::Result<Stamp> {
    let metadata = file.metadata()?;
    Ok((metadata.len(), metadata.modified()?))
}

/// Part of a file. Readers do not disturb each other.
pub(super) fn section(file: &File, bytes: Range<u64>) -> impl BufRead {
    let capacity = bytes.end.saturating_sub(bytes.start).min(BUFFER_BYTES as u64);
    BufReader::with_capacity(capacity as usize, Section { file, bytes })
}

struct Section<'a> {
    file: &'a File,
    bytes: Range<u64>,
}

impl Read for Section<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.bytes.end.saturating_sub(self.bytes.start).min(buffer.len() as u64);
        self.file.read_exact_at(&mut buffer[..count as usize], self.bytes.start)?;
        self.bytes.start += count;
        Ok(count as usize)
    }
}

pub(super) struct Writer {
    out: BufWriter<CrcWriter<File>>,
    path: tempfile::TempPath,
    size: u64,
    limit: u64,
}

impl Writer {
    pub(super) fn new(folder: &Path, limits: Limits) -> Result<Self, Fault> {
        let create = || {
            std::fs::create_dir_all(folder)?;
            tempfile::Builder::new().prefix("ratline-").tempfile_in(folder)
        };
        // The random name would make each attempt's message differ from the last.
        let (file, path): (File, tempfile::TempPath) =
            create().map_err(|error| Fault::Disk(error.kind().into()))?.into_parts();
        let out = BufWriter::with_capacity(BUFFER_BYTES, CrcWriter::new(file));
        Ok(Self { out, path, size: 0, limit: limits.max_unpacked_bytes })
    }

    pub(super) fn size(&self) -> u64 {
        self.size
    }

    /// Aliases and links can make the lines larger than the image, so they are counted again.
    pub(super) fn write(&mut self, bytes: &[u8]) -> Result<(), Fault> {
        self.size += bytes.len() as u64;
        if self.size > self.limit {
            let what = "the catalog's size as JSON".to_owned();
            return Err(Fault::Limit { what, limit: self.limit, flag: "max-unpacked-bytes" });
        }
        self.out.write_all(bytes).map_err(Fault::Disk)
    }

    /// Appends part of another file, and returns where it now is.
    pub(super) fn copy(&mut self, from: &File, bytes: Range<u64>) -> Result<Range<u64>, Fault> {
        let start = self.size;
        let mut from = section(from, bytes);
        while let chunk @ [_, ..] = from.fill_buf().map_err(Fault::Disk)? {
            let count = chunk.len();
            self.write(chunk)?;
            from.consume(count);
        }
        Ok(start..self.size)
    }

    /// The lines so far, in a file that has no name any more.
    pub(super) fn into_file(self) -> Result<File, Fault> {
        self.out.into_inner().map(CrcWriter::into_inner).map_err(|error| Fault::Disk(error.into_error()))
    }

    pub(super) fn finish(mut self, index: Index) -> Result<Contents, Fault> {
        let seal = || -> io::Result<File> {
            serde_json::to_writer(&mut self.out, &index)?;
            self.out.write_all(&self.size.to_le_bytes())?;
            let summed = self.out.into_inner()?;
            let sum: u32 = summed.crc().sum();
            let mut file = summed.into_inner();
            file.write_all(&sum.to_le_bytes())?;
            Ok(file)
        };
        Ok(Contents { file: seal().map_err(Fault::Disk)?, temporary: Some(self.path), index })
    }
}
