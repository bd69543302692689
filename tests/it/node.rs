//! The stand-in node and the sample operator do what the tests that stand on them assume.

use serde_json::{Value, json};

use crate::rig::{Programs, eventually, text, until, with_flag};

#[test]
fn the_sample_operator_leads_serves_its_webhooks_and_notices_a_skipped_migration() {
    let scene = Programs::shared();
    let mut releases = scene.releases(&["1.0.0", "1.1.0", "1.2.0"]);
    let skipping = releases.pop().unwrap().replaces("1.0.0");
    scene.publish([releases.remove(0), skipping]);
    let extension = scene.install_at("1.0.0");
    scene.ready_widget(&scene.name, "w", json!({"size": 7}));

    let pod = scene.list("Pod", &scene.name, "").remove(0);
    assert!(scene.leader().unwrap().starts_with(&text(&pod["metadata"]["name"])));
    assert_eq!(scene.object(&scene.widget_kind("v1alpha1"), &scene.within("w"))["spec"], json!({"count": 7}));
    let shrink = || scene.try_patch(&scene.widget_kind("v1"), &scene.within("w"), json!({"spec": {"size": -1}}));
    until("the webhook to refuse", || shrink().is_err_and(|refused| refused.message.contains("size is negative")));

    extension.pin("1.2.0");
    let reason =
        || scene.object(&scene.widget_kind("v1"), &scene.within("w"))["status"]["conditions"][0]["reason"].clone();
    until("the Widget to break", || reason() == "MigrationSkipped");
    assert_eq!(scene.migrations("w"), ["1.0.0"]);
}

#[test]
fn a_pod_waits_for_its_secret_reads_it_and_is_restarted_when_it_exits() {
    let scene = Programs::shared();
    let from_secret = json!({"name": "FLAG", "valueFrom": {"secretKeyRef": {"name": "flags", "key": "flag"}}});
    let bundle = with_flag(scene.releases(&["1.0.0"]).remove(0), "$(FLAG)")
        .edit_deployment(|spec| spec["template"]["spec"]["containers"][0]["env"] = json!([from_secret]));
    scene.publish([bundle]);
    let extension = scene.install(json!({}));
    let container = || -> Option<Value> {
        scene.list("Pod", &scene.name, "").pop()?.pointer("/status/containerStatuses/0").cloned()
    };
    until("the pod to wait", || container().is_some_and(|it| it["state"]["waiting"]["message"] == "no Secret flags"));

    let metadata = json!({"name": "flags", "namespace": scene.name});
    let set = |flag: &str| {
        scene.apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"flag": flag}}))
    };
    set("--no-such-flag");
    eventually("a crash", || container().filter(|it| it["state"]["waiting"]["reason"] == "CrashLoopBackOff"));
    set("--lease-seconds=0");
    extension.reaches("1.0.0");
    assert!(container().unwrap()["restartCount"].as_u64() > Some(0));
    assert_eq!(scene.leader(), None);
}
