//! The parts of a ClusterServiceVersion that say what to install.
//!
//! As in OLM v1, field names are matched exactly and unknown ones are ignored. Each part is read by itself, so that a
//! fault in one does not hide those in the others.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::fault::{Defect, Faults};
use super::files::typed;
use super::manifests::Manifests;
use super::metadata::Declaration;
use super::permission::Permission;
use super::webhook_definition::Webhook;
use super::{names, tidy};
use crate::decide::base::names::{MAX_SUBDOMAIN, is_subdomain};
use crate::decide::base::object;
use crate::decide::base::version::{self, Version};
use crate::decide::fbc::{Gvk, Property};

const PROPERTIES: &str = "olm.properties";

#[derive(Clone, Debug)]
pub(super) struct Csv {
    pub(super) file: String,
    pub(super) name: String,
    /// `spec.version`, if it is one.
    pub(super) version: Option<Version>,
    pub(super) min_kube_version: Option<Version>,
    pub(super) annotations: Map<String, Value>,
    pub(super) modes: Modes,
    pub(super) deployments: Vec<Deployment>,
    pub(super) permissions: Vec<Permission>,
    pub(super) cluster_permissions: Vec<Permission>,
    pub(super) webhooks: Vec<Webhook>,
    pub(super) owned: Vec<CrdReference>,
    pub(super) related_images: Vec<String>,
    /// Its properties and the APIs that it needs, spelled as a catalog would.
    pub(super) declared: Vec<Property>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Modes {
    pub(super) all: bool,
    pub(super) own: bool,
    pub(super) single: bool,
    pub(super) multi: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Mode {
    r#type: String,
    supported: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Deployment {
    pub(super) name: String,
    pub(super) label: Map<String, Value>,
    pub(super) spec: Value,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct CrdReference {
    pub(super) name: String,
    pub(super) version: String,
    kind: String,
}

impl CrdReference {
    pub(super) fn plural_and_group(&self) -> (&str, &str) {
        self.name.split_once('.').unwrap_or((&self.name, ""))
    }
}

impl Csv {
    /// `properties` is the list in `properties.yaml`, which OLM appends to the annotation that pods inherit.
    pub(super) fn read(file: &str, mut csv: Value, properties: Option<&[Property]>, faults: &mut Faults) -> Self {
        tidy::nulls(&mut csv);
        let csv = &mut csv;
        for service in object::items(csv, "/spec/apiservicedefinitions/owned") {
            let name = format!("{}.{}", object::text(service, "/version"), object::text(service, "/group"));
            faults.add(file, Defect::ApiService(name));
        }
        let mut annotations: Map<String, Value> = typed(csv, "/metadata/annotations", file, faults);
        let mut declared = annotated_properties(&annotations).unwrap_or_else(|defect| {
            faults.add(file, defect);
            Vec::new()
        });
        if let Some(properties) = properties {
            let all: Vec<&Property> = declared.iter().chain(properties).collect();
            annotations.insert(PROPERTIES.to_owned(), names::go_json(&(!all.is_empty()).then_some(all)).into());
        }
        declared.extend(required_apis(csv, file, faults));
        let modes: Vec<Mode> = typed(csv, "/spec/installModes", file, faults);
        let supports = |name: &str| modes.iter().any(|mode| mode.supported && mode.r#type == name);
        Self {
            file: file.to_owned(),
            name: object::text(csv, "/metadata/name").to_owned(),
            // OLM v1 installs a bundle whose own version does not parse. The catalog's then stands for it.
            version: object::text(csv, "/spec/version").trim_start_matches('v').parse().ok(),
            min_kube_version: min_kube_version(csv, file, faults),
            annotations,
            modes: Modes {
                all: supports("AllNamespaces"),
                own: supports("OwnNamespace"),
                single: supports("SingleNamespace"),
                multi: supports("MultiNamespace"),
            },
            deployments: typed(csv, "/spec/install/spec/deployments", file, faults),
            permissions: typed(csv, "/spec/install/spec/permissions", file, faults),
            cluster_permissions: typed(csv, "/spec/install/spec/clusterPermissions", file, faults),
            webhooks: typed(csv, "/spec/webhookdefinitions", file, faults),
            owned: typed(csv, "/spec/customresourcedefinitions/owned", file, faults),
            related_images: object::items(csv, "/spec/relatedImages")
                .iter()
                .filter_map(|related| related["image"].as_str().filter(|image| !image.is_empty()).map(str::to_owned))
                .collect(),
            declared,
        }
    }

    pub(super) fn check(&self, manifests: &Manifests, faults: &mut Faults) {
        let mut report = |defect: Defect| faults.add(&self.file, defect);
        if self.name.is_empty() {
            report(Defect::NoName("ClusterServiceVersion".to_owned()));
        } else if self.name.len() > MAX_SUBDOMAIN {
            report(Defect::InvalidName { what: "ClusterServiceVersion", name: self.name.clone() });
        }
        if !(self.modes.all || self.modes.own || self.modes.single || self.modes.multi) {
            report(Defect::NoInstallMode);
        }
        let mut seen: BTreeSet<&str> = BTreeSet::new();
        for (index, Deployment { name, spec, .. }) in self.deployments.iter().enumerate() {
            if !is_subdomain(name) {
                report(Defect::InvalidName { what: "deployment", name: name.clone() });
            } else if !seen.insert(name) {
                report(Defect::DuplicateInCsv { what: "deployment", name: name.clone() });
            }
            if object::items(spec, "/template/spec/containers").is_empty() {
                let path = format!("spec.install.spec.deployments[{index}].spec.template.spec.containers");
                report(Defect::Field { path, cause: "expected a list of containers".to_owned() });
            }
        }
        for account in self.accounts().into_iter().filter(|account| !is_subdomain(account)) {
            report(Defect::InvalidName { what: "service account", name: account.to_owned() });
        }
        for crd in self.owned_names().into_iter().filter(|crd| manifests.complete && manifests.crd(crd).is_none()) {
            report(Defect::MissingCrd(crd.to_owned()));
        }
    }

    pub(super) fn accounts(&self) -> BTreeSet<&str> {
        self.permissions.iter().chain(&self.cluster_permissions).map(Permission::account).collect()
    }

    /// The accounts that its pods run as.
    pub(super) fn pod_accounts(&self) -> BTreeSet<&str> {
        let fields = ["/template/spec/serviceAccountName", "/template/spec/serviceAccount"];
        let named = self.deployments.iter().map(|it| fields.map(|field| object::text(&it.spec, field)));
        named.map(|names| names.into_iter().find(|name| !name.is_empty()).unwrap_or("default")).collect()
    }

    pub(super) fn owned_names(&self) -> BTreeSet<&str> {
        self.owned.iter().map(|crd| crd.name.as_str()).collect()
    }
}

fn annotated_properties(annotations: &Map<String, Value>) -> Result<Vec<Property>, Defect> {
    let json = annotations.get(PROPERTIES).and_then(Value::as_str).filter(|json| !json.is_empty()).unwrap_or("[]");
    let list: Option<Vec<Declaration>> = serde_json::from_str(json).map_err(|error| Defect::Field {
        path: format!("metadata.annotations.{PROPERTIES:?}"),
        cause: error.to_string(),
    })?;
    Ok(list.into_iter().flatten().map(Declaration::property).collect())
}

fn required_apis(csv: &mut Value, file: &str, faults: &mut Faults) -> impl Iterator<Item = Property> + use<> {
    let mut apis: Vec<Gvk> = typed(csv, "/spec/nativeAPIs", file, faults);
    apis.extend(typed::<Vec<Gvk>>(csv, "/spec/apiservicedefinitions/required", file, faults));
    let crds: Vec<CrdReference> = typed(csv, "/spec/customresourcedefinitions/required", file, faults);
    apis.extend(crds.into_iter().map(|crd| Gvk {
        group: crd.plural_and_group().1.to_owned(),
        version: crd.version,
        kind: crd.kind,
    }));
    apis.into_iter().map(|api| Property { kind: "olm.gvk.required".to_owned(), value: json!(api) })
}

fn min_kube_version(csv: &mut Value, file: &str, faults: &mut Faults) -> Option<Version> {
    let written: String = typed(csv, "/spec/minKubeVersion", file, faults);
    let version = version::of_kubernetes(&written);
    if version.is_none() && !written.is_empty() {
        let cause = format!("{written:?} is not a version such as 1.30.0");
        faults.add(file, Defect::Field { path: "spec.minKubeVersion".to_owned(), cause });
    }
    version
}
