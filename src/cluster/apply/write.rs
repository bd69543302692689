//! Server-side apply, a wave at a time, of the objects that are not already as they should be.

use std::time::Instant;

use futures::future::join_all;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::establish::NewCrds;
use super::send::{create, outline, spare_foreign_cas, update};
use super::{Applier, Error, Flaps, Seen, certificates, crd_names, crd_safety};
use crate::cluster;
use crate::cluster::index::SlimObject;
use crate::decide::api::marks;
use crate::decide::base::object::{self, CRD, DEPLOYMENT, ObjectKey};
use crate::decide::base::version::Version;
use crate::decide::bundle::customize::drift::{self, Difference, Repair};
use crate::decide::bundle::customize::ignore;
use crate::decide::bundle::desired::{Desired, Manifest};
use crate::decide::bundle::{self, Phase};
use crate::decide::check::crd::{self, Staleness};
use crate::decide::fleet::ownership::{self, Collision, Ownership};
use crate::decide::plan::write::{self, Decision, KnownObject, Live, Purpose, Role};
use crate::decide::record::{Inventory, Item};

#[derive(Clone, Copy)]
pub struct Mode<'a> {
    /// A step is pending, so CRDs move to the bundle's schema. A repair leaves a live schema alone.
    pub stepping: bool,
    pub held_crds: &'a [String],
}

/// What an apply did beyond the usual, and what it left undone.
#[derive(Debug, Default)]
pub struct Applied {
    /// Optional objects whose kind the cluster does not serve.
    pub skipped: Vec<ObjectKey>,
    /// Contested objects whose turn has not come.
    pub deferred: Vec<ObjectKey>,
    /// Why the later waves have not been applied yet.
    pub waiting: Option<String>,
    /// Objects that an earlier release of ratline had rendered otherwise, or not at all.
    pub corrected: Vec<ObjectKey>,
    /// Such objects that the extension's account may not write.
    pub uncorrected: Vec<ObjectKey>,
}

/// What earlier applies have left known of an object.
struct History<'a> {
    item: Option<&'a Item>,
    /// The pending step has put it in place before.
    was_stepped: bool,
    is_contested: bool,
}

enum Fate {
    Unserved,
    /// Another of its holders writes it.
    Shared,
    Waiting(String),
    Deferred,
    Uncorrected,
    /// As it should be, with what a write had to change for that.
    InPlace(Seen, Option<Change>),
}

enum Change {
    UndidEdit(Vec<Difference>),
    UndidDeletion,
    Corrected,
}

