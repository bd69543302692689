//! The distribution protocol, spoken to one repository.
//!
//! A credential goes to the registry it is for, and to the token service that this registry itself names. It never
//! follows a redirect to another origin, a challenge from another origin is not answered, and TLS is never left for
//! plain HTTP. Every wait has a deadline.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use http::{HeaderMap, StatusCode, header};
use reqwest::{Client, RequestBuilder, Response};
use serde::Deserialize;
use tokio_util::sync::CancellationToken;
use url::Url;

use super::credentials::Credential;
use super::reference::{DOCKER_HUB, Reference};
use super::transport::{Security, Trust};
use super::{Fault, Inner, manifest};

const MAX_REDIRECTS: usize = 10;
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);
const MAX_TOKEN_BYTES: u64 = 1 << 20;

/// What is known of each repository between pulls, so that a poll is one request and `Retry-After` binds every caller.
#[derive(Default)]
pub(super) struct Memory(Mutex<HashMap<String, Known>>);

#[derive(Clone, Default)]
struct Known {
    challenge: Option<Challenge>,
    grant: Option<Grant>,
    busy: Option<(StatusCode, Instant)>,
}

#[derive(Clone)]
enum Challenge {
    Basic,
    Bearer { realm: Url, service: Option<String> },
}

/// An answer to a challenge. It is good while the credentials that it was chosen from stay the same.
#[derive(Clone)]
struct Grant {
    proof: Proof,
    chosen_from: Vec<Credential>,
    expires: Instant,
}

#[derive(Clone)]
enum Proof {
    Password(String, String),
    Token(String),
}

/// One attempt at one place.
pub(super) struct Session<'a> {
    pub(super) puller: &'a Inner,
    pub(super) reference: &'a Reference,
    pub(super) security: Security,
    pub(super) trust: &'a Trust,
    pub(super) credentials: &'a [Credential],
    pub(super) deadline: tokio::time::Instant,
    pub(super) abandoned: &'a CancellationToken,
}

