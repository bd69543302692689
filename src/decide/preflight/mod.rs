//! What must hold before a step writes anything, judged on values.

pub mod crd;
pub mod permissions;
pub mod requirements;
