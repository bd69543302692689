//! A requirement holds for as long as the bundle runs.

use serde_json::{Value, json};

use crate::rig::{Bundle, Extension, Scene, until};

fn needing(bundle: Bundle, package: &str, range: &str) -> Bundle {
    bundle.property("olm.package.required", json!({"packageName": package, "versionRange": range}))
}

fn range(version: Value) -> Value {
    json!({"source": {"catalog": {"version": version}}})
}

/// The scene's own package is the provider. Both are installed at 1.0.0, and pinned there.
fn install(scene: &Scene, provider: Vec<Bundle>, dependent: Vec<Bundle>) -> (Extension, Extension) {
    scene.publish(provider.into_iter().chain(dependent).collect::<Vec<_>>());
    let lib = scene.install_at("1.0.0");
    let user = scene.install_as(&scene.named("user"), &scene.named("user"), range(json!("1.0.0")));
    user.reaches("1.0.0");
    (lib, user)
}

#[test]
fn a_provider_is_held_until_its_dependent_needs_the_new_version_and_then_both_arrive() {
    let scene = Scene::shared();
    let mut users = Bundle::chain(&scene.named("user"), &["1.0.0", "2.0.0"]).into_iter();
    let users = ["<2.0.0", ">=2.1.0"].map(|range| needing(users.next().unwrap(), &scene.name, range));
    let (lib, user) = install(&scene, scene.chain(&["1.0.0", "1.1.0", "2.0.0", "2.1.0"]), users.into());
    user.shows("RequirementsMet", "True/Succeeded");

    lib.edit(range(Value::Null));
    assert!(lib.shows("UpgradeAvailable", "True/HeldByDependent").contains(&scene.named("user")));
    lib.reaches("1.1.0");
    scene.rests(2);

    user.edit(range(Value::Null));
    user.reaches("2.0.0");
    lib.reaches("2.1.0");
    user.shows("RequirementsMet", "True/Succeeded");
}

#[test]
fn a_kept_version_whose_provider_has_moved_on_is_gone_round() {
    let scene = Scene::shared();
    let mut users = Bundle::chain(&scene.named("user"), &["1.0.0", "2.0.0"]).into_iter();
    let users = ["<2.0.0", ">=2.0.0"].map(|range| needing(users.next().unwrap(), &scene.name, range));
    let (lib, user) = install(&scene, scene.chain(&["1.0.0", "2.0.0"]), users.into());
    let metadata = json!({"namespace": scene.name, "name": "data"});
    scene
        .apply(&json!({"apiVersion": format!("{}.example.com/v1", user.name), "kind": "Widget", "metadata": metadata}));
    user.uninstall();
    lib.pin("2.0.0");
    lib.reaches("2.0.0");
    scene.install_as(&user.name, &user.name, json!({})).reaches("2.0.0");
}

#[test]
fn two_that_must_move_together_say_that_their_windows_never_overlap() {
    let scene = Scene::shared();
    let mut users = Bundle::chain(&scene.named("user"), &["1.0.0", "2.0.0"]).into_iter();
    let users = ["<2.0.0", ">=2.0.0"].map(|range| needing(users.next().unwrap(), &scene.name, range));
    let (lib, user) = install(&scene, scene.chain(&["1.0.0", "2.0.0"]), users.into());
    for (extension, hour) in [(&lib, 2), (&user, 14)] {
        let window = json!({"schedule": format!("0 {hour} 29 2 *"), "durationMinutes": 60});
        extension.edit(json!({"source": {"catalog": {"version": null}}, "upgrade": {"windows": [window]}}));
    }
    assert!(user.shows("Stalled", "True").contains("never overlap"));
    [&lib, &user].into_iter().for_each(|it| it.edit(json!({"upgrade": {"windows": null}})));
    [&lib, &user].into_iter().for_each(|it| it.reaches("2.0.0"));
}

