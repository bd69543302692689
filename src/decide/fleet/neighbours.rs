//! What other extensions have and require, and whether a provider may move without breaking them.
//!
//! A provider is held within the requirements of its dependents. That alone would deadlock when a dependent's next
//! bundle needs the provider's next one. So a dependent that waits for nothing else notes that in its record, a held
//! provider notes where it wants to go, and the providers go first if that frees the dependent.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::decide::api::Window;
use crate::decide::base::version::Version;
use crate::decide::check::requirements::{self, ClusterFacts, Requirement};
use crate::decide::record::{Offer, Record, RoleBasis};

/// Stands for a cluster that is new enough for anything, since no hop changes its version.
const ANY_KUBERNETES: &str = "v9999.0.0";

/// What one extension's record means to the others.
#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    pub name: String,
    pub package: String,
    /// Of its running release.
    pub offer: Offer,
    pub requirements: Vec<Requirement>,
    pub role_basis: RoleBasis,
    /// Its watched namespaces, with commas between; empty for all.
    pub watched: String,
    /// [`Record::awaited`].
    pub awaited: Vec<Requirement>,
    /// [`Record::held`].
    pub held: Vec<Offer>,
    /// [`Record::asks_for`].
    pub asks_for: Option<Version>,
    /// [`Record::windows`].
    pub windows: Vec<Window>,
}

/// The extensions other than the one that is being planned.
#[derive(Clone, Debug, Default)]
pub struct Neighbours(pub Vec<Arc<Member>>);

/// A dependent that a provider's hops would break.
#[derive(Clone, Copy, Debug)]
pub struct Objection<'a> {
    pub dependent: &'a Member,
    pub requirement: &'a Requirement,
}

/// Each extension, with the offers that it may come to make.
type Prospects<'a> = Vec<(&'a Member, Vec<&'a Offer>)>;

impl Member {
    /// `None` if nothing runs.
    pub fn of(name: &str, record: &Record) -> Option<Self> {
        let running = record.running()?;
        Some(Self {
            name: name.to_owned(),
            package: record.package.clone(),
            offer: running.offer(),
            requirements: running.requirements.clone(),
            role_basis: running.role_basis(),
            watched: running.watch_namespace.clone(),
            awaited: record.awaited.clone(),
            held: record.held.clone(),
            asks_for: record.asks_for.clone(),
            windows: record.windows.clone(),
        })
    }

    /// Whether the requirement names this extension's package, or an API that it provides.
    pub fn concerns(&self, requirement: &Requirement) -> bool {
        let one = std::slice::from_ref(requirement);
        requirements::packages(one).contains(&self.package) || !requirements::apis(one).is_disjoint(&self.offer.apis)
    }

    pub fn depends_on(&self, provider: &Self) -> bool {
        self.name != provider.name && self.requirements.iter().any(|requirement| provider.concerns(requirement))
    }
}

impl Neighbours {
    pub fn iter(&self) -> impl Iterator<Item = &Member> {
        self.0.iter().map(Arc::as_ref)
    }

    pub fn dependents<'a>(&'a self, provider: &'a Member) -> impl Iterator<Item = &'a Member> {
        self.iter().filter(|member| member.depends_on(provider))
    }

    /// Whether `member` depends on `provider`, directly or through others.
    pub fn leads_to(&self, member: &Member, provider: &Member) -> bool {
        let mut seen = BTreeSet::new();
        let mut next = vec![member];
        while let Some(member) = next.pop() {
            if member.depends_on(provider) {
                return true;
            }
            next.extend(self.iter().filter(|other| member.depends_on(other) && seen.insert(&other.name)));
        }
        false
    }

    /// The dependents that object to `provider` making these offers in turn, and staying with the last.
    pub fn objections<'a>(&'a self, provider: &'a Member, path: &[Offer]) -> Vec<Objection<'a>> {
        let (Some(end), true) = (path.last(), self.dependents(provider).next().is_some()) else { return Vec::new() };
        let mut prospects: Prospects = self.iter().map(|member| (member, member.held.iter().collect())).collect();
        // Other held providers may have to move too before a dependent is freed. Their offers count only if their own
        // dependents would accept them, so each round drops those that are objected to, until none is.
        loop {
            let all = [prospects.clone(), vec![(provider, vec![end])]].concat();
            let mut has_dropped = false;
            for (member, offers) in &mut prospects {
                let count = offers.len();
                offers.retain(|offer| objections(member, &[offer], &all).is_empty());
                has_dropped |= offers.len() < count;
            }
            if !has_dropped {
                let found = objections(provider, &Vec::from_iter(path), &all);
                let of_own = |(name, index): (&str, usize)| {
                    let dependent = self.iter().find(|member| member.name == name)?;
                    Some(Objection { dependent, requirement: dependent.requirements.get(index)? })
                };
                return found.into_iter().filter_map(of_own).collect();
            }
        }
    }

    /// What the running releases of the neighbours offer.
    pub fn facts(&self) -> ClusterFacts {
        facts(self.iter().map(|member| (member, &member.offer)))
    }
}

/// Each objecting dependent's name, with the index of the requirement that would break.
fn objections<'a>(provider: &Member, path: &[&Offer], all: &Prospects<'a>) -> Vec<(&'a str, usize)> {
    let is_other = |member: &Member| member.name != provider.name;
    let objection = |dependent: &'a Member| {
        let others = || all.iter().filter(|(member, _)| is_other(member) && member.name != dependent.name);
        let with = |offer: &Offer| facts(others().map(|(it, _)| (*it, &it.offer)).chain([(provider, offer)]));
        // A requirement that is broken already protects nothing, unless the provider is on its way to free the dependent.
        let is_protected = |it: &Requirement| !dependent.awaited.is_empty() || it.holds(&with(&provider.offer));
        let breaks = |it: &Requirement| {
            provider.concerns(it) && is_protected(it) && !path.iter().all(|offer| it.holds(&with(offer)))
        };
        let index = dependent.requirements.iter().position(breaks)?;
        let coming = others().flat_map(|(it, offers)| offers.iter().copied().chain([&it.offer]).map(move |o| (*it, o)));
        let at_end = facts(coming.chain(path.last().map(|end| (provider, *end))));
        let is_freed = !dependent.awaited.is_empty() && dependent.awaited.iter().all(|it| it.holds(&at_end));
        (!is_freed).then_some((dependent.name.as_str(), index))
    };
    all.iter().map(|(member, _)| *member).filter(|member| member.depends_on(provider)).filter_map(objection).collect()
}

fn facts<'a>(offers: impl Iterator<Item = (&'a Member, &'a Offer)>) -> ClusterFacts {
    let mut facts = ClusterFacts { kubernetes: ANY_KUBERNETES.to_owned(), ..ClusterFacts::default() };
    for (member, offer) in offers {
        facts.packages.push((member.package.clone(), offer.version.clone()));
        facts.apis.extend(offer.apis.iter().cloned());
    }
    facts
}
