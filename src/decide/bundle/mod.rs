//! A bundle, `registry+v1` or plain: its files and a configuration in, the objects to apply out.
//!
//! [`Bundle::parse`] finds every fault that does not depend on the configuration. [`Bundle::render`] gives the objects
//! OLM v1's names, so that a cluster can switch over without churn. The same input gives the same objects in the same
//! order, and no two share a key. Objects stay untyped, so a field newer than this program passes through.

pub mod assemble;
pub mod certs;
mod config;
mod csv;
pub mod customize;
mod deployment;
pub mod desired;
mod exemptions;
mod fault;
mod files;
mod from_csv;
mod hints;
mod kinds;
mod manifests;
mod metadata;
mod names;
mod operator_condition;
mod outsiders;
mod packed;
mod patching;
mod permission;
mod placement;
mod plain;
mod rbac;
mod rendering;
mod scope;
mod subjects;
mod tidy;
mod undeclared;
mod webhook_definition;
mod webhook_service;
mod webhooks;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value};

use crate::decide::base::document::Reader;
use crate::decide::base::limits::Limits;
use crate::decide::base::object;
use crate::decide::base::version::Version;
use crate::decide::fbc::{Ceiling, Gvk, MAX_KUBERNETES, MAX_OPENSHIFT, Property};
pub use config::{Config, ConfigError};
use csv::Csv;
pub use deployment::{mounts_ca, unmount_ca};
pub use exemptions::{Installer, exempt_installer, guards_other_kinds};
use fault::Defect;
pub use fault::Faults;
pub use files::Files;
pub(crate) use hints::DEPLOYMENT_CONFIG;
pub use kinds::{OPERATOR_CONDITION, Phase, is_optional, known_kinds, olm_kinds};
pub use manifests::CSV;
use manifests::Manifests;
use metadata::Metadata;
pub(crate) use names::is_certificate_of;
pub use outsiders::{OutsideGrant, leave_out_outsiders, outside_grants};
pub use packed::Packed;
use placement::Placement;
pub use placement::watched;
use plain::Plain;
pub use rendering::{Rendering, suffixed};
pub use subjects::{canonical, subjects_of};
pub use undeclared::{UNDECLARED, drop_undeclared};
pub use webhook_service::WebhookService;
pub use webhooks::CA_INJECTORS;

#[derive(Clone, Debug)]
pub struct Bundle {
    metadata: Metadata,
    format: Format,
    manifests: Manifests,
}

#[derive(Clone, Debug)]
enum Format {
    /// `registry+v1`.
    Csv(Box<Csv>),
    Plain(Plain),
}

impl Bundle {
    pub fn parse(files: &Files, limits: &Limits) -> Result<Self, Faults> {
        if files.values().map(|bytes| bytes.len() as u64).sum::<u64>() > limits.max_bundle_bytes {
            return Err(Faults::one("manifests/", Defect::TooLarge(limits.max_bundle_bytes)));
        }
        let mut faults = Faults::default();
        let mut reader = Reader::new(limits);
        let mut metadata = Metadata::read(files, &mut reader, &mut faults);
        if metadata.is_plain() {
            let manifests = Manifests::read_plain(files, &mut reader, &mut faults);
            let format = Format::Plain(Plain::read(&mut metadata, &manifests, &mut faults));
            return faults.or(Self { metadata, format, manifests });
        }
        let (manifests, csv) = Manifests::read(files, &mut reader, &mut faults);
        let Some((file, csv)) = csv else {
            return Err(faults);
        };
        let csv = Csv::read(file, csv, metadata.properties.as_deref(), &mut faults);
        // Each Deployment gets a copy of the annotations, so a small bundle could render to a huge one.
        let annotations: usize = csv.annotations.iter().map(|(key, value)| key.len() + value.to_string().len()).sum();
        if annotations.saturating_mul(csv.deployments.len()) as u64 > limits.max_bundle_bytes {
            faults.add(file, Defect::TooLarge(limits.max_bundle_bytes));
        }
        csv.check(&manifests, &mut faults);
        webhooks::check(&csv, &manifests, &mut faults);
        faults.or(Self { metadata, format: Format::Csv(Box::new(csv)), manifests })
    }

    fn csv(&self) -> Option<&Csv> {
        if let Format::Csv(csv) = &self.format { Some(csv) } else { None }
    }

    pub fn is_plain(&self) -> bool {
        self.csv().is_none()
    }

    /// Those in `metadata/annotations.yaml`.
    pub fn annotations(&self) -> &Map<String, Value> {
        &self.metadata.annotations
    }

    /// The only namespace that it can be installed in, if it is a plain bundle that names one.
    pub fn home(&self) -> Option<&str> {
        if let Format::Plain(plain) = &self.format { plain.home.as_deref() } else { None }
    }

