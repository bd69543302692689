//! The `target` of a patch or of an `ignore` entry: which objects it is about.

use std::fmt;

use regex::{Regex, RegexBuilder};
use serde::Deserialize;
use serde_json::Value;

use super::label_query::LabelQuery;
use crate::decide::base::object::{self, ObjectKey};

const MAX_COMPILED_BYTES: usize = 256 << 10;

/// A part that is left out, or empty, matches everything.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(
    default,
    deny_unknown_fields,
    rename_all = "camelCase",
    expecting = "a map with group, version, kind, name, namespace, labelSelector or annotationSelector"
)]
pub(super) struct Selector {
    group: Pattern,
    kind: Pattern,
    name: Pattern,
    version: Pattern,
    namespace: Pattern,
    label_selector: LabelQuery,
    annotation_selector: LabelQuery,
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
        Ok(Self { kind: literal(kind)?, name: literal(name)?, ..Self::default() })
    }

    pub(super) fn matches(&self, key: &ObjectKey, object: &Value) -> bool {
        self.may_match(key)
            && self.version.matches(object::group_version(object).1)
            && self.label_selector.matches(&object["metadata"]["labels"])
            && self.annotation_selector.matches(&object["metadata"]["annotations"])
    }

    /// As far as the key tells.
    pub(super) fn may_match(&self, key: &ObjectKey) -> bool {
        self.group.matches(&key.group)
            && self.matches_kind(key)
            && self.name.matches(&key.name)
            && self.namespace.matches(&key.namespace)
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
        let parts = [
            ("group", &self.group.written),
            ("version", &self.version.written),
            ("kind", &self.kind.written),
            ("name", &self.name.written),
            ("namespace", &self.namespace.written),
            ("labelSelector", &self.label_selector.written),
            ("annotationSelector", &self.annotation_selector.written),
        ];
        let given = parts.iter().filter(|(_, written)| !written.is_empty());
        write!(f, "{{{}}}", Vec::from_iter(given.map(|(part, written)| format!("{part}: {written}"))).join(", "))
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
