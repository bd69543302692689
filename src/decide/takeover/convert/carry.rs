//! What OLM v0 gave a running operator that its Subscription does not show.

use serde_json::{Value, json};

use crate::decide::base::object;
use crate::decide::plan::program::veto;

/// OLM v0 copies these from OpenShift's cluster-wide proxy.
const PROXY: [&str; 3] = ["HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"];

fn variables(deployment_spec: &Value) -> impl Iterator<Item = &Value> {
    object::items(deployment_spec, "/template/spec/containers").iter().flat_map(|it| object::items(it, "/env"))
}

/// Adds to `extension` the proxy that OLM has injected into the live `deployments`, and the OperatorCondition if the
/// operator uses it. Returns a sentence for each.
pub fn carry_over(extension: &mut Value, csv: &Value, deployments: &[Value], condition: Option<&Value>) -> Vec<String> {
    let mut notes: Vec<String> = Vec::new();
    let mut set = |extension: &mut Value, field: &[&str], value: Value, note: &str| {
        object::set(extension, &["spec", "config", "configType"], "Inline");
        object::set(extension, &[&["spec", "config", "inline"], field].concat(), value);
        notes.push(note.to_owned());
    };
    let declared: Vec<&Value> =
        object::items(csv, "/spec/install/spec/deployments").iter().flat_map(|it| variables(&it["spec"])).collect();
    let configured = object::items(extension, "/spec/config/inline/deploymentConfig/env").to_vec();
    let injected = |name: &str| {
        let mut live = deployments.iter().flat_map(|deployment| variables(&deployment["spec"]));
        let is_injected =
            |it: &&Value| it["name"] == name && !object::text(it, "/value").is_empty() && !declared.contains(it);
        if configured.iter().any(|it| it["name"] == name) { None } else { live.find(is_injected).cloned() }
    };
    let proxy: Vec<Value> = PROXY.into_iter().filter_map(injected).collect();
    if !proxy.is_empty() {
        let note = "the proxy that OLM injected is now in deploymentConfig.env, and no longer follows the cluster's";
        set(extension, &["deploymentConfig", "env"], json!([configured, proxy].concat()), note);
    }
    if condition.and_then(veto::upgradeable).is_some() {
        set(
            extension,
            &["operatorCondition"],
            true.into(),
            "the operator keeps its OperatorCondition, and with it its say in upgrades",
        );
    }
    notes
}
