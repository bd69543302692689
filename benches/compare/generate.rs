//! Seeded catalogs, shaped like real ones.
//!
//! There is a file for each package, of 20 kB to 3 MB. A third of the packages carry their manifests in base64, as
//! `olm.bundle.object`, and the others `olm.csv.metadata`. As in public catalogs, about half of the bytes lie in
//! long strings, the rest in indented lines of some 40 bytes, and gzip shrinks the whole six or seven times.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use fastrand::Rng;
use serde_json::{Map, Value, json};

const SEED: u64 = 1;
/// Packages differ in their names and lengths, and share this many designs. They lie further apart than gzip can see.
const DESIGNS: usize = 30;
const VOCABULARY: usize = 1500;
const PACKAGE: &str = "PACKAGE";
const VERSION: &str = "VERSION";
const DIGEST: &str = "DIGEST";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Format {
    Json,
    Yaml,
}

struct Writer {
    rng: Rng,
    words: Vec<String>,
}

/// A bundle's document: a head with placeholders, and the bulk, which versions of a package nearly share.
struct Design {
    head: String,
    bulk: String,
}

/// Paths and contents that add up to just over `bytes`.
pub fn files(format: Format, bytes: usize) -> impl Iterator<Item = (String, String)> {
    let mut writer = Writer::new();
    let designs: Vec<Design> = (0..DESIGNS).map(|index| writer.design(format, index % 3 == 0)).collect();
    let mut written: usize = 0;
    (0..).map_while(move |index: usize| {
        let (name, design) = (format!("package-{index:05}"), &designs[index % DESIGNS]);
        let content = (written < bytes).then(|| writer.package(format, &name, design))?;
        written += content.len();
        Some((format!("{name}/catalog.{}", format.name().to_lowercase()), content))
    })
}

impl Format {
    pub fn name(self) -> &'static str {
        match self {
            Self::Json => "JSON",
            Self::Yaml => "YAML",
        }
    }

    /// As opm writes it.
    fn document(self, value: &Value) -> String {
        match self {
            Self::Json => {
                let mut text: Vec<u8> = Vec::new();
                let formatter = serde_json::ser::PrettyFormatter::with_indent(b"    ");
                serde::Serialize::serialize(value, &mut serde_json::Serializer::with_formatter(&mut text, formatter))
                    .unwrap();
                String::from_utf8(text).unwrap() + "\n"
            }
            Self::Yaml => format!("---\n{}", serde_yaml::to_string(value).unwrap()),
        }
    }
}

impl Writer {
    fn new() -> Self {
        let mut rng = Rng::with_seed(SEED);
        let words: Vec<String> =
            (0..VOCABULARY).map(|_| (0..rng.usize(4..11)).map(|_| rng.lowercase()).collect()).collect();
        Self { rng, words }
    }

    fn package(&mut self, format: Format, name: &str, design: &Design) -> String {
        let versions: usize = 2 + (self.rng.f64().powi(2) * 48.0) as usize;
        let bundle = |minor: usize| format!("{name}.v1.{minor}.0");
        let later = (1..versions).map(|minor| json!({"name": bundle(minor), "replaces": bundle(minor - 1)}));
        let entries: Vec<Value> = [json!({"name": bundle(0)})].into_iter().chain(later).collect();
        let mut content = format.document(&json!({"schema": "olm.package", "name": name, "defaultChannel": "stable"}));
        for (channel, entries) in [("alpha", &entries[..]), ("stable", &entries[versions / 2..])] {
            content += &format
                .document(&json!({"schema": "olm.channel", "package": name, "name": channel, "entries": entries}));
        }
        for minor in 0..versions {
            let digest = format!("{:032x}{:032x}", self.rng.u128(..), self.rng.u128(..));
            let head = design.head.replace(PACKAGE, name).replace(VERSION, &format!("1.{minor}.0"));
            content.extend([&head.replace(DIGEST, &digest), &design.bulk].map(String::as_str));
        }
        content
    }

