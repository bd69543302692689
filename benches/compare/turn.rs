//! One installer's turn at some extensions. Each gets a new control plane: an API server stays slower for the CRDs that
//! it has had.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::Bench;
use crate::baseline::Batch;
use crate::installer::{Installer, Side};
use crate::report::{Cost, Costs, Line, Target, Unit};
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
    mut costs: Costs,
    mut afterwards: impl FnMut(Turn),
) -> Vec<Line> {
    let work = "↳ beside a baseline that also waits until its CRDs and Deployments work";
    let mut until_in_service = Line::new(work, Unit::Seconds, Target::BaselineTimes(1.25));
    let catalog = bench.images.catalog_of(bundles);
    for run in 0..bench.runs {
        let cluster = control_plane(&["--audit"]);
        let (sent, in_service) = apply_directly(&cluster, objects);
        costs.time.baseline.push(sent.as_secs_f64());
        until_in_service.baseline.push(in_service.as_secs_f64());
        drop(cluster);
        for side in bench.sides(run) {
            let turn = Turn::start(bench, side, &catalog, &["--audit"]);
            let cost = turn.install(bundles);
            costs.add(side, &cost);
            until_in_service.add(side, cost.time.as_secs_f64());
            afterwards(turn);
        }
    }
    let mut lines = costs.lines();
    lines.insert(1, until_in_service);
    lines
}

/// The time until the last write is answered, and until each CRD is served and each Deployment is available.
fn apply_directly(cluster: &Cluster, objects: &[Value]) -> (Duration, Duration) {
    let of_kind = |kind: &'static str| objects.iter().filter(move |object| object["kind"] == kind);
    let (batch, deployments) = (Batch::new(cluster, objects), Follower::new(cluster, "Deployment"));
    let start = Instant::now();
    let sent = batch.send();
    deployments.wait(of_kind("Deployment").count(), |it| {
        it["status"]["observedGeneration"] == 1
            && it["status"]["availableReplicas"].as_i64().unwrap_or(0) == it["spec"]["replicas"]
    });
    for spec in of_kind("CustomResourceDefinition").map(|crd| &crd["spec"]) {
        let version = rig::items(&spec["versions"]).iter().find(|version| version["served"] == true).unwrap();
        let kind = [&spec["group"], &version["name"], &spec["names"]["kind"]].map(text).join("/");
        rig::until("a CRD to be served", || cluster.path(&kind, "").is_ok());
    }
    (sent, start.elapsed())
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
