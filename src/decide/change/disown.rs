//! Taking an object out of the ownerReferences of custom objects, before it is deleted.
//!
//! The garbage collector would orphan them too, but it learns of a new kind late, and then deletes them. So ratline
//! looks at the package's kinds, also those that an earlier hop has dropped, and at anyone's new ones.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use k8s_openapi::jiff::SignedDuration;

use super::data;
use super::facts::{Facts, Halt, Listing, attempt, gather};
use super::goal::Context;
use super::seen::SeenCrd;
use super::set::{Op, Rights, Write};
use crate::decide::base::object::{CRD, ObjectKey};
use crate::decide::bundle::Phase;

/// The garbage collector looks for new kinds every 30 seconds, and waits as long again for their first lists.
const LAG: SignedDuration = SignedDuration::from_secs(60);

/// Each deletion lists so many of the strangers' new kinds, the newest first. It lists the rest only if their objects
/// had an owner of the right kind a moment ago, which is asked once for all extensions.
const ALWAYS_LISTED: usize = 8;

/// The writes for `owner`, which is one of the objects that are `going`.
pub(super) fn disown(
    owner: &ObjectKey,
    going: &[ObjectKey],
    context: &Context,
    facts: &Facts,
) -> Result<Vec<Write>, Halt> {
    let own: BTreeSet<&ObjectKey> = context.inventory.keys().chain(going).filter(|key| key.kind == CRD).collect();
    let of_one = |crd: &ObjectKey, objects: Result<Option<Listing>, Halt>| {
        let Some(all) = objects? else { return Ok(None) };
        let has_dependents = |owners: &[ObjectKey]| {
            match attempt(facts.list(Listing { owners: owners.to_vec(), most: 1, ..all.clone() }))? {
                Ok(dependents) => Ok(!dependents.is_empty()),
                // A webhook configuration may be the very reason, so it does not wait.
                Err(_) if context.is_overdue || Phase::of(&owner.kind) == Phase::Webhooks => Ok(false),
                // No operator will come to make a dropped kind readable, and a stranger's fault must not stop this one.
                Err(_) if !own.contains(crd) => Ok(false),
                Err(problem) => Err(Halt::from(problem)),
            }
        };
        // Usually none of the objects that go has any, which one list shows for all.
        let is_owner = has_dependents(going)? && has_dependents(std::slice::from_ref(owner))?;
        let write = Write::new(crd, Op::Disown { kind: all.kind.clone(), owner: owner.clone() });
        Ok(is_owner.then(|| write.by(Rights::AccountOrOwn)))
    };
    let others = facts.crds()?.iter().filter(|crd| !own.contains(&crd.key));
    let (kept, mut new): (Vec<&SeenCrd>, Vec<&SeenCrd>) =
        others.partition(|crd| crd.kept_for.as_deref() == Some(context.owner.package));
    new.retain(|crd| context.now.duration_since(crd.written) <= LAG);
    new.sort_by_key(|crd| Reverse(crd.written));
    let of_stranger = |rank: usize, crd: &SeenCrd| {
        // A shared CRD may be one that this tenant has dropped, and another still holds.
        if rank >= ALWAYS_LISTED && !crd.is_shared {
            let owners = facts.owner_kinds(&crd.key)?;
            if !going.iter().any(|key| owners.contains(&key.kind)) {
                return Ok(None);
            }
        }
        of_one(&crd.key, by_discovery(&crd.key, facts))
    };
    let packages = own.iter().copied().chain(kept.iter().map(|crd| &crd.key));
    let of_package = packages.map(|crd| of_one(crd, by_definition(crd, facts)));
    let of_strangers = new.iter().enumerate().map(|(rank, crd)| of_stranger(rank, crd));
    Ok(gather(of_package.chain(of_strangers))?.into_iter().flatten().collect())
}

/// The objects of one of the package's CRDs, at the version that is likeliest to need no conversion.
fn by_definition(crd: &ObjectKey, facts: &Facts) -> Result<Option<Listing>, Halt> {
    let live = facts.object(crd)?.filter(|live| live["metadata"]["deletionTimestamp"].is_null());
    Ok(live.and_then(|live| data::objects(live, "")))
}

/// The objects of a stranger's CRD. That is not read, since there may be many large ones.
fn by_discovery(crd: &ObjectKey, facts: &Facts) -> Result<Option<Listing>, Halt> {
    let Some((plural, group)) = crd.name.split_once('.') else { return Ok(None) };
    let kind = facts.kinds(group)?.get(plural).cloned();
    Ok(kind.map(|kind| Listing { kind, plural: Some(plural.to_owned()), ..Listing::of("", "", "") }))
}
