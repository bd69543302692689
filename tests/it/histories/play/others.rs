//! What an operator, an admin or a restore tool writes.

use serde_json::{Value, json};

use super::{Play, Tenant};
use crate::histories::draw::{Action, Change};
use crate::histories::ledger::{CLAIM, minor_of, served};
use crate::histories::server;
use crate::rig::until;

impl Play<'_> {
    pub(super) fn write(&mut self, at: usize, action: &Action, name: &str) {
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
                if !self.history.has(minor_of(&deployment), Change::NoCrd) && extension.installed().is_some() {
                    let metadata = owned_by(owner);
                    self.make_widget(at, name, metadata);
                }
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

    fn make_widget(&mut self, at: usize, name: &str, metadata: Value) {
        let scene = self.scene;
        let Some((version, fields)) = served(scene).pop() else { return };
        // A waiver that stays in a spec counts again when its hop is taken again, after a way down.
        let extensions = self.tenants.iter().map(|it| it.extension.object());
        let waivers = String::from_iter(extensions.map(|it| it["spec"]["install"].to_string()));
        let fields = fields.into_iter().filter(|field| *field != "field1" && !waivers.contains(field));
        let spec = Value::from_iter(fields.map(|field| (field, name)));
        let api_version = format!("{}.example.com/{version}", scene.name);
        let widget = json!({"apiVersion": api_version, "kind": "Widget", "metadata": metadata, "spec": spec, "status": ready(true)});
        until("the version to be served", || scene.path(&scene.widget_kind(&version), "").is_ok());
        let mut widget = server::once_served(|| scene.try_apply(&widget)).expect("a Widget cannot be made");
        widget["spec"] = spec;
        self.tenants[at].ledger.widgets.insert(name.to_owned(), widget);
    }
}

fn ready(is_ready: bool) -> Value {
    json!({"conditions": [{"type": "Ready", "status": if is_ready { "True" } else { "False" }}]})
}
