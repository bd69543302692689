//! The objects that a sound bundle renders to.

use super::*;

fn manifest(text: &str) -> Value {
    let kind = yaml(text)["kind"].as_str().unwrap().to_owned();
    let rendering = Sample::new().file("manifests/x", text).render();
    rendering.all(&kind).into_iter().find(|object| object["metadata"]["name"] == "x").unwrap().clone()
}

#[test]
fn objects_come_in_the_order_of_their_phases() {
    let list = "kind: List\nitems: [{kind: ConfigMapList, items: [{metadata: {name: a}}]}, {kind: RoleList}]\n---\n\
                {kind: ServiceMonitor, metadata: {name: b}}";
    let rendering = Sample::new().webhooks(&[VALIDATE]).file("manifests/more", list).render();
    let mut kinds: Vec<_> = rendering.objects.iter().map(|object| object::text(object, "/kind")).collect();
    kinds.dedup();
    assert!(kinds.is_sorted_by_key(|kind| Phase::of(kind)));
    assert_eq!(
        kinds.join(" "),
        "CustomResourceDefinition ServiceAccount ClusterRole ClusterRoleBinding ConfigMap Service ServiceMonitor \
         Deployment ValidatingWebhookConfiguration"
    );
    assert_eq!(kinds.into_iter().filter(|kind| is_optional(kind)).collect::<Vec<_>>(), ["ServiceMonitor"]);
}

/// The hashes were computed outside this program, from the JSON that Go writes.
#[test]
fn roles_are_named_by_the_hash_of_their_entry() {
    for (entry, name) in [
        (
            "{rules: [{resourceNames: [<a&b>], resources: [], apiGroups: [null]}]}",
            "db.v1.0.0-default-10c9mhb7rpumr0gikpp8heq8ve32oqd1ywmljecxyz9h",
        ),
        ("{serviceAccountName: db}", "db.v1.0.0-db-69ea0wpp0rbh2d3lucyr4emm1483n775v0yg29p336m"),
        ("{serviceAccountName: db, rules: []}", "db.v1.0.0-db-wlcxc95mwvzn2f0sls3rg2vyt36dlx1c312bia3q6yk"),
    ] {
        let twice = format!("permissions: []\nclusterPermissions: [{entry}, {entry}]");
        assert_eq!(Sample::new().with(INSTALL, &twice).render().one("ClusterRoleBinding")["metadata"]["name"], name);
    }
}

#[test]
fn a_watched_namespace_gets_the_role_and_the_webhooks() {
    let rules = "rules: [{nonResourceURLs: [/metrics], verbs: [get]}, {apiGroups: [''], resources: [a], verbs: [get]}]";
    let sample = Sample::new().with("/spec/install/spec/permissions/0", rules).webhooks(&[VALIDATE]);
    let rendering = sample.render_with("watchNamespace: apps");
    assert_eq!(rendering.all("Role")[0]["metadata"]["namespace"], "apps");
    assert_eq!(rendering.all("Role")[0]["rules"], yaml("[{apiGroups: [''], resources: [a], verbs: [get]}]"));
    assert_eq!(rendering.all("RoleBinding")[0]["subjects"][0]["namespace"], "ops");
    assert!(rendering.all("ClusterRoleBinding").is_empty());
    let webhook = &rendering.one("ValidatingWebhookConfiguration")["webhooks"][0];
    assert_eq!(webhook["namespaceSelector"]["matchExpressions"][0]["values"], json!(["apps"]));
}

#[test]
fn each_owned_api_gets_roles_for_its_users() {
    let rendering = Sample::new().with(INSTALL, "permissions: []").render();
    let summary = |role: &&Value| {
        let label = role["metadata"]["labels"].as_object().unwrap().keys().next().unwrap();
        let rule = &role["rules"][0];
        format!(
            "{} {} {} {}",
            role["metadata"]["name"],
            label.rsplit('-').next().unwrap(),
            rule["resources"],
            rule["verbs"]
        )
    };
    assert_eq!(
        rendering.all("ClusterRole").iter().map(summary).map(|line| line.replace('"', "")).collect::<Vec<_>>(),
        [
            "dbs.example.com-v1-admin admin [dbs] [*]",
            "dbs.example.com-v1-crdview view [customresourcedefinitions] [get]",
            "dbs.example.com-v1-edit edit [dbs] [create,update,patch,delete]",
            "dbs.example.com-v1-view view [dbs] [get,list,watch]",
        ]
    );
}

