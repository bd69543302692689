//! A depth-first search: take the next requirement, try each bundle that meets it, and go on with that bundle's own.
//!
//! A failure names the decisions that caused it. The search jumps back over all others, and remembers the combination
//! so that it is not tried again. Work and depth are bounded, since the problem is NP-complete.

use std::collections::HashMap;

use super::candidates::{CandidateId, Candidates};
use super::conflict::{Conflict, Conflicts};
use super::state::{Chosen, Decision, Goal, State, Task};
use super::universe::{Pick, Universe, Unsolvable};
use crate::decide::base::text;
use crate::decide::check::requirements::{ClusterFacts, Need, Requirement};
use crate::decide::resolve::{self, Request, Source};

/// Requirements looked at and bundles tried. Real catalogs need a few hundred.
const MAX_STEPS: usize = 200_000;
/// Bundles and alternatives in one solution. Each takes a level of recursion.
const MAX_DECISIONS: usize = 200;

/// The bundles to install for `request`, each after those that it requires.
///
/// Of the request, only the package, the range and the channels count.
pub fn solve(request: &Request, universe: &Universe) -> Result<Vec<Pick>, Unsolvable> {
    let candidates = Candidates::new(universe);
    let ids = candidates.requested(request);
    if ids.is_empty() {
        return Err(nothing_matches(request, universe));
    }
    let mut search = Search::new(universe, &candidates, request.range.is_some());
    let state = search.start();
    match search.try_each(&ids, None, &state) {
        Ok(state) => Ok(state.done.iter().filter_map(|chosen| search.pick(request, chosen)).collect()),
        Err(Stop::Conflict(conflict)) => Err(Unsolvable(search.conflicts.reasons.explain(&conflict.reasons))),
        Err(Stop::TooHard) => Err(Unsolvable(format!(
            "its requirements are not solved within {MAX_STEPS} steps and {MAX_DECISIONS} choices; \
             install some of the packages that it requires first"
        ))),
    }
}

fn nothing_matches(request: &Request, universe: &Universe) -> Unsolvable {
    let mut sources: Vec<Source> = universe.sources.clone();
    sources.retain(|source| source.package.name == request.package);
    Unsolvable(match resolve::resolve(&Request { installed: None, ..request.clone() }, &sources) {
        Err(refusal) if sources.is_empty() => {
            let known = universe.sources.iter().map(|source| source.package.name.as_str());
            refusal.to_string() + &text::suggestion(&request.package, known)
        }
        Err(refusal) => refusal.to_string(),
        Ok(_) => "its default channel has no bundle; name a channel or a version".to_owned(),
    })
}

enum Stop {
    Conflict(Conflict),
    TooHard,
}

struct Search<'a> {
    candidates: &'a Candidates<'a>,
    facts: ClusterFacts,
    knows_kubernetes: bool,
    /// The request names the versions that will do.
    has_range: bool,
    conflicts: Conflicts<'a>,
    /// For a bundle, the sets of other decisions beside which it has failed.
    learned: HashMap<CandidateId, Vec<Conflict>>,
    steps: usize,
}

impl<'a> Search<'a> {
    fn new(universe: &Universe, candidates: &'a Candidates<'a>, has_range: bool) -> Self {
        let facts = ClusterFacts {
            kubernetes: universe.kubernetes.clone().unwrap_or_default(),
            apis: universe.served.clone(),
            packages: universe.present.iter().map(|it| (it.package.clone(), it.version.clone())).collect(),
        };
        let knows_kubernetes = universe.kubernetes.is_some();
        Self {
            candidates,
            facts,
            knows_kubernetes,
            has_range,
            conflicts: Conflicts::new(candidates),
            learned: HashMap::new(),
            steps: 0,
        }
    }

