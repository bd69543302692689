//! The change set: every write to an extension's objects, and every deletion, is decided here.
//!
//! [`decide`] takes a [`Goal`] and [`Facts`], and returns an ordered list of [`Change`]s, a refusal, or the questions
//! that it needs answered first. It keeps nothing between calls, so after a kill at any write the same call finishes
//! the job. Two invariants live here and nowhere else:
//!
//! - ratline destroys only what it can make again. No deletion cascades (`delete`, `disown`), what outsiders use is
//!   released (`outsiders`), a value that someone has filled into a Secret stays (`secrets`), and so do custom objects
//!   (`data`).
//! - Ready means usable. Storage moves only once conversion can answer, and no CRD is left to convert through a
//!   Service that is gone (`conversion`).

mod admit;
pub mod adoption;
mod apply;
mod body;
mod callers;
mod certificates;
mod chart;
mod claim;
mod conversion;
mod crd_names;
mod data;
mod delete;
mod disown;
mod dry_run;
mod facts;
mod fate;
mod fields;
mod goal;
mod hook;
mod jobs;
mod kept;
mod kept_mark;
pub mod need;
mod old_webhooks;
pub mod olm;
mod outsiders;
pub mod platform_terms;
mod pods;
mod remove;
mod secrets;
mod seen;
mod set;
mod share;
mod storage;
mod stuck_pods;
mod switch;
#[cfg(test)]
mod tests;

pub use admit::unsafe_crds;
pub use certificates::inject_certificate;
pub use chart::{HELM_OWNER, SAVED_OWNER};
pub use facts::{
    Answer, Ask, Attempt, CrdCheck, Declaration, Declarations, Facts, Failure, FailureKind, Halt, Listed, Listing,
    Presence, Question, Tried,
};
pub use goal::{Apply, Certificate, Context, Goal, History, Migration, Removal, Step, Uninstalled};
pub use kept_mark::KeptMark;
pub use seen::{Scale, Seen, SeenCrd};
pub use set::{Action, Admitted, After, Change, ChangeSet, Effect, Mended, Op, Rights, Stage, Write};

/// The changes that reach `goal` from the cluster that `facts` describe.
///
/// Unless [`Context::is_preview`] is set, the list may end at the first change that has to be waited for. The caller
/// then carries it out, forgets what that has outdated, and asks again.
pub fn decide(goal: &Goal, context: &Context, facts: &Facts) -> Result<ChangeSet, Halt> {
    match goal {
        Goal::Step(step) => admit::changes(step, context, facts),
        Goal::Namespaces { namespace, watch } => {
            admit::check_namespaces(namespace, watch, &[], facts).map(|()| ChangeSet::default())
        }
        Goal::Apply(apply) => apply::changes(apply, None, context, facts),
        Goal::Certificates { desired, certificates, just_applied } => {
            certificates::changes(desired, certificates, just_applied, context, facts)
        }
        Goal::Switch { stops_dropped } => switch::changes(*stops_dropped, context, facts),
        Goal::Remove(keys, removal) => remove::changes(keys, *removal, context, facts),
        Goal::LeaveOlm { namespace, origin } => olm::changes(namespace, origin, context, facts),
        Goal::LeaveHelm(chart, objects) => chart::changes(chart, objects, context, facts),
        Goal::Hook { run, namespace } => hook::changes(run, namespace, context, facts),
        Goal::Migrate(migration) => storage::changes(migration, facts),
    }
}
