//! Knowing that a deletion was asked for with `--cascade=orphan`, even if ratline was not running at the time.
//!
//! That flag only adds a finalizer, which the garbage collector removes again once it has taken the extension out of
//! its dependents' ownerReferences. Bundle objects have none, so each extension gets one dependent for the purpose:
//! an empty ConfigMap. If that has lost its owner while the extension is being deleted, the user wants orphans.

use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::pass::Pass;
use crate::api;
use crate::cluster;
use crate::object::{self, ObjectKey};

impl Pass<'_> {
    /// `is_new` saves the look at whether it is there already.
    pub(super) async fn set_anchor(&self, is_new: bool) -> Result<(), cluster::Error> {
        if !is_new && self.anchor().await?.is_some_and(|anchor| has_owner(&anchor)) {
            return Ok(());
        }
        let (key, uid) = (self.anchor_key(), &self.metadata.uid);
        let owner = json!({"apiVersion": api::VERSION, "kind": "ClusterExtension", "name": self.name, "uid": uid});
        let metadata = json!({"namespace": key.namespace, "name": key.name, "ownerReferences": [owner]});
        let anchor = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"uid": uid}});
        self.context.shared.cluster.apply::<IgnoredAny>(&anchor).await.map(drop)
    }

    pub(super) async fn wants_orphans(&self) -> Result<bool, cluster::Error> {
        let asked = self.metadata.finalizers.iter().flatten().any(|finalizer| finalizer == "orphan");
        Ok(asked || self.anchor().await?.is_some_and(|anchor| !has_owner(&anchor)))
    }

    pub(super) async fn delete_anchor(&self) -> Result<(), cluster::Error> {
        let Some(anchor) = self.anchor().await? else { return Ok(()) };
        self.context.shared.cluster.delete(&self.anchor_key(), object::text(&anchor, "/metadata/uid")).await
    }

    /// The anchor, unless it is of an earlier extension of this name.
    async fn anchor(&self) -> Result<Option<Value>, cluster::Error> {
        let anchor: Option<Value> = self.context.shared.cluster.get(&self.anchor_key()).await?;
        Ok(anchor.filter(|anchor| anchor["data"]["uid"].as_str() == self.metadata.uid.as_deref()))
    }

    fn anchor_key(&self) -> ObjectKey {
        ObjectKey::new("", "ConfigMap", &self.context.shared.namespace, &format!("ratline.anchor.{}", self.name))
    }
}

fn has_owner(anchor: &Value) -> bool {
    !object::items(anchor, "/metadata/ownerReferences").is_empty()
}
