//! Chooses a catalog and a hop, again and again, until the choice is to stay.
//!
//! Catalogs are chosen by where they would lead with everything approved. Approval only cuts that path short, so
//! giving or withholding it never changes the catalog or turns an upgrade into a downgrade.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::sync::Arc;

use super::graph::{self, Axis, Graph, Node, Route};
use super::{Approval, Edge, Hop, Installed, Path, Request, Source};
use crate::decide::base::version::{self, Range, Version};
use crate::decide::fbc::{Bundle, Package};

pub(super) enum Stuck {
    Nothing,
    /// The catalogs that are equally good.
    Tie(Vec<String>),
}

pub(super) fn path(request: &Request, sources: &[Source]) -> Result<Path, Stuck> {
    if request.unfit.is_empty() {
        return shortest(request, sources);
    }
    let direct = shortest(&Request { unfit: Vec::new(), ..request.clone() }, sources)?;
    let end = |path: &Path| (path.hops.last().map(|hop| hop.bundle.clone()), path.awaiting_approval.clone());
    Ok(shortest(request, sources).ok().filter(|round| end(round) == end(&direct)).unwrap_or(direct))
}

fn shortest(request: &Request, sources: &[Source]) -> Result<Path, Stuck> {
    let mut path = match &request.installed {
        Some(installed) if !request.self_certified => {
            downgrade(request, sources, installed).unwrap_or_else(|| upgrade(request, sources, installed))
        }
        _ => jump(request, sources),
    }?;
    sources.iter().for_each(|source| mark_default_channel(request, source, &mut path.hops));
    Ok(path)
}

/// Marks each hop of this catalog that ends outside the default channel, unless it began outside it too.
fn mark_default_channel(request: &Request, source: &Source, hops: &mut [Hop]) {
    let Some(default) = source.package.default_channel.as_ref() else { return };
    if hops.is_empty() {
        return;
    }
    let entries = source.package.channels.get(default).into_iter().flat_map(|channel| &channel.entries);
    let members: HashSet<&String> = entries.map(|entry| &entry.name).collect();
    let mut was_inside = request.installed.as_ref().is_none_or(|installed| members.contains(&installed.name));
    for hop in hops {
        let is_inside = members.contains(&hop.bundle.name);
        if was_inside && !is_inside && hop.catalog == source.catalog {
            hop.leaves_default_channel = Some(default.clone());
        }
        was_inside = is_inside;
    }
}

/// OLM v1's choice among catalogs, each with whether its target is deprecated and what it offers.
fn choose<'a, T>(
    offers: impl Iterator<Item = (&'a Source, bool, T)>,
    own: Option<&str>,
) -> Result<Option<(&'a Source, T)>, Stuck> {
    let rank = |(source, deprecated, _): &(&Source, bool, T)| -> (bool, i32, bool) {
        (!deprecated, source.priority, Some(source.catalog.as_str()) == own)
    };
    let mut offers: Vec<(&Source, bool, T)> = offers.collect();
    let best = offers.iter().map(rank).max();
    offers.retain(|offer| Some(rank(offer)) == best);
    if offers.len() > 1 {
        return Err(Stuck::Tie(offers.iter().map(|(source, ..)| source.catalog.clone()).collect()));
    }
    Ok(offers.pop().map(|(source, _, offer)| (source, offer)))
}

/// The bundles of the selected channels that are in range, the best last.
pub(super) fn candidates<'a>(request: &Request, package: &'a Package) -> Vec<&'a Arc<Bundle>> {
    let members: HashSet<&String> = package
        .selected(&request.channels)
        .flat_map(|(_, channel)| &channel.entries)
        .map(|entry| &entry.name)
        .collect();
    let mut bundles: Vec<&Arc<Bundle>> = package.bundles.iter().collect();
    bundles.retain(|bundle| {
        (request.channels.is_empty() || members.contains(&bundle.name)) && request.allows(&bundle.version)
    });
    bundles.retain(|bundle| {
        request.fits(bundle) || request.installed.as_ref().is_some_and(|installed| installed.name == bundle.name)
    });
    bundles.sort_by_key(|bundle| bundle.deprecation.is_none());
    bundles
}

