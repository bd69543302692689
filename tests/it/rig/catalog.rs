//! A File-Based Catalog of [`Bundle`]s, from any number of packages.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Bundle, Files, Image, Registry};

/// A package's default channel is the first channel of its first bundle.
#[derive(Clone, Default)]
pub struct Catalog {
    pub bundles: Vec<Bundle>,
    /// Deprecation entries that every package gets.
    deprecations: Vec<Value>,
    other_files: Files,
}

impl<T: IntoIterator<Item = Bundle>> From<T> for Catalog {
    fn from(bundles: T) -> Self {
        Self { bundles: bundles.into_iter().collect(), ..Self::default() }
    }
}

impl Catalog {
    pub fn deprecate_package(mut self, message: &str) -> Self {
        self.deprecations.push(json!({"reference": {"schema": "olm.package"}, "message": message}));
        self
    }

    pub fn deprecate_channel(mut self, name: &str, message: &str) -> Self {
        self.deprecations.push(json!({"reference": {"schema": "olm.channel", "name": name}, "message": message}));
        self
    }

    /// One more file, as it is.
    pub fn file(mut self, path: &str, content: impl Into<Vec<u8>>) -> Self {
        self.other_files.insert(path.to_owned(), content.into());
        self
    }

    /// A `PACKAGE/catalog.json` for each package. Its images are named `PLACE/` and then [`Bundle::image_name`].
    pub fn files(&self, place: &str) -> Files {
        let mut packages: BTreeMap<&str, Vec<&Bundle>> = BTreeMap::new();
        for bundle in &self.bundles {
            packages.entry(&bundle.package).or_default().push(bundle);
        }
        let mut files = self.other_files.clone();
        for (package, bundles) in packages {
            let lines: String = self.documents(package, &bundles, place).iter().map(|it| format!("{it}\n")).collect();
            files.insert(format!("{package}/catalog.json"), lines.into_bytes());
        }
        files
    }

    /// Pushes the bundles under `prefix`, and returns the catalog's image, which names them at the registry `address`.
    pub fn push_bundles(&self, registry: &Registry, address: &str, prefix: &str) -> Image {
        for bundle in self.bundles.iter().filter(|bundle| bundle.image.is_none()) {
            registry.push(&format!("{prefix}/{}", bundle.image_name()), &Image::of(&bundle.files()));
        }
        Image::catalog(&self.files(&format!("{address}/{prefix}")))
    }

    fn documents(&self, package: &str, bundles: &[&Bundle], place: &str) -> Vec<Value> {
        let default_channel = bundles[0].channels.first();
        let mut documents = vec![json!({"schema": "olm.package", "name": package, "defaultChannel": default_channel})];
        let mut channels: BTreeMap<&str, Vec<&Value>> = BTreeMap::new();
        let mut deprecations = self.deprecations.clone();
        for bundle in bundles {
            let mut identity =
                json!({"type": "olm.package", "value": {"packageName": package, "version": bundle.version}});
            super::merge(&mut identity["value"], json!({"release": bundle.release}));
            documents.push(json!({
                "schema": "olm.bundle", "package": package, "name": bundle.name,
                "image": bundle.image.clone().unwrap_or_else(|| format!("{place}/{}", bundle.image_name())),
                "properties": std::iter::once(&identity).chain(&bundle.properties).collect::<Vec<_>>(),
            }));
            for channel in &bundle.channels {
                channels.entry(channel).or_default().push(&bundle.entry);
            }
            if let Some(message) = &bundle.deprecation {
                deprecations
                    .push(json!({"reference": {"schema": "olm.bundle", "name": bundle.name}, "message": message}));
            }
        }
        for (name, entries) in channels {
            documents.push(json!({"schema": "olm.channel", "package": package, "name": name, "entries": entries}));
        }
        if !deprecations.is_empty() {
            documents.push(json!({"schema": "olm.deprecations", "package": package, "entries": deprecations}));
        }
        documents
    }
}
