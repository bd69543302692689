//! The rows about extensions. Each turn gets a new control plane: an API server stays slower for the CRDs it has had.
//!
//! The peer does not wait for pods, so the sample operator's Deployment has no replicas.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::Bench;
use crate::baseline::Batch;
use crate::installer::{Installer, Side};
use crate::report::{Cost, Costs, Line, Target, Unit};
use crate::resources::{self, Follower, NAMESPACE, has_reached};
use crate::rig::{self, Audited, Bundle, Cluster};

const COUNT: usize = 100;
const FIRST: &str = "1.0.0";
const NEXT: &str = "1.1.0";
const REST: Duration = Duration::from_secs(60);
/// Long enough for whatever a change set off to have ended.
const AFTERMATH: Duration = Duration::from_secs(3);
const ARGOCD: [&str; 14] = [
    "0.1.0", "0.2.0", "0.2.1", "0.3.0", "0.4.0", "0.5.0", "0.6.0", "0.7.0", "0.8.0", "0.9.0", "0.9.1", "0.9.2",
    "0.10.0", "0.10.1",
];

/// An installer that serves a catalog on a new control plane.
struct Turn<'a> {
    side: &'a Side,
    installer: Installer,
    extensions: Follower,
    cluster: Arc<Cluster>,
}

impl<'a> Turn<'a> {
    fn start(bench: &Bench, side: &'a Side, catalog: &str, cluster_arguments: &[&str]) -> Self {
        let cluster = Cluster::start(cluster_arguments);
        resources::admit_operators(&cluster);
        let installer = Installer::start(side, &cluster, &bench.images.registry);
        resources::serve(&cluster, &Follower::new(&cluster, "ClusterCatalog"), catalog);
        Self { side, installer, extensions: Follower::new(&cluster, "ClusterExtension"), cluster }
    }

    /// From the first apply until the last is installed.
    fn install(&self, bundles: &[Bundle]) -> Cost {
        let manifests: Vec<Value> =
            bundles.iter().map(|it| resources::extension(self.side, &it.package, None)).collect();
        let batch = Batch::new(&self.cluster, &manifests);
        let cost = self.installer.cost(|| {
            batch.send();
            self.extensions.wait(bundles.len(), |extension| has_reached(extension, FIRST));
        });
        assert_eq!(self.cluster.list("Deployment", NAMESPACE, "").len(), bundles.len());
        cost
    }

    fn pin(&self, package: &str, version: &str) {
        self.cluster.apply(&resources::extension(self.side, package, Some(version)));
        self.extensions.wait(1, |extension| has_reached(extension, version));
    }

    /// ratline's requests during `work`, but for the Lease.
    fn requests_during<T>(&self, work: impl FnOnce() -> T) -> (T, Vec<Audited>) {
        let before = self.cluster.requests("").len();
        let outcome = work();
        let requests = self.cluster.requests("").split_off(before);
        (outcome, requests.into_iter().filter(|request| request.resource != "leases").collect())
    }
}

pub fn install(bench: &Bench) -> Vec<Line> {
    let bundles = samples("small", COUNT);
    let catalog = bench.images.catalog_of(&bundles);
    let objects: Vec<Value> = bundles.iter().flat_map(render).collect();
    let work = format!("{COUNT} extensions at once ({} objects), until all are installed", objects.len());
    let mut costs = Costs::new(work, Target::PeerOver(5.0).or(Target::BaselineTimes(1.5)));
    for run in 0..bench.runs {
        let cluster = Cluster::start(&[]);
        cluster.prepare();
        resources::admit_operators(&cluster);
        costs.time.baseline.push(Batch::new(&cluster, &objects).send().as_secs_f64());
        drop(cluster);
        for side in bench.sides(run) {
            costs.add(side, &Turn::start(bench, side, &catalog, &[]).install(&bundles));
        }
    }
    costs.lines()
}

/// These bundles have no CRD: with a thousand, the row would measure the API server's discovery.
pub fn scale(bench: &Bench) -> Vec<Line> {
    let bundles: Vec<Bundle> = samples("plain", 10 * COUNT).into_iter().map(Bundle::without_crd).collect();
    let catalog = bench.images.catalog_of(&bundles);
    let mut costs = Costs::tenfold("1,000 extensions without CRDs; the baseline is 100", Target::None);
    for _ in 0..bench.runs {
        let install = |bundles: &[Bundle]| Turn::start(bench, &Side::Ratline, &catalog, &[]).install(bundles);
        costs.add_baseline(&install(&bundles[..COUNT]));
        costs.add(&Side::Ratline, &install(&bundles));
    }
    costs.lines()
}

