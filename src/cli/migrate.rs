//! `ratline migrate`: rewrite the objects of a CRD, or of an extension's CRDs, at the storage version.

use std::process::ExitCode;

use futures::TryStreamExt;
use serde::Serialize;
use serde_json::{Value, json};

use super::Error;
use super::connect::Connection;
use super::output::Format;
use crate::cluster::apply::crd_safety;
use crate::cluster::apply::migrate::{self, Migrated};
use crate::cluster::{Cluster, Metadata, Selection};
use crate::decide::api::marks;
use crate::decide::base::object::{self, CRD};
use crate::decide::base::text;
use crate::decide::check::crd::{Crd, Severity};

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
}

#[derive(Serialize)]
struct MigratedCrd {
    crd: String,
    #[serde(flatten)]
    migrated: Migrated,
}

/// A CRD to migrate, as it is now.
struct LiveCrd {
    name: String,
    /// Its storage version, if that is to change.
    moves_from: Option<String>,
    /// The versions that are to leave `status.storedVersions`, if the storage version changes.
    stored: Vec<String>,
}

pub async fn run(args: Args) -> Result<ExitCode, Error> {
    let cluster = args.connection.cluster().await?;
    let writer = if args.dry_run { cluster.dry_run() } else { cluster.clone() };
    let waived: Vec<&str> = args.waive.iter().map(String::as_str).collect();
    let targets = targets(&cluster, &args, &waived).await?;
    let names: Vec<&str> = targets.iter().map(|target| target.name.as_str()).collect();
    if let Some(version) = args.to.as_ref().filter(|_| !args.dry_run) {
        migrate::move_storage(&cluster, &names, version).await?;
    }
    let mut outcomes: Vec<MigratedCrd> = Vec::new();
    for (at, target) in targets.iter().enumerate() {
        let migrated = match args.to.as_ref().filter(|_| args.dry_run && target.moves_from.is_some()) {
            Some(version) => {
                let objects = migrate::count(&cluster, &target.name).await?;
                Ok(Migrated { storage: version.clone(), dropped: target.stored.clone(), objects })
            }
            None => migrate::migrate(&cluster, &writer, &target.name, &waived).await,
        };
        // At the new storage version, the next write by anyone would lose those values. So it is moved back, for this
        // CRD and for those that have not had their turn.
        if matches!(migrated, Err(migrate::Error::Loss { .. })) && !args.dry_run {
            for (name, version) in targets[at..].iter().filter_map(|left| Some((&left.name, left.moves_from.as_ref()?)))
            {
                migrate::move_storage(&cluster, &[name], version).await?;
            }
        }
        outcomes.push(MigratedCrd { crd: target.name.clone(), migrated: migrated? });
    }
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

/// Fails, before anything is written, if the schemas show that the new storage version would lose a value.
async fn targets(cluster: &Cluster, args: &Args, waived: &[&str]) -> Result<Vec<LiveCrd>, Error> {
    let names = match &args.extension {
        Some(extension) => crds_of(cluster, extension).await?,
        None => args.crd.iter().cloned().collect(),
    };
    let mut targets: Vec<LiveCrd> = Vec::new();
    for name in &names {
        let live = migrate::definition(cluster, name).await?;
        let crd = Crd(&live);
        if args.to.as_ref().is_some_and(|version| !crd.served().contains(version.as_str())) {
            continue;
        }
        let moves_to = args.to.as_deref().filter(|version| crd.storage() != Some(version));
        if let Some(version) = moves_to {
            check_move(cluster, &live, version, waived).await?;
        }
        let stored = crd.stored().into_iter().filter(|version| Some(*version) != moves_to).map(str::to_owned).collect();
        targets.push(LiveCrd {
            name: name.clone(),
            moves_from: moves_to.and(crd.storage()).map(str::to_owned),
            stored,
        });
    }
    match args.to.as_ref().filter(|_| targets.is_empty()) {
        Some(version) => Err(format!("version {version:?} is not served by {}", text::list(&names, " or ", 10)).into()),
        None => Ok(targets),
    }
}

async fn check_move(cluster: &Cluster, live: &Value, version: &str, waived: &[&str]) -> Result<(), Error> {
    let mut moved = live.clone();
    for each in moved.pointer_mut("/spec/versions").and_then(Value::as_array_mut).into_iter().flatten() {
        let is_storage = each["name"] == version;
        object::set(each, &["storage"], is_storage);
    }
    let mut losses = crd_safety::check(cluster, live, &moved, waived).await.refusals;
    losses.retain(|finding| finding.severity != Severity::Invalid);
    match text::list(&losses, "; ", 10).as_str() {
        "" => Ok(()),
        losses => {
            Err(format!("nothing was changed: {losses}. Move the values, or give them up with --waive PATH").into())
        }
    }
}

async fn crds_of(cluster: &Cluster, extension: &str) -> Result<Vec<String>, Error> {
    super::live::extension(cluster, extension).await?;
    let kind = cluster.kind_of(&json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": CRD})).await?;
    let labels = format!("{}={extension}", marks::OWNER_NAME);
    let crds = cluster.list::<Metadata>(&kind, Selection { namespace: "", labels: &labels, metadata_only: true });
    let names: Vec<String> = crds.map_ok(|crd| crd.metadata.name.unwrap_or_default()).try_collect().await?;
    if names.is_empty() {
        Err(format!("ClusterExtension {extension:?} has installed no CRD").into())
    } else {
        Ok(names)
    }
}
