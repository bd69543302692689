//! Two replicas under a seeded mix of edits and faults, with the invariants checked after each. `hack/soak` runs it.
//!
//! The upper end of a range and the approved version only ever rise, so nothing asks for a lower version.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use serde_json::{Value, json};

use crate::rig::{Bundle, Cluster, Controller, Extension, Scene, items, output, text, until};

/// Versions are `1.0.0` to `1.LAST.0`, and are named here by their minor.
const LAST: usize = 11;

fn version(minor: usize) -> String {
    format!("1.{minor}.0")
}

fn minor(version: &str) -> usize {
    version.split('.').nth(1).unwrap().parse().unwrap()
}

/// One extension, and what is known to be true of it.
struct Subject {
    extension: Extension,
    is_manual: bool,
    /// The upper end of its range or, if it is manual, its approved version.
    ceiling: usize,
    /// The highest version that its Deployment has had since the extension was created.
    highest: usize,
    /// The UID of each Widget that was created, by name.
    widgets: BTreeMap<String, Value>,
}

struct Soak {
    rng: Rng,
    scene: Scene,
    replicas: [Arc<Controller>; 2],
    subjects: Vec<Subject>,
    /// Every edge that was ever published.
    edges: BTreeSet<(usize, usize)>,
    hops_checked: BTreeSet<String>,
}

impl Subject {
    fn spec(&self) -> Value {
        match self.is_manual {
            true => json!({"upgrade": {"approval": "Manual", "approvedVersion": version(self.ceiling)}}),
            false => json!({"source": {"catalog": {"version": format!("<={}", version(self.ceiling))}}}),
        }
    }

    fn widget_kind(&self) -> String {
        format!("{}.example.com/v1/Widget", self.extension.name)
    }
}

impl Soak {
    fn start(seed: u64) -> Self {
        let cluster = Cluster::private();
        let replicas = [(); 2].map(|()| Controller::on(&cluster).start());
        let scene = Scene::on(&cluster).under(&replicas[0]).under(&replicas[1]);
        let subject = |(name, is_manual): (&str, bool)| {
            let extension = Extension::follow(&cluster, &scene.named(name));
            Subject { extension, is_manual, ceiling: 0, highest: 0, widgets: BTreeMap::new() }
        };
        let subjects = [("ranged", false), ("manual", true)].map(subject).into();
        let (edges, hops_checked) = Default::default();
        let mut soak = Self { rng: Rng::with_seed(seed), scene, replicas, subjects, edges, hops_checked };
        soak.publish(true);
        for subject in &soak.subjects {
            soak.create(subject);
            until("the first install", || subject.extension.installed().is_some());
        }
        soak
    }

    fn create(&self, subject: &Subject) {
        let name = &subject.extension.name;
        self.scene.apply(&self.scene.extension_manifest(name, name, subject.spec()));
    }

    /// Publishes the same bundles with new edges. Unless the graph must be `connected`, some lead nowhere.
    fn publish(&mut self, connected: bool) {
        let mut bundles: Vec<Bundle> = Vec::new();
        for to in 0..=LAST {
            let replaces = to.checked_sub(if connected || self.rng.u8(..5) > 0 { 1 } else { 2 });
            let skips: Vec<usize> =
                (to.saturating_sub(3)..to).filter(|_| !connected && self.rng.u8(..5) == 0).collect();
            self.edges.extend(replaces.iter().chain(&skips).map(|from| (*from, to)));
            let skips: Vec<String> = skips.into_iter().map(version).collect();
            for Subject { extension, .. } in &self.subjects {
                let bundle =
                    Bundle::sample(&extension.name, &version(to)).config_map(&format!("{}-{}", extension.name, to % 3));
                let bundle = bundle.skips(&skips.iter().map(String::as_str).collect::<Vec<_>>());
                bundles.push(replaces.map_or(bundle.clone(), |from| bundle.replaces(&version(from))));
            }
        }
        let reference = self.scene.push(bundles);
        self.scene.apply(&self.scene.catalog_manifest(&self.scene.name, &reference, json!({})));
    }

