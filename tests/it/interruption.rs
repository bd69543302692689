//! Takeover, upgrade, rollback and uninstall, interrupted at every API write, end as they do undisturbed.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Mutex};

use reqwest::Method;
use serde_json::{Value, json};

use crate::rig::{Cluster, Controller, Extension, Fault, NAMESPACE, Proxy, Request, Scene, merge, text};
use crate::sparing::{database, is_free, owned_claim, with_login};

const KINDS: [&str; 9] = [
    "CustomResourceDefinition",
    "ServiceAccount",
    "ClusterRole",
    "ClusterRoleBinding",
    "ConfigMap",
    "Secret",
    "Service",
    "Deployment",
    "ValidatingWebhookConfiguration",
];

/// The extension's objects by kind and name, without what differs by chance, and the names of its stored Secrets.
fn snapshot(scene: &Scene, extension: &Extension) -> BTreeMap<String, Value> {
    let mut objects = BTreeMap::new();
    let ca =
        scene.get("Secret", &scene.within(&scene.named("service-cert"))).map(|secret| secret["data"]["ca.crt"].clone());
    for (kind, mut object) in KINDS.iter().flat_map(|kind| extension.owned(kind).into_iter().map(move |it| (kind, it)))
    {
        let Value::Object(mut metadata) = object["metadata"].take() else { panic!() };
        let name = format!("{kind} {}", text(&metadata["name"]));
        metadata.retain(|key, _| key == "labels" || key == "annotations");
        object["metadata"] = metadata.into();
        let by_chance = match *kind {
            "Secret" => json!({"data": null}),
            "Service" => json!({"spec": {"clusterIP": null, "clusterIPs": null}}),
            "Deployment" => json!({
                "metadata": {"annotations": {"deployment.kubernetes.io/revision": null}},
                "spec": {"template": {"metadata": {"annotations": {"ratline/certificate": null}}}},
            }),
            _ => json!({}),
        };
        if let Some(trusted) = object.pointer_mut("/webhooks/0/clientConfig/caBundle") {
            assert_eq!(Some(trusted.take()), ca);
        }
        merge(&mut object, by_chance);
        object["status"].take();
        objects.insert(name, object);
    }
    let stored = scene.list("Secret", NAMESPACE, &format!("ratline/extension={}", scene.name));
    objects.extend(stored.iter().map(|secret| (text(&secret["metadata"]["name"]), Value::Null)));
    objects
}

