//! What an operator needs in order to run: its rights, its watched namespaces, and webhooks that let it start.

use super::*;

const EVERY_MODE: [&str; 4] = ["AllNamespaces", "OwnNamespace", "SingleNamespace", "MultiNamespace"];

fn namespaces(rendering: &Rendering, kind: &str) -> Vec<String> {
    rendering.all(kind).iter().map(|it| object::text(it, "/metadata/namespace").to_owned()).collect()
}

#[test]
fn permissions_hold_at_home_and_in_each_watched_namespace() {
    for (config, scope, places) in [
        ("watchNamespace: ops", "ops", &["ops"][..]),
        ("watchNamespace: a", "a", &["a", "ops"]),
        ("watchNamespaces: [a]", "a", &["a", "ops"]),
        ("watchNamespaces: [b, a, b]", "a,b", &["a", "b", "ops"]),
        ("watchNamespaces: [ops, a]", "a,ops", &["a", "ops"]),
    ] {
        let rendering = Sample::new().modes(&EVERY_MODE).webhooks(&[VALIDATE]).render_with(config);
        assert_eq!([namespaces(&rendering, "Role"), namespaces(&rendering, "RoleBinding")], [places, places]);
        assert!(rendering.all("ClusterRoleBinding").is_empty());
        let annotations = &rendering.one("Deployment")["spec"]["template"]["metadata"]["annotations"];
        assert_eq!(annotations["olm.targetNamespaces"], scope);
        let selector = &rendering.one("ValidatingWebhookConfiguration")["webhooks"][0]["namespaceSelector"];
        assert_eq!(selector["matchExpressions"][0]["values"], json!(Vec::from_iter(scope.split(','))));
    }
}

#[test]
fn several_namespaces_are_refused_with_the_cause() {
    let too_many = json!({"watchNamespaces": Vec::from_iter((0..201).map(|n| format!("n{n}")))}).to_string();
    for (modes, config, words) in [
        (&EVERY_MODE[..], "watchNamespaces: []", "must be a list of 1 to 200 namespaces"),
        (&EVERY_MODE, &too_many, "must be a list of 1 to 200 namespaces"),
        (&EVERY_MODE, "watchNamespaces: [a, '']", "\"\" is not the name of a namespace"),
        (&EVERY_MODE, "watchNamespaces: ['a,b']", "\"a,b\" is not the name of a namespace"),
        (&EVERY_MODE, "{watchNamespace: '', watchNamespaces: [a]}", "keep one"),
        (&EVERY_MODE[..3], "watchNamespaces: [a, b]", "does not support the MultiNamespace install mode"),
        (&EVERY_MODE[2..], "watchNamespaces: [a, ops]", "does not support the OwnNamespace install mode"),
        (&EVERY_MODE[3..], "{}", "set spec.config.inline.watchNamespaces"),
    ] {
        let bundle = Sample::new().modes(modes).parse().unwrap();
        let scope = Config::parse(Some(&yaml(config))).and_then(|config| bundle.watch_scope(&config, "ops", None));
        let message = scope.unwrap_err().to_string();
        assert!(message.contains(words), "{config}: {message}");
    }
}

#[test]
fn the_bundles_own_accounts_are_bound_at_home_and_outsiders_are_named() {
    let manifests = "
{kind: ServiceAccount, metadata: {name: helper}}
---
kind: RoleBinding
metadata: {name: x}
roleRef: {kind: Role, name: r}
subjects:
- {kind: ServiceAccount, name: db, namespace: db-system}
- {kind: ServiceAccount, name: helper, namespace: db-system}
- {kind: User, name: 'system:serviceaccount:db-system:db'}
- {kind: ServiceAccount, name: default, namespace: db-system}
- {kind: Group, name: 'system:serviceaccounts:monitoring'}
- {kind: User, name: db}";
    let rendering = Sample::new().file("manifests/more", manifests).render();
    let subjects = object::items(rendering.one("RoleBinding"), "/subjects");
    assert_eq!([&subjects[0]["namespace"], &subjects[1]["namespace"]], ["ops", "ops"]);
    assert_eq!([&subjects[2]["name"], &subjects[5]["name"]], ["system:serviceaccount:ops:db", "db"]);
    assert_eq!(
        Vec::from_iter(outside_grants(&rendering.objects, "ops").iter().map(ToString::to_string)),
        [
            "RoleBinding ops/x grants Role r to ServiceAccount default in namespace db-system",
            "RoleBinding ops/x grants Role r to Group system:serviceaccounts:monitoring",
            "RoleBinding ops/x grants Role r to User db",
        ]
    );
}

