//! The main job: an operator is installed, and walks its catalog's edges to the version that was asked for.

use serde_json::json;

use crate::rig::{self, Bundle, Condition, Scene};

#[test]
fn an_install_takes_the_head_and_reports_it() {
    let scene = Scene::shared();
    scene.publish(scene.chain(&["1.0.0", "1.1.0"]));
    let extension = scene.install(json!({}));
    extension.reaches("1.1.0");

    extension.shows("Ready", "True");
    extension.shows("Installed", "True/Succeeded");
    extension.shows("UpgradeAvailable", "False/UpToDate");
    let (status, record) = (extension.status(), extension.record().unwrap());
    assert_eq!(status["observedGeneration"], extension.object()["metadata"]["generation"]);
    assert!(rig::text(&status["install"]["image"]).contains("-bundle@sha256:"), "{status}");
    assert_eq!((record.package, record.bundle), (scene.name.clone(), format!("{}.v1.1.0", scene.name)));
    assert_eq!(extension.history(), ["1.1.0"]);
    assert_eq!(scene.deployed().unwrap(), "1.1.0");
    for kind in ["CustomResourceDefinition", "ServiceAccount", "ClusterRoleBinding", "Deployment"] {
        let owned = extension.owned(kind);
        assert_eq!(owned.len(), 1, "{kind}");
        assert!(owned[0]["metadata"]["ownerReferences"].is_null(), "{kind}");
    }
}

#[test]
fn an_upgrade_announces_its_path_prunes_and_leaves_an_event_for_each_hop() {
    let scene = Scene::shared();
    let mut chain = scene.chain(&["1.0.0", "1.1.0", "1.2.0"]);
    chain[0] = chain[0].clone().config_map("dropped");
    scene.publish(chain);
    let extension = scene.install_at("1.0.0");
    assert!(scene.exists("ConfigMap", &scene.within("dropped")));

    scene.hold("1.1.0");
    extension.pin("1.2.0");
    extension.shows("Progressing", "True/RollingOut");
    extension.shows("Ready", "False");
    let upgrade = extension.status()["upgrade"].take();
    let path: Vec<_> = rig::items(&upgrade["path"]).iter().map(|bundle| rig::text(&bundle["version"])).collect();
    assert_eq!(path, ["1.1.0", "1.2.0"]);
    assert_eq!((&upgrade["target"]["version"], &upgrade["hops"]), (&json!("1.2.0"), &json!(2)));

    scene.release("1.1.0");
    extension.reaches("1.2.0");
    assert!(extension.status()["upgrade"].is_null());
    assert!(!scene.exists("ConfigMap", &scene.within("dropped")));
    for version in ["1.0.0", "1.1.0", "1.2.0"] {
        rig::until(&format!("an Event for {version}"), || extension.events().iter().any(|it| it.contains(version)));
    }
}

#[test]
fn a_chain_of_sixty_hops_is_walked_in_order_and_never_looks_finished_on_the_way() {
    let scene = Scene::shared();
    let versions: Vec<_> = (0..=60).map(|minor| format!("1.{minor}.0")).collect();
    scene.publish(scene.chain(&versions.iter().map(String::as_str).collect::<Vec<_>>()));
    let extension = scene.install_at("1.0.0");
    let (sender, finished_at) = std::sync::mpsc::channel();
    let _watch = scene.watch("ClusterExtension", "", &format!("metadata.name={}", scene.name), move |_, object| {
        if Condition::of(object, "Progressing").is("True/Succeeded") || Condition::of(object, "Ready").is("True") {
            sender.send(rig::text(&object["status"]["install"]["bundle"]["version"])).ok();
        }
    });

    extension.pin("1.60.0");
    for hop in [15, 30, 45] {
        rig::until(&format!("hop {hop}"), || extension.history().len() > hop);
    }
    extension.reaches("1.60.0");
    assert_eq!(extension.history(), versions);
    let on_the_way: Vec<_> = finished_at.try_iter().filter(|at| at != "1.0.0" && at != "1.60.0").collect();
    assert_eq!(on_the_way, [""; 0]);
}

#[test]
fn a_range_on_a_polled_tag_picks_up_a_push_and_names_what_it_leaves() {
    let scene = Scene::shared();
    scene.push(scene.chain(&["1.0.0"]));
    let polled = json!({"source": {"image": {"pollIntervalMinutes": 1}}});
    scene.apply(&scene.catalog_manifest(&scene.name, &format!("{}/catalog:latest", scene.image_prefix()), polled));
    let extension = scene.install(json!({"source": {"catalog": {"version": ">=1.0.0 <2.0.0"}}}));
    extension.reaches("1.0.0");

    scene.push(scene.chain(&["1.0.0", "1.1.0", "2.0.0"]));
    extension.reaches("1.1.0");
    assert!(extension.shows("UpgradeAvailable", "True/OutsideRange").contains("2.0.0"));
    assert_eq!(extension.object()["metadata"]["generation"], 1);
}

