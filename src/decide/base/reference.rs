//! Image references and digests, read as a pod reads them: short names mean Docker Hub, no tag means `latest`, and a
//! digest wins over a tag. Whatever parses here is safe in a URL path and as a file name.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256, Sha512};

pub(crate) const DOCKER_HUB: &str = "docker.io";

/// Why a text is not an image reference.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Invalid {
    #[error("the registry must be a host name or address with an optional port, and no scheme")]
    Registry,
    #[error("the repository must be lowercase letters and digits, joined by '/', '.', '_' or '-', 255 at most")]
    Repository,
    #[error("a tag has 1 to 128 letters, digits, '_', '.' or '-', and starts with neither of the last two")]
    Tag,
    #[error("a digest is 'sha256:' and 64 lowercase hex digits, or 'sha512:' and 128")]
    Digest,
}

/// The name of some content: `algorithm:hex`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Digest(String);

impl Digest {
    /// The SHA-256 of `bytes`.
    pub(crate) fn of(bytes: &[u8]) -> Self {
        let mut hasher = Hasher::default();
        hasher.update(bytes);
        hasher.finish()
    }

    /// A hasher whose result can be compared with this digest.
    pub(crate) fn hasher(&self) -> Hasher {
        if self.0.starts_with("sha512:") { Hasher::Sha512(Sha512::new()) } else { Hasher::default() }
    }

    pub(crate) fn hex(&self) -> &str {
        self.0.split_once(':').map_or("", |(_, hex)| hex)
    }
}

impl TryFrom<String> for Digest {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        let (algorithm, hex) = text.split_once(':').ok_or(Invalid::Digest)?;
        let valid = matches!((algorithm, hex.len()), ("sha256", 64) | ("sha512", 128))
            && hex.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        valid.then_some(Self(text)).ok_or(Invalid::Digest)
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Clone)]
pub(crate) enum Hasher {
    Sha256(Sha256),
    Sha512(Sha512),
}

impl Default for Hasher {
    fn default() -> Self {
        Self::Sha256(Sha256::new())
    }
}

impl Hasher {
    pub(crate) fn update(&mut self, bytes: &[u8]) {
        match self {
            Self::Sha256(hasher) => hasher.update(bytes),
            Self::Sha512(hasher) => hasher.update(bytes),
        }
    }

    pub(crate) fn finish(self) -> Digest {
        Digest(match self {
            Self::Sha256(hasher) => format!("sha256:{}", hex::encode(hasher.finalize())),
            Self::Sha512(hasher) => format!("sha512:{}", hex::encode(hasher.finalize())),
        })
    }
}

/// Which image of a repository is meant.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    Tag(String),
    Digest(Digest),
}

/// As it follows `manifests/` in a URL.
impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tag(tag) => f.write_str(tag),
            Self::Digest(digest) => digest.fmt(f),
        }
    }
}

/// A reference in its canonical form.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Reference {
    pub registry: String,
    pub repository: String,
    pub target: Target,
}

impl Reference {
    /// `registry/repository`.
    pub(crate) fn name(&self) -> String {
        format!("{}/{}", self.registry, self.repository)
    }

    pub(crate) fn digest(&self) -> Option<&Digest> {
        match &self.target {
            Target::Digest(digest) => Some(digest),
            Target::Tag(_) => None,
        }
    }

    pub(crate) fn at(&self, digest: Digest) -> Self {
        Self { target: Target::Digest(digest), ..self.clone() }
    }
}

impl FromStr for Reference {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (named, digest): (&str, Option<Digest>) = match text.split_once('@') {
            Some((named, digest)) => (named, Some(digest.to_owned().try_into()?)),
            None => (text, None),
        };
        let (name, tag) = named.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((named, "latest"));
        let (registry, path) = match name.split_once('/') {
            Some(("index.docker.io", path)) => (DOCKER_HUB, path),
            Some((first, path)) if looks_like_host(first) => (first, path),
            _ => (DOCKER_HUB, name),
        };
        let official = registry == DOCKER_HUB && !path.contains('/');
        let repository = if official { format!("library/{path}") } else { path.to_owned() };
        if !is_registry(registry) {
            return Err(Invalid::Registry);
        }
        if repository.len() > 255 || !repository.split('/').all(is_path_component) {
            return Err(Invalid::Repository);
        }
        if !is_tag(tag) {
            return Err(Invalid::Tag);
        }
        let target = digest.map_or_else(|| Target::Tag(tag.to_owned()), Target::Digest);
        Ok(Self { registry: registry.to_owned(), repository, target })
    }
}

impl TryFrom<String> for Reference {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        text.parse()
    }
}

impl From<Reference> for String {
    fn from(reference: Reference) -> Self {
        reference.to_string()
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.target {
            Target::Tag(tag) => write!(f, "{}:{tag}", self.name()),
            Target::Digest(digest) => write!(f, "{}@{digest}", self.name()),
        }
    }
}

/// What follows `scope` in `reference`, if the scope covers it. A scope is a host, `*.domain`, a path under a host or
/// a whole reference, as in `registries.conf` and `policy.json`.
pub(crate) fn strip_scope<'a>(reference: &'a str, scope: &str) -> Option<&'a str> {
    if let Some(domain) = scope.strip_prefix('*').filter(|domain| domain.starts_with('.')) {
        let (host, rest) = reference.split_at_checked(reference.find([':', '/'])?)?;
        return host.ends_with(domain).then_some(rest);
    }
    // After a bare host, a colon starts a port, and that is another registry.
    let boundaries: &[char] = if scope.contains('/') { &['/', ':', '@'] } else { &['/'] };
    reference.strip_prefix(scope).filter(|rest| rest.is_empty() || rest.starts_with(boundaries))
}

