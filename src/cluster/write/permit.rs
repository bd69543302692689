//! The proof that a request which changes the cluster comes from this folder.

pub(in crate::cluster) struct Permit(pub(super) ());
