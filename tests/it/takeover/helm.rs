//! `ratline adopt --helm`, on releases that real Helm 3 and 4 installed.

use std::collections::BTreeSet;
use std::process::{Command, Output};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use crate::rig::{self, Bundle, Extension, Fault, Files, Scene};

/// One release, with a package and a namespace of its own name.
struct Case<'a> {
    scene: &'a Scene,
    helm: &'a str,
    name: String,
}

fn object(api_version: &str, kind: &str, name: &str, rest: Value) -> Value {
    let mut object = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}});
    rig::merge(&mut object, rest);
    object
}

fn said(output: &Output) -> String {
    String::from_utf8_lossy(&[&*output.stdout, &*output.stderr].concat()).into_owned()
}

impl Case<'_> {
    fn within(&self, name: &str) -> String {
        format!("{}/{name}", self.name)
    }

    fn widgets(&self) -> String {
        format!("{}.example.com/v1/Widget", self.name)
    }

    fn helm(&self, verb: &str) -> Command {
        let (mut command, home) = (self.scene.tool(self.helm), self.scene.dir.join("helm"));
        command.envs(["HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME"].map(|name| (name, &home)));
        command.args([verb, &self.name, "--namespace", &self.name]);
        command
    }

    /// The sample operator as a chart. `crds` is the folder for its CRD.
    fn chart(&self, crds: &str, deployment: &str) -> Files {
        let (name, rbac) = (&self.name, "rbac.authorization.k8s.io/v1");
        let labels = json!({"chart": name});
        let pod = json!({
            "nodeSelector": {"zone": "{{ .Values.nodeSelector.zone }}"},
            "containers": [{"name": "from-chart", "image": format!("example.com/chart-{name}:1.0.0")}],
        });
        let template = json!({"metadata": {"labels": labels}, "spec": pod});
        let webhook = json!({
            "name": "chart.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None",
            "clientConfig": {"service": {"namespace": name, "name": "hooks"}},
            "rules": [{"apiGroups": [format!("{name}.example.com")], "apiVersions": ["*"], "resources": ["*"], "operations": ["UPDATE"]}],
        });
        let templates = [
            object(
                "apps/v1",
                "Deployment",
                deployment,
                json!({"spec": {"selector": {"matchLabels": labels}, "template": template}}),
            ),
            object("v1", "ServiceAccount", name, json!({})),
            object("v1", "Service", "hooks", json!({"spec": {"ports": [{"port": 443}]}})),
            object("v1", "ConfigMap", "settings", json!({"data": {"password": "{{ .Values.auth.password }}"}})),
            object(rbac, "ClusterRole", name, json!({})),
            object(rbac, "Role", "lasting", json!({"metadata": {"annotations": {"helm.sh/resource-policy": "keep"}}})),
            object(
                "admissionregistration.k8s.io/v1",
                "ValidatingWebhookConfiguration",
                name,
                json!({"webhooks": [webhook]}),
            ),
        ];
        let about = json!({"apiVersion": "v2", "name": "chart", "version": "7.0.0", "appVersion": "v1.0.0"});
        let files = templates.into_iter().map(|it| (format!("templates/{}.yaml", rig::text(&it["kind"])), it));
        let more = [("Chart.yaml".to_owned(), about), (format!("{crds}/crd.yaml"), Bundle::sample(name, "1.0.0").crd)];
        files.chain(more).map(|(path, it)| (path, serde_yaml::to_string(&it).unwrap().into_bytes())).collect()
    }

    /// Installs the chart in two revisions, and returns a Widget that the chart's ClusterRole owns.
    fn install(&self, crds: &str, deployment: &str) -> Value {
        self.scene.create_namespace(&self.name);
        let dir = self.scene.dir.join(&self.name);
        rig::write_files(&dir, &self.chart(crds, deployment));
        for zone in ["nodeSelector.zone=old", "nodeSelector.zone=a"] {
            rig::output(self.helm("upgrade").arg(&dir).args([
                "--install",
                "--set",
                zone,
                "--set",
                "auth.password=hunter2",
            ]));
        }
        let uid = &self.scene.object("ClusterRole", &self.name)["metadata"]["uid"];
        let owner =
            json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "name": self.name, "uid": uid});
        let rest = json!({"metadata": {"namespace": self.name, "ownerReferences": [owner]}, "spec": {"size": 3}});
        let widget = object(&format!("{}.example.com/v1", self.name), "Widget", "data", rest);
        rig::eventually("the CRD to be served", || self.scene.try_apply(&widget).ok())
    }

    fn adopt(&self, more: &[&str]) -> Output {
        let mut command = self.scene.ratline();
        command.args(["adopt", "--helm", &self.within(&self.name), "--plain-http", &self.scene.registry_proxy.address]);
        if !more.contains(&"--package") {
            command.args(["--package", &self.name]);
        }
        command.args(more).output().unwrap()
    }

    /// Runs the command again and again, each time losing the API server after its first write that is new.
    fn adopt_cut_off(&self) -> Output {
        let (proxy, mut seen, mut is_down) = (self.scene.api_proxy(), BTreeSet::new(), false);
        let is_fresh = Arc::new(AtomicBool::new(true));
        let restarted = is_fresh.clone();
        proxy.inject("/", move |request| {
            is_down &= !restarted.swap(false, Ordering::SeqCst);
            let fault = if is_down { Fault::Down } else { Fault::None };
            is_down = is_down || (request.is_write() && seen.insert((request.path.clone(), request.body.clone())));
            fault
        });
        let kubeconfig = self.scene.kubeconfig_through(&proxy);
        for cuts in 0..30 {
            is_fresh.store(true, Ordering::SeqCst);
            let output = self.adopt(&["--yes", "--kubeconfig", kubeconfig.to_str().unwrap()]);
            if output.status.success() || cuts == 29 {
                assert!(cuts > 10, "it was cut off only {cuts} times");
                return output;
            }
        }
        unreachable!()
    }

    /// The pod stays listed, and its ReplicaSet never deletes it.
    fn evict_pod(&self) {
        let is_ready = |pod: &Value| pod["status"]["containerStatuses"][0]["ready"] == true;
        let pod = rig::eventually("a ready pod", || self.scene.list("Pod", &self.name, "").into_iter().find(is_ready));
        let status = self.within(&format!("{}/status", rig::text(&pod["metadata"]["name"])));
        self.scene.try_patch("Pod", &status, json!({"status": {"phase": "Failed", "reason": "Evicted"}})).unwrap();
    }

    fn secrets(&self, owner: &str) -> usize {
        self.scene.list("Secret", &self.name, &format!("owner={owner}")).len()
    }

    fn assert_untouched(&self) {
        assert!(self.secrets("helm") == 2 && !self.scene.exists("ClusterExtension", &self.name));
    }

    fn assert_handed_over(&self, widget: &Value) {
        let (scene, name) = (self.scene, &self.name);
        let extension = Extension::follow(&scene.cluster, name);
        extension.reaches("1.0.0");
        let spec = &extension.object()["spec"];
        assert!(spec["install"].is_null() && spec["paused"].is_null(), "{spec}");
        assert_eq!((self.secrets("helm"), self.secrets("ratline-adopt")), (0, 2));
        assert!(said(&self.helm("uninstall").output().unwrap()).contains("not found"));

        let [deployment] = &scene.list("Deployment", name, "")[..] else { panic!("not one Deployment") };
        let pod = &deployment["spec"]["template"]["spec"];
        assert_eq!((rig::items(&pod["containers"]).len(), &pod["containers"][0]["name"]), (1, &json!("manager")));
        assert_eq!((&deployment["spec"]["replicas"], &pod["nodeSelector"]), (&json!(1), &json!({"zone": "a"})));
        assert!(!scene.exists("ValidatingWebhookConfiguration", name) && !scene.exists("ClusterRole", name));
        assert!(!scene.exists("Service", &self.within("hooks")));
        assert!(scene.exists("ConfigMap", &self.within("settings")) && scene.exists("Role", &self.within("lasting")));
        assert_eq!(extension.owned("CustomResourceDefinition").len(), 1);

        let now = scene.object(&self.widgets(), &self.within("data"));
        assert_eq!((&now["metadata"]["uid"], &now["spec"]), (&widget["metadata"]["uid"], &widget["spec"]));
        assert!(rig::items(&now["metadata"]["ownerReferences"]).is_empty());
        assert!(said(&self.adopt(&["--yes"])).contains("Nothing to do"));
    }
}

