//! Times `ratline mirror` beside `skopeo sync` and `crane copy`, on 50 images and 2 GB, with 30 ms added to each request.
//!
//! Run it with `hack/bench-mirror`. The tools take turns within each run, each into an empty registry. The limit is the
//! time in which the two registries serve and store the same blobs with no delay and no other request.

#[path = "../tests/it/rig/mod.rs"]
mod rig;

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};
use std::{fs, thread};

use flate2::Compression;
use flate2::write::GzEncoder;
use rig::signing::isolated;
use rig::{Bundle, Catalog, Distribution, Image, Layer, Registry};
use serde_json::{Value, json};

const IMAGES: usize = 50;
/// A base layer that all images share, and the layers that each has to itself, in megabytes.
const BASE: usize = 30;
const OWN: [usize; 3] = [30, 9, 1];
const DELAY: Duration = Duration::from_millis(30);
const MOST_MIB: f64 = 48.0;

/// The repository and size of each blob, by digest.
type Blobs = BTreeMap<String, (String, u64)>;

fn main() -> ExitCode {
    let runs: usize = std::env::args().find_map(|argument| argument.parse().ok()).unwrap_or(3);
    let dir = tempfile::tempdir().unwrap();
    let source = start(&dir.path().join("source"));
    let from = delayed(&source.address);
    let blobs = generate(&Registry::at(&source.address), &from, dir.path());
    let (mut times, mut peak): (BTreeMap<&str, Vec<f64>>, f64) = Default::default();
    for _ in 0..runs {
        for tool in ["ratline mirror", "skopeo sync", "crane copy", "the registries' limit"] {
            let home = tempfile::tempdir_in(dir.path()).unwrap();
            let destination = start(home.path());
            let (to, started) = (delayed(&destination.address), Instant::now());
            let each_image = |copy: &(dyn Fn(&str) -> Command + Sync)| {
                in_parallel(4, (0..IMAGES).map(|n| format!("image-{n}:1")), |image| {
                    drop(rig::output(&mut copy(&image)))
                });
            };
            match tool {
                "ratline mirror" => peak = peak.max(mirror(dir.path(), &from, &to).1),
                "skopeo sync" => each_image(&|image| {
                    let mut skopeo = isolated("skopeo", home.path());
                    skopeo.args([
                        "--insecure-policy",
                        "sync",
                        "--all",
                        "--preserve-digests",
                        "--src=docker",
                        "--dest=docker",
                    ]);
                    skopeo.args(["--src-tls-verify=false", "--dest-tls-verify=false", &format!("{from}/{image}"), &to]);
                    skopeo
                }),
                "crane copy" => each_image(&|image| {
                    let mut crane = isolated("crane", home.path());
                    crane.args(["copy", &format!("{from}/{image}"), &format!("{to}/{image}")]);
                    crane
                }),
                _ => in_parallel(8, blobs.iter(), |blob| relay(&source.address, &destination.address, blob)),
            }
            times.entry(tool).or_default().push(started.elapsed().as_secs_f64());
            if tool == "ratline mirror" {
                let again = Instant::now();
                assert_eq!(mirror(dir.path(), &from, &to).0["blobs"], json!({"copied": 0, "bytes": 0, "mounted": 0}));
                times.entry("ratline mirror, again").or_default().push(again.elapsed().as_secs_f64());
            }
        }
    }
    times.values_mut().for_each(|all| all.sort_by(f64::total_cmp));
    let ratio = |tool: &str| times["ratline mirror"][runs / 2] / times[tool][runs / 2];
    println!("| Tool | Median, s | Range, s | ratline's time over this |\n|-|-|-|-|");
    for (tool, all) in &times {
        println!("| {tool} | {:.1} | {:.1}–{:.1} | {:.2} |", all[runs / 2], all[0], all[runs - 1], ratio(tool));
    }
    let bytes: u64 = blobs.values().map(|(_, size)| size).sum();
    println!(
        "\n{bytes} bytes. ratline's peak memory: {peak:.1} MiB. Load: {}",
        fs::read_to_string("/proc/loadavg").unwrap()
    );
    ExitCode::from(u8::from(ratio("skopeo sync") > 0.5 || ratio("crane copy") >= 1.0 || peak >= MOST_MIB))
}

fn start(dir: &Path) -> Distribution {
    Distribution::start(dir, json!({"log": {"level": "error", "accesslog": {"disabled": true}}}))
}

