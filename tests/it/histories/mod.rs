//! Random histories on a real API server and garbage collector. `hack/histories` runs more, and shrinks what fails.

mod draw;
mod ledger;
mod play;
mod publisher;
mod server;

use std::collections::BTreeMap;
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};

use draw::History;
use serde_json::json;

use crate::rig::{Cluster, Controller, Scene};

/// Histories that run at once, each under names of its own.
const AT_ONCE: usize = 10;

struct Stage(Arc<Cluster>, Arc<Controller>);

impl Stage {
    fn start() -> Self {
        let cluster = Cluster::start(&[]);
        let controller = Controller::on(&cluster).start();
        Self(cluster, controller)
    }

    /// The first line of each history's failure.
    fn faults(&self, histories: &[History]) -> Vec<Option<String>> {
        let (next, faults) = (Mutex::new(histories.iter().enumerate()), Mutex::new(vec![None; histories.len()]));
        let take = || next.lock().unwrap().next();
        let work = || {
            while let Some((at, history)) = take() {
                let played = catch_unwind(AssertUnwindSafe(|| play::play(history, &Scene::on(&self.0).under(&self.1))));
                faults.lock().unwrap()[at] = played.err().map(|panic| {
                    let said =
                        panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
                    said.unwrap_or_default()
                        .lines()
                        .next()
                        .unwrap_or_default()
                        .replace("assertion `left == right` failed: ", "")
                });
            }
        };
        std::thread::scope(|scope| (0..AT_ONCE).for_each(|_| drop(scope.spawn(work))));
        faults.into_inner().unwrap()
    }

    /// Takes parts out of a history for as long as it fails with the same words before the colon.
    fn shrink(&self, mut history: History, fault: &str) -> History {
        let is_same =
            |other: &Option<String>| other.as_ref().is_some_and(|it| it.split(':').next() == fault.split(':').next());
        let still_failing = |batch: &[History]| Some(batch[self.faults(batch).iter().position(is_same)?].clone());
        while let Some(smaller) = history.smaller().chunks(AT_ONCE).find_map(still_failing) {
            history = smaller;
        }
        history
    }
}

#[test]
fn the_invariants_hold_in_random_histories() {
    let setting = |name: &str, default: u64| std::env::var(name).map_or(default, |number| number.parse().unwrap());
    let first = setting("HISTORY_SEED", 1);
    let without = std::env::var("HISTORY_WITHOUT").unwrap_or_default();
    let histories = match std::env::var("HISTORY") {
        Ok(printed) => vec![serde_json::from_str(&printed).unwrap()],
        Err(_) => Vec::from_iter((first..first + setting("HISTORIES", 20)).map(|seed| History::draw(seed, &without))),
    };
    let stage = Stage::start();
    let mut failures = Vec::new();
    for ((history, fault), seed) in histories.iter().zip(stage.faults(&histories)).zip(first..) {
        let Some(fault) = fault else { continue };
        let shrinks = (failures.len() as u64) < setting("HISTORY_SHRINKS", 0);
        let shortest = if shrinks { stage.shrink(history.clone(), &fault) } else { history.clone() };
        failures.push(format!("seed {seed}: {fault}\n  HISTORY='{}' hack/test histories::", json!(shortest)));
    }
    let mut drawn: BTreeMap<(String, String), usize> = BTreeMap::new();
    for features in histories.iter().map(History::features) {
        let pairs = features.iter().flat_map(|a| features.range(a.clone()..).map(move |b| (a.clone(), b.clone())));
        pairs.for_each(|pair| *drawn.entry(pair).or_default() += 1);
    }
    let alone =
        Vec::from_iter(drawn.iter().filter(|((a, b), _)| a == b).map(|((name, _), count)| format!("{name} {count}")));
    if let Ok(file) = std::env::var("HISTORY_COUNTS") {
        let lines: String = drawn.iter().map(|((a, b), count)| format!("{a} {b} {count}\n")).collect();
        std::fs::File::options().create(true).append(true).open(file).unwrap().write_all(lines.as_bytes()).unwrap();
    }
    println!(
        "drawn: {}; {} pairs, the rarest {:?}",
        alone.join(", "),
        drawn.len() - alone.len(),
        drawn.iter().min_by_key(|it| it.1)
    );
    assert!(!stage.1.log().contains("panicked"));
    assert!(
        failures.is_empty(),
        "{} of {} histories failed:\n{}",
        failures.len(),
        histories.len(),
        failures.join("\n")
    );
}
