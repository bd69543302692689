//! A hop has run only once the new version has worked: it has pods, it leads, and its operands stay ready.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::rig::{Bundle, Extension, Programs, Record, Scene, stays, text, until, with_flag};

fn judging(operand: Value) -> Value {
    json!({"upgrade": {"operands": [operand]}})
}

fn replicas(scene: &Scene, deployment: &str) -> Value {
    scene.object("Deployment", &scene.within(deployment))["spec"]["replicas"].take()
}

fn renamed(bundle: Bundle, name: &str) -> Bundle {
    let bundle = bundle.edit_deployment(|spec| {
        spec["selector"]["matchLabels"]["app"] = name.into();
        spec["template"]["metadata"]["labels"]["app"] = name.into();
    });
    bundle.edit_csv(|csv| {
        csv["spec"]["install"]["spec"]["deployments"][0]["name"] = name.into();
        for webhook in csv["spec"].get_mut("webhookdefinitions").and_then(Value::as_array_mut).into_iter().flatten() {
            webhook["deploymentName"] = name.into();
        }
    })
}

/// Makes the record say that the pending step began an hour ago.
fn backdate_step(scene: &Scene, extension: &Extension) {
    until("the record to be rewritten", || {
        let secret = scene.object("Secret", &extension.secret());
        let mut release = Record::of(&secret).release;
        release["pending"]["began"] = json!(Timestamp::now() - SignedDuration::from_hours(1));
        let metadata = json!({"resourceVersion": secret["metadata"]["resourceVersion"]});
        let patch = json!({"metadata": metadata, "data": {"release.json": STANDARD.encode(release.to_string())}});
        scene.try_patch("Secret", &extension.secret(), patch).is_ok()
    });
}

#[test]
fn five_hops_with_one_edit_run_every_migration_in_order() {
    let scene = Programs::shared();
    let versions = ["1.0.0", "1.1.0", "1.2.0", "1.3.0", "1.4.0", "1.5.0"];
    scene.publish(scene.releases(&versions));
    let extension = scene.install_at("1.0.0");
    scene.ready_widget(&scene.name, "w", json!({}));
    extension.pin("1.5.0");
    extension.says("Progressing", "must lead for 10 s");
    for version in &versions[2..] {
        until(version, || extension.history().iter().any(|reached| reached == version));
    }
    extension.reaches("1.5.0");
    until("the last migration", || scene.migrations("w").len() == versions.len());
    assert_eq!(scene.migrations("w"), versions);
    scene.rests(3);
}

#[test]
fn a_release_that_breaks_its_operands_is_held_and_rolled_back_at_its_deadline() {
    let scene = Programs::shared();
    let mut releases = scene.releases(&["1.0.0", "1.1.0", "1.2.0"]);
    releases[1] = with_flag(releases[1].clone(), "--breaks-widgets");
    scene.publish(releases);
    let extension = scene.install_at("1.0.0");
    scene.ready_widget(&scene.name, "w", json!({}));
    extension.edit(judging(json!({"kind": "Widget"})));
    extension.pin("1.2.0");
    extension.says("Progressing", &format!("are not now: Widget {}", scene.within("w")));
    extension.shows("Available", "True");
    assert_eq!((extension.installed().unwrap(), scene.deployed().unwrap()), ("1.0.0".into(), "1.1.0".into()));

    // The shortest deadline is ten minutes, so the step is made older instead.
    backdate_step(&scene, &extension);
    extension.edit(json!({"progressDeadlineMinutes": 10, "upgrade": {"onFailure": "Rollback"}}));
    assert!(extension.shows("Progressing", "False/RolledBack").contains(&scene.within("w")));
    scene.ready_widget(&scene.name, "w", json!({}));
    assert_eq!(scene.migrations("w"), ["1.0.0"]);
}