#[test]
fn manifests_lose_what_would_fight_the_cluster() {
    let rbac = "apiVersion: rbac.authorization.k8s.io/v1";
    for (given, expected) in [
        (
            "{kind: ConfigMap, data: {a: 1, b: null, c: '{{ .Values }}'}, status: {}, metadata: {name: x, namespace: other, \
              uid: u, resourceVersion: '1', ownerReferences: [{}], finalizers: [f], annotations: {a: true, ratline/x: y}, \
              labels: {olm.operatorframework.io/owner-name: other}}}",
            "{apiVersion: v1, kind: ConfigMap, data: {a: '1', b: '', c: '{{ .Values }}'}, \
              metadata: {name: x, namespace: ops, annotations: {a: 'true'}}}"
                .to_owned(),
        ),
        (
            "{kind: Secret, metadata: {name: x}, data: {a: YQ==, b: YQ==}, stringData: {b: b}}",
            "{apiVersion: v1, kind: Secret, metadata: {name: x, namespace: ops}, data: {a: YQ==, b: Yg==}}".to_owned(),
        ),
        (
            "{kind: ServiceAccount, metadata: {name: x}, imagePullSecrets: [], secrets: null}",
            "{apiVersion: v1, kind: ServiceAccount, metadata: {name: x, namespace: ops}}".to_owned(),
        ),
        (
            "{apiVersion: rbac.authorization.k8s.io/v1beta1, kind: ClusterRole, metadata: {name: x, namespace: other}, \
              aggregationRule: {clusterRoleSelectors: [{}]}, rules: [{verbs: [get]}]}",
            format!(
                "{{{rbac}, kind: ClusterRole, metadata: {{name: x}}, aggregationRule: {{clusterRoleSelectors: [{{}}]}}}}"
            ),
        ),
        (
            "{kind: ClusterRoleBinding, metadata: {name: x}, subjects: [{kind: ServiceAccount, namespace: m}, {kind: ServiceAccount}]}",
            format!(
                "{{{rbac}, kind: ClusterRoleBinding, metadata: {{name: x}}, \
                  subjects: [{{kind: ServiceAccount, namespace: m}}, {{kind: ServiceAccount, namespace: ops}}]}}"
            ),
        ),
        (
            "{apiVersion: policy/v1beta1, kind: PodDisruptionBudget, metadata: {name: x}, spec: {selector: {}}}",
            "{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: x, namespace: ops}, spec: {}}"
                .to_owned(),
        ),
        (
            "{apiVersion: console.openshift.io/v1alpha1, kind: ConsolePlugin, metadata: {name: x}, spec: {a: [], b: null}}",
            "{apiVersion: console.openshift.io/v1alpha1, kind: ConsolePlugin, metadata: {name: x}, spec: {a: []}}"
                .to_owned(),
        ),
    ] {
        assert_eq!(manifest(given), yaml(&expected));
    }
}

#[test]
fn a_schema_is_never_touched() {
    let versions = "[{name: v1, schema: {default: {a: null, b: [], labels: {c: 1}}, enum: [null]}}]";
    let crd =
        manifest(&format!("{{kind: CustomResourceDefinition, metadata: {{name: x}}, spec: {{versions: {versions}}}}}"));
    assert_eq!(crd["spec"]["versions"], yaml(versions));
}

#[test]
fn repeated_keys_in_a_pod_keep_their_meaning() {
    let container = "containers:
      - env: [{name: A, value: '1'}, {name: B, value: b}, {name: C, value: c}, {name: A, value: '2'}, {name: B, value: $(C)}]
        ports: [{containerPort: 1}, {containerPort: 1, protocol: TCP, name: a}, {containerPort: 1, protocol: UDP}]
        args: [null]
        envFrom: []\nhostAliases: [{ip: a, hostnames: [b]}, {ip: a, hostnames: [c]}]";
    let expected = "containers:
      - env: [{name: A, value: '2'}, {name: C, value: c}, {name: B, value: $(C)}]
        ports: [{containerPort: 1, name: a}, {containerPort: 1, protocol: UDP}]
        args: ['']\nhostAliases: [{ip: a, hostnames: [b, c]}]";
    assert_eq!(*Sample::new().with(POD, container).render().pod(), yaml(expected));
}

