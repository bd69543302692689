//! The nodes and arrows of a package's upgrade graph, ready to be drawn.
//!
//! A skipRange is one arrow, from the lowest version that it holds, so a drawing grows no faster than its catalog.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;

use crate::decide::base::version::Version;
use crate::decide::fbc::{Entry, Package};
use crate::decide::resolve::{Edge, Hop, Request};

const INSTALLED_FILL: &str = "#b7e4c7";
const PATH_FILL: &str = "#cfe2ff";

#[derive(Default, Serialize)]
pub struct Graph<'a> {
    /// The catalog's bundles in rising order, then those that it only names, and skipRanges that hold none of them.
    pub nodes: Vec<Node<'a>>,
    pub edges: Vec<Arrow>,
    #[serde(skip)]
    positions: HashMap<&'a str, usize>,
}

#[derive(Default, Serialize)]
pub struct Node<'a> {
    pub name: &'a str,
    /// `None` if the catalog has no such bundle.
    pub version: Option<&'a Version>,
    pub channels: Vec<&'a str>,
    pub deprecated: bool,
    pub installed: bool,
    /// Its place on the path, from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hop: Option<usize>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Arrow {
    /// Positions in `nodes`.
    pub from: usize,
    pub to: usize,
    pub edge: Edge,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skip_range: Option<String>,
    pub on_path: bool,
}

impl<'a> Graph<'a> {
    pub fn new(package: &'a Package, request: &'a Request, hops: &'a [Hop]) -> Self {
        let mut listed: HashMap<&str, Vec<(&str, &Entry)>> = HashMap::new();
        for (name, channel) in package.selected(&request.channels) {
            channel.entries.iter().for_each(|entry| listed.entry(&entry.name).or_default().push((name, entry)));
        }
        let mut graph = Self::default();
        let mut rising: Vec<&Version> = Vec::new();
        for bundle in package.bundles.iter().filter(|bundle| listed.contains_key(bundle.name.as_str())) {
            graph.node(package, &bundle.name);
            rising.push(&bundle.version);
        }

        let mut arrows: BTreeMap<(usize, Edge, usize), (Option<String>, bool)> = BTreeMap::new();
        let mut ranges: HashMap<usize, String> = HashMap::new();
        for to in 0..rising.len() {
            for (channel, entry) in listed.remove(graph.nodes[to].name).unwrap_or_default() {
                graph.nodes[to].channels.push(channel);
                let replaces = entry.replaces.iter().map(|name| (name, Edge::Replaces));
                for (name, edge) in replaces.chain(entry.skips.iter().map(|name| (name, Edge::Skips))) {
                    arrows.entry((to, edge, graph.node(package, name))).or_default();
                }
                if let Some(Ok(range)) = &entry.skip_range {
                    let lowest = range.spans(&rising, &[to]).iter().map(|span| span.start).min();
                    let from = lowest.unwrap_or_else(|| graph.node(package, range.as_str()));
                    arrows.insert((to, Edge::SkipRange, from), (Some(range.to_string()), false));
                    ranges.insert(to, range.to_string());
                }
            }
        }

        if let Some(installed) = &request.installed {
            let mut from = graph.node(package, &installed.name);
            graph.nodes[from].installed = true;
            graph.nodes[from].version = Some(&installed.version);
            for (hop, number) in hops.iter().zip(1_usize..) {
                let to = graph.node(package, &hop.bundle.name);
                graph.nodes[to].hop = Some(number);
                graph.nodes[to].version = Some(&hop.bundle.version);
                let listed = ranges.remove(&to);
                let range = if hop.edge == Edge::SkipRange { listed } else { None };
                arrows.insert((to, hop.edge, from), (range, true));
                from = to;
            }
        }
        let arrow = |((to, edge, from), (skip_range, on_path))| Arrow { from, to, edge, skip_range, on_path };
        Self { edges: arrows.into_iter().map(arrow).collect(), ..graph }
    }

    /// The position of the node of this name, which is added if it is new.
    fn node(&mut self, package: &'a Package, name: &'a str) -> usize {
        *self.positions.entry(name).or_insert_with(|| {
            let version = package.bundle(name).map(|bundle| &bundle.version);
            let deprecated = package.bundle_deprecation(name).is_some();
            self.nodes.push(Node { name, version, deprecated, ..Node::default() });
            self.nodes.len() - 1
        })
    }
}

impl Node<'_> {
    pub fn label(&self) -> String {
        self.version.map_or_else(|| self.name.to_owned(), ToString::to_string)
    }

    pub fn remarks(&self) -> Vec<String> {
        let flags = [(self.installed, "installed"), (self.deprecated, "deprecated")];
        let flags = flags.into_iter().filter(|(set, _)| *set).map(|(_, word)| word.to_owned());
        self.hop.map(|number| format!("hop {number}")).into_iter().chain(flags).collect()
    }

    pub fn caption(&self) -> String {
        let remarks = self.remarks();
        if remarks.is_empty() { self.label() } else { format!("{} ({})", self.label(), remarks.join(", ")) }
    }

    pub fn fill(&self) -> Option<&str> {
        self.installed.then_some(INSTALLED_FILL).or(self.hop.map(|_| PATH_FILL))
    }
}

impl Arrow {
    pub fn label(&self) -> String {
        self.skip_range.clone().unwrap_or_else(|| self.edge.to_string())
    }
}
