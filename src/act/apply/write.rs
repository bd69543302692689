//! Server-side apply, a wave at a time, of the objects that are not already as they should be.

use std::time::{Duration, Instant};

use futures::future::join_all;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::ownership::{self, Collision, Ownership};
use super::{Applier, Desired, Error, Flaps, Manifest, Seen, certificates};
use crate::api::marks;
use crate::bundle;
use crate::cluster;
use crate::cluster::index::SlimObject;
use crate::object::{self, ObjectKey};
use crate::preflight::crd::Crd;
use crate::record::{Inventory, Item};

/// Kinds that hold nothing but what the bundle says, so that one can be replaced where it cannot be updated.
const STATELESS: [&str; 6] =
    ["Deployment", "Service", "RoleBinding", "ClusterRoleBinding", "PriorityClass", "ConfigMap"];
/// A CRD is usually established within these waits. If not, its watch brings the extension back.
const ESTABLISH_WAITS_MS: [u64; 5] = [10, 30, 90, 270, 600];
/// The API server names one undeclared field at a time.
const MAX_UNDECLARED_FIELDS: usize = 100;

#[derive(Clone, Copy)]
pub struct Mode<'a> {
    /// A step is pending, so CRDs move to the bundle's schema. A repair leaves a live schema alone.
    pub stepping: bool,
    pub held_crds: &'a [String],
}

/// What an apply left undone.
#[derive(Debug, Default)]
pub struct Applied {
    /// Optional objects whose kind the cluster does not serve.
    pub skipped: Vec<ObjectKey>,
    /// Contested objects whose turn has not come.
    pub deferred: Vec<ObjectKey>,
    /// Why the later waves have not been applied yet.
    pub waiting: Option<String>,
}

/// What earlier applies have left known of an object.
struct Past<'a> {
    item: Option<&'a Item>,
    /// The pending step has put it in place before.
    stepped: bool,
    must_wait: bool,
}

enum Outcome {
    Unserved,
    Waiting(String),
    Deferred,
    /// As it should be, and whether a write put it back after drift.
    InPlace(Seen, Option<Drift>),
}

#[derive(Clone, Copy, PartialEq)]
enum Drift {
    Edited,
    Deleted,
}

