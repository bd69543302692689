//! What the user and the publisher do, and what the ledger may expect after that.

use std::sync::Mutex;

use serde_json::{Value, json};

use super::{Play, Tenant, holds_crds};
use crate::bundles::inline;
use crate::histories::draw::{Action, Change, version};
use crate::histories::ledger::{DATABASE, Ledger, minor, minor_of, served};
use crate::histories::server;
use crate::rig::{Condition, Extension, items, text, until};

fn upgrade(fields: Value) -> Value {
    json!({"upgrade": fields})
}

impl Play<'_> {
    pub(super) fn act(&mut self, at: usize, action: &Action, name: &str) {
        static KILLING: Mutex<()> = Mutex::new(());
        match action {
            Action::Pin(minor) => self.pin(at, Some(*minor), json!({})),
            // A first install takes the highest version of any channel.
            Action::Unpin if self.tenants[at].extension.installed().is_none() => {}
            Action::Unpin => self.pin(at, None, json!({})),
            Action::Downgrade(minor) => {
                self.tenants[at].ledger.may_go_down_to.push(*minor);
                self.pin(at, Some(*minor), upgrade(json!({"allowDowngradeTo": version(*minor)})));
            }
            Action::Approve(minor) => {
                let approval = minor.filter(|minor| minor % 2 == 1).map(|_| "Manual");
                self.limit(at, *minor, upgrade(json!({"approval": approval, "approvedVersion": minor.map(version)})))
            }
            Action::Window(is_closed) => {
                let leap_day = is_closed.then(|| json!([{"schedule": "0 0 29 2 *", "durationMinutes": 1}]));
                self.limit(at, is_closed.then_some(0), upgrade(json!({"windows": leap_day})))
            }
            Action::Hooks(image) => self.set_hooks(at, image.as_deref()),
            Action::Lock => {
                self.tenants[at].ledger.is_locked |= !self.publisher.has_moved_tags;
                self.edit(at, json!({"source": {"catalog": {"digests": self.publisher.digests}}}));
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
            Action::LoseRecord => self.lose_record(at),
            Action::PasteWayOut(choice) => self.paste_way_out(at, *choice),
            _ if let Some(patch) = self.plain_edit(at, action) => self.edit(at, patch),
            _ => {
                self.rest();
                self.write(at, action, name);
            }
        }
    }

    /// The patch of an action that only edits the spec, and changes nothing of what the ledger expects.
    fn plain_edit(&self, at: usize, action: &Action) -> Option<Value> {
        let name = &self.tenants[at].extension.name;
        Some(match action {
            Action::Settle(seconds) => upgrade(json!({"settleSeconds": seconds})),
            Action::OnFailure(policy) => upgrade(json!({"onFailure": policy})),
            Action::Operands(is_default) => upgrade(json!({"operands": (!is_default).then_some([0; 0])})),
            Action::Pause(is_paused) => json!({"paused": is_paused}),
            Action::Channels(is_listed) => {
                json!({"source": {"catalog": {"channels": is_listed.then_some(["stable"])}}})
            }
            // `inline` may not be empty.
            Action::Watch(is_own) => {
                inline(json!({"watchNamespace": is_own.then_some(name), "operatorCondition": false}))
            }
            Action::Config(level) => {
                inline(json!({"deploymentConfig": {"env": [{"name": "LEVEL", "value": level.to_string()}]}}))
            }
            Action::Ignore => {
                inline(json!({"ignore": [{"target": {"kind": "Deployment"}, "paths": ["/spec/replicas"]}]}))
            }
            Action::PatchRole(is_on) => {
                let rule = json!({"nonResourceURLs": [format!("/{name}")], "verbs": ["get"]});
                let patch = json!([{"op": "add", "path": "/rules/-", "value": rule}]).to_string();
                let target = json!({"kind": "ClusterRole", "name": self.scene.named("shared")});
                inline(json!({"patches": Vec::from_iter(is_on.then(|| json!({"target": target, "patch": patch})))}))
            }
            Action::PatchCrd => {
                // Some releases lack the field already.
                let path = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/field0";
                let patch =
                    json!([{"op": "add", "path": path, "value": {}}, {"op": "remove", "path": path}]).to_string();
                let target = json!({"kind": "CustomResourceDefinition"});
                inline(json!({"patches": [{"target": target, "patch": patch, "optional": true}]}))
            }
            _ => return None,
        })
    }

    /// After a change that no generation shows. An edit that changes nothing gives each extension a new one.
    pub(super) fn settle(&mut self) {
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

    /// Only where the status tells all that the record did, since it is rebuilt from that and the spec.
    fn lose_record(&mut self, at: usize) {
        self.rest();
        let extension = &self.tenants[at].extension;
        let progressing = extension.condition("Progressing");
        if progressing.is("True/Succeeded")
            && extension.condition("Ready").is("True")
            && !holds_crds(&progressing)
            && extension.object()["spec"]["paused"] != true
        {
            self.scene.delete("Secret", &extension.secret());
            until("the record to be rebuilt", || extension.record().is_some());
            self.settle();
        }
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
            server::once_served(|| tenant.extension.try_unlabel(kind)).unwrap();
        }
        tenant.pin = Some(minor(&installed));
        tenant.ledger.hook_repeats += 1;
        self.install(at, json!({"install": {"takeOver": "All"}}));
        // A webhook configuration had a suffix, which is no longer needed, or the other way round.
        let why = self.tenants[at].extension.condition("Progressing").message;
        if let Some((_, name)) = why.split_once("so delete ValidatingWebhookConfiguration ") {
            scene.delete("ValidatingWebhookConfiguration", name.split([' ', '\n', ';']).next().unwrap());
            self.settle();
            self.rest();
        }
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
        if ["approv", "hooks", "windows"].iter().any(|gate| patch.contains(gate)) {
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
}
