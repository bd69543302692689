//! Bundles that are not for this cluster: one that can never be installed, and one whose authors vouch for less.

use serde_json::json;

use crate::planning::plan;
use crate::rig::{Bundle, Scene};

/// The shortest path to 1.3.0 leads through `middle`, which is 1.2.0. A longer one leads round it.
fn diamond(scene: &Scene, middle: impl FnOnce(Bundle) -> Bundle) -> [Bundle; 5] {
    [
        scene.bundle("1.0.0"),
        scene.bundle("1.1.0").replaces("1.0.0"),
        scene.bundle("1.1.1").replaces("1.1.0"),
        middle(scene.bundle("1.2.0").replaces("1.0.0")),
        scene.bundle("1.3.0").replaces("1.2.0").skips(&["1.1.1"]),
    ]
}

#[test]
fn the_route_goes_round_a_bundle_that_can_never_be_installed_and_says_so() {
    let scene = Scene::shared();
    scene.publish(diamond(&scene, |bundle| bundle.install_modes(&["AllNamespace"])));
    let extension = scene.install_at("1.0.0");
    let planned = plan(&scene, &format!("-e {} --version 1.3.0 --diff", scene.name));
    assert!(planned.code == 0 && planned.stdout.contains("1.1.1"), "{}{}", planned.stdout, planned.stderr);
    extension.pin("1.3.0");
    extension.reaches("1.3.0");
    assert_eq!(extension.history(), ["1.0.0", "1.1.0", "1.1.1", "1.3.0"]);
    assert!(
        extension
            .events()
            .iter()
            .any(|it| it.starts_with("BundleSkipped") && it.contains("v1.2.0") && it.contains("installModes"))
    );
}

#[test]
fn a_refusal_about_the_clusters_data_is_no_reason_to_go_round() {
    let scene = Scene::shared();
    scene.publish(diamond(&scene, |bundle| bundle.spec_schema(json!({}))));
    let extension = scene.install_at("1.0.0");
    scene.widget("v1", "data", json!({"size": 1}));
    extension.pin("1.3.0");
    assert!(extension.shows("Stalled", "True").contains(".spec.size"));
    assert_eq!(scene.deployed().unwrap(), "1.0.0");
}

#[test]
fn a_bundle_whose_highest_kubernetes_is_below_the_clusters_is_reported() {
    let scene = Scene::shared();
    let up_to = |bundle: Bundle, minor: u64| {
        bundle.edit_csv(|csv| {
            csv["metadata"]["annotations"] = json!({"operatorhub.io/ui-metadata-max-k8s-version": format!("1.{minor}")})
        })
    };
    let minor = scene.minor_version();
    let newer =
        up_to(scene.bundle("1.1.0").replaces("1.0.0"), minor).property("olm.maxOpenShiftVersion", json!("4.17"));
    scene.publish([up_to(scene.bundle("1.0.0"), minor - 1), newer]);
    let extension = scene.install_at("1.0.0");
    extension.says("Progressing", &format!("supports Kubernetes up to 1.{}, but not 1.{minor}", minor - 1));
    extension.pin("1.1.0");
    extension.reaches("1.1.0");
    assert!(!extension.condition("Progressing").message.contains("supports"));

    let next = format!("--kubernetes-version 1.{}.0", minor + 1);
    for (flags, is_reported) in [("--strict", false), (&next, true), ("--openshift-version 4.18.0", true)] {
        let ran = plan(&scene, &format!("-e {} {flags}", scene.name));
        assert_eq!(
            (ran.stdout.clone() + &ran.stderr).contains(" up to "),
            is_reported,
            "{flags}: {}{}",
            ran.stdout,
            ran.stderr
        );
    }
}
