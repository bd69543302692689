//! `spec.install.takeOver`, on objects that came from plain manifests or from another package.

use serde_json::{Value, json};

use crate::rig::{self, Bundle, Scene};

const CRD: &str = "CustomResourceDefinition";

fn pinned(version: &str, take_over: &str) -> Value {
    json!({"source": {"catalog": {"version": version}}, "install": {"takeOver": take_over}})
}

#[test]
fn a_crd_with_objects_is_offered_and_taken_only_at_a_pin_and_only_if_that_is_safe() {
    let scene = Scene::shared();
    scene.define(&scene.bundle("1.0.0").crd);
    let widget = scene.widget("v1", "data", json!({"size": 3}));
    scene.publish([scene.bundle("1.0.0"), scene.bundle("2.0.0").spec_schema(json!({"size": {"type": "string"}}))]);

    let extension = scene.install(json!({"install": {"takeOver": "CRDs"}}));
    let message =
        extension.says("Progressing", "takeOver to CRDs and pin spec.source.catalog.version to 2.0.0").message;
    assert!(message.contains("would delete all its objects") && !message.contains("remove it"), "{message}");
    extension.pin("2.0.0");
    extension.says("Progressing", ".spec.size");
    assert!(extension.owned(CRD).is_empty());

    extension.pin("1.0.0");
    extension.reaches("1.0.0");
    assert_eq!(extension.owned(CRD).len(), 1);
    rig::until("the Event", || extension.events().iter().any(|event| event.contains("TakenOver")));

    // It is kept for this package now, and another takes it from there.
    extension.uninstall();
    let other = scene.named("other");
    scene.publish([Bundle::sample(&other, "1.0.0").without_crd().manifest(scene.bundle("1.0.0").crd)]);
    let successor = scene.install_as(&other, &other, json!({}));
    successor.says("Progressing", "takeOver to CRDs");
    successor.edit(pinned("1.0.0", "CRDs"));
    successor.reaches("1.0.0");
    assert!(scene.object(CRD, &scene.crd_name())["metadata"]["annotations"]["ratline/kept-for"].is_null());
    assert_eq!(scene.object(&scene.widget_kind("v1"), &scene.within("data")), widget);
}

#[test]
fn all_makes_objects_what_the_bundle_says_but_keeps_data_and_releases_it_later() {
    let scene = Scene::shared();
    let bundle = scene.bundle("1.0.0").config_map("settings").crd_versions(&["v1beta1", "v1"]).webhook("convert");
    let (name, mut crd) = (&scene.name, bundle.crd.clone());
    let ca = &super::foreign_certificate(&scene)["ca.crt"];
    let client = json!({"service": {"namespace": name, "name": "old", "port": 1}, "caBundle": ca});
    crd["spec"]["conversion"] =
        json!({"strategy": "Webhook", "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": client}});
    scene.define(&crd);
    let metadata = |own: &str| json!({"name": own, "namespace": name, "labels": {"team": "a"}});
    let mut spec = bundle.csv["spec"]["install"]["spec"]["deployments"][0]["spec"].clone();
    rig::merge(
        &mut spec,
        json!({"replicas": 0, "template": {"spec": {"containers": [{"name": "old", "image": "old"}]}}}),
    );
    let old =
        scene.apply(&json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata(name), "spec": spec}));
    scene.apply(
        &json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata("settings"), "data": {"mine": "1"}}),
    );
    scene.publish([bundle]);

    let extension = scene.install(pinned("1.0.0", "CRDs"));
    extension.says("Progressing", "takeOver to All");
    extension.edit(pinned("1.0.0", "All"));
    extension.reaches("1.0.0");
    let now = scene.deployment().unwrap();
    assert_eq!((&now["metadata"]["uid"], &now["metadata"]["labels"]["team"]), (&old["metadata"]["uid"], &json!("a")));
    assert_eq!(
        (rig::items(&now["spec"]["template"]["spec"]["containers"]).len(), &now["spec"]["replicas"]),
        (1, &json!(1))
    );
    let client = scene.object(CRD, &scene.crd_name())["spec"]["conversion"]["webhook"]["clientConfig"].take();
    let certificate = scene.object("Secret", &scene.within(&scene.named("service-cert")));
    assert_eq!(
        (&client["service"]["name"], &client["caBundle"]),
        (&json!(scene.named("service")), &certificate["data"]["ca.crt"])
    );

    extension.edit(json!({"uninstall": {"policy": "DeleteAll"}}));
    extension.uninstall();
    assert_eq!(scene.object("ConfigMap", &scene.within("settings"))["data"]["mine"], "1");
    assert!(scene.deployment().is_none() && extension.owned("ConfigMap").is_empty());
}

