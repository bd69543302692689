//! The physical baselines: the part of the work that no installer can leave out.
//!
//! Neither spends its time in the harness's own code, which may be unoptimised: one is in the crates that `hack/bench`
//! has optimised, the other in curl.

use std::fmt::Write as _;
use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::{Duration, Instant};

use flate2::bufread::GzDecoder;
use serde_json::Value;
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use crate::rig::{self, Cluster, Registry, text};

const BUFFER: usize = 256 << 10;
/// Requests in flight, over one HTTP/2 connection.
const AT_ONCE: &str = "50";
/// Like ratline, the baseline spares the API server a second parse of each object.
const QUERY: &str = "fieldManager=bench&fieldValidation=Ignore";

/// Hashes what passes through it.
pub struct Hashing<T> {
    pub inner: T,
    hash: Sha256,
}

impl<T> Hashing<T> {
    pub fn new(inner: T) -> Self {
        Self { inner, hash: Sha256::new() }
    }

    pub fn digest(&self) -> String {
        format!("sha256:{}", hex::encode(self.hash.clone().finalize()))
    }
}

impl<T: Read> Read for Hashing<T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.inner.read(buffer).inspect(|length| self.hash.update(&buffer[..*length]))
    }
}

impl<T: Write> Write for Hashing<T> {
    fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
        self.inner.write(buffer).inspect(|length| self.hash.update(&buffer[..*length]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

/// Downloads a layer, checks its SHA-256 and inflates it, in one stream that keeps nothing.
pub fn unpack(registry: &Registry, repository: &str, digest: &str) -> Duration {
    let start = Instant::now();
    let mut socket = TcpStream::connect(&registry.address).unwrap();
    socket.write_all(format!("GET /v2/{repository}/blobs/{digest} HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
    let mut response: BufReader<TcpStream> = BufReader::new(socket);
    response.by_ref().lines().find(|header| header.as_ref().unwrap().is_empty());
    let mut body: Hashing<BufReader<TcpStream>> = Hashing::new(response);
    let mut archive = GzDecoder::new(BufReader::with_capacity(BUFFER, &mut body));
    let mut buffer: Vec<u8> = vec![0; BUFFER];
    while archive.read(&mut buffer).unwrap() > 0 {}
    drop(archive);
    assert_eq!(body.digest(), digest);
    start.elapsed()
}

/// Server-side applies, written out beforehand so that sending them is all that is left to time.
pub struct Batch {
    folder: TempDir,
}

impl Batch {
    pub fn new(cluster: &Cluster, objects: &[Value]) -> Self {
        let folder: TempDir = tempfile::tempdir_in(&cluster.dir).unwrap();
        let token: String = fs::read_to_string(cluster.dir.join("admin.token")).unwrap();
        let mut config: String = String::new();
        for (index, object) in objects.iter().enumerate() {
            let kind: String = format!("{}/{}", text(&object["apiVersion"]), text(&object["kind"]));
            let metadata: &Value = &object["metadata"];
            let name: String = format!("{}/{}", text(&metadata["namespace"]), text(&metadata["name"]));
            fs::write(folder.path().join(index.to_string()), object.to_string()).unwrap();
            let options: [(&str, &str); 8] = [
                ("url", &format!("{}{}?{QUERY}", cluster.server, cluster.path(&kind, &name).unwrap())),
                ("request", "PATCH"),
                ("header", "content-type: application/apply-patch+yaml"),
                ("header", &format!("authorization: Bearer {}", token.trim())),
                ("data-binary", &format!("@{index}")),
                ("cacert", "../ca.crt"),
                ("noproxy", "*"),
                ("output", "/dev/null"),
            ];
            config += if index == 0 { "fail\n" } else { "next\nfail\n" };
            options.iter().for_each(|(option, value)| writeln!(config, "{option} = \"{value}\"").unwrap());
        }
        fs::write(folder.path().join("config"), config).unwrap();
        Self { folder }
    }

    pub fn send(&self) -> Duration {
        let mut curl = Command::new("curl");
        curl.args(["--no-progress-meter", "--fail-early", "--parallel", "--parallel-max", AT_ONCE]);
        let start = Instant::now();
        rig::output(curl.args(["--config", "config"]).current_dir(&self.folder));
        start.elapsed()
    }
}
