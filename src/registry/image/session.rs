//! The distribution protocol, spoken to one repository.
//!
//! A credential goes to the registry it is for, and to the token service that this registry itself names. It never
//! follows a redirect to another origin, a challenge from another origin is not answered, and TLS is never left for
//! plain HTTP unless the registry is marked insecure and has never answered over TLS. Every wait has a deadline.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use http::{HeaderName, Method, StatusCode, header};
use reqwest::Response;
use serde::Deserialize;
use tokio_util::sync::CancellationToken;
use url::{Origin, Position, Url};

use super::auth::{self, Challenge, Grant, KnownRepository, Memory, Proof};
use super::credentials::Credential;
use super::error::Fault;
use super::logins::Login;
use super::options::Options;
use super::transport::{Certificates, Security, Transport};
use crate::decide::base::limits::Limits;
use crate::decide::base::reference::{DOCKER_HUB, Reference};

const MAX_REDIRECTS: usize = 10;
const MAX_TOKEN_BYTES: u64 = 1 << 20;
const ACCEPT: &str = "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json, */*";

/// What all sessions have in common.
pub(super) struct Shared {
    pub(super) options: Options,
    pub(super) limits: Limits,
    pub(super) transport: Transport,
    pub(super) memory: Memory,
}

pub(super) struct Request {
    pub(super) method: Method,
    /// Relative to the repository, such as `blobs/…`, or a whole URL.
    pub(super) path: String,
    pub(super) header: Option<(HeaderName, String)>,
    pub(super) body: Bytes,
    /// Set once the registry has redirected it to another origin.
    pub(super) has_left: AtomicBool,
}

impl Request {
    pub(super) fn new(method: Method, path: impl Into<String>) -> Self {
        Self { method, path: path.into(), header: None, body: Bytes::new(), has_left: AtomicBool::new(false) }
    }
}

/// The use of one repository at one place, until a deadline.
#[derive(Clone)]
pub(super) struct Session {
    pub(super) shared: Arc<Shared>,
    pub(super) reference: Reference,
    pub(super) security: Security,
    pub(super) certificates: Arc<Certificates>,
    /// From pull secrets, the most specific first.
    pub(super) secrets: Arc<[Credential]>,
    pub(super) login: Login,
    /// What a token must allow.
    pub(super) scopes: Vec<String>,
    pub(super) deadline: tokio::time::Instant,
    pub(super) abandoned: CancellationToken,
    pub(super) route: Arc<Route>,
    pub(super) earlier: Option<Arc<EarlierCopy>>,
}

/// Where a mirror would have an earlier copy of a repository.
pub(super) enum EarlierCopy {
    Layout(PathBuf),
    /// With whether that registry has failed to answer, after which it is not waited for again.
    Registry(Box<Session>, Arc<AtomicBool>),
}

/// What a session's requests have found out about how to connect.
#[derive(Default)]
pub(super) struct Route {
    /// An insecure registry has turned out to have no TLS.
    plain: AtomicBool,
    /// Which client certificate the registry takes.
    identity: AtomicUsize,
    /// The registry has asked who we are, and we had credentials to answer with.
    logged_in: AtomicBool,
}

impl Session {
    /// This session with its whole time ahead of it. In a copy, each transfer has its own deadline.
    pub(super) fn renewed(&self) -> Self {
        let deadline = tokio::time::Instant::now() + Duration::from_secs(self.shared.options.pull_timeout_seconds);
        Self { deadline, ..self.clone() }
    }

    /// This session with the right to read another repository of the registry too, which a mount needs.
    pub(super) fn also_reading(&self, repository: &str) -> Self {
        let mut session = self.renewed();
        session.scopes.push(format!("repository:{repository}:pull"));
        session
    }

    /// A session for reading another repository of the registry.
    pub(super) fn beside(&self, repository: &str) -> Self {
        let mut session = self.also_reading(repository);
        repository.clone_into(&mut session.reference.repository);
        session
    }

