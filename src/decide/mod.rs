//! The modules that take values and return values. `docs/architecture.md` has their order: each uses only lower ones.
//!
//! `.clippy.toml` lists the files, sockets, tasks and clocks that none of them may touch.

#![cfg_attr(not(test), deny(clippy::disallowed_methods, clippy::disallowed_types))]

pub mod api;
pub mod base;
pub mod bundle;
pub mod change;
pub mod check;
pub mod fbc;
pub mod fleet;
pub mod plan;
pub mod record;
pub mod resolve;
pub mod takeover;
