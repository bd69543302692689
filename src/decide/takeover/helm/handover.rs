//! What must hold for a bundle to replace a Helm release, beyond the checks of any step.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::Value;

use super::release::Release;
use crate::decide::base::object::{self, CRD, DEPLOYMENT, ObjectKey};
use crate::decide::base::text;
use crate::decide::bundle::Phase;
use crate::decide::change::{Listed, Listing};
use crate::decide::check::permissions;
use crate::decide::fleet::ownership::{self, Chart};

/// A release as the cluster has it.
pub struct Installed {
    /// The last revision that was deployed.
    pub release: Release,
    /// The objects that exist of that revision, and of failed ones since.
    pub objects: BTreeMap<ObjectKey, ObjectMeta>,
    /// Helm no longer knows it.
    pub is_saved: bool,
}

/// Where to find the CRDs that may convert through one of the release's Services. A subchart's are in no manifest.
pub fn crds_with_conversion(chart: &Chart) -> Listing {
    let parts = &["/spec/conversion/webhook/clientConfig/service"];
    Listing { parts, naming: [chart.namespace.clone()].into(), ..Listing::of("apiextensions.k8s.io", CRD, "") }
}

pub struct Handover<'a> {
    pub chart: &'a Chart,
    pub installed: &'a Installed,
    pub package: &'a str,
    /// The bundle's rendered objects.
    pub bundle: &'a [Value],
    /// Those of them that exist and would be taken.
    pub taken: &'a BTreeMap<ObjectKey, ObjectMeta>,
    /// What [`crds_with_conversion`] has found.
    pub converting: &'a [Listed],
    /// The bundle is plain, so the operator is not stopped.
    pub is_in_place: bool,
}

impl Handover<'_> {
    /// Why the handover is refused, or else what to warn of.
    pub fn check(&self) -> Result<Vec<String>, String> {
        if let Some(key) =
            self.installed.objects.keys().find(|key| key.kind == "APIService" && self.of_bundle(key).is_none())
        {
            return Err(format!(
                "the release has {key}, which the bundle lacks; only a plain bundle can have an APIService"
            ));
        }
        self.check_same_operator()?;
        self.check_conversion()?;
        let mut warnings = Vec::new();
        for (key, live) in self.taken.iter().filter(|(_, live)| !self.chart.holds(live)) {
            // The chart's operator, or an issuer, has made the Secret for its certificate.
            let is_certificate =
                key.kind == "Secret" && self.of_bundle(key).is_none_or(|secret| secret["data"].is_null());
            match ownership::annotation(live, "meta.helm.sh/release-name") {
                Some(other) if key.kind == CRD => {
                    warnings
                        .push(format!("{key} is of Helm release {other}: uninstalling that would delete its objects"));
                }
                _ if key.kind == CRD || is_certificate => {}
                // Helm does not count a hook's objects as the release's.
                None if self.is_in_place && ownership::annotation(live, "helm.sh/hook").is_some() => {}
                _ => {
                    return Err(format!(
                        "the bundle has {key}, which exists and is not the release's; rename that one"
                    ));
                }
            }
        }
        warnings.extend(self.crds_without_rights());
        for (key, live) in
            self.installed.objects.iter().filter(|(key, _)| !self.is_in_place || self.of_bundle(key).is_none())
        {
            if ["StatefulSet", "DaemonSet"].contains(&key.kind.as_str()) {
                warnings.push(format!("{key} keeps running; if it is the operator, stop it first"));
            } else if Phase::of(&key.kind) == Phase::Webhooks && ownership::must_be_kept(live) {
                warnings.push(format!("{key} is kept, though its server stops; if it fails closed, delete it"));
            }
        }
        Ok(warnings)
    }

    fn of_bundle(&self, key: &ObjectKey) -> Option<&Value> {
        self.bundle.iter().find(|object| ObjectKey::of(object) == *key)
    }

    fn check_same_operator(&self) -> Result<(), String> {
        let Self { chart, installed, package, .. } = self;
        let mut crds = installed.objects.keys().filter(|key| key.kind == CRD).peekable();
        if crds.peek().is_some() {
            let refusal = format!("package {package} has none of the release's CRDs, so it is another operator");
            return if crds.any(|key| self.of_bundle(key).is_some()) { Ok(()) } else { Err(refusal) };
        }
        let stem = |name: &str| name.trim_end_matches("-operator").to_owned();
        let shares_name = [&installed.release.chart_name, &chart.name].iter().any(|name| stem(name) == stem(package))
            || installed.objects.keys().any(|key| key.kind == DEPLOYMENT && self.of_bundle(key).is_some());
        if shares_name || !repositories(&installed.release.objects).is_disjoint(&repositories(self.bundle)) {
            return Ok(());
        }
        Err(format!("package {package} shares no CRD, image or name with the release, so it is another operator"))
    }

    fn check_conversion(&self) -> Result<(), String> {
        for Listed { key, parts, .. } in self.converting.iter().filter(|crd| self.of_bundle(&crd.key).is_none()) {
            let [namespace, name] = ["namespace", "name"]
                .map(|field| object::text(parts, &format!("/spec/conversion/webhook/clientConfig/service/{field}")));
            let service = ObjectKey::new("", "Service", namespace, name);
            if self.installed.objects.contains_key(&service) {
                return Err(format!(
                    "{key} converts through the release's {service}, and the bundle lacks that CRD, so nothing would \
                     serve its conversion; choose a version that has it with --version, or switch its conversion off"
                ));
            }
        }
        Ok(())
    }

    /// A bundle that only wraps the chart, to install it on request, has no rights on the operator's kinds.
    fn crds_without_rights(&self) -> Option<String> {
        let is_unwatched = |key: &&ObjectKey| {
            let (plural, group) = key.name.split_once('.').unwrap_or_default();
            key.kind == CRD && permissions::watchable_in(self.bundle, group, plural).is_empty()
        };
        let crds = text::list(self.taken.keys().filter(is_unwatched).map(|key| &key.name), ", ", 10);
        (!crds.is_empty()).then(|| {
            format!(
                "the bundle's accounts have no right to watch {crds}, so once the chart's operator is gone, nothing may \
                 look after those objects. Make sure that the bundle is the operator itself, and no wrapper around its chart"
            )
        })
    }
}

/// The repositories of the Deployments' images, without registry and tag. The usual metrics sidecar says nothing.
fn repositories(objects: &[Value]) -> BTreeSet<&str> {
    let deployments = objects.iter().filter(|object| object["kind"] == DEPLOYMENT);
    let containers = deployments.flat_map(|deployment| object::items(deployment, "/spec/template/spec/containers"));
    let paths =
        containers.map(|container| object::text(container, "/image")).map(|image| match image.split_once('/') {
            Some((host, path)) if host.contains(['.', ':']) => path,
            _ => image,
        });
    paths
        .filter_map(|path| path.split([':', '@']).next())
        .filter(|path| !path.is_empty() && !path.ends_with("kube-rbac-proxy"))
        .collect()
}
