//! How ratline holds on to an extension, so that its deletion is seen, and seen for what it is.
//!
//! A finalizer makes the deletion wait. An anchor tells whether it was asked for with `--cascade=orphan`, even if
//! ratline was not running at the time. That flag only adds a finalizer, which the garbage collector removes again once
//! it has taken the extension out of its dependents' ownerReferences. Bundle objects have none, so each extension gets
//! one dependent for the purpose, an empty ConfigMap. If that has lost its owner, the user wants orphans. An anchor that
//! is deleted is put back. If it is missing all the same, nobody can tell what was asked, and everything is kept.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::anchors::PREFIX;
use crate::cluster::write::{Own, Writer};
use crate::cluster::{self, Cluster, Metadata};
use crate::controller::Shared;
use crate::decide::api::{self, marks};
use crate::decide::base::object::{self, ObjectKey};
use crate::decide::check::Problem;

/// What a deletion asks for the extension's objects.
#[derive(Clone, Copy, PartialEq)]
pub enum Cascade {
    Delete,
    Orphan,
    Unknown,
}

pub struct Attachment<'a> {
    cluster: &'a Cluster,
    /// The extension's, as our own writes have left it.
    pub metadata: ObjectMeta,
    /// The anchor is known to be in place.
    pub is_anchored: bool,
    extension: ObjectKey,
    anchor: ObjectKey,
}

impl<'a> Attachment<'a> {
    pub fn new(shared: &'a Shared, metadata: ObjectMeta, is_anchored: bool) -> Self {
        let name = metadata.name.as_deref().unwrap_or_default();
        let anchor = ObjectKey::new("", "ConfigMap", &shared.namespace, &format!("{PREFIX}{name}"));
        Self { cluster: &shared.cluster, extension: api::extension_key(name), metadata, is_anchored, anchor }
    }

    pub fn finalizers(&self) -> &[String] {
        self.metadata.finalizers.as_deref().unwrap_or_default()
    }

    pub fn is_deleting(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    /// Sets the finalizer and the anchor. It precedes the first write of any object.
    pub async fn attach(&mut self) -> Result<(), Problem> {
        let is_new = !self.finalizers().iter().any(|finalizer| finalizer == marks::UNINSTALL);
        if is_new {
            self.patch(json!({"finalizers": ([self.finalizers(), &[marks::UNINSTALL.to_owned()]].concat())})).await?;
        }
        if !self.is_anchored && (is_new || !self.read_anchor().await?.is_some_and(|anchor| has_owner(&anchor))) {
            let name = &self.extension.name;
            let uid = &self.metadata.uid;
            let owner = json!({"apiVersion": api::VERSION, "kind": "ClusterExtension", "name": name, "uid": uid});
            self.write_anchor(json!([owner]), json!({"uid": uid})).await?;
        }
        self.is_anchored = true;
        Ok(())
    }

    /// Removes the finalizers that `is_ours` picks, and then the anchor.
    pub async fn detach(&mut self, is_ours: impl Fn(&str) -> bool) -> Result<(), Problem> {
        let others: Vec<&String> = self.finalizers().iter().filter(|finalizer| !is_ours(finalizer)).collect();
        self.patch(json!({"finalizers": others})).await?;
        let Some(anchor) = self.read_anchor().await? else { return Ok(()) };
        Ok(self.anchors().delete(&self.anchor, object::text(&anchor, "/metadata/uid")).await?)
    }

    /// Merges `metadata` into the extension's, unless that has changed since it was read.
    pub async fn patch(&mut self, mut metadata: Value) -> Result<(), Problem> {
        object::set(&mut metadata, &["resourceVersion"], self.metadata.resource_version.clone());
        let patched: Option<Metadata> =
            Own::Extension.on(self.cluster).patch(&self.extension, &json!({"metadata": metadata})).await?;
        self.metadata = ObjectMeta { managed_fields: None, ..patched.ok_or_else(Problem::outdated)?.metadata };
        Ok(())
    }

    pub async fn cascade(&self, is_in_foreground: bool) -> Result<Cascade, cluster::Error> {
        let has = |wanted: &str| self.finalizers().iter().any(|finalizer| finalizer == wanted);
        Ok(match self.read_anchor().await? {
            _ if has("orphan") => Cascade::Orphan,
            Some(anchor) if anchor["data"]["cascade"] == "foreground" => Cascade::Delete,
            _ if is_in_foreground => {
                // Without an owner this one stays, and tells a controller that has restarted.
                self.write_anchor(json!([]), json!({"uid": self.metadata.uid, "cascade": "foreground"})).await?;
                Cascade::Delete
            }
            Some(anchor) if has_owner(&anchor) => Cascade::Delete,
            Some(_) => Cascade::Orphan,
            None if has(marks::UNINSTALL) => Cascade::Unknown,
            // It is still OLM's, and never had an anchor.
            None => Cascade::Delete,
        })
    }

    fn anchors(&self) -> Writer<'_> {
        Own::ConfigMap { home: &self.anchor.namespace }.on(self.cluster)
    }

    async fn write_anchor(&self, owners: Value, data: Value) -> Result<(), cluster::Error> {
        let metadata = json!({"namespace": self.anchor.namespace, "name": self.anchor.name, "ownerReferences": owners});
        let anchor = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data});
        self.anchors().apply::<IgnoredAny>(&anchor).await.map(drop)
    }

    /// The anchor, unless it is of an earlier extension of this name.
    async fn read_anchor(&self) -> Result<Option<Value>, cluster::Error> {
        let anchor: Option<Value> = self.cluster.get(&self.anchor).await?;
        Ok(anchor.filter(|anchor| anchor["data"]["uid"].as_str() == self.metadata.uid.as_deref()))
    }
}

fn has_owner(anchor: &Value) -> bool {
    !object::items(anchor, "/metadata/ownerReferences").is_empty()
}
