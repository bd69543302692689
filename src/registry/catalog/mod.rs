//! File-Based Catalogs: files in; lines on disk and a small index out, read a package at a time.
//!
//! ```text
//! layer → hash, inflate ⇒ tar → window → scan → spool → contents → store → http
//!                                  ⇘ workers (YAML) ⇗                ⇒ is a bounded queue between threads
//! ```
//!
//! No stage holds more than a few documents, and the index has a few entries for each package, however large it is.
//! A file that cannot be parsed fails the catalog; a package that is malformed fails only itself.

mod cache;
pub(crate) mod connections;
mod contents;
mod error;
pub(crate) mod http;
mod ignores;
mod loaded;
mod pull;
mod reuse;
pub mod scan;
mod spool;
mod store;
mod window;
mod workers;

pub use cache::{Cache, CacheEntry};
pub use error::Error;
pub use loaded::{Catalog, Filter};
pub(crate) use store::Store;
