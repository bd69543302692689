//! Plays the kubelet, by writing Pod status. All above the pod is Kubernetes' own workload controllers.
//!
//! A pod is ready at once, unless it is held or its image's name has `never-ready` in it. A Job's pod then ends: well,
//! unless that name has `failing` in it. Pods are bound to no node, so the API server deletes them without waiting.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::{Api, Watch, items, text};

/// Namespaces, each with the ending of an image's name.
type Held = Arc<Mutex<BTreeSet<(String, String)>>>;

pub struct Kubelet {
    api: Api,
    held: Held,
    _pods: Watch,
}

impl Kubelet {
    pub(super) fn start(api: &Api) -> Self {
        let held = Held::default();
        let (writer, holds) = (api.clone(), held.clone());
        let pods = api.watch("Pod", "", "", move |change, pod| {
            if change != "DELETED" {
                report(&writer, &holds, pod);
            }
        });
        Self { api: api.clone(), held, _pods: pods }
    }

    /// Keeps in `CrashLoopBackOff` the namespace's pods, present and future, with an image whose name has this ending.
    pub fn hold(&self, namespace: &str, ending: &str) {
        self.held.lock().unwrap().insert((namespace.to_owned(), ending.to_owned()));
        self.revisit(namespace);
    }

    pub fn release(&self, namespace: &str, ending: &str) {
        self.held.lock().unwrap().remove(&(namespace.to_owned(), ending.to_owned()));
        self.revisit(namespace);
    }

    fn revisit(&self, namespace: &str) {
        self.api.list("Pod", namespace, "").iter().for_each(|pod| report(&self.api, &self.held, pod));
    }
}

/// Writes the status that `pod` should have, if it has another. A write that loses a race causes an event, and is mended.
fn report(api: &Api, held: &Held, pod: &Value) {
    let namespace = text(&pod["metadata"]["namespace"]);
    let containers = items(&pod["spec"]["containers"]);
    if containers.iter().any(|container| text(&container["image"]).starts_with(super::programs::IMAGE)) {
        return;
    }
    let ready = !containers.iter().map(|container| text(&container["image"])).any(|image| {
        let is_held = |(place, ending): &(String, String)| *place == namespace && image.ends_with(ending);
        image.contains("never-ready") || held.lock().unwrap().iter().any(is_held)
    });
    let has_ended = pod["status"]["phase"] == "Succeeded" || pod["status"]["phase"] == "Failed";
    if has_ended || pod["status"]["containerStatuses"][0]["ready"] == ready {
        return;
    }
    let phase = match ready && pod["spec"]["restartPolicy"] != "Always" {
        true if text(&containers[0]["image"]).contains("failing") => "Failed",
        true => "Succeeded",
        false => "Running",
    };
    let now = format!("{:.0}", Timestamp::now());
    let state = match ready {
        true => json!({"running": {"startedAt": now}}),
        false => json!({"waiting": {"reason": "CrashLoopBackOff", "message": "back-off restarting failed container"}}),
    };
    let condition =
        |kind| json!({"type": kind, "status": if ready { "True" } else { "False" }, "lastTransitionTime": now});
    let container_status = |container: &Value| {
        json!({
            "name": container["name"], "image": container["image"], "imageID": "",
            "ready": ready, "started": ready, "restartCount": 0, "state": state,
        })
    };
    let status = json!({"status": {
        "phase": phase,
        "conditions": [condition("ContainersReady"), condition("Ready")],
        "containerStatuses": containers.iter().map(container_status).collect::<Vec<_>>(),
    }});
    let name = format!("{namespace}/{}/status", text(&pod["metadata"]["name"]));
    let write = || api.try_patch("Pod", &name, status.clone());
    // A write whose connection breaks causes no event, so nothing else would repeat it.
    match write().or_else(|refused| if refused.code == 0 { write() } else { Err(refused) }) {
        // The pod or the API server may have gone meanwhile.
        Err(refused) if !matches!(refused.code, 0 | 404) => eprintln!("kubelet: {name}: {refused:?}"),
        _ => {}
    }
}
