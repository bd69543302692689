//! The executor: it makes the writes of a change set, in order, and decides nothing.

use std::collections::BTreeMap;

use futures::future::join_all;
use serde_json::{Value, json};

use super::migrate::{self, Migrated};
use super::requests::Writer;
use super::{custom_objects, establish, send};
use crate::cluster::index::SlimObject;
use crate::cluster::observe::crd_safety;
use crate::cluster::{self, Applier, Cluster, Kind};
use crate::decide::api::marks;
use crate::decide::base::object::{ObjectKey, WORKLOADS};
use crate::decide::base::version::Version;
use crate::decide::bundle::desired::Manifest;
use crate::decide::change::{After, Attempt, Change, Effect, Failure, FailureKind, Op, Rights, Seen, Stage, Write};
use crate::decide::check::crd::{self, Severity, Staleness};

#[derive(Default)]
pub struct Executed {
    /// The changes that had their turn.
    pub made: Vec<Made>,
    /// By CRD, why it is not established.
    pub unestablished: BTreeMap<ObjectKey, String>,
}

pub struct Made {
    /// Without its writes.
    pub change: Change,
    /// The objects that a write was sent for.
    pub written: Vec<ObjectKey>,
    /// How the change's own object stood after its last write.
    pub seen: Option<Seen>,
    pub migrated: Option<Migrated>,
    /// Of the last write, after which no other of this change was sent.
    pub failure: Option<(Attempt, Failure)>,
}

pub async fn execute(applier: &Applier<'_>, stages: Vec<Stage>) -> Result<Executed, cluster::Error> {
    let mut executed = Executed::default();
    let mut new_crds = BTreeMap::new();
    for Stage { after, changes } in stages {
        if after == After::Crds {
            executed.unestablished.extend(establish::wait_for(applier.reader, std::mem::take(&mut new_crds)).await?);
        }
        let has_stopped = executed.made.iter().any(|made| made.failure.is_some() || made.change.stops());
        if after != After::Nothing && (has_stopped || !executed.unestablished.is_empty()) {
            break;
        }
        for made in join_all(changes.into_iter().map(|change| make(applier, change))).await {
            if let (Effect::InPlace { serves: Some(kind), .. }, None) = (&made.change.effect, &made.failure) {
                new_crds.insert(made.change.key.clone(), Kind::of_crd(&made.change.key.name, kind.clone()));
            }
            executed.made.push(made);
        }
    }
    executed.unestablished.extend(establish::wait_for(applier.reader, new_crds).await?);
    Ok(executed)
}

async fn make(applier: &Applier<'_>, mut change: Change) -> Made {
    let writes = std::mem::take(&mut change.writes);
    let mut made = Made { change, written: Vec::new(), seen: None, migrated: None, failure: None };
    for write in writes {
        made.written.push(write.key.clone());
        // Boxed, so that a change without writes does not take the memory of the largest request.
        let mut sent =
            Box::pin(send(applier, if write.rights == Rights::Own { applier.reader } else { &applier.writer }, &write))
                .await;
        let is_unauthorized = sent.as_ref().is_err_and(|failure| failure.kind == FailureKind::Unauthorized);
        if is_unauthorized && write.rights == Rights::AccountOrOwn && applier.account.is_some() {
            sent = Box::pin(send(applier, applier.reader, &write)).await;
        }
        match sent {
            Ok(Reply::Object(reply)) => {
                let seen = applier.watches.note(&write.key, &reply);
                if write.key == made.change.key {
                    made.seen = Some(seen);
                }
            }
            Ok(Reply::Migrated(migrated)) => made.migrated = Some(migrated),
            Ok(Reply::Nothing) => {}
            Err(failure) => {
                let is_new = matches!(&write.op, Op::Apply(body) if body.object["metadata"]["uid"].is_null());
                made.failure = Some((if is_new { Attempt::New } else { Attempt::Update }, failure));
                break;
            }
        }
    }
    made
}

enum Reply {
    Nothing,
    Object(Box<SlimObject>),
    Migrated(Migrated),
}

impl From<cluster::Error> for Failure {
    fn from(error: cluster::Error) -> Self {
        error.failure()
    }
}

impl From<migrate::Error> for Failure {
    fn from(error: migrate::Error) -> Self {
        match error {
            migrate::Error::Cluster(error) => error.failure(),
            migrate::Error::Loss { .. } => Self::new(FailureKind::Loss, error),
            _ => Self::new(FailureKind::Passing, error),
        }
    }
}

