//! A registry+v1 bundle: its files and a configuration in, the objects to apply out.
//!
//! [`Bundle::parse`] finds every fault that does not depend on the configuration. [`Bundle::render`] gives the objects
//! OLM v1's names, so that a cluster can switch over without churn. The same input gives the same objects in the same
//! order, and no two share a key. Objects stay untyped, so a field newer than this program passes through.

pub mod certs;
mod config;
mod csv;
pub mod customize;
mod deployment;
pub mod desired;
mod exemptions;
mod fault;
mod files;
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
mod rbac;
mod scope;
mod subjects;
mod tidy;
mod undeclared;
mod webhook_definition;
mod webhooks;

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::decide::base::document::Reader;
use crate::decide::base::limits::Limits;
use crate::decide::base::names::MAX_SUBDOMAIN;
use crate::decide::base::object::{self, ObjectKey};
use crate::decide::base::version::Version;
use crate::decide::fbc::{Gvk, Property};
pub use config::{Config, ConfigError};
use csv::Csv;
pub use deployment::{mounts_ca, unmount_ca};
pub use exemptions::{Installer, exempt_installer, guards_other_kinds};
use fault::Defect;
pub use fault::Faults;
pub use files::Files;
pub(crate) use hints::DEPLOYMENT_CONFIG;
pub use kinds::{OPERATOR_CONDITION, Phase, applied_kinds, is_optional};
use manifests::Manifests;
use metadata::Metadata;
pub(crate) use names::is_certificate_of;
pub use outsiders::{OutsideGrant, leave_out_outsiders, outside_grants};
pub use packed::Packed;
use placement::Placement;
pub use placement::watched;
pub use subjects::{canonical, subjects_of};
pub use undeclared::{UNDECLARED, drop_undeclared};
pub use webhooks::{CA_INJECTORS, WebhookService};

#[derive(Clone, Debug)]
pub struct Bundle {
    metadata: Metadata,
    csv: Csv,
    manifests: Manifests,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rendering {
    /// In the order to apply them. Owner labels, certificate Secrets and `caBundle`s are the controller's to add.
    pub objects: Vec<Value>,
    pub webhook_services: Vec<WebhookService>,
    /// The objects whose names ratline has made up, and that nothing outside the rendering refers to.
    pub renamable: BTreeSet<ObjectKey>,
    /// The versions of those CRDs that are without their schemas in `objects`. Empty once it is [`Self::unpacked`].
    pub packed: BTreeMap<ObjectKey, Packed>,
}

impl Rendering {
    /// With each CRD whole.
    pub fn unpacked(mut self) -> Self {
        for object in &mut self.objects {
            self.packed.remove(&ObjectKey::of(object)).inspect(|packed| packed.put_back(object));
        }
        self
    }

    /// With a suffix on the names of these objects, and in the bindings that refer to them.
    pub fn with_suffix(mut self, keys: &BTreeSet<ObjectKey>, suffix: &str) -> Self {
        let renamed =
            |name: &str| format!("{}-{suffix}", &name[..name.floor_char_boundary(MAX_SUBDOMAIN - 1 - suffix.len())]);
        for object in self.objects.iter_mut().filter(|_| !keys.is_empty()) {
            let (key, kind) = (ObjectKey::of(object), object::text(object, "/roleRef/kind"));
            let namespace = if kind == "Role" { &key.namespace } else { "" };
            let role = ObjectKey::new(&key.group, kind, namespace, object::text(object, "/roleRef/name"));
            for (named, field) in [(key, "metadata"), (role, "roleRef")] {
                if keys.contains(&named) {
                    object::set(object, &[field, "name"], renamed(&named.name));
                }
            }
        }
        self
    }
}

impl Bundle {
    pub fn parse(files: &Files, limits: &Limits) -> Result<Self, Faults> {
        if files.values().map(|bytes| bytes.len() as u64).sum::<u64>() > limits.max_bundle_bytes {
            return Err(Faults::one("manifests/", Defect::TooLarge(limits.max_bundle_bytes)));
        }
        let mut faults = Faults::default();
        let mut reader = Reader::new(limits);
        let metadata = Metadata::read(files, &mut reader, &mut faults);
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
        faults.or(Self { metadata, csv, manifests })
    }

