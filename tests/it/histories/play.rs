//! Plays one history on a cluster. Edits and kills come at any moment; others write only while ratline is at rest.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::draw::{Action, Change, History, version};
use super::ledger::{CLAIM, DATABASE, Ledger, minor, minor_of, served};
use super::publisher::Publisher;
use super::server;
use crate::bundles::inline;
use crate::rig::{Condition, Extension, PATIENCE, Scene, Watch, eventually_within, items, text, until};

/// A refusal that stands for so long counts as rest, although it does not say that it waits.
const LONG: Duration = Duration::from_secs(15);
/// With many histories on one cluster, asking any more often would be much of the API server's work.
const POLL: Duration = Duration::from_millis(150);

struct Tenant {
    /// Also the name of its namespace.
    extension: Extension,
    ledger: Ledger,
    /// `None` for no version.
    pin: Option<usize>,
    highest_pin: usize,
    /// A waiver has left its Widgets without an operator.
    has_waived: bool,
    _server: Watch,
}

struct Play<'a> {
    history: &'a History,
    scene: &'a Scene,
    publisher: Publisher<'a>,
    tenants: Vec<Tenant>,
    /// Nothing has been done to ratline since it was last seen at rest.
    is_resting: bool,
}

pub fn play(history: &History, scene: &Scene) {
    let tenant = |number: usize| {
        let name = scene.named(&number.to_string());
        scene.create_namespace(&name);
        Tenant {
            extension: Extension::follow(&scene.cluster, &name),
            ledger: Ledger::open(scene, &name),
            pin: Some(0),
            highest_pin: 0,
            has_waived: false,
            _server: server::start(scene, &name),
        }
    };
    let (publisher, tenants) = (Publisher::start(history, scene), (0..history.tenants).map(tenant).collect());
    let mut play = Play { history, scene, publisher, tenants, is_resting: false };
    (0..history.tenants).for_each(|at| play.install(at, json!({})));
    for (number, (at, action)) in history.actions.iter().enumerate() {
        play.act(*at, action, &format!("made{number}"));
    }
    (0..history.tenants).for_each(|at| play.edit(at, json!({"paused": null})));
    play.rest();
    play.tenants.iter().for_each(|tenant| play.check_end(tenant));
    play.check_shared_role();
}

/// Whether it says that it waits for a person, another extension or its operands.
fn has_to_wait(extension: &Value) -> bool {
    let why = Condition::of(extension, "Progressing").message;
    Condition::of(extension, "Stalled").is("True")
        || Condition::of(extension, "UpgradeAvailable").is("True/HeldBy")
        || (Condition::of(extension, "UpgradeAvailable").is("True/AwaitingApproval") && why.contains("approvedVersion"))
        || ["-provider", "belongs to ClusterExtension"].iter().any(|neighbour| why.contains(neighbour))
        || awaits_operands(&why)
}

/// That counts as rolling out for half an hour, and only then as a stall.
fn awaits_operands(message: &str) -> bool {
    message.contains("were ready before the step and are not now")
}

