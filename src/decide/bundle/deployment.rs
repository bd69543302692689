//! A Deployment: the ClusterServiceVersion's spec, then the certificate mounts, then the user's `deploymentConfig`.

use std::collections::{BTreeSet, HashMap, HashSet};

use serde_json::{Map, Value, json};

use super::csv::Deployment;
use super::customize::ignore;
use super::placement::Placement;
use super::tidy::{self, edit};
use crate::decide::base::object::{self, DEPLOYMENT};

/// Volume, folder and file stem: where controller-runtime and the generic API server each look for a certificate.
const MOUNTS: [(&str, &str, &str); 2] = [
    ("webhook-cert", "/tmp/k8s-webhook-server/serving-certs", "tls"),
    ("apiservice-cert", "/apiserver.local.config/certificates", "apiserver"),
];

const CA: &str = "ca.crt";
const VOLUMES: &str = "/spec/template/spec/volumes";

/// Whether a Deployment mounts the CA of its certificate.
pub fn mounts_ca(deployment: &Value) -> bool {
    let ours = object::items(deployment, VOLUMES).iter().filter(|volume| is_certificate(volume));
    ours.flat_map(|volume| object::items(volume, "/secret/items")).any(|file| file["key"] == CA)
}

pub fn unmount_ca(deployment: &mut Value) {
    for volume in tidy::items_mut(deployment, VOLUMES).iter_mut().filter(|volume| is_certificate(volume)) {
        if let Some(Value::Array(files)) = volume.pointer_mut("/secret/items") {
            files.retain(|file| file["key"] != CA);
        }
    }
}

fn is_certificate(volume: &Value) -> bool {
    MOUNTS.iter().any(|(name, ..)| volume["name"] == *name)
}

pub(super) fn render(
    spec: &Deployment,
    csv_annotations: &Map<String, Value>,
    placement: Placement<'_>,
    certificate_secret: Option<&str>,
    config: &Value,
) -> Value {
    let mut deployment = json!({
        "apiVersion": "apps/v1",
        "kind": DEPLOYMENT,
        "metadata": {"name": spec.name, "labels": spec.label, "annotations": config["annotations"]},
        "spec": spec.spec,
    });
    tidy::metadata(&mut deployment);
    object::set(&mut deployment, &["metadata", "namespace"], placement.namespace);
    object::set(&mut deployment, &["spec", "revisionHistoryLimit"], 1);

    let own = spec.spec["template"]["metadata"]["annotations"].as_object();
    let weakest_first = [config["annotations"].as_object(), Some(csv_annotations), own].into_iter().flatten();
    let mut annotations: Map<String, Value> = weakest_first.flat_map(Map::clone).collect();
    annotations.insert("olm.targetNamespaces".to_owned(), placement.watch.into());
    annotations.insert("olm.operatorNamespace".to_owned(), placement.namespace.into());
    object::set(&mut deployment, &["spec", "template", "metadata", "annotations"], annotations);

    if let Some(pod) = deployment.pointer_mut("/spec/template/spec") {
        if let Some(secret) = certificate_secret {
            mount_certificate(pod, secret);
        }
        configure(pod, config);
        tidy::pod(pod);
    }
    deployment
}

/// Lays `deploymentConfig` over a Deployment of a plain bundle. Its own annotations win, as a ClusterServiceVersion's do.
pub(super) fn configure_plain(deployment: &mut Value, config: &Value) {
    if config.is_null() {
        return;
    }
    for (name, value) in config["annotations"].as_object().into_iter().flatten() {
        for path in [&["metadata", "annotations", name][..], &["spec", "template", "metadata", "annotations", name]] {
            if path.iter().fold(&*deployment, |at, field| &at[field]).is_null() && !ignore::is_mark(name) {
                object::set(deployment, path, value.clone());
            }
        }
    }
    if let Some(pod) = deployment.pointer_mut("/spec/template/spec") {
        configure(pod, config);
        tidy::pod(pod);
    }
}

