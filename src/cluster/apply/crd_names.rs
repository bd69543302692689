//! CRDs of one group that want the same name, as when a release changes a plural. Kubernetes serves only the older one.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::custom_objects::why_keep;
use super::remove::{Removal, Removed, remove};
use super::{Applier, Error};
use crate::cluster;
use crate::decide::api::WayOut;
use crate::decide::base::object::{self, CRD, ObjectKey};
use crate::decide::bundle::desired::{Desired, Manifest};
use crate::decide::check::{Problem, Topic};
use crate::decide::record::{Inventory, Record};

/// Refuses a step that has a CRD which could never be served. One that replaces an empty CRD of the extension's passes.
pub(super) async fn check(applier: &Applier<'_>, desired: &Desired, record: &Record) -> Result<(), Problem> {
    for (new, old, name) in clashes(applier, desired, &record.inventory).await? {
        let is_dropped = record.inventory.get(&old).is_some() && !desired.keys().contains(&old);
        let why = if is_dropped { why_keep(applier, &old, false).await? } else { None };
        let advice = match why {
            None if is_dropped => continue,
            None => "Ask the publisher for a bundle with other names, or install it once that CRD is gone".to_owned(),
            Some(why) => format!(
                "That CRD is kept because {why}, and ratline cannot move objects to another. Stay at the running \
                 version, or follow the publisher's procedure; the step goes on once that CRD has no objects"
            ),
        };
        let mut problem = Problem::fault(format!("{new} cannot be served while {old} has the name {name:?}. {advice}"));
        problem.ways_out.extend(record.running().map(|release| {
            let pin = json!({"source": {"catalog": {"version": release.version}}});
            WayOut::new(format!("stay at {}", release.version), pin)
        }));
        return Err(problem.waiting_for(Topic::of_crd(&old)));
    }
    Ok(())
}

/// Removes the empty CRDs that a pending step drops and whose names it needs. Others are pruned only after the step.
pub(super) async fn make_way(applier: &Applier<'_>, desired: &Desired, inventory: &Inventory) -> Result<(), Error> {
    let dropped: Vec<&ObjectKey> = inventory.stale().filter(|key| key.kind == CRD).collect();
    if dropped.is_empty() {
        return Ok(());
    }
    for (new, old, _) in clashes(applier, desired, &Inventory::default()).await? {
        if dropped.contains(&&old) && why_keep(applier, &old, false).await?.is_none() {
            let removal = Removal { keep_data: true, may_rewrite: false, give_up: false };
            remove(applier, vec![old], removal, &mut Removed::default()).await?;
            applier.reader.forget(new.name.split_once('.').unwrap_or_default().1).await;
        }
    }
    Ok(())
}

/// Each CRD that is not `known` yet, with a served CRD that has one of its names, and that name.
async fn clashes(
    applier: &Applier<'_>,
    desired: &Desired,
    known: &Inventory,
) -> Result<Vec<(ObjectKey, ObjectKey, String)>, cluster::Error> {
    let mut by_group: BTreeMap<&str, Vec<&Manifest>> = BTreeMap::new();
    for manifest in desired.manifests.iter().filter(|manifest| manifest.is_crd() && known.get(&manifest.key).is_none())
    {
        by_group.entry(object::text(&manifest.object, "/spec/group")).or_default().push(manifest);
    }
    let mut found = Vec::new();
    for (group, manifests) in by_group {
        for (plural, taken) in applier.reader.names_in(group).await? {
            let served = ObjectKey::crd(&format!("{plural}.{group}"));
            for Manifest { key, object, .. } in manifests.iter().filter(|manifest| manifest.key != served) {
                let short = object::items(object, "/spec/names/shortNames").iter();
                let names = ["kind", "plural", "singular"].map(|field| &object["spec"]["names"][field]);
                let shared =
                    names.into_iter().chain(short).filter_map(Value::as_str).find(|name| taken.contains(*name));
                found.extend(
                    shared.filter(|name| !name.is_empty()).map(|name| (key.clone(), served.clone(), name.to_owned())),
                );
            }
        }
    }
    Ok(found)
}
