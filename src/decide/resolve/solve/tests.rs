use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::{Value, json};

use super::*;
use crate::decide::check::requirements::{self, ClusterFacts};
use crate::decide::fbc::{Gvk, PackageBuilder};
use crate::decide::resolve::{Request, Source};

fn gvk(kind: &str) -> Value {
    json!({"group": "example.com", "version": "v1", "kind": kind})
}

fn api(kind: &str) -> Value {
    json!({"gvk": gvk(kind)})
}

fn package(name: &str, range: &str) -> Value {
    json!({"package": {"packageName": name, "versionRange": range}})
}

fn of(operator: &str, parts: &[Value]) -> Value {
    json!({operator: {"constraints": parts}})
}

/// A bundle is written `NAME MAJOR`, then any kinds that it provides and `@CHANNEL`. The default channel is `stable`.
fn universe(bundles: &[(impl AsRef<str>, Vec<Value>)]) -> Universe {
    let mut packages: BTreeMap<&str, (PackageBuilder, BTreeMap<&str, Vec<Value>>)> = BTreeMap::new();
    for (words, constraints) in bundles {
        let words = Vec::from_iter(words.as_ref().split(' '));
        let (builder, channels) = packages.entry(words[0]).or_insert((PackageBuilder::new(words[0]), BTreeMap::new()));
        let name = format!("{}.v{}", words[0], words[1]);
        let mut properties = vec![json!({"type": "olm.package", "value": {"version": format!("{}.0.0", words[1])}})];
        let kinds = words[2..].iter().filter(|word| !word.starts_with('@'));
        properties.extend(kinds.map(|kind| json!({"type": "olm.gvk", "value": gvk(kind)})));
        properties.extend(constraints.iter().map(|value| json!({"type": "olm.constraint", "value": value})));
        let bundle = json!({"schema": "olm.bundle", "name": name, "image": name, "properties": properties});
        builder.add(bundle.to_string().as_bytes()).unwrap();
        let channel = words.iter().find_map(|word| word.strip_prefix('@')).unwrap_or("stable");
        channels.entry(channel).or_default().push(json!({"name": name}));
    }
    let sources = packages.into_values().map(|(mut builder, channels)| {
        builder.add(br#"{"schema": "olm.package", "defaultChannel": "stable"}"#).unwrap();
        for (name, entries) in channels {
            let channel = json!({"schema": "olm.channel", "name": name, "entries": entries});
            builder.add(channel.to_string().as_bytes()).unwrap();
        }
        Source { catalog: "main".to_owned(), priority: 0, package: Arc::new(builder.finish().unwrap()) }
    });
    Universe { sources: sources.collect(), ..Universe::default() }
}

fn with(mut universe: Universe, package: &str, version: &str) -> Universe {
    let extension = format!("my-{package}");
    universe.present.push(Present { extension, package: package.to_owned(), version: version.parse().unwrap() });
    universe
}

fn app() -> Request {
    Request { package: "app".to_owned(), ..Request::default() }
}

/// The picks' bundle names, or the chain of reasons.
fn outcome(universe: &Universe) -> String {
    match solve(&app(), universe) {
        Ok(picks) => Vec::from_iter(picks.iter().map(|pick| pick.bundle.name.as_str())).join(" "),
        Err(chain) => chain.to_string(),
    }
}

#[test]
fn providers_come_first_each_at_the_highest_version_that_suits_all() {
    let universe = universe(&[
        ("app 1", vec![package("lib", ">=1.0.0"), api("Mid")]),
        ("mid 1 Mid", vec![package("lib", "<3.0.0")]),
        ("lib 1", vec![]),
        ("lib 2", vec![]),
        ("lib 3", vec![]),
    ]);
    assert_eq!(outcome(&universe), "lib.v2 mid.v1 app.v1");
    let picks = solve(&app(), &universe).unwrap();
    assert_eq!(picks[1].because.as_deref(), Some("app 1.0.0 requires API example.com/v1 Mid"));
    assert!(picks[0].passed_over.as_ref().unwrap().contains("mid 1.0.0 requires package lib <3.0.0"));
}

#[test]
fn the_default_channel_is_preferred_and_another_is_named() {
    let lib = |range| universe(&[("app 1", vec![package("lib", range)]), ("lib 1", vec![]), ("lib 2 @beta", vec![])]);
    let channel = |range| solve(&app(), &lib(range)).unwrap()[0].channel.clone().unwrap();
    assert_eq!([channel(">=1.0.0"), channel(">=2.0.0")], ["stable", "beta"]);
}

#[test]
fn in_a_named_channel_rebuilds_rank_as_they_do_for_the_resolver() {
    // Build metadata of more than 20 characters numbers no rebuild.
    let versions = ["1.0.0+2", "1.0.0+sha.0123456789abcdef0123"];
    let mut builder = PackageBuilder::new("app");
    let channel = json!({"schema": "olm.channel", "name": "c", "entries": versions.map(|it| json!({"name": it}))});
    let bundles = versions.map(|version| {
        let properties = json!([{"type": "olm.package", "value": {"version": version}}]);
        json!({"schema": "olm.bundle", "name": version, "image": "app", "properties": properties})
    });
    bundles.iter().chain([&channel]).for_each(|document| builder.add(document.to_string().as_bytes()).unwrap());
    let sources =
        vec![Source { catalog: "main".to_owned(), priority: 0, package: Arc::new(builder.finish().unwrap()) }];
    let request = Request { channels: vec!["c".to_owned()], ..app() };
    let resolved = crate::decide::resolve::resolve(&request, &sources).unwrap();
    let picks = solve(&request, &Universe { sources, ..Universe::default() }).unwrap();
    assert_eq!([&picks[0].bundle.name, &resolved.hops[0].bundle.name], [versions[0]; 2]);
}

#[test]
fn what_the_cluster_has_is_used_and_never_changed() {
    let catalog =
        universe(&[("app 1", vec![package("lib", ">=2.0.0"), api("Db")]), ("lib 2", vec![]), ("db 1 Db", vec![])]);
    let served = BTreeSet::from([serde_json::from_value::<Gvk>(gvk("Db")).unwrap()]);
    assert_eq!(catalog.apis(), served);
    assert_eq!(outcome(&Universe { served, ..with(catalog.clone(), "lib", "2.5.0") }), "app.v1");
    assert_eq!(
        outcome(&with(catalog, "lib", "1.0.0")),
        "app 1.0.0 requires package lib >=2.0.0\n  lib 2.0.0 would do, but extension my-lib has 1.0.0; change that first"
    );
}

#[test]
fn an_existing_extension_keeps_out_what_it_forbids() {
    let catalog = universe(&[
        ("app 1", vec![api("Db")]),
        ("a 1 Db", vec![]),
        ("b 1 Db", vec![]),
        ("old 1", vec![of("not", &[package("a", ">0.0.0")])]),
    ]);
    assert_eq!(outcome(&catalog), "a.v1 app.v1");
    assert_eq!(outcome(&with(catalog, "old", "1.0.0")), "b.v1 app.v1");
}

#[test]
fn the_requested_package_steps_down_for_a_clash_but_not_for_a_missing_catalog() {
    let newest = |need| universe(&[("app 1", vec![]), ("app 2", vec![need]), ("lib 1", vec![])]);
    assert_eq!(outcome(&newest(package("lib", ">=2.0.0"))), "app.v1");
    assert_eq!(outcome(&newest(api("Db"))), "app 2.0.0 requires API example.com/v1 Db\n  no catalog has a provider");
}

#[test]
fn a_conflict_is_a_chain_of_reasons() {
    let universe = universe(&[
        ("app 1", vec![package("lib", "<3.0.0"), package("mid", ">=1.0.0")]),
        ("mid 1", vec![package("lib", ">=3.0.0")]),
        ("mid 2", vec![package("lib", ">=3.0.0")]),
        ("mid 3", vec![api("Gone")]),
        ("lib 1", vec![]),
        ("lib 2", vec![]),
        ("lib 3", vec![]),
    ]);
    let chain = "\
app 1.0.0 requires package lib <3.0.0
  app 1.0.0 requires package mid >=1.0.0
    mid 3.0.0 requires API example.com/v1 Gone
      no catalog has a provider
    mid (2.0.0, 1.0.0) requires package lib >=3.0.0
      lib 3.0.0 is not the version picked for app: package lib <3.0.0";
    assert_eq!(outcome(&universe), chain);
}

#[test]
fn each_dead_end_says_what_it_is() {
    let needs = |constraint: Value| ("app 1 App", vec![constraint]);
    let lib = || package("lib", ">=2.0.0");
    for (bundles, words) in [
        (vec![needs(lib())], "no catalog has package lib"),
        (vec![needs(lib()), ("lib 1", vec![])], "the catalogs have only 1.0.0"),
        (vec![needs(lib()), ("lib 2", vec![api("App")])], "app 1.0.0 would do, but waits for this in turn"),
        (vec![needs(lib()), ("lib 2 App", vec![])], "brings the CRD of App.example.com, and so does app 1.0.0"),
        (vec![needs(lib()), ("lib 2", vec![json!({"cel": {}})])], "lib 2.0.0 has an unsupported requirement"),
        (vec![needs(of("all", &[of("not", &[api("A")]), lib()])), ("lib 2 A", vec![])], "app 1.0.0 forbids API"),
        (vec![("app 1 @beta", vec![])], "its default channel has no bundle"),
        (vec![("lib 1", vec![])], "no bundles found for package \"app\""),
    ] {
        let chain = outcome(&universe(&bundles));
        assert!(chain.contains(words), "{chain}");
    }
}

#[test]
fn a_long_chain_of_many_versions_is_not_tried_in_every_combination() {
    let name = |level: usize| if level == 0 { "app".to_owned() } else { format!("p{level}") };
    let bundle = |level, major| (format!("{} {major}", name(level)), vec![package(&name(level + 1), ">0.0.0")]);
    let bundles = Vec::from_iter((0..10).flat_map(|level| (1..=40).map(move |major| bundle(level, major))));
    assert!(outcome(&universe(&bundles)).contains("no catalog has package p10"));
    let deep = Vec::from_iter((0..300).map(|level| bundle(level, 1)));
    assert!(outcome(&universe(&deep)).contains("not solved within"));
}

#[test]
fn a_puzzle_is_given_up() {
    // Twelve packages, each of which needs one of eleven kinds to itself.
    let mut bundles =
        vec![("app 1".to_owned(), Vec::from_iter((0..12).map(|at| package(&format!("p{at}"), ">0.0.0"))))];
    bundles.extend((0..12).flat_map(|at| (1..12).map(move |hole| (format!("p{at} {hole} K{hole}"), Vec::new()))));
    assert!(outcome(&universe(&bundles)).contains("not solved within"));
}

const NAMES: [&str; 4] = ["app", "a", "b", "c"];
const KINDS: [&str; 3] = ["X", "Y", "Z"];

fn random_constraint(random: &mut fastrand::Rng, depth: u8) -> Value {
    match random.u8(..if depth == 0 { 5 } else { 8 }) {
        0..3 => package(NAMES[random.usize(..4)], ["<2.0.0", ">=2.0.0", ">0.0.0"][random.usize(..3)]),
        3..5 => api(KINDS[random.usize(..3)]),
        5 => of("not", &[random_constraint(random, 0)]),
        kind => {
            let parts = [random_constraint(random, depth - 1), random_constraint(random, depth - 1)];
            of(if kind == 6 { "any" } else { "all" }, &parts)
        }
    }
}

/// Whether the controller's own check lets these bundles start one after another, and is still content with all there.
fn works(bundles: &[(&str, &crate::decide::fbc::Bundle)]) -> bool {
    let facts = |part: &[(&str, &crate::decide::fbc::Bundle)]| ClusterFacts {
        apis: part.iter().flat_map(|(_, bundle)| &bundle.provides).map(|api| Gvk::clone(api)).collect(),
        packages: part.iter().map(|(name, bundle)| ((*name).to_owned(), bundle.version.clone())).collect(),
        ..ClusterFacts::default()
    };
    let all = facts(bundles);
    let is_met = |(at, (name, bundle)): (usize, &(&str, &crate::decide::fbc::Bundle))| {
        let own = requirements::of_entry(name, bundle).unwrap();
        let before = facts(&bundles[..at]);
        own.iter().all(|requirement| holds(requirement, &before, &all))
    };
    let apis: usize = bundles.iter().map(|(_, bundle)| bundle.provides.len()).sum();
    apis == all.apis.len() && bundles.iter().enumerate().all(is_met)
}

/// What is required must be there `before`. What is forbidden must be absent from `all`.
fn holds(requirement: &requirements::Requirement, before: &ClusterFacts, all: &ClusterFacts) -> bool {
    match requirement.need() {
        requirements::Need::All(parts) => parts.iter().all(|part| holds(part, before, all)),
        requirements::Need::Any(parts) => parts.iter().any(|part| holds(part, before, all)),
        requirements::Need::Not(_) => requirement.holds(all),
        _ => requirement.holds(before),
    }
}

fn some_order_works<'a>(universe: &'a Universe, order: &mut Vec<(&'a str, &'a crate::decide::fbc::Bundle)>) -> bool {
    if order.last().is_some_and(|(name, _)| *name == "app") {
        return works(order);
    }
    let unused =
        Vec::from_iter(universe.sources.iter().filter(|it| order.iter().all(|(name, _)| *name != it.package.name)));
    unused.into_iter().any(|Source { package, .. }| {
        package.bundles.iter().any(|bundle| {
            order.push((&package.name, bundle));
            let found = works(order) && some_order_works(universe, order);
            order.pop();
            found
        })
    })
}

