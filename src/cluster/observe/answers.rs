//! Answers the questions of a change set's decision, until it has no more.

use std::collections::BTreeMap;
use std::pin::pin;

use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{crd_safety, holders, rights};
use crate::cluster::write::dry;
use crate::cluster::{self, Applier, Cluster, Kind, Selection};
use crate::decide::base::object::{self, CRD, ObjectKey};
use crate::decide::bundle::desired::Manifest;
use crate::decide::change::{
    self, Answer, Ask, ChangeSet, Context, CrdCheck, Facts, Goal, Halt, Listed, Listing, Presence, Question, Seen, Step,
};
use crate::decide::check::Problem;

/// A CRD without its schemas, which are skipped as they are read.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct CrdOutline {
    api_version: String,
    kind: String,
    metadata: Value,
    spec: CrdSpec,
    status: Value,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct CrdSpec {
    group: Value,
    names: Value,
    scope: Value,
    conversion: Value,
    preserve_unknown_fields: Value,
    versions: Vec<CrdVersion>,
}

#[derive(Deserialize, Serialize)]
struct CrdVersion {
    name: String,
    served: bool,
    storage: bool,
}

pub async fn decide(
    applier: &Applier<'_>,
    goal: &Goal<'_>,
    context: &Context<'_>,
    facts: &mut Facts,
) -> Result<ChangeSet, Problem> {
    loop {
        let asks: BTreeMap<Question, Option<Manifest>> = match change::decide(goal, context, facts) {
            Ok(set) => return Ok(set),
            Err(Halt::Refuse(problem)) => return Err(*problem),
            Err(Halt::Ask(asks)) => asks.into_iter().map(|Ask { question, body }| (question, body)).collect(),
        };
        let answering = asks.into_iter().map(async |(question, body)| {
            let answer = answer(applier, goal, context, &question, body).await;
            (question, answer.unwrap_or_else(|problem| Answer::Unknown(problem.cause)))
        });
        // More at once would only wait for a slot, each with its request in memory.
        let mut answers = stream::iter(answering).buffer_unordered(applier.reader.transport.slots).boxed();
        while let Some((question, answer)) = answers.next().await {
            facts.learn(question, answer);
        }
    }
}

async fn answer(
    applier: &Applier<'_>,
    goal: &Goal<'_>,
    context: &Context<'_>,
    question: &Question,
    body: Option<Manifest>,
) -> Result<Answer, Problem> {
    let reader = applier.reader;
    Ok(match (question, body, goal) {
        (Question::Seen(key), ..) => Answer::Seen(presence(applier, key).await?),
        (Question::Metadata(key), ..) => Answer::Metadata(reader.metadata(key).await?.map(Box::new)),
        (Question::Object(key), ..) if key.kind == CRD => {
            Answer::Object(reader.get::<CrdOutline>(key).await?.map(|it| json!(it)))
        }
        (Question::Object(key) | Question::WholeCrd(key), ..) => Answer::Object(reader.get(key).await?),
        (Question::List(listing), ..) => Answer::List(list(reader, listing).await?),
        (Question::Names(group), ..) => Answer::Names(reader.names_in(group).await?),
        (Question::Kinds(group), ..) => Answer::Kinds(reader.kinds_by_plural(group).await?),
        (Question::OwnerKinds(crd), ..) => Answer::OwnerKinds(applier.watches.owner_kinds.of(reader, &crd.name).await),
        // A command prunes nothing, and may lack the right to watch.
        (Question::Crds, ..) if !applier.has_watches() => Answer::Crds(Vec::new()),
        (Question::Crds, ..) => Answer::Crds(applier.watches.crds().await?),
        (Question::Heir(key), ..) => {
            Answer::Heir(applier.heir(key, !context.is_preview && !matches!(goal, Goal::Step(_))))
        }
        (Question::DeclaredBy(extension), ..) => Answer::Declared(holders::declarations(applier, extension).await?),
        (Question::MissingRights, _, Goal::Step(step)) => {
            Answer::MissingRights(check_rights(applier, step).await.err())
        }
        (Question::DryRun(_, attempt), Some(body), _) => {
            Answer::DryRun(dry::try_body(&applier.writer, &body, *attempt).await)
        }
        (Question::CrdSafety(_, waived), Some(body), Goal::Step(step)) => {
            Answer::CrdSafety(check_crd(applier, step, &body, waived).await?)
        }
        (Question::StorageSafety(key, version, waived), ..) => {
            Answer::CrdSafety(check_storage(applier, key, version, waived).await?)
        }
        _ => Answer::Unknown(format!("ratline cannot answer its own question {question:?}; please report this")),
    })
}

