//! Why a catalog cannot be read.

use std::io;
use std::path::PathBuf;

use crate::decide::base::text;
use crate::decide::fbc;
use crate::registry::image::{self, Fault};

/// The label that names the catalog's folder in its image.
pub(super) const LABEL: &str = crate::decide::resolve::mirror::CATALOG_LABEL;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Image(#[from] image::Error),
    #[error("image {0} is not a catalog: it lacks the label {LABEL}")]
    Unlabelled(String),
    #[error("image {reference} has no files in {folder:?}, which its label {LABEL} names")]
    NoFiles { reference: String, folder: String },
    #[error("{}: line {line}: {cause}", text::printable(&path.to_string_lossy()))]
    File { path: PathBuf, line: usize, cause: String },
    #[error("cannot read {}: {cause}", path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error(transparent)]
    Unpack(#[from] Fault),
    #[error("cannot read the cached catalog: {0}")]
    Cache(io::Error),
    #[error(transparent)]
    Package(#[from] fbc::Error),
}

impl Error {
    /// Whether the same image would fail the same way again.
    pub(crate) fn lies_in_content(&self) -> bool {
        match self {
            Self::Image(error) => error.lies_in_content(),
            Self::Unpack(fault) => fault.lies_in_content(),
            Self::Unlabelled(_) | Self::NoFiles { .. } | Self::File { .. } | Self::Package(_) => true,
            Self::Read { .. } | Self::Cache(_) => false,
        }
    }
}
