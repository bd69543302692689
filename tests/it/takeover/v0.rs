use std::sync::{Arc, Mutex};

use super::*;
use crate::rig::{Extension, Watch, merge, output};

const CSV: &str = "operators.coreos.com/v1alpha1/ClusterServiceVersion";
const SUBSCRIPTION: &str = "operators.coreos.com/v1alpha1/Subscription";

/// A Subscription's install as OLM v0 lays it out, and what OLM v0 does when its CSV is deleted.
struct Olm {
    /// Those that have the same names under ratline.
    kept: Vec<Value>,
    replaced: Vec<Value>,
    /// What the deletion of the CSV made OLM destroy.
    damage: Arc<Mutex<Vec<String>>>,
    _watch: Watch,
}

fn subscribe(scene: &Scene, bundle: &Bundle, watch: &str, config: Value) -> Olm {
    let (name, v0) = (&scene.name, "operators.coreos.com/v1alpha1");
    for kind in ["Subscription", "ClusterServiceVersion", "InstallPlan"] {
        scene.define_kind(v0, kind, "Namespaced");
    }
    scene.define_kind("operators.coreos.com/v1", "OperatorGroup", "Namespaced");
    scene.define_kind("operators.coreos.com/v2", "OperatorCondition", "Namespaced");
    let create = |api_version: &str, kind: &str, name: &str, mut rest: Value| {
        merge(
            &mut rest,
            json!({"apiVersion": api_version, "kind": kind, "metadata": {"namespace": scene.name, "name": name}}),
        );
        write(scene, "catalog", &rest)
    };
    let targets: Vec<&str> = watch.split(',').filter(|watch| !watch.is_empty()).collect();
    create("operators.coreos.com/v1", "OperatorGroup", name, json!({"spec": {"targetNamespaces": targets}}));
    let spec = json!({"name": bundle.package, "channel": "stable", "source": name, "installPlanApproval": "Manual", "config": config});
    create(
        v0,
        "Subscription",
        name,
        json!({"spec": spec, "status": {"installedCSV": bundle.name, "currentCSV": bundle.name}}),
    );
    let lookup =
        json!({"identifier": bundle.name, "path": format!("{}/{}", scene.image_prefix(), bundle.image_name())});
    create(v0, "InstallPlan", "install-1", json!({"status": {"bundleLookups": [lookup]}}));
    let metadata =
        json!({"annotations": {"olm.targetNamespaces": watch}, "finalizers": ["operators.coreos.com/csv-cleanup"]});
    let spec = Bundle::csv_in(&bundle.files())["spec"].take();
    let csv = create(v0, "ClusterServiceVersion", &bundle.name, json!({"metadata": metadata, "spec": spec}));
    create(
        "operators.coreos.com/v2",
        "OperatorCondition",
        &bundle.name,
        json!({"metadata": {"ownerReferences": owned_by(&csv)}}),
    );

    let mut objects = render(scene, bundle, watch, Some(&json!({"deploymentConfig": config})));
    let mut data = foreign_certificate(scene);
    data["olmCAKey"] = data["ca.crt"].take();
    if objects.iter().any(|object| object["metadata"]["name"] == scene.named("service")) {
        let metadata = json!({"namespace": name, "name": scene.named("service-cert")});
        data.as_object_mut().unwrap().remove("ca.crt");
        objects.push(json!({"apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/tls", "metadata": metadata, "data": data}));
    }
    let (mut kept, mut replaced) = (Vec::new(), Vec::new());
    for mut object in objects {
        let key = ObjectKey::of(&object);
        let is_generated =
            key.name.starts_with(&format!("{}.v", bundle.package)) || key.kind.ends_with("WebhookConfiguration");
        merge(
            &mut object,
            json!({"metadata": {"labels": {"olm.managed": "true", format!("operators.coreos.com/{name}.{name}"): ""}}}),
        );
        if is_generated || key.kind == "Deployment" {
            let labels = json!({"olm.owner": bundle.name, "olm.owner.kind": "ClusterServiceVersion", "olm.owner.namespace": name});
            merge(&mut object, json!({"metadata": {"labels": labels}}));
        }
        if key.namespace == *name {
            object["metadata"]["ownerReferences"] = owned_by(&csv);
        }
        for at in ["/webhooks/0/clientConfig", "/spec/conversion/webhook/clientConfig"] {
            object.pointer_mut(at).into_iter().for_each(|client| client["caBundle"] = data["olmCAKey"].clone());
        }
        if is_generated {
            object["metadata"]["name"] = json!(format!("{}-x7k2p", key.name));
        }
        if is_generated { &mut replaced } else { &mut kept }.push(write(scene, "olm", &object));
    }

    let damage = Arc::new(Mutex::new(Vec::new()));
    let (cluster, found, labels) = (scene.cluster.clone(), damage.clone(), format!("olm.owner={}", bundle.name));
    let watch = scene.watch(CSV, name, "", move |change, csv| {
        let mut found = found.lock().unwrap();
        if csv["metadata"]["deletionTimestamp"].is_string() {
            let kinds = ["ClusterRole", "ClusterRoleBinding", "ValidatingWebhookConfiguration"];
            found.extend(
                kinds.iter().flat_map(|kind| cluster.list(kind, "", &labels)).map(|it| text(&it["metadata"]["name"])),
            );
        }
        if change == "DELETED" && csv["spec"]["webhookdefinitions"].to_string().contains("ConversionWebhook") {
            found.push("conversion".to_owned());
        }
    });
    Olm { kept, replaced, damage, _watch: watch }
}

