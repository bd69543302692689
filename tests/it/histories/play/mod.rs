//! Plays one history on a cluster. Edits and kills come at any moment; others write only while ratline is at rest.

mod act;
mod end;
mod others;

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::draw::{History, version};
use super::ledger::Ledger;
use super::publisher::Publisher;
use super::server;
use crate::bundles::inline;
use crate::rig::{Condition, Extension, PATIENCE, Scene, Watch, eventually_within};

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
        if history.has_installer {
            let (rbac, account) = ("rbac.authorization.k8s.io/v1", json!({"namespace": name, "name": "installer"}));
            scene.apply(&json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": account}));
            scene.apply(&json!({
                "apiVersion": rbac, "kind": "ClusterRoleBinding", "metadata": {"name": format!("{name}-installer")},
                "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
                "subjects": [{"kind": "ServiceAccount", "namespace": name, "name": "installer"}],
            }));
        }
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
        || (Condition::of(extension, "UpgradeAvailable").is("True/AwaitingWindow") && why.contains("windows"))
        || (Condition::of(extension, "UpgradeAvailable").is("True/AwaitingApproval") && why.contains("approvedVersion"))
        || ["-provider", "belongs to ClusterExtension"].iter().any(|neighbour| why.contains(neighbour))
        || awaits_operands(&why)
}

/// That counts as rolling out for half an hour, and only then as a stall.
fn awaits_operands(message: &str) -> bool {
    message.contains("were ready before the step and are not now")
}

/// Whether a way back has left a CRD as a later release had it.
fn holds_crds(progressing: &Condition) -> bool {
    progressing.message.contains("these CRDs stay")
}

impl Play<'_> {
    fn install(&mut self, at: usize, mut spec: Value) {
        let Tenant { extension: Extension { name, .. }, pin, ledger, .. } = &mut self.tenants[at];
        if self.history.tenants > 1 {
            crate::rig::merge(&mut spec, inline(json!({"watchNamespace": name})));
        }
        if self.history.has_installer {
            spec["serviceAccount"] = json!({"name": "installer"});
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
            assert!(since.elapsed() < PATIENCE, "nothing moves, and it is not at rest: {now:?}");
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
}
