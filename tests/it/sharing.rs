//! Extensions that hold the same cluster-wide objects.

use serde_json::{Value, json};

use crate::rig::{Bundle, Cluster, Controller, Extension, Fault, Scene, items, text, until};

/// An extension of the scene's package in a new namespace of its name, which it watches.
fn tenant(scene: &Scene, name: &str, package: &str, version: &str) -> Extension {
    let name = scene.named(name);
    scene.create_namespace(&name);
    scene.install_as(&name, package, tenant_spec(&name, version))
}

fn tenant_spec(namespace: &str, version: &str) -> Value {
    let config = json!({"configType": "Inline", "inline": {"watchNamespace": namespace}});
    json!({"namespace": namespace, "config": config, "source": {"catalog": {"version": version}}})
}

/// Leaves a tenant's objects running with no labels, and gives them to a new extension.
fn orphan_and_take_over(scene: &Scene, tenant: &Extension, version: &str) -> Extension {
    tenant.edit(json!({"uninstall": {"policy": "Orphan"}}));
    tenant.uninstall();
    let kinds = "CustomResourceDefinition ClusterRole ClusterRoleBinding Role RoleBinding ServiceAccount Deployment";
    kinds.split(' ').for_each(|kind| tenant.try_unlabel(kind).unwrap());
    let mut spec = tenant_spec(&tenant.name, version);
    spec["install"] = json!({"takeOver": "All"});
    scene.install_as(&scene.named("next"), &scene.name, spec)
}

fn own_namespace(bundle: Bundle) -> Bundle {
    bundle.install_modes(&["OwnNamespace", "SingleNamespace"])
}

fn widget(scene: &Scene, tenant: &str) -> Value {
    let metadata = json!({"name": "data", "namespace": scene.named(tenant)});
    scene
        .apply(&json!({"apiVersion": format!("{}.example.com/v1", scene.name), "kind": "Widget", "metadata": metadata}))
}

fn widgets(scene: &Scene) -> Vec<Value> {
    scene.list(&scene.widget_kind("v1"), "", "").into_iter().map(|mut it| it["metadata"]["uid"].take()).collect()
}

fn fields(scene: &Scene) -> Vec<String> {
    let crd = scene.object("CustomResourceDefinition", &scene.crd_name());
    let spec = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"];
    spec["properties"].as_object().unwrap().keys().cloned().collect()
}

#[test]
fn tenants_share_a_crd_whose_schema_only_moves_up_and_each_deletes_only_its_own_data() {
    let scene = Scene::shared();
    let schemas = [&["a"][..], &["a", "b"], &["a", "b", "c"], &["b", "c"]];
    let chain = scene.chain(&["1.0.0", "1.1.0", "1.2.0", "2.0.0"]).into_iter().zip(schemas);
    let schema = |names: &[&str]| Value::from_iter(names.iter().map(|name| (*name, json!({"type": "string"}))));
    scene.publish(Vec::from_iter(chain.map(|(bundle, names)| own_namespace(bundle).spec_schema(schema(names)))));
    let [red, blue] = ["red", "blue"].map(|name| tenant(&scene, name, &scene.name, "1.0.0"));
    [&red, &blue].into_iter().for_each(|it| it.reaches("1.0.0"));
    let [_, of_blue] = ["red", "blue"].map(|name| widget(&scene, name)["metadata"]["uid"].take());
    let binding = |it: &Extension| it.owned("ClusterRoleBinding").pop().unwrap();
    assert_ne!(binding(&red)["metadata"]["name"], binding(&blue)["metadata"]["name"]);
    for it in [&red, &blue] {
        let role = scene.object("ClusterRole", &text(&binding(it)["roleRef"]["name"]));
        assert!(it.owned("ClusterRole").iter().any(|own| own["metadata"]["uid"] == role["metadata"]["uid"]));
    }

    blue.pin("1.2.0");
    blue.reaches("1.2.0");
    red.pin("1.1.0");
    red.reaches("1.1.0");
    assert_eq!(fields(&scene), ["a", "b", "c"]);
    scene.rests(2);

    blue.pin("2.0.0");
    let why = blue.shows("UpgradeAvailable", "True/HeldByDependent");
    assert!(why.contains(".spec.a") && why.contains(&scene.named("red")), "{why}");

    red.edit(json!({"uninstall": {"policy": "DeleteAll"}}));
    red.uninstall();
    assert_eq!(widgets(&scene), [of_blue]);
    blue.reaches("2.0.0");
    assert_eq!(fields(&scene), ["b", "c"]);

    let stranger = scene.widget("v1", "unwatched", json!({}))["metadata"]["uid"].take();
    blue.edit(json!({"uninstall": {"policy": "DeleteAll"}}));
    blue.uninstall();
    assert_eq!(widgets(&scene), [stranger]);
}

