//! A plain bundle: an operator's own manifests, with no ClusterServiceVersion, applied as they are.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::config::{Config, ConfigError};
use super::fault::{Defect, Faults};
use super::kinds::{Kind, Phase};
use super::manifests::Manifests;
use super::metadata::{Metadata, VERSION};
use super::packed::Packed;
use super::patching::{self, Rules};
use super::rendering::Rendering;
use super::{deployment, exemptions, subjects, tidy};
use crate::decide::api::marks;
use crate::decide::base::object::{self, CRD, DEPLOYMENT, JOB, NAMESPACE, ObjectKey};
use crate::decide::base::version::Version;
use crate::decide::fbc::{Gvk, Property};

type Objects = BTreeMap<ObjectKey, Value>;

#[derive(Clone, Debug)]
pub(super) struct Plain {
    pub(super) version: Option<Version>,
    /// The namespace that its workloads name.
    pub(super) home: Option<String>,
}

impl Plain {
    /// Also adds the APIs that the manifests need of the cluster to `metadata`.
    pub(super) fn read(metadata: &mut Metadata, manifests: &Manifests, faults: &mut Faults) -> Self {
        let own = own_kinds(manifests.objects());
        let foreign = manifests.objects().map(api_of).filter(|api| is_foreign(&api.group, &api.kind, &own));
        for api in BTreeSet::from_iter(foreign) {
            let required = Property { kind: "olm.gvk.required".to_owned(), value: json!(api) };
            metadata.declared.push(("manifests/".to_owned(), required));
        }
        let named = metadata.namespace.as_ref().and_then(|namespace| namespace["metadata"]["name"].as_str());
        let home = home(manifests.keys()).unwrap_or_else(|defect| {
            faults.add("manifests/", defect);
            None
        });
        let version = metadata.annotations.get(VERSION).and_then(|version| version.as_str()?.parse().ok());
        Self { version, home: home.or(named).map(str::to_owned) }
    }
}

/// The namespace that the workloads among these objects name, if any does.
pub(super) fn home<'a>(keys: impl Iterator<Item = &'a ObjectKey>) -> Result<Option<&'a str>, Defect> {
    let mut workloads = keys.filter(|key| Phase::of(&key.kind) == Phase::Workloads && !key.namespace.is_empty());
    let Some(first) = workloads.next() else { return Ok(None) };
    match workloads.find(|key| key.namespace != first.namespace) {
        Some(other) => Err(Defect::Scattered(Box::new(first.clone()), Box::new(other.clone()))),
        None => Ok(Some(&first.namespace)),
    }
}

/// By group and name, whether each kind that a CRD among `objects` defines is namespaced.
type OwnKinds = BTreeMap<(String, String), bool>;

fn own_kinds<'a>(objects: impl Iterator<Item = &'a Value>) -> OwnKinds {
    let of_crd = |crd: &Value| {
        let [group, kind] = ["/spec/group", "/spec/names/kind"].map(|field| object::text(crd, field).to_owned());
        ((group, kind), crd["spec"]["scope"] != "Cluster")
    };
    objects.filter(|object| object["kind"] == CRD).map(of_crd).collect()
}

fn is_foreign(group: &str, kind: &str, own: &OwnKinds) -> bool {
    Kind::of(group, kind).is_none() && !own.contains_key(&(group.to_owned(), kind.to_owned()))
}

fn api_of(object: &Value) -> Gvk {
    let (group, version) = object::group_version(object);
    Gvk { group: group.to_owned(), version: version.to_owned(), kind: object::text(object, "/kind").to_owned() }
}

pub(super) fn namespace_labels<'a>(objects: impl Iterator<Item = &'a Value>, name: &str) -> BTreeMap<String, String> {
    let namespaces = objects.filter(|object| object["kind"] == NAMESPACE && object["metadata"]["name"] == name);
    let labels = namespaces.filter_map(|namespace| namespace["metadata"]["labels"].as_object()).flatten();
    labels.filter_map(|(key, value)| Some((key.clone(), value.as_str()?.to_owned()))).collect()
}

/// Refuses the settings that only a ClusterServiceVersion gives a meaning.
pub(super) fn check_config(config: &Config, recorded_scope: Option<&str>) -> Result<(), ConfigError> {
    let problem = match (config.watch_namespace.as_deref(), recorded_scope) {
        _ if config.operator_condition => {
            "a plain bundle has no OperatorCondition; remove operatorCondition".to_owned()
        }
        (Some(""), _) | (None, None | Some("")) => return Ok(()),
        (Some(_), _) => {
            "a plain bundle's manifests say what it watches; remove watchNamespace, and change them with patches"
                .to_owned()
        }
        (None, Some(watched)) => format!(
            "the operator watches only {watched}, and a plain bundle counts as watching all namespaces; to accept \
             that, set watchNamespace to \"\""
        ),
    };
    Err(ConfigError::one(problem))
}

