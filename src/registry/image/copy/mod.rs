//! Copies images and their signatures, keeping every digest, between registries and OCI layouts.
//!
//! A survey first reads every manifest, which gives the total size. The blobs then stream from source to destination,
//! several at a time and each only once. A manifest is written after all that it names, so whatever is at the
//! destination is whole, and a copy that was interrupted goes on from there.

mod copier;
mod layout;
mod parcel;
mod push;
mod retry;
mod source;
mod survey;
mod tally;

pub use copier::{Cargo, Copier, Failure, Listed};
pub use tally::Counts;
