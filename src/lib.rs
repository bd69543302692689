//! ratline installs and upgrades Kubernetes operators from File-Based Catalogs.
//!
//! [`decide`] works on values, with no client, clock or `async`. [`registry`] and [`cluster`] read and write.
//! [`controller`] and [`cli`] gather facts through those two, ask `decide`, and then act or print.
//!
//! Nothing here is a public API: it is exported for the binary, the tests and the benchmarks.

#![doc(hidden)]
#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

pub mod cli;
pub mod cluster;
pub mod controller;
pub mod decide;
pub mod registry;
