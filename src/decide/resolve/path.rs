//! What the resolver answers.

use std::fmt;
use std::sync::Arc;

use serde::Serialize;

use super::Installed;
use crate::decide::fbc::Bundle;

/// What allows a hop. Of several, the first in this order is named.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Edge {
    /// No edge is needed: a first install, or `SelfCertified`.
    Install,
    Replaces,
    Skips,
    SkipRange,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hop {
    pub bundle: Arc<Bundle>,
    pub edge: Edge,
    pub catalog: String,
    /// The package's default channel, if this hop leaves it or a first install is outside it.
    pub leaves_default_channel: Option<String>,
}

impl Hop {
    pub fn new(bundle: Arc<Bundle>, edge: Edge, catalog: &str) -> Self {
        Self { bundle, edge, catalog: catalog.to_owned(), leaves_default_channel: None }
    }

    /// The start of a request that goes on from here.
    pub fn arrival(&self) -> Installed {
        let Bundle { name, version, .. } = &*self.bundle;
        Installed { name: name.clone(), version: version.clone(), catalog: Some(self.catalog.clone()) }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Path {
    /// The catalog of the first hop, or the one that says to stay.
    pub catalog: String,
    /// Empty when there is nothing to do.
    pub hops: Vec<Hop>,
    /// Where the path would go on to, if that were approved.
    pub awaiting_approval: Option<Arc<Bundle>>,
}

impl fmt::Display for Edge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
