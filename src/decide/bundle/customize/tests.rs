use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::drift::{self, Repair};
use super::*;
use crate::decide::base::object::ObjectKey;
use crate::decide::bundle::tests::yaml;

const POD: &str = "/spec/template/spec";

fn deployment() -> Value {
    yaml(
        "{apiVersion: apps/v1, kind: Deployment, metadata: {name: db, namespace: ops, labels: {a: b}},
          spec: {replicas: 1, template: {metadata: {annotations: {olm.targetNamespaces: ''}}, spec: {containers: [
            {name: proxy, image: p},
            {name: manager, image: m, args: [-a], env: [{name: A, value: a}], ports: [{containerPort: 80}]}]}}}}",
    )
}

fn patched(target: Value, patch: &str) -> Result<Option<Value>, String> {
    let patch = serde_json::from_value(json!({"target": target, "patch": patch})).map_err(|it| it.to_string())?;
    let mut objects = BTreeMap::from([(ObjectKey::of(&deployment()), deployment())]);
    Patches(vec![patch]).apply(&mut objects).map_err(|refusal| refusal.cause)?;
    Ok(objects.into_values().next())
}

fn in_manager(fields: &str) -> String {
    format!("spec: {{template: {{spec: {{containers: [{{name: manager, {fields}}}]}}}}}}")
}

#[test]
fn a_merge_goes_by_key_and_obeys_its_directives() {
    for (fields, field, expected) in [
        ("args: [-b]", "args", "[-b]"),
        ("env: [{name: B, value: b}]", "env", "[{name: B, value: b}, {name: A, value: a}]"),
        ("env: [{name: A, value: null}]", "env", "[{name: A}]"),
        ("env: [{name: A, $patch: delete}, {name: Z, $patch: delete}]", "env", "[]"),
        ("env: [{name: B}, {$patch: replace}]", "env", "[{name: B}]"),
        (
            "ports: [{containerPort: 80, protocol: TCP, name: web}]",
            "ports",
            "[{containerPort: 80, protocol: TCP, name: web}]",
        ),
        (
            "ports: [{containerPort: 80, protocol: UDP}]",
            "ports",
            "[{containerPort: 80, protocol: UDP}, {containerPort: 80}]",
        ),
    ] {
        let object = patched(json!({}), &in_manager(fields)).unwrap().unwrap();
        let containers = &object.pointer(POD).unwrap()["containers"];
        assert_eq!((&containers[0][field], &containers[1]["name"]), (&yaml(expected), &json!("proxy")), "{fields}");
    }
    assert_eq!(patched(Value::Null, "{kind: Deployment, metadata: {name: db}, $patch: delete}"), Ok(None));
}

#[test]
fn a_patch_reads_the_same_however_it_was_saved() {
    let clean = "- op: replace\n  path: /spec/replicas\n  value: 3\n";
    let expected = patched(json!({"kind": "Deploy.*"}), clean).unwrap();
    assert_eq!(expected.as_ref().unwrap()["spec"]["replicas"], 3);
    for variant in [
        format!("\u{feff}# more\n---\n{clean}---\n").replace('\n', "\r\n"),
        r#"[{"op": "add", "path": "/spec/replicas", "value": 3}]"#.to_owned(),
        "{apiVersion: v0, kind: Any, metadata: {name: any}, spec: {replicas: 3}}".to_owned(),
    ] {
        assert_eq!(patched(json!({"group": "apps", "name": "db|web"}), &variant).unwrap(), expected, "{variant}");
    }
}

