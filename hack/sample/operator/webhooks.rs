//! Admission, which refuses a negative size, and conversion: `spec.size` was `spec.count` in `v1alpha1`.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use axum::routing::post;
use axum::serve::Listener;
use axum::{Json, Router};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

/// Serves in the background.
pub async fn serve(address: SocketAddr, certificates: &Path) -> crate::Result<()> {
    let chain = CertificateDer::pem_file_iter(certificates.join("tls.crt"))?.collect::<Result<_, _>>()?;
    let key = PrivateKeyDer::from_pem_file(certificates.join("tls.key"))?;
    let builder = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let config = builder.with_safe_default_protocol_versions()?.with_no_client_auth().with_single_cert(chain, key)?;
    let listener = Tls(TcpListener::bind(address).await?, Arc::new(config).into());
    let routes = Router::new()
        .route("/validate", post(async |Json(review)| answer(review, validate)))
        .route("/convert", post(async |Json(review)| answer(review, convert)));
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(())
}

fn answer(review: Value, respond: fn(&Value) -> Value) -> Json<Value> {
    let mut response = respond(&review["request"]);
    response["uid"] = review["request"]["uid"].clone();
    Json(json!({"apiVersion": review["apiVersion"], "kind": review["kind"], "response": response}))
}

fn validate(request: &Value) -> Value {
    match request["object"]["spec"]["size"].as_i64() {
        Some(..0) => json!({"allowed": false, "status": {"message": "spec.size is negative"}}),
        _ => json!({"allowed": true}),
    }
}

fn convert(request: &Value) -> Value {
    let wanted = request["desiredAPIVersion"].as_str().unwrap_or_default();
    let (from, to) = if wanted.ends_with("/v1") { ("count", "size") } else { ("size", "count") };
    let mut widgets = request["objects"].as_array().cloned().unwrap_or_default();
    for widget in &mut widgets {
        widget["apiVersion"] = wanted.into();
        if let Some(amount) = widget.get_mut("spec").and_then(|spec| spec.as_object_mut()?.remove(from)) {
            widget["spec"][to] = amount;
        }
    }
    json!({"result": {"status": "Success"}, "convertedObjects": widgets})
}

struct Tls(TcpListener, TlsAcceptor);

impl Listener for Tls {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            let (stream, peer) = Listener::accept(&mut self.0).await;
            if let Ok(Ok(stream)) = tokio::time::timeout(Duration::from_secs(5), self.1.accept(stream)).await {
                return (stream, peer);
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.0.local_addr()
    }
}
