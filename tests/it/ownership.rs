//! An object that is someone else's is never taken over, and a refusal comes before any write.

use serde_json::{Value, json};

use crate::rig::{Bundle, Extension, NAMESPACE, Scene, eventually};

fn has_written_nothing(scene: &Scene, extension: &Extension) {
    let of_it = |name: &str| name.contains(&extension.name);
    let writes: Vec<_> = scene
        .writes()
        .into_iter()
        .filter(|write| {
            of_it(&write.name) && !write.resource.starts_with("clusterext") && write.resource != "clustercatalogs"
        })
        .collect();
    assert_eq!(writes, []);
}

#[test]
fn a_crd_of_helm_is_refused_by_name_and_survives_an_uninstall() {
    let scene = Scene::shared();
    let mut crd: Value = scene.bundle("1.0.0").crd;
    crd["metadata"]["annotations"] =
        json!({"meta.helm.sh/release-name": "widgets", "meta.helm.sh/release-namespace": "tools"});
    scene.define(&crd);
    scene.publish([scene.bundle("1.0.0")]);
    let extension = scene.install(json!({"uninstall": {"policy": "DeleteAll"}}));
    assert!(extension.says("Progressing", "Helm release widgets in namespace 'tools'").is("True/Retrying"));
    has_written_nothing(&scene, &extension);
    extension.uninstall();
    assert!(scene.exists("CustomResourceDefinition", &scene.crd_name()));
}

#[test]
fn of_two_extensions_that_race_for_a_crd_exactly_one_writes_and_the_other_follows_when_it_goes() {
    let scene = Scene::shared();
    let packages = [scene.named("left"), scene.named("right")];
    let with_shared_crd = |package: &String| {
        let own_schema = scene.bundle("1.0.0").spec_schema(json!({package: {"type": "string"}}));
        Bundle::sample(package, "1.0.0").without_crd().manifest(own_schema.crd)
    };
    // The catalog comes last, so that both start at the same instant.
    let racers = packages.each_ref().map(|package| scene.install_as(package, package, json!({})));
    scene.publish(packages.iter().map(with_shared_crd));
    let won = eventually("a winner", || racers.iter().position(|racer| racer.installed().is_some()));
    let (winner, loser) = (&racers[won], &racers[1 - won]);
    loser.says("Progressing", &format!("ClusterExtension {}", winner.name));
    has_written_nothing(&scene, loser);
    winner.uninstall();
    loser.reaches("1.0.0");
}

#[test]
fn an_object_that_someone_else_put_in_the_place_of_ours_is_neither_repaired_nor_deleted() {
    let scene = Scene::shared();
    scene.publish([scene.bundle("1.0.0").config_map("settings")]);
    let (extension, name) = (scene.install_at("1.0.0"), scene.within("settings"));
    extension.edit(json!({"paused": true}));
    extension.shows("Progressing", "False/Paused");
    scene.delete("ConfigMap", &name);
    let metadata = json!({"name": "settings", "namespace": scene.name});
    let theirs =
        scene.apply(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"a": "b"}}));
    extension.edit(json!({"paused": false}));
    extension.says("Progressing", "ConfigMap 'settings' already exists");
    extension.uninstall();
    assert_eq!(scene.object("ConfigMap", &name), theirs);
}

#[test]
fn a_hop_does_not_take_an_object_that_exists_already() {
    let scene = Scene::shared();
    scene.publish([scene.bundle("1.0.0"), scene.bundle("1.1.0").replaces("1.0.0").config_map("kube-root-ca.crt")]);
    let metadata = json!({"name": "kube-root-ca.crt", "namespace": scene.name});
    scene.apply(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}));
    let extension = scene.install_at("1.0.0");
    extension.pin("1.1.0");
    extension.says("Progressing", "already exists");
    assert_eq!(scene.deployed().unwrap(), "1.0.0");
    assert!(extension.record().unwrap().release["pending"].is_null());
}

#[test]
fn the_controllers_own_namespace_is_refused() {
    let scene = Scene::shared();
    scene.publish([scene.bundle("1.0.0").install_modes(&["AllNamespaces", "SingleNamespace"])]);
    let inside = scene.install_as(&scene.named("inside"), &scene.name, json!({"namespace": NAMESPACE}));
    assert!(inside.shows("Progressing", "False/Blocked").contains("spec.namespace"));
    let watching = scene.install(json!({"config": {"configType": "Inline", "inline": {"watchNamespace": NAMESPACE}}}));
    assert!(watching.shows("Progressing", "False/InvalidConfiguration").contains("watchNamespace"));
    has_written_nothing(&scene, &watching);
}