/// Installs once for each side, with the audit log on. That log has only ratline's requests.
pub fn steady(bench: &Bench) -> Vec<Line> {
    let bundles = samples("small", COUNT);
    let changed: &str = &bundles[0].package;
    let old = bench.images.catalog_of(&bundles);
    let new = bench.images.catalog_of(&[&bundles[..], &[sample(changed, NEXT).replaces(FIRST)]].concat());
    let mut update = Costs::new("A catalog update for one of the 100, until it is upgraded", Target::None);
    let mut others = Line::new("↳ API requests for the other 99", Unit::Count, Target::Zero);
    let mut rest: Vec<Line> = Vec::new();
    for side in &bench.sides {
        let turn = Turn::start(bench, side, &old, &["--audit"]);
        turn.install(&bundles);
        std::thread::sleep(AFTERMATH);
        let (cost, mut requests) = turn.requests_during(|| {
            let cost = turn.installer.cost(|| {
                turn.cluster.apply(&resources::catalog(&new));
                turn.extensions.wait(1, |extension| has_reached(extension, NEXT));
            });
            std::thread::sleep(AFTERMATH);
            cost
        });
        update.add(side, &cost);
        if let Side::Ratline = side {
            let is_for_it = |request: &Audited| request.uri.contains(changed) || request.name.contains(changed);
            assert!(requests.iter().any(is_for_it), "the audit log does not show the upgrade");
            // The catalog is read and written for its own sake, and every step looks at the shared namespace.
            let is_shared = |request: &Audited| [resources::CATALOG, NAMESPACE].contains(&request.name.as_str());
            requests.retain(|request| !is_for_it(request) && !is_shared(request));
            others.add(side, count_unwanted(&requests));
            rest.extend(at_rest(&turn));
            rest.push(repair(&turn, &bundles[1..=usize::from(bench.runs).min(COUNT - 1)]));
        }
    }
    update.lines().into_iter().chain([others]).chain(rest).collect()
}

fn at_rest(turn: &Turn) -> [Line; 2] {
    let (cost, mut requests) = turn.requests_during(|| turn.installer.cost(|| std::thread::sleep(REST)));
    requests.retain(|request| !matches!(request.verb.as_str(), "get" | "list" | "watch"));
    let mut writes = Line::new("A minute at rest with 100: writes but the Lease", Unit::Count, Target::Zero);
    writes.add(turn.side, count_unwanted(&requests));
    let mut cpu = Line::new("↳ share of a core", Unit::Percent, Target::Under(0.5));
    cpu.add(turn.side, 100.0 * cost.cpu.div_duration_f64(cost.time));
    [writes, cpu]
}

fn repair(turn: &Turn, victims: &[Bundle]) -> Line {
    let mut line = Line::new("A deleted Deployment, until it is back", Unit::Seconds, Target::Under(1.0));
    for Bundle { package, .. } in victims {
        let name = format!("{NAMESPACE}/{package}");
        let old = turn.cluster.object("Deployment", &name)["metadata"]["uid"].take();
        let deployments = Follower::new(&turn.cluster, "Deployment");
        deployments.wait(COUNT, |_| true);
        let start = Instant::now();
        turn.cluster.delete("Deployment", &name);
        deployments.wait(1, |it| it["metadata"]["name"] == **package && it["metadata"]["uid"] != old);
        line.add(turn.side, start.elapsed().as_secs_f64());
    }
    line
}

/// ratline is told the goal, and waits for each hop's pod. The peer is pinned to each hop in turn, and waits for none.
pub fn argocd(bench: &Bench) -> Vec<Line> {
    let work = "argocd-operator from 0.1.0 to 0.10.1, 13 hops";
    if !rig::root().join("../shared/corpus").exists() {
        return vec![Line::new(format!("{work}: needs the corpus in ../shared"), Unit::Seconds, Target::PeerOver(1.0))];
    }
    let dir = rig::corpus::dir("argocd-operator");
    let catalog = bench.images.catalog_of(&ARGOCD.map(|version| Bundle::from_dir(&dir.join(version))));
    let mut costs = Costs::new(work, Target::PeerOver(1.0));
    costs.memory = Line::new("↳ peak memory", Unit::MiB, Target::None);
    for side in (0..bench.runs).flat_map(|run| bench.sides(run)) {
        let turn = Turn::start(bench, side, &catalog, &[]);
        resources::define_cert_manager_kinds(&turn.cluster);
        turn.pin("argocd-operator", ARGOCD[0]);
        let pins = if let Side::Ratline = side { &ARGOCD[ARGOCD.len() - 1..] } else { &ARGOCD[1..] };
        costs.add(side, &turn.installer.cost(|| pins.iter().for_each(|version| turn.pin("argocd-operator", version))));
    }
    costs.lines()
}

fn samples(prefix: &str, count: usize) -> Vec<Bundle> {
    (0..count).map(|index| sample(&format!("{prefix}-{index:04}"), FIRST)).collect()
}

fn sample(package: &str, version: &str) -> Bundle {
    Bundle::sample(package, version).edit_deployment(|spec| spec["replicas"] = 0.into())
}

/// The objects that installing `bundle` comes down to.
fn render(bundle: &Bundle) -> Vec<Value> {
    let folder = tempfile::tempdir().unwrap();
    rig::write_files(folder.path(), &bundle.files());
    let list = rig::output(rig::ratline().args(["render", "--namespace", NAMESPACE, "-o", "json"]).arg(folder.path()));
    rig::items(&serde_json::from_str::<Value>(&list).unwrap()["items"]).to_vec()
}

/// Names a few, so that a missed target can be followed up.
fn count_unwanted(requests: &[Audited]) -> f64 {
    requests.iter().take(10).for_each(|request| eprintln!("unwanted request: {} {}", request.verb, request.uri));
    requests.len() as f64
}
