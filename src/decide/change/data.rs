//! The users' data: the objects of a CRD that is about to lose its operator.

use serde_json::Value;

use super::conversion;
use super::facts::{Attempt, Facts, Halt, Listed, Listing, attempt, gather, metadata_of};
use super::goal::{Context, Step};
use super::kept_mark::KeptMark;
use super::set::{Action, Change, Op, Write};
use crate::decide::api::marks;
use crate::decide::base::object::{self, CRD, ObjectKey};
use crate::decide::base::text;
use crate::decide::bundle;
use crate::decide::check::crd::{Crd, Finding, Path, Severity};
use crate::decide::check::permissions;
use crate::decide::fleet::ownership::{self, Ownership};

/// How many of the objects that hold up a deletion are named.
const NAMED: usize = 10;

/// The listing of a CRD's objects, if they can be listed.
pub(super) fn objects(crd: &Value, namespace: &str) -> Option<Listing> {
    if !object::holds(&crd["status"], "Established") {
        return None;
    }
    let version = Crd(crd).readable()?;
    let mut listing = Listing::of(object::text(crd, "/spec/group"), object::text(crd, "/spec/names/kind"), namespace);
    listing.kind.version = version.to_owned();
    listing.plural = Some(object::text(crd, "/spec/names/plural").to_owned());
    Some(listing)
}

/// Why a CRD must stay, if it must. A failure to list its objects is a refusal until the goal is overdue.
pub(super) fn why_keep(key: &ObjectKey, context: &Context, facts: &Facts) -> Result<Option<String>, Halt> {
    let Some(crd) = facts.object(key)? else { return Ok(None) };
    let Some(all) = objects(crd, "") else {
        // One that was never established has never taken an object.
        let why = "it serves no version, so its objects cannot be listed";
        return Ok(Crd(crd).served().is_empty().then(|| why.to_owned()));
    };
    match attempt(facts.list(Listing { most: 1, ..all }))? {
        Ok([]) => Ok(None),
        Ok(_) => Ok(Some("it has objects".to_owned())),
        Err(problem) if context.is_overdue => Ok(Some(problem.cause)),
        Err(problem) => Err(problem.into()),
    }
}

/// Makes the objects of a CRD that stays readable without its conversion webhook: all at the storage version, and only
/// that one served. If that fails and the goal is overdue, conversion stays on.
pub(super) fn end_conversion(key: &ObjectKey, context: &Context, facts: &Facts) -> Result<Option<Change>, Halt> {
    let has_given_up = context.is_overdue && facts.failure(key, Attempt::Update).is_some();
    let Some(live) = facts.object(key)?.filter(|crd| Crd(crd).converts() && !has_given_up) else { return Ok(None) };
    let writes = [Write::new(key, Op::Migrate { waived: Vec::new() }), Write::patch(key, conversion::switch_off(live))];
    let change = Change::unfinished(Action::Update, key, format!("cannot switch off conversion in {key}"));
    Ok(Some(change.because("its conversion webhook goes, so only its storage version stays served").writing(writes)))
}

/// The namespaces in which `DeleteAll` deletes a CRD's objects; "" stands for all. Only those that the operator
/// watches count, and nothing that another holder's may look after, or that another's uninstall has kept.
pub(super) fn doomed_namespaces<'a>(
    crd: &Value,
    watched: Option<&'a str>,
    context: &Context,
    facts: &Facts,
) -> Result<Vec<&'a str>, Halt> {
    let metadata = metadata_of(crd);
    let key = &ObjectKey::of(crd);
    let has_others = facts.heir(key)?.is_some();
    let is_shared = has_others || ownership::annotation(&metadata, marks::SHARED).is_some();
    let is_ours = context.owner.judge(&metadata, true) == Ownership::Ours;
    let is_namespaced = crd["spec"]["scope"] == "Namespaced";
    Ok(match watched {
        _ if ownership::must_be_kept(&metadata) || !(is_ours || is_shared) => Vec::new(),
        Some(watched) if !watched.is_empty() && is_namespaced => bundle::watched(watched).collect(),
        _ if (!is_namespaced || watched.is_none()) && another_has_kept_data(key, watched, context, facts)? => {
            Vec::new()
        }
        Some("") if is_ours && !has_others => vec![""],
        _ if is_shared => Vec::new(),
        _ => vec![""],
    })
}

