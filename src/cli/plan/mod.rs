//! `ratline plan`: the steps that the controller would take and, if asked, what each would change and pull.

mod base;
mod crds;
mod diff;
mod examine;
mod listing;
mod markdown;
mod text;

use std::path::PathBuf;
use std::process::ExitCode;

use super::Error;
use super::case::Case;
use super::output;
use super::query::Query;
use super::rehearsal::RenderArgs;
use examine::{Depth, Examiner};
use listing::{Listing, Plan};

const UNKNOWN_START: &str = "there is no cluster and no installed version, so this was checked as a first install; \
                             pass --installed for an upgrade, or --first-install if that is meant";

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
enum Format {
    #[default]
    Table,
    Json,
    Yaml,
    /// For a pull request's comment. It implies --diff and --images
    Markdown,
}

#[derive(clap::Args)]
pub struct Args {
    /// The package to install or upgrade
    #[arg(long, value_name = "NAME", required_unless_present_any = ["extension", "files"])]
    package: Option<String>,
    /// Plan the ClusterExtensions in these files and folders, or on stdin for -
    #[arg(long = "filename", short, value_name = "PATH", num_args = 1.., conflicts_with_all = ["package", "extension"])]
    files: Vec<PathBuf>,
    /// Start each extension from what these earlier files resolve to, and use no cluster
    #[arg(long, value_name = "PATH", num_args = 1.., requires = "files", conflicts_with_all = ["installed", "installed_bundle"])]
    base: Vec<PathBuf>,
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

pub async fn run(mut args: Args) -> Result<ExitCode, Error> {
    if args.output == Format::Markdown {
        args.depth = Depth { diff: true, images: true, ..args.depth };
    }
    let from_files = !args.files.is_empty();
    let (mut cases, removed) = if !args.base.is_empty() {
        base::load(&args.query, &args.files, &args.base, &args.rendering).await?
    } else if from_files {
        (args.query.load_files(&args.files, &args.rendering, args.depth.strict).await?, Vec::new())
    } else {
        (vec![args.query.load(args.package.as_deref(), &args.rendering).await?], Vec::new())
    };
    let mut plans = make_plans(&args, &mut cases).await;
    for (plan, case) in plans.iter_mut().zip(&cases) {
        let is_start_known = args.first_install || !args.base.is_empty() || case.live.is_some();
        if from_files && !is_start_known && case.record.running().is_none() {
            plan.lacks(UNKNOWN_START.to_owned(), args.depth.strict);
        }
        if let (Some(obstacle), true) = (&plan.obstacle, !from_files && plan.steps.is_empty()) {
            return Err(obstacle.clone().into());
        }
    }
    plans.extend(removed);

    // A plain look at a package prints its hops and nothing else.
    if args.package.is_some() && args.query.extension.is_none() && !args.depth.diff && !args.depth.strict {
        plans.iter_mut().for_each(|plan| plan.make_brief(args.output != Format::Table));
    }

    let label = |name: &str, message: &str| if from_files { format!("{name}: {message}") } else { message.to_owned() };
    for plan in &plans {
        plan.outgrown
            .iter()
            .chain(&plan.warnings)
            .for_each(|warning| output::note("warning", &label(&plan.name, warning)));
    }
    let listing = Listing::of(&plans, from_files, args.depth.images);
    let format = match args.output {
        Format::Table | Format::Markdown => output::Format::Table,
        Format::Json => output::Format::Json,
        Format::Yaml => output::Format::Yaml,
    };
    format.print(&listing, |listing| match args.output {
        Format::Markdown => Ok(markdown::describe(&plans)),
        _ => text::describe(&plans[..cases.len()], listing, args.depth, from_files),
    })?;
    let failures = plans.iter().filter_map(|plan| Some(label(&plan.name, plan.failure.as_ref()?)));
    Ok(failures.fold(ExitCode::SUCCESS, |_, failure| {
        output::note("error", &failure);
        ExitCode::FAILURE
    }))
}

/// Plans again for as long as a hop turns out to be one that the controller would go round. Each time adds a bundle
/// to a record's detours, so this ends.
async fn make_plans(args: &Args, cases: &mut [Case]) -> Vec<Plan> {
    let pull = &args.query.catalogs.pull;
    loop {
        let mut previews = Vec::new();
        for case in cases.iter() {
            previews.push((case, case.preview(&pull.puller()).await));
        }
        let mut examiner = Examiner::new(args.depth, &args.rendering, pull, &previews);
        let mut plans = Vec::new();
        for (case, preview) in &previews {
            plans.push(examiner.examine(case, preview).await);
        }
        if plans.iter().all(|plan| plan.detour.is_none()) {
            return plans;
        }
        cases.iter_mut().zip(plans).for_each(|(case, plan)| case.record.detours.extend(plan.detour));
    }
}
