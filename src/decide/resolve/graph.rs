//! A catalog's upgrade graph, and the best route from every version at once.
//!
//! All versions that any catalog has, and the installed one, lie on one rising [`Axis`]. An edge comes from a span of
//! it, so a skipRange is one edge however many versions it holds. Upward edges form no cycle, so one sweep from the
//! top finds every route.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use super::{Edge, Installed, Source};
use crate::decide::base::version::{self, Version};
use crate::decide::fbc::{Bundle, Package};

/// The bundle that `package` has for one from elsewhere: that of its name, or else that of its version, as in OLM v1.
pub(super) fn stand_in<'a>(package: &'a Package, name: &str, version: &Version) -> Option<&'a Arc<Bundle>> {
    package.bundle(name).or_else(|| package.bundle_at(version))
}

pub(super) struct Axis<'a> {
    pub names: Vec<&'a str>,
    pub versions: Vec<&'a Version>,
}

impl<'a> Axis<'a> {
    pub fn new(sources: &'a [Source], installed: Option<&'a Installed>) -> Self {
        let bundles = sources.iter().flat_map(|source| &source.package.bundles);
        let points = bundles.map(|bundle| (bundle.name.as_str(), &bundle.version));
        Self::of(points.chain(installed.map(|installed| (installed.name.as_str(), &installed.version))))
    }

    pub fn of(points: impl Iterator<Item = (&'a str, &'a Version)>) -> Self {
        let mut seen: HashSet<(&str, &Version)> = HashSet::new();
        let mut points: Vec<(&str, &Version)> = points.filter(|point| seen.insert(*point)).collect();
        points.sort_by(|a, b| version::compare(a.1, b.1));
        let (names, versions): (Vec<&str>, Vec<&Version>) = points.into_iter().unzip();
        Self { names, versions }
    }

    pub fn position(&self, installed: &Installed) -> Option<usize> {
        (0..self.names.len()).find(|&at| self.names[at] == installed.name && *self.versions[at] == installed.version)
    }

    /// How many points are strictly lower than the one `at`.
    pub fn below(&self, at: usize) -> usize {
        self.versions.partition_point(|version| version::compare(version, self.versions[at]).is_lt())
    }
}

/// What one catalog's selected channels say of one point of the axis.
#[derive(Default)]
pub(super) struct Node<'a> {
    /// The bundle to install, if they have exactly this one.
    pub bundle: Option<&'a Arc<Bundle>>,
    /// They have it, or its stand-in.
    pub listed: bool,
    /// Some entry succeeds it, upward or not.
    pub succeeded: bool,
    pub deprecated: bool,
    /// The points that it succeeds.
    pub from: Vec<(Range<usize>, Edge)>,
}

/// The way from a point to its best target. The derived order is the order of preference, least first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Route {
    /// The caller's penalty for the target.
    penalty: u8,
    target: Reverse<usize>,
    hops: usize,
    deprecated_hops: usize,
    next: Reverse<usize>,
    pub edge: Edge,
}

impl Route {
    pub fn target(&self) -> usize {
        self.target.0
    }

    pub fn next(&self) -> usize {
        self.next.0
    }
}

pub(super) struct Graph<'a> {
    pub axis: &'a Axis<'a>,
    /// One for each point of the axis.
    pub nodes: Vec<Node<'a>>,
}

