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

    let other = scene.named("other");
    scene.create_namespace(&other);
    extension.edit(watching(json!({"watchNamespace": null, "watchNamespaces": [team, other]})));
    extension.reaches("1.0.0");
    scene.ready_widget(&other, "w", json!({}));
    assert_eq!(extension.status()["install"]["watchNamespace"], format!("{other},{team}"));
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
    let extension = scene.install(json!({"install": {"allowSubjects": [subject("prometheus")]}}));
    extension.reaches("1.0.0");
    let is_reported =
        |event: &String| event.starts_with("ForeignSubjects") && event.ends_with("prometheus in namespace publisher");
    until("the stranger to be reported", || extension.events().iter().any(is_reported));
    let live = scene.object("ClusterRoleBinding", &scene.name);
    assert_eq!(Vec::from_iter(items(&live["subjects"]).iter().map(|it| &it["namespace"])), [&*scene.name, "publisher"]);
}

#[test]
fn a_dead_webhook_keeps_neither_ratline_nor_its_account_from_the_next_hop() {
    let scene = Scene::shared();
    let release = |bundle: Bundle| {
        guarding(bundle.webhook("validate").webhook("convert").config_map("settings"), json!(["configmaps"]))
    };
    scene.publish(scene.chain(&["1.0.0", "1.1.0", "1.2.0"]).into_iter().map(release));
    let mut spec = watching(json!({"watchNamespace": scene.name}));
    spec["source"]["catalog"]["version"] = "1.0.0".into();
    let extension = scene.install(spec);
    extension.reaches("1.0.0");
    let theirs = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "theirs"}});
    until("the webhook to be in force", || is_refused(&scene, &theirs));
    extension.pin("1.1.0");
    extension.reaches("1.1.0");

    scene.kubectl(&["create", "serviceaccount", "installer", "-n", &scene.name]);
    let account = format!("--serviceaccount={}:installer", scene.name);
    scene.kubectl(&["create", "clusterrolebinding", &scene.name, "--clusterrole=cluster-admin", &account]);
    extension.edit(json!({"serviceAccount": {"name": "installer"}, "source": {"catalog": {"version": "1.2.0"}}}));
    extension.reaches("1.2.0");
    assert_eq!(scene.object("ConfigMap", &scene.within("settings"))["data"]["version"], "1.2.0");
    assert!(is_refused(&scene, &theirs));
}

#[test]
fn a_term_that_the_platform_adds_to_a_webhooks_selector_stays() {
    let scene = Scene::shared();
    scene.publish([with_every_mode(scene.bundle("1.0.0").webhook("validate").webhook("convert"))]);
    let extension = scene.install(watching(json!({"watchNamespace": scene.name})));
    extension.reaches("1.0.0");
    let (kind, name) = ("ValidatingWebhookConfiguration", format!("validate.{}.example.com", scene.name));
    let terms = || scene.object(kind, &name)["webhooks"][0]["namespaceSelector"]["matchExpressions"].clone();
    let (ours, theirs) = (terms()[0].clone(), json!({"key": "control-plane", "operator": "NotIn", "values": ["true"]}));
    let mut webhooks = scene.object(kind, &name)["webhooks"].take();
    webhooks[0]["namespaceSelector"]["matchExpressions"] = json!([ours, theirs]);
    scene.patch(kind, &name, json!({"webhooks": webhooks}));

    until("ratline to share the selector", || {
        scene.object(kind, &name)["metadata"]["managedFields"].to_string().matches("f:namespaceSelector").count() == 2
    });
    scene.rests(2);
    assert_eq!(terms(), json!([ours, theirs]));

    extension.edit(watching(json!({"watchNamespace": ""})));
    extension.reaches("1.0.0");
    assert_eq!(terms(), json!([theirs]));
}

#[test]
fn a_converted_crd_loses_its_authors_request_for_a_ca() {
    let scene = Scene::shared();
    let annotations = json!({"cert-manager.io/inject-ca-from": "publisher/cert", "author": "someone"});
    let bundle = scene.bundle("1.0.0").crd_versions(&["v1", "v2"]).webhook("convert");
    scene.publish([bundle.edit_crd(|crd| crd["metadata"]["annotations"] = annotations)]);
    scene.install_at("1.0.0");
    let live = scene.object("CustomResourceDefinition", &scene.crd_name())["metadata"]["annotations"].take();
    assert_eq!((live.get("cert-manager.io/inject-ca-from"), &live["author"]), (None, &json!("someone")));
}
