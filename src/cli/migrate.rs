//! `ratline migrate`: rewrite the objects of a CRD, or of an extension's CRDs, at the storage version.

use std::collections::BTreeSet;
use std::process::ExitCode;

use futures::TryStreamExt;
use serde::Serialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::Error;
use super::connect::Connection;
use super::live::Records;
use super::output::Format;
use crate::cluster::pursue::{self, Outcome};
use crate::cluster::write::Migrated;
use crate::cluster::{Applier, Cluster, Kind, Selection, observe, records};
use crate::decide::api::marks;
use crate::decide::base::object::{CRD, ObjectKey};
use crate::decide::base::text;
use crate::decide::change::{FailureKind, Goal, Listing, Migration};
use crate::decide::check::crd::Crd;
use crate::decide::record::Inventory;

#[derive(clap::Args)]
pub struct Args {
    /// The CRD's full name, such as kafkas.kafka.strimzi.io
    #[arg(required_unless_present = "extension", conflicts_with = "extension")]
    crd: Option<String>,
    /// Migrate the CRDs of this ClusterExtension
    #[arg(short, long, value_name = "NAME")]
    extension: Option<String>,
    /// First make this the storage version. With --extension, CRDs that do not serve it are left alone
    #[arg(long, value_name = "VERSION")]
    to: Option<String>,
    /// Go on although values at or under this path, such as .spec.legacy, are lost
    #[arg(long, value_name = "PATH")]
    waive: Vec<String>,
    /// Check everything, and store nothing
    #[arg(long)]
    dry_run: bool,
    /// Output format
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    records: Records,
}

#[derive(Serialize)]
struct MigratedCrd {
    crd: String,
    #[serde(flatten)]
    migrated: Migrated,
}

/// A CRD to migrate, as it is now.
struct Target {
    key: ObjectKey,
    /// Its storage version, if that is to change.
    moves_from: Option<String>,
    /// The versions that are to leave `status.storedVersions`, if the storage version changes.
    stored: Vec<String>,
    /// Its objects' kind, if it serves a version.
    kind: Option<Kind>,
}

pub async fn run(args: Args) -> Result<ExitCode, Error> {
    let cluster = args.connection.cluster().await?;
    let targets = targets(&cluster, &args).await?;
    let migrated = if args.dry_run {
        rehearse(&cluster, &targets, &args).await?
    } else {
        migrate(&cluster, &targets, &args).await?
    };
    let outcomes = Vec::from_iter(migrated.into_iter().map(|(key, migrated)| MigratedCrd { crd: key.name, migrated }));
    let table = || Ok(outcomes.iter().map(|outcome| describe(outcome, args.dry_run)).collect());
    match &outcomes[..] {
        [only] if args.crd.is_some() => args.output.print(&only.migrated, |_| table())?,
        _ => args.output.print(&outcomes, |_| table())?,
    }
    Ok(ExitCode::SUCCESS)
}

fn describe(
    MigratedCrd { crd, migrated: Migrated { storage, dropped, objects } }: &MigratedCrd,
    dry_run: bool,
) -> String {
    let outcome = match dropped.join(", ").as_str() {
        "" => format!("all objects are already stored at {storage}"),
        dropped => format!("{objects} object(s) rewritten at {storage}; {dropped} left status.storedVersions"),
    };
    text::printable(&format!("{crd}: {outcome}{}", if dry_run { " (dry run)" } else { "" })) + "\n"
}

/// Pursues a migration of these CRDs, each with the storage version that it is to have.
async fn pursue(cluster: &Cluster, crds: &[(ObjectKey, Option<String>)], args: &Args, rewrites: bool) -> Outcome {
    let goal = Goal::Migrate(Migration { crds, waived: &args.waive, rewrites });
    let (fleet, spec) = Default::default();
    pursue::reach(&Applier::of_command(cluster, &fleet, "", &spec), &goal, &Inventory::default(), false).await
}

