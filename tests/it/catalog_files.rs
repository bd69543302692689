//! Reading File-Based Catalogs: formats, order, ignored files and malformed packages.

use std::io::BufRead;

use ratline::decide::base::limits::Limits;
use ratline::decide::fbc::Gvk;
use ratline::registry::catalog::{Catalog, Filter};
use ratline::registry::image::{Options, Puller};
use serde_json::{Value, json};

use crate::rig::{self, Bundle, CATALOG_LABEL, Cluster, Files, Image, Layer};

fn load(files: &Files) -> Result<Catalog, String> {
    let dir = tempfile::tempdir().unwrap();
    rig::write_files(dir.path(), files);
    Catalog::from_dir(dir.path(), &Limits::DEFAULT).map_err(|error| error.to_string())
}

fn load_text(text: impl Into<Vec<u8>>) -> Result<Catalog, String> {
    load(&[("file".to_owned(), text.into())].into())
}

fn objects(catalog: &Catalog, schema: &str) -> Vec<Value> {
    let spans = catalog.select(&Filter { schema: schema.to_owned(), ..Filter::default() }).unwrap();
    let lines = spans.into_iter().flat_map(|span| catalog.read(span).lines());
    lines.map(|line| serde_json::from_str(&line.unwrap()).unwrap()).collect()
}

#[test]
fn every_way_to_write_a_catalog_gives_the_same_objects() {
    // Large enough for documents to straddle every buffer, and for one to outgrow them.
    let mut rng = fastrand::Rng::with_seed(7);
    let documents: Vec<_> = (0..60)
        .map(|n| {
            let text = "é\"\n--- x".repeat(if n == 30 { 40_000 } else { rng.usize(..1000) });
            json!({"schema": "note", "name": format!("n{n}"), "body": {"text": text, "list": [n, null, {}]}})
        })
        .collect();
    let joined = |write: fn(&Value) -> String, gap: &str| documents.iter().map(write).collect::<Vec<_>>().join(gap);
    let yaml = joined(|it| serde_yaml::to_string(it).unwrap(), "---\n# empty\n--- # next\n");
    for text in [
        joined(Value::to_string, ""),
        format!("\u{feff}\r\n{}\r\n", joined(|it| format!("{it:#}"), "\n").replace('\n', "\r\n")),
        joined(Value::to_string, "\n---\n"),
        format!("\u{feff}# comment\n---\n{yaml}---").replace('\n', "\r\n"),
    ] {
        assert!(objects(&load_text(text.as_bytes()).unwrap(), "") == documents, "{:?}", &text[..40]);
    }
    assert_eq!(objects(&load_text("{name: flow}").unwrap(), ""), [json!({"name": "flow"})]);
    assert_eq!(objects(&load_text("\n  name: a\n  b: c").unwrap(), ""), [json!({"name": "a", "b": "c"})]);
}

