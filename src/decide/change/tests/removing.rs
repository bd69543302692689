use serde_json::{Value, json};

use super::super::{Goal, Removal, Uninstalled};
use super::world::{KEEP_DATA, RBAC_V1, World, binding, crd, lines, object, workload};
use crate::decide::api::marks;
use crate::decide::base::object::CRD;
use crate::decide::fleet::ownership::Chart;

fn account(name: &str) -> Value {
    object("v1", "ServiceAccount", name, json!({}))
}

fn role(name: &str) -> Value {
    object(
        RBAC_V1,
        "ClusterRole",
        name,
        json!({"rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]}),
    )
}

fn operator(account: &str) -> Value {
    workload("Deployment", "operator", json!({"serviceAccountName": account}))
}

fn db(namespace: &str, name: &str) -> Value {
    object("x.io/v1", "Db", name, json!({"metadata": {"namespace": namespace}}))
}

fn webhooks(name: &str, services: &[&str]) -> Value {
    let hooks = Vec::from_iter(
        services.iter().map(|it| json!({"clientConfig": {"service": {"namespace": "ops", "name": it}}})),
    );
    object("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", name, json!({"webhooks": hooks}))
}

fn is_released(world: &World, kind: &str, name: &str) -> bool {
    world.get(kind, name).is_some_and(|it| it["metadata"]["annotations"][marks::KEPT_FOR] == "db")
}

fn delete_all(watched: &str) -> Removal<'_> {
    Removal::DeleteAll(Uninstalled { last_ran: None, watched: Some(watched) })
}

#[test]
fn what_hangs_on_a_pruned_object_stays_however_long_the_chain() {
    let mut world = World::of(&[crd(&["v1"], None), role("old"), operator("a")]);
    let namespace = world.add_owned(object("v1", "Namespace", "data", json!({})), &world.key("ClusterRole", "old"));
    let claim =
        world.add_owned(object("v1", "PersistentVolumeClaim", "disk", json!({})), &world.key("Deployment", "operator"));
    let kept = [
        world.add_owned(object("v1", "Secret", "login", json!({})), &claim),
        world.add_owned(db("ops", "main"), &world.key("Deployment", "operator")),
        world.add_owned(object("v1", "ConfigMap", "notes", json!({})), &world.key("ReplicaSet", "operator-1")),
        namespace,
        claim,
    ];
    world.step(&[crd(&["v1"], None), role("new")]);
    assert!(kept.iter().all(|key| world.objects.contains_key(key)));
    assert_eq!(
        [("ClusterRole", "old"), ("Deployment", "operator"), ("ReplicaSet", "operator-1")]
            .map(|(kind, name)| world.get(kind, name)),
        [None; 3]
    );
}

#[test]
fn a_tenant_disowns_the_objects_of_a_crd_that_another_writes() {
    let mut world = World::of(&[crd(&["v1"], None), operator("a")]);
    world.heirs.insert(world.key(CRD, "dbs.x.io"));
    world.add_owned(db("ops", "main"), &world.key("Deployment", "operator"));
    world.uninstall(KEEP_DATA, || false).unwrap();
    assert!(world.get("Db", "main").is_some() && world.get("Deployment", "operator").is_none());
    assert_eq!(world.get(CRD, "dbs.x.io").unwrap()["metadata"]["labels"][marks::OWNER_NAME], "other");
}

#[test]
fn a_strangers_kind_is_left_to_the_garbage_collector_only_after_a_minute() {
    // The world's time is the start of 1970, and its collector never learns of the kind.
    let (new, old) = ("1969-12-31T23:59:00Z", "1969-12-31T23:58:59Z");
    for (written, newer_crds, is_disowned) in [(new, 0, true), (new, 20, true), (old, 0, false)] {
        let mut world = World::of(&[operator("a")]);
        for name in (0..newer_crds).map(|at| format!("others.{at}.io")) {
            let metadata = json!({"metadata": {"name": name, "creationTimestamp": "1970-01-01T00:00:00Z"}});
            world.add(object("apiextensions.k8s.io/v1", CRD, &name, metadata));
        }
        world.add(crd(&["v1"], None));
        world.edit(CRD, "dbs.x.io", json!({"metadata": {"creationTimestamp": written}}));
        world.add_owned(db("ops", "main"), &world.key("Deployment", "operator"));
        world.step(&[]);
        assert_eq!(world.get("Db", "main").is_some(), is_disowned, "{written}, {newer_crds}");
    }
}

#[test]
fn an_empty_crd_goes_but_not_what_it_owns() {
    let mut world = World::of(&[crd(&["v1"], None)]);
    world.add_owned(object("v1", "Namespace", "data", json!({})), &world.key(CRD, "dbs.x.io"));
    world.uninstall(KEEP_DATA, || false).unwrap();
    assert!(world.get(CRD, "dbs.x.io").is_none() && world.get("Namespace", "data").is_some());
}

#[test]
fn an_account_that_outsiders_use_is_released_with_its_rights_and_no_one_elses() {
    let old = [account("old"), account("stays"), role("r1"), binding("b1", "r1", &["old", "stays"]), operator("old")];
    let new = [account("new"), account("stays"), role("r2"), binding("b2", "r2", &["new", "stays"]), operator("new")];
    let users = [
        Some(workload("StatefulSet", "pg", json!({"serviceAccountName": "old"}))),
        Some(object("v1", "Pod", "pg", json!({"spec": {"serviceAccountName": "old"}}))),
        Some(object(
            "batch/v1",
            "CronJob",
            "pg",
            json!({"spec": {"jobTemplate": {"spec": {"template": {"spec": {"serviceAccount": "old"}}}}}}),
        )),
        None,
    ];
    for user in users {
        let mut world = World::of(&old);
        world.add(object(
            "v1",
            "Pod",
            "done",
            json!({"spec": {"serviceAccountName": "old"}, "status": {"phase": "Succeeded"}}),
        ));
        user.clone().map(|user| world.add(user));
        world.step(&new);
        for (kind, name) in [("ServiceAccount", "old"), ("ClusterRole", "r1"), ("ClusterRoleBinding", "b1")] {
            assert_eq!(
                (is_released(&world, kind, name), world.get(kind, name).is_some()),
                (user.is_some(), user.is_some()),
                "{name}"
            );
        }
        if let Some(released) = world.get("ClusterRoleBinding", "b1") {
            assert_eq!(released["subjects"], binding("b1", "r1", &["old"])["subjects"]);
        }
    }
}

#[test]
fn a_binding_that_stays_leaves_a_copy_for_an_account_in_use_until_that_comes_back() {
    let release = |name: &str| [account(name), role("r"), binding("b", "r", &[name])];
    let mut world = World::of(&release("old"));
    world.add(workload("StatefulSet", "pg", json!({"serviceAccountName": "old"})));
    world.step(&release("new"));
    let naming_old = |it: &&Value| it["subjects"] == binding("b", "r", &["old"])["subjects"];
    let copy = world.objects.values().find(naming_old).unwrap();
    assert_eq!(copy["roleRef"]["name"], "r");
    let leftovers = world.check(&release("old"), json!({})).unwrap().admitted.leftovers;
    assert_eq!(Vec::from_iter(leftovers.iter().map(|key| &world.objects[key])), [copy]);
}

#[test]
fn an_uninstall_says_what_it_releases_and_delete_all_releases_nothing() {
    let secret = object("v1", "Secret", "login", json!({"data": {"KEY": "UmVwbGFjZSBtZQ=="}}));
    let settings = object("v1", "ConfigMap", "settings", json!({}));
    let mut world =
        World::of(&[account("a"), role("r"), role("lent"), binding("b", "r", &["a"]), secret, settings, operator("a")]);
    world.add(binding("theirs", "lent", &["someone"]));
    world.add(workload(
        "StatefulSet",
        "pg",
        json!({"serviceAccountName": "a", "volumes": [{"configMap": {"name": "settings"}}]}),
    ));
    world.edit("Secret", "login", json!({"data": {"KEY": "c2VjcmV0"}}));
    let keys = Vec::from_iter(world.inventory.keys().cloned());
    let shown = lines(&world.decide(&Goal::Remove(&keys, KEEP_DATA), true).unwrap());
    let expected = [
        "delete Deployment ops/operator",
        "release ConfigMap ops/settings: StatefulSet ops/pg uses it",
        "release Secret ops/login: someone has filled in KEY",
        "release ServiceAccount ops/a: StatefulSet ops/pg uses it",
        "release ClusterRole lent: ClusterRoleBinding theirs names it, so these rights remain: ",
        "release ClusterRole r: ClusterRoleBinding b names it, so these rights remain: ",
        "release ClusterRoleBinding b: it gives ClusterRole r to ServiceAccount ops/a, which is in use",
    ];
    assert!(shown.len() == 7 && shown.iter().zip(expected).all(|(line, start)| line.starts_with(start)), "{shown:#?}");
    world.uninstall(delete_all(""), || false).unwrap();
    assert!(keys.iter().all(|key| !world.objects.contains_key(key)));
}

#[test]
fn what_calls_only_a_service_that_goes_is_removed_with_it() {
    let mut world = World::of(&[object("v1", "Service", "own", json!({})), operator("a")]);
    let api = object(
        "apiregistration.k8s.io/v1",
        "APIService",
        "v1.x.io",
        json!({"spec": {"service": {"namespace": "ops", "name": "own"}}}),
    );
    let callers = [
        webhooks("registered", &["own", "own"]),
        api,
        webhooks("mixed", &["own", "other"]),
        webhooks("other", &["other"]),
    ];
    let callers = callers.map(|caller| world.add(caller));
    world.uninstall(KEEP_DATA, || false).unwrap();
    assert_eq!(callers.map(|key| world.objects.contains_key(&key)), [false, false, true, true]);
}

#[test]
fn nothing_goes_while_it_is_unknown_what_needs_it() {
    for kind in ["Db", "StatefulSet", "RoleBinding"] {
        let mut world = World::of(&[crd(&["v1"], None), account("a"), role("r")]);
        world.unlistable = vec![kind];
        let before = world.objects.clone();
        assert_eq!(world.uninstall(KEEP_DATA, || false).err().unwrap().cause, "no list");
        assert_eq!(world.objects, before, "{kind}");
    }
}

#[test]
fn delete_all_reaches_only_the_watched_namespaces() {
    let mut world = World::of(&[crd(&["v1"], None)]);
    let objects = [db("test", "scratch"), db("prod", "main")].map(|it| world.add(it));
    world.uninstall(delete_all("test"), || false).unwrap();
    assert_eq!(objects.map(|key| world.objects.contains_key(&key)), [false, true]);
    assert!(is_released(&world, CRD, "dbs.x.io"));
}

#[test]
fn a_chart_leaves_what_others_use_and_what_is_marked_to_be_kept() {
    let chart = Chart { namespace: "ops".into(), name: "pg".into() };
    let mut world = World::of(&[]);
    let mut lasting = webhooks("lasting", &["hooks"]);
    lasting["metadata"]["annotations"] = json!({"helm.sh/resource-policy": "keep"});
    let keys = [
        role("lent"),
        role("own"),
        lasting,
        webhooks("own", &["hooks"]),
        object("v1", "Service", "hooks", json!({})),
        account("a"),
    ]
    .map(|mut it| {
        let marks = json!({"meta.helm.sh/release-name": "pg", "meta.helm.sh/release-namespace": "ops"});
        json_patch::merge(&mut it, &json!({"metadata": {"annotations": marks}}));
        world.add(it)
    });
    world.add(binding("theirs", "lent", &["someone"]));
    world.pursue(&Goal::LeaveHelm(&chart, &keys), || false).unwrap();
    assert_eq!(keys.each_ref().map(|key| world.objects.contains_key(key)), [true, true, true, false, true, true]);
    world.pursue(&Goal::Remove(&keys, Removal::Chart(&chart)), || false).unwrap();
    assert_eq!(keys.map(|key| world.objects.contains_key(&key)), [true, false, true, false, false, true]);
}

#[test]
fn a_tenant_that_adopts_anothers_released_binding_leaves_it_its_rights() {
    let release = |account: &str| {
        [
            object("v1", "ServiceAccount", account, json!({})),
            object(RBAC_V1, "ClusterRole", "r", json!({})),
            binding("b", "r", &[account]),
        ]
    };
    let mut world = World::of(&release("first"));
    world.add(workload("StatefulSet", "database", json!({"serviceAccountName": "first"})));
    world.uninstall(KEEP_DATA, || false).unwrap();
    world.inventory = Default::default();
    world.step(&release("second"));
    world.uninstall(delete_all("other"), || false).unwrap();
    let bound = Vec::from_iter(world.objects.values().filter_map(|it| it["subjects"][0]["name"].as_str()));
    assert!(bound == ["first"] && world.get("ClusterRole", "r").is_some(), "{bound:?}");
}
