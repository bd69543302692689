//! A package of a File-Based Catalog, as a value.
//!
//! It keeps what resolving and planning read and drops the bulk (icons, descriptions, embedded manifests). Nothing
//! here assumes a sound graph: entries may dangle, edges may loop or point down, and names may share a version.

mod builder;
mod ceiling;
mod embedded;
mod nullable;
mod package;
pub mod relevance;
mod summary;

pub use builder::{Error, PackageBuilder};
pub use ceiling::{Ceiling, MAX_KUBERNETES, MAX_OPENSHIFT, Platform};
pub(crate) use embedded::embedded_manifests;
pub use package::{Bundle, Channel, Entry, Gvk, Package, Property};
pub use summary::Summary;
