//! `ratline migrate`: rewrite a CRD's objects at its storage version.

use std::process::ExitCode;

use super::Error;
use super::connect::Connection;
use super::output::Format;
use crate::apply::migrate::{self, Migrated};
use crate::text;

#[derive(clap::Args)]
pub struct Args {
    /// The CRD's full name, such as kafkas.kafka.strimzi.io
    crd: String,
    /// Go on although values at or under this path, such as .spec.legacy, are lost
    #[arg(long, value_name = "PATH")]
    waive: Vec<String>,
    /// Check everything, and store nothing
    #[arg(long)]
    dry_run: bool,
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: Args) -> Result<ExitCode, Error> {
    let cluster = args.connection.cluster().await?;
    let writer = if args.dry_run { cluster.dry_run() } else { cluster.clone() };
    let waived: Vec<&str> = args.waive.iter().map(String::as_str).collect();
    let migrated = migrate::migrate(&cluster, &writer, &args.crd, &waived).await?;
    args.output.print(&migrated, |Migrated { storage, dropped, objects }| {
        let outcome = match dropped.join(", ").as_str() {
            "" => format!("all objects are already stored at {storage}"),
            dropped => format!("{objects} object(s) rewritten at {storage}; {dropped} left status.storedVersions"),
        };
        let suffix = if args.dry_run { " (dry run)" } else { "" };
        Ok(text::printable(&format!("{}: {outcome}{suffix}", args.crd)) + "\n")
    })?;
    Ok(ExitCode::SUCCESS)
}
