//! Signing certificates: their chain to a trusted root, and whom they were issued to.

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use webpki::EndEntityCert;
use x509_parser::asn1_rs::Utf8String;
use x509_parser::prelude::{FromDer, GeneralName, X509Certificate};

use super::chain;
use super::key::PublicKey;

/// Fulcio's two extensions for the OIDC issuer. The first holds bare text, and the second ASN.1.
const ISSUER_V1: &str = "1.3.6.1.4.1.57264.1.1";
const ISSUER_V2: &str = "1.3.6.1.4.1.57264.1.8";

pub(super) type Der = CertificateDer<'static>;

pub(super) fn from_pem(pem: &[u8]) -> Option<Vec<Der>> {
    CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>().ok().filter(|found| !found.is_empty())
}

/// Who may vouch for a signer, and who the signer must be.
pub(super) struct Authority<'a> {
    pub(super) roots: Vec<Der>,
    pub(super) intermediates: Vec<Der>,
    pub(super) oidc_issuer: Option<&'a str>,
    pub(super) email: Option<&'a str>,
    pub(super) hostname: Option<&'a str>,
}

impl Authority<'_> {
    /// The key in `leaf`, if that was valid at `time`, in Unix seconds. `offered` came with it, and is not trusted.
    pub(super) fn key_of(&self, leaf: &Der, offered: &[Der], time: i64) -> Result<PublicKey, String> {
        let malformed = || "has a malformed certificate".to_owned();
        let entity = EndEntityCert::try_from(leaf).map_err(|_| malformed())?;
        chain::verify(leaf, &[&self.intermediates, offered].concat(), &self.roots, time)?;

        let (_, certificate) = X509Certificate::from_der(leaf).map_err(|_| malformed())?;
        if let Some(wanted) = self.oidc_issuer.filter(|wanted| !has_oidc_issuer(&certificate, wanted)) {
            return Err(format!("has a certificate whose OIDC issuer is not {wanted}"));
        }
        let names = certificate.subject_alternative_name().map_err(|_| malformed())?;
        let names = names.as_ref().map_or(&[][..], |names| &names.value.general_names);
        let has_host = |host: &str| {
            ServerName::try_from(host).is_ok_and(|host| entity.verify_is_valid_for_subject_name(&host).is_ok())
        };
        let wrong_email = self.email.filter(|email| !names.contains(&GeneralName::RFC822Name(email)));
        if let Some(wanted) = wrong_email.or(self.hostname.filter(|host| !has_host(host))) {
            return Err(format!("has a certificate that is not for {wanted}"));
        }
        PublicKey::from_info(certificate.public_key()).ok_or_else(malformed)
    }
}

/// Whether the certificate names an issuer, and every one that it names is `wanted`.
fn has_oidc_issuer(certificate: &X509Certificate<'_>, wanted: &str) -> bool {
    let is_wanted =
        |der| Utf8String::from_der(der).is_ok_and(|(rest, text)| rest.is_empty() && text.as_ref() == wanted);
    let named = certificate.extensions().iter().filter_map(|extension| match extension.oid.to_id_string().as_str() {
        ISSUER_V1 => Some(extension.value == wanted.as_bytes()),
        ISSUER_V2 => Some(is_wanted(extension.value)),
        _ => None,
    });
    named.min() == Some(true)
}