#[test]
fn a_field_is_dropped_if_no_other_tenant_declares_it_or_all_ask_for_that() {
    let scene = Scene::shared();
    let mut chain = Vec::from_iter(scene.chain(&["1.0.0", "1.1.0", "1.2.0"]).into_iter().map(own_namespace));
    chain[1] = chain[1]
        .clone()
        .spec_schema(json!({"size": {"type": "integer"}, "colour": {"type": "string"}, "brief": {"type": "string"}}));
    chain
        .push(own_namespace(scene.bundle("2.0.0").replaces("1.2.0")).spec_schema(json!({"size": {"type": "integer"}})));
    scene.publish(chain);
    let [red, blue] = ["red", "blue"].map(|name| tenant(&scene, name, &scene.name, "1.0.0"));
    [&red, &blue].into_iter().for_each(|it| it.reaches("1.0.0"));
    blue.pin("1.2.0");
    blue.reaches("1.2.0");
    assert_eq!(fields(&scene), ["colour", "size"]);

    blue.pin("2.0.0");
    blue.shows("UpgradeAvailable", "True/HeldByDependent");
    red.pin("2.0.0");
    [&red, &blue].into_iter().for_each(|it| it.reaches("2.0.0"));
    assert_eq!(fields(&scene), ["size"]);
}

/// In 1.0.0, 1.1.0 and 1.2.0, the ClusterRole of the scene's name may get `/a`, `/b` and `/c`.
fn publish_changing_role(scene: &Scene) {
    let role = |path: &str| {
        let rules = json!([{"nonResourceURLs": [path], "verbs": ["get"]}]);
        json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": scene.name}, "rules": rules})
    };
    let chain = scene.chain(&["1.0.0", "1.1.0", "1.2.0"]).into_iter().zip(["/a", "/b", "/c"]);
    scene.publish(Vec::from_iter(chain.map(|(bundle, path)| own_namespace(bundle).manifest(role(path)))));
}

#[track_caller]
fn role_gets(scene: &Scene, wanted: &[&str]) {
    until(&format!("the rules {wanted:?}"), || {
        let role = scene.object("ClusterRole", &scene.name);
        let mut paths = Vec::from_iter(items(&role["rules"]).iter().map(|rule| text(&rule["nonResourceURLs"][0])));
        paths.sort();
        paths == wanted
    })
}

#[test]
fn a_shared_role_has_the_rules_of_all_tenants_so_each_can_take_the_hop_that_changes_it() {
    let scene = Scene::shared();
    publish_changing_role(&scene);
    let has = |wanted: &[&str]| role_gets(&scene, wanted);
    let [red, blue] = ["red", "blue"].map(|name| tenant(&scene, name, &scene.name, "1.0.0"));
    [&red, &blue].into_iter().for_each(|it| it.reaches("1.0.0"));
    [&red, &blue].into_iter().for_each(|it| it.pin("1.1.0"));
    [&red, &blue].into_iter().for_each(|it| it.reaches("1.1.0"));
    has(&["/b"]);

    blue.pin("1.2.0");
    blue.reaches("1.2.0");
    has(&["/b", "/c"]);
    let green = tenant(&scene, "green", &scene.name, "1.0.0");
    green.reaches("1.0.0");
    has(&["/a", "/b", "/c"]);
    blue.uninstall();
    has(&["/a", "/b"]);
    green.uninstall();
    has(&["/b"]);
    scene.rests(2);
}