    /// What existing extensions require, and have, must still hold in the end.
    fn start(&self) -> State<'a> {
        let done = self.candidates.present.iter().map(|&id| Chosen { id, goal: None, passed_over: None }).collect();
        let mut state = State { done, ..State::default() };
        for &owner in &self.candidates.present {
            for requirement in self.candidates.get(owner).requirements.iter().flatten() {
                if self.holds(requirement, &state) {
                    state.tasks.push(Task::Meet(Goal {
                        requirement,
                        wanted: true,
                        owner,
                        cause: Decision::Bundle(owner),
                    }));
                }
            }
        }
        state
    }

    /// Whether the cluster and the finished picks meet a requirement as they are.
    fn holds(&self, requirement: &Requirement, state: &State) -> bool {
        match requirement.need() {
            Need::All(parts) => parts.iter().all(|part| self.holds(part, state)),
            Need::Any(parts) => parts.iter().any(|part| self.holds(part, state)),
            Need::Not(parts) => !parts.iter().any(|part| self.holds(part, state)),
            Need::Kubernetes(_) if !self.knows_kubernetes => true,
            need => {
                requirement.holds(&self.facts) || state.done.iter().any(|it| self.candidates.get(it.id).meets(need))
            }
        }
    }

    fn step(&mut self, state: &State) -> Result<(), Stop> {
        self.steps += 1;
        if self.steps > MAX_STEPS || state.depth > MAX_DECISIONS { Err(Stop::TooHard) } else { Ok(()) }
    }

    /// Works off the tasks, up to the first that needs a decision. That one goes on with the rest.
    fn run(&mut self, mut state: State<'a>) -> Result<State<'a>, Stop> {
        while let Some(task) = state.tasks.pop() {
            self.step(&state)?;
            let Task::Meet(goal) = task else {
                state.done.extend(state.open.pop());
                continue;
            };
            let each = |parts: &'a [Requirement], wanted: bool| {
                parts.iter().map(move |requirement| Goal { requirement, wanted, ..goal })
            };
            match (goal.requirement.need(), goal.wanted) {
                (Need::All(parts), true) => state.tasks.extend(each(parts, true).rev().map(Task::Meet)),
                (Need::Any(parts), false) | (Need::Not(parts), true) => {
                    state.tasks.extend(each(parts, false).rev().map(Task::Meet));
                }
                (Need::Any(parts), true) | (Need::Not(parts), false) => {
                    return self.branch(goal, each(parts, true).collect(), &state);
                }
                (Need::All(parts), false) => return self.branch(goal, each(parts, false).collect(), &state),
                (_, true) if self.holds(goal.requirement, &state) => {}
                (_, true) => return self.provide(goal, &state),
                (_, false) => self.ban(goal, &mut state)?,
            }
        }
        Ok(state)
    }

    /// Tries the alternatives of a compound constraint, first those that need nothing new.
    fn branch(&mut self, goal: Goal<'a>, mut parts: Vec<Goal<'a>>, state: &State<'a>) -> Result<State<'a>, Stop> {
        parts.sort_by_cached_key(|part| self.holds(part.requirement, state) != part.wanted);
        let mut all = Conflict::default();
        for part in parts {
            self.step(state)?;
            let cause = Decision::Branch(self.steps);
            let mut next = State { depth: state.depth + 1, ..state.clone() };
            next.tasks.push(Task::Meet(Goal { cause, ..part }));
            match self.run(next) {
                Err(Stop::Conflict(mut conflict)) if conflict.culprits.contains(&cause) => {
                    conflict.culprits.remove(&cause);
                    all.absorb(conflict);
                }
                outcome => return outcome,
            }
        }
        Err(self.unmet(goal, all))
    }

    fn provide(&mut self, goal: Goal<'a>, state: &State<'a>) -> Result<State<'a>, Stop> {
        let ids = self.candidates.meeting(goal.requirement.need());
        if ids.is_empty() {
            let kubernetes = self.knows_kubernetes.then_some(self.facts.kubernetes.as_str());
            let conflict = self.conflicts.nothing_meets(goal.requirement.need(), kubernetes);
            return Err(self.unmet(goal, conflict));
        }
        self.try_each(&ids, Some(goal), state)
    }

    /// Tries the candidates for a goal or, with none, for the request itself.
    fn try_each(&mut self, ids: &[CandidateId], goal: Option<Goal<'a>>, state: &State<'a>) -> Result<State<'a>, Stop> {
        let mut all = Conflict::default();
        for &id in ids {
            // The best version needs something that no catalog has. An older one most likely needs it too, and only
            // fails to say so, so it is not offered unless the request names it.
            if goal.is_none() && !self.has_range && !all.reasons.is_empty() && !all.is_clash {
                break;
            }
            self.step(state)?;
            if let Some(conflict) =
                self.conflicts.obstacle(id, goal.is_none(), state).or_else(|| self.recall(id, state))
            {
                all.absorb(conflict);
                continue;
            }
            let cause = Decision::Bundle(id);
            let mut next = State { depth: state.depth + 1, ..state.clone() };
            next.open.push(Chosen { id, goal, passed_over: all.reasons.first().copied() });
            next.tasks.push(Task::Close);
            let own = self.candidates.get(id).requirements.iter().flatten().rev();
            next.tasks.extend(own.map(|requirement| Task::Meet(Goal { requirement, wanted: true, owner: id, cause })));
            match self.run(next) {
                Err(Stop::Conflict(mut conflict)) if conflict.culprits.contains(&cause) => {
                    conflict.culprits.remove(&cause);
                    if conflict.culprits.iter().all(|culprit| matches!(culprit, Decision::Bundle(_))) {
                        self.learned.entry(id).or_default().push(conflict.clone());
                    }
                    all.absorb(conflict);
                }
                outcome => return outcome,
            }
        }
        match goal {
            Some(goal) => Err(self.unmet(goal, all)),
            None => Err(Stop::Conflict(all)),
        }
    }

    /// A failure of this bundle beside decisions that all stand again now.
    fn recall(&mut self, id: CandidateId, state: &State<'a>) -> Option<Conflict> {
        let learned = self.learned.get(&id)?;
        // Looking through them is work too.
        self.steps += learned.len() / 16;
        learned.iter().find(|conflict| conflict.culprits.iter().all(|culprit| state.has(culprit))).cloned()
    }

    /// Keeps a package or an API out from here on, unless it is there already.
    fn ban(&mut self, goal: Goal<'a>, state: &mut State<'a>) -> Result<(), Stop> {
        let there = state.chosen().find(|it| self.candidates.get(it.id).meets(goal.requirement.need())).copied();
        let conflict = match there {
            Some(there) => self.conflicts.forbidden(&there),
            None if goal.requirement.holds(&self.facts) => self.conflicts.remark("the cluster has it".to_owned()),
            None => {
                state.bans.push(goal);
                return Ok(());
            }
        };
        Err(self.unmet(goal, conflict))
    }

    fn unmet(&mut self, goal: Goal<'a>, conflict: Conflict) -> Stop {
        Stop::Conflict(self.conflicts.unmet(goal, conflict))
    }

    /// `None` for an extension that exists.
    fn pick(&self, request: &Request, chosen: &Chosen) -> Option<Pick> {
        let candidate = self.candidates.get(chosen.id);
        if candidate.extension.is_some() {
            return None;
        }
        let (source, bundle) = candidate.listed?;
        let is_free = chosen.goal.is_some() || request.channels.is_empty();
        let channel = candidate.channels.iter().find(|name| is_free || request.channels.iter().any(|it| it == *name));
        Some(Pick {
            package: candidate.package.to_owned(),
            catalog: source.catalog.clone(),
            channel: channel.map(|name| (*name).to_owned()),
            bundle: bundle.clone(),
            because: chosen
                .goal
                .map(|goal| format!("{} requires {}", self.candidates.get(goal.owner), goal.requirement)),
            range: chosen.goal.and_then(|goal| match goal.requirement.need() {
                Need::Package { range, .. } => Some(range.clone()),
                _ => None,
            }),
            passed_over: chosen.passed_over.map(|reason| self.conflicts.reasons.explain(&[reason])),
        })
    }
}
