//! `ratline uninstall`: show what deleting an extension would delete and keep, and then delete it.

use std::process::ExitCode;
use std::time::Duration;

use tokio::time::Instant;

use super::connect::Connection;
use super::live::{self, Records};
use super::output::{self, say};
use super::{Error, wait};
use crate::cluster::uninstall::Uninstall;
use crate::cluster::write::Own;
use crate::cluster::{Applier, Cluster, records};
use crate::decide::api::conditions::Type;
use crate::decide::api::{self, ClusterExtension};
use crate::decide::base::object::ObjectKey;
use crate::decide::fleet::neighbours::Member;
use crate::decide::record::Record;

#[derive(clap::Args)]
pub struct Args {
    /// The ClusterExtension
    name: String,
    /// Only print what would be deleted and kept, as without --yes
    #[arg(long, conflicts_with = "yes")]
    dry_run: bool,
    /// Do it
    #[arg(long, short)]
    yes: bool,
    /// How long to wait for the controller, which goes on regardless; 0 does not wait
    #[arg(long, value_name = "SECONDS", default_value_t = 300)]
    timeout: u64,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    records: Records,
}

pub async fn run(args: Args) -> Result<ExitCode, Error> {
    let cluster = args.connection.cluster().await?;
    let extension = live::extension(&cluster, &args.name).await?;
    let key = api::extension_key(&args.name);
    let policy = extension.spec.uninstall.clone().unwrap_or_default().policy;
    let record = args.records.of(&cluster, &extension).await?;
    let fleet = records::read_fleet(&cluster, &args.records.controller_namespace).await?;
    let applier = Applier::of_command(&cluster, &fleet, &args.name, &extension.spec);
    let reported = extension.status.as_ref().and_then(|status| status.install.as_ref());
    let is_behind = |record: &Record| {
        reported.is_some_and(|it| it.bundle.version.parse().is_ok_and(|version| record.is_behind(&version)))
    };
    let is_current = record.as_ref().is_some_and(|record| !is_behind(record));
    let changes =
        Uninstall::prepare(&applier, record.as_ref(), is_current, policy, reported).await?.preview().await?.shown();

    say(&format!("Uninstalling {key}, whose policy is {policy:?}:"))?;
    output::changes(&changes)?;
    if let Some(provider) = record.as_ref().and_then(|record| Member::of(&args.name, record)) {
        for dependent in fleet.neighbours_of(&args.name).dependents(&provider) {
            output::note("warning", &format!("ClusterExtension {} requires it", dependent.name));
        }
    }
    if !args.yes {
        say("Nothing was changed. Run again with --yes.")?;
        return Ok(ExitCode::SUCCESS);
    }
    let uid = extension.metadata.uid.unwrap_or_default();
    Own::Extension.on(&cluster).delete(&key, &uid).await?;
    if args.timeout > 0 {
        until_gone(&cluster, &key, &uid, Duration::from_secs(args.timeout)).await?;
        say(&format!("{key} is uninstalled."))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Shows what the uninstall waits for meanwhile.
async fn until_gone(cluster: &Cluster, key: &ObjectKey, uid: &str, patience: Duration) -> Result<(), Error> {
    let start = Instant::now();
    let mut shown = String::new();
    while let Some(extension) =
        cluster.get::<ClusterExtension>(key).await?.filter(|it| it.metadata.uid.as_deref() == Some(uid))
    {
        let current = extension.status.as_ref().filter(|it| it.observed_generation == extension.metadata.generation);
        if let Some(progressing) =
            current.and_then(|it| Type::Progressing.find(&it.conditions)).filter(|it| it.message != shown)
        {
            output::note("waiting", &progressing.message);
            shown.clone_from(&progressing.message);
        }
        if start.elapsed() >= patience {
            return Err(
                format!("{key} is not gone yet: {}", if shown.is_empty() { wait::UNSEEN } else { &shown }).into()
            );
        }
        tokio::time::sleep(wait::POLL).await;
    }
    Ok(())
}