    pub fn package(&self) -> &str {
        &self.metadata.package
    }

    /// The version that its ClusterServiceVersion declares.
    pub fn version(&self) -> Option<&Version> {
        self.csv.version.as_ref()
    }

    pub fn related_images(&self) -> &[String] {
        &self.csv.related_images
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
        in_metadata.chain(self.csv.declared.iter().map(|property| (self.csv.file.as_str(), property)))
    }

    pub(crate) fn min_kube_version(&self) -> Option<&Version> {
        self.csv.min_kube_version.as_ref()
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
        scope::choose(&self.csv, namespace, config.watch_namespace.as_deref(), recorded)
    }

    /// `watch` comes from [`Self::watch_scope`]. The bundle is consumed, so that its CRDs are moved and not copied.
    pub fn render(self, namespace: &str, watch: &str, config: &Config) -> Result<Rendering, Faults> {
        self.render_packed(namespace, watch, config).map(Rendering::unpacked)
    }

    /// [`Self::render`] with the CRDs left [`Packed`].
    pub fn render_packed(mut self, namespace: &str, watch: &str, config: &Config) -> Result<Rendering, Faults> {
        let mut packed = std::mem::take(&mut self.manifests.packed);
        let (csv, placement): (&Csv, Placement<'_>) = (&self.csv, Placement { namespace, watch });
        scope::check(csv, placement).map_err(|error| Faults::one(&csv.file, Defect::Scope(error)))?;

        let mut objects: BTreeMap<ObjectKey, Value> = BTreeMap::new();
        for mut manifest in self.manifests.into_objects() {
            manifests::place(&mut manifest, namespace);
            objects.insert(ObjectKey::of(&manifest), manifest);
        }
        let shipped: BTreeSet<ObjectKey> = objects.keys().cloned().collect();
        subjects::bring_home(csv, &mut objects, namespace);
        let webhook_services = webhooks::render(csv, placement, &mut objects);
        // If the bundle ships a ServiceAccount or user role of the same name, that is used and not the generated one.
        for fallback in rbac::accounts(csv, namespace).chain(rbac::user_roles(csv)) {
            objects.entry(ObjectKey::of(&fallback)).or_insert(fallback);
        }
        let secrets: BTreeMap<&String, &str> =
            webhook_services.iter().map(|service| (&service.deployment, service.secret.as_str())).collect();
        let deployments = csv.deployments.iter().map(|spec| {
            deployment::render(spec, &csv.annotations, placement, secrets.get(&spec.name).copied(), &config.deployment)
        });
        let mut faults = Faults::default();
        let condition = config.operator_condition.then(|| operator_condition::objects(csv, namespace));
        for generated in
            rbac::grants(csv, placement).into_iter().chain(deployments).chain(condition.into_iter().flatten())
        {
            match objects.entry(ObjectKey::of(&generated)) {
                Entry::Vacant(free) => drop(free.insert(generated)),
                Entry::Occupied(taken) if *taken.get() == generated => {}
                Entry::Occupied(taken) => faults.add(&csv.file, Defect::GeneratedName(taken.key().clone())),
            }
        }
        if config.operator_condition {
            operator_condition::announce(objects.values_mut(), &csv.name);
        }
        // A patch may build on the exemptions, and may undo them or call for more. So they are made before and after.
        webhooks::exempt_servers(&webhook_services, namespace, &mut objects);
        patching::apply(config, csv, &webhook_services, &mut objects, &mut packed)?;
        webhooks::exempt_servers(&webhook_services, namespace, &mut objects);
        if objects.values().map(rbac::count_rights).fold(0, usize::saturating_add) > rbac::MAX_RIGHTS {
            faults.add("manifests/", Defect::TooManyRights(rbac::MAX_RIGHTS));
        }
        let can_rename = |key: &&ObjectKey| key.group == object::RBAC || key.kind.ends_with("WebhookConfiguration");
        let renamable = objects.keys().filter(can_rename).filter(|key| !shipped.contains(key)).cloned().collect();
        let mut objects: Vec<Value> = objects.into_values().collect();
        objects.sort_by_key(|object| kinds::rank(object::text(object, "/kind")));
        faults.or(Rendering { objects, webhook_services, renamable, packed })
    }
}

#[cfg(test)]
pub(crate) mod tests;
