//! Installing what catalogs really hold: other install modes, untidy and large bundles, requirements and bad input.

use std::collections::BTreeSet;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::rig::{Bundle, Extension, NAMESPACE, Scene, text, until};

pub fn inline(config: Value) -> Value {
    json!({"config": {"configType": "Inline", "inline": config}})
}

fn template(scene: &Scene) -> Value {
    scene.deployment().unwrap()["spec"]["template"].take()
}

/// The sample operator with rights in the namespaces that it watches.
fn scoped(bundle: Bundle, modes: &[&str]) -> Bundle {
    bundle.install_modes(modes).edit_csv(|csv| {
        let install = &mut csv["spec"]["install"]["spec"];
        install["permissions"] = install["clusterPermissions"].take();
    })
}

/// Where the operator's rights are bound; "" is the whole cluster.
fn bound_in(extension: &Extension) -> Vec<String> {
    let bindings = ["ClusterRoleBinding", "RoleBinding"].into_iter().flat_map(|kind| extension.owned(kind));
    bindings.map(|binding| text(&binding["metadata"]["namespace"])).collect()
}

/// A CRD that accepts anything.
fn open_crd(group: &str, kind: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    })
}

#[test]
fn a_change_of_config_needs_no_registry_and_prunes_what_it_no_longer_needs() {
    let scene = Scene::shared();
    let apps = scene.named("apps");
    scene.create_namespace(&apps);
    scene.publish([scoped(scene.bundle("1.0.0"), &["AllNamespaces", "OwnNamespace", "SingleNamespace"])]);
    let extension = scene.install_at("1.0.0");
    assert_eq!(bound_in(&extension), [""]);
    scene.registry_down();

    for watch in [&apps, &scene.name, ""] {
        extension.edit(inline(json!({"watchNamespace": watch})));
        extension.reaches("1.0.0");
        let places = if watch == apps { vec![&scene.name, watch] } else { vec![watch] };
        assert_eq!(
            bound_in(&extension).into_iter().collect::<BTreeSet<_>>(),
            places.iter().map(ToString::to_string).collect()
        );
        assert_eq!(extension.owned("Role").len(), if watch.is_empty() { 0 } else { places.len() });
        assert_eq!(template(&scene)["metadata"]["annotations"]["olm.targetNamespaces"], watch);
        assert_eq!(text(&extension.status()["install"]["watchNamespace"]), watch);
    }

    let env = json!([{"name": "LOG", "value": "debug"}]);
    extension.edit(inline(json!({"deploymentConfig": {"env": env, "nodeSelector": {"disk": "ssd"}}})));
    extension.reaches("1.0.0");
    assert_eq!(template(&scene)["spec"]["containers"][0]["env"], env);
    extension.edit(inline(json!({"deploymentConfig": {"env": null}})));
    extension.reaches("1.0.0");
    let pod = &template(&scene)["spec"];
    assert_eq!((pod["containers"][0].get("env"), &pod["nodeSelector"]), (None, &json!({"disk": "ssd"})));

    let before = scene.deployment().unwrap()["spec"].take();
    extension.edit(inline(json!({"deploymentConfig": {"replicas": 3}})));
    assert!(extension.shows("Progressing", "False/InvalidConfiguration").contains("unknown field \"replicas\""));
    assert_eq!(scene.deployment().unwrap()["spec"], before);
}

#[test]
fn an_operator_keeps_its_own_namespace_until_told_otherwise() {
    let scene = Scene::shared();
    scene.publish([
        scoped(scene.bundle("1.0.0"), &["OwnNamespace"]),
        scoped(scene.bundle("1.1.0"), &["OwnNamespace", "AllNamespaces"]).replaces("1.0.0"),
        scoped(scene.bundle("1.2.0"), &["AllNamespaces"]).replaces("1.1.0"),
    ]);
    let extension = scene.install_at("1.0.0");
    extension.pin("1.2.0");
    extension.says("Progressing", "spec.config.inline.watchNamespace must be \"\"");
    assert_eq!((extension.installed().unwrap().as_str(), bound_in(&extension)), ("1.1.0", vec![scene.name.clone()]));

    extension.edit(inline(json!({"watchNamespace": ""})));
    extension.reaches("1.2.0");
    assert_eq!(bound_in(&extension), [""]);
}

