//! What the controller will do from here on, if every step gets healthy and nothing else changes.

use super::{Action, Facts, Gate, Health, Move, Planner, Route, Situation, Standing, gate, route};
use crate::decide::api::ClusterExtensionSpec;
use crate::decide::check::{Problem, ProblemKind};
use crate::decide::record::{Record, StepOutcome};
use crate::decide::resolve::Hop;

/// The steps as far as they are known without reading a bundle.
#[derive(Debug)]
pub struct Preview {
    /// The install or upgrade that is pending, and goes on.
    pub under_way: Option<Hop>,
    /// The record as it will be when the first of the steps begins.
    pub start: Record,
    pub steps: Vec<Previewed>,
    /// Why the spec is not reached after them.
    pub obstacle: Option<Problem>,
    /// The catalog that the resolver chose.
    pub catalog: Option<String>,
}

#[derive(Debug)]
pub struct Previewed {
    pub to: Move,
    /// What it waits for, beside the steps before it.
    pub gate: Option<Gate>,
    /// It waits for an edit: it lies beyond `approvedVersion`, or a dependent holds it.
    pub needs_edit: bool,
    /// The planner itself refuses it.
    pub refusal: Option<Problem>,
}

/// `facts.health` is of the running release as it is now. `spec.paused` is ignored.
pub fn preview(situation: Situation, facts: &Facts) -> Preview {
    let spec = &ClusterExtensionSpec { paused: None, ..situation.spec.clone() };
    let mut record = situation.record.clone();
    let mut facts = facts.clone();
    let (mut steps, mut start, mut under_way): (Vec<Previewed>, Option<Record>, Option<Hop>) = Default::default();
    // Each turn ends a pending step, amends a note, or begins a way back or a change of config, so there are few.
    loop {
        let planner = Planner::new(Situation { spec, record: &record, ..situation });
        let outcome = match planner.next(&facts) {
            Action::Amend(amended) => {
                record = *amended;
                continue;
            }
            Action::Begin(draft) if draft.hop().is_none_or(|hop| Some(hop) != planner.route.next()) => {
                if matches!(draft.to, Move::Reconfigure) {
                    under_way = under_way.or(planner.route.under_way);
                }
                start.get_or_insert_with(|| record.clone());
                steps.push(Previewed::new(draft.to.clone()));
                facts.health = Health::Healthy;
                record = draft.finish(record, []);
                continue;
            }
            Action::Commit(outcome) => outcome,
            Action::Stay(_) if record.pending.is_some() && !planner.route.turn.rules_out_pending() => {
                StepOutcome::Healthy
            }
            action => {
                steps.extend(remaining(&planner, &action, &facts));
                let Route { obstacle, catalog, .. } = planner.route;
                return Preview { under_way, start: start.unwrap_or(record), steps, obstacle, catalog };
            }
        };
        under_way = under_way.or_else(|| route::hop_under_way(&planner.situation));
        facts.health = Health::Healthy;
        record = record.commit(outcome, facts.now).fully_pruned();
    }
}

/// The route's hops are what resolving again after each would give, so they need no further turns.
fn remaining(planner: &Planner, action: &Action, facts: &Facts) -> Vec<Previewed> {
    let Route { hops, hold, unapproved, .. } = &planner.route;
    let mut steps: Vec<Previewed> = hops.iter().cloned().map(Move::Hop).map(Previewed::new).collect();
    // A config that was rolled back does not stop a hop, which tries it again.
    if let Action::Stay(Standing::RolledBack(why)) = action
        && (steps.is_empty() || planner.is_next_rolled_back(facts))
    {
        steps.extend(steps.is_empty().then(|| Previewed::new(Move::Reconfigure)));
        steps.iter_mut().take(1).for_each(|first| first.refusal = Some(Problem::new(ProblemKind::Blocked, why)));
    } else if let (Some(first), Action::Stay(_)) = (steps.first_mut(), action) {
        first.gate = planner.gate(facts);
    }
    let held = hold.iter().flat_map(|hold| hold.hops.iter().map(|hop| (hop, Some(gate::held(&hold.why)))));
    let gated = held.chain(unapproved.iter().map(|hop| (hop, gate::approval(&planner.route))));
    steps.extend(gated.map(|(hop, gate)| Previewed {
        gate,
        needs_edit: true,
        ..Previewed::new(Move::Hop(hop.clone()))
    }));
    steps
}

impl Previewed {
    fn new(to: Move) -> Self {
        Self { to, gate: None, needs_edit: false, refusal: None }
    }

    pub fn hop(&self) -> Option<&Hop> {
        self.to.hop()
    }
}
