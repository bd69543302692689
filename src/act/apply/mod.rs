//! An extension's objects on the cluster: admitting, writing, repairing and removing them.
//!
//! Objects carry the two owner labels and no ownerReferences. An object that is not ours is never written or deleted:
//! each write to an existing object names its UID, and each first write fails if the object exists.

mod admit;
mod certificates;
pub mod crd_safety;
mod custom_objects;
mod flaps;
pub mod health;
mod manifest;
pub mod migrate;
pub mod ownership;
mod remove;
pub mod rights;
mod watches;
mod write;

pub use admit::{Admission, Admitted};
pub use certificates::Certificates;
pub(crate) use certificates::client_configs;
pub use flaps::Flaps;
pub use manifest::{Desired, Manifest};
pub use remove::{Removal, Removed};
pub use watches::{Seen, Watches};
pub use write::{Applied, Mode};

use crate::cluster::{self, Cluster};
use crate::object::ObjectKey;
use crate::{certs, text};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Cluster(#[from] cluster::Error),
    #[error("{0}")]
    Watch(String),
    #[error(transparent)]
    Certificate(#[from] certs::Error),
    #[error("{}. Nothing is taken over: remove it, or uninstall its owner first", text::list(.0, "; ", 10))]
    Collision(Vec<ownership::Collision>),
    #[error("{0} is labelled as this extension's")]
    Unrecorded(ObjectKey),
    #[error("the cluster does not serve the kind of {0}")]
    Unserved(ObjectKey),
    #[error("namespace {0:?} {1}; ratline never creates one, and goes on once it is there")]
    Namespace(String, &'static str),
    #[error("{0} does not exist; create it, or remove spec.serviceAccount")]
    NoAccount(ObjectKey),
    #[error("{0} lacks these rights (`ratline permissions` prints the RBAC that grants them):\n{rights}", rights = .1.join("\n"))]
    Rights(ObjectKey, Vec<String>),
    #[error("{0}")]
    UnsafeCrds(String),
    #[error("cannot switch off conversion in CRD {0}: {1}")]
    Conversion(String, String),
}

/// Acts on the cluster for one extension.
pub struct Applier<'a> {
    /// The controller's own view, for every read.
    reader: &'a Cluster,
    /// For every write: the extension's account, if it names one.
    writer: Cluster,
    account: Option<ObjectKey>,
    watches: &'a Watches,
    owner: ownership::Owner<'a>,
}

impl<'a> Applier<'a> {
    /// `account` is a ServiceAccount to impersonate.
    pub fn new(
        cluster: &'a Cluster,
        watches: &'a Watches,
        owner: ownership::Owner<'a>,
        account: Option<ObjectKey>,
    ) -> Self {
        let writer =
            account.as_ref().map_or_else(|| cluster.clone(), |key| cluster.impersonating(&key.namespace, &key.name));
        Self { reader: cluster, writer, account, watches, owner }
    }

    pub fn writer(&self) -> &Cluster {
        &self.writer
    }

    pub fn act_as_controller(&mut self) {
        (self.writer, self.account) = (self.reader.clone(), None);
    }

    /// Impersonation works for an account that does not exist, as long as bindings name it. We do not let it.
    pub async fn check_account(&self) -> Result<(), Error> {
        match &self.account {
            Some(account) if self.reader.metadata(account).await?.is_none() => Err(Error::NoAccount(account.clone())),
            _ => Ok(()),
        }
    }
}
