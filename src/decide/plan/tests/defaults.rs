//! What happens when the spec says nothing, and when a person is needed.

use std::sync::Arc;

use serde_json::{Value, json};

use super::world::{Run, World, config, pin};
use crate::decide::plan::NoSources;
use crate::decide::plan::program::DefaultOperands;
use crate::decide::record::ReadyBefore;
use crate::decide::record::tests::at;

const CHAIN: &str = "stable: 1.0.0; 1.1.0 r=1.0.0; 1.2.0 r=1.1.0";

fn is_stalled(run: &Run) -> bool {
    run.status.conditions.iter().any(|condition| condition.type_ == "Stalled")
}

#[test]
fn an_approved_version_is_obeyed_without_manual_approval() {
    let run = World::installed(&[CHAIN], "1.0.0").edit(json!({"upgrade": {"approvedVersion": "1.1.0"}})).run(&[]);
    assert_eq!(run.versions(), "1.1.0");
    assert!(run.says("UpgradeAvailable").starts_with("True/AwaitingApproval"));
}

/// At 1.1.0, whose hop has left an operand unready.
fn with_broken_operands() -> World {
    let mut world = World::installed(&[CHAIN], "1.1.0");
    let noted = ReadyBefore { group: "g".into(), kind: "Db".into(), ids: ["1".into()].into() };
    Arc::make_mut(&mut world.record).trial.default_operands = vec![noted];
    world.operands = DefaultOperands::Lapsed("Db a is not ready".into());
    world
}

#[test]
fn default_operands_hold_the_next_hop_up_and_stall_after_half_an_hour() {
    let mut world = with_broken_operands();
    assert!(world.run(&[]).says("Progressing").contains("must be ready after 10 s"));
    for (second, stalled) in [(10, false), (1809, false), (1810, true)] {
        world.now = at(second);
        let run = world.run(&[]);
        assert_eq!((run.versions().as_str(), is_stalled(&run)), ("", stalled), "{second}");
        assert!(run.says("Progressing").contains("Db a is not ready"));
        assert!(world.reconcile(&mut Vec::new()).advanced.wake.after.is_some());
    }
    let way_out = world.run(&[]).status.ways_out.remove(0);
    assert_eq!(way_out.patch, r#"{"spec":{"upgrade":{"operands":[]}}}"#);
    assert_eq!(world.clone().take(&way_out).run(&[]).versions(), "1.2.0");
    world.operands = DefaultOperands::Ready;
    let freed = world.run(&[]);
    assert_eq!((freed.versions().as_str(), is_stalled(&freed)), ("1.2.0", false));
}

#[test]
fn default_operands_hold_no_other_step() {
    let mut world = with_broken_operands();
    world.edit(config(json!({"deploymentConfig": {}})));
    assert_eq!(world.run(&[]).versions(), "1.1.0");
    world.now = at(60);
    assert_eq!(world.run(&[]).versions(), "", "a new config is no way round them");
    assert!(world.clone().edit(pin("1.1.0")).run(&[]).says("Ready").starts_with("True"));
    let down = json!({"source": {"catalog": {"version": "1.0.0", "upgradeConstraintPolicy": "SelfCertified"}}});
    assert_eq!(world.edit(down).run(&[]).versions(), "1.0.0");
}

#[test]
fn it_is_stalled_only_while_a_person_is_needed() {
    let installed = World::installed(&[CHAIN], "1.0.0");
    let without = |why: NoSources| World { sources: Arc::new(Err(why)), ..installed.clone() };
    let never = json!([{"schedule": "0 0 29 2 *", "durationMinutes": 1}]);
    let rows: [(World, Value, &[&str], bool); 11] = [
        (installed.clone(), json!({}), &[], false),
        (installed.clone(), json!({"paused": true}), &[], false),
        (installed.clone(), json!({"upgrade": {"windows": never}}), &[], false),
        (
            installed.clone(),
            json!({"upgrade": {"approval": "Manual"}, "source": {"catalog": {"version": "1.2.0"}}}),
            &[],
            false,
        ),
        (without(NoSources::NotServing("main".into())), json!({}), &[], false),
        (World { refuses_hops: true, ..installed.clone() }, json!({}), &[], false),
        (without(NoSources::Selector("bad".into())), json!({}), &[], true),
        (installed.clone(), pin("9.0.0"), &[], true),
        (installed.clone(), config(json!({"typo": 1})), &[], true),
        (installed.clone(), json!({}), &["1.1.0"], true),
        (installed.clone(), json!({"upgrade": {"onFailure": "Rollback"}}), &["1.1.0"], true),
    ];
    for (mut world, edit, crashing, stalled) in rows {
        let run = world.edit(edit.clone()).run(crashing);
        assert_eq!(is_stalled(&run), stalled, "{edit} {}", run.says("Progressing"));
        assert!(!stalled || run.says("Stalled").starts_with("True/"));
    }
}

#[test]
fn allowing_a_subject_is_a_step_unless_all_are_bound_already() {
    let allow = json!({"install": {"allowSubjects": [{"kind": "User", "name": "admin"}]}});
    let mut world = World::installed(&[CHAIN], "1.2.0");
    let mut inherited = world.clone();
    assert_eq!(world.edit(allow.clone()).run(&[]).versions(), "1.2.0");
    assert_eq!(world.edit(json!({"install": null})).run(&[]).versions(), "1.2.0");

    Arc::make_mut(&mut inherited.record).installed.as_mut().unwrap().outsiders = None;
    assert_eq!(inherited.edit(allow).run(&[]).versions(), "");
    inherited.edit(config(json!({"deploymentConfig": {}}))).run(&[]);
    assert_eq!(inherited.record.installed.as_ref().unwrap().outsiders, None);
}

#[test]
fn a_downgrade_is_offered_narrowly_and_waits_for_no_gate() {
    let mut world = World::installed(&[CHAIN], "1.2.0");
    let never = json!([{"schedule": "0 0 29 2 *", "durationMinutes": 1}]);
    let refused = world.edit(pin("1.0.0")).edit(json!({"upgrade": {"windows": never}})).run(&[]);
    assert_eq!(refused.status.ways_out[0].patch, r#"{"spec":{"upgrade":{"allowDowngradeTo":"1.0.0"}}}"#);
    assert_eq!(world.take(&refused.status.ways_out[0]).run(&[]).versions(), "1.0.0");

    // Left in the spec, it neither skips a hop nor turns one round that lies outside the range.
    world.edit(json!({"upgrade": {"windows": null}})).edit(pin("1.0.0 || 1.2.0"));
    assert_eq!(world.run(&[]).versions(), "1.1.0 1.2.0");
}
