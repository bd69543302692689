//! Why a pull failed. No message holds a credential, a URL's query or text from a response body, and none changes
//! from one attempt to the next, so that a status that quotes it is not rewritten.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use http::StatusCode;

use crate::decide::base::reference::{Digest, Invalid};
use crate::decide::base::text;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("invalid image reference {reference:?}: {cause}")]
    Reference { reference: String, cause: Invalid },
    #[error("{}: {cause}", path.display())]
    Configuration { path: PathBuf, cause: String },
    #[error("image {reference} is forbidden by {}: {} rejects it", path.display(), text::printable(rule))]
    Rejected { reference: String, path: PathBuf, rule: String },
    #[error("image {reference} is forbidden by {}", path.display())]
    Forbidden { reference: String, path: PathBuf },
    #[error("cannot pull {reference}: {}", describe(attempts))]
    Pull { reference: String, attempts: Vec<Attempt> },
}

impl Error {
    /// Whether trying again cannot help.
    pub fn is_terminal(&self) -> bool {
        matches!(self, Self::Reference { .. })
    }

    /// How long the registry asked to be left alone, if it was the only place to ask.
    pub fn retry_after(&self) -> Option<Duration> {
        let Self::Pull { attempts, .. } = self else { return None };
        let waits = attempts.iter().map(|attempt| match attempt.fault {
            Fault::Busy { wait, .. } => Some(wait),
            _ => None,
        });
        waits.min().flatten()
    }

    pub(crate) fn lies_in_content(&self) -> bool {
        matches!(self, Self::Pull { attempts, .. } if attempts.iter().any(|attempt| attempt.fault.lies_in_content()))
    }

    /// Whether what was pulled could not be written.
    pub(crate) fn lies_in_disk(&self) -> bool {
        matches!(self, Self::Pull { attempts, .. } if attempts.iter().any(|it| matches!(it.fault, Fault::Disk(_))))
    }

    pub(super) fn configuration(path: impl Into<PathBuf>, cause: impl ToString) -> Self {
        Self::Configuration { path: path.into(), cause: cause.to_string() }
    }
}

/// What went wrong at one of the places that may hold an image.
#[derive(Debug)]
pub struct Attempt {
    /// Where, if not under the image's own name.
    pub(super) mirror: Option<String>,
    pub(super) fault: Fault,
}

fn describe(attempts: &[Attempt]) -> String {
    let parts = attempts.iter().map(|Attempt { mirror, fault }| match mirror {
        Some(mirror) => format!("at {mirror}: {fault}"),
        None => fault.to_string(),
    });
    text::printable(&text::list(parts, "; ", 8))
}

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("{0}")]
    Transport(String),
    #[error("the registry stalled for longer than --pull-stall-seconds ({0})")]
    Stalled(u64),
    #[error("the pull took longer than --pull-timeout-seconds ({0})")]
    Overdue(u64),
    #[error("the pull was abandoned")]
    Abandoned,
    #[error("unauthorized ({status}): {}", match (.trouble, .anonymous) {
        (Some(trouble), _) => format!("a login could not be read: {trouble}"),
        (None, true) => "no credentials match this image; add a pull secret, or check that the image exists".to_owned(),
        (None, false) => "the registry refused the credentials for this image".to_owned(),
    })]
    Denied { status: StatusCode, anonymous: bool, trouble: Option<String> },
    #[error(
        "the registry redirected to {origin}, which answered {status}; check that a proxy or firewall lets that host through"
    )]
    Storage { origin: String, status: StatusCode },
    #[error("refused by {}: {cause}", path.display())]
    Untrusted { path: PathBuf, cause: String },
    #[error("cannot read the signatures: {0}")]
    Lookaside(String),
    #[error("{0} not found (404)")]
    NotFound(String),
    #[error("the registry answered {status} with Retry-After, which is obeyed")]
    Busy { status: StatusCode, wait: Duration },
    #[error("the registry answered {0}")]
    Status(StatusCode),
    #[error("{0}")]
    Protocol(String),
    #[error("the content sent for {0} does not match that digest")]
    Corrupt(Digest),
    #[error("{what} exceeds the limit of {limit}; raise --{flag} to allow it")]
    Limit { what: String, limit: u64, flag: &'static str },
    #[error("a layer is not a tar archive, plain or compressed with gzip or zstd: {0}")]
    Archive(io::Error),
    #[error("archive entry {0:?} points outside the image's root")]
    Escape(PathBuf),
    #[error("{path:?} is a link to {target:?}, which is not among the files read from this image")]
    Link { path: PathBuf, target: PathBuf },
    #[error("cannot write to the cache: {0}")]
    Disk(io::Error),
    #[error("{}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error("the repository does not exist, and this registry makes none on a push; create it (--dry-run lists all)")]
    NoRepository,
    /// In a copy, which has a destination too.
    #[error("at the source: {0}")]
    Source(Box<Self>),
}

impl Fault {
    pub(super) fn at_source(self) -> Self {
        Self::Source(Box::new(self))
    }

    pub(super) fn in_file(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::File { path: path.to_owned(), cause }
    }

    /// Whether the same image would fail the same way again, from any mirror.
    pub(crate) fn lies_in_content(&self) -> bool {
        matches!(self, Self::Limit { .. } | Self::Archive(_) | Self::Escape(_) | Self::Link { .. })
    }
}

impl From<reqwest::Error> for Fault {
    fn from(error: reqwest::Error) -> Self {
        // A redirect's URL is often signed, which makes it a credential.
        let host = error.url().map(|url| url.origin().ascii_serialization());
        let cause = text::causes(&error.without_url());
        let hint = if cause.contains("invalid peer certificate") {
            "; a private CA belongs in --pull-cas-dir"
        } else if cause.contains("InvalidContentType") {
            "; a registry without TLS must be named by --plain-http"
        } else {
            ""
        };
        Self::Transport(format!("{}: {cause}{hint}", host.as_deref().unwrap_or("download")))
    }
}
