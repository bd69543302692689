//! Builds values from the YAML parser's events. Open collections lie on a stack of our own, so depth costs no call stack.

use std::borrow::Cow;
use std::collections::HashMap;

use ratline_yaml_events::Events;
use serde_json::{Map, Value};
use serde_saphyr::granit_parser::{ErrorKind, Event, ScalarStyle};

use super::budget::{Budget, MAPPING_NODES};
use super::{Cause, Error, scalar};
use crate::decide::base::limits::Limits;

/// Text of this length weighs as much as a node, so that aliases of a long string are bounded too.
const BYTES_PER_NODE: usize = 64;
/// When this many nodes have been built, about 8 MB, the rest are counted before they are built too.
const COUNT_AHEAD_AFTER: usize = 128_000;

/// What a key means that is repeated at the top of a document.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum TopKeys {
    LastWins,
    Unique,
}

pub(super) fn parse(text: &str, budget: &mut Budget<'_>, top_keys: TopKeys) -> Result<Vec<Value>, Error> {
    let Limits { max_depth, max_document_bytes: max_bytes, .. } = *budget.limits;
    let mut uncounted = Some(*budget);
    let mut builder: Builder<'_, '_> =
        Builder { budget, top_keys, open: Vec::new(), anchors: HashMap::new(), anchored: 0, documents: Vec::new() };
    let mut document_start: usize = 0;
    for event in events(text, max_depth) {
        let (event, span) = event.map_err(|error| Error {
            line: error.marker().line(),
            cause: match error.kind() {
                ErrorKind::RecursionLimitExceeded => Cause::Depth(max_depth),
                _ => Cause::Yaml(error.info()),
            },
        })?;
        let fail = |cause: Cause| Error { line: span.start.line(), cause };
        let offset = span.end.byte_offset().unwrap_or(span.end.index());
        if matches!(event, Event::DocumentStart { .. }) {
            document_start = offset;
        } else if event.is_node() && offset.saturating_sub(document_start) as u64 > max_bytes {
            return Err(fail(Cause::Size(max_bytes)));
        }
        builder.take(event).map_err(fail)?;
        if let Some(whole) = uncounted.take_if(|it| it.nodes_left - builder.budget.nodes_left > COUNT_AHEAD_AFTER) {
            count_nodes(text, whole)?;
        }
    }
    Ok(builder.documents)
}

pub(super) fn events(text: &str, max_depth: usize) -> Events<'_> {
    Events::new(text, max_depth.saturating_add(1))
}

/// Refuses a text that has too many nodes even without its aliases, and builds none of them.
fn count_nodes(text: &str, mut budget: Budget<'_>) -> Result<(), Error> {
    events(text, budget.limits.max_depth).map_while(Result::ok).try_for_each(|(event, span)| {
        let nodes = match event {
            Event::MappingStart { .. } => MAPPING_NODES,
            Event::Scalar { value, .. } => usize::from(value != "<<"),
            Event::SequenceStart { .. } => 1,
            _ => 0,
        };
        budget.spend(nodes).map_err(|cause| Error { line: span.start.line(), cause })
    })
}

#[derive(Clone)]
struct Node {
    value: Value,
    /// What a copy costs, in nodes.
    weight: usize,
    /// What a copy costs against `--max-nodes`, which counts mappings as more and text as nothing.
    nodes: usize,
    /// How many collections deep it is.
    height: usize,
}

enum Key {
    Name(String),
    Merge,
}

struct Open {
    node: Node,
    anchor: usize,
    /// In a mapping, the key that waits for its value.
    key: Option<Key>,
}

struct Builder<'a, 'b> {
    budget: &'a mut Budget<'b>,
    top_keys: TopKeys,
    open: Vec<Open>,
    /// `None` for a node too heavy to keep a copy of, which is a fault only if an alias names it.
    anchors: HashMap<usize, Option<Node>>,
    anchored: usize,
    documents: Vec<Value>,
}

