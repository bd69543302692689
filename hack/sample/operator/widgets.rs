//! Widgets: each version migrates them from the one before, says whether they are ready, and runs their servers.

use std::pin::pin;
use std::time::Duration;

use futures::TryStreamExt;
use futures::future::join_all;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use crate::Result;

#[derive(clap::Args)]
pub struct Release {
    /// The version to play
    #[arg(long)]
    release: String,
    /// The only version whose Widgets it can migrate
    #[arg(long, default_value = "")]
    previous: String,
    /// Be a bad release, which is ready itself but breaks every Widget
    #[arg(long)]
    breaks_widgets: bool,
    /// The API group of Widgets and Gadgets
    #[arg(long)]
    pub group: String,
    /// The image of a Widget's server
    #[arg(long, default_value = "")]
    image: String,
    /// The namespaces to watch, with commas between; empty for all
    #[arg(long, env = "WATCH_NAMESPACE", default_value = "")]
    watch: String,
}

pub fn api(client: &Client, group: &str, kind: &str, namespace: &str) -> Api<DynamicObject> {
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind));
    match namespace {
        "" => Api::all_with(client.clone(), &resource),
        _ => Api::namespaced_with(client.clone(), namespace, &resource),
    }
}

/// A Widget's server cannot start without the kind Gadget, although nobody ever makes one.
pub async fn require_gadgets(client: &Client, group: &str) -> Result<()> {
    let served = client.list_api_group_resources(&format!("{group}/v1")).await?;
    served.resources.iter().find(|resource| resource.kind == "Gadget").ok_or("the cluster serves no Gadgets")?;
    Ok(())
}

/// Never returns. After any failure it looks at all Widgets again.
pub async fn look_after(client: &Client, release: &Release) {
    join_all(release.watch.split(',').map(async |namespace| {
        while let Err(error) = follow(client, release, namespace).await {
            eprintln!("{error}");
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }))
    .await;
}

async fn follow(client: &Client, release: &Release, namespace: &str) -> Result<()> {
    let widgets = watcher(api(client, &release.group, "Widget", namespace), watcher::Config::default());
    let mut widgets = pin!(widgets.applied_objects());
    while let Some(widget) = widgets.try_next().await? {
        let (namespace, name) = (widget.namespace().unwrap_or_default(), widget.name_any());
        let status = status(release, &widget.data["status"]);
        if status != widget.data["status"] {
            let patch = json!({"metadata": {"resourceVersion": widget.resource_version()}, "status": status});
            let widgets = api(client, &release.group, "Widget", &namespace);
            widgets.patch_status(&name, &PatchParams::default(), &Patch::Merge(patch)).await?;
        }
        if widget.data["spec"]["server"] == true {
            let (server, manager) = (Patch::Apply(server(release, &widget)), PatchParams::apply("widget-operator"));
            api(client, "apps", "Deployment", &namespace).patch(&name, &manager, &server).await?;
        }
    }
    Err("the watch has ended".into())
}

/// `migrations` lists every version that has had the Widget, the one that first saw it included.
fn status(release: &Release, old: &Value) -> Value {
    let mut migrations = old["migrations"].as_array().cloned().unwrap_or_default();
    let (ready, reason) = match migrations.last() {
        _ if release.breaks_widgets => ("False", "Broken"),
        Some(last) if *last == release.release => ("True", "Migrated"),
        Some(last) if *last != release.previous => ("False", "MigrationSkipped"),
        _ => {
            migrations.push(release.release.as_str().into());
            ("True", "Migrated")
        }
    };
    let conditions = json!([{"type": "Ready", "status": ready, "reason": reason}]);
    json!({"operatorVersion": release.release, "migrations": migrations, "conditions": conditions})
}

fn server(release: &Release, widget: &DynamicObject) -> Value {
    let (group, name) = (&release.group, widget.name_any());
    let owner = json!({"apiVersion": format!("{group}/v1"), "kind": "Widget", "name": name, "uid": widget.uid()});
    let container = json!({
        "name": "server", "image": release.image,
        "args": ["--operand", "--health=0.0.0.0:8081", "--release", release.release, "--group", group],
        "readinessProbe": {"httpGet": {"port": 8081}},
    });
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name, "ownerReferences": [owner]},
        "spec": {
            "selector": {"matchLabels": {"widget": name}},
            "template": {"metadata": {"labels": {"widget": name}}, "spec": {"containers": [container]}},
        },
    })
}
