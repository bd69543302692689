//! Registry credentials, matched to an image by host and path as the kubelet matches them. Nothing here implements
//! `Debug` or `Display`, and no error quotes the input.

use std::collections::BTreeMap;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use serde::Deserialize;

use crate::decide::base::reference::{DOCKER_HUB, Reference};

#[derive(Clone, PartialEq, Eq)]
pub(super) enum Credential {
    Password { user: String, password: String },
    IdentityToken(String),
}

/// Credentials by the registry and path that they are for.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Keyring(Vec<Key>);

#[derive(Clone, PartialEq, Eq)]
struct Key {
    host: String,
    path: String,
    credential: Credential,
}

#[derive(Debug, thiserror::Error)]
#[error("not a Docker config: unexpected JSON at line {line}, column {column}")]
pub struct Malformed {
    line: usize,
    column: usize,
}

impl From<serde_json::Error> for Malformed {
    fn from(error: serde_json::Error) -> Self {
        Self { line: error.line(), column: error.column() }
    }
}

#[derive(Clone, Deserialize)]
pub(super) struct Entry {
    auth: Option<String>,
    username: Option<String>,
    password: Option<String>,
    identitytoken: Option<String>,
}

impl Entry {
    /// `None` if it holds none that can be read. That admits nothing: a registry that wants one refuses the pull.
    pub(super) fn credential(self) -> Option<Credential> {
        if let Some(token) = self.identitytoken.filter(|token| !token.is_empty()) {
            return Some(Credential::IdentityToken(token));
        }
        let Some(auth) = self.auth.filter(|auth| !auth.is_empty()) else {
            return Some(Credential::Password { user: self.username?, password: self.password? });
        };
        // `base64` wraps long lines, and Go's decoder lets that through.
        let pair = STANDARD_PAD_INDIFFERENT.decode(auth.replace(['\r', '\n'], "")).ok()?;
        let (user, password) = str::from_utf8(&pair).ok()?.split_once(':')?;
        Some(Credential::Password { user: user.to_owned(), password: password.to_owned() })
    }
}

impl Keyring {
    /// Adds the entries of a `.dockerconfigjson` or a `.dockercfg`. For one key, later entries are tried first.
    pub fn add(&mut self, config: &[u8]) -> Result<(), Malformed> {
        #[derive(Deserialize)]
        struct Config {
            auths: Option<BTreeMap<String, Entry>>,
        }
        let config = config.strip_prefix("\u{feff}".as_bytes()).unwrap_or(config);
        let entries: BTreeMap<String, Entry> = serde_json::from_slice(config)
            .and_then(|Config { auths }| auths.map_or_else(|| serde_json::from_slice(config), Ok))?;
        for (key, entry) in entries {
            let (host, path) = split_key(&key);
            self.0.extend(entry.credential().map(|credential| Key { host, path, credential }));
        }
        Ok(())
    }

    /// The credentials for `image`, the most specific first.
    pub(super) fn matching(&self, image: &Reference) -> Vec<Credential> {
        let registry = image.registry.to_ascii_lowercase();
        let repository = format!("{}/", image.repository);
        let covers = |key: &&Key| host_matches(&key.host, &registry) && repository.starts_with(&key.path);
        let mut keys: Vec<&Key> = self.0.iter().filter(covers).collect();
        keys.sort_by_key(|key| (!key.host.contains('*'), key.path.len()));
        keys.into_iter().rev().map(|key| key.credential.clone()).collect()
    }
}

/// The host of a key, and its path with a final slash unless empty. A key may be a URL of the registry's API.
pub(super) fn split_key(key: &str) -> (String, String) {
    let bare = key.split_once("://").map_or(key, |(_, bare)| bare);
    let slashed = format!("{}/", bare.trim_end_matches('/'));
    let (host, mut path) = slashed.split_once('/').unwrap_or_default();
    if bare != key || matches!(path, "v1/" | "v2/") {
        path = path.strip_prefix("v1/").or(path.strip_prefix("v2/")).unwrap_or(path);
    }
    let host = if matches!(host, "index.docker.io" | "registry-1.docker.io") { DOCKER_HUB } else { host };
    (host.to_ascii_lowercase(), path.to_owned())
}

/// Ports must be equal, and a `*` stands for part or all of one label.
fn host_matches(pattern: &str, host: &str) -> bool {
    let port = |host: &str| host.rsplit_once(':').map(|(_, port)| port.to_owned());
    let label_matches = |(pattern, label): (&str, &str)| match pattern.split_once('*') {
        Some((start, end)) => label.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
        None => pattern == label,
    };
    port(pattern) == port(host)
        && pattern.split('.').count() == host.split('.').count()
        && pattern.split('.').zip(host.split('.')).all(label_matches)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn users(keyring: &Keyring, image: &str) -> Vec<String> {
        let user = |credential| match credential {
            Credential::Password { user, .. } | Credential::IdentityToken(user) => user,
        };
        keyring.matching(&image.parse().unwrap()).into_iter().map(user).collect()
    }

    #[test]
    fn entries_match_by_host_and_path() {
        let keys = ["a.io", "a.io/team", "a.io:5000", "*.a.io", "https://index.docker.io/v1/", "https://B.io/v2/x/"];
        let auths: BTreeMap<_, _> = keys.map(|key| (key, json!({"username": key, "password": "p"}))).into();
        let mut keyring = Keyring::default();
        keyring.add(json!({"auths": auths}).to_string().as_bytes()).unwrap();
        assert_eq!(users(&keyring, "a.io/team/app"), ["a.io/team", "a.io"]);
        assert_eq!(users(&keyring, "a.io/teammate"), ["a.io"]);
        assert_eq!(users(&keyring, "a.io:5000/team/app"), ["a.io:5000"]);
        assert_eq!(users(&keyring, "eu.a.io/app"), ["*.a.io"]);
        assert_eq!(users(&keyring, "busybox"), ["https://index.docker.io/v1/"]);
        assert_eq!(users(&keyring, "b.io/x/y"), ["https://B.io/v2/x/"]);
        for stranger in ["a.io.example.com/app", "x.eu.a.io/app", "aa.io/app", "b.io/y", "c.io/a.io"] {
            assert!(users(&keyring, stranger).is_empty(), "{stranger}");
        }
    }

    #[test]
    fn a_later_secret_is_tried_first_in_either_format() {
        let mut keyring = Keyring::default();
        keyring.add(br#"{"auths": {"a.io": {"auth": "b2xkOnA6cQ=="}}, "credsStore": "x"}"#).unwrap();
        keyring.add(br#"{"a.io": {"auth": "bmV3\nOnA"}}"#).unwrap();
        assert_eq!(users(&keyring, "a.io/app"), ["new", "old"]);
    }

    #[test]
    fn a_malformed_config_is_not_quoted() {
        let error = Keyring::default().add(br#"{"auths": {"a.io": "hunter2"}}"#).unwrap_err();
        assert_eq!(error.to_string(), "not a Docker config: unexpected JSON at line 1, column 28");
    }
}
