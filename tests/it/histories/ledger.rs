//! The oracle: what others have written into one tenant's namespace, and the versions that have run there.
//!
//! It knows Kubernetes and the manual, and nothing of ratline's code. A loss cannot be undone, so looking whenever
//! things are at rest misses none. Versions pass by, so those are watched.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use reqwest::Method;
use serde_json::{Value, json};

use super::server::once_served;
use crate::rig::{Scene, Watch, eventually, items, text};

pub const CLAIM: &str = "v1/PersistentVolumeClaim";
pub const DATABASE: &str = "apps/v1/StatefulSet";

pub struct Ledger {
    namespace: String,
    /// By name, as they were written.
    pub widgets: BTreeMap<String, Value>,
    pub claims: Vec<String>,
    pub has_filled_secret: bool,
    /// Each is named as the account that it runs as.
    pub databases: Vec<String>,
    /// The user has asked for something that needs no edge.
    pub may_jump: bool,
    /// The versions that `allowDowngradeTo` has named.
    pub may_go_down_to: Vec<usize>,
    /// No version above this may run: it is not approved, or its backup fails.
    pub ceiling: Option<usize>,
    /// `allowSubjects` has named the group at some time.
    pub has_allowed_outsiders: bool,
    /// The digests were listed before any tag had moved.
    pub is_locked: bool,
    /// How often something has happened after which a hook may run again for the same hop.
    pub hook_repeats: usize,
    /// The minor versions that the Deployment has had.
    ran: Arc<Mutex<Vec<usize>>>,
    _watch: Watch,
}

pub fn minor_of(deployment: &Value) -> usize {
    let manager =
        items(&deployment["spec"]["template"]["spec"]["containers"]).iter().find(|it| it["name"] == "manager");
    minor(&text(&manager.unwrap()["image"]))
}

/// Of a version, or of an image whose tag is one.
pub fn minor(version: &str) -> usize {
    version.rsplit('.').nth(1).unwrap().parse().unwrap()
}

fn is_allowed(scene: &Scene, review: Value) -> bool {
    let path = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
    scene.request(Method::POST, path, Some(("application/json", &json!({"spec": review})))).unwrap()["status"]["allowed"]
        == true
}

/// The versions that the Widgets' CRD serves, each with the fields of its `spec`.
pub fn served(scene: &Scene) -> Vec<(String, Vec<String>)> {
    let crd = scene.get("CustomResourceDefinition", &scene.crd_name()).unwrap_or_default();
    let fields = |version: &Value| {
        let properties = version["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"].as_object();
        properties.into_iter().flatten().map(|(name, _)| name.clone()).collect()
    };
    items(&crd["spec"]["versions"])
        .iter()
        .filter(|it| it["served"] == true)
        .map(|it| (text(&it["name"]), fields(it)))
        .collect()
}

impl Ledger {
    pub fn open(scene: &Scene, namespace: &str) -> Self {
        let ran: Arc<Mutex<Vec<usize>>> = Arc::default();
        let noted = ran.clone();
        let watch = scene
            .watch("Deployment", namespace, "", move |_, deployment| noted.lock().unwrap().push(minor_of(deployment)));
        let (widgets, claims, databases) = Default::default();
        Self {
            namespace: namespace.to_owned(),
            widgets,
            claims,
            has_filled_secret: false,
            databases,
            may_jump: false,
            may_go_down_to: Vec::new(),
            ceiling: None,
            has_allowed_outsiders: false,
            is_locked: false,
            hook_repeats: 0,
            ran,
            _watch: watch,
        }
    }

    /// No data is left that an operator has run on.
    pub fn forget_versions(&mut self) {
        self.ran.lock().unwrap().clear();
        self.may_jump = false;
    }

