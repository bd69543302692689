//! The row about many tenants of one package.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::Bench;
use crate::baseline::Batch;
use crate::extensions::sample;
use crate::installer::Side;
use crate::report::{Line, Target, Unit};
use crate::resources::{self, has_reached};
use crate::rig::{Audited, merge};
use crate::turn::{AFTERMATH, Turn};

const PACKAGE: &str = "shared";
const VERSIONS: [&str; 2] = ["1.0.0", "1.1.0"];

/// Runs once, because counts vary little.
pub fn requests(bench: &Bench) -> Vec<Line> {
    let bundles = [sample(PACKAGE, VERSIONS[0]), sample(PACKAGE, VERSIONS[1]).replaces(VERSIONS[0])];
    let catalog = bench.images.catalog_of(&bundles.map(|it| it.install_modes(&["OwnNamespace", "SingleNamespace"])));
    let [few, many] = [8, 80].map(|count| install_and_upgrade(bench, &catalog, count));
    let works = ["80 tenants of one package, installed: requests; the baseline is 8", "↳ all upgraded"];
    let lines = works.into_iter().zip(few).zip(many).map(|((work, few), many)| {
        let mut line = Line::new(work, Unit::Count, Target::BaselineTimes(12.0));
        line.baseline.push(few);
        line.add(&Side::Ratline, many);
        line
    });
    lines.collect()
}

fn install_and_upgrade(bench: &Bench, catalog: &str, count: usize) -> [f64; 2] {
    let turn = Turn::start(bench, &Side::Ratline, catalog, &["--audit"]);
    let names = Vec::from_iter((0..count).map(|number| format!("tenant-{number}")));
    names.iter().for_each(|name| turn.cluster.create_namespace(name));
    VERSIONS.map(|version| {
        let batch = Batch::new(&turn.cluster, &Vec::from_iter(names.iter().map(|name| tenant(name, version))));
        let ((), requests) = turn.requests_during(|| {
            batch.send();
            turn.extensions.wait(count, |extension| has_reached(extension, version));
            std::thread::sleep(AFTERMATH);
        });
        eprintln!("{count} tenants to {version}: {:?}", by_kind(&requests));
        requests.len() as f64
    })
}

fn tenant(name: &str, version: &str) -> Value {
    let mut extension = resources::extension(&Side::Ratline, PACKAGE, Some(version));
    let config = json!({"configType": "Inline", "inline": {"watchNamespace": name}});
    merge(&mut extension, json!({"metadata": {"name": name}, "spec": {"namespace": name, "config": config}}));
    extension
}

/// So that a missed target can be followed up.
pub fn by_kind(requests: &[Audited]) -> BTreeMap<String, usize> {
    let mut counts: BTreeMap<String, usize> = BTreeMap::new();
    requests.iter().for_each(|it| *counts.entry(format!("{} {}", it.verb, it.resource)).or_default() += 1);
    counts
}
