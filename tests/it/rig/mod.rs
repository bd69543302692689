//! What tests and benchmarks stand on: a real control plane and registry, `ratline run`, and a played kubelet.
//!
//! ```ignore
//! let scene = Scene::shared();
//! scene.publish(scene.chain(&["1.0.0", "1.1.0", "1.2.0"]));
//! let extension = scene.install_at("1.0.0");
//! scene.hold("1.1.0");
//! extension.pin("1.2.0");
//! extension.says("Available", "CrashLoopBackOff");
//! scene.release("1.1.0");
//! extension.reaches("1.2.0");
//! assert_eq!(extension.history(), ["1.0.0", "1.1.0", "1.2.0"]);
//! ```
//!
//! | Need | Take |
//! |-|-|
//! | the controller, undisturbed | [`Scene::shared`] |
//! | to kill it, give it flags, or install objects with fixed names | [`Scene::private`], or [`Scene::on`] and a [`Controller`] |
//! | an operator that really runs | [`Programs::shared`] |
//! | an API server or a registry alone | [`Cluster::shared`] |
//! | the command line | [`ratline`] |
//!
//! Everything blocks, and panics on what it does not expect. The binary is used only as a user would use it.

#![allow(dead_code, unused_imports, reason = "the tests and the benchmarks each use a part")]

mod api;
mod bundle;
mod catalog;
mod cluster;
mod controller;
pub mod corpus;
mod distribution;
mod extension;
mod kubelet;
pub mod process;
mod programs;
mod proxy;
mod registry;
mod scene;
pub mod signing;
mod storm;
mod webhook;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use serde_json::Value;
use tokio::runtime::{Handle, Runtime};

pub use api::{Api, Refused, Watch};
pub use bundle::Bundle;
pub use catalog::Catalog;
pub use cluster::{Audited, Cluster};
pub use controller::{Controller, Launch, NAMESPACE};
pub use distribution::Distribution;
pub use extension::{Condition, Extension, Record};
pub use programs::{Node, Programs, with_flag};
pub use proxy::{Fault, Proxy, Request};
pub use registry::{CATALOG_LABEL, Files, Image, Layer, Registry, digest, read_files, write_files};
pub use scene::Scene;
pub use storm::Storm;
pub use webhook::{Webhook, agree};

/// How long a wait lasts before it fails. It bounds a hang; it measures nothing.
pub const PATIENCE: Duration = Duration::from_secs(120);

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

/// Runs `future` on the rig's runtime. Also works from within another one.
pub fn block_on<T: Send>(future: impl Future<Output = T> + Send) -> T {
    if Handle::try_current().is_err() {
        return RUNTIME.block_on(future);
    }
    std::thread::scope(|scope| scope.spawn(|| RUNTIME.block_on(future)).join().unwrap())
}

/// An HTTP client that ignores the environment's proxies, and follows no redirect.
pub fn http() -> reqwest::ClientBuilder {
    reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none()).tls_certs_only([])
}

/// The status and body of a plain GET; `None` if nothing answers.
pub fn fetch(url: &str) -> Option<(u16, String)> {
    block_on(async {
        let response = http().timeout(PATIENCE).build().unwrap().get(url).send().await.ok()?;
        Some((response.status().as_u16(), response.text().await.ok()?))
    })
}

/// The root of the repository.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// The binary: the one that `RATLINE` names, else the one that cargo built. It sees no cluster until given one.
pub fn ratline() -> Command {
    let mut command = Command::new(binary());
    command.env("KUBECONFIG", "/dev/null").env_remove("KUBERNETES_SERVICE_HOST");
    // The user's own cache is left alone, and no test depends on what another has pulled.
    command.env("RATLINE_CATALOG_CACHE_BYTES", "0");
    command
}

fn binary() -> PathBuf {
    std::env::var_os("RATLINE").map_or_else(|| env!("CARGO_BIN_EXE_ratline").into(), PathBuf::from)
}

/// Runs `command`, which must succeed, and returns what it printed.
#[track_caller]
pub fn output(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {:?}: {error}", command.get_program()));
    let arguments: Vec<_> = command.get_args().collect();
    assert!(output.status.success(), "{arguments:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Polls until `probe` gives a value.
#[track_caller]
pub fn eventually<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    eventually_within(PATIENCE, what, probe)
}

#[track_caller]
pub fn eventually_within<T>(patience: Duration, what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(start.elapsed() < patience, "waited {patience:?} in vain for {what}");
        // Often at first, so that a benchmark's reading is off by a twentieth at most.
        std::thread::sleep((start.elapsed() / 20).clamp(Duration::from_millis(20), Duration::from_millis(500)));
    }
}

/// Polls until `holds`.
#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()));
}

/// Checks for `seconds` that `holds` stays true.
#[track_caller]
pub fn stays(seconds: u64, what: &str, mut holds: impl FnMut() -> bool) {
    let end = Instant::now() + Duration::from_secs(seconds);
    while Instant::now() < end {
        assert!(holds(), "no longer true: {what}");
        std::thread::sleep(Duration::from_millis(200));
    }
}

/// Applies a JSON merge patch.
pub fn merge(target: &mut Value, patch: Value) {
    let (Some(fields), true) = (target.as_object_mut(), patch.is_object()) else {
        *target = patch;
        return;
    };
    for (key, value) in patch.as_object().unwrap().clone() {
        if value.is_null() {
            fields.remove(&key);
        } else {
            merge(fields.entry(key).or_insert(Value::Null), value);
        }
    }
}

/// The items of a JSON array; none if it is absent.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A JSON string; empty if it is absent.
pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

/// What a page of the docs shows `command` to print.
pub fn documented(page: &str, command: &str) -> String {
    let page = std::fs::read_to_string(root().join("docs").join(page)).unwrap();
    page.split_once(&format!("$ {command}\n")).unwrap().1.split("```").next().unwrap().to_owned()
}
