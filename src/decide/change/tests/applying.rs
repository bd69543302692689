use serde_json::{Value, json};

use super::super::{Attempt, Effect, Failure, FailureKind, Op, fields};
use super::world::{World, crd, lines, object, workload};
use crate::decide::api::marks;
use crate::decide::base::object::{CRD, ObjectKey};
use crate::decide::check::ProblemKind;
use crate::decide::check::crd::Crd;

fn secret(data: Value) -> Value {
    object("v1", "Secret", "login", json!({"data": data}))
}

fn operator(image: &str) -> Value {
    workload("Deployment", "operator", json!({"containers": [{"name": "manager", "image": image}]}))
}

fn patches(kind: &str, patch: &str) -> Value {
    json!({"config": {"configType": "Inline", "inline": {"patches": [{"target": {"kind": kind}, "patch": patch}]}}})
}

#[test]
fn a_value_that_someone_has_filled_in_stays_unless_the_spec_patches_it() {
    let mut world = World::of(&[secret(json!({"filled": "YQ==", "untouched": "YQ==", "empty": ""}))]);
    world.edit("Secret", "login", json!({"data": {"filled": "bWluZQ==", "empty": "bWluZQ==", "added": "bWluZQ=="}}));
    let mut next = secret(json!({"filled": "Yg==", "untouched": "Yg==", "empty": ""}));
    world.step(std::slice::from_ref(&next));
    let data = |world: &World| world.get("Secret", "login").unwrap()["data"].clone();
    assert_eq!(
        data(&world),
        json!({"filled": "bWluZQ==", "untouched": "Yg==", "empty": "bWluZQ==", "added": "bWluZQ=="})
    );

    next["metadata"]["annotations"] = json!({marks::PATCHED_KEYS: "filled"});
    world.step(&[next]);
    assert_eq!([&data(&world)["filled"], &data(&world)["empty"]], ["Yg==", "bWluZQ=="]);
    world.step(&[]);
    assert_eq!(data(&world)["empty"], "bWluZQ==");
}

#[test]
fn a_secret_of_an_older_ratline_is_judged_by_who_holds_its_values() {
    let entry = |manager: &str, operation: &str| json!({"manager": manager, "operation": operation, "fieldsV1": {"f:data": {"f:key": {}}}});
    let (ours, theirs) = (entry("ratline", "Apply"), entry("kubectl", "Update"));
    for (holders, stays) in [(json!([ours]), false), (json!([theirs]), true), (json!([ours, theirs]), true)] {
        let mut world = World::of(&[secret(json!({"key": "YQ=="}))]);
        world.edit(
            "Secret",
            "login",
            json!({"metadata": {"annotations": {marks::DECLARED: null}, "managedFields": holders}}),
        );
        world.step(&[]);
        assert_eq!(world.get("Secret", "login").is_some(), stays, "{holders}");
    }
}

#[test]
fn storage_moves_only_once_the_conversion_server_has_rolled_out() {
    let mut world = World::of(&[crd(&["v1"], None), operator("1")]);
    let next = [crd(&["v1", "v2"], Some("hooks")), object("v1", "Service", "hooks", json!({})), operator("2")];
    let stands = |world: &World| {
        let crd = Crd(world.get(CRD, "dbs.x.io").unwrap());
        (crd.storage().unwrap().to_owned(), crd.served().len())
    };
    // The old bundle's pod is up, and cannot convert.
    world.rolled_out.insert(world.key("Deployment", "operator"));
    assert!(!world.check(&next, json!({})).unwrap().is_one_way);
    world.rolled_out.clear();
    let set = world.apply(&next, true, &[]);
    assert_eq!(
        (stands(&world), set.is_one_way, set.awaited),
        (("v1".into(), 2), false, vec![world.key("Deployment", "operator")])
    );
    world.rolled_out.insert(world.key("Deployment", "operator"));
    world.apply(&next, true, &[]);
    assert_eq!(stands(&world), ("v2".into(), 2));

    let back = world.apply(&[crd(&["v1"], None), operator("1")], true, &["dbs.x.io".into()]);
    assert!(back.unusable.unwrap().cause.contains("converts them through Service ops/hooks"));
}

