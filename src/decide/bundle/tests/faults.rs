//! Bundles that are refused, and what is said of them.

use super::*;
use crate::decide::base::object::ObjectKey;

#[track_caller]
fn assert_faults(sample: Sample, expected: &[&str]) {
    let message = sample.parse().unwrap_err().to_string();
    let lines: Vec<_> = message.lines().skip(usize::from(expected.len() > 1)).collect();
    assert_eq!(lines.len(), expected.len(), "{message}");
    assert!(lines.iter().zip(expected).all(|(line, words)| line.contains(words)), "{message}");
}

#[test]
fn all_faults_are_listed_at_once_each_with_its_file() {
    let sample = Sample::new()
        .file("metadata/annotations.yaml", "annotations: {}")
        .file("metadata/README", "not: [yaml")
        .file("metadata/schema.json", "{properties: {a: {type: string}}}")
        .file("manifests/a", "a: 1\n b: 2")
        .file("manifests/b", "text")
        .file("manifests/c/d", "")
        .file("manifests/crd.yaml", &DEFINITION.replace("io/v1", "io/v1beta1"))
        .file("manifests/e", "{apiVersion: apps/v1, kind: Deployment, metadata: {name: \"\\e[2J\"}}")
        .file("manifests/f", "{kind: Role, metadata: {name: a, namespace: one}}\n---\n{kind: Role}")
        .file("manifests/g", "{kind: Role, metadata: {name: a, namespace: two}}")
        .file("manifests/h", "{apiVersion: serving.knative.dev/v1, kind: Service, metadata: {name: a}}")
        .with("/spec", "{apiservicedefinitions: {owned: [{group: a.io, version: v1}]}, minKubeVersion: new}")
        .with(INSTALL, "clusterPermissions: [{rules: [{verbs: get}]}]")
        .modes(&[]);
    assert_faults(
        sample,
        &[
            "metadata/annotations.yaml: the package name is empty",
            "manifests/a: line 2: invalid YAML",
            "manifests/b: document 1 is not a Kubernetes object",
            "manifests/c/d: subdirectories",
            "manifests/crd.yaml: CustomResourceDefinition dbs.example.com is apiextensions.k8s.io/v1beta1",
            "manifests/e: unsupported resource \"\\u{1b}[2J\" with kind \"Deployment\"",
            "manifests/f: a Role has no metadata.name",
            "manifests/g: duplicate Role a, also defined in manifests/f",
            "manifests/h: unsupported resource \"a\" with kind \"Service\" (serving.knative.dev/v1)",
            "manifests/csv.json: owned APIService v1.a.io",
            "manifests/csv.json: spec.minKubeVersion: \"new\" is not a version",
            "manifests/csv.json: spec.install.spec.clusterPermissions[0].rules[0].verbs: invalid type",
            "manifests/csv.json: spec.installModes supports none",
        ],
    );
}

#[test]
fn what_is_missing_is_named() {
    assert_faults(Sample::new().file("manifests/csv.json", ""), &["manifests/: no ClusterServiceVersion"]);
    for broken in ["manifests/csv.json", "manifests/crd.yaml"] {
        assert_faults(Sample::new().file(broken, "\ta: ["), &["line "]);
    }
    assert_faults(Sample::new().file("manifests/crd.yaml", "# gone"), &["dbs.example.com is not in the bundle"]);
    let message = Bundle::parse(&Files::new(), &Limits::DEFAULT).unwrap_err().to_string();
    assert!(message.contains("metadata/annotations.yaml: the file is missing"), "{message}");
    let small = Limits { max_bundle_bytes: 10, ..Limits::DEFAULT };
    assert!(Bundle::parse(&Sample::new().files, &small).unwrap_err().to_string().contains("--max-bundle-bytes"));
}

#[test]
fn annotations_count_once_for_each_deployment_that_inherits_them() {
    let deployment = |n| json!({"name": format!("d{n}"), "spec": {"template": {"spec": {"containers": [{}]}}}});
    let sample = Sample::new()
        .with("/metadata/annotations", &json!({"a": "x".repeat(100_000)}).to_string())
        .with(INSTALL, &json!({"deployments": (0..1000).map(deployment).collect::<Value>()}).to_string());
    assert_faults(sample, &["--max-bundle-bytes"]);
}

#[test]
fn rules_that_multiply_to_too_many_rights_are_refused() {
    let many = Vec::from_iter((0..100).map(|n| n.to_string()));
    let rule = json!({"apiGroups": many, "resources": many, "verbs": many});
    let role = json!({"kind": "ClusterRole", "metadata": {"name": "wide"}, "rules": [rule]});
    let bundle = Sample::new().file("manifests/role.json", &role.to_string()).parse().unwrap();
    assert!(bundle.render("ops", "", &Config::default()).unwrap_err().to_string().contains("single rights"));
}

