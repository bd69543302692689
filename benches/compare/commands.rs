//! The rows about the command line.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use serde_json::{Value, json};

use crate::Bench;
use crate::installer::Side;
use crate::report::{Line, Target, Unit};
use crate::rig;

const FEW_PACKAGES: usize = 2_000;

/// Each run starts with an empty cache.
pub fn cached(bench: &Bench) -> Vec<Line> {
    let image = bench.images.catalog(&[&bench.images.real_layer()]);
    let time = |cache: &Path, arguments: &[&str]| {
        let mut command = rig::ratline();
        command.args(arguments).args(["--catalog", &image, "--plain-http", &bench.images.registry.address]);
        let start = Instant::now();
        rig::output(command.env("RATLINE_CATALOG_CACHE_DIR", cache).env_remove("RATLINE_CATALOG_CACHE_BYTES"));
        start.elapsed().as_secs_f64()
    };
    let measure = |arguments: &[&str]| {
        let work = format!("`{}` on the real catalog's image, a second time; the baseline is the first", arguments[0]);
        let mut line = Line::new(work, Unit::Seconds, Target::BaselineTimes(0.1));
        for _ in 0..bench.runs {
            let cache = tempfile::tempdir().unwrap();
            line.baseline.push(time(cache.path(), arguments));
            line.add(&Side::Ratline, time(cache.path(), arguments));
        }
        line
    };
    vec![measure(&["search", "database"]), measure(&["plan", "--package", "infinispanx003"])]
}

pub fn search(bench: &Bench) -> Vec<Line> {
    let [few, many] = [FEW_PACKAGES, 10 * FEW_PACKAGES].map(|size| {
        let folder = tempfile::tempdir().unwrap();
        let lines: String = (0..size).flat_map(package).map(|document| format!("{document}\n")).collect();
        fs::write(folder.path().join("catalog.json"), lines).unwrap();
        folder
    });
    let work = "`search` on 20,000 generated packages, CPU time; the baseline is 2,000";
    let mut line = Line::new(work, Unit::Seconds, Target::BaselineTimes(12.0));
    for _ in 0..bench.runs {
        line.baseline.push(cpu_of_search(few.path()));
        line.add(&Side::Ratline, cpu_of_search(many.path()));
    }
    vec![line]
}

/// Seconds of user and system time, for a word that half of the packages match.
fn cpu_of_search(catalog: &Path) -> f64 {
    let script = r#"TIMEFORMAT='%3U %3S'; { time "$0" search database --catalog "$1" >/dev/null; } 2>&1"#;
    let times = rig::output(Command::new("bash").args(["-c", script]).arg(rig::ratline().get_program()).arg(catalog));
    times.replace(',', ".").split_whitespace().map(|seconds| seconds.parse::<f64>().unwrap()).sum()
}

/// Every other package has no `olm.csv.metadata`, so that its lines are read again for embedded manifests.
fn package(number: usize) -> Vec<Value> {
    let (name, versions) = (format!("package-{number}"), ["1.0.0", "1.1.0", "1.2.0"]);
    let bundle = |version: &str| {
        let csv = json!({"keywords": ["database"], "description": "Runs things. ".repeat(50), "installModes": []});
        let mut properties = vec![json!({"type": "olm.package", "value": {"packageName": name, "version": version}})];
        properties.extend(number.is_multiple_of(2).then(|| json!({"type": "olm.csv.metadata", "value": csv})));
        let (bundle, image) = (format!("{name}.v{version}"), format!("registry.example/{name}:{version}"));
        json!({"schema": "olm.bundle", "package": name, "name": bundle, "image": image, "properties": properties})
    };
    let entries = versions.map(|version| json!({"name": format!("{name}.v{version}")}));
    let channel = json!({"schema": "olm.channel", "package": name, "name": "stable", "entries": entries});
    [json!({"schema": "olm.package", "name": name}), channel].into_iter().chain(versions.map(bundle)).collect()
}
