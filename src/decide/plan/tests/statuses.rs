//! What the status says, and which edits it offers.

use std::sync::Arc;

use serde_json::json;

use super::world::{World, config, pin};
use crate::decide::api::WayOut;
use crate::decide::plan::*;
use crate::decide::resolve::tests::source;

const CHAIN: &str = "stable: 1.0.0; 1.1.0 r=1.0.0; 1.2.0 r=1.1.0";

#[test]
fn ready_needs_the_spec_reached_and_the_workloads_healthy() {
    let mut world = World::new(&[CHAIN]);
    let report = world.edit(pin("1.0.0")).reconcile(&mut Vec::new());
    let states = Vec::from_iter(
        world.status(&report).conditions.iter().take(4).map(|it| format!("{}/{}", it.status, it.reason)),
    );
    assert_eq!(states, ["False/RollingOut", "True/RollingOut", "False/Absent", "False/ProbeFailure"]);
    assert!(world.run(&[]).says("Ready").starts_with("True/Succeeded"));
    let crashed = world.run(&["1.0.0"]);
    assert_eq!(
        (crashed.says("Ready").as_str(), crashed.ways_out()),
        ("False/ProbeFailure: it crashes", vec!["go to 1.2.0"])
    );
}

#[test]
fn the_path_begins_with_the_pending_hop() {
    let failed = World::installed(&[CHAIN], "1.0.0").run(&["1.1.0"]);
    let upgrade = failed.status.upgrade.as_ref().unwrap();
    assert_eq!(
        (upgrade.hops, upgrade.path[0].version.as_str(), upgrade.target.version.as_str()),
        (2, "1.1.0", "1.2.0")
    );
    assert!(failed.says("UpgradeAvailable").ends_with("on the way to 1.2.0 in channel \"stable\", 2 hops away"));
}

#[test]
fn a_satisfied_pin_stays_ready_beside_a_broken_catalog() {
    let mut world = World::installed(&[CHAIN], "1.0.0");
    world.sources = Arc::new(Err(NoSources::NotServing("typo".into())));
    assert!(world.run(&[]).says("Ready").starts_with("False/Retrying: catalog \"typo\""));
    let pinned = world.edit(pin("1.0.0")).run(&[]);
    assert!(pinned.says("Ready").starts_with("True") && pinned.says("UpgradeAvailable").starts_with("Unknown"));
}

#[test]
fn behind_a_gate_it_is_ready_if_the_range_holds_what_is_installed() {
    let mut world = World::installed(&[CHAIN], "1.0.0");
    let waiting = world.edit(json!({"upgrade": {"approval": "Manual"}})).run(&[]);
    assert!(
        waiting.says("Ready").starts_with("True")
            && waiting.says("UpgradeAvailable").starts_with("True/AwaitingApproval")
    );
    let pinned = world.edit(pin("1.1.0")).run(&[]);
    let why = "1.0.0 is installed, which is outside \"1.1.0\"; to approve the upgrade, set spec.upgrade.approvedVersion to 1.1.0";
    assert_eq!(pinned.says("Ready"), format!("False/Retrying: {why}"));
    assert_eq!(world.take(&pinned.status.ways_out[0]).run(&[]).versions(), "1.1.0");
}

#[test]
fn a_bad_spec_does_not_hide_a_failed_repair() {
    for edit in [config(json!({"typo": 1})), pin("1.1.0-rc.01")] {
        let mut world = World { has_drifted: true, denies_writes: true, ..World::installed(&[CHAIN], "1.2.0") };
        let report = world.edit(edit).reconcile(&mut Vec::new());
        assert_eq!(report.retries(), [true, false]);
        world.denies_writes = false;
        let repaired = world.run(&[]);
        assert!(!world.has_drifted && repaired.says("Progressing").starts_with("False/InvalidConfiguration"));
        assert!(world.take(&repaired.status.ways_out[0]).run(&[]).says("Ready").starts_with("True"));
    }
}

