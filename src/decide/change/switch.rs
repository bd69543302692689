//! Which of an extension's workloads run.
//!
//! The running release's are started again if a step has stopped them, and rid of `stuck_pods`. The Deployments that a
//! pending step drops are stopped, so that their replacements can lead, but not deleted until the step ends, so that a
//! way back can start them again.

use serde_json::{Value, json};

use super::facts::{Facts, Halt, gather};
use super::goal::{Context, Removal};
use super::seen::Scale;
use super::set::{Action, Change, ChangeSet, Effect, Write};
use super::{remove, stuck_pods};
use crate::decide::api::marks;
use crate::decide::base::object::{DEPLOYMENT, ObjectKey};

pub(super) fn changes(stops_dropped: bool, context: &Context, facts: &Facts) -> Result<ChangeSet, Halt> {
    let scale = |key: &ObjectKey, action: fn(Scale) -> Option<(Action, Value, Value)>| {
        let seen = facts.seen(key)?.filter(|seen| seen.extension == context.owner.extension);
        Ok(seen.and_then(|seen| {
            let (action, mark, spec) = action(seen.scale?)?;
            let patch = json!({"metadata": {"uid": seen.uid, "annotations": {marks::STOPPED: mark}}, "spec": spec});
            Some(Change::new(action, key, Effect::Done).writing([Write::patch(key, patch)]))
        }))
    };
    let mut set = ChangeSet::default();
    let wanted = context.inventory.wanted().map(|item| &item.key).filter(|key| key.kind == DEPLOYMENT);
    let starting = gather(wanted.map(|key| scale(key, start)))?.into_iter().flatten();
    set.then(starting.chain(stuck_pods::deletions(context, facts)?).collect());
    if !stops_dropped {
        return Ok(set);
    }
    let dropped = Vec::from_iter(context.inventory.stale().cloned());
    let stopping = gather(dropped.iter().filter(|key| key.kind == DEPLOYMENT).map(|key| scale(key, stop)))?;
    let stopping = Vec::from_iter(stopping.into_iter().flatten());
    // A dropped webhook would refuse the new version's requests once its server has stopped.
    if !stopping.is_empty() && !set.then(remove::unhook(&dropped, Removal::Prune, context, facts)?) {
        set.then(stopping);
    }
    Ok(set)
}

fn start(Scale { replicas, stopped_at, .. }: Scale) -> Option<(Action, Value, Value)> {
    let before = stopped_at?;
    // If the manifest declares replicas, applying it has set them already. A recreation that was called off has paused it.
    Some((
        Action::Update,
        Value::Null,
        json!({"replicas": if replicas > 0 { replicas } else { before }, "paused": null}),
    ))
}

fn stop(Scale { replicas, .. }: Scale) -> Option<(Action, Value, Value)> {
    (replicas > 0).then(|| (Action::Stop, replicas.to_string().into(), json!({"replicas": 0})))
}