/// Replaces whatever the bundle mounts where the certificate goes, which is usually a Secret from cert-manager.
fn mount_certificate(pod: &mut Value, secret: &str) {
    let mounts = object::items(pod, "/containers").iter().flat_map(|it| object::items(it, "/volumeMounts"));
    let replaced: BTreeSet<String> = mounts
        .filter(|mount| MOUNTS.iter().any(|(_, path, _)| object::text(mount, "/mountPath") == *path))
        .map(|mount| object::text(mount, "/name"))
        .chain(MOUNTS.map(|(name, ..)| name))
        .map(str::to_owned)
        .collect();
    let is_replaced = |item: &Value| replaced.contains(object::text(item, "/name"));
    // cert-manager's Secret has the CA too, and some operators read it.
    let had_secret =
        object::items(pod, "/volumes").iter().any(|volume| is_replaced(volume) && volume["secret"].is_object());
    let swap = |parent: &mut Value, field: &str, ours: [Value; 2]| {
        edit(parent, field, |items| {
            items.retain(|item| !is_replaced(item));
            items.extend(ours);
        });
    };
    let volumes = MOUNTS.map(|(name, _, stem)| {
        let mut files =
            Vec::from(["crt", "key"].map(|end| json!({"key": format!("tls.{end}"), "path": format!("{stem}.{end}")})));
        files.extend(had_secret.then(|| json!({"key": CA, "path": CA})));
        json!({"name": name, "secret": {"secretName": secret, "items": files}})
    });
    swap(pod, "volumes", volumes);
    for container in tidy::items_mut(pod, "/containers") {
        swap(container, "volumeMounts", MOUNTS.map(|(name, path, _)| json!({"name": name, "mountPath": path})));
    }
    // An init container's mount of a volume that is gone would make the Deployment invalid.
    let [(first, ..), (second, ..)] = MOUNTS;
    for container in tidy::items_mut(pod, "/initContainers") {
        for mount in tidy::items_mut(container, "/volumeMounts") {
            if is_replaced(mount) && mount["name"] != second {
                object::set(mount, &["name"], first);
            }
        }
    }
}

fn configure(pod: &mut Value, config: &Value) {
    for container in tidy::items_mut(pod, "/containers") {
        edit(container, "env", |env| replace_by_name(env, object::items(config, "/env")));
        edit(container, "envFrom", |sources| append_new(sources, object::items(config, "/envFrom")));
        edit(container, "volumeMounts", |mounts| replace_by_name(mounts, object::items(config, "/volumeMounts")));
        replace_whole(container, config, "resources");
    }
    edit(pod, "volumes", |volumes| replace_by_name(volumes, object::items(config, "/volumes")));
    edit(pod, "tolerations", |tolerations| append_new(tolerations, object::items(config, "/tolerations")));
    replace_whole(pod, config, "nodeSelector");
    if let Some(parts) = config["affinity"].as_object() {
        let own = if parts.is_empty() { None } else { pod["affinity"].as_object() };
        let mut affinity = own.cloned().unwrap_or_default();
        object::remove(pod, "", "affinity");
        affinity.extend(parts.clone());
        affinity.retain(|_, part| !tidy::is_blank(part));
        if !affinity.is_empty() {
            object::set(pod, &["affinity"], affinity);
        }
    }
}

fn replace_whole(parent: &mut Value, config: &Value, field: &str) {
    if let Some(value) = config.get(field) {
        object::set(parent, &[field], value.clone());
    }
}

/// Each item is replaced at most once, so that two mounts of one volume both arrive.
fn replace_by_name(items: &mut Vec<Value>, given: &[Value]) {
    let mut places: HashMap<Value, usize> = items.iter().map(|item| item["name"].clone()).zip(0..).collect();
    for item in given {
        match places.remove(&item["name"]).and_then(|place| items.get_mut(place)) {
            Some(old) => old.clone_from(item),
            None => items.push(item.clone()),
        }
    }
}

fn append_new(items: &mut Vec<Value>, given: &[Value]) {
    let mut present: HashSet<Value> = items.iter().cloned().collect();
    items.extend(given.iter().filter(|item| present.insert((*item).clone())).cloned());
}
