//! A thin client for objects of any kind, as JSON.
//!
//! Every request has a deadline, few run at once, and every error says what was tried on what. A reply is read into
//! whatever type the caller names, so a large object need never become a tree in memory.

pub mod apply;
mod client;
mod discovery;
mod error;
pub mod index;
pub mod keys;
mod kind;
mod pages;
pub mod records;
pub mod takeover;
mod transport;

pub use client::{Cluster, Metadata};
pub use error::Error;
pub use kind::Kind;
pub use pages::Selection;
