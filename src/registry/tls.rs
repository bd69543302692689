//! TLS that accepts what Go's does, since kubectl and containers/image set what users expect: a client certificate of
//! X.509 version 1, and a server whose own certificate is the one that is trusted.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, KeyProvider, aws_lc_rs};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{Signer, SigningKey};
use rustls::{CertificateError, DigitallySignedStruct, Error, SignatureAlgorithm, SignatureScheme};
use x509_parser::prelude::{FromDer, X509Certificate};

/// rustls parses a client's certificate only to compare it with the key, and its parser refuses version 1. With this
/// provider it skips the comparison. A key that does not match still fails the handshake.
pub fn provider() -> CryptoProvider {
    CryptoProvider { key_provider: &UncomparedKeys, ..aws_lc_rs::default_provider() }
}

#[derive(Debug)]
struct UncomparedKeys;

impl KeyProvider for UncomparedKeys {
    fn load_private_key(&self, der: PrivateKeyDer<'static>) -> Result<Arc<dyn SigningKey>, Error> {
        Ok(Arc::new(UncomparedKey(aws_lc_rs::sign::any_supported_type(&der)?)))
    }
}

/// A key that does not show its public half.
#[derive(Debug)]
struct UncomparedKey(Arc<dyn SigningKey>);

impl SigningKey for UncomparedKey {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        self.0.choose_scheme(offered)
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        self.0.algorithm()
    }
}

/// Trusts the system's roots and some more. A server may also present one of those more as its own certificate:
/// `openssl req -x509` marks a self-signed certificate as a CA, which webpki refuses in a server.
#[derive(Debug)]
pub struct Verifier {
    trusted: Vec<CertificateDer<'static>>,
    chains: rustls_platform_verifier::Verifier,
}

impl Verifier {
    pub fn new(trusted: Vec<CertificateDer<'static>>) -> Result<Self, Error> {
        let chains = rustls_platform_verifier::Verifier::new_with_extra_roots(trusted.clone(), Arc::new(provider()))?;
        Ok(Self { trusted, chains })
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if !self.trusted.iter().any(|trusted| trusted == own) {
            return self.chains.verify_server_cert(own, intermediates, name, ocsp, now);
        }
        let (_, parsed) = X509Certificate::from_der(own).map_err(|_| CertificateError::BadEncoding)?;
        let now = i64::try_from(now.as_secs()).unwrap_or(i64::MAX);
        if now < parsed.validity.not_before.timestamp() {
            return Err(CertificateError::NotValidYet.into());
        }
        if now > parsed.validity.not_after.timestamp() {
            return Err(CertificateError::Expired.into());
        }
        rustls::client::verify_server_name(&ParsedCertificate::try_from(own)?, name)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chains.supported_verify_schemes()
    }
}