async fn send(applier: &Applier<'_>, writer: &Cluster, Write { key, op, .. }: &Write) -> Result<Reply, Failure> {
    let reader = applier.reader;
    let of_crd = |kind| Kind::of_crd(&key.name, Clone::clone(kind));
    match op {
        Op::Apply(body) => return apply(writer, body).await,
        Op::ReplaceCrd { body, waived, step } => return replace_crd(applier, body, waived, step).await,
        Op::Patch(patch) => return self::patch(writer, key, patch).await,
        Op::PassOn => return pass_on(applier, key).await,
        Op::Migrate { waived } => {
            let waived = Vec::from_iter(waived.iter().map(String::as_str));
            migrate::let_storage_settle(reader, writer, key).await?;
            let _turn = applier.crd_turn.lock().await;
            return Ok(Reply::Migrated(migrate::migrate(reader, writer, &key.name, &waived).await?));
        }
        Op::Create(object) => return Ok(Reply::Object(Writer::new(&writer.terse()).create(object).await?)),
        Op::Delete { uid, judged, cascades } => {
            let propagation = if *cascades { "Background" } else { "Orphan" };
            Writer::new(writer).delete_with(key, json!({"uid": uid, "resourceVersion": judged}), propagation).await?
        }
        Op::Disown { kind, owner } => custom_objects::disown(reader, writer, &of_crd(kind), owner).await?,
        Op::DeleteObjects { kind, namespace } => {
            custom_objects::delete(reader, writer, &of_crd(kind), namespace).await?
        }
        Op::MoveStorage { patch, kind } => migrate::move_storage(writer, key, &of_crd(kind), patch).await?,
    }
    Ok(Reply::Nothing)
}

async fn apply(writer: &Cluster, body: &Manifest) -> Result<Reply, Failure> {
    let mut undeclared = Vec::new();
    let reply = send::apply(writer, body, &mut undeclared).await?;
    if !undeclared.is_empty() {
        tracing::warn!(object = %body.key, ?undeclared, "left out fields that the cluster does not know");
    }
    Ok(Reply::Object(Box::new(reply)))
}

async fn patch(writer: &Cluster, key: &ObjectKey, patch: &Value) -> Result<Reply, Failure> {
    // Only a workload's status is needed.
    let writer = if WORKLOADS.contains(&key.kind.as_str()) { writer } else { &writer.terse() };
    Ok(Writer::new(writer).patch(key, patch).await?.map_or(Reply::Nothing, Reply::Object))
}

async fn replace_crd(
    applier: &Applier<'_>,
    body: &Manifest,
    waived: &[String],
    step: &Version,
) -> Result<Reply, Failure> {
    let Applier { reader, writer, owner, .. } = applier;
    let dropping = {
        // One at a time, because a CRD can take tens of megabytes as a tree.
        let _turn = applier.crd_turn.lock().await;
        let Some(live) = reader.get::<Value>(&body.key).await? else { return apply(writer, body).await };
        let new = body.whole();
        let waived = Vec::from_iter(waived.iter().map(String::as_str));
        // Objects may have been written since the step's checks: during a migration, a pause or a restart.
        let mut refusals = crd_safety::check(reader, &live, &new, &waived).await.refusals;
        if refusals.is_empty() {
            refusals = migrate::refresh(reader, writer, &live, &new, &waived).await;
        }
        if !refusals.is_empty() {
            let may_pass = refusals.iter().all(|finding| finding.severity == Severity::Unchecked);
            let kind = if may_pass { FailureKind::Passing } else { FailureKind::Loss };
            return Err(Failure::new(kind, crd::explain(&refusals, owner.extension, step)));
        }
        Staleness::of(&live, &new).is_some_and(|it| it.drops_a_version()).then_some((live, new))
    };
    let reply = apply(writer, body).await?;
    if let Some((live, new)) = dropping {
        // Until a moment ago, the old operator could still write at the dropped version.
        for finding in migrate::refresh(reader, writer, &live, &new, &[]).await {
            tracing::warn!(extension = owner.extension, "{finding}");
        }
    }
    Ok(reply)
}

/// Holders leave one at a time, and ask again, so that two cannot pass the object to each other.
async fn pass_on(applier: &Applier<'_>, key: &ObjectKey) -> Result<Reply, Failure> {
    let _turn = applier.watches.handover.lock().await;
    let has_changed = || Failure::new(FailureKind::Conflict, format!("the holders of {key} have changed"));
    let heir = applier.heir(key, true).ok_or_else(has_changed)?;
    let mut reply = Reply::Nothing;
    // The labels may have passed to us since the decision.
    if let Some(uid) = applier.own_metadata(key).await?.and_then(|live| live.uid) {
        reply = patch(&applier.writer, key, &json!({"metadata": {"uid": uid, "labels": {marks::OWNER_NAME: heir}}}))
            .await?;
    }
    applier.let_go(key);
    Ok(reply)
}
