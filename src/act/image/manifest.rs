//! Manifests, indexes and configs, in their OCI and Docker forms. Only digests and sizes are read from a descriptor:
//! its `urls` are never followed, and its media type is not believed.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::Fault;
use super::reference::{Digest, Target};
use super::registry::Session;

pub(super) const ACCEPT: &str = "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json, */*";

const MAX_NESTED_INDEXES: usize = 4;

/// An image manifest, or an index if it has `manifests`.
#[derive(Deserialize)]
pub(super) struct Manifest {
    manifests: Option<Vec<Descriptor>>,
    config: Option<Descriptor>,
    layers: Option<Vec<Descriptor>>,
}

#[derive(Deserialize)]
pub(super) struct Descriptor {
    pub(super) digest: Digest,
    pub(super) size: u64,
    platform: Option<Platform>,
}

#[derive(Deserialize)]
struct Platform {
    #[serde(default)]
    os: String,
    #[serde(default)]
    architecture: String,
}

impl Manifest {
    /// The manifest or index that the session's reference names, and its digest: one request.
    pub(super) async fn fetch(session: &Session<'_>) -> Result<(Digest, Self), Fault> {
        match &session.reference.target {
            Target::Tag(tag) => fetch(session, &format!("manifests/{tag}"), None).await,
            Target::Digest(digest) => fetch(session, &format!("manifests/{digest}"), Some(digest)).await,
        }
    }

    /// This manifest, or the one that this index holds for the platform.
    pub(super) async fn for_platform(mut self, session: &Session<'_>) -> Result<Self, Fault> {
        for _ in 0..=MAX_NESTED_INDEXES {
            let Some(entries) = &self.manifests else { return Ok(self) };
            let digest = choose(entries, architecture())?;
            self = fetch(session, &format!("manifests/{digest}"), Some(digest)).await?.1;
        }
        Err(Fault::Protocol(format!("the image nests more than {MAX_NESTED_INDEXES} indexes")))
    }

    pub(super) fn layers(&self) -> &[Descriptor] {
        self.layers.as_deref().unwrap_or_default()
    }

    pub(super) async fn label(&self, session: &Session<'_>, name: &str) -> Result<Option<String>, Fault> {
        #[derive(Deserialize)]
        struct Config {
            config: Option<Container>,
        }
        #[derive(Deserialize)]
        struct Container {
            #[serde(rename = "Labels")]
            labels: Option<BTreeMap<String, String>>,
        }
        let Some(Descriptor { digest, .. }) = &self.config else { return Ok(None) };
        let (_, config): (Digest, Config) = fetch(session, &format!("blobs/{digest}"), Some(digest)).await?;
        Ok(config.config.and_then(|container| container.labels?.remove(name)))
    }

    pub(super) fn check_kind(&self) -> Result<(), Fault> {
        let known = self.manifests.is_some() || self.config.is_some();
        known.then_some(()).ok_or_else(|| Fault::Protocol("the manifest is neither OCI nor Docker schema 2".to_owned()))
    }
}

/// A JSON document, verified against `expected`, or else against the digest that the registry gives for it.
async fn fetch<T: DeserializeOwned>(
    session: &Session<'_>,
    path: &str,
    expected: Option<&Digest>,
) -> Result<(Digest, T), Fault> {
    let response: reqwest::Response = session.get(path).await?;
    let announced = response.headers().get("docker-content-digest").and_then(|value| value.to_str().ok());
    let expected: Option<Digest> = expected.cloned().or_else(|| announced?.to_owned().try_into().ok());
    let limit = session.puller.limits.max_manifest_bytes;
    let too_big = || Fault::Limit { what: format!("the size of {path}"), limit, flag: "max-manifest-bytes" };
    let body = session.body(response, limit).await?.ok_or_else(too_big)?;
    let mut hasher = expected.as_ref().map(Digest::hasher).unwrap_or_default();
    hasher.update(&body);
    let digest = hasher.finish();
    if let Some(expected) = expected.filter(|expected| *expected != digest) {
        return Err(Fault::Corrupt(expected));
    }
    let malformed = |error: serde_json::Error| {
        Fault::Protocol(format!("{path} is malformed at line {}, column {}", error.line(), error.column()))
    };
    Ok((digest, serde_json::from_slice(&body).map_err(malformed)?))
}

/// The entry for Linux on `architecture`, else one that names no platform.
fn choose<'a>(entries: &'a [Descriptor], architecture: &str) -> Result<&'a Digest, Fault> {
    let find = |wanted: (&str, &str)| {
        entries.iter().find(|entry| {
            entry.platform.as_ref().map_or(("", ""), |platform| (&platform.os, &platform.architecture)) == wanted
        })
    };
    let entry = find(("linux", architecture)).or_else(|| find(("", "")));
    let missing = || Fault::Protocol(format!("the image index has no entry for linux/{architecture}"));
    entry.map(|entry| &entry.digest).ok_or_else(missing)
}

/// This machine's architecture, by Go's name for it.
fn architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "x86" => "386",
        "aarch64" => "arm64",
        "powerpc64" => "ppc64le",
        same => same,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_index_yields_the_platform_or_else_an_entry_that_names_none() {
        let entry = |digit: &str, platform| json!({"digest": format!("sha256:{}", digit.repeat(64)), "size": 1, "platform": platform});
        let entries: Vec<Descriptor> = serde_json::from_value(json!([
            entry("1", json!({"os": "windows", "architecture": "amd64"})),
            entry("2", json!(null)),
            entry("3", json!({"os": "linux", "architecture": "amd64"})),
        ]))
        .unwrap();
        assert!(choose(&entries, "amd64").unwrap().hex().starts_with('3'));
        assert!(choose(&entries, "arm64").unwrap().hex().starts_with('2'));
        let refusal = choose(&entries[..1], "amd64").unwrap_err();
        assert_eq!(refusal.to_string(), "the image index has no entry for linux/amd64");
    }
}
