//! ratline destroys only what it can make again: what others own, use or have filled in outlasts hops and uninstalls.

use serde_json::{Value, json};

use crate::bundles::inline;
use crate::rig::{self, Bundle, Cluster, Controller, Fault, Scene, items, stays, text, until};

const CLAIM: &str = "v1/PersistentVolumeClaim";

fn reference(owner: &Value) -> Value {
    let metadata = &owner["metadata"];
    json!([{"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": metadata["name"], "uid": metadata["uid"]}])
}

/// A claim that has only this owner.
pub fn owned_claim(scene: &Scene, name: &str, owner: &Value) -> Value {
    let metadata = json!({"namespace": scene.name, "name": name, "ownerReferences": reference(owner)});
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    scene.apply(&json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec}))
}

/// With no owner left, the garbage collector can never take it.
#[track_caller]
pub fn is_free(scene: &Scene, kind: &str, name: &str) {
    let metadata = &scene.get(kind, name).unwrap_or_else(|| panic!("{kind} {name} is gone"))["metadata"];
    assert!(items(&metadata["ownerReferences"]).is_empty() && metadata["deletionTimestamp"].is_null(), "{metadata}");
}

/// A workload of the operator's making, which runs as one of the bundle's accounts.
pub fn database(scene: &Scene, account: &str) {
    let labels = json!({"app": "database"});
    let pod = json!({"serviceAccountName": account, "containers": [{"name": "db", "image": "example.com/db"}]});
    let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
    let metadata = json!({"namespace": scene.name, "name": "database"});
    scene.apply(&json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": metadata, "spec": spec}));
}

pub fn with_login(bundle: Bundle) -> Bundle {
    let data = json!({"KEY": "Replace me", "EMPTY": "", "MODE": bundle.version});
    bundle.manifest(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login"}, "stringData": data}))
}

fn with_new_selector(bundle: Bundle) -> Bundle {
    bundle.edit_deployment(|spec| {
        spec["selector"]["matchLabels"]["tier"] = json!("new");
        spec["template"]["metadata"]["labels"]["tier"] = json!("new");
    })
}

fn may_list_widgets(scene: &Scene, account: &str) -> bool {
    let user = format!("--as=system:serviceaccount:{}:{account}", scene.name);
    scene.tool("kubectl").args(["auth", "can-i", "list", &scene.crd_name(), &user]).output().unwrap().status.success()
}

fn uninstall_command(scene: &Scene, flag: &str) -> String {
    rig::output(scene.ratline().args(["uninstall", &scene.name, flag]))
}

#[test]
fn what_a_role_or_a_deployment_owns_stays_whatever_its_kind() {
    let scene = Scene::shared();
    let next = with_new_selector(scene.bundle("1.1.0").replaces("1.0.0")).edit_csv(|csv| {
        csv["spec"]["install"]["spec"]["clusterPermissions"][0]["rules"][0]["verbs"] = json!(["*"]);
    });
    scene.publish([scene.bundle("1.0.0"), next]);
    let extension = scene.install_at("1.0.0");
    let role = text(&extension.owned("ClusterRoleBinding")[0]["roleRef"]["name"]);
    let tenant =
        json!({"name": scene.named("tenant"), "ownerReferences": reference(&scene.object("ClusterRole", &role))});
    scene.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": tenant}));
    let claim = owned_claim(&scene, "first", &scene.deployment().unwrap());
    owned_claim(&scene, "of-first", &claim);

    extension.pin("1.1.0");
    extension.reaches("1.1.0");
    scene.gone("ClusterRole", &role);
    is_free(&scene, "Namespace", &scene.named("tenant"));
    is_free(&scene, CLAIM, &scene.within("first"));

    owned_claim(&scene, "second", &scene.deployment().unwrap());
    extension.uninstall();
    is_free(&scene, CLAIM, &scene.within("second"));
    assert!(scene.object(CLAIM, &scene.within("of-first"))["metadata"]["deletionTimestamp"].is_null());
    until("the operator to go", || {
        ["Pod", "ReplicaSet"].iter().all(|kind| scene.list(kind, &scene.name, "").is_empty())
    });
}

#[test]
fn what_a_dropped_secret_owns_stays_though_an_earlier_hop_has_dropped_its_crd() {
    let scene = Scene::shared();
    let [first, second, third] = scene.chain(&["1.0.0", "1.1.0", "1.2.0"]).try_into().ok().unwrap();
    scene.publish([with_login(first), with_login(second).without_crd(), third.without_crd()]);
    let extension = scene.install_at("1.0.0");
    scene.widget("v1", "data", json!({}));
    let (kind, name) = (scene.widget_kind("v1"), scene.within("data"));
    let secret = scene.object("Secret", &scene.within("login"));
    scene.try_patch(&kind, &name, json!({"metadata": {"ownerReferences": reference(&secret)}})).unwrap();
    let waive = json!([{"crd": scene.crd_name(), "path": "^", "version": "1.1.0"}]);
    extension.edit(json!({"install": {"preflight": {"crdUpgradeSafety": {"waive": waive}}}}));
    extension.pin("1.2.0");
    extension.reaches("1.2.0");
    scene.gone("Secret", &scene.within("login"));
    // Were it left to the garbage collector, which does not know the kind yet, the reference would still be there.
    assert_eq!(scene.object(&kind, &name)["metadata"]["ownerReferences"], Value::Null);
}

#[test]
fn what_a_recreated_deployment_owns_stays_though_its_kind_is_a_strangers_and_new() {
    let scene = Scene::shared();
    scene.publish([scene.bundle("1.0.0"), with_new_selector(scene.bundle("1.1.0").replaces("1.0.0"))]);
    let extension = scene.install_at("1.0.0");
    let api_version = format!("{}.example.org/v1", scene.name);
    scene.define_kind(&api_version, "Backup", "Namespaced");
    let owners = reference(&scene.deployment().unwrap());
    let metadata = json!({"namespace": scene.name, "name": "data", "ownerReferences": owners});
    scene.apply(&json!({"apiVersion": api_version, "kind": "Backup", "metadata": metadata}));
    extension.pin("1.1.0");
    extension.reaches("1.1.0");
    is_free(&scene, &format!("{api_version}/Backup"), &scene.within("data"));
}

#[test]
fn extensions_that_prune_at_once_share_their_lists_of_many_new_kinds() {
    let cluster = Cluster::private();
    let proxy = cluster.api_proxy();
    let scene = Scene::on(&cluster).under(&Controller::on(&cluster).through(&proxy).start());
    let names = Vec::from_iter((0..12).map(|at| scene.named(&at.to_string())));
    let chain = |name: &String| {
        [Bundle::sample(name, "1.0.0"), with_new_selector(Bundle::sample(name, "1.1.0").replaces("1.0.0"))]
    };
    scene.publish(names.iter().flat_map(chain));
    let pinned = json!({"source": {"catalog": {"version": "1.0.0"}}});
    let extensions = Vec::from_iter(names.iter().map(|name| scene.install_as(name, name, pinned.clone())));
    extensions.iter().for_each(|extension| extension.reaches("1.0.0"));
    for kind in ["Backup", "Idle"] {
        scene.define_kind("example.org/v1", kind, "Namespaced");
    }
    let owners = reference(&scene.object("Deployment", &scene.within(&names[0])));
    let metadata = json!({"namespace": scene.name, "name": "data", "ownerReferences": owners});
    scene.apply(&json!({"apiVersion": "example.org/v1", "kind": "Backup", "metadata": metadata}));
    // These come before those two, also among the CRDs of one second.
    (0..8).for_each(|at| scene.define_kind("example.org/v1", &format!("A{at}"), "Namespaced"));

    extensions.iter().for_each(|extension| extension.pin("1.1.0"));
    extensions.iter().for_each(|extension| extension.reaches("1.1.0"));
    is_free(&scene, "example.org/v1/Backup", &scene.within("data"));
    let lists = proxy.requests("/apis/example.org/v1/idles").len();
    // One in five seconds of the minute, however slow the machine is. Unshared, each extension makes four or more.
    assert!((1..=13).contains(&lists), "{lists} lists");
}

#[test]
fn a_value_that_an_admin_fills_in_outlasts_repair_hops_and_an_uninstall() {
    let scene = Scene::shared();
    let mut chain = scene.chain(&["1.0.0", "1.1.0", "1.2.0", "1.3.0"]);
    [0, 1, 3].into_iter().for_each(|at| chain[at] = with_login(chain[at].clone()));
    scene.publish(chain);
    let (extension, login) = (scene.install_at("1.0.0"), scene.within("login"));
    scene.patch("Secret", &login, json!({"stringData": {"KEY": "mine", "EMPTY": "mine"}}));
    let is_filled = || ["KEY", "EMPTY"].iter().all(|key| scene.object("Secret", &login)["data"][key] == "bWluZQ==");
    scene.rests(1);
    assert!(is_filled());

    extension.pin("1.1.0");
    extension.reaches("1.1.0");
    assert_eq!(
        scene.object("Secret", &login)["data"]["MODE"],
        "MS4xLjA=",
        "what nobody has touched follows the bundle"
    );
    for (version, is_owned) in [("1.2.0", false), ("1.3.0", true)] {
        extension.pin(version);
        extension.reaches(version);
        assert!(is_filled() && extension.owned("Secret").len() == usize::from(is_owned), "{version}");
    }
    extension.uninstall();
    assert!(is_filled());
}

#[test]
fn a_value_or_a_keep_annotation_that_comes_just_before_the_deletion_counts() {
    let cluster = Cluster::private();
    let proxy = cluster.api_proxy();
    let scene = Scene::on(&cluster).under(&Controller::on(&cluster).through(&proxy).start());
    scene.publish([with_login(scene.bundle("1.0.0")).config_map("notes"), scene.bundle("1.1.0").replaces("1.0.0")]);
    let extension = scene.install_at("1.0.0");
    let keep = json!({"metadata": {"annotations": {"helm.sh/resource-policy": "keep"}}});
    for (kind, path, name, edit) in [
        ("Secret", "secrets", "login", json!({"stringData": {"KEY": "mine"}})),
        ("ConfigMap", "configmaps", "notes", keep),
    ] {
        let mut admin = Some((cluster.clone(), scene.within(name), edit));
        proxy.inject(&format!("/api/v1/namespaces/{}/{path}/{name}", scene.name), move |request| {
            if let Some((cluster, name, edit)) = admin.take_if(|_| request.method == http::Method::DELETE) {
                cluster.patch(kind, &name, edit);
            }
            Fault::None
        });
    }
    extension.pin("1.1.0");
    extension.reaches("1.1.0");
    until("both to be let go", || extension.owned("Secret").is_empty() && extension.owned("ConfigMap").is_empty());
    assert_eq!(scene.object("Secret", &scene.within("login"))["data"]["KEY"], "bWluZQ==");
    assert!(scene.object("ConfigMap", &scene.within("notes"))["metadata"]["deletionTimestamp"].is_null());
}

#[test]
fn an_ignored_value_stays_when_the_hop_that_came_with_the_entry_is_rolled_back() {
    let scene = Scene::shared();
    let next = scene.bundle("1.1.0").replaces("1.0.0").config_map("settings").crashing(3);
    scene.publish([scene.bundle("1.0.0").config_map("settings"), next]);
    let (extension, settings) = (scene.install_at("1.0.0"), scene.within("settings"));
    let mut edit = inline(json!({"ignore": [{"target": {"kind": "ConfigMap"}, "paths": ["/data/version"]}]}));
    rig::merge(&mut edit, json!({"source": {"catalog": {"version": "1.1.0"}}, "upgrade": {"onFailure": "Rollback"}}));
    extension.edit(edit);
    until("the hop", || scene.deployed().unwrap() == "1.1.0");
    for value in ["during", "after"] {
        scene.patch("ConfigMap", &settings, json!({"data": {"version": value}}));
        extension.shows("Progressing", "False/RolledBack");
        stays(2, value, || scene.object("ConfigMap", &settings)["data"]["version"] == value);
    }
}

#[test]
fn an_account_that_a_database_runs_as_is_released_with_its_rights_and_adopted_again() {
    let scene = Scene::shared();
    let with_account = |bundle: Bundle, account: &str| {
        bundle.edit_csv(|csv| {
            let permissions = csv["spec"]["install"]["spec"]["clusterPermissions"].as_array_mut().unwrap();
            permissions.push(json!({"serviceAccountName": account, "rules": permissions[0]["rules"]}));
        })
    };
    scene.publish([
        with_account(scene.bundle("1.0.0"), "old"),
        with_account(scene.bundle("1.1.0").replaces("1.0.0"), "new"),
    ]);
    let extension = scene.install_at("1.0.0");
    let can_run_as =
        |account| scene.exists("ServiceAccount", &scene.within(account)) && may_list_widgets(&scene, account);
    scene.widget("v1", "data", json!({}));
    database(&scene, "old");
    extension.pin("1.1.0");
    extension.reaches("1.1.0");
    assert!(can_run_as("old"));
    until("the Event", || {
        extension.events().iter().any(|it| it.starts_with("Kept: ClusterRole ") && it.contains("widgets"))
    });

    database(&scene, "new");
    let (list, before) = (uninstall_command(&scene, "--dry-run"), scene.writes().len());
    let released =
        format!("release ServiceAccount {}: StatefulSet {} uses it", scene.within("new"), scene.within("database"));
    assert!(
        list.contains(&released) && list.contains(&format!("delete  Deployment {}", scene.within(&scene.name))),
        "{list}"
    );
    assert!(scene.writes().len() == before && extension.object()["metadata"]["deletionTimestamp"].is_null());
    assert!(uninstall_command(&scene, "--yes").ends_with("is uninstalled.\n"));
    assert!(can_run_as("new") && !scene.exists("ServiceAccount", &scene.within(&scene.name)));

    let again = scene.install_at("1.1.0");
    assert_eq!(again.owned("ServiceAccount").len(), 2);
    again.edit(json!({"uninstall": {"policy": "DeleteAll"}}));
    again.uninstall();
    assert!(!scene.exists("ServiceAccount", &scene.within("new")));
}

#[test]
fn a_webhook_that_the_operator_has_registered_goes_with_its_service() {
    let scene = Scene::shared();
    let service =
        json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "hooks"}, "spec": {"ports": [{"port": 9}]}});
    scene.publish([scene.bundle("1.0.0").manifest(service)]);
    let extension = scene.install_at("1.0.0");
    scene.widget("v1", "data", json!({}));
    let rule = json!({"apiGroups": [format!("{}.example.com", scene.name)], "apiVersions": ["*"], "resources": ["*"], "operations": ["*"]});
    let webhook = json!({
        "name": "own.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None", "rules": [rule],
        "clientConfig": {"service": {"namespace": scene.name, "name": "hooks", "port": 9}},
    });
    let (api_version, kind) = ("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration");
    scene.apply(
        &json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": scene.name}, "webhooks": [webhook]}),
    );
    let can_edit =
        || scene.try_patch(&scene.widget_kind("v1"), &scene.within("data"), json!({"spec": {"size": 2}})).is_ok();
    until("the webhook to be in force", || !can_edit());
    extension.uninstall();
    until("the kept object to take writes", can_edit);
}

