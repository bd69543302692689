//! The checks on the live cluster that a step must pass before anything is written. They change nothing, so the command line
//! makes the same ones.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::{BoxFuture, try_join_all};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Value, json};

use super::{Applier, Error, check_namespaces, crd_names, crd_safety, patched, rights, share};
use crate::cluster::{self, Cluster};
use crate::decide::api::{ClusterExtensionSpec, CrdUpgradeSafety, WayOut, marks};
use crate::decide::base::object::ObjectKey;
use crate::decide::base::text;
use crate::decide::base::version::{self, Version};
use crate::decide::bundle::desired::{Desired, Manifest};
use crate::decide::check::crd::{self, Finding};
use crate::decide::check::requirements::{self, ClusterFacts, Need, Requirement, explain};
use crate::decide::check::{Problem, Topic};
use crate::decide::fbc::Gvk;
use crate::decide::fleet::ownership::{self, Collision, Holder, Ownership};
use crate::decide::fleet::sharing::{Holders, Share};
use crate::decide::plan::{Prepared, recovery};
use crate::decide::record::{Inventory, Record, Step};
use crate::decide::takeover::adoption;

/// What is known of the rest of the cluster without asking it.
pub struct RestOfCluster<'a> {
    /// What other extensions have installed.
    pub packages: Vec<(String, Version)>,
    pub holders: &'a Holders,
    /// Finds a package in the catalogs that meets a need for an API or a package.
    pub provider: &'a (dyn Fn(Need) -> BoxFuture<'a, Option<String>> + Sync),
    /// The Secret of the extension's own record, for messages.
    pub secret: ObjectKey,
}

#[derive(Default)]
pub struct Admitted {
    pub held_crds: Vec<String>,
    pub one_way: bool,
    /// Changes to CRDs that hurt nothing, but are worth telling.
    pub notes: Vec<Finding>,
    /// Existing objects that `spec.install.takeOver` lets the step adopt, each with its UID.
    pub to_take: Vec<(ObjectKey, String)>,
}

/// What a step finds of its objects on the cluster.
#[derive(Default)]
pub struct Existing<'a> {
    /// The CRDs that would change.
    changing: Vec<&'a Manifest>,
    to_take: Vec<(ObjectKey, String)>,
}

pub async fn admit(
    applier: &Applier<'_>,
    prepared: &Prepared,
    spec: &ClusterExtensionSpec,
    record: &Record,
    neighbours: &RestOfCluster<'_>,
) -> Result<Admitted, Problem> {
    let Existing { changing, to_take } = admit_objects(applier, prepared, spec, record, neighbours).await?;
    let release = &prepared.draft.step.release;
    let is_below = |step: &Step| version::compare(&release.version, &step.release.version).is_lt();
    let is_going_back =
        record.pending.as_ref().is_some_and(is_below) || record.releases().any(|kept| kept.image == release.image);
    Ok(Admitted {
        to_take,
        ..check_crds(applier, &changing, &spec.crd_safety(), &release.version, is_going_back).await?
    })
}

/// All checks but that of the CRDs' schemas.
pub async fn admit_objects<'p>(
    applier: &Applier<'_>,
    prepared @ Prepared { draft, desired, .. }: &'p Prepared,
    spec: &ClusterExtensionSpec,
    record: &Record,
    neighbours: &RestOfCluster<'_>,
) -> Result<Existing<'p>, Problem> {
    let release = &draft.step.release;
    if draft.hop().is_some() && !release.requirements.is_empty() {
        check_requirements(applier, &release.requirements, &desired.namespace, neighbours).await?;
    }
    check_namespaces(applier, &desired.namespace, &release.watch_namespace).await?;
    super::program::check_condition_is_served(applier, &desired.keys()).await?;
    let shares = &share::admit(applier, prepared, neighbours.holders).await?;
    // An extension with no record should have no objects.
    let inventory = Some(&record.inventory).filter(|it| record.running().is_some() || it.keys().next().is_some());
    let (mut existing, foreign) =
        check_ownership(applier, desired, inventory, shares).await.map_err(|error| match error {
            Error::Unrecorded(_) => recovery::stop(&neighbours.secret, &format!("is missing, but {error}"), None),
            error => error.into(),
        })?;
    let scope = adoption::scope(spec, &release.version);
    if foreign.iter().any(|it| !adoption::allows(scope, &it.manifest.key, &it.live)) {
        return Err(refuse_foreign(foreign, spec.package(), &release.version));
    }
    for Foreign { manifest, live, .. } in foreign {
        existing.changing.extend(manifest.is_crd().then_some(manifest));
        existing.to_take.push((manifest.key.clone(), live.uid.unwrap_or_default()));
    }
    crd_names::check(applier, desired, record).await?;
    check_rights(applier, desired, inventory).await?;
    patched::check(applier, desired, release).await?;
    Ok(existing)
}

