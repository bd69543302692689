//! The writes that bring a release's objects to what it renders, for a step and for a repair alike.

use serde_json::{Value, json};

use super::facts::{Attempt, Facts, Failure, FailureKind, Halt, Presence, attempt, gather, metadata_of};
use super::goal::{Apply, Context, Step};
use super::jobs::{self, Due};
use super::need::{self, Decision, KnownObject, Live, Purpose, Role};
use super::seen::Seen;
use super::set::{Action, After, Change, ChangeSet, Effect, Mended, Op, Stage, Write};
use super::{body, certificates, claim, conversion, crd_names, delete, dry_run, fields, outsiders, share};
use crate::decide::api::WayOut;
use crate::decide::base::object::{self, CRD, DEPLOYMENT, JOB, ObjectKey, WORKLOADS};
use crate::decide::bundle::customize::drift;
use crate::decide::bundle::desired::Manifest;
use crate::decide::bundle::{self, Phase};
use crate::decide::check::crd::{self, Crd};
use crate::decide::check::{Problem, Topic};
use crate::decide::fbc::Gvk;
use crate::decide::fleet::ownership::{self, Collision, Ownership};

/// Kinds that hold nothing but what the bundle says, so that one can be replaced where it cannot be updated.
const STATELESS: [&str; 12] = [
    "Deployment",
    "StatefulSet",
    "DaemonSet",
    JOB,
    "StorageClass",
    "CSIDriver",
    "IngressClass",
    "Service",
    "RoleBinding",
    "ClusterRoleBinding",
    "PriorityClass",
    "ConfigMap",
];

/// With a `step` that has not begun, each write is first tried in a dry run.
pub(super) fn changes(apply: &Apply, step: Option<&Step>, context: &Context, facts: &Facts) -> Result<ChangeSet, Halt> {
    if apply.is_stepping && step.is_none() {
        let set = crd_names::make_way(apply.desired, context, facts)?;
        if set.changes().any(Change::stops) {
            return Ok(set);
        }
    }
    let applier = Applier { apply, step, context, facts };
    let manifests = Vec::from_iter(apply.desired.manifests.iter().filter(|it| !apply.except.contains(&it.key)));
    // What is wrong with one object, or cannot be read of it, does not keep the others from being repaired.
    let decided = gather(manifests.iter().map(|manifest| {
        let blocked = |problem| Decided::from(Change::new(Action::Keep, &manifest.key, Effect::Blocked(problem)));
        Ok(attempt(applier.object(manifest))?.unwrap_or_else(blocked))
    }))?;

    let unusable = conversion::unserved(apply.held_crds, apply.desired, facts)?;
    let mut set = ChangeSet { unusable, ..ChangeSet::default() };
    let mut last_wave = None;
    for (manifest, Decided { change, awaited, moves_storage }) in manifests.into_iter().zip(decided) {
        set.awaited.extend(awaited);
        set.is_one_way |= moves_storage;
        if last_wave.replace(manifest.wave()) != last_wave {
            let after = match manifest.wave().0 {
                // In a repair, the operator runs already.
                _ if !apply.is_stepping => After::Nothing,
                // Accounts and rights need no CRD, and are written while those are being established.
                Phase::Definitions | Phase::Identity => After::Changes,
                _ => After::Crds,
            };
            set.stages.push(Stage { after, changes: Vec::new() });
        }
        if let Some(stage) = set.stages.last_mut() {
            stage.changes.push(change);
        }
    }
    Ok(set)
}

struct Applier<'a> {
    apply: &'a Apply<'a>,
    step: Option<&'a Step<'a>>,
    context: &'a Context<'a>,
    facts: &'a Facts,
}

struct Decided {
    change: Change,
    awaited: Vec<ObjectKey>,
    moves_storage: bool,
}

impl From<Change> for Decided {
    fn from(change: Change) -> Self {
        Self { change, awaited: Vec::new(), moves_storage: false }
    }
}

/// An object that exists and may be written.
struct Existing {
    uid: String,
    action: Action,
    /// It has had this very manifest before.
    is_current: bool,
    /// A patch that has to come before the apply.
    first: Option<Value>,
}

