//! Ending Helm's hold on a release, and stopping its operator.
//!
//! `helm uninstall` deletes what the stored manifest lists, whoever holds it now. So the release's Secrets are first
//! copied to where Helm does not look, and deleted. From then on the copies are read.

use std::collections::BTreeMap;

use serde_json::json;

use super::facts::{Facts, Halt, Listed, Listing, gather, metadata_of};
use super::goal::{Context, Removal};
use super::set::{Action, Change, ChangeSet, Effect, Op, Write};
use super::{delete, remove};
use crate::decide::base::object::{self, DEPLOYMENT, ObjectKey};
use crate::decide::fleet::ownership::{Chart, label};

/// The label `owner` of a revision's Secret: Helm's own, and that of a copy.
pub const HELM_OWNER: &str = "helm";
pub const SAVED_OWNER: &str = "ratline-adopt";

pub(super) fn changes(
    chart: &Chart,
    objects: &[ObjectKey],
    context: &Context,
    facts: &Facts,
) -> Result<ChangeSet, Halt> {
    let mut set = ChangeSet::default();
    if set.then(save(chart, facts)?) || set.then(remove::unhook(objects, Removal::Chart(chart), context, facts)?) {
        return Ok(set);
    }
    let stop = |key: &ObjectKey| {
        let Some(live) = facts.object(key)?.filter(|live| chart.holds(&metadata_of(live))) else { return Ok(None) };
        let change = Change::unfinished(Action::Stop, key, format!("{key} still has pods"));
        if live["spec"]["replicas"] != 0 {
            return Ok(Some(change.writing([Write::patch(key, delete::stop_patch(live))])));
        }
        Ok(delete::remains(live, context, facts)?.is_none().then_some(change))
    };
    set.then(gather(objects.iter().filter(|key| key.kind == DEPLOYMENT).map(stop))?.into_iter().flatten().collect());
    Ok(set)
}

/// The Secrets of a release that have this `owner` label, by the number of their revision.
fn revisions<'f>(chart: &Chart, owner: &str, facts: &'f Facts) -> Result<BTreeMap<u64, &'f Listed>, Halt> {
    let labels = format!("owner={owner},name={}", chart.name);
    let listed = facts.list(Listing { labels, ..Listing::of("", "Secret", &chart.namespace) })?;
    Ok(listed.iter().filter_map(|secret| Some((label(&secret.metadata, "version")?.parse().ok()?, secret))).collect())
}

/// Copies each of Helm's Secrets, and only then deletes them, the last revision last.
fn save(chart: &Chart, facts: &Facts) -> Result<Vec<Change>, Halt> {
    let live = revisions(chart, HELM_OWNER, facts)?;
    let Some((last, newest)) = live.last_key_value() else { return Ok(Vec::new()) };
    let delete =
        |secret: &&Listed| Write::new(&secret.key, Op::delete(secret.metadata.uid.clone().unwrap_or_default(), true));
    // Copies above Helm's last revision are from an earlier release of the same name.
    let saved = revisions(chart, SAVED_OWNER, facts)?;
    let mut writes = Vec::from_iter(saved.iter().filter(|(number, _)| *number > last).map(|(_, copy)| delete(copy)));
    let wholes = gather(live.values().map(|secret| facts.object(&secret.key)))?;
    for (number, secret) in live.keys().zip(wholes).filter_map(|(number, secret)| Some((number, secret?))) {
        let name = format!("{SAVED_OWNER}.{}", object::text(secret, "/metadata/name"));
        let mut copy = json!({
            "apiVersion": "v1", "kind": "Secret", "type": "ratline/helm-release", "data": secret["data"],
            "metadata": {"name": name, "namespace": chart.namespace, "labels": secret["metadata"]["labels"]},
        });
        object::set(&mut copy, &["metadata", "labels", "owner"], SAVED_OWNER);
        let key = ObjectKey::of(&copy);
        writes.push(Write::new(&key, if saved.contains_key(number) { Op::Patch(copy) } else { Op::Create(copy) }));
    }
    writes.extend(live.values().map(delete));
    Ok(vec![
        Change::new(Action::Delete, &newest.key, Effect::Done)
            .because("Helm's Secrets are saved first")
            .writing(writes),
    ])
}
