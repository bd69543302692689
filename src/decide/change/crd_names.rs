//! CRDs of one group that want the same name, as when a release changes a plural. Kubernetes serves only the older one.

use serde_json::{Value, json};

use super::facts::{Facts, Halt, gather};
use super::goal::{Context, Removal, Step};
use super::set::ChangeSet;
use super::{data, remove};
use crate::decide::api::WayOut;
use crate::decide::base::object::{self, CRD, ObjectKey};
use crate::decide::bundle::desired::{Desired, Manifest};
use crate::decide::check::{Problem, Topic};

/// A new CRD, a served one that has one of its names, and that name.
type Clash<'a> = (&'a ObjectKey, ObjectKey, &'a str);

/// Refuses a step that has a CRD which could never be served. One that replaces an empty CRD of the extension's passes.
pub(super) fn check(step: &Step, context: &Context, facts: &Facts) -> Result<(), Halt> {
    let inventory = &step.record.inventory;
    for (new, old, name) in clashes(step.desired.manifests.iter().filter(|it| inventory.get(&it.key).is_none()), facts)?
    {
        let is_dropped = inventory.get(&old).is_some() && step.desired.get(&old).is_none();
        let why = if is_dropped { data::why_keep(&old, context, facts)? } else { None };
        let advice = match why {
            None if is_dropped => continue,
            None => "Ask the publisher for a bundle with other names, or install it once that CRD is gone".to_owned(),
            Some(why) => format!(
                "That CRD is kept because {why}, and ratline cannot move objects to another. Stay at the running \
                 version, or follow the publisher's procedure; the step goes on once that CRD has no objects"
            ),
        };
        let mut problem = Problem::stall(format!("{new} cannot be served while {old} has the name {name:?}. {advice}"));
        problem.ways_out.extend(step.record.running().map(|release| {
            WayOut::of_filter(format!("stay at {}", release.version), json!({"version": release.version}))
        }));
        return Err(problem.waiting_for(Topic::of_crd(&old)).into());
    }
    Ok(())
}

/// Removes the empty CRDs that a pending step drops and whose names it needs. Others are pruned only after the step.
pub(super) fn make_way(desired: &Desired, context: &Context, facts: &Facts) -> Result<ChangeSet, Halt> {
    let dropped = Vec::from_iter(context.inventory.stale().filter(|key| key.kind == CRD));
    let clashes = if dropped.is_empty() { Vec::new() } else { clashes(desired.manifests.iter(), facts)? };
    let mut in_the_way = Vec::new();
    for (_, old, _) in clashes {
        if dropped.contains(&&old) && !in_the_way.contains(&old) && data::why_keep(&old, context, facts)?.is_none() {
            in_the_way.push(old);
        }
    }
    remove::changes(&in_the_way, Removal::Prune, context, facts)
}

fn clashes<'a>(manifests: impl Iterator<Item = &'a Manifest>, facts: &Facts) -> Result<Vec<Clash<'a>>, Halt> {
    let of_one = |Manifest { key, object, .. }: &'a Manifest| {
        let group = object::text(object, "/spec/group");
        let names = ["kind", "plural", "singular"].map(|field| &object["spec"]["names"][field]);
        let names = names.into_iter().chain(object::items(object, "/spec/names/shortNames")).filter_map(Value::as_str);
        let clashes = facts.names(group)?.iter().filter_map(|(plural, taken)| {
            let served = ObjectKey::crd(&format!("{plural}.{group}"));
            let name = names.clone().find(|name| !name.is_empty() && taken.contains(*name))?;
            (served != *key).then_some((key, served, name))
        });
        Ok(Vec::from_iter(clashes))
    };
    Ok(gather(manifests.filter(|manifest| manifest.is_crd()).map(of_one))?.into_iter().flatten().collect())
}