#[test]
fn what_cannot_be_patched_is_named() {
    let operation = |fields: &str| format!("[{{{fields}}}]");
    let doubling: Vec<String> = (0..40).map(|n| format!("{{op: copy, from: /spec, path: /spec/c{n}}}")).collect();
    let deepening =
        "{op: add, path: /b, value: {}}, {op: move, from: /spec, path: /b/c}, {op: move, from: /b, path: /spec},";
    for (patch, words) in [
        (operation("op: add, path: /spec/a/b, value: 1"), "Deployment ops/db: operation 1: /spec/a does not exist"),
        (operation("op: remove, path: /spec/paused"), "/spec/paused does not exist"),
        (operation("op: test, path: /spec/replicas, value: 2"), "does not have the value"),
        (operation("op: add, path: /spec/replicas"), "operation 1 of its patch: missing field `value`"),
        (operation("op: replace, path: /metadata/name, value: x"), "no patch may change /metadata/name"),
        (operation("op: remove, path: /metadata/namespace"), "no patch may change /metadata/namespace"),
        (operation("op: replace, path: '', value: 1"), "no patch may change /apiVersion"),
        (operation("op: remove, path: /spec/template/metadata"), "olm.targetNamespaces"),
        ("metadata: {ownerReferences: []}".to_owned(), "no patch may change /metadata/ownerReferences"),
        ("metadata: {annotations: {ratline/ignore: x}}".to_owned(), "ratline~1ignore"),
        ("metadata: {labels: {olm.operatorframework.io/owner-name: x}}".to_owned(), "owner-name"),
        ("spec: {template: []}".to_owned(), "spec.template is a map, but the patch has a list"),
        (in_manager("env: [{value: a}]"), "env is merged by name"),
        (in_manager("$patch: drop"), "unknown $patch"),
        ("op: add".to_owned(), "each after a dash"),
        ("# nothing".to_owned(), "is empty"),
        (format!("[{}]", doubling.join(",")), "more than 500000 values"),
        (format!("[{}]", deepening.repeat(200)), "nested more than 128 deep"),
    ] {
        let message = patched(json!({}), &patch).unwrap_err();
        assert!(message.contains(words), "{message}");
    }
    for (target, words) in [
        (json!({"name": "d"}), "its target {name: d} matches nothing; correct it, or set optional: true"),
        (json!({"name": "d)|(x"}), "not a regular expression"),
        (json!({"labels": "a=b"}), "unknown field `labels`"),
        (Value::Null, "a JSON patch needs a target"),
    ] {
        let message = patched(target, "[]").unwrap_err();
        assert!(message.contains(words), "{message}");
    }
}

fn ignoring(paths: &[&str]) -> Value {
    let mut manifest = deployment();
    ignore::annotate(&[serde_json::from_value(json!({"paths": paths})).unwrap()], &mut manifest);
    manifest
}

#[test]
fn ignored_fields_take_their_live_values_whatever_the_order_of_a_list() {
    let image = format!("{POD}/containers/1/image");
    let mut manifest = ignoring(&["/spec/replicas", "/spec/strategy/type", "/metadata/labels/a", &image]);
    let live = yaml(
        "{metadata: {labels: {}}, spec: {replicas: 7, strategy: {type: Recreate, other: 1},
          template: {spec: {containers: [{name: manager, image: mine}, {name: proxy, image: also}]}}}}",
    );
    let mut expected = manifest.clone();
    (expected["spec"]["replicas"], expected["spec"]["strategy"]) = (json!(7), json!({"type": "Recreate"}));
    expected["metadata"]["labels"] = json!({});
    *expected.pointer_mut(&image).unwrap() = json!("mine");
    ignore::carry(&mut manifest, &live);
    assert_eq!(manifest, expected);
}

#[test]
fn several_ignored_items_of_a_list_without_keys_are_all_appended_or_removed() {
    let carried = |declared: usize, ignored: &[usize], live: usize| {
        let object = |length: usize| json!({"kind": "Thing", "args": Vec::from_iter(0..length)});
        let (mut manifest, paths) = (object(declared), Vec::from_iter(ignored.iter().map(|at| format!("/args/{at}"))));
        ignore::annotate(&[serde_json::from_value(json!({"paths": paths})).unwrap()], &mut manifest);
        ignore::carry(&mut manifest, &object(live));
        manifest["args"].clone()
    };
    assert_eq!(carried(2, &[2, 3], 4), json!([0, 1, 2, 3]));
    assert_eq!(carried(9, &[9, 10], 11), json!(Vec::from_iter(0..11)));
    assert_eq!(carried(11, &[9, 10], 9), json!(Vec::from_iter(0..9)));
}