#[test]
fn a_bad_bundle_lists_its_faults_and_nothing_is_written() {
    let scene = Scene::shared();
    let bad = scene
        .bundle("1.0.0")
        .config_map("twice")
        .file("manifests/again.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: twice}}")
        .file("manifests/broken.yaml", "a: 1\n b: 2")
        .file("manifests/job.yaml", "{apiVersion: batch/v1, kind: Job, metadata: {name: once}}")
        .edit_crd(|crd| crd["apiVersion"] = "apiextensions.k8s.io/v1beta1".into())
        .edit_csv(|csv| csv["spec"]["apiservicedefinitions"] = json!({"owned": [{"group": "a.io", "version": "v1"}]}));
    let cel = scene.bundle("1.2.0").property("olm.constraint", json!({"cel": {"rule": "true"}}));
    scene.publish([bad, scene.bundle("1.1.0").edit_csv(|csv| *csv = Value::Null), cel]);

    let extension = scene.install(json!({"source": {"catalog": {"version": "1.0.0"}}}));
    let message = extension.says("Progressing", "unsupported bundle").message;
    for words in
        ["again.yaml", "broken.yaml: line 2", "job.yaml", "crd.json: ", "v1beta1", "csv.json: owned APIService"]
    {
        assert!(message.contains(words), "{words} is not in: {message}");
    }
    for (version, words) in [("1.1.0", "no ClusterServiceVersion"), ("1.2.0", "cel constraint")] {
        extension.pin(version);
        extension.says("Progressing", words);
    }
    let bookkeeping = ["clusterextensions", "clustercatalogs", "events"];
    let mut writes = scene.writes();
    writes.retain(|write| !bookkeeping.contains(&write.resource.as_str()));
    assert_eq!(writes, []);
}

#[test]
fn an_untidy_bundle_installs_and_then_rests() {
    let scene = Scene::shared();
    let manifests = format!(
        "\u{feff}kind: List\r\nitems:\r\n\
         - {{kind: Secret, metadata: {{name: s, uid: '1', resourceVersion: '1'}}, stringData: {{a: b}}}}\r\n\
         - {{kind: ServiceAccount, metadata: {{name: {0}, namespace: other}}, imagePullSecrets: [], secrets: null}}\r\n\
         - {{kind: ConfigMap, metadata: {{name: c, annotations: {{a: true}}}}, data: {{a: '{{{{ .x }}}}'}}, typo: 1}}\r\n\
         - apiVersion: rbac.authorization.k8s.io/v1beta1\r\n  kind: ClusterRole\r\n  metadata: {{name: {0}-all}}\r\n  \
           rules: []\r\n  aggregationRule: {{clusterRoleSelectors: [{{matchLabels: {{{1}: 'true'}}}}]}}\r\n",
        scene.name, "rbac.authorization.k8s.io/aggregate-to-view",
    );
    let bundle = scene
        .bundle("1.0.0")
        .file("manifests/all", manifests)
        .spec_schema(json!({"a.b": {"type": "string", "descripton": "misspelled"}}))
        .edit_deployment(|spec| {
            let container = &mut spec["template"]["spec"]["containers"][0];
            container["env"] = json!([{"name": "A", "value": "1"}, {"name": "A", "value": "2"}]);
            container["ports"] = json!([{"containerPort": 80}, {"containerPort": 80, "protocol": "TCP"}]);
            container["nodeSelector"] = json!({"misplaced": "true"});
            container["ImagePullPolicy"] = "Always".into();
        });
    scene.publish([bundle]);
    scene.install_at("1.0.0");

    assert_eq!(template(&scene)["spec"]["containers"][0]["env"], json!([{"name": "A", "value": "2"}]));
    assert_eq!(scene.object("ConfigMap", &scene.within("c"))["data"]["a"], "{{ .x }}");
    let grants_widgets =
        |role: &str| scene.object("ClusterRole", role)["rules"].to_string().contains(&scene.crd_name());
    until("the roles to be aggregated", || grants_widgets("view") && grants_widgets(&scene.named("all")));
    scene.rests(3);
}

#[test]
fn an_optional_kind_is_skipped_by_name_and_applied_once_it_is_served() {
    let scene = Scene::shared();
    // No other test of the shared cluster may define this kind.
    let monitor = json!({"apiVersion": "monitoring.coreos.com/v1", "kind": "PodMonitor", "metadata": {"name": "pods"}});
    scene.publish([scene.bundle("1.0.0").manifest(monitor)]);
    let extension = scene.install_at("1.0.0");
    let names_it = || extension.status().to_string().contains("PodMonitor");
    assert!(names_it(), "{}", extension.status());

    scene.define(&open_crd("monitoring.coreos.com", "PodMonitor"));
    scene.object("monitoring.coreos.com/v1/PodMonitor", &scene.within("pods"));
    until("the status to drop it", || !names_it());
    extension.uninstall();
    assert!(!scene.exists("monitoring.coreos.com/v1/PodMonitor", &scene.within("pods")));
}

