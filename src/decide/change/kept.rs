//! The marks by which kept data remembers the version that ran last on it.
//!
//! An operator that watches all namespaces leaves one mark on each CRD. One that watches some leaves a mark for each of
//! them that has objects, since other tenants of the package may be at other versions.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Map, Value, json};

use super::data;
use super::facts::{Halt, Listing, attempt, gather};
use super::fate::Fates;
use super::goal::Removal;
use crate::decide::api::marks;
use crate::decide::base::object::{CRD, ObjectKey};
use crate::decide::base::version::{self, Version};
use crate::decide::bundle;
use crate::decide::fleet::ownership::annotation;

#[derive(Clone, Debug, PartialEq)]
pub struct KeptMark {
    package: String,
    /// Empty if it counts for all.
    namespace: String,
    version: Version,
    /// Empty if it is not known.
    extension: String,
}

impl KeptMark {
    /// ratline writes only marks that parse, so any other text is none of its own.
    pub fn all_of(crd: &ObjectMeta) -> Vec<Self> {
        let mark = |package: &str, namespace: &str, version: &str, extension: &str| {
            let [package, namespace, extension] = [package, namespace, extension].map(str::to_owned);
            Some(Self { package, namespace, version: version.parse().ok()?, extension })
        };
        let of_namespace = |(name, value): (&String, &String)| match Vec::from_iter(value.splitn(3, ' '))[..] {
            [version, extension, package] => mark(package, name.strip_prefix(marks::KEPT_IN)?, version, extension),
            _ => None,
        };
        let for_all = annotation(crd, marks::KEPT_FOR).zip(annotation(crd, marks::KEPT_VERSION));
        let for_all = for_all.and_then(|(package, version)| mark(package, "", version, ""));
        crd.annotations.iter().flatten().filter_map(of_namespace).chain(for_all).collect()
    }

    pub fn is_of(&self, package: &str) -> bool {
        self.package == package
    }

    /// The highest version that has run on what an operator would `watch`.
    pub fn highest<'a>(marks: impl IntoIterator<Item = &'a Self>, watch: &str) -> Option<Version> {
        let counts = |mark: &&Self| mark.namespace.is_empty() || is_watched(&mark.namespace, watch);
        marks.into_iter().filter(counts).map(|mark| mark.version.clone()).max_by(version::compare)
    }
}

fn is_watched(namespace: &str, watch: &str) -> bool {
    watch.is_empty() || bundle::watched(watch).any(|watched| watched == namespace)
}

/// The annotations that an uninstall changes on a CRD that stays. Null removes one.
pub(super) fn annotations(key: &ObjectKey, fates: &Fates) -> Result<Map<String, Value>, Halt> {
    let Fates { removal, context, facts, .. } = *fates;
    let (last_ran, watch) = match removal {
        Removal::KeepData { last_ran, watched, .. } if key.kind == CRD => (last_ran, watched.unwrap_or_default()),
        Removal::DeleteAll { watched } if key.kind == CRD => (None, watched.unwrap_or_default()),
        _ => return Ok(Map::new()),
    };
    let (Some(live), Some(crd)) = (facts.metadata(key)?, facts.object(key)?) else { return Ok(Map::new()) };
    let (extension, package) = (context.owner.extension, context.owner.package);
    let value = json!(last_ran.map(|version| format!("{version} {extension} {package}")));
    let name = |namespace: &str| format!("{}{namespace}", marks::KEPT_IN);
    let mut annotations = Map::new();
    for mark in KeptMark::all_of(live).iter().filter(|mark| mark.is_of(package) && !mark.namespace.is_empty()) {
        if is_watched(&mark.namespace, watch) {
            annotations.insert(name(&mark.namespace), Value::Null);
        } else if mark.extension == extension && last_ran.is_some() {
            // It has watched that namespace earlier, and may have gone on to do so up to this version.
            annotations.insert(name(&mark.namespace), value.clone());
        }
    }
    if watch.is_empty() || crd["spec"]["scope"] != "Namespaced" {
        annotations.insert(marks::KEPT_VERSION.to_owned(), json!(last_ran));
    } else {
        let mark_if_used = |namespace: &str| {
            let listed = attempt(facts.list_all(data::objects(crd, namespace).map(|all| Listing { most: 1, ..all })))?;
            Ok((!listed.is_ok_and(|objects| objects.is_empty())).then(|| (name(namespace), value.clone())))
        };
        annotations.extend(gather(bundle::watched(watch).map(mark_if_used))?.into_iter().flatten());
    }
    annotations.retain(|name, value| annotation(live, name) != value.as_str());
    Ok(annotations)
}
