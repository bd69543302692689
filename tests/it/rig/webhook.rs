//! Stands in for an operator's webhook server. It closes each connection, so every call checks the certificate anew.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use ratline::decide::bundle::certs::Pair;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

use super::text;

/// Makes a review's `response` from the first segment of the path and the review's `request`.
type Answer = fn(&str, &Value) -> Value;

pub struct Webhook {
    /// `None` once it is stopped.
    tls: Arc<Mutex<Option<Arc<ServerConfig>>>>,
    address: SocketAddr,
}

impl Webhook {
    /// Listens on the cluster IP and first port of `service`. In the rig, cluster IPs are loopback addresses.
    pub fn serve(service: &Value, pair: &Pair, answer: Answer) -> Self {
        let port = service["spec"]["ports"][0]["port"].as_u64().unwrap().try_into().unwrap();
        let listener = TcpListener::bind((text(&service["spec"]["clusterIP"]), port)).unwrap();
        let tls = Arc::new(Mutex::new(Some(server_config(pair))));
        let address = listener.local_addr().unwrap();
        let current = tls.clone();
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let Some(config) = current.lock().unwrap().clone() else { break };
                let connection = ServerConnection::new(config).unwrap();
                std::thread::spawn(move || respond(StreamOwned::new(connection, socket), answer));
            }
        });
        Self { tls, address }
    }

    pub fn present(&self, pair: &Pair) {
        *self.tls.lock().unwrap() = Some(server_config(pair));
    }

    /// Frees its address. Dropping it does not.
    pub fn stop(&self) {
        *self.tls.lock().unwrap() = None;
        TcpStream::connect(self.address).ok();
    }
}

/// Admits everything, and converts by changing only `apiVersion`.
pub fn agree(_: &str, request: &Value) -> Value {
    let mut objects = super::items(&request["objects"]).to_vec();
    objects.iter_mut().for_each(|object| object["apiVersion"] = request["desiredAPIVersion"].clone());
    json!({"allowed": true, "result": {"status": "Success"}, "convertedObjects": objects})
}

fn server_config(pair: &Pair) -> Arc<ServerConfig> {
    let chain = vec![CertificateDer::from_pem_slice(&pair.certificate).unwrap()];
    let key = PrivateKeyDer::from_pem_slice(&pair.key).unwrap();
    let builder = ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    Arc::new(builder.with_single_cert(chain, key).unwrap())
}

fn respond(stream: impl Read + Write, answer: Answer) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    let head: Vec<_> = stream.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let Some(length) = head.iter().find_map(|line| line.strip_prefix("Content-Length: ")) else { return Ok(()) };
    let mut body = vec![0; length.parse().unwrap()];
    stream.read_exact(&mut body)?;
    let mut review: Value = serde_json::from_slice(&body)?;
    let request = review["request"].take();
    review["response"] = answer(head[0].split(['/', '?']).nth(1).unwrap(), &request);
    review["response"]["uid"] = request["uid"].clone();
    let body = review.to_string();
    let head = "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Type: application/json\r\nContent-Length";
    stream.get_mut().write_all(format!("{head}: {}\r\n\r\n{body}", body.len()).as_bytes())?;
    stream.get_mut().flush()
}
