//! `ratline search`: the packages, channels and versions that exist, and which of them ratline can install.

use std::collections::HashMap;
use std::io::{self, BufRead};
use std::process::ExitCode;
use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;

use super::Error;
use super::catalogs::{Catalogs, Opened};
use super::output::{self, Format};
use crate::catalog::{Catalog, Filter};
use crate::fbc::{Bundle, Package, Summary};
use crate::object;
use crate::text;
use crate::version::Version;

#[derive(clap::Args)]
pub struct Args {
    /// Part of a package's name or display name, in any case [default: all packages]
    word: Option<String>,
    /// List every version, as is done when one package matches
    #[arg(long)]
    versions: bool,
    /// Output format
    #[arg(long, short, value_enum, default_value_t)]
    output: Format,
    #[command(flatten)]
    catalogs: Catalogs,
}

#[derive(Serialize)]
struct Found {
    packages: Vec<Listing>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Listing {
    name: String,
    catalog: String,
    default_channel: Option<String>,
    channels: Vec<String>,
    deprecated: bool,
    /// Highest first.
    versions: Vec<Offer>,
}

#[derive(Serialize)]
struct Offer {
    version: Version,
    bundle: String,
    channels: Vec<String>,
    deprecated: bool,
    /// `None` if the catalog does not tell.
    installable: Option<bool>,
    /// What prevents the install, or what it needs.
    notes: Vec<String>,
}

pub async fn run(args: Args) -> Result<ExitCode, Error> {
    let word = args.word.as_deref().unwrap_or_default().to_lowercase();
    let mut packages: Vec<Listing> = Vec::new();
    for Opened { name: catalog, content, .. } in args.catalogs.open(None).await? {
        for name in content.packages() {
            match content.package(name) {
                Ok(Some(package)) if matches(&package, &word) => {
                    packages.push(list(&package, &embedded(&content, &package)?, &catalog));
                }
                Err(error) if name.to_lowercase().contains(&word) => output::note("warning", &text::causes(&error)),
                _ => {}
            }
        }
    }
    if packages.is_empty() {
        return Err(format!("no package matches {word:?}").into());
    }
    packages.sort_by(|a, b| a.name.cmp(&b.name));
    let several = packages.iter().any(|package| package.catalog != packages[0].catalog);
    let table = if args.versions || packages.len() == 1 { versions } else { overview };
    args.output.print(&Found { packages }, |found| table(&found.packages, several))?;
    Ok(ExitCode::SUCCESS)
}

fn matches(package: &Package, word: &str) -> bool {
    let title = package.bundles.last().and_then(|bundle| bundle.summary.as_ref());
    title
        .map(|summary| &summary.display_name)
        .into_iter()
        .chain([&package.name])
        .any(|it| it.to_lowercase().contains(word))
}

/// By bundle name, the summaries that the package lacks and its embedded manifests give.
fn embedded(catalog: &Catalog, package: &Package) -> Result<HashMap<String, Summary>, Error> {
    let mut summaries: HashMap<String, Summary> = HashMap::new();
    if package.bundles.iter().any(|bundle| bundle.summary.is_none()) {
        let filter = Filter { schema: "olm.bundle".to_owned(), package: package.name.clone(), name: String::new() };
        for line in catalog.select(&filter)?.into_iter().flat_map(|bytes| catalog.read(bytes).split(b'\n')) {
            let bundle: Value = serde_json::from_slice(&line?).unwrap_or_default();
            summaries.extend(Summary::from_embedded(&bundle).map(|it| (object::text(&bundle, "/name").to_owned(), it)));
        }
    }
    Ok(summaries)
}

fn list(package: &Package, embedded: &HashMap<String, Summary>, catalog: &str) -> Listing {
    let mut channels: HashMap<&str, Vec<String>> = HashMap::new();
    for (name, channel) in &package.channels {
        channel.entries.iter().for_each(|entry| channels.entry(&entry.name).or_default().push(name.clone()));
    }
    let offer = |bundle: &Arc<Bundle>| -> Offer {
        let (installable, notes) = judge(bundle, bundle.summary.as_ref().or(embedded.get(&bundle.name)));
        Offer {
            version: bundle.version.clone(),
            bundle: bundle.name.clone(),
            channels: channels.remove(bundle.name.as_str()).unwrap_or_default(),
            deprecated: bundle.deprecation.is_some(),
            installable,
            notes,
        }
    };
    Listing {
        name: package.name.clone(),
        catalog: catalog.to_owned(),
        default_channel: package.default_channel.clone(),
        channels: package.channels.keys().cloned().collect(),
        deprecated: package.deprecation.is_some(),
        versions: package.bundles.iter().rev().map(offer).collect(),
    }
}

/// Whether the bundle can be installed, as far as its catalog entry shows, and on what terms.
fn judge(bundle: &Bundle, summary: Option<&Summary>) -> (Option<bool>, Vec<String>) {
    let lacks = |mode: &str| summary.is_some_and(|summary| !summary.install_modes.iter().any(|it| it == mode));
    let needs_watch = lacks("AllNamespaces") && lacks("OwnNamespace");
    let obstacles = [
        (bundle.image.is_empty(), "has no image"),
        (summary.is_some_and(|summary| summary.owns_api_services), "owns APIServices"),
        (needs_watch && lacks("SingleNamespace") && lacks("MultiNamespace"), "has no supported install mode"),
        (bundle.requires.iter().any(|property| has_cel(&property.value)), "has a CEL constraint"),
    ];
    if let Some((_, obstacle)) = obstacles.iter().find(|(present, _)| *present) {
        return (Some(false), vec![(*obstacle).to_owned()]);
    }
    let needs = bundle.requires.iter().map(|property| match property.kind.as_str() {
        "olm.package.required" => object::text(&property.value, "/packageName"),
        "olm.gvk.required" => object::text(&property.value, "/kind"),
        other => other,
    });
    let setting = if lacks("SingleNamespace") { "watchNamespaces" } else { "watchNamespace" };
    let notes = needs_watch.then_some(setting).into_iter().chain(needs).map(|need| format!("needs {need}"));
    (summary.map(|_| true), notes.collect())
}

/// The recursion is bounded by the JSON reader's own limit on depth.
fn has_cel(constraint: &Value) -> bool {
    let nested =
        ["/all/constraints", "/any/constraints", "/not/constraints"].map(|list| object::items(constraint, list));
    !constraint["cel"].is_null() || nested.into_iter().flatten().any(has_cel)
}

fn verdict(package: &Listing, offer: &Offer) -> String {
    let word = offer.installable.map_or("unknown", |installable| if installable { "yes" } else { "no" });
    let deprecated = (package.deprecated || offer.deprecated).then_some("deprecated");
    text::list([word].into_iter().chain(deprecated).chain(offer.notes.iter().map(String::as_str)), ", ", 4)
}

fn channel_names(package: &Listing, names: &[String]) -> String {
    let is_default = |name: &&String| -> bool { Some(*name) == package.default_channel.as_ref() };
    let default = names.iter().filter(is_default).map(|name| format!("{name}*"));
    text::list(default.chain(names.iter().filter(|name| !is_default(name)).cloned()), ", ", 4)
}

/// A row for each package, with the version that a first install would take.
fn overview(packages: &[Listing], several_catalogs: bool) -> io::Result<String> {
    let rows = packages.iter().filter_map(|package| {
        let best = package.versions.iter().min_by_key(|offer| offer.deprecated)?;
        Some((package, best, &package.channels))
    });
    table("LATEST", rows, several_catalogs)
}

fn versions(packages: &[Listing], several_catalogs: bool) -> io::Result<String> {
    let rows = packages.iter().flat_map(|package| package.versions.iter().map(move |it| (package, it, &it.channels)));
    table("VERSION", rows, several_catalogs)
}

fn table<'a>(
    version: &str,
    rows: impl Iterator<Item = (&'a Listing, &'a Offer, &'a Vec<String>)>,
    several_catalogs: bool,
) -> io::Result<String> {
    let rows = rows.map(|(package, offer, channels)| {
        let catalog = if several_catalogs { package.catalog.clone() } else { String::new() };
        [
            package.name.clone(),
            offer.version.to_string(),
            channel_names(package, channels),
            verdict(package, offer),
            catalog,
        ]
    });
    output::table(["PACKAGE", version, "CHANNELS", "INSTALLABLE", if several_catalogs { "CATALOG" } else { "" }], rows)
}
