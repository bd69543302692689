//! Places in a schema, written as OLM writes them (`^.spec.ports[*].name`), and the waivers that name them.

use std::collections::HashSet;
use std::fmt::{self, Display, Write};

use serde::{Serialize, Serializer};
use serde_json::Value;

use crate::decide::base::text;

/// The longest path offered as a waiver. A longer one gives way to an ancestor.
const MAX_WAIVER_BYTES: usize = 400;

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Step {
    Field(String),
    /// Any item of a list, or any value of a map.
    Each,
}

/// A place in a schema. The default is the root.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Path(Vec<Step>);

impl Path {
    fn fields(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|step| match step {
            Step::Field(name) => Some(name.as_str()),
            Step::Each => None,
        })
    }

    pub(crate) fn is_status(&self) -> bool {
        self.fields().next() == Some("status")
    }

    /// Shortens this path to the part that it shares with `other`.
    pub(super) fn meet(&mut self, other: &Self) {
        let shared = self.0.iter().zip(&other.0).take_while(|(a, b)| a == b).count();
        self.0.truncate(shared);
    }

    /// This path, or its nearest ancestor that comes through a message and a terminal unchanged.
    pub(super) fn pastable(&self) -> Self {
        let mut path = self.clone();
        loop {
            let written = path.to_string();
            if (written.len() <= MAX_WAIVER_BYTES && text::printable(&written) == written) || path.0.pop().is_none() {
                return path;
            }
        }
    }
}

impl Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plain = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "-_$/".contains(c));
        f.write_char('^')?;
        self.0.iter().try_for_each(|step| match step {
            Step::Each => f.write_str("[*]"),
            Step::Field(name) if plain(name) => write!(f, ".{name}"),
            Step::Field(name) => write!(f, "[{}]", Value::from(name.as_str())),
        })
    }
}

impl Serialize for Path {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// Where a walk is. It lives on the stack, so a walk that finds nothing allocates nothing.
#[derive(Clone, Copy)]
pub(super) enum Trail<'a> {
    Root,
    Field(&'a Trail<'a>, &'a str),
    Entry(&'a Trail<'a>, &'a str),
    Item(&'a Trail<'a>, usize),
}

impl Trail<'_> {
    pub(super) fn path(&self) -> Path {
        let (parent, step) = match *self {
            Self::Root => return Path::default(),
            Self::Field(parent, name) => (parent, Step::Field(name.to_owned())),
            Self::Entry(parent, _) | Self::Item(parent, _) => (parent, Step::Each),
        };
        let mut path = parent.path();
        path.0.push(step);
        path
    }

    /// Unlike the path, this tells one item of a list from another.
    pub(super) fn pointer(&self) -> String {
        match *self {
            Self::Root => String::new(),
            Self::Field(parent, name) | Self::Entry(parent, name) => format!("{}/{name:?}", parent.pointer()),
            Self::Item(parent, index) => format!("{}/{index}", parent.pointer()),
        }
    }
}

/// The paths that a user has excused, by their field names alone: `spec.ports.name` covers `^.spec.ports[*].name`.
#[derive(Debug)]
pub struct Waivers(HashSet<Vec<String>>);

impl Waivers {
    /// A path that does not parse, or is empty, excuses nothing; `^` excuses everything.
    pub fn new(paths: &[&str]) -> Self {
        Self(paths.iter().filter_map(|path| parse(path)).collect())
    }

    pub fn covers(&self, path: &Path) -> bool {
        let mut prefix: Vec<String> = Vec::new();
        self.0.contains(&prefix)
            || path.fields().any(|name| {
                prefix.push(name.to_owned());
                self.0.contains(&prefix)
            })
    }
}

fn parse(path: &str) -> Option<Vec<String>> {
    let path = Some(path.trim()).filter(|path| !path.is_empty())?;
    let mut rest = path.strip_prefix(['^', '$']).unwrap_or(path);
    let mut fields: Vec<String> = Vec::new();
    while !rest.is_empty() {
        if rest.starts_with("[\"") {
            let mut quoted = serde_json::Deserializer::from_str(rest.get(1..)?).into_iter::<String>();
            fields.push(quoted.next()?.ok()?);
            rest = rest.get(1 + quoted.byte_offset()..)?.strip_prefix(']')?;
        } else if let Some(quoted) = rest.strip_prefix("['") {
            let (name, after) = quoted.split_once("']")?;
            fields.push(name.to_owned());
            rest = after;
        } else if let Some(index) = rest.strip_prefix('[') {
            rest = index.trim_start_matches(|c: char| c == '*' || c.is_ascii_digit()).strip_prefix(']')?;
        } else {
            rest = rest.strip_prefix('.').unwrap_or(rest);
            let (name, after) = rest.split_at(rest.find(['.', '[']).unwrap_or(rest.len()));
            if !matches!(name, "" | "*") {
                fields.push(name.to_owned());
            }
            rest = after;
        }
    }
    Some(fields)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn path(steps: &[&str]) -> Path {
        Path(steps.iter().map(|&name| if name == "<each>" { Step::Each } else { Step::Field(name.into()) }).collect())
    }

    #[test]
    fn a_waiver_covers_what_lies_at_or_under_it() {
        let port = path(&["spec", "ports", "<each>", "name"]);
        for waiver in [
            "^.spec.ports[*].name",
            ".spec.ports[].name",
            "spec.ports[0].name",
            "$.spec.ports.*.name",
            "spec.ports.name",
            "spec['ports']",
            " spec ",
            "^",
            ".",
        ] {
            assert!(Waivers::new(&[waiver]).covers(&port), "{waiver}");
        }
        for waiver in ["spec.port", "spec.ports.name.first", "ports", "", "spec[", "spec[\"ports", "spec.ports[x]"] {
            assert!(!Waivers::new(&[waiver]).covers(&port), "{waiver}");
        }
        assert!(!Waivers::new(&["spec.a"]).covers(&path(&["spec", "a.b"])));
    }

    #[test]
    fn a_written_path_covers_itself_and_no_sibling() {
        let mut rng = fastrand::Rng::with_seed(4);
        let alphabet = ['a', 'é', '.', '[', ']', '"', '\'', '\\', '*', ' ', '^', '$', '0', '\n'];
        for _ in 0..2000 {
            let name: String = (0..rng.usize(..5)).map(|_| rng.choice(alphabet).unwrap()).collect();
            let own = path(&["spec", "<each>", &name]);
            let waivers = Waivers::new(&[&own.to_string()]);
            assert!(waivers.covers(&own), "{own}");
            assert!(!waivers.covers(&path(&["spec", "<each>", &format!("{name}a")])), "{own}");
        }
    }
}
