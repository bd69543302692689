//! Why a choice fails: the decisions that are to blame, and the sentences that explain it.

use std::collections::BTreeSet;

use super::candidates::{CandidateBundle, CandidateId, Candidates};
use super::reasons::{ReasonId, Reasons};
use super::state::{Chosen, Decision, Goal, State};
use crate::decide::base::text;
use crate::decide::check::requirements::Need;

#[derive(Clone, Default)]
pub(super) struct Conflict {
    /// No solution has all of these.
    pub culprits: BTreeSet<Decision>,
    pub reasons: Vec<ReasonId>,
    /// False if all that is wrong is that no catalog has some package or API at all.
    pub is_clash: bool,
}

impl Conflict {
    pub fn absorb(&mut self, other: Self) {
        self.culprits.extend(other.culprits);
        self.reasons.extend(other.reasons);
        self.is_clash |= other.is_clash;
    }
}

/// Makes the conflicts of one search, and keeps their reasons.
pub(super) struct Conflicts<'a> {
    candidates: &'a Candidates<'a>,
    pub reasons: Reasons<'a>,
}

impl<'a> Conflicts<'a> {
    pub fn new(candidates: &'a Candidates<'a>) -> Self {
        Self { candidates, reasons: Reasons::default() }
    }

    /// Why a bundle cannot join those that are chosen, as far as that shows without trying it.
    pub fn obstacle(&mut self, id: CandidateId, is_requested: bool, state: &State<'a>) -> Option<Conflict> {
        let candidate = self.candidates.get(id);
        if let Err(fault) = &candidate.requirements {
            return Some(self.about(id, fault.clone(), []));
        }
        if !is_requested && candidate.needs_config() {
            return Some(self.about(id, "needs a watchNamespace; install it first, with a config".to_owned(), []));
        }
        // The requested package may have other extensions, each watching a namespace of its own.
        let same = state.chosen().find(|it| !is_requested && self.candidates.get(it.id).package == candidate.package);
        if let Some(same) = same {
            return Some(self.taken(id, same, state));
        }
        for other in state.chosen().map(|it| it.id) {
            let shared = candidate.kinds.intersection(&self.candidates.get(other).kinds).next();
            if self.candidates.get(other).package != candidate.package
                && let Some((group, kind)) = shared
            {
                let says = format!("brings the CRD of {kind}.{group}, and so does {}", self.candidates.get(other));
                return Some(self.about(id, says, [Decision::Bundle(other)]));
            }
        }
        let ban = state.bans.iter().find(|ban| candidate.meets(ban.requirement.need()))?;
        let says = format!("is ruled out: {} forbids {}", self.candidates.get(ban.owner), ban.requirement);
        Some(self.about(id, says, [ban.cause]))
    }

    /// The package of bundle `id` is there already, as `same`, which does not meet the goal or cannot yet.
    fn taken(&mut self, id: CandidateId, same: &Chosen<'a>, state: &State<'a>) -> Conflict {
        let culprit = Decision::Bundle(same.id);
        let version = self.candidates.get(same.id).version;
        match (self.candidates.get(same.id).extension, same.goal) {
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
                    self.candidates.get(goal.owner).package,
                    goal.requirement
                );
                self.about(id, says, [culprit])
            }
            (None, None) => self.about(id, "is not the version that is being installed".to_owned(), [culprit]),
        }
    }

    /// A bundle is there although a goal forbids it.
    pub fn forbidden(&mut self, &Chosen { id, goal, .. }: &Chosen<'a>) -> Conflict {
        let says = match (self.candidates.get(id).extension, goal) {
            (Some(extension), _) => format!("is installed, as extension {extension}"),
            (None, Some(goal)) => {
                format!("is picked for {}: {}", self.candidates.get(goal.owner).package, goal.requirement)
            }
            (None, None) => "is being installed".to_owned(),
        };
        self.about(id, says, [Decision::Bundle(id)])
    }

    /// No candidate meets `need`. `kubernetes` is the version of the cluster, if there is one to ask.
    pub fn nothing_meets(&mut self, need: &Need, kubernetes: Option<&str>) -> Conflict {
        let says = match need {
            Need::Package { name, .. } => {
                let listed: BTreeSet<_> =
                    self.candidates.of_package(name).iter().map(|id| self.candidates.get(*id).version).collect();
                let mut says = match text::list(listed.iter().rev(), ", ", 5) {
                    none if none.is_empty() => {
                        format!("no catalog has package {name}{}", text::suggestion(name, self.candidates.packages()))
                    }
                    versions => format!("the catalogs have only {versions}"),
                };
                for id in self.candidates.present.iter().filter(|id| self.candidates.get(**id).package == name) {
                    says += &format!("; there is {}", self.candidates.get(*id));
                }
                says
            }
            Need::Kubernetes(_) => format!("the cluster runs {}", kubernetes.unwrap_or_default()),
            _ if kubernetes.is_some() => "the cluster does not serve it, and no catalog has a provider".to_owned(),
            _ => "no catalog has a provider".to_owned(),
        };
        let is_clash = match need {
            Need::Package { name, .. } => !self.candidates.of_package(name).is_empty(),
            need => matches!(need, Need::Kubernetes(_)),
        };
        Conflict { is_clash, ..self.remark(says) }
    }

    /// A conflict that no decision is to blame for.
    pub fn remark(&mut self, says: String) -> Conflict {
        Conflict { culprits: BTreeSet::new(), reasons: vec![self.reasons.add(None, says, Vec::new())], is_clash: true }
    }

    /// A conflict whose sentence has the bundle `id` as its subject.
    fn about(&mut self, id: CandidateId, says: String, culprits: impl IntoIterator<Item = Decision>) -> Conflict {
        let CandidateBundle { package, version, .. } = self.candidates.get(id);
        let reason = self.reasons.add(Some((package, version)), says, Vec::new());
        Conflict { culprits: culprits.into_iter().collect(), reasons: vec![reason], is_clash: true }
    }

    /// A goal fails, for the reasons in `conflict`.
    pub fn unmet(&mut self, goal: Goal<'a>, Conflict { mut culprits, reasons, is_clash }: Conflict) -> Conflict {
        let CandidateBundle { package, version, .. } = self.candidates.get(goal.owner);
        let says = format!("{} {}", if goal.wanted { "requires" } else { "forbids" }, goal.requirement);
        culprits.insert(goal.cause);
        Conflict { culprits, reasons: vec![self.reasons.add(Some((package, version)), says, reasons)], is_clash }
    }
}
