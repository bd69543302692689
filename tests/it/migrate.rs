//! `ratline migrate`.

use std::process::Output;

use serde_json::{Value, json};

use crate::rig::{Cluster, Fault, Scene, output, until};

/// Widgets `a` and `b` lie in etcd at v1beta1; the storage version is now v1, which has no `colour`.
fn scene(b: Value) -> (Scene, Value) {
    let scene = Scene::on(&Cluster::shared());
    scene.define(&scene.bundle("1.0.0").crd_versions(&["v1beta1"]).crd);
    scene.widget("v1beta1", "a", json!({"size": 1}));
    scene.widget("v1beta1", "b", b);
    let mut crd = scene.bundle("1.1.0").crd_versions(&["v1beta1", "v1"]).crd;
    crd["spec"]["versions"][1]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"] =
        json!({"size": {"type": "integer"}});
    scene.define(&crd);
    until("v1 to be served", || scene.exists(&scene.widget_kind("v1"), &scene.within("a")));
    (scene, crd)
}

fn stored(scene: &Scene) -> Value {
    scene.object("CustomResourceDefinition", &scene.crd_name())["status"]["storedVersions"].take()
}

fn widgets(scene: &Scene) -> Vec<Value> {
    scene.list(&scene.widget_kind("v1"), &scene.name, "")
}

