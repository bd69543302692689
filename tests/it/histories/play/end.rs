//! What must hold once a history has come to its last rest.

use std::collections::BTreeSet;

use super::{Play, Tenant, has_to_wait, holds_crds};
use crate::histories::draw::Change;
use crate::histories::ledger::{minor, minor_of, served};
use crate::rig::{Condition, Extension, items, text, until};

fn is_patched(extension: &Extension, kind: &str) -> bool {
    extension.object()["spec"]["config"]["inline"]["patches"][0]["target"]["kind"] == kind
}

impl Play<'_> {
    /// Once all tenants are Ready, it has their rules and no others.
    pub(super) fn check_shared_role(&self) {
        let paths = |Tenant { extension, .. }: &Tenant| {
            let installed = extension.installed().filter(|_| extension.condition("Ready").is("True"));
            let patched = is_patched(extension, "ClusterRole").then(|| format!("/{}", extension.name));
            installed.map(|version| patched.into_iter().chain([self.history.shared_path(minor(&version))]))
        };
        until("a shared role to have just its tenants' rules", || {
            let role = self.scene.get("ClusterRole", &self.scene.named("shared")).unwrap_or_default();
            let live = BTreeSet::from_iter(items(&role["rules"]).iter().map(|rule| text(&rule["nonResourceURLs"][0])));
            let wanted = self.tenants.iter().map(paths).collect::<Option<Vec<_>>>();
            wanted.is_none_or(|wanted| BTreeSet::from_iter(wanted.into_iter().flatten()) == live)
        });
    }

    /// It has what was asked for, whole, or says why not.
    pub(super) fn check_end(&self, Tenant { extension, pin, .. }: &Tenant) {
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
        let is_held = holds_crds(&Condition::of(&object, "Progressing"));
        if !self.history.has(minor, Change::NoCrd) && !is_held && self.tenants.len() == 1 {
            let mut fields = self.history.fields(minor);
            fields.retain(|field| field != "field0" || !is_patched(extension, "CustomResourceDefinition"));
            assert_eq!(served(self.scene).pop().unwrap_or_default().1, fields, "the CRD is not the bundle's");
        }
    }
}
