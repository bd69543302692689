//! Where each image lives in a mirror, and the configuration that sends pulls there.
//!
//! `quay.io/a/b` becomes `PREFIX/quay.io/a/b`, so that one rule for each source registry covers all its images.

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::decide::api;
use crate::decide::base::reference::{DOCKER_HUB, Digest, Reference, Target};

/// What a ClusterCatalog keeps in the mirror, so that extensions select and rank it as before.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Heading {
    pub name: String,
    pub priority: i32,
    pub labels: BTreeMap<String, String>,
}

impl Heading {
    /// Under the mirror's prefix.
    pub fn repository(&self) -> String {
        format!("catalogs/{}", component(&self.name))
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

/// A name as one part of a repository's path, in which `host:5000` is `host-5000`.
fn component(name: &str) -> String {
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
            Target::Digest(digest) => format!("digest-{:.64}", digest.hex()),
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
        let source = json!({"type": "Image", "image": {"ref": self.catalog(heading).at(digest.clone())}});
        json!({
            "apiVersion": api::VERSION, "kind": "ClusterCatalog", "metadata": metadata,
            "spec": {"priority": heading.priority, "source": source},
        })
    }

    /// For ratline, CRI-O and Podman. A registry's name needs no escaping in TOML.
    pub fn registries_conf(&self, sources: &BTreeSet<&str>, insecure: bool) -> String {
        let insecure = if insecure { "insecure = true\n" } else { "" };
        let own = (!insecure.is_empty() && !sources.contains(self.registry.as_str()))
            .then(|| format!("[[registry]]\nlocation = \"{}/{}catalogs\"\n{insecure}", self.registry, self.prefix));
        let tables = sources.iter().map(|source| {
            let same = if *source == self.registry { insecure } else { "" };
            let mirror = format!("{}/{}{}", self.registry, self.prefix, component(source));
            format!("[[registry]]\nlocation = \"{source}\"\n{same}\n[[registry.mirror]]\nlocation = \"{mirror}\"\n{insecure}")
        });
        Vec::from_iter(tables.chain(own)).join("\n")
    }

    /// containerd's `certs.d/SOURCE/hosts.toml`.
    pub fn hosts_toml(&self, source: &str, plain_http: bool, skip_verify: bool) -> String {
        let server = if source == DOCKER_HUB { "registry-1.docker.io" } else { source };
        let scheme = if plain_http { "http" } else { "https" };
        let url = format!("{scheme}://{}/v2/{}{}", self.registry, self.prefix, component(source));
        let skip = if skip_verify && !plain_http { "skip_verify = true\n" } else { "" };
        format!(
            "server = \"https://{server}\"\n\n[host.\"{url}\"]\ncapabilities = [\"pull\", \"resolve\"]\noverride_path = true\n{skip}"
        )
    }

    fn at(&self, repository: &str, tag: String) -> Reference {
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
