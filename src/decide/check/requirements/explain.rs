//! What to tell the user of a requirement that is not met.

use super::{ClusterFacts, Need, Requirement};
use crate::decide::base::text;
use crate::decide::base::version::SkipRange;
use crate::decide::fbc::Package;

/// The packages and APIs that are missing and would help to meet a requirement.
pub fn missing<'a>(requirement: &'a Requirement, facts: &ClusterFacts) -> Vec<&'a Need> {
    match requirement.need() {
        _ if requirement.holds(facts) => Vec::new(),
        need @ (Need::Api(_) | Need::Package { .. }) => vec![need],
        Need::All(parts) | Need::Any(parts) => parts.iter().flat_map(|part| missing(part, facts)).collect(),
        Need::Kubernetes(_) | Need::Not(_) => Vec::new(),
    }
}

/// Whether a catalog's package has a version in a requirement's range.
pub fn has_in_range(package: &Package, range: &str) -> bool {
    range.parse::<SkipRange>().is_ok_and(|range| package.bundles.iter().any(|bundle| range.matches(&bundle.version)))
}

/// The requirement, with what is installed and what the catalogs offer.
///
/// `offered` has each of its [`missing`] needs, with a package of the catalogs that would meet it.
pub fn explain(requirement: &Requirement, facts: &ClusterFacts, offered: &[(&Need, Option<String>)]) -> String {
    let describe = |(need, provider): &(&Need, Option<String>)| match (need, provider) {
        (Need::Package { name, .. }, _) => {
            let installed = facts.packages.iter().filter(|(package, _)| package == name).map(|(_, version)| version);
            let state = match text::list(installed, " and ", 5) {
                none if none.is_empty() => format!("{name} is not installed"),
                versions => format!("{name} {versions} is installed"),
            };
            let catalogs = if provider.is_some() { "a catalog has" } else { "no catalog has" };
            format!("{state}, and {catalogs} it in that range")
        }
        (_, Some(package)) => format!("package {package} provides it"),
        (Need::Api(api), None) => format!("no catalog has a provider of {}", api.kind),
        (_, None) => String::new(),
    };
    let notes = match requirement.need() {
        Need::Kubernetes(_) => format!("the cluster runs {}", facts.kubernetes),
        _ => text::list(offered.iter().map(describe), "; ", 5),
    };
    if notes.is_empty() { requirement.to_string() } else { format!("{requirement} ({})", text::printable(&notes)) }
}

/// What is said of a running bundle whose requirements were met when it was installed, and are not now.
pub fn lost(bundle: &str, unmet: &[String]) -> String {
    format!("{bundle} no longer has what it requires: {}", text::list(unmet, "; ", 20))
}