impl Applier<'_> {
    fn object(&self, manifest: &Manifest) -> Result<Decided, Halt> {
        let Self { apply, context, facts, .. } = self;
        let key = &manifest.key;
        let keep = |effect| Ok(Change::new(Action::Keep, key, effect).into());
        let seen = match facts.presence(key)? {
            Presence::Unserved if manifest.is_data() => return self.before_its_crd(manifest),
            Presence::Unserved if bundle::is_optional(&key.kind) => return keep(Effect::Skipped),
            Presence::Unserved => return Err(unserved(key).into()),
            Presence::Unseen => None,
            Presence::Seen(seen) => Some(seen),
        };
        let sharing = share::standing(manifest, apply, context, facts)?;
        if seen.is_some_and(|seen| seen.deleting) && (manifest.is_crd() || !sharing.is_guest) {
            let (writes, awaited) = match facts.metadata(key)?.filter(|live| live.deletion_timestamp.is_some()) {
                Some(live) => delete::next_writes(key, live, &delete::Scope::of_one(key), context, facts)?,
                None => (Vec::new(), format!("{key} is being deleted")),
            };
            return Ok(Change::unfinished(Action::Keep, key, awaited).writing(writes).into());
        }
        if let (Some(mark), None) = (sharing.mark, self.step) {
            return Ok(first(Action::Update, key, mark).into());
        }
        if sharing.is_guest {
            return keep(Effect::Done);
        }
        let seen = seen.filter(|seen| seen.extension == context.owner.extension);
        if key.kind == JOB {
            return self.job(manifest, seen);
        }
        if let Some(postponed) = self.postpone(manifest, seen)? {
            return Ok(postponed);
        }
        if self.step.is_none()
            && let Some(united) = share::with_all_rules(manifest, apply, context, facts)?
        {
            return Ok(self.write(&united, seen, false)?.into());
        }
        let is_held = manifest.is_crd() && (sharing.is_held || apply.held_crds.contains(&key.name));
        let is_current = self.known(manifest, seen, is_held).is_current();
        let may_change = manifest.is_crd() && apply.is_stepping && !is_held && !is_current;
        let live = if may_change && self.exists(key)? { facts.object(key)? } else { None };
        let Some(live) = live else { return Ok(self.write(manifest, seen, is_held)?.into()) };

        let awaited = conversion::awaited(manifest, live, apply.desired, facts)?;
        let change = match awaited.is_empty() || self.step.is_some() {
            true => self.write(manifest, seen, false)?,
            false => self.write(&conversion::with_old_storage(manifest, live), seen, false)?,
        };
        let moves_storage = awaited.is_empty() && Crd(live).storage() != Crd(&manifest.object).storage();
        Ok(Decided { change, awaited, moves_storage })
    }

    fn job(&self, job: &Manifest, seen: Option<&Seen>) -> Result<Decided, Halt> {
        let keep = Change::new(Action::Keep, &job.key, Effect::Done);
        let change = match jobs::due(job, seen, self.apply, self.context) {
            Due::Nothing => return Ok(keep.into()),
            Due::Stamp(seen) => return Ok(self.in_place(Action::Keep, job, Some(seen), None).into()),
            Due::Wait => keep,
            Due::Replace => self.recreate(job, None)?.because("it changes, and so runs again"),
            Due::Write => self.write(job, seen, false)?,
        };
        Ok(Decided { awaited: vec![job.key.clone()], ..change.into() })
    }

    /// A step writes the objects of a plain bundle's own CRDs once its operator, and so its webhooks, can answer.
    fn postpone(&self, manifest: &Manifest, seen: Option<&Seen>) -> Result<Option<Decided>, Halt> {
        let is_due = manifest.is_data() && self.apply.is_stepping && self.step.is_none();
        if !is_due || self.known(manifest, seen, false).is_current() {
            return Ok(None);
        }
        let workloads = self.apply.desired.manifests.iter().filter(|manifest| manifest.needs_pods());
        let awaited = conversion::not_rolled_out(workloads, self.facts)?;
        let change = Change::new(Action::Keep, &manifest.key, Effect::Postponed);
        Ok((!awaited.is_empty()).then(|| Decided { awaited, ..change.into() }))
    }

    /// An object whose CRD the same release brings.
    fn before_its_crd(&self, manifest: &Manifest) -> Result<Decided, Halt> {
        let key = &manifest.key;
        let change = match self.step {
            Some(_) => Change::new(Action::Create, key, Effect::Done),
            None => Change::unfinished(Action::Create, key, format!("waiting for the kind of {key} to be served")),
        };
        Ok(self.postpone(manifest, None)?.unwrap_or(change.into()))
    }

    /// Whether a CRD is there. The watch shows all of them, but a conflict may be ahead of it.
    fn exists(&self, crd: &ObjectKey) -> Result<bool, Halt> {
        Ok(self.facts.seen(crd)?.is_some() || self.facts.failure(crd, Attempt::New).is_some())
    }

    fn known<'k>(&'k self, manifest: &'k Manifest, seen: Option<&'k Seen>, is_held: bool) -> KnownObject<'k> {
        let key = &manifest.key;
        let history = self.context.history;
        KnownObject {
            wanted: &manifest.digest,
            live: seen.map(|seen| Live { manifest: &seen.manifest, stamp: &seen.stamp }),
            stamp: self.context.inventory.get(key).and_then(|item| item.stamp.as_deref()),
            role: match key.kind.as_str() {
                CRD if is_held => Role::HeldCrd,
                CRD => Role::Crd,
                kind if WORKLOADS.contains(&kind) => Role::Workload,
                _ => Role::Other,
            },
            in_step: self.apply.is_stepping,
            was_stepped: history.stepped.get(key) == Some(&manifest.digest),
            is_contested: history.contested.contains(key)
                || certificates::waits_with_secret(manifest, self.apply.desired, &history.contested),
        }
    }

    fn write(&self, manifest: &Manifest, seen: Option<&Seen>, is_held: bool) -> Result<Change, Halt> {
        let key = &manifest.key;
        let known = self.known(manifest, seen, is_held);
        let (purpose, keep_schema) = match need::decide(&known) {
            Decision::InPlace => return Ok(self.in_place(Action::Keep, manifest, seen.cloned(), None)),
            Decision::Defer => return Ok(Change::new(Action::Keep, key, Effect::Deferred)),
            Decision::Write { purpose, keep_schema } => (purpose, keep_schema),
        };
        let existing = match seen {
            Some(seen) => Some(Existing {
                uid: seen.uid.clone(),
                action: Action::Update,
                is_current: known.is_current(),
                first: None,
            }),
            None => self.look_up(manifest, known.stamp.is_some() || keep_schema)?,
        };
        let Some(mut existing) = existing else { return self.create(manifest, purpose) };
        if seen.is_some_and(|seen| seen.is_comanaged) && !known.is_current() && !keep_schema {
            let body = body::to_update(manifest, &existing.uid, true, self.apply, self.facts)?;
            existing.first = self.facts.metadata(key)?.and_then(|live| fields::free_dropped(live, &body.object));
        }
        match existing.first.take_if(|_| self.step.is_none()) {
            Some(patch) => Ok(first(existing.action, key, patch)),
            None if keep_schema => self.mend_crd(manifest, existing.action, known.is_current(), purpose),
            None => self.update(manifest, &existing, purpose),
        }
    }

    /// An object that the watch does not show as ours. Unless it `may_exist`, creating it is tried first.
    fn look_up(&self, manifest: &Manifest, may_exist: bool) -> Result<Option<Existing>, Halt> {
        let Self { context, facts, .. } = self;
        let key = &manifest.key;
        let item = context.inventory.get(key);
        let to_take = item.and_then(|item| item.to_take.as_ref());
        let is_absent = match self.step {
            _ if may_exist || to_take.is_some() || facts.seen(key)?.is_some() => false,
            Some(step) => dry_run::shows_absent(manifest, self.apply, step, context, facts)?,
            None => facts.failure(key, Attempt::New).is_none(),
        };
        let Some(live) = (if is_absent { None } else { facts.metadata(key)? }) else { return Ok(None) };
        let existing = |action, first| {
            Ok(Some(Existing { uid: live.uid.clone().unwrap_or_default(), action, is_current: false, first }))
        };
        let is_unlabelled = ownership::extension(live).is_none();
        match context.owner.judge(live, true) {
            _ if is_unlabelled && to_take.is_some() && to_take == live.uid.as_ref() => {
                existing(Action::Take, claim::take(manifest, live, self.apply.desired, context.owner.extension, facts)?)
            }
            Ownership::Ours => existing(Action::Update, None),
            Ownership::Adoptable => {
                existing(Action::Take, Some(claim::adopt(key, live, self.apply.watch, context.owner.extension, facts)?))
            }
            // Someone has replaced all that we wrote into it.
            Ownership::Foreign(_) if is_unlabelled && item.is_some_and(|item| item.uid == live.uid) => {
                existing(Action::Update, None)
            }
            // The step's checks have settled whose it is.
            Ownership::Foreign(_) if self.step.is_some() => {
                existing(if is_unlabelled { Action::Take } else { Action::Update }, Some(Value::Null))
            }
            Ownership::Foreign(holder) => Err(ownership::refusal(&[Collision { key: key.clone(), holder }]).into()),
        }
    }

    /// Why the last try of a body failed: its dry run before a step, and else its real write.
    fn failure(&self, body: &Manifest, attempt: Attempt) -> Result<Option<&Failure>, Halt> {
        match self.step {
            Some(step) => dry_run::failure(body, attempt, step, self.context, self.facts),
            None => Ok(self.facts.failure(&body.key, attempt).filter(|failure| failure.kind != FailureKind::Conflict)),
        }
    }

    fn create(&self, manifest: &Manifest, purpose: Purpose) -> Result<Change, Halt> {
        let body = body::to_create(manifest, self.apply, self.context);
        let was_replaced = self.context.history.replaced.contains_key(&manifest.key);
        if let Some(failure) = self.failure(&body, Attempt::New)? {
            return Ok(self.failed(Action::Create, &body, failure, purpose));
        }
        let mended = match purpose {
            Purpose::Repair if !was_replaced && manifest.key.kind != JOB => Some(Mended::Deletion),
            Purpose::Correct => Some(Mended::Rendering),
            _ => None,
        };
        Ok(self.in_place(Action::Create, manifest, None, mended).writing([Write::new(&manifest.key, Op::Apply(body))]))
    }

    fn update(&self, manifest: &Manifest, existing: &Existing, purpose: Purpose) -> Result<Change, Halt> {
        let Self { apply, context, facts, .. } = self;
        let key = &manifest.key;
        let action = existing.action;
        let is_new_pod = apply.is_stepping && !existing.is_current;
        let body = body::to_update(manifest, &existing.uid, is_new_pod, apply, facts)?;
        let mended = match purpose {
            Purpose::Repair => Some(Mended::Edit(
                facts.object(key)?.map(|live| drift::differences(&body.object, live)).unwrap_or_default(),
            )),
            // A shared role changes with its holders, which is no correction.
            Purpose::Correct if !apply.holders.contains_key(key) => Some(Mended::Rendering),
            Purpose::Correct | Purpose::Apply => None,
        };
        let kept_binding = outsiders::copy_of_binding(manifest, apply, context, facts)?;
        let mut migration = None;
        let op = match manifest.is_crd() {
            true => {
                let step = apply.desired.version.clone();
                let waived: Vec<String> =
                    apply.safety.waived(&key.name, &step).into_iter().map(str::to_owned).collect();
                if facts.object(key)?.is_some_and(|live| crd::needs_migration(live, &body.object)) {
                    migration = Some(Write::new(key, Op::Migrate { waived: waived.clone() }));
                }
                Op::ReplaceCrd { body: body.clone(), waived, step }
            }
            false => Op::Apply(body.clone()),
        };
        let mut change = self
            .in_place(action, manifest, None, mended)
            .writing(kept_binding.clone())
            .writing(migration.clone())
            .writing([Write::new(key, op)]);
        let Some(failure) = self.failure(&body, Attempt::Update)? else { return Ok(change) };
        if failure.kind == FailureKind::Invalid {
            // A dry run comes before the migration that trims that list.
            let is_of_stored =
                !failure.fields.is_empty() && failure.fields.iter().all(|it| it.starts_with("status.storedVersions"));
            if is_of_stored && migration.is_some() {
                return Ok(change);
            }
            if let Some(patch) = conversion::remains_in_the_way(&body, failure) {
                change.writes.insert(0, Write::patch(key, patch));
                return Ok(change);
            }
            // In a dry run, the body met fields which the patch before it will have made ours to remove.
            let is_prepared =
                existing.first.is_some() || self.step.is_some_and(|step| step.record.taking_over.is_some());
            let may_pass = is_prepared && !failure.message.contains("immutable");
            let may_replace = STATELESS.contains(&key.kind.as_str()) && !self.holds_taken_data(manifest)?;
            if (may_pass || may_replace) && is_valid_alone(&body, facts)? {
                return if may_pass { Ok(change) } else { self.recreate(manifest, kept_binding) };
            }
        }
        // The change keeps its writes, so that a step's checks can judge the CRD that it would have written.
        let writes = if self.step.is_some() { change.writes } else { Vec::new() };
        Ok(self.failed(action, &body, failure, purpose).writing(writes))
    }

    /// Whether it is a ConfigMap that someone other than the bundle has marked to be kept, as `takeOver` does.
    fn holds_taken_data(&self, manifest: &Manifest) -> Result<bool, Halt> {
        if manifest.key.kind != "ConfigMap" || ownership::must_be_kept(&metadata_of(&manifest.object)) {
            return Ok(false);
        }
        let is_taken = self.context.inventory.get(&manifest.key).is_some_and(|item| item.to_take.is_some());
        Ok(is_taken || self.facts.metadata(&manifest.key)?.is_some_and(ownership::must_be_kept))
    }

    /// Deletes an object that cannot be updated. Once it is gone, it is created as any missing object is.
    fn recreate(&self, manifest: &Manifest, kept_binding: Option<Write>) -> Result<Change, Halt> {
        let Self { context, facts, .. } = self;
        let key = &manifest.key;
        let change = Change::new(Action::Recreate, key, Effect::Done).because("a field changes that cannot be updated");
        if self.step.is_some() {
            return Ok(change);
        }
        let Some(live) = facts.object(key)? else {
            return Ok(Change { effect: Effect::Unfinished(format!("{key} is being deleted")), ..change });
        };
        let (writes, awaited) =
            delete::next_writes(key, &metadata_of(live), &delete::Scope::of_one(key), context, facts)?;
        Ok(Change { effect: Effect::Replacing(awaited, live.clone()), ..change }
            .writing(kept_binding)
            .writing(self.webhooks_in_the_way(key)?)
            .writing(writes))
    }

    /// While a Deployment is stopped, its webhooks can refuse the very writes that let it go. If its recreation is
    /// overdue, they are deleted, and come back after it.
    fn webhooks_in_the_way(&self, key: &ObjectKey) -> Result<Vec<Write>, Halt> {
        let Self { context, facts, .. } = self;
        if key.kind != DEPLOYMENT || !context.is_overdue {
            return Ok(Vec::new());
        }
        let webhooks = context.inventory.keys().filter(|key| Phase::of(&key.kind) == Phase::Webhooks);
        let own = |key: &ObjectKey| {
            let seen = facts.seen(key)?.filter(|seen| seen.extension == context.owner.extension && !seen.deleting);
            Ok(seen.map(|seen| Write::new(key, Op::delete(&seen.uid, false))))
        };
        Ok(gather(webhooks.map(own))?.into_iter().flatten().collect())
    }

    /// Puts back a live CRD's labels and, if its manifest `is_current`, the conversion that our webhook serves.
    fn mend_crd(
        &self,
        manifest: &Manifest,
        action: Action,
        is_current: bool,
        purpose: Purpose,
    ) -> Result<Change, Halt> {
        let key = &manifest.key;
        let Some(live) = self.facts.object(key)? else {
            return Ok(Change::unfinished(Action::Keep, key, format!("{key} was deleted meanwhile")));
        };
        let labels = &manifest.object["metadata"]["labels"];
        let mut patch = json!({"metadata": {"uid": live["metadata"]["uid"], "labels": labels}});
        if is_current && manifest.object.pointer("/spec/conversion/webhook/clientConfig/caBundle").is_some() {
            object::set(&mut patch, &["spec", "conversion"], manifest.object["spec"]["conversion"].clone());
            certificates::spare_foreign_cas(&mut patch, live);
        }
        if object::contains(live, &patch) {
            let action = if action == Action::Take { action } else { Action::Keep };
            return Ok(self.in_place(action, manifest, Some(Seen::of(&metadata_of(live))), None));
        }
        let mended = (purpose == Purpose::Repair).then(|| Mended::Edit(drift::differences(&patch, live)));
        Ok(self.in_place(action, manifest, None, mended).writing([Write::patch(key, patch)]))
    }

    fn in_place(&self, action: Action, manifest: &Manifest, seen: Option<Seen>, mended: Option<Mended>) -> Change {
        // A CRD gets its stamp only once it is established, so a stamped one is never asked about again.
        let is_stamped = self.context.inventory.get(&manifest.key).is_some_and(|item| item.stamp.is_some());
        let serves = (manifest.is_crd() && (!is_stamped || action == Action::Create)).then(|| Gvk {
            group: object::text(&manifest.object, "/spec/group").to_owned(),
            version: Crd(&manifest.object).served().first().copied().unwrap_or_default().to_owned(),
            kind: object::text(&manifest.object, "/spec/names/kind").to_owned(),
        });
        Change::new(action, &manifest.key, Effect::InPlace { digest: manifest.digest.clone(), seen, mended, serves })
    }

    fn failed(&self, action: Action, body: &Manifest, failure: &Failure, purpose: Purpose) -> Change {
        let effect = match (failure.kind, self.step) {
            (FailureKind::Unauthorized, _) if purpose == Purpose::Correct && self.context.has_account => {
                Effect::Uncorrected
            }
            (FailureKind::Unanswered | FailureKind::Passing, _) => Effect::Blocked(Problem::fault(&failure.message)),
            (_, Some(step)) => Effect::Rejected(dry_run::refusal(&body.key, failure, step)),
            (_, None) => Effect::Rejected(Problem::fault(&failure.message)),
        };
        Change::new(action, &body.key, effect)
    }
}

