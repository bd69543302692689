//! Opens sessions: finds the places that may hold an image, and the certificates and credentials for each.

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::RwLock;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::credentials::Keyring;
use super::error::{Attempt, Error, Fault};
use super::logins::{Login, Logins};
use super::mirrors::Location;
use super::options::Options;
use super::session::{EarlierCopy, Session, Shared};
use super::transport::Security;
use crate::decide::base::limits::Limits;
use crate::decide::base::reference::{Digest, Reference, Target};
use crate::decide::resolve::mirror::Mirror;

/// Where a copy goes.
#[derive(Clone)]
pub enum Destination {
    Registry(Mirror),
    Layout(PathBuf),
}

/// An image to pull.
#[derive(Clone)]
pub(crate) struct Wanted {
    /// As it was asked for. This picks the mirrors and the policy's rule, and is what a signature must name.
    pub(crate) name: Reference,
    /// What a tag in `name` has been resolved to, if it has.
    pub(crate) digest: Option<Digest>,
}

impl Wanted {
    pub(crate) fn named(reference: &str) -> Result<Self, Error> {
        Ok(Self { name: parse(reference)?, digest: None })
    }

    pub(super) fn target(&self) -> Target {
        self.digest.clone().map_or_else(|| self.name.target.clone(), Target::Digest)
    }
}

pub(crate) fn parse(reference: &str) -> Result<Reference, Error> {
    reference
        .parse()
        .map_err(|cause| Error::Reference { reference: crate::decide::base::text::shorten(reference, 1000), cause })
}

pub(super) struct Client {
    pub(super) shared: Arc<Shared>,
    pub(super) keyring: RwLock<Keyring>,
    /// The user's own. The controller has none.
    logins: Option<Logins>,
    /// In a copy, manifests that have arrived are read from there.
    pub(super) destination: OnceLock<Destination>,
    destination_is_down: Arc<AtomicBool>,
}

impl Client {
    pub(super) fn new(options: &Options, limits: Limits, use_logins: bool) -> Self {
        let (keyring, transport, memory) = Default::default();
        let shared = Arc::new(Shared { options: options.clone(), limits, transport, memory });
        Self {
            shared,
            keyring,
            logins: use_logins.then(Logins::default),
            destination: OnceLock::new(),
            destination_is_down: Arc::default(),
        }
    }

    /// A session that may do `actions`, such as `pull`. Reads files, and may run a credential helper.
    pub(super) fn session(
        &self,
        Location { reference, insecure }: Location,
        actions: &str,
        abandoned: &CancellationToken,
    ) -> Result<Session, Error> {
        let options = &self.shared.options;
        let security = match insecure {
            _ if options.plain_http.contains(&reference.registry) => Security::Plain,
            true => Security::Unverified,
            false => Security::Verified,
        };
        let login = match &self.logins {
            Some(logins) => logins.find(&reference, &options.registries()?.1.credential_stores())?,
            None => Login::Absent { trouble: None },
        };
        Ok(Session {
            shared: self.shared.clone(),
            security,
            certificates: Arc::new(options.certificates(Some(&reference.registry))?),
            secrets: self.keyring.read().matching(&reference).into(),
            login,
            scopes: vec![format!("repository:{}:{actions}", reference.repository)],
            deadline: Instant::now() + Duration::from_secs(options.pull_timeout_seconds),
            abandoned: abandoned.clone(),
            route: Arc::default(),
            earlier: None,
            reference,
        })
    }

    /// A session that may write to exactly this reference.
    pub(super) fn push_session(&self, reference: Reference) -> Result<Session, Error> {
        let (path, registries) = self.shared.options.registries()?;
        let forbidden = Error::Forbidden { reference: reference.to_string(), path };
        self.session(registries.exactly(reference).ok_or(forbidden)?, "pull,push", &CancellationToken::new())
    }

    fn earlier_copy(&self, name: &Reference) -> Option<EarlierCopy> {
        Some(match self.destination.get()? {
            Destination::Layout(folder) => EarlierCopy::Layout(folder.clone()),
            // A destination that cannot be used fails the copy when its turn comes.
            Destination::Registry(mirror) => EarlierCopy::Registry(
                Box::new(self.push_session(mirror.place(name)).ok()?),
                self.destination_is_down.clone(),
            ),
        })
    }

    /// Prepares to ask each place that may hold the image, in order.
    pub(super) fn search<'a>(&'a self, wanted: &Wanted, abandoned: &CancellationToken) -> Result<Search<'a>, Error> {
        let places = self.shared.options.locate(&wanted.name, wanted.digest.is_some())?.into_iter();
        Ok(Search {
            client: self,
            name: wanted.name.clone(),
            abandoned: abandoned.clone(),
            places,
            attempts: Vec::new(),
        })
    }
}

/// The places that are left to ask for an image, and what went wrong at the others.
pub(super) struct Search<'a> {
    client: &'a Client,
    name: Reference,
    abandoned: CancellationToken,
    places: std::vec::IntoIter<Location>,
    attempts: Vec<Attempt>,
}

impl Search<'_> {
    /// A session at the next place. When none is left, the error has the fault of each.
    pub(super) fn next(&mut self) -> Result<Session, Error> {
        match self.places.next() {
            Some(place) => {
                let earlier = self.client.earlier_copy(&self.name).map(Arc::new);
                Ok(Session { earlier, ..self.client.session(place, "pull", &self.abandoned)? })
            }
            None => Err(Error::Pull { reference: self.name.to_string(), attempts: std::mem::take(&mut self.attempts) }),
        }
    }

    /// Notes a fault. One that another place cannot mend ends the search.
    pub(super) fn failed(&mut self, session: &Session, fault: Fault) {
        if fault.lies_in_content() || matches!(fault, Fault::Abandoned | Fault::Disk(_)) {
            self.places = Vec::new().into_iter();
        }
        let mirror = (session.reference != self.name).then(|| session.reference.name());
        self.attempts.push(Attempt { mirror, fault });
    }
}
