//! Every bundle that could be picked, in order of preference, and the extensions that exist in the same form.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::sync::Arc;

use super::universe::{Present, Universe};
use crate::decide::base::version::{self, SkipRange, Version};
use crate::decide::check::requirements::{self, Need, Requirement};
use crate::decide::fbc::{Bundle, Gvk, Package};
use crate::decide::resolve::{Request, Source};

/// A place in [`Candidates`].
pub(super) type CandidateId = usize;

pub(super) struct CandidateBundle<'a> {
    pub package: &'a str,
    pub version: &'a Version,
    /// Its catalog and entry. An installed bundle may have none.
    pub listed: Option<(&'a Source, &'a Arc<Bundle>)>,
    /// The extension that has it already.
    pub extension: Option<&'a str>,
    /// The channels that list it, the default one first.
    pub channels: Vec<&'a str>,
    /// What it requires, or why ratline cannot install it.
    pub requirements: Result<Vec<Requirement>, String>,
    /// The groups and kinds of its APIs. A kind has one CRD, so two packages cannot both bring it.
    pub kinds: BTreeSet<(&'a str, &'a str)>,
}

pub(super) struct Candidates<'a> {
    all: Vec<CandidateBundle<'a>>,
    /// The candidates that stand for existing extensions.
    pub present: Vec<CandidateId>,
    by_package: HashMap<&'a str, Vec<CandidateId>>,
    by_api: HashMap<&'a Gvk, Vec<CandidateId>>,
}

impl<'a> CandidateBundle<'a> {
    fn listed(universe: &Universe, source: &'a Source, bundle: &'a Arc<Bundle>, channels: Vec<&'a str>) -> Self {
        let package = source.package.name.as_str();
        let requirements = match universe.read.get(&bundle.image) {
            _ if bundle.image.is_empty() => Err("has no image".to_owned()),
            _ if bundle.summary.as_ref().is_some_and(|summary| summary.owns_api_services) => {
                Err("owns APIServices, which ratline does not install".to_owned())
            }
            Some(read) => Ok(read.clone()),
            None => requirements::of_entry(package, bundle).map_err(|error| format!("has an {error}")),
        };
        let kinds = bundle.provides.iter().map(|api| (api.group.as_str(), api.kind.as_str())).collect();
        let version = &bundle.version;
        let listed = Some((source, bundle));
        Self { package, version, listed, extension: None, channels, requirements, kinds }
    }

    fn present(universe: &'a Universe, Present { extension, package, version }: &'a Present) -> Self {
        let mut sources = universe.sources.iter().filter(|source| source.package.name == *package);
        let candidate = match sources.find_map(|source| Some((source, source.package.bundle_at(version)?))) {
            Some((source, bundle)) => Self::listed(universe, source, bundle, Vec::new()),
            None => {
                let channels = Vec::new();
                let requirements = Ok(Vec::new());
                let kinds = BTreeSet::new();
                Self { package, version, listed: None, extension: None, channels, requirements, kinds }
            }
        };
        Self { extension: Some(extension), ..candidate }
    }

    /// Whether it is the package, or brings the API, that `need` names.
    pub fn meets(&self, need: &Need) -> bool {
        match need {
            Need::Api(api) => self.listed.is_some_and(|(_, bundle)| bundle.provides.iter().any(|it| **it == *api)),
            Need::Package { name, range } => {
                name == self.package && range.parse::<SkipRange>().is_ok_and(|range| range.matches(self.version))
            }
            _ => false,
        }
    }

    /// Whether it can only watch a namespace that the user has to name.
    pub fn needs_config(&self) -> bool {
        let summary = self.listed.and_then(|(_, bundle)| bundle.summary.as_ref());
        summary.is_some_and(|it| !it.install_modes.iter().any(|mode| mode == "AllNamespaces" || mode == "OwnNamespace"))
    }

    fn is_in_default_channel(&self) -> bool {
        let default = self.listed.and_then(|(source, _)| source.package.default_channel.as_deref());
        default.is_none_or(|default| self.channels.first() == Some(&default))
    }
}

