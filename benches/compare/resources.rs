//! The manifests that both installers are given, and waits that end with the watch event that satisfies them.

use std::collections::BTreeSet;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use serde_json::{Value, json};

use crate::installer::Side;
use crate::rig::{Cluster, Condition, Watch, merge, text};

pub const CATALOG: &str = "bench";
/// Where every operator is installed.
pub const NAMESPACE: &str = "operators";
const ACCOUNT: &str = "installer";

/// How long a wait may go without any event. It bounds a hang; it measures nothing.
const SILENCE: Duration = Duration::from_secs(300);

/// Follows all objects of a kind.
pub struct Follower {
    changes: Receiver<Value>,
    _watch: Watch,
}

impl Follower {
    pub fn new(cluster: &Cluster, kind: &str) -> Self {
        let (sender, changes) = mpsc::channel::<Value>();
        Self { changes, _watch: cluster.watch(kind, "", "", move |_, object| drop(sender.send(object.clone()))) }
    }

    /// Waits until `count` objects have been seen `done`.
    pub fn wait(&self, count: usize, done: impl Fn(&Value) -> bool) {
        let mut finished: BTreeSet<String> = BTreeSet::new();
        let mut last = Value::Null;
        while finished.len() < count {
            let Ok(object) = self.changes.recv_timeout(SILENCE) else {
                panic!("stuck at {} of {count}; the last unfinished status was {:#}", finished.len(), last["status"]);
            };
            if done(&object) {
                finished.insert(text(&object["metadata"]["name"]));
            } else {
                last = object;
            }
        }
    }
}

/// Points the catalog at `reference`, which is by digest, and waits until that is served.
pub fn serve(cluster: &Cluster, catalogs: &Follower, reference: &str) {
    cluster.apply(&catalog(reference));
    catalogs.wait(1, |catalog| {
        catalog["status"]["resolvedSource"]["image"]["ref"] == reference && Condition::of(catalog, "Serving").is("True")
    });
}

pub fn catalog(reference: &str) -> Value {
    manifest("ClusterCatalog", CATALOG, json!({"source": {"type": "Image", "image": {"ref": reference}}}))
}

/// Deletes the catalog. Its installer must still run, for the finalizer.
pub fn withdraw(cluster: &Cluster) {
    cluster.delete("ClusterCatalog", CATALOG);
    cluster.gone("ClusterCatalog", CATALOG);
}

/// The peer cannot do without a ServiceAccount. It is spared its CRD check, which would also stop real upgrades.
pub fn extension(side: &Side, package: &str, version: Option<&str>) -> Value {
    let mut spec = json!({"namespace": NAMESPACE, "source": {"sourceType": "Catalog", "catalog": {}}});
    merge(&mut spec, json!({"source": {"catalog": {"packageName": package, "version": version}}}));
    if let Side::Peer(_) = side {
        spec["serviceAccount"] = json!({"name": ACCOUNT});
        spec["install"] = json!({"preflight": {"crdUpgradeSafety": {"enforcement": "None"}}});
    }
    manifest("ClusterExtension", package, spec)
}

pub fn has_reached(extension: &Value, version: &str) -> bool {
    extension["status"]["install"]["bundle"]["version"] == version
        && Condition::of(extension, "Progressing").is("True/Succeeded")
}

/// Makes the operators' namespace, and a cluster-admin in it.
pub fn admit_operators(cluster: &Cluster) {
    cluster.create_namespace(NAMESPACE);
    cluster.kubectl(&["--namespace", NAMESPACE, "create", "serviceaccount", ACCOUNT]);
    let account = format!("--serviceaccount={NAMESPACE}:{ACCOUNT}");
    cluster.kubectl(&["create", "clusterrolebinding", ACCOUNT, "--clusterrole=cluster-admin", &account]);
}

/// The peer leaves a webhook's certificate to cert-manager. Nothing here issues it, but the kinds must exist.
pub fn define_cert_manager_kinds(cluster: &Cluster) {
    for kind in ["Certificate", "Issuer"] {
        cluster.define_kind("cert-manager.io/v1", kind, "Namespaced");
    }
}

fn manifest(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "olm.operatorframework.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}
