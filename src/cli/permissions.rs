//! `ratline permissions`: the least RBAC with which `spec.serviceAccount` can install, upgrade and uninstall.

use std::process::ExitCode;

use super::manifests::Format;
use super::query::Query;
use super::rehearsal::{Rehearsal, RenderArgs};
use super::{Error, render};
use crate::decide::bundle::desired::Desired;
use crate::decide::check::permissions::{self, Rights};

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
    rendering: RenderArgs,
    #[command(flatten)]
    query: Query,
}

/// The rights, and the account that gets them unless `--service-account` names another.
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
    let RenderArgs { namespace, config, .. } = &args.rendering;
    let given = namespace.as_deref().unwrap_or_default();
    let rendered = render::one_bundle(place, given, config.as_deref(), &args.query.catalogs.pull).await?;
    let package = rendered.declared.package;
    let rendering = rendered.rendering;
    let namespace = namespace.clone().unwrap_or_else(|| package.clone());
    let suffixed =
        rendering.clone().with_suffix(&rendering.renamable, &crate::decide::fleet::sharing::suffix(&package));
    let least =
        |it: &crate::decide::bundle::Rendering| permissions::least(&it.objects, &it.webhook_services, &namespace).0;
    let rights = Rights(least(&rendering).into_iter().chain(least(&suffixed)).collect());
    Ok(Needs { rights, namespace, account: installer(&package) })
}

/// The recorded bundles count too: they are repaired until the next step, pruned after it, and may be gone back to.
async fn of_path(args: &Args) -> Result<Needs, Error> {
    let case = args.query.load(args.package.as_deref(), &args.rendering).await?;
    let pull = &args.query.catalogs.pull;
    let preview = case.preview(&pull.puller()).await;
    preview.obstacle.clone().map_or(Ok(()), Err)?;
    let mut rehearsal = Rehearsal::new(&case, &preview, &args.rendering, pull);
    let mut rights = Rights::default();
    let mut add = |it: &Desired| rights.0.extend(permissions::least(&it.objects(), &it.services, &it.namespace).0);
    for release in case.record.releases() {
        if rehearsal.can_read(release) {
            add(&rehearsal.recorded(release).await?.desired);
        } else {
            super::output::note("warning", &format!("no catalog has {}, so its objects are left out", release.name));
        }
    }
    for step in preview.steps.iter().filter(|step| !step.needs_edit) {
        // Whether a generated name gets its suffix is known only when the step begins.
        rehearsal.suffixes_all = true;
        add(&rehearsal.prepare(&step.to).await?.desired);
        rehearsal.suffixes_all = false;
        let prepared = rehearsal.prepare(&step.to).await?;
        add(&prepared.desired);
        rehearsal.finish(&prepared);
    }
    if case.spec.hooks() != Default::default() {
        rights.0.extend(permissions::for_hooks(&case.spec.namespace).0);
    }
    let account = case.spec.account().map_or_else(|| installer(case.spec.package()), str::to_owned);
    Ok(Needs { rights, namespace: case.spec.namespace.clone(), account })
}

fn installer(package: &str) -> String {
    format!("{package}-installer")
}
