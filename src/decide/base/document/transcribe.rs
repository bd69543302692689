//! Writes YAML as JSON straight from the parser's events, which is quicker than building values and writing those.

use serde_json::Value;
use serde_saphyr::granit_parser::{Event, ScalarStyle};

use super::budget::{Budget, MAPPING_NODES};
use super::{scalar, yaml};
use crate::decide::base::limits::Limits;

/// A collection that is open, and what comes next in it.
#[derive(Clone, Copy)]
enum Next {
    Item,
    Key,
    Value,
}

/// The documents as a JSON stream, with the keys in the order of the text, repeated ones too.
///
/// It is for mappings as programs write them. `None` for a text with a fault, an anchor, a tag, a merge or a key that
/// is no string: [`parse`](super::parse) reads those, and explains the faults.
pub fn transcribe(bytes: &[u8], limits: &Limits) -> Option<Vec<u8>> {
    let text = str::from_utf8(bytes).ok()?;
    if text.trim_start().starts_with(['{', '\u{feff}']) || text.len() as u64 > limits.max_document_bytes {
        return None;
    }
    let mut writer = Writer { json: Vec::with_capacity(text.len()), open: Vec::new(), budget: Budget::new(limits) };
    for event in yaml::events(text, limits.max_depth) {
        writer.take(event.ok()?.0)?;
    }
    Some(writer.json)
}

struct Writer<'a> {
    json: Vec<u8>,
    open: Vec<Next>,
    budget: Budget<'a>,
}

impl Writer<'_> {
    fn take(&mut self, event: Event<'_>) -> Option<()> {
        match event {
            Event::Scalar { value, style, anchor_id: 0, tag: None, .. } => {
                self.scalar(&value, matches!(style, ScalarStyle::Plain { .. }))
            }
            Event::MappingStart { anchor_id: 0, .. } => self.begin(b'{', Next::Key, MAPPING_NODES),
            Event::SequenceStart { anchor_id: 0, .. } => self.begin(b'[', Next::Item, 1),
            Event::MappingEnd { .. } => self.end(b'}'),
            Event::SequenceEnd { .. } => self.end(b']'),
            _ if event.is_node() => None,
            _ => Some(()),
        }
    }

    fn scalar(&mut self, text: &str, is_plain: bool) -> Option<()> {
        self.budget.spend(1).ok()?;
        let literal: Option<Value> = if is_plain { scalar::literal(text).ok()? } else { None };
        match (self.open.last()?, literal) {
            (Next::Key, Some(_)) => return None,
            (Next::Key, None) if text == "<<" => return None,
            (_, Some(literal)) => serde_json::to_writer(&mut self.json, &literal).ok()?,
            (_, None) => serde_json::to_writer(&mut self.json, text).ok()?,
        }
        self.end_node();
        Some(())
    }

    fn begin(&mut self, bracket: u8, first: Next, nodes: usize) -> Option<()> {
        self.budget.spend(nodes).ok()?;
        if matches!(self.open.last(), Some(Next::Key)) || self.open.len() >= self.budget.limits.max_depth {
            return None;
        }
        self.json.push(bracket);
        self.open.push(first);
        Some(())
    }

    fn end(&mut self, bracket: u8) -> Option<()> {
        self.open.pop()?;
        self.json.pop_if(|last| *last == b',');
        self.json.push(bracket);
        self.end_node();
        Some(())
    }

    /// Writes what follows a node. The comma after a collection's last node is taken back at its end.
    fn end_node(&mut self) {
        let Some(next) = self.open.last_mut() else { return };
        self.json.push(if matches!(next, Next::Key) { b':' } else { b',' });
        *next = match next {
            Next::Item => Next::Item,
            Next::Key => Next::Value,
            Next::Value => Next::Key,
        };
    }
}
