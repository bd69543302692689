//! The flags for serving catalogs, and how starting with them can fail.

use std::io;
use std::path::PathBuf;

use crate::controller::listen::CannotListen;
use crate::controller::pull_secrets;

#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Catalogs")]
pub struct Options {
    /// Serve the catalogs' HTTP API on this address
    #[arg(long, value_name = "ADDR")]
    pub catalog_listen: Option<String>,
    /// Where clients reach that API, for status.urls.base [default: the Service, else the address]
    #[arg(long, value_name = "URL")]
    pub catalog_url: Option<url::Url>,
    /// Serve it over TLS with this PEM certificate chain, which is reloaded when it changes
    #[arg(long, value_name = "FILE", requires_all = ["catalog_tls_key", "catalog_listen"])]
    pub catalog_tls_cert: Option<PathBuf>,
    /// The PEM key of that certificate
    #[arg(long, value_name = "FILE", requires = "catalog_tls_cert")]
    pub catalog_tls_key: Option<PathBuf>,
    /// Serve it over TLS with a certificate that ratline makes and renews for this Service
    #[arg(long, value_name = "NAME", requires = "catalog_listen", conflicts_with = "catalog_tls_cert")]
    pub catalog_tls_service: Option<String>,
    #[command(flatten)]
    pub pull_secrets: pull_secrets::Options,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot clear unfinished pulls from the cache folder: {0}")]
    Store(io::Error),
    #[error("cannot serve TLS with --catalog-tls-cert and --catalog-tls-key: {0}")]
    Tls(String),
    #[error(transparent)]
    Listen(#[from] CannotListen),
}