#[test]
fn only_operands_that_were_ready_and_still_exist_count_and_a_bad_entry_changes_nothing() {
    let scene = Scene::shared();
    scene.publish(scene.chain(&["1.0.0", "1.1.0"]));
    let extension = scene.install_at("1.0.0");
    let paint = |name: &str, colour: &str| scene.widget("v1", name, json!({"colour": colour}));
    for (name, colour) in [("good", "green"), ("doomed", "green"), ("bad", "red")] {
        paint(name, colour);
    }
    extension.edit(judging(json!({"kind": "Gizmo"})));
    assert!(
        extension.shows("Progressing", "False/InvalidConfiguration").contains("no kind \"Gizmo\"; name one of Widget")
    );
    extension.pin("1.1.0");
    for (ready, words) in [("self.spec.", "not valid CEL"), ("self.spec.colour", "neither true nor false")] {
        extension.edit(judging(json!({"kind": "Widget", "ready": ready})));
        assert!(extension.says("Progressing", words).is("False/InvalidConfiguration"));
    }
    assert_eq!(scene.deployed().unwrap(), "1.0.0");

    scene.hold("1.1.0");
    extension.edit(judging(json!({"kind": "Widget", "ready": "self.spec.colour == 'green'"})));
    until("the hop to begin", || scene.deployed().unwrap() == "1.1.0");
    for name in ["good", "doomed", "new"] {
        paint(name, "red");
    }
    scene.delete(&scene.widget_kind("v1"), &scene.within("doomed"));
    scene.release("1.1.0");
    let message = extension.says("Progressing", "are not now").message;
    assert!(message.ends_with(&format!("are not now: Widget {}", scene.within("good"))), "{message}");
    paint("good", "green");
    extension.says("Progressing", "must stay ready for 10 s");
    extension.reaches("1.1.0");
    scene.rests(2);
}

#[test]
fn a_release_that_gives_up_leader_election_goes_on_with_a_warning() {
    let scene = Programs::shared();
    let mut releases = scene.releases(&["1.0.0", "1.1.0"]);
    releases[1] = with_flag(releases[1].clone(), "--lease-seconds=0");
    scene.publish(releases);
    let extension = scene.install_at("1.0.0");
    until("a leader", || scene.leader().is_some());
    extension.pin("1.1.0");
    extension.says("Progressing", &format!("holds Lease {} yet", scene.within("widget-leader")));
    stays(20, "the step waits", || extension.installed().unwrap() == "1.0.0");
    extension.reaches("1.1.0");
    assert!(extension.says("Available", "never led").is("True"));
    until("the Event", || extension.events().iter().any(|event| event.starts_with("NeverLed")));
}

#[test]
fn a_renamed_deployment_stops_the_old_one_and_must_lead() {
    let scene = Programs::shared();
    let mut releases = scene.releases(&["1.0.0", "1.1.0"]);
    releases[1] = renamed(releases[1].clone(), "successor");
    scene.publish(releases);
    let extension = scene.install_at("1.0.0");
    scene.ready_widget(&scene.name, "w", json!({}));
    extension.pin("1.1.0");
    until("the hop to end", || extension.installed().unwrap() == "1.1.0");
    assert!(scene.leader().unwrap().starts_with("successor-"));
    until("the migration", || scene.migrations("w") == ["1.0.0", "1.1.0"]);
    scene.gone("Deployment", &scene.within(&scene.name));
}

#[test]
fn a_dropped_deployment_stops_for_one_that_stays_unready_and_a_way_back_restores_it() {
    let scene = Scene::shared();
    scene.publish([scene.bundle("1.0.0"), renamed(scene.bundle("1.1.0").replaces("1.0.0"), "successor")]);
    let extension = scene.install_at("1.0.0");
    scene.hold("1.1.0");
    extension.pin("1.1.0");
    extension.says("Available", "CrashLoopBackOff");
    assert_eq!(replicas(&scene, &scene.name), 1);
    until("the old one to stop", || replicas(&scene, &scene.name) == 0);

    extension.pin("1.0.0");
    until("the old one to start", || replicas(&scene, &scene.name) == 1);
    extension.shows("Ready", "True");
    scene.gone("Deployment", &scene.within("successor"));
}

#[test]
fn an_operator_that_is_held_at_zero_replicas_holds_the_hop() {
    let scene = Scene::shared();
    let mut bundles = scene.chain(&["1.0.0", "1.1.0", "1.2.0"]);
    bundles[2] = bundles[2].clone().edit_deployment(|spec| spec["replicas"] = 0.into());
    scene.publish(bundles);
    let extension = scene.install_at("1.0.0");
    let scale =
        |replicas: u32| scene.patch("Deployment", &scene.within(&scene.name), json!({"spec": {"replicas": replicas}}));
    scale(0);
    assert!(extension.says("Available", "held at 0 replicas").is("False"));
    extension.pin("1.2.0");
    until("the first hop to begin", || scene.deployed().unwrap() == "1.1.0");
    stays(2, "the hop is held", || extension.installed().unwrap() == "1.0.0");
    scale(1);
    extension.reaches("1.2.0");
    extension.shows("Ready", "True");
    assert_eq!(replicas(&scene, &scene.name), 0);
}

