//! A depth-first search: take the next requirement, try each bundle that meets it, and go on with that bundle's own.
//!
//! A failure names the decisions that caused it. The search jumps back over all others, and remembers the combination
//! so that it is not tried again. Work and depth are bounded, since the problem is NP-complete.

use std::collections::{BTreeSet, HashMap};

use super::candidates::{CandidateBundle, CandidateId, Candidates};
use super::reasons::{ReasonId, Reasons};
use super::universe::{Pick, Universe, Unsolvable};
use crate::preflight::requirements::{ClusterFacts, Need, Requirement};
use crate::resolve::{self, Request, Source};
use crate::text;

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
        Err(Stop::Conflict(conflict)) => Err(Unsolvable(search.reasons.explain(&conflict.reasons))),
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

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Decision {
    Bundle(CandidateId),
    /// One alternative of a compound constraint. Each attempt has a number of its own.
    Branch(usize),
    /// The order in which bundles were picked. A failure that depends on it is not remembered.
    Order,
}

/// A requirement that must hold or, if not `wanted`, must not.
#[derive(Clone, Copy)]
struct Goal<'a> {
    requirement: &'a Requirement,
    wanted: bool,
    owner: CandidateId,
    /// The decision that brought it.
    cause: Decision,
}

#[derive(Clone, Copy)]
enum Task<'a> {
    Meet(Goal<'a>),
    /// All that the last open bundle requires is met.
    Close,
}

#[derive(Clone, Copy)]
struct Chosen<'a> {
    id: CandidateId,
    goal: Option<Goal<'a>>,
    passed_over: Option<ReasonId>,
}

#[derive(Clone, Default)]
struct State<'a> {
    /// The next is last.
    tasks: Vec<Task<'a>>,
    /// Bundles whose requirements are being met. Each waits for the one after it.
    open: Vec<Chosen<'a>>,
    /// Existing extensions, then the picks in an order in which they can be installed.
    done: Vec<Chosen<'a>>,
    /// Packages and APIs that must stay absent.
    bans: Vec<Goal<'a>>,
    depth: usize,
}

#[derive(Clone, Default)]
struct Conflict {
    /// No solution has all of these.
    culprits: BTreeSet<Decision>,
    reasons: Vec<ReasonId>,
    /// Some reason is other than that the catalogs lack a package or an API altogether.
    is_clash: bool,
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
    reasons: Reasons<'a>,
    /// For a bundle, the sets of other decisions beside which it has failed.
    learned: HashMap<CandidateId, Vec<Conflict>>,
    steps: usize,
}

impl<'a> State<'a> {
    fn chosen(&self) -> impl Iterator<Item = &Chosen<'a>> {
        self.done.iter().chain(&self.open)
    }

    fn has(&self, decision: &Decision) -> bool {
        self.chosen().any(|chosen| Decision::Bundle(chosen.id) == *decision)
    }
}

