//! The real sample operator of `hack/sample`, as processes on the stand-in node of `hack/run-pods`.
//!
//! Each scene gets the bundle under names of its own, the same as [`Bundle::sample`] has, with Gadgets beside Widgets.

use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use serde_json::{Value, json};

use super::{Bundle, Cluster, Scene, eventually, items, root, text};

/// Pods with such an image are the node's, so the played kubelet leaves them alone.
pub(super) const IMAGE: &str = "widget-operator:";

/// The node ends when its stdin closes: on drop, or with this process.
pub struct Node(Child);

impl Node {
    pub fn on(cluster: &Cluster) -> Self {
        let examples = std::env::current_exe().unwrap().parent().unwrap().with_file_name("examples");
        assert!(examples.join("node").exists(), "run `cargo build --examples` first, as hack/test does");
        let mut command = Command::new(examples.join("node"));
        command.arg(&cluster.dir).arg(format!("{IMAGE}={}", examples.join("widget-operator").display()));
        Self(command.stdin(Stdio::piped()).spawn().unwrap())
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.0.wait().ok(); // closes its stdin first
    }
}

/// A shared scene whose operator really runs. Dereferences to the [`Scene`].
pub struct Programs(Scene);

impl Programs {
    pub fn shared() -> Self {
        static NODE: LazyLock<Node> = LazyLock::new(|| Node::on(&Cluster::shared()));
        LazyLock::force(&NODE);
        Self(Scene::shared())
    }

    /// Each version replaces the one before, and can migrate the Widgets of no other.
    pub fn releases(&self, versions: &[&str]) -> Vec<Bundle> {
        let previous = std::iter::once("").chain(versions.iter().copied());
        let program = |(bundle, previous): (Bundle, &str)| {
            let read = |file: &str| -> Value {
                let template = std::fs::read_to_string(root().join("hack/sample/bundle/manifests").join(file)).unwrap();
                let own = template.replace("widget-operator", &self.name);
                let own = own.replace("example.com", &format!("{}.example.com", self.name));
                let own = own.replace("@IMAGE@", &format!("{IMAGE}@VERSION@")).replace("@PREVIOUS@", previous);
                serde_yaml::from_str(&own.replace("@VERSION@", &bundle.version)).unwrap()
            };
            let [csv, widgets, gadgets] = ["csv.yaml", "widgets.yaml", "gadgets.yaml"].map(read);
            bundle.edit_csv(|it| *it = csv).edit_crd(|it| *it = widgets).manifest(gadgets)
        };
        self.chain(versions).into_iter().zip(previous).map(program).collect()
    }

    /// Creates a Widget once the operator's webhook admits it, and waits until the operator has seen to it.
    pub fn ready_widget(&self, namespace: &str, name: &str, spec: Value) -> Value {
        let (api_version, metadata) =
            (format!("{}.example.com/v1", self.name), json!({"name": name, "namespace": namespace}));
        let widget = json!({"apiVersion": api_version, "kind": "Widget", "metadata": metadata, "spec": spec});
        eventually("the Widget to be admitted", || self.try_apply(&widget).ok());
        let is_ready = |widget: &Value| widget["status"]["conditions"][0]["status"] == "True";
        eventually("the Widget to be ready", || {
            self.get(&self.widget_kind("v1"), &format!("{namespace}/{name}")).filter(is_ready)
        })
    }

    /// The versions that have had a Widget of the scene's namespace, in order.
    pub fn migrations(&self, widget: &str) -> Vec<String> {
        items(&self.object(&self.widget_kind("v1"), &self.within(widget))["status"]["migrations"])
            .iter()
            .map(text)
            .collect()
    }

    /// The holder of the operator's Lease.
    pub fn leader(&self) -> Option<String> {
        Some(text(&self.get("Lease", &self.within("widget-leader"))?["spec"]["holderIdentity"]))
    }
}

impl std::ops::Deref for Programs {
    type Target = Scene;

    fn deref(&self) -> &Scene {
        &self.0
    }
}

impl Drop for Programs {
    fn drop(&mut self) {
        let pods = std::fs::read_dir(self.dir.join("pods").join(&self.name)).into_iter().flatten().flatten();
        for pod in pods.filter(|_| std::thread::panicking()) {
            let log = std::fs::read_to_string(pod.path().join("log")).unwrap_or_default();
            eprintln!("--- the log of pod {}\n{log}", pod.file_name().display());
        }
    }
}

/// Gives a release of the sample operator one more argument.
pub fn with_flag(bundle: Bundle, flag: &str) -> Bundle {
    bundle.edit_deployment(|spec| {
        spec["template"]["spec"]["containers"][0]["args"].as_array_mut().unwrap().push(flag.into())
    })
}
