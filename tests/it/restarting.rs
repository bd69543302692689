//! A restart trusts the receipt of the last apply, and only as far as nothing has changed.

use std::process::Command;

use serde_json::json;

use crate::rig::{self, Bundle, Controller, Scene, until};

fn bundle_reads(scene: &Scene, extension: &str) -> usize {
    scene.requests(&format!("ratline.bundle.{extension}.")).iter().filter(|request| request.verb == "get").count()
}

/// Waits until the controller has reconciled each of `count` extensions.
fn has_looked_at(controller: &Controller, count: usize) {
    until("each to be reconciled", || controller.metrics().matches("ratline_extension_ready{").count() == count);
}

#[test]
fn only_what_changed_meanwhile_is_rendered_again_and_all_by_another_binary() {
    let scene = Scene::private();
    let names = ["calm", "drifted", "hooked", "monitored"].map(|name| scene.named(name));
    let [calm, drifted, hooked, monitored] = &names;
    let monitor =
        json!({"apiVersion": "monitoring.coreos.com/v1", "kind": "ServiceMonitor", "metadata": {"name": "m"}});
    scene.publish([
        Bundle::sample(calm, "1.0.0").webhook("validate").config_map(calm),
        Bundle::sample(drifted, "1.0.0"),
        Bundle::sample(hooked, "1.0.0").webhook("validate"),
        Bundle::sample(monitored, "1.0.0").manifest(monitor),
    ]);
    let extensions = names.each_ref().map(|name| scene.install_as(name, name, json!({})));
    extensions.iter().for_each(|extension| extension.reaches("1.0.0"));
    scene.rests(1);
    let reads = || names.each_ref().map(|name| bundle_reads(&scene, name));
    let before = (reads(), scene.writes());
    scene.controller().restart();
    has_looked_at(scene.controller(), 4);
    assert_eq!((reads(), scene.writes()), before);
    extensions[3].says("Progressing", "skipped until the cluster serves their kinds");

    scene.controller().kill();
    scene.delete("ServiceAccount", &scene.within(drifted));
    // It takes no field from ratline, and so stands for a certificate that ratline wrote just before a kill.
    scene.patch("Secret", &scene.within(&format!("{hooked}-service-cert")), json!({"data": {"other": "AA=="}}));
    scene.define_kind("monitoring.coreos.com/v1", "ServiceMonitor", "Namespaced");
    scene.controller().restart();
    scene.object("ServiceAccount", &scene.within(drifted));
    scene.object("monitoring.coreos.com/v1/ServiceMonitor", &scene.within("m"));
    until("the certificate to be checked", || reads()[2] > before.0[2]);
    has_looked_at(scene.controller(), 4);
    assert_eq!(reads()[0], before.0[0]);
    scene.delete("ConfigMap", &scene.within(calm));
    scene.object("ConfigMap", &scene.within(calm));
    scene.rests(1);

    scene.controller().kill();
    let (before, other) = (reads(), scene.dir.join("other-ratline"));
    // Made by another process: a file that this one has open for writing cannot be run by a child that it forks.
    let copy = r#"cp "$0" "$1" && echo >>"$1""#;
    rig::output(Command::new("sh").args(["-c", copy]).arg(rig::ratline().get_program()).arg(&other));
    let other = Controller::on(&scene.cluster).binary(other).cache_dir(&scene.controller().cache_dir).start();
    has_looked_at(&other, 4);
    assert_eq!(reads(), before.map(|count| count + 1));
    other.restart();
    has_looked_at(&other, 4);
    assert_eq!(reads(), before.map(|count| count + 1));
}
