//! `ratline migrate`: moving CRDs' storage versions, and rewriting their objects there.

use serde_json::{Value, json};

use super::data;
use super::facts::{Attempt, Facts, Halt, gather};
use super::goal::Migration;
use super::set::{Action, Change, ChangeSet, Effect, Op, Write};
use crate::decide::base::object::{self, ObjectKey};
use crate::decide::base::text;
use crate::decide::check::Problem;
use crate::decide::check::crd::{Crd, Severity};

pub(super) fn changes(migration: &Migration, facts: &Facts) -> Result<ChangeSet, Halt> {
    let Migration { crds, waived, rewrites } = *migration;
    if let Some(failure) = crds.iter().find_map(|(key, _)| facts.failure(key, Attempt::Update)) {
        return Err(Problem::fault(&failure.message).into());
    }
    let mut set = ChangeSet::default();
    let moves = crds.iter().filter_map(|(key, version)| Some(move_storage(key, version.as_ref()?, migration, facts)));
    set.then(gather(moves)?.into_iter().flatten().collect());
    if rewrites {
        let rewrite = |(key, _): &(ObjectKey, _)| {
            Change::new(Action::Update, key, Effect::Done)
                .writing([Write::new(key, Op::Migrate { waived: waived.to_vec() })])
        };
        set.then(crds.iter().map(rewrite).collect());
    }
    Ok(set)
}

/// Refuses, before anything is written, if the schemas show that the new storage version would lose a value.
fn move_storage(key: &ObjectKey, version: &str, migration: &Migration, facts: &Facts) -> Result<Option<Change>, Halt> {
    let Some(live) = facts.object(key)?.filter(|crd| Crd(crd).storage() != Some(version)) else { return Ok(None) };
    if migration.rewrites {
        let refusals = &facts.storage_safety(key, version, migration.waived)?.verdict.refusals;
        let losses = text::list(refusals.iter().filter(|finding| finding.severity != Severity::Invalid), "; ", 10);
        if !losses.is_empty() {
            let advice = "Move the values, or give them up with --waive PATH";
            return Err(Problem::fault(format!("nothing was changed: {losses}. {advice}")).into());
        }
    }
    let all =
        data::objects(live, "").ok_or_else(|| Problem::fault(format!("{key} is not served yet; run this again")))?;
    let unchanged = json!({"op": "test", "path": "/metadata/generation", "value": live["metadata"]["generation"]});
    let flags = object::items(live, "/spec/versions").iter().enumerate().map(|(at, each)| {
        json!({"op": "replace", "path": format!("/spec/versions/{at}/storage"), "value": each["name"] == version})
    });
    let patch: Value = [unchanged].into_iter().chain(flags).collect();
    let write = Write::new(key, Op::MoveStorage { patch, kind: all.kind });
    Ok(Some(Change::new(Action::Update, key, Effect::Done).because(format!("it stores {version}")).writing([write])))
}