impl Session<'_> {
    /// The successful response for `manifests/…` or `blobs/…`, its body still unread.
    pub(super) async fn get(&self, path: &str) -> Result<Response, Fault> {
        let url = self.url(path)?;
        let known = self.known(|known| known.clone());
        if let Some((status, until)) = known.busy.filter(|(_, until)| *until > Instant::now()) {
            return Err(Fault::Busy { status, wait: until.saturating_duration_since(Instant::now()) });
        }
        let grant = known.grant.filter(|grant| grant.chosen_from == self.credentials && grant.expires > Instant::now());
        let mut challenge = known.challenge;
        if grant.is_some() || challenge.is_none() {
            let response = self.follow(&url, grant.as_ref().map(|grant| &grant.proof)).await?;
            let challenged = is_denial(response.status()) && response.url().origin() == url.origin();
            challenge = read_challenge(response.headers()).or(challenge).filter(|_| challenged);
            if challenge.is_none() {
                return self.accept(response, path);
            }
        }
        // Whatever happens next, the registry is asked afresh after a failure: it may have changed its ways.
        self.known(|known| *known = Known::default());
        let mut outcome = Err(self.denied(StatusCode::UNAUTHORIZED));
        let anonymous = self.credentials.is_empty().then_some(None);
        for credential in self.credentials.iter().map(Some).chain(anonymous) {
            if let (Some(challenge), Err(Fault::Denied { .. })) = (&challenge, &outcome) {
                outcome = self.get_as(&url, path, challenge, credential).await;
            }
        }
        outcome
    }

    /// The next part of a body.
    pub(super) async fn chunk(&self, response: &mut Response) -> Result<Option<Bytes>, Fault> {
        self.in_time(response.chunk()).await
    }

    /// A whole body, or `None` as soon as it is known to be longer than `limit`.
    pub(super) async fn body(&self, mut response: Response, limit: u64) -> Result<Option<Vec<u8>>, Fault> {
        if response.content_length().is_some_and(|length| length > limit) {
            return Ok(None);
        }
        let mut body: Vec<u8> = Vec::new();
        while let Some(chunk) = self.chunk(&mut response).await? {
            body.extend_from_slice(&chunk);
            if body.len() as u64 > limit {
                return Ok(None);
            }
        }
        Ok(Some(body))
    }

    async fn get_as(
        &self,
        url: &Url,
        path: &str,
        challenge: &Challenge,
        credential: Option<&Credential>,
    ) -> Result<Response, Fault> {
        let (proof, lifetime) = match (challenge, credential) {
            (Challenge::Bearer { realm, service }, _) => self.token(realm, service.as_deref(), credential).await?,
            (Challenge::Basic, Some(Credential::Password { user, password })) => {
                (Proof::Password(user.clone(), password.clone()), Duration::from_secs(86_400))
            }
            (Challenge::Basic, _) => return Err(self.denied(StatusCode::UNAUTHORIZED)),
        };
        let response = self.accept(self.follow(url, Some(&proof)).await?, path)?;
        let grant = Grant { proof, chosen_from: self.credentials.to_vec(), expires: Instant::now() + lifetime };
        self.known(|known| (known.challenge, known.grant) = (Some(challenge.clone()), Some(grant)));
        Ok(response)
    }

    async fn token(
        &self,
        realm: &Url,
        service: Option<&str>,
        credential: Option<&Credential>,
    ) -> Result<(Proof, Duration), Fault> {
        #[derive(Deserialize)]
        struct Answer {
            token: Option<String>,
            access_token: Option<String>,
            expires_in: Option<u64>,
        }
        let scope = format!("repository:{}:pull", self.reference.repository);
        let query = [("scope", scope.as_str())].into_iter().chain(service.map(|service| ("service", service)));
        let response = if let Some(Credential::IdentityToken(token)) = credential {
            let form = url::form_urlencoded::Serializer::new(String::new())
                .extend_pairs([("grant_type", "refresh_token"), ("client_id", "ratline"), ("refresh_token", token)])
                .extend_pairs(query)
                .finish();
            let post = |client: &Client| {
                let request = client.post(realm.clone()).body(form.clone());
                request.header(header::CONTENT_TYPE, "application/x-www-form-urlencoded")
            };
            self.send(realm, post).await?
        } else {
            let mut url = realm.clone();
            url.query_pairs_mut().extend_pairs(query);
            let proof = match credential {
                Some(Credential::Password { user, password }) => Some(Proof::Password(user.clone(), password.clone())),
                _ => None,
            };
            self.follow(&url, proof.as_ref()).await?
        };
        let body = self.body(self.accept(response, "token service")?, MAX_TOKEN_BYTES).await?;
        let no_token = || Fault::Protocol("the registry's token service sent no token".to_owned());
        let answer: Answer = body.and_then(|body| serde_json::from_slice(&body).ok()).ok_or_else(no_token)?;
        let token = answer.token.filter(|token| !token.is_empty()).or(answer.access_token).ok_or_else(no_token)?;
        // The protocol's default is a minute. The margin keeps a token from expiring on its way.
        let lifetime = Duration::from_secs(answer.expires_in.unwrap_or(60).min(86_400)) * 9 / 10;
        Ok((Proof::Token(token), lifetime))
    }

    async fn follow(&self, start: &Url, proof: Option<&Proof>) -> Result<Response, Fault> {
        let mut url = start.clone();
        for _ in 0..MAX_REDIRECTS {
            let get = |client: &Client| {
                let request = client.get(url.clone()).header(header::ACCEPT, manifest::ACCEPT);
                match proof.filter(|_| url.origin() == start.origin()) {
                    Some(Proof::Password(user, password)) => request.basic_auth(user, Some(password)),
                    Some(Proof::Token(token)) => request.bearer_auth(token),
                    None => request,
                }
            };
            let response = self.send(&url, get).await?;
            let location = response.headers().get(header::LOCATION).and_then(|to| to.to_str().ok());
            match location.filter(|_| response.status().is_redirection()).and_then(|to| url.join(to).ok()) {
                Some(next) => url = next,
                None => return Ok(response),
            }
        }
        Err(Fault::Protocol(format!("the registry redirected more than {MAX_REDIRECTS} times")))
    }

    async fn send(&self, url: &Url, request: impl Fn(&Client) -> RequestBuilder) -> Result<Response, Fault> {
        let security = match (url.scheme(), self.security) {
            ("https", Security::Unverified) => Security::Unverified,
            ("https", _) => Security::Verified,
            ("http", Security::Plain | Security::Unverified) => Security::Plain,
            _ => {
                let origin = url.origin().ascii_serialization();
                return Err(Fault::Protocol(format!("the registry pointed to {origin}, which is not HTTPS")));
            }
        };
        let mut outcome = Err(Fault::Transport(String::new()));
        // Only the handshake shows which client certificate a registry takes.
        for client in self.puller.transport.clients(self.trust, security)? {
            if matches!(outcome, Err(Fault::Transport(_))) {
                outcome = self.in_time(request(&client).send()).await;
            }
        }
        outcome
    }

    async fn in_time<T>(&self, work: impl Future<Output = reqwest::Result<T>>) -> Result<T, Fault> {
        let stall = self.puller.options.pull_stall_seconds;
        tokio::select! {
            biased;
            () = self.abandoned.cancelled() => Err(Fault::Abandoned),
            () = tokio::time::sleep_until(self.deadline) => Err(Fault::Overdue(self.puller.options.pull_timeout_seconds)),
            outcome = work => Ok(outcome?),
            () = tokio::time::sleep(Duration::from_secs(stall)) => Err(Fault::Stalled(stall)),
        }
    }

    fn accept(&self, response: Response, what: &str) -> Result<Response, Fault> {
        match (response.status(), retry_after(response.headers(), SystemTime::now())) {
            (StatusCode::OK, _) => Ok(response),
            (StatusCode::NOT_FOUND, _) => Err(Fault::NotFound(what.replacen("s/", " ", 1))),
            (status, _) if is_denial(status) => Err(self.denied(status)),
            (status, None) => Err(Fault::Status(status)),
            (status, Some(wait)) => {
                self.known(|known| known.busy = Some((status, Instant::now() + wait)));
                Err(Fault::Busy { status, wait })
            }
        }
    }

    fn denied(&self, status: StatusCode) -> Fault {
        Fault::Denied { status, anonymous: self.credentials.is_empty() }
    }

    fn url(&self, path: &str) -> Result<Url, Fault> {
        let Reference { registry, repository, .. } = self.reference;
        let scheme = if self.security == Security::Plain { "http" } else { "https" };
        let host = if registry == DOCKER_HUB { "registry-1.docker.io" } else { registry };
        Url::parse(&format!("{scheme}://{host}/v2/{repository}/{path}"))
            .map_err(|error| Fault::Transport(format!("{host}: {error}")))
    }

    fn known<T>(&self, visit: impl FnOnce(&mut Known) -> T) -> T {
        let mut memory = self.puller.memory.0.lock().unwrap_or_else(PoisonError::into_inner);
        visit(memory.entry(self.reference.name()).or_default())
    }
}

fn is_denial(status: StatusCode) -> bool {
    matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
}

/// The challenge to answer: a token if the registry offers one, since then the password travels once.
fn read_challenge(headers: &HeaderMap) -> Option<Challenge> {
    let values = headers.get_all(header::WWW_AUTHENTICATE).into_iter().filter_map(|value| value.to_str().ok());
    let offered = values.flat_map(http_auth::ChallengeParser::new).flatten().filter_map(|challenge| {
        let param = |name: &str| {
            let found = challenge.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
            found.map(|(_, value)| value.to_unescaped())
        };
        match challenge.scheme.to_ascii_lowercase().as_str() {
            "basic" => Some(Challenge::Basic),
            "bearer" => Some(Challenge::Bearer { realm: param("realm")?.parse().ok()?, service: param("service") }),
            _ => None,
        }
    });
    offered.min_by_key(|challenge| matches!(challenge, Challenge::Basic))
}

fn retry_after(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let value = headers.get(header::RETRY_AFTER)?.to_str().ok()?;
    let wait: Duration = match value.parse() {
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
