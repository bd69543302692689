//! Plays the operator's webhook server, for as long as its Service and its certificate are there.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ratline::decide::bundle::certs::Material;
use serde::Deserialize;
use serde_json::Value;

use crate::rig::{Cluster, Refused, Scene, Watch, Webhook, agree};

/// How long the API server may take to learn of a changed Service, certificate or webhook.
const LAG: Duration = Duration::from_secs(20);

struct Serving(Webhook, Value);

impl Drop for Serving {
    fn drop(&mut self) {
        self.0.stop();
    }
}

/// It follows the Deployment, which is written after the other two and changes with the certificate.
pub fn start(scene: &Scene, namespace: &str) -> Watch {
    let cluster: Arc<Cluster> = scene.cluster.clone();
    let name = format!("{namespace}/{}-service", scene.name);
    let mut serving: Option<Serving> = None;
    scene.watch("Deployment", namespace, "", move |_, deployment| {
        if deployment["spec"]["template"]["spec"]["volumes"].is_null() {
            return;
        }
        let found = cluster.get("Service", &name).zip(cluster.get("Secret", &format!("{name}-cert")));
        let Some((service, secret)) = found else { return };
        let material = Material::read(&Deserialize::deserialize(&secret["data"]).unwrap()).unwrap();
        let address = service["spec"]["clusterIP"].clone();
        match &serving {
            Some(Serving(webhook, at)) if *at == address => webhook.present(&material.serving),
            _ => serving = Some(Serving(Webhook::serve(&service, &material.serving, agree), address)),
        }
    })
}

/// Sends a request again for a while, if it fails on the way to a webhook.
pub fn once_served<T>(request: impl Fn() -> Result<T, Refused>) -> Result<T, Refused> {
    let start = Instant::now();
    loop {
        match request() {
            Err(refused) if (refused.message.contains("webhook") || refused.code == 429) && start.elapsed() < LAG => {
                std::thread::sleep(Duration::from_millis(200))
            }
            answer => return answer,
        }
    }
}