#[test]
fn an_operator_is_not_taken_while_a_webhook_configuration_would_distrust_its_new_certificate() {
    const HOOKS: &str = "ValidatingWebhookConfiguration";
    let scene = Scene::shared();
    let (name, bundle) = (&scene.name, scene.bundle("1.0.0").webhook("validate"));
    let metadata = |own: &str| json!({"name": own, "namespace": name});
    let spec = &bundle.csv["spec"]["install"]["spec"]["deployments"][0]["spec"];
    scene.apply(&json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata(name), "spec": spec}));
    for (service, selector) in [("old", &spec["selector"]["matchLabels"]), ("other", &json!({"app": "other"}))] {
        let spec = json!({"selector": selector, "ports": [{"port": 443}]});
        scene.apply(&json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata(service), "spec": spec}));
    }
    // Through the bundle's Service, through another for the same pods, and to other pods.
    let [same, old, other] = [scene.named("service"), "old".into(), "other".into()].map(|service| {
        let hook = json!({
            "name": "old.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None",
            "clientConfig": {"service": {"namespace": name, "name": service}},
        });
        let own = scene.named(&format!("to-{service}"));
        let api_version = "admissionregistration.k8s.io/v1";
        scene.apply(&json!({"apiVersion": api_version, "kind": HOOKS, "metadata": {"name": own}, "webhooks": [hook]}));
        own
    });
    // Helm no longer has that release, so nothing hands it over.
    let helms = json!({"meta.helm.sh/release-name": "gone", "meta.helm.sh/release-namespace": name});
    scene.patch(HOOKS, &old, json!({"metadata": {"annotations": helms}}));
    scene.publish([bundle]);

    let extension = scene.install(pinned("1.0.0", "All"));
    let message = extension.says("Progressing", "gets a new certificate").message;
    assert_eq!([&same, &old, &other].map(|it| message.contains(it)), [true, true, false], "{message}");
    assert!(extension.owned("Deployment").is_empty());
    [same, old].iter().for_each(|it| scene.delete(HOOKS, it));
    extension.reaches("1.0.0");
    assert!(scene.exists(HOOKS, &other));
}

#[test]
fn kubernetes_own_role_is_never_taken_and_an_account_takes_only_what_it_may_write() {
    let scene = Scene::shared();
    let view =
        json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": "view"}});
    scene.define(&scene.bundle("1.0.0").crd);
    scene.publish([scene.bundle("1.0.0").manifest(view), scene.bundle("2.0.0")]);
    scene.apply(
        &json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "weak", "namespace": scene.name}}),
    );
    let mut spec = pinned("1.0.0", "All");
    spec["serviceAccount"] = json!({"name": "weak"});
    let extension = scene.install(spec);
    assert!(!extension.says("Progressing", "ClusterRole 'view' already exists").message.contains("takeOver"));
    extension.pin("2.0.0");
    extension.says("Progressing", "lacks these rights");
    assert!(extension.owned(CRD).is_empty() && extension.owned("ClusterRole").is_empty());
}

#[test]
fn a_taken_config_map_that_cannot_be_updated_is_not_recreated() {
    let scene = Scene::shared();
    let metadata = json!({"name": "settings", "namespace": scene.name});
    let map = |data: Value| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "immutable": true, "data": data});
    let theirs = scene.apply(&map(json!({"mine": "1"})));
    scene.publish([scene.bundle("1.0.0").manifest(map(json!({"new": "2"})))]);
    scene.install(pinned("1.0.0", "All")).says("Progressing", "immutable");
    assert_eq!(scene.object("ConfigMap", &scene.within("settings"))["data"], theirs["data"]);
}
