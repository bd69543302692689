//! No custom object is lost, or reads differently, unless `DeleteAll` asks for it.

use serde_json::{Value, json};

use crate::rig::{Bundle, Extension, NAMESPACE, Scene, items, stays, text, until};

const CRD: &str = "CustomResourceDefinition";

/// Makes a Widget that has only this owner.
fn owned_widget(scene: &Scene, name: &str, owner: &Value) {
    let metadata = &owner["metadata"];
    let reference = json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": metadata["name"], "uid": metadata["uid"]});
    scene.widget("v1", name, json!({}));
    scene.patch(&scene.widget_kind("v1"), &scene.within(name), json!({"metadata": {"ownerReferences": [reference]}}));
}

/// With no owner left, the garbage collector can never take them.
#[track_caller]
fn has_free_widgets(scene: &Scene, count: usize) {
    let widgets = scene.list(&scene.widget_kind("v1"), &scene.name, "");
    assert_eq!(
        widgets.iter().filter(|it| items(&it["metadata"]["ownerReferences"]).is_empty()).count(),
        count,
        "{widgets:?}"
    );
}

fn install(scene: &Scene, policy: &str) -> Extension {
    let extension =
        scene.install(json!({"uninstall": {"policy": policy}, "source": {"catalog": {"version": "1.0.0"}}}));
    extension.reaches("1.0.0");
    extension
}

#[test]
fn objects_outlive_an_owner_that_is_recreated_pruned_or_uninstalled() {
    let scene = Scene::shared();
    let next = scene.bundle("1.1.0").replaces("1.0.0").edit_deployment(|spec| {
        spec["selector"]["matchLabels"]["tier"] = json!("new");
        spec["template"]["metadata"]["labels"]["tier"] = json!("new");
    });
    let role = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": scene.named("old")}});
    scene.publish([scene.bundle("1.0.0").manifest(role), next]);
    let extension = install(&scene, "KeepData");
    owned_widget(&scene, "of-deployment", &scene.deployment().unwrap());
    owned_widget(&scene, "of-role", &scene.object("ClusterRole", &scene.named("old")));

    extension.pin("1.1.0");
    extension.reaches("1.1.0");
    scene.gone("ClusterRole", &scene.named("old"));
    has_free_widgets(&scene, 2);

    owned_widget(&scene, "of-new-deployment", &scene.deployment().unwrap());
    extension.uninstall();
    has_free_widgets(&scene, 3);
    until("the pods to go", || scene.list("Pod", &scene.name, "").is_empty());
}

#[test]
fn a_lost_anchor_is_put_back_and_in_doubt_everything_stays() {
    let scene = Scene::private();
    scene.publish([scene.bundle("1.0.0"), Bundle::sample(&scene.named("other"), "1.0.0")]);
    let extension = install(&scene, "DeleteAll");
    scene.widget("v1", "data", json!({}));
    let anchor = format!("{NAMESPACE}/ratline.anchor.{}", scene.name);
    scene.delete("ConfigMap", &anchor);
    scene.object("ConfigMap", &anchor);

    // A foreground deletion takes the anchor too, and must not be mistaken for this.
    let other = scene.install_as(&scene.named("other"), &scene.named("other"), json!({}));
    other.reaches("1.0.0");
    scene.kubectl(&["delete", "clusterextension", &other.name, "--cascade=foreground"]);
    assert!(other.owned("Deployment").is_empty());

    scene.controller().kill();
    scene.delete("ConfigMap", &anchor);
    scene.kubectl(&["delete", "clusterextension", &scene.name, "--cascade=orphan", "--wait=false"]);
    until("the garbage collector", || extension.object()["metadata"]["finalizers"] == json!(["ratline/uninstall"]));
    scene.controller().restart();
    scene.gone("ClusterExtension", &scene.name);
    assert!(scene.deployment().is_some());
    has_free_widgets(&scene, 1);
}

#[test]
fn a_crd_that_is_annotated_keep_stays_with_its_objects_under_delete_all() {
    let scene = Scene::shared();
    let keep = json!({"helm.sh/resource-policy": "keep"});
    scene.publish([scene.bundle("1.0.0").edit_crd(|crd| crd["metadata"]["annotations"] = keep)]);
    let extension = install(&scene, "DeleteAll");
    owned_widget(&scene, "data", &scene.deployment().unwrap());
    extension.uninstall();
    assert!(scene.deployment().is_none() && scene.exists(CRD, &scene.crd_name()));
    has_free_widgets(&scene, 1);
}

