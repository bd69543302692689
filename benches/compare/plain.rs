//! The row about `ratline publish`.

use std::time::Instant;

use serde_json::{Value, json};

use crate::Bench;
use crate::installer::Side;
use crate::report::{Line, Target, Unit};
use crate::rig::{self, Bundle};
use crate::turn::Turn;

const PACKAGE: &str = "large";
const VERSION: &str = "1.0.0";
const BYTES: usize = 10_000_000;

pub fn publish(bench: &Bench) -> Vec<Line> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, manifests()).unwrap();
    let registry = &bench.images.registry.address;
    let mut time = Line::new("`publish` of 10 MB of manifests", Unit::Seconds, Target::Under(2.0));
    for run in 0..bench.runs {
        let mut command = rig::ratline();
        command.args(["publish", "--package", PACKAGE, "--version", VERSION, "--plain-http", registry]);
        command.args(["--to", &format!("{registry}/published-{run}"), "-f"]).arg(file.path());
        let start = Instant::now();
        rig::output(&mut command);
        time.add(&Side::Ratline, start.elapsed().as_secs_f64());
    }
    let latest = format!("{registry}/published-0/catalog:latest");
    let digest = rig::output(bench.home.tool("crane").args(["digest", "--insecure", &latest]));
    let turn = Turn::start(bench, &Side::Ratline, &format!("{registry}/published-0/catalog@{}", digest.trim()), &[]);
    let mut memory = Line::new("↳ installing them: peak memory", Unit::MiB, Target::Under(96.0));
    memory.add(&Side::Ratline, turn.installer.cost(|| turn.pin(PACKAGE, VERSION)).memory);
    vec![time, memory]
}

/// The sample operator, and CRDs of half a megabyte. As in the largest real releases, most of that is descriptions.
fn manifests() -> String {
    let mut rng = fastrand::Rng::with_seed(1);
    let document = |object: &Value| format!("---\n{}", serde_yaml::to_string(object).unwrap());
    let mut yaml: String = Bundle::sample(PACKAGE, VERSION).manifests().iter().map(document).collect();
    for number in 0.. {
        if yaml.len() >= BYTES {
            break;
        }
        let version =
            json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema(&mut rng, 3)}});
        yaml += &document(&json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("part{number}s.large.example.com")},
            "spec": {
                "group": "large.example.com", "scope": "Namespaced", "versions": [version],
                "names": {"kind": format!("Part{number}"), "plural": format!("part{number}s")},
            },
        }));
    }
    yaml
}

fn schema(rng: &mut fastrand::Rng, depth: u8) -> Value {
    let words = ["the", "name", "of", "a", "volume", "that", "is", "mounted", "unless", "selector", "matches", "pods"];
    let description = Vec::from_iter((0..rng.usize(10..60)).map(|_| words[rng.usize(..words.len())])).join(" ");
    let Some(below) = depth.checked_sub(1) else { return json!({"type": "string", "description": description}) };
    let properties = Value::from_iter((0..11).map(|number| (format!("field{number}"), schema(rng, below))));
    json!({"type": "object", "description": description, "properties": properties})
}
