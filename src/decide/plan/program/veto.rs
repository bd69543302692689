//! What an OperatorCondition says of upgrades.

use serde_json::{Value, json};

use crate::decide::base::object::{self, ObjectKey};
use crate::decide::base::text;

const LISTS: [&str; 3] = ["/spec/overrides", "/spec/conditions", "/status/conditions"];

/// The condition `Upgradeable` that counts: an administrator's override, else the operator's own. Older operators
/// write theirs into the status.
pub fn upgradeable(operator_condition: &Value) -> Option<&Value> {
    LISTS.into_iter().flat_map(|list| object::items(operator_condition, list)).find(|it| it["type"] == "Upgradeable")
}

/// The `spec` of a new OperatorCondition that says what this one does.
pub fn statements(operator_condition: &Value) -> Value {
    let [overrides, own, older] = LISTS.map(|list| object::items(operator_condition, list));
    json!({"overrides": overrides, "conditions": if own.is_empty() { older } else { own }})
}

/// Why the operator must not be upgraded now, if it says so.
pub fn of(operator_condition: &Value) -> Option<String> {
    let condition = upgradeable(operator_condition).filter(|condition| condition["status"] == "False")?;
    let said = ["/reason", "/message"].map(|field| object::text(condition, field));
    let said: String = said.iter().filter(|words| !words.is_empty()).map(|words| format!(": {words}")).collect();
    let said = text::printable(&text::shorten(&said, 1024));
    Some(format!("{} says Upgradeable=False{said}", ObjectKey::of(operator_condition)))
}
