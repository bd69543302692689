//! The annotations by which a CRD remembers the version that ran last on its objects.
//!
//! A released CRD names its package, and may have one mark for all its objects. Every other mark names the package
//! itself, since extensions of several packages may hold the CRD meanwhile.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::decide::api::marks;
use crate::decide::base::object;
use crate::decide::base::version::{self, Version};
use crate::decide::bundle;
use crate::decide::fleet::ownership::annotation;

/// Stands in the place of a namespace, whose name never has a dot.
const EVERYWHERE: &str = "all.namespaces";

#[derive(Clone, Debug, PartialEq)]
pub struct KeptMark {
    /// The name of its annotation.
    pub(super) name: String,
    package: String,
    /// Empty if it counts for all.
    pub(super) namespace: String,
    pub(super) version: Version,
    /// Empty if it is not known.
    pub(super) extension: String,
}

impl KeptMark {
    /// ratline writes only marks that parse, so any other text is none of its own.
    pub fn all_of(crd: &ObjectMeta) -> Vec<Self> {
        let parse = |(name, value): (&String, &String)| {
            let (_, place) = name.split_once(marks::KEPT_IN)?;
            let [version, extension, package] = Vec::from_iter(value.splitn(3, ' '))[..] else { return None };
            Some(Self {
                name: name.clone(),
                package: package.to_owned(),
                namespace: if place == EVERYWHERE { String::new() } else { place.to_owned() },
                version: version.parse().ok()?,
                extension: extension.to_owned(),
            })
        };
        crd.annotations.iter().flatten().filter_map(parse).chain(Self::of_released(crd)).collect()
    }

    /// The mark that a released CRD has for all its objects.
    pub(super) fn of_released(crd: &ObjectMeta) -> Option<Self> {
        Some(Self {
            name: marks::KEPT_VERSION.to_owned(),
            package: annotation(crd, marks::KEPT_FOR)?.to_owned(),
            namespace: String::new(),
            version: annotation(crd, marks::KEPT_VERSION)?.parse().ok()?,
            extension: String::new(),
        })
    }

    /// The annotation for a package's mark on one namespace, or on all. It takes no other package's place.
    pub(super) fn name_for(crd: &ObjectMeta, package: &str, namespace: &str) -> String {
        let name = format!("{}{}", marks::KEPT_IN, if namespace.is_empty() { EVERYWHERE } else { namespace });
        let is_taken = annotation(crd, &name).is_some_and(|value| value.splitn(3, ' ').last() != Some(package));
        if is_taken { format!("{}.{name}", object::digest(package)) } else { name }
    }

    pub(super) fn value(version: &Version, extension: &str, package: &str) -> String {
        format!("{version} {extension} {package}")
    }

    pub fn is_of(&self, package: &str) -> bool {
        self.package == package
    }

    /// Whether an operator with this `watch` looks after all that it marks.
    pub(super) fn lies_within(&self, watch: &str) -> bool {
        watch.is_empty() || bundle::watched(watch).any(|watched| watched == self.namespace)
    }

    /// The highest version that has run on what an operator would `watch`.
    pub fn highest<'a>(marks: impl IntoIterator<Item = &'a Self>, watch: &str) -> Option<Version> {
        let counts = |mark: &&Self| mark.namespace.is_empty() || mark.lies_within(watch);
        marks.into_iter().filter(counts).map(|mark| mark.version.clone()).max_by(version::compare)
    }
}
