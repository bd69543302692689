//! For `ratline adopt`: finds what was edited by hand in an operator's objects, and keeps what `ignore` can keep.

use futures::TryStreamExt;
use serde_json::{Value, json};

use crate::cli::{Error, output};
use crate::cluster::takeover::v0::Install;
use crate::cluster::{Cluster, Selection};
use crate::decide::base::limits::Limits;
use crate::decide::base::object::{self, CRD, DEPLOYMENT, ObjectKey};
use crate::decide::base::text;
use crate::decide::bundle::customize::drift::Difference;
use crate::decide::bundle::customize::{HandEdits, hand_edits};
use crate::decide::bundle::{Bundle, Config, Files};

/// OLM v0's field managers.
const OLM: [&str; 3] = ["catalog", "olm", "olm.install"];

/// Adds the `ignore` entries that the Subscription's objects call for to `extension`, and warns of other differences.
pub async fn keep(
    cluster: &Cluster,
    install: &Install,
    files: &Result<Files, Error>,
    limits: &Limits,
    extension: &mut Value,
) -> Result<(), Error> {
    let files = files.as_ref().map_err(|error| text::causes(&**error).into());
    let declared = match files.and_then(|files| rendered(files, install, extension, limits)) {
        Ok(objects) => objects,
        Err(error) => {
            let instead = "so only replicas and data are checked for edits, against what OLM v0 wrote";
            output::note("warning", &format!("cannot read the bundle, {instead}: {}", text::causes(&*error)));
            as_olm_wrote(cluster, install).await?
        }
    };
    let mut edits = HandEdits::default();
    for object in declared.iter().filter(|object| object["kind"] != CRD) {
        let key = ObjectKey::of(object);
        if cluster.kind(&key.group, &key.kind).await?.is_some() {
            cluster.get::<Value>(&key).await?.inspect(|live| edits.add(object, live));
        }
    }
    for (key, Difference { pointer, manager }) in &edits.others {
        let by = manager.as_ref().map(|manager| format!(" (changed by {manager})")).unwrap_or_default();
        let advice = "to keep it, add it to spec.config.inline.patches";
        output::note("warning", &format!("{key}: {pointer}{by} differs from the bundle, and will be reset; {advice}"));
    }
    let mut entries = object::items(extension, "/spec/config/inline/ignore").to_vec();
    edits.ignore.retain(|entry| !entries.contains(entry));
    if !edits.ignore.is_empty() {
        entries.extend(edits.ignore);
        object::set(extension, &["spec", "config", "configType"], "Inline");
        object::set(extension, &["spec", "config", "inline", "ignore"], entries);
    }
    Ok(())
}

fn rendered(files: &Files, install: &Install, extension: &Value, limits: &Limits) -> Result<Vec<Value>, Error> {
    let bundle = Bundle::parse(files, limits)?;
    let namespace = object::text(extension, "/spec/namespace");
    let config = Config::parse(extension.pointer("/spec/config/inline"))?;
    let watch = bundle.watch_scope(&config, namespace, install.watch.as_deref())?;
    Ok(bundle.render(namespace, &watch, &config)?.objects)
}

/// What OLM v0 declared, as far as the cluster tells: the replicas in the ClusterServiceVersion, and the data that OLM
/// put into the ConfigMaps and Secrets that the ClusterServiceVersion owns.
async fn as_olm_wrote(cluster: &Cluster, install: &Install) -> Result<Vec<Value>, Error> {
    let namespace = object::text(&install.csv, "/metadata/namespace");
    let deployment = |it: &Value| {
        let metadata = json!({"namespace": namespace, "name": it["name"]});
        let replicas = &it["spec"]["replicas"];
        json!({"apiVersion": "apps/v1", "kind": DEPLOYMENT, "metadata": metadata, "spec": {"replicas": replicas.as_i64().unwrap_or(1)}})
    };
    let mut objects =
        Vec::from_iter(object::items(&install.csv, "/spec/install/spec/deployments").iter().map(deployment));
    for name in ["ConfigMap", "Secret"] {
        let Some(kind) = cluster.kind("", name).await? else { continue };
        let listed: Vec<Value> =
            cluster.list(&kind, Selection { namespace, ..Selection::default() }).try_collect().await?;
        for mut live in listed {
            let owners = object::items(&live, "/metadata/ownerReferences");
            // A certificate is replaced, not kept.
            if live["type"] != "kubernetes.io/tls"
                && owners.iter().any(|it| it["uid"] == install.csv["metadata"]["uid"])
            {
                object::set(&mut live, &["apiVersion"], "v1");
                object::set(&mut live, &["kind"], name);
                objects.push(hand_edits::as_installed(&live, &OLM));
            }
        }
    }
    Ok(objects)
}
