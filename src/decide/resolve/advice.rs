//! Words for a refusal. Each way out is found by resolving again with one setting changed, so it is known to work.

use std::collections::{BTreeSet, HashSet};

use super::graph::{Axis, Graph};
use super::walk::{self, Stuck};
use super::{Approval, Hop, Installed, Path, Request, Source};
use crate::decide::base::text;
use crate::decide::base::version::{self, Version};
use crate::decide::check::Problem;

const MOST_LISTED: usize = 10;
pub(super) const SELF_CERTIFY: &str = "set upgradeConstraintPolicy to SelfCertified";

/// Why nothing resolves: OLM v1's words, which scripts match, and then the way out.
pub(super) fn refusal(request: &Request, sources: &[Source], stuck: &Stuck) -> Problem {
    let found = if matches!(stuck, Stuck::Tie(_)) { "found bundles" } else { "no bundles found" };
    let mut opening = format!("{found} for package {:?}", request.package);
    if let Some(range) = &request.range {
        opening += &format!(" matching version \"{range}\"");
    }
    if !request.channels.is_empty() {
        opening += &format!(" in channels [{}]", request.channels.join(" "));
    }
    let clauses: Vec<String> = match stuck {
        Stuck::Tie(catalogs) => {
            let catalogs: BTreeSet<&String> = catalogs.iter().collect();
            opening +=
                &format!(" in multiple catalogs with the same priority [{}]", text::list(catalogs, " ", usize::MAX));
            vec!["raise the priority of one, or choose one with a selector".to_owned()]
        }
        Stuck::Nothing if sources.is_empty() => vec!["no selected catalog has this package".to_owned()],
        Stuck::Nothing => {
            let request = &Request { approval: Approval::Automatic, ..request.clone() };
            let reach = request.installed.as_ref().map(|installed| reach(request, sources, installed));
            [unknown_channels(request, sources), reach, Some(way_out(request, sources)), unusable(sources)]
                .into_iter()
                .flatten()
                .collect()
        }
    };
    let installed = request.installed.as_ref().map(|installed| installed.version.clone());
    Problem::stall(format!("{opening}: {}", clauses.join("; "))).upgrading_from(installed)
}

fn unknown_channels(request: &Request, sources: &[Source]) -> Option<String> {
    let known: BTreeSet<&String> = sources.iter().flat_map(|source| source.package.channels.keys()).collect();
    let unknown: Vec<&String> = request.channels.iter().filter(|channel| !known.contains(channel)).collect();
    (!unknown.is_empty())
        .then(|| format!("the package has no channel {}, only {}", quoted(unknown, " or "), quoted(known, ", ")))
}

/// How far the selected channels lead, whatever the range.
fn reach(request: &Request, sources: &[Source], installed: &Installed) -> String {
    let axis = Axis::new(sources, Some(installed));
    let furthest = |source: &Source| -> Option<usize> {
        let graph = Graph::new(&axis, &source.package, &request.channels);
        let start = axis.position(installed)?;
        let target = graph.routes(|at| !request.avoids(axis.versions[at]), |_| Some(0))[start]?.target();
        (target != start).then_some(target)
    };
    let name: &str = &installed.name;
    match sources.iter().filter_map(furthest).max() {
        Some(at) => format!("{name} is installed, and the furthest reachable version is {}", axis.versions[at]),
        None => format!("{name} is installed, and no higher version is reachable from it"),
    }
}

fn way_out(request: &Request, sources: &[Source]) -> String {
    if let Some(cause) = needs_newer_kubernetes(request, sources) {
        return cause;
    }
    let anywhere = request.in_any_channel();
    if let Ok(path) = walk::path(&anywhere, sources) {
        let edit = match path.hops.last() {
            Some(last) => {
                format!("{} is reached if you {}", last.bundle.version, select_channels(request, sources, &path))
            }
            // The installed version is in range, so only the channels can be at fault.
            None => (request.installed.iter())
                .flat_map(|installed| sources.iter().flat_map(|source| source.package.channels_of(&installed.name)))
                .next()
                .map_or("to stay, select no channel".to_owned(), |own| format!("to stay, select channel {own:?}")),
        };
        return match jump(request, sources) {
            Some(hop) => format!("{edit}; to go to {} with no edge, {SELF_CERTIFY}", hop.bundle.version),
            None => edit,
        };
    }
    if let Some(hop) = jump(request, sources) {
        return no_edge(request, sources, &hop, "");
    }
    if let Some(hop) = jump(&anywhere, sources) {
        let channel =
            channel_of(request, sources, &hop).map(|name| format!("select channel {name:?} and ")).unwrap_or_default();
        return no_edge(request, sources, &hop, &channel);
    }
    let every = Request { range: None, ..request.clone() };
    let mut versions: Vec<&Version> = sources
        .iter()
        .flat_map(|source| walk::candidates(&every, &source.package))
        .map(|bundle| &bundle.version)
        .collect();
    versions.sort_by(|a, b| version::compare(b, a));
    versions.dedup();
    let pre_releases = !versions.is_empty() && versions.iter().all(|version| !version.pre.is_empty());
    let hint =
        if pre_releases { " (a range matches pre-releases only if it names one, as >=1.0.0-0 does)" } else { "" };
    if versions.is_empty() {
        return "there is no version to choose from".to_owned();
    }
    format!("the versions to choose from are {}{hint}", text::list(versions, ", ", MOST_LISTED))
}

