//! The users' data: the objects of a CRD that is about to lose its operator.

use std::pin::pin;

use futures::TryStreamExt;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{Applier, Error, migrate};
use crate::cluster::{self, Kind, Metadata, Selection};
use crate::decide::api::marks;
use crate::decide::base::object::{self, ObjectKey};
use crate::decide::check::crd::Crd;
use crate::decide::fleet::ownership;

pub(super) const EVERYWHERE: Selection = Selection { namespace: "", labels: "", metadata_only: true };

/// Why a CRD must stay, if it must. A failure to list its objects is an error until it is time to `give_up`.
pub(super) async fn why_keep(
    applier: &Applier<'_>,
    key: &ObjectKey,
    give_up: bool,
) -> Result<Option<String>, cluster::Error> {
    let Some(crd) = applier.reader.get::<Value>(key).await? else { return Ok(None) };
    let why = match has_objects(applier, &crd).await {
        Ok(Some(false)) => return Ok(None),
        Ok(Some(true)) => "it has objects".to_owned(),
        Ok(None) => "it serves no version, so its objects cannot be listed".to_owned(),
        Err(error) if give_up => error.to_string(),
        Err(error) => return Err(error),
    };
    let conversion = if Crd(&crd).converts() {
        "; its conversion webhook could not be switched off, so objects at other versions cannot be read until the \
         package is installed again"
    } else {
        ""
    };
    Ok(Some(why + conversion))
}

async fn has_objects(applier: &Applier<'_>, crd: &Value) -> Result<Option<bool>, cluster::Error> {
    let Some(kind) = readable(crd) else {
        // One that was never established has never taken an object.
        return Ok((!Crd(crd).served().is_empty()).then_some(false));
    };
    Ok(Some(pin!(applier.reader.list::<IgnoredAny>(&kind, EVERYWHERE)).try_next().await?.is_some()))
}

/// Makes the objects of a CRD readable without its conversion webhook: all at the storage version, and only that
/// one served.
pub(super) async fn switch_off_conversion(applier: &Applier<'_>, key: &ObjectKey) -> Result<(), Error> {
    let Some(crd) = own_crd(applier, key).await?.filter(|crd| Crd(crd).converts()) else { return Ok(()) };
    if has_objects(applier, &crd).await? == Some(false) {
        return Ok(());
    }
    let failed = |error: migrate::Error| Error::Conversion(key.name.clone(), error.to_string());
    let storage = migrate::migrate(applier.reader, &applier.writer, &key.name, &[]).await.map_err(failed)?.storage;
    let mut patch = vec![
        json!({"op": "test", "path": "/metadata/generation", "value": crd["metadata"]["generation"]}),
        json!({"op": "replace", "path": "/spec/conversion", "value": {"strategy": "None"}}),
    ];
    patch.extend(object::items(&crd, "/spec/versions").iter().enumerate().map(|(at, version)| {
        json!({"op": "replace", "path": format!("/spec/versions/{at}/served"), "value": version["name"] == *storage})
    }));
    applier.writer.patch::<IgnoredAny>(key, &Value::Array(patch)).await?;
    Ok(())
}

/// Deletes the objects of a CRD, and describes those that finalizers still hold. It never strips a finalizer.
/// Of a CRD that is or was shared, only those in the `watched` namespaces count.
pub async fn delete_objects(
    applier: &Applier<'_>,
    key: &ObjectKey,
    watched: Option<&str>,
) -> Result<Vec<String>, cluster::Error> {
    let Some(metadata) = applier.reader.metadata(key).await?.filter(|crd| !ownership::must_be_kept(crd)) else {
        return Ok(Vec::new());
    };
    let has_others = applier.store.is_some_and(|it| it.fleet().others(applier.owner.extension, key).next().is_some());
    let is_shared = has_others || ownership::annotation(&metadata, marks::SHARED).is_some();
    let (crd, namespaces): (Option<Value>, Vec<&str>) = match watched {
        _ if !is_shared => (own_crd(applier, key).await?, vec![""]),
        Some("") if !has_others => (own_crd(applier, key).await?, vec![""]),
        Some("") | None => return Ok(Vec::new()),
        Some(watched) => (
            applier.reader.get(key).await?.filter(|crd: &Value| crd["spec"]["scope"] == "Namespaced"),
            watched.split(',').collect(),
        ),
    };
    let Some(kind) = crd.as_ref().and_then(readable) else { return Ok(Vec::new()) };
    let mut left = Vec::new();
    for namespace in namespaces {
        left.extend(delete_selected(applier, &kind, Selection { namespace, ..EVERYWHERE }).await?);
    }
    Ok(left)
}

async fn delete_selected(
    applier: &Applier<'_>,
    kind: &Kind,
    selection: Selection<'_>,
) -> Result<Vec<String>, cluster::Error> {
    let key_of = |object: &Metadata| ObjectKey::named(&kind.group, &kind.kind, &object.metadata);
    let deletes = applier.reader.list::<Metadata>(kind, selection).try_for_each_concurrent(8, async |object| {
        match (&object.metadata.uid, &object.metadata.deletion_timestamp) {
            (Some(uid), None) => applier.writer.delete_as(kind, &key_of(&object), uid).await,
            _ => Ok(()),
        }
    });
    let describe = |object: Metadata| {
        format!(
            "{} (finalizers: {})",
            key_of(&object),
            object.metadata.finalizers.iter().flatten().cloned().collect::<Vec<String>>().join(", ")
        )
    };
    let left = async {
        deletes.await?;
        applier.reader.list::<Metadata>(kind, selection).map_ok(describe).try_collect().await
    };
    // A CRD that goes away meanwhile has no objects.
    left.await.or_else(|error| if error.code() == Some(404) { Ok(Vec::new()) } else { Err(error) })
}

async fn own_crd(applier: &Applier<'_>, key: &ObjectKey) -> Result<Option<Value>, cluster::Error> {
    if applier.own_metadata(key).await?.is_none() {
        return Ok(None);
    }
    applier.reader.get(key).await
}

/// The kind at which a CRD's objects can be listed.
pub(super) fn readable(crd: &Value) -> Option<Kind> {
    Some(Kind::defined_by(crd, Crd(crd).readable().filter(|_| object::holds(&crd["status"], "Established"))?))
}
