//! One test's corner of a cluster.
//!
//! A scene has a unique name, which is also that of its namespace, package, catalog, extension and image prefix. Its
//! extensions select only its catalogs. If the test fails, it prints their status and the controller's log.

use std::ops::Deref;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, LazyLock};

use reqwest::Method;
use serde_json::{Value, json};

use super::{Audited, Bundle, Catalog, Cluster, Condition, Controller, Extension, Fault, Request};
use super::{items, merge, text, until};

/// Dereferences to its [`Cluster`].
pub struct Scene {
    pub name: String,
    pub cluster: Arc<Cluster>,
    controllers: Vec<Arc<Controller>>,
}

impl Scene {
    /// On the shared cluster, under the shared controller.
    pub fn shared() -> Self {
        static CONTROLLER: LazyLock<Arc<Controller>> = LazyLock::new(|| Controller::on(&Cluster::shared()).start());
        Self::on(&Cluster::shared()).under(&CONTROLLER)
    }

    /// With a cluster and a controller of its own.
    pub fn private() -> Self {
        let cluster = Cluster::private();
        Self::on(&cluster).under(&Controller::on(&cluster).start())
    }

    /// On any cluster. Starts no controller.
    pub fn on(cluster: &Arc<Cluster>) -> Self {
        static SCENES: AtomicU32 = AtomicU32::new(1);
        // Of one length, so that no name holds another.
        let name = format!("scene{:04}", SCENES.fetch_add(1, Ordering::Relaxed));
        cluster.create_namespace(&name);
        Self { name, cluster: cluster.clone(), controllers: Vec::new() }
    }

    /// Keeps `controller` alive, and prints its log on failure.
    pub fn under(mut self, controller: &Arc<Controller>) -> Self {
        self.controllers.push(controller.clone());
        self
    }

    pub fn controller(&self) -> &Arc<Controller> {
        &self.controllers[0]
    }

    /// `NAME-suffix`, for a second extension, package, catalog or namespace.
    pub fn named(&self, suffix: &str) -> String {
        format!("{}-{suffix}", self.name)
    }

    /// `NAMESPACE/name`.
    pub fn within(&self, name: &str) -> String {
        format!("{}/{name}", self.name)
    }

    // The publisher.

    pub fn bundle(&self, version: &str) -> Bundle {
        Bundle::sample(&self.name, version)
    }

    pub fn chain(&self, versions: &[&str]) -> Vec<Bundle> {
        Bundle::chain(&self.name, versions)
    }

    /// `HOST:PORT/NAME`, where its images are pulled from.
    pub fn image_prefix(&self) -> String {
        format!("{}/{}", self.registry_proxy.address, self.name)
    }

    /// Pushes the bundles, and the catalog as `PREFIX/catalog:latest`. Returns the catalog's reference by digest.
    pub fn push(&self, catalog: impl Into<Catalog>) -> String {
        let image = catalog.into().push_bundles(&self.registry, &self.registry_proxy.address, &self.name);
        let digest = self.registry.push(&self.within("catalog:latest"), &image);
        format!("{}/catalog@{digest}", self.image_prefix())
    }

    /// Pushes a catalog, points the scene's ClusterCatalog at it, and waits until that serves it.
    #[track_caller]
    pub fn publish(&self, catalog: impl Into<Catalog>) {
        self.publish_as(&self.name, catalog, json!({}));
    }

    /// [`Self::publish`] under any name, with `spec` merged into the ClusterCatalog's.
    #[track_caller]
    pub fn publish_as(&self, name: &str, catalog: impl Into<Catalog>, spec: Value) {
        let reference = self.push(catalog);
        self.apply(&self.catalog_manifest(name, &reference, spec));
        self.serves(name, &reference);
    }

    pub fn catalog_manifest(&self, name: &str, reference: &str, spec: Value) -> Value {
        self.manifest("ClusterCatalog", name, json!({"source": {"type": "Image", "image": {"ref": reference}}}), spec)
    }

