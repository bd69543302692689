//! From a spec, the installed bundle and the catalogs to a path of hops, or to the reason why there is none.
//!
//! A path is exactly what resolving again after each hop would do, so none needs to be stored. Only its first hop can
//! go down, so every walk ends. Time is O(n log n) in entries, whatever their skipRanges, and nothing recurses.
//! `docs/resolving.md` states the rules.

mod advice;
pub mod audit;
mod graph;
pub mod mirror;
mod outlook;
mod path;
pub mod publish;
mod request;
pub mod solve;
mod walk;

use crate::decide::check::Problem;
use crate::decide::fbc::Entry;
pub use outlook::{Outlook, OutlookReason, outlook, outlook_along};
pub use path::{Edge, Hop, Path};
pub use request::{Approval, Choice, Installed, Request, Source};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Deprecations {
    pub package: Option<String>,
    pub channel: Option<String>,
    pub bundle: Option<String>,
}

pub fn resolve(request: &Request, sources: &[Source]) -> Result<Path, Problem> {
    walk::path(request, sources).map_err(|stuck| advice::refusal(request, sources, &stuck))
}

/// The edge by which an entry of the selected channels leads from `from` to the bundle named `to`, if one does.
pub fn edge(request: &Request, sources: &[Source], from: &Installed, to: &str) -> Option<Edge> {
    if to == from.name {
        return None;
    }
    let edges = sources.iter().flat_map(|Source { package, .. }| {
        let alias = graph::stand_in(package, &from.name, &from.version);
        let is_from = move |name: &String| *name == from.name || alias.is_some_and(|alias| alias.name == *name);
        let edge = move |entry: &Entry| match &entry.skip_range {
            _ if entry.replaces.iter().any(is_from) => Some(Edge::Replaces),
            _ if entry.skips.iter().any(is_from) => Some(Edge::Skips),
            Some(Ok(range)) if range.matches(&from.version) => Some(Edge::SkipRange),
            _ => None,
        };
        let entries = package.selected(&request.channels).flat_map(|(_, channel)| &channel.entries);
        entries.filter(|entry| entry.name == to).filter_map(edge)
    });
    edges.min()
}

/// Whether an entry of the selected channels leads from `of` to the bundle named `successor`.
pub fn succeeds(request: &Request, sources: &[Source], successor: &str, of: &Installed) -> bool {
    edge(request, sources, of, successor).is_some()
}

/// What the catalog that the resolver chose says of the package, the selected channels and the installed bundle.
pub fn deprecations(request: &Request, sources: &[Source], catalog: &str) -> Deprecations {
    let Some(Source { package, .. }) = sources.iter().find(|source| source.catalog == catalog) else {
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

#[cfg(test)]
pub(crate) mod tests;