#[test]
fn deployments_need_distinct_valid_names_and_containers() {
    let spec = "spec: {template: {spec: {containers: [{}]}}}";
    assert_faults(
        Sample::new().with(INSTALL, &format!("deployments: [{{name: a, {spec}}}, {{name: a}}, {{name: A, {spec}}}]")),
        &["duplicate deployment \"a\"", "deployments[1].spec.template.spec.containers", "name \"A\" is invalid"],
    );
}

#[test]
fn webhooks_that_cannot_work_are_refused() {
    let rule = |group: &str, resource: &str| {
        format!("{VALIDATE}, rules: [{{apiGroups: ['{group}'], resources: ['{resource}']}}]")
    };
    let second = CONVERT.replace("c.example", "d.example");
    for (definitions, words) in [
        (&[VALIDATE, VALIDATE][..], "duplicate webhook \"v.example.com\""),
        (&[&VALIDATE.replace("v.example", "V_")], "webhook name \"V_.com\" is invalid"),
        (&[&format!("{VALIDATE}, deploymentName: other")], "non-existent deployment \"other\""),
        (&[&format!("{VALIDATE}, targetPort: 1"), CONVERT], "sends port 443 to another targetPort"),
        (&[&rule("*", "pods")], "forbidden rule on API group \"*\""),
        (&[&rule("olm.operatorframework.io", "a")], "forbidden rule"),
        (&[&rule("admissionregistration.k8s.io", "MutatingWebhookConfigurations")], "forbidden rule"),
        (&[&CONVERT.replace("dbs.", "others.")], "which the bundle does not own"),
        (&[CONVERT, &second], "which another webhook converts too"),
        (&["type: Other"], "spec.webhookdefinitions[0].type: unknown variant"),
    ] {
        assert_faults(Sample::new().webhooks(definitions), &[words]);
    }
    let converting = Sample::new().webhooks(&[CONVERT]);
    assert_faults(converting.clone().modes(&["OwnNamespace"]), &["enable the AllNamespaces install mode"]);
    let preserving = DEFINITION.replace("spec: {", "spec: {preserveUnknownFields: true, ");
    assert_faults(converting.file("manifests/crd.yaml", &preserving), &["has spec.preserveUnknownFields"]);
}

#[test]
fn a_value_of_any_shape_anywhere_gives_faults_or_distinct_objects() {
    fn pointers(value: &Value, at: &str) -> Vec<String> {
        let children: Vec<_> = match value {
            Value::Object(fields) => fields.iter().map(|(key, field)| (key.clone(), field)).collect(),
            Value::Array(items) => items.iter().enumerate().map(|(index, item)| (index.to_string(), item)).collect(),
            _ => Vec::new(),
        };
        children
            .iter()
            .flat_map(|(key, child)| pointers(child, &format!("{at}/{key}")))
            .chain([at.to_owned()])
            .collect()
    }
    let pod = "{hostAliases: [{ip: a}, {ip: a}], volumes: [{name: a}], affinity: {a: b}, \
               containers: [{env: [{name: A}], ports: [{}, {name: a}], volumeMounts: [{name: a}]}]}";
    let base = Sample::new().with(POD, pod).webhooks(&[&format!("{VALIDATE}, rules: [{{apiGroups: [a]}}]"), CONVERT]);
    let service = yaml("{kind: Service, metadata: {name: db-service}, spec: {ports: [{port: 443}]}}");
    let whole = json!({"kind": "List", "items": [base.csv, yaml(DEFINITION), service]});
    let config =
        Config::parse(Some(&yaml("deploymentConfig: {env: [{name: A}], affinity: {podAffinity: {}}}"))).unwrap();
    let (places, shapes) = (pointers(&whole, ""), yaml("[null, 0, -1.5, é, '', true, [], [[]], [1], {}, {a: null}]"));
    let (mut random, mut rendered) = (fastrand::Rng::with_seed(3), 0);
    for _ in 0..1500 {
        let mut damaged = whole.clone();
        for _ in 0..2 {
            if let Some(part) = damaged.pointer_mut(random.choice(&places).unwrap()) {
                *part = random.choice(shapes.as_array().unwrap()).unwrap().clone();
            }
        }
        let sample = base.clone().file("manifests/crd.yaml", "").file("manifests/csv.json", &damaged.to_string());
        if let Ok(Rendering { objects, .. }) = sample.parse().and_then(|bundle| bundle.render("ops", "", &config)) {
            assert_eq!(objects.iter().map(ObjectKey::of).collect::<BTreeSet<_>>().len(), objects.len());
            rendered += 1;
        }
    }
    assert!((100..1400).contains(&rendered), "{rendered} rendered");
}
