//! Around each reconcile: the status, the metrics, and the time at which to come back.

use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::jiff::Timestamp;
use serde_json::json;

use super::attachment::Attachment;
use super::context::Context;
use super::memory::Memory;
use super::reconcile::reconcile;
use super::render::Occupant;
use super::subject::Subject;
use crate::cluster;
use crate::cluster::write::Own;
use crate::controller::dispatcher::{Reconciled, Reconciler};
use crate::controller::inbox::Inbox;
use crate::controller::metrics::ExtensionGauges;
use crate::decide::api::conditions::{Reason, Type};
use crate::decide::api::{self, ClusterExtension, ClusterExtensionStatus};
use crate::decide::plan::{self, Health, Report, Standing};

/// For this long after a start, catalogs that are still being loaded leave a status as it is.
const WARM_UP: Duration = Duration::from_secs(30);
const WARM_UP_INTERVAL: Duration = Duration::from_secs(1);

pub struct Extensions(pub Context);

impl Reconciler for Extensions {
    type Resource = ClusterExtension;
    type Memory = Memory;
    const NAME: &'static str = "extension";

    async fn reconcile(
        &self,
        extension: &mut ClusterExtension,
        memory: &mut Memory,
        inbox: &Arc<Inbox<ClusterExtension>>,
    ) -> Reconciled {
        let context = &self.0;
        let began = Instant::now();
        if std::mem::replace(&mut memory.generation, extension.metadata.generation) != memory.generation {
            memory.backoffs = Default::default();
            memory.fetcher.hurry();
        }
        let is_anchored = context.anchors.is_in_place(&extension.metadata, memory.is_anchored);
        let mut attachment = Attachment::new(&context.shared, extension.metadata.clone(), is_anchored);
        let lane = context.shared.cluster.in_own_lane();
        let report = loop {
            let occupant = Occupant::new(memory.is_slow);
            let subject = Subject::new(context, &lane, inbox, extension, &occupant);
            let outcome = occupant.run(Box::pin(reconcile(&subject, &mut attachment, memory))).await;
            // No room outlasts its reconcile.
            memory.upkeep.desired = None;
            match outcome {
                Some(report) => break report,
                None => memory.is_slow = true,
            }
        };
        memory.is_slow &= report.problem().is_some();
        extension.metadata = attachment.metadata;
        memory.is_anchored = attachment.is_anchored;
        memory.fetcher.sweep();

        let is_warming_up = self.is_warming_up(extension, &report);
        let unwritten =
            if is_warming_up || report.is_outdated() { None } else { self.tell(extension, &report).await.err() };
        let name = extension.metadata.name.as_deref().unwrap_or_default();
        context.shared.metrics.set_extension(name, Some(gauges(extension, &report)));
        context.subscriptions.subscribe(name, report.topics(), began);

        let retries = memory.backoffs.iter_mut().zip(report.retries()).map(|(backoff, failed)| backoff.note(failed));
        let wakes =
            [report.maintained.wake.after, report.advanced.wake.after, is_warming_up.then_some(WARM_UP_INTERVAL)];
        Reconciled {
            has_failed: report.retries().contains(&true),
            again: retries.chain(wakes).flatten().min(),
            unwritten,
        }
    }

    fn observe(&self, extension: &ClusterExtension) {
        self.0.anchors.observe(&extension.metadata);
    }

    fn forget(&self, name: &str) {
        self.0.anchors.forget(name);
        self.0.departures.note(name);
        self.0.shared.metrics.set_extension(name, None);
        self.0.subscriptions.subscribe(name, Vec::new(), Instant::now());
    }
}

impl Extensions {
    /// Whether the status says `Ready` of this spec, and nothing speaks against that but catalogs that are being loaded.
    fn is_warming_up(&self, extension: &ClusterExtension, report: &Report) -> bool {
        let ready = extension.status.as_ref().and_then(|status| Type::Ready.find(&status.conditions));
        self.0.started.elapsed() < WARM_UP
            && !self.0.catalogs.is_loaded()
            && report.advanced.outlook.0 == Reason::CatalogsUnreadable
            && report.problem().is_none()
            && report.maintained.workloads == Some(Health::Healthy)
            && ready.is_some_and(|it| it.status == "True" && it.observed_generation == extension.metadata.generation)
    }

    /// Writes the status, if it has changed.
    async fn tell(&self, extension: &mut ClusterExtension, report: &Report) -> Result<(), cluster::Error> {
        let status: ClusterExtensionStatus = plan::status(extension, report, Timestamp::now());
        if extension.status.as_ref() == Some(&status) {
            return Ok(());
        }
        let problems = report.advanced.problem.iter().chain(&report.maintained.problem);
        for problem in problems.filter(|problem| problem.may_pass()) {
            let private = plan::private_values(&extension.spec, report.record.as_ref());
            tracing::warn!("{}", private.mask_quoted(&problem.to_string()));
        }
        let metadata = json!({"name": extension.metadata.name, "resourceVersion": extension.metadata.resource_version});
        let object =
            json!({"apiVersion": api::VERSION, "kind": "ClusterExtension", "metadata": metadata, "status": status});
        let written: cluster::Metadata =
            Own::Extension.on(&self.0.shared.cluster.terse()).replace_status(&object).await?;
        // Ours and not the reply's, from which CRDs of an older release prune the fields that they do not know.
        extension.metadata.resource_version = written.metadata.resource_version;
        extension.status = Some(status);
        Ok(())
    }
}

impl Drop for Extensions {
    /// The Lease is lost, so the gauges are now another process's to report.
    fn drop(&mut self) {
        self.0.inboxes.names().iter().for_each(|name| self.forget(name));
    }
}

/// The metrics say what the stored status says.
fn gauges(extension: &ClusterExtension, report: &Report) -> ExtensionGauges {
    let status = extension.status.as_ref();
    let holding = |kind: Type| kind.find(&status?.conditions).filter(|condition| condition.status == "True");
    ExtensionGauges {
        package: extension.spec.package().to_owned(),
        installed_version: status.and_then(|status| Some(status.install.as_ref()?.bundle.version.clone())),
        ready: holding(Type::Ready).is_some(),
        stalled: holding(Type::Stalled).is_some(),
        deprecated: holding(Type::Deprecated).is_some(),
        upgrade_waiting: holding(Type::UpgradeAvailable).map(|condition| condition.reason.clone()),
        step_failed: matches!(report.advanced.standing, Standing::Failed(_) | Standing::RolledBack(_)),
        lacks_requirements: report.maintained.unmet.as_ref().is_some_and(|unmet| !unmet.is_empty()),
        certificate_expiry: report.maintained.certificate_expiry,
    }
}