/// Applies `desired`, all of which must be in the inventory, and stamps the inventory as it goes.
/// `repairs` gets what was put back, also if another object then fails.
pub async fn apply(
    applier: &Applier<'_>,
    desired: &mut Desired,
    mode: Mode<'_>,
    inventory: &mut Inventory,
    flaps: &mut Flaps,
    repairs: &mut Vec<Repair>,
) -> Result<Applied, Error> {
    let (mut applied, mut failure): (Applied, Option<Error>) = Default::default();
    if mode.stepping {
        crd_names::make_way(applier, desired, inventory).await?;
    }
    let held_crds = &[mode.held_crds, &super::share::join(applier, desired, mode.stepping).await?].concat();
    let (mode, now) = (Mode { held_crds, ..mode }, Instant::now());
    let bound = certificates::bound_to(desired, |secret| flaps.must_wait(secret, now));
    let mut new_crds = NewCrds::default();
    for wave in desired.manifests.chunk_by_mut(|a, b| a.wave() == b.wave()) {
        // A step's later waves depend on its earlier ones. In a repair, the operator runs already.
        if mode.stepping {
            // Accounts and rights need no CRD, and are written while those are being established.
            if wave.iter().any(|manifest| manifest.wave().0 > Phase::Identity) {
                applied.waiting = new_crds.stamp_established(applier, inventory).await?.or(applied.waiting);
            }
            if failure.is_some() || applied.waiting.is_some() {
                break;
            }
        }
        let is_changing = |crd: &&Manifest| {
            let applied = applier.watches.seen(&crd.key, applier.owner.extension).map(|seen| seen.manifest);
            let is_new = inventory.get(&crd.key).is_none_or(|item| item.stamp.is_none());
            let stays =
                mode.held_crds.contains(&crd.key.name) || applier.watches.is_guest(&crd.key, applier.owner.extension);
            !stays && applied.map_or(is_new && applier.watches.shows_crd(&crd.key), |applied| applied != crd.digest)
        };
        let mut dropping: Vec<(Value, Value)> = Vec::new();
        for crd in wave.iter().filter(|manifest| mode.stepping && manifest.is_crd()).filter(is_changing) {
            dropping.extend(refresh_objects(applier, crd, &desired.version).await?);
        }
        let writes = wave.iter_mut().map(|manifest| {
            let key: &ObjectKey = &manifest.key;
            let item = inventory.get(key);
            let was_stepped = flaps.stepped.get(key) == Some(&manifest.digest);
            let is_contested = flaps.must_wait(key, now) || bound.contains(key);
            converge(applier, manifest, mode, History { item, was_stepped, is_contested })
        });
        let outcomes = join_all(writes).await;
        for (old, new) in dropping.iter().filter(|_| outcomes.iter().all(Result::is_ok)) {
            // Until a moment ago, the old operator could still write at the dropped version.
            for finding in crd_safety::refresh(applier.reader, &applier.writer, old, new, &[]).await {
                tracing::warn!(extension = applier.owner.extension, "{finding}");
            }
        }
        for (manifest @ Manifest { key, digest, .. }, outcome) in wave.iter().zip(outcomes) {
            match outcome {
                Ok(Fate::Unserved) => applied.skipped.push(key.clone()),
                Ok(Fate::Shared) => {}
                Ok(Fate::Waiting(why)) => applied.waiting = Some(why),
                Ok(Fate::Deferred) => applied.deferred.push(key.clone()),
                Ok(Fate::Uncorrected) => applied.uncorrected.push(key.clone()),
                Ok(Fate::InPlace(seen, change)) => {
                    let is_stamped = |item: &Item| item.stamp.is_some() && item.uid.as_ref() == Some(&seen.uid);
                    if manifest.is_crd() && !inventory.get(key).is_some_and(is_stamped) {
                        new_crds.add(manifest, seen);
                    } else {
                        inventory.stamp(key, seen.stamp, seen.uid);
                    }
                    flaps.stepped.extend(mode.stepping.then(|| (key.clone(), digest.clone())));
                    match change {
                        Some(Change::Corrected) => applied.corrected.push(key.clone()),
                        Some(Change::UndidDeletion) => {
                            flaps.repaired(key, true, Instant::now());
                            repairs.push(Repair { key: key.clone(), differences: Vec::new() });
                        }
                        Some(Change::UndidEdit(differences)) => {
                            flaps.repaired(key, false, Instant::now());
                            // With no difference, the write only took back fields whose values were right.
                            repairs.extend((!differences.is_empty()).then(|| Repair { key: key.clone(), differences }));
                        }
                        None => {}
                    }
                }
                Err(error) => failure = failure.or(Some(error)),
            }
        }
    }
    applied.waiting = new_crds.stamp_established(applier, inventory).await?.or(applied.waiting);
    failure.map_or(Ok(applied), Err)
}

/// Rewrites the objects that a step's change to this CRD would leave stale. Returns the CRD before and after, if the
/// change drops a version.
async fn refresh_objects(
    applier: &Applier<'_>,
    crd: &Manifest,
    step: &Version,
) -> Result<Option<(Value, Value)>, Error> {
    let Some(live) = applier.reader.get::<Value>(&crd.key).await? else { return Ok(None) };
    let (new, safety) = (crd.whole(), applier.spec.crd_safety());
    let refusals =
        crd_safety::refresh(applier.reader, &applier.writer, &live, &new, &safety.waived(&crd.key.name, step)).await;
    if !refusals.is_empty() {
        return Err(Error::StaleObjects(crd::explain(&refusals, applier.owner.extension, step)));
    }
    Ok(Staleness::of(&live, &new).is_some_and(|it| it.drops_a_version()).then_some((live, new)))
}

async fn converge(
    applier: &Applier<'_>,
    manifest: &mut Manifest,
    mode: Mode<'_>,
    History { item, was_stepped, is_contested }: History<'_>,
) -> Result<Fate, Error> {
    let (key, wanted) = (manifest.key.clone(), &manifest.digest.clone());
    let index = match applier.watches.of(&key.group, &key.kind).await? {
        Some(index) => index,
        None if bundle::is_optional(&key.kind) => return Ok(Fate::Unserved),
        None => return Err(Error::Unserved(key)),
    };
    if applier.watches.is_guest(&key, applier.owner.extension) {
        return Ok(Fate::Shared);
    }
    let seen = applier.watches.seen(&key, applier.owner.extension);
    let live = seen.as_ref().map(|it| Live { manifest: &it.manifest, stamp: &it.stamp, is_deleting: it.deleting });
    let role = match key.kind.as_str() {
        CRD if mode.held_crds.contains(&key.name) => Role::HeldCrd,
        CRD => Role::Crd,
        DEPLOYMENT => Role::Deployment,
        _ => Role::Other,
    };
    let stamp = item.and_then(|item| item.stamp.as_deref());
    let known = KnownObject { wanted, live, stamp, role, in_step: mode.stepping, was_stepped, is_contested };
    let (purpose, keep_schema) = match (write::decide(&known), &seen) {
        (Decision::Write { purpose, keep_schema }, _) => (purpose, keep_schema),
        (Decision::InPlace, Some(seen)) => return Ok(Fate::InPlace(seen.clone(), None)),
        (Decision::AwaitDeletion, _) => return Ok(Fate::Waiting(format!("{key} is being deleted"))),
        (Decision::Defer | Decision::InPlace, _) => return Ok(Fate::Deferred),
    };
    let existing = match &seen {
        Some(seen) => Some(seen.uid.clone()),
        None if stamp.is_some() || keep_schema => look_up(applier, &key, item).await?,
        None => None,
    };
    let written = match existing {
        Some(_) if keep_schema => mend_crd(applier, manifest, known.is_current()).await,
        existing => put(applier, manifest, existing, item, purpose).await,
    };
    let (reply, change) = match (written, purpose) {
        (Err(Error::Cluster(error)), Purpose::Correct) if error.code() == Some(403) && applier.account.is_some() => {
            return Ok(Fate::Uncorrected);
        }
        (written, Purpose::Apply) => (written?.0, None),
        (written, Purpose::Correct) => (written?.0, Some(Change::Corrected)),
        (written, Purpose::Repair) => written?,
    };
    Ok(Fate::InPlace(index.note(&reply), change))
}

