//! This build takes over a cluster from the released binary. `hack/upgrade-check` builds that one and runs this.

use std::collections::BTreeSet;

use serde_json::json;

use crate::rig::{Cluster, Controller, Scene, items, text, until};

#[test]
#[ignore = "needs the released binary, which hack/upgrade-check builds"]
fn upgrading_ratline_restarts_no_pod_and_retries_nothing() {
    let cluster = Cluster::private();
    let released = Controller::on(&cluster).binary(std::env::var_os("RATLINE_RELEASED").unwrap()).start();
    let scenes = [(); 5].map(|()| Scene::on(&cluster));
    let [installed, pending, rolled_back, paused, hooked] = &scenes;
    for scene in [installed, pending, paused] {
        scene.publish(scene.chain(&["1.0.0", "1.1.0"]));
    }
    rolled_back.publish([rolled_back.bundle("1.0.0"), rolled_back.bundle("1.1.0").replaces("1.0.0").crashing(2)]);
    hooked.publish([hooked.bundle("1.0.0").webhook("validate").webhook("mutate").webhook("convert")]);
    let extensions = scenes.each_ref().map(|scene| scene.install_at("1.0.0"));
    pending.hold("1.1.0");
    let next = json!({"catalog": {"version": "1.1.0"}});
    extensions[1].edit(json!({"source": next}));
    extensions[2].edit(json!({"source": next, "upgrade": {"onFailure": "Rollback"}}));
    extensions[3].edit(json!({"source": next, "paused": true}));
    let states = ["True/Succeeded", "True/RollingOut", "False/RolledBack", "False/Paused", "True/Succeeded"];
    let await_states = || extensions.iter().zip(states).for_each(|(it, state)| drop(it.shows("Progressing", state)));
    await_states();
    extensions[1].says("Available", "CrashLoopBackOff");
    let pods = || BTreeSet::from_iter(cluster.list("Pod", "", "").iter().map(|pod| text(&pod["metadata"]["uid"])));
    let steps = || {
        extensions
            .each_ref()
            .map(|it| it.record().unwrap().release)
            .map(|it| (it["history"].clone(), it["pending"]["began"].clone()))
    };
    until("the pods of the rolled-back hop to go", || pods().len() == 6);
    let before = (pods(), steps());

    released.signal("TERM");
    released.exited();
    extensions[2].edit(json!({"uninstall": {"policy": "Orphan"}}));
    let _controller = Controller::on(&cluster).start();
    until("each record to be in format 3", || extensions.iter().all(|it| it.record().unwrap().release["format"] == 3));
    await_states();
    scenes.iter().for_each(|scene| scene.rests(2));
    assert_eq!((pods(), steps()), before);
    assert_eq!(items(&extensions[2].record().unwrap().release["history"]).len(), 3);

    pending.release("1.1.0");
    extensions[3].edit(json!({"paused": false}));
    [1, 3].into_iter().for_each(|index| extensions[index].reaches("1.1.0"));
}
