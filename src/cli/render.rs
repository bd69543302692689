//! `ratline render`: the objects that the controller would apply for a bundle.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde_json::Value;

use super::manifests::{self, Format};
use super::pull::Pull;
use super::{Error, output};
use crate::decide::base::limits::Limits;
use crate::decide::bundle::{self, Config, OutsideGrant};
use crate::decide::plan::{self, RenderInput, Rendered};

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
    let rendered = one_bundle(&args.bundle, &args.namespace, args.config.as_deref(), &args.pull).await?;
    for manifest in &rendered.left_out {
        output::note("warning", &format!("left out {manifest}"));
    }
    for OutsideGrant { subject, binding, .. } in &rendered.left_out_subjects {
        output::note(
            "warning",
            &format!("left out {subject} from {binding}, unless spec.install.allowSubjects names it"),
        );
    }
    for grant in bundle::outside_grants(&rendered.rendering.objects, &args.namespace) {
        output::note("warning", &grant.to_string());
    }
    // The controller refuses a bundle whose requirements it cannot evaluate.
    rendered.requirements?;
    args.output.print(rendered.rendering.objects)?;
    Ok(ExitCode::SUCCESS)
}

/// Renders a folder or an image. An empty namespace stands for the package's name.
pub(super) async fn one_bundle(
    place: &str,
    namespace: &str,
    config: Option<&Path>,
    pull: &Pull,
) -> Result<Rendered, Error> {
    let config = config.map(|file| read_config(file, &pull.limits)).transpose()?.flatten();
    let input = RenderInput { namespace: namespace.to_owned(), config, ..RenderInput::default() };
    Ok(plan::render(&pull.bundle(place).await?, &input, &pull.limits)?)
}

/// A file that holds `spec.config.inline`. An empty one sets nothing.
pub(super) fn read_config(file: &Path, limits: &Limits) -> Result<Option<Value>, Error> {
    let documents = manifests::read(file, limits)?;
    if documents.len() > 1 {
        return Err(format!("{}: it has {} documents; merge them into one", file.display(), documents.len()).into());
    }
    Config::parse(documents.first()).map_err(|error| format!("{}: {error}", file.display()))?;
    Ok(documents.into_iter().next())
}
