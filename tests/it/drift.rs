//! Repair puts back what the bundle declares, leaves the rest, and writes nothing at rest.

use serde_json::{Value, json};

use crate::rig::{Bundle, Scene, items, stays, until};

fn set_image(scene: &Scene, image: &str) {
    scene.kubectl(&[
        "-n",
        &scene.name,
        "set",
        "image",
        &format!("deployment/{}", scene.name),
        &format!("manager={image}"),
    ]);
}

#[test]
fn fields_of_others_are_kept_also_across_an_upgrade_and_ours_are_put_back() {
    let scene = Scene::shared();
    scene.publish(scene.chain(&["1.0.0", "1.1.0"]));
    let (extension, name) = (scene.install_at("1.0.0"), scene.within(&scene.name));
    scene.kubectl(&["-n", &scene.name, "rollout", "restart", "deployment", &scene.name]);
    scene.patch(
        "ServiceAccount",
        &name,
        json!({"metadata": {"annotations": {"team": "a"}}, "imagePullSecrets": [{"name": "pull"}]}),
    );
    set_image(&scene, "example.com/other:6.6.6");
    until("the image to be put back", || scene.deployed().as_deref() == Some("1.0.0"));
    extension.pin("1.1.0");
    extension.reaches("1.1.0");

    let (account, deployment) = (scene.object("ServiceAccount", &name), scene.deployment().unwrap());
    assert_eq!(
        (&account["metadata"]["annotations"]["team"], &account["imagePullSecrets"][0]["name"]),
        (&json!("a"), &json!("pull"))
    );
    assert!(deployment["spec"]["template"]["metadata"]["annotations"]["kubectl.kubernetes.io/restartedAt"].is_string());
}

#[test]
fn deleted_objects_removed_fields_and_stripped_labels_come_back_without_a_registry() {
    let scene = Scene::shared();
    scene.publish([scene.bundle("1.0.0").config_map("settings")]);
    let (extension, settings) = (scene.install_at("1.0.0"), scene.within("settings"));
    scene.registry_down();
    let kinds = ["CustomResourceDefinition", "ServiceAccount", "ClusterRoleBinding", "ConfigMap", "Deployment"];
    for kind in kinds {
        let before = extension.owned(kind).remove(0)["metadata"].take();
        let name = before["name"].as_str().unwrap();
        scene.delete(kind, &if before["namespace"].is_null() { name.to_owned() } else { scene.within(name) });
        until(kind, || extension.owned(kind).first().is_some_and(|now| now["metadata"]["uid"] != before["uid"]));
    }
    scene.patch("ConfigMap", &settings, json!({"data": null}));
    until("the data", || scene.object("ConfigMap", &settings)["data"]["version"] == "1.0.0");
    scene.patch("ConfigMap", &settings, json!({"metadata": {"labels": null, "annotations": null}}));
    scene.patch("CustomResourceDefinition", &scene.crd_name(), json!({"metadata": {"labels": null}}));
    until("the labels", || kinds.iter().all(|kind| extension.owned(kind).len() == 1));
}

#[test]
fn a_schema_and_a_ca_that_the_operator_wrote_are_left_alone() {
    let scene = Scene::shared();
    scene.publish([scene.bundle("1.0.0").webhook("validate")]);
    let (extension, kind) = (scene.install_at("1.0.0"), "ValidatingWebhookConfiguration");
    let mut versions = scene.object("CustomResourceDefinition", &scene.crd_name())["spec"]["versions"].take();
    versions[0]["schema"]["openAPIV3Schema"]["properties"]["extra"] = json!({"type": "string"});
    scene.patch("CustomResourceDefinition", &scene.crd_name(), json!({"spec": {"versions": versions}}));
    let mut webhooks = extension.owned(kind).remove(0)["webhooks"].take();
    (webhooks[0]["clientConfig"]["caBundle"], webhooks[0]["sideEffects"]) = (json!("dGhlaXJz"), json!("NoneOnDryRun"));
    scene.patch(kind, webhooks[0]["name"].as_str().unwrap(), json!({"webhooks": webhooks}));

    until("the declared field", || extension.owned(kind)[0]["webhooks"][0]["sideEffects"] == "None");
    scene.rests(1);
    assert_eq!(extension.owned(kind)[0]["webhooks"][0]["clientConfig"]["caBundle"], "dGhlaXJz");
    assert_eq!(scene.object("CustomResourceDefinition", &scene.crd_name())["spec"]["versions"], versions);
}

#[test]
fn an_object_that_keeps_changing_back_is_named_and_repaired_ever_more_slowly() {
    let scene = Scene::shared();
    scene.publish([scene.bundle("1.0.0").config_map("fought")]);
    let (extension, name) = (scene.install_at("1.0.0"), scene.within("fought"));
    let fight = || scene.patch("ConfigMap", &name, json!({"data": {"version": "theirs"}}));
    until("the status to name it", || {
        fight().is_object() && extension.condition("Progressing").message.contains(&name)
    });
    stays(4, "the fight goes on", || fight().is_object());
    assert!(scene.writes().iter().filter(|write| write.name == "fought").count() <= 14);
    until("the last word", || scene.object("ConfigMap", &name)["data"]["version"] == "1.0.0");
}

