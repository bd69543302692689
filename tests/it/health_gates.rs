//! Upgrades left unattended: health gates, the failure policies, approval and pause.

use serde_json::{Value, json};

use crate::rig::{Bundle, Extension, Scene, stays, until};

fn runs(scene: &Scene, version: &str) -> bool {
    scene.deployed().as_deref() == Some(version)
}

fn upgrade_to(version: &str, upgrade: Value) -> Value {
    json!({"source": {"catalog": {"version": version}}, "upgrade": upgrade})
}

/// On its way from 1.0.0 to the head, it has applied 1.1.0, whose pod does not get ready.
fn stuck(scene: &Scene, bundles: Vec<Bundle>) -> Extension {
    scene.publish(bundles);
    let extension = scene.install_at("1.0.0");
    scene.hold("1.1.0");
    extension.pin(">=1.0.0");
    extension.says("Available", "CrashLoopBackOff");
    extension
}

/// 1.0.0, and a 1.1.0 that passes its Deployment's deadline and brings a ConfigMap.
fn with_failing_hop(scene: &Scene) -> Vec<Bundle> {
    vec![scene.bundle("1.0.0"), scene.bundle("1.1.0").replaces("1.0.0").config_map("new").crashing(1)]
}

#[test]
fn an_unready_hop_holds_though_the_old_pod_runs_and_outlasts_its_catalog() {
    let scene = Scene::shared();
    let chain = scene.chain(&["1.0.0", "1.1.0", "1.2.0"]);
    let extension = stuck(&scene, chain.clone());
    assert_eq!(scene.deployment().unwrap()["status"]["availableReplicas"], 1);
    assert!(extension.shows("Progressing", "True/RollingOut").contains("CrashLoopBackOff"));
    extension.shows("Ready", "False");
    assert_eq!(extension.installed().unwrap(), "1.0.0");

    scene.delete("ClusterCatalog", &scene.name);
    extension.shows("UpgradeAvailable", "Unknown");
    scene.registry_down();
    scene.delete("Deployment", &scene.within(&scene.name));
    until("1.1.0 to be repaired", || runs(&scene, "1.1.0"));
    stays(2, "1.1.0 is applied", || runs(&scene, "1.1.0"));

    scene.registry_up();
    scene.publish(chain);
    scene.release("1.1.0");
    extension.reaches("1.2.0");
    assert_eq!(extension.history(), ["1.0.0", "1.1.0", "1.2.0"]);
}

#[test]
fn a_fix_that_skips_the_stuck_hop_is_reached_unaided_and_nothing_of_that_is_left() {
    let scene = Scene::shared();
    let mut bundles = vec![scene.bundle("1.0.0"), scene.bundle("1.1.0").replaces("1.0.0").config_map("new")];
    let extension = stuck(&scene, bundles.clone());
    bundles.push(scene.bundle("1.2.0").replaces("1.0.0").skips(&["1.1.0"]));
    scene.publish(bundles);
    extension.reaches("1.2.0");
    assert_eq!(extension.history(), ["1.0.0", "1.2.0"]);
    assert_eq!((extension.owned("ConfigMap").len(), extension.owned("ClusterRoleBinding").len()), (0, 1));
    assert_eq!(scene.list("Secret", "", &format!("ratline/extension={}", scene.name)).len(), 2);
}

#[test]
fn a_pin_back_needs_no_registry_and_leaves_a_crd_that_is_in_use() {
    let scene = Scene::shared();
    let wider = json!({"size": {"type": "integer"}, "colour": {"type": "string"}, "shape": {"type": "string"}});
    let extension =
        stuck(&scene, vec![scene.bundle("1.0.0"), scene.bundle("1.1.0").replaces("1.0.0").spec_schema(wider)]);
    scene.widget("v1", "a", json!({"shape": "round"}));
    scene.registry_down();
    extension.pin("1.0.0");
    extension.reaches("1.0.0");
    assert!(runs(&scene, "1.0.0"));
    assert!(extension.condition("Progressing").message.contains(&scene.crd_name()));
    assert_eq!(scene.object(&scene.widget_kind("v1"), &scene.within("a"))["spec"]["shape"], "round");
    scene.rests(2);
}

#[test]
fn a_rollback_needs_no_registry_and_is_retried_only_for_a_new_image() {
    let scene = Scene::shared();
    scene.publish(with_failing_hop(&scene));
    let extension = scene.install_at("1.0.0");
    extension.pin("1.1.0");
    extension.shows("Progressing", "False/ProgressDeadlineExceeded");
    scene.registry_down();
    extension.edit(json!({"upgrade": {"onFailure": "Rollback"}}));
    assert!(extension.shows("Progressing", "False/RolledBack").contains("progress deadline"));
    assert!(runs(&scene, "1.0.0") && extension.owned("ConfigMap").is_empty());
    extension.shows("Available", "True");
    scene.registry_up();
    scene.rests(2);

    scene.publish(scene.chain(&["1.0.0", "1.1.0"]));
    extension.reaches("1.1.0");
    assert!(extension.events().iter().any(|event| event.starts_with("RolledBack")));
}

