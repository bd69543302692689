//! Small edits of a YAML or JSON file that leave every other byte as it is.
//!
//! Each edit is read back. One that would change anything else, as through an alias, is not made.

use std::collections::BTreeMap;

use serde_json::Value;
use serde_saphyr::granit_parser::{Event, Parser};

use super::error::Error;
use super::reader::parse_objects;
use crate::decide::base::limits::Limits;
use crate::decide::base::object;

/// A file's text, and the documents in it that are mappings.
pub struct Editor<'a> {
    pub text: String,
    pub documents: Vec<Value>,
    limits: &'a Limits,
}

/// Where a field of a mapping is written, in bytes.
#[derive(Clone, Copy)]
struct Place {
    key: usize,
    value: usize,
}

/// A collection that the parser is in.
struct Open {
    pointer: String,
    /// Of a list, how many items it has had so far.
    items: Option<usize>,
    /// Of a mapping, the key that waits for its value.
    key: Option<(String, usize)>,
}

impl<'a> Editor<'a> {
    pub fn new(text: String, limits: &'a Limits) -> Result<Self, Error> {
        let mut documents = parse_objects(text.as_bytes(), limits)?;
        documents.retain(Value::is_object);
        Ok(Self { text, documents, limits })
    }

    /// Replaces `old` by `new` within the string at a JSON pointer. `None` if that cannot be done in place.
    pub fn replace(&mut self, document: usize, pointer: &str, old: &str, new: &str) -> Option<()> {
        let start = self.places(document)?.get(pointer)?.value;
        let start = start + self.text.get(start..)?.find(old)?;
        let edited = [&self.text[..start], new, &self.text[start + old.len()..]].concat();
        let mut expected = self.documents.clone();
        let value = expected.get_mut(document)?.pointer_mut(pointer)?;
        *value = value.as_str()?.replacen(old, new, 1).into();
        self.accept(edited, expected)
    }

    /// Adds an entry to the mapping `field` of the mapping at `parent`, and makes that field if it is absent. The key
    /// and the value must be strings that need no quotes in YAML.
    pub fn add(&mut self, document: usize, parent: &str, field: &str, (key, value): (&str, &str)) -> Option<()> {
        let places = self.places(document)?;
        let pointer = format!("{parent}/{field}");
        let is_flow = |place: &Place| self.text.get(place.value..).is_some_and(|rest| rest.starts_with('{'));
        let scalars_in = |pointer: &str| -> Vec<Place> {
            let fields = self.documents[document].pointer(pointer).and_then(Value::as_object).into_iter().flatten();
            let scalars = fields.filter(|(_, value)| value.is_string());
            scalars.filter_map(|(name, _)| places.get(&format!("{pointer}/{name}")).copied()).collect()
        };
        let outer = places.get(parent)?;
        let sibling = scalars_in(parent).into_iter().max_by_key(|place| place.key)?;
        let step = self.column(sibling.key).saturating_sub(self.column(outer.key)).max(1);
        let indent = self.column(sibling.key);
        let deeper = self.column(sibling.key) + step;
        let (entry, quoted) = (format!("{key}: {value}"), format!("{key:?}: {value:?}"));
        let last_entry = scalars_in(&pointer).into_iter().max_by_key(|place| place.key);
        let (at, inserted) = match (places.get(&pointer), last_entry) {
            (None, _) if is_flow(outer) => (sibling.key, format!("{field:?}: {{{quoted}}}, ")),
            (None, _) => self.after_line(sibling.value, &[(indent, &format!("{field}:")), (deeper, &entry)]),
            (Some(own), None) if is_flow(own) => (own.value + 1, quoted),
            (Some(own), None) => self.after_line(own.key, &[(deeper, &entry)]),
            (Some(own), Some(last)) if is_flow(own) => (last.key, format!("{quoted}, ")),
            (Some(_), Some(last)) => self.after_line(last.value, &[(self.column(last.key), &entry)]),
        };
        let edited = [self.text.get(..at)?, &inserted, self.text.get(at..)?].concat();
        let mut expected = self.documents.clone();
        object::set(expected.get_mut(document)?.pointer_mut(parent)?, &[field, key], value);
        self.accept(edited, expected)
    }

    fn accept(&mut self, edited: String, expected: Vec<Value>) -> Option<()> {
        *self = Self::new(edited, self.limits).ok().filter(|read_back| read_back.documents == expected)?;
        Some(())
    }

    fn column(&self, at: usize) -> usize {
        self.text[..self.text.floor_char_boundary(at)]
            .chars()
            .rev()
            .take_while(|c| !['\n', '\u{feff}'].contains(c))
            .count()
    }

