//! Listens for the catalogs' HTTP API, with or without TLS.

use std::sync::Arc;

use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use super::certificate::Certificate;
use super::{Catalogs, Error, Options, access};
use crate::controller::{Shared, listen};
use crate::registry::catalog::{connections, http};

/// The Service in `config/`.
const DEFAULT_SERVICE: &str = "ratline-catalog";

/// Starts the server if the options ask for one, and returns the URL that clients reach it at.
pub(super) async fn start(options: &Options, shared: &Shared, catalogs: &Catalogs) -> Result<String, Error> {
    let service = options.catalog_tls_service.as_deref().unwrap_or(DEFAULT_SERVICE);
    let mut url = format!("https://{service}.{}.svc", shared.namespace);
    if let Some(address) = &options.catalog_listen {
        let tcp: TcpListener = listen(address).await?;
        let catalogs = catalogs.clone();
        // All clients share one lane, so that their tokens cannot crowd out the reconciles.
        let lane = shared.cluster.in_own_lane();
        let router = http::router(move |name, token| access::look_up(catalogs.clone(), lane.clone(), name, token));
        let certificate = match (&options.catalog_tls_cert, &options.catalog_tls_key) {
            (Some(chain), Some(key)) => Some(Certificate::from_files(chain, key).map_err(Error::Tls)?),
            _ => options.catalog_tls_service.as_ref().map(|service| Certificate::built_in(service, shared)),
        };
        if let (None, Ok(bound)) = (&options.catalog_tls_service, tcp.local_addr()) {
            url = format!("{}://{bound}", if certificate.is_some() { "https" } else { "http" });
        }
        tokio::spawn(connections::serve(tcp, certificate.map(acceptor).transpose()?, router));
    }
    Ok(options.catalog_url.as_ref().map_or(url, |given| given.as_str().trim_end_matches('/').to_owned()))
}

fn acceptor(certificate: Arc<Certificate>) -> Result<TlsAcceptor, Error> {
    let config: ServerConfig = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .map_err(|error| Error::Tls(error.to_string()))?
        .with_no_client_auth()
        .with_cert_resolver(certificate);
    Ok(Arc::new(config).into())
}