/// Pushes the images and a bundle that names them, and writes its catalog and extension in `dir`.
fn generate(registry: &Registry, address: &str, dir: &Path) -> Blobs {
    let mut noise = vec![0; BASE * 1_000_000];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    let layer = |name: String, megabytes: usize| {
        let mut gzip = GzEncoder::new(Vec::new(), Compression::none());
        gzip.write_all(name.as_bytes()).and_then(|()| gzip.write_all(&noise[..megabytes * 1_000_000])).unwrap();
        Layer { bytes: gzip.finish().unwrap().into(), ..Layer::gzip(name.as_bytes()) }
    };
    let (base, mut blobs) = (layer("base".to_owned(), BASE), Blobs::new());
    for n in 0..IMAGES {
        let layers = [base.clone()].into_iter().chain(OWN.map(|size| layer(format!("{n} {size}"), size))).collect();
        let manifest = registry.push_blobs(&format!("image-{n}"), &Image { layers, ..Image::default() });
        registry.push_manifest(&format!("image-{n}:1"), &manifest);
        for blob in rig::items(&manifest["layers"]).iter().chain([&manifest["config"]]) {
            blobs.insert(rig::text(&blob["digest"]), (format!("image-{n}"), blob["size"].as_u64().unwrap()));
        }
    }
    let images = Vec::from_iter((0..IMAGES).map(|n| json!({"image": format!("{address}/image-{n}:1")})));
    let bundle = Bundle::sample("op", "1.0.0")
        .edit_deployment(|spec| spec["template"]["spec"]["containers"][0]["image"] = images[0]["image"].clone())
        .edit_csv(|csv| csv["spec"]["relatedImages"] = json!(images));
    let catalog = Catalog::from([bundle]);
    catalog.push_bundles(registry, address, "bundles");
    rig::write_files(&dir.join("catalog"), &catalog.files(&format!("{address}/bundles")));
    let extension = json!({
        "apiVersion": "olm.operatorframework.io/v1", "kind": "ClusterExtension", "metadata": {"name": "op"},
        "spec": {"namespace": "op", "source": {"sourceType": "Catalog", "catalog": {"packageName": "op"}}},
    });
    fs::write(dir.join("extension.json"), extension.to_string()).unwrap();
    blobs
}

/// Its report, and the most MiB that it had resident.
fn mirror(dir: &Path, from: &str, to: &str) -> (Value, f64) {
    let mut command = rig::ratline();
    command
        .env_clear()
        .current_dir(dir)
        .args("mirror -f extension.json --catalog catalog --out out -o json".split(' '));
    command.args(["--to", to, "--plain-http", from, "--plain-http", to]);
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    let (status, mut peak) = (format!("/proc/{}/status", child.id()), 0.0);
    while child.try_wait().unwrap().is_none() {
        let lines = fs::read_to_string(&status).unwrap_or_default();
        let kib =
            lines.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim_end_matches("kB").trim().parse().ok());
        peak = kib.map_or(peak, |kib: f64| kib / 1024.0);
        thread::sleep(Duration::from_millis(20));
    }
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success());
    (serde_json::from_slice(&output.stdout).unwrap(), peak)
}

fn in_parallel<T>(threads: usize, items: impl Iterator<Item = T> + Send, work: impl Fn(T) + Sync) {
    let items = Mutex::new(items);
    let next = || items.lock().unwrap().next();
    thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(|| std::iter::from_fn(next).for_each(&work)))));
}

/// Moves one blob from socket to socket, with no hashing.
fn relay(from: &str, to: &str, (digest, (repository, size)): (&String, &(String, u64))) {
    let ask = |address: &str, line: &str, length: u64| {
        let mut socket = TcpStream::connect(address).unwrap();
        let head = format!("{line} HTTP/1.1\r\nHost: {address}\r\nContent-Length: {length}\r\n\r\n");
        socket.write_all(head.as_bytes()).unwrap();
        socket
    };
    let head = |socket: &mut TcpStream| {
        let (mut head, mut byte) = (String::new(), [0]);
        while !head.ends_with("\r\n\r\n") {
            socket.read_exact(&mut byte).unwrap();
            head.push(byte[0].into());
        }
        assert!(head.starts_with("HTTP/1.1 20"), "{head}");
        head
    };
    let started = head(&mut ask(to, &format!("POST /v2/{repository}/blobs/uploads/"), 0));
    let location = started.lines().find_map(|line| line.strip_prefix("Location: ")).unwrap();
    let mut download = ask(from, &format!("GET /v2/{repository}/blobs/{digest}"), 0);
    head(&mut download);
    let mut upload = ask(to, &format!("PUT {location}&digest={digest}"), *size);
    std::io::copy(&mut std::io::BufReader::with_capacity(256 << 10, download.take(*size)), &mut upload).unwrap();
    head(&mut upload);
}

/// An address that leads to `upstream`, and holds each request back for [`DELAY`].
fn delayed(upstream: &str) -> String {
    let (listener, upstream) = (TcpListener::bind("127.0.0.1:0").unwrap(), upstream.to_owned());
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let server = TcpStream::connect(&upstream).unwrap();
            for (from, to) in [(&client, &server), (&server, &client)] {
                let (from, to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                thread::spawn(move || forward(from, to));
            }
        }
    });
    address
}

/// A client waits for each response, so a request starts a read of its own.
fn forward(mut from: TcpStream, mut to: TcpStream) {
    let mut buffer = vec![0; 256 << 10];
    to.set_nodelay(true).ok();
    while let Ok(count @ 1..) = from.read(&mut buffer) {
        if ["GET /", "HEAD /", "POST /", "PUT /", "PATCH /"].iter().any(|start| buffer.starts_with(start.as_bytes())) {
            thread::sleep(DELAY);
        }
        if to.write_all(&buffer[..count]).is_err() {
            break;
        }
    }
    to.shutdown(Shutdown::Write).ok();
}
