//! How a registry asks for credentials, and what is remembered of it between requests.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant, SystemTime};

use http::{HeaderMap, StatusCode, header};
use parking_lot::Mutex;
use reqwest::RequestBuilder;
use url::Url;

use super::credentials::Credential;

const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);

/// What is known of each repository between pulls, so that a poll is one request and `Retry-After` binds every caller.
#[derive(Default)]
pub(super) struct Memory {
    repositories: Mutex<HashMap<String, KnownRepository>>,
    /// The insecure registries that have answered over TLS.
    with_tls: Mutex<HashSet<String>>,
}

impl Memory {
    pub(super) fn visit<T>(&self, key: String, visit: impl FnOnce(&mut KnownRepository) -> T) -> T {
        visit(self.repositories.lock().entry(key).or_default())
    }

    pub(super) fn note_tls(&self, registry: &str) {
        self.with_tls.lock().insert(registry.to_owned());
    }

    pub(super) fn has_tls(&self, registry: &str) -> bool {
        self.with_tls.lock().contains(registry)
    }
}

/// What earlier requests have shown of one repository.
#[derive(Clone, Default)]
pub(super) struct KnownRepository {
    pub(super) challenge: Option<Challenge>,
    pub(super) grant: Option<Grant>,
    /// The status that came with a `Retry-After`, and when that wait ends.
    pub(super) busy: Option<(StatusCode, Instant)>,
    /// `/v2/` was asked, and wanted no credentials.
    pub(super) open: bool,
}

#[derive(Clone)]
pub(super) enum Challenge {
    Basic,
    Bearer { realm: Url, service: Option<String> },
}

impl Challenge {
    /// The challenge to answer: a token if the registry offers one, since then the password travels once. If none
    /// can be read, the denial stands.
    pub(super) fn read(headers: &HeaderMap) -> Option<Self> {
        let values = headers.get_all(header::WWW_AUTHENTICATE).into_iter().filter_map(|value| value.to_str().ok());
        let offered = values.flat_map(http_auth::ChallengeParser::new).flatten().filter_map(|challenge| {
            let param = |name: &str| {
                let found = challenge.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
                found.map(|(_, value)| value.to_unescaped())
            };
            match challenge.scheme.to_ascii_lowercase().as_str() {
                "basic" => Some(Self::Basic),
                "bearer" => Some(Self::Bearer { realm: param("realm")?.parse().ok()?, service: param("service") }),
                _ => None,
            }
        });
        offered.min_by_key(|challenge| matches!(challenge, Self::Basic))
    }
}

/// An answer to a challenge. It is good while the credentials that it was chosen from stay the same.
#[derive(Clone)]
pub(super) struct Grant {
    pub(super) proof: Proof,
    pub(super) chosen_from: Vec<Credential>,
    pub(super) expires: Instant,
}

#[derive(Clone)]
pub(super) enum Proof {
    Password(String, String),
    Token(String),
}

impl Proof {
    pub(super) fn add_to(&self, request: RequestBuilder) -> RequestBuilder {
        match self {
            Self::Password(user, password) => request.basic_auth(user, Some(password)),
            Self::Token(token) => request.bearer_auth(token),
        }
    }
}

pub(super) fn is_denial(status: StatusCode) -> bool {
    matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
}

/// `None` also for a value that cannot be read, or a time that has passed. The caller then backs off as usual.
pub(super) fn retry_after(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let value = headers.get(header::RETRY_AFTER)?.to_str().ok()?;
    let wait = match value.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => httpdate::parse_http_date(value).ok()?.duration_since(now).ok()?,
    };
    Some(wait.min(MAX_RETRY_AFTER))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_and_is_capped() {
        let now = httpdate::parse_http_date("Fri, 01 May 2026 10:00:00 GMT").unwrap();
        let seconds = |value: &str| {
            let headers = HeaderMap::from_iter([(header::RETRY_AFTER, value.parse().unwrap())]);
            retry_after(&headers, now).map(|wait| wait.as_secs())
        };
        assert_eq!(seconds("7"), Some(7));
        assert_eq!(seconds("Fri, 01 May 2026 10:02:00 GMT"), Some(120));
        assert_eq!(seconds("18446744073709551615"), Some(3600));
        assert_eq!(seconds("Fri, 01 May 2026 09:00:00 GMT"), None);
        assert_eq!(seconds("soon"), None);
    }
}
