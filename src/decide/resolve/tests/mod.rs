//! Catalogs and requests in a shorthand, for the tables and the model.

mod audit;
mod messages;
mod model;
mod rules;

use std::sync::Arc;

use serde_json::{Value, json};

use super::*;
use crate::decide::base::version::{self, Version};
use crate::decide::fbc::{Package, PackageBuilder};

/// A bundle is written `1.2.0`, or `1.2.0@other` for a second one of that version. Its name is `op.v` and that.
fn name(bundle: &str) -> String {
    format!("op.v{bundle}")
}

fn version_of(bundle: &str) -> Version {
    bundle.split('@').next().unwrap().parse().unwrap()
}

/// Channels as `name: entry; entry`, the default one first. An entry is a bundle and then any of `r=BUNDLE` (replaces),
/// `s=BUNDLE` (skips), `deprecated`, `dangling`, `broken`, `future` (needs Kubernetes 1.99) and, last,
/// a skipRange in brackets.
fn package(channels: &[&str]) -> Package {
    let mut documents = Vec::new();
    let mut bundles: Vec<Value> = Vec::new();
    let mut deprecations = Vec::new();
    for channel in channels {
        let (channel, listed) = channel.split_once(':').unwrap();
        if documents.is_empty() {
            documents.push(json!({"schema": "olm.package", "name": "op", "defaultChannel": channel}));
        }
        let mut entries = Vec::new();
        for entry in listed.split(';').filter(|entry| !entry.trim().is_empty()) {
            let (words, range) = entry.split_once('[').unwrap_or((entry, ""));
            let words: Vec<&str> = words.split_whitespace().collect();
            let named =
                |mark: &str| words.iter().filter_map(|word| word.strip_prefix(mark)).map(name).collect::<Vec<_>>();
            let (own, range) = (name(words[0]), range.trim().trim_end_matches(']'));
            entries.push(json!({"name": own, "replaces": named("r=").pop(), "skips": named("s="), "skipRange": range}));
            if words.contains(&"deprecated") {
                deprecations.push(json!({"reference": {"schema": "olm.bundle", "name": own}, "message": "old"}));
            }
            let version = if words.contains(&"broken") { "v1".to_owned() } else { version_of(words[0]).to_string() };
            let needs = json!({"minKubeVersion": if words.contains(&"future") { "1.99.0" } else { "" }});
            let properties = json!([
                {"type": "olm.package", "value": {"version": version}}, {"type": "olm.csv.metadata", "value": needs},
            ]);
            if !words.contains(&"dangling")
                && (channels.len() == 1 || !bundles.iter().any(|known| known["name"] == own))
            {
                bundles.push(
                    json!({"schema": "olm.bundle", "name": own, "image": format!("r.test/{}", own.replace('@', "-")), "properties": properties}),
                );
            }
        }
        documents.push(json!({"schema": "olm.channel", "name": channel, "entries": entries}));
    }
    documents.push(json!({"schema": "olm.deprecations", "entries": deprecations}));
    let mut builder = PackageBuilder::new("op");
    for document in documents.iter().chain(&bundles) {
        builder.add(document.to_string().as_bytes()).unwrap();
    }
    builder.finish().unwrap()
}

pub fn source(catalog: &str, priority: i32, channels: &[&str]) -> Source {
    Source { catalog: catalog.to_owned(), priority, package: Arc::new(package(channels)) }
}

/// Settings joined by `;`: `from BUNDLE [CATALOG]`, `to RANGE`, `in CHANNEL..`, `approve [VERSION]`, `down VERSION`,
/// `certified`.
fn request(settings: &str) -> Request {
    let mut request = Request { package: "op".to_owned(), ..Request::default() };
    for setting in settings.split(';') {
        match setting.split_whitespace().collect::<Vec<_>>().as_slice() {
            [] => {}
            ["from", bundle, catalog @ ..] => {
                let catalog = catalog.first().map(|&catalog| catalog.to_owned());
                request.installed = Some(Installed { name: name(bundle), version: version_of(bundle), catalog });
            }
            ["to", range @ ..] => request.range = Some(range.join(" ").parse().unwrap()),
            ["in", channels @ ..] => request.channels = channels.iter().map(|&name| name.to_owned()).collect(),
            ["approve", version @ ..] => request.approval = Approval::Manual(version.first().map(|v| version_of(v))),
            ["down", version] => request.allowed_downgrade = Some(version_of(version)),
            ["certified"] => request.self_certified = true,
            other => panic!("unknown setting {other:?}"),
        }
    }
    request
}

/// Resolves, and checks that resolving again after each hop announces the rest of the same path.
fn walk(request: &Request, sources: &[Source]) -> Result<Path, Problem> {
    let path = resolve(request, sources)?;
    for (done, Hop { bundle, catalog, .. }) in path.hops.iter().enumerate() {
        let installed =
            Installed { name: bundle.name.clone(), version: bundle.version.clone(), catalog: Some(catalog.clone()) };
        let rest = resolve(&Request { installed: Some(installed), ..request.clone() }, sources);
        assert_eq!(rest.as_ref().map(|rest| &rest.hops[..]), Ok(&path.hops[done + 1..]), "{request:?} {sources:#?}");
    }
    Ok(path)
}

/// Each row is a request and its outcome: the hops, then `wait VERSION` if one awaits approval; or `refused`.
#[track_caller]
fn check_all(sources: &[Source], rows: &[(&str, &str)]) {
    for (settings, expected) in rows {
        let outcome = walk(&request(settings), sources).map_or("refused".to_owned(), |path| {
            let catalog = |hop: &Hop| if sources.len() > 1 { format!("{}/", hop.catalog) } else { String::new() };
            let hops = path.hops.iter().map(|hop| catalog(hop) + &hop.bundle.name["op.v".len()..]);
            hops.chain(path.awaiting_approval.iter().map(|bundle| format!("wait {}", bundle.version)))
                .collect::<Vec<_>>()
                .join(" ")
        });
        assert_eq!(outcome, *expected, "{settings}");
    }
}

#[track_caller]
fn check(channels: &[&str], rows: &[(&str, &str)]) {
    check_all(&[source("main", 0, channels)], rows);
}