    fn act(&mut self) -> &'static str {
        let (at, replica) = (self.rng.usize(..2), self.replicas[self.rng.usize(..2)].clone());
        let name = self.subjects[at].extension.name.clone();
        let scene = &self.scene;
        match self.rng.u8(..40) {
            0..12 => {
                let subject = &mut self.subjects[at];
                subject.ceiling = LAST.min(subject.ceiling + self.rng.usize(1..3));
                subject.extension.edit(subject.spec());
                "edit"
            }
            12..17 => {
                self.publish(false);
                "republish"
            }
            17..22 => {
                replica.respawn();
                "kill"
            }
            22..25 => {
                replica.signal("STOP");
                // Sometimes for longer than the Lease lasts.
                std::thread::sleep(Duration::from_secs(self.rng.u64(1..18)));
                replica.signal("CONT");
                "freeze"
            }
            25 => {
                scene.stop_api_server();
                scene.start_api_server();
                "API outage"
            }
            26..29 => {
                let list = scene.request(reqwest::Method::GET, "/api/v1/namespaces?limit=1", None).unwrap();
                let mut etcdctl = scene.tool("etcdctl");
                etcdctl.current_dir(&scene.dir).args(["--endpoints=unix://etcd:0", "--command-timeout=60s", "compact"]);
                // Something has to be written, since etcd refuses to compact twice at one revision.
                scene.create_namespace(&format!("before-compaction-{}", text(&list["metadata"]["resourceVersion"])));
                output(etcdctl.arg(text(&list["metadata"]["resourceVersion"])));
                "compaction"
            }
            29..33 => {
                scene.try_delete(self.rng.choice(["Deployment", "ServiceAccount"]).unwrap(), &scene.within(&name)).ok();
                "delete an object"
            }
            33..35 => {
                self.subjects[at].extension.uninstall();
                self.subjects[at].highest = 0;
                self.create(&self.subjects[at]);
                "delete and create the extension"
            }
            _ => {
                let widget = format!("w{}", self.subjects[at].widgets.len());
                let metadata = json!({"namespace": scene.name, "name": widget});
                let object =
                    json!({"apiVersion": format!("{name}.example.com/v1"), "kind": "Widget", "metadata": metadata});
                // The kind may not be served yet.
                if let Ok(created) = scene.try_apply(&object) {
                    self.subjects[at].widgets.insert(widget, created["metadata"]["uid"].clone());
                }
                "create a Widget"
            }
        }
    }

    fn check(&mut self) {
        for subject in &mut self.subjects {
            let name = &subject.extension.name;
            if let Some(deployment) = self.scene.get("Deployment", &self.scene.within(name)) {
                let image = text(&deployment["spec"]["template"]["spec"]["containers"][0]["image"]);
                let running = minor(image.rsplit_once(':').unwrap().1);
                assert!(running >= subject.highest, "{name} went down from 1.{} to 1.{running}", subject.highest);
                assert!(running <= subject.ceiling, "{name} is at 1.{running}, above 1.{}", subject.ceiling);
                subject.highest = running;
            }
            let history =
                subject.extension.record().map(|record| record.release["history"].clone()).unwrap_or_default();
            for pair in items(&history).windows(2).filter(|pair| pair[1]["kind"] == "Upgrade") {
                let hop = (minor(&text(&pair[0]["version"])), minor(&text(&pair[1]["version"])));
                assert!(self.edges.contains(&hop), "{name} took {hop:?}, which is no edge: {history}");
                self.hops_checked.insert(format!("{name} {}", pair[1]));
            }
            for (widget, uid) in &subject.widgets {
                let live = self.scene.object(&subject.widget_kind(), &self.scene.within(widget));
                assert_eq!(&live["metadata"]["uid"], uid, "{name} lost {widget}");
            }
        }
    }

    /// With the faults over and a path published, each extension reaches the end, is whole, and causes no more writes.
    fn comes_to_rest(&mut self) {
        self.publish(true);
        for subject in &mut self.subjects {
            subject.ceiling = LAST;
            subject.extension.edit(subject.spec());
        }
        for Subject { extension, .. } in &self.subjects {
            let patience = crate::rig::PATIENCE * 4;
            crate::rig::eventually_within(patience, "the last version", || {
                extension.installed().filter(|it| *it == version(LAST))
            });
            extension.reaches(&version(LAST));
            extension.shows("Ready", "True");
            until("each object once", || {
                ["Deployment", "ServiceAccount", "ConfigMap"].iter().all(|kind| extension.owned(kind).len() == 1)
            });
        }
        self.check();
        self.scene.rests(3);
        assert!(
            self.replicas.iter().all(|replica| replica.exit_status().is_none() && !replica.log().contains("panicked"))
        );
    }
}

#[test]
#[ignore = "takes minutes; hack/soak runs it"]
fn the_invariants_hold_under_edits_and_faults() {
    let setting = |name: &str, default: u64| std::env::var(name).map_or(default, |number| number.parse().unwrap());
    let seed = setting("SOAK_SEED", 1);
    let mut soak = Soak::start(seed);
    let end = Instant::now() + Duration::from_secs(setting("SOAK_SECONDS", 300));
    let mut done: BTreeMap<&str, usize> = BTreeMap::new();
    while Instant::now() < end {
        let action = soak.act();
        println!("{action}");
        *done.entry(action).or_default() += 1;
        std::thread::sleep(Duration::from_millis(soak.rng.u64(..6000)));
        soak.check();
    }
    soak.comes_to_rest();
    assert!(!soak.hops_checked.is_empty());
    println!("seed {seed} passed: {} hops checked, after {done:?}", soak.hops_checked.len());
}
