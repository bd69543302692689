//! Opening a port that a flag names.

use std::io;

use tokio::net::TcpListener;

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {0}: {1}")]
pub struct CannotListen(String, io::Error);

/// `:PORT` stands for all addresses, as in the Go programs that ratline replaces.
pub async fn listen(address: &str) -> Result<TcpListener, CannotListen> {
    let full = if address.starts_with(':') { format!("0.0.0.0{address}") } else { address.to_owned() };
    TcpListener::bind(full).await.map_err(|error| CannotListen(address.to_owned(), error))
}
