//! `spec.upgrade.hooks`.

use serde_json::{Value, json};

use crate::rig::{Extension, Fault, Scene, stays, text, until};

fn hooks(scene: &Scene, before: &str, after: &str) -> Value {
    scene.cron_job(&scene.name, "backup", json!({"image": before}));
    scene.cron_job(&scene.name, "smoke", json!({"image": after}));
    json!({"upgrade": {"hooks": {"before": "backup", "after": "smoke"}}})
}

fn install(scene: &Scene, mut spec: Value) -> Extension {
    scene.publish(scene.chain(&["1.0.0", "1.1.0", "1.2.0"]));
    crate::rig::merge(&mut spec, json!({"source": {"catalog": {"version": "1.0.0"}}}));
    let extension = scene.install(spec);
    extension.reaches("1.0.0");
    extension
}

#[test]
fn each_hop_waits_for_its_hooks_and_no_other_step_runs_one() {
    let scene = Scene::shared();
    let extension = install(&scene, hooks(&scene, "backup", "smoke"));
    extension.edit(crate::bundles::inline(json!({"deploymentConfig": {"nodeSelector": {"a": "b"}}})));
    extension.reaches("1.0.0");
    assert!(scene.hooks_run(&scene.name).is_empty());

    scene.hold("backup");
    scene.hold("smoke");
    extension.pin("1.2.0");
    extension.shows("UpgradeAvailable", "True/AwaitingHook");
    stays(1, "the hop waits", || scene.deployed().unwrap() == "1.0.0" && !extension.condition("Stalled").is("True"));
    scene.release("backup");
    extension.says("Progressing", "the after hook's Job");
    assert_eq!([scene.deployed(), extension.installed()].map(Option::unwrap), ["1.1.0", "1.0.0"]);
    scene.release("smoke");
    extension.reaches("1.2.0");

    extension.edit(json!({"source": {"catalog": {"version": "1.0.0"}}, "upgrade": {"allowDowngradeTo": "1.0.0"}}));
    extension.reaches("1.0.0");
    assert_eq!(
        scene.hooks_run(&scene.name),
        ["after 1.0.0 1.1.0", "after 1.1.0 1.2.0", "before 1.0.0 1.1.0", "before 1.1.0 1.2.0"]
    );
}

#[test]
fn a_missing_cron_job_stalls_and_a_failed_smoke_test_rolls_back() {
    let scene = Scene::shared();
    let extension = install(&scene, json!({"upgrade": {"onFailure": "Rollback", "hooks": {"after": "smoke"}}}));
    extension.pin("1.1.0");
    assert!(extension.shows("Stalled", "True").contains(&format!("CronJob {} does not exist", scene.within("smoke"))));
    assert!(text(&extension.status()["waysOut"][0]["patch"]).contains(r#""after":null"#));

    extension.edit(hooks(&scene, "backup", "failing"));
    extension.shows("Progressing", "False/RolledBack");
    assert_eq!((scene.deployed().unwrap(), extension.history()), ("1.0.0".to_owned(), vec!["1.0.0".to_owned()]));
    assert_eq!(scene.hooks_run(&scene.name), ["after 1.0.0 1.1.0", "before 1.0.0 1.1.0"]);
}

#[test]
fn a_hop_that_the_checks_refuse_runs_no_backup() {
    let scene = Scene::shared();
    scene.publish([scene.bundle("1.0.0"), scene.bundle("1.1.0").replaces("1.0.0").spec_schema(json!({}))]);
    let extension = scene.install_at("1.0.0");
    extension.edit(hooks(&scene, "backup", "smoke"));
    scene.hold("backup");
    extension.pin("1.1.0");
    extension.shows("UpgradeAvailable", "True/AwaitingHook");
    // The checks are made again after the hook.
    scene.widget("v1", "late", json!({"size": 1}));
    scene.release("backup");
    assert!(extension.shows("Stalled", "True").contains(".spec.size"));
    assert_eq!((scene.deployed().unwrap().as_str(), scene.hooks_run(&scene.name).len()), ("1.0.0", 1));
}

#[test]
fn a_kill_after_any_write_runs_no_hook_twice() {
    let cluster = crate::rig::Cluster::private();
    let proxy = cluster.api_proxy();
    let controller = crate::rig::Controller::on(&cluster).through(&proxy).start();
    let scene = Scene::on(&cluster).under(&controller);
    let extension = install(&scene, hooks(&scene, "backup", "smoke"));
    let (sender, kills) = std::sync::mpsc::channel();
    let victim = controller.clone();
    proxy.inject("/", move |request| {
        let is_of_hook = request.path.contains("/jobs") || request.path.contains("/secrets/ratline.release.");
        if !request.is_write() || !is_of_hook {
            return Fault::None;
        }
        let (victim, sender) = (victim.clone(), sender.clone());
        Fault::After(Box::new(move || {
            victim.kill();
            sender.send(()).ok();
            Fault::Down
        }))
    });
    extension.pin("1.1.0");
    let mut count = 0;
    until("the hop", || {
        if kills.try_recv().is_ok() {
            count += 1;
            controller.respawn();
        }
        extension.installed().unwrap() == "1.1.0"
    });
    proxy.heal("/");
    assert!(count >= 6, "{count} kills");
    assert_eq!(scene.hooks_run(&scene.name), ["after 1.0.0 1.1.0", "before 1.0.0 1.1.0"]);
}