/// Goes through an extension's whole life, and returns how the cluster stood after each part of it.
fn live_through(scene: &Scene) -> Vec<BTreeMap<String, Value>> {
    let first = json!({"namespace": scene.name, "name": "first"});
    scene.apply(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": first, "data": {"mine": "stays"}}));
    scene.define(&scene.bundle("1.0.0").crd);
    let extension = scene.install(json!({"install": {"takeOver": "All"}, "source": {"catalog": {"version": "1.0.0"}}}));
    extension.reaches("1.0.0");
    let mut stages = vec![snapshot(scene, &extension)];
    let widget = scene.widget("v1", "data", json!({"size": 3}));
    extension.pin("1.2.0");
    extension.reaches("1.2.0");
    stages.push(snapshot(scene, &extension));
    extension.edit(json!({"source": {"catalog": {"version": "1.3.0"}}, "upgrade": {"onFailure": "Rollback"}}));
    extension.shows("Progressing", "False/RolledBack");
    stages.push(snapshot(scene, &extension));
    assert_eq!(extension.history(), ["1.0.0", "1.1.0", "1.2.0"]);
    owned_claim(scene, "data", &scene.deployment().unwrap());
    scene.patch("Secret", &scene.within("login"), json!({"stringData": {"KEY": "mine"}}));
    extension.uninstall();
    stages.push(snapshot(scene, &extension));

    is_free(scene, "v1/PersistentVolumeClaim", &scene.within("data"));
    let mut released = BTreeMap::new();
    for kind in ["ConfigMap", "Secret", "ServiceAccount", "ClusterRoleBinding", "ClusterRole"] {
        for object in
            scene.list(kind, "", "").iter().filter(|it| it["metadata"]["annotations"]["ratline/kept-for"] == scene.name)
        {
            let name = format!("{}/{}", text(&object["metadata"]["namespace"]), text(&object["metadata"]["name"]));
            released.insert(format!("{kind} {name}"), json!([object["data"], object["subjects"], object["rules"]]));
            scene.delete(kind, &name);
        }
    }
    stages.push(released);

    assert_eq!(scene.object(&scene.widget_kind("v1"), &scene.within("data")), widget);
    scene.delete("CustomResourceDefinition", &scene.crd_name());
    scene.gone("CustomResourceDefinition", &scene.crd_name());
    stages
}

/// Meets the first try of each write with a fault, and returns the set of those. Two requests are tries of one write
/// if they do the same to the same object, under the same precondition and the same record.
fn at_every_write(proxy: &Proxy, mut fault: impl FnMut() -> Fault + Send + 'static) -> Arc<Mutex<HashSet<String>>> {
    let met: Arc<Mutex<HashSet<String>>> = Arc::default();
    let (seen, mut record) = (met.clone(), Value::Null);
    proxy.inject("", move |request @ Request { method, path, body, .. }| {
        if !request.is_write() {
            return Fault::None;
        }
        let mut metadata = serde_json::from_slice::<Value>(body).unwrap()["metadata"].take();
        if *method == Method::PUT && path.contains("/ratline.release.") {
            record = metadata["resourceVersion"].clone();
        }
        let name = if path.contains("/events") { Value::Null } else { metadata["name"].take() };
        let write = format!("{method} {path} {name} {} {record}", metadata["resourceVersion"]);
        if seen.lock().unwrap().insert(write) { fault() } else { Fault::None }
    });
    met
}

#[test]
fn no_kill_and_no_refusal_changes_the_outcome() {
    let cluster = Cluster::private();
    let proxy = cluster.api_proxy();
    let controller = Controller::on(&cluster).through(&proxy).start();
    let scene = Scene::on(&cluster).under(&controller);
    let wider = json!({"size": {"type": "integer"}, "colour": {"type": "string"}, "shape": {"type": "string"}});
    let later =
        |version, replaces| scene.bundle(version).replaces(replaces).spec_schema(wider.clone()).webhook("validate");
    database(&scene, &scene.name);
    scene.publish([
        scene.bundle("1.0.0").config_map("first"),
        later("1.1.0", "1.0.0").config_map("second"),
        with_login(later("1.2.0", "1.1.0")),
        later("1.3.0", "1.2.0").config_map("last").crashing(1),
    ]);
    let undisturbed = live_through(&scene);
    assert_eq!((&undisturbed[1], undisturbed[3].len(), undisturbed[4].len()), (&undisturbed[2], 0, 5));
    let writes = proxy.requests("").iter().filter(|request| request.is_write()).count();

    let kill = move || {
        controller.respawn();
        Fault::Down
    };
    let mut random = fastrand::Rng::with_seed(4);
    let (before, after) = (kill.clone(), move || Fault::After(Box::new(kill.clone())));
    let refuse = move || match ([409, 429, 500][random.usize(..3)], random.bool()) {
        (code, true) => Fault::Status(code),
        (code, false) => Fault::After(Box::new(move || Fault::Status(code))),
    };
    type Injector = Box<dyn FnMut() -> Fault + Send>;
    let faults: [(&str, Injector); 3] = [
        ("a kill before", Box::new(before)),
        ("a kill after", Box::new(after)),
        ("409, 429 or 500 at", Box::new(refuse)),
    ];
    for (what, fault) in faults {
        let met = at_every_write(&proxy, fault);
        assert_eq!(live_through(&scene), undisturbed, "with {what} every write");
        let met = met.lock().unwrap().len();
        println!("{what} each of {met} writes; undisturbed, there are {writes}");
        assert!(met >= writes * 3 / 4, "only {met} of {writes} writes were met");
    }
}

#[test]
fn a_hop_is_applied_though_every_write_of_the_record_loses_its_reply() {
    let cluster = Cluster::private();
    let proxy = cluster.api_proxy();
    let controller = Controller::on(&cluster).through(&proxy).start();
    let scene = Scene::on(&cluster).under(&controller);
    scene.publish(scene.chain(&["1.0.0", "1.1.0", "1.2.0"]));
    proxy.inject("", |request| match request.is_write() && request.path.contains("/ratline.release.") {
        true => Fault::After(Box::new(|| Fault::Status(500))),
        false => Fault::None,
    });
    let extension = scene.install_at("1.0.0");
    for version in ["1.1.0", "1.2.0"] {
        extension.pin(version);
        extension.reaches(version);
        let image = text(&scene.deployment().unwrap()["spec"]["template"]["spec"]["containers"][0]["image"]);
        assert!(image.ends_with(version), "{image}");
    }
}
