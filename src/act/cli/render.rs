//! `ratline render`: the objects that the controller would apply for a bundle.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde_json::Value;

use super::manifests::{self, Format};
use super::pull::Pull;
use super::{Error, output};
use crate::bundle::{Bundle, Config};
use crate::limits::Limits;
use crate::preflight::requirements;

#[derive(clap::Args)]
pub struct Args {
    /// A folder with manifests/ and metadata/, or a bundle image
    #[arg(value_name = "DIR|IMAGE")]
    bundle: String,
    /// The namespace to install in
    #[arg(long, short, value_name = "NAME", value_parser = manifests::namespace)]
    namespace: String,
    /// A file that holds spec.config.inline, or - for stdin
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// YAML documents, or a List in JSON
    #[arg(long, short, value_enum, default_value_t)]
    output: Format,
    #[command(flatten)]
    pull: Pull,
}

pub async fn run(args: Args) -> Result<ExitCode, Error> {
    let limits: &Limits = &args.pull.limits;
    let config = args.config.as_deref().map(|file| read_config(file, limits)).transpose()?.unwrap_or_default();
    let bundle = Bundle::parse(&args.pull.bundle(&args.bundle).await?, limits)?;
    // The controller refuses a bundle whose requirements it cannot evaluate.
    requirements::collect(&bundle, &[])?;
    for manifest in bundle.left_out() {
        output::note("warning", &format!("left out {manifest}"));
    }
    let watch = bundle.watch_scope(&config, &args.namespace, None)?;
    args.output.print(bundle.render(&args.namespace, &watch, &config)?.objects)?;
    Ok(ExitCode::SUCCESS)
}

/// A file that holds `spec.config.inline`. An empty one sets nothing.
pub(super) fn read_config(file: &Path, limits: &Limits) -> Result<Config, Error> {
    Ok(Config::parse(Some(&read_inline(file, limits)?))?)
}

/// The same file, checked, as it would stand in a spec. Null if it is empty.
pub(super) fn read_inline(file: &Path, limits: &Limits) -> Result<Value, Error> {
    let mut documents = manifests::read(file, limits)?;
    if documents.len() > 1 {
        return Err(format!("{}: it has {} documents; merge them into one", file.display(), documents.len()).into());
    }
    Config::parse(documents.first()).map_err(|error| format!("{}: {error}", file.display()))?;
    Ok(documents.pop().unwrap_or_default())
}
