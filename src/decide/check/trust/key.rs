//! Public keys, and the choice of aws-lc's algorithm for a key and a hash.

use aws_lc_rs::signature::{self as aws, RsaPublicKeyComponents, UnparsedPublicKey, VerificationAlgorithm};
use rustls::pki_types::SubjectPublicKeyInfoDer;
use rustls::pki_types::pem::PemObject;
use x509_parser::prelude::{FromDer, SubjectPublicKeyInfo};

pub(super) const UNTRUSTED: &str = "was not made by a trusted key";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Hash {
    Sha1,
    Sha256,
    Sha384,
    Sha512,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Curve {
    P256,
    P384,
    P521,
}

impl Curve {
    /// From the bytes of its object identifier.
    pub(super) fn named(oid: &[u8]) -> Option<Self> {
        match oid {
            [0x2a, 0x86, 0x48, 0xce, 0x3d, 0x03, 0x01, 0x07] => Some(Self::P256),
            [0x2b, 0x81, 0x04, 0x00, 0x22] => Some(Self::P384),
            [0x2b, 0x81, 0x04, 0x00, 0x23] => Some(Self::P521),
            _ => None,
        }
    }
}

#[derive(Clone, PartialEq, Eq)]
pub(super) enum PublicKey {
    Rsa { modulus: Vec<u8>, exponent: Vec<u8> },
    Ecdsa(Curve, Vec<u8>),
    Ed25519(Vec<u8>),
}

impl PublicKey {
    pub(super) fn from_pem(pem: &[u8]) -> Option<Self> {
        let der = SubjectPublicKeyInfoDer::from_pem_slice(pem).ok()?;
        Self::from_info(&SubjectPublicKeyInfo::from_der(&der).ok()?.1)
    }

    pub(super) fn from_info(info: &SubjectPublicKeyInfo<'_>) -> Option<Self> {
        let bits = info.subject_public_key.data.to_vec();
        if info.algorithm.algorithm == x509_parser::oid_registry::OID_SIG_ED25519 {
            return Some(Self::Ed25519(bits));
        }
        match info.parsed().ok()? {
            x509_parser::public_key::PublicKey::RSA(key) => Some(Self::rsa(key.modulus, key.exponent)),
            x509_parser::public_key::PublicKey::EC(_) => {
                Some(Self::Ecdsa(Curve::named(info.algorithm.parameters.as_ref()?.data)?, bits))
            }
            _ => None,
        }
    }

    pub(super) fn rsa(modulus: &[u8], exponent: &[u8]) -> Self {
        let trimmed = |number: &[u8]| Vec::from_iter(number.iter().copied().skip_while(|byte| *byte == 0));
        Self::Rsa { modulus: trimmed(modulus), exponent: trimmed(exponent) }
    }

    /// The hash that goes with the key's size, which a Sigstore bundle uses.
    pub(super) fn usual_hash(&self) -> Hash {
        match self {
            Self::Ecdsa(Curve::P384, _) => Hash::Sha384,
            Self::Ecdsa(Curve::P521, _) => Hash::Sha512,
            _ => Hash::Sha256,
        }
    }

    /// An ECDSA signature is in ASN.1, and an RSA one is PKCS #1 v1.5. Ed25519 takes no hash.
    pub(super) fn verifies(&self, hash: Hash, message: &[u8], signature: &[u8]) -> bool {
        let (algorithm, key): (&dyn VerificationAlgorithm, _) = match (self, hash) {
            (Self::Rsa { modulus, exponent }, _) => {
                let padding = match hash {
                    Hash::Sha1 => &aws::RSA_PKCS1_2048_8192_SHA1_FOR_LEGACY_USE_ONLY,
                    Hash::Sha256 => &aws::RSA_PKCS1_2048_8192_SHA256,
                    Hash::Sha384 => &aws::RSA_PKCS1_2048_8192_SHA384,
                    Hash::Sha512 => &aws::RSA_PKCS1_2048_8192_SHA512,
                };
                return RsaPublicKeyComponents { n: modulus, e: exponent }.verify(padding, message, signature).is_ok();
            }
            (Self::Ed25519(key), _) => (&aws::ED25519, key),
            (Self::Ecdsa(..), Hash::Sha1) => return false,
            (Self::Ecdsa(Curve::P256, key), Hash::Sha256) => (&aws::ECDSA_P256_SHA256_ASN1, key),
            (Self::Ecdsa(Curve::P256, key), Hash::Sha384) => (&aws::ECDSA_P256_SHA384_ASN1, key),
            (Self::Ecdsa(Curve::P256, key), Hash::Sha512) => (&aws::ECDSA_P256_SHA512_ASN1, key),
            (Self::Ecdsa(Curve::P384, key), Hash::Sha256) => (&aws::ECDSA_P384_SHA256_ASN1, key),
            (Self::Ecdsa(Curve::P384, key), Hash::Sha384) => (&aws::ECDSA_P384_SHA384_ASN1, key),
            (Self::Ecdsa(Curve::P384, key), Hash::Sha512) => (&aws::ECDSA_P384_SHA512_ASN1, key),
            (Self::Ecdsa(Curve::P521, key), Hash::Sha256) => (&aws::ECDSA_P521_SHA256_ASN1, key),
            (Self::Ecdsa(Curve::P521, key), Hash::Sha384) => (&aws::ECDSA_P521_SHA384_ASN1, key),
            (Self::Ecdsa(Curve::P521, key), Hash::Sha512) => (&aws::ECDSA_P521_SHA512_ASN1, key),
        };
        UnparsedPublicKey::new(algorithm, key).verify(message, signature).is_ok()
    }
}