/// A patch that an object needs before its apply, which is decided once the patch has been made.
fn first(action: Action, key: &ObjectKey, patch: Value) -> Change {
    Change::unfinished(action, key, format!("{key} keeps changing")).writing([Write::patch(key, patch)])
}

/// Whether the body is valid by itself, and so is invalid only as an update.
fn is_valid_alone(body: &Manifest, facts: &Facts) -> Result<bool, Halt> {
    let mut alone = body.clone();
    object::remove(&mut alone.object, "/metadata", "uid");
    object::remove(&mut alone.object, "/metadata", "resourceVersion");
    match &facts.dry_run(&alone, Attempt::Standalone)?.failure {
        Some(Failure { kind: FailureKind::Passing | FailureKind::Unanswered, message, .. }) => {
            Err(Problem::fault(message).into())
        }
        failure => Ok(failure.as_ref().is_none_or(|failure| failure.kind == FailureKind::Conflict)),
    }
}

fn unserved(key: &ObjectKey) -> Problem {
    let problem = match key.kind.as_str() {
        bundle::OPERATOR_CONDITION => Problem::stall(
            "waiting for the CRD operatorconditions.operators.coreos.com, which operatorCondition needs; \
             apply ratline's config/operator-condition",
        )
        .with_way_out(WayOut::new("do without it", json!({"config": {"inline": {"operatorCondition": null}}}))),
        _ => Problem::fault(format!("the cluster does not serve the kind of {key}")),
    };
    problem.waiting_for([Topic::ApiGroup(key.group.clone())])
}
