//! Patches as the last stage of rendering.

use super::*;

fn with_patch(kind: &str, patch: &str) -> Value {
    json!({"patches": [{"target": {"name": "none"}, "patch": "{}", "optional": true}, {"target": {"kind": kind}, "patch": patch}]})
}

#[test]
fn patches_come_after_deployment_config_and_leave_objects_fit_to_apply() {
    let config = "
        deploymentConfig: {env: [{name: A, value: config}]}
        patches:
        - target: {kind: Deployment}
          patch: '[{op: add, path: /spec/template/spec/containers/0/env/-, value: {name: A, value: patch}}]'
        - patch: '{kind: Secret, metadata: {name: s, labels: {count: 1}}, stringData: {key: a}}'";
    let secret = "{apiVersion: v1, kind: Secret, metadata: {name: s}}";
    let rendering = Sample::new().file("manifests/s.yaml", secret).render_with(config);
    assert_eq!(rendering.pod()["containers"][0]["env"], yaml("[{name: A, value: patch}]"));
    let expected = "{apiVersion: v1, kind: Secret, metadata: {name: s, namespace: ops, labels: {count: '1'}, \
         annotations: {ratline/patched-keys: key}}, data: {key: YQ==}}";
    assert_eq!(rendering.one("Secret"), &yaml(expected));
}

#[test]
fn what_a_bundle_may_not_do_a_patch_may_not_either() {
    for (kind, patch, words) in [
        ("ConfigMap", "{}", "matches nothing"),
        ("CustomResourceDefinition", "$patch: delete", "the bundle owns it"),
        ("CustomResourceDefinition", "spec: {preserveUnknownFields: true}", "must be false"),
        ("Service", "$patch: delete", "the bundle's webhooks"),
        ("Deployment", "[{op: remove, path: /spec/template/spec/containers/0}]", "no containers"),
        (
            "Deployment",
            "spec: {template: {spec: {containers: [{name: manger, args: [a]}]}}}",
            "\"manger\" would have no image",
        ),
        ("Validating.*", "[{op: add, path: /webhooks/0/rules, value: [{apiGroups: ['*']}]}]", "forbidden rule"),
    ] {
        let config = Config::parse(Some(&with_patch(kind, patch))).unwrap();
        let faults =
            Sample::new().webhooks(&[VALIDATE, CONVERT]).parse().unwrap().render("ops", "", &config).unwrap_err();
        let message = faults.to_string();
        assert!(message.starts_with("spec.config.inline.patches[1] does not apply to db.v1.0.0: "), "{message}");
        assert!(message.contains(words) && faults.lie_in_config(), "{message}");
    }
}

#[test]
fn an_unknown_field_of_deployment_config_shows_a_patch_that_works() {
    let sample = || Sample::new().with(POD, "containers: [{name: manager, image: db, args: [-a]}]");
    for (field, pointer, expected) in [
        ("replicas: 3", "/spec/replicas", "3"),
        ("args: [\"--it's\"]", "/spec/template/spec/containers/0/args", "[-a, \"--it's\"]"),
        ("image: mine", "/spec/template/spec/containers/0/image", "mine"),
        ("priorityClassName: high", "/spec/template/spec/priorityClassName", "high"),
        ("labels: {a/b: c}", "/spec/template/metadata/labels", "{app: db, a/b: c}"),
    ] {
        let message = Config::parse(Some(&json!({"deploymentConfig": yaml(field)}))).unwrap_err().to_string();
        let (known, patches) = message.split_once("spec.config.inline.").unwrap();
        assert!(known.contains("affinity, annotations, env,"), "{message}");
        assert_eq!(
            sample().render_with(patches).one("Deployment").pointer(pointer),
            Some(&yaml(expected)),
            "{message}"
        );
    }
    let typo = Config::parse(Some(&yaml("deploymentConfig: {toleration: []}"))).unwrap_err().to_string();
    assert!(typo.ends_with("did you mean \"tolerations\"?"), "{typo}");
}
