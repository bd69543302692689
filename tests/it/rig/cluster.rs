//! One run of `hack/cluster`. It ends when its stdin closes: on drop, or with this process however that dies.

use std::collections::HashMap;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::ops::Deref;
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::{Arc, LazyLock, Mutex, Once};

use serde_json::{Value, json};

use super::kubelet::Kubelet;
use super::{Api, Condition, NAMESPACE, Proxy, Registry, output, root, text, until};

/// A control plane and a registry. Dereferences to a cluster-admin's [`Api`].
pub struct Cluster {
    /// The folder that `hack/cluster` describes. It goes with the cluster.
    pub dir: PathBuf,
    /// The registry, reached directly.
    pub registry: Registry,
    /// The same registry behind a fault proxy. Scenes name their images through this one.
    pub registry_proxy: Proxy,
    pub kubelet: Kubelet,
    api: Api,
    search_path: String,
    prepared: Once,
    script: Mutex<(Child, BufReader<ChildStdout>)>,
}

/// A request that the controller made, from the audit log.
#[derive(Clone, Debug, PartialEq)]
pub struct Audited {
    pub verb: String,
    pub uri: String,
    /// The plural, such as `secrets`.
    pub resource: String,
    pub namespace: String,
    pub name: String,
    pub code: u64,
    pub impersonated: String,
}

impl Cluster {
    /// The cluster that all tests of this process share. Keep to names of your own in it.
    pub fn shared() -> Arc<Self> {
        static SHARED: LazyLock<Arc<Cluster>> = LazyLock::new(Cluster::private);
        SHARED.clone()
    }

    /// A cluster of one's own, for about eight seconds of CPU.
    pub fn private() -> Arc<Self> {
        Self::start(&["--audit"])
    }

    /// Starts `hack/cluster` with these arguments.
    pub fn start(arguments: &[&str]) -> Arc<Self> {
        let mut command = Command::new(root().join("hack/cluster"));
        let mut child = command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut answers = BufReader::new(child.stdout.take().unwrap());
        let dir = PathBuf::from(answer(&mut answers));
        let read = |name: &str| fs::read_to_string(dir.join(name)).unwrap();
        let env = read("env");
        let env: HashMap<_, _> =
            env.lines().filter_map(|line| line.split_once('=')).map(|(k, v)| (k, v.trim_matches('\''))).collect();
        let api = Api::new(env["SERVER"], read("ca.crt").as_bytes(), read("admin.token").trim());
        Arc::new(Self {
            registry: Registry::at(env["REGISTRY"]),
            registry_proxy: Proxy::to(&format!("http://{}", env["REGISTRY"])),
            kubelet: Kubelet::start(&api),
            api,
            search_path: env["PATH"].to_owned(),
            prepared: Once::new(),
            script: Mutex::new((child, answers)),
            dir,
        })
    }

    /// A cluster-admin's kubeconfig.
    pub fn kubeconfig(&self) -> PathBuf {
        self.dir.join("admin.kubeconfig")
    }

    /// A client for calling the library directly; use it inside [`super::block_on`].
    pub fn kube_client(&self) -> kube::Client {
        super::block_on(async {
            let file = kube::config::Kubeconfig::read_from(self.kubeconfig()).unwrap();
            let mut config = kube::Config::from_custom_kubeconfig(file, &Default::default()).await.unwrap();
            config.proxy_url = None;
            kube::Client::try_from(config).unwrap()
        })
    }

    /// [`Self::kube_client`] as the library's own client.
    pub fn library_client(&self) -> ratline::cluster::Cluster {
        let client = self.kube_client();
        super::block_on(async { ratline::cluster::Cluster::new(client) })
    }

    /// `kubectl` or `crane`, set up for this cluster.
    pub fn tool(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env("PATH", &self.search_path).env("KUBECONFIG", self.kubeconfig()).current_dir(root());
        command.env("KUBECACHEDIR", self.dir.join("kubectl"));
        command
    }

    /// Runs kubectl from the repository's root. It must succeed.
    #[track_caller]
    pub fn kubectl(&self, arguments: &[&str]) -> String {
        output(self.tool("kubectl").args(arguments))
    }

    /// The binary, with a cluster-admin's kubeconfig.
    pub fn ratline(&self) -> Command {
        let mut command = super::ratline();
        command.env("KUBECONFIG", self.kubeconfig());
        command
    }

    /// 34 for Kubernetes 1.34.
    pub fn minor_version(&self) -> u64 {
        text(&self.request(reqwest::Method::GET, "/version", None).unwrap()["minor"]).parse().unwrap()
    }

    /// Installs `crds/` and makes the controller's namespace, once.
    pub fn prepare(&self) {
        self.prepared.call_once(|| {
            self.apply_crds();
            self.create_namespace(NAMESPACE);
        });
    }