#[track_caller]
fn failure(output: Output) -> String {
    assert_eq!(output.status.code(), Some(1));
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn it_stops_before_any_write_if_a_value_would_be_lost() {
    let (scene, _) = scene(json!({"size": 2, "colour": "red"}));
    let before = widgets(&scene);
    let message = failure(scene.ratline().args(["migrate", &scene.crd_name()]).output().unwrap());
    assert!(message.contains(&format!("^.spec.colour of {}", scene.within("b"))), "{message}");
    output(scene.ratline().args(["migrate", &scene.crd_name(), "--waive", "spec.colour", "--dry-run"]));
    assert_eq!((widgets(&scene), stored(&scene)), (before, json!(["v1beta1", "v1"])));

    let said = output(scene.ratline().args(["migrate", &scene.crd_name(), "--waive", "spec.colour"]));
    assert!(said.contains("2 object(s) rewritten at v1"), "{said}");
    assert_eq!(stored(&scene), json!(["v1"]));
    assert!(output(scene.ratline().args(["migrate", &scene.crd_name()])).contains("already stored at v1"));
}

#[test]
fn it_does_not_trust_a_version_that_it_cannot_read() {
    let (scene, mut crd) = scene(json!({"colour": "red"}));
    crd["spec"]["versions"][0]["served"] = json!(false);
    scene.define(&crd);
    let message = failure(scene.ratline().args(["migrate", &scene.crd_name()]).output().unwrap());
    assert!(message.contains("^.spec.colour of any object stored at v1beta1"), "{message}");
}

#[test]
fn migrated_objects_outlive_the_old_version_and_can_still_be_applied() {
    let (scene, _) = scene(json!({"size": 2}));
    let path = scene.path(&scene.widget_kind("v1beta1"), &scene.within("b")).unwrap() + "?fieldManager=operator";
    let finalizer = json!({"metadata": {"labels": {"seen": "yes"}}});
    scene.request(reqwest::Method::PATCH, &path, Some(("application/merge-patch+json", &finalizer))).unwrap();
    output(scene.ratline().args(["migrate", &scene.crd_name()]));

    scene.define(&scene.bundle("1.2.0").crd);
    until("v1beta1 to go", || scene.get(&scene.widget_kind("v1beta1"), &scene.within("a")).is_none());
    assert_eq!(widgets(&scene).len(), 2);
    assert_eq!(scene.widget("v1", "b", json!({"size": 3}))["spec"], json!({"size": 3}));
}

#[test]
fn a_concurrent_edit_is_kept_and_a_spurious_conflict_skips_nothing() {
    let (scene, _) = scene(json!({"size": 2}));
    let before = widgets(&scene);
    let proxy = scene.api_proxy();
    let (cluster, kind, a) = (scene.cluster.clone(), scene.widget_kind("v1"), scene.within("a"));
    let mut conflicts = 2;
    proxy.inject("/", move |request| match request.path.split('?').next().unwrap().rsplit('/').next() {
        Some("a") if request.is_write() => {
            cluster.patch(&kind, &a, json!({"spec": {"size": 7}}));
            Fault::None
        }
        Some("b") if request.is_write() && conflicts > 0 => {
            conflicts -= 1;
            Fault::Status(409)
        }
        _ => Fault::None,
    });
    output(scene.ratline().env("KUBECONFIG", scene.kubeconfig_through(&proxy)).args(["migrate", &scene.crd_name()]));
    let after = widgets(&scene);
    assert_eq!(after[0]["spec"], json!({"size": 7}));
    assert_ne!(after[1]["metadata"]["resourceVersion"], before[1]["metadata"]["resourceVersion"]);
    assert_eq!(stored(&scene), json!(["v1"]));
}

#[test]
fn stored_versions_stay_if_the_storage_version_moves_meanwhile() {
    let (scene, mut crd) = scene(json!({"size": 2}));
    let proxy = scene.api_proxy();
    let cluster = scene.cluster.clone();
    proxy.at_write(1, move || {
        crd["spec"]["versions"][0]["storage"] = json!(true);
        crd["spec"]["versions"][1]["storage"] = json!(false);
        cluster.apply(&crd);
        Fault::None
    });
    let kubeconfig = scene.kubeconfig_through(&proxy);
    let message =
        failure(scene.ratline().env("KUBECONFIG", kubeconfig).args(["migrate", &scene.crd_name()]).output().unwrap());
    assert!(message.contains("changed while its objects were rewritten"), "{message}");
    assert_eq!(stored(&scene), json!(["v1beta1", "v1"]));
}

#[test]
fn one_command_moves_an_extensions_storage_unless_a_value_would_be_lost() {
    let scene = Scene::shared();
    let both = scene.bundle("1.0.0").crd_versions(&["v1", "v1beta1"]).edit_crd(|crd| {
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"] =
            json!({"size": {"type": "integer"}});
    });
    scene.publish(vec![both, scene.bundle("1.1.0").replaces("1.0.0")]);
    let extension = scene.install_at("1.0.0");
    scene.widget("v1beta1", "a", json!({"size": 1, "colour": "red"}));
    extension.pin("1.1.0");
    extension.says("Progressing", &format!("`ratline migrate -e {} --to v1`", scene.name));
    let migrate = |more: &[&str]| scene.ratline().args(["migrate", "-e", &scene.name]).args(more).output().unwrap();

    assert!(failure(migrate(&["--to", "v2"])).contains("is not served by widgets."));
    assert!(failure(migrate(&["--to", "v1"])).contains(&format!("^.spec.colour: {} would lose", scene.within("a"))));
    let dry = migrate(&["--to", "v1", "--waive", "spec.colour", "--dry-run"]);
    assert!(String::from_utf8_lossy(&dry.stdout).contains("1 object(s) rewritten at v1; v1beta1 left"), "{dry:?}");
    assert_eq!(stored(&scene), json!(["v1beta1"]));

    assert!(migrate(&["--to", "v1", "--waive", "spec.colour"]).status.success());
    extension.reaches("1.1.0");
    assert_eq!(scene.widget("v1", "a", json!({"size": 1}))["spec"], json!({"size": 1}));
}

#[test]
fn a_list_that_outlasts_etcds_revisions_goes_on_where_it_was() {
    let (scene, _) = scene(json!({"size": 2}));
    (0..200).for_each(|number| drop(scene.widget("v1", &format!("w{number}"), json!({}))));
    let proxy = scene.api_proxy();
    // The token that the API server offers here stands for the same place, so a padded copy of the old one will do.
    proxy.inject("/", |request| {
        let token = request.path.split(['?', '&']).find_map(|pair| pair.strip_prefix("continue="));
        let Some(token) = token.filter(|token| !token.is_empty() && !token.ends_with("%0A")) else {
            return Fault::None;
        };
        let status =
            json!({"kind": "Status", "code": 410, "reason": "Expired", "metadata": {"continue": format!("{token}\n")}});
        Fault::Answer(http::Response::builder().status(410).body(status.to_string().into()).unwrap())
    });
    let said = output(
        scene.ratline().env("KUBECONFIG", scene.kubeconfig_through(&proxy)).args(["migrate", &scene.crd_name()]),
    );
    assert!(said.contains("202 object(s) rewritten"), "{said}");
    assert!(proxy.requests("/").iter().any(|request| request.path.contains("%0A")), "no list was cut off");
}
