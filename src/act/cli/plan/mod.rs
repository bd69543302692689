//! `ratline plan`: the hops that the controller would take and, if asked, what each would change and pull.

mod crds;
mod diff;

use std::collections::BTreeSet;
use std::io;
use std::process::ExitCode;

use serde::Serialize;

use super::Error;
use super::output::{self, Format};
use super::query::{Asked, Query};
use super::renderer::{self, Rendered, Renderer};
use crate::fbc::Bundle;
use crate::object::{self, DEPLOYMENT};
use crate::resolve::{self, Edge, Hop, Outlook, OutlookReason, Path};
use crate::text;
use crate::version::Version;
use crds::Crds;
use diff::Diff;

#[derive(clap::Args)]
pub struct Args {
    /// The package to install or upgrade
    #[arg(long, value_name = "NAME", required_unless_present = "extension")]
    package: Option<String>,
    /// Show for each hop the objects that change, the RBAC that is gained, and the CRD findings
    #[arg(long)]
    diff: bool,
    /// List every image that the path needs, for mirroring
    #[arg(long)]
    images: bool,
    /// Output format
    #[arg(long, short, value_enum, default_value_t)]
    output: Format,
    #[command(flatten)]
    rendering: renderer::Options,
    #[command(flatten)]
    query: Query,
}

#[derive(Serialize)]
struct Plan<'a> {
    steps: Vec<Step<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    images: Option<BTreeSet<String>>,
}

#[derive(Serialize)]
struct Step<'a> {
    bundle: &'a str,
    version: &'a Version,
    edge: Edge,
    #[serde(flatten)]
    diff: Option<Diff>,
}

pub async fn run(args: Args) -> Result<ExitCode, Error> {
    let asked = args.query.load(args.package.as_deref()).await?;
    let path = resolve::resolve(&asked.request, &asked.sources)?;
    let mut plan: Plan =
        Plan { steps: path.hops.iter().map(Step::from).collect(), images: args.images.then(BTreeSet::new) };
    if (args.diff || args.images) && !path.hops.is_empty() {
        let mut renderer = Renderer::new(&args.rendering, &args.query.catalogs.pull, &asked)?;
        renderer.any_scope = !args.diff;
        let mut before = if args.diff { renderer.installed().await?.objects } else { Vec::new() };
        let mut crds = Crds::new(&before, asked.live.as_ref());
        for (step, hop) in plan.steps.iter_mut().zip(&path.hops) {
            let rendered = renderer.hop(&hop.bundle).await?;
            if let Some(all) = &mut plan.images {
                all.extend(images(&hop.bundle, &rendered).map(str::to_owned));
            }
            if args.diff {
                step.diff = Some(Diff::between(&before, &rendered.objects, crds.advance(&rendered.objects).await?));
                before = rendered.objects;
            }
        }
    }
    args.output.print(&plan, |plan| match &plan.images {
        Some(images) if !args.diff => Ok(lines(images)),
        images => {
            Ok(describe(plan, &path, &asked)?
                + &images.iter().map(|all| format!("\n{}", lines(all))).collect::<String>())
        }
    })?;
    Ok(ExitCode::SUCCESS)
}

impl<'a> From<&'a Hop> for Step<'a> {
    fn from(hop: &'a Hop) -> Self {
        Self { bundle: &hop.bundle.name, version: &hop.bundle.version, edge: hop.edge, diff: None }
    }
}

/// The bundle's own image, its related ones, its containers', and those that they learn of by `RELATED_IMAGE_*`.
fn images<'a>(bundle: &'a Bundle, rendered: &'a Rendered) -> impl Iterator<Item = &'a str> {
    let deployments = rendered.objects.iter().filter(|object| object::text(object, "/kind") == DEPLOYMENT);
    let lists = ["/spec/template/spec/initContainers", "/spec/template/spec/containers"];
    let containers =
        deployments.flat_map(move |deployment| lists.map(|list| object::items(deployment, list))).flatten();
    let run = containers.flat_map(|container| {
        let variables = object::items(container, "/env").iter();
        let related = variables.filter(|variable| object::text(variable, "/name").starts_with("RELATED_IMAGE_"));
        related.map(|variable| object::text(variable, "/value")).chain([object::text(container, "/image")])
    });
    let listed = [&bundle.image].into_iter().chain(&bundle.related_images).chain(&rendered.related_images);
    listed.map(String::as_str).chain(run).filter(|image| !image.is_empty())
}

fn lines(images: &BTreeSet<String>) -> String {
    images.iter().map(|image| text::printable(image) + "\n").collect()
}

fn describe(plan: &Plan, path: &Path, Asked { request, sources, .. }: &Asked) -> io::Result<String> {
    let rows = path.hops.iter().zip(1_usize..).map(|(hop, number)| {
        let notes = [
            hop.bundle.deprecation.as_ref().map(|_| "deprecated".to_owned()),
            (sources.len() > 1).then(|| format!("from {}", hop.catalog)),
            hop.leaves_default_channel.as_ref().map(|channel| format!("not in the default channel, {channel}")),
        ];
        let note = text::list(notes.into_iter().flatten(), "; ", usize::MAX);
        [number.to_string(), hop.bundle.version.to_string(), hop.edge.to_string(), hop.bundle.name.clone(), note]
    });
    let rows: Vec<[String; 5]> = rows.collect();
    let note = if rows.iter().any(|[.., note]| !note.is_empty()) { "NOTE" } else { "" };
    let mut out = match &request.installed {
        Some(installed) if rows.is_empty() => format!("Nothing to do: {} stays installed.\n", installed.version),
        _ => output::table(["HOP", "VERSION", "EDGE", "BUNDLE", note], rows)?,
    };
    if path.hops.is_empty() || path.awaiting_approval.is_some() {
        let Outlook { reason, message } = resolve::outlook(request, sources);
        if reason != OutlookReason::UpToDate {
            out += &format!("{reason:?}: {}\n", text::printable(&message));
        }
    }
    for (step, number) in plan.steps.iter().zip(1_usize..) {
        out.extend(step.diff.as_ref().map(|diff| format!("\nHop {number}, to {}\n{diff}", step.version)));
    }
    Ok(out)
}