impl Play<'_> {
    fn install(&mut self, at: usize, mut spec: Value) {
        let Tenant { extension: Extension { name, .. }, pin, ledger, .. } = &mut self.tenants[at];
        if self.history.tenants > 1 {
            crate::rig::merge(&mut spec, inline(json!({"watchNamespace": name})));
        }
        let pinned = version(*pin.get_or_insert(self.history.releases.len() - 1));
        crate::rig::merge(&mut spec, json!({"namespace": name, "source": {"catalog": {"version": pinned}}}));
        ledger.ceiling = None;
        ledger.is_locked = false;
        self.scene.apply(&self.scene.extension_manifest(name, &self.scene.name, spec));
        self.is_resting = false;
        self.rest();
        // A first install that has not ended gives way to any pick.
        let tenant = &mut self.tenants[at];
        tenant.ledger.may_jump |= tenant.extension.installed().is_none() || tenant.has_waived;
    }

    fn edit(&mut self, at: usize, patch: Value) {
        self.tenants[at].extension.edit(patch);
        self.is_resting = false;
    }

    fn pin(&mut self, at: usize, pin: Option<usize>, mut more: Value) {
        let tenant = &mut self.tenants[at];
        tenant.pin = pin;
        tenant.highest_pin = tenant.highest_pin.max(pin.unwrap_or(self.history.releases.len() - 1));
        more["source"] = json!({"catalog": {"version": pin.map(version)}});
        self.edit(at, more);
    }

    /// Waits until no step is under way, and has the ledgers checked.
    fn rest(&mut self) {
        if std::mem::replace(&mut self.is_resting, true) {
            return;
        }
        // By name, since for a list the API server would decode the extensions of all histories.
        let neighbours = ["provider", "twin"].map(|role| self.scene.named(role));
        let mut names = Vec::from_iter(neighbours.into_iter().filter(|it| self.scene.exists("ClusterExtension", it)));
        names.extend(self.tenants.iter().map(|tenant| tenant.extension.name.clone()));
        let (mut before, mut since) = (Vec::new(), Instant::now());
        // One edit can ask for six hops with two hooks each, while other histories keep killing the controller.
        eventually_within(PATIENCE * 4, "the extensions to come to rest", || {
            std::thread::sleep(POLL);
            let objects = Vec::from_iter(names.iter().filter_map(|name| self.scene.get("ClusterExtension", name)));
            let state = |object: &Value| {
                let is_hooked = Condition::of(object, "UpgradeAvailable").is("True/AwaitingHook");
                (Condition::of(object, "Progressing"), has_to_wait(object), is_hooked)
            };
            let now = Vec::from_iter(objects.iter().map(state));
            if now != before {
                (before, since) = (now.clone(), Instant::now());
            }
            // A fault that passes looks like a refusal for a moment, and one tenant's step may let another's go on.
            let is_doubtful = now.len() > 1 || now.iter().any(|(it, ..)| !it.is("True/Succeeded"));
            let is_busy = |(it, has_to_wait, is_hooked): &(Condition, bool, bool)| {
                let is_retrying = it.is("True/Retrying") && !has_to_wait && since.elapsed() < LONG;
                let is_rolling_out = it.is("True/RollingOut") && !awaits_operands(&it.message);
                !it.is_current || is_rolling_out || is_retrying || *is_hooked
            };
            // After a kill, the status may not tell yet of a step that has begun.
            let has_untold_step = |Tenant { extension, .. }: &Tenant| {
                extension.record().is_some_and(|record| record.release["pending"].is_object())
                    && extension.condition("Progressing").is("True")
                    && !has_to_wait(&extension.object())
                    && since.elapsed() < LONG
            };
            let is_at_rest = !now.iter().any(is_busy)
                && (!is_doubtful || since.elapsed() > Duration::from_secs(1))
                && !self.tenants.iter().any(has_untold_step);
            is_at_rest.then_some(())
        });
        for Tenant { extension, ledger, highest_pin, .. } in &self.tenants {
            ledger.check_data(self.scene);
            ledger.check_promises(self.scene);
            ledger.check_versions(&extension.history(), *highest_pin);
        }
    }

    fn act(&mut self, at: usize, action: &Action, name: &str) {
        static KILLING: Mutex<()> = Mutex::new(());
        let upgrade = |fields: Value| json!({"upgrade": fields});
        match action {
            Action::Pin(minor) => self.pin(at, Some(*minor), json!({})),
            // A first install takes the highest version of any channel.
            Action::Unpin if self.tenants[at].extension.installed().is_none() => {}
            Action::Unpin => self.pin(at, None, json!({})),
            Action::Downgrade(minor) => {
                self.tenants[at].ledger.may_go_down_to.push(*minor);
                self.pin(at, Some(*minor), upgrade(json!({"allowDowngradeTo": version(*minor)})));
            }
            Action::Approve(minor) => self.limit(at, *minor, upgrade(json!({"approvedVersion": minor.map(version)}))),
            Action::Hooks(image) => self.set_hooks(at, image.as_deref()),
            Action::Lock => {
                self.tenants[at].ledger.is_locked |= !self.publisher.has_moved_tags;
                self.edit(at, json!({"source": {"catalog": {"digests": self.publisher.digests}}}));
            }
            Action::OnFailure(policy) => self.edit(at, upgrade(json!({"onFailure": policy}))),
            Action::Pause(is_paused) => self.edit(at, json!({"paused": is_paused})),
            Action::Config(level) => self.edit(
                at,
                inline(json!({"deploymentConfig": {"env": [{"name": "LEVEL", "value": level.to_string()}]}})),
            ),
            Action::Ignore => self
                .edit(at, inline(json!({"ignore": [{"target": {"kind": "Deployment"}, "paths": ["/spec/replicas"]}]}))),
            Action::Operands(is_default) => {
                self.edit(at, upgrade(json!({"operands": (!is_default).then_some([0; 0])})))
            }
            Action::AllowSubjects(allows) => {
                self.tenants[at].ledger.has_allowed_outsiders |= allows;
                let subjects = Vec::from_iter(allows.then(|| json!({"kind": "Group", "name": "outsiders"})));
                self.edit(at, json!({"install": {"allowSubjects": subjects}}));
            }
            Action::Kill => {
                let _alone = KILLING.lock().unwrap();
                self.scene.controller().restart();
            }
            Action::Republish(first, last) => {
                self.publisher.publish(*first, *last);
                self.settle();
            }
            Action::MoveTags => self.publisher.move_tags(),
            Action::Provider(is_there) => self.neighbour("provider", *is_there),
            Action::Twin(is_there) => self.neighbour("twin", *is_there),
            Action::Reinstall(policy, pin) => self.reinstall(at, policy, *pin),
            Action::TakeOver => self.take_over(at),
            Action::PasteWayOut(choice) => self.paste_way_out(at, *choice),
            _ => {
                self.rest();
                self.write(at, action, name);
            }
        }
    }

    /// After a change that no generation shows. An edit that changes nothing gives each extension a new one.
    fn settle(&mut self) {
        (0..self.tenants.len())
            .for_each(|at| self.edit(at, json!({"progressDeadlineMinutes": fastrand::u32(100..700)})));
    }

    /// Makes an edit after which no hop may begin above `ceiling`.
    fn limit(&mut self, at: usize, ceiling: Option<usize>, patch: Value) {
        self.tenants[at].ledger.ceiling = None;
        self.edit(at, patch);
        self.rest();
        let Tenant { extension, ledger, .. } = &mut self.tenants[at];
        // A hop that replaces a failed one runs no hook, and a paused step has yet to be applied.
        if extension.condition("Progressing").is("True/Succeeded") && extension.condition("Available").is("True") {
            ledger.ceiling = ceiling.map(|ceiling| ceiling.max(ledger.highest_run()));
        }
    }

    fn set_hooks(&mut self, at: usize, image: Option<&str>) {
        let Tenant { extension, ledger, .. } = &mut self.tenants[at];
        ledger.hook_repeats += 1;
        for name in image.into_iter().chain(["smoke"]) {
            self.scene.cron_job(&extension.name, name, json!({"image": name}));
        }
        let patch = json!({"upgrade": {"hooks": image.map(|before| json!({"before": before, "after": "smoke"}))}});
        if image == Some("failing") {
            return self.limit(at, Some(0), patch);
        }
        ledger.ceiling = None;
        self.edit(at, patch);
    }

    fn neighbour(&mut self, role: &str, is_there: bool) {
        let (scene, name) = (self.scene, self.scene.named(role));
        if is_there {
            scene.apply(&scene.extension_manifest(&name, &name, json!({})));
            until("the neighbour's answer", || {
                let progressing = Condition::of(&scene.object("ClusterExtension", &name), "Progressing");
                progressing.is_current && !progressing.is("True/RollingOut")
            });
        } else if scene.try_delete("ClusterExtension", &name).is_ok() {
            scene.gone("ClusterExtension", &name);
        }
        self.settle();
    }

    fn take_over(&mut self, at: usize) {
        self.rest();
        let (scene, tenant) = (self.scene, &mut self.tenants[at]);
        let is_alone = !scene.exists("ClusterExtension", &scene.named("twin"));
        let (Some(installed), true) =
            (tenant.extension.installed(), is_alone && tenant.extension.condition("Ready").is("True"))
        else {
            return;
        };
        tenant.extension.edit(json!({"uninstall": {"policy": "Orphan"}}));
        tenant.extension.uninstall();
        let kinds = "CustomResourceDefinition ClusterRole ClusterRoleBinding Role RoleBinding ServiceAccount Secret ConfigMap \
                     Service Deployment StatefulSet Job ValidatingWebhookConfiguration";
        let own_kinds = served(scene).pop().map(|(version, _)| scene.widget_kind(&version));
        for kind in kinds.split(' ').chain(own_kinds.as_deref()) {
            for object in
                tenant.extension.owned(kind).iter().filter(|it| it["metadata"]["labels"]["ratline/hook"].is_null())
            {
                let marks =
                    ["olm.operatorframework.io/owner-kind", "olm.operatorframework.io/owner-name", "ratline/orphan-of"];
                let labels = Value::from_iter(marks.map(|label| (label, Value::Null)));
                let name = format!("{}/{}", text(&object["metadata"]["namespace"]), text(&object["metadata"]["name"]));
                server::once_served(|| scene.try_patch(kind, &name, json!({"metadata": {"labels": labels}}))).unwrap();
            }
        }
        tenant.pin = Some(minor(&installed));
        tenant.ledger.hook_repeats += 1;
        self.install(at, json!({"install": {"takeOver": "All"}}));
    }

    fn reinstall(&mut self, at: usize, policy: &str, pin: usize) {
        self.rest();
        let (scene, tenant) = (self.scene, &mut self.tenants[at]);
        let name = tenant.extension.name.clone();
        // A release that has left the CRD to another package looks after no data.
        let deployment = scene.get("Deployment", &format!("{name}/{}", scene.name));
        let has_left_crd = deployment.is_some_and(|it| self.history.has(minor_of(&it), Change::NoCrd));
        tenant.extension.edit(json!({"uninstall": {"policy": policy}, "paused": null}));
        tenant.extension.uninstall();
        scene
            .list("Job", &name, "ratline/hook")
            .iter()
            .for_each(|job| scene.delete("Job", &format!("{name}/{}", text(&job["metadata"]["name"]))));
        until("the hooks' Jobs to go", || scene.hooks_run(&name).is_empty());
        if policy == "DeleteAll" {
            tenant.ledger.databases.iter().for_each(|database| scene.delete(DATABASE, &format!("{name}/{database}")));
            let Ledger { has_allowed_outsiders, .. } = tenant.ledger;
            tenant.ledger = Ledger::open(scene, &name);
            tenant.ledger.has_allowed_outsiders = has_allowed_outsiders;
        }
        tenant.pin = Some(pin);
        tenant.highest_pin = tenant.highest_pin.max(pin);
        if tenant.ledger.widgets.is_empty() || tenant.has_waived || has_left_crd {
            tenant.ledger.forget_versions();
            (tenant.extension, tenant.pin) = (Extension::follow(&scene.cluster, &name), Some(0));
        }
        self.install(at, json!({}));
    }

    fn paste_way_out(&mut self, at: usize, choice: usize) {
        self.rest();
        let offered = |tenant: &Tenant| items(&tenant.extension.status()["waysOut"]).to_vec();
        let Some(way_out) = offered(&self.tenants[at]).into_iter().cycle().nth(choice) else { return };
        let patch = text(&way_out["patch"]);
        for tenant in self.tenants.iter_mut().filter(|_| patch.contains("waive")) {
            tenant.has_waived |= patch.contains("\"^\"");
            for spec in tenant.ledger.widgets.values_mut().filter_map(|widget| widget["spec"].as_object_mut()) {
                spec.retain(|field, _| !patch.contains(field) && !tenant.has_waived);
            }
        }
        let (tenant, mut edit) = (&mut self.tenants[at], serde_json::from_str::<Value>(&patch).unwrap());
        let (ledger, spec) = (&mut tenant.ledger, edit["spec"].take());
        ledger.may_jump |= patch.contains("SelfCertified");
        ledger.has_allowed_outsiders |= patch.contains("allowSubjects");
        ledger.is_locked &= !patch.contains("digests");
        ledger.may_go_down_to.extend(spec["upgrade"]["allowDowngradeTo"].as_str().map(minor));
        if patch.contains("approvedVersion") || patch.contains("hooks") {
            ledger.ceiling = None;
        }
        if let Some(pin) = spec["source"]["catalog"]["version"].as_str().map(minor) {
            tenant.pin = Some(pin);
            tenant.highest_pin = tenant.highest_pin.max(pin);
        }
        self.edit(at, spec);
        self.rest();
        assert!(!offered(&self.tenants[at]).contains(&way_out), "a way out has not helped: {way_out}");
    }

    /// What an operator, an admin or a restore tool writes.
    fn write(&mut self, at: usize, action: &Action, name: &str) {
        let waivers =
            String::from_iter(self.tenants.iter().map(|it| it.extension.object()["spec"]["install"].to_string()));
        let (scene, Tenant { extension, ledger, .. }) = (self.scene, &mut self.tenants[at]);
        let namespace = &extension.name;
        let Some(mut deployment) = scene.get("Deployment", &format!("{namespace}/{}", scene.name)) else { return };
        let owned_by = |kind: &str| {
            let (api_version, owners) = match kind {
                "Deployment" => ("apps/v1", scene.list(kind, namespace, "")),
                "ClusterRole" => ("rbac.authorization.k8s.io/v1", extension.owned(kind)),
                _ => ("v1", extension.owned(kind)),
            };
            let reference = |it: &Value| json!({"apiVersion": api_version, "kind": kind, "name": it["metadata"]["name"], "uid": it["metadata"]["uid"]});
            json!({"namespace": namespace, "name": name, "ownerReferences": Vec::from_iter(owners.first().map(reference))})
        };
        let ready = |is_ready: bool| json!({"conditions": [{"type": "Ready", "status": if is_ready { "True" } else { "False" }}]});
        match action {
            Action::Widget(owner) => {
                // An operator makes Widgets only while it knows them.
                let knows_them =
                    !self.history.has(minor_of(&deployment), Change::NoCrd) && extension.installed().is_some();
                let Some((version, fields)) = served(scene).pop().filter(|_| knows_them) else { return };
                // A waiver that stays in a spec counts again when its hop is taken again, after a way down.
                let fields = fields.into_iter().filter(|field| *field != "field1" && !waivers.contains(field));
                let spec = Value::from_iter(fields.map(|field| (field, name)));
                let api_version = format!("{}.example.com/{version}", scene.name);
                let widget = json!({"apiVersion": api_version, "kind": "Widget", "metadata": owned_by(owner), "spec": spec, "status": ready(true)});
                until("the version to be served", || scene.path(&scene.widget_kind(&version), "").is_ok());
                let mut widget = server::once_served(|| scene.try_apply(&widget)).expect("a Widget cannot be made");
                widget["spec"] = spec;
                ledger.widgets.insert(name.to_owned(), widget);
            }
            Action::WidgetsReady(is_ready) => {
                for (name, (version, _)) in ledger.widgets.keys().zip(served(scene).into_iter().cycle()) {
                    let status = json!({"status": ready(*is_ready)});
                    server::once_served(|| {
                        scene.try_patch(&scene.widget_kind(&version), &format!("{namespace}/{name}"), status.clone())
                    })
                    .expect("a Widget takes no write");
                }
                self.settle();
            }
            Action::Claim(owner) => {
                let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
                scene.apply(&json!({"apiVersion": "v1", "kind": CLAIM.trim_start_matches("v1/"), "metadata": owned_by(owner), "spec": spec}));
                ledger.claims.push(name.to_owned());
            }
            Action::FillSecret => {
                ledger.has_filled_secret |= scene
                    .try_patch("Secret", &format!("{namespace}/login"), json!({"stringData": {"KEY": "mine"}}))
                    .is_ok();
            }
            Action::Database => {
                let (account, labels) = (self.history.account(minor_of(&deployment)), json!({"app": "database"}));
                let pod =
                    json!({"serviceAccountName": account, "containers": [{"name": "db", "image": "example.com/db"}]});
                let spec = json!({"replicas": 0, "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
                if !ledger.databases.contains(&account) {
                    scene.apply(&json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"namespace": namespace, "name": account}, "spec": spec}));
                    ledger.databases.push(account);
                }
            }
            _ => {
                let metadata = json!({"namespace": namespace, "name": scene.name, "resourceVersion": deployment["metadata"]["resourceVersion"]});
                // If it has changed since it was read, nothing is restored.
                scene.try_apply(&json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": deployment["spec"].take()})).ok();
            }
        }
    }

    /// Once all tenants are Ready, it has their rules and no others.
    fn check_shared_role(&self) {
        let path = |Tenant { extension, .. }: &Tenant| {
            let installed = extension.installed().filter(|_| extension.condition("Ready").is("True"));
            installed.map(|version| self.history.shared_path(minor(&version)))
        };
        until("a shared role to have just its tenants' rules", || {
            let role = self.scene.get("ClusterRole", &self.scene.named("shared")).unwrap_or_default();
            let live = BTreeSet::from_iter(items(&role["rules"]).iter().map(|rule| text(&rule["nonResourceURLs"][0])));
            self.tenants.iter().map(path).collect::<Option<BTreeSet<String>>>().is_none_or(|wanted| wanted == live)
        });
    }

    /// It has what was asked for, whole, or says why not.
    fn check_end(&self, Tenant { extension, pin, .. }: &Tenant) {
        let object = extension.object();
        if !Condition::of(&object, "Ready").is("True") {
            let why = Condition::of(&object, "Progressing").message;
            return until(&format!("a stall, or Ready: {why}"), || {
                has_to_wait(&extension.object()) || extension.condition("Ready").is("True")
            });
        }
        let deployment = self.scene.object("Deployment", &format!("{}/{}", extension.name, self.scene.name));
        let minor = minor_of(&deployment);
        assert!(
            pin.is_none_or(|pin| pin == minor) || !Condition::of(&object, "UpgradeAvailable").is("False"),
            "it is Ready at another version"
        );
        let containers = items(&deployment["spec"]["template"]["spec"]["containers"]);
        assert_eq!(
            containers.len(),
            1 + usize::from(self.history.has(minor, Change::Sidecar)),
            "a dropped sidecar has stayed"
        );
        let rules = self.scene.object("ClusterRole", &self.scene.named("shared"))["rules"].to_string();
        let is_paused = self.tenants.iter().any(|it| !it.extension.condition("Available").is("True"));
        assert!(
            is_paused || rules.contains(&format!("{:?}", self.history.shared_path(minor))),
            "a shared role lacks a tenant's rule: {rules}"
        );
        let is_held = Condition::of(&object, "Progressing").message.contains("these CRDs stay");
        if !self.history.has(minor, Change::NoCrd) && !is_held && self.tenants.len() == 1 {
            assert_eq!(
                served(self.scene).pop().unwrap_or_default().1,
                self.history.fields(minor),
                "the CRD is not the bundle's"
            );
        }
    }
}
