//! An extension's objects on the cluster: admitting, writing, repairing and removing them.
//!
//! Objects carry the two owner labels and no ownerReferences. An object that is not ours is never written or deleted:
//! each write to an existing object names its UID, and each first write fails if the object exists.

mod admit;
mod applier;
pub mod certificates;
mod crd_names;
pub mod crd_safety;
pub mod custom_objects;
mod dependents;
mod dropped;
mod error;
mod establish;
mod flaps;
mod health;
pub mod migrate;
mod namespaces;
mod operands;
mod patched;
mod program;
mod remove;
pub mod rights;
mod send;
mod share;
mod watches;
mod workload;
mod write;

pub use admit::{
    Admitted, RestOfCluster, admit, admit_objects, check_crds, check_rights, is_provided, provided_apis,
    requirement_facts, unsafe_crds,
};
pub use applier::Applier;
pub use dropped::{restore_stopped, stop_dropped};
pub use error::Error;
pub use flaps::Flaps;
pub use health::health;
pub use namespaces::check_namespaces;
pub use operands::read_default_operands;
pub use program::{note_trial, observe, read_veto};
pub use remove::{Removal, Removed, labelled, orphan, remove, remove_but_data};
pub(crate) use send::client_configs;
pub use watches::{Seen, Watches};
pub use write::{Applied, Mode, apply};
