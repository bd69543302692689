//! Reading the certificates of an extension's webhook Services, and issuing those that are missing.

use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::jiff::Timestamp;

use crate::cluster::{Applier, keys};
use crate::decide::bundle::certs::Material;
use crate::decide::bundle::desired::Desired;
use crate::decide::change::Certificate;
use crate::decide::check::Problem;
use crate::decide::fleet::ownership;

pub async fn read_or_issue(
    applier: &Applier<'_>,
    desired: &Desired,
    now: Timestamp,
) -> Result<Vec<Certificate>, Problem> {
    let mut certificates = Vec::new();
    for service in desired.services.iter().cloned() {
        let stored: Option<Secret> = applier.reader.get(&service.secret_in(&desired.namespace)).await?;
        let ours = stored.filter(|secret| ownership::extension(&secret.metadata) == Some(applier.owner.extension));
        let (material, uid) = match ours.and_then(|secret| Some((Material::read(&secret.data?)?, secret.metadata.uid)))
        {
            Some(stored) => stored,
            None => (keys::issue(&service.service, &desired.namespace, now).map_err(Problem::fault)?, None),
        };
        certificates.push(Certificate { service, material, uid, is_unstored: false });
    }
    Ok(certificates)
}
