//! Taking operators over from OLM, starting from state that is laid out as OLM leaves it.

mod helm;
mod plain;
mod v0;
mod v1;

use std::collections::BTreeMap;
use std::sync::mpsc;
use std::time::Duration;

use ratline::decide::base::limits::Limits;
use ratline::decide::base::object::ObjectKey;
use ratline::decide::bundle::certs::Material;
use ratline::decide::bundle::{self, Config};
use reqwest::Method;
use serde_json::{Value, json};

use crate::rig::{Bundle, Cluster, Controller, Fault, Proxy, Scene, items, text, until};

/// The objects that the CSV and manifests of a bundle come to.
fn render(scene: &Scene, bundle: &Bundle, watch: &str, config: Option<&Value>) -> Vec<Value> {
    let parsed = bundle::Bundle::parse(&bundle.files(), &Limits::DEFAULT).unwrap();
    parsed.render(&scene.name, watch, &Config::parse(config).unwrap()).unwrap().objects
}

/// The kind and the name, as the rig takes them.
fn address(object: &Value) -> (String, String) {
    let key = ObjectKey::of(object);
    (format!("{}/{}", text(&object["apiVersion"]), key.kind), format!("{}/{}", key.namespace, key.name))
}

fn live(scene: &Scene, object: &Value) -> Option<Value> {
    let (kind, name) = address(object);
    scene.get(&kind, &name)
}

/// Creates or patches an object on the client side, as both OLMs do.
fn write(scene: &Scene, manager: &str, object: &Value) -> Value {
    let (kind, name) = address(object);
    until(&kind, || scene.path(&kind, &name).is_ok());
    let path = scene.path(&kind, &name).unwrap();
    let (method, path, format) = match scene.exists(&kind, &name) {
        true => (Method::PATCH, path.as_str(), "application/merge-patch+json"),
        false => (Method::POST, path.rsplit_once('/').unwrap().0, "application/json"),
    };
    scene.request(method, &format!("{path}?fieldManager={manager}"), Some((format, object))).unwrap()
}

fn owned_by(owner: &Value) -> Value {
    let Value::Object(metadata) = &owner["metadata"] else { panic!("{owner}") };
    json!([{"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": metadata["name"], "uid": metadata["uid"]}])
}

/// The data of a certificate Secret for the sample's Service, under a CA that is not named as ratline names its own.
fn foreign_certificate(scene: &Scene) -> Value {
    let host = format!("{0}-service.{0}.svc", scene.name);
    let made = rcgen::generate_simple_self_signed([host]).unwrap();
    let encode = |pem: String| k8s_openapi::ByteString(pem.into_bytes());
    let (certificate, key) = (encode(made.cert.pem()), encode(made.signing_key.serialize_pem()));
    json!({"tls.crt": certificate, "tls.key": key, "ca.crt": certificate})
}

/// Checks that the sample's validating webhook trusts what is in its Service's Secret.
#[track_caller]
fn assert_trusted(scene: &Scene) -> Value {
    let data = scene.object("Secret", &scene.within(&scene.named("service-cert")))["data"].take();
    assert!(Material::read(&serde_json::from_value(data.clone()).unwrap()).is_some());
    let webhooks = scene.object("ValidatingWebhookConfiguration", &format!("validate.{}.example.com", scene.name));
    assert_eq!(webhooks["webhooks"][0]["clientConfig"]["caBundle"], data["ca.crt"]);
    data
}

/// Checks that each object is the same one still, and is ratline's alone.
#[track_caller]
fn assert_adopted(scene: &Scene, objects: &[Value]) {
    for before in objects {
        let now = live(scene, before).unwrap_or_else(|| panic!("{} is gone", ObjectKey::of(before)))["metadata"].take();
        assert_eq!((&now["uid"], &now["ownerReferences"]), (&before["metadata"]["uid"], &Value::Null), "{now}");
        let labels: BTreeMap<String, String> = serde_json::from_value(now["labels"].clone()).unwrap();
        assert_eq!(labels["olm.operatorframework.io/owner-name"], scene.name);
        assert!(!labels.contains_key("olm.owner") && !labels.values().any(|value| value == "Helm"), "{now}");
        let managers: Vec<String> = items(&now["managedFields"]).iter().map(|entry| text(&entry["manager"])).collect();
        assert!(
            !managers.iter().any(|name| ["operator-controller", "olm", "catalog"].contains(&name.as_str())),
            "{now}"
        );
    }
}

/// With a variable and a ConfigMap key that only an upgrade which owns their fields can drop.
fn with_legacy(bundle: Bundle) -> Bundle {
    let settings = json!({"version": bundle.version, "legacy": "yes"});
    bundle
        .manifest(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}, "data": settings}))
        .edit_deployment(|spec| {
            spec["template"]["spec"]["containers"][0]["env"] = json!([{"name": "LEGACY", "value": "yes"}])
        })
}

#[track_caller]
fn assert_legacy_dropped(scene: &Scene) {
    assert_eq!(scene.object("ConfigMap", &scene.within("settings"))["data"]["legacy"], Value::Null);
    let containers = scene.deployment().unwrap()["spec"]["template"]["spec"]["containers"].to_string();
    assert!(!containers.contains("LEGACY"), "{containers}");
}

/// A scene whose controller reaches the API server through a proxy.
fn proxied(cluster: &std::sync::Arc<Cluster>) -> (Scene, Proxy) {
    let proxy = cluster.api_proxy();
    let controller = Controller::on(cluster).through(&proxy).start();
    (Scene::on(cluster).under(&controller), proxy)
}

/// Kills the controller after each write, and starts it again, until `done`. Returns how often.
fn kill_at_each_write(scene: &Scene, proxy: &Proxy, start: impl FnOnce(), mut done: impl FnMut() -> bool) -> usize {
    let (killed, kills) = mpsc::channel();
    let controller = scene.controller().clone();
    proxy.inject("/", move |request| {
        // Events and the status are written again after each start, so killing there would never end.
        if !request.is_write() || request.path.contains("/events") || request.path.contains("/status") {
            return Fault::None;
        }
        let (controller, killed) = (controller.clone(), killed.clone());
        Fault::After(Box::new(move || {
            controller.kill();
            killed.send(()).ok();
            Fault::Down
        }))
    });
    start();
    let mut count = 0;
    until("the takeover to end", || {
        while kills.recv_timeout(Duration::from_millis(300)).is_ok() && !done() {
            kills.try_iter().for_each(drop);
            scene.controller().respawn();
            count += 1;
        }
        done()
    });
    proxy.heal("/");
    scene.controller().restart();
    count
}
