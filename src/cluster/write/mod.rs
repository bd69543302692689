//! Every request that changes the cluster.
//!
//! Such a request needs a [`Permit`], which only this module can make. It offers three ways to write: the executor,
//! which carries out a change set; [`Own`], whose paths lead only to ratline's own kinds; and dry runs. So the compiler
//! sees to it that nothing else writes a bundle's object or a CRD.

mod custom_objects;
pub mod dry;
mod establish;
mod execute;
mod migrate;
mod own;
mod permit;
mod requests;
mod send;

pub use execute::{Executed, Made, execute};
pub use migrate::Migrated;
pub use own::{Own, Review};
pub(super) use permit::Permit;
pub use requests::Writer;
