//! HTTP clients, built on first use and again when the CAs change. Loading the system's roots costs milliseconds and
//! megabytes, so a client for plain HTTP has none.

use std::collections::HashMap;
use std::error::Error;
use std::sync::Arc;

use parking_lot::Mutex;
use reqwest::{Client, Identity, redirect};
use rustls::ClientConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::error::Fault;
use super::proxy::Proxies;
use crate::decide::base::text;
use crate::registry::tls;

/// Clients for more sets of certificates than this are mostly for files that have since changed.
const MAX_CLIENT_SETS: usize = 16;

/// The extra CAs and the client certificates for one registry, as PEM.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Certificates {
    authorities: Vec<String>,
    identities: Vec<String>,
}

impl Certificates {
    pub(super) fn add_authorities(&mut self, pem: String) -> Result<(), &'static str> {
        let valid = certificates(&pem).is_ok_and(|found| !found.is_empty());
        valid.then(|| self.authorities.push(pem)).ok_or("holds no PEM certificate")
    }

    pub(super) fn has_identity(&self) -> bool {
        !self.identities.is_empty()
    }

    pub(super) fn add_identity(&mut self, pem: String) -> Result<(), &'static str> {
        let valid = Identity::from_pem(pem.as_bytes()).is_ok();
        valid.then(|| self.identities.push(pem)).ok_or("is not a PEM certificate with its PEM key beside it")
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Security {
    Plain,
    Unverified,
    Verified,
}

#[derive(Default)]
pub(super) struct Transport(Mutex<HashMap<(Certificates, Security), Vec<Client>>>);

impl Transport {
    /// A client for each client certificate, or one with none.
    pub(super) fn clients(&self, certificates: &Certificates, security: Security) -> Result<Vec<Client>, Fault> {
        let key = (if security == Security::Plain { Certificates::default() } else { certificates.clone() }, security);
        let mut built = self.0.lock();
        if let Some(clients) = built.get(&key) {
            return Ok(clients.clone());
        }
        let proxies = Arc::new(Proxies::from_environment().map_err(Fault::Protocol)?);
        let Certificates { authorities, identities } = &key.0;
        let identities = identities.iter().map(|pem| Some(pem.as_str())).chain(identities.is_empty().then_some(None));
        let clients: Result<Vec<_>, _> =
            identities.map(|identity| build(authorities, security, identity, proxies.clone())).collect();
        let clients = clients.map_err(|error| {
            Fault::Transport(format!("cannot set up TLS: {}; check --pull-cas-dir", text::causes(&*error)))
        })?;
        if built.len() >= MAX_CLIENT_SETS {
            built.clear();
        }
        built.insert(key, clients.clone());
        Ok(clients)
    }
}

fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>, rustls::pki_types::pem::Error> {
    CertificateDer::pem_slice_iter(pem.as_bytes()).collect()
}

fn build(
    authorities: &[String],
    security: Security,
    identity: Option<&str>,
    proxies: Arc<Proxies>,
) -> Result<Client, Box<dyn Error>> {
    // Redirects are followed by the caller, which knows where credentials may go.
    let builder = Client::builder()
        .user_agent(concat!("ratline/", env!("CARGO_PKG_VERSION")))
        .redirect(redirect::Policy::none())
        .proxy(reqwest::Proxy::custom(move |url| proxies.choose(url)))
        .pool_max_idle_per_host(16);
    let builder = match (security, identity) {
        (Security::Plain, _) => builder.tls_certs_only([]),
        (Security::Unverified, None) => builder.tls_danger_accept_invalid_certs(true),
        (Security::Unverified, Some(pem)) => {
            builder.tls_danger_accept_invalid_certs(true).identity(Identity::from_pem(pem.as_bytes())?)
        }
        (Security::Verified, _) => {
            let verifier = Arc::new(tls::Verifier::new(certificates(&authorities.join("\n"))?)?);
            let config = ClientConfig::builder_with_provider(Arc::new(tls::provider()));
            let config = config.with_safe_default_protocol_versions()?.dangerous();
            let config = config.with_custom_certificate_verifier(verifier);
            builder.tls_backend_preconfigured(match identity {
                Some(pem) => {
                    config.with_client_auth_cert(certificates(pem)?, PrivateKeyDer::from_pem_slice(pem.as_bytes())?)?
                }
                None => config.with_no_client_auth(),
            })
        }
    };
    Ok(builder.build()?)
}
