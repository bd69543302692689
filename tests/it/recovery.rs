//! A record that is lost, damaged, foreign or old never causes a jump or a downgrade. Released formats stay readable.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::rig::{Extension, NAMESPACE, Scene, root, stays, until};

/// At 1.0.0 with nothing approved, so that any move is wrong.
fn waiting_for_approval(scene: &Scene) -> Extension {
    scene.publish(scene.chain(&["1.0.0", "1.1.0", "1.2.0"]));
    let extension = scene.install_at("1.0.0");
    extension.edit(json!({"source": {"catalog": {"version": null}}, "upgrade": {"approval": "Manual"}}));
    extension.shows("UpgradeAvailable", "True/AwaitingApproval");
    extension
}

fn overwrite(scene: &Scene, extension: &Extension, key: &str, content: &str) -> Value {
    scene.patch("Secret", &extension.secret(), json!({"data": {key: STANDARD.encode(content)}}))
}

fn certify(extension: &Extension, version: &str) {
    extension.edit(json!({"source": {"catalog": {"version": version, "upgradeConstraintPolicy": "SelfCertified"}}}));
    extension.reaches(version);
}

#[test]
fn a_deleted_or_damaged_record_is_rebuilt_from_the_status() {
    let scene = Scene::shared();
    let extension = waiting_for_approval(&scene);
    let inventory =
        |extension: &Extension| extension.record().map(|record| record.release["inventory"].as_array().map(Vec::len));
    let (before, generation) = (inventory(&extension), scene.deployment().unwrap()["metadata"]["generation"].take());
    scene.registry_down();
    scene.delete("Secret", &extension.secret());
    until("the record to be rebuilt", || inventory(&extension) == before);
    overwrite(&scene, &extension, "release.json", "{\"format\": 1, \"pack");
    until("the record to be rebuilt", || inventory(&extension) == before);
    overwrite(&scene, &extension, "bundleVersion", "0.1.0");
    until("the plain key to be corrected", || extension.installed().as_deref() == Some("1.0.0"));
    extension.reaches("1.0.0");
    assert_eq!(scene.deployment().unwrap()["metadata"]["generation"], generation);

    scene.registry_up();
    extension.edit(json!({"upgrade": {"approval": "Automatic"}}));
    extension.reaches("1.2.0");
    assert_eq!(extension.owned("ClusterRoleBinding").len(), 1);
}

#[test]
fn lost_bundle_files_are_pulled_again_by_digest() {
    let scene = Scene::shared();
    let extension = waiting_for_approval(&scene);
    let stored = || scene.list("Secret", NAMESPACE, &format!("ratline/extension={}", scene.name));
    let part = stored().into_iter().find(|secret| secret["immutable"] == true).unwrap();
    scene.delete("Secret", &format!("{NAMESPACE}/{}", part["metadata"]["name"].as_str().unwrap()));
    scene.delete("Deployment", &scene.within(&scene.name));
    until("the repair", || scene.deployed().as_deref() == Some("1.0.0") && stored().len() == 2);
    extension.reaches("1.0.0");
}

#[test]
fn a_record_lost_in_mid_step_stops_until_the_user_says_what_should_run() {
    let scene = Scene::shared();
    let extension = waiting_for_approval(&scene);
    scene.hold("1.1.0");
    extension.edit(json!({"upgrade": {"approvedVersion": "1.2.0"}}));
    until("1.1.0 to be applied", || scene.deployed().as_deref() == Some("1.1.0"));
    scene.delete("Secret", &extension.secret());
    assert!(extension.says("Progressing", "SelfCertified").message.contains("version 1.1.0"));
    extension.shows("Installed", "Unknown/Failed");
    scene.release("1.1.0");
    scene.rests(1);
    assert_eq!((scene.deployed().unwrap(), extension.record()), ("1.1.0".to_owned(), None));
    certify(&extension, "1.1.0");
    assert_eq!(extension.owned("ClusterRoleBinding").len(), 1);
}

#[test]
fn a_record_from_an_older_backup_is_not_applied() {
    let scene = Scene::shared();
    let extension = waiting_for_approval(&scene);
    let backup = scene.object("Secret", &extension.secret())["data"].take();
    extension.edit(json!({"upgrade": {"approvedVersion": "1.2.0"}}));
    extension.reaches("1.2.0");
    scene.patch("Secret", &extension.secret(), json!({"data": backup}));
    extension.says("Progressing", "older than the cluster");
    stays(2, "1.2.0 runs", || scene.deployed().as_deref() == Some("1.2.0"));
    extension.uninstall();
    assert_eq!(extension.owned("ClusterRole").len(), 0, "what the old record does not list is removed too");
}

#[test]
fn a_newer_format_and_another_packages_record_are_left_untouched() {
    let scene = Scene::shared();
    let extension = waiting_for_approval(&scene);
    let mut release = extension.record().unwrap().release;
    let newer = overwrite(&scene, &extension, "release.json", r#"{"format": 99}"#);
    extension.says("Progressing", "format 99");
    assert_eq!(scene.object("Secret", &extension.secret()), newer);

    release["package"] = json!("another");
    let foreign = overwrite(&scene, &extension, "release.json", &release.to_string());
    extension.says("Progressing", "package \"another\"");
    extension.uninstall();
    assert_eq!((scene.object("Secret", &extension.secret()), scene.deployed().unwrap()), (foreign, "1.0.0".to_owned()));
}

#[test]
fn every_released_format_opens_whole_and_resumes_without_a_registry() {
    resumes_from("release-1.json", "sample");
    resumes_from("release-2.json", "sample2");
    resumes_from("release-3.json", "sample3");
}

/// The file holds the Secrets of the extension `name`, as a release stored them in the middle of an upgrade.
fn resumes_from(file: &str, name: &str) {
    let (scene, file) = (Scene::shared(), root().join("tests/formats").join(file));
    let secrets: Vec<Value> = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
    let stored = secrets.iter().map(crate::rig::Record::of).find(|record| record.version == "1.0.0").unwrap().release;
    assert_eq!(json!(ratline::decide::record::Record::parse(stored.to_string().as_bytes()).unwrap()), stored);

    scene.create_namespace(name);
    secrets.iter().for_each(|secret| drop(scene.apply(secret)));
    let config = json!({"configType": "Inline", "inline": stored["pending"]["release"]["config"]});
    let spec = json!({"namespace": name, "config": config, "source": {"catalog": {"version": "1.1.0"}}});
    let extension = scene.install_as(name, name, spec);
    extension.reaches("1.1.0");
    assert_eq!(
        extension.owned("Deployment")[0]["spec"]["template"]["spec"]["containers"][0]["image"],
        format!("example.com/{name}:1.1.0")
    );
    extension.uninstall();
}
