//! `ratline plan`: the steps that the controller would take and, if asked, what each would change and pull.

mod crds;
mod diff;
mod examine;
mod listing;
mod text;

use std::path::PathBuf;
use std::process::ExitCode;

use super::Error;
use super::output::{self, Format};
use super::query::Query;
use super::rehearsal::RenderArgs;
use examine::{Depth, Examiner};
use listing::Listing;

const UNKNOWN_START: &str = "there is no cluster and no installed version, so this was checked as a first install; \
                             pass --installed for an upgrade, or --first-install if that is meant";

#[derive(clap::Args)]
pub struct Args {
    /// The package to install or upgrade
    #[arg(long, value_name = "NAME", required_unless_present_any = ["extension", "files"])]
    package: Option<String>,
    /// Plan the ClusterExtensions in these files and folders, or on stdin for -
    #[arg(long = "filename", short, value_name = "PATH", num_args = 1.., conflicts_with_all = ["package", "extension"])]
    files: Vec<PathBuf>,
    /// With no cluster and no known version, a first install is meant. Without this, --strict then fails
    #[arg(long, conflicts_with_all = ["extension", "installed", "installed_bundle"])]
    first_install: bool,
    #[command(flatten)]
    depth: Depth,
    /// Output format
    #[arg(long, short, value_enum, default_value_t)]
    output: Format,
    #[command(flatten)]
    rendering: RenderArgs,
    #[command(flatten)]
    query: Query,
}

pub async fn run(args: Args) -> Result<ExitCode, Error> {
    let (pull, from_files) = (&args.query.catalogs.pull, !args.files.is_empty());
    let cases = match from_files {
        true => args.query.load_files(&args.files, &args.rendering, args.depth.strict).await?,
        false => vec![args.query.load(args.package.as_deref(), &args.rendering).await?],
    };
    let mut previews = Vec::new();
    for case in &cases {
        previews.push((case, case.preview(&pull.puller()).await));
    }
    let mut examiner = Examiner::new(args.depth, &args.rendering, pull, &previews);
    let mut plans = Vec::new();
    for (case, preview) in &previews {
        let mut plan = examiner.examine(case, preview).await;
        if from_files && !args.first_install && case.live.is_none() && case.record.running().is_none() {
            plan.lacks(UNKNOWN_START.to_owned(), args.depth.strict);
        }
        if let Some(obstacle) = plan.obstacle.as_ref().filter(|_| !from_files && plan.steps.is_empty()) {
            return Err(obstacle.clone().into());
        }
        plans.push(plan);
    }

    // A plain look at a package prints its hops and nothing else.
    if args.package.is_some() && args.query.extension.is_none() && !args.depth.diff && !args.depth.strict {
        plans.iter_mut().for_each(|plan| plan.make_brief(args.output != Format::Table));
    }

    let label = |name: &str, message: &str| if from_files { format!("{name}: {message}") } else { message.to_owned() };
    for plan in &plans {
        plan.warnings.iter().for_each(|warning| output::note("warning", &label(&plan.name, warning)));
    }
    let listing = Listing::of(&plans, from_files, args.depth.images);
    args.output.print(&listing, |listing| text::describe(&plans, listing, args.depth, from_files))?;
    let failures = plans.iter().filter_map(|plan| Some(label(&plan.name, plan.failure.as_ref()?)));
    Ok(failures.fold(ExitCode::SUCCESS, |_, failure| {
        output::note("error", &failure);
        ExitCode::FAILURE
    }))
}
