//! Whether an image may be used: `policy.json` with the meaning that containers/image gives it, and the signatures
//! that it can ask for.
//!
//! Everything is checked offline, on bytes that the caller has fetched. The cryptography is aws-lc's, and certificate
//! chains are webpki's. A refusal is a phrase that follows "a signature", such as "was not made by a trusted key".
//! A key, a certificate or a signature that cannot be read becomes `None`, and so vouches for nothing.

mod certificate;
mod chain;
mod claim;
mod identity;
mod key;
mod openpgp;
mod policy;
mod rekor;
mod signature;
mod sigstore;
mod strict;
mod verdict;

pub use policy::{Policy, Rule};
pub use signature::{Evidence, Signature, Signed};
pub use verdict::{ReadFile, judge};
