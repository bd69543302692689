//! Events on an extension.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use k8s_openapi::jiff::Timestamp;
use serde::de::IgnoredAny;
use serde_json::json;

use crate::cluster::Cluster;
use crate::cluster::write::Own;
use crate::decide::api;
use crate::decide::api::marks::MANAGER;
use crate::decide::base::text;
use crate::decide::plan::notice::Notice;

/// The bound that `events.k8s.io` sets on a note.
const MAX_MESSAGE_BYTES: usize = 1024;

/// Nothing waits for an Event, and its loss fails nothing.
pub fn publish(cluster: &Cluster, extension: &ObjectMeta, Notice { is_warning, reason, message }: Notice) {
    let message = text::shorten(&text::printable(&message), MAX_MESSAGE_BYTES);
    tracing::info!(reason, "{message}");
    let name = extension.name.as_deref().unwrap_or_default();
    let now = Timestamp::now();
    let event = json!({
        "apiVersion": "v1",
        "kind": "Event",
        // Kubernetes keeps the Events of cluster-scoped objects in `default`. These names sort in order of time.
        "metadata": {"namespace": "default", "name": format!("{name}.{:x}", now.as_nanosecond())},
        "involvedObject": {"apiVersion": api::VERSION, "kind": "ClusterExtension", "name": name, "uid": extension.uid},
        "type": if is_warning { "Warning" } else { "Normal" },
        "reason": reason,
        "message": message,
        "source": {"component": MANAGER},
        "firstTimestamp": Time(now),
        "lastTimestamp": Time(now),
        "count": 1,
    });
    let cluster = cluster.clone();
    tokio::spawn(async move {
        Own::Event.on(&cluster).create::<IgnoredAny>(&event).await.inspect_err(|error| tracing::debug!("{error}"))
    });
}