#[test]
fn without_conversion_a_new_storage_version_is_one_way_from_the_start() {
    assert!(World::of(&[crd(&["v1"], None)]).check(&[crd(&["v1", "v2"], None)], json!({})).unwrap().is_one_way);
}

#[test]
fn a_crd_that_is_being_deleted_is_waited_for_by_name() {
    let mut world = World::of(&[crd(&["v1"], None)]);
    world.edit(
        CRD,
        "dbs.x.io",
        json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z", "finalizers": ["x.io/hold"]}}),
    );
    let set = world.apply(&[crd(&["v1"], None)], false, &[]);
    let Effect::Unfinished(awaited) = &set.changes().next().unwrap().effect else { panic!() };
    assert_eq!(awaited, "CustomResourceDefinition dbs.x.io is being deleted, and waits for the finalizers x.io/hold");
}

#[test]
fn the_dry_run_refuses_a_step_and_blames_a_patch_only_if_there_is_one() {
    let next = [crd(&["v0", "v1"], None)];
    let short_name = patches(CRD, "spec: {names: {shortNames: [No Good]}}");
    for (kind, spec, expected) in [
        (FailureKind::Invalid, json!({}), Some((ProblemKind::Fault, true))),
        (FailureKind::Invalid, short_name.clone(), Some((ProblemKind::InvalidConfiguration, true))),
        (FailureKind::Denied, short_name, Some((ProblemKind::Fault, true))),
        (FailureKind::Passing, json!({}), Some((ProblemKind::Fault, false))),
        (FailureKind::Unauthorized, json!({}), None),
    ] {
        let mut world = World::of(&[crd(&["v1"], None)]);
        world.refusals.insert((ObjectKey::crd("dbs.x.io"), Attempt::Update), Failure::new(kind, "no"));
        match world.check(&next, spec) {
            Ok(set) => assert_eq!((set.admitted.unchecked.len(), expected), (1, None)),
            Err(problem) => assert_eq!(Some((problem.kind, problem.needs_person())), expected, "{kind:?}"),
        }
    }
    let mut world = World::of(&[crd(&["v1"], None)]);
    world.undeclared = vec![".spec.typo".into()];
    assert!(world.check(&next, json!({})).is_ok());
    let problem = world.check(&next, patches(CRD, "spec: {typo: 1}")).err().unwrap();
    assert!(problem.kind == ProblemKind::InvalidConfiguration && problem.cause.contains("no field .spec.typo"));
}

#[test]
fn an_object_that_cannot_be_updated_is_recreated_without_its_dependents() {
    let mut world = World::of(&[operator("1")]);
    let key = world.key("Deployment", "operator");
    let claim = world.add_owned(object("v1", "PersistentVolumeClaim", "disk", json!({})), &key);
    world.refusals.insert((key.clone(), Attempt::Update), Failure::new(FailureKind::Invalid, "field is immutable"));
    let shown = lines(&world.check(&[operator("2")], json!({})).unwrap());
    assert_eq!(shown, ["recreate Deployment ops/operator: a field changes that cannot be updated"]);
    world.step(&[operator("2")]);
    assert_eq!(world.objects[&key]["spec"], operator("2")["spec"]);
    assert!(world.objects.contains_key(&claim));
}

#[test]
fn a_hop_may_drop_a_crd_with_objects_only_if_they_keep_an_operator_or_it_is_waived() {
    let mut world = World::of(&[crd(&["v1"], None)]);
    assert!(world.check(&[], json!({})).is_ok());
    world.add(object("x.io/v1", "Db", "main", json!({})));
    let problem = world.check(&[], json!({})).err().unwrap();
    assert!(problem.cause.contains("no operator would look after them"), "{problem}");
    let offered: Value = serde_json::from_str(&problem.ways_out[0].patch).unwrap();
    let shown = lines(&world.check(&[], offered["spec"].clone()).unwrap());
    assert_eq!(shown, ["release CustomResourceDefinition dbs.x.io: it has objects"]);
    world.heirs.insert(ObjectKey::crd("dbs.x.io"));
    assert!(world.check(&[], json!({})).is_ok());
}

