//! A graph as text, Mermaid or DOT. Nodes are identified by number, and names appear only as escaped labels.

use std::io;

use super::picture::{Arrow, Graph, Node};
use crate::cli::output;
use crate::decide::base::text;
use crate::decide::base::version;
use crate::decide::resolve::Edge;

/// A line for each version, the highest first, with the path drawn down the margin.
pub(super) fn text(graph: &Graph) -> io::Result<String> {
    let mut sources: Vec<Vec<String>> = vec![Vec::new(); graph.nodes.len()];
    for arrows in graph.edges.chunk_by(|a, b| (a.to, a.edge) == (b.to, b.edge)) {
        let from = |arrow: &Arrow| arrow.skip_range.clone().unwrap_or_else(|| graph.nodes[arrow.from].label());
        let mut names: Vec<String> = arrows.iter().map(from).collect();
        names.dedup();
        sources[arrows[0].to].push(format!("{} {}", arrows[0].edge, text::list(names, ", ", 4)));
    }
    let marked = |node: &Node| -> bool { node.installed || node.hop.is_some() };
    let mut shown: Vec<(&Node, Vec<String>)> = graph.nodes.iter().zip(sources).collect();
    shown.retain(|(node, _)| marked(node) || !node.channels.is_empty());
    shown.sort_by(|(a, _), (b, _)| {
        a.version.zip(b.version).map_or(std::cmp::Ordering::Equal, |(a, b)| version::compare(b, a))
    });
    let first = shown.iter().position(|(node, _)| marked(node));
    let last = shown.iter().rposition(|(node, _)| marked(node));
    let rows = shown.iter().enumerate().map(|(at, (node, sources))| {
        let passed = first < Some(at) && Some(at) < last;
        let mark = match (node.installed, node.hop) {
            (true, _) => '@',
            (_, Some(_)) => '*',
            _ if passed => '|',
            _ => ' ',
        };
        [format!("{mark} {}", node.caption()), text::list(&node.channels, ", ", 4), sources.join("; ")]
    });
    output::table(["  VERSION", "CHANNELS", "FROM"], rows)
}

pub(super) fn mermaid(graph: &Graph) -> String {
    // Labels may hold HTML and Markdown, so all but plain characters become entities.
    let quote = |label: &str| -> String {
        let plain = |c: char| c.is_ascii_alphanumeric() || " .,+-=()".contains(c);
        text::printable(label)
            .chars()
            .map(|c| if plain(c) { c.to_string() } else { format!("#{};", u32::from(c)) })
            .collect()
    };
    let mut out = "flowchart BT\n".to_owned();
    for (at, node) in graph.nodes.iter().enumerate() {
        out += &format!("  n{at}[\"{}\"]\n", quote(&node.caption()));
        out.extend(node.fill().map(|fill| format!("  style n{at} fill:{fill},color:#000\n")));
    }
    for arrow in &graph.edges {
        let line = match arrow.edge {
            _ if arrow.on_path => "==>",
            Edge::Replaces => "-->",
            _ => "-.->",
        };
        out += &format!("  n{} {line}|\"{}\"| n{}\n", arrow.from, quote(&arrow.label()), arrow.to);
    }
    out
}

pub(super) fn dot(graph: &Graph) -> String {
    let quote = |label: &str| text::printable(label).replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;");
    let mut out = "digraph {\n  rankdir=BT\n  node [shape=box]\n".to_owned();
    for (at, node) in graph.nodes.iter().enumerate() {
        let fill = node.fill().map(|fill| format!(" style=filled fillcolor=\"{fill}\"")).unwrap_or_default();
        out += &format!("  n{at} [label=\"{}\"{fill}]\n", quote(&node.caption()));
    }
    for arrow in &graph.edges {
        let line = match arrow.edge {
            _ if arrow.on_path => " penwidth=3",
            Edge::Replaces => "",
            _ => " style=dashed",
        };
        out += &format!("  n{} -> n{} [label=\"{}\"{line}]\n", arrow.from, arrow.to, quote(&arrow.label()));
    }
    out + "}\n"
}
