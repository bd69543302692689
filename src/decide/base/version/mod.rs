//! The order of versions, and the two range dialects.
//!
//! A spec's `version` and a catalog's `skipRange` look alike and mean different things, so each has its own type.
//! Both ignore build metadata; only [`compare`] reads it, as the release.

mod error;
mod range;
mod skip_range;

use std::cmp::Ordering;

use semver::Prerelease;
pub use semver::Version;

pub use error::Error;
pub use range::Range;
pub use skip_range::SkipRange;

const MAX_RELEASE_BYTES: usize = 20;

/// Semver precedence, then the release. `Version`'s own `Ord` differs: it orders all build metadata.
pub fn compare(a: &Version, b: &Version) -> Ordering {
    a.cmp_precedence(b).then_with(|| release(a).cmp(&release(b)))
}

/// Whether a step from one version to the other is a downgrade. A first install comes from none.
pub fn goes_down(from: Option<&Version>, to: &Version) -> bool {
    from.is_some_and(|from| compare(to, from).is_lt())
}

/// Whether `written` stands for `version`. With no release, it stands for any.
pub fn names(written: &Version, version: &Version) -> bool {
    if written.build.is_empty() { written.cmp_precedence(version).is_eq() } else { compare(written, version).is_eq() }
}

/// Build metadata numbers a rebuild if it is short and would be valid as a pre-release.
fn release(version: &Version) -> Option<Prerelease> {
    let build = version.build.as_str();
    (1..=MAX_RELEASE_BYTES).contains(&build.len()).then(|| Prerelease::new(build).ok()).flatten()
}

/// `version` as the rebuild that `release` numbers, or as it is if that is empty. `None` if the release is invalid.
pub fn with_release(version: Version, text: &str) -> Option<Version> {
    if text.is_empty() {
        return Some(version);
    }
    Some(Version { build: text.parse().ok()?, ..version }).filter(|rebuild| release(rebuild).is_some())
}

/// The range that pins `version`. It leaves out the release, which ranges ignore.
pub fn pin(version: &Version) -> String {
    Version { build: Default::default(), ..version.clone() }.to_string()
}

/// A version of Kubernetes, without its `v` and a vendor's suffix: `v1.30.2-gke.1` is no older than 1.30.2.
pub fn of_kubernetes(text: &str) -> Option<Version> {
    let numbers = text.trim().trim_start_matches('v').split(['-', '+']).next()?;
    numbers.parse().or_else(|_| format!("{numbers}.0").parse()).ok()
}

#[cfg(test)]
mod tests;
