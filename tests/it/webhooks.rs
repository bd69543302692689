//! The API server calls a webhook that is served with the generated certificate.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use ratline::cluster::keys;
use ratline::decide::bundle::certs::Material;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::rig::{Bundle, Scene, Webhook, eventually, items, stays, text, until};

/// Stands in for the operator's pod.
struct Operator<'a> {
    scene: &'a Scene,
    server: Webhook,
}

impl<'a> Operator<'a> {
    fn start(scene: &'a Scene) -> Self {
        let service = scene.object("Service", &service(scene));
        Self { scene, server: Webhook::serve(&service, &certificate(scene).serving, answer) }
    }

    fn present(&self, material: &Material) {
        self.server.present(&material.serving);
    }

    /// Creates a Widget at `v1`, which is stored at `v2`.
    fn create(&self, size: i64) -> Result<Value, String> {
        let (group, namespace) = (format!("{}.example.com", self.scene.name), &self.scene.name);
        let metadata = json!({"name": format!("w{}", fastrand::u64(..)), "namespace": namespace});
        let widget = json!({"apiVersion": format!("{group}/v1"), "kind": "Widget", "metadata": metadata, "spec": {"size": size}});
        self.scene.try_apply(&widget).map_err(|refused| refused.message)
    }

    #[track_caller]
    fn is_called(&self) {
        // The API server learns of new configurations a moment after they are written.
        let widget = eventually("mutation", || self.create(1).ok().filter(|widget| widget["spec"]["colour"] == "red"));
        until("validation", || self.create(-1).is_err_and(|message| message.contains("size is negative")));
        let name = self.scene.within(&text(&widget["metadata"]["name"]));
        let stored = self.scene.object(&self.scene.widget_kind("v2"), &name);
        assert_eq!((&widget["spec"]["size"], &stored["spec"]["size"]), (&json!(1), &json!(1000)));
    }
}

/// Widgets are painted red, may not be negative, and are measured in thousandths at `v2`.
fn answer(path: &str, request: &Value) -> Value {
    let size = |widget: &Value| widget["spec"]["size"].as_i64().unwrap();
    let convert = |widget: &Value| {
        let (mut converted, wanted) = (widget.clone(), text(&request["desiredAPIVersion"]));
        converted["spec"]["size"] =
            if wanted.ends_with("v2") { size(widget) * 1000 } else { size(widget) / 1000 }.into();
        converted["apiVersion"] = wanted.into();
        converted
    };
    let paint = STANDARD.encode(json!([{"op": "add", "path": "/spec/colour", "value": "red"}]).to_string());
    match path {
        "mutate" => json!({"allowed": true, "patchType": "JSONPatch", "patch": paint}),
        "validate" => json!({"allowed": size(&request["object"]) >= 0, "status": {"message": "size is negative"}}),
        _ => json!({
            "result": {"status": "Success"},
            "convertedObjects": items(&request["objects"]).iter().map(convert).collect::<Value>(),
        }),
    }
}

fn with_webhooks(bundle: Bundle) -> Bundle {
    let bundle = bundle.install_modes(&["AllNamespaces", "OwnNamespace"]).crd_versions(&["v1", "v2"]);
    bundle.webhook("mutate").webhook("validate").webhook("convert")
}

fn service(scene: &Scene) -> String {
    scene.within(&scene.named("service"))
}

fn secret(scene: &Scene) -> String {
    service(scene) + "-cert"
}

fn certificate(scene: &Scene) -> Material {
    Material::read(&BTreeMap::deserialize(&scene.object("Secret", &secret(scene))["data"]).unwrap()).unwrap()
}

fn issued_days_ago(scene: &Scene, days: i64) -> Material {
    let then = Timestamp::now() - SignedDuration::from_hours(24 * days);
    keys::issue(&scene.named("service"), &scene.name, then).unwrap()
}

#[test]
fn admission_and_conversion_work_before_and_after_a_renewal() {
    let scene = Scene::shared();
    scene.publish([with_webhooks(scene.bundle("1.0.0"))]);
    let extension = scene.install_at("1.0.0");
    let operator = Operator::start(&scene);
    operator.is_called();

    let old = issued_days_ago(&scene, 600);
    operator.present(&old);
    let message = operator.create(1).unwrap_err();
    assert!(message.contains("unknown authority"), "{message}");

    let template = || scene.deployment().unwrap()["spec"]["template"].take();
    let before = template();
    scene.patch("Secret", &secret(&scene), json!({"data": old.data()}));
    let new = eventually("a renewal", || Some(certificate(&scene)).filter(|now| now.expires() > old.expires()));
    until("the pods to be restarted", || template() != before);
    extension.reaches("1.0.0");
    // A pod that has not restarted yet still presents the old certificate.
    operator.is_called();
    operator.present(&new);
    operator.is_called();
    scene.rests(2);
}

#[test]
fn an_upgrade_keeps_the_crd_the_service_and_the_certificate() {
    let scene = Scene::shared();
    scene.publish(scene.chain(&["1.0.0", "1.1.0", "1.2.0"]).into_iter().map(with_webhooks));
    let extension = scene.install_at("1.0.0");
    let (operator, issued) = (Operator::start(&scene), certificate(&scene));
    operator.is_called();
    let kept =
        [("CustomResourceDefinition", scene.crd_name()), ("Service", service(&scene)), ("Secret", secret(&scene))];
    let uids = || kept.each_ref().map(|(kind, name)| scene.object(kind, name)["metadata"]["uid"].take());
    let before = uids();

    scene.hold("1.1.0");
    extension.pin("1.2.0");
    until("the first hop to be applied", || scene.deployed().unwrap() == "1.1.0");
    operator.is_called();
    scene.release("1.1.0");
    extension.reaches("1.2.0");
    operator.is_called();
    assert_eq!(uids(), before);
    assert!(certificate(&scene) == issued, "the certificate changed");
}

#[test]
fn a_hop_drops_conversion_also_after_a_renewal() {
    let scene = Scene::shared();
    let plain = scene.bundle("1.1.0").replaces("1.0.0").crd_versions(&["v1", "v2"]);
    scene.publish([with_webhooks(scene.bundle("1.0.0")), plain]);
    let (extension, old) = (scene.install_at("1.0.0"), issued_days_ago(&scene, 600));
    scene.patch("Secret", &secret(&scene), json!({"data": old.data()}));
    until("a renewal", || certificate(&scene).expires() > old.expires());
    extension.pin("1.1.0");
    extension.reaches("1.1.0");
    let conversion = scene.object("CustomResourceDefinition", &scene.crd_name())["spec"]["conversion"].take();
    assert_eq!(conversion, json!({"strategy": "None"}));
}

#[test]
fn pods_restart_only_for_a_certificate_that_reached_its_secret() {
    let scene = Scene::shared();
    scene.publish([scene.bundle("1.0.0").webhook("validate")]);
    scene.install_at("1.0.0");
    let spoil = || scene.patch("Secret", &secret(&scene), json!({"data": {"tls.crt": STANDARD.encode("theirs")}}));
    stays(5, "the fight goes on", || spoil().is_object());
    let rollouts = scene.deployment().unwrap()["metadata"]["annotations"]["deployment.kubernetes.io/revision"].take();
    let stored = scene.writes().iter().filter(|it| it.resource == "secrets" && it.namespace == scene.name).count();
    assert!((2..=stored).contains(&text(&rollouts).parse().unwrap()), "{rollouts} rollouts, {stored} certificates");
}