#[test]
fn a_file_that_cannot_be_parsed_is_named_with_its_line() {
    for (text, words) in [
        ("{}\n{}\n{\n\"a\": 1,\n}", "file: line 5: invalid JSON: expected a key"),
        ("{}\n{}\n{\"a\": ", "file: line 3: invalid JSON: the document is cut short"),
        ("a: 1\n---\nb: 1\nc: d: e\n", "file: line 4: invalid YAML"),
        ("Read me first.", "belongs in .indexignore"),
        ("schema: [x]", "\"schema\" must be a string"),
        (r#"{"name": "a", "Name": "b"}"#, "differ only by case"),
    ] {
        let message = load_text(text).map(drop).unwrap_err();
        assert!(message.contains(words), "{message}");
    }
}

#[test]
fn only_files_that_survive_count_and_they_come_in_lexical_order() {
    let named = |name: &str| format!("name: {name}");
    let broken = || "{\"a\"".to_owned();
    let image = Image::default()
        .label(CATALOG_LABEL, "/srv/fbc/")
        .layer(Layer::of([
            ("srv/fbc/z.json", r#"{"name": "z"}"#.to_owned()),
            ("srv/fbc/a.yaml", broken()),
            ("srv/fbc/removed", broken()),
            ("srv/fbc/docs/README.md", broken()),
            ("srv/other", broken()),
        ]))
        .layer(Layer::of([
            ("srv/fbc/a.yaml", named("a.yaml")),
            ("srv/fbc/a/b", named("a/b")),
            ("srv/fbc/.wh.removed", String::new()),
            ("srv/fbc/.indexignore", "*.md".to_owned()),
        ]));
    let registry = &Cluster::shared().registry;
    registry.push("survivors:1", &image);
    let options = Options { plain_http: vec![registry.address.clone()], ..Options::default() };
    let (puller, reference) =
        (Puller::new(&options, Limits::DEFAULT).unwrap(), format!("{}/survivors:1", registry.address));
    let pulled = rig::block_on(Catalog::from_image(&puller, &reference)).unwrap();
    let folder = [("z", named("z")), ("a.yaml", named("a.yaml")), ("a/b", named("a/b")), ("-.md", broken())];
    let folder = folder.into_iter().chain([(".indexignore", "*.md".to_owned())]);
    let read = load(&folder.map(|(path, text)| (path.to_owned(), text.into())).collect()).unwrap();
    for catalog in [pulled, read] {
        assert_eq!(objects(&catalog, ""), ["a/b", "a.yaml", "z"].map(|name| json!({"name": name})));
    }
}

#[test]
fn a_malformed_package_fails_only_itself() {
    let api = Gvk { group: "g.io".into(), version: "v1".into(), kind: "K".into() };
    let bundles = ["good", "part", "bad"].map(|name| Bundle::sample(name, "1.0.0"));
    let providing = Bundle::sample("good", "2.0.0").property("olm.gvk", json!(api));
    let catalog = rig::Catalog::from(bundles.into_iter().chain([providing]))
        .file("x", "{schema: olm.channel, package: bad, name: beta, entries: 7}")
        .file("y", "{schema: olm.bundle, package: part, name: part.versionless}");
    let catalog = load(&catalog.files("a.io")).unwrap();
    assert_eq!(catalog.packages().collect::<Vec<_>>(), ["bad", "good", "part"]);
    assert_eq!(["good", "part"].map(|name| catalog.package(name).unwrap().unwrap().bundles.len()), [2, 1]);
    assert!(catalog.package("bad").is_err() && catalog.package("absent").unwrap().is_none());
    let said = catalog.malformed().unwrap();
    assert!(said.contains("\"bad\" has a malformed olm.channel") && said.contains("part.versionless"), "{said}");
    assert!(!said.contains("good"), "{said}");
    assert_eq!(catalog.provider(&api).as_deref(), Some("good"));
    assert_eq!(catalog.provider(&Gvk { version: "v2".into(), ..api }), None);
}

mod corpus {
    use super::*;

    #[test]
    fn every_catalog_loads_with_its_published_counts() {
        let readme = std::fs::read_to_string(rig::corpus::file("corpus/README.md")).unwrap();
        let folders = rig::corpus::folders(&rig::corpus::dir("catalogs"));
        assert_eq!(folders.len(), 13);
        for folder in folders {
            let catalog = Catalog::from_dir(&folder, &Limits::DEFAULT).unwrap();
            let packages: Vec<_> = catalog.packages().map(|name| catalog.package(name).unwrap().unwrap()).collect();
            let channels: usize = packages.iter().map(|package| package.channels.len()).sum();
            let bundles: usize = packages.iter().map(|package| package.bundles.len()).sum();
            let deprecations = objects(&catalog, "olm.deprecations").len();
            let counts = format!("| {} / {channels} / {bundles} / {deprecations} |", packages.len());
            let name = format!("| `{}` |", folder.file_name().unwrap().display());
            let row = readme.lines().find(|line| line.starts_with(&name)).unwrap();
            assert!(row.contains(&counts), "{counts} is not in {row}");
            assert_eq!(catalog.malformed(), None);
        }
    }
}