async fn migrate(cluster: &Cluster, targets: &[Target], args: &Args) -> Result<Vec<(ObjectKey, Migrated)>, Error> {
    let crds = Vec::from_iter(targets.iter().map(|target| (target.key.clone(), args.to.clone())));
    let outcome = pursue(cluster, &crds, args, true).await;
    // At the new storage version, the next write by anyone would lose those values. So it is moved back, for that CRD
    // and for those that have not had their turn.
    if outcome.failure == Some(FailureKind::Loss) {
        let left = targets.iter().skip(outcome.migrated.len());
        pursue(cluster, &Vec::from_iter(left.map(|it| (it.key.clone(), it.moves_from.clone()))), args, false)
            .await
            .result()?;
    }
    outcome.result()?;
    Ok(outcome.migrated)
}

/// A storage version cannot be moved in a dry run, so of such a CRD only the schemas are checked.
async fn rehearse(cluster: &Cluster, targets: &[Target], args: &Args) -> Result<Vec<(ObjectKey, Migrated)>, Error> {
    let crds = &Vec::from_iter(targets.iter().map(|target| (target.key.clone(), args.to.clone())));
    let goal = Goal::Migrate(Migration { crds, waived: &args.waive, rewrites: true });
    let (fleet, spec) = Default::default();
    pursue::look(&Applier::of_command(cluster, &fleet, "", &spec), &goal, &Inventory::default(), true).await?;
    let mut migrated = Vec::new();
    for Target { key, moves_from, stored, kind } in targets {
        if let (Some(storage), Some(_), Some(kind)) = (args.to.clone(), moves_from, kind) {
            let objects = cluster.list::<IgnoredAny>(kind, Selection { metadata_only: true, ..Selection::default() });
            let objects = objects.try_fold(0, async |count: usize, _| Ok(count + 1)).await?;
            migrated.push((key.clone(), Migrated { storage, dropped: stored.clone(), objects }));
        } else {
            let outcome = pursue(&cluster.dry_run(), &[(key.clone(), None)], args, true).await;
            outcome.result()?;
            migrated.extend(outcome.migrated);
        }
    }
    Ok(migrated)
}

async fn targets(cluster: &Cluster, args: &Args) -> Result<Vec<Target>, Error> {
    let names = match &args.extension {
        Some(extension) => crds_of(cluster, extension, &args.records).await?,
        None => args.crd.iter().cloned().collect(),
    };
    let mut targets: Vec<Target> = Vec::new();
    for name in &names {
        let key = ObjectKey::crd(name);
        let missing = || format!("there is no CRD named {name}; give its full name, as `kubectl get crds` shows it");
        let live: Value = cluster.get(&key).await?.ok_or_else(missing)?;
        let crd = Crd(&live);
        if args.to.as_ref().is_some_and(|version| !crd.served().contains(version.as_str())) {
            continue;
        }
        let moves_to = args.to.as_deref().filter(|version| crd.storage() != Some(version));
        targets.push(Target {
            key,
            moves_from: moves_to.and(crd.storage()).map(str::to_owned),
            stored: crd.stored().into_iter().filter(|version| Some(*version) != moves_to).map(str::to_owned).collect(),
            kind: crd.readable().map(|version| Kind::defined_by(&live, version)),
        });
    }
    match &args.to {
        Some(version) if targets.is_empty() => {
            Err(format!("version {version:?} is not served by {}", text::list(&names, " or ", 10)).into())
        }
        _ => Ok(targets),
    }
}

/// Those that its labels name, and those that it holds while another writes them.
async fn crds_of(cluster: &Cluster, extension: &str, records: &Records) -> Result<Vec<String>, Error> {
    super::live::extension(cluster, extension).await?;
    let labels = format!("{}={extension}", marks::OWNER_NAME);
    let labelled = observe::list(cluster, &Listing { labels, ..Listing::of("apiextensions.k8s.io", CRD, "") }).await?;
    let found = records::read(cluster, &records.controller_namespace, extension).await?;
    let record =
        found.map(|found| found.record).transpose().map_err(|error| format!("the record of {extension} {error}"))?;
    let recorded = record.iter().flat_map(|record| record.inventory.wanted()).map(|item| item.key.clone());
    let keys = labelled.into_iter().map(|crd| crd.key).chain(recorded.filter(|key| key.kind == CRD));
    let names = Vec::from_iter(BTreeSet::from_iter(keys.map(|key| key.name)));
    if names.is_empty() {
        Err(format!("ClusterExtension {extension:?} has installed no CRD").into())
    } else {
        Ok(names)
    }
}
