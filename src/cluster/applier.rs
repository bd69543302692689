//! Who reads and writes for one extension.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::json;
use tokio::sync::Mutex;

use super::observe::{Watches, Workload};
use super::records::Store;
use super::{Cluster, Error};
use crate::decide::api::{ClusterExtensionSpec, WayOut};
use crate::decide::base::object::ObjectKey;
use crate::decide::check::Problem;
use crate::decide::fleet::Fleet;
use crate::decide::fleet::ownership::{Owner, Ownership};

/// Acts on the cluster for one extension.
pub struct Applier<'a> {
    /// The controller's own view, for every read.
    pub(super) reader: &'a Cluster,
    /// For every write: the extension's account, if it names one.
    pub(super) writer: Cluster,
    pub(super) account: Option<ObjectKey>,
    pub(super) watches: Arc<Watches>,
    pub(super) owner: Owner<'a>,
    pub(super) spec: &'a ClusterExtensionSpec,
    others: Others<'a>,
    /// Held while a CRD is in memory as a tree.
    pub(super) crd_turn: Mutex<()>,
}

/// Who knows the other extensions.
#[derive(Clone, Copy)]
enum Others<'a> {
    Controller(&'a Store),
    /// As a command has read them.
    Command(&'a Fleet),
}

impl<'a> Applier<'a> {
    pub fn of_controller(
        cluster: &'a Cluster,
        watches: &Arc<Watches>,
        store: &'a Store,
        extension: &'a str,
        spec: &'a ClusterExtensionSpec,
    ) -> Self {
        Self::new(cluster, watches.clone(), Others::Controller(store), extension, spec)
    }

    /// It starts no watch.
    pub fn of_command(
        cluster: &'a Cluster,
        fleet: &'a Fleet,
        extension: &'a str,
        spec: &'a ClusterExtensionSpec,
    ) -> Self {
        Self::new(cluster, Arc::new(Watches::new(cluster, |_, _, _| {})), Others::Command(fleet), extension, spec)
    }

    fn new(
        cluster: &'a Cluster,
        watches: Arc<Watches>,
        others: Others<'a>,
        extension: &'a str,
        spec: &'a ClusterExtensionSpec,
    ) -> Self {
        let account = spec.account().map(|account| ObjectKey::new("", "ServiceAccount", &spec.namespace, account));
        let owner = Owner { extension, package: spec.package() };
        let writer =
            account.as_ref().map_or_else(|| cluster.clone(), |key| cluster.impersonating(&key.namespace, &key.name));
        Self { reader: cluster, writer, account, watches, owner, spec, others, crd_turn: Mutex::default() }
    }

    pub fn reader(&self) -> &Cluster {
        self.reader
    }

    /// With the rights of the extension's account or, if not `as_account`, of whoever runs ratline.
    pub fn with_rights(&self, as_account: bool) -> Self {
        let same = Self::new(self.reader, self.watches.clone(), self.others, self.owner.extension, self.spec);
        if as_account { same } else { Self { writer: self.reader.clone(), account: None, ..same } }
    }

    pub async fn has_lost_account(&self) -> Result<bool, Error> {
        let Some(account) = &self.account else { return Ok(false) };
        Ok(self.reader.metadata(account).await?.is_none())
    }

    /// Impersonation works for an account that does not exist, as long as bindings name it. We do not let it.
    pub async fn check_account(&self) -> Result<(), Problem> {
        let (Some(account), true) = (&self.account, self.has_lost_account().await?) else { return Ok(()) };
        let way_out = WayOut::new("use ratline's own rights", json!({"serviceAccount": null}));
        Err(Problem::stall(format!("{account} does not exist; create it, or remove spec.serviceAccount"))
            .with_way_out(way_out))
    }

    pub(super) fn has_watches(&self) -> bool {
        matches!(self.others, Others::Controller(_))
    }

    /// The namespace of the controller's records.
    pub(super) fn home(&self) -> Option<&str> {
        if let Others::Controller(store) = self.others { Some(store.namespace()) } else { None }
    }

    /// Another holder of an object. If there is none and the extension `is_leaving` it, nobody may join it any more.
    pub(super) fn heir(&self, key: &ObjectKey, is_leaving: bool) -> Option<String> {
        let other = |fleet: &Fleet| fleet.others(self.owner.extension, key).next().map(str::to_owned);
        match self.others {
            Others::Controller(store) if is_leaving => store.fleet().heir(self.owner.extension, key),
            Others::Controller(store) => other(&store.fleet()),
            Others::Command(fleet) => other(fleet),
        }
    }

    pub(super) fn let_go(&self, key: &ObjectKey) {
        if let Others::Controller(store) = self.others {
            store.fleet().let_go(self.owner.extension, key);
        }
    }

    /// One of the extension's workloads, as the watch last showed it.
    pub(super) fn workload(&self, key: &ObjectKey) -> Option<Arc<Workload>> {
        self.watches.own(key, self.owner.extension)?.workload
    }

    /// The metadata of an object, if it exists and is ours.
    pub async fn own_metadata(&self, key: &ObjectKey) -> Result<Option<ObjectMeta>, Error> {
        Ok(self.reader.metadata(key).await?.filter(|metadata| self.owner.judge(metadata, true) == Ownership::Ours))
    }
}