    /// Waits until a ClusterCatalog serves this reference by digest.
    #[track_caller]
    pub fn serves(&self, name: &str, reference: &str) {
        until(&format!("catalog {name} to serve {reference}"), || {
            let catalog = self.object("ClusterCatalog", name);
            catalog["status"]["resolvedSource"]["image"]["ref"] == reference
                && Condition::of(&catalog, "Serving").is("True")
        });
    }

    // The user.

    /// Creates the scene's extension, with `spec` merged into a minimal one. Does not wait.
    #[track_caller]
    pub fn install(&self, spec: Value) -> Extension {
        self.install_as(&self.name, &self.name, spec)
    }

    /// Creates it pinned to `version`, and waits until that is reached.
    #[track_caller]
    pub fn install_at(&self, version: &str) -> Extension {
        let extension = self.install(json!({"source": {"catalog": {"version": version}}}));
        extension.reaches(version);
        extension
    }

    #[track_caller]
    pub fn install_as(&self, name: &str, package: &str, spec: Value) -> Extension {
        let extension = Extension::follow(&self.cluster, name);
        self.apply(&self.extension_manifest(name, package, spec));
        extension
    }

    pub fn extension_manifest(&self, name: &str, package: &str, spec: Value) -> Value {
        let catalog = json!({"packageName": package, "selector": {"matchLabels": {"scene": self.name}}});
        let minimal = json!({"namespace": self.name, "source": {"sourceType": "Catalog", "catalog": catalog}});
        self.manifest("ClusterExtension", name, minimal, spec)
    }

    fn manifest(&self, kind: &str, name: &str, mut spec: Value, patch: Value) -> Value {
        merge(&mut spec, patch);
        let metadata = json!({"name": name, "labels": {"scene": self.name}});
        json!({"apiVersion": "olm.operatorframework.io/v1", "kind": kind, "metadata": metadata, "spec": spec})
    }

    // The sample operator.

    pub fn crd_name(&self) -> String {
        format!("widgets.{}.example.com", self.name)
    }

    /// The kind Widget at a version, as the API client takes it.
    pub fn widget_kind(&self, version: &str) -> String {
        format!("{}.example.com/{version}/Widget", self.name)
    }

    /// Applies a Widget in the scene's namespace.
    #[track_caller]
    pub fn widget(&self, version: &str, name: &str, spec: Value) -> Value {
        let (api_version, namespace) = (format!("{}.example.com/{version}", self.name), &self.name);
        let metadata = json!({"name": name, "namespace": namespace});
        self.apply(&json!({"apiVersion": api_version, "kind": "Widget", "metadata": metadata, "spec": spec}))
    }

