//! Tells from an object's marks whether OLM made it.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::decide::base::object::{CRD, ObjectKey};
use crate::decide::fleet::ownership::{annotation, label};

pub(super) const CSV: &str = "ClusterServiceVersion";
/// The kinds through which OLM v1 gets webhook certificates.
pub(super) const ISSUANCE: [(&str, &str); 2] = [("cert-manager.io", "Certificate"), ("cert-manager.io", "Issuer")];

/// Whether the ClusterServiceVersion of this name is among an object's owners.
pub(super) fn owns(csv: &str, metadata: &ObjectMeta) -> bool {
    metadata.owner_references.iter().flatten().any(|owner| owner.kind == CSV && owner.name == csv)
}

/// Whether OLM v0 made an object that the bundle renders, and made it for no other CSV.
pub(super) fn by_v0(csv: &str, key: &ObjectKey, metadata: &ObjectMeta) -> bool {
    let is_mark = |name: &String| {
        name == "olm.managed" || name.starts_with("olm.opgroup.") || name.starts_with("operators.coreos.com/")
    };
    let of_other_csv = metadata.owner_references.iter().flatten().any(|owner| owner.kind == CSV && owner.name != csv);
    match label(metadata, "olm.owner").filter(|_| label(metadata, "olm.owner.kind").is_none_or(|kind| kind == CSV)) {
        Some(owner) => owner == csv,
        None if of_other_csv => false,
        None if key.kind == CRD => annotation(metadata, "meta.helm.sh/release-name").is_none(),
        None => owns(csv, metadata) || metadata.labels.iter().flatten().any(|(name, _)| is_mark(name)),
    }
}

/// Whether OLM v1, or the issuer of its certificates, made an object that the bundle renders.
pub(super) fn by_v1(key: &ObjectKey, metadata: &ObjectMeta, release: &BTreeSet<ObjectKey>) -> bool {
    let certificate = ObjectKey::new(ISSUANCE[0].0, ISSUANCE[0].1, &key.namespace, &key.name);
    let issuers = ["cert-manager.io/certificate-name", "service.beta.openshift.io/originating-service-name"];
    let is_issued = release.contains(&certificate) || issuers.iter().any(|name| annotation(metadata, name).is_some());
    release.contains(key) || (key.kind == "Secret" && is_issued)
}
