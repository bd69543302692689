//! `ratline convert`: v1 resources from those of OLM v0 and of OLM v1's alpha releases.

use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::Value;

use super::manifests::{self, Format};
use super::{Error, output};
use crate::decide::base::limits::Limits;
use crate::decide::takeover::convert;

#[derive(clap::Args)]
pub struct Args {
    /// YAML or JSON files, folders of them, or - for stdin. A Subscription finds its OperatorGroup in any of the files
    #[arg(value_name = "PATH", required = true)]
    files: Vec<PathBuf>,
    /// The namespace of Subscriptions, OperatorGroups and extensions that name none
    #[arg(long, short, value_name = "NAME", value_parser = manifests::namespace)]
    namespace: Option<String>,
    /// YAML documents, or a List in JSON
    #[arg(long, short, value_enum, default_value_t)]
    output: Format,
    #[command(flatten)]
    limits: Limits,
}

pub fn run(args: &Args) -> Result<ExitCode, Error> {
    let mut documents: Vec<Value> = Vec::new();
    for file in &manifests::files(&args.files)? {
        documents.extend(manifests::read(file, &args.limits)?);
    }
    if documents.is_empty() {
        return Err("the input holds no objects".into());
    }
    let converted = convert::all(documents, args.namespace.as_deref())?;
    for warning in &converted.warnings {
        output::note("warning", warning);
    }
    args.output.print(converted.output)?;
    Ok(ExitCode::SUCCESS)
}