/// The way out, for a text that is no scope.
pub(crate) const SCOPE_FORMS: &str =
    "write HOST, *.DOMAIN, HOST/PATH or a whole reference, with no scheme, no final slash and no other '*'";

/// Whether `scope` can cover any reference.
pub(crate) fn is_scope(scope: &str) -> bool {
    let examples = match scope.strip_prefix("*.") {
        Some(domain) => vec![format!("a.{domain}/a:1")],
        None => vec![scope.to_owned(), format!("{scope}/a/a:1")],
    };
    let canonical = examples.iter().filter_map(|example| example.parse::<Reference>().ok());
    canonical.map(String::from).any(|reference| strip_scope(&reference, scope).is_some())
}

/// Orders the scopes that cover one reference, the most specific last.
pub(crate) fn specificity(scope: &str) -> (bool, usize) {
    (!scope.contains('*'), scope.len())
}

/// The entries whose scope covers `image`, the most specific first.
pub(crate) fn covering<'a, T>(
    scopes: &'a BTreeMap<String, T>,
    image: &Reference,
) -> impl Iterator<Item = (&'a String, &'a T)> + use<'a, T> {
    let name = image.to_string();
    let mut found = Vec::from_iter(scopes.iter().filter(|(scope, _)| strip_scope(&name, scope).is_some()));
    found.sort_by_key(|(scope, _)| specificity(scope));
    found.into_iter().rev()
}

fn looks_like_host(first: &str) -> bool {
    first == "localhost" || first.contains(['.', ':']) || first.contains(|c: char| c.is_ascii_uppercase())
}

fn is_registry(registry: &str) -> bool {
    let (host, port) = registry.rsplit_once(':').filter(|(_, port)| !port.contains(']')).unwrap_or((registry, "443"));
    let is_label = |label: &str| {
        !label.is_empty()
            && label.trim_matches('-') == label
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    };
    let is_host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(address) => address.parse::<std::net::Ipv6Addr>().is_ok(),
        None => host.split('.').all(is_label),
    };
    is_host && !port.starts_with('+') && port.parse::<u16>().is_ok()
}

fn is_path_component(component: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    component.starts_with(is_plain)
        && component.ends_with(is_plain)
        && component.split(is_plain).all(|gap| matches!(gap, "." | "_" | "__") || gap.bytes().all(|byte| byte == b'-'))
}

fn is_tag(tag: &str) -> bool {
    (1..=128).contains(&tag.len())
        && !tag.starts_with(['.', '-'])
        && tag.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.' | b'-'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_are_read_as_a_pod_reads_them() {
        let digest = format!("sha256:{}", "a".repeat(64));
        for (text, canonical) in [
            ("busybox", "docker.io/library/busybox:latest".to_owned()),
            ("docker.io/busybox:1", "docker.io/library/busybox:1".to_owned()),
            ("index.docker.io/a/b", "docker.io/a/b:latest".to_owned()),
            ("team/app:v1.0", "docker.io/team/app:v1.0".to_owned()),
            ("localhost/app", "localhost/app:latest".to_owned()),
            ("localhost:5000", "docker.io/library/localhost:5000".to_owned()),
            ("[::1]:5000/a__b/c--d", "[::1]:5000/a__b/c--d:latest".to_owned()),
            (&format!("quay.io/a/b:v1@{digest}"), format!("quay.io/a/b@{digest}")),
        ] {
            assert_eq!(text.parse::<Reference>().unwrap().to_string(), canonical);
        }
    }

    #[test]
    fn a_bad_reference_names_its_bad_part() {
        for (text, part) in [
            ("", Invalid::Repository),
            ("https://quay.io/a", Invalid::Registry),
            ("quay.io:99999/a", Invalid::Registry),
            ("quay.io/A", Invalid::Repository),
            ("quay.io/a/../b", Invalid::Repository),
            ("quay.io/a?b", Invalid::Repository),
            ("quay.io/a:", Invalid::Tag),
            ("quay.io/a:1+2", Invalid::Tag),
            ("quay.io/a@sha256:abc", Invalid::Digest),
            ("user:password@quay.io/a", Invalid::Digest),
        ] {
            assert_eq!(text.parse::<Reference>(), Err(part), "{text}");
        }
    }

    #[test]
    fn a_scope_that_covers_nothing_is_told_apart() {
        let digest = format!("a.io/x@sha256:{}", "a".repeat(64));
        for scope in ["a.io", "localhost", "a:5000", "*.io", "a.io/x", "a.io/x:1", "docker.io/library", &digest] {
            assert!(is_scope(scope), "{scope}");
        }
        for text in
            ["a.io/", "a.io/*", "https://a.io", "*", "*.a.io/x", "*.a.io:1", "a.*.io", "team/x", "index.docker.io"]
        {
            assert!(!is_scope(text), "{text}");
        }
    }

    #[test]
    fn a_scope_ends_at_a_boundary() {
        assert_eq!(strip_scope("a.io/x/y:1", "a.io/x"), Some("/y:1"));
        assert_eq!(strip_scope("a.io/x:1", "a.io/x"), Some(":1"));
        assert_eq!(strip_scope("b.a.io/x:1", "*.a.io"), Some("/x:1"));
        assert_eq!(strip_scope("a.io/xy:1", "a.io/x"), None);
        assert_eq!(strip_scope("a.io:5000/x:1", "a.io"), None);
        assert_eq!(strip_scope("c.io/b.a.io/x:1", "*.a.io"), None);
    }
}
