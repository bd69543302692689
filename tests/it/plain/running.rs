//! A plain bundle on a cluster.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::{object, placed, publish, release, serve};
use crate::planning::{plan, save};
use crate::rig::{Extension, Programs, Scene, items, stays, text, until};

const CLAIM: &str = "v1/PersistentVolumeClaim";
const WEBHOOKS: &str = "ValidatingWebhookConfiguration";

fn workload(api_version: &str, kind: &str, name: &str, image: &str) -> Value {
    let pod = json!({"serviceAccountName": "helper", "containers": [{"name": "main", "image": image}]});
    let spec = match kind {
        "Job" => {
            json!({"backoffLimit": 0, "ttlSecondsAfterFinished": 0, "template": {"spec": {"restartPolicy": "Never"}}})
        }
        _ => json!({"selector": {"matchLabels": {"app": name}}, "template": {"metadata": {"labels": {"app": name}}}}),
    };
    let mut workload = object(api_version, kind, name, json!({"spec": spec}));
    crate::rig::merge(&mut workload, json!({"spec": {"template": {"spec": pod}}}));
    workload
}

/// The sample, with an account for further workloads, and with these objects.
fn sample(scene: &Scene, version: &str, more: &[Value]) -> Vec<Value> {
    [&scene.bundle(version).manifests()[..], &[object("v1", "ServiceAccount", "helper", json!({}))], more].concat()
}

fn uid(scene: &Scene, kind: &str, name: &str) -> Value {
    scene.object(kind, name)["metadata"]["uid"].take()
}

#[test]
fn any_kind_is_applied_own_objects_come_last_and_data_is_kept() {
    let scene = Scene::shared();
    let (foreign, other) = (format!("{}.example.org/v1", scene.name), scene.named("other"));
    let claim = json!({"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}});
    let objects = [
        workload("apps/v1", "StatefulSet", "store", "example.com/store:1.0.0"),
        workload("apps/v1", "DaemonSet", "agent", "example.com/agent:1.0.0"),
        object(&format!("{}.example.com/v1", scene.name), "Widget", "default", json!({"spec": {"size": 1}})),
        object("v1", "PersistentVolumeClaim", "cache", claim),
        object("v1", "Namespace", &other, json!({})),
        object("v1", "ConfigMap", "elsewhere", json!({"metadata": {"namespace": other}})),
        object(&foreign, "Gateway", &scene.name, json!({})),
    ];
    serve(&scene, &release(&scene, "1.0.0", &sample(&scene, "1.0.0", &objects)));
    scene.hold("store:1.0.0");
    let extension = scene.install(json!({}));
    extension.says("Progressing", "Gateway");
    scene.define_kind(&foreign, "Gateway", "Cluster");
    extension.says("Available", "StatefulSet");
    let (widget, gateway) = (scene.widget_kind("v1"), format!("{foreign}/Gateway"));
    stays(2, "the Widget waits", || !scene.exists(&widget, &scene.within("default")));
    scene.release("store:1.0.0");
    extension.reaches("1.0.0");
    assert!(scene.exists(&gateway, &scene.name) && scene.exists("ConfigMap", &format!("{other}/elsewhere")));
    let kept =
        [(widget.as_str(), scene.within("default")), (CLAIM, scene.within("cache")), ("Namespace", other.clone())];
    let uids = || kept.each_ref().map(|(kind, name)| scene.get(kind, name).unwrap()["metadata"]["uid"].take());
    let before = uids();
    scene.delete(&gateway, &scene.name);
    until("the repair", || scene.exists(&gateway, &scene.name));
    scene.rests(2);

    // What the StatefulSet owns beside its pods stays.
    let owner = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "store", "uid": uid(&scene, "StatefulSet", &scene.within("store"))});
    scene.apply(&object(
        "v1",
        "Secret",
        "made",
        json!({"metadata": {"namespace": scene.name, "ownerReferences": [owner]}}),
    ));
    extension.uninstall();
    for kind in ["StatefulSet", "DaemonSet", "Deployment", "Pod", "ControllerRevision"] {
        until(&format!("no {kind} to be left"), || scene.list(kind, &scene.name, "").is_empty());
    }
    assert!(!scene.exists(&gateway, &scene.name) && !scene.exists("ServiceAccount", &scene.within("helper")));
    assert!(scene.exists("Secret", &scene.within("made")) && uids() == before);

    let extension = scene.install(json!({"uninstall": {"policy": "DeleteAll"}}));
    extension.reaches("1.0.0");
    assert_eq!(uids(), before);
    extension.delete();
    // No controller here takes off the claim's own finalizer.
    until("the claim to be deleted", || scene.object(CLAIM, &kept[1].1)["metadata"]["deletionTimestamp"].is_string());
    scene.patch(CLAIM, &kept[1].1, json!({"metadata": {"finalizers": null}}));
    scene.gone("ClusterExtension", &scene.name);
    assert!(!scene.exists("CustomResourceDefinition", &scene.crd_name()));
    assert!(scene.object("Namespace", &other)["metadata"]["deletionTimestamp"].is_null());
}

