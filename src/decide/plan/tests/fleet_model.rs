//! A model checker for providers and their dependents. Each extension is the real planner, and they take turns in
//! every order: a turn is one look at the cluster, one decision, or pods that get healthy.

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::{Value, json};

use super::world::{Decided, Pods, World, pin};
use crate::decide::check::requirements::{ClusterFacts, Need, Requirement};
use crate::decide::fleet::Fleet;
use crate::decide::record::Record;

const CHAIN: &str = "stable: 1.0.0; 2.0.0 r=1.0.0; 3.0.0 r=2.0.0";
const PAIR: &str = "stable: 1.0.0; 2.0.0 r=1.0.0";
const SKIPPING: &str = "stable: 1.0.0; 2.0.0 r=1.0.0; 3.0.0 r=2.0.0 [>=1.0.0 <3.0.0]";

/// With 1.0.0 installed. `requires` has the bundle's version, a package and its range.
fn extension(package: &str, graph: &str, requires: &[(&str, &str, &str)]) -> World {
    let mut world = World::installed(&[graph], "1.0.0");
    let need = |name: &str, range: &str| Requirement::from(Need::Package { name: name.into(), range: range.into() });
    let requirements = Vec::from_iter(requires.iter().map(|it| (it.0.parse().unwrap(), need(it.1, it.2))));
    let record = Arc::make_mut(&mut world.record);
    record.package = package.to_owned();
    let first = requires.iter().filter(|it| it.0 == "1.0.0").map(|it| need(it.1, it.2));
    record.installed.as_mut().unwrap().requirements = first.collect();
    World { requirements: requirements.into(), ..world }
}

fn with(mut world: World, patch: Value) -> World {
    world.edit(patch);
    world
}

fn key(worlds: &[World]) -> String {
    let one = |World { record, pods, deployed, maintained, refused, .. }: &World| {
        let Record { installed, pending, awaited, held, .. } = &**record;
        let versions = (installed.as_ref().map(|it| &it.name), pending.as_ref().map(|it| &it.release.name));
        let found = (maintained.as_ref().map(|it| &it.health), refused.hop.as_ref().map(|it| &it.cause));
        format!("{versions:?} {awaited:?} {held:?} {pods:?} {deployed} {found:?}")
    };
    worlds.iter().map(one).collect()
}

/// The extension with the view of the others that the controller would give it.
fn seeing(worlds: &[World], index: usize) -> World {
    let mut fleet = Fleet::default();
    worlds.iter().for_each(|world| drop(fleet.enter(&world.record.package, Some(&world.record))));
    let name = &worlds[index].record.package;
    World { neighbours: fleet.neighbours_of(name), packages: fleet.packages_beside(name), ..worlds[index].clone() }
}

fn is_met(worlds: &[World]) -> bool {
    let version = |it: &World| (it.record.package.clone(), it.record.running().unwrap().version.clone());
    let facts = ClusterFacts { packages: worlds.iter().map(version).collect(), ..Default::default() };
    worlds.iter().all(|it| it.record.running().unwrap().requirements.iter().all(|it| it.holds(&facts)))
}

/// Explores every order. Returns the versions in each state of rest, and whether a requirement was ever broken.
fn explore(start: &[World]) -> (Vec<String>, bool) {
    let (mut seen, mut open) = (HashSet::new(), vec![start.to_vec()]);
    let (mut rests, mut was_broken) = (Vec::new(), false);
    while let Some(worlds) = open.pop() {
        if !seen.insert(key(&worlds)) {
            continue;
        }
        was_broken |= !is_met(&worlds);
        let mut is_at_rest = true;
        for index in 0..worlds.len() {
            let mut follow = |next: World| open.push([&worlds[..index], &[next], &worlds[index + 1..]].concat());
            let mut next = seeing(&worlds, index);
            if next.pods == Pods::Starting {
                follow(World { pods: Pods::Healthy, ..next.clone() });
            }
            let mut afresh = next.clone();
            afresh.kill();
            afresh.reconcile(&mut Vec::new());
            is_at_rest &= afresh.record == next.record && afresh.pods == Pods::Healthy;
            match next.maintained {
                None => next.maintain(),
                Some(_) => drop::<Decided>(next.decide()),
            }
            follow(next);
        }
        let versions = Vec::from_iter(worlds.iter().map(World::installed_version)).join(" ");
        if is_at_rest && !rests.contains(&versions) {
            rests.push(versions);
        }
    }
    println!("{} states of {} extensions", seen.len(), start.len());
    (rests, was_broken)
}