    /// Applies `crds/`, and waits until both are established.
    pub fn apply_crds(&self) {
        self.kubectl(&["apply", "--server-side", "-f", "crds"]);
        self.established("clustercatalogs.olm.operatorframework.io");
        self.established("clusterextensions.olm.operatorframework.io");
    }

    /// Applies a CRD, and waits until it is established.
    pub fn define(&self, crd: &Value) {
        self.apply(crd);
        self.established(&text(&crd["metadata"]["name"]));
        // Discovery lags a little behind that.
        let spec = &crd["spec"];
        for version in super::items(&spec["versions"]).iter().filter(|version| version["served"] == true) {
            let kind = [&spec["group"], &version["name"], &spec["names"]["kind"]].map(text).join("/");
            until(&format!("{kind} to be served"), || self.path(&kind, "").is_ok());
        }
    }

    /// Serves a kind of another project, which takes any content.
    pub fn define_kind(&self, api_version: &str, kind: &str, scope: &str) {
        let (group, version) = api_version.split_once('/').unwrap();
        let plural = kind.to_lowercase() + "s";
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        self.define(&json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.{group}")},
            "spec": {
                "group": group, "scope": scope, "names": {"kind": kind, "plural": plural},
                "versions": [{"name": version, "served": true, "storage": true, "schema": schema}],
            },
        }));
    }

    fn established(&self, name: &str) {
        until(&format!("CRD {name} to be established"), || {
            Condition::of(&self.object("CustomResourceDefinition", name), "Established").state.starts_with("True")
        });
    }

    /// Kills the API server.
    pub fn stop_api_server(&self) {
        self.order("stop-apiserver");
    }

    /// Starts it again on the same port, and waits until it is ready.
    pub fn start_api_server(&self) {
        self.order("start-apiserver");
    }

    fn order(&self, command: &str) {
        let (child, answers) = &mut *self.script.lock().unwrap();
        writeln!(child.stdin.as_ref().unwrap(), "{command}").unwrap();
        answer(answers);
    }

    /// A fault proxy before the API server, for [`super::Launch::through`]. What passes it acts as the controller.
    pub fn api_proxy(&self) -> Proxy {
        let token = fs::read_to_string(self.dir.join("ratline.token")).unwrap();
        Proxy::start(&self.server, self.client.clone(), Some(format!("Bearer {}", token.trim())))
    }

    /// Writes a kubeconfig that leads through `proxy`.
    pub fn kubeconfig_through(&self, proxy: &Proxy) -> PathBuf {
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "proxy",
            "contexts": [{"name": "proxy", "context": {"cluster": "proxy", "user": "proxy"}}],
            "clusters": [{"name": "proxy", "cluster": {"server": format!("http://{}", proxy.address)}}],
            "users": [{"name": "proxy", "user": {}}],
        });
        let path = self.dir.join(format!("{}.kubeconfig", proxy.address.replace(':', "-")));
        fs::write(&path, config.to_string()).unwrap();
        path
    }

    /// Every request of the controller so far, oldest first, whose line in the audit log holds `needle`.
    pub fn requests(&self, needle: &str) -> Vec<Audited> {
        let log = fs::read_to_string(self.dir.join("audit.log")).expect("the cluster was started with --audit");
        let whole_lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n') && line.contains(needle));
        let events = whole_lines.map(|line| serde_json::from_str::<Value>(line).unwrap());
        // A watch is logged as it starts and again as it ends.
        let once_each = events.filter(|event| event["verb"] != "watch" || event["stage"] == "ResponseStarted");
        once_each.map(|event| Audited::of(&event)).collect()
    }

    /// Those of [`Self::requests`] that write, but for the Lease, dry runs and access reviews.
    pub fn writes(&self, needle: &str) -> Vec<Audited> {
        self.requests(needle).into_iter().filter(Audited::is_write).collect()
    }
}

impl Audited {
    fn of(event: &Value) -> Self {
        let object = &event["objectRef"];
        Self {
            verb: text(&event["verb"]),
            uri: text(&event["requestURI"]),
            resource: text(&object["resource"]),
            namespace: text(&object["namespace"]),
            name: text(&object["name"]),
            code: event["responseStatus"]["code"].as_u64().unwrap_or_default(),
            impersonated: text(&event["impersonatedUser"]["username"]),
        }
    }

    pub fn is_write(&self) -> bool {
        !matches!(self.verb.as_str(), "get" | "list" | "watch") && super::proxy::has_effect(&self.uri)
    }
}

fn answer(answers: &mut impl BufRead) -> String {
    answers.lines().next().expect("hack/cluster failed; its reason is above").unwrap()
}

impl Deref for Cluster {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if let Ok((child, _)) = self.script.get_mut() {
            child.wait().ok(); // closes its stdin first
        }
    }
}
