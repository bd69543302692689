//! Serving certificates, and when to renew them.
//!
//! Each certificate has a CA of its own, whose key is discarded at once: nothing else can ever be signed with it.
//! A renewal has two stages, both kept in the Secret so that a kill between them loses nothing. First the next
//! certificate is *staged* and its CA joins the trusted ones. Once clients trust both, it is *swapped* in.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use x509_parser::pem::Pem;

pub const LIFETIME: SignedDuration = SignedDuration::from_hours(730 * 24);
/// Two thirds of the lifetime have passed when this much is left.
const RENEW_BEFORE: SignedDuration = SignedDuration::from_hours(730 * 24 / 3);
/// How the name of each CA that ratline makes begins.
pub const CA_PREFIX: &str = "ratline serving CA ";

/// A certificate and its key, in PEM. It has no `Debug`, so that the key cannot reach a log.
#[derive(Clone, PartialEq)]
pub struct Pair {
    pub certificate: Vec<u8>,
    pub key: Vec<u8>,
}

/// The contents of a certificate Secret.
#[derive(Clone, PartialEq)]
pub struct Material {
    pub serving: Pair,
    /// The CAs that clients should trust, in PEM, newest first.
    pub trusted: Vec<u8>,
    staged: Option<Pair>,
    expires: Timestamp,
}

impl Material {
    /// A certificate that has just been made, with its CA. `None` if it cannot be read.
    pub fn new(serving: Pair, ca: Vec<u8>) -> Option<Self> {
        Some(Self { expires: expiry(&serving.certificate)?, serving, trusted: ca, staged: None })
    }

    /// What a Secret holds, unless it lacks a readable certificate, its key or its CA.
    pub fn read(data: &BTreeMap<String, ByteString>) -> Option<Self> {
        let pair = |name: &str| -> Option<Pair> {
            let (certificate, key) = (data.get(&format!("{name}.crt"))?, data.get(&format!("{name}.key"))?);
            expiry(&certificate.0)?;
            Pem::iter_from_buffer(&key.0).next()?.ok()?;
            Some(Pair { certificate: certificate.0.clone(), key: key.0.clone() })
        };
        let serving = pair("tls")?;
        let trusted = data.get("ca.crt")?;
        expiry(&trusted.0)?;
        Some(Self { expires: expiry(&serving.certificate)?, serving, trusted: trusted.0.clone(), staged: pair("next") })
    }

    /// The data of a `kubernetes.io/tls` Secret.
    pub fn data(&self) -> BTreeMap<String, ByteString> {
        let pairs = [("tls", Some(&self.serving)), ("next", self.staged.as_ref())];
        let mut data: BTreeMap<String, ByteString> = [("ca.crt".to_owned(), ByteString(self.trusted.clone()))].into();
        for (name, pair) in pairs.into_iter().filter_map(|(name, pair)| Some((name, pair?))) {
            data.insert(format!("{name}.crt"), ByteString(pair.certificate.clone()));
            data.insert(format!("{name}.key"), ByteString(pair.key.clone()));
        }
        data
    }

    pub fn expires(&self) -> Timestamp {
        self.expires
    }

    pub fn renews(&self) -> Timestamp {
        self.expires.checked_sub(RENEW_BEFORE).unwrap_or(Timestamp::MIN)
    }

    /// Whether a renewal is due and has not begun.
    pub fn is_due(&self, now: Timestamp) -> bool {
        self.staged.is_none() && now >= self.renews()
    }

    /// The first stage of a renewal: store it, then have clients trust it.
    pub fn staging(&self, next: Self) -> Self {
        // Only the serving certificate's CA stays: any older one has signed nothing that is still in use.
        let serving_ca = first_block(&self.trusted);
        let trusted = [&next.trusted, serving_ca, b"\n"].concat();
        Self { trusted, staged: Some(next.serving), ..self.clone() }
    }

    /// The second stage, if the first is done: store it, then restart the servers.
    pub fn swapped(&self) -> Option<Self> {
        let serving = self.staged.clone()?;
        Some(Self { expires: expiry(&serving.certificate)?, serving, trusted: self.trusted.clone(), staged: None })
    }
}

/// Whether a client's CA bundle may be replaced by `trusted`: it is empty, ratline made it, or `trusted` holds its
/// CA. Any other was put there by someone who serves a certificate of their own.
pub fn may_replace(bundle: &[u8], trusted: &[u8]) -> bool {
    let named = |pem: Pem| pem.parse_x509().is_ok_and(|ca| ca.subject().to_string().contains(CA_PREFIX));
    memchr::memmem::find(trusted, first_block(bundle).trim_ascii()).is_some()
        || Pem::iter_from_buffer(bundle).next().and_then(Result::ok).is_some_and(named)
}

fn expiry(certificate: &[u8]) -> Option<Timestamp> {
    let pem = Pem::iter_from_buffer(certificate).next()?.ok()?;
    Timestamp::from_second(pem.parse_x509().ok()?.validity().not_after.timestamp()).ok()
}

fn first_block(pem: &[u8]) -> &[u8] {
    const END: &[u8] = b"-----END CERTIFICATE-----";
    memchr::memmem::find(pem, END).and_then(|at| pem.get(..at + END.len())).unwrap_or(pem)
}
