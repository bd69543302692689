//! What to tell someone who asks `deploymentConfig` for a field that it does not have.

use serde_json::{Value, json};

use crate::decide::base::text;

/// The fields of `deploymentConfig`.
pub(crate) const DEPLOYMENT_CONFIG: [&str; 9] = [
    "affinity",
    "annotations",
    "env",
    "envFrom",
    "nodeSelector",
    "resources",
    "tolerations",
    "volumeMounts",
    "volumes",
];

const OF_DEPLOYMENT: [&str; 5] =
    ["minReadySeconds", "progressDeadlineSeconds", "replicas", "revisionHistoryLimit", "strategy"];
const OF_CONTAINER: [&str; 9] = [
    "args",
    "command",
    "image",
    "imagePullPolicy",
    "lifecycle",
    "livenessProbe",
    "ports",
    "readinessProbe",
    "startupProbe",
];

/// Lists the known fields, and names the one that was probably meant or else shows the patch that sets this one.
pub(super) fn unknown_field(field: &str, value: &Value) -> String {
    let known = format!("unknown field {field:?} in deploymentConfig, which has {}", DEPLOYMENT_CONFIG.join(", "));
    let meant = text::suggestion(field, DEPLOYMENT_CONFIG);
    if !meant.is_empty() {
        return known + &meant;
    }
    let patch = operations(field, value).to_string().replace('\'', "''");
    format!(
        "{known}; for anything else use spec.config.inline.patches: [{{target: {{kind: Deployment}}, patch: '{patch}'}}]"
    )
}

fn operations(field: &str, value: &Value) -> Value {
    const POD: &str = "/spec/template/spec";
    let add = |path: &str, value: &Value| json!({"op": "add", "path": path, "value": value});
    let append = |list: &str, items: &[Value]| items.iter().map(|item| add(&format!("{POD}/{list}/-"), item)).collect();
    let token = |name: &str| json_patch::jsonptr::Token::new(name).encoded().to_owned();
    match (field, value) {
        ("args" | "extraArgs", Value::Array(items)) => append("containers/0/args", items),
        ("containers" | "sidecars", Value::Array(items)) => append("containers", items),
        ("labels" | "podLabels", Value::Object(labels)) => labels
            .iter()
            .map(|(name, it)| add(&format!("/spec/template/metadata/labels/{}", token(name)), it))
            .collect(),
        _ if OF_DEPLOYMENT.contains(&field) => json!([add(&format!("/spec/{field}"), value)]),
        _ if OF_CONTAINER.contains(&field) => json!([add(&format!("{POD}/containers/0/{field}"), value)]),
        _ => json!([add(&format!("{POD}/{}", token(field)), value)]),
    }
}
