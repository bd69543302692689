//! Issuing and renewing the certificates of a release's webhooks.

use std::collections::BTreeSet;

use k8s_openapi::jiff::Timestamp;

use super::subject::Subject;
use crate::cluster::observe::certificates::read_or_issue;
use crate::cluster::{keys, pursue};
use crate::decide::base::object::ObjectKey;
use crate::decide::bundle::certs::Material;
use crate::decide::bundle::desired::Desired;
use crate::decide::change::{self, Certificate, Goal};
use crate::decide::check::Problem;
use crate::decide::record::Inventory;

/// Reads or issues each certificate, renews those that are due, and puts them into the manifests.
pub async fn keep_current(subject: &Subject<'_>, desired: &mut Desired) -> Result<Vec<Certificate>, Problem> {
    let now = Timestamp::now();
    let mut certificates = read_or_issue(&subject.applier, desired, now).await?;
    for certificate in &mut certificates {
        change::inject_certificate(certificate, desired);
        let service = certificate.service.service.clone();
        let staged =
            keys::staged_if_due(&certificate.material, &service, &desired.namespace, now).map_err(Problem::fault)?;
        let Some(swapped) = staged.as_ref().unwrap_or(&certificate.material).swapped() else { continue };
        // Clients trust both certificates before the server gets the new one.
        renew(subject, certificate, staged, desired).await?;
        renew(subject, certificate, Some(swapped), desired).await?;
        tracing::info!(extension = subject.name, service, "renewed a certificate");
    }
    Ok(certificates)
}

/// Stores the `next` stage of a renewal, if it is not stored already, and passes it on.
async fn renew(
    subject: &Subject<'_>,
    certificate: &mut Certificate,
    next: Option<Material>,
    desired: &mut Desired,
) -> Result<(), Problem> {
    if let Some(next) = next {
        certificate.material = next;
        certificate.is_unstored = true;
        change::inject_certificate(certificate, desired);
    }
    distribute(subject, std::slice::from_ref(certificate), desired, &BTreeSet::new()).await?;
    certificate.is_unstored = false;
    Ok(())
}

/// Has clients trust, and pods serve, the certificates that are in their Secrets.
pub async fn distribute(
    subject: &Subject<'_>,
    certificates: &[Certificate],
    desired: &Desired,
    just_applied: &BTreeSet<ObjectKey>,
) -> Result<(), Problem> {
    let goal = Goal::Certificates { desired, certificates, just_applied };
    pursue::reach(&subject.applier, &goal, &Inventory::default(), false).await.result().map(drop)
}
