//! What the resolver is asked, and the catalogs that it may choose from.

use std::collections::HashSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::decide::base::version::{self, Range, Version};
use crate::decide::fbc::{Bundle, Package};

/// A selected catalog that has the package.
#[derive(Clone, Debug)]
pub struct Source {
    pub catalog: String,
    pub priority: i32,
    pub package: Arc<Package>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Installed {
    pub name: String,
    pub version: Version,
    /// Where it came from, which settles a tie between catalogs.
    pub catalog: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Approval {
    #[default]
    Automatic,
    /// The highest version approved, if any is.
    Manual(Option<Version>),
}

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub package: String,
    pub range: Option<Range>,
    /// Empty selects all, but an upgrade then aims for the default channel.
    pub channels: Vec<String>,
    /// Asks where other channels would lead.
    pub ignores_default_channel: bool,
    pub self_certified: bool,
    /// The one version to which it may go down with no edge.
    pub allowed_downgrade: Option<Version>,
    pub approval: Approval,
    pub installed: Option<Installed>,
    /// What the spec said when the installed bundle was chosen. Only an edit since then can lead down from it.
    /// If this is not known, whatever rules the bundle out counts as the user's edit.
    pub chosen_under: Option<Choice>,
    /// The cluster's version, if it is known. Bundles that need a newer one are left out.
    pub kubernetes: Option<Version>,
    /// The names of bundles that cannot be installed. A path goes round them if it then ends in the same place.
    pub unfit: Vec<String>,
}

/// The range and the channels of a spec. It is stored in records.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Choice {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub channels: Vec<String>,
}

impl Request {
    /// The same request with every channel open, and none preferred.
    pub(super) fn in_any_channel(&self) -> Self {
        Self { channels: Vec::new(), ignores_default_channel: true, ..self.clone() }
    }

    /// The bundles that an upgrade aims for before all others: with no channel selected, those of the default channel.
    pub(super) fn preferred<'a>(&self, package: &'a Package) -> HashSet<&'a str> {
        if !self.channels.is_empty() || self.ignores_default_channel {
            return HashSet::new();
        }
        let default = package.default_channel.iter().filter_map(|name| package.channels.get(name));
        default.flat_map(|channel| &channel.entries).map(|entry| entry.name.as_str()).collect()
    }

    /// Whether the range holds `version`.
    pub fn allows(&self, version: &Version) -> bool {
        self.range.as_ref().is_none_or(|range| range.matches(version))
    }

    /// Whether a `!=` in the range names `version`, so that no path may even pass through it.
    pub fn avoids(&self, version: &Version) -> bool {
        self.range.as_ref().is_some_and(|range| range.excludes(version))
    }

    pub fn approves(&self, version: &Version) -> bool {
        match &self.approval {
            Approval::Automatic => true,
            Approval::Manual(most) => most.as_ref().is_some_and(|most| version::compare(version, most).is_le()),
        }
    }

    /// Whether the cluster is new enough for the bundle.
    pub fn fits(&self, bundle: &Bundle) -> bool {
        self.kubernetes.as_ref().zip(bundle.min_kubernetes.as_ref()).is_none_or(|(has, needs)| has >= needs)
    }

    /// Whether the user has edited the range so that it does not hold the installed bundle.
    pub fn has_left_range(&self) -> bool {
        let range = self.range.as_ref().map(Range::to_string);
        let edited = self.chosen_under.as_ref().is_none_or(|before| before.version != range);
        edited && self.installed.as_ref().is_some_and(|installed| !self.allows(&installed.version))
    }

    /// Whether the channels that were selected before list the installed bundle, and those selected now do not.
    /// A publisher who moves the bundle to another channel does not make this true.
    pub fn has_left_channel(&self, sources: &[Source]) -> bool {
        let Some(installed) = &self.installed else { return false };
        let homes: Vec<&str> = sources.iter().flat_map(|source| source.package.channels_of(&installed.name)).collect();
        let is_in = |selected: &[String]| {
            homes.iter().any(|home| selected.is_empty() || selected.iter().any(|name| name == home))
        };
        let before: &[String] = self.chosen_under.as_ref().map_or(&[], |choice| &choice.channels);
        is_in(before) && !is_in(&self.channels)
    }
}