    /// The successful response for `manifests/…` or `blobs/…`, its body still unread.
    pub(super) async fn get(&self, path: &str) -> Result<Response, Fault> {
        self.send(&Request::new(Method::GET, path)).await
    }

    pub(super) async fn send(&self, request: &Request) -> Result<Response, Fault> {
        let used = self.credentials();
        match self.connect(request).await {
            Err(Fault::Denied { .. }) if self.login.renew(&used) => self.connect(request).await,
            outcome => outcome,
        }
    }

    /// What may be offered to the registry now, in order.
    pub(super) fn credentials(&self) -> Vec<Credential> {
        self.secrets.iter().cloned().chain(self.login.credential()).collect()
    }

    /// Sends the request, without TLS if the registry is insecure and turns out to have none.
    async fn connect(&self, request: &Request) -> Result<Response, Fault> {
        // Two tries, since one connection that drops does not show that there is no TLS.
        for _ in 0..2 {
            let may_lack_tls = self.security == Security::Unverified && !self.is_plain();
            let outcome = self.authenticate(request).await;
            if !may_lack_tls || self.has_tls() || !matches!(outcome, Err(Fault::Transport(_))) {
                return outcome;
            }
        }
        self.route.plain.store(true, Relaxed);
        let outcome = self.authenticate(request).await;
        self.route.plain.store(!matches!(outcome, Err(Fault::Transport(_))), Relaxed);
        outcome
    }

    fn has_tls(&self) -> bool {
        self.security == Security::Unverified && self.shared.memory.has_tls(&self.reference.registry)
    }

    fn is_plain(&self) -> bool {
        self.security == Security::Plain || self.route.plain.load(Relaxed) && !self.has_tls()
    }

    /// Uploads a stream. It cannot be sent twice, so it goes the way that the last request went, with the same proof.
    /// Only the deadline bounds it: a registry may take long to store a large blob.
    pub(super) async fn put_stream(&self, url: &Url, size: u64, body: reqwest::Body) -> Result<(), Fault> {
        let clients = self.clients(url)?;
        let home = self.url("")?.origin();
        let client = &clients[self.route.identity.load(Relaxed) % clients.len()];
        let builder = client.put(url.clone()).header(header::CONTENT_LENGTH, size).body(body);
        let builder = builder.header(header::CONTENT_TYPE, "application/octet-stream");
        let grant = if url.origin() == home { self.known(|known| known.grant.clone()) } else { None };
        let builder = grant.iter().fold(builder, |builder, grant| grant.proof.add_to(builder));
        let response = self.by_deadline(async { Ok(builder.send().await?) }).await?;
        let has_expired = match (response.status(), &grant) {
            (StatusCode::FORBIDDEN, Some(grant)) => self.login.renew(&grant.chosen_from),
            (status, _) => status == StatusCode::UNAUTHORIZED,
        };
        if has_expired {
            // The upload has just been started with this proof, so it has only expired, and another try will work.
            return Err(Fault::Transport("the registry's token expired during an upload".to_owned()));
        }
        self.accept(response, &home, "upload").map(drop)
    }

    /// A GET outside the registry, with none of its credentials. The URL may be plain HTTP.
    pub(super) async fn get_outside(&self, url: &Url) -> Result<Response, Fault> {
        let security = if url.scheme() == "http" { Security::Plain } else { Security::Verified };
        let outside = Self { security, route: Arc::default(), ..self.clone() };
        outside.follow(url, &Request::new(Method::GET, ""), None).await
    }

    /// The next part of a body.
    pub(super) async fn chunk(&self, response: &mut Response) -> Result<Option<Bytes>, Fault> {
        self.in_time(async { Ok(response.chunk().await?) }).await
    }

    /// A whole body, or `None` as soon as it is known to be longer than `limit`.
    pub(super) async fn body(&self, mut response: Response, limit: u64) -> Result<Option<Vec<u8>>, Fault> {
        if response.content_length().is_some_and(|length| length > limit) {
            return Ok(None);
        }
        let mut body = Vec::new();
        while let Some(chunk) = self.chunk(&mut response).await? {
            body.extend_from_slice(&chunk);
            if body.len() as u64 > limit {
                return Ok(None);
            }
        }
        Ok(Some(body))
    }