#[test]
fn marks_follow_the_release_even_inside_an_ignored_map() {
    let mut manifest = ignoring(&["/metadata/annotations"]);
    manifest["metadata"]["annotations"]["ratline/manifest"] = json!("new");
    ignore::carry(&mut manifest, &yaml("metadata: {annotations: {ratline/manifest: old, note: mine}}"));
    let annotations = &manifest["metadata"]["annotations"];
    assert_eq!((&annotations["ratline/manifest"], &annotations["note"]), (&json!("new"), &json!("mine")));
    for path in ["", "spec", "/metadata", "/kind", "/metadata/annotations/ratline~1manifest", "/spec/ports/*/port"] {
        assert!(serde_json::from_value::<Ignore>(json!({"paths": [path]})).is_err(), "{path}");
    }
}

#[test]
fn our_fields_look_the_same_whether_or_not_someone_took_an_ignored_one() {
    let pod = |manager: &str| {
        yaml(&format!(
            r#"f:spec: {{f:template: {{f:spec: {{f:containers: {{'k:{{"name":"manager"}}': {manager}}}}}}}}}"#
        ))
    };
    let less = |mut fields: Value, path: &str| {
        let manifest = ignoring(&[&format!("{POD}/containers/1/{path}")]);
        ignore::subtract(&mut fields, manifest["metadata"]["annotations"][ignore::ANNOTATION].as_str().unwrap());
        fields
    };
    for (path, before, after, same) in [
        (
            "resources/limits/cpu",
            "{.: {}, f:name: {}, f:resources: {f:limits: {f:cpu: {}}}}",
            "{.: {}, f:name: {}}",
            true,
        ),
        ("image", "{.: {}, f:image: {}}", "{}", true),
        ("image", "{f:image: {}, f:args: {}}", "{f:image: {}}", false),
        ("args/0", "{f:image: {}, f:args: {}}", "{f:image: {}}", false),
    ] {
        assert_eq!(less(pod(before), path) == less(pod(after), path), same, "{path}");
    }
}

#[test]
fn a_repair_names_fields_and_managers_but_no_value() {
    let manifest = yaml("{kind: Secret, metadata: {name: a.b-c, labels: {x/y: z}}, data: {key: '', kept: a2VwdA==}}");
    let live = yaml(
        "{kind: Secret, data: {key: c2VjcmV0, kept: a2VwdA==}, metadata: {name: a.b-c, managedFields: [
          {manager: ratline, fieldsV1: {f:data: {f:kept: {}}}}, {manager: kubectl-edit, fieldsV1: {f:data: {f:key: {}}}}]}}",
    );
    let repair = Repair { key: ObjectKey::of(&manifest), differences: drift::differences(&manifest, &live) };
    let message = repair.message();
    let (report, entry) =
        message.split_once(". To keep such a change, add this to spec.config.inline.ignore: ").unwrap();
    assert_eq!(report, "restored Secret a.b-c: /data/key (changed by kubectl-edit), /metadata/labels/x~1y (removed)");

    let mut manifest = manifest;
    ignore::annotate(&[serde_json::from_value(yaml(entry)).unwrap()], &mut manifest);
    ignore::carry(&mut manifest, &live);
    assert_eq!(manifest["data"], live["data"]);
    assert_eq!(manifest["metadata"]["labels"], json!({}));
}

#[test]
fn adoption_keeps_replicas_and_data_and_reports_the_rest() {
    let mut live = deployment();
    live["spec"]["replicas"] = json!(3);
    live["spec"]["template"]["metadata"]["annotations"]["olm.targetNamespaces"] = json!("ops");
    *live.pointer_mut(&format!("{POD}/containers/1/image")).unwrap() = json!("mine");
    let secret = |data: &str| yaml(&format!("{{kind: Secret, metadata: {{name: s}}, data: {data}}}"));
    let mut edits = HandEdits::default();
    edits.add(&deployment(), &live);
    edits.add(&deployment(), &deployment());
    edits.add(
        &secret("{same: YQ==, blank: '', filled: '', gone: YQ==}"),
        &secret("{same: YQ==, filled: Yg==, new: Yw==}"),
    );
    let expected = "[{target: {kind: Deployment, name: db}, paths: [/spec/replicas]},
                     {target: {kind: Secret, name: s}, paths: [/data/filled, /data/gone, /data/new]}]";
    assert_eq!(json!(edits.ignore), yaml(expected));
    assert_eq!(
        Vec::from_iter(edits.others.iter().map(|(_, it)| it.pointer.clone())),
        [format!("{POD}/containers/1/image")]
    );
}
