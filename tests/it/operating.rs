//! What whoever is on call relies on: the shipped manifests, the probes, the logs and the metrics.

use std::fs;

use regex::Regex;
use serde_json::{Value, json};

use crate::rig::{self, Cluster, Controller, Fault, NAMESPACE, Scene};

#[test]
fn every_shipped_manifest_is_accepted_and_its_pods_pass_restricted_pod_security() {
    let cluster = Cluster::private();
    for kind in ["ServiceMonitor", "PrometheusRule"] {
        cluster.define_kind("monitoring.coreos.com/v1", kind, "Namespaced");
    }
    for (folder, pods) in [("config", 1), ("config/ha", 2), ("config/prometheus", 2)] {
        cluster.kubectl(&["apply", "--server-side", "--warnings-as-errors", "-k", folder]);
        rig::until(&format!("the pods of {folder}"), || {
            cluster.object("Deployment", &format!("{NAMESPACE}/ratline"))["status"]["updatedReplicas"] == pods
        });
    }
    let labels = cluster.object("Namespace", NAMESPACE)["metadata"]["labels"].take();
    assert_eq!(labels["pod-security.kubernetes.io/enforce"], "restricted");
}

#[test]
fn a_controller_without_an_api_server_is_alive_but_not_ready_and_logs_json() {
    let cluster = Cluster::private();
    let proxy = cluster.api_proxy();
    proxy.inject("", |_| Fault::Down);
    let controller = Controller::on(&cluster).through(&proxy).args(["--log-format", "json"]).spawn();
    let _scene = Scene::on(&cluster).under(&controller);
    rig::until("/healthz", || controller.probe("/healthz") == Some(200));
    assert_eq!(controller.probe("/readyz"), Some(503));

    proxy.heal("");
    controller.ready();
    controller.kill();
    let log = controller.log();
    assert!(!log.is_empty());
    for line in log.lines() {
        let entry: Value = serde_json::from_str(line).expect(line);
        assert!(entry["level"].is_string() && entry["timestamp"].is_string(), "{line}");
    }
}

#[test]
fn metrics_follow_an_extension_and_hold_all_that_the_alerts_ask_for() {
    let scene = Scene::shared();
    let working = scene.bundle("1.0.0").webhook("validate");
    scene.publish([working, scene.bundle("1.1.0").replaces("1.0.0").crashing(1)]);
    let extension = scene.install(json!({"source": {"catalog": {"version": "1.0.0"}}}));
    let name = &scene.name;
    let shows = |line: String| rig::until(&line, || scene.controller().metrics().contains(&line));

    shows(format!(r#"ratline_extension_info{{extension="{name}",package="{name}",version="1.0.0"}} 1"#));
    shows(format!(r#"ratline_extension_ready{{extension="{name}"}} 1"#));
    shows(format!(r#"ratline_extension_upgrade_waiting{{extension="{name}",reason="OutsideRange"}} 1"#));
    shows(format!(r#"ratline_certificate_expiry_timestamp_seconds{{certificate="webhook",extension="{name}"}}"#));
    shows(format!(r#"ratline_catalog_unpacked_timestamp_seconds{{catalog="{name}"}}"#));
    shows(r#"ratline_pulls_total{content="bundle",result="success"}"#.to_owned());
    let alerts = fs::read_to_string(rig::root().join("config/prometheus/alerts.yaml")).unwrap();
    let used: Vec<_> = Regex::new("ratline_[a-z_]+").unwrap().find_iter(&alerts).map(|it| it.as_str()).collect();
    assert!(!used.is_empty());
    used.iter().for_each(|metric| shows(format!("\n{metric}")));

    extension.pin("1.1.0");
    shows(format!(r#"ratline_extension_step_failed{{extension="{name}"}} 1"#));
    shows(format!(r#"ratline_extension_ready{{extension="{name}"}} 0"#));
    extension.uninstall();
    scene.delete("ClusterCatalog", name);
    rig::until("the series to go", || !scene.controller().metrics().contains(name));
}
