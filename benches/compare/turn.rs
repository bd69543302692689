//! One installer's turn at some extensions. Each gets a new control plane: an API server stays slower for the CRDs that
//! it has had.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use crate::Bench;
use crate::baseline::Batch;
use crate::installer::{Installer, Side};
use crate::report::{Cost, Costs};
use crate::resources::{self, Follower, NAMESPACE, has_reached};
use crate::rig::{self, Audited, Bundle, Cluster, text};

/// Long enough for whatever a change set off to have ended.
pub const AFTERMATH: Duration = Duration::from_secs(3);

/// An installer that serves a catalog on a new control plane.
pub struct Turn<'a> {
    pub side: &'a Side,
    pub installer: Installer,
    pub extensions: Follower,
    pub cluster: Arc<Cluster>,
}

impl<'a> Turn<'a> {
    pub fn start(bench: &Bench, side: &'a Side, catalog: &str, cluster_arguments: &[&str]) -> Self {
        let cluster = control_plane(cluster_arguments);
        let installer = Installer::start(side, &cluster, &bench.images.registry);
        resources::serve(&cluster, &Follower::new(&cluster, "ClusterCatalog"), catalog);
        Self { side, installer, extensions: Follower::new(&cluster, "ClusterExtension"), cluster }
    }

    /// From the first apply until the last is installed.
    pub fn install(&self, bundles: &[Bundle]) -> Cost {
        let manifests: Vec<Value> =
            bundles.iter().map(|it| resources::extension(self.side, &it.package, None)).collect();
        let batch = Batch::new(&self.cluster, &manifests);
        let is_installed = |extension: &Value| {
            let name = text(&extension["metadata"]["name"]);
            bundles.iter().any(|bundle| bundle.package == name && has_reached(extension, &bundle.version))
        };
        let cost = self.installer.cost(|| {
            batch.send();
            self.extensions.wait(bundles.len(), is_installed);
        });
        assert!(self.cluster.list("Deployment", NAMESPACE, "").len() >= bundles.len());
        cost
    }

    pub fn pin(&self, package: &str, version: &str) {
        self.cluster.apply(&resources::extension(self.side, package, Some(version)));
        self.extensions.wait(1, |extension| has_reached(extension, version));
    }

    /// ratline's requests during `work`, but for the Lease.
    pub fn requests_during<T>(&self, work: impl FnOnce() -> T) -> (T, Vec<Audited>) {
        let before = self.cluster.requests("").len();
        let outcome = work();
        let requests = self.cluster.requests("").split_off(before);
        (outcome, requests.into_iter().filter(|request| request.resource != "leases").collect())
    }
}

/// Measures each side on `bundles`, beside a baseline that applies their `objects` straight to the API server.
/// `afterwards` is shown each turn once it has been measured.
pub fn install_by_turns(
    bench: &Bench,
    bundles: &[Bundle],
    objects: &[Value],
    costs: &mut Costs,
    mut afterwards: impl FnMut(Turn),
) {
    let catalog = bench.images.catalog_of(bundles);
    for run in 0..bench.runs {
        let cluster = control_plane(&[]);
        costs.time.baseline.push(Batch::new(&cluster, objects).send().as_secs_f64());
        drop(cluster);
        for side in bench.sides(run) {
            let turn = Turn::start(bench, side, &catalog, &["--audit"]);
            costs.add(side, &turn.install(bundles));
            afterwards(turn);
        }
    }
}

/// With the kinds, the namespace and the account that either side needs.
pub fn control_plane(arguments: &[&str]) -> Arc<Cluster> {
    let cluster = Cluster::start(arguments);
    cluster.prepare();
    resources::admit_operators(&cluster);
    resources::define_cert_manager_kinds(&cluster);
    cluster
}

/// The objects that installing `bundle` comes down to, unless ratline refuses it.
pub fn render(bundle: &Bundle) -> Option<Vec<Value>> {
    let folder = tempfile::tempdir().unwrap();
    rig::write_files(folder.path(), &bundle.files());
    let mut command = rig::ratline();
    let output = command.args(["render", "--namespace", NAMESPACE, "-o", "json"]).arg(folder.path()).output().unwrap();
    output
        .status
        .success()
        .then(|| rig::items(&serde_json::from_slice::<Value>(&output.stdout).unwrap()["items"]).into())
}