#[test]
fn a_second_try_of_a_hop_fails_too_although_kubernetes_holds_it_to_no_deadline() {
    let scene = Scene::shared();
    let chain = [scene.bundle("1.0.0"), scene.bundle("1.1.0").replaces("1.0.0").crashing(2)];
    scene.publish(chain.map(|bundle| bundle.edit_deployment(|spec| spec["strategy"] = json!({"type": "Recreate"}))));
    let extension = scene.install_at("1.0.0");
    for _ in 0..2 {
        extension.pin("1.1.0");
        extension.shows("Progressing", "False/ProgressDeadlineExceeded");
        // So short a deadline can pass before the pods are first asked.
        assert!(extension.says("Progressing", "CrashLoopBackOff").is("False/ProgressDeadlineExceeded"));
        extension.pin("1.0.0");
        extension.reaches("1.0.0");
    }
}

#[test]
fn a_step_that_moves_the_storage_version_is_not_rolled_back() {
    let scene = Scene::shared();
    scene.publish([
        scene.bundle("1.0.0"),
        scene.bundle("1.1.0").replaces("1.0.0").crd_versions(&["v1", "v2"]).crashing(1),
    ]);
    let extension = scene.install_at("1.0.0");
    extension.edit(upgrade_to("1.1.0", json!({"onFailure": "Rollback"})));
    assert!(extension.shows("Progressing", "False/ProgressDeadlineExceeded").contains("storage version"));
    assert!(runs(&scene, "1.1.0"));
}

#[test]
fn a_fix_that_only_replaces_the_failed_hop_is_reached_by_continue() {
    let scene = Scene::shared();
    scene.publish([with_failing_hop(&scene), vec![scene.bundle("1.2.0").replaces("1.1.0")]].concat());
    let extension = scene.install_at("1.0.0");
    extension.pin("1.2.0");
    assert!(extension.shows("Progressing", "False/ProgressDeadlineExceeded").contains("onFailure to Continue"));
    extension.edit(json!({"upgrade": {"onFailure": "Continue"}}));
    extension.reaches("1.2.0");
    assert_eq!(extension.history(), ["1.0.0", "1.1.0", "1.2.0"]);
}

#[test]
fn a_hop_settles_before_the_next_but_the_last_does_not() {
    let scene = Scene::shared();
    scene.publish(scene.chain(&["1.0.0", "1.1.0"]));
    let extension = scene.install(upgrade_to("1.0.0", json!({"settleSeconds": 3600})));
    extension.reaches("1.0.0");
    extension.pin("1.1.0");
    assert!(extension.shows("Progressing", "True/RollingOut").contains("settleSeconds"));
    stays(1, "1.0.0 settles", || runs(&scene, "1.0.0"));
    extension.edit(json!({"upgrade": {"settleSeconds": 5}}));
    extension.reaches("1.1.0");
}

#[test]
fn an_approval_covers_one_extension_up_to_one_version() {
    let scene = Scene::shared();
    let (manual, automatic) = (scene.named("manual"), scene.named("automatic"));
    let both = |versions: &[&str]| [Bundle::chain(&manual, versions), Bundle::chain(&automatic, versions)].concat();
    scene.publish(both(&["1.0.0"]));
    let first = scene.install_as(&manual, &manual, json!({"upgrade": {"approval": "Manual"}}));
    let second = scene.install_as(&automatic, &automatic, json!({}));
    first.reaches("1.0.0");
    second.reaches("1.0.0");

    scene.publish(both(&["1.0.0", "1.1.0", "1.2.0", "1.3.0"]));
    second.reaches("1.3.0");
    assert!(first.shows("UpgradeAvailable", "True/AwaitingApproval").contains("1.3.0"));
    first.reaches("1.0.0");
    first.edit(json!({"upgrade": {"approvedVersion": "1.2.0"}}));
    first.reaches("1.2.0");
    first.shows("UpgradeAvailable", "True/AwaitingApproval");

    first.pin("1.3.0");
    assert!(first.shows("Progressing", "True/Retrying").contains("approvedVersion to 1.3.0"));
    assert_eq!(first.history(), ["1.0.0", "1.1.0", "1.2.0"]);
}

#[test]
fn a_paused_extension_changes_and_repairs_nothing_but_still_reports() {
    let scene = Scene::shared();
    scene.publish(scene.chain(&["1.0.0", "1.1.0"]));
    let extension = scene.install_at("1.0.0");
    extension.edit(json!({"paused": true, "source": {"catalog": {"version": "1.1.0"}}}));
    extension.shows("Progressing", "False/Paused");
    assert!(extension.shows("UpgradeAvailable", "True").contains("1.1.0"));
    scene.delete("Deployment", &scene.within(&scene.name));
    extension.shows("Available", "False");
    stays(2, "nothing is repaired", || scene.deployment().is_none());

    extension.edit(json!({"paused": false}));
    extension.reaches("1.1.0");
    extension.edit(json!({"paused": true}));
    extension.uninstall();
    assert!(scene.deployment().is_none());
}
