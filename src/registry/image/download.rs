//! One blob as a stream of chunks. A download that is cut goes on from where it stopped, for as long as it keeps
//! getting further.

use std::time::Duration;

use bytes::{Buf, Bytes};
use http::{Method, StatusCode, header};
use reqwest::Response;

use super::error::Fault;
use super::manifest::Descriptor;
use super::session::{Request, Session};
use crate::decide::base::reference::{Digest, Hasher};

const MAX_FRUITLESS_TRIES: u32 = 3;
const PAUSE: Duration = Duration::from_millis(100);

/// Checks a blob's bytes against its descriptor as they pass.
pub(super) struct Check {
    pub(super) digest: Digest,
    size: u64,
    hasher: Hasher,
    pub(super) seen: u64,
}

impl Check {
    pub(super) fn new(blob: &Descriptor) -> Self {
        Self { digest: blob.digest.clone(), size: blob.size, hasher: blob.digest.hasher(), seen: 0 }
    }

    /// Fails on the last chunk if the whole does not match, so that a wrong blob is never passed on in full.
    pub(super) fn add(&mut self, chunk: &[u8]) -> Result<(), Fault> {
        self.seen += chunk.len() as u64;
        self.hasher.update(chunk);
        if self.seen < self.size { Ok(()) } else { self.finish() }
    }

    pub(super) fn finish(&self) -> Result<(), Fault> {
        let intact = self.seen == self.size && self.hasher.clone().finish() == self.digest;
        intact.then_some(()).ok_or_else(|| Fault::Corrupt(self.digest.clone()))
    }
}

pub(super) struct Download {
    session: Session,
    response: Response,
    /// The place in the blob of the response's next byte.
    position: u64,
    pub(super) check: Check,
}

impl Download {
    /// Asks for the bytes that `check` has not seen yet.
    pub(super) async fn start(session: &Session, check: Check) -> Result<Self, Fault> {
        let (response, position) = request(session, &check).await?;
        Ok(Self { session: session.clone(), response, position, check })
    }

    /// The next chunk, or `None` once the whole blob has matched its digest.
    pub(super) async fn next(&mut self) -> Result<Option<Bytes>, Fault> {
        let mut outcome = self.read().await;
        for tries in 0..MAX_FRUITLESS_TRIES {
            if !matches!(outcome, Err(Fault::Transport(_))) {
                break;
            }
            if self.check.seen == self.check.size {
                return self.check.finish().map(|()| None);
            }
            tokio::time::sleep(PAUSE * tries).await;
            outcome = match request(&self.session, &self.check).await {
                Ok(resumed) => {
                    (self.response, self.position) = resumed;
                    self.read().await
                }
                Err(fault) => Err(fault),
            };
        }
        outcome
    }

    async fn read(&mut self) -> Result<Option<Bytes>, Fault> {
        while let Some(mut chunk) = self.session.chunk(&mut self.response).await? {
            // A server that ignores `Range` sends again what has been seen.
            let repeated = (self.check.seen - self.position).min(chunk.len() as u64);
            self.position += chunk.len() as u64;
            chunk.advance(repeated as usize);
            if !chunk.is_empty() {
                return self.check.add(&chunk).map(|()| Some(chunk));
            }
        }
        self.check.finish().map(|()| None)
    }
}

/// The response, and the place in the blob at which it starts.
async fn request(session: &Session, check: &Check) -> Result<(Response, u64), Fault> {
    let path = format!("blobs/{}", check.digest);
    if (1..check.size).contains(&check.seen) {
        let header = Some((header::RANGE, format!("bytes={}-{}", check.seen, check.size - 1)));
        match session.send(&Request { header, ..Request::new(Method::GET, &path) }).await {
            Ok(response) if response.status() == StatusCode::PARTIAL_CONTENT => return Ok((response, check.seen)),
            Err(Fault::Status(StatusCode::RANGE_NOT_SATISFIABLE)) => {}
            whole => return Ok((whole?, 0)),
        }
    }
    Ok((session.get(&path).await?, 0))
}
