//! Copies images and their signatures, keeping every digest, between registries and OCI layouts.
//!
//! A survey first reads every manifest, which gives the total size. The blobs then stream from source to destination,
//! several at a time and each only once. Whatever names something is written after it: a manifest after its blobs, a
//! signature after its image, and a catalog after everything. So all that is at the destination is whole, and a copy that
//! was interrupted goes on from there.

mod cargo;
mod catalog;
mod copier;
mod editions;
mod folder;
mod gather;
mod layout;
mod pack;
mod parcel;
mod publisher;
mod push;
mod registry;
mod retry;
mod source;
mod survey;
mod tally;

pub use cargo::{Cargo, Failure, Listed};
pub use copier::Copier;
pub use layout::replace_file;
pub use publisher::{Publication, Publisher};
pub use registry::Published;
pub use tally::Counts;
