//! Real operators' manifests and charts. Their pods are played, so nothing serves their webhooks.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::{publish, serve};
use crate::rig::{self, Extension, PATIENCE, Scene, corpus::folders, eventually_within, items, output, text};

/// Where a custom object has its content. Trivy's have no `spec`.
const CONTENTS: [&str; 2] = ["spec", "report"];

/// One operator, in a scene and a namespace of its own.
struct Operator {
    scene: Scene,
    package: String,
    namespace: String,
    versions: Vec<String>,
}

/// The least that a schema takes.
fn least(schema: &Value) -> Value {
    match text(&schema["type"]).as_str() {
        _ if !schema["enum"][0].is_null() => schema["enum"][0].clone(),
        "object" => items(&schema["required"])
            .iter()
            .map(text)
            .map(|name| (name.clone(), least(&schema["properties"][name])))
            .collect(),
        "array" => json!([least(&schema["items"])]),
        "integer" | "number" => json!(schema["minimum"].as_i64().unwrap_or(1)),
        "boolean" => json!(true),
        _ => json!("a"),
    }
}

impl Operator {
    /// `folder` has one for each version, from which `manifests` makes what `-f` takes.
    fn publish(home: &Scene, folder: &Path, manifests: impl Fn(&Scene, &Path) -> PathBuf) -> Self {
        let scene = Scene::on(&home.cluster).under(home.controller());
        let name = |path: &Path| path.file_name().unwrap().to_string_lossy().into_owned();
        let mut versions = Vec::from_iter(folders(folder).iter().map(|path| name(path)));
        versions.sort_by_key(|version| version.parse::<semver::Version>().unwrap());
        let package = name(folder);
        let mut report = Value::Null;
        for version in &versions {
            let path = manifests(&scene, &folder.join(version));
            report = publish(&scene, &format!("-f {} --package {package} --version {version} -o json", path.display()))
                .json();
        }
        serve(&scene, &report);
        let namespace = report["namespace"].as_str().unwrap_or(&scene.name).to_owned();
        scene.create_namespace(&namespace);
        Self { scene, package, namespace, versions }
    }

    fn install(&self) -> Extension {
        let spec = json!({"namespace": self.namespace, "source": {"catalog": {"version": self.versions[0]}}});
        self.scene.install_as(&self.package, &self.package, spec)
    }

    /// An object with some content, of the first kind that takes the least of one without asking a webhook.
    fn create_object(&self, extension: &Extension) -> Value {
        let of_crd = |crd: &Value| {
            let version = items(&crd["spec"]["versions"]).iter().rfind(|it| it["served"] == true)?;
            let mut object = least(&version["schema"]["openAPIV3Schema"]);
            let fields = &version["schema"]["openAPIV3Schema"]["properties"];
            let content = CONTENTS.into_iter().find(|name| fields[name].is_object())?;
            object[content] = least(&fields[content]);
            object["apiVersion"] = json!(format!("{}/{}", text(&crd["spec"]["group"]), text(&version["name"])));
            object["kind"] = crd["spec"]["names"]["kind"].clone();
            object["metadata"] =
                json!({"name": "data", "namespace": (crd["spec"]["scope"] == "Namespaced").then_some(&self.namespace)});
            self.scene.try_apply(&object).ok()
        };
        extension.owned("CustomResourceDefinition").iter().find_map(of_crd).expect("a kind that takes an object")
    }

    /// Upgrades with one edit, and uninstalls. Returns what ratline stopped for.
    fn walk(&self, extension: &Extension) -> Vec<String> {
        let Self { scene, versions, .. } = self;
        extension.reaches(&versions[0]);
        let object = self.create_object(extension);
        let (last, mut stops) = (versions.last().unwrap(), Vec::new());
        extension.pin(last);
        eventually_within(PATIENCE * 2, "the last version", || {
            let stalled = extension.condition("Stalled");
            if stalled.is("True") && stops.is_empty() {
                self.confirm_and_mend(extension, &object, &stalled.message);
                stops.push(stalled.message);
            }
            extension.installed().filter(|installed| installed == last)
        });
        extension.reaches(last);
        assert_eq!(extension.history(), *versions);
        extension.uninstall();
        let kind = format!("{}.{}", text(&object["kind"]), text(&object["apiVersion"]).split('/').next().unwrap());
        let kept = scene.kubectl(&["get", &kind, "data", "-n", &self.namespace, "-o", "json"]);
        let kept: Value = serde_json::from_str(&kept).unwrap();
        assert!(
            kept["metadata"]["uid"] == object["metadata"]["uid"]
                && CONTENTS.iter().all(|name| crate::crd_safety::holds(&kept[name], &object[name]))
        );
        assert!(["Deployment", "DaemonSet", "Job"].iter().all(|kind| extension.owned(kind).is_empty()));
        println!("{}: {} hops with a {}, {} stops", self.package, versions.len() - 1, object["kind"], stops.len());
        stops
    }