#[track_caller]
fn ends(start: &[World], versions: &str, may_break: bool) {
    assert_eq!(explore(start), (vec![versions.to_owned()], may_break));
}

fn user(next_range: &str) -> World {
    extension("user", PAIR, &[("1.0.0", "lib", "<2.0.0"), ("2.0.0", "lib", next_range)])
}

#[test]
fn a_provider_stays_within_its_dependent_even_if_the_best_edge_skips_that() {
    for graph in [CHAIN, SKIPPING] {
        let user = extension("user", "stable: 1.0.0", &[("1.0.0", "lib", "<3.0.0")]);
        ends(&[extension("lib", graph, &[]), user], "2.0.0 1.0.0", false);
    }
}

#[test]
fn a_provider_goes_first_over_any_number_of_hops_and_no_further_than_is_needed() {
    for graph in [CHAIN, SKIPPING] {
        ends(&[extension("lib", graph, &[]), user(">=3.0.0")], "3.0.0 2.0.0", true);
        ends(&[extension("lib", graph, &[]), user(">=2.0.0 <3.0.0")], "2.0.0 2.0.0", true);
    }
}

#[test]
fn a_provider_does_not_go_first_for_a_hop_that_something_else_holds() {
    let lib = || extension("lib", PAIR, &[]);
    ends(&[lib(), user(">=3.0.0")], "1.0.0 1.0.0", false);
    ends(&[lib(), World { refuses_hops: true, ..user(">=2.0.0") }], "1.0.0 1.0.0", false);
    for patch in [pin("1.0.0"), json!({"paused": true}), json!({"upgrade": {"approval": "Manual"}})] {
        ends(&[lib(), with(user(">=2.0.0"), patch)], "1.0.0 1.0.0", false);
    }
}

#[test]
fn an_exact_pin_overrides_the_hold() {
    ends(&[with(extension("lib", PAIR, &[]), pin("2.0.0")), with(user(">=2.0.0"), pin("1.0.0"))], "2.0.0 1.0.0", true);
}

#[test]
fn three_extensions_do_not_deadlock() {
    let needs = |provider| [("1.0.0", provider, "<2.0.0"), ("2.0.0", provider, ">=2.0.0")];
    let [lib, base] = ["lib", "base"].map(|name| extension(name, PAIR, &[]));
    let of_both = extension("user", PAIR, &[needs("lib"), needs("base")].concat());
    let (all, other) = ("2.0.0 2.0.0 2.0.0", extension("other", PAIR, &needs("lib")));
    ends(&[lib.clone(), base.clone(), of_both.clone()], all, true);
    ends(&[lib.clone(), user(">=2.0.0"), other.clone()], all, true);
    ends(&[base.clone(), extension("lib", PAIR, &needs("base")), user(">=2.0.0")], all, true);

    let none = "1.0.0 1.0.0 1.0.0";
    ends(&[lib.clone(), with(base.clone(), pin("1.0.0")), of_both.clone()], none, false);
    ends(&[lib.clone(), user(">=2.0.0"), with(other.clone(), pin("1.0.0"))], none, false);
    ends(&[lib, base, of_both, with(other, pin("1.0.0"))], &format!("{none} 1.0.0"), false);
}
