//! Listing an operator's custom objects, a page at a time, to see which are ready before a step and after it.

use std::collections::BTreeSet;
use std::ops::ControlFlow::{self, Break, Continue};
use std::pin::pin;

use futures::TryStreamExt;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::cluster::{Cluster, Selection};
use crate::decide::api::{Operand, WayOut};
use crate::decide::base::object;
use crate::decide::check::Problem;
use crate::decide::plan::Prepared;
use crate::decide::plan::program::DefaultOperands;
use crate::decide::plan::program::operands::{self, MAX_READY, Readiness, Unready};
use crate::decide::record::{ReadyBefore, Record, StepKind};

/// Default operands are a sample: the first objects of each kind, in the order in which they are listed.
const SAMPLE_OF_KIND: usize = 2_000;
/// Once the sample has this many, each further kind adds only a few.
const SAMPLE: usize = 10_000;
const FEW: usize = 20;

/// Shows `visit` the objects of a kind in the watched namespaces until it breaks, and returns how many it saw.
async fn each(
    cluster: &Cluster,
    (group, kind): (&str, &str),
    scope: &str,
    mut visit: impl FnMut(&Value) -> Result<ControlFlow<()>, Problem>,
) -> Result<u64, Problem> {
    let Some(served) = cluster.kind(group, kind).await? else { return Ok(0) };
    let mut count: u64 = 0;
    for namespace in (if served.namespaced { scope } else { "" }).split(',') {
        // A page stays text, and only one object at a time becomes a tree.
        let mut objects = pin!(cluster.list::<Box<RawValue>>(&served, Selection { namespace, ..Selection::default() }));
        while let Some(object) = objects.try_next().await.transpose() {
            if object.as_ref().is_err_and(|error| error.code() == Some(404)) {
                // The step has changed the versions that are served.
                cluster.forget(group).await;
            }
            count += 1;
            if visit(&serde_json::from_str(object?.get()).map_err(Problem::fault)?)?.is_break() {
                return Ok(count);
            }
            tokio::task::coop::consume_budget().await;
        }
    }
    Ok(count)
}

/// The ids that a step takes over from the one that it replaces, which may have broken those objects already.
fn inherited(noted: &[ReadyBefore], (group, kind): (&str, &str), prepared: &Prepared) -> BTreeSet<String> {
    if prepared.draft.step.kind == StepKind::Return {
        return BTreeSet::new();
    }
    noted.iter().filter(|it| it.group == group && it.kind == kind).flat_map(|it| it.ids.clone()).collect()
}

/// The objects of the `wanted` kinds that are ready before a step.
pub(super) async fn note_listed(
    cluster: &Cluster,
    prepared: &Prepared,
    wanted: &[Operand],
    record: &Record,
    scope: &str,
) -> Result<Vec<ReadyBefore>, Problem> {
    let defined = operands::defined(prepared.desired.manifests.iter().map(|manifest| &manifest.object));
    let mut noted: Vec<ReadyBefore> = Vec::new();
    let mut room = MAX_READY;
    for (group, kind) in defined.into_iter().filter(|(_, kind)| wanted.iter().any(|operand| operand.kind == *kind)) {
        let mut ids = inherited(&record.trial.operands, (&group, &kind), prepared);
        let listed = async {
            let readiness = Readiness::of(&kind, wanted)?;
            each(cluster, (&group, &kind), scope, |object| {
                readiness.check_on(object)?;
                if readiness.holds(object) {
                    ids.extend(operands::id(object).map(str::to_owned));
                }
                if ids.len() > room {
                    Err(Problem::stall(format!("over {MAX_READY} are ready")))
                } else {
                    Ok(Continue(()))
                }
            })
            .await
        };
        if let Err(mut problem) = listed.await
            && record.pending.is_none()
        {
            problem.cause = format!("cannot note which objects of kind {kind} are ready: {}", problem.cause);
            return Err(problem.with_way_out(WayOut::new("go on regardless", json!({"upgrade": {"operands": []}}))));
        }
        room = room.saturating_sub(ids.len());
        noted.extend((!ids.is_empty()).then_some(ReadyBefore { group, kind, ids }));
    }
    Ok(noted)
}

/// Why the operands that the pending step waits for are not all ready. Adds to `listed` how many objects it read.
pub(super) async fn unready(
    cluster: &Cluster,
    wanted: &[Operand],
    record: &Record,
    listed: &mut u64,
) -> Result<Option<String>, Problem> {
    let scope = record.running().map_or("", |release| &release.watch_namespace);
    let mut unready = Unready::default();
    let judged = record.trial.operands.iter().filter(|it| wanted.iter().any(|operand| operand.kind == it.kind));
    for ReadyBefore { group, kind, ids } in judged {
        let readiness = Readiness::of(kind, wanted)?;
        let visit = |object: &Value| {
            if operands::id(object).is_some_and(|id| ids.contains(id)) && !readiness.holds(object) {
                unready.add(object);
            }
            Ok(Continue(()))
        };
        *listed += each(cluster, (group, kind), scope, visit).await?;
    }
    Ok(unready.cause())
}

/// A sample of the objects of all the bundle's kinds that are `Ready` before a step. It never refuses the step.
pub(super) async fn note_default(
    cluster: &Cluster,
    prepared: &Prepared,
    record: &Record,
    scope: &str,
) -> Vec<ReadyBefore> {
    let replaced: &[ReadyBefore] = if record.pending.is_some() { &record.trial.default_operands } else { &[] };
    let mut noted: Vec<ReadyBefore> = Vec::new();
    let mut room = SAMPLE;
    for crd in prepared.desired.manifests.iter().filter(|manifest| manifest.is_crd()) {
        let Some((group, kind)) = operands::defined([&crd.object]).pop() else { continue };
        let mut ids = inherited(replaced, (&group, &kind), prepared);
        let mut left = room.clamp(FEW, SAMPLE_OF_KIND);
        let visit = |object: &Value| {
            if object::holds(&object["status"], "Ready") {
                ids.extend(operands::id(object).map(str::to_owned));
            }
            left -= 1;
            Ok(if left == 0 { Break(()) } else { Continue(()) })
        };
        let is_unknown =
            each(cluster, (&group, &kind), scope, visit).await.is_err() && operands::may_have_conditions(&crd.whole());
        room = room.saturating_sub(ids.len());
        if is_unknown || !ids.is_empty() {
            noted.push(ReadyBefore { group, kind, ids });
        }
    }
    noted
}

/// How the default operands do that were noted before the last hop.
pub async fn read_default_operands(cluster: &Cluster, record: &Record) -> DefaultOperands {
    let scope = record.running().map_or("", |release| &release.watch_namespace);
    let mut unready = Unready::default();
    for ReadyBefore { group, kind, ids } in &record.trial.default_operands {
        let mut left = if ids.is_empty() { SAMPLE_OF_KIND } else { ids.len() };
        let visit = |object: &Value| {
            let counts = |id: &str| if ids.is_empty() { operands::reports_ready(object) } else { ids.contains(id) };
            if operands::id(object).is_some_and(counts) {
                left -= 1;
                if !object::holds(&object["status"], "Ready") {
                    unready.add(object);
                }
            }
            Ok(if left == 0 { Break(()) } else { Continue(()) })
        };
        if let Err(problem) = each(cluster, (group, kind), scope, visit).await {
            return DefaultOperands::Lapsed(format!("the objects of kind {kind} cannot be read: {}", problem.cause));
        }
    }
    unready.cause().map_or(DefaultOperands::Ready, DefaultOperands::Lapsed)
}
