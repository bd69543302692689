//! Serves HTTP so that no number of slow or silent clients can use up the process's memory or file descriptors.
//!
//! A connection is closed once nothing could be sent on it for [`PATIENCE`]. At [`MAX_CONNECTIONS`], a new client takes
//! the place of the one that has been silent longest, or waits while all are busy.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use axum::Router;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

/// Half of the 1,024 file descriptors that a container may be limited to.
const MAX_CONNECTIONS: usize = 512;
const PATIENCE: Duration = Duration::from_secs(30);
/// The patience while a new client waits for a place.
const PATIENCE_WHEN_FULL: Duration = Duration::from_secs(2);
/// For a request's head, and for what waits to be sent at each of the HTTP and TLS layers.
const BUFFER_BYTES: usize = 16 << 10;

/// When something was last sent on a connection.
#[derive(Clone)]
struct LastSent(Arc<Mutex<Instant>>);

impl LastSent {
    fn elapsed(&self) -> Duration {
        self.0.lock().elapsed()
    }

    fn note(&self, written: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        if written.is_ready() {
            *self.0.lock() = Instant::now();
        }
        written
    }
}

pub(crate) async fn serve(mut listener: TcpListener, tls: Option<TlsAcceptor>, router: Router) {
    let mut open: Vec<(LastSent, AbortOnDropHandle<()>)> = Vec::new();
    loop {
        let accepted = tokio::time::timeout(PATIENCE / 10, Listener::accept(&mut listener)).await;
        open.retain(|(sent, task)| !task.is_finished() && sent.elapsed() < PATIENCE);
        let Ok((stream, _)) = accepted else { continue };
        while open.len() >= MAX_CONNECTIONS {
            match open.iter().map(|(sent, _)| sent.elapsed()).zip(0..).max() {
                Some((silence, at)) if silence >= PATIENCE_WHEN_FULL => drop(open.swap_remove(at)),
                _ => tokio::time::sleep(Duration::from_millis(20)).await,
            }
            open.retain(|(_, task)| !task.is_finished());
        }
        let sent = LastSent(Arc::new(Mutex::new(Instant::now())));
        let task = tokio::spawn(converse(Watched::new(stream, sent.clone()), tls.clone(), router.clone()));
        open.push((sent, AbortOnDropHandle::new(task)));
    }
}

async fn converse(stream: Watched, tls: Option<TlsAcceptor>, router: Router) {
    let mut http = http1::Builder::new();
    http.max_buf_size(BUFFER_BYTES);
    let service = TowerToHyperService::new(router);
    let Some(tls) = tls else { return drop(http.serve_connection(TokioIo::new(stream), service).await) };
    if let Ok(stream) = tls.accept_with(stream, |session| session.set_buffer_limit(Some(BUFFER_BYTES))).await {
        drop(http.serve_connection(TokioIo::new(stream), service).await);
    }
}

/// A socket that notes each write that succeeds.
struct Watched {
    stream: TcpStream,
    sent: LastSent,
}

impl Watched {
    fn new(stream: TcpStream, sent: LastSent) -> Self {
        // Headers and body are separate writes, and the second would wait for an ACK.
        _ = stream.set_nodelay(true);
        // The kernel would otherwise queue megabytes for each client, which count against the container's memory.
        #[cfg(target_os = "linux")]
        drop(socket2::SockRef::from(&stream).set_tcp_notsent_lowat(64 << 10));
        Self { stream, sent }
    }
}

impl AsyncRead for Watched {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Watched {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let Self { stream, sent } = self.get_mut();
        sent.note(Pin::new(stream).poll_write_vectored(cx, parts))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