#[test]
fn an_orphan_is_left_alone_when_its_name_is_used_for_another_package() {
    let scene = Scene::shared();
    scene.publish([scene.bundle("1.0.0"), Bundle::sample(&scene.named("other"), "1.0.0")]);
    let first = install(&scene, "Orphan");
    scene.widget("v1", "data", json!({}));
    first.uninstall();
    let orphan = scene.deployment().unwrap()["metadata"]["uid"].take();

    let catalog = json!({"version": "1.0.0", "upgradeConstraintPolicy": "SelfCertified"});
    let spec = json!({"uninstall": {"policy": "DeleteAll"}, "source": {"catalog": catalog}});
    let second = scene.install_as(&scene.name, &scene.named("other"), spec);
    second.reaches("1.0.0");
    second.uninstall();
    assert_eq!(scene.deployment().unwrap()["metadata"]["uid"], orphan);
    assert!(!scene.exists("Deployment", &scene.within(&scene.named("other"))));
    has_free_widgets(&scene, 1);
}

#[test]
fn a_new_plural_is_refused_while_the_old_crd_has_objects() {
    let scene = Scene::shared();
    let name = format!("gadgets.{}.example.com", scene.name);
    let renamed = scene.bundle("1.1.0").replaces("1.0.0").edit_crd(|crd| {
        crd["metadata"]["name"] = json!(name);
        crd["spec"]["names"]["plural"] = json!("gadgets");
    });
    let renamed = renamed.edit_csv(|csv| csv["spec"]["customresourcedefinitions"]["owned"][0]["name"] = json!(name));
    scene.publish([scene.bundle("1.0.0"), renamed]);
    let extension = install(&scene, "KeepData");
    scene.widget("v1", "data", json!({}));

    extension.pin("1.1.0");
    extension.says("Progressing", "has the name \"Widget\". That CRD is kept because it has objects");
    assert!(!scene.exists(CRD, &name));
    scene.delete(&scene.widget_kind("v1"), &scene.within("data"));
    extension.reaches("1.1.0");
    assert!(scene.exists(CRD, &name) && !scene.exists(CRD, &scene.crd_name()));
}

#[test]
fn a_value_that_only_a_default_gave_is_stored_before_the_default_goes() {
    let scene = Scene::shared();
    let mut chain = scene.chain(&["1.0.0", "1.1.0", "1.2.0"]);
    chain[1] =
        chain[1].clone().spec_schema(json!({"size": {"type": "integer", "default": 3}, "colour": {"type": "string"}}));
    scene.publish(chain);
    let extension = install(&scene, "KeepData");
    scene.widget("v1", "data", json!({}));
    let size = || scene.object(&scene.widget_kind("v1"), &scene.within("data"))["spec"]["size"].take();
    extension.pin("1.1.0");
    extension.reaches("1.1.0");
    until("the default to show", || size() == 3);
    extension.pin("1.2.0");
    extension.reaches("1.2.0");
    stays(1, "the value", || size() == 3);
}

#[test]
fn managers_of_a_dropped_version_are_mended_in_the_step_if_the_account_may() {
    let scene = Scene::shared();
    scene.publish([scene.bundle("1.0.0").crd_versions(&["v1alpha1", "v1"]), scene.bundle("1.1.0").replaces("1.0.0")]);
    let extension = install(&scene, "KeepData");
    let before = scene.widget("v1alpha1", "data", json!({"size": 1}));
    let (rbac, name) = ("rbac.authorization.k8s.io", scene.named("installer"));
    let grant = |groups: Value| {
        let rules = json!([{"apiGroups": groups, "resources": ["*"], "verbs": ["*"]}]);
        scene.apply(&json!({"apiVersion": format!("{rbac}/v1"), "kind": "ClusterRole", "metadata": {"name": name}, "rules": rules}));
    };
    grant(json!(["", "apps", rbac, "apiextensions.k8s.io"]));
    scene.apply(
        &json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"namespace": scene.name, "name": name}}),
    );
    scene.kubectl(&[
        "create",
        "clusterrolebinding",
        &name,
        "--clusterrole",
        &name,
        "--serviceaccount",
        &format!("{}:{name}", scene.name),
    ]);

    extension.edit(json!({"serviceAccount": {"name": name}, "source": {"catalog": {"version": "1.1.0"}}}));
    let refusal = extension.says("Progressing", "^.metadata.managedFields");
    assert!(refusal.message.contains("cannot update resource \"widgets\""), "{refusal:?}");
    let version = |object: &Value| text(&object["metadata"]["resourceVersion"]);
    assert_eq!(version(&scene.object(&scene.widget_kind("v1"), &scene.within("data"))), version(&before));

    grant(json!(["*"]));
    extension.reaches("1.1.0");
    until("v1alpha1 to go", || scene.get(&scene.widget_kind("v1alpha1"), &scene.within("data")).is_none());
    assert_eq!(scene.widget("v1", "data", json!({"size": 2}))["spec"]["size"], 2);
}
