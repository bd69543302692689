//! Applies a rule to an image's signatures.

use std::collections::BTreeSet;
use std::path::Path;

use super::certificate::{self, Authority};
use super::claim::Claim;
use super::identity::Identity;
use super::key::PublicKey;
use super::openpgp::Keyring;
use super::policy::{KeyType, Requirement, Rule, SignedBy, SigstoreSigned, Sources};
use super::signature::{Evidence, Signature};
use super::sigstore::{Signer, Verifier};
use crate::decide::base::text;

/// Gives the content of a key file that the policy names, or why it cannot.
pub type ReadFile<'a> = &'a dyn Fn(&Path) -> Result<Vec<u8>, String>;

/// Whether the image meets every requirement of `rule` at `now`, in Unix seconds. If not, the first that it fails.
pub fn judge(rule: Rule<'_>, evidence: &Evidence, read: ReadFile<'_>, now: i64) -> Result<(), String> {
    rule.requirements.iter().try_for_each(|requirement| {
        let (kind, outcome) = match requirement {
            Requirement::InsecureAcceptAnything {} => return Ok(()),
            Requirement::Reject {} | Requirement::SignedBaseLayer { .. } => return Err(format!("{rule} rejects it")),
            Requirement::SignedBy(by) => ("signedBy", signed_by(by, evidence, read, now)),
            Requirement::SigstoreSigned(signed) => ("sigstoreSigned", sigstore_signed(signed, evidence, read, now)),
        };
        outcome.map_err(|cause| format!("{rule} requires {kind}, but {cause}"))
    })
}

fn signed_by(by: &SignedBy, evidence: &Evidence, read: ReadFile<'_>, now: i64) -> Result<(), String> {
    if matches!(by.key_type, KeyType::Reserved) {
        return Err("only the keyType GPGKeys is supported".to_owned());
    }
    let keyrings = load(&by.keys(), read, "OpenPGP public key of version 4 (RSA, ECDSA or Ed25519)", Keyring::read)?;
    let keyring = Keyring::join(keyrings);
    any_accepted(evidence, &by.signed_identity, |signature| {
        let Signature::OpenPgp(message) = signature else { return None };
        Some(keyring.verify(&message.0, now).and_then(|payload| Claim::simple(&payload, "atomic container signature")))
    })
}

fn sigstore_signed(signed: &SigstoreSigned, evidence: &Evidence, read: ReadFile<'_>, now: i64) -> Result<(), String> {
    let keys = |sources: Sources<'_>| load(&sources, read, "PEM public key", PublicKey::from_pem);
    let certificates =
        |sources: Sources<'_>| load(&sources, read, "PEM certificate", certificate::from_pem).map(|all| all.concat());
    let signer = match (&signed.fulcio, &signed.pki) {
        (Some(fulcio), _) => Signer::Certified(Authority {
            roots: certificates(fulcio.roots())?,
            intermediates: Vec::new(),
            oidc_issuer: Some(&fulcio.oidc_issuer),
            email: Some(&fulcio.subject_email),
            hostname: None,
        }),
        (_, Some(pki)) => Signer::Certified(Authority {
            roots: certificates(pki.roots())?,
            intermediates: certificates(pki.intermediates())?,
            oidc_issuer: None,
            email: pki.subject_email.as_deref(),
            hostname: pki.subject_hostname.as_deref(),
        }),
        _ => Signer::Keys(keys(signed.keys())?),
    };
    let verifier = Verifier { signer, logs: keys(signed.logs())?, now };
    any_accepted(evidence, &signed.signed_identity, |signature| match signature {
        Signature::Attachment { payload, annotations } => Some(verifier.attachment(&payload.0, annotations)),
        Signature::Bundle(json) => Some(verifier.bundle(&json.0, &evidence.name)),
        Signature::OpenPgp(_) => None,
    })
}

/// One good signature is enough. `verify` gives `None` for a signature of another kind.
fn any_accepted(
    evidence: &Evidence,
    identity: &Identity,
    verify: impl Fn(&Signature) -> Option<Result<Claim, String>>,
) -> Result<(), String> {
    let mut refusals = BTreeSet::new();
    for signed in &evidence.signatures {
        let refusal = match verify(&signed.signature) {
            None => continue,
            Some(Err(refusal)) => refusal,
            Some(Ok(claim)) if claim.digest != signed.digest => format!("is for another image, {}", claim.digest),
            Some(Ok(claim)) => match identity.check(&evidence.name, &claim.name) {
                Ok(()) => return Ok(()),
                Err(refusal) => refusal,
            },
        };
        refusals.insert(format!("a signature {refusal}"));
    }
    Err(if refusals.is_empty() { "no such signature was found".to_owned() } else { text::list(refusals, "; ", 4) })
}

fn load<T>(
    sources: &Sources<'_>,
    read: ReadFile<'_>,
    what: &str,
    parse: impl Fn(&[u8]) -> Option<T>,
) -> Result<Vec<T>, String> {
    let parse = |bytes: &[u8]| parse(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes));
    let files = sources.paths.iter().map(|path| {
        let bytes = read(path).map_err(|cause| format!("{} cannot be read: {cause}", path.display()))?;
        parse(&bytes).ok_or_else(|| format!("{} holds no {what}", path.display()))
    });
    let inline = sources.inline.iter().map(|data| parse(data).ok_or_else(|| format!("its data holds no {what}")));
    files.chain(inline).collect()
}