    /// Waits for one step of a transfer, which must not stall.
    pub(super) async fn in_time<T>(&self, step: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
        let stall = self.shared.options.pull_stall_seconds;
        let step = tokio::time::timeout(Duration::from_secs(stall), step);
        self.by_deadline(async { step.await.unwrap_or(Err(Fault::Stalled(stall))) }).await
    }

    async fn by_deadline<T>(&self, work: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
        let overdue = Fault::Overdue(self.shared.options.pull_timeout_seconds);
        tokio::select! {
            biased;
            () = self.abandoned.cancelled() => Err(Fault::Abandoned),
            () = tokio::time::sleep_until(self.deadline) => Err(overdue),
            outcome = work => outcome,
        }
    }

    /// Sends the request with what worked last, and answers a challenge with each credential in turn.
    async fn authenticate(&self, request: &Request) -> Result<Response, Fault> {
        let url = self.url(&request.path)?;
        let home = self.url("")?.origin();
        let known = self.known(|known| known.clone());
        if let Some((status, until)) = known.busy.filter(|(_, until)| *until > Instant::now()) {
            return Err(Fault::Busy { status, wait: until.saturating_duration_since(Instant::now()) });
        }
        let credentials = self.credentials();
        let grant = known.grant.filter(|grant| grant.chosen_from == credentials && grant.expires > Instant::now());
        let note_login = || self.route.logged_in.fetch_or(!credentials.is_empty(), Relaxed);
        let mut challenge = known.challenge;
        if challenge.is_some() {
            note_login();
        }
        if grant.is_some() || challenge.is_none() {
            let response = self.follow(&url, request, grant.as_ref().map(|grant| (&grant.proof, &home))).await?;
            let at_home = response.url().origin() == home;
            let denied = at_home && auth::is_denial(response.status());
            challenge = if denied { Challenge::read(response.headers()).or(challenge) } else { None };
            // Some registries challenge only at `/v2/`, and tell a stranger that a private image does not exist.
            let maybe_hidden = response.status() == StatusCode::NOT_FOUND && !credentials.is_empty() && !known.open;
            if challenge.is_none() && grant.is_none() && (denied || at_home && maybe_hidden) {
                challenge = self.ping().await;
            }
            if challenge.is_none() {
                return self.accept(response, &home, &request.path);
            }
        }
        note_login();
        let mut outcome = Err(self.denied(StatusCode::UNAUTHORIZED));
        let anonymous = credentials.is_empty().then_some(None);
        for credential in credentials.iter().map(Some).chain(anonymous) {
            if let (Some(challenge), Err(Fault::Denied { .. })) = (&challenge, &outcome) {
                outcome = self.send_as(request, challenge, credential, &credentials).await;
            }
        }
        // After a failure the registry is asked afresh, in case its challenge has changed.
        if outcome.as_ref().is_err_and(|fault| !matches!(fault, Fault::NotFound(_))) {
            self.known(|known| *known = KnownRepository { busy: known.busy, ..KnownRepository::default() });
        }
        outcome
    }

    /// Whether its requests have used credentials, or may have shown a client certificate.
    pub(super) fn has_logged_in(&self) -> bool {
        self.route.logged_in.load(Relaxed) || self.certificates.has_identity()
    }

    /// The challenge of `/v2/`, if it has one. If that cannot be asked, the refusal that led here stands.
    async fn ping(&self) -> Option<Challenge> {
        let url = self.url("/v2/").ok()?;
        let response = self.follow(&url, &Request::new(Method::GET, ""), None).await.ok()?;
        self.known(|known| known.open = response.status().is_success());
        if response.url().origin() == url.origin() { Challenge::read(response.headers()) } else { None }
    }

