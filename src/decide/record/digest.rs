//! What a record keeps of a spec, to notice an edit.
//!
//! Each digest covers named fields and leaves out those that are not set, so a field that a later release adds
//! changes none of them until it is used.

use serde_json::{Value, json};

use crate::decide::api::ClusterExtensionSpec;
use crate::decide::base::object;
use crate::decide::resolve::Choice;

pub fn choice(spec: &ClusterExtensionSpec) -> Choice {
    Choice { version: spec.source.catalog.version.clone(), channels: spec.source.catalog.channels.clone() }
}

/// Covers the fields that choose a bundle.
pub fn of_choice(spec: &ClusterExtensionSpec) -> String {
    let filter = &spec.source.catalog;
    let upgrade = spec.upgrade();
    of_fields(json!({
        "version": filter.version,
        "channels": filter.channels,
        "selector": filter.selector,
        "upgradeConstraintPolicy": filter.upgrade_constraint_policy,
        "approval": upgrade.approval,
        "approvedVersion": upgrade.approved_version,
        "allowDowngradeTo": upgrade.allow_downgrade_to,
    }))
}

/// Covers the fields whose edit is a reason to try a rolled-back step again. That leaves out `paused`, `uninstall`
/// and `upgrade.windows`, which say nothing about the step.
pub fn of_attempt(spec: &ClusterExtensionSpec) -> String {
    let (upgrade, safety) = (spec.upgrade(), spec.crd_safety());
    of_fields(json!({
        "choice": of_choice(spec),
        "digests": Vec::from_iter(&spec.source.catalog.digests),
        "serviceAccount": spec.account(),
        "config": spec.inline_config(),
        "enforcement": safety.enforcement,
        "waive": safety.waive,
        "takeOver": spec.take_over(),
        "allowSubjects": spec.allowed_subjects(),
        "progressDeadlineMinutes": spec.progress_deadline_minutes,
        "onFailure": upgrade.on_failure,
        "settleSeconds": upgrade.settle_seconds,
        "operands": upgrade.operands,
        "hooks": upgrade.hooks,
    }))
}

fn of_fields(mut fields: Value) -> String {
    let is_set = |value: &Value| !value.is_null() && *value != json!([]);
    fields.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| is_set(value)));
    object::digest(fields.to_string())
}
