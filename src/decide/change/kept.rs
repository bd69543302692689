//! How an uninstall and the next install change the [marks](super::kept_mark) on a CRD.
//!
//! An operator that watches all namespaces leaves one mark on each CRD. One that watches some leaves a mark for each of
//! them that has objects, since other tenants of the package may be at other versions. Cluster-scoped objects get both:
//! one for the version that ran last, and one that says which tenant has kept them.
//!
//! An orphaned operator goes on running, and may be upgraded by others. So what it watches loses its marks, and gets none.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Map, Value, json};

use super::data;
use super::facts::{Facts, Halt, Listing, attempt};
use super::fate::Fates;
use super::goal::{Context, Removal, Uninstalled};
use super::kept_mark::KeptMark;
use super::set::Write;
use crate::decide::api::marks;
use crate::decide::base::object::{CRD, ObjectKey};
use crate::decide::bundle;
use crate::decide::fleet::ownership::annotation;

/// With this many objects, their namespaces are not told apart, and one mark counts for all.
const MOST_LISTED: usize = 500;

/// [`annotations`] as a write of their own, if there are any.
pub(super) fn write(key: &ObjectKey, fates: &Fates) -> Result<Option<Write>, Halt> {
    let annotations = annotations(key, fates)?;
    Ok((!annotations.is_empty()).then(|| Write::patch(key, json!({"metadata": {"annotations": annotations}}))))
}

/// The annotations that an uninstall changes on a CRD that stays. Null removes one.
pub(super) fn annotations(key: &ObjectKey, fates: &Fates) -> Result<Map<String, Value>, Halt> {
    let Fates { removal, context, facts, .. } = *fates;
    let (operator, leaves_marks) = match removal {
        _ if key.kind != CRD => return Ok(Map::new()),
        Removal::KeepData { operator, .. } | Removal::DeleteAll(operator) => (operator, true),
        Removal::Orphan(operator) if operator.last_ran.is_some() => (operator, false),
        _ => return Ok(Map::new()),
    };
    let (extension, package) = (context.owner.extension, context.owner.package);
    let (Some(live), Some(crd)) = (facts.metadata(key)?, facts.object(key)?) else { return Ok(Map::new()) };
    let has_run = operator.last_ran.is_some();

    let mut annotations = Map::new();
    for mark in KeptMark::all_of(live).into_iter().filter(|mark| mark.is_of(package)) {
        let is_outdated = !is_namespaced(crd) && mark.namespace.is_empty() && has_run;
        if mark.lies_within(operator.watched.unwrap_or_default()) || is_outdated {
            annotations.insert(mark.name, Value::Null);
        } else if mark.extension == extension && has_run {
            // It has watched that namespace earlier, and may have gone on to do so up to this version.
            annotations.insert(mark.name, mark_of(operator, context));
        }
    }
    if leaves_marks {
        annotations.extend(new_marks(key, live, crd, operator, fates)?);
    }
    annotations.retain(|name, value| annotation(live, name) != value.as_str());
    Ok(annotations)
}

/// The marks that an operator leaves for the objects that it has watched.
fn new_marks(
    key: &ObjectKey,
    live: &ObjectMeta,
    crd: &Value,
    operator: Uninstalled,
    fates: &Fates,
) -> Result<Map<String, Value>, Halt> {
    let Fates { removal, context, facts, .. } = *fates;
    let watch = operator.watched.unwrap_or_default();
    let keeps_data = matches!(removal, Removal::KeepData { .. });
    let name_for = |namespace| KeptMark::name_for(live, context.owner.package, namespace);
    let mut added = Map::new();
    for namespace in bundle::watched(watch) {
        let listed_in = if is_namespaced(crd) { namespace } else { "" };
        if (is_namespaced(crd) || keeps_data) && may_have_objects(crd, listed_in, facts)? {
            added.insert(name_for(namespace), mark_of(operator, context));
        }
    }
    if watch.is_empty() || !is_namespaced(crd) {
        let is_released = facts.heir(key)?.is_none();
        if is_released && (keeps_data || may_have_objects(crd, "", facts)?) {
            added.insert(marks::KEPT_VERSION.to_owned(), json!(operator.last_ran));
        } else if !is_released && operator.last_ran.is_some() && may_have_objects(crd, "", facts)? {
            added.insert(name_for(""), mark_of(operator, context));
        }
    }
    Ok(added)
}

/// The value of an operator's mark, or null if it has never run.
fn mark_of(operator: Uninstalled, Context { owner, .. }: &Context) -> Value {
    json!(operator.last_ran.map(|version| KeptMark::value(version, owner.extension, owner.package)))
}

fn is_namespaced(crd: &Value) -> bool {
    crd["spec"]["scope"] == "Namespaced"
}

fn may_have_objects(crd: &Value, namespace: &str, facts: &Facts) -> Result<bool, Halt> {
    let listed = attempt(facts.list_all(data::objects(crd, namespace).map(|all| Listing { most: 1, ..all })))?;
    Ok(!listed.is_ok_and(|objects| objects.is_empty()))
}

/// The marks that take the place of a released CRD's one, for the objects that its next operator does not `watch`.
pub(super) fn left_by_adoption(
    key: &ObjectKey,
    live: &ObjectMeta,
    watch: &str,
    facts: &Facts,
) -> Result<Map<String, Value>, Halt> {
    let (Some(mark), Some(package), false) =
        (KeptMark::of_released(live), annotation(live, marks::KEPT_FOR), watch.is_empty())
    else {
        return Ok(Map::new());
    };
    let Some(crd) = facts.object(key)?.filter(|crd| is_namespaced(crd)) else {
        return Ok(Map::new());
    };
    let listing = data::objects(crd, "").map(|all| Listing { most: MOST_LISTED, ..all });
    let mut namespaces = match attempt(facts.list_all(listing))? {
        Ok(objects) if objects.len() < MOST_LISTED => objects.iter().map(|it| it.key.namespace.as_str()).collect(),
        _ => BTreeSet::from([""]),
    };
    namespaces.retain(|namespace| bundle::watched(watch).all(|watched| watched != *namespace));
    let value = json!(KeptMark::value(&mark.version, &mark.extension, package));
    Ok(namespaces.into_iter().map(|namespace| (KeptMark::name_for(live, package, namespace), value.clone())).collect())
}
