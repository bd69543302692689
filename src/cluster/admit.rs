//! The checks that a step must pass before anything is written, in order. The command line makes the same ones.

use super::observe::{self, Provider};
use super::{Applier, hooks, pursue};
use crate::decide::base::object::ObjectKey;
use crate::decide::base::version::Version;
use crate::decide::change::{ChangeSet, Goal, Step};
use crate::decide::check::Problem;
use crate::decide::fleet::neighbours::Neighbours;
use crate::decide::fleet::sharing::Holders;
use crate::decide::plan::{self, Move, Prepared};
use crate::decide::record::Record;

/// What is known of the rest of the cluster without asking it.
pub struct RestOfCluster<'a> {
    /// What other extensions have installed.
    pub packages: Vec<(String, Version)>,
    pub holders: &'a Holders,
    /// `None` if what they need of this extension is not to be checked.
    pub neighbours: Option<&'a Neighbours>,
    pub provider: Provider<'a>,
    /// See [`Step::coming_namespaces`].
    pub coming_namespaces: &'a [String],
    /// The Secret of the extension's own record, for messages.
    pub secret: ObjectKey,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    /// For a step that is about to begin.
    Begin,
    /// The same, and what it prunes is listed too.
    Preview,
    /// See [`Step::is_later`].
    Later,
}

/// Returns what the step would change.
pub async fn admit(
    applier: &Applier<'_>,
    Prepared { draft, desired, .. }: &Prepared,
    record: &Record,
    rest: &RestOfCluster<'_>,
    depth: Depth,
) -> Result<ChangeSet, Problem> {
    let release = &draft.step.release;
    if draft.hop().is_some() && !release.requirements.is_empty() {
        observe::check_requirements(applier, &release.requirements, rest.packages.clone(), rest.provider).await?;
    }
    let step = Step {
        desired,
        release,
        spec: applier.spec,
        record,
        holders: rest.holders,
        is_return: matches!(draft.to, Move::Back(_)),
        is_later: depth == Depth::Later,
        coming_namespaces: rest.coming_namespaces,
        leaves_helm: None,
        secret: &rest.secret,
    };
    let set = pursue::look(applier, &Goal::Step(step), &record.inventory, depth == Depth::Preview).await?;
    if let Some(neighbours) = rest.neighbours {
        plan::check_neighbours(draft, (applier.spec, record), neighbours)?;
    }
    if draft.runs_hooks() {
        hooks::check(applier).await?;
    }
    Ok(set)
}
