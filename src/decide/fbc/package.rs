//! A package with its channels and bundles.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Ceiling, Summary};
use crate::decide::base::version::{self, SkipRange, Version};

/// An API that a bundle provides or requires.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Gvk {
    #[serde(default)]
    pub group: String,
    pub version: String,
    pub kind: String,
}

impl fmt::Display for Gvk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slash = if self.group.is_empty() { "" } else { "/" };
        write!(f, "{}{slash}{} {}", self.group, self.version, self.kind)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Property {
    #[serde(rename = "type")]
    pub kind: String,
    pub value: serde_json::Value,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bundle {
    pub name: String,
    pub version: Version,
    pub image: String,
    pub related_images: Vec<String>,
    pub deprecation: Option<String>,
    /// Its `olm.package.required`, `olm.gvk.required` and `olm.constraint` properties.
    pub requires: Vec<Property>,
    /// Its `olm.gvk` properties. A package's bundles share them.
    pub provides: Box<[Arc<Gvk>]>,
    /// Known only if the catalog has `olm.csv.metadata`.
    pub summary: Option<Summary>,
    /// Its `minKubeVersion`, if the catalog tells it.
    pub min_kubernetes: Option<Version>,
    pub ceiling: Ceiling,
}

impl Bundle {
    /// A bundle of which no catalog says anything.
    pub fn unlisted(name: &str, version: Version, image: &str) -> Self {
        Self {
            name: name.to_owned(),
            version,
            image: image.to_owned(),
            related_images: Vec::new(),
            deprecation: None,
            requires: Vec::new(),
            provides: Box::default(),
            summary: None,
            min_kubernetes: None,
            ceiling: Ceiling::default(),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Channel {
    pub entries: Vec<Entry>,
    pub deprecation: Option<String>,
}

/// A bundle's place in a channel, with the edges that lead to it.
#[derive(Clone, Debug)]
pub struct Entry {
    pub name: String,
    pub replaces: Option<String>,
    pub skips: Vec<String>,
    /// One that does not parse is no edge.
    pub skip_range: Option<Result<SkipRange, version::Error>>,
}

#[derive(Clone, Debug, Default)]
pub struct Package {
    pub name: String,
    pub default_channel: Option<String>,
    pub channels: BTreeMap<String, Channel>,
    /// In rising order. Of those with one version, the catalog's first comes last, because it is preferred.
    pub bundles: Vec<Arc<Bundle>>,
    pub deprecation: Option<String>,
    /// Bundles that were left out, by name, each with its fault.
    pub unusable: BTreeMap<String, String>,
    /// Bundles and channels defined more than once. The last definition counts.
    pub duplicates: Vec<String>,
    pub(super) positions: HashMap<String, usize>,
    /// By name, which may be that of a bundle that has left the catalog.
    pub(super) bundle_deprecations: HashMap<String, String>,
}

impl Package {
    pub fn bundle(&self, name: &str) -> Option<&Arc<Bundle>> {
        self.bundles.get(*self.positions.get(name)?)
    }

    /// The preferred bundle with this version and release.
    pub fn bundle_at(&self, version: &Version) -> Option<&Arc<Bundle>> {
        let past = self.bundles.partition_point(|bundle| version::compare(&bundle.version, version).is_le());
        self.bundles.get(past.checked_sub(1)?).filter(|bundle| version::compare(&bundle.version, version).is_eq())
    }

    pub(crate) fn bundle_deprecation(&self, name: &str) -> Option<&String> {
        self.bundle_deprecations.get(name)
    }

    /// The channels named in `names`, or all if it is empty.
    pub(crate) fn selected<'a>(&'a self, names: &[String]) -> impl Iterator<Item = (&'a String, &'a Channel)> {
        self.channels.iter().filter(move |(name, _)| names.is_empty() || names.contains(name))
    }

    /// The channels that list `bundle`, the default one first.
    pub(crate) fn channels_of(&self, bundle: &str) -> Vec<&str> {
        let mut names: Vec<&str> = self
            .channels
            .iter()
            .filter(|(_, channel)| channel.entries.iter().any(|entry| entry.name == bundle))
            .map(|(name, _)| name.as_str())
            .collect();
        names.sort_by_key(|name| Some(*name) != self.default_channel.as_deref());
        names
    }
}