#[test]
fn kept_data_keeps_every_crd_and_a_new_install_walks_from_the_version_that_ran_last() {
    let scene = Programs::shared();
    scene.publish(scene.releases(&["1.0.0", "1.1.0", "1.2.0"]));
    let extension = scene.install_at("1.0.0");
    scene.ready_widget(&scene.name, "w", json!({"server": true}));
    scene.object("Deployment", &scene.within("w"));
    extension.uninstall();
    let gadgets = format!("gadgets.{}.example.com", scene.name);
    let mark = || {
        scene.get("CustomResourceDefinition", &gadgets).unwrap()["metadata"]["annotations"]["ratline/kept-version"]
            .clone()
    };
    assert_eq!(mark(), "1.0.0");

    let servers = || scene.list("Pod", &scene.name, "widget=w");
    until("the server's pod", || !servers().is_empty());
    let first = text(&servers()[0]["metadata"]["name"]);
    scene.delete("Pod", &scene.within(&first));
    let is_up =
        |pod: &Value| pod["metadata"]["name"] != first && pod["status"]["containerStatuses"][0]["ready"] == true;
    until("the server to start again without its operator", || servers().iter().any(is_up));

    let extension = scene.install(json!({}));
    until("the first hop", || extension.history().len() > 1);
    extension.reaches("1.2.0");
    assert_eq!(extension.history(), ["1.0.0", "1.1.0", "1.2.0"]);
    until("every migration", || scene.migrations("w") == ["1.0.0", "1.1.0", "1.2.0"]);
    assert_eq!(mark(), Value::Null);
}

#[test]
fn the_kept_version_counts_as_running_and_needs_no_approval() {
    let scene = Scene::shared();
    scene.publish(scene.chain(&["1.0.0", "1.1.0"]).into_iter().chain([scene.bundle("2.0.0")]));
    let extension = scene.install_at("1.0.0");
    scene.widget("v1", "w", json!({}));
    extension.uninstall();

    let extension =
        scene.install(json!({"source": {"catalog": {"version": "1.x"}}, "upgrade": {"approval": "Manual"}}));
    extension.reaches("1.0.0");
    extension.shows("UpgradeAvailable", "True/AwaitingApproval");
    extension.uninstall();

    scene.publish([scene.bundle("0.9.0")]);
    let extension = scene.install(json!({}));
    extension.says("Progressing", "last ran under version 1.0.0");
    assert_eq!(scene.deployed(), None);
    // It has left the catalog, but an edge still names it.
    scene.publish([scene.bundle("1.1.0").replaces("1.0.0"), scene.bundle("2.0.0")]);
    extension.reaches("1.1.0");
    extension.uninstall();

    let extension = scene.install(json!({"source": {"catalog": {"version": "2.0.0"}}}));
    extension.says("Progressing", "last ran under version 1.1.0");
    extension
        .edit(serde_json::from_str::<Value>(&text(&extension.status()["waysOut"][0]["patch"])).unwrap()["spec"].take());
    extension.reaches("2.0.0");
    until("the warning", || {
        extension.events().iter().any(|it| it.starts_with("KeptDataSkipped") && it.contains("1.1.0"))
    });
}

#[test]
fn an_operator_condition_waits_for_its_crd_and_then_holds_upgrades_until_it_is_overridden() {
    const CONDITION: &str = "operators.coreos.com/v2/OperatorCondition";
    let scene = Scene::private();
    scene.publish(scene.chain(&["1.0.0", "1.1.0"]));
    let config = json!({"configType": "Inline", "inline": {"operatorCondition": true}});
    let extension = scene.install(json!({"config": config, "source": {"catalog": {"version": "1.0.0"}}}));
    extension.says("Progressing", "config/operator-condition");
    assert_eq!(extension.record(), None);
    scene.kubectl(&["apply", "-k", "config/operator-condition"]);
    extension.reaches("1.0.0");

    let name = text(&scene.deployment().unwrap()["spec"]["template"]["spec"]["containers"][0]["env"][0]["value"]);
    let says = |list: &str, status: &str| json!({"spec": {list: [{"type": "Upgradeable", "status": status, "reason": "Busy"}]}});
    let (operator, patch) =
        (format!("--as=system:serviceaccount:{0}:{0}", scene.name), says("conditions", "False").to_string());
    scene.kubectl(&["patch", "operatorcondition", &name, "-n", &scene.name, &operator, "--type=merge", "-p", &patch]);
    extension.pin("1.x");
    assert!(extension.shows("UpgradeAvailable", "True/HeldByOperator").contains("Upgradeable=False: Busy"));
    extension.shows("Ready", "True");
    assert_eq!(scene.deployed().unwrap(), "1.0.0");

    scene.patch(CONDITION, &scene.within(&name), says("overrides", "True"));
    extension.reaches("1.1.0");
    scene.gone(CONDITION, &scene.within(&name));
}
