//! Reads a whole catalog for the little that a search needs of it. The result is small enough to keep in the cache.

use std::collections::HashMap;
use std::io::{self, BufRead, Read};
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::decide::base::version::Version;
use crate::decide::base::{object, text};
use crate::decide::fbc::relevance::{self, About};
use crate::decide::fbc::{Bundle, Package, Summary};
use crate::registry::catalog::scan::{Head, Scanner};
use crate::registry::catalog::{self, Catalog, Filter};

#[derive(Serialize, Deserialize)]
pub struct Surveyed {
    pub name: String,
    /// Or why the package cannot be read.
    pub content: Result<(About, Offering), String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Offering {
    pub default_channel: Option<String>,
    pub channels: Vec<String>,
    pub deprecated: bool,
    /// Highest first.
    pub versions: Vec<Listed>,
}

#[derive(Serialize, Deserialize)]
pub struct Listed {
    pub version: Version,
    bundle: String,
    pub channels: Vec<String>,
    pub deprecated: bool,
    /// `None` if the catalog does not tell.
    pub installable: Option<bool>,
    /// What prevents the install, or what it needs.
    pub notes: Vec<String>,
}

/// The packages that match `query`, which all do if it is empty, and those that are malformed.
pub fn survey(catalog: &Catalog, query: &str) -> io::Result<Vec<Surveyed>> {
    let lines = Lines::of(catalog)?;
    let mut surveyed = Vec::new();
    for name in catalog.packages() {
        let content = match catalog.load(name) {
            Ok(package) => {
                let about = lines.about(&package)?;
                if relevance::judge(query, name, &about).is_none() {
                    continue;
                }
                Ok((about, offering(&package, &lines.embedded(&package)?)))
            }
            // This says nothing of the package, and must not be remembered as if it did.
            Err(catalog::Error::Cache(error)) => return Err(error),
            Err(error) => Err(text::causes(&error)),
        };
        surveyed.push(Surveyed { name: name.to_owned(), content });
    }
    Ok(surveyed)
}

/// Where each package's and each bundle's line is. Asking the catalog for one would search all of its index each time.
struct Lines<'a> {
    catalog: &'a Catalog,
    /// By package and bundle. A package's own line has "" for its bundle.
    places: HashMap<(String, String), Range<u64>>,
}

impl<'a> Lines<'a> {
    fn of(catalog: &'a Catalog) -> io::Result<Self> {
        let mut places = HashMap::new();
        let mut scanner = Scanner::default();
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
        // It is only a description, which decides nothing.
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

fn offering(package: &Package, embedded: &HashMap<String, Summary>) -> Offering {
    let mut channels: HashMap<&str, Vec<String>> = HashMap::new();
    for (name, channel) in &package.channels {
        channel.entries.iter().for_each(|entry| channels.entry(&entry.name).or_default().push(name.clone()));
    }
    let listed = |bundle: &Arc<Bundle>| -> Listed {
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
    Offering {
        default_channel: package.default_channel.clone(),
        channels: package.channels.keys().cloned().collect(),
        deprecated: package.deprecation.is_some(),
        versions: package.bundles.iter().rev().map(listed).collect(),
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
