//! Reading an extension's objects and what hangs on them: the facts for a change set, and how its operator does.

mod answers;
pub mod certificates;
pub mod crd_safety;
mod health;
mod holders;
mod images;
mod labelled;
mod operands;
mod owner_kinds;
mod program;
mod requirements;
pub mod rights;
mod rollout;
mod scopes;
mod successors;
mod watches;
mod workload;

pub use answers::{decide, list};
pub use health::{Untimed, health};
pub use images::running_images;
pub use labelled::labelled;
pub use operands::read_default_operands;
pub use program::{lease_in_the_way, note_trial, observe, read_veto};
pub use requirements::{Provider, check_requirements, is_provided, openshift, provided_apis, requirement_facts};
pub use scopes::settle_scopes;
pub use successors::may_stop_dropped;
pub use watches::{Watched, Watches};
pub use workload::Workload;