#[test]
fn a_sidecar_that_a_bundle_drops_goes_though_a_restore_tool_holds_it() {
    let scene = Scene::shared();
    let first = scene.bundle("1.0.0").edit_deployment(|spec| {
        let sidecar = json!({"name": "sidecar", "image": "example.com/sidecar", "ports": [{"containerPort": 8443}]});
        spec["template"]["spec"]["containers"].as_array_mut().unwrap().push(sidecar);
    });
    scene.publish([first, scene.bundle("1.1.0").replaces("1.0.0")]);
    let extension = scene.install_at("1.0.0");
    extension.edit(json!({"paused": true}));
    extension.shows("Progressing", "False/Paused");
    let mut saved = scene.deployment().unwrap();
    rig::merge(
        &mut saved,
        json!({"metadata": {"uid": null, "resourceVersion": null, "managedFields": null}, "status": null}),
    );
    scene.delete("Deployment", &scene.within(&scene.name));
    let path = scene.path("Deployment", &scene.within("")).unwrap() + "?fieldManager=velero";
    scene.request(reqwest::Method::POST, &path, Some(("application/json", &saved))).unwrap();
    extension.edit(json!({"paused": false}));
    extension.reaches("1.0.0");

    extension.pin("1.1.0");
    extension.reaches("1.1.0");
    assert_eq!(items(&scene.deployment().unwrap()["spec"]["template"]["spec"]["containers"]).len(), 1);
}

#[test]
fn plan_prints_the_list_that_the_step_carries_out() {
    let scene = Scene::shared();
    let next = with_new_selector(scene.bundle("1.1.0").replaces("1.0.0")).config_map("new");
    scene.publish([with_login(scene.bundle("1.0.0")).config_map("old"), next]);
    scene.install_at("1.0.0");
    scene.patch("Secret", &scene.within("login"), json!({"stringData": {"KEY": "mine"}}));
    let mut plan = scene.ratline();
    plan.args([
        "plan",
        "--extension",
        &scene.name,
        "--version",
        "1.1.0",
        "--diff",
        "--plain-http",
        &scene.registry_proxy.address,
    ]);
    let plan = rig::output(&mut plan);
    for (action, name) in [
        ("create  ConfigMap", "new"),
        ("recreate Deployment", &scene.name),
        ("delete  ConfigMap", "old"),
        ("release Secret", "login"),
    ] {
        assert!(plan.contains(&format!("{action} {}", scene.within(name))), "{plan}");
    }
    assert_eq!(scene.deployed().unwrap(), "1.0.0");
}
