//! Server-side apply of a manifest, without the fields that the cluster does not know.

use std::borrow::Cow;

use super::requests::Writer;
use crate::cluster::index::SlimObject;
use crate::cluster::{Cluster, Error};
use crate::decide::base::object::WORKLOADS;
use crate::decide::bundle;
use crate::decide::bundle::desired::Manifest;

/// The API server names one undeclared field at a time.
const MAX_UNDECLARED_FIELDS: usize = 100;

/// Adds the paths of the fields that it leaves out to `undeclared`.
pub(super) async fn apply(
    cluster: &Cluster,
    body: &Manifest,
    undeclared: &mut Vec<String>,
) -> Result<SlimObject, Error> {
    // Only a workload's status is needed.
    let cluster = if WORKLOADS.contains(&body.key.kind.as_str()) { cluster } else { &cluster.terse() };
    let mut body = Cow::Borrowed(body);
    loop {
        let reply = Writer::new(cluster).apply_json(&body.object, body.json()).await;
        let refusal = reply.as_ref().err().and_then(Error::status);
        let Some(refusal) = refusal.filter(|it| it.message.contains(bundle::UNDECLARED)) else { return reply };
        let body = body.to_mut();
        body.unpack();
        let dropped = bundle::drop_undeclared(&mut body.object, &refusal.message);
        body.pack();
        if dropped.is_empty() || undeclared.len() >= MAX_UNDECLARED_FIELDS {
            return reply;
        }
        undeclared.extend(dropped);
    }
}
