//! One watch for each kind, selected by label and shared by all extensions.
//!
//! Drift is read from `managedFields`: whoever changes or removes a field that we applied takes it out of our set.
//! So a digest of that set tells whether an object needs repair, with no request and no comparison of values, and
//! fields that we never declared can change freely.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::Error;
use super::workload::Workload;
use crate::cluster::index::{Index, SlimObject};
use crate::cluster::{Cluster, Selection};
use crate::decide::api::marks;
use crate::decide::base::object::{self, CRD, DEPLOYMENT, ObjectKey};
use crate::decide::base::version::{self, Version};
use crate::decide::bundle::OPERATOR_CONDITION;
use crate::decide::bundle::customize::ignore;
use crate::decide::fleet::ownership;

/// What is known of a live object.
#[derive(Clone, Debug, PartialEq)]
pub struct Seen {
    pub uid: String,
    /// The extension that its labels name, or "".
    pub extension: String,
    /// The digest of the manifest that was last applied.
    pub manifest: String,
    /// Changes when another manifest is applied, or someone else touches a field of ours that is not ignored.
    pub stamp: String,
    pub deleting: bool,
    is_shared: bool,
    /// Of a Deployment.
    pub workload: Option<Arc<Workload>>,
    /// Of a CRD that an uninstall has kept: the package, and the version that ran last.
    kept: Option<(String, String)>,
    /// The resource version of a CRD, an OperatorCondition or a Secret, of which any change matters.
    pub revision: Option<String>,
}

impl Seen {
    fn of(SlimObject { metadata, .. }: &SlimObject) -> Self {
        let manifest = ownership::annotation(metadata, marks::MANIFEST).unwrap_or_default();
        let fields = ownership::applied_fields(metadata).and_then(|entry| entry.fields_v1.as_ref());
        let fields = match (fields, ownership::annotation(metadata, ignore::ANNOTATION)) {
            (None, _) => String::new(),
            (Some(fields), None) => fields.0.to_string(),
            (Some(fields), Some(ignored)) => {
                let mut fields = fields.0.clone();
                ignore::subtract(&mut fields, ignored);
                fields.to_string() + ignored
            }
        };
        Self {
            uid: metadata.uid.clone().unwrap_or_default(),
            extension: ownership::extension(metadata).unwrap_or_default().to_owned(),
            manifest: manifest.to_owned(),
            stamp: object::digest(fields + manifest),
            deleting: metadata.deletion_timestamp.is_some(),
            is_shared: ownership::annotation(metadata, marks::SHARED).is_some(),
            workload: None,
            kept: None,
            revision: None,
        }
    }

    fn of_deployment(deployment: &SlimObject) -> Self {
        Self { workload: Some(Arc::new(Workload::of(deployment))), ..Self::of(deployment) }
    }

    fn of_revision(object: &SlimObject) -> Self {
        let ObjectMeta { resource_version, .. } = &object.metadata;
        Self { revision: resource_version.clone(), ..Self::of(object) }
    }

    fn of_crd(crd: &SlimObject) -> Self {
        let kept = ownership::kept(&crd.metadata).map(|(package, version)| (package.to_owned(), version.to_owned()));
        Self { kept, ..Self::of_revision(crd) }
    }
}

/// Told the kind and name of a changed object, and the extension that it belongs to, or "".
type Changed = Arc<dyn Fn(&str, &str, &str) + Send + Sync>;

/// By group and kind.
type Indexes = HashMap<(String, String), Arc<Index<Seen>>>;

pub struct Watches {
    cluster: Cluster,
    indexes: Mutex<Indexes>,
    changed: Changed,
    /// Held while an extension lets go of a shared object, so that it is not passed to one that is leaving too.
    pub(super) handover: tokio::sync::Mutex<()>,
}

impl Watches {
    pub fn new(cluster: &Cluster, changed: impl Fn(&str, &str, &str) + Send + Sync + 'static) -> Self {
        Self {
            cluster: cluster.clone(),
            indexes: Mutex::default(),
            changed: Arc::new(changed),
            handover: Default::default(),
        }
    }

    /// The index of a kind, which starts on first use. `None` if the cluster does not serve the kind.
    pub async fn of(&self, group: &str, kind: &str) -> Result<Option<Arc<Index<Seen>>>, Error> {
        let Some(served) = self.cluster.kind(group, kind).await? else { return Ok(None) };
        let id = (group.to_owned(), kind.to_owned());
        let start = || {
            let owned: Selection = Selection { namespace: "", labels: marks::OWNER_NAME, metadata_only: true };
            let (selection, summarize): (Selection, fn(&SlimObject) -> Seen) = match kind {
                // With its status, so that health costs no request either.
                DEPLOYMENT => (Selection { metadata_only: false, ..owned }, Seen::of_deployment),
                // All of them, so that an API that someone else installs is noticed.
                CRD => (Selection { labels: "", ..owned }, Seen::of_crd),
                OPERATOR_CONDITION | "Secret" => (owned, Seen::of_revision),
                _ => (owned, Seen::of),
            };
            let (changed, kind) = (self.changed.clone(), kind.to_owned());
            Arc::new(Index::start(&self.cluster, served, selection, summarize, move |name, seen| {
                changed(&kind, name, &seen.extension)
            }))
        };
        let index = self.lock().entry(id.clone()).or_insert_with(start).clone();
        if index.synced().await.map_err(Error::Watch)? {
            return Ok(Some(index));
        }
        self.lock().remove(&id);
        self.cluster.forget(group).await;
        Ok(None)
    }

    /// An object as last seen, if its kind is watched already and it is labelled as `extension`'s.
    pub fn seen(&self, key: &ObjectKey, extension: &str) -> Option<Seen> {
        self.anyones(key).filter(|seen| seen.extension == extension)
    }

    /// Whether the watch shows this CRD, be it anyone's.
    pub(super) fn shows_crd(&self, key: &ObjectKey) -> bool {
        self.anyones(key).is_some()
    }

    /// Whether an object is or was shared.
    pub fn is_shared(&self, key: &ObjectKey) -> bool {
        self.anyones(key).is_some_and(|seen| seen.is_shared)
    }

    /// Whether an object is shared, and another extension writes it.
    pub fn is_guest(&self, key: &ObjectKey, extension: &str) -> bool {
        self.anyones(key)
            .is_some_and(|seen| seen.is_shared && !seen.extension.is_empty() && seen.extension != extension)
    }

    fn anyones(&self, key: &ObjectKey) -> Option<Seen> {
        let index = self.lock().get(&(key.group.clone(), key.kind.clone()))?.clone();
        index.get(&key.namespace, &key.name)
    }

    /// The Deployments in a namespace that are labelled as `extension`'s and are not being deleted.
    pub async fn deployments(&self, namespace: &str, extension: &str) -> Result<Vec<(String, Seen)>, Error> {
        let Some(index) = self.of("apps", DEPLOYMENT).await? else { return Ok(Vec::new()) };
        Ok(index.select(namespace, "", |seen| seen.extension == extension && !seen.deleting))
    }

    /// The version of a package that last ran on the data that an uninstall has kept.
    pub async fn kept_version(&self, package: &str) -> Result<Option<Version>, Error> {
        let Some(index) = self.of("apiextensions.k8s.io", CRD).await? else { return Ok(None) };
        let kept = index.select("", "", |seen| seen.kept.as_ref().is_some_and(|(name, _)| name == package));
        Ok(kept.into_iter().filter_map(|(_, seen)| seen.kept?.1.parse().ok()).max_by(version::compare))
    }

    fn lock(&self) -> std::sync::MutexGuard<'_, Indexes> {
        self.indexes.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