#[test]
fn it_finds_a_solution_exactly_when_trying_everything_does() {
    let mut solved = 0;
    for seed in 0..1500 {
        let mut random = fastrand::Rng::with_seed(seed);
        let bundles =
            Vec::from_iter(NAMES.iter().flat_map(|name| [1, 2].map(|major| (name, major))).map(|(name, major)| {
                let kind = ["", "", " X", " Y", " Z"][random.usize(..5)];
                let count = random.usize(..3) + usize::from(*name == "app");
                (format!("{name} {major}{kind}"), Vec::from_iter((0..count).map(|_| random_constraint(&mut random, 2))))
            }));
        let universe = universe(&bundles);
        match solve(&Request { range: "*".parse().ok(), ..app() }, &universe) {
            Ok(picks) => {
                assert!(
                    works(&Vec::from_iter(picks.iter().map(|pick| (&*pick.package, &*pick.bundle)))),
                    "seed {seed}"
                );
                solved += 1;
            }
            Err(chain) => assert!(!some_order_works(&universe, &mut Vec::new()), "seed {seed}: {chain}"),
        }
    }
    assert!((300..1400).contains(&solved), "{solved} were solved, so the cases are too alike");
}

#[test]
fn a_spec_says_no_more_than_it_takes_to_get_the_pick() {
    let filter = |range: &str, catalogs: &[&str]| {
        let mut universe = universe(&[("app 1", vec![package("lib", range)]), ("lib 1", vec![]), ("lib 2", vec![])]);
        let lib = universe.sources[1].clone();
        universe.sources.extend(catalogs.iter().map(|name| Source { catalog: (*name).to_owned(), ..lib.clone() }));
        let Filter { version, catalog, .. } = Filter::of(&solve(&app(), &universe).unwrap()[0], None, &universe);
        [version, catalog].map(Option::unwrap_or_default)
    };
    assert_eq!(filter(">=1.0.0", &[]), ["", ""]);
    assert_eq!(filter("<2.0.0", &[]), ["<2.0.0", ""]);
    assert_eq!(filter("!2.0.0", &[]), ["1.0.0", ""], "a spec has no such operator");
    assert_eq!(filter(">=1.0.0", &["equal"]), ["", "main"]);
}