#[test]
fn pods_inherit_annotations_and_properties() {
    let sample = Sample::new()
        .with("/metadata/annotations", r#"{c: false, olm.properties: '[{"type": "a", "value": 1}]'}"#)
        .file("metadata/properties.yaml", "properties: [{type: b, value: <2}]");
    let rendering = sample.render_with("deploymentConfig: {annotations: {a: user, d: user}}");
    assert_eq!(
        rendering.one("Deployment")["spec"]["template"]["metadata"]["annotations"],
        json!({
            "a": "csv", "b": "pod", "c": "false", "d": "user", "olm.operatorNamespace": "ops", "olm.targetNamespaces": "",
            "olm.properties": r#"[{"type":"a","value":1},{"type":"b","value":"\u003c2"}]"#,
        })
    );
}

#[test]
fn a_webhook_gets_a_service_a_port_and_a_certificate() {
    let pod = "
        volumes: [{name: old}, {name: data}]
        initContainers: [{volumeMounts: [{name: old, mountPath: /certs}]}]
        containers: [{volumeMounts: [{name: old, mountPath: /tmp/k8s-webhook-server/serving-certs}]}]";
    let rendering = Sample::new().with(POD, pod).webhooks(&[VALIDATE, CONVERT]).render();
    let [service, secret, deployment] = ["db-service", "db-service-cert", "db"].map(String::from);
    assert_eq!(rendering.webhook_services, [WebhookService { service, secret, deployment }]);
    assert_eq!(
        rendering.one("Service")["spec"],
        yaml("{ports: [{name: '443', port: 443, targetPort: 443}], selector: {app: db}}")
    );
    assert_eq!(
        rendering.one("CustomResourceDefinition")["spec"]["conversion"]["webhook"]["clientConfig"],
        yaml("service: {name: db-service, namespace: ops, path: /, port: 443}")
    );
    let names =
        |list: &str| object::items(rendering.pod(), list).iter().map(|it| it["name"].clone()).collect::<Value>();
    assert_eq!(names("/volumes"), json!(["data", "webhook-cert", "apiservice-cert"]));
    assert_eq!(names("/containers/0/volumeMounts"), json!(["webhook-cert", "apiservice-cert"]));
    assert_eq!(names("/initContainers/0/volumeMounts"), json!(["webhook-cert"]));
    assert_eq!(rendering.pod()["volumes"][2]["secret"]["items"][1], yaml("{key: tls.key, path: apiserver.key}"));
}

#[test]
fn a_service_name_always_fits_a_label() {
    assert_eq!(names::join(&"a".repeat(56), "service").len(), 64);
    assert_eq!(names::service(&"a.".repeat(28)), "a-".repeat(28) + "service");
}

#[test]
fn a_manifest_and_a_generated_object_of_one_name_become_one() {
    let manifests = "
{kind: ServiceAccount, metadata: {name: db}, automountServiceAccountToken: false}
---
{kind: Secret, metadata: {name: db-service-cert}}
---
{kind: Service, metadata: {name: db-service}, spec: {ports: [{port: 80}, {name: https, port: 443, targetPort: 1}]}}";
    let webhook = format!("{VALIDATE}, targetPort: 9443");
    let rendering = Sample::new().file("manifests/more", manifests).webhooks(&[&webhook]).render();
    assert_eq!(rendering.one("ServiceAccount")["automountServiceAccountToken"], false);
    assert!(rendering.all("Secret").is_empty());
    let ports = yaml("[{name: '80', port: 80}, {name: https, port: 443, targetPort: 9443}]");
    assert_eq!(rendering.one("Service")["spec"], json!({"ports": ports, "selector": {"app": "db"}}));
}

#[test]
fn examples_and_the_default_account_are_left_out_by_name() {
    let sample = Sample::new()
        .file("manifests/role-crd", &DEFINITION.replace("dbs", "roles").replace("Db", "Role"))
        .file("manifests/example", "{apiVersion: example.com/v1, kind: Role, metadata: {name: admin}}")
        .file("manifests/sa", "{kind: ServiceAccount, metadata: {name: default}}");
    assert_eq!(
        sample.clone().parse().unwrap().left_out(),
        [
            "manifests/example: Role admin is an example of the operator's own example.com/v1",
            "manifests/sa: ServiceAccount default belongs to the namespace",
        ]
    );
    let rendering = sample.render();
    assert_eq!((rendering.all("Role").len(), rendering.all("ServiceAccount").len()), (0, 1));
}

#[test]
fn only_the_fields_that_the_server_names_are_dropped() {
    let mut object = yaml("{a: {b.c: {d: 1, e: 2}, b: {c: {}}}, list: [{name: 'x]', f: 1}, {f: 2, g: 3}]}");
    let before = object.clone();
    for other in
        ["forbidden", "(x; v1, Kind=A): .a: expected string", "(x; v1, Kind=A): .z: field not declared in schema"]
    {
        assert_eq!((drop_undeclared(&mut object, other), &object), (vec![], &before));
    }
    let one =
        "cannot apply A x: failed to create typed patch object (x; v1, Kind=A): .a.b.c.d: field not declared in schema";
    assert_eq!(drop_undeclared(&mut object, one), [".a.b.c.d"]);
    let many = "(x; v1, Kind=A): errors:\n  .list[name=\"x]\"].f: field not declared in schema\n  .a.b: field not declared in schema";
    assert_eq!(drop_undeclared(&mut object, many).len(), 2);
    assert_eq!(object, yaml("{a: {b.c: {e: 2}}, list: [{name: 'x]'}, {g: 3}]}"));
}
