//! Listens for the catalogs' HTTP API, with or without TLS.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::serve::Listener;
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use super::certificate::Certificate;
use super::{Catalogs, Error, Options};
use crate::catalog::http;
use crate::controller::{Shared, listen};

const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(10);
/// The Service in `config/`.
const DEFAULT_SERVICE: &str = "ratline-catalog";

/// Starts the server if the options ask for one, and returns the URL that clients reach it at.
pub(super) async fn start(options: &Options, shared: &Shared, catalogs: &Catalogs) -> Result<String, Error> {
    let service = options.catalog_tls_service.as_deref().unwrap_or(DEFAULT_SERVICE);
    let mut url = format!("https://{service}.{}.svc", shared.namespace);
    if let Some(address) = &options.catalog_listen {
        let tcp: TcpListener = listen(address).await?;
        let catalogs = catalogs.clone();
        let router = http::router(move |name| catalogs.clone().look_up(name));
        let certificate = match (&options.catalog_tls_cert, &options.catalog_tls_key) {
            (Some(chain), Some(key)) => Some(Certificate::from_files(chain, key).map_err(Error::Tls)?),
            _ => options.catalog_tls_service.as_ref().map(|service| Certificate::built_in(service, shared)),
        };
        if let (None, Ok(bound)) = (&options.catalog_tls_service, tcp.local_addr()) {
            url = format!("{}://{bound}", if certificate.is_some() { "https" } else { "http" });
        }
        match certificate {
            Some(certificate) => tokio::spawn(axum::serve(Tls::new(tcp, certificate)?, router).into_future()),
            None => tokio::spawn(axum::serve(Plain(tcp), router).into_future()),
        };
    }
    Ok(options.catalog_url.as_ref().map_or(url, |given| given.as_str().trim_end_matches('/').to_owned()))
}

/// Sends without delay: headers and body are separate writes, and the second would wait for an ACK.
struct Plain(TcpListener);

impl Listener for Plain {
    type Io = TcpStream;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (TcpStream, SocketAddr) {
        let (stream, peer) = Listener::accept(&mut self.0).await;
        _ = stream.set_nodelay(true);
        (stream, peer)
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }
}

/// Handshakes run side by side, so that a silent client holds up nobody.
struct Tls {
    plain: Plain,
    acceptor: TlsAcceptor,
    handshakes: JoinSet<Option<(TlsStream<TcpStream>, SocketAddr)>>,
}

impl Tls {
    fn new(tcp: TcpListener, certificate: Arc<Certificate>) -> Result<Self, Error> {
        let config: ServerConfig = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .map_err(|error| Error::Tls(error.to_string()))?
            .with_no_client_auth()
            .with_cert_resolver(certificate);
        Ok(Self { plain: Plain(tcp), acceptor: Arc::new(config).into(), handshakes: JoinSet::new() })
    }
}

impl Listener for Tls {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            tokio::select! {
                (stream, peer) = self.plain.accept() => {
                    let handshake = tokio::time::timeout(HANDSHAKE_DEADLINE, self.acceptor.accept(stream));
                    self.handshakes.spawn(async move { Some((handshake.await.ok()?.ok()?, peer)) });
                }
                Some(finished) = self.handshakes.join_next() => {
                    if let Ok(Some(connection)) = finished {
                        return connection;
                    }
                }
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.plain.local_addr()
    }
}