/// A first install or `SelfCertified`: straight to the best bundle.
fn jump(request: &Request, sources: &[Source]) -> Result<Path, Stuck> {
    let installed = request.installed.as_ref();
    let offers = sources.iter().filter_map(|source| {
        let mut bundles = candidates(request, &source.package);
        if let Some(installed) = installed {
            keep_preferred(&mut bundles, request, &source.package, installed);
        }
        Some((source, bundles.last()?.deprecation.is_some(), bundles))
    });
    let (source, mut bundles) =
        choose(offers, installed.and_then(|installed| installed.catalog.as_deref()))?.ok_or(Stuck::Nothing)?;
    let mut path = Path { catalog: source.catalog.clone(), ..Path::default() };

    if let Some(installed) = installed {
        let against = |bundle: &Bundle| version::compare(&bundle.version, &installed.version);
        // Only what is strictly better than the installed bundle is worth a hop.
        if let Some(own) = bundles.iter().position(|bundle| bundle.name == installed.name) {
            let deprecated = bundles[own].deprecation.is_some();
            bundles.drain(..=own);
            bundles.retain(|bundle| against(bundle).is_ne() || deprecated != bundle.deprecation.is_some());
        }
        if let Some(&wanted) = bundles.last().filter(|wanted| !request.approves(&wanted.version)) {
            path.awaiting_approval = Some(Arc::clone(wanted));
            bundles.retain(|bundle| request.approves(&bundle.version) && against(bundle) == against(wanted));
        }
    } else if let Some(&wanted) = bundles.last().filter(|wanted| !approves_first(request, &wanted.version)) {
        path.awaiting_approval = Some(Arc::clone(wanted));
        bundles.retain(|bundle| request.approves(&bundle.version));
    }
    path.hops.extend(bundles.pop().map(|bundle| hop(source, bundle, Edge::Install)));
    Ok(path)
}

/// Straight down to the version that is allowed for that, and on from there. `None` unless an edit of the range has
/// ruled the installed bundle out, so that a hop on the way up never turns round.
fn downgrade(request: &Request, sources: &[Source], installed: &Installed) -> Option<Result<Path, Stuck>> {
    let allowed = request.allowed_downgrade.as_ref()?;
    let is_above_approval =
        matches!(&request.approval, Approval::Manual(Some(most)) if version::compare(allowed, most).is_gt());
    if !request.has_left_range() || is_above_approval {
        return None;
    }
    let offers = sources.iter().filter_map(|source| {
        let is_meant = |bundle: &&Arc<Bundle>| {
            version::names(allowed, &bundle.version) && version::compare(&bundle.version, &installed.version).is_lt()
        };
        let bundle = candidates(request, &source.package).into_iter().rfind(is_meant)?;
        Some((source, bundle.deprecation.is_some(), bundle))
    });
    let chosen = choose(offers, installed.catalog.as_deref()).transpose()?;
    Some(chosen.and_then(|(source, bundle)| {
        let down = hop(source, bundle, Edge::Install);
        let onward =
            upgrade(&Request { installed: Some(down.arrival()), ..request.clone() }, sources, &down.arrival())?;
        Ok(Path { catalog: source.catalog.clone(), hops: [down].into_iter().chain(onward.hops).collect(), ..onward })
    }))
}

