//! Hands webhook certificates over. Those that can be read stay in use until they are due, so no call fails meanwhile.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use k8s_openapi::api::core::v1::Secret;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::cluster::{self, Cluster};
use crate::decide::base::object::{self, CRD, ObjectKey};
use crate::decide::bundle::certs::{self, Material};
use crate::decide::bundle::is_certificate_of;

/// Leaves each client with a CA bundle that ratline may maintain: the one in the Service's Secret, or none. Any other
/// would be taken for the operator's own, and kept although its certificate is replaced.
pub(super) async fn hand_over(
    reader: &Cluster,
    writer: &Cluster,
    objects: &[&ObjectKey],
) -> Result<(), cluster::Error> {
    let mut trusted: BTreeMap<(&str, &str), Vec<u8>> = BTreeMap::new();
    for key in objects.iter().filter(|key| key.kind == "Secret" && key.name.ends_with("-cert")) {
        let mut data = reader.get::<Secret>(key).await?.and_then(|s| s.data).unwrap_or_default();
        // In spite of its name, OLM v0's key holds the CA's certificate.
        if let (Some(ca), false) = (data.get("olmCAKey").cloned(), data.contains_key("ca.crt")) {
            writer.patch::<IgnoredAny>(key, &json!({"data": {"ca.crt": ca}})).await?;
            data.insert("ca.crt".to_owned(), ca);
        }
        trusted.insert(
            (&key.namespace, &key.name),
            Material::read(&data).map(|material| material.trusted).unwrap_or_default(),
        );
    }
    for key in objects
        .iter()
        .filter(|key| !trusted.is_empty() && (key.kind == CRD || key.kind.ends_with("WebhookConfiguration")))
    {
        let Some(live) = reader.get::<Value>(key).await? else { continue };
        let is_foreign = |at: &String| {
            let [namespace, service, ca] = ["service/namespace", "service/name", "caBundle"]
                .map(|field| object::text(&live, &format!("{at}/{field}")));
            let own =
                trusted.iter().find(|((home, secret), _)| *home == namespace && is_certificate_of(secret, service));
            !ca.is_empty()
                && own.is_some_and(|(_, own)| !certs::may_replace(&BASE64_STANDARD.decode(ca).unwrap_or_default(), own))
        };
        let remove = |at: String| json!({"op": "remove", "path": at + "/caBundle"});
        let patch: Vec<Value> = crate::cluster::apply::client_configs(&live).filter(is_foreign).map(remove).collect();
        if !patch.is_empty() {
            writer.patch::<IgnoredAny>(key, &Value::Array(patch)).await?;
        }
    }
    Ok(())
}
