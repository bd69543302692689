//! `ratline graph`: a package's upgrade graph, with the installed version and its path marked.
//!
//! A skipRange is one arrow, from the lowest version that it holds, so a drawing grows no faster than its catalog.

mod draw;

use std::collections::{BTreeMap, HashMap};
use std::process::ExitCode;

use kube::ResourceExt;
use serde::Serialize;

use super::output::{self, Format};
use super::query::{Asked, Query};
use super::{Error, live};
use crate::api::ClusterExtension;
use crate::fbc::{Entry, Package};
use crate::resolve::{self, Edge, Path, Request};
use crate::version::Version;

#[derive(clap::Args)]
pub struct Args {
    /// The package to draw
    package: String,
    /// Output format
    #[arg(long, short, value_enum, default_value_t)]
    output: Drawing,
    #[command(flatten)]
    query: Query,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Drawing {
    #[default]
    Text,
    Mermaid,
    Dot,
    Json,
    Yaml,
}

#[derive(Default, Serialize)]
struct Graph<'a> {
    /// The catalog's bundles in rising order, then those that it only names, and skipRanges that hold none of them.
    nodes: Vec<Node<'a>>,
    edges: Vec<Arrow>,
    #[serde(skip)]
    positions: HashMap<&'a str, usize>,
}

#[derive(Default, Serialize)]
struct Node<'a> {
    name: &'a str,
    /// `None` if the catalog has no such bundle.
    version: Option<&'a Version>,
    channels: Vec<&'a str>,
    deprecated: bool,
    installed: bool,
    /// Its place on the path, from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    hop: Option<usize>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Arrow {
    /// Positions in `nodes`.
    from: usize,
    to: usize,
    edge: Edge,
    #[serde(skip_serializing_if = "Option::is_none")]
    skip_range: Option<String>,
    on_path: bool,
}

pub async fn run(mut args: Args) -> Result<ExitCode, Error> {
    if args.query.catalogs.are_on_cluster() && !args.query.names_a_start() {
        args.query.extension = installed_as(&args).await;
    }
    let Asked { request, sources, .. } = args.query.load(Some(&args.package)).await?;
    let path: Path = match resolve::resolve(&request, &sources) {
        Ok(path) if request.installed.is_some() => path,
        Ok(path) => Path { hops: Vec::new(), ..path },
        Err(refusal) if sources.iter().all(|it| it.package.selected(&request.channels).next().is_none()) => {
            return Err(refusal.into());
        }
        // The graph is most wanted when there is no way through it.
        Err(refusal) => {
            output::note("warning", &refusal.to_string());
            Path::default()
        }
    };
    let source = (sources.iter().max_by_key(|source| (source.catalog == path.catalog, source.priority)))
        .ok_or("no catalog has this package")?;
    let graph = Graph::new(&source.package, &request, &path);
    match args.output {
        Drawing::Text => output::print(&draw::text(&graph)?)?,
        Drawing::Mermaid => output::print(&draw::mermaid(&graph))?,
        Drawing::Dot => output::print(&draw::dot(&graph))?,
        Drawing::Json => Format::Json.print(&graph, draw::text)?,
        Drawing::Yaml => Format::Yaml.print(&graph, draw::text)?,
    }
    Ok(ExitCode::SUCCESS)
}

/// The extension of this package, if there is one. A cluster that cannot be read is reported with its catalogs.
async fn installed_as(args: &Args) -> Option<String> {
    let all: Vec<ClusterExtension> = live::all(&args.query.catalogs.connection.cluster().await.ok()?).await.ok()?;
    all.iter().find(|extension| extension.spec.package() == args.package).map(ResourceExt::name_any)
}

impl<'a> Graph<'a> {
    fn new(package: &'a Package, request: &'a Request, path: &'a Path) -> Self {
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
            (graph.nodes[from].installed, graph.nodes[from].version) = (true, Some(&installed.version));
            for (hop, number) in path.hops.iter().zip(1_usize..) {
                let to = graph.node(package, &hop.bundle.name);
                (graph.nodes[to].hop, graph.nodes[to].version) = (Some(number), Some(&hop.bundle.version));
                let range = ranges.remove(&to).filter(|_| hop.edge == Edge::SkipRange);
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
