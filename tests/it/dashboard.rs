//! The Grafana dashboard of `config/prometheus`, beside what a controller serves.

use std::collections::BTreeSet;
use std::fs;

use regex::Regex;
use serde_json::Value;

use crate::rig::{self, Scene, items, text};

/// Prometheus adds this label, where it watches several clusters.
const EXTERNAL_LABEL: &str = "cluster";

/// Each query of a variable or a panel, followed by its legend.
fn queries() -> Vec<String> {
    let file = fs::read_to_string(rig::root().join("config/prometheus/dashboard.json")).unwrap();
    let dashboard: Value = serde_json::from_str(&file).unwrap();
    let variables = items(&dashboard["templating"]["list"]).iter().filter(|variable| variable["type"] == "query");
    let mut queries: Vec<_> = variables.map(|variable| text(&variable["query"])).collect();
    for panel in items(&dashboard["panels"]) {
        let targets = items(&panel["targets"]);
        assert!(!targets.is_empty(), "{} has no query", panel["title"]);
        queries.extend(targets.iter().map(|it| format!("{} {}", text(&it["expr"]), text(&it["legendFormat"]))));
    }
    queries
}

/// The words in the first group of each match.
fn words(pattern: &str, text: &str) -> BTreeSet<String> {
    let pattern = Regex::new(pattern).unwrap();
    let groups = pattern.captures_iter(text).map(|found| found.get(1).unwrap().as_str());
    groups.flat_map(|group| group.split([',', ' '])).filter(|word| !word.is_empty()).map(str::to_owned).collect()
}

/// The labels that a query matches on, groups by, lists or shows in its legend.
fn labels_used(query: &str) -> BTreeSet<String> {
    let patterns = [
        r#"(\w+) *(?:=~|!~|!=|=) *""#,
        r"\b(?:by|without|on|ignoring|group_left|group_right) *\(([^)]*)\)",
        r"label_values\(.*, *(\w+)\)",
        r"\{\{ *(\w+) *\}\}",
    ];
    patterns.iter().flat_map(|pattern| words(pattern, query)).filter(|label| label != EXTERNAL_LABEL).collect()
}

/// Whether one series of the metric has all these labels.
fn is_served(metrics: &str, metric: &str, labels: &BTreeSet<String>) -> bool {
    let mut series = metrics.lines().filter(|line| line.split(['{', ' ']).next() == Some(metric));
    series.any(|line| labels.is_subset(&words(r#"[{,](\w+)=""#, line)))
}

#[test]
fn labels_are_found_in_every_part_of_a_query() {
    let query = r#"sum by (cluster, a, b) (ratline_x{c="1", d=~"2"}) == 1 {{e}}"#;
    assert_eq!(Vec::from_iter(labels_used(query)), ["a", "b", "c", "d", "e"]);
}

#[test]
fn every_metric_and_label_of_the_dashboard_is_served() {
    // Some series exist only with a webhook, a waiting upgrade or a repair.
    let scene = Scene::shared();
    scene.publish([scene.bundle("1.0.0").webhook("validate"), scene.bundle("1.1.0").replaces("1.0.0")]);
    let extension = scene.install_at("1.0.0");
    scene.delete("Deployment", &scene.within(&scene.name));

    for query in queries() {
        let metrics = words(r"\b(ratline_\w+)", &query);
        assert!(!metrics.is_empty(), "no metric in {query}");
        let labels = labels_used(&query);
        for metric in metrics {
            rig::until(&format!("{metric} with the labels {labels:?}"), || {
                is_served(&scene.controller().metrics(), &metric, &labels)
            });
        }
    }
    extension.uninstall();
}
