//! One watch for each kind, selected by label and shared by all extensions.

use std::collections::HashMap;
use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;

use super::owner_kinds::OwnerKinds;
use super::rollout;
use super::workload::Workload;
use crate::cluster::index::{Index, SlimObject};
use crate::cluster::{Cluster, Selection};
use crate::decide::api::{ClusterExtensionSpec, marks};
use crate::decide::base::object::{CRD, DEPLOYMENT, JOB, ObjectKey};
use crate::decide::base::version::Version;
use crate::decide::bundle::Config;
use crate::decide::bundle::OPERATOR_CONDITION;
use crate::decide::change::{KeptMark, Seen, SeenCrd};
use crate::decide::check::Problem;
use crate::decide::fleet::ownership;
use crate::decide::plan::Health;

/// What is known of a live object.
#[derive(Clone, Debug, PartialEq)]
pub struct Watched {
    pub seen: Seen,
    pub workload: Option<Arc<Workload>>,
    kept: Option<Box<Kept>>,
    /// When a CRD was last written.
    written: Timestamp,
    /// The resource version of a CRD, an OperatorCondition or a Secret, of which any change matters.
    pub revision: Option<String>,
}

/// The marks on a CRD whose data a hop or an uninstall has kept.
#[derive(Clone, Debug, PartialEq)]
struct Kept {
    /// The package that has let go of it, unless another extension still holds it.
    package: Option<String>,
    marks: Vec<KeptMark>,
    /// Someone else has written its schemas since.
    is_rewritten: bool,
}

impl Watched {
    fn of(object: &SlimObject) -> Self {
        Self {
            seen: Seen::of(&object.metadata),
            workload: None,
            kept: None,
            written: Timestamp::UNIX_EPOCH,
            revision: None,
        }
    }

    fn of_workload(live: &SlimObject, judge: fn(&SlimObject) -> Health) -> Self {
        let workload = Workload::of(live, judge(live));
        let seen = Seen { scale: Some(workload.scale()), ..Seen::of(&live.metadata) };
        Self { seen, workload: Some(Arc::new(workload)), kept: None, written: Timestamp::UNIX_EPOCH, revision: None }
    }

    fn of_revision(object: &SlimObject) -> Self {
        Self { revision: object.metadata.resource_version.clone(), ..Self::of(object) }
    }

    fn of_crd(crd: &SlimObject) -> Self {
        let package = ownership::annotation(&crd.metadata, marks::KEPT_FOR).map(str::to_owned);
        let marks = KeptMark::all_of(&crd.metadata);
        let kept = (package.is_some() || !marks.is_empty()).then(|| {
            let others =
                crd.metadata.managed_fields.iter().flatten().filter(|it| it.manager.as_deref() != Some(marks::MANAGER));
            let is_rewritten =
                others.filter_map(|it| it.fields_v1.as_ref()).any(|it| !it.0["f:spec"]["f:versions"].is_null());
            Box::new(Kept { package, marks, is_rewritten })
        });
        let times = crd.metadata.managed_fields.iter().flatten().filter_map(|it| it.time.as_ref());
        let written = times.chain(&crd.metadata.creation_timestamp).map(|time| time.0).max();
        Self { kept, written: written.unwrap_or_default(), ..Self::of_revision(crd) }
    }
}

/// Told the kind and name of a changed object, and the extension that it belongs to, or "".
type Changed = Arc<dyn Fn(&str, &str, &str) + Send + Sync>;

/// By group and kind.
type Indexes = HashMap<(String, String), Arc<Index<Watched>>>;

pub struct Watches {
    cluster: Cluster,
    indexes: Mutex<Indexes>,
    changed: Changed,
    pub(super) owner_kinds: OwnerKinds,
    /// Held while an extension lets go of a shared object, so that it is not passed to one that is leaving too.
    pub(in crate::cluster) handover: tokio::sync::Mutex<()>,
}

impl Watches {
    pub fn new(cluster: &Cluster, changed: impl Fn(&str, &str, &str) + Send + Sync + 'static) -> Self {
        Self {
            cluster: cluster.clone(),
            indexes: Mutex::default(),
            changed: Arc::new(changed),
            owner_kinds: OwnerKinds::default(),
            handover: Default::default(),
        }
    }

