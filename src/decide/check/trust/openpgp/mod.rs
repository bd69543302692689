//! As much of OpenPGP (RFC 9580) as `signedBy` needs: to read public keys, and to verify a signed message.
//!
//! Only the framing is read here. Keys are of version 4, and signatures of version 3 or 4.

mod keyring;
mod packet;
mod signature;

pub(super) use keyring::Keyring;
