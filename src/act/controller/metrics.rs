//! The Prometheus metrics. Labels come from closed lists and from the names of live resources.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

type Labels = Vec<(&'static str, String)>;

/// What the gauges say of one extension.
#[derive(Clone, Default)]
pub struct ExtensionGauges {
    pub package: String,
    pub installed_version: Option<String>,
    pub ready: bool,
    /// The reason of `UpgradeAvailable`, while that is true.
    pub upgrade_waiting: Option<String>,
    pub step_failed: bool,
    pub lacks_requirements: bool,
    /// When the first of its webhook certificates expires.
    pub certificate_expiry: Option<Timestamp>,
}

#[derive(Default)]
pub struct Metrics {
    reconciles: Family<Labels, Counter>,
    reconcile_seconds: ReconcileSeconds,
    pulls: Family<Labels, Counter>,
    leader: Gauge,
    catalog_unpacked: Family<Labels, Gauge>,
    catalog_checked: Family<Labels, Gauge>,
    catalog_certificate: Mutex<Option<Timestamp>>,
    extensions: Mutex<HashMap<String, ExtensionGauges>>,
}

struct ReconcileSeconds(Histogram);

impl Default for ReconcileSeconds {
    fn default() -> Self {
        Self(Histogram::new(exponential_buckets(0.001, 4.0, 9)))
    }
}

fn labels<const N: usize>(pairs: [(&'static str, &str); N]) -> Labels {
    pairs.into_iter().map(|(name, value)| (name, value.to_owned())).collect()
}

fn result(succeeded: bool) -> &'static str {
    if succeeded { "success" } else { "error" }
}

impl Metrics {
    /// `resource` is `extension` or `catalog`.
    pub fn reconciled(&self, resource: &str, succeeded: bool, took: Duration) {
        self.reconciles.get_or_create(&labels([("resource", resource), ("result", result(succeeded))])).inc();
        self.reconcile_seconds.0.observe(took.as_secs_f64());
    }

    /// `content` is `bundle` or `catalog`.
    pub fn pulled(&self, content: &str, succeeded: bool) {
        self.pulls.get_or_create(&labels([("content", content), ("result", result(succeeded))])).inc();
    }

    pub fn set_leader(&self, leader: bool) {
        self.leader.set(leader.into());
    }

    /// The catalog's content was unpacked at `unpacked`, and last found to be current at `checked`.
    pub fn set_catalog(&self, catalog: &str, unpacked: Timestamp, checked: Timestamp) {
        self.catalog_unpacked.get_or_create(&labels([("catalog", catalog)])).set(unpacked.as_second());
        self.catalog_checked.get_or_create(&labels([("catalog", catalog)])).set(checked.as_second());
    }

    pub fn forget_catalog(&self, catalog: &str) {
        self.catalog_unpacked.remove(&labels([("catalog", catalog)]));
        self.catalog_checked.remove(&labels([("catalog", catalog)]));
    }

    pub fn set_catalog_certificate(&self, expiry: Timestamp) {
        *self.catalog_certificate.lock().unwrap_or_else(PoisonError::into_inner) = Some(expiry);
    }

    /// `None` forgets the extension.
    pub fn set_extension(&self, name: &str, gauges: Option<ExtensionGauges>) {
        let mut extensions = self.extensions.lock().unwrap_or_else(PoisonError::into_inner);
        match gauges {
            Some(gauges) => extensions.insert(name.to_owned(), gauges),
            None => extensions.remove(name),
        };
    }

    /// All metrics, in the OpenMetrics text format.
    pub fn encode(&self) -> Result<String, std::fmt::Error> {
        let [info, ready, waiting, failed, expiry, lacking]: [Family<Labels, Gauge>; 6] = Default::default();
        for (name, gauges) in self.extensions.lock().unwrap_or_else(PoisonError::into_inner).iter() {
            let extension: (&str, &str) = ("extension", name);
            ready.get_or_create(&labels([extension])).set(gauges.ready.into());
            failed.get_or_create(&labels([extension])).set(gauges.step_failed.into());
            lacking.get_or_create(&labels([extension])).set(gauges.lacks_requirements.into());
            if let Some(version) = &gauges.installed_version {
                info.get_or_create(&labels([extension, ("package", &gauges.package), ("version", version)])).set(1);
            }
            if let Some(reason) = &gauges.upgrade_waiting {
                waiting.get_or_create(&labels([extension, ("reason", reason)])).set(1);
            }
            if let Some(at) = gauges.certificate_expiry {
                expiry.get_or_create(&labels([("certificate", "webhook"), extension])).set(at.as_second());
            }
        }
        if let Some(at) = *self.catalog_certificate.lock().unwrap_or_else(PoisonError::into_inner) {
            expiry.get_or_create(&labels([("certificate", "catalog")])).set(at.as_second());
        }

        let mut registry = Registry::with_prefix("ratline");
        registry.register("reconciles", "Reconciles, by resource and result", self.reconciles.clone());
        registry.register("reconcile_seconds", "How long reconciles take", self.reconcile_seconds.0.clone());
        registry.register("pulls", "Image pulls, by content and result", self.pulls.clone());
        registry.register("leader", "Whether this process holds the Lease", self.leader.clone());
        for (name, help, family) in [
            ("extension_info", "The installed version", info),
            ("extension_ready", "Whether the spec is reached and the workloads are healthy", ready),
            ("extension_upgrade_waiting", "A higher version exists, and why it is not installed", waiting),
            ("extension_step_failed", "Whether a step passed its deadline or was rolled back", failed),
            ("extension_requirements_unmet", "Whether it no longer has something that it requires", lacking),
            ("certificate_expiry_timestamp_seconds", "When a serving certificate expires", expiry),
            ("catalog_unpacked_timestamp_seconds", "When the content was unpacked", self.catalog_unpacked.clone()),
            ("catalog_checked_timestamp_seconds", "When it was last found current", self.catalog_checked.clone()),
        ] {
            registry.register(name, help, family);
        }
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry)?;
        Ok(text)
    }
}