#[test]
fn the_status_says_why_a_stateful_set_or_a_job_gets_no_pod() {
    let scene = Scene::shared();
    let objects =
        [workload("apps/v1", "StatefulSet", "store", "example.com/store"), workload("batch/v1", "Job", "once", "once")];
    // Their account is missing.
    serve(&scene, &release(&scene, "1.0.0", &[&scene.bundle("1.0.0").manifests()[..], &objects].concat()));
    let extension = scene.install(json!({}));
    until("a reason for each", || {
        extension.condition("Progressing").message.matches(r#"serviceaccount "helper" not found"#).count() == 2
    });
}

#[test]
fn a_stateful_set_whose_pod_crashes_takes_the_fix_and_the_way_back() {
    let scene = Scene::shared();
    let mut report = Value::Null;
    for (version, image) in [("1.0.0", "store:a"), ("1.1.0", "store:b"), ("1.2.0", "never-ready")] {
        let objects = sample(&scene, version, &[workload("apps/v1", "StatefulSet", "store", image)]);
        report = release(&scene, version, &objects);
    }
    serve(&scene, &report);
    let extension = scene.install_at("1.0.0");
    scene.hold("store:a");
    extension.says("Available", "CrashLoopBackOff");
    extension.pin("1.1.0");
    extension.reaches("1.1.0");

    extension.pin("1.2.0");
    extension.says("Progressing", "CrashLoopBackOff");
    let crashing = uid(&scene, "Pod", &scene.within("store-0"));
    stays(3, "a pod of the present template", || uid(&scene, "Pod", &scene.within("store-0")) == crashing);
    extension.pin("1.1.0");
    extension.reaches("1.1.0");
    assert_eq!(scene.object("Pod", &scene.within("store-0"))["spec"]["containers"][0]["image"], "store:b");
}

#[test]
fn a_job_runs_once_in_each_step_that_changes_it_and_is_not_repaired() {
    let scene = Scene::shared();
    let images = ["migrate:a", "migrate:a", "migrate:b", "failing:c"];
    let mut report = Value::Null;
    for (minor, image) in images.iter().enumerate() {
        let version = format!("1.{minor}.0");
        report = release(&scene, &version, &sample(&scene, &version, &[workload("batch/v1", "Job", "migrate", image)]));
    }
    serve(&scene, &report);
    let name = scene.within("migrate");
    let extension = scene.install_at("1.0.0");
    let job = scene.get("Job", &name).unwrap();
    assert!(job["spec"]["ttlSecondsAfterFinished"].is_null() && job["status"]["succeeded"] == 1);

    scene.delete("Job", &name);
    scene.gone("Job", &name);
    extension.pin("1.1.0");
    extension.reaches("1.1.0");
    assert!(!scene.exists("Job", &name));
    extension.pin("1.2.0");
    extension.reaches("1.2.0");
    assert_eq!(scene.get("Job", &name).unwrap()["status"]["succeeded"], 1);

    extension.pin("1.3.0");
    assert!(extension.shows("Stalled", "True").contains("delete it to run it again"));
    assert!(
        scene
            .list("Pod", &scene.name, "job-name")
            .iter()
            .all(|pod| pod["spec"]["containers"][0]["image"] != "migrate:b")
    );
    let failed = uid(&scene, "Job", &name);
    scene.delete("Job", &name);
    until("it to run again", || uid(&scene, "Job", &name) != failed);
    assert_eq!(extension.installed().unwrap(), "1.2.0");
}

#[test]
fn manifests_that_name_their_namespace_install_only_there_and_its_labels_are_asked_for() {
    let scene = Scene::shared();
    let home = scene.named("home");
    let namespace = object(
        "v1",
        "Namespace",
        &home,
        json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "privileged"}}}),
    );
    serve(
        &scene,
        &release(
            &scene,
            "1.0.0",
            &placed(sample(&scene, "1.0.0", std::slice::from_ref(&namespace)), &["Deployment"], &home),
        ),
    );
    let extension = scene.install(json!({}));
    assert!(extension.shows("Stalled", "True").contains(&format!("spec.namespace must be {home:?}")));
    extension.uninstall();

    scene.create_namespace(&home);
    let extension = scene.install(json!({"namespace": home, "config": {"configType": "Inline", "inline": {"deploymentConfig": {"nodeSelector": {"zone": "a"}}}}}));
    extension.reaches("1.0.0");
    extension.says("Progressing", "pod-security.kubernetes.io/enforce=privileged");
    assert_eq!(extension.owned("Deployment")[0]["spec"]["template"]["spec"]["nodeSelector"], json!({"zone": "a"}));
    assert!(extension.owned("Namespace").is_empty());
}