impl<'a> Graph<'a> {
    pub fn new(axis: &'a Axis<'a>, package: &'a Package, channels: &[String]) -> Self {
        let entries = || package.selected(channels).flat_map(|(_, channel)| &channel.entries);
        let members: HashSet<&str> = entries().map(|entry| entry.name.as_str()).collect();
        let mut nodes: Vec<Node> = Vec::with_capacity(axis.names.len());
        let mut known_as: HashMap<&str, Vec<usize>> = HashMap::with_capacity(axis.names.len());
        for (at, (&name, &version)) in axis.names.iter().zip(&axis.versions).enumerate() {
            let own = stand_in(package, name, version);
            let alias = own.map(|own| own.name.as_str()).filter(|alias| *alias != name);
            for name in alias.into_iter().chain([name]) {
                known_as.entry(name).or_default().push(at);
            }
            let listed = members.contains(name)
                || own.is_some_and(|own| channels.is_empty() || members.contains(own.name.as_str()));
            nodes.push(Node {
                bundle: own.filter(|own| listed && own.name == name && own.version == *version),
                listed,
                deprecated: package.bundle_deprecation(alias.unwrap_or(name)).is_some(),
                ..Node::default()
            });
        }

        let points = |name: &str| -> &[usize] { known_as.get(name).map_or(&[], Vec::as_slice) };
        // How many edges begin to cover the axis at each point, less how many have ended.
        let mut cover = vec![0; nodes.len() + 1];
        for entry in entries() {
            let itself = points(&entry.name);
            let Some(&to) = itself.iter().find(|&&at| nodes[at].bundle.is_some()) else { continue };
            let replaces = entry.replaces.iter().map(|name| (name, Edge::Replaces));
            let skips = entry.skips.iter().map(|name| (name, Edge::Skips));
            let named = replaces
                .chain(skips)
                .filter(|(name, _)| **name != entry.name)
                .flat_map(|(name, edge)| points(name).iter().map(move |&at| (at..at + 1, edge)));
            let ranged = entry.skip_range.iter().flatten().flat_map(|range| range.spans(&axis.versions, itself));
            for (span, edge) in named.chain(ranged.map(|span| (span, Edge::SkipRange))) {
                cover[span.start] += 1;
                cover[span.end] -= 1;
                nodes[to].from.push((span, edge));
            }
        }
        let mut depth: isize = 0;
        for (node, change) in nodes.iter_mut().zip(cover) {
            depth += change;
            node.succeeded = depth > 0;
        }
        Self { axis, nodes }
    }

    /// The edge by which `to` succeeds `from`, upward or not.
    pub fn edge(&self, from: usize, to: usize) -> Option<Edge> {
        self.nodes[to].from.iter().filter(|(span, _)| span.contains(&from)).map(|(_, edge)| *edge).min()
    }

    /// For each point, the best route by upward hops that are `passable`. A point is a target if it has a `penalty`;
    /// the least penalty wins, then the highest version. A point that is its own best target has a route to itself.
    pub fn routes(
        &self,
        passable: impl Fn(usize) -> bool,
        penalty: impl Fn(usize) -> Option<u8>,
    ) -> Vec<Option<Route>> {
        let mut offers = Offers(vec![None; 2 * self.nodes.len()]);
        let mut routes = vec![None; self.nodes.len()];
        for (at, node) in self.nodes.iter().enumerate().rev() {
            let here = Reverse(at);
            let stay = |penalty: u8| -> Route {
                Route { penalty, target: here, hops: 0, deprecated_hops: 0, next: here, edge: Edge::Install }
            };
            routes[at] = offers.best(at).into_iter().chain(penalty(at).map(stay)).min();
            let Some(onward) = routes[at] else { continue };
            if !passable(at) {
                continue;
            }
            let deprecated_hops = onward.deprecated_hops + usize::from(node.deprecated);
            let below = self.axis.below(at);
            for (span, edge) in &node.from {
                let route = Route { hops: onward.hops + 1, deprecated_hops, next: here, edge: *edge, ..onward };
                offers.add(span.start..span.end.min(below), route);
            }
        }
        routes
    }
}

/// A segment tree that offers a route to a whole span, and finds the best offer to a point, in O(log n) each.
/// Slot `i` covers slots `2i` and `2i + 1`; the second half holds the points.
struct Offers(Vec<Option<Route>>);

impl Offers {
    fn add(&mut self, span: Range<usize>, route: Route) {
        let points = self.0.len() / 2;
        let (mut low, mut high) = (span.start + points, span.end + points);
        let mut offer = |slot: usize| self.0[slot] = Some(self.0[slot].map_or(route, |held| held.min(route)));
        while low < high {
            if low % 2 == 1 {
                offer(low);
            }
            if high % 2 == 1 {
                offer(high - 1);
            }
            low = low.div_ceil(2);
            high /= 2;
        }
    }

    fn best(&self, point: usize) -> Option<Route> {
        let slots = std::iter::successors(Some(point + self.0.len() / 2), |&slot| (slot > 1).then_some(slot / 2));
        slots.filter_map(|slot| self.0[slot]).min()
    }
}