impl Conflict {
    fn absorb(&mut self, other: Self) {
        self.culprits.extend(other.culprits);
        self.reasons.extend(other.reasons);
        self.is_clash |= other.is_clash;
    }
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
            reasons: Reasons::default(),
            learned: HashMap::new(),
            steps: 0,
        }
    }

    fn candidate(&self, id: CandidateId) -> &'a CandidateBundle<'a> {
        &self.candidates.all[id]
    }

    /// What existing extensions require, and have, must still hold in the end.
    fn start(&self) -> State<'a> {
        let done = self.candidates.present.iter().map(|&id| Chosen { id, goal: None, passed_over: None }).collect();
        let mut state = State { done, ..State::default() };
        for &owner in &self.candidates.present {
            for requirement in self.candidate(owner).requirements.iter().flatten() {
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
            need => requirement.holds(&self.facts) || state.done.iter().any(|it| self.candidate(it.id).meets(need)),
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
            let conflict = self.nothing_meets(goal.requirement.need());
            return Err(self.unmet(goal, conflict));
        }
        self.try_each(&ids, Some(goal), state)
    }

    /// Tries the candidates for a goal or, with none, for the request itself.
    fn try_each(&mut self, ids: &[CandidateId], goal: Option<Goal<'a>>, state: &State<'a>) -> Result<State<'a>, Stop> {
        let mut all = Conflict::default();
        for &id in ids {
            // A catalog is missing. An older version most likely needs the same, and only fails to say so.
            if goal.is_none() && !self.has_range && !all.reasons.is_empty() && !all.is_clash {
                break;
            }
            self.step(state)?;
            if let Some(conflict) = self.obstacle(id, goal.is_none(), state) {
                all.absorb(conflict);
                continue;
            }
            let cause = Decision::Bundle(id);
            let mut next = State { depth: state.depth + 1, ..state.clone() };
            next.open.push(Chosen { id, goal, passed_over: all.reasons.first().copied() });
            next.tasks.push(Task::Close);
            let own = self.candidate(id).requirements.iter().flatten().rev();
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

    /// Why a bundle cannot join those that are chosen, as far as that shows without trying it.
    fn obstacle(&mut self, id: CandidateId, is_requested: bool, state: &State<'a>) -> Option<Conflict> {
        let candidate = self.candidate(id);
        if let Err(fault) = &candidate.requirements {
            return Some(self.about(id, fault.clone(), []));
        }
        if !is_requested && candidate.needs_config() {
            return Some(self.about(id, "needs a watchNamespace; install it first, with a config".to_owned(), []));
        }
        // The requested package may have other extensions, each watching a namespace of its own.
        let same = state.chosen().find(|it| !is_requested && self.candidate(it.id).package == candidate.package);
        if let Some(same) = same {
            return Some(self.taken(id, same, state));
        }
        for other in state.chosen().map(|it| it.id) {
            let shared = candidate.kinds.intersection(&self.candidate(other).kinds).next();
            if let Some((group, kind)) = shared.filter(|_| self.candidate(other).package != candidate.package) {
                let says = format!("brings the CRD of {kind}.{group}, and so does {}", self.name(other));
                return Some(self.about(id, says, [Decision::Bundle(other)]));
            }
        }
        if let Some(ban) = state.bans.iter().find(|ban| candidate.meets(ban.requirement.need())) {
            let says = format!("is ruled out: {} forbids {}", self.name(ban.owner), ban.requirement);
            return Some(self.about(id, says, [ban.cause]));
        }
        let learned = self.learned.get(&id)?;
        self.steps += learned.len() / 16;
        learned.iter().find(|conflict| conflict.culprits.iter().all(|culprit| state.has(culprit))).cloned()
    }

    /// The package of bundle `id` is there already, as `same`, which does not meet the goal or cannot yet.
    fn taken(&mut self, id: CandidateId, same: &Chosen<'a>, state: &State<'a>) -> Conflict {
        let (culprit, version) = (Decision::Bundle(same.id), self.candidate(same.id).version);
        match (self.candidate(same.id).extension, same.goal) {
            (Some(extension), _) => self.about(
                id,
                format!("would do, but extension {extension} has {version}; change that first"),
                [culprit],
            ),
            _ if same.id == id => {
                let circle = state.open.iter().skip_while(|it| it.id != id).map(|it| Decision::Bundle(it.id));
                let says = "would do, but waits for this in turn, so neither could start".to_owned();
                self.about(id, says, circle.chain([Decision::Order]))
            }
            (None, Some(goal)) => {
                let says = format!(
                    "is not the version picked for {}: {}",
                    self.candidate(goal.owner).package,
                    goal.requirement
                );
                self.about(id, says, [culprit])
            }
            (None, None) => self.about(id, "is not the version that is being installed".to_owned(), [culprit]),
        }
    }

    fn ban(&mut self, goal: Goal<'a>, state: &mut State<'a>) -> Result<(), Stop> {
        let need = goal.requirement.need();
        let there = state.chosen().find(|it| self.candidate(it.id).meets(need)).copied();
        let conflict = match there {
            Some(Chosen { id, goal: its_goal, .. }) => {
                let says = match (self.candidate(id).extension, its_goal) {
                    (Some(extension), _) => format!("is installed, as extension {extension}"),
                    (None, Some(it)) => {
                        format!("is picked for {}: {}", self.candidate(it.owner).package, it.requirement)
                    }
                    (None, None) => "is being installed".to_owned(),
                };
                self.about(id, says, [Decision::Bundle(id)])
            }
            None if goal.requirement.holds(&self.facts) => self.remark("the cluster has it".to_owned()),
            None => {
                state.bans.push(goal);
                return Ok(());
            }
        };
        Err(self.unmet(goal, conflict))
    }

    fn nothing_meets(&mut self, need: &Need) -> Conflict {
        let says = match need {
            Need::Package { name, .. } => {
                let listed: BTreeSet<_> =
                    self.candidates.of_package(name).iter().map(|id| self.candidate(*id).version).collect();
                let mut says = match text::list(listed.iter().rev(), ", ", 5) {
                    none if none.is_empty() => {
                        format!("no catalog has package {name}{}", text::suggestion(name, self.candidates.packages()))
                    }
                    versions => format!("the catalogs have only {versions}"),
                };
                for id in self.candidates.present.iter().filter(|id| self.candidate(**id).package == name) {
                    says += &format!("; there is {}", self.name(*id));
                }
                says
            }
            Need::Kubernetes(_) => format!("the cluster runs {}", self.facts.kubernetes),
            _ if self.knows_kubernetes => "the cluster does not serve it, and no catalog has a provider".to_owned(),
            _ => "no catalog has a provider".to_owned(),
        };
        let is_clash = match need {
            Need::Package { name, .. } => !self.candidates.of_package(name).is_empty(),
            need => matches!(need, Need::Kubernetes(_)),
        };
        Conflict { is_clash, ..self.remark(says) }
    }

    fn name(&self, id: CandidateId) -> String {
        let CandidateBundle { package, version, extension, .. } = self.candidate(id);
        format!("{package} {version}{}", extension.map(|name| format!(" (extension {name})")).unwrap_or_default())
    }

    fn remark(&mut self, says: String) -> Conflict {
        Conflict { culprits: BTreeSet::new(), reasons: vec![self.reasons.add(None, says, Vec::new())], is_clash: true }
    }

    fn about(&mut self, id: CandidateId, says: String, culprits: impl IntoIterator<Item = Decision>) -> Conflict {
        let CandidateBundle { package, version, .. } = self.candidate(id);
        let reason = self.reasons.add(Some((package, version)), says, Vec::new());
        Conflict { culprits: culprits.into_iter().collect(), reasons: vec![reason], is_clash: true }
    }

    /// A goal fails, for the reasons in `conflict`.
    fn unmet(&mut self, goal: Goal<'a>, Conflict { mut culprits, reasons, is_clash }: Conflict) -> Stop {
        let CandidateBundle { package, version, .. } = self.candidate(goal.owner);
        let says = format!("{} {}", if goal.wanted { "requires" } else { "forbids" }, goal.requirement);
        culprits.insert(goal.cause);
        Stop::Conflict(Conflict {
            culprits,
            reasons: vec![self.reasons.add(Some((package, version)), says, reasons)],
            is_clash,
        })
    }

    /// `None` for an extension that exists.
    fn pick(&self, request: &Request, chosen: &Chosen) -> Option<Pick> {
        let candidate = self.candidate(chosen.id);
        let (source, bundle) = candidate.listed.filter(|_| candidate.extension.is_none())?;
        let is_free = chosen.goal.is_some() || request.channels.is_empty();
        let channel = candidate.channels.iter().find(|name| is_free || request.channels.iter().any(|it| it == *name));
        Some(Pick {
            package: candidate.package.to_owned(),
            catalog: source.catalog.clone(),
            channel: channel.map(|name| (*name).to_owned()),
            bundle: bundle.clone(),
            because: chosen.goal.map(|goal| format!("{} requires {}", self.name(goal.owner), goal.requirement)),
            range: chosen.goal.and_then(|goal| match goal.requirement.need() {
                Need::Package { range, .. } => Some(range.clone()),
                _ => None,
            }),
            passed_over: chosen.passed_over.map(|reason| self.reasons.explain(&[reason])),
        })
    }
}