impl Olm {
    #[track_caller]
    fn assert_gone(&self, scene: &Scene) {
        for kind in [CSV, SUBSCRIPTION, "operators.coreos.com/v2/OperatorCondition"] {
            assert_eq!(scene.list(kind, &scene.name, ""), Vec::<Value>::new());
        }
        assert_adopted(scene, &self.kept);
        assert!(!self.replaced.is_empty() && self.replaced.iter().all(|object| live(scene, object).is_none()));
        assert_eq!(*self.damage.lock().unwrap(), Vec::<String>::new());
    }
}

fn adopt(scene: &Scene, flags: &[&str]) -> std::process::Command {
    let mut command = scene.ratline();
    command.args(["adopt", &scene.within(&scene.name)]).args(flags);
    command
}

#[test]
fn a_subscription_is_handed_over_with_its_settings_and_then_upgrades() {
    let scene = Scene::shared();
    let modes = ["AllNamespaces", "OwnNamespace"];
    let old = with_legacy(scene.bundle("1.0.0")).install_modes(&modes);
    scene.publish(vec![
        old.clone(),
        scene.bundle("1.1.0").replaces("1.0.0").config_map("settings").install_modes(&modes),
    ]);
    let config = json!({"env": [{"name": "LOG", "value": "debug"}]});
    let olm = subscribe(&scene, &old, &scene.name, config.clone());
    let widget = scene.widget("v1", "data", json!({"size": 1}));
    let extension = Extension::follow(&scene.cluster, &scene.name);

    let plan = output(&mut adopt(&scene, &[]));
    assert!(
        plan.contains("approvedVersion")
            && plan.contains(&format!("delete  Subscription {}", scene.within(&scene.name))),
        "{plan}"
    );
    assert!(!scene.exists("ClusterExtension", &scene.name));

    output(&mut adopt(&scene, &["--yes"]));
    extension.reaches("1.0.0");
    olm.assert_gone(&scene);
    let spec = extension.object()["spec"].take();
    assert_eq!(spec["config"]["inline"], json!({"watchNamespace": scene.name, "deploymentConfig": config}));
    assert_eq!(
        (&spec["source"]["catalog"]["channels"], &spec["upgrade"]["approval"]),
        (&json!(["stable"]), &json!("Manual"))
    );
    assert!(output(&mut adopt(&scene, &["--yes"])).starts_with("Nothing to do"));

    extension.edit(json!({"upgrade": {"approvedVersion": "1.1.0"}}));
    extension.reaches("1.1.0");
    assert_legacy_dropped(&scene);
    assert_eq!(live(&scene, &widget), Some(widget));
    extension.uninstall();
}

