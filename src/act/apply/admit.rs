//! The checks on the live cluster that a step must pass before anything is written.

use futures::future::try_join_all;
use serde_json::Value;

use super::ownership::{self, Collision, Ownership};
use super::{Applier, Desired, Error, Manifest, crd_safety, rights};
use crate::api::{CrdUpgradeSafety, marks};
use crate::object::ObjectKey;
use crate::preflight::crd::{self, Finding};
use crate::record::Inventory;

pub struct Admission<'a> {
    /// The objects that the extension has now. `None` if it has no record, and so should have no objects.
    pub inventory: Option<&'a Inventory>,
    pub watch_namespace: &'a str,
    pub safety: &'a CrdUpgradeSafety,
    /// The step goes back, so a CRD that would be unsafe is held as it is rather than refused.
    pub going_back: bool,
}

#[derive(Default)]
pub struct Admitted {
    pub held_crds: Vec<String>,
    pub one_way: bool,
    /// Changes to CRDs that hurt nothing, but are worth telling.
    pub notes: Vec<Finding>,
}

impl Applier<'_> {
    pub async fn admit(&self, desired: &Desired, admission: &Admission<'_>) -> Result<Admitted, Error> {
        let namespaces = [desired.namespace.as_str(), admission.watch_namespace];
        for name in namespaces.into_iter().filter(|name| !name.is_empty()) {
            match self.reader.metadata(&ObjectKey::new("", "Namespace", "", name)).await? {
                None => return Err(Error::Namespace(name.to_owned(), "does not exist")),
                Some(namespace) if namespace.deletion_timestamp.is_some() => {
                    return Err(Error::Namespace(name.to_owned(), "is being deleted"));
                }
                Some(_) => {}
            }
        }
        let changing = self.check_ownership(desired, admission.inventory).await?;
        self.check_rights(desired, admission.inventory).await?;
        self.check_crds(&changing, admission).await
    }

    /// Returns the CRDs that exist and would change.
    async fn check_ownership<'d>(
        &self,
        desired: &'d Desired,
        inventory: Option<&Inventory>,
    ) -> Result<Vec<&'d Manifest>, Error> {
        let recorded = |key: &ObjectKey| inventory.is_some_and(|inventory| inventory.get(key).is_some());
        let unknown = desired.manifests.iter().filter(|manifest| {
            manifest.is_crd()
                || !recorded(&manifest.key)
                || self.watches.seen(&manifest.key, self.owner.extension).is_none()
        });
        let reads =
            unknown.map(async |manifest| self.reader.metadata(&manifest.key).await.map(|live| (manifest, live)));
        let found = try_join_all(reads).await?;

        let (mut changing, mut collisions): (Vec<&Manifest>, Vec<Collision>) = (Vec::new(), Vec::new());
        for (manifest, live) in found.into_iter().filter_map(|(manifest, live)| Some((manifest, live?))) {
            match self.owner.judge(&live, recorded(&manifest.key)) {
                Ownership::Foreign(holder) => collisions.push(Collision { key: manifest.key.clone(), holder }),
                Ownership::Ours if inventory.is_none() => return Err(Error::Unrecorded(manifest.key.clone())),
                _ if manifest.is_crd() && ownership::annotation(&live, marks::MANIFEST) != Some(&manifest.digest) => {
                    changing.push(manifest);
                }
                _ => {}
            }
        }
        if collisions.is_empty() { Ok(changing) } else { Err(Error::Collision(collisions)) }
    }

    pub async fn check_rights(&self, desired: &Desired, inventory: Option<&Inventory>) -> Result<(), Error> {
        let Some(account) = &self.account else { return Ok(()) };
        self.check_account().await?;
        let objects: Vec<Value> = desired.manifests.iter().map(|manifest| manifest.object.clone()).collect();
        let wanted = desired.keys();
        let old: Vec<ObjectKey> =
            inventory.into_iter().flat_map(Inventory::keys).filter(|key| !wanted.contains(key)).cloned().collect();
        let missing = rights::missing(self.reader, &self.writer, &objects, &old).await?;
        if missing.is_empty() { Ok(()) } else { Err(Error::Rights(account.clone(), missing)) }
    }

    pub async fn check_crds(&self, changing: &[&Manifest], admission: &Admission<'_>) -> Result<Admitted, Error> {
        let (mut admitted, mut refusals): (Admitted, Vec<Finding>) = Default::default();
        // One at a time: a live CRD can take tens of megabytes as a tree.
        for Manifest { key, object, .. } in changing {
            let Some(live) = self.reader.get::<Value>(key).await? else { continue };
            let waived: Vec<&str> = if admission.going_back { Vec::new() } else { admission.safety.waived(&key.name) };
            let verdict = crd_safety::check(self.reader, &live, object, &waived).await;
            if admission.going_back && !verdict.refusals.is_empty() {
                admitted.held_crds.push(key.name.clone());
                continue;
            }
            admitted.one_way |= crd::is_one_way(&live, object);
            admitted.notes.extend(verdict.notes);
            refusals.extend(verdict.refusals);
        }
        if refusals.is_empty() {
            Ok(admitted)
        } else {
            Err(Error::UnsafeCrds(crd::explain(&refusals, self.owner.extension)))
        }
    }
}
