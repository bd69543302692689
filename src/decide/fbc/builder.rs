//! Reads a package's documents, in any order, one at a time.
//!
//! A broken bundle costs only itself: it is left out and named. A broken channel or deprecation list fails the
//! package, since going on without it could pick a version that its authors withdrew.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::nullable::nullable;
use super::{Bundle, Ceiling, Channel, Entry, Gvk, MAX_KUBERNETES, MAX_OPENSHIFT, Package, Property, Summary};
use crate::decide::base::version::{self, Version};

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("package {package:?} has a malformed {document}: {cause}")]
    Malformed { package: String, document: String, cause: String },
    #[error("package {package:?} has no usable bundle: {bundle:?} {fault}")]
    NoUsableBundle { package: String, bundle: String, fault: String },
}

pub struct PackageBuilder {
    package: Package,
    /// Each with its place in the catalog.
    bundles: HashMap<String, (usize, Result<Bundle, String>)>,
    deprecations: Vec<Deprecation>,
    documents: usize,
    /// Each provided API once, for the bundles to share.
    apis: HashSet<Arc<Gvk>>,
}

impl PackageBuilder {
    pub fn new(name: impl Into<String>) -> Self {
        let package: Package = Package { name: name.into(), ..Package::default() };
        Self { package, bundles: HashMap::new(), deprecations: Vec::new(), documents: 0, apis: HashSet::new() }
    }

