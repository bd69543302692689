//! Reading how an operator does: its pods, its Leases, its operands and its OperatorCondition.
//!
//! Only the last is watched. The others are listed while a step waits for them, a page at a time.

use std::collections::BTreeSet;
use std::pin::pin;

use futures::TryStreamExt;
use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use super::operands;
use crate::cluster::{Applier, Cluster, Error, Selection};
use crate::decide::api::Operand;
use crate::decide::base::object::{DEPLOYMENT, ObjectKey};
use crate::decide::bundle::OPERATOR_CONDITION;
use crate::decide::check::Problem;
use crate::decide::plan::program::leaders::{self, Change, Leadership, Lease};
use crate::decide::plan::program::{Observed, Pod, veto};
use crate::decide::plan::{Health, Move, Prepared};
use crate::decide::record::{Leader, Record, Trial};

/// The names of the Deployments among these objects.
pub(super) fn deployments<'a>(keys: impl IntoIterator<Item = &'a ObjectKey>) -> BTreeSet<String> {
    keys.into_iter().filter(|key| key.kind == DEPLOYMENT).map(|key| key.name.clone()).collect()
}

pub(super) async fn pods(
    applier: &Applier<'_>,
    namespace: &str,
    deployments: &BTreeSet<String>,
) -> Result<Vec<Pod>, Error> {
    let Some(kind) = applier.reader.kind("", "Pod").await? else { return Ok(Vec::new()) };
    let mut pods: Vec<Pod> = Vec::new();
    for name in deployments {
        let Some(workload) = applier.workload(&ObjectKey::new("apps", DEPLOYMENT, namespace, name)) else { continue };
        let selection = Selection { namespace, labels: &workload.selector, ..Selection::default() };
        let mut listed = pin!(applier.reader.list::<Value>(&kind, selection));
        while let Some(pod) = listed.try_next().await? {
            pods.extend(Pod::of(&pod, name));
        }
    }
    Ok(pods)
}

/// Those of all namespaces, since an operator may keep its Lease in any.
async fn leases(applier: &Applier<'_>) -> Result<Vec<Lease>, Error> {
    let Some(kind) = applier.reader.kind("coordination.k8s.io", "Lease").await? else { return Ok(Vec::new()) };
    applier.reader.list(&kind, Selection::default()).map_ok(|lease| Lease::of(&lease)).try_collect().await
}

/// What a step has to show, as things stand just before it begins. A step that replaces another inherits what that one
/// was waiting for, since it may have been lost meanwhile. Nothing here keeps a way back from beginning.
pub async fn note_trial(
    applier: &Applier<'_>,
    prepared: &Prepared,
    wanted: &[Operand],
    record: &Record,
) -> Result<Trial, Problem> {
    let mut trial = Trial { leaders: note_leaders(applier, prepared, record).await?, ..prepared.draft.trial.clone() };
    let (Some(running), Some(_)) = (record.running(), &record.installed) else { return Ok(trial) };
    let cluster = applier.reader;
    let scope = &running.watch_namespace;
    trial.operands = operands::note_listed(cluster, prepared, wanted, record, scope).await?;
    if applier.spec.has_default_operands() && !matches!(prepared.draft.to, Move::Reconfigure) {
        trial.default_operands = operands::note_default(cluster, prepared, record, scope).await;
    }
    Ok(trial)
}

async fn note_leaders(applier: &Applier<'_>, prepared: &Prepared, record: &Record) -> Result<Vec<Leader>, Error> {
    let before = deployments(record.inventory.wanted().map(|it| &it.key));
    let after = deployments(&prepared.desired.keys());
    let has_kept_data = prepared.draft.trial.kept_version.is_some();
    if record.installed.is_none() && !has_kept_data {
        return Ok(Vec::new());
    }
    let leases = leases(applier).await?;
    let now = Timestamp::now();
    let mut found = leaders::held(&pods(applier, &record.namespace, &before).await?, &leases);
    // The leader may have been replaced a moment ago, or have gone with an earlier install.
    let at_home = leases.iter().filter(|it| it.namespace == record.namespace && (has_kept_data || it.is_recent(now)));
    found.extend(leaders::left_behind(if has_kept_data { &after } else { &before }, at_home));
    found.extend(record.trial.leaders.iter().cloned());
    Ok(leaders::successors(found, &Change { before: &before, after: &after }))
}

/// Why the running operator must not be upgraded now, if it has an OperatorCondition and says so there.
pub async fn read_veto(cluster: &Cluster, record: &Record) -> Result<Option<String>, Error> {
    let Some(item) = record.inventory.wanted().find(|item| item.key.kind == OPERATOR_CONDITION) else {
        return Ok(None);
    };
    Ok(cluster.get(&item.key).await?.as_ref().and_then(veto::of))
}

/// Reads only what the record waits for. Leases or operands that cannot be read count as not there yet, so that the
/// step's deadline still applies.
pub async fn observe(
    applier: &Applier<'_>,
    wanted: &[Operand],
    record: &Record,
    health: &Health,
) -> Result<Observed, Error> {
    let mut observed = Observed::default();
    let trial = &record.trial;
    let now = Timestamp::now();
    observed.veto = read_veto(applier.reader, record).await?;
    let is_rolled_out = record.pending.is_some() && *health == Health::Healthy;
    let is_leading_on = record.pending.is_none() && trial.led.as_ref().is_some_and(|led| now < led.expires());
    if !trial.leaders.is_empty() && (is_rolled_out || is_leading_on) {
        let names = trial.leaders.iter().flat_map(|leader| leader.deployments.clone()).collect();
        observed.leadership = match futures::try_join!(pods(applier, &record.namespace, &names), leases(applier)) {
            Ok((pods, leases)) => {
                observed.listed += leases.len() as u64;
                leaders::judge(&trial.leaders, &pods, &leases, now)
            }
            Err(error) => Leadership::Awaited(error.to_string()),
        };
    }
    if is_rolled_out && !matches!(observed.leadership, Leadership::Awaited(_)) {
        let unready = operands::unready(applier.reader, wanted, record, &mut observed.listed).await;
        observed.unready = unready.unwrap_or_else(|problem| Some(problem.cause));
    }
    Ok(observed)
}

/// If an old pod holds a Lease while a new one runs unready: that the new one may be waiting for it, and the way out.
pub async fn lease_in_the_way(applier: &Applier<'_>, record: &Record) -> Result<Option<Problem>, Error> {
    for Leader { namespace, lease, deployments } in &record.trial.leaders {
        let pods = pods(applier, &record.namespace, deployments).await?;
        if !pods.iter().any(|pod| pod.is_waiting) {
            continue;
        }
        let lease: Option<Value> =
            applier.reader.get(&ObjectKey::new("coordination.k8s.io", "Lease", namespace, lease)).await?;
        if let Some(problem) = lease.and_then(|lease| leaders::deadlock(&Lease::of(&lease), &pods, applier.spec)) {
            return Ok(Some(problem));
        }
    }
    Ok(None)
}