    async fn send_as(
        &self,
        request: &Request,
        challenge: &Challenge,
        credential: Option<&Credential>,
        chosen_from: &[Credential],
    ) -> Result<Response, Fault> {
        let (proof, lifetime) = match (challenge, credential) {
            (Challenge::Bearer { realm, service }, _) => self.token(realm, service.as_deref(), credential).await?,
            (Challenge::Basic, Some(Credential::Password { user, password })) => {
                (Proof::Password(user.clone(), password.clone()), Duration::from_secs(86_400))
            }
            (Challenge::Basic, _) => return Err(self.denied(StatusCode::UNAUTHORIZED)),
        };
        let home = self.url("")?.origin();
        let response = self.follow(&self.url(&request.path)?, request, Some((&proof, &home))).await?;
        if response.status().is_success() || response.status() == StatusCode::NOT_FOUND {
            let grant = Grant { proof, chosen_from: chosen_from.to_vec(), expires: Instant::now() + lifetime };
            self.known(|known| (known.challenge, known.grant) = (Some(challenge.clone()), Some(grant)));
        }
        self.accept(response, &home, &request.path)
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
        let scopes = self.scopes.iter().map(|scope| ("scope", scope.as_str()));
        let query = scopes.chain(service.map(|service| ("service", service)));
        let response = if let Some(Credential::IdentityToken(token)) = credential {
            self.check_private(realm)?;
            let form = url::form_urlencoded::Serializer::new(String::new())
                .extend_pairs([("grant_type", "refresh_token"), ("client_id", "ratline"), ("refresh_token", token)])
                .extend_pairs(query)
                .finish();
            let header = Some((header::CONTENT_TYPE, "application/x-www-form-urlencoded".to_owned()));
            // The body is a credential, so it follows no redirect.
            self.once(realm, &Request { header, body: form.into(), ..Request::new(Method::POST, "") }, None).await?
        } else {
            let mut url = realm.clone();
            url.query_pairs_mut().extend_pairs(query);
            let proof = match credential {
                Some(Credential::Password { user, password }) => Some(Proof::Password(user.clone(), password.clone())),
                _ => None,
            };
            self.follow(&url, &Request::new(Method::GET, ""), proof.as_ref().zip(Some(&realm.origin()))).await?
        };
        let origin = response.url().origin();
        let body = self.body(self.accept(response, &origin, "token service")?, MAX_TOKEN_BYTES).await?;
        let no_token = || Fault::Protocol("the registry's token service sent no token".to_owned());
        let answer: Answer = body.and_then(|body| serde_json::from_slice(&body).ok()).ok_or_else(no_token)?;
        let token = answer.token.filter(|token| !token.is_empty()).or(answer.access_token).ok_or_else(no_token)?;
        // The protocol's default is a minute. The margin keeps a token from expiring on its way.
        let lifetime = Duration::from_secs(answer.expires_in.unwrap_or(60).min(86_400)) * 9 / 10;
        Ok((Proof::Token(token), lifetime))
    }

    /// Follows redirects. The proof goes only to the origin that it comes with. A redirect that cannot be read is
    /// returned, and fails by its status.
    async fn follow(
        &self,
        start: &Url,
        request: &Request,
        proof: Option<(&Proof, &Origin)>,
    ) -> Result<Response, Fault> {
        let mut url = start.clone();
        for _ in 0..MAX_REDIRECTS {
            let proof = proof.filter(|(_, origin)| **origin == url.origin()).map(|(proof, _)| proof);
            let response = self.once(&url, request, proof).await?;
            let location = response.headers().get(header::LOCATION).and_then(|to| to.to_str().ok());
            match location.and_then(|to| url.join(to).ok()) {
                Some(next) if response.status().is_redirection() => {
                    request.has_left.fetch_or(next.origin() != start.origin(), Relaxed);
                    url = next;
                }
                _ => return Ok(response),
            }
        }
        Err(Fault::Protocol(format!("the registry redirected more than {MAX_REDIRECTS} times")))
    }