    fn design(&mut self, format: Format, with_objects: bool) -> Design {
        let group = format!("{}.example.com", self.word());
        let kinds: Vec<String> = (0..self.rng.usize(1..7)).map(|_| self.word()).collect();
        let property = |kind: &str, value: Value| json!({"type": kind, "value": value});
        let mut properties: Vec<Value> = kinds
            .iter()
            .map(|kind| property("olm.gvk", json!({"group": group, "kind": kind, "version": "v1"})))
            .collect();
        properties.push(property("olm.package", json!({"packageName": PACKAGE, "version": VERSION})));
        if with_objects {
            for _ in 0..=kinds.len() {
                let data = STANDARD.encode(self.schema(2).to_string());
                properties.push(property("olm.bundle.object", json!({"data": data})));
            }
        } else {
            properties.push(property("olm.csv.metadata", self.csv_metadata(&group, &kinds)));
        }
        let related: Vec<Value> = (0..3)
            .map(|_| json!({"name": self.word(), "image": format!("registry.example/{}:v1", self.word())}))
            .collect();
        let mut head = format.document(&json!({
            "schema": "olm.bundle", "package": PACKAGE, "name": format!("{PACKAGE}.v{VERSION}"),
            "image": format!("registry.example/{PACKAGE}@sha256:{DIGEST}"),
            "properties": properties, "relatedImages": related,
        }));
        let bulk = head.split_off(head.rfind(VERSION).unwrap() + VERSION.len());
        Design { head, bulk }
    }

    fn csv_metadata(&mut self, group: &str, kinds: &[String]) -> Value {
        let mut owned = |kind: &String| {
            let descriptors: Vec<Value> = (0..self.rng.usize(4..36)).map(|_| self.descriptor()).collect();
            json!({
                "name": format!("{kind}s.{group}"), "kind": kind, "version": "v1",
                "description": self.prose(12), "specDescriptors": descriptors,
            })
        };
        let owned: Vec<Value> = kinds.iter().map(&mut owned).collect();
        let example =
            |kind: &String| json!({"apiVersion": format!("{group}/v1"), "kind": kind, "spec": self.schema(0)});
        let examples: Value = kinds.iter().map(example).collect();
        let modes = ["OwnNamespace", "SingleNamespace", "MultiNamespace", "AllNamespaces"];
        json!({
            "annotations": {"alm-examples": format!("{examples:#}"), "description": self.prose(15), "certified": "false"},
            "apiServiceDefinitions": {},
            "crdDescriptions": {"owned": owned},
            "description": (0..20).map(|_| self.prose(16)).collect::<Vec<String>>().join("\n"),
            "displayName": self.prose(3),
            "installModes": modes.map(|mode| json!({"type": mode, "supported": self.rng.bool()})),
            "keywords": [self.word(), self.word(), self.word()],
            "provider": {"name": self.word()},
        })
    }

    fn descriptor(&mut self) -> Value {
        json!({
            "description": self.prose(7), "displayName": self.prose(2), "path": format!("{}.{}", self.word(), self.word()),
            "x-descriptors": [format!("urn:alm:descriptor:com.tectonic.ui:{}", self.word())],
        })
    }

    /// Stands for a manifest: most of their bytes are the schemas of CRDs.
    fn schema(&mut self, depth: u8) -> Value {
        let field = |_| match depth.checked_sub(1) {
            Some(depth) => (self.word(), self.schema(depth)),
            None => (self.word(), json!({"type": "string", "description": self.prose(8)})),
        };
        let properties: Map<String, Value> = (0..5).map(field).collect();
        json!({"type": "object", "properties": properties})
    }

    /// A few words are common and most are rare.
    fn word(&mut self) -> String {
        self.words[(self.rng.f64().powi(6) * VOCABULARY as f64) as usize].clone()
    }

    fn prose(&mut self, words: usize) -> String {
        (0..words).map(|_| self.word()).collect::<Vec<String>>().join(" ")
    }
}
