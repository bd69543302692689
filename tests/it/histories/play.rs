//! Plays one history on a cluster. Edits and kills come at any moment; others write only while ratline is at rest.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::draw::{Action, Change, History, version};
use super::ledger::{CLAIM, DATABASE, Ledger, minor_of, served};
use crate::bundles::inline;
use crate::rig::{Condition, Extension, Scene, items, text, until};

struct Tenant {
    /// Also the name of its namespace.
    extension: Extension,
    ledger: Ledger,
    pin: usize,
    highest_pin: usize,
    /// A waiver has left its Widgets without an operator.
    has_waived: bool,
}

struct Play<'a> {
    history: &'a History,
    scene: &'a Scene,
    tenants: Vec<Tenant>,
}

pub fn play(history: &History, scene: &Scene) {
    scene.publish(Vec::from_iter((0..history.releases.len()).map(|minor| history.bundle(&scene.name, minor))));
    let tenant = |number: usize| {
        let name = scene.named(&number.to_string());
        scene.create_namespace(&name);
        Tenant {
            extension: Extension::follow(&scene.cluster, &name),
            ledger: Ledger::open(scene, &name),
            pin: 0,
            highest_pin: 0,
            has_waived: false,
        }
    };
    let mut play = Play { history, scene, tenants: (0..history.tenants).map(tenant).collect() };
    (0..history.tenants).for_each(|at| play.install(at));
    for (number, (at, action)) in history.actions.iter().enumerate() {
        play.act(*at, action, &format!("made{number}"));
    }
    play.tenants.iter().for_each(|tenant| tenant.extension.edit(json!({"paused": null})));
    play.rest();
    play.tenants.iter().for_each(|tenant| play.check_end(tenant));
}

/// Whether it says that it waits for a person, or for another extension.
fn has_to_wait(extension: &Value) -> bool {
    Condition::of(extension, "Stalled").is("True") || Condition::of(extension, "UpgradeAvailable").is("True/HeldBy")
}

