//! Manifests, indexes and configs, in their OCI and Docker forms. A descriptor's `urls` are never followed, and a
//! layer's media type does not decide how it is unpacked.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use http::{Method, header};
use reqwest::Response;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

use super::error::Fault;
use super::session::{EarlierCopy, Request, Session};
use crate::decide::base::reference::{Digest, Target};

pub(super) const OCI_INDEX: &str = "application/vnd.oci.image.index.v1+json";
pub(super) const OCI_MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
pub(super) const MAX_NESTED_INDEXES: usize = 4;

/// An image manifest or an index, with the bytes that its digest covers.
#[derive(Clone)]
pub(super) struct Manifest {
    pub(super) digest: Digest,
    pub(super) media_type: String,
    pub(super) bytes: Bytes,
    /// `None` unless it is an index.
    pub(super) entries: Option<Vec<Descriptor>>,
    pub(super) config: Option<Descriptor>,
    pub(super) layers: Vec<Descriptor>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Descriptor {
    pub(super) digest: Digest,
    pub(super) size: u64,
    pub(super) media_type: Option<String>,
    pub(super) artifact_type: Option<String>,
    pub(super) annotations: Option<BTreeMap<String, String>>,
    pub(super) urls: Option<IgnoredAny>,
    platform: Option<Platform>,
}

#[derive(Clone, Deserialize)]
struct Platform {
    #[serde(default)]
    os: String,
    #[serde(default)]
    architecture: String,
}

impl Manifest {
    pub(super) fn parse(bytes: Bytes, digest: Digest, served_as: Option<&str>) -> Result<Self, Fault> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Fields {
            media_type: Option<String>,
            manifests: Option<Vec<Descriptor>>,
            config: Option<Descriptor>,
            layers: Option<Vec<Descriptor>>,
        }
        let Fields { media_type, manifests, config, layers } = json(&bytes, &format!("manifest {digest}"))?;
        if manifests.is_none() && config.is_none() {
            return Err(Fault::Protocol("the manifest is neither OCI nor Docker schema 2".to_owned()));
        }
        let implied = served_as.unwrap_or(if manifests.is_some() { OCI_INDEX } else { OCI_MANIFEST });
        let media_type = media_type.unwrap_or_else(|| implied.to_owned());
        Ok(Self { digest, media_type, bytes, entries: manifests, config, layers: layers.unwrap_or_default() })
    }

    /// How an index lists it.
    pub(super) fn descriptor(&self) -> Value {
        json!({"mediaType": self.media_type, "digest": self.digest, "size": self.bytes.len()})
    }

    /// One request, except in a copy. There the registry only says what a tag stands for, and a manifest that has
    /// arrived is read from the destination, since each GET counts against Docker Hub's quota.
    pub(super) async fn fetch(session: &Session, target: &Target) -> Result<Self, Fault> {
        if let Some(earlier) = &session.earlier {
            let digest = match target {
                Target::Digest(digest) => Some(digest.clone()),
                Target::Tag(_) => head(session, target).await?,
            };
            if let Some(digest) = digest
                && let Some(manifest) = Self::arrived(earlier, digest).await
            {
                return Ok(manifest);
            }
        }
        Self::download(session, target).await
    }

    /// `None` whatever is wrong, since the source is then asked.
    async fn arrived(earlier: &EarlierCopy, digest: Digest) -> Option<Self> {
        match earlier {
            EarlierCopy::Layout(folder) => {
                let bytes = tokio::fs::read(blob_path(folder, &digest)).await.ok()?;
                if Digest::of(&bytes) == digest { Self::parse(bytes.into(), digest, None).ok() } else { None }
            }
            EarlierCopy::Registry(_, is_down) if is_down.load(Relaxed) => None,
            EarlierCopy::Registry(session, is_down) => {
                let outcome = Self::download(session, &Target::Digest(digest)).await;
                is_down.fetch_or(matches!(outcome, Err(Fault::Stalled(_))), Relaxed);
                outcome.ok()
            }
        }
    }

    async fn download(session: &Session, target: &Target) -> Result<Self, Fault> {
        let path = format!("manifests/{target}");
        let response = session.get(&path).await?;
        let served_as =
            text_header(&response, header::CONTENT_TYPE.as_str()).filter(|it| it.starts_with("application/vnd."));
        let expected = match target {
            Target::Digest(digest) => Some(digest.clone()),
            Target::Tag(_) => announced_digest(&response),
        };
        let (digest, bytes) = verified(session, response, &path, expected).await?;
        Self::parse(bytes.into(), digest, served_as.as_deref())
    }

