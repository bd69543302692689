//! Whether a signing certificate leads to a trusted root, by the rules of Go's `crypto/x509`. webpki finds the path and
//! checks its signatures. It takes a root for a bare key and reads no `keyUsage`, so those checks are added here.

use std::time::Duration;

use rustls::pki_types::{CertificateDer, UnixTime};
use webpki::{EndEntityCert, Error, ExtendedKeyUsageValidator, KeyPurposeIdIter, VerifiedPath};
use x509_parser::prelude::{FromDer, ParsedExtension, X509Certificate, X509Version};

/// The extended key usages for signing code, and for anything.
const PURPOSES: [&[usize]; 2] = [&[1, 3, 6, 1, 5, 5, 7, 3, 3], &[2, 5, 29, 37, 0]];

/// `time` is in Unix seconds. The `intermediates` are not trusted.
pub(super) fn verify(
    leaf: &CertificateDer<'_>,
    intermediates: &[CertificateDer<'_>],
    roots: &[CertificateDer<'_>],
    time: i64,
) -> Result<(), &'static str> {
    let is_usable = |der: &CertificateDer<'_>| passes(der, |certificate| is_good_for_code(certificate, time));
    if roots.contains(leaf) && is_usable(leaf) {
        return Ok(());
    }
    let mut refusal = "has a certificate that no trusted CA issued for signing code";
    let entity = EndEntityCert::try_from(leaf).map_err(|_| "has a malformed certificate")?;
    let moment = UnixTime::since_unix_epoch(Duration::from_secs(time.try_into().unwrap_or(0)));
    for root in roots {
        let Ok(anchor) = webpki::anchor_from_trusted_cert(root) else { continue };
        let may_all_issue = |path: &VerifiedPath<'_>| {
            let between = Vec::from_iter(path.intermediate_certificates().map(|certificate| certificate.der()));
            let mut issuers = between.iter().chain([root]).enumerate();
            let sound = issuers.all(|(below, der)| is_usable(der) && passes(der, |it| may_issue(it, below)));
            if sound { Ok(()) } else { Err(Error::EndEntityUsedAsCa) }
        };
        let algorithms = webpki::ALL_VERIFICATION_ALGS;
        let anchors = [anchor];
        match entity.verify_for_usage(algorithms, &anchors, intermediates, moment, ForCode, None, Some(&may_all_issue))
        {
            Ok(_) => return Ok(()),
            Err(Error::CertExpired { .. }) => refusal = "has a certificate that had expired",
            Err(Error::CertNotValidYet { .. }) => refusal = "has a certificate that was not valid yet",
            Err(Error::EndEntityUsedAsCa) => {
                refusal = "has a certificate from a CA that had expired, or may not issue for signing code";
            }
            Err(_) => {}
        }
    }
    Err(refusal)
}

fn passes(der: &[u8], check: impl Fn(&X509Certificate<'_>) -> bool) -> bool {
    X509Certificate::from_der(der).is_ok_and(|(_, certificate)| check(&certificate))
}

/// Whether it is valid at `time`, is not meant for other purposes only, and demands nothing that is not understood.
fn is_good_for_code(certificate: &X509Certificate<'_>, time: i64) -> bool {
    let validity = certificate.validity();
    let is_understood = certificate.extensions().iter().all(|extension| match extension.parsed_extension() {
        ParsedExtension::UnsupportedExtension { .. } | ParsedExtension::ParseError { .. } => !extension.critical,
        _ => true,
    });
    let purposes = certificate.extended_key_usage();
    (validity.not_before.timestamp()..=validity.not_after.timestamp()).contains(&time)
        && purposes.is_ok_and(|purposes| purposes.is_none_or(|it| it.value.code_signing || it.value.any))
        && is_understood
}

/// Whether it is a CA that may have this many others `below` it.
fn may_issue(certificate: &X509Certificate<'_>, below: usize) -> bool {
    let is_authority = match certificate.basic_constraints() {
        Ok(Some(it)) => it.value.ca && it.value.path_len_constraint.is_none_or(|most| below <= most as usize),
        // A certificate of version 1 has no extensions.
        Ok(None) => certificate.version() != X509Version::V3,
        Err(_) => false,
    };
    is_authority && certificate.key_usage().is_ok_and(|usage| usage.is_none_or(|usage| usage.value.key_cert_sign()))
}

/// webpki's own check of purposes does not know the one for anything.
struct ForCode;

impl ExtendedKeyUsageValidator for ForCode {
    fn validate(&self, purposes: KeyPurposeIdIter<'_, '_>) -> Result<(), Error> {
        let purposes: Vec<_> = purposes.collect::<Result<_, _>>()?;
        let fits = purposes.is_empty() || purposes.iter().any(|it| PURPOSES.contains(&it.to_decoded_oid().as_slice()));
        if fits { Ok(()) } else { Err(Error::UnknownIssuer) }
    }
}