#[test]
fn releases_of_helm_3_and_4_are_handed_over_with_their_data() {
    // The extensions select all catalogs, and the shared cluster has broken ones.
    let scene = Scene::private();
    let ways = [("helm3", "crds"), ("helm3", "templates"), ("helm4", "crds"), ("helm4", "templates")];
    let cases = ways.map(|(helm, crds)| (Case { scene: &scene, helm, name: format!("{helm}-{crds}") }, crds));
    let narrowed = |name| Bundle::sample(name, "1.1.0").spec_schema(json!({"size": {"type": "string"}}));
    let bundles = cases.iter().flat_map(|(case, _)| [Bundle::sample(&case.name, "1.0.0"), narrowed(&case.name)]);
    scene.publish(bundles.chain([Bundle::sample("other", "1.0.0")]));

    for (at, (case, crds)) in cases.iter().enumerate() {
        // In half of the cases, the chart's Deployment has the name of the bundle's.
        let widget = case.install(crds, if at % 3 == 0 { &case.name } else { "chart" });
        let preview = said(&case.adopt(&[]));
        for words in ["take    CustomResourceDefinition", "keep    ConfigMap", "over: auth.password\n", "with --yes"] {
            assert!(preview.contains(words) && !preview.contains("hunter2"), "{preview}");
        }
        let refusals = [
            (["--version", "1.1.0"], "size"),
            (["--version", "9.0.0"], "no bundles found"),
            (["--package", "other"], "none of the release's CRDs"),
        ];
        for ([flag, value], words) in refusals.into_iter().filter(|_| at == 0) {
            let refused = case.adopt(&[flag, value, "--yes"]);
            assert!(!refused.status.success() && said(&refused).contains(words), "{}", said(&refused));
        }
        case.assert_untouched();

        if at == 1 {
            // While the bundle's operator is unhealthy, nothing is pruned.
            scene.kubelet.hold(&case.name, &format!("/{}:1.0.0", case.name));
            assert!(said(&case.adopt(&["--yes", "--timeout", "1"])).contains("run the command again"));
            assert_eq!(scene.object("Deployment", &case.within("chart"))["spec"]["replicas"], 0);
            assert!(scene.exists("ClusterRole", &case.name));
            scene.kubelet.release(&case.name, &format!("/{}:1.0.0", case.name));
        }
        if at == 3 {
            case.evict_pod();
        }
        let done = if at == 2 { case.adopt_cut_off() } else { case.adopt(&["--yes"]) };
        assert!(done.status.success(), "{}", said(&done));
        case.assert_handed_over(&widget);
    }
}

