//! Which steps begin.

use std::sync::Arc;

use serde_json::json;

use super::world::{World, catalog, config, pin};
use crate::decide::plan::pipeline::check_contents;
use crate::decide::plan::*;
use crate::decide::record::tests::{at, installed, step};
use crate::decide::record::{Declared, Record, StepKind};

const CHAIN: &str = "stable: 1.0.0; 1.1.0 r=1.0.0; 1.2.0 r=1.1.0";

/// 1.0.0 is installed, and the step to `version` is pending because its pods crash.
fn in_mid_hop(channels: &[&str], version: &str) -> World {
    let mut world = World::installed(channels, "1.0.0");
    assert_eq!(world.edit(pin(version)).run(&[version]).versions(), version);
    world
}

fn on_failure(policy: &str) -> World {
    let mut world = World::installed(&[CHAIN], "1.0.0");
    world.edit(json!({"upgrade": {"onFailure": policy}}));
    world
}

#[test]
fn a_raised_pin_never_leads_below_the_pending_bundle() {
    let graph = "stable: 1.0.0; 1.1.0 r=1.0.0; 1.3.0 [>=1.0.0 <1.3.0]; 1.4.0 r=1.3.0; 2.0.0 r=1.4.0 s=1.1.0";
    let mut world = in_mid_hop(&[graph], "1.3.0");
    assert_eq!(world.edit(pin("2.0.0")).run(&["1.3.0"]).versions(), "");
    assert_eq!(world.run(&[]).versions(), "1.4.0 2.0.0");
}

#[test]
fn a_hop_up_follows_an_edge_from_the_pending_bundle() {
    let mut world = in_mid_hop(&["stable: 1.0.0; 1.1.0 r=1.0.0; 1.2.0 r=1.1.0; 2.0.0 r=1.2.0 s=1.0.0"], "1.1.0");
    assert_eq!(world.edit(pin("2.0.0")).run(&["1.1.0"]).versions(), "");
    assert_eq!(world.run(&[]).versions(), "1.2.0 2.0.0");
}

#[test]
fn with_no_edge_from_the_pending_bundle_the_ways_out_are_offered() {
    let mut world = in_mid_hop(&["stable: 1.0.0; 1.1.0 r=1.0.0; 2.0.0 s=1.0.0"], "1.1.0");
    let stuck = world.edit(pin("2.0.0")).run(&["1.1.0"]);
    assert_eq!(stuck.versions(), "");
    assert_eq!(stuck.ways_out(), ["stay on 1.0.0", "go to 2.0.0 although no edge leads there", "stay on 1.1.0"]);
    assert_eq!(world.take(&stuck.status.ways_out[0]).run(&["1.1.0"]).versions(), "1.0.0");
    assert_eq!(world.edit(pin("2.0.0")).run(&["1.1.0"]).versions(), "2.0.0");
}

#[test]
fn only_the_user_leads_down_out_of_a_channel() {
    let mut world = World::new(&["stable: 1.4.0 [>=1.0.0 <2.0.0]; 1.5.0", "old: 1.4.0 [>=1.0.0 <2.0.0]"]);
    assert_eq!(world.edit(json!({"source": {"catalog": {"channels": ["stable"]}}})).run(&[]).versions(), "1.5.0");
    let mut switched = world.clone();
    assert_eq!(switched.edit(json!({"source": {"catalog": {"channels": ["old"]}}})).run(&[]).versions(), "1.4.0");

    world.sources = catalog(&["stable: 1.4.0 [>=1.0.0 <2.0.0]", "fast: 1.5.0", "old: 1.4.0"]);
    let stays = world.run(&[]);
    assert_eq!((stays.versions().as_str(), stays.standing), ("", Standing::Reached));
    assert_eq!(world.edit(json!({"source": {"catalog": {"channels": ["stable", "old"]}}})).run(&[]).versions(), "");
}

#[test]
fn a_first_install_stays_within_its_approval_unless_it_is_pinned() {
    let install = |version: serde_json::Value, approved: serde_json::Value| {
        let spec = json!({"source": {"catalog": {"version": version}}, "upgrade": {"approval": "Manual", "approvedVersion": approved}});
        World::new(&[CHAIN]).edit(spec).run(&[])
    };
    assert_eq!(install(json!(null), json!("1.0.0")).versions(), "1.0.0");
    assert_eq!(install(json!(null), json!(null)).versions(), "1.2.0");
    assert_eq!(install(json!("1.1.0"), json!("1.0.0")).versions(), "1.1.0");
    let waiting = install(json!(">=1.1.0"), json!("1.0.0"));
    assert_eq!((waiting.versions().as_str(), waiting.ways_out()), ("", vec!["approve it"]));
}

