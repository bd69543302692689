//! Rekor's signed promise that it logged a signature at a certain time. It is what makes a short-lived certificate
//! count after it has expired.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest as _, Sha256};

use super::key::{Hash, PublicKey};
use super::strict::{self, Base64};

pub(super) struct Promise {
    entry: Entry,
    signature: Base64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Entry {
    body: Base64,
    integrated_time: i64,
    log_index: i64,
    #[serde(rename = "logID")]
    log_id: String,
}

/// What the log has vouched for.
pub(super) struct Logged {
    /// In Unix seconds.
    pub(super) time: i64,
    /// The key or certificate, in PEM.
    pub(super) signer: Vec<u8>,
}

impl Promise {
    /// From the annotation of a cosign attachment.
    pub(super) fn from_annotation(json: &str) -> Option<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase", deny_unknown_fields)]
        struct Annotation {
            signed_entry_timestamp: Base64,
            payload: Entry,
        }
        let Annotation { signed_entry_timestamp, payload } = strict::parse(json.as_bytes()).ok()?;
        Some(Self { entry: payload, signature: signed_entry_timestamp })
    }

    /// From one of a bundle's `tlogEntries`, where numbers are strings and a zero is left out.
    pub(super) fn from_bundle(entry: &Value) -> Option<Self> {
        let number = |value: &Value| value.as_str().map_or(Some(value.as_i64().unwrap_or(0)), |text| text.parse().ok());
        let signature = Base64(bytes(&entry["inclusionPromise"]["signedEntryTimestamp"])?);
        let entry = Entry {
            body: Base64(bytes(&entry["canonicalizedBody"])?),
            integrated_time: number(&entry["integratedTime"])?,
            log_index: number(&entry["logIndex"])?,
            log_id: hex::encode(bytes(&entry["logId"]["keyId"])?),
        };
        Some(Self { entry, signature })
    }

    /// Checks that one of `logs` made this promise, and that it is about this `signature` of this `payload`.
    pub(super) fn verify(&self, logs: &[PublicKey], payload: &[u8], signature: &[u8]) -> Result<Logged, String> {
        let Entry { body, integrated_time, log_index, log_id } = &self.entry;
        // The log signs canonical JSON: compact, with its keys in this order.
        let signed = json!({
            "body": STANDARD.encode(&body.0), "integratedTime": integrated_time, "logID": log_id, "logIndex": log_index,
        });
        if !logs.iter().any(|log| log.verifies(Hash::Sha256, signed.to_string().as_bytes(), &self.signature.0)) {
            return Err("has a Rekor proof that no trusted log made".to_owned());
        }
        let body: Value = strict::parse(&body.0).unwrap_or_default();
        let spec = &body["spec"];
        let (hash, logged, signer) = match (body["kind"].as_str(), body["apiVersion"].as_str()) {
            (Some("hashedrekord"), Some("0.0.1")) => {
                (&spec["data"]["hash"], &spec["signature"]["content"], &spec["signature"]["publicKey"]["content"])
            }
            (Some("dsse"), Some("0.0.1")) => {
                (&spec["payloadHash"], &spec["signatures"][0]["signature"], &spec["signatures"][0]["verifier"])
            }
            _ => return Err("has a Rekor entry that is neither hashedrekord nor dsse 0.0.1".to_owned()),
        };
        let same = hash["algorithm"] == "sha256"
            && hash["value"] == hex::encode(Sha256::digest(payload))
            && bytes(logged).is_some_and(|logged| logged == signature);
        match bytes(signer) {
            Some(signer) if same => Ok(Logged { time: *integrated_time, signer }),
            _ => Err("has a Rekor proof for another signature".to_owned()),
        }
    }
}

fn bytes(value: &Value) -> Option<Vec<u8>> {
    Base64::decode(value.as_str()?)
}
