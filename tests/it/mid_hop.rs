//! Things change while a hop rolls out, or while something else is wrong. Nothing goes down, jumps, or stays broken.

use serde_json::{Value, json};

use crate::rig::{Bundle, Extension, Image, Scene, stays, text, until};

/// The version of each step that has ended, however it ended.
fn steps(extension: &Extension) -> Vec<String> {
    let record = extension.record().unwrap().release;
    crate::rig::items(&record["history"]).iter().map(|step| text(&step["version"])).collect()
}

/// Installs 1.0.0, and pins 2.0.0 while `pending` rolls out.
fn pin_in_mid_hop(scene: &Scene, pending: &str) -> Extension {
    let extension = scene.install_at("1.0.0");
    scene.hold(pending);
    extension.pin(pending);
    until("the hop to be applied", || scene.deployed().as_deref() == Some(pending));
    extension.pin("2.0.0");
    extension.says("UpgradeAvailable", "on the way to 2.0.0");
    assert_eq!(scene.deployed().as_deref(), Some(pending));
    scene.release(pending);
    extension.reaches("2.0.0");
    extension
}

#[test]
fn a_raised_pin_does_not_lead_back_to_a_shorter_way() {
    let scene = Scene::shared();
    let later = [
        scene.bundle("1.3.0").skip_range(">=1.0.0 <1.2.0"),
        scene.bundle("1.4.0").replaces("1.3.0"),
        scene.bundle("2.0.0").replaces("1.4.0").skips(&["1.1.0"]),
    ];
    scene.publish(scene.chain(&["1.0.0", "1.1.0"]).into_iter().chain(later));
    assert_eq!(steps(&pin_in_mid_hop(&scene, "1.3.0")), ["1.0.0", "1.3.0", "1.4.0", "2.0.0"]);
}

#[test]
fn a_shortcut_from_the_installed_bundle_is_not_taken_from_the_pending_one() {
    let scene = Scene::shared();
    let last = scene.bundle("2.0.0").replaces("1.2.0").skips(&["1.0.0"]);
    scene.publish(scene.chain(&["1.0.0", "1.1.0", "1.2.0"]).into_iter().chain([last]));
    assert_eq!(steps(&pin_in_mid_hop(&scene, "1.1.0")), ["1.0.0", "1.1.0", "1.2.0", "2.0.0"]);
}

#[test]
fn a_publisher_who_moves_the_installed_bundle_causes_no_downgrade() {
    let scene = Scene::shared();
    let old = scene.bundle("1.4.0").skip_range(">=1.0.0 <2.0.0");
    scene.publish([old.clone(), scene.bundle("1.5.0")]);
    let extension = scene.install(json!({"source": {"catalog": {"channels": ["stable"]}}}));
    extension.reaches("1.5.0");
    scene.publish([old, scene.bundle("1.5.0").channels(&["fast"]).deprecated("moved")]);
    extension.says("BundleDeprecated", "moved");
    extension.reaches("1.5.0");
    assert_eq!(steps(&extension), ["1.5.0"]);
}

#[test]
fn a_tag_that_holds_an_older_bundle_is_refused() {
    let scene = Scene::shared();
    let chain = scene.chain(&["1.0.0", "1.2.0", "1.3.0"]);
    scene.publish(chain.clone());
    let extension = scene.install_at("1.2.0");
    scene.registry.push(&scene.within(&chain[2].image_name()), &Image::of(&chain[0].files()));
    extension.pin("1.3.0");
    extension.says("Progressing", "its image holds version 1.0.0, which is lower than the running 1.2.0");
    assert_eq!(scene.deployed().as_deref(), Some("1.2.0"));
}

#[test]
fn a_bundle_of_another_package_is_installed_with_a_warning_but_is_no_hop() {
    let scene = Scene::shared();
    let labelled = |bundle: Bundle, package: &str| {
        let annotations = json!({"annotations": {"operators.operatorframework.io.bundle.package.v1": package}});
        bundle.file("metadata/annotations.yaml", annotations.to_string())
    };
    let chain = scene.chain(&["1.0.0", "1.1.0", "1.2.0"]).into_iter();
    scene.publish(chain.zip(["test", "test", "third"]).map(|(bundle, package)| labelled(bundle, package)));
    let extension = scene.install_at("1.0.0");
    until("the warning", || extension.events().iter().any(|event| event.starts_with("BundleMismatch")));
    extension.pin("1.2.0");
    extension.says("Progressing", "its image holds package \"third\"");
    assert_eq!(extension.history(), ["1.0.0", "1.1.0"]);
}

#[test]
fn a_first_install_takes_the_approved_version() {
    let scene = Scene::shared();
    scene.publish(scene.chain(&["1.0.0", "1.1.0"]));
    let extension = scene.install(json!({"upgrade": {"approval": "Manual", "approvedVersion": "1.0.0"}}));
    extension.shows("UpgradeAvailable", "True/AwaitingApproval");
    extension.reaches("1.0.0");
    assert_eq!(steps(&extension), ["1.0.0"]);
}