    /// `installed` is what the record has said. Only a version that was never installed is gone back from.
    pub fn check_versions(&self, installed: &[String], highest_pin: usize) {
        let mut ran = self.ran.lock().unwrap().clone();
        ran.dedup();
        assert!(ran.iter().all(|minor| *minor <= highest_pin), "a version ran that nobody asked for: {ran:?}");
        if !self.may_jump {
            let is_allowed = |pair: &[usize]| pair[1] < pair[0] && self.may_go_down_to.contains(&pair[1]);
            let has_edge = |pair: &[usize]| pair[0].abs_diff(pair[1]) == 1 || is_allowed(pair);
            assert!(ran.windows(2).all(has_edge), "a hop followed no edge: {ran:?}");
            let installed = Vec::from_iter(installed.iter().map(|version| minor(version)));
            let rises = |pair: &[usize]| pair[0] < pair[1] || is_allowed(pair);
            assert!(installed.windows(2).all(rises), "the installed version went down: {installed:?}");
        }
        let is_below = self.ceiling.is_none_or(|ceiling| ran.last().is_none_or(|minor| *minor <= ceiling));
        assert!(is_below, "a hop has passed an approval or a failed backup: {ran:?}");
    }

    pub fn highest_run(&self) -> usize {
        self.ran.lock().unwrap().iter().copied().max().unwrap_or_default()
    }

    /// What the spec's fields promise.
    pub fn check_promises(&self, scene: &Scene) {
        let within = |name: &str| format!("{}/{name}", self.namespace);
        assert!(!self.is_locked || !scene.exists("ConfigMap", &within("moved")), "a locked hop has followed a tag");
        let outsider = json!({"groups": ["outsiders"], "resourceAttributes": {"namespace": self.namespace, "verb": "get", "resource": "secrets"}});
        assert!(self.has_allowed_outsiders || !is_allowed(scene, outsider), "an outsider may read Secrets");
        let mut ran = self.ran.lock().unwrap().clone();
        ran.dedup();
        for runs in scene.hooks_run(&self.namespace).chunk_by(|a, b| a == b) {
            let hops = ran.iter().filter(|it| **it == minor(runs[0].rsplit(' ').next().unwrap())).count();
            assert!(runs.len() <= hops + self.hook_repeats, "a hook has run twice: {runs:?}");
        }
    }

    pub fn check_data(&self, scene: &Scene) {
        let within = |name: &str| format!("{}/{name}", self.namespace);
        let served = served(scene);
        assert!(self.widgets.is_empty() || !served.is_empty(), "the Widgets' CRD is gone");
        for ((name, written), (version, _)) in
            self.widgets.iter().flat_map(|it| served.iter().map(move |version| (it, version)))
        {
            let kind = scene.widget_kind(version);
            let path = eventually("the version to be served", || scene.path(&kind, &within(name)).ok());
            let live = once_served(|| scene.request(Method::GET, &path, None))
                .unwrap_or_else(|refused| panic!("a Widget is lost: {refused:?}"));
            assert_eq!(live["metadata"]["uid"], written["metadata"]["uid"], "a Widget was replaced");
            for (field, value) in written["spec"].as_object().unwrap() {
                assert_eq!(&live["spec"][field], value, "a Widget has lost a value: {name} {field}");
            }
            let edit = json!({"metadata": {"labels": {"touched": "yes"}}});
            let tried = once_served(|| {
                scene.request(
                    Method::PATCH,
                    &format!("{path}?dryRun=All"),
                    Some(("application/merge-patch+json", &edit)),
                )
            });
            assert!(tried.is_ok(), "a Widget takes no write: {tried:?}");
        }
        for name in &self.claims {
            let is_there =
                scene.get(CLAIM, &within(name)).is_some_and(|claim| claim["metadata"]["deletionTimestamp"].is_null());
            assert!(is_there, "a claim is lost: {name}");
        }
        if self.has_filled_secret {
            assert_eq!(
                scene.get("Secret", &within("login")).unwrap_or_default()["data"]["KEY"],
                "bWluZQ==",
                "a Secret's value is lost"
            );
        }
        for account in &self.databases {
            assert!(scene.exists("ServiceAccount", &within(account)), "a database could not restart: {account}");
            let user = format!("system:serviceaccount:{}:{account}", self.namespace);
            let review = json!({"user": user, "resourceAttributes": {"verb": "list", "resource": "configmaps"}});
            assert!(is_allowed(scene, review), "a database has lost its rights: {account}");
        }
    }
}