/// Whether this or another of the extension's CRDs has the mark of another package, or of a namespace that is not
/// known to be `watched`.
fn another_has_kept_data(
    crd: &ObjectKey,
    watched: Option<&str>,
    context: &Context,
    facts: &Facts,
) -> Result<bool, Halt> {
    let own = context.inventory.keys().chain([crd]).filter(|key| key.kind == CRD);
    let crds = gather(own.map(|key| facts.metadata(key)))?;
    let is_own = |mark: KeptMark| mark.is_of(context.owner.package) && watched.is_some_and(|it| mark.lies_within(it));
    Ok(!crds.into_iter().flatten().flat_map(KeptMark::all_of).all(is_own))
}

/// Deletes a CRD's objects in these namespaces, if there are any. It never strips a finalizer.
pub(super) fn deletion(crd: &Value, namespaces: &[&str], facts: &Facts) -> Result<Option<Change>, Halt> {
    let key = ObjectKey::of(crd);
    let listings = namespaces.iter().filter_map(|namespace| objects(crd, namespace));
    let listings = Vec::from_iter(listings.map(|all| Listing { most: NAMED + 1, ..all }));
    let left = facts.list_all(listings.iter().cloned())?;
    if left.is_empty() {
        return Ok(None);
    }
    let describe = |Listed { key, metadata, .. }: &&Listed| {
        format!("{key} (finalizers: {})", metadata.finalizers.clone().unwrap_or_default().join(", "))
    };
    let names = text::list(left.iter().take(NAMED).map(describe), ", ", NAMED);
    let more = if left.len() > NAMED { ", and more" } else { "" };
    let awaited = format!(
        "the operator runs on until these are deleted: {names}{more}. To keep them instead, set \
         spec.uninstall.policy to KeepData"
    );
    let place = if namespaces == [""] { "the whole cluster".to_owned() } else { namespaces.join(", ") };
    let change =
        Change::unfinished(Action::Empty, &key, awaited).because(format!("its objects in {place} are deleted"));
    if left.len() <= NAMED && left.iter().all(|object| object.metadata.deletion_timestamp.is_some()) {
        return Ok(Some(change));
    }
    let delete = |Listing { kind, namespace, .. }| Write::new(&key, Op::DeleteObjects { kind, namespace });
    Ok(Some(change.writing(listings.into_iter().map(delete))))
}

/// A finding for each CRD that a hop drops while it has objects, and that no operator would then look after.
pub(super) fn abandoned(step: &Step, context: &Context, facts: &Facts) -> Result<Vec<Finding>, Halt> {
    let safety = step.spec.crd_safety();
    let is_dropped = |key: &&ObjectKey| {
        let is_waived = safety.waived(&key.name, &step.release.version).contains(&"^");
        key.kind == CRD && step.desired.get(key).is_none() && !is_waived
    };
    // Objects that a first install has not yet served have had no operator so far.
    let has_run = step.record.installed.is_some() && step.record.taking_over.is_none();
    let dropped = step.record.inventory.wanted().map(|item| &item.key).filter(|key| has_run && is_dropped(key));
    let rbac = Vec::from_iter(
        step.desired.manifests.iter().filter(|it| it.key.group == object::RBAC).map(|it| it.object.clone()),
    );
    let of_one = |key: &ObjectKey| {
        let (plural, group) = key.name.split_once('.').unwrap_or_default();
        if !permissions::watchable_in(&rbac, group, plural).is_empty() || facts.heir(key)?.is_some() {
            return Ok(None);
        }
        let message = |why| format!("would be dropped while {why}, and no operator would look after them");
        Ok(why_keep(key, context, facts)?
            .map(|why| Finding::new(Severity::Loss, &key.name, String::new(), Path::default(), message(why))))
    };
    Ok(gather(dropped.map(of_one))?.into_iter().flatten().collect())
}