#[test]
fn a_repair_that_is_denied_is_tried_again_although_the_config_has_a_typo() {
    let scene = Scene::shared();
    scene.publish(scene.chain(&["1.0.0"]));
    let extension = scene.install_at("1.0.0");
    extension.edit(json!({"config": {"configType": "Inline", "inline": {"watchNamespcae": "a"}}}));
    extension.shows("Progressing", "False/InvalidConfiguration");

    let (name, account) = (&scene.name, scene.within(&scene.name));
    let rule =
        json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["serviceaccounts"]});
    let here = json!({"matchLabels": {"kubernetes.io/metadata.name": name}});
    scene.apply(&json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration", "metadata": {"name": name},
        "webhooks": [{
            "name": "down.example.com", "rules": [rule], "namespaceSelector": here, "sideEffects": "None",
            "admissionReviewVersions": ["v1"], "clientConfig": {"service": {"namespace": name, "name": "absent"}},
        }],
    }));
    until("the denial to be in force", || {
        let metadata = json!({"namespace": name, "name": format!("probe-{}", fastrand::u32(..))});
        scene.try_apply(&json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})).is_err()
    });
    scene.delete("ServiceAccount", &account);
    assert!(extension.says("Progressing", "failed calling webhook").message.contains("watchNamespcae"));
    scene.delete("ValidatingWebhookConfiguration", name);
    scene.object("ServiceAccount", &account);
}

#[test]
fn repair_goes_on_under_a_range_that_does_not_parse() {
    let scene = Scene::shared();
    scene.publish(scene.chain(&["1.0.0"]));
    let extension = scene.install_at("1.0.0");
    extension.pin("1.1.0-rc.01");
    extension.shows("Progressing", "False/InvalidConfiguration");
    let uid = scene.deployment().unwrap()["metadata"]["uid"].take();
    scene.delete("Deployment", &scene.within(&scene.name));
    until("a new Deployment", || scene.deployment().is_some_and(|it| it["metadata"]["uid"] != uid));
}

#[test]
fn an_edit_that_has_no_bearing_on_a_rolled_back_hop_does_not_retry_it() {
    let scene = Scene::shared();
    scene.publish([scene.bundle("1.0.0"), scene.bundle("1.1.0").replaces("1.0.0").crashing(2)]);
    let extension = scene.install_at("1.0.0");
    extension.edit(json!({"source": {"catalog": {"version": "1.1.0"}}, "upgrade": {"onFailure": "Rollback"}}));
    extension.shows("Progressing", "False/RolledBack");
    let window = json!({"upgrade": {"windows": [{"schedule": "* * * * *", "durationMinutes": 5}]}});
    for (edit, state) in [
        (json!({"uninstall": {"policy": "DeleteAll"}}), "False/RolledBack"),
        (json!({"paused": true}), "False/Paused"),
        (json!({"paused": false}), "False/RolledBack"),
        (window, "False/RolledBack"),
    ] {
        extension.edit(edit);
        extension.shows("Progressing", state);
    }
    assert_eq!(steps(&extension), ["1.0.0", "1.1.0", "1.0.0"]);
}

#[test]
fn a_satisfied_pin_stays_ready_when_a_mistyped_catalog_appears() {
    let scene = Scene::shared();
    scene.publish(scene.chain(&["1.0.0"]));
    let extension = scene.install_at("1.0.0");
    scene.apply(&scene.catalog_manifest(
        &scene.named("typo"),
        &format!("{}/catalgo:latest", scene.image_prefix()),
        json!({}),
    ));
    extension.shows("UpgradeAvailable", "Unknown/CatalogsUnreadable");
    stays(1, "it is ready", || extension.condition("Ready").is("True"));
}

#[test]
fn the_best_release_that_fits_the_cluster_is_installed() {
    let scene = Scene::shared();
    let future =
        scene.bundle("1.2.0").replaces("1.1.0").property("olm.csv.metadata", json!({"minKubeVersion": "1.99.0"}));
    scene.publish(scene.chain(&["1.0.0", "1.1.0"]).into_iter().chain([future]));
    let extension = scene.install(json!({}));
    extension.reaches("1.1.0");
    assert!(extension.shows("UpgradeAvailable", "True/NeedsNewerKubernetes").contains("1.2.0 needs Kubernetes 1.99.0"));
}

#[test]
fn rebuilds_follow_their_release_numbers() {
    let scene = Scene::shared();
    let name = |release: &str| format!("{}-v1.0.0-{release}", scene.name);
    let rebuild = |release: &str, replaces: Value| {
        let mut bundle = scene.bundle("1.0.0");
        (bundle.name, bundle.entry) = (name(release), json!({"name": name(release), "replaces": replaces}));
        bundle.release = Some(release.to_owned());
        bundle
    };
    let first = [rebuild("1", Value::Null), rebuild("2", name("1").into())];
    scene.publish(first.clone());
    let extension = scene.install(json!({}));
    extension.reaches("1.0.0+2");
    let mut next = scene.bundle("1.1.0");
    next.entry["replaces"] = name("10").into();
    scene.publish(first.into_iter().chain([rebuild("10", name("2").into()), next]));
    extension.reaches("1.1.0");
    assert_eq!(steps(&extension), ["1.0.0+2", "1.0.0+10", "1.1.0"]);
}

#[test]
fn a_hop_out_of_the_default_channel_leaves_an_event() {
    let scene = Scene::shared();
    scene.publish([scene.bundle("1.0.0"), scene.bundle("1.1.0").replaces("1.0.0").channels(&["beta"])]);
    let extension = scene.install_at("1.0.0");
    extension.pin("1.1.0");
    until("the warning", || extension.events().iter().any(|event| event.starts_with("OutsideDefaultChannel")));
}
