//! A thin client for objects of any kind, as JSON.
//!
//! Every request has a deadline, few run at once, and every error says what was tried on what. A reply is read into
//! whatever type the caller names, so a large object need never become a tree in memory.

mod client;
mod discovery;
mod error;
pub mod index;
mod kind;
mod pages;
mod transport;

pub use client::{Cluster, Metadata};
pub use error::Error;
pub use kind::Kind;
pub use pages::Selection;
