//! The digests of format 1, which covered whole parts of the spec as that release knew it.

use serde_json::{Map, Value, json};

use super::{RolledBack, Step, digest};
use crate::decide::api::ClusterExtensionSpec;
use crate::decide::base::object;

/// Replaces each digest that still matches the spec by today's. One that does not match stays, and so still differs.
pub(super) fn convert_digests(
    pending: Option<&mut Step>,
    failed: Option<&mut RolledBack>,
    spec: &ClusterExtensionSpec,
) {
    let known = as_format_1_knew_it(spec);
    let upgrade = spec.upgrade();
    let request_digest =
        object::digest(json!([known["source"], upgrade.approval, upgrade.approved_version]).to_string());
    if let Some(step) = pending.filter(|step| step.request_digest == request_digest) {
        step.request_digest = digest::of_choice(spec);
    }
    if let Some(failed) = failed.filter(|failed| whole_digests(&known).any(|digest| digest == failed.spec)) {
        failed.spec = digest::of_attempt(spec);
    }
}

/// The digest of the whole spec under every value of `paused` and `uninstall`, since an edit of those retries nothing.
fn whole_digests(known: &Value) -> impl Iterator<Item = String> {
    let policies = ["KeepData", "DeleteAll", "Orphan"].map(|policy| json!({"policy": policy}));
    policies.into_iter().chain([Value::Null]).flat_map(move |uninstall| {
        [Value::Null, json!(true), json!(false)].map(|paused| {
            let mut spec = known.clone();
            for (field, value) in [("uninstall", uninstall.clone()), ("paused", paused)] {
                if !value.is_null() {
                    object::set(&mut spec, &[field], value);
                }
            }
            object::digest(spec.to_string())
        })
    })
}

/// Without `paused` and `uninstall`.
fn as_format_1_knew_it(spec: &ClusterExtensionSpec) -> Value {
    let spec = json!(spec);
    let only = |value: &Value, fields: &[&str]| -> Map<String, Value> {
        fields.iter().filter_map(|&field| Some((field.to_owned(), value.get(field)?.clone()))).collect()
    };
    let mut known = only(&spec, &["namespace", "serviceAccount", "source", "config", "progressDeadlineMinutes"]);
    let parts: [(&str, &[&str]); 2] =
        [("install", &["preflight"]), ("upgrade", &["approval", "approvedVersion", "onFailure", "settleSeconds"])];
    for (part, fields) in parts {
        let fields = only(&spec[part], fields);
        known.extend((!fields.is_empty()).then(|| (part.to_owned(), fields.into())));
    }
    known.into()
}