#[test]
fn the_highest_tenant_takes_over_a_shared_role_that_has_lost_its_labels() {
    let scene = Scene::shared();
    publish_changing_role(&scene);
    let [red, blue] = ["red", "blue"].map(|name| tenant(&scene, name, &scene.name, "1.0.0"));
    [&red, &blue].into_iter().for_each(|it| it.reaches("1.0.0"));
    // Otherwise it would put the labels back itself.
    red.edit(json!({"paused": true}));
    until("the pause", || red.condition("Progressing").is("False/Paused"));
    blue.pin("1.1.0");
    blue.reaches("1.1.0");
    orphan_and_take_over(&scene, &blue, "1.1.0").reaches("1.1.0");
    role_gets(&scene, &["/a", "/b"]);
}

#[test]
fn a_shared_role_has_the_rules_that_each_tenants_patches_leave_it() {
    let scene = Scene::shared();
    publish_changing_role(&scene);
    let [red, blue] = ["red", "blue"].map(|name| {
        let tenant = tenant(&scene, name, &scene.name, "1.0.0");
        tenant.reaches("1.0.0");
        tenant
    });
    let patch = |tenant: &Extension, path: Option<&str>| {
        let patch = json!([{"op": "replace", "path": "/rules/0/nonResourceURLs/0", "value": path}]).to_string();
        let patches = path.map(|_| json!([{"target": {"kind": "ClusterRole", "name": scene.name}, "patch": patch}]));
        tenant.edit(json!({"config": {"inline": {"patches": patches}}}));
        tenant.shows("Ready", "True");
    };
    // Red writes the role.
    patch(&red, Some("/red"));
    role_gets(&scene, &["/a", "/red"]);
    patch(&blue, Some("/blue"));
    role_gets(&scene, &["/blue", "/red"]);
    patch(&red, None);
    role_gets(&scene, &["/a", "/blue"]);
    patch(&blue, None);
    role_gets(&scene, &["/a"]);
    scene.rests(2);
}

#[test]
fn a_shared_role_loses_the_rules_of_a_tenant_that_moves_on_during_the_write_or_before_a_restart() {
    let cluster = Cluster::private();
    let proxy = cluster.api_proxy();
    let controller = Controller::on(&cluster).through(&proxy).start();
    let scene = Scene::on(&cluster).under(&controller);
    publish_changing_role(&scene);
    let [red, blue] = ["red", "blue"].map(|name| {
        let tenant = tenant(&scene, name, &scene.name, "1.0.0");
        tenant.reaches("1.0.0");
        tenant
    });
    scene.rests(1);

    let path = format!("/apis/rbac.authorization.k8s.io/v1/clusterroles/{}?", scene.name);
    let (let_answer, answer) = std::sync::mpsc::channel::<()>();
    let mut answer = Some(answer);
    proxy.inject(&path, move |request| {
        let has_both =
            ["/a", "/b"].iter().all(|it| String::from_utf8_lossy(&request.body).contains(&format!("{it:?}")));
        match answer.take_if(|_| request.is_write() && has_both) {
            Some(answer) => Fault::After(Box::new(move || answer.recv().map_or(Fault::Down, |()| Fault::None))),
            None => Fault::None,
        }
    });
    blue.pin("1.1.0");
    role_gets(&scene, &["/a", "/b"]);
    red.pin("1.1.0");
    red.reaches("1.1.0");
    let_answer.send(()).unwrap();
    role_gets(&scene, &["/b"]);

    blue.pin("1.2.0");
    blue.reaches("1.2.0");
    role_gets(&scene, &["/b", "/c"]);
    scene.rests(1);
    proxy.inject(&path, |request| if request.is_write() { Fault::Status(500) } else { Fault::None });
    red.pin("1.2.0");
    red.reaches("1.2.0");
    controller.kill();
    proxy.heal(&path);
    controller.restart();
    role_gets(&scene, &["/c"]);
}