#[test]
fn ignored_replicas_count_as_they_were_before_ratline_stopped_the_operator() {
    let mut ignoring = operator("2");
    ignoring["metadata"]["annotations"] = json!({"ratline/ignore": r#"["/spec/replicas"]"#});
    let mut world = World::of(&[operator("1")]);
    world.edit(
        "Deployment",
        "operator",
        json!({"metadata": {"annotations": {marks::STOPPED: "3"}}, "spec": {"replicas": 0}}),
    );
    world.step(&[ignoring]);
    assert_eq!(world.get("Deployment", "operator").unwrap()["spec"]["replicas"], 3);
}

#[test]
fn only_a_step_adds_the_mount_of_the_ca() {
    let mounting = |image: &str, files: &[&str]| {
        let mut deployment = operator(image);
        let items = Vec::from_iter(files.iter().map(|file| json!({"key": file})));
        deployment["spec"]["template"]["spec"]["volumes"] =
            json!([{"name": "webhook-cert", "secret": {"items": items}}]);
        deployment
    };
    let files = |world: &World| {
        world.get("Deployment", "operator").unwrap()["spec"]["template"]["spec"]["volumes"][0]["secret"]["items"]
            .clone()
    };
    let mut world = World::of(&[mounting("1", &["tls.crt"])]);
    for is_stepping in [false, true] {
        world.inventory.stamp(&world.key("Deployment", "operator"), "drifted".into(), String::new());
        world.apply(&[mounting("1", &["tls.crt", "ca.crt"])], is_stepping, &[]);
        assert_eq!(files(&world), json!([{"key": "tls.crt"}]));
    }
    world.step(&[mounting("2", &["tls.crt", "ca.crt"])]);
    assert_eq!(files(&world), json!([{"key": "tls.crt"}, {"key": "ca.crt"}]));
}

#[test]
fn a_crd_from_before_structural_schemas_loses_its_flag() {
    let mut world = World::of(&[crd(&["v1"], None)]);
    world.edit(CRD, "dbs.x.io", json!({"spec": {"preserveUnknownFields": true}}));
    let set = world.check(&[crd(&["v0", "v1"], None)], json!({})).unwrap();
    let Op::ReplaceCrd { body, .. } = &set.changes().next().unwrap().writes[0].op else { panic!() };
    assert_eq!(body.object["spec"]["preserveUnknownFields"], false);
}

#[test]
fn another_manager_lets_go_of_what_is_dropped_and_keeps_what_it_alone_has_set() {
    let (manager, sidecar) = (r#"k:{"name":"manager"}"#, r#"k:{"name":"sidecar"}"#);
    let ours = json!({"f:metadata": {"f:labels": {"f:old": {}}}, "f:containers": {
        manager: {".": {}, "f:name": {}, "f:probe": {"f:path": {}}}, sidecar: {".": {}, "f:name": {}},
    }});
    let theirs = json!({"f:metadata": {"f:labels": {".": {}, "f:old": {}, "f:team": {}}}, "f:containers": {
        manager: {".": {}, "f:name": {}, "f:probe": {".": {}, "f:path": {}, "f:defaulted": {}}, "f:own": {}},
        sidecar: {".": {}, "f:name": {}, "f:defaulted": {}},
    }});
    let entries = |theirs: &Value| json!([{"manager": "ratline", "operation": "Apply", "fieldsV1": ours}, {"manager": "restore", "operation": "Update", "fieldsV1": theirs}]);
    let live = serde_json::from_value(json!({"managedFields": entries(&theirs)})).unwrap();
    let body = json!({"metadata": {}, "containers": [{"name": "manager"}]});
    let left = json!({"f:metadata": {"f:labels": {".": {}, "f:team": {}}}, "f:containers": {manager: {".": {}, "f:name": {}, "f:own": {}}}});
    assert!(fields::is_comanaged(&live));
    assert_eq!(fields::free_dropped(&live, &body).unwrap()["metadata"]["managedFields"], entries(&left));
    assert_eq!(
        fields::free_dropped(&serde_json::from_value(json!({"managedFields": entries(&left)})).unwrap(), &body),
        None
    );
}