#[test]
fn several_watched_namespaces_are_carried_over() {
    let scene = Scene::shared();
    let bundle = scene.bundle("1.0.0").install_modes(&["MultiNamespace"]);
    scene.publish([bundle.clone()]);
    let [a, b] = ["a", "b"].map(|suffix| scene.named(suffix));
    [&a, &b].into_iter().for_each(|name| scene.create_namespace(name));
    let olm = subscribe(&scene, &bundle, &format!("{a},{b}"), json!({}));
    let unsorted = json!({"metadata": {"annotations": {"olm.targetNamespaces": format!("{b},{a}")}}});
    scene.patch(CSV, &scene.within(&bundle.name), unsorted);
    let extension = Extension::follow(&scene.cluster, &scene.name);

    output(&mut adopt(&scene, &["--yes"]));
    extension.reaches("1.0.0");
    olm.assert_gone(&scene);
    assert_eq!(extension.object()["spec"]["config"]["inline"], json!({"watchNamespaces": [a, b]}));
    assert_eq!(extension.status()["install"]["watchNamespace"], format!("{a},{b}"));
    extension.uninstall();
}

#[test]
fn replicas_and_data_that_were_edited_by_hand_outlast_the_handover() {
    let scene = Scene::shared();
    let bundle = scene.bundle("1.0.0").config_map("settings").edit_deployment(|spec| {
        (spec["replicas"], spec["minReadySeconds"]) = (json!(1), json!(1));
    });
    scene.publish(vec![bundle.clone()]);
    let _olm = subscribe(&scene, &bundle, "", json!({}));
    scene.patch("Deployment", &scene.within(&scene.name), json!({"spec": {"replicas": 2, "minReadySeconds": 2}}));
    scene.patch("ConfigMap", &scene.within("settings"), json!({"data": {"version": "mine"}}));
    let extension = Extension::follow(&scene.cluster, &scene.name);

    // Without --plain-http the bundle cannot be pulled.
    let blind = output(&mut adopt(&scene, &[]));
    assert!(blind.contains("- /spec/replicas") && blind.contains("- /data/version"), "{blind}");
    let prefix = scene.image_prefix();
    let run = adopt(&scene, &["--yes", "--plain-http", prefix.split('/').next().unwrap()]).output().unwrap();
    let warnings = String::from_utf8_lossy(&run.stderr);
    let differences = Vec::from_iter(warnings.lines().filter(|line| line.contains("differs from the bundle")));
    assert!(
        run.status.success() && differences.len() == 1 && differences[0].contains("/spec/minReadySeconds"),
        "{warnings}"
    );
    extension.reaches("1.0.0");
    let spec = scene.deployment().unwrap()["spec"].take();
    assert_eq!([&spec["replicas"], &spec["minReadySeconds"]], [2, 1]);
    assert_eq!(scene.object("ConfigMap", &scene.within("settings"))["data"]["version"], "mine");
}

#[test]
fn olm_keeps_the_operator_until_ratline_holds_its_bundle() {
    let scene = Scene::shared();
    // Only the InstallPlan still knows the installed bundle's image.
    scene.push(vec![scene.bundle("1.0.0")]);
    scene.publish(vec![scene.bundle("1.1.0").replaces("1.0.0")]);
    let olm = subscribe(&scene, &scene.bundle("1.0.0"), "", json!({}));
    let extension = Extension::follow(&scene.cluster, &scene.name);
    scene.registry_down();

    assert!(!adopt(&scene, &["--yes", "--timeout", "1"]).output().unwrap().status.success());
    extension.says("Progressing", &scene.image_prefix());
    assert!(scene.exists(SUBSCRIPTION, &scene.within(&scene.name)));
    assert_eq!(scene.deployment().unwrap()["metadata"]["ownerReferences"][0]["kind"], "ClusterServiceVersion");

    scene.registry_up();
    output(&mut adopt(&scene, &["--yes"]));
    extension.reaches("1.0.0");
    olm.assert_gone(&scene);
    extension.uninstall();
}

#[test]
fn what_ratline_cannot_run_is_refused_before_any_write() {
    let scene = Scene::shared();
    subscribe(&scene, &scene.bundle("1.0.0"), "", json!({}));
    let refusal = || {
        let output = adopt(&scene, &["--yes"]).output().unwrap();
        assert!(!output.status.success() && !scene.exists("ClusterExtension", &scene.name));
        String::from_utf8(output.stderr).unwrap()
    };
    let (csv, mut next) = (scene.within(&scene.bundle("1.0.0").name), scene.bundle("1.1.0").csv);
    merge(&mut next, json!({"metadata": {"namespace": scene.name}, "spec": {"replaces": scene.bundle("1.0.0").name}}));
    scene.apply(&next);
    assert!(refusal().contains("is upgrading"));
    scene.patch(CSV, &csv, json!({"spec": {"apiservicedefinitions": {"owned": [{"name": "metrics"}]}}}));
    assert!(refusal().contains("APIServices"));
}

