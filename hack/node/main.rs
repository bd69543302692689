//! A stand-in node for `hack/cluster`: each pod becomes a plain process on a loopback address of its own.
//!
//! It pulls no image and runs nothing from one. The command line says which program stands for which image, and pods
//! with other images are left alone. Nothing is isolated. It ends, with its processes, when stdin closes or on a signal.

mod container;
mod files;
mod node;
mod pod;
mod probe;
mod services;

use std::collections::HashMap;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use clap::Parser;
use futures::{Stream, StreamExt};
use kube::api::DynamicObject;
use kube::runtime::watcher::{self, Event};
use ratline::decide::base::object::text;
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{oneshot, watch};

use node::{Node, Result};

#[derive(Parser)]
struct Args {
    /// The folder that hack/cluster printed; each pod's files and log go into its `pods`
    cluster: PathBuf,
    /// Run PROGRAM for each image whose name begins with IMAGE
    #[arg(value_name = "IMAGE=PROGRAM", required = true, value_parser = program)]
    programs: Vec<(String, PathBuf)>,
}

fn program(text: &str) -> Result<(String, PathBuf), String> {
    let (image, path) = text.split_once('=').ok_or("write IMAGE=PROGRAM")?;
    Ok((image.to_owned(), std::fs::canonicalize(path).map_err(|error| format!("{path}: {error}"))?))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let args = Args::parse();
    let node = Arc::new(Node::connect(&args.cluster, args.programs).await?);
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let (closed, stdin_closed) = oneshot::channel();
    std::thread::spawn(move || closed.send(std::io::stdin().lines().map_while(Result::ok).count()));
    // Leaving the runtime drops each pod's task, and that kills its process.
    tokio::select! {
        () = run_pods(&node) => {}
        () = services::route(&node, changes(&node, "Service")) => {}
        _ = stdin_closed => {}
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    Ok(())
}

/// Starts a task for each pod that has a program, and passes it every change of that pod.
async fn run_pods(node: &Arc<Node>) {
    let mut tasks: HashMap<String, watch::Sender<Value>> = HashMap::new();
    let mut changes = pin!(changes(node, "Pod"));
    while let Some((pod, exists)) = changes.next().await {
        let uid = text(&pod, "/metadata/uid").to_owned();
        if !exists {
            tasks.remove(&uid);
        } else if let Some(task) = tasks.get(&uid) {
            task.send_replace(pod);
        } else if let Some(container) = container::Container::of(node, &pod) {
            let (task, updates) = watch::channel(pod);
            tasks.insert(uid, task);
            tokio::spawn(pod::run(node.clone(), container, updates));
        }
    }
}

/// Each object of a kind as it changes, and whether it still exists.
fn changes(node: &Node, kind: &str) -> impl Stream<Item = (Value, bool)> + use<> {
    let events = watcher::watcher(node.api(kind, ""), watcher::Config::default());
    events.filter_map(async |event: watcher::Result<Event<DynamicObject>>| match event {
        Ok(Event::Apply(object) | Event::InitApply(object)) => Some((json!(object), true)),
        Ok(Event::Delete(object)) => Some((json!(object), false)),
        Ok(Event::Init | Event::InitDone) => None,
        Err(_) => {
            tokio::time::sleep(Duration::from_secs(1)).await;
            None
        }
    })
}
