//! A watch on one kind that keeps a small summary of each object.
//!
//! The reply to each of our own writes is noted too, so an index is never older than what we last did. Watch events
//! and replies can overtake each other; resource versions put them in order.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::core::DynamicResourceScope;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Resource};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::{Cluster, Kind, Selection};
use crate::decide::base::{document, text};

const RETRY: Duration = Duration::from_secs(1);
const SYNC_DEADLINE: Duration = Duration::from_secs(30);

/// The little of an object that health and ownership depend on. The rest is skipped as it is read.
#[derive(Clone, Debug, Deserialize)]
pub struct SlimObject {
    #[serde(deserialize_with = "document::shallow")]
    pub metadata: ObjectMeta,
    #[serde(default)]
    pub spec: SlimSpec,
    #[serde(default, deserialize_with = "document::shallow")]
    pub status: Value,
}

impl SlimObject {
    pub fn of(metadata: ObjectMeta) -> Self {
        Self { metadata, spec: SlimSpec::default(), status: Value::Null }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SlimSpec {
    #[serde(deserialize_with = "document::shallow")]
    pub progress_deadline_seconds: Value,
    #[serde(deserialize_with = "document::shallow")]
    pub replicas: Value,
    #[serde(deserialize_with = "document::shallow")]
    pub selector: Value,
    #[serde(deserialize_with = "document::shallow")]
    pub update_strategy: Value,
}

/// Namespace and name.
type Name = (String, String);

pub struct Index<T> {
    state: watch::Sender<State<T>>,
    summarize: fn(&SlimObject) -> T,
    _watch: AbortOnDropHandle<()>,
}

struct State<T> {
    /// With the resource version of each.
    objects: BTreeMap<Name, (u64, T)>,
    /// The watch has told of everything up to this resource version.
    watched: u64,
    sync: Progress,
}

#[derive(Clone, PartialEq)]
enum Progress {
    Starting,
    Failing(String),
    Listed,
    /// The cluster no longer serves the kind, and the watch has ended.
    Gone,
}

/// Resource versions of one kind are increasing decimal numbers. Any other counts as the oldest.
pub fn version(metadata: &ObjectMeta) -> u64 {
    metadata.resource_version.as_deref().and_then(|version| version.parse().ok()).unwrap_or_default()
}

fn name(metadata: &ObjectMeta) -> Name {
    (metadata.namespace.clone().unwrap_or_default(), metadata.name.clone().unwrap_or_default())
}

impl<T: Clone + PartialEq + Send + Sync + 'static> Index<T> {
    /// `changed` is called with an object's name and each of its old and new summaries, when the watch finds that
    /// they differ. The watch ends when the index is dropped.
    pub fn start(
        cluster: &Cluster,
        kind: Arc<Kind>,
        selection: Selection,
        summarize: fn(&SlimObject) -> T,
        changed: impl Fn(&str, &T) + Send + Sync + 'static,
    ) -> Self {
        let state = watch::Sender::new(State { objects: BTreeMap::new(), watched: 0, sync: Progress::Starting });
        let mut events = if selection.metadata_only {
            events::<true>(cluster, &kind, selection)
        } else {
            events::<false>(cluster, &kind, selection)
        };
        let shared = state.clone();
        let task = async move {
            let mut listed: BTreeMap<Name, (u64, T)> = BTreeMap::new();
            while let Some(event) = events.next().await {
                match event {
                    Ok(Event::Init) => listed.clear(),
                    Ok(Event::InitApply(object)) => {
                        listed.insert(name(&object.metadata), (version(&object.metadata), summarize(&object)));
                    }
                    Ok(Event::InitDone) => {
                        shared.send_modify(|state| state.replace(&mut listed, Progress::Listed, &changed))
                    }
                    Ok(Event::Apply(object)) => {
                        shared.send_modify(|state| state.update(&object.metadata, Some(summarize(&object)), &changed));
                    }
                    Ok(Event::Delete(object)) => {
                        shared.send_modify(|state| state.update(&object.metadata, None, &changed))
                    }
                    Err(error) if is_unserved(&error) => {
                        return shared
                            .send_modify(|state| state.replace(&mut BTreeMap::new(), Progress::Gone, &changed));
                    }
                    Err(error) => {
                        let cause = format!("cannot watch {kind}: {}", text::causes(&error));
                        tracing::debug!("{cause}");
                        shared.send_modify(|state| state.fail(cause));
                        tokio::time::sleep(RETRY).await;
                    }
                }
            }
        };
        Self { state, summarize, _watch: AbortOnDropHandle::new(tokio::spawn(task)) }
    }

    /// Waits for the first list. `false` if the kind is no longer served.
    pub async fn synced(&self) -> Result<bool, String> {
        let mut state = self.state.subscribe();
        let started =
            async { state.wait_for(|state| state.sync != Progress::Starting).await.map(|state| state.sync.clone()) };
        match tokio::time::timeout(SYNC_DEADLINE, started).await {
            Ok(Ok(Progress::Failing(cause))) => Err(cause),
            Ok(Ok(sync)) => Ok(sync == Progress::Listed),
            _ => Err("the API server did not answer a list in time".to_owned()),
        }
    }

    pub fn get(&self, namespace: &str, name: &str) -> Option<T> {
        self.state.borrow().objects.get(&(namespace.to_owned(), name.to_owned())).map(|(_, summary)| summary.clone())
    }

    /// The objects of a namespace whose names begin with `prefix`, and that `wanted` accepts.
    pub fn select(&self, namespace: &str, prefix: &str, wanted: impl Fn(&T) -> bool) -> Vec<(String, T)> {
        let state = self.state.borrow();
        let from = state.objects.range((namespace.to_owned(), prefix.to_owned())..);
        let matching = from.take_while(|((space, name), _)| space == namespace && name.starts_with(prefix));
        matching
            .filter(|(_, (_, summary))| wanted(summary))
            .map(|((_, name), (_, summary))| (name.clone(), summary.clone()))
            .collect()
    }

    /// Takes in the reply to one of our own requests, and returns its summary.
    pub fn note(&self, object: &SlimObject) -> T {
        let summary = (self.summarize)(object);
        let version = version(&object.metadata);
        self.state.send_modify(|state| {
            let known = state.objects.get(&name(&object.metadata)).map_or(0, |(known, _)| *known);
            if version > state.watched.max(known) {
                state.objects.insert(name(&object.metadata), (version, summary.clone()));
            }
        });
        summary
    }

    /// Takes in that we deleted an object.
    pub fn forget(&self, namespace: &str, name: &str) {
        self.state.send_modify(|state| drop(state.objects.remove(&(namespace.to_owned(), name.to_owned()))));
    }
}

impl<T: PartialEq> State<T> {
    fn update(&mut self, metadata: &ObjectMeta, new: Option<T>, changed: &impl Fn(&str, &T)) {
        let name = name(metadata);
        self.watched = version(metadata);
        let old = self.objects.get(&name);
        if old.is_some_and(|(known, _)| *known > self.watched) {
            return;
        }
        report(&name, old.map(|(_, old)| old), new.as_ref(), changed);
        match new {
            Some(new) => self.objects.insert(name, (self.watched, new)),
            None => self.objects.remove(&name),
        };
    }