    /// Takes one JSON document of this package. Unknown schemas are ignored.
    pub fn add(&mut self, document: &[u8]) -> Result<(), Error> {
        let Head { schema, name } = self.read(document, "document", "")?;
        self.documents += 1;
        let repeated: bool = match schema.as_str() {
            "olm.package" => {
                let package: PackageDocument = self.read(document, &schema, &name)?;
                self.package.default_channel = non_empty(package.default_channel);
                false
            }
            "olm.channel" => {
                let listed: Entries<EntryDocument> = self.read(document, &schema, &name)?;
                let entries: Vec<Entry> = listed.entries.into_iter().map(Entry::from).collect();
                self.package.channels.insert(name.clone(), Channel { entries, deprecation: None }).is_some()
            }
            "olm.bundle" => {
                let bundle = read_bundle(&name, document, &mut self.apis);
                self.bundles.insert(name.clone(), (self.documents, bundle)).is_some()
            }
            "olm.deprecations" => {
                let listed: Entries<Deprecation> = self.read(document, &schema, &name)?;
                self.deprecations.extend(listed.entries);
                false
            }
            _ => false,
        };
        if repeated {
            self.package.duplicates.push(format!("{schema} {name}"));
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Package, Error> {
        let mut package = self.package;
        for Deprecation { reference, message } in self.deprecations {
            let text = match (reference.schema.as_str(), package.channels.get_mut(&reference.name)) {
                ("olm.package", _) => package.deprecation.get_or_insert_default(),
                ("olm.channel", Some(channel)) => channel.deprecation.get_or_insert_default(),
                ("olm.bundle", _) => package.bundle_deprecations.entry(reference.name).or_default(),
                _ => continue,
            };
            if !text.is_empty() {
                text.push('\n');
            }
            text.push_str(&message);
        }

        let mut usable: Vec<(usize, Arc<Bundle>)> = Vec::with_capacity(self.bundles.len());
        for (name, (place, bundle)) in self.bundles {
            match bundle {
                Ok(bundle) => {
                    let deprecation = package.bundle_deprecation(&name).cloned();
                    usable.push((place, Arc::new(Bundle { deprecation, ..bundle })));
                }
                Err(fault) => _ = package.unusable.insert(name, fault),
            }
        }
        if usable.is_empty()
            && let Some((bundle, fault)) = package.unusable.pop_first()
        {
            return Err(Error::NoUsableBundle { package: package.name, bundle, fault });
        }
        usable.sort_unstable_by(|a, b| version::compare(&a.1.version, &b.1.version).then(b.0.cmp(&a.0)));
        package.bundles = usable.into_iter().map(|(_, bundle)| bundle).collect();
        package.positions = package.bundles.iter().map(|bundle| bundle.name.clone()).zip(0..).collect();
        Ok(package)
    }

    fn read<'a, T: Deserialize<'a>>(&self, document: &'a [u8], schema: &str, name: &str) -> Result<T, Error> {
        parse(document).map_err(|cause| Error::Malformed {
            package: self.package.name.clone(),
            document: if name.is_empty() { schema.to_owned() } else { format!("{schema} {name:?}") },
            cause,
        })
    }
}

fn parse<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T, String> {
    // Tracking the path slows reading down, so it is done only to explain a failure.
    serde_json::from_slice(json).or_else(|_| {
        serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_slice(json))
            .map_err(|error| error.to_string())
    })
}

fn read_bundle(name: &str, document: &[u8], apis: &mut HashSet<Arc<Gvk>>) -> Result<Bundle, String> {
    let read: BundleDocument = parse(document).map_err(|cause| format!("is malformed: {cause}"))?;
    let mut version: Option<Version> = None;
    let mut requires: Vec<Property> = Vec::new();
    let mut provides = Vec::new();
    let mut summary: Option<Summary> = None;
    let mut min_kubernetes: Option<Version> = None;
    let mut max_kubernetes = Value::Null;
    let mut max_openshift = Value::Null;
    for RawProperty { kind, value } in read.properties {
        let value = value.map_or("null", RawValue::get).as_bytes();
        let malformed = |cause: String| -> String { format!("has a malformed {kind} property: {cause}") };
        match kind.as_str() {
            "olm.package" if version.is_none() => {
                version = Some(parse::<PackageProperty>(value).map_err(malformed)?.version()?);
            }
            "olm.package.required" | "olm.gvk.required" | "olm.constraint" => {
                requires.push(Property { value: parse(value).map_err(malformed)?, kind });
            }
            // These are not needed to install the bundle, so a fault in them must not cost it.
            "olm.gvk" => provides.extend(serde_json::from_slice(value).ok().map(|api| shared(api, apis))),
            "olm.csv.metadata" => {
                summary = Summary::from_metadata(value);
                min_kubernetes = min_kube_version::<CsvSpec>(value).and_then(CsvSpec::version);
                if memchr::memmem::find(value, MAX_KUBERNETES.as_bytes()).is_some() {
                    max_kubernetes = parse::<Value>(value).unwrap_or_default()["annotations"][MAX_KUBERNETES].clone();
                }
            }
            // As text, since the number 4.10 is not 4.1.
            MAX_OPENSHIFT => max_openshift = String::from_utf8_lossy(value).trim_matches('"').into(),
            "olm.bundle.object" if min_kubernetes.is_none() => min_kubernetes = embedded_min_kube_version(value),
            _ => {}
        }
    }
    Ok(Bundle {
        name: name.to_owned(),
        version: version.ok_or("has no olm.package property, and so no version")?,
        image: read.image,
        related_images: read.related_images.into_iter().filter_map(|related| non_empty(related.image)).collect(),
        deprecation: None,
        requires,
        provides: provides.into(),
        summary,
        min_kubernetes,
        ceiling: Ceiling::of(&max_kubernetes, &max_openshift),
    })
}

/// Most manifests have no `minKubeVersion`, and a search for the word is much quicker than parsing them.
fn min_kube_version<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Option<T> {
    memchr::memmem::find(json, b"minKubeVersion").and_then(|_| serde_json::from_slice(json).ok())
}

fn embedded_min_kube_version(property: &[u8]) -> Option<Version> {
    let manifest = STANDARD.decode(&*serde_json::from_slice::<Embedded>(property).ok()?.data).ok()?;
    min_kube_version::<Csv>(&manifest)?.spec.version()
}

fn shared(api: Gvk, known: &mut HashSet<Arc<Gvk>>) -> Arc<Gvk> {
    let api = known.get(&api).cloned().unwrap_or_else(|| Arc::new(api));
    known.insert(api.clone());
    api
}

fn non_empty(text: Option<String>) -> Option<String> {
    text.filter(|text| !text.is_empty())
}

// Go also reads a key in any case. The aliases are the spellings that people slip into.
#[derive(Deserialize)]
struct Head {
    #[serde(default, deserialize_with = "nullable", alias = "Schema")]
    schema: String,
    #[serde(default, deserialize_with = "nullable", alias = "Name")]
    name: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PackageDocument {
    #[serde(alias = "defaultchannel", alias = "DefaultChannel")]
    default_channel: Option<String>,
}

#[derive(Deserialize)]
#[serde(bound = "T: Deserialize<'de>")]
struct Entries<T> {
    #[serde(default, deserialize_with = "nullable", alias = "Entries")]
    entries: Vec<T>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct EntryDocument {
    #[serde(default, deserialize_with = "nullable", alias = "Name")]
    name: String,
    #[serde(alias = "Replaces")]
    replaces: Option<String>,
    #[serde(default, deserialize_with = "nullable", alias = "Skips")]
    skips: Vec<Option<String>>,
    #[serde(alias = "skiprange", alias = "SkipRange")]
    skip_range: Option<String>,
}

impl From<EntryDocument> for Entry {
    fn from(entry: EntryDocument) -> Self {
        Self {
            name: entry.name,
            replaces: non_empty(entry.replaces),
            skips: entry.skips.into_iter().filter_map(non_empty).collect(),
            skip_range: non_empty(entry.skip_range).map(|text| text.parse()),
        }
    }
}

#[derive(Deserialize)]
struct Deprecation {
    reference: Head,
    #[serde(default, deserialize_with = "nullable")]
    message: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct BundleDocument<'a> {
    #[serde(default, deserialize_with = "nullable")]
    image: String,
    #[serde(borrow, default, deserialize_with = "nullable")]
    properties: Vec<RawProperty<'a>>,
    #[serde(default, deserialize_with = "nullable", alias = "relatedimages", alias = "RelatedImages")]
    related_images: Vec<RelatedImage>,
}

#[derive(Deserialize)]
struct RawProperty<'a> {
    #[serde(rename = "type", default, deserialize_with = "nullable")]
    kind: String,
    #[serde(borrow)]
    value: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct RelatedImage {
    image: Option<String>,
}

#[derive(Deserialize)]
struct PackageProperty {
    version: String,
    /// Numbers a rebuild of the version.
    #[serde(default, deserialize_with = "nullable")]
    release: String,
}

impl PackageProperty {
    /// The version, with the release as its build metadata.
    fn version(self) -> Result<Version, String> {
        let Self { version: text, release } = self;
        let version = text.parse().map_err(|cause| format!("has version {text:?}, which is not semver: {cause}"))?;
        version::with_release(version, &release).ok_or_else(|| {
            format!("has release {release:?}, which is not a semver pre-release of at most 20 characters")
        })
    }
}

/// The value of an `olm.bundle.object` property.
#[derive(Deserialize)]
struct Embedded<'a> {
    #[serde(borrow)]
    data: Cow<'a, str>,
}

#[derive(Deserialize)]
struct Csv {
    spec: CsvSpec,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CsvSpec {
    min_kube_version: String,
}

impl CsvSpec {
    fn version(self) -> Option<Version> {
        version::of_kubernetes(&self.min_kube_version)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn build(documents: &[Value]) -> Result<Package, Error> {
        let mut builder = PackageBuilder::new("op");
        documents.iter().try_for_each(|document| builder.add(document.to_string().as_bytes()))?;
        builder.finish()
    }

    fn bundle(name: &str, version: Value, more: Value) -> Value {
        let properties = json!([{"type": "olm.package", "value": {"version": version}}, more]);
        json!({"schema": "olm.bundle", "name": name, "image": name, "relatedImages": null, "properties": properties})
    }

    #[test]
    fn order_case_nulls_and_unknown_schemas_do_not_matter() {
        let retire = |schema, name, message| json!({"reference": {"schema": schema, "name": name}, "message": message});
        let entries = [retire("olm.bundle", "a", "y"), retire("olm.channel", "c", "z")];
        let package = build(&[
            json!({"schema": "olm.deprecations", "entries": [retire("olm.bundle", "a", "x")]}),
            json!({"schema": "olm.channel", "name": "d", "entries": [{"name": "b", "skiprange": "<1.0.0"}]}),
            json!({"schema": "olm.deprecations", "entries": entries}),
            bundle("b", json!("1.0.0+10"), json!({"type": "olm.gvk.required", "value": {"kind": "K"}})),
            bundle("a", json!("1.0.0+9"), json!({"type": "olm.csv.metadata", "value": null})),
            json!({"schema": "olm.channel", "name": "c", "entries": [{"name": "a", "replaces": "", "skips": null}]}),
            json!({"schema": "mine", "entries": 3}),
        ])
        .unwrap();
        assert_eq!(package.bundles.iter().map(|bundle| &bundle.name).collect::<Vec<_>>(), ["a", "b"]);
        assert_eq!(package.bundles[0].deprecation.as_deref(), Some("x\ny"));
        assert_eq!(package.bundles[1].requires[0].value["kind"], "K");
        assert_eq!(package.channels["c"].deprecation.as_deref(), Some("z"));
        assert_eq!(package.channels["c"].entries[0].replaces, None);
        assert!(package.channels["d"].entries[0].skip_range.is_some());
    }

    #[test]
    fn rebuilds_are_ordered_by_their_release() {
        let rebuild = |release: &str| {
            let properties = json!([{"type": "olm.package", "value": {"version": "1.0.0", "release": release}}]);
            json!({"schema": "olm.bundle", "name": release, "image": "i", "properties": properties})
        };
        let package = build(&["2", "alpha", "10", "", "2.1", "01"].map(rebuild)).unwrap();
        let versions = Vec::from_iter(package.bundles.iter().map(|bundle| bundle.version.to_string()));
        assert_eq!(versions, ["1.0.0", "1.0.0+2", "1.0.0+2.1", "1.0.0+10", "1.0.0+alpha"]);
        assert!(package.unusable["01"].contains("has release \"01\""));
    }

    #[test]
    fn the_least_kubernetes_is_read_from_metadata_and_from_an_embedded_csv() {
        let spec = json!({"minKubeVersion": "v1.99.0-0"});
        let embedded = json!({"data": STANDARD.encode(json!({"spec": spec}).to_string())});
        for (kind, value) in [("olm.csv.metadata", spec), ("olm.bundle.object", embedded)] {
            let package = build(&[bundle("a", json!("1.0.0"), json!({"type": kind, "value": value}))]).unwrap();
            assert_eq!(package.bundles[0].min_kubernetes, Some(Version::new(1, 99, 0)), "{kind}");
        }
    }

    #[test]
    fn bundles_share_the_apis_that_they_provide_and_a_malformed_one_is_left_out() {
        let provider = |name, value| bundle(name, json!("1.0.0"), json!({"type": "olm.gvk", "value": value}));
        let api = json!({"group": "g", "version": "v1", "kind": "K"});
        let package = build(&[provider("a", api.clone()), provider("b", api), provider("c", json!(3))]).unwrap();
        let [a, b, c] = ["a", "b", "c"].map(|name| &package.bundle(name).unwrap().provides);
        assert!(Arc::ptr_eq(&a[0], &b[0]) && c.is_empty());
    }

    #[test]
    fn the_last_of_two_definitions_counts() {
        let package = build(&[bundle("a", json!("2.0.0"), json!({})), bundle("a", json!("1.0.0"), json!({}))]).unwrap();
        assert_eq!((package.bundles.len(), package.bundles[0].version.major), (1, 1));
        assert_eq!(package.duplicates, ["olm.bundle a"]);
    }

    #[test]
    fn a_broken_bundle_fails_the_package_only_if_it_is_the_last() {
        let broken = bundle("a", json!(1.1), json!({}));
        let package = build(&[broken.clone(), bundle("b", json!("1.0.0"), json!({}))]).unwrap();
        assert!(package.unusable["a"].contains("olm.package property: version: invalid type"), "{package:?}");
        assert!(matches!(build(&[broken]), Err(Error::NoUsableBundle { .. })));
    }

    #[test]
    fn a_broken_channel_is_named_with_the_field() {
        let error = build(&[json!({"schema": "olm.channel", "name": "c", "entries": [{"name": "a", "skips": "b"}]})]);
        let message = error.unwrap_err().to_string();
        assert!(
            message.starts_with("package \"op\" has a malformed olm.channel \"c\": entries[0].skips: "),
            "{message}"
        );
    }
}
