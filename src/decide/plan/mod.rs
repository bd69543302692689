//! The planner: all that is decided about one extension, as functions of values.
//!
//! The controller and the commands gather the facts, ask here, and then act or print. Nothing is carried from one
//! question to the next but the record, so a kill at any point resumes in the same place.
//!
//! | Question | Answer |
//! |-|-|
//! | Can the stored record be trusted? | [`recovery::recover`] |
//! | Which catalogs count? | [`select`] |
//! | Where do they lead from the running bundle? | [`Route`] |
//! | How much of that do its dependents allow? | [`Hold`] |
//! | What is to be done next? | [`Planner::next`], which asks the [`Gate`]s |
//! | Which objects does a step write? | [`prepare`] and [`render`] |
//! | What does the status say, and which edits would help? | [`Report`] and [`status`] |
//! | What will happen from here on? | [`preview`] |

pub mod cautions;
pub mod detour;
mod draft;
mod gate;
mod hold;
pub mod hooks;
pub mod locks;
mod meeting;
mod notes;
pub mod notice;
mod outlook;
mod pipeline;
mod planner;
mod preview;
pub mod program;
pub mod raise;
pub mod recovery;
mod report;
mod route;
mod situation;
mod sources;
mod standing;
mod status;
#[cfg(test)]
mod tests;
mod time;
mod trial;
mod ways_out;

pub use draft::{Draft, Move};
pub use gate::{Gate, GateKind};
pub use hold::check_neighbours;
pub use pipeline::{
    Prepared, RenderInput, Rendered, choose_names, desired, prepare, refuse_objects_in, refuse_own_namespace, render,
    render_packed,
};
pub use planner::{Action, Planner};
pub use preview::{Preview, Previewed, preview};
pub use report::{Advanced, Maintained, Report, Wake, tells_only_of_gate};
pub use route::{Hold, Route, Turn, request, request_in};
pub use situation::{Facts, Health, Refused, Situation, private_values};
pub use sources::{CatalogTerms, NoSources, Sources, select};
pub use standing::Standing;
pub use status::status;
