//! Where a search stands: what it has decided, and what it has yet to meet. Each decision works on a copy.

use super::candidates::CandidateId;
use super::reasons::ReasonId;
use crate::decide::check::requirements::Requirement;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Decision {
    Bundle(CandidateId),
    /// One alternative of a compound constraint. Each attempt has a number of its own.
    Branch(usize),
    /// The order in which bundles were picked. A failure that depends on it is not remembered.
    Order,
}

/// A requirement that must hold or, if not `wanted`, must not.
#[derive(Clone, Copy)]
pub(super) struct Goal<'a> {
    pub requirement: &'a Requirement,
    pub wanted: bool,
    pub owner: CandidateId,
    /// The decision that brought it.
    pub cause: Decision,
}

#[derive(Clone, Copy)]
pub(super) enum Task<'a> {
    Meet(Goal<'a>),
    /// All that the last open bundle requires is met.
    Close,
}

#[derive(Clone, Copy)]
pub(super) struct Chosen<'a> {
    pub id: CandidateId,
    pub goal: Option<Goal<'a>>,
    pub passed_over: Option<ReasonId>,
}

#[derive(Clone, Default)]
pub(super) struct State<'a> {
    /// A stack: the next one is last.
    pub tasks: Vec<Task<'a>>,
    /// Bundles whose requirements are being met. Each waits for the one after it.
    pub open: Vec<Chosen<'a>>,
    /// Existing extensions, then the picks in an order in which they can be installed.
    pub done: Vec<Chosen<'a>>,
    /// Packages and APIs that must stay absent.
    pub bans: Vec<Goal<'a>>,
    pub depth: usize,
}

impl<'a> State<'a> {
    pub fn chosen(&self) -> impl Iterator<Item = &Chosen<'a>> {
        self.done.iter().chain(&self.open)
    }

    pub fn has(&self, decision: &Decision) -> bool {
        self.chosen().any(|chosen| Decision::Bundle(chosen.id) == *decision)
    }
}
