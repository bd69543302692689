//! Measures the CPU time of `ratline search` on catalogs of 2,000 and 20,000 packages.
//!
//! Run it with `cargo bench --bench search`. It fails if ten times the packages cost more than 12 times as much.

use std::fs;
use std::path::Path;
use std::process::{Command, ExitCode};

use serde_json::{Value, json};

const SIZES: [usize; 2] = [2_000, 20_000];
const RUNS: usize = 5;
const MOST_RATIO: f64 = 12.0;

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

/// The least of several runs, in seconds of user and system time.
fn cpu(catalog: &Path, word: &str) -> f64 {
    let run = |_| {
        let script = r#"TIMEFORMAT='%3U %3S'; time "$0" search "$1" --catalog "$2" >/dev/null"#;
        let timed =
            Command::new("bash").args(["-c", script, env!("CARGO_BIN_EXE_ratline"), word]).arg(catalog).output();
        let timed = timed.unwrap();
        let times = String::from_utf8_lossy(&timed.stderr).replace(',', ".");
        assert!(timed.status.success(), "{times}");
        times.split_whitespace().map(|seconds| seconds.parse::<f64>().unwrap()).sum::<f64>()
    };
    (0..RUNS).map(run).fold(f64::INFINITY, f64::min)
}

fn main() -> ExitCode {
    let catalogs = SIZES.map(|size| {
        let folder = tempfile::tempdir().unwrap();
        let lines: String = (0..size).flat_map(package).map(|document| format!("{document}\n")).collect();
        fs::write(folder.path().join("catalog.json"), lines).unwrap();
        folder
    });
    let mut worst: f64 = 0.0;
    println!("| Search | {} packages | {} packages | Ratio |\n|-|-|-|-|", SIZES[0], SIZES[1]);
    for word in ["", "package-1000", "database"] {
        let [few, many] = catalogs.each_ref().map(|folder| cpu(folder.path(), word));
        println!("| {word:?} | {few:.2} s | {many:.2} s | {:.1} |", many / few);
        worst = worst.max(many / few);
    }
    if worst <= MOST_RATIO { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