#[test]
fn a_tenants_patch_takes_no_value_from_another_tenant() {
    let scene = Scene::shared();
    scene.publish([own_namespace(scene.bundle("1.0.0")), own_namespace(scene.bundle("1.1.0").replaces("1.0.0"))]);
    let [red, blue] = ["red", "blue"].map(|name| tenant(&scene, name, &scene.name, "1.0.0"));
    [&red, &blue].into_iter().for_each(|it| it.reaches("1.0.0"));
    widget(&scene, "blue");
    let data = format!("{}/data", scene.named("blue"));
    scene.patch(&scene.widget_kind("v1"), &data, json!({"spec": {"colour": "blue"}}));
    let remove =
        json!([{"op": "remove", "path": "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/colour"}]);
    let patches = json!([{"target": {"kind": "CustomResourceDefinition"}, "patch": remove.to_string()}]);
    // Once as the tenant that writes the CRD, and once as the other, which would move it up.
    for (tenant, version) in [(&red, "1.0.0"), (&blue, "1.0.0"), (&red, "1.1.0"), (&blue, "1.1.0")] {
        tenant.edit(json!({"config": {"inline": {"patches": patches}}, "source": {"catalog": {"version": version}}}));
        until("an answer", || {
            ["True/Succeeded", "True/Retrying"].iter().any(|it| tenant.condition("Progressing").is(it))
        });
        assert_eq!(scene.object(&scene.widget_kind("v1"), &data)["spec"]["colour"], "blue");
    }
    scene.rests(2);
    assert_eq!(fields(&scene), ["colour", "size"]);
}

#[test]
fn a_second_tenants_lost_record_is_rebuilt_under_its_own_names_and_it_may_migrate() {
    let scene = Scene::shared();
    scene.publish([own_namespace(scene.bundle("1.0.0").crd_versions(&["v2", "v1"]))]);
    let [red, blue] = ["red", "blue"].map(|name| {
        let extension = tenant(&scene, name, &scene.name, "1.0.0");
        extension.reaches("1.0.0");
        extension
    });
    let names =
        |it: &Extension| Vec::from_iter(it.owned("ClusterRoleBinding").iter().map(|it| text(&it["metadata"]["name"])));
    let before = [&red, &blue].map(names);
    scene.delete("Secret", &blue.secret());
    until("the record", || blue.record().is_some_and(|record| !items(&record.release["inventory"]).is_empty()));
    scene.delete("ClusterRoleBinding", &before[1][0]);
    until("the repair", || [&red, &blue].map(names) == before);
    blue.reaches("1.0.0");

    widget(&scene, "blue");
    crate::rig::output(scene.ratline().args(["migrate", "-e", &blue.name, "--to", "v2"]));
    assert_eq!(scene.object("CustomResourceDefinition", &scene.crd_name())["status"]["storedVersions"], json!(["v2"]));
}

#[test]
fn each_tenants_kept_data_remembers_its_own_version() {
    let scene = Scene::shared();
    scene.publish(Vec::from_iter(scene.chain(&["1.0.0", "1.1.0", "1.2.0"]).into_iter().map(own_namespace)));
    let tenants = [("high", "1.2.0"), ("low", "1.0.0")].map(|(name, version)| {
        let extension = tenant(&scene, name, &scene.name, version);
        extension.reaches(version);
        widget(&scene, name);
        extension
    });
    tenants.iter().for_each(Extension::uninstall);
    let test = tenant(&scene, "test", &scene.name, "1.1.0");
    test.reaches("1.1.0");
    delete_all(&test);
    assert_eq!((test.history(), widgets(&scene).len()), (vec!["1.1.0".to_owned()], 2));

    assert_eq!(walk_of(&scene, "high"), ["1.2.0"]);
    assert_eq!(walk_of(&scene, "low"), ["1.0.0", "1.1.0", "1.2.0"]);
}

