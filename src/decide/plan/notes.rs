//! The notes in a record by which extensions that wait for each other get free. [`crate::decide::fleet::neighbours`] reads them.

use super::{Facts, Route, Situation};
use crate::decide::check::ProblemKind;
use crate::decide::check::requirements::Requirement;
use crate::decide::record::Record;

/// The record with its notes brought up to date, if they are not. It is asked only when no step is about to begin.
pub(super) fn updated(route: &Route, situation: &Situation, facts: &Facts) -> Option<Record> {
    let Situation { spec, record, neighbours, .. } = situation;
    let is_for_neighbours = |(requirement, is_met): &&(Requirement, bool)| {
        !is_met || neighbours.iter().any(|member| member.concerns(requirement))
    };
    let awaited = match &facts.refused.hop {
        Some(problem) if matches!(problem.kind, ProblemKind::Pulling | ProblemKind::Outdated) => record.awaited.clone(),
        Some(problem) => problem.awaited.iter().filter(is_for_neighbours).map(|(it, _)| it.clone()).collect(),
        None => Vec::new(),
    };
    let hold = if spec.is_paused() { None } else { route.hold.as_ref() };
    let held = hold.map(|hold| hold.offers.clone()).unwrap_or_default();
    let is_held = facts.refused.hop.as_ref().is_some_and(|problem| problem.kind == ProblemKind::Held);
    let asks_for = if is_held { route.next().map(|hop| hop.bundle.version.clone()) } else { None };
    let windows = if neighbours.0.is_empty() { Vec::new() } else { spec.upgrade().windows };
    let has_changed =
        awaited != record.awaited || held != record.held || asks_for != record.asks_for || windows != record.windows;
    has_changed.then(|| Record { awaited, held, asks_for, windows, ..(*record).clone() })
}
