//! Letting go of objects, for pruning, uninstalling and a Helm handover alike: webhook configurations first, then the
//! rest in the reverse of the order in which they are applied.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Value, json};

use super::delete::{self, Scope};
use super::facts::{Attempt, Facts, FailureKind, Halt, Listed, Listing, gather};
use super::fate::Fates;
use super::goal::{Context, Removal};
use super::set::{Action, Change, ChangeSet, Effect, Op, Rights, Write};
use super::{callers, data, kept, outsiders, pods};
use crate::decide::api::marks;
use crate::decide::base::object::{self, CRD, ObjectKey};
use crate::decide::bundle::Phase;
use crate::decide::fleet::ownership::{self, Ownership};

/// One of our own objects.
type Own<'a> = (&'a ObjectKey, &'a ObjectMeta);

pub(super) fn changes(
    keys: &[ObjectKey],
    removal: Removal,
    context: &Context,
    facts: &Facts,
) -> Result<ChangeSet, Halt> {
    let remover = Remover(Fates { keys, removal, context, facts });
    let mut set = ChangeSet::default();
    // Later stages are decided on fresh facts, once the earlier ones have ended.
    let mut ends_round = |changes: Vec<Change>| set.then(changes) && !context.is_preview;
    'stages: {
        if let Removal::Orphan(_) = removal {
            ends_round(gather(keys.iter().map(|key| remover.orphan(key)))?);
            break 'stages;
        }
        if let Removal::DeleteAll(operator) = removal
            && ends_round(remover.delete_data(operator.watched)?)
        {
            break 'stages;
        }
        let (others, own) = remover.sort_out()?;
        if ends_round(others) || ends_round(remover.unhook(&own)?) || ends_round(remover.end_conversion(&own)?) {
            break 'stages;
        }
        for phase in [Phase::Workloads, Phase::Configuration, Phase::Identity, Phase::Definitions] {
            if ends_round(remover.wave(&own, phase)?) {
                break;
            }
        }
    }
    Ok(set)
}

/// The first stage of [`changes`] alone, for an operator that is about to be stopped.
pub(super) fn unhook(
    keys: &[ObjectKey],
    removal: Removal,
    context: &Context,
    facts: &Facts,
) -> Result<Vec<Change>, Halt> {
    let concerned = keys.iter().filter(|key| key.kind == "Service" || Phase::of(&key.kind) == Phase::Webhooks);
    let remover = Remover(Fates { keys: &Vec::from_iter(concerned.cloned()), removal, context, facts });
    remover.unhook(&remover.sort_out()?.1)
}

struct Remover<'a>(Fates<'a>);

impl<'a> Remover<'a> {
    /// Marks an object that stays without a record, so that an extension of the same name but another package leaves it.
    fn orphan(&self, key: &ObjectKey) -> Result<Change, Halt> {
        let change = Change::new(Action::Keep, key, Effect::Left);
        let kept = kept::write(key, &self.0)?.map(|write| write.by(Rights::AccountOrOwn));
        let Some(live) = self.0.own(key)? else { return Ok(change.writing(kept)) };
        let labels = json!({marks::ORPHAN_OF: object::digest(self.0.context.owner.package)});
        let mark = Write::patch(key, json!({"metadata": {"uid": live.uid, "labels": labels}}));
        Ok(change.because("it is left as it is").writing(kept.into_iter().chain([mark.by(Rights::AccountOrOwn)])))
    }

    /// Deletes the custom objects while their operator still runs.
    fn delete_data(&self, watched: Option<&str>) -> Result<Vec<Change>, Halt> {
        let Fates { keys, context, facts, .. } = self.0;
        let crds = || keys.iter().filter(|key| key.kind == CRD);
        // A webhook that refuses is obeyed. One that does not answer would hold the uninstall for ever.
        let is_unanswered =
            |crd| facts.failure(crd, Attempt::Update).is_some_and(|it| it.kind == FailureKind::Unanswered);
        if context.is_overdue && crds().any(is_unanswered) {
            let unhooking = self.unhook(&self.sort_out()?.1)?;
            if unhooking.iter().any(Change::stops) {
                return Ok(unhooking);
            }
        }
        let of_one =
            |key: &ObjectKey| match facts.object(key)?.filter(|crd| crd["metadata"]["deletionTimestamp"].is_null()) {
                Some(crd) => data::deletion(crd, &data::doomed_namespaces(crd, watched, context, facts)?, facts),
                None => Ok(None),
            };
        Ok(gather(crds().map(of_one))?.into_iter().flatten().collect())
    }

    /// The changes for objects that are gone, are someone else's or pass to another holder; and the rest.
    fn sort_out(&self) -> Result<(Vec<Change>, Vec<Own<'a>>), Halt> {
        let Fates { keys, removal, facts, .. } = self.0;
        let found = gather(keys.iter().map(|key| {
            let heir = if let Removal::Chart(_) = removal { None } else { facts.heir(key)? };
            Ok((key, heir, self.0.own(key)?))
        }))?;
        let (mut others, mut own) = (Vec::new(), Vec::new());
        for (key, heir, live) in found {
            let left = Change::new(Action::Keep, key, Effect::Left);
            match (heir, live) {
                (Some(heir), _) => {
                    let writes = kept::write(key, &self.0)?.into_iter().chain([Write::new(key, Op::PassOn)]);
                    others.push(left.because(format!("ClusterExtension {heir} holds it too")).writing(writes));
                }
                (None, Some(live)) => own.push((key, live)),
                (None, None) if key.kind == "Service" && facts.metadata(key)?.is_none() => {
                    others.push(left.writing(delete::endpoints_of(key, facts)?));
                }
                (None, None) => others.push(left),
            }
        }
        Ok((others, own))
    }

