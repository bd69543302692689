//! Observe, decide, execute: in rounds, until a goal is reached or has to wait.

use std::collections::BTreeSet;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

use super::write::{self, Executed, Made, Migrated};
use super::{Applier, observe};
use crate::decide::base::object::ObjectKey;
use crate::decide::change::{Change, ChangeSet, Context, Effect, Facts, FailureKind, Goal, History};
use crate::decide::check::Problem;
use crate::decide::record::Inventory;

/// The pauses between rounds that get no further. After the last, the wait is left to the caller.
const PAUSES_MS: [u64; 7] = [0, 10, 30, 90, 270, 600, 1000];
/// Bounds a fight with someone who undoes each write.
const MAX_ROUNDS: usize = 64;

/// What a goal is pursued with. The inventory is stamped, and the history kept, as the changes are made.
pub struct Pursuit<'a> {
    pub inventory: &'a mut Inventory,
    pub history: &'a mut History,
    /// See [`Context::is_overdue`].
    pub is_overdue: bool,
    /// The record says that the step cannot be undone, so it may move a storage version.
    pub is_one_way: bool,
}

#[derive(Default)]
pub struct Outcome {
    /// The changes that have been written, from all rounds.
    pub written: Vec<Change>,
    /// The changes that had their turn in the last round, and ended well.
    pub settled: Vec<Change>,
    /// The objects that are gone, or are no longer the extension's.
    pub left: BTreeSet<ObjectKey>,
    pub migrated: Vec<(ObjectKey, Migrated)>,
    /// What the rest waits for.
    pub waiting: Option<String>,
    pub problem: Option<Problem>,
    /// Of the last write that failed.
    pub failure: Option<FailureKind>,
    /// The API server will not take one of the manifests.
    pub is_rejected: bool,
    /// Nothing more is written until [`Pursuit::is_one_way`] is set.
    pub needs_one_way: bool,
    /// As in [`ChangeSet`].
    pub awaited: Vec<ObjectKey>,
    pub unusable: Option<Problem>,
}

impl Outcome {
    /// What it waits for, if anything.
    pub fn result(&self) -> Result<Option<String>, Problem> {
        self.problem.clone().map_or(Ok(self.waiting.clone()), Err)
    }

    /// The objects whose change had this effect in the last round.
    pub fn with_effect(&self, is_wanted: fn(&Effect) -> bool) -> Vec<ObjectKey> {
        self.settled.iter().filter(|change| is_wanted(&change.effect)).map(|change| change.key.clone()).collect()
    }
}

fn context<'a>(applier: &Applier<'a>, inventory: &'a Inventory, history: &'a History) -> Context<'a> {
    let has_account = applier.account.is_some();
    Context {
        owner: applier.owner,
        inventory,
        history,
        has_account,
        now: Timestamp::now(),
        is_overdue: false,
        is_preview: false,
    }
}

/// The changes for a goal, with nothing written. Only a preview is sure to have them all.
pub async fn look(
    applier: &Applier<'_>,
    goal: &Goal<'_>,
    inventory: &Inventory,
    is_preview: bool,
) -> Result<ChangeSet, Problem> {
    let history = History::default();
    let context = Context { is_preview, ..context(applier, inventory, &history) };
    observe::decide(applier, goal, &context, &mut Facts::default()).await
}

/// [`pursue`] for a goal that stamps nothing.
pub async fn reach(applier: &Applier<'_>, goal: &Goal<'_>, inventory: &Inventory, is_overdue: bool) -> Outcome {
    let pursuit =
        Pursuit { inventory: &mut inventory.clone(), history: &mut History::default(), is_overdue, is_one_way: true };
    pursue(applier, goal, pursuit).await
}

