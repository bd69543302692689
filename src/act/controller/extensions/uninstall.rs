//! The finalizer: remove what the policy says, then the record. The policy is read anew on every try.

use super::converge::{DATA_PATIENCE, WAIT_INTERVAL};
use super::failure::Failure;
use super::pass::Pass;
use crate::api::{UninstallPolicy, marks};
use crate::apply::{self, Removal, Removed};
use crate::bundle::Phase;
use crate::object::{CRD, ObjectKey};
use crate::release::Found;
use crate::{takeover, text};

const OWN_CRD: &str = "clusterextensions.olm.operatorframework.io";

impl Pass<'_> {
    pub(super) async fn uninstall(&mut self) -> Result<(), Failure> {
        let mut finalizers = self.metadata.finalizers.clone().unwrap_or_default();
        self.report.uninstalling = Some("uninstalling".to_owned());
        // OLM v1's finalizers are all that keeps the garbage collector from an operator that is not yet taken over.
        let is_ours = |finalizer: &String| finalizer == marks::UNINSTALL || takeover::v1::is_finalizer(finalizer);
        if finalizers.iter().any(is_ours) {
            if self.is_olms() {
                self.take_over().await?;
            }
            if let Some(awaited) = self.clear_away().await? {
                self.report.uninstalling = Some(awaited);
                self.report.recheck_in(WAIT_INTERVAL);
                return Ok(());
            }
            finalizers.retain(|finalizer| !is_ours(finalizer));
            self.set_finalizers(finalizers).await?;
            self.delete_anchor().await?;
            tracing::info!("uninstalled");
        }
        self.report.is_provisional = true;
        Ok(())
    }

    /// Returns what it still waits for, if anything.
    async fn clear_away(&mut self) -> Result<Option<String>, Failure> {
        // Removing ratline removes no operator. The record stays too, so that putting ratline back resumes from it.
        let own_crd = self.context.shared.cluster.metadata(&ObjectKey::crd(OWN_CRD)).await?;
        if own_crd.is_none_or(|crd| crd.deletion_timestamp.is_some()) {
            return Ok(None);
        }
        let asked = self.spec.uninstall.clone().unwrap_or_default().policy;
        let policy = if self.wants_orphans().await? { UninstallPolicy::Orphan } else { asked };
        let found = match self.load().await {
            Err(Failure::ForeignRecord(_)) => return Ok(None),
            Err(Failure::Record(_)) if policy == UninstallPolicy::Orphan => return Ok(None),
            found => found?,
        };
        if policy != UninstallPolicy::Orphan
            && let Some(awaited) = self.remove_objects(found, policy == UninstallPolicy::DeleteAll).await?
        {
            return Ok(Some(awaited));
        }
        self.context.store.remove(self.name).await?;
        self.enter_ledger(false);
        Ok(None)
    }

    async fn remove_objects(&mut self, found: Option<Found>, delete_all: bool) -> Result<Option<String>, Failure> {
        // Without its account, the extension borrows the controller's rights: for recorded objects, and never for data.
        let has_rights = match self.applier.check_account().await {
            Err(apply::Error::NoAccount(_)) => false,
            checked => checked.map(|()| true)?,
        };
        if !has_rights {
            self.applier.act_as_controller();
        }
        let (mut objects, mut complete): (Vec<ObjectKey>, bool) = (Vec::new(), false);
        if let Some(Found { record: Ok(record), .. }) = found {
            objects.extend(record.inventory.keys().cloned());
            complete = !objects.is_empty() && self.newer_than(&record).await?.is_none();
        }
        if !complete && has_rights {
            objects.extend(self.applier.labelled().await?);
            objects.sort();
            objects.dedup();
        }

        let keep_data = !(delete_all && has_rights);
        let give_up = self.memory.failing_since.is_some_and(|since| since.elapsed() > DATA_PATIENCE);
        let removal = Removal { keep_data, may_rewrite: has_rights, give_up };
        let blocking: Vec<String> = if keep_data { Vec::new() } else { self.delete_data(&objects, removal).await? };
        if !blocking.is_empty() {
            let blocking = text::list(blocking, ", ", 10);
            return Ok(Some(format!(
                "the operator runs on until these are deleted: {blocking}. To keep them instead, set spec.uninstall.policy to KeepData"
            )));
        }
        let mut removed = Removed::default();
        let outcome = self.applier.remove(objects, removal, &mut removed).await;
        self.announce_kept(&removed.notes);
        outcome?;
        let waiting = text::list(&removed.waiting, ", ", 10);
        Ok((!waiting.is_empty()).then(|| format!("waiting for the finalizers of {waiting}")))
    }

    /// Deletes the custom objects, and describes those that finalizers still hold.
    async fn delete_data(&self, objects: &[ObjectKey], removal: Removal) -> Result<Vec<String>, Failure> {
        let mut blocking: Vec<String> = Vec::new();
        for crd in objects.iter().filter(|key| key.kind == CRD) {
            let left = self.applier.delete_objects(crd).await;
            // A webhook that refuses is obeyed. One that does not answer would hold the uninstall for ever.
            if removal.give_up && left.as_ref().is_err_and(|error| error.to_string().contains("failed calling webhook"))
            {
                let webhooks = objects.iter().filter(|key| Phase::of(&key.kind) == Phase::Webhooks);
                self.applier.remove(webhooks.cloned().collect(), removal, &mut Removed::default()).await?;
            }
            blocking.extend(left?);
        }
        Ok(blocking)
    }
}
