//! Where each image lives in a mirror.
//!
//! `quay.io/a/b` becomes `PREFIX/quay.io/a/b`, so that one rule for each source registry covers all its images.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::decide::api;
use crate::decide::base::reference::{Digest, Reference, Target};

/// An annotation on a mirror's ClusterCatalog: the image that it was cut from, which a later run reads in its place.
pub const MIRRORED_FROM: &str = "ratline/mirrored-from";

/// What a ClusterCatalog keeps in the mirror, so that extensions select and rank it as before.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Heading {
    pub name: String,
    pub priority: i32,
    pub labels: BTreeMap<String, String>,
    /// The image that it was cut from. `None` for a folder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
}

impl Heading {
    /// Under the mirror's prefix.
    pub fn repository(&self) -> String {
        format!("catalogs/{}", component(&self.name))
    }

    /// This heading with the labels that only an `earlier` one has, by which other extensions may select the catalog.
    pub fn after(mut self, earlier: &Self) -> Self {
        self.labels = earlier.labels.clone().into_iter().chain(self.labels).collect();
        self.source = self.source.or_else(|| earlier.source.clone());
        self
    }
}

/// A catalog's tag that never moves, such as `v3-0123456789ab`. The number tells the newest where `latest` cannot be
/// moved, and the start of the digest keeps two runs at once from choosing the same tag.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Edition {
    pub number: u32,
    hex: String,
}

impl Edition {
    pub fn new(number: u32, digest: &Digest) -> Self {
        Self { number, hex: format!("{:.12}", digest.hex()) }
    }

    /// `None` for any other tag.
    pub fn of_tag(tag: &str) -> Option<Self> {
        let (number, hex) = tag.strip_prefix('v')?.split_once('-')?;
        let edition = Self { number: number.parse().ok()?, hex: hex.to_owned() };
        (hex.len() == 12 && hex.bytes().all(|byte| byte.is_ascii_hexdigit()) && edition.to_string() == tag)
            .then_some(edition)
    }

    pub fn names(&self, digest: &Digest) -> bool {
        digest.hex().starts_with(&self.hex)
    }
}

impl fmt::Display for Edition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "v{}-{}", self.number, self.hex)
    }
}

/// `REGISTRY[/PREFIX]`.
#[derive(Clone, Debug)]
pub struct Mirror {
    pub registry: String,
    /// Empty, or with a final slash.
    pub prefix: String,
}

impl FromStr for Mirror {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim_end_matches('/');
        let (host, prefix) =
            text.split_once('/').map_or((text, String::new()), |(host, path)| (host, format!("{path}/")));
        let example: Reference = format!("{host}/{prefix}a/b").parse().map_err(|cause| format!("{cause}"))?;
        // A mistyped folder must not become a name on Docker Hub.
        if example.registry != host {
            return Err("expected a registry's host, as in registry.example.com/mirror, or oci:DIR".to_owned());
        }
        Ok(Self { registry: example.registry, prefix })
    }
}

/// The repository of `image` under a mirror's prefix.
pub fn repository(image: &Reference) -> String {
    format!("{}/{}", component(&image.registry), image.repository)
}

/// The tag that keeps an image which has no other.
pub fn digest_tag(digest: &Digest) -> String {
    format!("digest-{:.64}", digest.hex())
}

/// A name as one part of a repository's path, in which `host:5000` is `host-5000`.
pub(super) fn component(name: &str) -> String {
    let words = |part: &str| {
        let words = part.split(|c: char| !c.is_ascii_alphanumeric() && c != '-').map(|word| word.trim_matches('-'));
        Vec::from_iter(words.filter(|word| !word.is_empty())).join("-")
    };
    Vec::from_iter(name.to_ascii_lowercase().split('.').map(words).filter(|part| !part.is_empty())).join(".")
}

impl Mirror {
    /// Always by tag: registries collect manifests that have none, so an image by digest is given one.
    pub fn place(&self, image: &Reference) -> Reference {
        let tag = match &image.target {
            Target::Tag(tag) => tag.clone(),
            Target::Digest(digest) => digest_tag(digest),
        };
        self.at(&repository(image), tag)
    }

    pub fn catalog(&self, heading: &Heading) -> Reference {
        self.at(&heading.repository(), "latest".to_owned())
    }

    pub fn cluster_catalog(&self, heading: &Heading, digest: &Digest) -> Value {
        let mut metadata = json!({"name": heading.name});
        if !heading.labels.is_empty() {
            metadata["labels"] = json!(heading.labels);
        }
        if let Some(source) = &heading.source {
            metadata["annotations"] = json!({MIRRORED_FROM: source});
        }
        let source = json!({"type": "Image", "image": {"ref": self.catalog(heading).at(digest.clone())}});
        json!({
            "apiVersion": api::VERSION, "kind": "ClusterCatalog", "metadata": metadata,
            "spec": {"priority": heading.priority, "source": source},
        })
    }

    pub fn at(&self, repository: &str, tag: String) -> Reference {
        let repository = format!("{}{repository}", self.prefix);
        Reference { registry: self.registry.clone(), repository, target: Target::Tag(tag) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_registry_gets_a_valid_place() {
        let mirror: Mirror = "m.test:5000/a/b/".parse().unwrap();
        for (image, place) in [
            ("busybox", "docker.io/library/busybox:latest"),
            ("Quay--x.IO:443/x/y:1", "quay--x.io-443/x/y:1"),
            ("[fd00::1]:5000/x:1", "fd00-1-5000/x:1"),
        ] {
            let expected = format!("m.test:5000/a/b/{place}").parse().unwrap();
            assert_eq!(mirror.place(&image.parse().unwrap()), expected);
        }
        for wrong in ["folder", "./folder", "https://m.test", "m.test/A", "m.test/a:1", ""] {
            assert!(wrong.parse::<Mirror>().is_err(), "{wrong}");
        }
    }
}