    fn replace(&mut self, listed: &mut BTreeMap<Name, (u64, T)>, sync: Progress, changed: &impl Fn(&str, &T)) {
        for (name, (_, new)) in listed.iter() {
            report(name, self.objects.remove(name).map(|(_, old)| old).as_ref(), Some(new), changed);
        }
        for (name, (_, old)) in &self.objects {
            report(name, Some(old), None, changed);
        }
        self.watched = listed.values().map(|(version, _)| *version).max().unwrap_or_default();
        self.objects = std::mem::take(listed);
        self.sync = sync;
    }

    /// After the first list, the last known state is better than none.
    fn fail(&mut self, cause: String) {
        if self.sync != Progress::Listed {
            self.sync = Progress::Failing(cause);
        }
    }
}

fn report<T: PartialEq>((_, name): &Name, old: Option<&T>, new: Option<&T>, changed: &impl Fn(&str, &T)) {
    if old != new {
        old.into_iter().chain(new).for_each(|summary| changed(name, summary));
    }
}

fn is_unserved(error: &watcher::Error) -> bool {
    use watcher::Error::{InitialListFailed, WatchStartFailed};
    matches!(error, InitialListFailed(kube::Error::Api(status)) | WatchStartFailed(kube::Error::Api(status)) if status.code == 404)
}

fn events<const METADATA_ONLY: bool>(
    cluster: &Cluster,
    kind: &Kind,
    selection: Selection,
) -> BoxStream<'static, watcher::Result<Event<SlimObject>>> {
    let api = match selection.namespace {
        "" => Api::all_with(cluster.client(), kind),
        namespace => Api::namespaced_with(cluster.client(), namespace, kind),
    };
    let field_selector = (!selection.fields.is_empty()).then(|| selection.fields.to_owned());
    let config = watcher::Config { field_selector, ..Default::default() }.labels(selection.labels).page_size(100);
    let events = watcher::watcher(api, config);
    let unwrap = |event: Event<Watched<METADATA_ONLY>>| match event {
        Event::Apply(Watched(object)) => Event::Apply(object),
        Event::Delete(Watched(object)) => Event::Delete(object),
        Event::Init => Event::Init,
        Event::InitApply(Watched(object)) => Event::InitApply(object),
        Event::InitDone => Event::InitDone,
    };
    events.map(move |event| event.map(unwrap)).boxed()
}

/// A resource that decodes however deep it is nested; see [`document::shallow`].
#[derive(Clone, Debug, Deserialize)]
#[serde(bound = "K: DeserializeOwned")]
pub struct Shallow<K>(#[serde(deserialize_with = "document::shallow")] pub K);

impl<K: Resource> Resource for Shallow<K> {
    type DynamicType = K::DynamicType;
    type Scope = K::Scope;

    fn kind(of: &K::DynamicType) -> Cow<'_, str> {
        K::kind(of)
    }

    fn group(of: &K::DynamicType) -> Cow<'_, str> {
        K::group(of)
    }

    fn version(of: &K::DynamicType) -> Cow<'_, str> {
        K::version(of)
    }

    fn plural(of: &K::DynamicType) -> Cow<'_, str> {
        K::plural(of)
    }

    fn meta(&self) -> &ObjectMeta {
        self.0.meta()
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        self.0.meta_mut()
    }
}

/// kube decides by type whether to ask the API server for metadata alone.
#[derive(Clone, Debug, Deserialize)]
struct Watched<const METADATA_ONLY: bool>(SlimObject);

impl<const METADATA_ONLY: bool> Resource for Watched<METADATA_ONLY> {
    type DynamicType = Kind;
    type Scope = DynamicResourceScope;

    fn kind(kind: &Kind) -> Cow<'_, str> {
        Cow::from(&kind.kind)
    }

    fn group(kind: &Kind) -> Cow<'_, str> {
        Cow::from(&kind.group)
    }

    fn version(kind: &Kind) -> Cow<'_, str> {
        Cow::from(&kind.version)
    }

    fn plural(kind: &Kind) -> Cow<'_, str> {
        Cow::from(&kind.plural)
    }

    fn meta(&self) -> &ObjectMeta {
        &self.0.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.0.metadata
    }

    fn metadata_api() -> bool {
        METADATA_ONLY
    }
}
