//! Making keys and serving certificates.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};
use time::OffsetDateTime;

use crate::decide::bundle::certs::{CA_PREFIX, LIFETIME, Material, Pair};

/// Certificates are valid from this long before they are made, for clients whose clocks run behind.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_hours(1);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot make a certificate: {0}")]
    Issue(#[from] rcgen::Error),
    #[error("cannot make a certificate: the clock is out of range: {0}")]
    Clock(#[from] time::error::ComponentRange),
    #[error("cannot read a certificate that was just made")]
    Unreadable,
}

/// A new certificate for a Service.
pub fn issue(service: &str, namespace: &str, now: Timestamp) -> Result<Material, Error> {
    let host = format!("{service}.{namespace}");
    let mut ca = CertificateParams::default();
    ca.not_before = OffsetDateTime::from_unix_timestamp(now.as_second() - CLOCK_SKEW.as_secs())?;
    ca.not_after = OffsetDateTime::from_unix_timestamp(now.as_second() + LIFETIME.as_secs())?;
    let mut leaf = CertificateParams::new([format!("{host}.svc"), format!("{host}.svc.cluster.local"), host])?;
    leaf.not_before = ca.not_before;
    leaf.not_after = ca.not_after;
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
    Material::new(serving, ca.pem().into()).ok_or(Error::Unreadable)
}

/// The first stage of a renewal, if one is due and has not begun.
pub fn staged_if_due(
    material: &Material,
    service: &str,
    namespace: &str,
    now: Timestamp,
) -> Result<Option<Material>, Error> {
    if !material.is_due(now) {
        return Ok(None);
    }
    Ok(Some(material.staging(issue(service, namespace, now)?)))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::time::Duration;

    use k8s_openapi::ByteString;
    use rustls::client::danger::ServerCertVerifier;
    use rustls::pki_types::pem::PemObject;
    use rustls::pki_types::{CertificateDer, UnixTime};

    use super::*;
    use crate::decide::bundle::certs::may_replace;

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
        let first = issue("hook", "ops", day(0)).unwrap();
        assert_eq!(first.expires(), day(730));
        assert!(staged_if_due(&first, "hook", "ops", day(486)).unwrap().is_none());
        assert!(staged_if_due(&first, "hook", "ops", day(487)).unwrap().is_some());
        assert!(first.swapped().is_none());
    }

    #[test]
    fn old_and_new_are_both_trusted_across_a_renewal_that_is_stored_between_stages() {
        let first = issue("hook", "ops", day(0)).unwrap();
        let staged = Material::read(&staged_if_due(&first, "hook", "ops", day(500)).unwrap().unwrap().data()).unwrap();
        assert!(staged.serving == first.serving);
        assert!(staged_if_due(&staged, "hook", "ops", day(501)).unwrap().is_none());
        let second = Material::read(&staged.swapped().unwrap().data()).unwrap();
        assert_eq!(second.expires(), day(1230));
        assert!(!verifies(&second.serving, &first.trusted, day(500)));
        assert!(verifies(&first.serving, &staged.trusted, day(500)));
        assert!(verifies(&second.serving, &staged.trusted, day(500)));

        let third = staged_if_due(&second, "hook", "ops", day(1000)).unwrap().unwrap();
        assert!(verifies(&second.serving, &third.trusted, day(1000)));
        assert_eq!(CertificateDer::pem_slice_iter(&third.trusted).count(), 2);
    }

    #[test]
    fn a_damaged_secret_reads_as_none() {
        for key in ["tls.crt", "tls.key", "ca.crt"] {
            let mut data = issue("hook", "ops", day(0)).unwrap().data();
            data.insert(key.to_owned(), ByteString(b"junk".to_vec()));
            assert!(Material::read(&data).is_none(), "{key}");
        }
    }

    #[test]
    fn a_ca_of_someone_else_is_not_replaced() {
        let ours = || issue("hook", "ops", day(0)).unwrap().trusted;
        let other = rcgen::generate_simple_self_signed(["x".to_owned()]).unwrap().cert.pem().into_bytes();
        assert!(may_replace(b"", &ours()));
        assert!(may_replace(&ours(), &ours()));
        assert!(may_replace(&other, &[ours(), other.clone()].concat()));
        assert!(!may_replace(&other, &ours()));
    }
}