impl Builder<'_, '_> {
    fn take(&mut self, event: Event<'_>) -> Result<(), Cause> {
        match event {
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                let plain = matches!(style, ScalarStyle::Plain { .. });
                if let Some(Open { node: Node { value: Value::Object(_), .. }, key: key @ None, .. }) =
                    self.open.last_mut()
                    && plain
                    && value == "<<"
                {
                    *key = Some(Key::Merge);
                    return Ok(());
                }
                let tag: Option<Cow<'_, str>> =
                    tag.as_ref().map(|tag| tag.suffix_in_namespace("tag:yaml.org,2002:").unwrap_or("str".into()));
                let weight: usize = 1 + value.len() / BYTES_PER_NODE;
                let value = scalar::resolve(value.into_owned(), plain, tag.as_deref()).map_err(Cause::Yaml)?;
                self.budget.spend(1)?;
                self.place(Node { value, weight, nodes: 1, height: 0 }, anchor_id)
            }
            Event::SequenceStart { anchor_id, .. } => self.begin(Value::Array(Vec::new()), anchor_id),
            Event::MappingStart { anchor_id, .. } => self.begin(Value::Object(Map::new()), anchor_id),
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                self.open.pop().map_or(Ok(()), |open| self.place(open.node, open.anchor))
            }
            Event::Alias { anchor_id, .. } => self.expand(anchor_id),
            Event::DocumentEnd { .. } => {
                self.anchors = HashMap::new();
                self.anchored = 0;
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn begin(&mut self, value: Value, anchor: usize) -> Result<(), Cause> {
        self.fits(1)?;
        let nodes = if value.is_object() { MAPPING_NODES } else { 1 };
        self.budget.spend(nodes)?;
        self.open.push(Open { node: Node { value, weight: 1, nodes, height: 1 }, anchor, key: None });
        Ok(())
    }

    fn fits(&self, height: usize) -> Result<(), Cause> {
        let most = self.budget.limits.max_depth;
        if self.open.len() + height > most { Err(Cause::Depth(most)) } else { Ok(()) }
    }

    fn expand(&mut self, anchor: usize) -> Result<(), Cause> {
        let node = match self.anchors.get(&anchor) {
            Some(Some(node)) if node.weight <= self.budget.alias_nodes_left => {
                self.budget.spend(node.nodes)?;
                node.clone()
            }
            Some(_) => return Err(Cause::Aliases(self.budget.limits.max_alias_nodes)),
            None => return Err(Cause::Yaml("an alias names a value that holds it".to_owned())),
        };
        self.budget.alias_nodes_left -= node.weight;
        self.fits(node.height)?;
        self.place(node, 0)
    }

    /// Puts a finished node into the collection that is open, or ends the document with it.
    fn place(&mut self, node: Node, anchor: usize) -> Result<(), Cause> {
        if anchor != 0 {
            let kept = self.anchored + node.weight <= self.budget.limits.max_alias_nodes;
            self.anchored += if kept { node.weight } else { 0 };
            self.budget.spend(if kept { node.nodes } else { 1 })?;
            self.anchors.insert(anchor, kept.then(|| node.clone()));
        }
        if let (TopKeys::Unique, [Open { node: top, key: None, .. }], Value::String(name)) =
            (self.top_keys, &self.open[..], &node.value)
            && top.value.get(name).is_some()
        {
            return Err(Cause::RepeatedKey(name.clone()));
        }
        let Some(parent) = self.open.last_mut() else {
            self.documents.extend(Some(node.value).filter(|value| !value.is_null()));
            return Ok(());
        };
        parent.node.weight += node.weight;
        parent.node.nodes += node.nodes;
        parent.node.height = parent.node.height.max(node.height + 1);
        match (&mut parent.node.value, parent.key.take()) {
            (Value::Array(items), _) => items.push(node.value),
            (Value::Object(fields), Some(Key::Name(name))) => drop(fields.insert(name, node.value)),
            (Value::Object(fields), Some(Key::Merge)) => merge(fields, node.value)?,
            _ => parent.key = Some(Key::Name(key_name(node.value)?)),
        }
        Ok(())
    }
}

fn key_name(key: Value) -> Result<String, Cause> {
    match key {
        Value::String(name) => Ok(name),
        Value::Bool(_) | Value::Number(_) => Ok(key.to_string()),
        Value::Null => Err(Cause::Yaml("a key is null; quote it".to_owned())),
        _ => Err(Cause::Yaml("a key is a list or a mapping, as in an unfilled {{ template }}".to_owned())),
    }
}

/// As in kubectl, a merge overrides the keys written above it, and the first mapping of a list overrides the later ones.
fn merge(fields: &mut Map<String, Value>, source: Value) -> Result<(), Cause> {
    let sources = match source {
        Value::Array(sources) => sources,
        source => vec![source],
    };
    for source in sources.into_iter().rev() {
        let Value::Object(source) = source else {
            return Err(Cause::Yaml("<< takes a mapping or a list of mappings".to_owned()));
        };
        fields.extend(source);
    }
    Ok(())
}