#[test]
fn a_hop_that_has_begun_goes_on_when_its_approval_is_withdrawn() {
    let mut world = in_mid_hop(&[CHAIN], "1.1.0");
    let lowered = json!({"source": {"catalog": {"version": null}}, "upgrade": {"approval": "Manual", "approvedVersion": "1.0.0"}});
    assert_eq!(world.edit(lowered).run(&["1.1.0"]).versions(), "");
    assert_eq!((world.run(&[]).versions(), world.installed_version()), (String::new(), "1.1.0".into()));
}

#[test]
fn the_best_bundle_that_fits_the_cluster_is_taken() {
    let channels = ["stable: 1.0.0; 1.1.0 r=1.0.0; 1.2.0 r=1.1.0 future; 1.3.0 r=1.2.0 future"];
    for mut world in [World::new(&channels), World::installed(&channels, "1.0.0")] {
        let run = world.run(&[]);
        assert_eq!(run.versions(), "1.1.0");
        let outlook = "True/NeedsNewerKubernetes: 1.2.0 needs Kubernetes 1.99.0 or later, and the cluster has 1.34.0";
        assert_eq!((run.says("UpgradeAvailable").as_str(), run.standing), (outlook, Standing::Reached));
        world.kubernetes.minor = 99;
        assert_eq!(world.run(&[]).versions(), "1.2.0 1.3.0");
    }
}

#[test]
fn a_rebuild_that_was_recorded_without_its_release_does_not_go_down_to_an_earlier_one() {
    let mut world = World::installed(&["stable: 1.0.0+2; 1.0.0+1 [>=1.0.0 <1.0.1]"], "1.0.0");
    Arc::make_mut(&mut world.record).installed.as_mut().unwrap().version = "1.0.0".parse().unwrap();
    assert_eq!(world.run(&[]).versions(), "");
}

#[test]
fn a_failed_hop_holds_and_points_both_ways() {
    let mut world = on_failure("Hold");
    let failed = world.run(&["1.1.0"]);
    let message = failed.says("Progressing");
    assert!(
        message.contains("version to 1.0.0") && message.contains("op.v1.2.0, set spec.upgrade.onFailure to Continue")
    );
    assert_eq!(failed.ways_out(), ["stay on 1.0.0", "go on past this hop"]);
    assert_eq!(world.run(&[]).versions(), "1.2.0");
}

#[test]
fn a_pending_step_is_dropped_for_the_user_but_not_for_the_catalog() {
    let mut world = in_mid_hop(&[CHAIN], "1.1.0");
    let gone = [NoSources::NoneSelected, NoSources::NotServing("main".into())].map(|why| Arc::new(Err(why)));
    for sources in [catalog(&["stable: 1.0.0"])].into_iter().chain(gone) {
        world.sources = sources;
        assert!(matches!(world.run(&["1.1.0"]).standing, Standing::Failed(_)));
    }
    assert_eq!(world.edit(pin("1.0.0")).run(&["1.1.0"]).versions(), "1.0.0");
    assert_eq!(world.record.pending, None);
}

#[test]
fn a_pin_between_the_installed_and_the_pending_bundle_takes_its_place() {
    let mut world = in_mid_hop(&["stable: 1.0.0; 1.1.0 r=1.0.0; 1.3.0 [>=1.0.0 <1.3.0]"], "1.3.0");
    assert_eq!(world.edit(pin("1.1.0")).run(&["1.3.0"]).versions(), "1.1.0");
}

#[test]
fn a_fix_takes_a_pending_steps_place_only_if_it_succeeds_that_too() {
    let mut world = on_failure("Hold");
    world.run(&["1.1.0"]);
    world.sources = catalog(&["stable: 1.0.0; 1.1.0 r=1.0.0; 1.2.0 r=1.0.0"]);
    assert_eq!(world.run(&["1.1.0"]).versions(), "");
    world.sources = catalog(&["stable: 1.0.0; 1.1.0 r=1.0.0; 1.2.0 r=1.0.0 s=1.1.0"]);
    assert_eq!(world.run(&["1.1.0"]).versions(), "1.2.0");
}