#[test]
fn only_a_webhook_on_other_kinds_has_exemptions() {
    let installer = Installer { users: vec!["ratline".to_owned()], namespace: "ratline-system".to_owned() };
    for (groups, expected) in [
        ("[example.com]", &[][..]),
        ("[example.com, batch]", &["ratline/not-the-installer"]),
        ("['']", &["ratline/not-its-own-server", "ratline/not-the-installer", "ratline/not-ratline"]),
    ] {
        let webhook = format!("{VALIDATE}, failurePolicy: Fail, rules: [{{apiGroups: {groups}, resources: ['*']}}]");
        let mut rendering = Sample::new().webhooks(&[&webhook]).render();
        exempt_installer(&mut rendering, &installer);
        let webhook = &rendering.one("ValidatingWebhookConfiguration")["webhooks"][0];
        let names = object::items(webhook, "/matchConditions").iter().map(|it| object::text(it, "/name"));
        assert_eq!((Vec::from_iter(names), &webhook["failurePolicy"]), (expected.to_vec(), &json!("Fail")));
    }
}

#[test]
fn no_patch_takes_a_webhooks_exemption_away() {
    for (groups, patch) in [
        ("['']", "{op: add, path: /webhooks/0/matchConditions, value: [{name: mine, expression: 'true'}]}"),
        ("[example.com]", "{op: add, path: /webhooks/0/rules/-, value: {apiGroups: [''], resources: [pods]}}"),
    ] {
        let webhook = format!("{VALIDATE}, failurePolicy: Fail, rules: [{{apiGroups: {groups}, resources: ['*']}}]");
        let config =
            json!({"patches": [{"target": {"kind": "ValidatingWebhookConfiguration"}, "patch": format!("[{patch}]")}]});
        let rendering = Sample::new().webhooks(&[&webhook]).render_with(&config.to_string());
        let conditions = object::items(rendering.one("ValidatingWebhookConfiguration"), "/webhooks/0/matchConditions");
        assert_eq!(conditions.iter().filter(|it| it["name"] == "ratline/not-its-own-server").count(), 1, "{patch}");
    }
}

#[test]
fn conversion_through_the_bundles_own_service_goes_to_the_install_namespace() {
    let namespace_for = |service: &str| {
        let config = format!("{{service: {{namespace: publisher, name: {service}}}}}");
        let spec = format!("spec: {{conversion: {{strategy: Webhook, webhook: {{clientConfig: {config}}}}}, ");
        let sample = Sample::new().file("manifests/crd.yaml", &DEFINITION.replace("spec: {", &spec));
        let rendering =
            sample.file("manifests/service.yaml", "{apiVersion: v1, kind: Service, metadata: {name: own}}").render();
        rendering.one("CustomResourceDefinition")["spec"]["conversion"]["webhook"]["clientConfig"]["service"]["namespace"].clone()
    };
    assert_eq!(["own", "other"].map(namespace_for), ["ops", "publisher"]);
}

#[test]
fn a_replaced_certificate_volume_keeps_its_ca() {
    let pod = "
        volumes: [{name: cert, secret: {secretName: from-cert-manager}}]
        containers: [{volumeMounts: [{name: cert, mountPath: /tmp/k8s-webhook-server/serving-certs}]}]";
    let rendering = Sample::new().with(POD, pod).webhooks(&[VALIDATE]).render();
    assert_eq!(rendering.pod()["volumes"][0]["secret"]["items"][2], yaml("{key: ca.crt, path: ca.crt}"));
}

#[test]
fn a_crd_that_ratline_converts_asks_nobody_else_for_a_ca() {
    let annotated = "metadata: {annotations: {cert-manager.io/inject-ca-from: db-system/cert, a: b}, ";
    let sample = Sample::new().file("manifests/crd.yaml", &DEFINITION.replace("metadata: {", annotated));
    let annotations =
        |sample: Sample| sample.render().one("CustomResourceDefinition")["metadata"]["annotations"].clone();
    assert_eq!(annotations(sample.clone().webhooks(&[CONVERT])), json!({"a": "b"}));
    assert_eq!(annotations(sample)["cert-manager.io/inject-ca-from"], "db-system/cert");
}

#[test]
fn an_operator_condition_comes_with_a_right_and_a_variable() {
    let sample = Sample::new().with(POD, "serviceAccountName: db");
    assert_eq!(sample.clone().render_with("operatorCondition: false"), sample.clone().render());
    let rendering = sample.render_with("operatorCondition: true");
    assert_eq!(rendering.one("OperatorCondition")["metadata"], yaml("{name: db.v1.0.0, namespace: ops}"));
    assert_eq!(rendering.one("Role")["rules"][0]["resourceNames"], json!(["db.v1.0.0"]));
    assert_eq!(rendering.one("RoleBinding")["subjects"], yaml("[{kind: ServiceAccount, name: db, namespace: ops}]"));
    assert_eq!(rendering.pod()["containers"][0]["env"], yaml("[{name: OPERATOR_CONDITION_NAME, value: db.v1.0.0}]"));
    assert!(Config::parse(Some(&yaml("operatorCondition: 'true'"))).is_err());
}
