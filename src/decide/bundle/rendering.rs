//! The objects that a bundle renders to, whatever its format.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::packed::Packed;
use super::webhook_service::WebhookService;
use crate::decide::base::names::MAX_SUBDOMAIN;
use crate::decide::base::object::{self, ObjectKey};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rendering {
    /// In the order to apply them. Owner labels, certificate Secrets and `caBundle`s are the controller's to add.
    pub objects: Vec<Value>,
    pub webhook_services: Vec<WebhookService>,
    /// The objects whose names ratline has made up, and that nothing outside the rendering refers to.
    pub renamable: BTreeSet<ObjectKey>,
    /// The versions of those CRDs that are without their schemas in `objects`. Empty once it is [`Self::unpacked`].
    pub packed: BTreeMap<ObjectKey, Packed>,
    /// It is of a plain bundle, whose certificates are its own business.
    pub is_plain: bool,
    /// By group and name, the kinds whose scope only a cluster can tell. Their objects have a namespace meanwhile.
    pub foreign_kinds: BTreeSet<(String, String)>,
}

impl Rendering {
    /// With each CRD whole.
    pub fn unpacked(mut self) -> Self {
        for object in &mut self.objects {
            self.packed.remove(&ObjectKey::of(object)).inspect(|packed| packed.put_back(object));
        }
        self
    }

    /// Takes the objects of a foreign kind out of their namespaces.
    pub fn make_cluster_wide(&mut self, group: &str, kind: &str) {
        for object in self.objects.iter_mut().filter(|it| it["kind"] == kind && object::group_version(it).0 == group) {
            object::remove(object, "/metadata", "namespace");
        }
    }

    /// With a suffix on the names of these objects, and in the bindings that refer to them.
    pub fn with_suffix(mut self, keys: &BTreeSet<ObjectKey>, suffix: &str) -> Self {
        if keys.is_empty() {
            return self;
        }
        for object in &mut self.objects {
            let key = ObjectKey::of(object);
            let kind = object::text(object, "/roleRef/kind");
            let namespace = if kind == "Role" { &key.namespace } else { "" };
            let role = ObjectKey::new(&key.group, kind, namespace, object::text(object, "/roleRef/name"));
            for (named, field) in [(key, "metadata"), (role, "roleRef")] {
                if keys.contains(&named) {
                    object::set(object, &[field, "name"], suffixed(&named.name, suffix));
                }
            }
        }
        self
    }
}

pub fn suffixed(name: &str, suffix: &str) -> String {
    format!("{}-{suffix}", &name[..name.floor_char_boundary(MAX_SUBDOMAIN - 1 - suffix.len())])
}