    /// Applies a suspended CronJob, for a hook. Its Job ends at once: well, unless its image has `failing` in its name.
    pub fn cron_job(&self, namespace: &str, name: &str, container: Value) {
        let mut first = json!({"name": "hook"});
        merge(&mut first, container);
        let template = json!({"spec": {"restartPolicy": "Never", "containers": [first]}});
        let job = json!({"spec": {"backoffLimit": 0, "ttlSecondsAfterFinished": 0, "template": template}});
        let spec = json!({"schedule": "@yearly", "suspend": true, "jobTemplate": job});
        self.apply(&json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"namespace": namespace, "name": name}, "spec": spec}));
    }

    /// The Jobs of a namespace's hooks, each as `before 1.0.0 1.1.0`, sorted.
    pub fn hooks_run(&self, namespace: &str) -> Vec<String> {
        let describe = |job: &Value| {
            let env = &job["spec"]["template"]["spec"]["containers"][0]["env"];
            [&job["metadata"]["labels"]["ratline/hook"], &env[0]["value"], &env[1]["value"]].map(text).join(" ")
        };
        let mut runs = Vec::from_iter(self.list("Job", namespace, "ratline/hook").iter().map(describe));
        runs.sort();
        runs
    }

    pub fn deployment(&self) -> Option<Value> {
        self.get("Deployment", &self.within(&self.name))
    }

    /// The version in the Deployment's image, which says what is applied.
    pub fn deployed(&self) -> Option<String> {
        let image = text(&self.deployment()?["spec"]["template"]["spec"]["containers"][0]["image"]);
        Some(image.rsplit_once(':')?.1.to_owned())
    }

    // The world.

    /// Keeps the pods of a version unready, also those that run already. An empty version holds all.
    pub fn hold(&self, version: &str) {
        self.kubelet.hold(&self.name, version);
    }

    pub fn release(&self, version: &str) {
        self.kubelet.release(&self.name, version);
    }

    /// Injects faults into the pulls of this scene alone.
    pub fn disturb_registry(&self, rule: impl FnMut(&Request) -> Fault + Send + 'static) {
        self.registry_proxy.inject(&self.pull_path(), rule);
    }

    pub fn registry_down(&self) {
        self.disturb_registry(|_| Fault::Down);
    }

    pub fn registry_up(&self) {
        self.registry_proxy.heal(&self.pull_path());
    }

    /// The requests for its images so far.
    pub fn pulls(&self) -> Vec<Request> {
        self.registry_proxy.requests(&self.pull_path())
    }

    fn pull_path(&self) -> String {
        format!("/v2/{}/", self.name)
    }

    /// The controller's writes so far to objects with the scene's name in their own or their namespace's.
    pub fn writes(&self) -> Vec<Audited> {
        self.cluster.writes(&self.name)
    }

    /// Waits for a second without such a write, then checks that none comes for `seconds`.
    #[track_caller]
    pub fn rests(&self, seconds: u64) {
        let writes_within = |seconds| {
            let before = self.writes().len();
            std::thread::sleep(std::time::Duration::from_secs(seconds));
            self.writes().split_off(before)
        };
        until("the controller to stop writing", || writes_within(1).is_empty());
        assert_eq!(writes_within(seconds), [], "the controller wrote at rest");
    }

    fn explain(&self, collections: &[String]) {
        for list in collections.iter().filter_map(|path| self.request(Method::GET, path, None).ok()) {
            for object in items(&list["items"]) {
                let status = serde_yaml::to_string(&object["status"]).unwrap_or_default();
                eprintln!("--- {} {}\nspec: {}\n{status}", object["kind"], object["metadata"]["name"], object["spec"]);
            }
        }
        for path in ["/apis/apps/v1/deployments", "/apis/apps/v1/statefulsets", "/api/v1/pods", "/api/v1/events"] {
            let list = self.request(Method::GET, path, None).unwrap_or_default();
            let is_ours = |it: &&Value| text(&it["metadata"]["namespace"]).starts_with(&self.name);
            for object in items(&list["items"]).iter().filter(is_ours).filter(|it| it["type"] != "Normal") {
                let metadata = &object["metadata"];
                let state = json!([object["status"], object["message"], metadata["ownerReferences"]]);
                eprintln!("--- {path} {} {} {}: {state}", metadata["namespace"], metadata["name"], metadata["uid"]);
            }
        }
        for controller in &self.controllers {
            let log = controller.log();
            let ours = |line: &&str| line.contains(&self.name) || !line.contains("scene");
            let mut lines: Vec<_> = log.lines().rev().filter(ours).take(40).collect();
            lines.reverse();
            eprintln!("--- the end of the controller's log\n{}", lines.join("\n"));
        }
    }
}

impl Deref for Scene {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Drop for Scene {
    fn drop(&mut self) {
        let collections = ["clusterextensions", "clustercatalogs"]
            .map(|plural| format!("/apis/olm.operatorframework.io/v1/{plural}?labelSelector=scene={}", self.name));
        if std::thread::panicking() {
            self.explain(&collections);
        }
        // What is left failing would be retried for as long as the other tests run.
        for path in &collections {
            self.request(Method::DELETE, path, None).ok();
        }
    }
}
