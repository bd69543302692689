//! Where the blobs of an image come from.

use std::collections::HashMap;
use std::io::SeekFrom;
use std::path::PathBuf;

use bytes::{Bytes, BytesMut};
use tokio::fs::File;
use tokio::io::{AsyncReadExt, AsyncSeekExt};

use crate::decide::base::reference::Digest;
use crate::registry::image::download::{Check, Download};
use crate::registry::image::error::Fault;
use crate::registry::image::manifest::{Descriptor, blob_path};
use crate::registry::image::session::Session;

const CHUNK_BYTES: usize = 256 << 10;

pub(super) enum Source {
    /// The place that served the manifests, then the places after it.
    Registry(Vec<Session>),
    Layout(PathBuf),
    Memory(HashMap<Digest, Bytes>),
}

/// A blob's chunks. The last comes only if the whole has matched its digest.
pub(super) enum Chunks {
    Download(Box<Download>),
    File(File, Box<Check>, PathBuf),
    Memory(Option<Bytes>),
}

impl Source {
    pub(super) fn places(&self) -> usize {
        if let Self::Registry(sessions) = self { sessions.len() } else { 1 }
    }

    /// Whether this is a folder that was written without the blob, because the far side has it.
    pub(super) fn lacks(&self, digest: &Digest) -> bool {
        matches!(self, Self::Layout(layout) if !blob_path(layout, digest).exists())
    }

    /// A blob that is small enough to hold in memory.
    pub(super) async fn read(&self, blob: &Descriptor) -> Result<Vec<u8>, Fault> {
        let mut chunks = self.open(Check::new(blob), 0).await?;
        let mut bytes = Vec::new();
        while let Some(chunk) = chunks.next().await? {
            bytes.extend_from_slice(&chunk);
        }
        Ok(bytes)
    }

    /// The bytes that `check` has not seen yet. Each further `attempt` asks the next place.
    pub(super) async fn open(&self, check: Check, attempt: usize) -> Result<Chunks, Fault> {
        let chunks = match self {
            Self::Registry(sessions) => {
                let download = Download::start(&sessions[attempt % sessions.len()].renewed(), check).await;
                download.map(|download| Chunks::Download(Box::new(download)))
            }
            Self::Layout(layout) => Chunks::of_file(blob_path(layout, &check.digest), check).await,
            Self::Memory(blobs) => {
                let rest = blobs.get(&check.digest).map(|blob| blob.slice(blob.len().min(check.seen as usize)..));
                Ok(Chunks::Memory(rest))
            }
        };
        chunks.map_err(Fault::at_source)
    }
}

impl Chunks {
    pub(super) async fn of_file(path: PathBuf, check: Check) -> Result<Self, Fault> {
        let mut file = File::open(&path).await.map_err(Fault::in_file(&path))?;
        file.seek(SeekFrom::Start(check.seen)).await.map_err(Fault::in_file(&path))?;
        Ok(Self::File(file, Box::new(check), path))
    }

    pub(super) async fn next(&mut self) -> Result<Option<Bytes>, Fault> {
        let chunk = match self {
            Self::Download(download) => download.next().await,
            Self::File(file, check, path) => {
                let mut chunk = BytesMut::with_capacity(CHUNK_BYTES);
                match file.read_buf(&mut chunk).await {
                    Ok(0) => check.finish().map(|()| None),
                    Ok(_) => check.add(&chunk).map(|()| Some(chunk.freeze())),
                    Err(error) => Err(Fault::in_file(path)(error)),
                }
            }
            Self::Memory(rest) => Ok(rest.take()),
        };
        chunk.map_err(Fault::at_source)
    }
}
