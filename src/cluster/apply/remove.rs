//! Deleting objects, for pruning and uninstalling alike: webhook configurations, then the rest in reverse order.

use std::cmp::Reverse;

use futures::TryStreamExt;
use futures::future::{join_all, try_join_all};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::de::IgnoredAny;
use serde_json::json;

use super::custom_objects::{switch_off_conversion, why_keep};
use super::dependents::disown;
use super::{Applier, Error, share};
use crate::cluster::{self, Metadata, Selection};
use crate::decide::api::marks;
use crate::decide::base::object::{self, CRD, ObjectKey};
use crate::decide::base::text;
use crate::decide::base::version::Version;
use crate::decide::bundle::{self, Phase};
use crate::decide::fleet::ownership;

#[derive(Clone, Copy, Default)]
pub struct Removal {
    /// A CRD that has objects stays.
    pub keep_data: bool,
    /// Custom objects may be rewritten, to switch conversion off in a CRD that stays.
    pub may_rewrite: bool,
    /// A failure to list or rewrite custom objects has lasted long enough to keep their CRD as it is and go on.
    pub give_up: bool,
}

/// What became of the objects. It is filled as the removal goes, so it holds also after an error.
#[derive(Default)]
pub struct Removed {
    /// Deleted, kept for their data, or no longer ours.
    pub gone: Vec<ObjectKey>,
    /// Deleted, but held by finalizers. Nothing after them has been touched.
    pub waiting: Vec<ObjectKey>,
    /// What the user should be told of what was kept.
    pub notes: Vec<String>,
}

enum Fate {
    Gone,
    Kept(String),
    Waiting,
}

/// For an uninstall that keeps data. If any of the CRDs has objects, it lets go of them all, since those objects' own
/// pods may need the empty ones. Each is marked with the version that ran last.
pub async fn remove_but_data(
    applier: &Applier<'_>,
    mut keys: Vec<ObjectKey>,
    last_ran: Option<&Version>,
    removal: Removal,
    removed: &mut Removed,
) -> Result<(), Error> {
    removed.gone.extend(share::leave(applier, &mut keys).await?);
    let (crds, rest): (Vec<ObjectKey>, Vec<ObjectKey>) = keys.into_iter().partition(|key| key.kind == CRD);
    remove_keeping(applier, rest, &crds, removal, removed).await?;
    if !removed.waiting.is_empty() {
        return Ok(());
    }
    let reasons = try_join_all(crds.iter().map(|crd| why_keep(applier, crd, removal.give_up))).await?;
    if reasons.iter().all(Option::is_none) {
        return remove_wave(applier, &crds, removal, removed).await;
    }
    let mut empty: Vec<&str> = Vec::new();
    for (crd, why) in crds.iter().zip(reasons) {
        let Some(metadata) = applier.own_metadata(crd).await? else { continue };
        release(applier, crd, &metadata, last_ran).await?;
        match why {
            Some(why) => removed.notes.push(format!("{crd} is kept: {why}")),
            None => empty.push(&crd.name),
        }
    }
    let names = text::list(&empty, ", ", 20);
    removed.notes.extend(
        (!empty.is_empty()).then(|| format!("these empty CRDs are kept, since the data may need them: {names}")),
    );
    Ok(())
}

pub async fn remove(
    applier: &Applier<'_>,
    mut keys: Vec<ObjectKey>,
    removal: Removal,
    removed: &mut Removed,
) -> Result<(), Error> {
    removed.gone.extend(share::leave(applier, &mut keys).await?);
    remove_keeping(applier, keys, &[], removal, removed).await
}

/// `staying` are further CRDs that lose their operator.
async fn remove_keeping(
    applier: &Applier<'_>,
    mut keys: Vec<ObjectKey>,
    staying: &[ObjectKey],
    removal: Removal,
    removed: &mut Removed,
) -> Result<(), Error> {
    keys.sort_by_key(|key| Reverse(Phase::of(&key.kind)));
    let (webhooks, rest) = keys.split_at(keys.partition_point(|key| Phase::of(&key.kind) == Phase::Webhooks));
    disown(applier, webhooks, true).await?;
    remove_wave(applier, webhooks, removal, removed).await?;
    // The operator serves conversion, so this cannot wait until the CRD's turn.
    for crd in rest.iter().chain(staying).filter(|key| key.kind == CRD && removal.may_rewrite) {
        if !removal.keep_data && !applier.own_metadata(crd).await?.is_some_and(|it| ownership::must_be_kept(&it)) {
            continue;
        }
        match switch_off_conversion(applier, crd).await {
            Err(error) if removal.give_up => tracing::warn!(extension = applier.owner.extension, "{error}"),
            outcome => outcome?,
        }
    }
    let has_dependents = disown(applier, rest, removal.give_up).await?;
    for wave in rest.chunk_by(|a, b| Phase::of(&a.kind) == Phase::of(&b.kind)) {
        if removed.waiting.is_empty() {
            if has_dependents {
                // The operator may have put its references back meanwhile.
                disown(applier, wave, removal.give_up).await?;
            }
            remove_wave(applier, wave, removal, removed).await?;
        }
    }
    Ok(())
}

