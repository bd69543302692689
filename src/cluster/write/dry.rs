//! Writes that the API server checks and does not store.

use serde::de::IgnoredAny;
use serde_json::Value;

use super::requests::Writer;
use super::{migrate, send};
use crate::cluster::Cluster;
use crate::decide::bundle::desired::Manifest;
use crate::decide::change::{Attempt, Tried};
use crate::decide::check::crd::Finding;

pub async fn try_body(writer: &Cluster, body: &Manifest, attempt: Attempt) -> Tried {
    let writer = writer.dry_run();
    let mut undeclared = Vec::new();
    let error = match attempt {
        Attempt::New | Attempt::Update => send::apply(&writer, body, &mut undeclared).await.err(),
        Attempt::Standalone => Writer::new(&writer.terse()).create::<IgnoredAny>(&body.whole()).await.err(),
    };
    Tried { undeclared, failure: error.map(|error| error.failure()) }
}

/// Why the objects that a new CRD would leave stale could not be written once more, as for want of a right.
pub async fn try_refresh(
    cluster: &Cluster,
    writer: &Cluster,
    live: &Value,
    new: &Value,
    waived: &[&str],
) -> Vec<Finding> {
    migrate::refresh(cluster, &writer.dry_run(), live, new, waived).await
}
