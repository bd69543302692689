//! Would this change to a CRD hurt this cluster's data?
//!
//! [`compare`] sorts the differences into those that are impossible, those that are harmless, and suspects. Suspects
//! come in [`Probe`]s, which the caller feeds with the live objects; [`Changes::verdict`] then refuses only what hurts
//! one of them. [`Staleness`] names the objects that come to no harm if they are written once more first.
//! What the API server keeps, prunes and defaults is said once, in `model.rs`.
//! Recursion follows the nesting of documents, which their parsers bound.

mod changes;
mod coerce;
mod definition;
mod diff;
mod embedded;
mod finding;
mod formats;
mod model;
mod passage;
mod path;
mod probe;
mod rewrite;
mod rules;
mod schema;
mod stale;
mod taken;
#[cfg(test)]
mod tests;
mod validate;

pub use changes::{Changes, Verdict, compare};
pub use definition::{Crd, needs_migration};
pub use finding::{Finding, Severity, explain, waivers_for_all};
pub use path::{Path, Waivers};
pub use probe::Probe;
pub(crate) use probe::name_of;
pub use rewrite::{hidden_by, lost_values};
pub use stale::Staleness;
pub use taken::{first_dropped, first_taken};
