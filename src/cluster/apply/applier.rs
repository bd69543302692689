//! Who reads and writes for one extension.

use std::collections::BTreeSet;
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::workload::Workload;
use super::{Error, Watches};
use crate::cluster::records::Store;
use crate::cluster::{self, Cluster, Kind};
use crate::decide::api::ClusterExtensionSpec;
use crate::decide::base::object::ObjectKey;
use crate::decide::fleet::ownership::{Owner, Ownership};

/// Acts on the cluster for one extension.
pub struct Applier<'a> {
    /// The controller's own view, for every read.
    pub(super) reader: &'a Cluster,
    /// For every write: the extension's account, if it names one.
    pub(super) writer: Cluster,
    pub(super) account: Option<ObjectKey>,
    pub(super) watches: &'a Watches,
    pub(super) owner: Owner<'a>,
    pub(super) spec: &'a ClusterExtensionSpec,
    /// Knows who else holds an object. A command that only reads has none.
    pub(super) store: Option<&'a Store>,
    /// For a command that only reads: namespaces that need not exist yet.
    pub(super) coming_namespaces: Option<&'a BTreeSet<String>>,
}

impl<'a> Applier<'a> {
    pub fn new(cluster: &'a Cluster, watches: &'a Watches, extension: &'a str, spec: &'a ClusterExtensionSpec) -> Self {
        let account = spec.account().map(|account| ObjectKey::new("", "ServiceAccount", &spec.namespace, account));
        let owner = Owner { extension, package: spec.package() };
        let writer =
            account.as_ref().map_or_else(|| cluster.clone(), |key| cluster.impersonating(&key.namespace, &key.name));
        Self { reader: cluster, writer, account, watches, owner, spec, store: None, coming_namespaces: None }
    }

    pub fn among(self, store: &'a Store) -> Self {
        Self { store: Some(store), ..self }
    }

    pub fn expecting(self, namespaces: &'a BTreeSet<String>) -> Self {
        Self { coming_namespaces: Some(namespaces), ..self }
    }

    pub fn reader(&self) -> &Cluster {
        self.reader
    }

    pub fn writer(&self) -> &Cluster {
        &self.writer
    }

    /// With the controller's own rights in place of the account's.
    pub fn as_controller(&self) -> Self {
        Self { writer: self.reader.clone(), account: None, ..*self }
    }

    /// Impersonation works for an account that does not exist, as long as bindings name it. We do not let it.
    pub async fn check_account(&self) -> Result<(), Error> {
        match &self.account {
            Some(account) if self.reader.metadata(account).await?.is_none() => Err(Error::NoAccount(account.clone())),
            _ => Ok(()),
        }
    }

    /// One of the extension's Deployments, as the watch last showed it.
    pub(super) fn workload(&self, key: &ObjectKey) -> Option<Arc<Workload>> {
        self.watches.seen(key, self.owner.extension)?.workload
    }

    /// A merge patch that only protects an object from a later deletion. If the account may not make it, the controller
    /// does: that gives the account nothing, and no data is lost for want of a right.
    pub(super) async fn safeguard(
        &self,
        kind: Option<&Kind>,
        key: &ObjectKey,
        patch: &Value,
    ) -> Result<(), cluster::Error> {
        let preferred = if kind.is_none() { self.reader.kind(&key.group, &key.kind).await? } else { None };
        let Some(kind) = kind.or(preferred.as_deref()) else { return Ok(()) };
        match self.writer.patch_at::<IgnoredAny>(kind, key, patch).await {
            Err(error) if error.code() == Some(403) && self.account.is_some() => {
                self.reader.patch_at::<IgnoredAny>(kind, key, patch).await.map(drop)
            }
            patched => patched.map(drop),
        }
    }

    /// The metadata of an object, if it exists and is ours.
    pub async fn own_metadata(&self, key: &ObjectKey) -> Result<Option<ObjectMeta>, cluster::Error> {
        Ok(self.reader.metadata(key).await?.filter(|metadata| self.owner.judge(metadata, true) == Ownership::Ours))
    }
}