/// Keeps only the default channel's bundles, if it has any. It is never the reason to go down.
fn keep_preferred(bundles: &mut Vec<&Arc<Bundle>>, request: &Request, package: &Package, installed: &Installed) {
    let preferred = request.preferred(package);
    let is_preferred = |bundle: &&Arc<Bundle>| preferred.contains(bundle.name.as_str());
    let is_no_lower = |bundle: &&Arc<Bundle>| version::compare(&bundle.version, &installed.version).is_ge();
    let must_go_down = !bundles.iter().any(is_no_lower);
    if bundles.iter().any(|bundle| is_preferred(bundle) && (must_go_down || is_no_lower(bundle))) {
        bundles.retain(|bundle| is_preferred(bundle) && (must_go_down || is_no_lower(bundle)));
    }
}

fn hop(source: &Source, bundle: &Arc<Bundle>, edge: Edge) -> Hop {
    Hop::new(Arc::clone(bundle), edge, &source.catalog)
}

/// A first install needs no approval if it is pinned exactly, or if no version has been approved.
fn approves_first(request: &Request, version: &Version) -> bool {
    let is_pinned = request.range.as_ref().and_then(Range::exact).is_some();
    is_pinned || request.approval == Approval::Manual(None) || request.approves(version)
}

/// The penalties of a target, which add up. The last is for a point outside the range, as a stop on the way into it.
const DEPRECATED: u8 = 1;
const NOT_PREFERRED: u8 = 2;
const ON_THE_WAY: u8 = 4;

/// One catalog's routes from every point.
struct Chart<'a> {
    source: &'a Source,
    graph: Graph<'a>,
    wanted: Vec<Option<Route>>,
    /// Under manual approval, the routes that may be taken now.
    approved: Option<Vec<Option<Route>>>,
}

/// What a catalog would do next.
#[derive(Clone, Copy)]
struct Move<'a> {
    chart: &'a Chart<'a>,
    /// Where it would end with everything approved.
    target: usize,
    next: Option<(usize, Edge)>,
}

impl<'a> Chart<'a> {
    /// `start` is the installed point. It is no target if the user has left its channel.
    fn new(request: &Request, axis: &'a Axis<'a>, source: &'a Source, start: usize, left_channel: bool) -> Self {
        let graph = Graph::new(axis, &source.package, &request.channels);
        let fits = |at: usize| at == start || graph.nodes[at].bundle.is_none_or(|bundle| request.fits(bundle));
        let is_unfit = |at: usize| request.unfit.iter().any(|name| name == axis.names[at]);
        let passable = |at: usize| fits(at) && !request.avoids(axis.versions[at]) && !is_unfit(at);
        let preferred = request.preferred(&source.package);
        let is_preferred = |at: usize| {
            let own = graph::stand_in(&source.package, axis.names[at], axis.versions[at]);
            preferred.contains(own.map_or(axis.names[at], |own| &own.name))
        };
        let in_range = |at: usize| -> Option<u8> {
            let is_wanted = fits(at) && !(left_channel && at == start) && request.allows(axis.versions[at]);
            let penalty =
                u8::from(graph.nodes[at].deprecated) * DEPRECATED + u8::from(!is_preferred(at)) * NOT_PREFERRED;
            is_wanted.then_some(penalty)
        };
        let wanted = graph.routes(passable, in_range);
        // With nothing in range approved, go as far as is approved without losing the way there.
        let leads_to_preferred = |at: usize| wanted[at].is_some_and(|route| is_preferred(route.target()));
        let stop = |at: usize| -> Option<u8> {
            let strays = leads_to_preferred(start) && !leads_to_preferred(at);
            if strays || !request.approves(axis.versions[at]) {
                return None;
            }
            in_range(at).or(wanted[at].map(|_| ON_THE_WAY))
        };
        let approved = (request.approval != Approval::Automatic).then(|| graph.routes(passable, stop));
        Self { source, graph, wanted, approved }
    }