    pub fn check_namespace(&self, namespace: &str) -> Result<(), ConfigError> {
        match self.home() {
            Some(home) if home != namespace => Err(ConfigError::one(format!(
                "the manifests of {} name the namespace {home:?}, and work only there; spec.namespace must be \
                 {home:?}, not {namespace:?}",
                self.package()
            ))),
            _ => Ok(()),
        }
    }

    /// The labels that a plain bundle's authors give the Namespace of this name.
    pub fn namespace_labels(&self, namespace: &str) -> BTreeMap<String, String> {
        plain::namespace_labels(self.metadata.namespace.iter().chain(self.manifests.objects()), namespace)
    }

    pub fn ceiling(&self) -> Ceiling {
        let kubernetes = self.csv().and_then(|csv| csv.annotations.get(MAX_KUBERNETES));
        let openshift = self.properties().find(|(_, property)| property.kind == MAX_OPENSHIFT);
        Ceiling::of(kubernetes.unwrap_or(&Value::Null), openshift.map_or(&Value::Null, |(_, property)| &property.value))
    }

    pub fn package(&self) -> &str {
        &self.metadata.package
    }

    /// The version that it declares.
    pub fn version(&self) -> Option<&Version> {
        match &self.format {
            Format::Csv(csv) => csv.version.as_ref(),
            Format::Plain(plain) => plain.version.as_ref(),
        }
    }

    pub fn related_images(&self) -> &[String] {
        self.csv().map_or(&[], |csv| &csv.related_images)
    }

    /// The kind and name of each object in its manifests. All other objects of a rendering are generated.
    pub fn shipped(&self) -> BTreeSet<(String, String)> {
        self.manifests.keys().map(|key| (key.kind.clone(), key.name.clone())).collect()
    }

    /// The manifests that are not installed, each with its file and the reason.
    pub fn left_out(&self) -> &[String] {
        &self.manifests.left_out
    }

    /// What the bundle's own files declare, spelled as a catalog would, each with its file.
    pub(crate) fn properties(&self) -> impl Iterator<Item = (&str, &Property)> {
        let in_metadata = self.metadata.declared.iter().map(|(file, property)| (file.as_str(), property));
        let in_csv = self.csv().into_iter().flat_map(|csv| csv.declared.iter().map(|it| (csv.file.as_str(), it)));
        in_metadata.chain(in_csv)
    }

    pub(crate) fn min_kube_version(&self) -> Option<&Version> {
        self.csv()?.min_kube_version.as_ref()
    }

    /// The APIs of the bundle's CRDs.
    pub(crate) fn apis(&self) -> BTreeSet<Gvk> {
        self.apis_where(|_| true)
    }

    pub(crate) fn served_apis(&self) -> BTreeSet<Gvk> {
        self.apis_where(|version| version["served"] != false)
    }

    fn apis_where(&self, is_wanted: fn(&&serde_json::Value) -> bool) -> BTreeSet<Gvk> {
        let mut apis: BTreeSet<Gvk> = BTreeSet::new();
        for crd in self.manifests.crds() {
            apis.extend(object::items(crd, "/spec/versions").iter().filter(is_wanted).map(|version| Gvk {
                group: object::text(crd, "/spec/group").to_owned(),
                version: object::text(version, "/name").to_owned(),
                kind: object::text(crd, "/spec/names/kind").to_owned(),
            }));
        }
        apis
    }

    /// The namespaces to watch, joined with commas, or "" for all.
    /// `recorded` is the earlier choice, kept when the configuration names none.
    pub fn watch_scope(&self, config: &Config, namespace: &str, recorded: Option<&str>) -> Result<String, ConfigError> {
        match self.csv() {
            Some(csv) => scope::choose(csv, namespace, config.watch_namespace.as_deref(), recorded),
            None => plain::check_config(config, recorded).map(|()| String::new()),
        }
    }

    /// `watch` comes from [`Self::watch_scope`]. The bundle is consumed, so that its CRDs are moved and not copied.
    pub fn render(self, namespace: &str, watch: &str, config: &Config) -> Result<Rendering, Faults> {
        self.render_packed(namespace, watch, config).map(Rendering::unpacked)
    }

    /// [`Self::render`] with the CRDs left [`Packed`].
    pub fn render_packed(mut self, namespace: &str, watch: &str, config: &Config) -> Result<Rendering, Faults> {
        let packed = std::mem::take(&mut self.manifests.packed);
        let mut rendering = match &self.format {
            Format::Csv(csv) => from_csv::render(csv, self.manifests, packed, Placement { namespace, watch }, config)?,
            Format::Plain(_) => plain::render(&self.metadata.package, self.manifests, packed, namespace, config)?,
        };
        if rendering.objects.iter().map(rbac::count_rights).fold(0, usize::saturating_add) > rbac::MAX_RIGHTS {
            return Err(Faults::one("manifests/", Defect::TooManyRights(rbac::MAX_RIGHTS)));
        }
        rendering.objects.sort_by_key(|object| kinds::rank(object::text(object, "/kind")));
        Ok(rendering)
    }
}

#[cfg(test)]
pub(crate) mod tests;
