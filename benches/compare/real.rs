//! Real input, from the corpus.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use regex::bytes::Regex;
use reqwest::Method;
use serde_json::Value;

use crate::rig::{self, Bundle, Cluster, Files, corpus, items, text};
use crate::turn;

const CATALOG_BYTES: usize = 137_000_000;
const SEED: u64 = 1;

/// The corpus's catalogs, over and over until they are as large as the largest public ones. Each copy of a package has
/// a name of its own, and is otherwise as its authors wrote it.
pub fn catalog() -> Files {
    let read = |folder: &Path| (rig::read_files(folder), names_in(folder));
    let catalogs: Vec<(Files, Regex)> = corpus::folders(&corpus::dir("catalogs")).iter().map(|it| read(it)).collect();
    let (mut all, mut bytes): (Files, usize) = Default::default();
    for (copy, (files, names)) in catalogs.iter().cycle().enumerate() {
        if bytes >= CATALOG_BYTES {
            break;
        }
        for (path, content) in files {
            // Four letters and digits, so that base64 in which a short name happens to occur stays valid.
            let renamed = names.replace_all(content, format!("${{0}}x{copy:03}").as_bytes());
            bytes += renamed.len();
            all.insert(format!("{copy}/{path}"), renamed.into_owned());
        }
    }
    all
}

/// Matches the names of a catalog's packages, the longest first.
fn names_in(catalog: &Path) -> Regex {
    let found = rig::output(rig::ratline().args(["search", "-o", "json", "--catalog"]).arg(catalog));
    let found: Value = serde_json::from_str(&found).unwrap();
    let mut names: Vec<String> = items(&found["packages"]).iter().map(|it| regex::escape(&text(&it["name"]))).collect();
    names.sort_by_key(|name| usize::MAX - name.len());
    Regex::new(&names.join("|")).unwrap()
}

/// A seeded draw of bundles that both sides can install together on a bare cluster, and all their objects.
pub fn bundles(count: usize) -> (Vec<Bundle>, Vec<Value>) {
    let (table, dir) = (fs::read_to_string(corpus::file("corpus/bundles.tsv")).unwrap(), corpus::dir("bundles"));
    let mut rows: Vec<Vec<&str>> = table.lines().skip(1).map(|row| row.split('\t').collect()).collect();
    // Both sides install a bundle for all namespaces by default, and the peer refuses one that requires anything.
    rows.retain(|row| row[2].contains("AllNamespaces") && row[5] == "-" && !row[6].contains("v1beta1"));
    fastrand::Rng::with_seed(SEED).shuffle(&mut rows);
    let cluster = turn::control_plane(&[]);
    let mut taken: BTreeSet<[String; 2]> = BTreeSet::new();
    let fitting = rows.iter().filter_map(|row| {
        let bundle = Bundle::from_dir(&dir.join(row[0]).join(row[1]));
        let objects = turn::render(&bundle).filter(|_| is_installable(&bundle))?;
        let names: BTreeSet<[String; 2]> =
            objects.iter().map(|it| [&it["kind"], &it["metadata"]["name"]].map(text)).collect();
        let fits =
            taken.is_disjoint(&names) && objects.iter().all(|it| !guards_kubernetes(it) && is_accepted(&cluster, it));
        fits.then(|| taken.extend(names))?;
        Some((bundle, objects))
    });
    let (bundles, objects): (Vec<Bundle>, Vec<Vec<Value>>) = fitting.take(count).unzip();
    assert_eq!(bundles.len(), count, "the corpus has too few bundles");
    (bundles, objects.concat())
}

/// Its package can name a Helm release, and its version can stand in a catalog.
fn is_installable(bundle: &Bundle) -> bool {
    bundle.package.len() <= 53 && semver::Version::parse(&bundle.version).is_ok()
}

/// Nothing serves a webhook here, so one on Kubernetes' own kinds would stop the others.
fn guards_kubernetes(object: &Value) -> bool {
    let rules = items(&object["webhooks"]).iter().flat_map(|webhook| items(&webhook["rules"]));
    rules.flat_map(|rule| items(&rule["apiGroups"])).map(text).any(|it| !it.contains('.') || it.ends_with(".k8s.io"))
}

fn is_accepted(cluster: &Cluster, object: &Value) -> bool {
    let kind = format!("{}/{}", text(&object["apiVersion"]), text(&object["kind"]));
    let name = format!("{}/{}", text(&object["metadata"]["namespace"]), text(&object["metadata"]["name"]));
    let body = Some(("application/apply-patch+yaml", object));
    let apply = |path: String| cluster.request(Method::PATCH, &format!("{path}?fieldManager=bench&dryRun=All"), body);
    cluster.path(&kind, &name).and_then(apply).is_ok()
}