/// As Gatekeeper has them: a webhook on everything that fails closed, a placeholder for its CA, and an empty Secret.
fn with_own_certificates(scene: &Scene, version: &str) -> Vec<Value> {
    let client = json!({"service": {"namespace": scene.name, "name": "hooks"}, "caBundle": "Cg=="});
    let webhook = json!({
        "name": "all.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None", "clientConfig": client, "timeoutSeconds": 1,
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": scene.name}},
        "rules": [{"apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*"], "operations": ["CREATE"], "scope": "Namespaced"}],
    });
    let objects = [
        object("admissionregistration.k8s.io/v1", WEBHOOKS, &scene.name, json!({"webhooks": [webhook]})),
        object("v1", "Service", "hooks", json!({"spec": {"selector": {"app": scene.name}, "ports": [{"port": 443}]}})),
        object("v1", "Secret", "certificate", json!({"data": {"tls.crt": ""}})),
    ];
    placed(sample(scene, version, &objects), &["Deployment", "Service", "Secret"], &scene.name)
}

fn write_own_certificates(scene: &Scene) -> impl Fn() -> bool {
    let theirs = STANDARD.encode("the operator's");
    let patch = json!([{"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": theirs}]).to_string();
    scene.kubectl(&["patch", WEBHOOKS, &scene.name, "--type=json", "--field-manager=operator", "-p", &patch]);
    scene.patch("Secret", &scene.within("certificate"), json!({"data": {"tls.crt": theirs}}));
    move || {
        scene.object(WEBHOOKS, &scene.name)["webhooks"][0]["clientConfig"]["caBundle"] == theirs
            && scene.object("Secret", &scene.within("certificate"))["data"]["tls.crt"] == theirs
    }
}

#[test]
fn an_operators_own_certificates_are_never_fought_and_its_wildcard_locks_nobody_out() {
    let scene = Scene::shared();
    release(&scene, "1.0.0", &with_own_certificates(&scene, "1.0.0"));
    serve(&scene, &release(&scene, "1.1.0", &with_own_certificates(&scene, "1.1.0")));
    let extension = scene.install_at("1.0.0");
    let are_theirs = write_own_certificates(&scene);
    scene.rests(2);
    let stranger = object("v1", "ConfigMap", "stranger", json!({"metadata": {"namespace": scene.name}}));
    assert!(scene.try_apply(&stranger).unwrap_err().message.contains("failed calling webhook"));

    // Nothing serves the webhook, and yet the next version's pod starts, and repair works.
    extension.pin("1.1.0");
    extension.reaches("1.1.0");
    scene.delete("ServiceAccount", &scene.within("helper"));
    scene.object("ServiceAccount", &scene.within("helper"));
    assert!(are_theirs());
    let conditions = scene.object(WEBHOOKS, &scene.name)["webhooks"][0]["matchConditions"].take();
    assert!(items(&conditions).iter().any(|it| text(&it["expression"]).contains("olm.operatorframework.io")));
}

