//! What the sample runs in a Job around a hop.

use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};

use crate::Result;
use crate::widgets::api;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Hook {
    /// Copy the Widgets into a ConfigMap that is named for the hop
    Backup,
    /// Fail unless the new version has made every Widget ready
    SmokeTest,
}

pub async fn run(hook: Hook, client: &kube::Client, group: &str) -> Result<()> {
    let from = std::env::var("RATLINE_FROM_VERSION")?;
    let to = std::env::var("RATLINE_TO_VERSION")?;
    let widgets = api(client, group, "Widget", client.default_namespace()).list(&Default::default()).await?;
    match hook {
        Hook::Backup => {
            let name = format!("backup-{from}-{to}");
            let data: Value = widgets.iter().map(|widget| (widget.name_any(), widget.data.to_string())).collect();
            let backup = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data});
            let backups = api(client, "", "ConfigMap", client.default_namespace());
            backups.patch(&name, &PatchParams::apply("backup"), &Patch::Apply(backup)).await?;
        }
        Hook::SmokeTest => {
            for widget in &widgets {
                let status = &widget.data["status"];
                if status["operatorVersion"] != to || status["conditions"][0]["status"] != "True" {
                    return Err(format!("{} is not ready under {to}", widget.name_any()).into());
                }
            }
        }
    }
    Ok(())
}