    /// The index of a kind, which starts on first use. `None` if the cluster does not serve the kind.
    pub async fn of(&self, group: &str, kind: &str) -> Result<Option<Arc<Index<Watched>>>, Problem> {
        let Some(served) = self.cluster.kind(group, kind).await? else { return Ok(None) };
        let id = (group.to_owned(), kind.to_owned());
        let start = || {
            let owned: Selection = Selection { labels: marks::OWNER_NAME, metadata_only: true, ..Selection::default() };
            // With their status, so that health costs no request either.
            let workloads = Selection { metadata_only: false, ..owned };
            let (selection, summarize): (Selection, fn(&SlimObject) -> Watched) = match kind {
                DEPLOYMENT => (workloads, |live| Watched::of_workload(live, rollout::of_deployment)),
                "StatefulSet" => (workloads, |live| Watched::of_workload(live, rollout::of_stateful_set)),
                "DaemonSet" => (workloads, |live| Watched::of_workload(live, rollout::of_daemon_set)),
                JOB => (workloads, |live| Watched::of_workload(live, rollout::of_job)),
                // All of them, so that an API that someone else installs is noticed.
                CRD => (Selection { labels: "", ..owned }, Watched::of_crd),
                OPERATOR_CONDITION | "Secret" => (owned, Watched::of_revision),
                _ => (owned, Watched::of),
            };
            let changed = self.changed.clone();
            let kind = kind.to_owned();
            Arc::new(Index::start(&self.cluster, served, selection, summarize, move |name, watched| {
                changed(&kind, name, &watched.seen.extension)
            }))
        };
        let index = self.indexes.lock().entry(id.clone()).or_insert_with(start).clone();
        if index.synced().await.map_err(Problem::fault)? {
            return Ok(Some(index));
        }
        self.indexes.lock().remove(&id);
        self.cluster.forget(group).await;
        Ok(None)
    }

    /// An object as last seen, if its kind is watched already.
    pub fn anyones(&self, key: &ObjectKey) -> Option<Watched> {
        self.index(key)?.get(&key.namespace, &key.name)
    }

    /// The same, if it is labelled as `extension`'s.
    pub fn own(&self, key: &ObjectKey, extension: &str) -> Option<Watched> {
        self.anyones(key).filter(|watched| watched.seen.extension == extension)
    }

    /// Takes in the reply to one of our own writes, if a watch selects the object.
    pub(in crate::cluster) fn note(&self, key: &ObjectKey, reply: &SlimObject) -> Seen {
        let is_selected = key.kind == CRD || ownership::label(&reply.metadata, marks::OWNER_NAME).is_some();
        match self.index(key) {
            Some(index) if is_selected => index.note(reply).seen,
            _ => Seen::of(&reply.metadata),
        }
    }

    /// The Deployments in a namespace that are labelled as `extension`'s and are not being deleted.
    pub async fn deployments(&self, namespace: &str, extension: &str) -> Result<Vec<(String, Watched)>, Problem> {
        let Some(index) = self.of("apps", DEPLOYMENT).await? else { return Ok(Vec::new()) };
        Ok(index.select(namespace, "", |Watched { seen, .. }| seen.extension == extension && !seen.deleting))
    }

    pub(super) async fn crds(&self) -> Result<Vec<SeenCrd>, Problem> {
        let Some(index) = self.of("apiextensions.k8s.io", CRD).await? else { return Ok(Vec::new()) };
        let seen = index.select("", "", |crd| !crd.seen.deleting).into_iter().map(|(name, crd)| SeenCrd {
            key: ObjectKey::crd(&name),
            written: crd.written,
            is_shared: crd.seen.is_shared,
            kept_for: crd.kept.and_then(|kept| kept.package),
        });
        Ok(seen.collect())
    }

    /// The version of a package that last ran on the data that an uninstall has kept. For a takeover, the mark says
    /// nothing if another installer has written the CRDs since.
    pub async fn kept_version(&self, spec: &ClusterExtensionSpec) -> Result<Option<Version>, Problem> {
        let Some(index) = self.of("apiextensions.k8s.io", CRD).await? else { return Ok(None) };
        let is_ours = |mark: &&KeptMark| mark.is_of(spec.package());
        let marked =
            index.select("", "", |watched| watched.kept.iter().flat_map(|it| &it.marks).any(|it| is_ours(&it)));
        let marked = Vec::from_iter(marked.into_iter().filter_map(|(_, watched)| watched.kept));
        if spec.take_over().is_some() && marked.iter().any(|kept| kept.is_rewritten) {
            return Ok(None);
        }
        // Without a scope in the config, the bundle chooses one, so the marks of all namespaces count.
        let watch = Config::parse(spec.inline_config()).ok().and_then(|config| config.watch_namespace);
        Ok(KeptMark::highest(marked.iter().flat_map(|kept| &kept.marks).filter(is_ours), &watch.unwrap_or_default()))
    }

    fn index(&self, key: &ObjectKey) -> Option<Arc<Index<Watched>>> {
        self.indexes.lock().get(&(key.group.clone(), key.kind.clone())).cloned()
    }
}
