//! ratline installs and upgrades Kubernetes operators from File-Based Catalogs.
//!
//! The source has two halves. [`decide`] works on values, with no client, clock or `async`. [`act`] reads and writes,
//! and asks the first half what to do. Imports only point from the second half to the first.
//!
//! Nothing here is a public API: it is exported for the binary, the tests and the benchmarks.

#![doc(hidden)]
#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod act;
mod decide;

pub use act::*;
pub use decide::*;
