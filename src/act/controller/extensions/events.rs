//! Events: one for each step, and one for whatever a step found that the user should know.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use serde::de::IgnoredAny;
use serde_json::json;

use super::pass::Pass;
use crate::api;
use crate::api::marks::MANAGER;
use crate::preflight::crd::Finding;
use crate::record::{Outcome, Record, Step, StepKind};
use crate::step::{Route, Target};
use crate::text;

/// The bound that `events.k8s.io` sets on a note.
const MAX_MESSAGE_BYTES: usize = 1024;

impl Pass<'_> {
    /// `before` is the record in which the step was still pending.
    pub(super) fn announce_step(&self, before: &Record, outcome: Outcome) {
        let Some(Step { kind, release, .. }) = &before.pending else { return };
        let (from, to) = (before.installed.as_ref().map_or("", |installed| &installed.name), &release.name);
        match (kind, &before.rolled_back) {
            _ if outcome == Outcome::Continued => {
                self.warn("Continued", &format!("{to} has failed, and is passed through from {from}"))
            }
            (StepKind::Install, _) => self.inform("Installed", &format!("installed {to}")),
            (StepKind::Upgrade, _) => self.inform("Upgraded", &format!("upgraded from {from} to {to}")),
            (StepKind::Reconfigure, _) => self.inform("Reconfigured", &format!("applied a new config to {to}")),
            (StepKind::Return, None) => self.inform("Returned", &format!("went back to {to}")),
            (StepKind::Return, Some(failed)) => {
                self.warn("RolledBack", &format!("rolled back from {} to {to}: {}", failed.name, failed.cause));
            }
        }
    }

    pub(super) fn announce_findings(&self, target: &Target, route: &Route, crd_notes: &[Finding], left_out: &[String]) {
        let Target::Hop(hop) = target else { return };
        let bundle: &str = &hop.bundle.name;
        tracing::info!(bundle, "began a step");
        if let Some(default) = &route.next().unwrap_or(hop).leaves_default_channel {
            let advice = "set spec.source.catalog.channels to choose";
            self.warn(
                "OutsideDefaultChannel",
                &format!("{bundle} is not in the package's default channel {default:?}; {advice}"),
            );
        }
        if !crd_notes.is_empty() {
            self.inform(
                "CRDsChanged",
                &format!("{bundle} changes CRDs without hurting their objects: {}", text::list(crd_notes, "; ", 5)),
            );
        }
        if !left_out.is_empty() {
            self.inform("ManifestsLeftOut", &format!("not installed from {bundle}: {}", text::list(left_out, "; ", 5)));
        }
    }

    pub(super) fn announce_kept(&self, notes: &[String]) {
        notes.iter().for_each(|note| self.inform("Kept", note));
    }

    pub(super) fn warn(&self, reason: &str, message: &str) {
        self.publish("Warning", reason, message);
    }

    pub(super) fn inform(&self, reason: &str, message: &str) {
        self.publish("Normal", reason, message);
    }

    /// An Event is a courtesy: nothing waits for it, and its loss fails nothing.
    fn publish(&self, kind: &str, reason: &str, message: &str) {
        let message = text::shorten(&text::printable(message), MAX_MESSAGE_BYTES);
        tracing::info!(reason, "{message}");
        let now = Timestamp::now();
        let event = json!({
            "apiVersion": "v1",
            "kind": "Event",
            // Where Kubernetes keeps the Events of cluster-scoped objects. Names sort in order of time.
            "metadata": {"namespace": "default", "name": format!("{}.{:x}", self.name, now.as_nanosecond())},
            "involvedObject": {
                "apiVersion": api::VERSION, "kind": "ClusterExtension", "name": self.name, "uid": self.metadata.uid,
            },
            "type": kind,
            "reason": reason,
            "message": message,
            "source": {"component": MANAGER},
            "firstTimestamp": Time(now),
            "lastTimestamp": Time(now),
            "count": 1,
        });
        let cluster = self.context.shared.cluster.clone();
        tokio::spawn(async move {
            cluster.create::<IgnoredAny>(&event).await.inspect_err(|error| tracing::debug!("{error}"))
        });
    }
}
