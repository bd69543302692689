//! Times `ratline plan`, from start to exit, on chains of 1,000 and 10,000 hops with several shapes of skipRange.
//!
//! Run it with `cargo bench --bench plan`. It fails if ten times the hops cost more than 15 times as much.

use std::fs;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

const SIZES: [usize; 2] = [1_000, 10_000];
const RUNS: usize = 7;
const MOST_RATIO: f64 = 15.0;

struct Shape {
    name: &'static str,
    /// The skipRange of version `1.n.0`.
    skip_range: fn(usize) -> Option<String>,
    /// The hops of the shortest path through so many entries.
    hops: fn(usize) -> usize,
}

const SHAPES: [Shape; 5] = [
    Shape { name: "none", skip_range: |_| None, hops: |size| size },
    Shape { name: "the version before", skip_range: |n| Some(format!(">=1.{}.0 <1.{n}.0", n - 1)), hops: |size| size },
    Shape {
        name: "the 100 before",
        skip_range: |n| Some(format!(">=1.{}.0 <1.{n}.0", n.saturating_sub(100))),
        hops: |size| size / 100,
    },
    Shape { name: "all before but the first", skip_range: |n| Some(format!(">1.0.0 <1.{n}.0")), hops: |_| 2 },
    Shape { name: "itself and all above", skip_range: |n| Some(format!(">=1.{n}.0")), hops: |size| size },
];

fn write_catalog(folder: &Path, shape: &Shape, size: usize) {
    let name = |n: usize| format!("chain.v1.{n}.0");
    let entry = |n: usize| json!({"name": name(n), "replaces": name(n - 1), "skipRange": (shape.skip_range)(n)});
    let entries: Vec<Value> = [json!({"name": name(0)})].into_iter().chain((1..=size).map(entry)).collect();
    let bundles = (0..=size).map(|n| {
        let package = json!({"type": "olm.package", "value": {"packageName": "chain", "version": format!("1.{n}.0")}});
        let image = format!("registry.example/chain:1.{n}.0");
        json!({"schema": "olm.bundle", "package": "chain", "name": name(n), "image": image, "properties": [package]})
    });
    let head = [
        json!({"schema": "olm.package", "name": "chain", "defaultChannel": "stable"}),
        json!({"schema": "olm.channel", "package": "chain", "name": "stable", "entries": entries}),
    ];
    let lines: String = head.into_iter().chain(bundles).map(|document| format!("{document}\n")).collect();
    fs::write(folder.join("catalog.json"), lines).unwrap();
}

/// The median time of a plan, whose length is checked each time.
fn time(shape: &Shape, size: usize) -> Duration {
    let folder = tempfile::tempdir().unwrap();
    write_catalog(folder.path(), shape, size);
    let mut command = Command::new(env!("CARGO_BIN_EXE_ratline"));
    command.args(["plan", "--package", "chain", "--installed", "1.0.0", "-o", "json", "--catalog"]).arg(folder.path());
    let run = |_| {
        let start = Instant::now();
        let output = command.output().unwrap();
        let took = start.elapsed();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let plan: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(plan["steps"].as_array().unwrap().len(), (shape.hops)(size), "{}", shape.name);
        took
    };
    let mut times: Vec<Duration> = (0..RUNS).map(run).collect();
    times.sort();
    times[RUNS / 2]
}

fn main() -> ExitCode {
    println!("| skipRange on every entry | 1,000 entries | 10,000 entries | Ratio | Hops of the longer |\n|-|-|-|-|-|");
    let mut worst: f64 = 0.0;
    for shape in &SHAPES {
        let [small, large] = SIZES.map(|size| time(shape, size));
        let ratio = large.div_duration_f64(small);
        println!("| {} | {small:.1?} | {large:.1?} | {ratio:.1} | {} |", shape.name, (shape.hops)(SIZES[1]));
        worst = worst.max(ratio);
    }
    if worst > MOST_RATIO { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}