    /// Up to the best target, or stay because this catalog lists nothing better.
    fn up(&'a self, at: usize) -> Option<Move<'a>> {
        let target = self.wanted[at]?.target();
        let route = self.approved.as_ref().unwrap_or(&self.wanted)[at];
        let next = route.map(|route| (route.next(), route.edge)).filter(|(next, _)| *next != at);
        (target != at || self.graph.nodes[at].listed).then_some(Move { chart: self, target, next })
    }

    /// One edge that does not point up, straight into the range.
    fn down(&'a self, request: &Request, at: usize) -> Option<Move<'a>> {
        let versions: &[&Version] = &self.graph.axis.versions;
        let mut edges: Vec<(usize, Edge)> = (0..versions.len())
            .filter(|&to| version::compare(versions[to], versions[at]).is_le() && request.allows(versions[to]))
            .filter(|&to| self.graph.nodes[to].bundle.is_none_or(|bundle| request.fits(bundle)))
            .filter_map(|to| Some((to, self.graph.edge(at, to)?)))
            .collect();
        edges.sort_by_key(|&(to, _)| (self.graph.nodes[to].deprecated, Reverse(to)));
        let target = edges.first()?.0;
        Some(Move { chart: self, target, next: edges.into_iter().find(|&(to, _)| request.approves(versions[to])) })
    }

    fn stay(&'a self, at: usize) -> Move<'a> {
        Move { chart: self, target: at, next: None }
    }
}

fn upgrade(request: &Request, sources: &[Source], installed: &Installed) -> Result<Path, Stuck> {
    let axis = Axis::new(sources, Some(installed));
    let start = axis.position(installed).ok_or(Stuck::Nothing)?;
    let left_channel = request.has_left_channel(sources);
    let charts: Vec<Chart> =
        sources.iter().map(|source| Chart::new(request, &axis, source, start, left_channel)).collect();

    let mut step = first_move(request, &charts, start, left_channel, installed.catalog.as_deref())?;
    let mut path = Path { catalog: step.chart.source.catalog.clone(), ..Path::default() };
    let mut at = start;
    while let Some((next, edge)) = step.next {
        let source = step.chart.source;
        path.hops.extend(step.chart.graph.nodes[next].bundle.map(|bundle| hop(source, bundle, edge)));
        at = next;
        let moves = charts.iter().filter_map(|chart| chart.up(at));
        step = best(moves, Some(&source.catalog))?.ok_or(Stuck::Nothing)?;
    }
    if step.target != at {
        path.awaiting_approval = step.chart.graph.nodes[step.target].bundle.cloned();
    }
    Ok(path)
}

/// Only the installed bundle can be ruled out or unknown: every later point is listed and has a route.
fn first_move<'a>(
    request: &Request,
    charts: &'a [Chart<'a>],
    at: usize,
    left_channel: bool,
    own: Option<&str>,
) -> Result<Move<'a>, Stuck> {
    if let Some(up) = best(charts.iter().filter_map(|chart| chart.up(at)), own)? {
        return Ok(up);
    }
    let in_range = charts.iter().any(|chart| request.allows(chart.graph.axis.versions[at]));
    if (left_channel || request.has_left_range())
        && let Some(down) = best(charts.iter().filter_map(|chart| chart.down(request, at)), own)?
    {
        return Ok(down);
    }
    // No catalog has a bundle to offer, so there is no tie to refuse.
    let knows = |node: &Node| -> bool { request.channels.is_empty() || node.listed || node.succeeded };
    charts
        .iter()
        .filter(|chart| in_range && knows(&chart.graph.nodes[at]))
        .max_by_key(|chart| (Some(chart.source.catalog.as_str()) == own, chart.source.priority))
        .map(|chart| chart.stay(at))
        .ok_or(Stuck::Nothing)
}

fn best<'a>(moves: impl Iterator<Item = Move<'a>>, own: Option<&str>) -> Result<Option<Move<'a>>, Stuck> {
    let offers = moves.map(|offer| (offer.chart.source, offer.chart.graph.nodes[offer.target].deprecated, offer));
    Ok(choose(offers, own)?.map(|(_, offer)| offer))
}