#[test]
fn a_hop_that_drops_a_required_api_is_held_until_it_is_pinned() {
    let scene = Scene::shared();
    let group = scene.crd_name().split_once('.').unwrap().1.to_owned();
    let api = json!({"group": group, "version": "v1", "kind": "Widget"});
    let user = Bundle::sample(&scene.named("user"), "1.0.0").property("olm.gvk.required", api);
    let provider = vec![scene.bundle("1.0.0"), scene.bundle("2.0.0").replaces("1.0.0").without_crd()];
    let (lib, user) = install(&scene, provider, vec![user]);

    lib.edit(range(Value::Null));
    assert!(lib.shows("UpgradeAvailable", "True/HeldByDependent").contains("Widget"));
    lib.reaches("1.0.0");
    lib.pin("2.0.0");
    lib.reaches("2.0.0");
    assert!(user.shows("RequirementsMet", "False/Unmet").contains("Widget"));
}

#[test]
fn a_deleted_provider_is_reported_although_its_crd_is_kept() {
    let scene = Scene::shared();
    let group = scene.crd_name().split_once('.').unwrap().1.to_owned();
    let user = needing(Bundle::sample(&scene.named("user"), "1.0.0"), &scene.name, ">=1.0.0")
        .property("olm.gvk.required", json!({"group": group, "version": "v1", "kind": "Widget"}));
    let (lib, user) = install(&scene, scene.chain(&["1.0.0"]), vec![user]);
    scene.widget("v1", "data", json!({}));

    lib.uninstall();
    user.says("RequirementsMet", &format!("package {}", scene.name));
    assert!(user.says("RequirementsMet", "Widget").is("False/Unmet"));
    until("the Event", || user.events().iter().any(|event| event.contains("RequirementsNotMet")));
    scene.install_at("1.0.0");
    user.shows("RequirementsMet", "True/Succeeded");
}

#[test]
fn when_both_are_deleted_the_dependent_goes_first() {
    let scene = Scene::shared();
    let user = needing(Bundle::sample(&scene.named("user"), "1.0.0"), &scene.name, ">=1.0.0");
    let (lib, user) = install(&scene, scene.chain(&["1.0.0"]), vec![user]);
    let hold = |finalizers: Value| {
        let name = crate::rig::text(&user.owned("Deployment")[0]["metadata"]["name"]);
        scene.patch("Deployment", &scene.within(&name), json!({"metadata": {"finalizers": finalizers}}));
    };
    hold(json!(["example.com/hold"]));
    user.delete();
    lib.delete();
    lib.says("Progressing", "its dependents go first");
    std::thread::sleep(std::time::Duration::from_secs(4));
    assert!(scene.deployment().is_some());
    hold(json!([]));
    until("the provider to go", || scene.deployment().is_none());
}

#[test]
fn a_hop_wakes_the_dependents_of_its_package_and_no_others() {
    let scene = Scene::private();
    let (base, others) = (scene.named("base"), Vec::from_iter((0..30).map(|n| scene.named(&format!("other{n}")))));
    let user = needing(Bundle::sample(&scene.named("user"), "1.0.0"), &scene.name, "<2.0.0");
    let bystanders = others.iter().map(|name| needing(Bundle::sample(name, "1.0.0").without_crd(), &base, ">=1.0.0"));
    let rest = bystanders.chain([Bundle::sample(&base, "1.0.0"), user]).collect();
    let (lib, user) = install(&scene, scene.chain(&["1.0.0", "2.0.0"]), rest);
    scene.install_as(&base, &base, json!({})).reaches("1.0.0");
    let bystanders = Vec::from_iter(others.iter().map(|name| scene.install_as(name, name, json!({}))));
    bystanders.iter().for_each(|it| it.reaches("1.0.0"));
    scene.rests(3);
    let reconciles = || scene.controller().extension_reconciles();

    let before = reconciles();
    lib.pin("2.0.0");
    lib.reaches("2.0.0");
    user.shows("RequirementsMet", "False/Unmet");
    scene.rests(2);
    assert!((2..others.len()).contains(&(reconciles() - before)), "{before} to {}", reconciles());
}
