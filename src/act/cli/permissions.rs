//! `ratline permissions`: the least RBAC with which `spec.serviceAccount` can install, upgrade and uninstall.

use std::process::ExitCode;

use super::manifests::Format;
use super::query::Query;
use super::renderer::{self, Rendered, Renderer};
use super::{Error, render};
use crate::bundle::{Bundle, Rendering};
use crate::limits::Limits;
use crate::preflight::permissions::{self, Rights};
use crate::resolve;

#[derive(clap::Args)]
pub struct Args {
    /// One bundle: a folder with manifests/ and metadata/, or an image
    #[arg(value_name = "DIR|IMAGE", conflicts_with_all = ["package", "extension", "installed", "version", "places"])]
    bundle: Option<String>,
    /// The package whose whole path is to be covered
    #[arg(long, value_name = "NAME", required_unless_present_any = ["bundle", "extension"])]
    package: Option<String>,
    /// The account's name [default: the extension's, or PACKAGE-installer]
    #[arg(long, value_name = "NAME")]
    service_account: Option<String>,
    /// YAML documents, or a List in JSON
    #[arg(long, short, value_enum, default_value_t)]
    output: Format,
    #[command(flatten)]
    rendering: renderer::Options,
    #[command(flatten)]
    query: Query,
}

/// The rights, and for whom they are by default.
struct Needs {
    rights: Rights,
    namespace: String,
    account: String,
}

pub async fn run(args: Args) -> Result<ExitCode, Error> {
    let Needs { rights, namespace, account } = match &args.bundle {
        Some(place) => of_bundle(&args, place).await?,
        None => of_path(&args).await?,
    };
    args.output.print(permissions::manifests(
        &rights,
        &namespace,
        args.service_account.as_ref().unwrap_or(&account),
    ))?;
    Ok(ExitCode::SUCCESS)
}

async fn of_bundle(args: &Args, place: &str) -> Result<Needs, Error> {
    let limits: &Limits = &args.query.catalogs.pull.limits;
    let config =
        args.rendering.config.as_deref().map(|file| render::read_config(file, limits)).transpose()?.unwrap_or_default();
    let bundle = Bundle::parse(&args.query.catalogs.pull.bundle(place).await?, limits)?;
    let namespace = args.rendering.namespace.clone().unwrap_or_else(|| bundle.package().to_owned());
    let (watch, account) = (bundle.watch_scope(&config, &namespace, None)?, installer(bundle.package()));
    let Rendering { objects, webhook_services } = bundle.render(&namespace, &watch, &config)?;
    Ok(Needs { rights: permissions::least(&objects, &webhook_services, &namespace), namespace, account })
}

/// The installed bundle counts too: it is repaired until the first hop, pruned after it, and may be rolled back to.
async fn of_path(args: &Args) -> Result<Needs, Error> {
    let asked = args.query.load(args.package.as_deref()).await?;
    let path = resolve::resolve(&asked.request, &asked.sources)?;
    let mut renderer = Renderer::new(&args.rendering, &args.query.catalogs.pull, &asked)?;
    let namespace = renderer.namespace.to_owned();
    let least = |rendered: Rendered| permissions::least(&rendered.objects, &rendered.webhook_services, &namespace);
    let mut rights = least(renderer.installed().await?);
    for hop in &path.hops {
        rights.0.extend(least(renderer.hop(&hop.bundle).await?).0);
    }
    let named = asked.live.as_ref().and_then(|live| live.spec.account());
    Ok(Needs { rights, namespace, account: named.map_or_else(|| installer(&asked.request.package), str::to_owned) })
}

fn installer(package: &str) -> String {
    format!("{package}-installer")
}
