//! The rows about many small extensions.
//!
//! The peer does not wait for pods, so the sample operator's Deployment has no replicas.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::Bench;
use crate::installer::Side;
use crate::report::{Costs, Line, Target, Unit};
use crate::resources::{self, Follower, NAMESPACE, has_reached};
use crate::rig::{Audited, Bundle};
use crate::turn::{self, AFTERMATH, Turn};

const COUNT: usize = 100;
const FIRST: &str = "1.0.0";
const NEXT: &str = "1.1.0";
/// Long enough to catch whatever is done once a minute.
const REST: Duration = Duration::from_secs(70);

pub fn install(bench: &Bench) -> Vec<Line> {
    let bundles = samples("small", COUNT);
    let objects: Vec<Value> = bundles.iter().flat_map(|bundle| turn::render(bundle).unwrap()).collect();
    let work = format!("{COUNT} small bundles at once ({} objects), until installed", objects.len());
    turn::install_by_turns(bench, &bundles, &objects, Costs::new(work, Target::None), |_| ())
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
    let mut bundles = samples("small", COUNT - 1);
    let monitor =
        json!({"apiVersion": "monitoring.coreos.com/v1", "kind": "ServiceMonitor", "metadata": {"name": "m"}});
    bundles.push(sample("monitored", FIRST).file("manifests/monitor.json", monitor.to_string()));
    let changed: &str = &bundles[0].package;
    let old = bench.images.catalog_of(&bundles);
    let new = bench.images.catalog_of(&[&bundles[..], &[sample(changed, NEXT).replaces(FIRST)]].concat());
    let mut update = Costs::new("A catalog update for one of the 100, until it is upgraded", Target::None);
    let mut others = Line::new("↳ API requests for the other 99", Unit::Count, Target::Zero);
    let mut rest: Vec<Line> = Vec::new();
    for side in &bench.sides {
        let turn = Turn::start(bench, side, &old, &["--audit"]);
        // The peer refuses a bundle with a kind that the cluster does not serve.
        let installable = if let Side::Ratline = side { &bundles[..] } else { &bundles[..COUNT - 1] };
        let (_, installing) = turn.requests_during(|| (turn.install(installable), std::thread::sleep(AFTERMATH)));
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
            // The catalog is read and written for its own sake. Every step looks at the shared namespace, finds out where
            // Leases are served, and lists the CRDs and the bindings before it prunes.
            let is_shared = |request: &Audited| {
                [resources::CATALOG, NAMESPACE].contains(&request.name.as_str())
                    || request.uri.starts_with("/apis/coordination.k8s.io")
                    || (request.verb == "list" && request.resource == "customresourcedefinitions")
                    || (request.verb == "list" && request.resource.ends_with("rolebindings"))
            };
            requests.retain(|request| !is_for_it(request) && !is_shared(request));
            others.add(side, count_unwanted(&requests));
            rest.extend(requests_for_each(&installing));
            rest.extend(at_rest(&turn));
            rest.push(repair(&turn, &bundles[1..=usize::from(bench.runs).min(COUNT - 1)]));
        }
    }
    update.lines().into_iter().chain([others]).chain(rest).collect()
}

fn requests_for_each(requests: &[Audited]) -> [Line; 4] {
    eprintln!("{COUNT} small bundles: {:?}", crate::tenants::by_kind(requests));
    let (writes, reads): (Vec<&Audited>, Vec<&Audited>) = requests.iter().partition(|request| request.is_write());
    let (dry_runs, reads): (Vec<&Audited>, Vec<&Audited>) = reads.into_iter().partition(|it| it.verb == "patch");
    let is_own = |it: &&Audited| {
        it.namespace == crate::rig::NAMESPACE || ["clusterextensions", "events"].contains(&&*it.resource)
    };
    let (own, of_bundle): (Vec<&Audited>, Vec<&Audited>) = writes.into_iter().partition(is_own);
    let counts = [
        ("Installing a small bundle: writes of its objects", of_bundle),
        ("↳ ratline's own writes", own),
        ("↳ dry runs", dry_runs),
        ("↳ reads", reads),
    ];
    counts.map(|(work, requests)| {
        let mut line = Line::new(work, Unit::Count, Target::None);
        line.add(&Side::Ratline, requests.len() as f64 / COUNT as f64);
        line
    })
}

fn at_rest(turn: &Turn) -> [Line; 2] {
    let (cost, requests) = turn.requests_during(|| turn.installer.cost(|| std::thread::sleep(REST)));
    let work = "70 s at rest with 100, one with a skipped ServiceMonitor: requests but for the Lease";
    let mut asked = Line::new(work, Unit::Count, Target::Zero);
    asked.add(turn.side, count_unwanted(&requests));
    let mut cpu = Line::new("↳ share of a core", Unit::Percent, Target::Under(0.5));
    cpu.add(turn.side, 100.0 * cost.cpu.div_duration_f64(cost.time));
    [asked, cpu]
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

fn samples(prefix: &str, count: usize) -> Vec<Bundle> {
    (0..count).map(|index| sample(&format!("{prefix}-{index:04}"), FIRST)).collect()
}

pub fn sample(package: &str, version: &str) -> Bundle {
    Bundle::sample(package, version).edit_deployment(|spec| spec["replicas"] = 0.into())
}

/// Names a few, so that a missed target can be followed up.
fn count_unwanted(requests: &[Audited]) -> f64 {
    requests.iter().take(10).for_each(|request| eprintln!("unwanted request: {} {}", request.verb, request.uri));
    requests.len() as f64
}