/// Updates the object with the `existing` UID, or creates it.
async fn put(
    applier: &Applier<'_>,
    manifest: &mut Manifest,
    existing: Option<String>,
    item: Option<&Item>,
    purpose: Purpose,
) -> Result<(SlimObject, Option<Change>), Error> {
    let uid = match existing {
        Some(uid) => uid,
        None => match create(applier, manifest).await {
            Ok(reply) => return Ok((reply, Some(Change::UndidDeletion))),
            Err(error) if error.is_conflict() => look_up(applier, &manifest.key, item).await?.ok_or(error)?,
            Err(error) => return Err(error.into()),
        },
    };
    let mut differences = Vec::new();
    if purpose == Purpose::Repair
        && let Some(live) = applier.reader.get::<Value>(&manifest.key).await?
    {
        ignore::carry(&mut manifest.object, &live);
        differences = drift::differences(&manifest.object, &live);
    }
    Ok((update(applier, manifest, &uid).await?, Some(Change::UndidEdit(differences))))
}

/// The UID of an object that the watch does not show, if it exists without our labels and is certain to be ours.
async fn look_up(applier: &Applier<'_>, key: &ObjectKey, item: Option<&Item>) -> Result<Option<String>, Error> {
    let Some(metadata) = applier.reader.metadata(key).await? else { return Ok(None) };
    let overwritten = item.is_some_and(|item| item.uid == metadata.uid) && ownership::extension(&metadata).is_none();
    match applier.owner.judge(&metadata, true) {
        Ownership::Ours => {}
        Ownership::Adoptable => adopt(applier, key, &metadata).await?,
        Ownership::Foreign(_) if overwritten => {}
        Ownership::Foreign(holder) => return Err(Error::Collision(vec![Collision { key: key.clone(), holder }])),
    }
    Ok(metadata.uid)
}

async fn adopt(applier: &Applier<'_>, key: &ObjectKey, metadata: &ObjectMeta) -> Result<(), cluster::Error> {
    let patch = json!({"metadata": {
        "resourceVersion": metadata.resource_version,
        "labels": {marks::OWNER_KIND: "ClusterExtension", marks::OWNER_NAME: applier.owner.extension},
        "annotations": {marks::KEPT_FOR: null, marks::KEPT_VERSION: null},
    }});
    applier.writer.patch::<IgnoredAny>(key, &patch).await.map(drop)
}

/// Puts back a live CRD's labels and, if its manifest is `current`, the conversion that our webhook serves.
async fn mend_crd(
    applier: &Applier<'_>,
    manifest: &mut Manifest,
    current: bool,
) -> Result<(SlimObject, Option<Change>), Error> {
    let key = manifest.key.clone();
    let gone = || Error::Watch(format!("{key} was deleted meanwhile"));
    let live = outline(applier, &key).await?.ok_or_else(gone)?;
    let mut patch =
        json!({"metadata": {"uid": live["metadata"]["uid"], "labels": manifest.object["metadata"]["labels"]}});
    if current && manifest.object.pointer("/spec/conversion/webhook/clientConfig/caBundle").is_some() {
        spare_foreign_cas(applier, manifest).await?;
        object::set(&mut patch, &["spec", "conversion"], manifest.object["spec"]["conversion"].clone());
    }
    if object::contains(&live, &patch) {
        return Ok((SlimObject::of(applier.reader.metadata(&key).await?.ok_or_else(gone)?), None));
    }
    Ok((
        applier.writer.terse().patch(&key, &patch).await?.ok_or_else(gone)?,
        Some(Change::UndidEdit(drift::differences(&patch, &live))),
    ))
}
