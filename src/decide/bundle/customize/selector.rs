//! The `target` of a patch or of an `ignore` entry: which objects it is about.

use std::fmt;

use regex::{Regex, RegexBuilder};
use serde::Deserialize;

use crate::decide::base::object::ObjectKey;

const MAX_COMPILED_BYTES: usize = 256 << 10;

/// A part that is left out, or empty, matches everything.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a map with group, kind or name")]
pub(super) struct Selector {
    group: Pattern,
    kind: Pattern,
    name: Pattern,
}

/// A regular expression that must match the whole text.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "Option<String>")]
struct Pattern {
    written: String,
    compiled: Option<Regex>,
}

impl Selector {
    pub(super) fn exactly(kind: &str, name: &str) -> Result<Self, String> {
        let literal = |text: &str| Pattern::try_from(Some(escape(text)));
        Ok(Self { group: Pattern::default(), kind: literal(kind)?, name: literal(name)? })
    }

    pub(super) fn matches(&self, key: &ObjectKey) -> bool {
        self.group.matches(&key.group) && self.matches_kind(key) && self.name.matches(&key.name)
    }

    pub(super) fn matches_kind(&self, key: &ObjectKey) -> bool {
        self.kind.matches(&key.kind)
    }
}

/// The pattern for just this name. A dash needs no backslash, and names are full of them.
pub(super) fn escape(name: &str) -> String {
    regex::escape(name).replace("\\-", "-")
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [("group", &self.group), ("kind", &self.kind), ("name", &self.name)];
        let given = parts.iter().filter(|(_, pattern)| pattern.compiled.is_some());
        write!(f, "{{{}}}", Vec::from_iter(given.map(|(part, it)| format!("{part}: {}", it.written))).join(", "))
    }
}

impl Pattern {
    fn matches(&self, text: &str) -> bool {
        self.compiled.as_ref().is_none_or(|regex| regex.is_match(text))
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.written == other.written
    }
}

impl TryFrom<Option<String>> for Pattern {
    type Error = String;

    fn try_from(written: Option<String>) -> Result<Self, String> {
        let Some(written) = written.filter(|text| !text.is_empty()) else { return Ok(Self::default()) };
        let compile = |pattern: &str| RegexBuilder::new(pattern).size_limit(MAX_COMPILED_BYTES).build();
        // It is compiled alone first, or `a)|(b` would escape from the anchors.
        match compile(&written).and_then(|_| compile(&format!("^(?:{written})$"))) {
            Ok(regex) => Ok(Self { written, compiled: Some(regex) }),
            Err(error) => {
                let error = error.to_string();
                let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
                Err(format!("{written:?} is not a regular expression ({cause}); any text is .*"))
            }
        }
    }
}
