//! A catalog that `ratline publish` keeps: adding a bundle to it, and joining two that were published at once.
//!
//! It only grows, and each channel keeps one head that every entry leads to.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::audit::{self, Severity};
use super::mirror;
use crate::decide::base::limits::Limits;
use crate::decide::base::reference::Reference;
use crate::decide::base::version::{self, SkipRange, Version};
use crate::decide::base::{document, object, text};
use crate::decide::bundle::{Bundle, CSV, Files};
use crate::decide::fbc::PackageBuilder;

/// A bundle, and its place in a channel.
pub struct Addition {
    pub package: String,
    pub version: Version,
    /// Its `olm.bundle`.
    pub document: Value,
    pub channel: String,
    /// Versions, or the names of bundles.
    pub replaces: Option<String>,
    pub skips: Vec<String>,
    pub skip_range: Option<SkipRange>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Entry {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replaces: Option<String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub skips: BTreeSet<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skip_range: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Catalog(BTreeMap<String, Package>);

#[derive(Clone, Debug, Default, PartialEq)]
struct Package {
    /// Its `olm.package`.
    heading: Value,
    /// Each channel's entries, by name.
    channels: BTreeMap<String, BTreeMap<String, Entry>>,
    bundles: BTreeMap<String, Value>,
}

pub fn bundle_name(package: &str, version: &Version) -> String {
    format!("{package}.v{version}")
}

/// The `olm.bundle` of a bundle that is at `image`, and that renders to `objects`.
pub fn document(
    bundle: &Bundle,
    files: &Files,
    objects: &[Value],
    version: &Version,
    image: &Reference,
    limits: &Limits,
) -> Value {
    let package = bundle.package();
    let mut properties = vec![json!({"type": "olm.package", "value": {"packageName": package, "version": version}})];
    let provided = bundle.served_apis().into_iter().map(|api| json!({"type": "olm.gvk", "value": api}));
    let declared = bundle.properties().filter(|(_, it)| it.kind != "olm.package");
    let described = match bundle.is_plain() {
        true => Some(json!({"displayName": package, "installModes": [{"type": "AllNamespaces", "supported": true}]})),
        false => csv_metadata(files, limits),
    };
    let described = described.map(|value| json!({"type": "olm.csv.metadata", "value": value}));
    for property in provided.chain(declared.map(|(_, it)| json!({"type": it.kind, "value": it.value}))).chain(described)
    {
        if !properties.contains(&property) {
            properties.push(property);
        }
    }
    let mut images = BTreeSet::from_iter(bundle.related_images().iter().cloned());
    objects.iter().for_each(|object| mirror::named_in(object, &mut images));
    let images = Vec::from_iter(images.iter().map(|image| json!({"name": "", "image": image})));
    json!({
        "schema": "olm.bundle", "package": package, "name": bundle_name(package, version), "image": image,
        "properties": properties, "relatedImages": images,
    })
}

/// What searching and resolving read of a ClusterServiceVersion, without a pull.
fn csv_metadata(files: &Files, limits: &Limits) -> Option<Value> {
    // The bundle has been parsed, so each of these files can be.
    let manifests = files.iter().filter(|(name, _)| name.starts_with("manifests/"));
    let objects = manifests.flat_map(|(_, bytes)| document::parse(bytes, limits).unwrap_or_default());
    let csv = objects.flat_map(document::unlist).rfind(|object| object["kind"] == CSV)?;
    let mut value = json!({});
    for field in ["displayName", "description", "keywords", "installModes", "minKubeVersion"] {
        if !csv["spec"][field].is_null() {
            value[field] = csv["spec"][field].clone();
        }
    }
    let annotations = csv["metadata"]["annotations"].as_object().into_iter().flatten();
    value["annotations"] =
        annotations.filter(|(_, text)| text.is_string()).map(|(name, text)| (name, text.clone())).collect();
    Some(value)
}

impl Catalog {
    /// `lines` has one JSON document on each line.
    pub fn parse(lines: &str) -> Result<Self, String> {
        let mut catalog = Self::default();
        for line in lines.lines() {
            let document: Value = serde_json::from_str(line).map_err(|error| error.to_string())?;
            let [schema, package, name] =
                ["/schema", "/package", "/name"].map(|at| object::text(&document, at).to_owned());
            let package = catalog.0.entry(if schema == "olm.package" { name.clone() } else { package }).or_default();
            match schema.as_str() {
                "olm.package" => package.heading = document,
                "olm.bundle" => drop(package.bundles.insert(name, document)),
                "olm.channel" => {
                    let entries: Vec<Entry> =
                        Deserialize::deserialize(&document["entries"]).map_err(|error| error.to_string())?;
                    package
                        .channels
                        .insert(name, entries.into_iter().map(|entry| (entry.name.clone(), entry)).collect());
                }
                _ => return Err(format!("it has a document of the schema {schema:?}, which `publish` never writes")),
            }
        }
        Ok(catalog)
    }

    pub fn lines(&self) -> String {
        self.0
            .iter()
            .flat_map(|(name, package)| package.documents(name))
            .map(|document| format!("{document}\n"))
            .collect()
    }

    /// With all that `other` has beside. Where the two differ, this one counts.
    pub fn join(mut self, other: Self) -> Self {
        for (name, theirs) in other.0 {
            let ours = self.0.entry(name).or_insert_with(|| theirs.clone());
            for (name, bundle) in theirs.bundles {
                ours.bundles.entry(name).or_insert(bundle);
            }
            for (channel, entries) in theirs.channels {
                for (name, entry) in entries {
                    let own =
                        ours.channels.entry(channel.clone()).or_default().entry(name).or_insert_with(|| entry.clone());
                    own.skips.extend(entry.skips);
                }
                ours.connect(&channel, |_| true);
            }
        }
        self
    }

    /// Returns the bundle's entry. Adding the same again changes nothing.
    pub fn add(&mut self, addition: &Addition) -> Result<Entry, String> {
        let Addition { package: package_name, version, document, channel, replaces, skips, skip_range } = addition;
        let name = bundle_name(package_name, version);
        let mut package = self.0.get(package_name).cloned().unwrap_or_else(|| Package {
            heading: json!({"schema": "olm.package", "name": package_name, "defaultChannel": channel}),
            ..Package::default()
        });
        let twin = package
            .bundles
            .iter()
            .find(|(other, _)| package.version(other).is_some_and(|it| version::compare(&it, version).is_eq()));
        if let Some((_, twin)) = twin.filter(|(_, twin)| twin["image"] != document["image"]) {
            let image = object::text(twin, "/image");
            return Err(format!(
                "{package_name} {version} exists with other content, as {image}; publish this under a new version"
            ));
        }
        package.bundles.insert(name.clone(), document.clone());

        let named = |text: &String| {
            text.trim_start_matches('v').parse().map_or(text.clone(), |it| bundle_name(package_name, &it))
        };
        let lower = package
            .rising(channel)
            .into_iter()
            .take_while(|(other, _)| version::compare(other, version).is_lt())
            .last();
        let entries = package.channels.entry(channel.clone()).or_default();
        let entry = entries.entry(name.clone()).or_insert(Entry {
            name: name.clone(),
            replaces: lower.map(|(_, name)| name),
            ..Entry::default()
        });
        entry.replaces = replaces.as_ref().map(named).or(entry.replaces.take());
        entry.skips.extend(skips.iter().map(named));
        entry.skip_range = skip_range.as_ref().map(SkipRange::to_string).or(entry.skip_range.take());
        if let Some(missing) = replaces.as_ref().map(named).filter(|replaced| !package.bundles.contains_key(replaced)) {
            return Err(format!(
                "--replaces names {missing}, which is not in the catalog; publish that first, or use --skips"
            ));
        }
        package.connect(channel, |lower| {
            lower == version || skip_range.as_ref().is_some_and(|range| range.matches(lower))
        });
        package.audit(package_name)?;
        let entry = package.channels.get(channel).and_then(|entries| entries.get(&name)).cloned().unwrap_or_default();
        self.0.insert(package_name.clone(), package);
        Ok(entry)
    }
}

impl Package {
    fn version(&self, bundle: &str) -> Option<Version> {
        let mut properties = object::items(self.bundles.get(bundle)?, "/properties").iter();
        properties.find(|property| property["type"] == "olm.package")?["value"]["version"].as_str()?.parse().ok()
    }

    /// The version and name of each of a channel's entries, the lowest first.
    fn rising(&self, channel: &str) -> Vec<(Version, String)> {
        let names = self.channels.get(channel).into_iter().flat_map(BTreeMap::keys);
        let mut rising = Vec::from_iter(names.filter_map(|name| Some((self.version(name)?, name.clone()))));
        rising.sort_by(|(a, _), (b, _)| version::compare(a, b));
        rising
    }

    /// An entry that nothing leads on from would be a second head. If it `may_be_skipped`, the next higher one skips it.
    fn connect(&mut self, channel: &str, may_be_skipped: impl Fn(&Version) -> bool) {
        let rising = self.rising(channel);
        let Some(entries) = self.channels.get_mut(channel) else { return };
        let named: BTreeSet<String> =
            entries.values().flat_map(|it| it.skips.iter().chain(&it.replaces)).cloned().collect();
        for ((version, lower), (_, higher)) in rising.iter().zip(rising.iter().skip(1)) {
            if !named.contains(lower) && may_be_skipped(version) {
                entries.entry(higher.clone()).and_modify(|entry| entry.skips.extend([lower.clone()]));
            }
        }
    }

    fn documents(&self, name: &str) -> Vec<Value> {
        let channel = |(channel, entries): (&String, &BTreeMap<String, Entry>)| {
            let entries = Vec::from_iter(self.rising(channel).into_iter().filter_map(|(_, name)| entries.get(&name)));
            json!({"schema": "olm.channel", "package": name, "name": channel, "entries": entries})
        };
        [self.heading.clone()]
            .into_iter()
            .chain(self.channels.iter().map(channel))
            .chain(self.bundles.values().cloned())
            .collect()
    }

    /// Fails on what `ratline check` would fail on.
    fn audit(&self, name: &str) -> Result<(), String> {
        let mut builder = PackageBuilder::new(name);
        for document in self.documents(name) {
            builder.add(document.to_string().as_bytes()).map_err(|error| error.to_string())?;
        }
        let findings = audit::audit(&builder.finish().map_err(|error| error.to_string())?);
        let is_grave = |it: &&audit::Finding| it.severity == Severity::Error || it.fault == audit::Fault::DownwardEdge;
        match text::list(findings.iter().filter(is_grave).map(|finding| &finding.message), "; ", 5).as_str() {
            "" => Ok(()),
            faults => Err(format!(
                "the catalog would be faulty: {faults}. Correct the manifests, --replaces, --skips or --skip-range"
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn addition(version: &str, content: char) -> Addition {
        let properties = json!([{"type": "olm.package", "value": {"packageName": "db", "version": version}}]);
        let image = format!("example.com/db@sha256:{}", String::from(content).repeat(64));
        let document = json!({"schema": "olm.bundle", "package": "db", "name": format!("db.v{version}"), "image": image, "properties": properties});
        let (package, channel) = ("db".into(), "stable".into());
        Addition {
            package,
            version: version.parse().unwrap(),
            document,
            channel,
            replaces: None,
            skips: vec![],
            skip_range: None,
        }
    }

    fn heads(catalog: &Catalog) -> Vec<&String> {
        let entries = &catalog.0["db"].channels["stable"];
        let is_named =
            |name: &String| entries.values().any(|it| it.skips.contains(name) || it.replaces.as_ref() == Some(name));
        entries.keys().filter(|name| !is_named(name)).collect()
    }

    #[test]
    fn in_any_order_and_after_any_race_a_channel_has_every_entry_and_one_head() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut minors = Vec::from_iter(0..7);
            rng.shuffle(&mut minors);
            let mut catalog = Catalog::default();
            for at_once in minors.chunks(rng.usize(1..4)) {
                let published = at_once.iter().map(|minor| {
                    let mut own = Catalog::parse(&catalog.lines()).unwrap();
                    own.add(&addition(&format!("1.{minor}.0"), 'a')).unwrap();
                    own
                });
                catalog = published.reduce(Catalog::join).unwrap();
            }
            assert_eq!(heads(&catalog), ["db.v1.6.0"], "seed {seed}");
            assert_eq!((catalog.0["db"].rising("stable").len(), catalog.0["db"].audit("db")), (7, Ok(())));
            let before = catalog.lines();
            catalog.add(&addition("1.3.0", 'a')).unwrap();
            assert_eq!(catalog.lines(), before);
        }
    }

    #[test]
    fn what_would_change_a_version_or_strand_one_is_refused_and_changes_nothing() {
        let mut catalog = Catalog::default();
        assert_eq!(catalog.add(&addition("1.0.0", 'a')).unwrap().replaces, None);
        assert_eq!(catalog.add(&addition("1.1.0", 'a')).unwrap().replaces.unwrap(), "db.v1.0.0");
        let replacing = |old: &str| Addition { replaces: Some(old.into()), ..addition("1.2.0", 'a') };
        let before = catalog.clone();
        for (addition, cause) in [
            (addition("1.1.0", 'b'), "exists with other content"),
            (replacing("1.0.0"), "no way to the head"),
            (replacing("0.9.0"), "not in the catalog"),
        ] {
            assert!(catalog.add(&addition).unwrap_err().contains(cause) && catalog == before, "{cause}");
        }
        catalog.add(&Addition { skip_range: "<1.2.0".parse().ok(), ..replacing("db.v1.0.0") }).unwrap();
        assert_eq!(heads(&catalog), ["db.v1.2.0"]);
    }
}