#[test]
fn an_extension_waits_for_cert_managers_api_and_names_a_provider() {
    let scene = Scene::shared();
    // No other test of the shared cluster may define this kind.
    let api = json!({"group": "cert-manager.io", "version": "v1", "kind": "CertificateRequest"});
    let provider = Bundle::sample(&scene.named("cert-manager"), "1.0.0").property("olm.gvk", api.clone());
    scene.publish([scene.bundle("1.0.0").property("olm.gvk.required", api), provider]);
    let extension = scene.install(json!({}));
    let message = extension.says("Progressing", "cert-manager.io/v1 CertificateRequest").message;
    assert!(message.contains(&scene.named("cert-manager")), "{message}");
    assert_eq!((scene.deployment(), extension.record()), (None, None));

    scene.define(&open_crd("cert-manager.io", "CertificateRequest"));
    extension.reaches("1.0.0");
}

#[test]
fn a_required_package_is_met_by_another_extension_in_range() {
    let scene = Scene::shared();
    let base = scene.named("base");
    let needs =
        json!({"dependencies": [{"type": "olm.package", "value": {"packageName": base, "version": ">=2.0.0"}}]});
    scene.publish([
        scene.bundle("1.0.0").file("metadata/dependencies.yaml", needs.to_string()),
        scene.bundle("1.1.0").replaces("1.0.0").edit_csv(|csv| csv["spec"]["minKubeVersion"] = "9.0.0".into()),
        Bundle::sample(&base, "1.0.0"),
        Bundle::sample(&base, "2.0.0").replaces("1.0.0"),
    ]);
    let pinned = json!({"source": {"catalog": {"version": "1.0.0"}}});
    let other = scene.install_as(&base, &base, pinned.clone());
    other.reaches("1.0.0");
    let extension = scene.install(pinned);
    extension.says("Progressing", &format!("package {base} >=2.0.0"));

    other.pin("2.0.0");
    extension.reaches("1.0.0");
    extension.pin("1.1.0");
    extension.says("Progressing", "Kubernetes 9.0.0 or later");
    assert_eq!(scene.deployed().unwrap(), "1.0.0");
}

#[test]
fn four_incompressible_crds_install_upgrade_survive_a_restart_and_uninstall() {
    const DESCRIPTION: &str = "/spec/versions/0/schema/openAPIV3Schema/description";
    let scene = Scene::private();
    let mut random = fastrand::Rng::with_seed(7);
    let [old, new] = [(); 2].map(|()| {
        ["A", "B", "C", "D"].map(|kind| {
            let (mut crd, mut noise) = (open_crd("large.example.com", kind), vec![0; 700 * 1024 * 3 / 4]);
            random.fill(&mut noise);
            crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["description"] = STANDARD.encode(noise).into();
            crd
        })
    });
    let with = |bundle: Bundle, crds: &[Value]| crds.iter().cloned().fold(bundle, Bundle::manifest);
    let is_live = |crd: &Value| {
        let live = scene.get("CustomResourceDefinition", &text(&crd["metadata"]["name"]));
        live.is_some_and(|live| live.pointer(DESCRIPTION) == crd.pointer(DESCRIPTION))
    };
    let stored = || scene.list("Secret", NAMESPACE, "");
    scene.publish([with(scene.bundle("1.0.0"), &old), with(scene.bundle("1.1.0").replaces("1.0.0"), &new)]);

    let extension = scene.install_at("1.0.0");
    let secrets = stored().len();
    assert!(old.iter().all(is_live) && secrets > 3, "{secrets} Secrets");
    extension.pin("1.1.0");
    extension.reaches("1.1.0");
    assert!(new.iter().all(is_live));
    until("the old bundle's Secrets to go", || stored().len() == secrets);

    scene.controller().kill();
    scene.registry_down();
    let lost = text(&new[3]["metadata"]["name"]);
    scene.delete("CustomResourceDefinition", &lost);
    scene.gone("CustomResourceDefinition", &lost);
    scene.controller().restart();
    until("the CRD to return from the stored bundle", || is_live(&new[3]));

    extension.uninstall();
    until("the CRDs to go", || extension.owned("CustomResourceDefinition").is_empty());
    assert_eq!(stored().len(), 0);
}