#[test]
fn what_kubectl_has_applied_is_taken_over_in_place() {
    let scene = Scene::shared();
    let mut objects = with_own_certificates(&scene, "1.0.0");
    objects
        .iter_mut()
        .filter(|it| it["kind"] == WEBHOOKS)
        .for_each(|it| it["webhooks"][0]["failurePolicy"] = json!("Ignore"));
    objects
        .iter_mut()
        .filter(|it| it["subjects"].is_array())
        .for_each(|it| it["subjects"][0]["namespace"] = json!(scene.name));
    objects.push(workload("batch/v1", "Job", "migrate", "migrate:a"));
    objects.last_mut().unwrap()["spec"]["ttlSecondsAfterFinished"] = json!(3600);
    serve(&scene, &release(&scene, "1.0.0", &objects));
    let file = save(&scene, &objects);
    scene.kubectl(&["apply", "-n", &scene.name, "-f", &file]);
    let are_theirs = write_own_certificates(&scene);
    let uids = || scene.kubectl(&["get", "-n", &scene.name, "-f", &file, "-o", "jsonpath={.items[*].metadata.uid}"]);
    let pods =
        || Vec::from_iter(scene.list("Pod", &scene.name, "").into_iter().map(|mut it| it["metadata"]["uid"].take()));
    until("the pods", || pods().len() == 2);
    let before = (uids(), pods());

    let extension = scene.install(json!({}));
    extension.shows("Stalled", "True");
    extension
        .edit(serde_json::from_str::<Value>(&text(&extension.status()["waysOut"][0]["patch"])).unwrap()["spec"].take());
    extension.reaches("1.0.0");
    assert_eq!((uids(), pods()), before);
    assert!(are_theirs());
    scene.rests(2);
}

#[test]
fn the_sample_operator_runs_as_a_plain_bundle_with_a_certificate_of_its_own() {
    let scene = Programs::shared();
    let material = ratline::cluster::keys::issue("hooks", &scene.name, Timestamp::now()).unwrap();
    let service = json!({"namespace": scene.name, "name": "hooks", "port": 9443, "path": "/convert"});
    let client = json!({"service": service, "caBundle": STANDARD.encode(&material.trusted)});
    let mut report = Value::Null;
    for bundle in scene.releases(&["1.0.0", "1.1.0", "1.2.0"]) {
        let version = bundle.version.clone();
        let conversion =
            json!({"strategy": "Webhook", "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": client}});
        let bundle = bundle.edit_crd(|crd| crd["spec"]["conversion"] = conversion).edit_deployment(|spec| {
            let pod = &mut spec["template"]["spec"];
            pod["volumes"] = json!([{"name": "tls", "secret": {"secretName": "tls"}}]);
            pod["containers"][0]["volumeMounts"] =
                json!([{"name": "tls", "mountPath": "/tmp/k8s-webhook-server/serving-certs"}]);
            pod["containers"][0]["env"] = json!([{"name": "WATCH_NAMESPACE", "value": scene.name}]);
        });
        let more = [
            object("v1", "Secret", "tls", json!({"data": material.data()})),
            object(
                "v1",
                "Service",
                "hooks",
                json!({"spec": {"selector": {"app": scene.name}, "ports": [{"port": 9443}]}}),
            ),
        ];
        let file = save(&scene, &[&bundle.manifests()[..], &more].concat());
        report = publish(
            &scene,
            &format!("-f {file} --package {} --version {version} --allow-secret tls -o json", scene.name),
        )
        .json();
    }
    serve(&scene, &report);
    let extension: Extension = scene.install_at("1.0.0");
    scene.ready_widget(&scene.name, "w", json!({"size": 7}));
    let diff = plan(&scene, &format!("-e {} --version 1.1.0 --diff", scene.name)).stdout;
    assert!(diff.contains("widget-operator:1.1.0"), "{diff}");

    extension.pin("1.2.0");
    extension.reaches("1.2.0");
    until("the last migration", || scene.migrations("w") == ["1.0.0", "1.1.0", "1.2.0"]);
    assert_eq!(scene.object(&scene.widget_kind("v1alpha1"), &scene.within("w"))["spec"], json!({"count": 7}));
    extension.uninstall();
    assert_eq!(scene.object(&scene.widget_kind("v1"), &scene.within("w"))["spec"], json!({"size": 7}));
}
