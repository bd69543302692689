//! Windows, and the time that a pause takes from no deadline.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::world::{World, config, pin};
use crate::decide::plan::Standing;

const CHAIN: &str = "stable: 1.0.0; 1.1.0 r=1.0.0; 1.2.0 r=1.1.0";
const CLOSED: &str = "2026-03-28T12:00:00Z";
/// 04:00 in Berlin, just after the clocks have gone forward.
const OPENS: &str = "2026-03-29T02:00:00Z";
const CLOSES: &str = "2026-03-29T03:00:00Z";

fn window(schedule: &str) -> Value {
    json!({"upgrade": {"windows": [{"schedule": schedule, "durationMinutes": 60, "timeZone": "Europe/Berlin"}]}})
}

fn at<'a>(world: &'a mut World, time: &str) -> &'a mut World {
    world.now = time.parse::<Timestamp>().unwrap();
    world
}

fn with_window(channel: &str) -> World {
    let mut world = World::installed(&[channel], "1.0.0");
    world.edit(window("0 4 * * *"));
    world
}

#[test]
fn a_hop_begins_only_inside_a_window_and_ends_outside_it() {
    let mut world = with_window(CHAIN);
    let waiting = at(&mut world, CLOSED).run(&[]);
    assert_eq!(waiting.versions(), "");
    assert!(waiting.says("Ready").starts_with("True"));
    assert!(
        waiting.says("UpgradeAvailable").starts_with("True/AwaitingWindow")
            && waiting.says("UpgradeAvailable").contains(OPENS)
    );
    let wake = at(&mut world, "2026-03-29T01:59:00Z").reconcile(&mut Vec::new()).advanced.wake;
    assert_eq!(wake.after.unwrap().as_secs(), 60);

    at(&mut world, OPENS).reconcile(&mut Vec::new());
    let after = at(&mut world, CLOSES).run(&[]);
    assert_eq!((world.installed_version().as_str(), after.versions().as_str()), ("1.1.0", ""));
    assert!(after.says("UpgradeAvailable").contains("2026-03-30T02:00:00Z"));
    assert_eq!(world.take(&after.status.ways_out[0]).run(&[]).versions(), "1.2.0");
}

#[test]
fn a_first_install_a_config_and_a_way_back_wait_for_no_window() {
    let mut world = World::new(&[CHAIN]);
    assert_eq!(at(&mut world, CLOSED).edit(window("0 4 * * *")).edit(pin("1.0.0")).run(&[]).versions(), "1.0.0");
    assert_eq!(world.edit(pin("1.1.0")).edit(config(json!({"ignore": []}))).run(&[]).versions(), "1.0.0");
    assert_eq!(at(&mut world, OPENS).run(&["1.1.0"]).versions(), "1.1.0");
    assert_eq!(at(&mut world, CLOSES).edit(pin("1.0.0")).run(&["1.1.0"]).versions(), "1.0.0");
}

#[test]
fn a_hop_that_replaces_a_failed_one_waits_for_no_window() {
    for (channel, policy) in [("stable: 1.0.0; 1.1.0 r=1.0.0; 1.2.0 r=1.1.0 s=1.0.0", "Hold"), (CHAIN, "Continue")] {
        let mut world = with_window(channel);
        assert_eq!(at(&mut world, OPENS).edit(pin("1.1.0")).run(&["1.1.0"]).versions(), "1.1.0");
        at(&mut world, CLOSES).edit(pin("1.2.0")).edit(json!({"upgrade": {"onFailure": policy}}));
        assert_eq!(world.run(&["1.1.0"]).versions(), "1.2.0", "{policy}");
    }
}

#[test]
fn a_bad_window_lets_no_hop_begin_but_the_one_under_way_end() {
    let mut world = World::installed(&[CHAIN], "1.0.0");
    world.reconcile(&mut Vec::new());
    let refused = world.edit(window("0 25 * * *")).run(&[]);
    assert_eq!((world.installed_version().as_str(), refused.versions().as_str()), ("1.1.0", ""));
    assert!(
        refused.says("Progressing").starts_with("False/InvalidConfiguration: invalid spec.upgrade.windows[0].schedule")
    );
}

#[test]
fn time_spent_paused_does_not_count_towards_the_deadline() {
    let mut world = World::installed(&[CHAIN], "1.0.0");
    let mut after = |edit: Value, minutes: i64| {
        world.edit(edit).reconcile(&mut Vec::new());
        world.now += SignedDuration::from_mins(minutes);
        world.reconcile(&mut Vec::new()).advanced.standing
    };
    for edit in [json!({"progressDeadlineMinutes": 10}), json!({"paused": false})] {
        assert!(matches!(after(edit, 4), Standing::RollingOut(..)));
        assert_eq!(after(json!({"paused": true}), 60), Standing::Paused);
    }
    assert!(matches!(after(json!({"paused": false}), 1), Standing::RollingOut(..)));
    assert!(matches!(after(json!({}), 1), Standing::Failed(_)));
}