#[test]
fn what_the_operator_replaces_in_mid_step_is_drift_like_any_other() {
    let scene = Scene::shared();
    scene.publish([scene.bundle("1.0.0").config_map("fought")]);
    scene.hold("1.0.0");
    let (extension, name) = (scene.install(json!({})), scene.within("fought"));
    extension.says("Available", "CrashLoopBackOff");
    let mut versions = scene.object("CustomResourceDefinition", &scene.crd_name())["spec"]["versions"].take();
    versions[0]["schema"]["openAPIV3Schema"]["properties"]["extra"] = json!({"type": "string"});
    let bare = json!({"labels": null, "annotations": null});
    scene.patch(
        "CustomResourceDefinition",
        &scene.crd_name(),
        json!({"metadata": bare, "spec": {"versions": versions}}),
    );
    stays(4, "the fight goes on", || scene.patch("ConfigMap", &name, json!({"metadata": bare})).is_object());
    assert!(scene.writes().iter().filter(|write| write.name == "fought").count() <= 14);
    assert_eq!(extension.owned("CustomResourceDefinition")[0]["spec"]["versions"], versions);
}

#[test]
fn an_object_that_lost_all_we_wrote_is_still_ours_and_a_strangers_delays_no_other_repair() {
    let scene = Scene::shared();
    scene.publish([scene.bundle("1.0.0")]);
    let (extension, account) = (scene.install_at("1.0.0"), scene.within(&scene.name));
    let overwrite = json!({"metadata": {"labels": null, "annotations": null, "managedFields": [{}]}});
    assert!(scene.patch("ServiceAccount", &account, overwrite)["metadata"]["managedFields"].is_null());
    until("the labels", || extension.owned("ServiceAccount").len() == 1);

    extension.edit(json!({"paused": true}));
    extension.shows("Progressing", "False/Paused");
    scene.delete("ServiceAccount", &account);
    scene.kubectl(&["-n", &scene.name, "create", "serviceaccount", &scene.name]);
    scene.delete("Deployment", &account);
    extension.edit(json!({"paused": false}));
    extension.says("Progressing", "already exists");
    assert!(scene.deployment().is_some() && extension.owned("ServiceAccount").is_empty());
}

#[test]
fn a_changed_selector_recreates_the_deployment_but_an_invalid_one_does_not() {
    let scene = Scene::shared();
    let select = |bundle: Bundle, selector: &str, label: &str| {
        bundle.edit_deployment(|spec| {
            spec["selector"]["matchLabels"] = json!({"app": selector});
            spec["template"]["metadata"]["labels"] = json!({"app": label});
        })
    };
    let [first, second, third] = scene.chain(&["1.0.0", "1.1.0", "1.2.0"]).try_into().ok().unwrap();
    scene.publish([first, select(second, "new", "new"), select(third, "one", "another")]);
    let extension = scene.install_at("1.0.0");
    let uid = |object: Value| object["metadata"]["uid"].clone();
    let (widget, old) = (uid(scene.widget("v1", "a", json!({}))), uid(scene.deployment().unwrap()));
    extension.pin("1.1.0");
    extension.reaches("1.1.0");
    let new = uid(scene.deployment().unwrap());
    assert_ne!(new, old);
    assert_eq!(uid(scene.object(&scene.widget_kind("v1"), &scene.within("a"))), widget);

    extension.pin("1.2.0");
    extension.says("Progressing", "does not match template");
    assert_eq!(uid(scene.deployment().unwrap()), new);
}

#[test]
fn a_field_that_the_cluster_does_not_know_and_odd_characters_do_not_stop_an_install() {
    let scene = Scene::shared();
    let text = "{{ .Values }} \u{80}\u{85}\u{2028} \u{1f600} \\/";
    let settings =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "odd"}, "data": {"text": text}});
    scene.publish([scene
        .bundle("1.0.0")
        .manifest(settings)
        .edit_deployment(|spec| spec["template"]["spec"]["Hostname"] = json!("a"))]);
    scene.install_at("1.0.0");
    assert_eq!(scene.object("ConfigMap", &scene.within("odd"))["data"]["text"], text);
    scene.rests(1);
}

#[test]
fn fifty_extensions_rest_for_a_minute_and_through_a_restart() {
    let scene = Scene::private();
    let packages: Vec<String> = (0..50).map(|n| scene.named(&n.to_string())).collect();
    scene.publish(packages.iter().map(|package| Bundle::sample(package, "1.0.0")));
    for package in &packages {
        scene.apply(&scene.extension_manifest(package, package, json!({})));
    }
    let is_ready = |extension: &Value| {
        items(&extension["status"]["conditions"]).iter().any(|it| it["type"] == "Ready" && it["status"] == "True")
    };
    until("all to be ready", || scene.list("ClusterExtension", "", "").iter().all(is_ready));
    scene.rests(1);
    let (before, asked) = (scene.cluster.writes(""), scene.requests("").len());
    scene.controller().restart();
    stays(60, "only the Lease is written", || scene.cluster.writes("").len() == before.len());
    assert!(scene.controller().metrics().matches("ratline_extension_ready{").count() == 50);
    let mut requests = scene.requests("").split_off(asked);
    requests.retain(|request| request.resource != "leases");
    assert!(requests.len() < 50, "a restart asks for something for each extension: {requests:#?}");
}
