//! An uninstall's goal, for the controller to pursue and for the command line to show.

use super::pursue::{self, Outcome};
use super::{Applier, observe};
use crate::decide::api::{InstallStatus, UninstallPolicy};
use crate::decide::base::object::ObjectKey;
use crate::decide::base::version::Version;
use crate::decide::change::{ChangeSet, Goal, Removal, Uninstalled};
use crate::decide::check::Problem;
use crate::decide::record::{Inventory, Record};

pub struct Uninstall<'a> {
    applier: Applier<'a>,
    inventory: Inventory,
    objects: Vec<ObjectKey>,
    policy: UninstallPolicy,
    has_lost_account: bool,
    watched: Option<&'a str>,
    last_ran: Option<Version>,
}

impl<'a> Uninstall<'a> {
    /// Unless the record `is_current`, the extension's objects are also looked for by their labels.
    pub async fn prepare(
        applier: &Applier<'a>,
        record: Option<&'a Record>,
        is_current: bool,
        policy: UninstallPolicy,
        reported: Option<&InstallStatus>,
    ) -> Result<Self, Problem> {
        // Without its account, the extension borrows the controller's rights: for recorded objects, and never for data.
        let has_lost_account = applier.has_lost_account().await?;
        let applier = applier.with_rights(!has_lost_account);
        let inventory = record.map(|record| record.inventory.clone()).unwrap_or_default();
        let mut objects = Vec::from_iter(inventory.keys().cloned());
        let is_complete = is_current && !objects.is_empty();
        if !is_complete && !has_lost_account && policy != UninstallPolicy::Orphan {
            objects.extend(observe::labelled(&applier).await?);
            objects.sort();
            objects.dedup();
        }
        let running = record.and_then(Record::running);
        // A first install that was never healthy has not run, unless it found kept data.
        let has_run = record.is_some_and(|record| record.installed.is_some() || record.trial.kept_version.is_some());
        let recorded = if is_complete && has_run { running.map(|release| release.version.clone()) } else { None };
        let last_ran = recorded.or_else(|| reported?.bundle.version.parse().ok());
        let watched = running.map(|release| release.watch_namespace.as_str());
        Ok(Self { applier, inventory, objects, policy, has_lost_account, watched, last_ran })
    }

    fn goal(&self) -> Goal<'_> {
        let operator = Uninstalled { last_ran: self.last_ran.as_ref(), watched: self.watched };
        let removal = match self.policy {
            UninstallPolicy::Orphan => Removal::Orphan(operator),
            UninstallPolicy::DeleteAll if !self.has_lost_account => Removal::DeleteAll(operator),
            _ => Removal::KeepData { operator, may_rewrite: !self.has_lost_account },
        };
        Goal::Remove(&self.objects, removal)
    }

    pub async fn preview(&self) -> Result<ChangeSet, Problem> {
        pursue::look(&self.applier, &self.goal(), &self.inventory, true).await
    }

    pub async fn run(&self, is_overdue: bool) -> Outcome {
        pursue::reach(&self.applier, &self.goal(), &self.inventory, is_overdue).await
    }
}