#[test]
fn a_rollback_is_retried_only_for_a_new_image_or_an_edit_that_bears_on_it() {
    let mut world = on_failure("Rollback");
    assert_eq!(world.run(&["1.1.0"]).versions(), "1.1.0 1.0.0");
    let window = json!({"upgrade": {"windows": [{"schedule": "* * * * *", "durationMinutes": 5}]}});
    for edit in [
        json!({}),
        json!({"uninstall": {"policy": "Orphan"}}),
        json!({"paused": true}),
        json!({"paused": false}),
        window,
    ] {
        assert_eq!(world.edit(edit.clone()).run(&["1.1.0"]).versions(), "", "{edit}");
    }
    world.build += 1;
    assert_eq!(world.run(&["1.1.0"]).versions(), "1.1.0 1.0.0");
    assert_eq!(world.edit(pin("1.1.0")).run(&["1.1.0"]).versions(), "1.1.0 1.0.0");
}

#[test]
fn a_one_way_step_holds_and_offers_no_way_back() {
    let failed = World { is_one_way: true, ..on_failure("Rollback") }.run(&["1.1.0"]);
    assert!(failed.says("Progressing").contains("storage version") && !failed.says("Progressing").contains("go back"));
    assert_eq!((failed.versions().as_str(), failed.ways_out()), ("1.1.0", vec!["go on past this hop"]));
}

#[test]
fn a_first_install_holds_until_there_is_another_pick() {
    let mut world = World::new(&[CHAIN]);
    let failed = world.edit(json!({"upgrade": {"onFailure": "Rollback"}})).run(&["1.2.0"]);
    assert_eq!((failed.versions().as_str(), failed.ways_out()), ("1.2.0", vec!["install 1.1.0 instead"]));
    assert_eq!(world.take(&failed.status.ways_out[0]).run(&["1.2.0"]).versions(), "1.1.0");
}

#[test]
fn continue_passes_through_a_failed_bundle_but_never_ends_on_one() {
    let mut world = on_failure("Continue");
    assert!(matches!(world.edit(pin("1.1.0")).run(&["1.1.0"]).standing, Standing::Failed(_)));
    assert_eq!(world.installed_version(), "1.0.0");
    assert_eq!(world.edit(pin("1.2.0")).run(&["1.1.0"]).standing, Standing::Reached);
}

#[test]
fn it_is_stalled_on_a_bundle_that_was_passed_through_if_the_next_hop_is_called_off() {
    for edit in [pin("1.1.0"), json!({"upgrade": {"approvedVersion": "1.1.0"}})] {
        let mut world = on_failure("Continue");
        world.edit(pin("1.1.0")).run(&["1.1.0"]);
        world.edit(pin("1.2.0")).maintain();
        world.decide();
        assert!(world.record.continued() && world.record.pending.is_none());

        let run = world.edit(edit).run(&["1.1.0"]);
        assert!(run.says("Stalled").starts_with("True/Blocked: op.v1.1.0 is not healthy"), "{}", run.says("Stalled"));
        let recovered = world.clone().run(&[]);
        assert!(recovered.status.conditions.iter().all(|condition| condition.type_ != "Stalled"));
        let freed = world.take(&run.status.ways_out[0]).run(&["1.1.0"]);
        assert!(freed.says("Ready").starts_with("True/") && world.installed_version() == "1.2.0");
    }
}

#[test]
fn a_bundle_that_was_passed_through_and_has_recovered_opens_no_gate_when_it_ails_later() {
    let mut world = on_failure("Continue");
    world.edit(pin("1.1.0")).run(&["1.1.0"]);
    world.edit(pin("1.2.0")).maintain();
    world.decide();
    assert!(world.record.rests_on_failure());
    assert!(world.edit(pin("1.1.0")).run(&[]).says("Ready").starts_with("True/"));

    let ailing = world.run(&["1.1.0"]);
    assert!(ailing.status.conditions.iter().all(|condition| condition.type_ != "Stalled"));
    let window = json!({"upgrade": {"windows": [{"schedule": "0 0 29 2 *", "durationMinutes": 1}]}});
    let waiting = world.clone().edit(window).edit(pin("1.2.0")).run(&["1.1.0"]);
    assert!(
        waiting.says("UpgradeAvailable").starts_with("True/AwaitingWindow"),
        "{}",
        waiting.says("UpgradeAvailable")
    );
    world.edit(json!({"upgrade": {"hooks": {"before": "backup"}}})).edit(pin("1.2.0")).maintain();
    world.decide();
    assert!(world.record.before_hook.is_some() && world.record.pending.is_none());
}