    /// Removes our webhook configurations, and whatever else would call only a Service that is going.
    fn unhook(&self, own: &[Own]) -> Result<Vec<Change>, Halt> {
        let Fates { keys, facts, .. } = self.0;
        let mut changes = self.wave(own, Phase::Webhooks)?;
        let services = own.iter().filter(|(key, _)| key.kind == "Service");
        let going = gather(services.map(|(key, live)| Ok(self.0.why_it_stays(key, live)?.is_none().then_some(*key))))?;
        let going = Vec::from_iter(going.into_iter().flatten());
        if going.is_empty() {
            return Ok(changes);
        }
        let apis = Listing { parts: &["/spec/service"], ..Listing::of("apiregistration.k8s.io", "APIService", "") };
        let callers = callers::configurations().into_iter().chain([apis]);
        let naming = || going.iter().map(|service| service.name.clone()).collect();
        for Listed { key, metadata, parts } in facts.list_all(callers.map(|all| Listing { naming: naming(), ..all }))? {
            // What a release has applied goes or stays with that release.
            let is_applied = keys.contains(key) || ownership::annotation(metadata, marks::MANIFEST).is_some();
            if !is_applied && !ownership::must_be_kept(metadata) && callers::calls_only(parts, &going) {
                let mut change = self.delete(key, metadata)?.because("it calls only a Service that is going");
                change.writes.iter_mut().for_each(|write| write.rights = Rights::AccountOrOwn);
                changes.push(change);
            }
        }
        Ok(changes)
    }

    /// The operator serves conversion, so this cannot wait until a CRD's turn.
    fn end_conversion(&self, own: &[Own]) -> Result<Vec<Change>, Halt> {
        let Fates { removal, context, facts, .. } = self.0;
        if matches!(removal, Removal::KeepData { may_rewrite: false, .. } | Removal::Chart(_)) {
            return Ok(Vec::new());
        }
        let of_one = |(key, live): &Own| match data::end_conversion(key, context, facts)? {
            Some(change) => Ok(self.0.why_it_stays(key, live)?.map(|_| change)),
            None => Ok(None),
        };
        Ok(gather(own.iter().filter(|(key, _)| key.kind == CRD).map(of_one))?.into_iter().flatten().collect())
    }

    fn wave(&self, own: &[Own], phase: Phase) -> Result<Vec<Change>, Halt> {
        let of_phase = own.iter().filter(|(key, _)| Phase::of(&key.kind) == phase);
        gather(of_phase.map(|(key, live)| match self.0.why_it_stays(key, live)? {
            Some(why) => self.release(key, live, why + self.0.conversion_note(key)?),
            None => self.delete(key, live),
        }))
    }

    fn delete(&self, key: &ObjectKey, live: &ObjectMeta) -> Result<Change, Halt> {
        let Fates { keys, removal, context, facts } = self.0;
        if context.is_preview {
            return Ok(Change::new(Action::Delete, key, Effect::Left));
        }
        // A namespace that is being deleted takes its objects along, however long their finalizers need.
        if live.deletion_timestamp.is_some() && !key.namespace.is_empty() && !pods::holds(live) {
            let namespace = facts.metadata(&ObjectKey::new("", "Namespace", "", &key.namespace))?;
            if namespace.is_none_or(|namespace| namespace.deletion_timestamp.is_some()) {
                return Ok(Change::new(Action::Delete, key, Effect::Left));
            }
        }
        let scope = Scope { keys, cascades: matches!(removal, Removal::DeleteAll(_)) };
        let (mut writes, awaited) = delete::next_writes(key, live, &scope, context, facts)?;
        if context.owner.judge(live, true) == Ownership::Adoptable {
            // The account's rights were checked for its bundles, and this is left from an earlier one.
            writes.iter_mut().for_each(|write| write.rights = Rights::AccountOrOwn);
        }
        Ok(Change::unfinished(Action::Delete, key, awaited).writing(writes))
    }

    /// Lets go of an object, with the mark that lets the package's next install adopt it.
    fn release(&self, key: &ObjectKey, live: &ObjectMeta, why: String) -> Result<Change, Halt> {
        let Fates { removal, context, facts, .. } = self.0;
        let mut patch = json!({});
        if outsiders::is_binding(key) && !ownership::must_be_kept(live) {
            // An account that stays in the release has exactly its bundle's rights.
            let subjects = json!(self.0.subjects_in_use(key)?);
            if facts.object(key)?.is_some_and(|binding| binding["subjects"] != subjects) {
                patch["subjects"] = subjects;
            }
        }
        let is_ours = !matches!(removal, Removal::Chart(_)) && context.owner.judge(live, true) == Ownership::Ours;
        if is_ours {
            let mut annotations = Value::from(kept::annotations(key, &self.0)?);
            object::set(&mut annotations, &[marks::KEPT_FOR], context.owner.package);
            object::set(&mut annotations, &[marks::MANIFEST], Value::Null);
            patch["metadata"] =
                json!({"labels": {marks::OWNER_KIND: null, marks::OWNER_NAME: null}, "annotations": annotations});
        }
        let action = if let Removal::Chart(_) = removal { Action::Keep } else { Action::Release };
        let change = Change::new(action, key, Effect::Left).because(why);
        if patch == json!({}) {
            return Ok(change);
        }
        object::set(&mut patch, &["metadata", "uid"], live.uid.clone());
        Ok(change.writing([Write::patch(key, patch).by(Rights::AccountOrOwn)]))
    }
}
