//! `registries.conf`: where an image is really pulled from. Mirrors come in order, then the location.

use serde::Deserialize;
use serde_json::{Map, Value};

use super::logins;
use crate::decide::base::reference::{Invalid, Reference, SCOPE_FORMS, is_scope, specificity, strip_scope};

#[derive(Default, Deserialize)]
pub(super) struct Registries {
    #[serde(default, rename = "registry")]
    tables: Vec<Table>,
    #[serde(default, rename = "registries")]
    lists: Lists,
    #[serde(rename = "credential-helpers")]
    helpers: Option<Vec<String>>,
}

/// Version 1 of the format: `[registries.block]` and `[registries.insecure]`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Lists {
    block: List,
    insecure: List,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct List {
    registries: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Table {
    prefix: String,
    location: String,
    insecure: bool,
    blocked: bool,
    mirror_by_digest_only: bool,
    mirror: Vec<Mirror>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Mirror {
    location: String,
    #[serde(default)]
    insecure: bool,
    #[serde(default)]
    pull_from_mirror: PullFrom,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum PullFrom {
    #[default]
    #[serde(alias = "")]
    All,
    DigestOnly,
    TagOnly,
}

/// One place to ask for an image.
pub(super) struct Location {
    pub(super) reference: Reference,
    pub(super) insecure: bool,
}

impl Table {
    fn prefix(&self) -> &str {
        if self.prefix.is_empty() { &self.location } else { &self.prefix }.trim_end_matches('/')
    }

    /// Refuses a table that could not do what it says.
    fn check(&self) -> Result<(), String> {
        let mut places = [&self.prefix, &self.location].into_iter().chain(self.mirror.iter().map(|it| &it.location));
        // Only what follows the `@` is shown, since a URL may hold a password.
        if let Some(place) = places.find_map(|place| place.split_once("://")?.1.rsplit('@').next()) {
            return Err(format!("the location {place:?} is written with a scheme; leave that out"));
        }
        let prefix = self.prefix();
        if prefix.is_empty() || self.mirror.iter().any(|mirror| mirror.location.trim_end_matches('/').is_empty()) {
            return Err("a registry or a mirror has no location".to_owned());
        }
        let restricts = self.blocked || !self.mirror.is_empty() || prefix != self.location.trim_end_matches('/');
        if restricts && !is_scope(prefix) {
            return Err(format!("{prefix:?} can match no image; {SCOPE_FORMS}"));
        }
        Ok(())
    }
}

/// containers/image reads keys in any case.
fn fold_keys(value: Value) -> Result<Value, String> {
    match value {
        Value::Array(items) => items.into_iter().map(fold_keys).collect(),
        Value::Object(fields) => {
            let mut folded = Map::new();
            // The keys under `aliases` are short names, which are not used here.
            for (key, value) in fields.into_iter().filter(|(key, _)| key != "aliases") {
                if folded.insert(key.to_lowercase(), fold_keys(value)?).is_some() {
                    return Err(format!("the key {key:?} is given twice"));
                }
            }
            Ok(folded.into())
        }
        other => Ok(other),
    }
}

impl Registries {
    /// Adds one file's tables, which replace those of earlier files that have the same prefix. Within a file, the first
    /// counts.
    pub(super) fn add(&mut self, text: &str) -> Result<(), String> {
        let file = fold_keys(toml::from_str(text).map_err(|error| error.to_string())?)?;
        let Self { mut tables, lists: Lists { block, insecure }, helpers } =
            serde_path_to_error::deserialize(file).map_err(|error| error.to_string())?;
        let lists = |list: &List, location: &str| {
            list.registries.iter().any(|listed| listed.trim_end_matches('/') == location.trim_end_matches('/'))
        };
        tables.extend(block.registries.iter().chain(&insecure.registries).map(|location| Table {
            location: location.clone(),
            blocked: lists(&block, location),
            insecure: lists(&insecure, location),
            ..Table::default()
        }));
        for table in &tables {
            table.check()?;
            let differs = |other: &Table| (other.blocked, other.insecure) != (table.blocked, table.insecure);
            if tables.iter().any(|other| other.prefix() == table.prefix() && differs(other)) {
                return Err(format!("the tables for {:?} differ in blocked or insecure; keep one", table.prefix()));
            }
        }
        self.tables.extend(tables.into_iter().rev());
        self.helpers = helpers.or(self.helpers.take());
        Ok(())
    }

    /// Where to look for logins, in order: in the files, or by asking a helper.
    pub(super) fn credential_stores(&self) -> Vec<String> {
        self.helpers.clone().filter(|helpers| !helpers.is_empty()).unwrap_or_else(|| vec![logins::FILES.to_owned()])
    }

    /// The places to ask for `image`, in order. If its tag is `resolved` to a digest, mirrors of either kind count.
    ///
    /// A blocked registry is left out, also where it is named as a mirror. Its own mirrors are not: that is how a
    /// cluster is told never to contact the source.
    pub(super) fn locate(&self, image: &Reference, resolved: bool) -> Result<Vec<Location>, Invalid> {
        let name = image.to_string();
        let Some((table, rest)) = self.table(&name) else {
            return Ok(vec![Location { reference: image.clone(), insecure: false }]);
        };
        let by_tag = image.digest().is_none();
        let by_digest = image.digest().is_some() || resolved;
        let mirrors = table.mirror.iter().filter(|mirror| match mirror.pull_from_mirror {
            PullFrom::All => by_digest || !table.mirror_by_digest_only,
            PullFrom::DigestOnly => by_digest,
            PullFrom::TagOnly => by_tag,
        });
        let origin = (!table.blocked).then_some((&table.location, table.insecure));
        let mut places = Vec::new();
        for (location, insecure) in mirrors.map(|mirror| (&mirror.location, mirror.insecure)).chain(origin) {
            let reference = match location.trim_end_matches('/') {
                "" => image.clone(),
                location => format!("{location}{rest}").parse()?,
            };
            places.extend(self.exactly(reference).map(|place| Location { insecure, ..place }));
        }
        Ok(places)
    }

    /// The place that `reference` itself names, unless that is blocked.
    pub(super) fn exactly(&self, reference: Reference) -> Option<Location> {
        match self.table(&reference.to_string()) {
            Some((Table { blocked: true, .. }, _)) => None,
            table => Some(Location { insecure: table.is_some_and(|(table, _)| table.insecure), reference }),
        }
    }

    /// The most specific table that covers a reference, and what follows its prefix there.
    fn table<'a>(&self, reference: &'a str) -> Option<(&Table, &'a str)> {
        let covering = self.tables.iter().filter_map(|table| Some((table, strip_scope(reference, table.prefix())?)));
        covering.max_by_key(|(table, _)| specificity(table.prefix()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONF: &str = r#"
        unqualified-search-registries = ["example.com"]
        [[registry]]
        location = "a.io"
        mirror = [
          { location = "all.io/a" },
          { location = "digests.io", pull-from-mirror = "digest-only" },
          { location = "tags.io", pull-from-mirror = "tag-only" },
        ]
        [[registry]]
        prefix = "a.io/moved"
        location = "b.io/here"
        mirror-by-digest-only = true
        mirror = [{ location = "digests.io/moved" }]
        [[registry]]
        prefix = "*.closed.io"
        blocked = true
        [[registry]]
        prefix = "docker.io"
        blocked = true
        mirror = [{ location = "hub.io" }]
    "#;

    #[test]
    fn mirrors_come_in_order_before_the_location() {
        let mut registries = Registries::default();
        registries.add(&CONF.replace('\n', "\r\n")).unwrap();
        let names = |image: &str| -> Vec<String> {
            registries.locate(&image.parse().unwrap(), false).unwrap().iter().map(|at| at.reference.name()).collect()
        };
        let digest = format!("@sha256:{}", "0".repeat(64));
        assert_eq!(names("a.io/x:1"), ["all.io/a/x", "tags.io/x", "a.io/x"]);
        assert_eq!(names(&format!("a.io/x{digest}")), ["all.io/a/x", "digests.io/x", "a.io/x"]);
        assert_eq!(names("a.io/moved/x:1"), ["b.io/here/x"]);
        assert_eq!(names(&format!("a.io/moved{digest}")), ["digests.io/moved", "b.io/here"]);
        assert_eq!(names("busybox"), ["hub.io/library/busybox"]);
        assert_eq!(names("other.io/x"), ["other.io/x"]);
        assert!(names("eu.closed.io/x").is_empty());
    }
}