impl Applier<'_> {
    /// Applies `desired`, all of which must be in the inventory, and stamps the inventory as it goes.
    pub async fn apply(
        &self,
        desired: &mut Desired,
        mode: Mode<'_>,
        inventory: &mut Inventory,
        flaps: &mut Flaps,
    ) -> Result<Applied, Error> {
        let (mut applied, mut failure): (Applied, Option<Error>) = Default::default();
        let now = Instant::now();
        let bound = certificates::bound_to(desired, |secret| flaps.must_wait(secret, now));
        for wave in desired.manifests.chunk_by_mut(|a, b| a.wave() == b.wave()) {
            let writes = wave.iter_mut().map(|manifest| {
                let key: &ObjectKey = &manifest.key;
                let item = inventory.get(key);
                let stepped = flaps.stepped.get(key) == Some(&manifest.digest);
                let must_wait = flaps.must_wait(key, now) || bound.contains(key);
                self.converge(manifest, mode, Past { item, stepped, must_wait })
            });
            let outcomes = join_all(writes).await;
            for (Manifest { key, digest, .. }, outcome) in wave.iter().zip(outcomes) {
                match outcome {
                    Ok(Outcome::Unserved) => applied.skipped.push(key.clone()),
                    Ok(Outcome::Waiting(why)) => applied.waiting = Some(why),
                    Ok(Outcome::Deferred) => applied.deferred.push(key.clone()),
                    Ok(Outcome::InPlace(seen, drift)) => {
                        inventory.stamp(key, seen.stamp, seen.uid);
                        flaps.stepped.extend(mode.stepping.then(|| (key.clone(), digest.clone())));
                        drift.inspect(|drift| flaps.repaired(key, *drift == Drift::Deleted, Instant::now()));
                    }
                    Err(error) => failure = failure.or(Some(error)),
                }
            }
            // A step's later waves depend on its earlier ones. In a repair, the operator runs already.
            if mode.stepping && (failure.is_some() || applied.waiting.is_some()) {
                break;
            }
        }
        failure.map_or(Ok(applied), Err)
    }

    async fn converge(
        &self,
        manifest: &mut Manifest,
        mode: Mode<'_>,
        Past { item, stepped, must_wait }: Past<'_>,
    ) -> Result<Outcome, Error> {
        let key = manifest.key.clone();
        let index = match self.watches.of(&key.group, &key.kind).await? {
            Some(index) => index,
            None if bundle::is_optional(&key.kind) => return Ok(Outcome::Unserved),
            None => return Err(Error::Unserved(key)),
        };
        let seen = self.watches.seen(&key, self.owner.extension);
        let stamp = item.and_then(|item| item.stamp.as_deref());
        let current = stepped || seen.as_ref().is_some_and(|seen| seen.manifest == manifest.digest);
        let keeps_schema = manifest.is_crd() && (current || !mode.stepping || mode.held_crds.contains(&key.name));
        match &seen {
            Some(seen) if seen.deleting => return Ok(Outcome::Waiting(format!("{key} is being deleted"))),
            Some(seen) if (current || keeps_schema) && stamp == Some(&seen.stamp) => {
                return Ok(Outcome::InPlace(seen.clone(), None));
            }
            // A step's first write never waits, or the bundle before would be judged in its place.
            _ if must_wait && (current || !mode.stepping) => return Ok(Outcome::Deferred),
            _ => {}
        }

        let existing = match seen {
            Some(seen) => Some(seen.uid),
            None if stamp.is_some() || keeps_schema => self.look_up(&key, item).await?,
            None => None,
        };
        let (reply, drift): (SlimObject, Option<Drift>) = match existing {
            Some(_) if keeps_schema => self.mend_crd(manifest, current).await?,
            Some(uid) => (self.update(manifest, &uid).await?, Some(Drift::Edited)),
            None => match self.create(manifest).await {
                Ok(reply) => (reply, Some(Drift::Deleted)),
                Err(error) if error.is_conflict() => {
                    let uid = self.look_up(&key, item).await?.ok_or(error)?;
                    (self.update(manifest, &uid).await?, Some(Drift::Edited))
                }
                Err(error) => return Err(error.into()),
            },
        };
        let seen = index.note(&reply);
        let drift = drift.filter(|_| stamp.is_some() && (current || !mode.stepping));
        if drift.is_some() {
            tracing::info!(extension = self.owner.extension, object = %key, "repaired");
        }
        // A CRD gets its stamp only once it is established, so a stamped one is never asked again.
        if manifest.is_crd()
            && let Some(why) = self.await_established(&key, reply).await?
        {
            return Ok(Outcome::Waiting(why));
        }
        Ok(Outcome::InPlace(seen, drift))
    }

    /// The UID of an object that the watch does not show, if it exists without our labels and is certain to be ours.
    async fn look_up(&self, key: &ObjectKey, item: Option<&Item>) -> Result<Option<String>, Error> {
        let Some(metadata) = self.reader.metadata(key).await? else { return Ok(None) };
        let overwritten =
            item.is_some_and(|item| item.uid == metadata.uid) && ownership::extension(&metadata).is_none();
        match self.owner.judge(&metadata, true) {
            Ownership::Ours => {}
            Ownership::Adoptable => self.adopt(key, &metadata).await?,
            Ownership::Foreign(_) if overwritten => {}
            Ownership::Foreign(holder) => return Err(Error::Collision(vec![Collision { key: key.clone(), holder }])),
        }
        Ok(metadata.uid)
    }

    async fn adopt(&self, key: &ObjectKey, metadata: &ObjectMeta) -> Result<(), cluster::Error> {
        let patch = json!({"metadata": {
            "resourceVersion": metadata.resource_version,
            "labels": {marks::OWNER_KIND: "ClusterExtension", marks::OWNER_NAME: self.owner.extension},
            "annotations": {marks::KEPT_FOR: null},
        }});
        self.writer.patch::<IgnoredAny>(key, &patch).await.map(drop)
    }

    /// Fails with a conflict if the object exists: apply ignores a resource version when it creates, and no live
    /// object has this one.
    async fn create(&self, manifest: &mut Manifest) -> Result<SlimObject, cluster::Error> {
        self.send(&mut manifest.object, "resourceVersion", "1").await
    }

    pub(super) async fn update(&self, manifest: &mut Manifest, uid: &str) -> Result<SlimObject, Error> {
        self.spare_foreign_cas(manifest).await?;
        match self.send(&mut manifest.object, "uid", uid).await {
            Err(error) if self.needs_replacing(manifest, &error).await => {
                tracing::info!(extension = self.owner.extension, object = %manifest.key, "recreating: {error}");
                self.writer.delete(&manifest.key, uid).await?;
                Ok(self.create(manifest).await?)
            }
            // A caBundle that was patched in is not among our applied fields, so an apply cannot take it out.
            Err(error) if drops_conversion(manifest, &error) => {
                let off =
                    json!({"metadata": {"uid": uid}, "spec": {"conversion": {"strategy": "None", "webhook": null}}});
                self.writer.patch::<IgnoredAny>(&manifest.key, &off).await?;
                Ok(self.send(&mut manifest.object, "uid", uid).await?)
            }
            reply => Ok(reply?),
        }
    }

    /// Whether the manifest is valid by itself but not as an update, as when an immutable field changes. A create is
    /// validated before its name is found to be taken, so a dry one tells. A policy's refusal is never worked around.
    async fn needs_replacing(&self, manifest: &Manifest, error: &cluster::Error) -> bool {
        let invalid = error.status().is_some_and(|status| status.code == 422 && !status.message.contains(" denied "));
        invalid
            && STATELESS.contains(&manifest.key.kind.as_str())
            && self
                .writer
                .dry_run()
                .create::<IgnoredAny>(&manifest.object)
                .await
                .is_err_and(|error| error.is_conflict())
    }

    async fn send(&self, object: &mut Value, precondition: &str, value: &str) -> Result<SlimObject, cluster::Error> {
        object::set(object, &["metadata", precondition], value);
        let mut reply = self.writer.apply(object).await;
        for _ in 0..MAX_UNDECLARED_FIELDS {
            let message = reply.as_ref().err().and_then(|error| error.status()).map_or("", |status| &status.message);
            let dropped = bundle::drop_undeclared(object, message);
            if dropped.is_empty() {
                break;
            }
            tracing::warn!(object = %ObjectKey::of(object), ?dropped, "left out fields that the cluster does not know");
            reply = self.writer.apply(object).await;
        }
        object::remove(object, "/metadata", precondition);
        reply
    }

    /// Puts back a live CRD's labels and, if its manifest is `current`, the conversion that our webhook serves.
    async fn mend_crd(&self, manifest: &mut Manifest, current: bool) -> Result<(SlimObject, Option<Drift>), Error> {
        let key = manifest.key.clone();
        let gone = || Error::Watch(format!("{key} was deleted meanwhile"));
        let live = self.outline(&key).await?.ok_or_else(gone)?;
        let mut patch =
            json!({"metadata": {"uid": live["metadata"]["uid"], "labels": manifest.object["metadata"]["labels"]}});
        if current && manifest.object.pointer("/spec/conversion/webhook/clientConfig/caBundle").is_some() {
            self.spare_foreign_cas(manifest).await?;
            object::set(&mut patch, &["spec", "conversion"], manifest.object["spec"]["conversion"].clone());
        }
        if object::contains(&live, &patch) {
            return Ok((self.reader.get(&key).await?.ok_or_else(gone)?, None));
        }
        Ok((self.writer.patch(&key, &patch).await?.ok_or_else(gone)?, Some(Drift::Edited)))
    }

    /// Why the CRD is not established yet, if it is not.
    async fn await_established(&self, key: &ObjectKey, mut crd: SlimObject) -> Result<Option<String>, cluster::Error> {
        let mut waits = ESTABLISH_WAITS_MS.into_iter();
        loop {
            if object::holds(&crd.status, "Established") {
                return Ok(None);
            }
            let Some(wait) = waits.next() else {
                let refused =
                    object::items(&crd.status, "/conditions").iter().filter(|condition| condition["status"] == "False");
                let causes: String =
                    refused.map(|condition| format!(": {}", object::text(condition, "/message"))).collect();
                return Ok(Some(format!("{key} is not established{causes}")));
            };
            tokio::time::sleep(Duration::from_millis(wait)).await;
            crd = self.reader.get(key).await?.unwrap_or(crd);
        }
    }
}

/// Whether all that keeps a CRD without conversion from being applied is what is left of the live one's.
fn drops_conversion(manifest: &Manifest, error: &cluster::Error) -> bool {
    let causes = error.status().filter(|status| status.code == 422).and_then(|status| status.details.as_ref());
    manifest.is_crd()
        && !Crd(&manifest.object).converts()
        && causes.is_some_and(|details| {
            !details.causes.is_empty() && details.causes.iter().all(|cause| cause.field.starts_with("spec.conversion"))
        })
}
