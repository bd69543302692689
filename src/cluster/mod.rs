//! All that reads and writes the cluster: a thin client for objects of any kind, the records, and the two ends of a
//! change set, [`observe`] and [`write`], which [`pursue`] joins.
//!
//! Every request has a deadline, few run at once, and every error says what was tried on what. A reply is read into
//! whatever type the caller names, so a large object need never become a tree in memory.

pub mod admit;
mod applier;
mod client;
mod discovery;
mod error;
pub mod hooks;
pub mod index;
pub mod keys;
mod kind;
pub mod observe;
mod pages;
pub mod pursue;
pub mod records;
pub mod takeover;
mod transport;
mod turns;
pub mod uninstall;
pub mod write;

pub use applier::Applier;
pub use client::{Cluster, Metadata};
pub use error::Error;
pub use kind::Kind;
pub use pages::Selection;
pub use turns::Turns;
