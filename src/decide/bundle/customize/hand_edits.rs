//! What people have changed in an operator's objects before ratline adopts them.
//!
//! Replicas and data are what admins and autoscalers are expected to change, so those are kept through `ignore`.
//! Anything else is only reported: ignoring an image or an argument would pin it across upgrades.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::drift::{self, Difference};
use super::ignore;
use crate::decide::base::object::{self, CRD, DEPLOYMENT, ObjectKey};

const DATA: [&str; 2] = ["data", "binaryData"];
/// Each installer writes these in its own way, so a difference in them is nobody's edit.
const INSTALLERS_OWN: [&str; 3] =
    ["/metadata/", "/spec/template/metadata/annotations/olm.", "/spec/revisionHistoryLimit"];

#[derive(Debug, Default, PartialEq)]
pub struct HandEdits {
    /// Entries for `spec.config.inline.ignore`.
    pub ignore: Vec<Value>,
    /// The differences that adoption will undo.
    pub others: Vec<(ObjectKey, Difference)>,
}

impl HandEdits {
    /// Compares one object of the bundle with the live one.
    pub fn add(&mut self, declared: &Value, live: &Value) {
        let key = ObjectKey::of(declared);
        let mut kept: BTreeSet<String> = BTreeSet::new();
        match key.kind.as_str() {
            // The API server rewrites a schema, and what matters in one is for the CRD safety check to say.
            CRD => return,
            DEPLOYMENT => {
                let replicas = |it: &Value| it["spec"]["replicas"].as_i64().unwrap_or(1);
                kept.extend((replicas(declared) != replicas(live)).then(|| "/spec/replicas".to_owned()));
            }
            "ConfigMap" | "Secret" => {
                for map in DATA {
                    let names =
                        [declared, live].into_iter().filter_map(|it| it[map].as_object()).flat_map(|it| it.keys());
                    let value = |of: &Value, name: &str| of[map][name].as_str().unwrap_or_default().to_owned();
                    let differing = names.filter(|name| value(declared, name) != value(live, name));
                    kept.extend(differing.map(|name| ignore::join(&[map, name])));
                }
            }
            _ => {}
        }
        let is_other = |Difference { pointer, .. }: &Difference| {
            !kept.contains(pointer) && !INSTALLERS_OWN.iter().any(|prefix| pointer.starts_with(prefix))
        };
        self.others.extend(drift::differences(declared, live).into_iter().filter(is_other).map(|it| (key.clone(), it)));
        let kept = Vec::from_iter(kept.iter().map(String::as_str));
        self.ignore.extend(kept.chunks(ignore::MAX_PATHS).map(|paths| ignore::entry(&key, paths)));
    }
}

/// Stands in for the bundle's ConfigMap or Secret when the bundle is not at hand: the live one, less the data that
/// anyone but the `installers` has written.
pub fn as_installed(live: &Value, installers: &[&str]) -> Value {
    let mut installed = json!({"apiVersion": live["apiVersion"], "kind": live["kind"], "metadata": live["metadata"]});
    let entries = object::items(live, "/metadata/managedFields");
    let theirs = Vec::from_iter(entries.iter().filter(|it| installers.contains(&object::text(it, "/manager"))));
    for map in DATA {
        for (name, value) in live[map].as_object().into_iter().flatten() {
            if theirs.iter().any(|entry| entry["fieldsV1"][format!("f:{map}")].get(format!("f:{name}")).is_some()) {
                object::set(&mut installed, &[map, name], value.clone());
            }
        }
    }
    installed
}
