//! The order of versions, and the two range dialects.
//!
//! A spec's `version` and a catalog's `skipRange` look alike and mean different things, so each has its own type.
//! Both ignore build metadata; only [`compare`] reads it, as the release.

mod range;
mod skip_range;

use std::cmp::Ordering;

use semver::Prerelease;
pub use semver::Version;

pub use range::Range;
pub use skip_range::SkipRange;

const MAX_RELEASE_BYTES: usize = 20;

/// A range that does not parse.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("version range {range:?} is invalid: {cause}")]
pub struct Error {
    range: String,
    cause: String,
}

/// Semver precedence, then the release. `Version`'s own `Ord` differs: it orders all build metadata.
pub fn compare(a: &Version, b: &Version) -> Ordering {
    a.cmp_precedence(b).then_with(|| release(a).cmp(&release(b)))
}

/// Build metadata numbers a rebuild if it is short and would be valid as a pre-release.
fn release(version: &Version) -> Option<Prerelease> {
    let build = version.build.as_str();
    (1..=MAX_RELEASE_BYTES).contains(&build.len()).then(|| Prerelease::new(build).ok()).flatten()
}

#[cfg(test)]
mod tests;
