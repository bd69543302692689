//! HTTP clients, built on first use and again when the CAs change. Loading the system's roots costs milliseconds and
//! megabytes, so a client for plain HTTP has none. Proxies come from `HTTP_PROXY`, `HTTPS_PROXY` and `NO_PROXY`.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use reqwest::{Certificate, Client, Identity, redirect};

use super::Fault;
use crate::text;

/// The content of `--pull-cas-dir`, as PEM.
#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Trust {
    authorities: Vec<String>,
    identities: Vec<String>,
}

impl Trust {
    pub(super) fn add_authorities(&mut self, pem: String) -> Result<(), &'static str> {
        let valid = Certificate::from_pem_bundle(pem.as_bytes()).is_ok_and(|found| !found.is_empty());
        valid.then(|| self.authorities.push(pem)).ok_or("holds no PEM certificate")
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
pub(super) struct Transport(Mutex<(Trust, HashMap<Security, Vec<Client>>)>);

impl Transport {
    /// A client for each client certificate, or one with none.
    pub(super) fn clients(&self, trust: &Trust, security: Security) -> Result<Vec<Client>, Fault> {
        let mut guard: MutexGuard<'_, _> = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let (built_with, built): &mut (Trust, HashMap<Security, Vec<Client>>) = &mut guard;
        if built_with != trust {
            built_with.clone_from(trust);
            built.clear();
        }
        if let Some(clients) = built.get(&security) {
            return Ok(clients.clone());
        }
        let clients: reqwest::Result<Vec<Client>> = if security == Security::Plain || trust.identities.is_empty() {
            build(trust, security, None).map(|client| vec![client])
        } else {
            trust.identities.iter().map(|identity| build(trust, security, Some(identity))).collect()
        };
        let clients = clients.map_err(|error| {
            Fault::Transport(format!("cannot set up TLS: {}; check --pull-cas-dir", text::causes(&error)))
        })?;
        built.insert(security, clients.clone());
        Ok(clients)
    }
}

fn build(trust: &Trust, security: Security, identity: Option<&str>) -> reqwest::Result<Client> {
    // Redirects are followed by the caller, which knows where credentials may go.
    let mut builder = Client::builder()
        .user_agent(concat!("ratline/", env!("CARGO_PKG_VERSION")))
        .redirect(redirect::Policy::none())
        .pool_max_idle_per_host(4);
    if let Some(pem) = identity {
        builder = builder.identity(Identity::from_pem(pem.as_bytes())?);
    }
    match security {
        Security::Plain => builder.tls_certs_only([]),
        Security::Unverified => builder.tls_danger_accept_invalid_certs(true),
        Security::Verified => {
            builder.tls_certs_merge(Certificate::from_pem_bundle(trust.authorities.join("\n").as_bytes())?)
        }
    }
    .build()
}
