//! One pod's life: bind it, start its process, probe and restart it, and stop it when the pod is deleted.

use std::process::{Child, Command};
use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::jiff::Timestamp;
use kube::api::{DeleteParams, Patch, PatchParams};
use ratline::decide::base::object::{items, text};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::sleep;

use crate::container::Container;
use crate::node::{Node, Result};
use crate::probe::Probe;

const TICK: Duration = Duration::from_millis(100);
const RESTART_DELAY: Duration = Duration::from_secs(1);
const MAX_RESTART_DELAY: Duration = Duration::from_secs(8);
const REMOUNT_INTERVAL: Duration = Duration::from_secs(10);

/// Killed on drop.
struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

struct Pod {
    node: Arc<Node>,
    container: Container,
    object: Value,
    process: Option<Process>,
    restarts: u32,
    /// The readiness and container state that the API server has been told.
    reported: (bool, Value),
}

/// `updates` ends when the pod is gone.
pub async fn run(node: Arc<Node>, container: Container, mut updates: watch::Receiver<Value>) {
    let object = updates.borrow().clone();
    let mut pod = Pod { node, container, object, process: None, restarts: 0, reported: Default::default() };
    let deleted = async { updates.wait_for(|pod| pod["metadata"]["deletionTimestamp"].is_string()).await.is_ok() };
    let is_graceful = tokio::select! {
        biased;
        is_graceful = deleted => is_graceful,
        () = pod.keep_running() => false,
    };
    pod.stop(is_graceful).await;
}

impl Pod {
    fn names(&self) -> (&str, &str) {
        (text(&self.object, "/metadata/namespace"), text(&self.object, "/metadata/name"))
    }

    async fn keep_running(&mut self) {
        // The API server gives a grace period only to a pod that is bound to a node.
        let (namespace, name) = self.names();
        let binding = json!({"metadata": {"name": name}, "target": {"name": "stand-in"}});
        self.node.post(namespace, &format!("pods/{name}/binding"), binding).await.ok();
        let mut delay = RESTART_DELAY;
        loop {
            let waiting = match self.start().await {
                Ok(()) => json!({"reason": "CrashLoopBackOff", "message": self.supervise().await}),
                Err(error) => json!({"reason": "ContainerCreating", "message": error.to_string()}),
            };
            if let Some(code) = self.final_exit_code() {
                self.report(false, json!({"terminated": {"exitCode": code}})).await;
                return std::future::pending().await;
            }
            self.restarts += u32::from(self.process.take().is_some());
            self.report(false, json!({"waiting": waiting})).await;
            sleep(delay).await;
            delay = MAX_RESTART_DELAY.min(delay * 2);
        }
    }

    /// The process's exit code, if it has ended and the pod's policy does not restart it.
    fn final_exit_code(&mut self) -> Option<i32> {
        let code = self.process.as_mut()?.0.try_wait().ok()??.code().unwrap_or(1);
        let policy = text(&self.object, "/spec/restartPolicy");
        (policy == "Never" || (policy == "OnFailure" && code == 0)).then_some(code)
    }

    async fn start(&mut self) -> Result<()> {
        self.process = Some(Process(self.container.prepare(&self.node, &self.object).await?.spawn()?));
        Ok(())
    }

    /// Returns why the process has to be started again.
    async fn supervise(&mut self) -> String {
        let [mut startup, mut readiness, mut liveness] =
            ["startupProbe", "readinessProbe", "livenessProbe"].map(|field| Probe::of(&self.container.spec, field));
        let (running, mut mounted) = (json!({"running": {"startedAt": now()}}), Instant::now());
        loop {
            sleep(TICK).await;
            if let Some(exit) = self.process.as_mut().and_then(|process| process.0.try_wait().ok()?) {
                return format!("the process ended with {exit}");
            }
            if startup.passes() {
                readiness.run(&self.container.address).await;
                liveness.run(&self.container.address).await;
            } else {
                startup.run(&self.container.address).await;
            }
            if startup.has_failed() || liveness.has_failed() {
                return "the process failed its probe".to_owned();
            }
            self.report(readiness.passes(), running.clone()).await;
            if mounted.elapsed() > REMOUNT_INTERVAL {
                self.container.mount_volumes(&self.node, &self.object).await.ok();
                mounted = Instant::now();
            }
        }
    }

    async fn report(&mut self, ready: bool, state: Value) {
        if self.reported.0 == ready && self.reported.1 == state {
            return;
        }
        self.receive_traffic(ready);
        let status = if ready { "True" } else { "False" };
        let conditions = ["ContainersReady", "Ready"]
            .map(|kind| json!({"type": kind, "status": status, "lastTransitionTime": now()}));
        let container = |spec: &Value| {
            json!({
                "name": spec["name"], "image": spec["image"], "imageID": "",
                "ready": ready, "restartCount": self.restarts, "state": state,
            })
        };
        let phase = match state["terminated"]["exitCode"].as_i64() {
            None => "Running",
            Some(0) => "Succeeded",
            Some(_) => "Failed",
        };
        let patch = json!({"status": {
            "phase": phase, "podIP": self.container.address, "conditions": conditions,
            "containerStatuses": items(&self.object, "/spec/containers").iter().map(container).collect::<Value>(),
        }});
        let (namespace, name) = self.names();
        let pods = self.node.api("Pod", namespace);
        if pods.patch_status(name, &PatchParams::default(), &Patch::Merge(patch)).await.is_ok() {
            self.reported = (ready, state);
        }
    }

    fn receive_traffic(&self, ready: bool) {
        self.node.ready.send_modify(|pods| {
            pods.remove(&self.container.address);
            pods.extend(ready.then(|| (self.container.address.clone(), self.object.clone())));
        });
    }

    async fn stop(mut self, is_graceful: bool) {
        self.receive_traffic(false);
        let grace = self.object["spec"]["terminationGracePeriodSeconds"].as_u64().filter(|_| is_graceful);
        if let (Some(mut process), Some(grace)) = (self.process.take(), grace) {
            let deadline = Instant::now() + Duration::from_secs(grace);
            // A process that has been waited for may have passed its id on.
            if matches!(process.0.try_wait(), Ok(None)) {
                Command::new("sh").args(["-c", r#"kill -s TERM "$0""#, &process.0.id().to_string()]).status().ok();
            }
            while matches!(process.0.try_wait(), Ok(None)) && Instant::now() < deadline {
                sleep(TICK).await;
            }
        }
        let (namespace, name) = self.names();
        self.node.api("Pod", namespace).delete(name, &DeleteParams::default().grace_period(0)).await.ok();
    }
}

fn now() -> String {
    format!("{:.0}", Timestamp::now())
}
