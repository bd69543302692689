//! Ready means usable: a step leaves no CRD that takes no writes, and one that the API server refuses changes nothing.

use serde_json::{Value, json};

use crate::bundles::inline;
use crate::rig::{self, Scene, items, text, until};

const CRD: &str = "CustomResourceDefinition";

fn is_repaired(scene: &Scene) {
    let account = scene.within(&scene.name);
    scene.delete("ServiceAccount", &account);
    scene.object("ServiceAccount", &account);
}

fn storage(scene: &Scene) -> String {
    let crd = scene.object(CRD, &scene.crd_name());
    text(&items(&crd["spec"]["versions"]).iter().find(|version| version["storage"] == true).unwrap()["name"])
}

#[test]
fn a_crd_that_the_api_server_rejects_refuses_the_hop_and_repair_goes_on() {
    let scene = Scene::shared();
    let rule = json!({"type": "string", "x-kubernetes-validations": [{"rule": "self.isFromTheFuture()"}]});
    let schema = json!({"size": {"type": "integer"}, "colour": {"type": "string"}, "shape": rule});
    scene.publish([scene.bundle("1.0.0"), scene.bundle("1.1.0").replaces("1.0.0").spec_schema(schema)]);
    let extension = scene.install_at("1.0.0");
    extension.pin("1.1.0");
    assert!(extension.says("Progressing", "refused in a dry run").message.contains("isFromTheFuture"));
    assert!(extension.record().unwrap().release["pending"].is_null());
    is_repaired(&scene);
}

#[test]
fn a_patch_that_spoils_a_crd_is_refused_before_any_write() {
    let scene = Scene::shared();
    scene.publish([scene.bundle("1.0.0")]);
    let extension = scene.install_at("1.0.0");
    let before = scene.object(CRD, &scene.crd_name());
    for (path, value, words) in
        [("/spec/names/shortName", json!("w"), "shortName"), ("/spec/names/shortNames", json!(["W_1"]), "DNS-1035")]
    {
        let patch = json!([{"op": "add", "path": path, "value": value}]).to_string();
        extension.edit(inline(json!({"patches": [{"target": {"kind": CRD}, "patch": patch}]})));
        assert!(extension.shows("Progressing", "False/InvalidConfiguration").contains(words));
        assert_eq!(scene.object(CRD, &scene.crd_name()), before);
        is_repaired(&scene);
    }
}

#[test]
fn storage_moves_only_once_conversion_can_answer() {
    let scene = Scene::shared();
    let converting = scene.bundle("1.1.0").replaces("1.0.0").crd_versions(&["v1", "v2"]).webhook("convert");
    scene.publish([scene.bundle("1.0.0"), converting]);
    let extension = scene.install_at("1.0.0");
    scene.widget("v1", "data", json!({"size": 1}));
    scene.hold("1.1.0");
    extension.pin("1.1.0");
    extension.says("Available", "CrashLoopBackOff");
    assert_eq!(scene.object(CRD, &scene.crd_name())["spec"]["conversion"]["strategy"], "Webhook");
    assert_eq!(
        (storage(&scene).as_str(), &scene.widget("v1", "data", json!({"size": 2}))["spec"]["size"]),
        ("v1", &json!(2))
    );

    extension.pin("1.0.0");
    extension.reaches("1.0.0");
    assert_eq!(scene.object(CRD, &scene.crd_name())["spec"]["conversion"], json!({"strategy": "None"}));
    scene.widget("v1", "data", json!({"size": 3}));

    scene.release("1.1.0");
    extension.pin("1.1.0");
    extension.reaches("1.1.0");
    assert_eq!(storage(&scene), "v2");
    assert_eq!(scene.object(CRD, &scene.crd_name())["status"]["storedVersions"], json!(["v1", "v2"]));
}

#[test]
fn a_crd_that_is_stuck_in_deletion_is_named_and_comes_back() {
    let scene = Scene::shared();
    scene.publish([scene.bundle("1.0.0")]);
    let extension = scene.install_at("1.0.0");
    let hold = |finalizers: Value| {
        scene.patch(&scene.widget_kind("v1"), &scene.within("data"), json!({"metadata": {"finalizers": finalizers}}))
    };
    scene.widget("v1", "data", json!({}));
    hold(json!(["example.com/hold"]));
    scene.delete(CRD, &scene.crd_name());
    assert!(extension.says("Ready", &format!("{CRD} {} is being deleted", scene.crd_name())).is("False"));
    is_repaired(&scene);
    hold(json!([]));
    extension.shows("Ready", "True");
    assert!(scene.object(CRD, &scene.crd_name())["metadata"]["deletionTimestamp"].is_null());
}

#[test]
fn a_crd_from_before_structural_schemas_is_taken_once_no_value_would_be_lost() {
    let scene = Scene::shared();
    scene.publish([scene.bundle("1.0.0")]);
    scene.define(&scene.bundle("1.0.0").crd);
    // No API server since 1.22 accepts the flag, so it is written where an older one has left it.
    let etcd = |arguments: &[&str]| {
        rig::output(scene.tool("etcdctl").current_dir(&scene.dir).arg("--endpoints=unix://etcd:0").args(arguments))
    };
    let key = format!("/registry/apiextensions.k8s.io/customresourcedefinitions/{}", scene.crd_name());
    let mut stored: Value = serde_json::from_str(&etcd(&["get", "--print-value-only", &key])).unwrap();
    stored["spec"]["preserveUnknownFields"] = true.into();
    stored["metadata"]["generation"] = 2.into();
    etcd(&["put", &key, &stored.to_string()]);
    scene.widget("v1", "data", json!({"size": 1}));
    let set = |value: Value| {
        scene.patch(&scene.widget_kind("v1"), &scene.within("data"), json!({"spec": {"unknown": value}}))
    };
    until("unknown fields to be kept", || set(json!("kept"))["spec"]["unknown"] == "kept");

    let extension =
        scene.install(json!({"install": {"takeOver": "CRDs"}, "source": {"catalog": {"version": "1.0.0"}}}));
    extension.says("Progressing", &format!("{} would lose", scene.within("data")));
    assert_eq!(scene.object(CRD, &scene.crd_name())["spec"]["preserveUnknownFields"], true);
    set(Value::Null);
    extension.reaches("1.0.0");
    assert_ne!(scene.object(CRD, &scene.crd_name())["spec"]["preserveUnknownFields"], true);
}

#[test]
fn a_value_that_is_written_after_the_steps_checks_is_not_lost() {
    let scene = Scene::shared();
    let last =
        scene.bundle("1.2.0").replaces("1.1.0").crd_versions(&["v2"]).spec_schema(json!({"size": {"type": "integer"}}));
    scene.publish([scene.bundle("1.0.0"), scene.bundle("1.1.0").replaces("1.0.0").crd_versions(&["v1", "v2"]), last]);
    let extension = scene.install_at("1.0.0");
    extension.pin("1.2.0");
    // The last hop waits some seconds before it migrates.
    until("the last hop", || extension.record().unwrap().release["pending"]["release"]["version"] == "1.2.0");
    scene.widget("v2", "data", json!({"colour": "red"}));
    extension.says("Progressing", &format!("^.spec.colour: {} would lose", scene.within("data")));
    assert_eq!(scene.object(&scene.widget_kind("v2"), &scene.within("data"))["spec"]["colour"], "red");
    scene.widget("v2", "data", json!({"size": 1}));
    extension.reaches("1.2.0");
}
