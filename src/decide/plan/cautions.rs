//! What a bundle's authors expect of the cluster, beyond its requirements.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::Sources;
use crate::decide::base::text;
use crate::decide::fbc::Ceiling;
use crate::decide::fleet::ownership;
use crate::decide::record::Release;

/// As the release's files say or, where they do not, its catalog entry.
pub fn ceiling(release: &Release, sources: &Sources) -> Ceiling {
    let listed = sources.iter().flatten().find_map(|source| source.package.bundle(&release.name));
    let declared = release.declared.as_ref().map(|declared| declared.ceiling);
    declared.unwrap_or_default().or(listed.map(|entry| entry.ceiling).unwrap_or_default())
}

/// Names the labels that a plain bundle's own Namespace had, and this one has not.
pub fn lacking_labels(release: &Release, namespace: &ObjectMeta) -> Option<String> {
    let wanted = &release.declared.as_ref()?.namespace_labels;
    let lacking = wanted.iter().filter(|(key, value)| ownership::label(namespace, key) != Some(value));
    let labels = text::list(lacking.map(|(key, value)| format!("{key}={value}")), " ", 30);
    let name = namespace.name.as_ref()?;
    (!labels.is_empty()).then(|| format!("namespace {name} lacks labels that {} gives it: {labels}", release.name))
}
