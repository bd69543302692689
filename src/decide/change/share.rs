//! Objects that several extensions hold: whether a step may join them, and who writes them.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::facts::{Facts, Halt, gather};
use super::goal::{Apply, Context, Step};
use crate::decide::api::marks;
use crate::decide::base::object::{self, ObjectKey};
use crate::decide::base::text;
use crate::decide::bundle::desired::Manifest;
use crate::decide::check::crd::Crd;
use crate::decide::check::{Problem, ProblemKind, Topic};
use crate::decide::fleet::neighbours::Member;
use crate::decide::fleet::ownership;
use crate::decide::fleet::sharing::{self, Share};

/// What the step may do with each of its objects that another extension holds.
pub(super) fn admit(step: &Step, context: &Context, facts: &Facts) -> Result<BTreeMap<ObjectKey, Share>, Halt> {
    let package = context.owner.package;
    sharing::check_scopes(package, step.release, step.holders)?;
    let held = step.desired.manifests.iter().filter_map(|manifest| Some((manifest, step.holders.get(&manifest.key)?)));
    let shares = held.map(|(manifest, holders)| {
        let key = &manifest.key;
        let live = facts.metadata(key)?;
        let is_alike =
            sharing::is_written_alike(manifest, live) || is_declared_alike(manifest, package, holders, facts)?;
        let share = match sharing::judge((package, &step.release.version), manifest, live, holders, is_alike) {
            // Going back is the last resort of an operator that has failed, so it uses the object as it is.
            Err(_) if step.is_return => Share::Use,
            share => share?,
        };
        if manifest.is_crd() && facts.object(key)?.is_some_and(|crd| Crd(crd).converts()) {
            let (names, topics) = holders_of(key, step);
            let cause = format!("{key} has the conversion webhook of ClusterExtension {names}, so it cannot be shared");
            return Err(Problem::stall(cause).waiting_for(topics).into());
        }
        Ok((key.clone(), share))
    });
    Ok(gather(shares)?.into_iter().collect())
}

/// Whether another package's holder has the same manifest. The live object does not show that of a CRD that has been
/// passed on, since its heir does not write it.
fn is_declared_alike(manifest: &Manifest, package: &str, holders: &[Arc<Member>], facts: &Facts) -> Result<bool, Halt> {
    let Some(holder) = holders.iter().find(|holder| holder.package != package) else { return Ok(false) };
    let theirs = facts.declared_by(&holder.name)?.and_then(|declared| declared.get(&manifest.key));
    Ok(theirs.is_some_and(|theirs| theirs.digest == manifest.digest_for(&holder.name)))
}

fn holders_of(key: &ObjectKey, step: &Step) -> (String, Vec<Topic>) {
    let names = || step.holders.get(key).into_iter().flatten().map(|holder| holder.name.clone());
    (text::list(names(), ", ", 5), names().map(Topic::Extension).collect())
}

/// Why a step waits that would take a version or a field from a shared CRD.
pub(super) fn held_for(key: &ObjectKey, dropped: &str, step: &Step) -> Problem {
    let ((names, topics), bundle) = (holders_of(key, step), &step.release.name);
    let cause =
        format!("{bundle} is held, because it drops {dropped} from {key}, which ClusterExtension {names} uses too");
    let cause = cause + ". It goes on once all its holders ask for this hop";
    Problem::new(ProblemKind::Held, cause)
        .waiting_for(topics.into_iter().chain([Topic::Package(step.spec.package().to_owned())]))
}

/// How an extension stands to one of its objects, as far as sharing goes.
#[derive(Default)]
pub(super) struct Standing {
    /// The patch that marks the object as shared, or makes this extension its writer.
    pub mark: Option<Value>,
    /// Another holder writes it.
    pub is_guest: bool,
    /// It is a CRD with the schema of a higher bundle.
    pub is_held: bool,
}

pub(super) fn standing(manifest: &Manifest, apply: &Apply, context: &Context, facts: &Facts) -> Result<Standing, Halt> {
    let key = &manifest.key;
    let name = context.owner.extension;
    let holders = apply.holders.get(key).map_or(&[][..], Vec::as_slice);
    let seen = facts.seen(key)?;
    if holders.is_empty() && !(manifest.is_crd() && seen.is_some_and(|seen| seen.is_shared)) {
        return Ok(Standing { is_guest: seen.is_some_and(|seen| seen.is_guest_of(name)), ..Standing::default() });
    }
    let Some(live) = facts.metadata(key)? else { return Ok(Standing::default()) };
    let version = &apply.desired.version;
    let order = sharing::compare_versions((context.owner.package, version), manifest, Some(live), holders);
    // One that has lost its labels has no writer to replace, and gets them back when it is applied.
    let has_other_writer = ownership::extension(live).is_some_and(|writer| writer != name);
    // A CRD moves up also where the schemas are alike, so that no version between the two can replace this one's later.
    let moves_up = apply.is_stepping && order == Some(Ordering::Greater) && (manifest.is_crd() || has_other_writer);
    let mark = (moves_up || ownership::annotation(live, marks::SHARED).is_none()).then(|| {
        let kept = if moves_up { None } else { sharing::schema_version(Some(live), holders) };
        let annotations = json!({marks::SHARED: kept.as_ref().unwrap_or(version)});
        let mut metadata = json!({"resourceVersion": live.resource_version, "annotations": annotations});
        if moves_up && ownership::extension(live).is_some() {
            metadata["labels"] = json!({marks::OWNER_NAME: name});
        }
        json!({"metadata": metadata})
    });
    let is_guest = !moves_up && has_other_writer;
    Ok(Standing { mark, is_guest, is_held: order == Some(Ordering::Less) })
}

/// A shared role with the rules of all its holders, if the others have any beyond the manifest's.
pub(super) fn with_all_rules(
    role: &Manifest,
    apply: &Apply,
    context: &Context,
    facts: &Facts,
) -> Result<Option<Manifest>, Halt> {
    let Some(holders) = apply.holders.get(&role.key) else { return Ok(None) };
    if role.key.kind != "ClusterRole" || !role.object["aggregationRule"].is_null() {
        return Ok(None);
    }
    let others = sharing::with_other_rules(holders, context.owner.package, apply.role_basis);
    let theirs = gather(others.iter().map(|holder| match facts.declared_by(&holder.name)? {
        Some(declared) => Ok(declared.get(&role.key).map_or(&[][..], |role| &role.rules)),
        // A holder whose bundle cannot be read may need any rule that the role has now.
        None => Ok(facts.object(&role.key)?.map_or(&[][..], |live| object::items(live, "/rules"))),
    }))?;
    let own = object::items(&role.object, "/rules");
    let mut rules = own.to_vec();
    for rule in theirs.into_iter().flatten() {
        if !rules.contains(rule) {
            rules.push(rule.clone());
        }
    }
    if rules.len() == own.len() {
        return Ok(None);
    }
    let mut united = role.clone();
    united.digest = object::digest(format!("{} {}", role.digest, json!(rules)));
    object::set(&mut united.object, &["metadata", "annotations", marks::MANIFEST], united.digest.as_str());
    object::set(&mut united.object, &["rules"], rules);
    Ok(Some(united))
}
