//! The record's Secrets. This is the only code that writes them.
//!
//! `ratline.release.<extension>` holds the record, and every write to it is a compare-and-swap.
//! `ratline.bundle.<extension>.<digest>.<part>` hold the files of the bundles that it names; they are immutable,
//! written before the record names them, and deleted after it no longer does.

mod archive;
mod handle;
mod store;

pub use archive::Archive;
pub use handle::RecordHandle;
pub use store::{Error, Store, fetch, read, read_fleet, record_key};
