//! `registries.conf`: where an image is really pulled from. Mirrors come in order, then the location.

use serde::Deserialize;

use super::reference::{Invalid, Reference, specificity, strip_scope};

#[derive(Default, Deserialize)]
pub(super) struct Registries {
    #[serde(default, rename = "registry")]
    tables: Vec<Table>,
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
}

impl Registries {
    /// Adds one file's tables. A later table replaces an earlier one of the same prefix.
    pub(super) fn add(&mut self, text: &str) -> Result<(), toml::de::Error> {
        self.tables.extend(toml::from_str::<Self>(text)?.tables);
        Ok(())
    }

    /// The places to ask for `image`, in order. A blocked registry is left out, but its mirrors are not: that is how
    /// a cluster is told never to contact the source.
    pub(super) fn locate(&self, image: &Reference) -> Result<Vec<Location>, Invalid> {
        let name = image.to_string();
        let covering = self.tables.iter().filter_map(|table| Some((table, strip_scope(&name, table.prefix())?)));
        let Some((table, rest)) = covering.max_by_key(|(table, _)| specificity(table.prefix())) else {
            return Ok(vec![Location { reference: image.clone(), insecure: false }]);
        };
        let by_digest = image.digest().is_some();
        let mirrors = table.mirror.iter().filter(|mirror| match mirror.pull_from_mirror {
            PullFrom::All => by_digest || !table.mirror_by_digest_only,
            PullFrom::DigestOnly => by_digest,
            PullFrom::TagOnly => !by_digest,
        });
        let rewrite = |(location, insecure): (&String, bool)| {
            let reference: Reference = match location.trim_end_matches('/') {
                "" => image.clone(),
                location => format!("{location}{rest}").parse()?,
            };
            Ok(Location { reference, insecure })
        };
        let origin = (!table.blocked).then_some((&table.location, table.insecure));
        mirrors.map(|mirror| (&mirror.location, mirror.insecure)).chain(origin).map(rewrite).collect()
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
            registries.locate(&image.parse().unwrap()).unwrap().iter().map(|at| at.reference.name()).collect()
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
