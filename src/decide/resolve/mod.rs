//! From a spec, the installed bundle and the catalogs to a path of hops, or to the reason why there is none.
//!
//! A path is exactly what resolving again after each hop would do, so none needs to be stored. Only its first hop can
//! go down, so every walk ends. Time is O(n log n) in entries, whatever their skipRanges, and nothing recurses.
//! `docs/resolving.md` states the rules.

mod advice;
pub mod audit;
mod graph;
mod outlook;
mod walk;

use std::fmt;
use std::sync::Arc;

use serde::Serialize;

use crate::fbc::{Bundle, Entry, Package};
use crate::version::{self, Range, Version};
pub use outlook::{Outlook, OutlookReason, outlook, version_to_approve};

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
    /// Empty selects all.
    pub channels: Vec<String>,
    pub self_certified: bool,
    pub approval: Approval,
    pub installed: Option<Installed>,
}

/// What allows a hop. Of several, the first in this order is named.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Edge {
    /// No edge is needed: a first install, or `SelfCertified`.
    Install,
    Replaces,
    Skips,
    SkipRange,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hop {
    pub bundle: Arc<Bundle>,
    pub edge: Edge,
    pub catalog: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Path {
    /// The catalog of the first hop, or the one that says to stay.
    pub catalog: String,
    /// Empty when there is nothing to do.
    pub hops: Vec<Hop>,
    /// The default channel, if a first install picked a bundle outside it.
    pub outside_default_channel: Option<String>,
    /// Where the path would go on to, if that were approved.
    pub awaiting_approval: Option<Arc<Bundle>>,
}

/// Why nothing resolves: OLM v1's words, which scripts match, and then the way out.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(String);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Deprecations {
    pub package: Option<String>,
    pub channel: Option<String>,
    pub bundle: Option<String>,
}

pub fn resolve(request: &Request, sources: &[Source]) -> Result<Path, Refusal> {
    walk::path(request, sources).map_err(|stuck| advice::refusal(request, sources, &stuck))
}

/// Whether an entry of the selected channels leads from `of` to the bundle named `successor`.
pub fn succeeds(request: &Request, sources: &[Source], successor: &str, of: &Installed) -> bool {
    sources.iter().any(|Source { package, .. }| {
        let alias = graph::stand_in(package, &of.name, &of.version);
        let names = |name: &String| -> bool { *name == of.name || alias.is_some_and(|alias| alias.name == *name) };
        let leads = |entry: &Entry| -> bool {
            entry.replaces.iter().chain(&entry.skips).any(names)
                || matches!(&entry.skip_range, Some(Ok(range)) if range.matches(&of.version))
        };
        let mut entries = package.selected(&request.channels).flat_map(|(_, channel)| &channel.entries);
        successor != of.name && entries.any(|entry| entry.name == successor && leads(entry))
    })
}

/// What the catalog that `path` chose says of the package, the selected channels and the installed bundle.
pub fn deprecations(request: &Request, sources: &[Source], path: &Path) -> Deprecations {
    let Some(Source { package, .. }) = sources.iter().find(|source| source.catalog == path.catalog) else {
        return Deprecations::default();
    };
    let channels: Vec<&str> =
        package.selected(&request.channels).filter_map(|(_, channel)| channel.deprecation.as_deref()).collect();
    Deprecations {
        package: package.deprecation.clone(),
        channel: (!channels.is_empty()).then(|| channels.join("\n")),
        bundle: request.installed.as_ref().and_then(|installed| package.bundle_deprecation(&installed.name)).cloned(),
    }
}

impl Request {
    fn allows(&self, version: &Version) -> bool {
        self.range.as_ref().is_none_or(|range| range.matches(version))
    }

    fn avoids(&self, version: &Version) -> bool {
        self.range.as_ref().is_some_and(|range| range.excludes(version))
    }

    fn approves(&self, version: &Version) -> bool {
        match &self.approval {
            Approval::Automatic => true,
            Approval::Manual(most) => most.as_ref().is_some_and(|most| version::compare(version, most).is_le()),
        }
    }
}

impl fmt::Display for Edge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[cfg(test)]
mod tests;
