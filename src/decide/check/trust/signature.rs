//! Signatures as they were fetched. Nothing in them is believed yet.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::strict::Base64;
use crate::decide::base::reference::{Digest, Reference};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Signature {
    /// An OpenPGP message from a lookaside.
    OpenPgp(Base64),
    /// A layer of cosign's `.sig` image.
    Attachment { payload: Base64, annotations: BTreeMap<String, String> },
    /// A Sigstore bundle that refers to the image, as cosign 3 makes it.
    Bundle(Base64),
}

impl Signature {
    pub fn open_pgp(message: Vec<u8>) -> Self {
        Self::OpenPgp(Base64(message))
    }

    pub fn attachment(payload: Vec<u8>, annotations: BTreeMap<String, String>) -> Self {
        Self::Attachment { payload: Base64(payload), annotations }
    }

    pub fn bundle(json: Vec<u8>) -> Self {
        Self::Bundle(Base64(json))
    }
}

/// A signature, with the manifest or index that it was stored for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signed {
    pub digest: Digest,
    pub signature: Signature,
}

/// All that a policy needs to judge one image. Kept beside cached content, it lets a changed policy be applied with
/// no registry at hand.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Evidence {
    /// The reference as it was asked for, which picks the rule and is the identity to match.
    pub name: Reference,
    /// What that reference stood for.
    pub digest: Digest,
    /// Those of that digest, and of the manifests that lead from it to this platform's image.
    pub signatures: Vec<Signed>,
}