    /// What `target` stands for. A HEAD does not count against Docker Hub's quota, so a GET is sent only to a registry
    /// that gives no digest for a HEAD.
    pub(super) async fn resolve(session: &Session, target: &Target) -> Result<Digest, Fault> {
        match (head(session, target).await?, target) {
            (Some(_), Target::Digest(requested)) => Ok(requested.clone()),
            (Some(digest), Target::Tag(_)) => Ok(digest),
            (None, _) => Ok(Self::download(session, target).await?.digest),
        }
    }

    /// This platform's manifest, and the digests on the way to it: this one's first, and its own last.
    pub(super) async fn for_platform(mut self, session: &Session) -> Result<(Self, Vec<Digest>), Fault> {
        let mut digests = Vec::new();
        for _ in 0..=MAX_NESTED_INDEXES {
            digests.push(self.digest.clone());
            let Some(entries) = &self.entries else { return Ok((self, digests)) };
            self = Self::fetch(session, &Target::Digest(choose(entries, architecture())?.clone())).await?;
        }
        Err(Fault::Protocol(format!("the image nests more than {MAX_NESTED_INDEXES} indexes")))
    }

    pub(super) async fn label(&self, session: &Session, name: &str) -> Result<Option<String>, Fault> {
        #[derive(Deserialize)]
        struct Config {
            config: Option<Container>,
        }
        #[derive(Deserialize)]
        struct Container {
            #[serde(rename = "Labels")]
            labels: Option<BTreeMap<String, String>>,
        }
        let Some(descriptor) = &self.config else { return Ok(None) };
        let config: Config = json(&descriptor.read(session).await?, &format!("config {}", descriptor.digest))?;
        Ok(config.config.and_then(|container| container.labels?.remove(name)))
    }
}

impl Descriptor {
    /// A blob that is small enough to hold in memory, such as a config.
    pub(super) async fn read(&self, session: &Session) -> Result<Vec<u8>, Fault> {
        let path = format!("blobs/{}", self.digest);
        Ok(verified(session, session.get(&path).await?, &path, Some(self.digest.clone())).await?.1)
    }
}

/// Where an OCI layout keeps a manifest or a blob.
pub(super) fn blob_path(layout: &Path, digest: &Digest) -> PathBuf {
    layout.join("blobs").join(digest.to_string().replace(':', "/"))
}

/// The digest that the registry gives for a HEAD, if it gives one.
async fn head(session: &Session, target: &Target) -> Result<Option<Digest>, Fault> {
    match session.send(&Request::new(Method::HEAD, format!("manifests/{target}"))).await {
        Ok(response) => Ok(announced_digest(&response)),
        Err(Fault::Status(status)) if matches!(status.as_u16(), 400 | 405 | 501) => Ok(None),
        Err(fault) => Err(fault),
    }
}

fn text_header(response: &Response, name: &str) -> Option<String> {
    Some(response.headers().get(name)?.to_str().ok()?.to_owned())
}

/// A header that cannot be read counts as none, and the digest is then worked out from the content.
pub(super) fn announced_digest(response: &Response) -> Option<Digest> {
    text_header(response, "docker-content-digest")?.try_into().ok()
}

/// A whole body and its digest, which must be the `expected` one if there is any.
async fn verified(
    session: &Session,
    response: Response,
    path: &str,
    expected: Option<Digest>,
) -> Result<(Digest, Vec<u8>), Fault> {
    let limit = session.shared.limits.max_manifest_bytes;
    let too_big = || Fault::Limit { what: format!("the size of {path}"), limit, flag: "max-manifest-bytes" };
    let body = session.body(response, limit).await?.ok_or_else(too_big)?;
    let mut hasher = expected.as_ref().map(Digest::hasher).unwrap_or_default();
    hasher.update(&body);
    let digest = hasher.finish();
    match expected {
        Some(expected) if expected != digest => Err(Fault::Corrupt(expected)),
        _ => Ok((digest, body)),
    }
}

pub(super) fn json<T: DeserializeOwned>(bytes: &[u8], what: &str) -> Result<T, Fault> {
    serde_json::from_slice(bytes).map_err(|error| {
        Fault::Protocol(format!("{what} is malformed at line {}, column {}", error.line(), error.column()))
    })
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
