//! Objects that several extensions hold: joining them, leaving them to their writer, and passing them on.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Applier, Error};
use crate::cluster::index::SlimObject;
use crate::decide::api::marks;
use crate::decide::base::object::ObjectKey;
use crate::decide::base::text;
use crate::decide::bundle::desired::Desired;
use crate::decide::check::crd::{self, Crd};
use crate::decide::check::{Problem, ProblemKind, Topic};
use crate::decide::fleet::ownership;
use crate::decide::fleet::sharing::{self, Holders, Share};
use crate::decide::plan::{Move, Prepared};

/// What the step may do with each of its objects that another extension holds.
pub(super) async fn admit(
    applier: &Applier<'_>,
    prepared: &Prepared,
    holders: &Holders,
) -> Result<BTreeMap<ObjectKey, Share>, Problem> {
    let (package, release) = (applier.owner.package, &prepared.draft.step.release);
    sharing::check_scopes(package, release, holders)?;
    let mut shares = BTreeMap::new();
    for (manifest, holders) in prepared.desired.manifests.iter().filter_map(|it| Some((it, holders.get(&it.key)?))) {
        let key = &manifest.key;
        let crd = if manifest.is_crd() { applier.reader.get::<Value>(key).await? } else { None };
        let live = match &crd {
            Some(crd) => Some(ObjectMeta::deserialize(&crd["metadata"]).map_err(Problem::fault)?),
            None if manifest.is_crd() => None,
            None => applier.reader.metadata(key).await?,
        };
        let share = match sharing::judge((package, &release.version), manifest, live.as_ref(), holders) {
            // Going back is the last resort of an operator that has failed, so it uses the object as it is.
            Err(_) if matches!(prepared.draft.to, Move::Back(_)) => Share::Use,
            share => share?,
        };
        let names = text::list(holders.iter().map(|holder| &holder.name), ", ", 5);
        let topics = holders.iter().map(|holder| Topic::Extension(holder.name.clone()));
        if crd.as_ref().is_some_and(|crd| Crd(crd).converts()) {
            let cause = format!("{key} has the conversion webhook of ClusterExtension {names}, so it cannot be shared");
            return Err(Problem::fault(cause).waiting_for(topics));
        }
        if let Some(dropped) =
            crd.filter(|_| share == Share::MoveUp).and_then(|crd| crd::first_dropped(&crd, &manifest.whole()))
        {
            let cause = format!(
                "{} is held, because it drops {dropped} from {key}, which ClusterExtension {names} uses too",
                release.name
            );
            return Err(Problem::new(ProblemKind::Held, cause).waiting_for(topics));
        }
        shares.insert(key.clone(), share);
    }
    Ok(shares)
}

/// Marks the shared objects, and becomes the writer of each CRD whose schema a pending step moves up.
/// Returns the names of the CRDs that keep the schema of a higher bundle.
pub(super) async fn join(applier: &Applier<'_>, desired: &Desired, is_stepping: bool) -> Result<Vec<String>, Error> {
    let Some(store) = applier.store else { return Ok(Vec::new()) };
    let (name, mut held) = (applier.owner.extension, Vec::new());
    let holders = store.fleet().holders(name, desired.manifests.iter().map(|manifest| &manifest.key));
    for manifest in &desired.manifests {
        let (key, holders) = (&manifest.key, holders.get(&manifest.key).map_or(&[][..], Vec::as_slice));
        if holders.is_empty() && !(manifest.is_crd() && applier.watches.is_shared(key)) {
            continue;
        }
        let Some(live) = applier.reader.metadata(key).await? else { continue };
        let order = sharing::compare_schemas((applier.owner.package, &desired.version), manifest, Some(&live), holders);
        held.extend((order == Some(Ordering::Less)).then(|| key.name.clone()));
        // Also where the schemas are alike, so that no version between the two can replace this one's later.
        let moves_up = is_stepping && order == Some(Ordering::Greater);
        if moves_up || ownership::annotation(&live, marks::SHARED).is_none() {
            let kept = sharing::schema_version(Some(&live), holders).filter(|_| !moves_up);
            let mark = kept.unwrap_or_else(|| desired.version.clone());
            let mut metadata = json!({"resourceVersion": live.resource_version, "annotations": {marks::SHARED: mark}});
            if moves_up && ownership::extension(&live).is_some() {
                metadata["labels"] = json!({marks::OWNER_NAME: name});
            }
            patch(applier, key, metadata).await?;
        }
    }
    Ok(held)
}

/// Takes the objects that others hold too out of `keys`, and returns them. Those that were ours pass to another holder.
pub(super) async fn leave(applier: &Applier<'_>, keys: &mut Vec<ObjectKey>) -> Result<Vec<ObjectKey>, Error> {
    let Some(store) = applier.store else { return Ok(Vec::new()) };
    let (name, mut left) = (applier.owner.extension, Vec::new());
    let heir = |key: &ObjectKey| store.fleet().heir(name, key);
    for key in keys.iter().filter(|key| heir(key).is_some()) {
        // Holders leave one at a time, and ask again, so that two cannot pass the object to each other.
        let _turn = applier.watches.handover.lock().await;
        let Some(heir) = heir(key) else { continue };
        if let Some(live) = applier.own_metadata(key).await? {
            patch(applier, key, json!({"uid": live.uid, "labels": {marks::OWNER_NAME: heir}})).await?;
        }
        store.fleet().let_go(name, key);
        left.push(key.clone());
    }
    keys.retain(|key| !left.contains(key));
    Ok(left)
}

async fn patch(applier: &Applier<'_>, key: &ObjectKey, metadata: Value) -> Result<(), Error> {
    let reply: Option<SlimObject> = applier.writer.patch(key, &json!({"metadata": metadata})).await?;
    if let Some((index, reply)) = applier.watches.of(&key.group, &key.kind).await?.zip(reply) {
        index.note(&reply);
    }
    Ok(())
}
