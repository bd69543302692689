//! What an operator needs from its install in order to work: rights where it runs, and webhooks that let it start.

use serde_json::{Value, json};

use crate::rig::{Bundle, Programs, Scene, items, until};

/// Without conversion, which ties an operator to all namespaces.
fn with_every_mode(bundle: Bundle) -> Bundle {
    let bundle = bundle.install_modes(&["AllNamespaces", "OwnNamespace", "SingleNamespace", "MultiNamespace"]);
    bundle.edit_csv(|csv| drop(csv["spec"]["webhookdefinitions"].as_array_mut().unwrap().pop()))
}

fn watching(config: Value) -> Value {
    json!({"config": {"configType": "Inline", "inline": config}})
}

#[test]
fn an_operator_that_watches_other_namespaces_leads_from_its_own() {
    let scene = Programs::shared();
    let team = scene.named("team");
    scene.create_namespace(&team);
    scene.publish(scene.releases(&["1.0.0"]).into_iter().map(with_every_mode));
    let extension = scene.install(watching(json!({"watchNamespace": team})));
    extension.reaches("1.0.0");
    scene.ready_widget(&team, "w", json!({}));
    assert!(scene.leader().is_some());
}

/// Its webhook covers all that a pod needs to start, in its own namespace, so that other tests go on.
fn guarding(bundle: Bundle, resources: Value) -> Bundle {
    with_every_mode(bundle).edit_csv(|csv| {
        let rule =
            json!({"apiGroups": ["", "apps"], "apiVersions": ["v1"], "operations": ["*"], "resources": resources});
        csv["spec"]["webhookdefinitions"][0]["rules"].as_array_mut().unwrap().push(rule);
    })
}

fn is_refused(scene: &Scene, object: &Value) -> bool {
    let path = scene.path(object["kind"].as_str().unwrap(), &scene.within("")).unwrap() + "?dryRun=All";
    let reply = scene.request(reqwest::Method::POST, &path, Some(("application/json", object)));
    reply.is_err_and(|refused| refused.message.contains("failed calling webhook"))
}

#[test]
fn a_webhook_that_fails_closed_on_pods_lets_its_own_server_start() {
    let scene = Programs::shared();
    let resources = json!(["pods", "pods/binding", "pods/status", "replicasets", "replicasets/status"]);
    let release = guarding(scene.releases(&["1.0.0"]).remove(0), resources);
    let waits_for_secret = json!([{"secretRef": {"name": "go"}}]);
    scene.publish([
        release.edit_deployment(|spec| spec["template"]["spec"]["containers"][0]["envFrom"] = waits_for_secret)
    ]);
    let extension = scene.install(watching(json!({"watchNamespace": scene.name})));

    let spec = json!({"containers": [{"name": "a", "image": "example.com/a"}]});
    let pod = |labels: Value| json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "other", "labels": labels}, "spec": spec});
    until("the webhook to be in force", || is_refused(&scene, &pod(json!({"app": "other"}))));
    assert!(is_refused(&scene, &pod(Value::Null)));
    for replicas in scene.list("ReplicaSet", &scene.name, "") {
        scene.delete("ReplicaSet", &scene.within(replicas["metadata"]["name"].as_str().unwrap()));
    }
    scene.apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "go", "namespace": scene.name}}));
    extension.reaches("1.0.0");
    assert!(scene.list("Pod", &scene.name, "").iter().all(|pod| pod["spec"]["nodeName"].is_string()));
    until("the webhook to answer", || !is_refused(&scene, &pod(Value::Null)));
}

#[test]
fn a_binding_in_the_publishers_namespace_gives_its_right_to_the_operator() {
    let scene = Scene::shared();
    let subject = |name: &str| json!({"kind": "ServiceAccount", "name": name, "namespace": "publisher"});
    let binding = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding", "metadata": {"name": scene.name},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "view"},
        "subjects": [subject(&scene.name), subject("prometheus")],
    });
    scene.publish([scene.bundle("1.0.0").manifest(binding)]);
    scene.install_at("1.0.0");
    let live = scene.object("ClusterRoleBinding", &scene.name);
    assert_eq!(Vec::from_iter(items(&live["subjects"]).iter().map(|it| &it["namespace"])), [&*scene.name, "publisher"]);
}