async fn presence(applier: &Applier<'_>, key: &ObjectKey) -> Result<Presence, Problem> {
    let seen = if applier.has_watches() {
        let Some(index) = applier.watches.of(&key.group, &key.kind).await? else { return Ok(Presence::Unserved) };
        index.get(&key.namespace, &key.name).map(|watched| watched.seen)
    } else if applier.reader.kind(&key.group, &key.kind).await?.is_some() {
        applier.reader.metadata(key).await?.as_ref().map(Seen::of)
    } else {
        return Ok(Presence::Unserved);
    };
    Ok(seen.map_or(Presence::Unseen, Presence::Seen))
}

/// Streams the objects of a listing, and holds only what it keeps of them.
pub async fn list(cluster: &Cluster, listing: &Listing) -> Result<Vec<Listed>, cluster::Error> {
    let kind = match &listing.plural {
        Some(plural) => Some(Kind::of_crd(plural, listing.kind.clone()).into()),
        None => cluster.kind(&listing.kind.group, &listing.kind.kind).await?,
    };
    let Some(kind) = kind else { return Ok(Vec::new()) };
    let selection = Selection {
        namespace: &listing.namespace,
        labels: &listing.labels,
        metadata_only: listing.parts.is_empty(),
        ..Selection::default()
    };
    let mut objects = pin!(cluster.list::<Value>(&kind, selection));
    let mut kept = Vec::new();
    while kept.len() < listing.most {
        match objects.try_next().await {
            Ok(Some(object)) => kept.extend(listing.keep(object)),
            Ok(None) => break,
            // The kind has gone since it was discovered.
            Err(error) if error.code() == Some(404) && listing.plural.is_none() => break,
            Err(error) => return Err(error),
        }
    }
    Ok(kept)
}

async fn check_rights(applier: &Applier<'_>, Step { desired, record, .. }: &Step<'_>) -> Result<(), Problem> {
    let Some(account) = &applier.account else { return Ok(()) };
    applier.check_account().await?;
    let objects = Vec::from_iter(desired.manifests.iter().map(|manifest| manifest.object.clone()));
    let old = Vec::from_iter(record.inventory.keys().filter(|key| desired.get(key).is_none()).cloned());
    let missing = rights::missing(applier.reader, &applier.writer, &objects, &old).await?;
    if missing.is_empty() {
        return Ok(());
    }
    let lead = format!("{account} lacks these rights (`ratline permissions` prints the RBAC that grants them)");
    Err(Problem::stall(format!("{lead}:\n{}", missing.join("\n"))))
}

async fn check_crd(
    applier: &Applier<'_>,
    step: &Step<'_>,
    body: &Manifest,
    waived: &[String],
) -> Result<CrdCheck, cluster::Error> {
    // One at a time, because a CRD can take tens of megabytes as a tree.
    let _turn = applier.crd_turn.lock().await;
    let Some(live) = applier.reader.get::<Value>(&body.key).await? else { return Ok(CrdCheck::default()) };
    let new = body.whole();
    let waived = Vec::from_iter(waived.iter().map(String::as_str));
    let mut verdict = crd_safety::check(applier.reader, &live, &new, &waived).await;
    if verdict.refusals.is_empty() {
        verdict.refusals = dry::try_rewrite(applier.reader, &applier.writer, &live, &new, &waived).await;
    }
    Ok(CrdCheck { verdict, dropped: holders::first_taken(applier, step, &live, &new).await })
}

async fn check_storage(
    applier: &Applier<'_>,
    key: &ObjectKey,
    version: &str,
    waived: &[String],
) -> Result<CrdCheck, cluster::Error> {
    let _turn = applier.crd_turn.lock().await;
    let Some(live) = applier.reader.get::<Value>(key).await? else { return Ok(CrdCheck::default()) };
    let mut moved = live.clone();
    for each in moved.pointer_mut("/spec/versions").and_then(Value::as_array_mut).into_iter().flatten() {
        let is_storage = each["name"] == version;
        object::set(each, &["storage"], is_storage);
    }
    let waived = Vec::from_iter(waived.iter().map(String::as_str));
    Ok(CrdCheck { verdict: crd_safety::check(applier.reader, &live, &moved, &waived).await, dropped: None })
}