#[test]
fn a_version_that_only_another_channel_has_is_named_and_reached_by_a_switch() {
    let scene = Scene::shared();
    let old = |version| scene.bundle(version).channels(&["alpha"]).crd_versions(&["v1alpha1"]);
    let new = scene.bundle("1.0.0").replaces("0.0.2").channels(&["beta"]).crd_versions(&["v1alpha1", "v1beta1"]);
    scene.publish([old("0.0.1"), old("0.0.2").replaces("0.0.1"), new]);
    let extension = scene.install(json!({"source": {"catalog": {"channels": ["alpha"]}}}));
    extension.reaches("0.0.2");
    let before = scene.widget("v1alpha1", "data", json!({"size": 3}));

    let message = extension.shows("UpgradeAvailable", "True/OtherChannel");
    assert!(message.contains("1.0.0") && message.contains("beta"), "{message}");
    extension.switch_to("beta");
    extension.reaches("1.0.0");
    let after = scene.object(&scene.widget_kind("v1beta1"), &scene.within("data"));
    assert_eq!((&after["metadata"]["uid"], &after["spec"]), (&before["metadata"]["uid"], &before["spec"]));
}

#[test]
fn a_bundle_whose_skip_range_holds_itself_installs_once_and_rests() {
    for channel in ["stable", "tnoppc"] {
        let scene = Scene::shared();
        let bundle = |name| scene.bundle(&format!("1.3.0-pre.{name}")).channels(&[name]).skip_range(">=1.0.0 <=99.0.0");
        scene.publish([bundle("stable"), bundle("tnoppc")]);
        let extension = scene.install(json!({"source": {"catalog": {"channels": [channel]}}}));
        let version = format!("1.3.0-pre.{channel}");
        extension.reaches(&version);
        extension.shows("Ready", "True");
        scene.rests(3);
        assert_eq!(extension.history(), [version]);
    }
}

#[test]
fn a_pin_that_no_edge_leads_to_is_refused_until_it_is_self_certified() {
    let scene = Scene::shared();
    scene.publish(scene.chain(&["1.0.0", "1.1.0"]).into_iter().chain([scene.bundle("2.0.0")]));
    let extension = scene.install_at("1.0.0");

    extension.pin("2.0.0");
    let refusal = extension.says("Progressing", "SelfCertified");
    assert!(["1.0.0", "1.1.0", "2.0.0"].iter().all(|version| refusal.message.contains(version)), "{refusal:?}");
    extension.edit(json!({"source": {"catalog": {"upgradeConstraintPolicy": "SelfCertified"}}}));
    extension.reaches("2.0.0");
    assert_eq!(extension.history(), ["1.0.0", "2.0.0"]);
}

mod corpus {
    use super::*;

    #[test]
    fn argocd_operator_follows_three_pins_and_then_walks_to_0_10_1() {
        let hops = [
            "0.1.0", "0.2.0", "0.2.1", "0.3.0", "0.4.0", "0.5.0", "0.6.0", "0.7.0", "0.8.0", "0.9.0", "0.9.1", "0.9.2",
            "0.10.0", "0.10.1",
        ];
        let scene = Scene::private();
        let dir = rig::corpus::dir("argocd-operator");
        scene.publish(hops.map(|version| Bundle::from_dir(&dir.join(version)).channels(&["alpha"])));
        let first = json!({"source": {"catalog": {"channels": ["alpha"], "version": "0.1.0"}}});
        let extension = scene.install_as("argocd", "argocd-operator", first);

        for (pin, walked) in [("0.1.0", 1), ("0.2.0", 2), ("0.3.0", 4), ("0.10.1", hops.len())] {
            extension.pin(pin);
            rig::eventually_within(rig::PATIENCE * 4, pin, || extension.installed().filter(|version| version == pin));
            extension.reaches(pin);
            assert_eq!(extension.history(), hops[..walked]);
            let record = extension.record().unwrap();
            assert_eq!((record.package, record.bundle), ("argocd-operator".into(), format!("argocd-operator.v{pin}")));
        }
    }
}

#[test]
fn a_new_catalog_wakes_only_the_extensions_whose_package_has_changed() {
    let scene = Scene::private();
    let others = Vec::from_iter((0..30).map(|n| Bundle::sample(&scene.named(&format!("o{n}")), "1.0.0").without_crd()));
    let publish = |versions: &[&str]| scene.publish([scene.chain(versions), others.clone()].concat());
    publish(&["1.0.0"]);
    let extension = scene.install(json!({}));
    let bystanders = Vec::from_iter(others.iter().map(|it| scene.install_as(&it.package, &it.package, json!({}))));
    bystanders.iter().chain([&extension]).for_each(|it| it.reaches("1.0.0"));
    scene.rests(3);

    let before = scene.controller().extension_reconciles();
    publish(&["1.0.0", "1.1.0"]);
    extension.reaches("1.1.0");
    scene.rests(2);
    let woken = scene.controller().extension_reconciles() - before;
    assert!((1..others.len()).contains(&woken), "{woken}");
}
