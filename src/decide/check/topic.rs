//! What can wake an extension, beside its own resource, objects and catalogs.

use crate::decide::base::object::{CRD, ObjectKey};
use crate::decide::check::requirements::{self, Requirement};

/// Something outside an extension that it can wait for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Topic {
    /// The CRDs of an API group.
    ApiGroup(String),
    /// What extensions have installed of a package, or require of it.
    Package(String),
    /// The objects that an extension holds.
    Extension(String),
}

impl Topic {
    /// The group of a CRD, whose name ends in it.
    pub fn of_crd(key: &ObjectKey) -> Option<Self> {
        if key.kind != CRD {
            return None;
        }
        let (_, group) = key.name.split_once('.')?;
        Some(Self::ApiGroup(group.to_owned()))
    }

    /// The API groups and packages that decide whether these requirements are met.
    pub fn of_requirements(all: &[Requirement]) -> Vec<Self> {
        let groups = requirements::apis(all).into_iter().map(|api| Self::ApiGroup(api.group));
        groups.chain(requirements::packages(all).into_iter().map(Self::Package)).collect()
    }
}