#[test]
fn a_tenant_that_is_orphaned_after_a_reinstall_is_taken_over_at_the_version_that_runs() {
    let scene = Scene::shared();
    scene.publish(Vec::from_iter(scene.chain(&["1.0.0", "1.1.0", "1.2.0"]).into_iter().map(own_namespace)));
    let prod = tenant(&scene, "prod", &scene.name, "1.0.0");
    prod.reaches("1.0.0");
    widget(&scene, "prod");
    prod.uninstall();
    assert_eq!(walk_of(&scene, "prod"), ["1.0.0", "1.1.0", "1.2.0"]);
    let next = orphan_and_take_over(&scene, &prod, "1.2.0");
    next.reaches("1.2.0");
    assert_eq!(next.history(), ["1.2.0"]);
}

/// Installs a tenant with the range `1.x`, and returns the versions that it takes to reach 1.2.0.
fn walk_of(scene: &Scene, name: &str) -> Vec<String> {
    let extension = tenant(scene, name, &scene.name, "1.x");
    until("the last version", || extension.installed().as_deref() == Some("1.2.0"));
    extension.history()
}

fn delete_all(extension: &Extension) {
    extension.edit(json!({"uninstall": {"policy": "DeleteAll"}}));
    extension.uninstall();
}

#[test]
fn a_tenant_that_adopts_the_data_of_all_namespaces_leaves_the_others_their_version() {
    let scene = Scene::shared();
    let chain = scene.chain(&["1.0.0", "1.1.0", "1.2.0"]).into_iter();
    scene.publish(Vec::from_iter(chain.map(|bundle| bundle.install_modes(&["AllNamespaces", "OwnNamespace"]))));
    let first = scene.install_at("1.0.0");
    scene.create_namespace(&scene.named("prod"));
    widget(&scene, "prod");
    first.uninstall();

    let test = tenant(&scene, "test", &scene.name, "1.1.0");
    test.reaches("1.1.0");
    assert_eq!(test.history(), ["1.0.0", "1.1.0"]);
    delete_all(&test);
    assert_eq!(walk_of(&scene, "fresh"), ["1.2.0"]);
    assert_eq!(walk_of(&scene, "prod"), ["1.0.0", "1.1.0", "1.2.0"]);
}

#[test]
fn cluster_scoped_objects_that_one_tenant_has_kept_outlast_anothers_delete_all_with_their_version() {
    let scene = Scene::shared();
    let cluster_scoped = |bundle: Bundle| own_namespace(bundle).edit_crd(|crd| crd["spec"]["scope"] = json!("Cluster"));
    scene.publish(Vec::from_iter(scene.chain(&["1.0.0", "1.1.0", "1.2.0"]).into_iter().map(cluster_scoped)));
    let prod = tenant(&scene, "prod", &scene.name, "1.0.0");
    prod.reaches("1.0.0");
    let api_version = format!("{}.example.com/v1", scene.name);
    let mut kept = scene.apply(&json!({"apiVersion": api_version, "kind": "Widget", "metadata": {"name": "data"}}));
    prod.uninstall();

    let test = tenant(&scene, "test", &scene.name, "1.1.0");
    test.reaches("1.1.0");
    delete_all(&test);
    assert_eq!(widgets(&scene), [kept["metadata"]["uid"].take()]);
    assert_eq!(walk_of(&scene, "prod"), ["1.1.0", "1.2.0"]);
    delete_all(&prod);
    scene.gone("CustomResourceDefinition", &scene.crd_name());
}