/// An object of the step that exists and is someone else's.
struct Foreign<'a> {
    manifest: &'a Manifest,
    live: ObjectMeta,
    holder: Holder,
}

fn refuse_foreign(foreign: Vec<Foreign>, package: &str, version: &Version) -> Problem {
    let split = |Foreign { manifest, live, holder }| {
        (Collision { key: manifest.key.clone(), holder }, (manifest.key.clone(), live))
    };
    let (collisions, existing): (Vec<_>, Vec<_>) = foreign.into_iter().map(split).unzip();
    let mut problem = Problem::from(Error::Collision(collisions));
    if let Some((sentence, way_out)) = adoption::offer(package, version, &existing) {
        problem.cause += &format!(". {sentence}");
        problem.ways_out.extend(way_out);
    }
    problem
}

/// What the cluster has of the things that these requirements ask for.
pub async fn requirement_facts(
    cluster: &Cluster,
    requirements: &[Requirement],
    packages: Vec<(String, Version)>,
) -> Result<ClusterFacts, cluster::Error> {
    let apis = provided_apis(cluster, requirements).await?;
    Ok(ClusterFacts { kubernetes: cluster.version().await?, apis, packages })
}

/// Which of the APIs that these requirements name are there.
pub async fn provided_apis(cluster: &Cluster, requirements: &[Requirement]) -> Result<BTreeSet<Gvk>, cluster::Error> {
    let mut apis = BTreeSet::new();
    for api in requirements::apis(requirements) {
        if is_provided(cluster, &api).await? {
            apis.insert(api);
        }
    }
    Ok(apis)
}

async fn check_requirements(
    applier: &Applier<'_>,
    requirements: &[Requirement],
    namespace: &str,
    neighbours: &RestOfCluster<'_>,
) -> Result<(), Problem> {
    let facts = requirement_facts(applier.reader, requirements, neighbours.packages.clone()).await?;
    let (mut unmet, mut can_install) = (Vec::new(), false);
    for requirement in requirements::unmet(requirements, &facts) {
        let mut offered = Vec::new();
        for need in explain::missing(requirement, &facts) {
            offered.push((need, (neighbours.provider)(need.clone()).await));
        }
        can_install |= !offered.is_empty();
        unmet.push(explain::explain(requirement, &facts, &offered));
    }
    if unmet.is_empty() {
        return Ok(());
    }
    let mut message = format!("waiting for what it requires: {}", text::list(unmet, "; ", 20));
    if can_install {
        let package = applier.owner.package;
        message +=
            &format!(". `ratline install {package} -n {namespace}` installs what is missing, or says why it cannot");
    }
    Err(Problem::fault(message).waiting_for(Topic::of_requirements(requirements)).awaiting(requirements, &facts))
}

async fn check_ownership<'d>(
    applier: &Applier<'_>,
    desired: &'d Desired,
    inventory: Option<&Inventory>,
    shares: &BTreeMap<ObjectKey, Share>,
) -> Result<(Existing<'d>, Vec<Foreign<'d>>), Error> {
    let recorded = |key: &ObjectKey| inventory.is_some_and(|inventory| inventory.get(key).is_some());
    let unknown = desired.manifests.iter().filter(|manifest| {
        manifest.is_crd()
            || !recorded(&manifest.key)
            || applier.watches.seen(&manifest.key, applier.owner.extension).is_none()
    });
    let reads = unknown.map(async |manifest| applier.reader.metadata(&manifest.key).await.map(|live| (manifest, live)));
    let found = try_join_all(reads).await?;

    let (mut existing, mut foreign) = (Existing::default(), Vec::new());
    for (manifest, live) in found.into_iter().filter_map(|(manifest, live)| Some((manifest, live?))) {
        match applier.owner.judge(&live, recorded(&manifest.key)) {
            _ if let Some(share) = shares.get(&manifest.key) => {
                existing.changing.extend((*share == Share::MoveUp).then_some(manifest))
            }
            // Its last writer was orphaned, or has gone without passing it on.
            _ if recorded(&manifest.key) && applier.watches.is_guest(&manifest.key, applier.owner.extension) => {}
            Ownership::Foreign(holder) => foreign.push(Foreign { manifest, live, holder }),
            Ownership::Ours if inventory.is_none() => return Err(Error::Unrecorded(manifest.key.clone())),
            _ if manifest.is_crd() && ownership::annotation(&live, marks::MANIFEST) != Some(&manifest.digest) => {
                existing.changing.push(manifest);
            }
            _ => {}
        }
    }
    Ok((existing, foreign))
}

