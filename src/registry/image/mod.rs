//! Images: a reference in, verified files out.
//!
//! Nothing is returned before the policy has admitted the image and every byte of it has matched its digest. Each
//! pull runs on a thread of its own and shares no queue with other registries, so a slow registry holds up only its own
//! callers. Dropping the future abandons the pull. A failed pull is not repeated: callers back off.

mod admission;
mod auth;
mod client;
pub mod copy;
mod credentials;
mod download;
mod error;
mod layer;
mod logins;
mod lookaside;
mod manifest;
mod mirrors;
mod options;
mod pace;
mod pages;
mod proxy;
mod puller;
mod session;
mod signatures;
mod transport;
mod tree;
mod unpack;

pub use self::client::Destination;
pub(crate) use self::client::{Wanted, parse};
pub use self::credentials::Keyring;
pub use self::error::Error;
pub(crate) use self::error::Fault;
pub use self::options::Options;
pub use self::puller::Puller;
pub(crate) use self::puller::blocking;
pub(crate) use self::tree::{Tree, normalize};
pub(crate) use self::unpack::Image;
pub use self::unpack::{Progress, PulledBundle};
pub use crate::decide::base::reference::{Digest, Reference, Target};