#[test]
fn two_packages_that_hold_one_crd_each_remember_their_own_version() {
    for is_scoped in [false, true] {
        let scene = Scene::shared();
        let [other, third] = ["other", "third"].map(|it| scene.named(it));
        let crd = scene.bundle("1.0.0").crd;
        let mut bundles = scene.chain(&["1.0.0", "1.1.0", "1.2.0"]);
        let neighbours = [Bundle::chain(&other, &["5.0.0", "5.1.0"]), Bundle::chain(&third, &["9.0.0"])].concat();
        bundles.extend(neighbours.into_iter().map(|bundle| bundle.without_crd().manifest(crd.clone())));
        scene.publish(Vec::from_iter(
            bundles.into_iter().map(|it| it.install_modes(&["AllNamespaces", "OwnNamespace"])),
        ));
        let install = |package: &str, range: &str, reached: &str| {
            let config = json!({"configType": "Inline", "inline": {"watchNamespace": scene.name}});
            let spec = json!({"config": is_scoped.then_some(config), "source": {"catalog": {"version": range}}});
            let extension = scene.install_as(package, package, spec);
            until("the version", || extension.installed().as_deref() == Some(reached));
            extension
        };
        let leaving = [install(&scene.name, "1.0.0", "1.0.0"), install(&other, "5.0.0", "5.0.0")];
        install(&third, "9.0.0", "9.0.0");
        scene.widget("v1", "data", json!({}));
        leaving.iter().for_each(Extension::uninstall);
        assert_eq!(install(&scene.name, "1.x", "1.2.0").history(), ["1.0.0", "1.1.0", "1.2.0"]);
        assert_eq!(install(&other, "5.x", "5.1.0").history(), ["5.0.0", "5.1.0"]);
    }
}

#[test]
fn two_extensions_of_a_package_may_not_watch_one_namespace_or_share_a_conversion_webhook() {
    let scene = Scene::shared();
    scene.publish([own_namespace(scene.bundle("1.0.0"))]);
    let [red, blue] = ["red", "blue"].map(|name| tenant(&scene, name, &scene.name, "1.0.0"));
    [&red, &blue].into_iter().for_each(|it| it.reaches("1.0.0"));
    blue.edit(json!({"config": {"inline": {"watchNamespace": scene.named("red")}}}));
    blue.says("Progressing", &format!("ClusterExtension {0}, which also watches namespace {0}", scene.named("red")));
    red.uninstall();
    blue.reaches("1.0.0");

    let (hooked, other) = (Scene::shared(), scene.named("other"));
    let converting = hooked.bundle("1.0.0").webhook("convert");
    let crd = converting.crd.clone();
    hooked.publish([converting, Bundle::sample(&other, "1.0.0").manifest(crd)]);
    hooked.install_at("1.0.0");
    hooked.install_as(&other, &other, json!({})).says("Progressing", &format!("ClusterExtension {}", hooked.name));
}

#[test]
fn an_object_that_is_declared_alike_stays_until_its_last_holder_leaves() {
    let scene = Scene::shared();
    let (name, packages) = (scene.named("metrics-reader"), ["a", "b", "c"].map(|it| scene.named(it)));
    let role = |path: &str| {
        let rules = json!([{"nonResourceURLs": [path], "verbs": ["get"]}]);
        json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": name}, "rules": rules})
    };
    let chain = |package: &String| {
        let changed = Bundle::sample(package, "2.0.0").replaces("1.0.0").manifest(role("/other"));
        [Bundle::sample(package, "1.0.0").manifest(role("/metrics")), changed]
    };
    scene.publish(Vec::from_iter(packages.iter().flat_map(chain)));
    let [a, b, c] = packages.each_ref().map(|package| {
        let extension = scene.install_as(package, package, json!({"source": {"catalog": {"version": "1.0.0"}}}));
        extension.reaches("1.0.0");
        extension
    });
    let uid = || scene.object("ClusterRole", &name)["metadata"]["uid"].take();
    let first = uid();
    scene.rests(2);
    for (hopping, holder) in [(&a, &packages[1]), (&b, &packages[0])] {
        hopping.pin("2.0.0");
        hopping.says("Progressing", &format!("ClusterExtension {holder}, which declares it otherwise"));
        hopping.pin("1.0.0");
        hopping.reaches("1.0.0");
    }

    a.uninstall();
    assert_eq!(uid(), first);
    scene.patch("ClusterRole", &name, json!({"rules": []}));
    crate::rig::until("the heir to repair it", || {
        scene.object("ClusterRole", &name)["rules"] == role("/metrics")["rules"]
    });
    b.delete();
    c.delete();
    scene.gone("ClusterRole", &name);
}