    async fn once(&self, url: &Url, request: &Request, proof: Option<&Proof>) -> Result<Response, Fault> {
        if proof.is_some() {
            self.check_private(url)?;
        }
        let mut outcome = Err(Fault::Transport(String::new()));
        // Only the handshake shows which client certificate a registry takes.
        for (identity, client) in self.clients(url)?.iter().enumerate() {
            let mut builder = client.request(request.method.clone(), url.clone()).header(header::ACCEPT, ACCEPT);
            if let Some((name, value)) = &request.header {
                builder = builder.header(name, value);
            }
            if !request.method.is_safe() {
                builder = builder.header(header::CONTENT_LENGTH, request.body.len()).body(request.body.clone());
            }
            let builder = proof.into_iter().fold(builder, |builder, proof| proof.add_to(builder));
            outcome = self.in_time(async { Ok(builder.send().await?) }).await;
            if !matches!(outcome, Err(Fault::Transport(_))) {
                self.route.identity.store(identity, Relaxed);
                break;
            }
        }
        if self.security == Security::Unverified
            && url.scheme() == "https"
            && outcome.is_ok()
            && url.origin() == self.url("")?.origin()
        {
            self.shared.memory.note_tls(&self.reference.registry);
        }
        outcome
    }

    /// Fails unless a credential may go to `url`. That of a registry which has TLS never travels without.
    fn check_private(&self, url: &Url) -> Result<(), Fault> {
        let host = &url[Position::BeforeHost..Position::AfterPort];
        if url.scheme() == "https" || !self.has_tls() || self.shared.options.plain_http.iter().any(|it| it == host) {
            return Ok(());
        }
        Err(Fault::Protocol(format!(
            "the registry asks for credentials at {host} without TLS; --plain-http allows that"
        )))
    }

    fn clients(&self, url: &Url) -> Result<Vec<reqwest::Client>, Fault> {
        let security = match (url.scheme(), self.security) {
            ("https", Security::Unverified) => Security::Unverified,
            ("https", _) => Security::Verified,
            ("http", Security::Plain | Security::Unverified) => Security::Plain,
            _ => {
                let origin = url.origin().ascii_serialization();
                return Err(Fault::Protocol(format!("the registry pointed to {origin}, which is not HTTPS")));
            }
        };
        self.shared.transport.clients(&self.certificates, security)
    }

    /// The response if it is a success. `home` is the origin that has seen the credentials.
    fn accept(&self, response: Response, home: &Origin, what: &str) -> Result<Response, Fault> {
        let origin = response.url().origin();
        match (response.status(), auth::retry_after(response.headers(), SystemTime::now())) {
            (status, _) if status.is_success() => Ok(response),
            // `manifests/v1` becomes `manifest v1`.
            (StatusCode::NOT_FOUND, _) => Err(Fault::NotFound(what.replacen("s/", " ", 1))),
            (status, _) if auth::is_denial(status) && origin != *home => {
                Err(Fault::Storage { origin: origin.ascii_serialization(), status })
            }
            (status, _) if auth::is_denial(status) => Err(self.denied(status)),
            (status, None) => Err(Fault::Status(status)),
            (status, Some(wait)) => {
                self.known(|known| known.busy = Some((status, Instant::now() + wait)));
                Err(Fault::Busy { status, wait })
            }
        }
    }

    fn denied(&self, status: StatusCode) -> Fault {
        Fault::Denied { status, anonymous: self.credentials().is_empty(), trouble: self.login.trouble() }
    }

    fn url(&self, path: &str) -> Result<Url, Fault> {
        let Reference { registry, repository, .. } = &self.reference;
        let scheme = if self.is_plain() { "http" } else { "https" };
        let host = if registry == DOCKER_HUB { "registry-1.docker.io" } else { registry };
        let base = Url::parse(&format!("{scheme}://{host}/v2/{repository}/"));
        base.and_then(|base| base.join(path)).map_err(|error| Fault::Transport(format!("{host}: {error}")))
    }

    fn known<T>(&self, visit: impl FnOnce(&mut KnownRepository) -> T) -> T {
        self.shared.memory.visit(format!("{} {}", self.reference.registry, self.scopes.join(" ")), visit)
    }
}