    /// The only stop that is expected is for a stored version that is dropped, while the object does not suit the one
    /// that stays. The API server must refuse it there too. Then this does what the message says.
    fn confirm_and_mend(&self, extension: &Extension, object: &Value, message: &str) {
        assert!(message.starts_with("CRD ") && message.ends_with("This stops strimzi.v1.0.0."), "{message}");
        assert!(message.contains("^.spec.replicas") && message.contains("is required"), "{message}");
        assert!(extension.record().unwrap().release["pending"].is_null(), "the hop has begun");
        let migrate = Vec::from_iter(message.split('`').nth(1).unwrap().split(' ').skip(1));
        let group = text(&object["apiVersion"]).split('/').next().unwrap().to_owned();
        let mut mended = json!({
            "apiVersion": format!("{group}/{}", migrate.last().unwrap()), "kind": object["kind"],
            "metadata": {"namespace": self.namespace, "name": "copy"}, "spec": object["spec"],
        });
        assert!(self.scene.try_apply(&mended).unwrap_err().message.contains("spec.replicas: Required value"));
        rig::merge(&mut mended, json!({"metadata": {"name": "data"}, "spec": {"replicas": 1}}));
        self.scene.apply(&mended);
        output(self.scene.ratline().args(migrate));
    }
}

mod corpus {
    use super::*;

    #[test]
    fn eight_operators_are_published_installed_upgraded_and_uninstalled_with_their_objects_kept() {
        let home = Scene::private();
        // Gatekeeper's webhook refuses new namespaces while nobody serves it, so all are made first.
        let packages = folders(&rig::corpus::dir("plain"));
        let operators =
            Vec::from_iter(packages.iter().map(|it| Operator::publish(&home, it, |_, path| path.to_owned())));
        let stopped = operators.iter().filter(|operator| !operator.walk(&operator.install()).is_empty());
        assert_eq!((operators.len(), Vec::from_iter(stopped.map(|it| it.package.as_str()))), (8, vec!["strimzi"]));
    }
}

fn helm(scene: &Scene, verb: &str, chart: &Path) -> String {
    let (mut command, home) = (scene.tool("helm4"), scene.dir.join("helm"));
    command.envs(["HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME"].map(|name| (name, &home)));
    command.arg(verb).arg(chart.parent().unwrap().file_name().unwrap()).arg(chart).args(["--namespace", &scene.name]);
    output(command.args((verb == "template").then_some("--include-crds")))
}

/// Each chart is installed by ratline on one cluster, and by Helm on another, where ratline takes it over.
fn try_charts(folder: &Path) {
    for is_takeover in [false, true] {
        let home = Scene::private();
        let template = |scene: &Scene, chart: &Path| {
            let file = scene.dir.join("rendered.yaml");
            std::fs::write(&file, helm(scene, "template", chart)).unwrap();
            file
        };
        for operator in Vec::from_iter(folders(folder).iter().map(|it| Operator::publish(&home, it, template))) {
            let Operator { scene, package, versions, .. } = &operator;
            if !is_takeover {
                operator.walk(&operator.install());
                continue;
            }
            helm(scene, "install", &folder.join(package).join(&versions[0]));
            let kinds = "deployments,replicasets,services,serviceaccounts,roles,rolebindings,configmaps";
            let uids = || scene.kubectl(&["get", kinds, "-n", &scene.name, "-o", "jsonpath={.items[*].metadata.uid}"]);
            rig::until("its pods", || !scene.list("ReplicaSet", &scene.name, "").is_empty());
            let (before, extension) = (uids(), Extension::follow(&scene.cluster, package));
            let mut adopt = scene.ratline();
            adopt.args([
                "adopt",
                "--yes",
                "--helm",
                &scene.within(package),
                "--package",
                package,
                "--version",
                &versions[0],
            ]);
            output(adopt.args(["--plain-http", &scene.registry_proxy.address]));
            let after = uids();
            assert!(before.split(' ').all(|uid| after.contains(uid)), "{package} has lost an object");
            assert!(scene.list("Secret", &scene.name, "owner=helm").is_empty());
            operator.walk(&extension);
        }
    }
}

#[test]
fn a_chart_with_a_hook_is_installed_and_taken_over_from_helm() {
    let folder = tempfile::tempdir().unwrap();
    for version in ["1.0.0", "1.1.0"] {
        let job = json!({"template": {"spec": {"restartPolicy": "Never", "containers": [{"name": "a", "image": format!("a:{version}")}]}}});
        let hook = json!({"metadata": {"annotations": {"helm.sh/hook": "post-install"}}, "spec": job});
        let mut objects = rig::Bundle::sample("charted", version).manifests();
        objects.push(super::object("batch/v1", "Job", "check", hook));
        objects
            .iter_mut()
            .filter(|it| it["subjects"].is_array())
            .for_each(|it| it["subjects"][0]["namespace"] = json!("{{ .Release.Namespace }}"));
        let files = objects.iter().map(|it| (format!("templates/{}.yaml", text(&it["kind"])), it.clone()));
        let about = ("Chart.yaml".to_owned(), json!({"apiVersion": "v2", "name": "charted", "version": version}));
        let files = files.chain([about]).map(|(path, it)| (path, serde_yaml::to_string(&it).unwrap().into_bytes()));
        rig::write_files(&folder.path().join("charted").join(version), &files.collect());
    }
    try_charts(folder.path());
}

#[test]
#[ignore = "hack/charts runs it"]
fn real_charts_are_installed_and_taken_over_from_helm() {
    try_charts(Path::new(&std::env::var("CHARTS").unwrap()));
}
