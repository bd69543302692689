//! Keeps the garbage collector from custom objects whose owner ratline is about to delete.

use std::pin::pin;
use std::time::Duration;

use futures::TryStreamExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use serde_json::{Value, json};

use super::custom_objects::{EVERYWHERE, readable};
use super::{Applier, Error};
use crate::cluster::{self, Kind, Metadata};
use crate::decide::api::marks;
use crate::decide::base::object::{CRD, ObjectKey};
use crate::decide::fleet::ownership;

/// An operator that still runs may put a reference back. It is given this long to do so, a few times over.
const GRACE: Duration = Duration::from_millis(500);
const ROUNDS: usize = 3;

/// Takes the `owners` out of the ownerReferences of the package's custom objects, and returns whether any had one.
/// With `give_up`, a CRD whose objects cannot be listed is skipped.
pub(super) async fn disown(applier: &Applier<'_>, owners: &[ObjectKey], give_up: bool) -> Result<bool, Error> {
    let kinds = if owners.is_empty() { Vec::new() } else { kinds(applier).await? };
    let mut round = 0;
    loop {
        let mut freed: Option<ObjectKey> = None;
        for kind in &kinds {
            freed = disown_kind(applier, kind, owners, give_up).await?.or(freed);
        }
        match freed {
            None => return Ok(round > 0),
            Some(object) if round == ROUNDS => return Err(Error::Dependent(object)),
            Some(_) => tokio::time::sleep(GRACE).await,
        }
        round += 1;
    }
}

/// The kinds of the extension's CRDs, of those kept for its package, and of the others in their API groups.
async fn kinds(applier: &Applier<'_>) -> Result<Vec<Kind>, cluster::Error> {
    let definitions = applier.reader.kind_of(&json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": CRD})).await?;
    let describe = |Metadata { metadata }: Metadata| {
        let is_own = ownership::extension(&metadata) == Some(applier.owner.extension)
            || ownership::annotation(&metadata, marks::KEPT_FOR) == Some(applier.owner.package);
        (metadata.name.unwrap_or_default(), is_own)
    };
    let all: Vec<(String, bool)> = applier.reader.list(&definitions, EVERYWHERE).map_ok(describe).try_collect().await?;
    let group = |name: &str| name.split_once('.').unwrap_or_default().1.to_owned();
    let groups: Vec<String> = all.iter().filter(|(_, is_own)| *is_own).map(|(name, _)| group(name)).collect();
    let mut kinds: Vec<Kind> = Vec::new();
    for (name, _) in all.iter().filter(|(name, _)| groups.contains(&group(name))) {
        kinds.extend(applier.reader.get::<Value>(&ObjectKey::crd(name)).await?.as_ref().and_then(readable));
    }
    Ok(kinds)
}

/// Returns one of the objects that had such a reference.
async fn disown_kind(
    applier: &Applier<'_>,
    kind: &Kind,
    owners: &[ObjectKey],
    give_up: bool,
) -> Result<Option<ObjectKey>, cluster::Error> {
    let mut objects = pin!(applier.reader.list::<Metadata>(kind, EVERYWHERE));
    let mut freed: Option<ObjectKey> = None;
    loop {
        let metadata = match objects.try_next().await {
            Ok(Some(object)) => object.metadata,
            Err(error) if !give_up && error.code() != Some(404) => return Err(error),
            Ok(None) | Err(_) => return Ok(freed),
        };
        let Some(patch) = without(owners, &metadata) else { continue };
        let key = ObjectKey::named(&kind.group, &kind.kind, &metadata);
        // After a conflict, the next round reads the object again.
        let patched = applier.safeguard(Some(kind), &key, &patch).await;
        patched.or_else(|error| if error.is_conflict() { Ok(()) } else { Err(error) })?;
        freed = Some(key);
    }
}

/// The patch that takes `owners` out of an object's ownerReferences, if any is there.
fn without(owners: &[ObjectKey], object: &ObjectMeta) -> Option<Value> {
    let names = |reference: &OwnerReference, owner: &ObjectKey| {
        let group = reference.api_version.split_once('/').unwrap_or_default().0;
        (group, &reference.kind, &reference.name) == (&owner.group, &owner.kind, &owner.name)
            && (owner.namespace.is_empty() || object.namespace.as_ref() == Some(&owner.namespace))
    };
    let references = object.owner_references.as_ref()?;
    let others: Vec<&OwnerReference> =
        references.iter().filter(|reference| !owners.iter().any(|owner| names(reference, owner))).collect();
    let patch = json!({"metadata": {"resourceVersion": object.resource_version, "ownerReferences": others}});
    (others.len() < references.len()).then_some(patch)
}
