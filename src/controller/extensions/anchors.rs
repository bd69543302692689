//! What the watches show of the extensions' anchors, which [`super::attachment`] explains.

use std::collections::HashMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use parking_lot::{Mutex, MutexGuard};
use serde_json::json;

use crate::cluster::index::{Index, SlimObject};
use crate::cluster::{self, Selection};
use crate::controller::Shared;

pub const PREFIX: &str = "ratline.anchor.";

pub struct Anchors {
    namespace: String,
    /// The UID of each anchor's owner.
    index: Index<Option<String>>,
    /// By name, the UIDs of extensions that are deleted with `--cascade=foreground`. The garbage collector deletes the
    /// anchors of these, and then the finalizer that showed it.
    in_foreground: Mutex<HashMap<String, Option<String>>>,
}

impl Anchors {
    /// `wake` is told the name of each extension whose anchor comes or goes.
    pub async fn watch(shared: &Shared, wake: impl Fn(&str) + Send + Sync + 'static) -> Result<Self, cluster::Error> {
        let kind = shared.cluster.kind_of(&json!({"apiVersion": "v1", "kind": "ConfigMap"})).await?;
        let selection = Selection { namespace: &shared.namespace, metadata_only: true, ..Selection::default() };
        let changed = move |name: &str, _: &Option<String>| name.strip_prefix(PREFIX).into_iter().for_each(&wake);
        let owner = |anchor: &SlimObject| Some(anchor.metadata.owner_references.as_ref()?.first()?.uid.clone());
        let index = Index::start(&shared.cluster, kind, selection, owner, changed);
        // Without the list, each extension reads its own anchor.
        _ = index.synced().await;
        Ok(Self { namespace: shared.namespace.clone(), index, in_foreground: Mutex::default() })
    }

    /// Whether an extension's anchor is in place. One that `was_in_place` still counts once it has lost its owner,
    /// because that is the sign of `--cascade=orphan`, and must not be mended.
    pub fn is_in_place(&self, extension: &ObjectMeta, was_in_place: bool) -> bool {
        let owner = self.index.get(&self.namespace, &format!("{PREFIX}{}", name(extension)));
        owner.is_some_and(|owner| was_in_place || (owner.is_some() && owner == extension.uid))
    }

    pub fn observe(&self, extension: &ObjectMeta) {
        if extension.finalizers.iter().flatten().any(|finalizer| finalizer == "foregroundDeletion") {
            self.in_foreground().insert(name(extension).to_owned(), extension.uid.clone());
        }
    }

    pub fn is_deleted_in_foreground(&self, extension: &ObjectMeta) -> bool {
        self.in_foreground().get(name(extension)) == Some(&extension.uid)
    }

    pub fn forget(&self, extension: &str) {
        self.in_foreground().remove(extension);
    }

    fn in_foreground(&self) -> MutexGuard<'_, HashMap<String, Option<String>>> {
        self.in_foreground.lock()
    }
}

fn name(extension: &ObjectMeta) -> &str {
    extension.name.as_deref().unwrap_or_default()
}