impl fmt::Display for CandidateBundle<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.package, self.version)?;
        self.extension.map_or(Ok(()), |name| write!(f, " (extension {name})"))
    }
}

/// By bundle name, the channels that list it, the default one first.
fn channels(package: &Package) -> HashMap<&str, Vec<&str>> {
    let mut channels = Vec::from_iter(&package.channels);
    channels.sort_by_key(|(name, _)| Some(*name) != package.default_channel.as_ref());
    let mut listing: HashMap<&str, Vec<&str>> = HashMap::new();
    for (name, channel) in channels {
        channel.entries.iter().for_each(|entry| listing.entry(&entry.name).or_default().push(name));
    }
    listing
}

impl<'a> Candidates<'a> {
    pub fn new(universe: &'a Universe) -> Self {
        let mut all = Vec::new();
        for source in &universe.sources {
            let mut channels = channels(&source.package);
            all.extend(source.package.bundles.iter().rev().map(|bundle| {
                CandidateBundle::listed(
                    universe,
                    source,
                    bundle,
                    channels.remove(bundle.name.as_str()).unwrap_or_default(),
                )
            }));
        }
        // The sort is stable, so each package's highest version stays first.
        all.sort_by_key(|candidate| {
            let rank = |(source, bundle): (&Source, &Arc<Bundle>)| {
                (bundle.deprecation.is_some(), Reverse(source.priority), source.package.deprecation.is_some())
            };
            (candidate.listed.map(rank), !candidate.is_in_default_channel(), candidate.package)
        });
        let mut candidates = Self { all, present: Vec::new(), by_package: HashMap::new(), by_api: HashMap::new() };
        for (id, candidate) in candidates.all.iter().enumerate() {
            candidates.by_package.entry(candidate.package).or_default().push(id);
            for api in candidate.listed.into_iter().flat_map(|(_, bundle)| &bundle.provides) {
                candidates.by_api.entry(api).or_default().push(id);
            }
        }
        for present in &universe.present {
            candidates.present.push(candidates.all.len());
            candidates.all.push(CandidateBundle::present(universe, present));
        }
        candidates
    }

    pub fn get(&self, id: CandidateId) -> &CandidateBundle<'a> {
        &self.all[id]
    }

    pub fn packages(&self) -> impl Iterator<Item = &str> {
        self.by_package.keys().map(AsRef::as_ref)
    }

    pub fn of_package(&self, package: &str) -> &[CandidateId] {
        self.by_package.get(package).map_or(&[], Vec::as_slice)
    }

    /// The bundles that would meet a need for a package or an API, the best first.
    pub fn meeting(&self, need: &Need) -> Vec<CandidateId> {
        match need {
            Need::Api(api) => self.by_api.get(api).cloned().unwrap_or_default(),
            Need::Package { name, .. } => {
                self.of_package(name).iter().copied().filter(|id| self.all[*id].meets(need)).collect()
            }
            _ => Vec::new(),
        }
    }

    /// The bundles that a request allows, the best first. With no channel and no range, those of the default channel.
    pub fn requested(&self, Request { package, range, channels, .. }: &Request) -> Vec<CandidateId> {
        let allowed = |candidate: &CandidateBundle| {
            let in_channel = match channels.as_slice() {
                [] => range.is_some() || candidate.is_in_default_channel(),
                names => names.iter().any(|name| candidate.channels.contains(&name.as_str())),
            };
            in_channel && range.as_ref().is_none_or(|range| range.matches(candidate.version))
        };
        let mut ids: Vec<CandidateId> = self.of_package(package).to_vec();
        ids.retain(|id| allowed(&self.all[*id]));
        if !channels.is_empty() {
            // The default channel has no precedence over those that were asked for.
            let rank = |it: &CandidateBundle| {
                it.listed.map(|(source, bundle)| (bundle.deprecation.is_some(), Reverse(source.priority)))
            };
            ids.sort_by(|a, b| {
                let (a, b) = (self.get(*a), self.get(*b));
                rank(a).cmp(&rank(b)).then_with(|| version::compare(b.version, a.version))
            });
        }
        ids
    }
}