impl Play<'_> {
    fn install(&mut self, at: usize) {
        let Tenant { extension: Extension { name, .. }, pin, .. } = &self.tenants[at];
        let mut spec = if self.tenants.len() > 1 { inline(json!({"watchNamespace": name})) } else { json!({}) };
        crate::rig::merge(&mut spec, json!({"namespace": name, "source": {"catalog": {"version": version(*pin)}}}));
        self.scene.apply(&self.scene.extension_manifest(name, &self.scene.name, spec));
        self.rest();
    }

    /// Waits until no step is under way, and has the ledgers checked.
    fn rest(&self) {
        let (mut before, mut since) = (Vec::new(), Instant::now());
        until("the extensions to come to rest", || {
            let objects = self.tenants.iter().filter_map(|it| self.scene.get("ClusterExtension", &it.extension.name));
            let now =
                Vec::from_iter(objects.map(|object| (Condition::of(&object, "Progressing"), has_to_wait(&object))));
            // After a kill, the status may not tell yet of a step that has begun.
            let has_untold_step = self.tenants.iter().any(|Tenant { extension, .. }| {
                let is_pending = extension.record().is_some_and(|record| record.release["pending"].is_object());
                is_pending
                    && extension.condition("Progressing").is("True")
                    && !extension.condition("Stalled").is("True")
            });
            if now != before || has_untold_step {
                (before, since) = (now.clone(), Instant::now());
            }
            // A fault that passes looks like a refusal for a moment, and one tenant's step may let another's go on.
            let is_doubtful = now.len() > 1 || now.iter().any(|(it, _)| !it.is("True/Succeeded"));
            let is_busy = |(it, has_to_wait): &(Condition, bool)| {
                !it.is_current || it.is("True/RollingOut") || (it.is("True/Retrying") && !has_to_wait)
            };
            !has_untold_step && !now.iter().any(is_busy) && (!is_doubtful || since.elapsed() > Duration::from_secs(1))
        });
        for Tenant { extension, ledger, highest_pin, .. } in &self.tenants {
            ledger.check_data(self.scene);
            ledger.check_versions(&extension.history(), *highest_pin);
        }
    }

    fn act(&mut self, at: usize, action: &Action, name: &str) {
        static KILLING: Mutex<()> = Mutex::new(());
        let tenant = &mut self.tenants[at];
        match action {
            Action::Pin(minor) => {
                (tenant.pin, tenant.highest_pin) = (*minor, tenant.highest_pin.max(*minor));
                tenant.extension.pin(&version(*minor));
            }
            Action::OnFailure(policy) => tenant.extension.edit(json!({"upgrade": {"onFailure": policy}})),
            Action::Pause(is_paused) => tenant.extension.edit(json!({"paused": is_paused})),
            Action::Config(level) => tenant
                .extension
                .edit(inline(json!({"deploymentConfig": {"env": [{"name": "LEVEL", "value": level.to_string()}]}}))),
            Action::Ignore => tenant
                .extension
                .edit(inline(json!({"ignore": [{"target": {"kind": "Deployment"}, "paths": ["/spec/replicas"]}]}))),
            Action::Kill => {
                let _alone = KILLING.lock().unwrap();
                self.scene.controller().restart();
            }
            Action::Reinstall(policy) => self.reinstall(at, policy),
            Action::PasteWayOut => self.paste_way_out(at),
            _ => {
                self.rest();
                self.write(at, action, name);
            }
        }
    }

    fn reinstall(&mut self, at: usize, policy: &str) {
        self.rest();
        let (scene, tenant) = (self.scene, &mut self.tenants[at]);
        let name = tenant.extension.name.clone();
        tenant.extension.edit(json!({"uninstall": {"policy": policy}, "paused": null}));
        tenant.extension.uninstall();
        if policy == "DeleteAll" {
            tenant.ledger.databases.iter().for_each(|database| scene.delete(DATABASE, &format!("{name}/{database}")));
            tenant.ledger = Ledger::open(scene, &name);
        }
        if tenant.ledger.widgets.is_empty() || tenant.has_waived {
            tenant.ledger.forget_versions();
            (tenant.extension, tenant.pin) = (Extension::follow(&scene.cluster, &name), 0);
        }
        self.install(at);
        // A first install that has not ended gives way to any pick.
        let tenant = &mut self.tenants[at];
        tenant.ledger.may_jump |=
            tenant.ledger.widgets.is_empty() && tenant.extension.installed().is_none() || tenant.has_waived;
    }

    fn paste_way_out(&mut self, at: usize) {
        self.rest();
        let offered = |tenant: &Tenant| items(&tenant.extension.status()["waysOut"]).to_vec();
        let Some(way_out) = offered(&self.tenants[at]).first().cloned() else { return };
        let patch = text(&way_out["patch"]);
        for tenant in self.tenants.iter_mut().filter(|_| patch.contains("waive")) {
            tenant.has_waived |= patch.contains("\"^\"");
            for spec in tenant.ledger.widgets.values_mut().filter_map(|widget| widget["spec"].as_object_mut()) {
                spec.retain(|field, _| !patch.contains(field) && !tenant.has_waived);
            }
        }
        let (tenant, mut edit) = (&mut self.tenants[at], serde_json::from_str::<Value>(&patch).unwrap());
        tenant.ledger.may_jump |= patch.contains("SelfCertified") || patch.contains("allowDowngradeTo");
        if let Some(pin) = edit["spec"]["source"]["catalog"]["version"].as_str() {
            tenant.pin = pin.split('.').nth(1).unwrap().parse().unwrap();
            tenant.highest_pin = tenant.highest_pin.max(tenant.pin);
        }
        let edit = edit["spec"].take();
        tenant.extension.edit(edit);
        self.rest();
        assert!(!offered(&self.tenants[at]).contains(&way_out), "a way out has not helped: {way_out}");
    }

    /// What an operator, an admin or a restore tool writes.
    fn write(&mut self, at: usize, action: &Action, name: &str) {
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
        match action {
            Action::Widget(owner) => {
                // An operator makes Widgets only while it knows them.
                let knows_them =
                    !self.history.has(minor_of(&deployment), Change::NoCrd) && extension.installed().is_some();
                let Some((version, fields)) = served(scene).pop().filter(|_| knows_them) else { return };
                let spec =
                    Value::from_iter(fields.into_iter().filter(|field| *field != "field1").map(|field| (field, name)));
                let api_version = format!("{}.example.com/{version}", scene.name);
                let mut widget = scene.apply(
                    &json!({"apiVersion": api_version, "kind": "Widget", "metadata": owned_by(owner), "spec": spec}),
                );
                widget["spec"] = spec;
                ledger.widgets.insert(name.to_owned(), widget);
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

    /// It has what was asked for, whole, or says why not.
    fn check_end(&self, Tenant { extension, pin, .. }: &Tenant) {
        let object = extension.object();
        if !Condition::of(&object, "Ready").is("True") {
            return assert!(!Condition::of(&object, "Ready").message.is_empty(), "it does not say why it is not Ready");
        }
        let deployment = self.scene.object("Deployment", &format!("{}/{}", extension.name, self.scene.name));
        let minor = minor_of(&deployment);
        assert!(
            minor == *pin || !Condition::of(&object, "UpgradeAvailable").is("False"),
            "it is Ready at another version"
        );
        let containers = items(&deployment["spec"]["template"]["spec"]["containers"]);
        assert_eq!(
            containers.len(),
            1 + usize::from(self.history.has(minor, Change::Sidecar)),
            "a dropped sidecar has stayed"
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