async fn remove_wave(
    applier: &Applier<'_>,
    wave: &[ObjectKey],
    removal: Removal,
    removed: &mut Removed,
) -> Result<(), Error> {
    let fates = join_all(wave.iter().map(|key| remove_one(applier, key, removal))).await;
    let mut failure: Option<Error> = None;
    for (key, fate) in wave.iter().cloned().zip(fates) {
        match fate {
            Ok(Fate::Gone) => removed.gone.push(key),
            Ok(Fate::Kept(why)) => {
                removed.notes.push(format!("{key} is kept: {why}"));
                removed.gone.push(key);
            }
            Ok(Fate::Waiting) => removed.waiting.push(key),
            Err(error) => failure = failure.or(Some(error)),
        }
    }
    failure.map_or(Ok(()), Err)
}

async fn remove_one(applier: &Applier<'_>, key: &ObjectKey, removal: Removal) -> Result<Fate, Error> {
    let Some(metadata) = applier.own_metadata(key).await? else { return Ok(Fate::Gone) };
    if metadata.deletion_timestamp.is_none() {
        let may_hold_data = removal.keep_data || ownership::annotation(&metadata, marks::SHARED).is_some();
        let keep = match () {
            () if ownership::must_be_kept(&metadata) => {
                Some("it is annotated helm.sh/resource-policy: keep".to_owned())
            }
            () if key.kind == CRD && may_hold_data => why_keep(applier, key, removal.give_up).await?,
            _ => None,
        };
        if let Some(why) = keep {
            release(applier, key, &metadata, None).await?;
            return Ok(Fate::Kept(why));
        }
        applier.writer.delete(key, metadata.uid.as_deref().unwrap_or_default()).await?;
    }
    // A namespace that is being deleted takes its objects along, however long their finalizers need.
    let lingers = applier.own_metadata(key).await?.is_some() && !is_leaving(applier, &key.namespace).await?;
    Ok(if lingers { Fate::Waiting } else { Fate::Gone })
}

/// Lets go of an object, with the mark that lets a later install of the package adopt it.
async fn release(
    applier: &Applier<'_>,
    key: &ObjectKey,
    metadata: &ObjectMeta,
    last_ran: Option<&Version>,
) -> Result<(), cluster::Error> {
    let patch = json!({"metadata": {
        "uid": metadata.uid,
        "labels": {marks::OWNER_KIND: null, marks::OWNER_NAME: null},
        "annotations": {marks::KEPT_FOR: applier.owner.package, marks::KEPT_VERSION: last_ran, marks::MANIFEST: null},
    }});
    applier.writer.patch::<IgnoredAny>(key, &patch).await.map(drop)
}

/// Marks objects that stay without a record, so that an extension of the same name but another package leaves them alone.
pub async fn orphan(applier: &Applier<'_>, keys: impl Iterator<Item = &ObjectKey>) -> Result<(), cluster::Error> {
    let labels = &json!({marks::ORPHAN_OF: object::digest(applier.owner.package)});
    let marks = keys.map(async |key| {
        let Some(metadata) = applier.own_metadata(key).await? else { return Ok(()) };
        applier.safeguard(None, key, &json!({"metadata": {"uid": metadata.uid, "labels": labels}})).await
    });
    join_all(marks).await.into_iter().collect()
}

async fn is_leaving(applier: &Applier<'_>, namespace: &str) -> Result<bool, cluster::Error> {
    if namespace.is_empty() {
        return Ok(false);
    }
    let namespace = applier.reader.metadata(&ObjectKey::new("", "Namespace", "", namespace)).await?;
    Ok(namespace.is_none_or(|namespace| namespace.deletion_timestamp.is_some()))
}

/// The objects that ratline applied for this extension, found by label, for when its record cannot be trusted.
/// Operators copy labels to what they create, so the labels alone do not count.
pub async fn labelled(applier: &Applier<'_>) -> Result<Vec<ObjectKey>, cluster::Error> {
    let labels = format!("{}={}", marks::OWNER_NAME, applier.owner.extension);
    let mut keys: Vec<ObjectKey> = Vec::new();
    for (group, kind) in bundle::applied_kinds() {
        let Some(served) = applier.reader.kind(group, kind).await? else { continue };
        let selection = Selection { namespace: "", labels: &labels, metadata_only: true };
        let found: Vec<Metadata> = match applier.reader.list(&served, selection).try_collect().await {
            Err(error) if error.code() == Some(404) => continue,
            found => found?,
        };
        let applied = found
            .iter()
            .map(|object| &object.metadata)
            .filter(|metadata| ownership::applied_fields(metadata).is_some())
            .filter(|metadata| applier.owner.judge(metadata, true) == ownership::Ownership::Ours);
        keys.extend(applied.map(|metadata| ObjectKey::named(group, kind, metadata)));
    }
    Ok(keys)
}
