//! One extension as a command sees it: the same values that the controller gives the planner.

use std::collections::BTreeSet;

use k8s_openapi::jiff::Timestamp;

use super::catalogs::Opened;
use crate::cluster::Cluster;
use crate::cluster::observe;
use crate::decide::api::conditions::{Reason, Type};
use crate::decide::api::{ClusterExtensionSpec, ClusterExtensionStatus};
use crate::decide::fbc::Platform;
use crate::decide::fleet::Fleet;
use crate::decide::fleet::neighbours::Neighbours;
use crate::decide::plan::{self, Facts, Health, Planner, Preview, Situation, Sources};
use crate::decide::record::Record;
use crate::registry::image::Puller;

pub struct Case {
    pub name: String,
    pub spec: ClusterExtensionSpec,
    pub record: Record,
    pub sources: Sources,
    pub fleet: Fleet,
    pub neighbours: Neighbours,
    /// The selected catalogs, in which to look for what a bundle requires.
    pub catalogs: Vec<Opened>,
    pub platform: Platform,
    /// Nobody has named a namespace, so the spec has the package's name in its place.
    pub lacks_namespace: bool,
    /// The record was made up from flags or a status, so it holds no stored bundle.
    pub is_assumed: bool,
    /// The installed bundle's watch scope is in the record.
    pub is_scope_known: bool,
    pub live: Option<Live>,
}

/// The cluster that the extension is on, or would be applied to.
#[derive(Clone)]
pub struct Live {
    pub cluster: Cluster,
    pub controller_namespace: String,
    pub status: Option<ClusterExtensionStatus>,
    /// The Namespaces that are applied along with the extension.
    pub coming_namespaces: BTreeSet<String>,
}

impl Case {
    pub fn situation(&self) -> Situation<'_> {
        Situation {
            spec: &self.spec,
            record: &self.record,
            sources: &self.sources,
            neighbours: &self.neighbours,
            kubernetes: self.platform.kubernetes.as_ref(),
        }
    }

    pub async fn preview(&self, puller: &Puller) -> Preview {
        let mut facts = Facts::new(Timestamp::now(), self.health());
        // Only a step that is pending or was rolled back has an image to check, and a long route takes time to find.
        if self.record.pending.is_some() || self.record.rolled_back.is_some() {
            let planner = Planner::new(self.situation());
            if let Some(reference) = planner.image_to_check() {
                // As in the controller, an image that cannot be asked for counts as unchanged, so nothing is retried.
                facts.checked_image = puller.pin(reference).await.ok();
            }
        }
        if !self.is_assumed
            && let Some(live) = self.live.as_ref()
        {
            facts.program.veto =
                observe::read_veto(&live.cluster, &self.record).await.unwrap_or_else(|it| Some(it.to_string()));
            if !self.record.trial.default_operands.is_empty()
                && Planner::new(self.situation()).awaits_default_operands(&facts)
            {
                facts.program.default_operands = observe::read_default_operands(&live.cluster, &self.record).await;
            }
        }
        plan::preview(self.situation(), &facts)
    }

    /// As the controller last reported it.
    fn health(&self) -> Health {
        let status = if self.is_assumed { None } else { self.live.as_ref().and_then(|live| live.status.as_ref()) };
        let find = |kind: Type| kind.find(&status?.conditions);
        let has_failed = find(Type::Progressing).is_some_and(|it| Reason::ProgressDeadlineExceeded.is_of(it));
        match find(Type::Available) {
            Some(available) if has_failed => Health::Failed(available.message.clone()),
            Some(available) if available.status != "True" || self.record.pending.is_some() => {
                Health::Unhealthy(available.message.clone())
            }
            _ => Health::Healthy,
        }
    }
}