#[test]
fn a_handover_is_checked_before_the_chart_stops_and_spares_what_people_have_set() {
    let scene = Scene::private();
    let case = Case { scene: &scene, helm: "helm4", name: "checked".to_owned() };
    let (name, rbac) = (&case.name, "rbac.authorization.k8s.io");
    let login = |value: &str| object("v1", "Secret", "login", json!({"stringData": {"KEY": value}}));
    scene.publish([Bundle::sample(name, "1.0.0")
        .manifest(login("Replace me"))
        .edit_deployment(|spec| spec["replicas"] = 1.into())]);
    scene.create_namespace(name);
    let (mut chart, dir) = (case.chart("crds", name), scene.dir.join(name));
    chart.insert("templates/Secret.yaml".to_owned(), login("mine").to_string().into_bytes());
    rig::write_files(&dir, &chart);
    rig::output(case.helm("install").arg(&dir).args(["--set", "nodeSelector.zone=a", "--set", "auth.password=a"]));
    scene.patch("Deployment", &case.within(name), json!({"spec": {"replicas": 2}}));
    scene.patch(
        "ValidatingWebhookConfiguration",
        name,
        json!({"metadata": {"annotations": {"helm.sh/resource-policy": "keep"}}}),
    );
    let role = json!({"roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": name}});
    scene.apply(&object(&format!("{rbac}/v1"), "ClusterRoleBinding", "of-another-release", role));
    let adopt = |config: Value| {
        let file = scene.dir.join("config.json");
        std::fs::write(&file, config.to_string()).unwrap();
        case.adopt(&["--yes", "--config", file.to_str().unwrap()])
    };

    let patch = json!([{"op": "add", "path": "/spec/minReadySeconds", "value": -1}]).to_string();
    let refused = adopt(json!({"patches": [{"target": {"kind": "Deployment"}, "patch": patch}]}));
    assert!(!refused.status.success() && said(&refused).contains("minReadySeconds"), "{}", said(&refused));
    assert!(case.secrets("helm") == 1 && !scene.exists("ClusterExtension", name));

    let done = adopt(json!({"ignore": [{"target": {"kind": "Deployment"}, "paths": ["/spec/replicas"]}]}));
    assert!(done.status.success(), "{}", said(&done));
    assert_eq!(scene.object("Deployment", &case.within(name))["spec"]["replicas"], 2);
    assert_eq!(scene.object("Secret", &case.within("login"))["data"]["KEY"], "bWluZQ==");
    assert!(scene.exists("ClusterRole", name) && scene.exists("ValidatingWebhookConfiguration", name));
}

#[test]
fn only_a_webhook_configuration_that_would_outlast_a_handover_and_break_refuses_it() {
    const HOOKS: &str = "ValidatingWebhookConfiguration";
    let scene = Scene::private();
    let case = Case { scene: &scene, helm: "helm4", name: "hooked".to_owned() };
    let (name, bundle) = (&case.name, Bundle::sample(&case.name, "1.0.0").webhook("validate"));
    let pods = &bundle.csv["spec"]["install"]["spec"]["deployments"][0]["spec"]["selector"]["matchLabels"];
    case.install("crds", name);
    // No pod runs here that could answer for a write to it.
    scene.delete(&case.widgets(), &case.within("data"));
    scene.patch("Service", &case.within("hooks"), json!({"spec": {"selector": pods}}));
    let webhooks = json!({"webhooks": scene.object(HOOKS, name)["webhooks"]});
    scene.apply(&object("admissionregistration.k8s.io/v1", HOOKS, "made-by-the-operator", webhooks));
    scene.publish([bundle]);
    let keep = |policy: Value| {
        scene.patch(HOOKS, name, json!({"metadata": {"annotations": {"helm.sh/resource-policy": policy}}}))
    };

    keep(json!("keep"));
    let refused = said(&case.adopt(&["--yes"]));
    assert!(refused.trim_end().ends_with(&format!("so delete {HOOKS} {name}")), "{refused}");
    case.assert_untouched();

    keep(Value::Null);
    let done = case.adopt(&["--yes"]);
    assert!(done.status.success(), "{}", said(&done));
    assert!(!scene.exists(HOOKS, name) && !scene.exists(HOOKS, "made-by-the-operator"));
}