#[test]
fn a_hop_must_stay_healthy_without_a_break() {
    let mut world = on_failure("Hold");
    world.edit(json!({"upgrade": {"settleSeconds": 60}}));
    let mut until = |second: i64, crashing: &[&str]| {
        world.now = at(second);
        if let Standing::Gated(gate) = world.run(crashing).standing { gate.until } else { None }
    };
    assert_eq!([until(60, &[]), until(100, &["1.1.0"]), until(130, &[])], [Some(at(120)), None, Some(at(190))]);
    assert_eq!((until(190, &[]), world.installed_version()), (None, "1.2.0".into()));
}

#[test]
fn a_bundle_that_does_not_settle_names_the_way_on_and_lets_the_user_go_down() {
    let mut world = World::installed(&[CHAIN], "1.1.0");
    let waiting = world.edit(json!({"upgrade": {"settleSeconds": 60}})).run(&["1.1.0"]);
    assert!(waiting.says("Progressing").contains("it crashes. To go on regardless"));
    let down = json!({"source": {"catalog": {"version": "1.0.0", "upgradeConstraintPolicy": "SelfCertified"}}});
    assert_eq!(world.edit(down).run(&["1.1.0"]).versions(), "1.0.0");
}

#[test]
fn a_config_that_was_rolled_back_with_its_hop_is_not_reported_as_reached() {
    let mut world = on_failure("Rollback");
    world.edit(config(json!({"deploymentConfig": {}}))).run(&["1.1.0"]);
    world.sources = catalog(&["stable: 1.0.0"]);
    assert!(matches!(world.run(&["1.1.0"]).standing, Standing::RolledBack(_)));
}

#[test]
fn a_step_fails_at_its_own_deadline() {
    let mut world = on_failure("Hold");
    world.edit(json!({"progressDeadlineMinutes": 10})).reconcile(&mut Vec::new());
    let mut standing_at = |second| {
        world.now = at(second);
        world.reconcile(&mut Vec::new()).advanced.standing
    };
    assert!(matches!(standing_at(599), Standing::RollingOut(_, until) if until == Some(at(600))));
    assert!(matches!(standing_at(600), Standing::Failed(_)));
}

#[test]
fn a_scope_that_ratline_chose_is_kept_and_one_that_the_user_set_goes_with_its_setting() {
    let kept = |config: Option<serde_json::Value>, to: Move| {
        let mut record = installed("1.0.0");
        let release = record.installed.as_mut().unwrap();
        (release.config, release.watch_namespace) = (config, "team".into());
        Draft::new(to, &Default::default(), &record, at(0)).unwrap().kept_scope
    };
    assert_eq!(kept(None, Move::Reconfigure).as_deref(), Some("team"));
    for set in [json!({"watchNamespace": "team"}), json!({"watchNamespaces": ["team"]})] {
        assert_eq!(kept(Some(set.clone()), Move::Reconfigure), None);
        assert_eq!(kept(Some(set), Move::Back(None)).as_deref(), Some("team"));
    }
}

#[test]
fn an_image_must_hold_what_its_catalog_entry_says() {
    let check = |record: &Record, version: &str, package: &str, holds: &str| {
        let found = Declared { package: package.into(), version: holds.parse().ok(), ..Declared::default() };
        match check_contents(&step(StepKind::Upgrade, version).release, &found, record) {
            Ok(notice) => notice.map_or("fine", |_| "warned"),
            Err(_) => "refused",
        }
    };
    let (fresh, running) = (Record::new("db", "ops"), installed("1.2.0"));
    assert_eq!(
        [("db", "1.3.0"), ("other", "1.3.0"), ("db", "1.0.0")].map(|(p, v)| check(&fresh, "1.3.0", p, v)),
        ["fine", "warned", "warned"]
    );
    assert_eq!(
        [("db", "1.2.0"), ("other", "1.3.0"), ("db", "1.0.0")].map(|(p, v)| check(&running, "1.3.0", p, v)),
        ["warned", "refused", "refused"]
    );
    assert_eq!(check(&running, "1.0.0", "db", "1.0.0"), "fine");

    let pending = running.clone().begin(step(StepKind::Upgrade, "1.3.0"), []);
    assert_eq!(check(&pending, "1.3.0", "db", "1.2.0"), "refused");
    let mut mislabelled = running;
    mislabelled.installed.as_mut().unwrap().declared =
        Some(Declared { package: "other".into(), ..Declared::default() });
    assert_eq!(
        ["other", "db", "third"].map(|package| check(&mislabelled, "1.3.0", package, "1.3.0")),
        ["warned", "fine", "refused"]
    );
}
