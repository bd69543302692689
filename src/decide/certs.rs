//! Serving certificates, and when to renew them.
//!
//! Each certificate has a CA of its own, whose key is discarded at once: nothing else can ever be signed with it.
//! A renewal has two stages, both kept in the Secret so that a kill between them loses nothing. First the next
//! certificate is *staged* and its CA joins the trusted ones. Once clients trust both, it is *swapped* in.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};
use time::OffsetDateTime;
use x509_parser::pem::Pem;

const LIFETIME: SignedDuration = SignedDuration::from_hours(730 * 24);
/// Two thirds of the lifetime have passed when this much is left.
const RENEW_BEFORE: SignedDuration = SignedDuration::from_hours(730 * 24 / 3);
/// Certificates are valid from this long before they are made, for clients whose clocks run behind.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_hours(1);
const CA_PREFIX: &str = "ratline serving CA ";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot make a certificate: {0}")]
    Issue(#[from] rcgen::Error),
    #[error("cannot make a certificate: the clock is out of range: {0}")]
    Clock(#[from] time::error::ComponentRange),
}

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
    /// A new certificate for a Service.
    pub fn issue(service: &str, namespace: &str, now: Timestamp) -> Result<Self, Error> {
        let host = format!("{service}.{namespace}");
        let mut ca = CertificateParams::default();
        ca.not_before = OffsetDateTime::from_unix_timestamp(now.as_second() - CLOCK_SKEW.as_secs())?;
        ca.not_after = OffsetDateTime::from_unix_timestamp(now.as_second() + LIFETIME.as_secs())?;
        let mut leaf = CertificateParams::new([format!("{host}.svc"), format!("{host}.svc.cluster.local"), host])?;
        (leaf.not_before, leaf.not_after) = (ca.not_before, ca.not_after);
        leaf.distinguished_name.push(DnType::CommonName, service);
        leaf.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        leaf.use_authority_key_identifier_extension = true;
        ca.distinguished_name.push(DnType::CommonName, format!("{CA_PREFIX}{}", now.as_millisecond()));
        ca.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        ca.key_usages = vec![KeyUsagePurpose::KeyCertSign];

        let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate()?)?;
        let key = KeyPair::generate()?;
        let serving = Pair { certificate: leaf.signed_by(&key, &ca)?.pem().into(), key: key.serialize_pem().into() };
        let expires = expiry(&serving.certificate).unwrap_or(now);
        Ok(Self { serving, trusted: ca.pem().into(), staged: None, expires })
    }

    /// What a Secret holds, unless it lacks a readable certificate, its key or its CA.
    pub fn read(data: &BTreeMap<String, ByteString>) -> Option<Self> {
        let pair = |name: &str| -> Option<Pair> {
            let (certificate, key) = (data.get(&format!("{name}.crt"))?, data.get(&format!("{name}.key"))?);
            expiry(&certificate.0)?;
            Pem::iter_from_buffer(&key.0).next()?.ok()?;
            Some(Pair { certificate: certificate.0.clone(), key: key.0.clone() })
        };
        let (serving, trusted) = (pair("tls")?, data.get("ca.crt")?);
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

    /// The first stage of a renewal, if one is due and has not begun: store it, then have clients trust it.
    pub fn staged(&self, service: &str, namespace: &str, now: Timestamp) -> Result<Option<Self>, Error> {
        if self.staged.is_some() || now < self.renews() {
            return Ok(None);
        }
        let next = Self::issue(service, namespace, now)?;
        // Only the serving certificate's CA stays: any older one has signed nothing that is still in use.
        let serving_ca = first_block(&self.trusted);
        let trusted = [&next.trusted, serving_ca, b"\n"].concat();
        Ok(Some(Self { trusted, staged: Some(next.serving), ..self.clone() }))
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

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::time::Duration;

    use rustls::client::danger::ServerCertVerifier;
    use rustls::pki_types::pem::PemObject;
    use rustls::pki_types::{CertificateDer, UnixTime};

    use super::*;

    fn day(day: i64) -> Timestamp {
        Timestamp::from_second(1_800_000_000 + day * 86_400).unwrap()
    }

    fn verifies(pair: &Pair, trusted: &[u8], now: Timestamp) -> bool {
        let mut roots = rustls::RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(trusted).map(Result::unwrap));
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let verifier =
            rustls::client::WebPkiServerVerifier::builder_with_provider(Arc::new(roots), provider).build().unwrap();
        let leaf = CertificateDer::from_pem_slice(&pair.certificate).unwrap();
        let now = UnixTime::since_unix_epoch(Duration::from_secs(now.as_second() as u64));
        verifier.verify_server_cert(&leaf, &[], &"hook.ops.svc".try_into().unwrap(), &[], now).is_ok()
    }

    #[test]
    fn renewal_is_due_at_two_thirds_of_the_lifetime() {
        let first = Material::issue("hook", "ops", day(0)).unwrap();
        assert_eq!(first.expires(), day(730));
        assert!(first.staged("hook", "ops", day(486)).unwrap().is_none());
        assert!(first.staged("hook", "ops", day(487)).unwrap().is_some());
        assert!(first.swapped().is_none());
    }

    #[test]
    fn old_and_new_are_both_trusted_across_a_renewal_that_is_stored_between_stages() {
        let first = Material::issue("hook", "ops", day(0)).unwrap();
        let staged = Material::read(&first.staged("hook", "ops", day(500)).unwrap().unwrap().data()).unwrap();
        assert!(staged.serving == first.serving);
        assert!(staged.staged("hook", "ops", day(501)).unwrap().is_none());
        let second = Material::read(&staged.swapped().unwrap().data()).unwrap();
        assert_eq!(second.expires(), day(1230));
        assert!(!verifies(&second.serving, &first.trusted, day(500)));
        assert!(verifies(&first.serving, &staged.trusted, day(500)));
        assert!(verifies(&second.serving, &staged.trusted, day(500)));

        let third = second.staged("hook", "ops", day(1000)).unwrap().unwrap();
        assert!(verifies(&second.serving, &third.trusted, day(1000)));
        assert_eq!(CertificateDer::pem_slice_iter(&third.trusted).count(), 2);
    }

    #[test]
    fn a_damaged_secret_reads_as_none() {
        for key in ["tls.crt", "tls.key", "ca.crt"] {
            let mut data = Material::issue("hook", "ops", day(0)).unwrap().data();
            data.insert(key.to_owned(), ByteString(b"junk".to_vec()));
            assert!(Material::read(&data).is_none(), "{key}");
        }
    }

    #[test]
    fn a_ca_of_someone_else_is_not_replaced() {
        let ours = || Material::issue("hook", "ops", day(0)).unwrap().trusted;
        let other = rcgen::generate_simple_self_signed(["x".to_owned()]).unwrap().cert.pem().into_bytes();
        assert!(may_replace(b"", &ours()));
        assert!(may_replace(&ours(), &ours()));
        assert!(may_replace(&other, &[ours(), other.clone()].concat()));
        assert!(!may_replace(&other, &ours()));
    }
}