pub async fn check_rights(
    applier: &Applier<'_>,
    desired: &Desired,
    inventory: Option<&Inventory>,
) -> Result<(), Error> {
    let Some(account) = &applier.account else { return Ok(()) };
    applier.check_account().await?;
    let objects: Vec<Value> = desired.manifests.iter().map(|manifest| manifest.object.clone()).collect();
    let wanted = desired.keys();
    let old: Vec<ObjectKey> =
        inventory.into_iter().flat_map(Inventory::keys).filter(|key| !wanted.contains(key)).cloned().collect();
    let missing = rights::missing(applier.reader, &applier.writer, &objects, &old).await?;
    if missing.is_empty() { Ok(()) } else { Err(Error::Rights(account.clone(), missing)) }
}

/// On a way back, a CRD that would be unsafe is held as it is, and refuses nothing.
pub async fn check_crds(
    applier: &Applier<'_>,
    changing: &[&Manifest],
    safety: &CrdUpgradeSafety,
    step: &Version,
    is_going_back: bool,
) -> Result<Admitted, Problem> {
    let (mut admitted, mut refusals): (Admitted, Vec<Finding>) = Default::default();
    // One at a time, because a live CRD can take tens of megabytes as a tree.
    for manifest @ Manifest { key, .. } in changing {
        let Some(live) = applier.reader.get::<Value>(key).await? else { continue };
        let object = &manifest.whole();
        let waived = if is_going_back { Vec::new() } else { safety.waived(&key.name, step) };
        let mut verdict = crd_safety::check(applier.reader, &live, object, &waived).await;
        if verdict.refusals.is_empty() {
            verdict.refusals =
                crd_safety::refresh(applier.reader, &applier.writer.dry_run(), &live, object, &waived).await;
        }
        if is_going_back && !verdict.refusals.is_empty() {
            admitted.held_crds.push(key.name.clone());
            continue;
        }
        admitted.one_way |= crd::is_one_way(&live, object);
        admitted.notes.extend(verdict.notes);
        refusals.extend(verdict.refusals);
    }
    let topics = changing.iter().filter_map(|manifest| Topic::of_crd(&manifest.key));
    unsafe_crds(&refusals, applier.owner.extension, safety, step)
        .map_or(Ok(admitted), |problem| Err(problem.waiting_for(topics)))
}

/// The refusal that these findings amount to, if there are any.
pub fn unsafe_crds(
    refusals: &[Finding],
    extension: &str,
    safety: &CrdUpgradeSafety,
    step: &Version,
) -> Option<Problem> {
    let cause = (!refusals.is_empty()).then(|| crd::explain(refusals, extension, step))?;
    // Objects that cannot be read now may be readable at the next try.
    let may_pass = refusals.iter().all(|finding| finding.severity == crd::Severity::Unchecked);
    let mut problem = if may_pass { Problem::fault(cause) } else { Problem::stall(cause) };
    // A merge patch replaces a list, so the waivers that are there already must be repeated.
    if let Some(needed) = crd::waivers_for_all(refusals, step) {
        let waive: Vec<Value> = safety.waive.iter().map(|waiver| json!(waiver)).chain(needed).collect();
        let patch = json!({"install": {"preflight": {"crdUpgradeSafety": {"waive": waive}}}});
        problem.ways_out.push(WayOut::new("accept what the findings say of these objects", patch));
    }
    Some(problem)
}

/// A CRD that an uninstall kept for its data is served, but no operator stands behind it.
pub async fn is_provided(cluster: &Cluster, api: &Gvk) -> Result<bool, cluster::Error> {
    if !cluster.serves(&api.group, &api.version, &api.kind).await? {
        return Ok(false);
    }
    let Some(kind) = cluster.kind(&api.group, &api.kind).await? else { return Ok(false) };
    let crd = cluster.metadata(&ObjectKey::crd(&format!("{}.{}", kind.plural, kind.group))).await?;
    Ok(crd.is_none_or(|crd| ownership::annotation(&crd, marks::KEPT_FOR).is_none()))
}
