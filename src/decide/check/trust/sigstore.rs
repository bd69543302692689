//! Sigstore signatures: cosign's attachments and its bundles, checked by key or by certificate.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::certificate::{self, Authority, Der};
use super::claim::Claim;
use super::key::{Hash, PublicKey, UNTRUSTED};
use super::rekor::{Logged, Promise};
use super::strict::{self, Base64};
use crate::decide::base::reference::Reference;

const IN_TOTO: &str = "application/vnd.in-toto+json";
const ED25519_HINT: &str = " (what cosign signs with an Ed25519 key does not verify; use an ECDSA or RSA key)";

/// A `sigstoreSigned` requirement, with its files read.
pub(super) struct Verifier<'a> {
    pub(super) signer: Signer<'a>,
    /// If there are any, one of them must have logged the signature.
    pub(super) logs: Vec<PublicKey>,
    /// In Unix seconds. A certificate must be valid now unless a log says when it was used.
    pub(super) now: i64,
}

pub(super) enum Signer<'a> {
    Keys(Vec<PublicKey>),
    Certified(Authority<'a>),
}

/// What the two formats have in common.
struct Parts<'a> {
    payload: &'a [u8],
    /// The bytes that were signed, which hold the payload.
    message: &'a [u8],
    signature: &'a [u8],
    hash: fn(&PublicKey) -> Hash,
    leaf: Option<Der>,
    chain: Vec<Der>,
    promises: Vec<Promise>,
}

impl Verifier<'_> {
    pub(super) fn attachment(&self, payload: &[u8], annotations: &BTreeMap<String, String>) -> Result<Claim, String> {
        let signature = annotations.get("dev.cosignproject.cosign/signature").and_then(|text| Base64::decode(text));
        let certificates = |name: &str| certificate::from_pem(annotations.get(name)?.as_bytes());
        let promise = annotations.get("dev.sigstore.cosign/bundle").and_then(|json| Promise::from_annotation(json));
        let mut chain = certificates("dev.sigstore.cosign/chain").unwrap_or_default();
        // cosign puts the root last, so containers/image never takes that one for an intermediate.
        chain.pop();
        self.verify(&Parts {
            payload,
            message: payload,
            signature: &signature.ok_or("is malformed")?,
            hash: |_| Hash::Sha256,
            leaf: certificates("dev.sigstore.cosign/certificate")
                .filter(|all| all.len() == 1)
                .and_then(|mut one| one.pop()),
            chain,
            promises: Vec::from_iter(promise),
        })?;
        Claim::simple(payload, "cosign container image signature")
    }

    pub(super) fn bundle(&self, json: &[u8], image: &Reference) -> Result<Claim, String> {
        let Bundle { verification_material: material, dsse_envelope: envelope } =
            strict::parse(json).map_err(|_| "is a bundle with no well-formed DSSE envelope")?;
        let Envelope { payload: Base64(payload), payload_type, signatures: [signature] } = envelope;
        if payload_type != IN_TOTO {
            return Err("is not an image signature".to_owned());
        }
        // DSSE signs the payload behind its type and both their lengths.
        let header = format!("DSSEv1 {} {IN_TOTO} {} ", IN_TOTO.len(), payload.len());
        let certificates = material.certificate.into_iter().chain(material.x509_certificate_chain.certificates);
        let mut certificates = certificates.map(|certificate| Der::from(certificate.raw_bytes.0));
        self.verify(&Parts {
            payload: &payload,
            message: &[header.as_bytes(), &payload].concat(),
            signature: &signature.sig.0,
            hash: PublicKey::usual_hash,
            leaf: certificates.next(),
            chain: certificates.collect(),
            promises: material.tlog_entries.iter().filter_map(Promise::from_bundle).collect(),
        })?;
        Claim::statement(&payload, image)
    }

    fn verify(&self, parts: &Parts<'_>) -> Result<(), String> {
        let logged = self.logged(parts)?;
        let made_by = |key: &PublicKey| {
            [(parts.hash)(key), Hash::Sha256].iter().any(|hash| key.verifies(*hash, parts.message, parts.signature))
        };
        let is_logged = match &self.signer {
            Signer::Keys(keys) => {
                let has_ed25519 = keys.iter().any(|key| matches!(key, PublicKey::Ed25519(_)));
                let hint = if has_ed25519 { ED25519_HINT } else { "" };
                let key = keys.iter().find(|key| made_by(key)).ok_or_else(|| format!("{UNTRUSTED}{hint}"))?;
                logged.is_none_or(|logged| PublicKey::from_pem(&logged.signer).as_ref() == Some(key))
            }
            Signer::Certified(authority) => {
                let leaf = parts.leaf.as_ref().ok_or("has no certificate")?;
                let time = logged.as_ref().map_or(self.now, |logged| logged.time);
                if !made_by(&authority.key_of(leaf, &parts.chain, time)?) {
                    return Err("was not made by the key in its certificate".to_owned());
                }
                logged.is_none_or(|logged| certificate::from_pem(&logged.signer) == Some(vec![leaf.clone()]))
            }
        };
        is_logged.then_some(()).ok_or_else(|| "has a Rekor proof for another signer".to_owned())
    }

    /// `None` if no log is asked for.
    fn logged(&self, parts: &Parts<'_>) -> Result<Option<Logged>, String> {
        if self.logs.is_empty() {
            return Ok(None);
        }
        let outcomes = parts.promises.iter().map(|promise| promise.verify(&self.logs, parts.payload, parts.signature));
        outcomes.min_by_key(Result::is_err).ok_or("has no signed entry timestamp from Rekor")?.map(Some)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Bundle {
    verification_material: Material,
    dsse_envelope: Envelope,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Material {
    certificate: Option<Certificate>,
    /// Bundles before version 0.3 have this instead.
    x509_certificate_chain: Chain,
    tlog_entries: Vec<Value>,
}

#[derive(Default, Deserialize)]
struct Chain {
    certificates: Vec<Certificate>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Certificate {
    raw_bytes: Base64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Envelope {
    payload: Base64,
    payload_type: String,
    signatures: [EnvelopeSignature; 1],
}

#[derive(Deserialize)]
struct EnvelopeSignature {
    sig: Base64,
}
