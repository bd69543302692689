//! Plain bundles, from `ratline publish` to the uninstall.

mod publishing;
mod real;
mod running;

use serde_json::{Value, json};

use crate::planning::{Ran, run, save};
use crate::rig::{self, Scene};

/// Publishes to the scene's prefix.
fn publish(scene: &Scene, flags: &str) -> Ran {
    let proxy = &scene.registry_proxy.address;
    run(rig::ratline(), &format!("publish --to {} --plain-http {proxy} {flags}", scene.image_prefix()))
}

/// Publishes these objects as a version of the scene's package.
#[track_caller]
fn release(scene: &Scene, version: &str, objects: &[Value]) -> Value {
    publish(scene, &format!("-f {} --package {} --version {version} -o json", save(scene, objects), scene.name)).json()
}

/// Has the scene's ClusterCatalog serve the catalog that a run of `publish` has reported.
fn serve(scene: &Scene, report: &Value) {
    let reference = format!("{}/catalog@{}", scene.image_prefix(), rig::text(&report["catalogDigest"]));
    scene.apply(&scene.catalog_manifest(&scene.name, &reference, json!({})));
    scene.serves(&scene.name, &reference);
}

fn object(api_version: &str, kind: &str, name: &str, rest: Value) -> Value {
    let mut object = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}});
    rig::merge(&mut object, rest);
    object
}

/// Moves the objects of these kinds to a namespace.
fn placed(mut objects: Vec<Value>, kinds: &[&str], namespace: &str) -> Vec<Value> {
    for object in objects.iter_mut().filter(|object| kinds.iter().any(|kind| object["kind"] == *kind)) {
        object["metadata"]["namespace"] = namespace.into();
    }
    objects
}
