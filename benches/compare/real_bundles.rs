//! The rows about the corpus's bundles.

use std::time::Duration;

use crate::installer::Side;
use crate::report::{Costs, Line, Target, Unit};
use crate::rig::{self, Audited, Bundle};
use crate::turn::{self, AFTERMATH, Turn};
use crate::{Bench, real};

/// How long after the last install the memory at rest is read.
const CALM: Duration = Duration::from_secs(15);
const ARGOCD: [&str; 14] = [
    "0.1.0", "0.2.0", "0.2.1", "0.3.0", "0.4.0", "0.5.0", "0.6.0", "0.7.0", "0.8.0", "0.9.0", "0.9.1", "0.9.2",
    "0.10.0", "0.10.1",
];

pub fn thirty(bench: &Bench) -> Vec<Line> {
    let mut at_rest = AtRest::new();
    let mut so_far = Line::new("↳ requests until then, but for the Lease", Unit::Count, Target::None);
    let mut requests = Line::new("A restart with those at rest: requests", Unit::Count, Target::Under(100.0));
    let mut rendered = Line::new("↳ stored bundles read", Unit::Count, Target::Zero);
    let mut memory = Line::peak_memory();
    let installing = install(bench, 30, |mut turn| {
        at_rest.add(&turn);
        if let Side::Ratline = turn.side {
            let earlier = turn.cluster.requests("");
            let before = earlier.len();
            so_far.add(
                turn.side,
                earlier.iter().filter(|it| it.name != "ratline" || it.resource != "leases").count() as f64,
            );
            turn.installer.restart();
            std::thread::sleep(AFTERMATH);
            let sent = turn.cluster.requests("").split_off(before);
            let count = |is_counted: fn(&&Audited) -> bool| sent.iter().filter(is_counted).count() as f64;
            assert!(count(|it| it.resource == "deployments") > 0.0, "ratline has not begun to reconcile");
            requests.add(turn.side, count(|_| true));
            rendered.add(turn.side, count(|it| it.name.starts_with("ratline.bundle.")));
            memory.add(turn.side, turn.installer.peak_memory());
        }
    });
    installing.into_iter().chain(at_rest.0).chain([so_far, requests, rendered, memory]).collect()
}

pub fn hundred(bench: &Bench) -> Vec<Line> {
    let mut at_rest = AtRest::new();
    install(bench, 100, |turn| at_rest.add(&turn)).into_iter().chain(at_rest.0).collect()
}

fn install(bench: &Bench, count: usize, afterwards: impl FnMut(Turn)) -> Vec<Line> {
    let (bundles, objects) = real::bundles(count);
    let megabytes =
        bundles.iter().flat_map(|it| it.files().into_values()).map(|it| it.len()).sum::<usize>() / 1_000_000;
    let work = format!("{count} real bundles at once ({megabytes} MB, {} objects), until installed", objects.len());
    turn::install_by_turns(bench, &bundles, &objects, Costs::new(work, Target::None), afterwards)
}

/// Resident memory once all is done, and the anonymous part of it.
struct AtRest([Line; 2]);

impl AtRest {
    fn new() -> Self {
        let lines = [("↳ memory at rest afterwards", Target::Under(32.0)), ("↳ of that, anonymous", Target::None)];
        Self(lines.map(|(work, target)| Line::new(work, Unit::MiB, target)))
    }

    fn add(&mut self, turn: &Turn) {
        std::thread::sleep(CALM);
        for (line, name) in self.0.iter_mut().zip(["VmRSS", "RssAnon"]) {
            line.add(turn.side, turn.installer.memory(name));
        }
    }
}

/// ratline is told the goal, and waits for each hop's pod. The peer is pinned to each hop in turn, and waits for none.
pub fn argocd(bench: &Bench) -> Vec<Line> {
    let work = "argocd-operator from 0.1.0 to 0.10.1, 13 hops";
    let dir = rig::corpus::dir("argocd-operator");
    let catalog = bench.images.catalog_of(&ARGOCD.map(|version| Bundle::from_dir(&dir.join(version))));
    let mut costs = Costs::new(work, Target::PeerOver(1.0));
    for side in (0..bench.runs).flat_map(|run| bench.sides(run)) {
        let turn = Turn::start(bench, side, &catalog, &[]);
        turn.pin("argocd-operator", ARGOCD[0]);
        let pins = if let Side::Ratline = side { &ARGOCD[ARGOCD.len() - 1..] } else { &ARGOCD[1..] };
        costs.add(side, &turn.installer.cost(|| pins.iter().for_each(|version| turn.pin("argocd-operator", version))));
    }
    costs.lines()
}
