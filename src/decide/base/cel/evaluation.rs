//! What one evaluation has spent, and what it has met that ratline cannot evaluate.

use std::cell::RefCell;

use cel::common::types::{CelBytes, CelList, CelOptional, CelString, DYN_TYPE, Kind};
use cel::common::value::{CowVal, Val};
use cel::{DeclarationError, Env, ExecutionError};

use super::error::Error;

/// What one evaluation may spend. A value costs one, and text one more for each [`BYTES_PER_UNIT`].
const BUDGET: usize = 200_000;
pub(super) const BYTES_PER_UNIT: usize = 64;

// No expression can spell these names.
/// Charges for a value and returns it.
pub(super) const SPEND: &str = "@spend";
/// Stands for a part that cannot be evaluated.
pub(super) const GAP: &str = "@gap";
/// Returns its argument, unless that may be a list which Kubernetes compares and joins as a set.
pub(super) const ORDERED: &str = "@ordered";

pub(super) type Evaluated<'b, 'v> = Result<CowVal<'b, 'v>, ExecutionError>;

#[derive(Default)]
struct State {
    spent: usize,
    has_unordered_lists: bool,
    gap: Option<String>,
    /// The gap was met where no error could be returned, so that even a true or false means nothing.
    is_void: bool,
}

thread_local! {
    // The crate's overloads are plain functions, so their state cannot be captured.
    static STATE: RefCell<State> = RefCell::default();
}

/// What `evaluate` gives, and the first gap that it met.
pub(super) fn run<T>(has_unordered_lists: bool, evaluate: impl FnOnce() -> T) -> Result<(T, Option<String>), Error> {
    STATE.set(State { has_unordered_lists, ..State::default() });
    let outcome = evaluate();
    match STATE.take() {
        State { spent, .. } if spent > BUDGET => Err(Error::TooCostly),
        State { is_void: true, gap: Some(what), .. } => Err(Error::Unsupported(what)),
        State { gap, .. } => Ok((outcome, gap)),
    }
}

/// The error for something that Kubernetes may well evaluate.
pub(super) fn gap(what: &str) -> ExecutionError {
    STATE.with_borrow_mut(|state| {
        ExecutionError::InternalError(state.gap.get_or_insert_with(|| what.to_owned()).clone())
    })
}

/// Notes a gap that spoils the whole evaluation.
pub(super) fn void(what: &str) {
    gap(what);
    STATE.with_borrow_mut(|state| state.is_void = true);
}

/// The error for a value on which Kubernetes fails too.
pub(super) fn unsuitable() -> ExecutionError {
    ExecutionError::function_error("", "the value does not suit it")
}

pub(super) fn charge(units: usize) -> Result<(), ExecutionError> {
    STATE.with_borrow_mut(|state| {
        state.spent = state.spent.saturating_add(units);
        if state.spent > BUDGET { Err(ExecutionError::InternalError(String::new())) } else { Ok(()) }
    })
}

pub(super) fn cost(value: &dyn Val) -> usize {
    let text = value.downcast_ref::<CelString>().map(|text| text.inner().len());
    let bytes = text.or_else(|| value.downcast_ref::<CelBytes>().map(|bytes| bytes.inner().len()));
    let mut total = 1 + bytes.unwrap_or_default() / BYTES_PER_UNIT;
    total += value.downcast_ref::<CelOptional>().and_then(CelOptional::inner).map_or(0, cost);
    if let Some(iterable) = value.as_iterable() {
        let map = if value.get_type().kind() == Kind::Map { value.as_indexer() } else { None };
        let mut items = iterable.iter();
        while let Some(item) = items.next() {
            total += cost(item) + map.and_then(|map| map.get(item).ok()).map_or(0, |entry| cost(entry.as_ref()));
        }
    }
    total
}

pub(super) fn declare(env: &mut Env) -> Result<(), DeclarationError> {
    env.add_overload(SPEND, SPEND, vec![DYN_TYPE], |args| {
        let value = only(args)?;
        charge(cost(value.as_ref())).map(|()| value)
    })?;
    env.add_overload(GAP, GAP, vec![DYN_TYPE], |args| {
        Err(gap(only(args)?.downcast_ref::<CelString>().map_or("", CelString::inner)))
    })?;
    env.add_overload(ORDERED, ORDERED, vec![DYN_TYPE], |args| {
        let value = only(args)?;
        let has_items = value.downcast_ref::<CelList>().is_some_and(|list| !list.inner().is_empty());
        if has_items && STATE.with_borrow(|state| state.has_unordered_lists) {
            return Err(gap("`==` or `+` on a list that is a set or a map"));
        }
        Ok(value)
    })
}

fn only<'b, 'v>(mut args: Vec<CowVal<'b, 'v>>) -> Evaluated<'b, 'v> {
    args.pop().ok_or(ExecutionError::MissingArgumentOrTarget)
}
