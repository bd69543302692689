//! The Prometheus metrics. Labels come from closed lists and from the names of live resources, but for those of
//! repairs, whose number is bounded.

use std::collections::HashMap;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::decide::base::text;
use crate::decide::bundle::customize::drift::Repair;

/// For each extension. Further kinds of repair are counted together, with empty labels.
const MAX_REPAIR_SERIES: usize = 100;
const MAX_LABEL_BYTES: usize = 200;

/// By object, field and field manager.
type RepairCounts = HashMap<[String; 3], u64>;
type Labels = Vec<(&'static str, String)>;

/// What the gauges say of one extension.
#[derive(Clone, Default)]
pub struct ExtensionGauges {
    pub package: String,
    pub installed_version: Option<String>,
    pub ready: bool,
    pub stalled: bool,
    pub deprecated: bool,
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
    catalog_serving: Family<Labels, Gauge>,
    catalog_certificate: Mutex<Option<Timestamp>>,
    extensions: Mutex<HashMap<String, ExtensionGauges>>,
    repairs: Mutex<HashMap<String, RepairCounts>>,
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

    pub fn set_catalog_serving(&self, catalog: &str, is_serving: bool) {
        self.catalog_serving.get_or_create(&labels([("catalog", catalog)])).set(is_serving.into());
    }

    pub fn forget_catalog(&self, catalog: &str) {
        self.catalog_serving.remove(&labels([("catalog", catalog)]));
        self.catalog_unpacked.remove(&labels([("catalog", catalog)]));
        self.catalog_checked.remove(&labels([("catalog", catalog)]));
    }

    pub fn set_catalog_certificate(&self, expiry: Timestamp) {
        *self.catalog_certificate.lock() = Some(expiry);
    }

    /// Counts each field that was put back. An object that had been deleted counts once, with no field.
    pub fn repaired(&self, extension: &str, Repair { key, differences }: &Repair) {
        let mut repairs = self.repairs.lock();
        let counts = repairs.entry(extension.to_owned()).or_default();
        let object = key.to_string();
        let fields = differences.iter().map(|it| (it.pointer.as_str(), it.manager.as_deref().unwrap_or_default()));
        for (field, manager) in fields.chain(differences.is_empty().then_some(("", ""))) {
            let series = [&object, field, manager].map(|it| text::shorten(&text::printable(it), MAX_LABEL_BYTES));
            let has_room = counts.len() < MAX_REPAIR_SERIES || counts.contains_key(&series);
            *counts.entry(if has_room { series } else { Default::default() }).or_default() += 1;
        }
    }

    /// `None` forgets the extension.
    pub fn set_extension(&self, name: &str, gauges: Option<ExtensionGauges>) {
        if gauges.is_none() {
            self.repairs.lock().remove(name);
        }
        let mut extensions = self.extensions.lock();
        match gauges {
            Some(gauges) => extensions.insert(name.to_owned(), gauges),
            None => extensions.remove(name),
        };
    }

    /// All metrics, in the OpenMetrics text format.
    pub fn encode(&self) -> Result<String, std::fmt::Error> {
        let repairs: Family<Labels, Counter> = Family::default();
        for (name, counts) in self.repairs.lock().iter() {
            for ([object, field, manager], count) in counts {
                let series = labels([("extension", name), ("object", object), ("field", field), ("manager", manager)]);
                repairs.get_or_create(&series).inc_by(*count);
            }
        }
        let [info, ready, deprecated, waiting, failed, expiry, lacking, stalled]: [Family<Labels, Gauge>; 8] =
            Default::default();
        for (name, gauges) in self.extensions.lock().iter() {
            let extension: (&str, &str) = ("extension", name);
            ready.get_or_create(&labels([extension])).set(gauges.ready.into());
            stalled.get_or_create(&labels([extension])).set(gauges.stalled.into());
            deprecated.get_or_create(&labels([extension])).set(gauges.deprecated.into());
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
        if let Some(at) = *self.catalog_certificate.lock() {
            expiry.get_or_create(&labels([("certificate", "catalog")])).set(at.as_second());
        }

        let mut registry = Registry::with_prefix("ratline");
        registry.register("reconciles", "Reconciles, by resource and result", self.reconciles.clone());
        registry.register("reconcile_seconds", "How long reconciles take", self.reconcile_seconds.0.clone());
        registry.register("pulls", "Image pulls, by content and result", self.pulls.clone());
        registry.register("repairs", "Fields and objects that were put back, and who had changed them", repairs);
        registry.register("leader", "Whether this process holds the Lease", self.leader.clone());
        for (name, help, family) in [
            ("extension_info", "The installed version", info),
            ("extension_ready", "Whether the spec is reached and the workloads are healthy", ready),
            ("extension_stalled", "Whether only a person can free it", stalled),
            ("extension_deprecated", "Whether the package, a channel or the bundle is deprecated", deprecated),
            ("extension_upgrade_waiting", "A higher version exists, and why it is not installed", waiting),
            ("extension_step_failed", "Whether a step passed its deadline or was rolled back", failed),
            ("extension_requirements_unmet", "Whether it no longer has something that it requires", lacking),
            ("certificate_expiry_timestamp_seconds", "When a serving certificate expires", expiry),
            ("catalog_serving", "Whether the catalog has content to serve", self.catalog_serving.clone()),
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
