//! What an OperatorCondition says of upgrades.

use serde_json::Value;

use crate::decide::base::object::{self, ObjectKey};
use crate::decide::base::text;

const LISTS: [&str; 3] = ["/spec/overrides", "/spec/conditions", "/status/conditions"];

/// The condition `Upgradeable` that counts: an administrator's override, else the operator's own. Older operators
/// write theirs into the status.
pub fn upgradeable(operator_condition: &Value) -> Option<&Value> {
    LISTS.into_iter().flat_map(|list| object::items(operator_condition, list)).find(|it| it["type"] == "Upgradeable")
}

/// Why the operator must not be upgraded now, if it says so. As in OLM v0, an override allows it only if it is `True`,
/// and the operator's own condition forbids it only if it is `False`.
pub fn of(operator_condition: &Value) -> Option<String> {
    let condition = upgradeable(operator_condition)?;
    let status = text::printable(&text::shorten(object::text(condition, "/status"), 32));
    let is_override = object::items(operator_condition, "/spec/overrides").contains(condition);
    if status == "True" || (status != "False" && !is_override) {
        return None;
    }
    let explanation = ["/reason", "/message"].map(|field| object::text(condition, field));
    let explanation: String =
        explanation.iter().filter(|words| !words.is_empty()).map(|words| format!(": {words}")).collect();
    let explanation = text::printable(&text::shorten(&explanation, 1024));
    Some(format!("{} says Upgradeable={status}{explanation}", ObjectKey::of(operator_condition)))
}