pub(super) fn render(
    package: &str,
    manifests: Manifests,
    mut packed: BTreeMap<ObjectKey, Packed>,
    namespace: &str,
    config: &Config,
) -> Result<Rendering, Faults> {
    let own = own_kinds(manifests.objects());
    let mut objects = place(manifests, &own, namespace)?;
    drop_placeholder_cas(&mut objects);
    for (_, object) in objects.iter_mut().filter(|(key, _)| key.kind == DEPLOYMENT) {
        deployment::configure_plain(object, &config.deployment);
    }
    let rules = Rules { bundle: package, owned: BTreeSet::new(), services: &[], allows_wildcards: true };
    patching::apply(config, &rules, &mut objects, &mut packed)?;
    exemptions::exempt_plain_servers(&mut objects);

    let mut foreign_kinds = BTreeSet::new();
    for (ObjectKey { group, kind, .. }, object) in &mut objects {
        if kind == JOB {
            // A Job that has gone could not show how it ended.
            object::remove(object, "/spec", "ttlSecondsAfterFinished");
        } else if own.contains_key(&(group.clone(), kind.clone())) {
            object::set(object, &["metadata", "annotations", marks::DATA], "true");
        } else if is_foreign(group, kind, &own) {
            foreign_kinds.insert((group.clone(), kind.clone()));
        }
    }
    Ok(Rendering {
        objects: objects.into_values().collect(),
        packed,
        is_plain: true,
        foreign_kinds,
        ..Rendering::default()
    })
}

/// Gives `namespace` to each object that needs one and has none, and makes what refers to such an object follow it.
fn place(manifests: Manifests, own: &OwnKinds, namespace: &str) -> Result<Objects, Faults> {
    let unplaced = |kind: &str| -> BTreeSet<String> {
        manifests
            .keys()
            .filter(|key| key.kind == kind && key.namespace.is_empty())
            .map(|key| key.name.clone())
            .collect()
    };
    let (accounts, services) = (unplaced("ServiceAccount"), unplaced("Service"));
    let mut objects = Objects::new();
    for mut object in manifests.into_objects() {
        let key = ObjectKey::of(&object);
        let known = Kind::of(&key.group, &key.kind).map(|kind| kind.namespaced);
        match own.get(&(key.group, key.kind.clone())).copied().or(known) {
            _ if key.kind == NAMESPACE && key.name == namespace => continue,
            Some(false) => {
                object::remove(&mut object, "/metadata", "namespace");
                subjects::complete(&mut object, namespace);
            }
            _ if key.namespace.is_empty() => object::set(&mut object, &["metadata", "namespace"], namespace),
            _ => {}
        }
        for client in clients(&mut object) {
            if services.contains(object::text(client, "/service/name")) {
                object::set(client, &["service", "namespace"], namespace);
            }
        }
        let key = ObjectKey::of(&object);
        if objects.insert(key.clone(), object).is_some() {
            return Err(Faults::one("manifests/", Defect::Duplicate { key, first: "another manifest".to_owned() }));
        }
    }
    subjects::bring_home(&accounts, &mut objects, namespace);
    Ok(objects)
}

/// The places in an object that name a `service` for the API server to call, and the `caBundle` to trust.
fn clients(object: &mut Value) -> Vec<&mut Value> {
    match object::text(object, "/kind") {
        CRD => Vec::from_iter(object.pointer_mut("/spec/conversion/webhook/clientConfig")),
        "APIService" => Vec::from_iter(object.get_mut("spec")),
        _ => tidy::items_mut(object, "/webhooks").iter_mut().filter_map(|it| it.get_mut("clientConfig")).collect(),
    }
}

/// If the bundle holds no key, none of its Services can serve under a CA that it names. The operator will write its
/// own, and repair must not put the placeholder back.
fn drop_placeholder_cas(objects: &mut Objects) {
    let has_key = objects.values().any(has_secret_values);
    for client in objects.values_mut().flat_map(clients).filter(|client| client["service"].is_object()) {
        if !has_key || ["", "Cg=="].contains(&object::text(client, "/caBundle")) {
            object::remove(client, "", "caBundle");
        }
    }
}

pub(super) fn has_secret_values(object: &Value) -> bool {
    let mut values = ["data", "stringData"].into_iter().filter_map(|field| object[field].as_object()).flatten();
    object["kind"] == "Secret" && values.any(|(_, value)| !value.is_null() && value != "")
}