pub async fn pursue(applier: &Applier<'_>, goal: &Goal<'_>, mut pursuit: Pursuit<'_>) -> Outcome {
    let mut facts = Facts::default();
    let mut outcome = Outcome::default();
    let mut pauses = PAUSES_MS.iter();
    for _ in 0..MAX_ROUNDS {
        let awaited_before = outcome.waiting.take();
        let is_worth_another = match round(applier, goal, &mut pursuit, &mut facts, &mut outcome).await {
            Ok(is_worth_another) => is_worth_another,
            Err(problem) => return Outcome { problem: Some(problem), ..outcome },
        };
        if outcome.waiting != awaited_before {
            pauses = PAUSES_MS.iter();
        }
        match pauses.next() {
            Some(pause) if is_worth_another => tokio::time::sleep(Duration::from_millis(*pause)).await,
            _ => break,
        }
    }
    outcome
}

/// Returns whether another round could get further at once.
async fn round(
    applier: &Applier<'_>,
    goal: &Goal<'_>,
    pursuit: &mut Pursuit<'_>,
    facts: &mut Facts,
    outcome: &mut Outcome,
) -> Result<bool, Problem> {
    let context = Context { is_overdue: pursuit.is_overdue, ..context(applier, pursuit.inventory, pursuit.history) };
    let ChangeSet { stages, is_one_way, awaited, unusable, .. } =
        observe::decide(applier, goal, &context, facts).await?;
    outcome.settled.clear();
    outcome.problem = None;
    outcome.is_rejected = false;
    outcome.awaited = awaited;
    outcome.unusable = unusable;
    if is_one_way && !pursuit.is_one_way {
        outcome.needs_one_way = true;
        return Ok(false);
    }
    let Executed { made, unestablished } = write::execute(applier, stages).await?;
    let mut has_news = false;
    for made in made {
        made.written.iter().for_each(|key| facts.forget(key));
        if let (Some((attempt, failure)), Some(key)) = (&made.failure, made.written.last()) {
            // The decision may know a way round it.
            has_news |= facts.note_failure(key, *attempt, failure.clone()) || failure.kind == FailureKind::Conflict;
            facts.forget(&made.change.key);
            outcome.failure = Some(failure.kind);
            outcome.problem.get_or_insert_with(|| Problem::fault(&failure.message));
        } else if !unestablished.contains_key(&made.change.key) {
            settle(made, matches!(goal, Goal::Apply(apply) if apply.is_stepping), pursuit, facts, outcome);
        }
    }
    // What our own writes have set going usually ends within moments. Any other wait is left to the caller.
    let may_end_soon = outcome.waiting.is_some() && !outcome.written.is_empty() && unestablished.is_empty();
    outcome.waiting = unestablished.into_values().next().or(outcome.waiting.take());
    Ok(has_news || may_end_soon)
}

/// Takes in a change whose writes have all gone through.
fn settle(made: Made, is_stepping: bool, pursuit: &mut Pursuit, facts: &mut Facts, outcome: &mut Outcome) {
    let Made { mut change, written, seen: replied, migrated, .. } = made;
    let key = &change.key;
    match &mut change.effect {
        Effect::InPlace { digest, seen, .. } => {
            if let Some(seen) = replied.or(seen.take()) {
                pursuit.inventory.stamp(key, seen.stamp, seen.uid);
            }
            if is_stepping {
                pursuit.history.stepped.insert(key.clone(), digest.clone());
            }
            pursuit.history.replaced.remove(key);
        }
        Effect::Unfinished(awaited) => {
            facts.forget(key);
            outcome.waiting.get_or_insert_with(|| awaited.clone());
        }
        Effect::Replacing(awaited, live) => {
            facts.forget(key);
            outcome.waiting.get_or_insert_with(|| awaited.clone());
            pursuit.history.replaced.insert(key.clone(), live.take());
        }
        Effect::Blocked(problem) => drop(outcome.problem.get_or_insert_with(|| problem.clone())),
        Effect::Rejected(problem) => {
            outcome.is_rejected = true;
            outcome.problem = Some(problem.clone());
        }
        Effect::Left => drop(outcome.left.insert(key.clone())),
        Effect::Done | Effect::Skipped | Effect::Deferred | Effect::Postponed | Effect::Uncorrected => {}
    }
    outcome.migrated.extend(migrated.map(|migrated| (key.clone(), migrated)));
    if !written.is_empty() {
        outcome.written.push(change.clone());
    }
    outcome.settled.push(change);
}
