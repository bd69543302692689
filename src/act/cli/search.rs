//! `ratline search`: the packages, channels and versions that exist, and which of them ratline can install.

use std::collections::HashMap;
use std::io::{self, BufRead, Read};
use std::ops::Range;
use std::process::ExitCode;
use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;

use super::Error;
use super::catalogs::{CatalogArgs, Opened};
use super::output::{self, Format};
use crate::catalog::scan::{Head, Scanner};
use crate::catalog::{Catalog, Filter};
use crate::fbc::{Bundle, Package, Summary};
use crate::object;
use crate::relevance::{self, About, Relevance};
use crate::text;
use crate::version::Version;

#[derive(clap::Args)]
pub struct Args {
    /// Text to find in names, keywords and descriptions, in any case [default: all packages]
    word: Option<String>,
    /// List every version, as is done when one package matches
    #[arg(long)]
    versions: bool,
    /// Output format
    #[arg(long, short, value_enum, default_value_t)]
    output: Format,
    #[command(flatten)]
    catalogs: CatalogArgs,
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
    matched: Relevance,
    default_channel: Option<String>,
    channels: Vec<String>,
    deprecated: bool,
    /// Highest first.
    versions: Vec<Listed>,
}

#[derive(Serialize)]
struct Listed {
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
    let catalogs = args.catalogs.open(None).await?;
    let mut packages: Vec<Listing> = Vec::new();
    for Opened { name: catalog, content, .. } in &catalogs {
        let lines = Lines::of(content)?;
        for name in content.packages() {
            match content.load(name) {
                Ok(package) => {
                    let about = if word.is_empty() { About::default() } else { lines.about(&package)? };
                    if let Some(matched) = relevance::judge(&word, name, &about) {
                        packages.push(list(&package, &lines.embedded(&package)?, catalog, matched));
                    }
                }
                Err(error) if name.to_lowercase().contains(&word) => output::note("warning", &text::causes(&error)),
                _ => {}
            }
        }
    }
    if packages.is_empty() {
        let hint = text::suggestion(&word, catalogs.iter().flat_map(|catalog| catalog.content.packages()));
        return Err(format!("no package matches {word:?}{hint}").into());
    }
    packages.sort_by(|a, b| (a.matched, &a.name).cmp(&(b.matched, &b.name)));
    let by_name = packages.partition_point(|package| package.matched <= Relevance::DisplayName);
    let in_full = if args.versions { packages.len() } else { usize::from(by_name == 1 || packages.len() == 1) };
    args.output.print(&Found { packages }, |found| table(&found.packages, in_full))?;
    Ok(ExitCode::SUCCESS)
}

/// Where each package's and each bundle's line is. Asking the catalog for one would search all of its index each time.
struct Lines<'a> {
    catalog: &'a Catalog,
    /// By package and bundle. A package's own line has "" for its bundle.
    places: HashMap<(String, String), Range<u64>>,
}

impl<'a> Lines<'a> {
    fn of(catalog: &'a Catalog) -> io::Result<Self> {
        let (mut places, mut scanner) = (HashMap::new(), Scanner::default());
        for bytes in catalog.select(&Filter::default())? {
            let mut start = bytes.start;
            for line in catalog.read(bytes).split(b'\n') {
                let line = line?;
                let place = start..start + line.len() as u64;
                start = place.end + 1;
                if scanner.scan(&line, usize::MAX).is_err() {
                    continue;
                }
                let Head { schema, package, name } = std::mem::take(&mut scanner.head);
                match schema.as_str() {
                    "olm.bundle" => places.insert((package, name), place),
                    "olm.package" => places.insert((name, String::new()), place),
                    _ => None,
                };
            }
        }
        Ok(Self { catalog, places })
    }

    /// Null if there is no such line.
    fn read(&self, package: &Package, bundle: &str) -> io::Result<Value> {
        let mut line = Vec::new();
        if let Some(place) = self.places.get(&(package.name.clone(), bundle.to_owned())) {
            self.catalog.read(place.clone()).read_to_end(&mut line)?;
        }
        Ok(serde_json::from_slice(&line).unwrap_or_default())
    }

    /// From the highest bundle.
    fn about(&self, package: &Package) -> io::Result<About> {
        let highest = package.bundles.last().map(|bundle| self.read(package, &bundle.name)).transpose()?;
        Ok(About::of(&self.read(package, "")?, &highest.unwrap_or_default()))
    }

    /// By bundle name, the summaries that the package lacks and its embedded manifests give.
    fn embedded(&self, package: &Package) -> io::Result<HashMap<String, Summary>> {
        let mut summaries = HashMap::new();
        for bundle in package.bundles.iter().filter(|bundle| bundle.summary.is_none()) {
            let summary = Summary::from_embedded(&self.read(package, &bundle.name)?);
            summaries.extend(summary.map(|summary| (bundle.name.clone(), summary)));
        }
        Ok(summaries)
    }
}

fn list(package: &Package, embedded: &HashMap<String, Summary>, catalog: &str, matched: Relevance) -> Listing {
    let mut channels: HashMap<&str, Vec<String>> = HashMap::new();
    for (name, channel) in &package.channels {
        channel.entries.iter().for_each(|entry| channels.entry(&entry.name).or_default().push(name.clone()));
    }
    let offer = |bundle: &Arc<Bundle>| -> Listed {
        let (installable, notes) = judge(bundle, bundle.summary.as_ref().or(embedded.get(&bundle.name)));
        Listed {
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
        matched,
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

fn verdict(package: &Listing, offer: &Listed) -> String {
    let word = offer.installable.map_or("unknown", |installable| if installable { "yes" } else { "no" });
    let deprecated = (package.deprecated || offer.deprecated).then_some("deprecated");
    text::list([word].into_iter().chain(deprecated).chain(offer.notes.iter().map(String::as_str)), ", ", 4)
}

fn channel_names(package: &Listing, names: &[String]) -> String {
    let is_default = |name: &&String| -> bool { Some(*name) == package.default_channel.as_ref() };
    let default = names.iter().filter(is_default).map(|name| format!("{name}*"));
    text::list(default.chain(names.iter().filter(|name| !is_default(name)).cloned()), ", ", 4)
}

/// A row for each version of the first `in_full` packages, and for each other the version that a first install takes.
fn table(packages: &[Listing], in_full: usize) -> io::Result<String> {
    let several_catalogs = packages.iter().any(|package| package.catalog != packages[0].catalog);
    let (full, brief) = packages.split_at(in_full);
    let full = full.iter().flat_map(|package| package.versions.iter().map(move |it| (package, it, &it.channels)));
    let brief = brief.iter().filter_map(|package| {
        let best = package.versions.iter().min_by_key(|offer| offer.deprecated)?;
        Some((package, best, &package.channels))
    });
    let rows = full.chain(brief).map(|(package, offer, channels)| {
        let catalog = if several_catalogs { package.catalog.clone() } else { String::new() };
        [
            package.name.clone(),
            offer.version.to_string(),
            channel_names(package, channels),
            verdict(package, offer),
            catalog,
        ]
    });
    let version = if in_full == 0 { "LATEST" } else { "VERSION" };
    output::table(["PACKAGE", version, "CHANNELS", "INSTALLABLE", if several_catalogs { "CATALOG" } else { "" }], rows)
}
