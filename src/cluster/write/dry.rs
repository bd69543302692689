//! Writes that the API server checks and does not store.

use serde::de::IgnoredAny;
use serde_json::Value;

use super::requests::Writer;
use super::{migrate, send};
use crate::cluster::Cluster;
use crate::decide::bundle::desired::Manifest;
use crate::decide::change::{Attempt, Tried};
use crate::decide::check::crd::{self, Crd, Finding, Path, Severity};

pub async fn try_body(writer: &Cluster, body: &Manifest, attempt: Attempt) -> Tried {
    let writer = writer.dry_run();
    let mut undeclared = Vec::new();
    let error = match attempt {
        Attempt::New | Attempt::Update => send::apply(&writer, body, &mut undeclared).await.err(),
        Attempt::Standalone => Writer::new(&writer.terse()).create::<IgnoredAny>(&body.whole()).await.err(),
    };
    Tried { undeclared, failure: error.map(|error| error.failure()) }
}

/// Why the objects could not be migrated or written once more, as a new CRD needs it: for a value that would be lost,
/// or for want of a right.
pub async fn try_rewrite(
    cluster: &Cluster,
    writer: &Cluster,
    live: &Value,
    new: &Value,
    waived: &[&str],
) -> Vec<Finding> {
    let name = Crd(live).name();
    let writer = &writer.dry_run();
    if !crd::needs_migration(live, new) {
        return migrate::refresh(cluster, writer, live, new, waived).await;
    }
    let Err(error) = migrate::migrate(cluster, writer, name, waived).await else { return Vec::new() };
    let message =
        format!("a version in status.storedVersions would be dropped, and its objects cannot be migrated: {error}");
    vec![Finding::new(Severity::Impossible, name, String::new(), Path::default(), message)]
}
