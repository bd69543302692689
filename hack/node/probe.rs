//! A container's probes, which only ever go to its own address.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use ratline::decide::base::object::{items, text};
use serde_json::Value;
use tokio::net::TcpStream;

/// Longer than a probe's own timeout, since the machine may be busy with other tests.
const TIMEOUT: Duration = Duration::from_secs(10);

/// Like the kubelet's, it accepts any certificate.
static CLIENT: LazyLock<Option<reqwest::Client>> = LazyLock::new(|| {
    let builder = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
    builder.tls_danger_accept_invalid_certs(true).timeout(TIMEOUT).pool_max_idle_per_host(0).build().ok()
});

pub struct Probe {
    spec: Value,
    port: u16,
    due: Instant,
    failures: u64,
    has_passed: bool,
}

/// A port of a container, given by number or by name.
pub fn port(container: &Value, port: &Value) -> Option<u16> {
    let named = items(container, "/ports").iter().find(|declared| declared["name"] == *port);
    named.map_or(port, |declared| &declared["containerPort"]).as_u64()?.try_into().ok()
}

impl Probe {
    /// `field` is `startupProbe`, `readinessProbe` or `livenessProbe`.
    pub fn of(container: &Value, field: &str) -> Self {
        let spec = container[field].clone();
        let given = spec.pointer("/httpGet/port").or(spec.pointer("/tcpSocket/port"));
        let port = given.and_then(|given| port(container, given)).unwrap_or_default();
        let delay = Duration::from_secs(spec["initialDelaySeconds"].as_u64().unwrap_or_default());
        Self { spec, port, due: Instant::now() + delay, failures: 0, has_passed: false }
    }

    pub fn passes(&self) -> bool {
        self.has_passed && !self.has_failed()
    }

    pub fn has_failed(&self) -> bool {
        self.failures >= self.spec["failureThreshold"].as_u64().unwrap_or(3)
    }

    /// Until it first passes it is tried on every call, so that tests wait less. Only one failure in a period counts.
    pub async fn run(&mut self, address: &str) {
        let is_due = Instant::now() >= self.due;
        if !is_due && (self.has_passed || self.failures == 0) {
            return;
        }
        if is_due {
            self.due = Instant::now() + Duration::from_secs(self.spec["periodSeconds"].as_u64().unwrap_or(10));
        }
        if self.answers(address).await {
            (self.failures, self.has_passed) = (0, true);
        } else {
            self.failures += u64::from(is_due);
        }
    }

    /// A probe that is absent, runs a command or speaks gRPC counts as passed.
    async fn answers(&self, address: &str) -> bool {
        if let (Some(get), Some(client)) = (self.spec.get("httpGet"), CLIENT.as_ref()) {
            let (scheme, path) = (text(get, "/scheme").to_lowercase(), text(get, "/path").trim_start_matches('/'));
            let response = client.get(format!("{scheme}://{address}:{}/{path}", self.port)).send().await;
            return response.is_ok_and(|response| response.status().as_u16() < 400);
        }
        self.spec.get("tcpSocket").is_none() || TcpStream::connect((address, self.port)).await.is_ok()
    }
}
