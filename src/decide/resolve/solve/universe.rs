//! What the solver is given, and what it answers.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::decide::base::version::Version;
use crate::decide::check::requirements::{self, Requirement};
use crate::decide::fbc::{Bundle, Gvk};
use crate::decide::resolve::Source;

/// What there is to choose from, and what is there already.
#[derive(Clone, Debug, Default)]
pub struct Universe {
    /// Every package of every catalog.
    pub sources: Vec<Source>,
    /// The other extensions.
    pub present: Vec<Present>,
    /// Those of [`Universe::apis`] that the cluster serves.
    pub served: BTreeSet<Gvk>,
    /// The API server's `gitVersion`. If it is unknown, any `minKubeVersion` counts as met.
    pub kubernetes: Option<String>,
    /// By image: all the requirements of a bundle whose files have been read. Others have those of their catalog entry.
    pub read: BTreeMap<String, Vec<Requirement>>,
}

/// An extension that exists, at the version that it runs or is about to install.
#[derive(Clone, Debug)]
pub struct Present {
    pub extension: String,
    pub package: String,
    pub version: Version,
}

/// One bundle to install.
#[derive(Clone, Debug)]
pub struct Pick {
    pub package: String,
    pub catalog: String,
    /// The default channel, if that has the bundle.
    pub channel: Option<String>,
    pub bundle: Arc<Bundle>,
    /// Who needs it, as `PACKAGE VERSION requires …`. `None` for the package that was asked for.
    pub because: Option<String>,
    /// The range of the package requirement that it was picked for, in the catalogs' dialect.
    pub range: Option<String>,
    /// Why a bundle that would have been preferred does not do, as a chain of reasons.
    pub passed_over: Option<String>,
}

/// A chain of reasons, one on each line. A line is explained by those indented below it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Unsolvable(pub(super) String);

impl Universe {
    /// Every API that some bundle requires or forbids.
    pub fn apis(&self) -> BTreeSet<Gvk> {
        let listed = self.sources.iter().flat_map(|Source { package, .. }| {
            // A bundle whose requirements cannot be read is never picked, so they need no providers.
            package.bundles.iter().filter_map(|bundle| requirements::of_entry(&package.name, bundle).ok())
        });
        listed.chain(self.read.values().cloned()).flat_map(|found| requirements::apis(&found)).collect()
    }
}
