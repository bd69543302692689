use std::io::Write;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::*;
use crate::decide::base::limits::Limits;
use crate::decide::base::object::ObjectKey;
use crate::decide::change::Listed;
use crate::decide::fleet::ownership::Chart;

fn decode(stored: &Value) -> Result<Release, String> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    write!(encoder, "{stored}").unwrap();
    Release::decode(BASE64_STANDARD.encode(encoder.finish().unwrap()).as_bytes(), &Limits::DEFAULT)
}

#[test]
fn objects_come_from_the_manifest_its_lists_and_the_crds_folder() {
    let named = |name: &str| json!({"kind": "Thing", "metadata": {"name": name}});
    let list = json!({"kind": "List", "items": [{"kind": "ThingList", "items": [{"metadata": {"name": "b"}}]}]});
    let file = |path: &str, name: &str| json!({"name": path, "data": BASE64_STANDARD.encode(named(name).to_string())});
    let files = [file("crds/c.yaml", "c"), file("crds/README.md", "x"), file("examples/y.yaml", "y")];
    let manifest = format!("---\r\n# Source: empty\r\n---\r\n{}\r\n---\r\n{list}\r\n", named("a"));
    let chart = json!({"metadata": {"appVersion": "v1.2.3"}, "files": files});
    let release = decode(&json!({"chart": chart, "manifest": manifest})).unwrap();
    assert_eq!(Vec::from_iter(release.objects.iter().map(|it| ObjectKey::of(it).name)), ["a", "b", "c"]);
    assert_eq!(release.version(), "1.2.3".parse().ok());
    assert!(decode(&json!({})).unwrap_err().contains("chart"));
    assert!(Release::decode(b"?", &Limits::DEFAULT).unwrap_err().contains("base64"));
}

#[test]
fn a_value_is_carried_only_if_the_chart_used_it_by_convention_and_the_user_set_no_other() {
    let (zone, tolerations) = (json!({"zone": "a"}), json!([{"key": "k"}]));
    let pod = json!({"nodeSelector": zone, "tolerations": tolerations, "containers": [{}]});
    let release = Release {
        app_version: String::new(),
        chart_name: String::new(),
        values: json!({
            "nodeSelector": zone, "tolerations": tolerations, "resources": {"size": "big"}, "tls": {"on": false},
        }),
        objects: vec![json!({"kind": "Deployment", "spec": {"template": {"spec": pod}}})],
    };
    let Values { config, lost } = Values::carry(&release, json!({"deploymentConfig": {"tolerations": []}}));
    assert_eq!(config, json!({"deploymentConfig": {"nodeSelector": zone, "tolerations": []}}));
    assert_eq!(lost, ["resources.size", "tls.on", "tolerations"]);
}

fn deployment(image: &str, env: Value) -> Value {
    let pod = json!({"spec": {"containers": [{"image": image, "env": env}]}});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": image}, "spec": {"template": pod}})
}

fn crd(name: &str) -> Value {
    json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": name}})
}

/// Checks the handover to `bundle` of a release that has an operator and a Service, and whose CRDs a subchart has made.
fn hand_over(bundle: &[Value], converting: &[Listed]) -> Result<Vec<String>, String> {
    let objects = vec![deployment("quay.io/acme/db:1", json!([]))];
    let keys = [ObjectKey::of(&objects[0]), ObjectKey::new("", "Service", "ops", "hooks")];
    let release = Release { app_version: String::new(), chart_name: "chart".into(), values: json!({}), objects };
    let installed = &Installed { release, objects: keys.map(|key| (key, Default::default())).into(), is_saved: false };
    let crds = bundle.iter().filter(|object| object["kind"] == "CustomResourceDefinition");
    let taken = &crds.map(|crd| (ObjectKey::of(crd), Default::default())).collect();
    let chart = &Chart { namespace: "ops".into(), name: "release".into() };
    Handover { chart, installed, package: "package", bundle, taken, converting, is_in_place: false }.check()
}

#[test]
fn a_handover_needs_the_same_operator_and_a_server_for_every_conversion() {
    let same = [deployment("ghcr.io/acme/db@sha256:1", json!([]))];
    assert_eq!(hand_over(&same, &[]), Ok(vec![]));
    assert!(
        hand_over(&[deployment("quay.io/other/queue:1", json!([]))], &[]).unwrap_err().contains("another operator")
    );

    let parts = json!({"spec": {"conversion": {"webhook": {"clientConfig": {"service": {"namespace": "ops", "name": "hooks"}}}}}});
    let converting = [Listed { key: ObjectKey::crd("dbs.example.com"), metadata: Default::default(), parts }];
    assert!(hand_over(&same, &converting).unwrap_err().contains("nothing would serve its conversion"));

    let wrapper = [same[0].clone(), crd("dbs.example.com")];
    assert!(hand_over(&wrapper, &converting).unwrap()[0].contains("no right to watch dbs.example.com"));
}

#[test]
fn the_charts_scope_is_read_from_the_variable_that_the_bundle_sets() {
    let from = |path: &str| json!([{"name": "SCOPE", "valueFrom": {"fieldRef": {"fieldPath": path}}}]);
    let bundle = [deployment("db", from("metadata.annotations['olm.targetNamespaces']"))];
    let value = |value: &str| json!([{"name": "SCOPE", "value": value}]);
    for (env, expected) in
        [(from("metadata.namespace"), "ops"), (value("b, a"), "a,b"), (value("*"), ""), (json!([]), "")]
    {
        assert_eq!(Vec::from_iter(watched_by_chart(&[deployment("db", env)], &bundle, "ops")).join(","), expected);
    }
}