#[test]
fn each_kind_of_dead_end_has_an_edit_that_ends_it() {
    let channels = ["stable: 1.0.0", "fast: 1.0.0; 1.1.0 r=1.0.0; 3.0.0"];
    let installed = World::installed(&channels, "1.0.0");
    let tie = Arc::new(Ok(vec![source("a", 0, &channels), source("b", 0, &channels)]));
    for (mut world, edit, first) in [
        (
            installed.clone(),
            json!({"source": {"catalog": {"version": "1.1.0", "channels": ["stable"]}}}),
            "follow channel \"fast\"",
        ),
        (installed.clone(), pin("3.0.0"), "go to 3.0.0 although no edge leads there"),
        (installed.clone(), pin("9.0.0"), "stay on 1.0.0"),
        (installed.clone(), json!({"paused": true}), "resume"),
        (World { refuses_hops: true, ..installed }, pin("1.1.0"), "stay on 1.0.0"),
        (World::new(&channels), pin("9.0.0"), "go to 3.0.0"),
        (World { sources: tie, ..World::new(&channels) }, json!({}), "use catalog \"a\" alone"),
    ] {
        let stuck = world.edit(edit).run(&[]);
        assert_eq!(stuck.ways_out().first(), Some(&first));
        if !first.contains("catalog") {
            assert!(world.take(&stuck.status.ways_out[0]).run(&[]).says("Ready").starts_with("True"), "{first}");
        }
    }
}

#[test]
fn no_way_out_of_a_failed_first_install_widens_its_scope() {
    let mut world = World::new(&[CHAIN]);
    let inline = json!({"watchNamespace": "ops", "operatorCondition": true});
    let failed = world.edit(config(inline)).run(&["1.2.0"]);
    assert_eq!(failed.ways_out(), ["drop all of the config but watchNamespace", "install 1.1.0 instead"]);
    assert_eq!(world.take(&failed.status.ways_out[0]).run(&["1.2.0"]).ways_out(), ["install 1.1.0 instead"]);
    assert_eq!(world.spec.inline_config(), Some(&json!({"watchNamespace": "ops"})));
}

#[test]
fn a_config_that_may_hold_a_secret_is_gone_back_to_by_its_paths_alone() {
    let with = |value| config(json!({"deploymentConfig": {"env": [{"name": "TOKEN", "value": value}]}}));
    let mut world = World::new(&[CHAIN]);
    world.edit(with("first-token")).run(&[]);
    let failed = world.edit(with("second-token")).run(&["1.2.0"]);
    let note = "To go back to the config that ran last, undo the edits of spec.config.inline.deploymentConfig.env.";
    assert!(failed.says("Progressing").contains(note), "{}", failed.says("Progressing"));
    assert!(!json!(failed.status).to_string().contains("-token"));
}

#[test]
fn repair_offers_each_edit_once_and_none_that_the_spec_has() {
    let mut world = World::new(&[CHAIN]);
    let mut report = world.edit(pin("1.0.0")).reconcile(&mut Vec::new());
    let go_to = |version: &str| WayOut::of_filter(version, json!({"version": version}));
    report.maintained.ways_out = vec![go_to("1.0.0"), go_to("1.1.0"), go_to("1.1.0")];
    assert_eq!(world.status(&report).ways_out, [go_to("1.1.0")]);
}

#[test]
fn an_edit_that_the_spec_has_already_is_not_offered() {
    let mut world = World::new(&[CHAIN]);
    let failed = world.run(&["1.2.0"]);
    assert_eq!(failed.ways_out(), ["install 1.1.0 instead"]);
    world.refuses_hops = true;
    let refused = world.take(&failed.status.ways_out[0]).run(&["1.2.0"]);
    assert_eq!((refused.versions().as_str(), refused.ways_out()), ("", vec![]));
}

#[test]
fn a_hop_that_leaves_the_default_channel_is_noticed() {
    let mut world = World::installed(&["stable: 1.0.0", "fast: 1.1.0 r=1.0.0; 1.2.0 r=1.1.0"], "1.0.0");
    assert_eq!(world.run(&[]).versions(), "");
    let run = world.edit(pin("1.2.0")).run(&[]);
    let warned = run.begun.iter().map(|draft| notice::Notice::of_default_channel(draft.hop().unwrap()).is_some());
    assert_eq!(Vec::from_iter(warned), [true, false]);
}