#[test]
fn webhooks_and_conversion_come_through_a_kill_at_every_write() {
    let cluster = Cluster::private();
    let (scene, proxy) = proxied(&cluster);
    let bundle = scene.bundle("1.0.0").crd_versions(&["v1beta1", "v1"]).webhook("validate").webhook("convert");
    scene.publish(vec![bundle.clone()]);
    let olm = subscribe(&scene, &bundle, "", json!({}));
    let certificate = scene.object("Secret", &scene.within(&scene.named("service-cert")))["data"]["tls.crt"].take();
    let extension = Extension::follow(&scene.cluster, &scene.name);

    let start = || drop(output(&mut adopt(&scene, &["--yes", "--timeout", "0"])));
    let kills = kill_at_each_write(&scene, &proxy, start, || {
        extension.object()["metadata"]["annotations"]["ratline/adopt"].is_null()
    });
    assert!(kills >= 8, "{kills}");
    extension.reaches("1.0.0");
    olm.assert_gone(&scene);
    let data = assert_trusted(&scene);
    let conversion = scene.object("CustomResourceDefinition", &scene.crd_name())["spec"]["conversion"].take();
    assert_eq!((&data["tls.crt"], &data["ca.crt"]), (&certificate, &conversion["webhook"]["clientConfig"]["caBundle"]));
}

mod corpus {
    use super::*;
    use crate::rig::{corpus, documented};

    #[test]
    fn a_real_operator_is_handed_over_as_the_docs_show_and_then_upgrades() {
        let scene = Scene::private();
        let real =
            |version: &str| Bundle::from_dir(&corpus::dir("argocd-operator").join(version)).channels(&["stable"]);
        scene.publish(["0.2.0", "0.2.1"].map(real));
        let olm = subscribe(&scene, &real("0.2.0"), "", json!({}));
        let extension = Extension::follow(&scene.cluster, &scene.name);

        let printed =
            output(&mut adopt(&scene, &["--plain-http", &scene.registry_proxy.address])).replace(&scene.name, "argocd");
        let shown = documented("migrating.md", "ratline adopt argocd/argocd");
        assert!(shown.split("...\n").all(|part| printed.contains(part)), "{printed}");
        output(&mut adopt(&scene, &["--yes"]));
        extension.reaches("0.2.0");
        olm.assert_gone(&scene);
        extension.edit(json!({"upgrade": {"approvedVersion": "0.2.1"}}));
        extension.reaches("0.2.1");
    }
}

#[test]
fn an_operators_veto_and_the_proxy_that_olm_injected_are_carried_over() {
    const CONDITION: &str = "operators.coreos.com/v2/OperatorCondition";
    let scene = Scene::shared();
    let bundles = scene.chain(&["1.0.0", "1.1.0"]);
    scene.publish(bundles.clone());
    let proxy = json!({"name": "HTTPS_PROXY", "value": "http://proxy.example.com:3128"});
    let _olm = subscribe(&scene, &bundles[0], "", json!({"env": [proxy]}));
    // The Deployment keeps the variable, as if OLM had taken it from the cluster's proxy.
    scene.patch(
        SUBSCRIPTION,
        &scene.within(&scene.name),
        json!({"spec": {"config": null, "installPlanApproval": null}}),
    );
    let says = |status: &str| {
        let conditions = json!([{"type": "Upgradeable", "status": status, "message": "migrating"}]);
        scene.patch(CONDITION, &scene.within(&bundles[0].name), json!({"spec": {"conditions": conditions}}));
    };
    says("False");
    // As OLM's own has, which is why it is replaced.
    scene.patch(CONDITION, &scene.within(&bundles[0].name), json!({"spec": {"serviceAccounts": [scene.name]}}));
    let extension = Extension::follow(&scene.cluster, &scene.name);

    output(&mut adopt(&scene, &["--yes"]));
    assert!(extension.shows("UpgradeAvailable", "True/HeldByOperator").contains("migrating"));
    extension.reaches("1.0.0");
    says("True");
    extension.reaches("1.1.0");
    assert_eq!(scene.deployment().unwrap()["spec"]["template"]["spec"]["containers"][0]["env"][0], proxy);
}
