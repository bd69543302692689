//! A watch on one object.

use std::fmt::Debug;

use futures::{Stream, StreamExt};
use k8s_openapi::NamespaceResourceScope;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;

use super::Shared;
use crate::decide::base::text;

/// The object as it is now and after each change; `None` while it is absent. A failed watch is logged and resumed.
pub(super) fn follow<K>(shared: &Shared, namespace: &str, name: &str) -> impl Stream<Item = Option<K>> + Send + use<K>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let what = format!("{} {namespace}/{name}", K::kind(&()));
    let events = watcher::watch_object(Api::namespaced(shared.cluster.client(), namespace), name).default_backoff();
    events.filter_map(move |event| {
        let warn = |error: &watcher::Error| tracing::warn!("cannot watch {what}: {}", text::causes(error));
        std::future::ready(event.inspect_err(warn).ok())
    })
}