/// Names the bundle that would be installed next, or on the way, if the cluster were newer.
pub(super) fn needs_newer_kubernetes(request: &Request, sources: &[Source]) -> Option<String> {
    let has = request.kubernetes.as_ref()?;
    let anyhow = Request { kubernetes: None, approval: Approval::Automatic, ..request.clone() };
    let hops = walk::path(&anyhow, sources).map(|path| path.hops).unwrap_or_default();
    let unfit = hops.into_iter().chain(jump(&anyhow, sources)).find(|hop| !request.fits(&hop.bundle))?.bundle;
    let needs = unfit.min_kubernetes.as_ref()?;
    Some(format!("{} needs Kubernetes {needs} or later, and the cluster has {has}", unfit.version))
}

/// Says why the existing bundle of `hop` is out of reach, and what would install it anyway.
fn no_edge(request: &Request, sources: &[Source], hop: &Hop, first: &str) -> String {
    let wanted: &Version = &hop.bundle.version;
    let pinned = Request { range: wanted.to_string().parse().ok(), ..request.clone() };
    let hops = walk::path(&pinned, sources).map(|path| path.hops).unwrap_or_default();
    if let Some(barred) = hops.iter().map(|hop| &hop.bundle.version).find(|version| request.avoids(version)) {
        return format!(
            "the way to {wanted} leads through {barred}, which the range excludes: allow it, or {SELF_CERTIFY}"
        );
    }
    let lower = request.installed.as_ref().is_some_and(|own| version::compare(wanted, &own.version).is_lt());
    if lower && request.has_left_range() && request.allowed_downgrade.as_ref() != Some(wanted) {
        return format!(
            "{wanted} would be a downgrade: to go there anyway, {first}set spec.upgrade.allowDowngradeTo to {wanted} \
             (SelfCertified would also let every later edit skip hops)"
        );
    }
    let cause = if lower { "would be a downgrade" } else { "exists, but no chain of upward edges leads to it" };
    format!("{wanted} {cause}: to go there anyway, {first}{SELF_CERTIFY}")
}

/// Where `SelfCertified` would go.
fn jump(request: &Request, sources: &[Source]) -> Option<Hop> {
    let request = Request { self_certified: true, ..request.clone() };
    // A tie is the next problem, not this one: any of the catalogs shows that the version exists.
    let alone = |source: &Source| walk::path(&request, std::slice::from_ref(source)).ok();
    walk::path(&request, sources).ok().or_else(|| sources.iter().find_map(alone))?.hops.pop()
}

/// The channel to name for a hop: a selected one if it is in any.
pub(super) fn channel_of<'a>(request: &Request, sources: &'a [Source], hop: &Hop) -> Option<&'a str> {
    let source = sources.iter().find(|source| source.catalog == hop.catalog)?;
    let channels = source.package.channels_of(&hop.bundle.name);
    channels.iter().find(|name| request.channels.iter().any(|own| own == *name)).or(channels.first()).copied()
}

/// The edit to `channels` that opens `path`, which was found with no channel selected.
pub(super) fn select_channels(request: &Request, sources: &[Source], path: &Path) -> String {
    let arrives = |channels: &[&str]| -> bool {
        let request = Request { channels: channels.iter().map(|&name| name.to_owned()).collect(), ..request.clone() };
        let end = |path: &Path| path.hops.last().map(|hop| hop.bundle.version.clone());
        walk::path(&request, sources).is_ok_and(|found| end(&found) == end(path))
    };
    let target = path.hops.last().map_or("", |hop| &hop.bundle.name);
    let homes: Vec<&str> =
        sources.iter().flat_map(|source| source.package.channels_of(target)).take(MOST_LISTED).collect();
    if let Some(home) = homes.iter().find(|home| arrives(&[home])) {
        return format!("select channel {home:?}");
    }
    // No one channel has the whole way. Start from all that have a part of it, and drop those not needed.
    let on_path: HashSet<&String> = path.hops.iter().map(|hop| &hop.bundle.name).collect();
    let mut needed: BTreeSet<&str> = (sources.iter().flat_map(|source| &source.package.channels))
        .filter(|(_, channel)| channel.entries.iter().any(|entry| on_path.contains(&entry.name)))
        .map(|(name, _)| name.as_str())
        .collect();
    for spare in needed.clone().into_iter().take(MOST_LISTED) {
        let rest: Vec<&str> = needed.iter().copied().filter(|name| *name != spare).collect();
        if !rest.is_empty() && arrives(&rest) {
            needed.remove(spare);
        }
    }
    if needed.is_empty() { "select no channel".to_owned() } else { format!("select channels {}", quoted(needed, ", ")) }
}

/// The bundles that were left out, since one of them may be what was wanted.
pub(super) fn unusable(sources: &[Source]) -> Option<String> {
    let mut faults: BTreeSet<String> = BTreeSet::new();
    for Source { package, .. } in sources {
        faults.extend(package.unusable.iter().map(|(name, fault)| format!("bundle {name:?} {fault}")));
        let names = package.channels.values().flat_map(|channel| &channel.entries).map(|entry| &entry.name);
        let dangling = names.filter(|name| package.bundle(name).is_none() && !package.unusable.contains_key(*name));
        faults.extend(dangling.map(|name| format!("entry {name:?} has no bundle")));
    }
    (!faults.is_empty()).then(|| format!("left out as faulty: {}", text::list(faults, ", ", 3)))
}

fn quoted<T: std::fmt::Debug>(names: impl IntoIterator<Item = T>, separator: &str) -> String {
    text::list(names.into_iter().map(|name| format!("{name:?}")), separator, MOST_LISTED)
}