mod corpus {
    use super::*;
    use crate::rig::corpus;

    #[test]
    fn keycloak_runs_in_two_namespaces_and_each_upgrades_and_leaves_alone() {
        let (scene, package) = (Scene::private(), "keycloak-operator");
        let read = |version| Bundle::from_dir(&corpus::dir("chains").join(package).join(version));
        scene.publish([read("26.6.1"), read("26.6.2")]);
        let [red, blue] = ["red", "blue"].map(|name| tenant(&scene, name, package, "26.6.1"));
        [&red, &blue].into_iter().for_each(|it| it.reaches("26.6.1"));
        let uids = ["red", "blue"].map(|name| {
            let metadata = json!({"name": "sso", "namespace": scene.named(name)});
            let object =
                json!({"apiVersion": "k8s.keycloak.org/v2beta1", "kind": "Keycloak", "metadata": metadata, "spec": {}});
            scene.apply(&object)["metadata"]["uid"].take()
        });
        blue.pin("26.6.2");
        blue.reaches("26.6.2");
        red.reaches("26.6.1");
        blue.uninstall();
        red.pin("26.6.2");
        red.reaches("26.6.2");
        red.uninstall();
        let left = scene.list("k8s.keycloak.org/v2beta1/Keycloak", "", "");
        assert!(uids.iter().all(|uid| left.iter().any(|it| it["metadata"]["uid"] == *uid)));
    }
}

#[test]
fn tenants_that_are_installed_at_once_do_not_make_each_other_begin_again_and_again() {
    let scene = Scene::private();
    scene.publish([own_namespace(scene.bundle("1.0.0"))]);
    let manifest = |name: &str, watched: &str| {
        scene.create_namespace(name);
        let config = json!({"configType": "Inline", "inline": {"watchNamespace": watched}});
        scene.extension_manifest(name, &scene.name, json!({"namespace": name, "config": config}))
    };
    let names = Vec::from_iter((0..24).map(|number| scene.named(&format!("t{number}"))));
    let rivals = ["red", "blue"].map(|name| scene.named(name));
    let manifests =
        names.iter().map(|name| manifest(name, name)).chain(rivals.iter().map(|it| manifest(it, &scene.name)));
    let manifests = Vec::from_iter(manifests);
    let stalled = std::sync::Arc::new(std::sync::Mutex::new(Vec::new()));
    let noted = stalled.clone();
    let _watch = scene.watch("ClusterExtension", "", "", move |_, it| {
        let is_stalled = crate::rig::Condition::of(it, "Stalled").is("True");
        noted.lock().unwrap().extend(is_stalled.then(|| text(&it["metadata"]["name"])));
    });
    scene.controller().kill();
    manifests.iter().for_each(|it| drop(scene.apply(it)));
    scene.controller().restart();
    names.iter().for_each(|name| Extension::follow(&scene.cluster, name).reaches("1.0.0"));
    let rivals = rivals.map(|name| Extension::follow(&scene.cluster, &name));
    let is_refused = |it: &Extension| it.condition("Progressing").message.contains("also watches");
    crate::rig::until("one of the two that watch the same namespace to be refused", || rivals.iter().any(is_refused));
    assert_eq!(rivals.iter().filter(|it| it.record().is_some()).count(), 1);
    assert!(stalled.lock().unwrap().iter().all(|name| !names.contains(name)), "a tenant was said to need a person");
    let is_try = |it: &&crate::rig::Audited| it.resource == "deployments" && it.uri.contains("dryRun");
    let tries = scene.cluster.requests("").iter().filter(is_try).filter(|it| names.contains(&it.namespace)).count();
    assert!((names.len()..=3 * names.len()).contains(&tries), "{tries}");
}
