//! What a signer has said about an image, read once the signature has verified.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::identity::Name;
use super::strict;
use crate::decide::base::reference::{Digest, Reference};

pub(super) struct Claim {
    pub(super) digest: Digest,
    pub(super) name: Name,
}

impl Claim {
    /// From a "simple signing" payload, whose `critical.type` must be `kind`.
    pub(super) fn simple(payload: &[u8], kind: &str) -> Result<Self, String> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Payload {
            critical: Critical,
            #[serde(rename = "optional")]
            _optional: Option<BTreeMap<String, IgnoredAny>>,
        }
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Critical {
            r#type: String,
            image: Image,
            identity: Identity,
        }
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields, rename_all = "kebab-case")]
        struct Image {
            docker_manifest_digest: Digest,
        }
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields, rename_all = "kebab-case")]
        struct Identity {
            docker_reference: Name,
        }
        let Payload { critical, .. } = strict::parse(payload).map_err(|_| "has a malformed payload")?;
        if critical.r#type != kind {
            return Err("is not an image signature".to_owned());
        }
        Ok(Self { digest: critical.image.docker_manifest_digest, name: critical.identity.docker_reference })
    }

    /// From an in-toto statement. cosign 3 gives the subject no name, so it counts for the repository of `image`.
    pub(super) fn statement(payload: &[u8], image: &Reference) -> Result<Self, String> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Statement {
            predicate_type: String,
            subject: [Subject; 1],
        }
        #[derive(Deserialize)]
        struct Subject {
            #[serde(default)]
            name: String,
            digest: BTreeMap<String, String>,
        }
        let malformed = || "has a malformed statement".to_owned();
        let Statement { predicate_type, subject: [subject] } = strict::parse(payload).map_err(|_| malformed())?;
        if predicate_type != "https://sigstore.dev/cosign/sign/v1" {
            return Err("is an attestation, not an image signature".to_owned());
        }
        let digest = subject.digest.iter().find_map(|(algorithm, hex)| format!("{algorithm}:{hex}").try_into().ok());
        let name =
            if subject.name.is_empty() { Some(Name::repository_of(image)) } else { subject.name.try_into().ok() };
        Ok(Self { digest: digest.ok_or_else(malformed)?, name: name.ok_or_else(malformed)? })
    }
}