    /// Where and what to insert, so that these lines, each with its indentation, follow the line that holds `at`.
    fn after_line(&self, at: usize, lines: &[(usize, &str)]) -> (usize, String) {
        let end = self.text.get(at..).and_then(|rest| rest.find(['\r', '\n'])).map_or(self.text.len(), |end| at + end);
        let newline = if self.text.contains("\r\n") { "\r\n" } else { "\n" };
        (end, lines.iter().map(|(indent, line)| format!("{newline}{}{line}", " ".repeat(*indent))).collect())
    }

    /// By JSON pointer, the fields of one document. `None` if the text is JSON that is not YAML too.
    fn places(&self, document: usize) -> Option<BTreeMap<String, Place>> {
        let body = self.text.trim_start_matches('\u{feff}');
        let skipped = self.text.len() - body.len();
        let mut places: BTreeMap<String, Place> = BTreeMap::new();
        let mut open: Vec<Open> = Vec::new();
        let mut passed: usize = 0;
        for event in Parser::new_from_str(body) {
            let (event, span) = event.ok()?;
            if matches!(event, Event::MappingEnd { .. } | Event::SequenceEnd { .. }) {
                let was_mapping = open.pop()?.items.is_none();
                if open.is_empty() && was_mapping && passed == document {
                    return Some(places);
                }
                if open.is_empty() {
                    passed += usize::from(was_mapping);
                    places.clear();
                }
            } else if event.is_node() {
                let start = skipped + span.start.byte_offset()?;
                let pointer = match (open.last_mut(), &event) {
                    (None, _) => String::new(),
                    (Some(Open { pointer, items: Some(items), .. }), _) => {
                        *items += 1;
                        format!("{pointer}/{}", *items - 1)
                    }
                    (Some(Open { key: key @ None, .. }), Event::Scalar { value, .. }) => {
                        *key = Some((value.to_string(), start));
                        continue;
                    }
                    (Some(Open { pointer, key, .. }), _) => {
                        let (name, key) = key.take()?;
                        let pointer = format!("{pointer}/{name}");
                        places.insert(pointer.clone(), Place { key, value: start });
                        pointer
                    }
                };
                match event {
                    Event::MappingStart { .. } => open.push(Open { pointer, items: None, key: None }),
                    Event::SequenceStart { .. } => open.push(Open { pointer, items: Some(0), key: None }),
                    _ => {}
                }
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edited(text: &str) -> Option<String> {
        let mut editor = Editor::new(text.to_owned(), &Limits::DEFAULT).unwrap();
        let last = editor.documents.len() - 1;
        editor.replace(last, "/c/version", "1.0.0", "1.10.0")?;
        editor.add(last, "/c", "digests", ("1.10.0", "sha:1"))?;
        Some(editor.text)
    }

    #[test]
    fn every_other_byte_stays_however_the_file_is_saved() {
        for (before, after) in [
            (
                "# é 1.0.0\nc:\n    version: '1.0.0'  # 1.0.0\n    list: [1]\nz: 1.0.0\n",
                "# é 1.0.0\nc:\n    version: '1.10.0'  # 1.0.0\n    digests:\n        1.10.0: sha:1\n    list: [1]\nz: 1.0.0\n",
            ),
            (
                "---\n---\n- 1\n---\nc: {version: 1.0.0}\n---\nc:\n  digests:\n    1.0.0: a # b\n  version: =v1.0.0\n",
                "---\n---\n- 1\n---\nc: {version: 1.0.0}\n---\nc:\n  digests:\n    1.0.0: a # b\n    1.10.0: sha:1\n  version: =v1.10.0\n",
            ),
            ("c:\n  digests:\n  version: \"1.0.0\"\n", "c:\n  digests:\n    1.10.0: sha:1\n  version: \"1.10.0\"\n"),
            ("c:\n  version: 1.0.0\n  digests: {}\n", "c:\n  version: 1.10.0\n  digests: {\"1.10.0\": \"sha:1\"}\n"),
            ("c: {version: 1.0.0}\n", "c: {\"digests\": {\"1.10.0\": \"sha:1\"}, version: 1.10.0}\n"),
            (
                "{\n  \"c\": {\"version\": \"1.0.0\", \"digests\": {\"1.0.0\": \"a\"}}\n}\n",
                "{\n  \"c\": {\"version\": \"1.10.0\", \"digests\": {\"1.10.0\": \"sha:1\", \"1.0.0\": \"a\"}}\n}\n",
            ),
        ] {
            let variants: [fn(&str) -> String; 4] = [
                str::to_owned,
                |text| text.replace('\n', "\r\n"),
                |text| format!("\u{feff}{text}"),
                |text| text.trim_end().to_owned(),
            ];
            for variant in variants {
                assert_eq!(edited(&variant(before)), Some(variant(after)));
            }
        }
    }

    #[test]
    fn an_edit_that_would_reach_further_is_not_made() {
        assert_eq!(edited("c:\n  version: &v 1.0.0\nother: *v\n"), None);
        assert_eq!(edited("a: &v 1.0.0\nc:\n  version: *v\nz: 1.0.0\n"), None);
    }
}
