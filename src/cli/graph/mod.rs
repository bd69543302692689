//! `ratline graph`: a package's upgrade graph, with the installed version and its path marked.

mod draw;
mod picture;

use std::process::ExitCode;

use kube::ResourceExt;

use super::output::{self, Format};
use super::query::Query;
use super::rehearsal::RenderArgs;
use super::{Error, live};
use crate::decide::api::ClusterExtension;
use crate::decide::plan::{self, Route};
use crate::decide::resolve::Hop;
use picture::Graph;

#[derive(clap::Args)]
pub struct Args {
    /// The package to draw
    package: String,
    /// Output format
    #[arg(long, short, value_enum, default_value_t)]
    output: Drawing,
    #[command(flatten)]
    query: Query,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Drawing {
    #[default]
    Text,
    Mermaid,
    Dot,
    Json,
    Yaml,
}

pub async fn run(mut args: Args) -> Result<ExitCode, Error> {
    if args.query.catalogs.are_on_cluster() && !args.query.names_a_start() {
        args.query.extension = installed_as(&args).await;
    }
    let case = args.query.load(Some(&args.package), &RenderArgs::default()).await?;
    let sources = case.sources.clone()?;
    let request = plan::request(&case.spec, case.record.installed.as_ref())?;
    let route = Route::of(&case.situation());
    match route.obstacle.clone() {
        Some(obstacle) if sources.iter().all(|it| it.package.selected(&request.channels).next().is_none()) => {
            return Err(obstacle.into());
        }
        // The graph is most wanted when there is no way through it.
        Some(obstacle) => output::note("warning", &obstacle.to_string()),
        None => {}
    }
    let hops: Vec<Hop> = if request.installed.is_some() { route.all_hops().cloned().collect() } else { Vec::new() };
    let preferred =
        sources.iter().max_by_key(|source| (Some(&source.catalog) == route.catalog.as_ref(), source.priority));
    let graph = Graph::new(&preferred.ok_or("no catalog has this package")?.package, &request, &hops);
    match args.output {
        Drawing::Text => output::print(&draw::text(&graph)?)?,
        Drawing::Mermaid => output::print(&draw::mermaid(&graph))?,
        Drawing::Dot => output::print(&draw::dot(&graph))?,
        Drawing::Json => Format::Json.print(&graph, draw::text)?,
        Drawing::Yaml => Format::Yaml.print(&graph, draw::text)?,
    }
    Ok(ExitCode::SUCCESS)
}

/// The extension of this package, if there is one. A cluster that cannot be read is reported with its catalogs.
async fn installed_as(args: &Args) -> Option<String> {
    let all: Vec<ClusterExtension> = live::all(&args.query.catalogs.connection.cluster().await.ok()?).await.ok()?;
    all.iter().find(|extension| extension.spec.package() == args.package).map(ResourceExt::name_any)
}
