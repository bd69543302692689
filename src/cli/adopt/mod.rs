//! `ratline adopt`: hand an OLM v0 Subscription over to a new extension. `--helm` is in [`helm`].
//!
//! The command writes one object, the extension, with an annotation that names the Subscription. The controller does
//! the rest, and touches OLM v0's objects only once it holds the bundle. So the command can be stopped at any time.

mod first_step;
mod hand_edits;
mod helm;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::catalogs::CatalogArgs;
use super::live::Records;
use super::output::say;
use super::wait::{POLL, UNSEEN};
use super::{Error, output, query};
use crate::cluster::takeover::v0::{self, Install};
use crate::cluster::write::Own;
use crate::cluster::{Applier, Cluster, records};
use crate::decide::api::{ClusterExtensionSpec, GROUP, marks};
use crate::decide::base::document;
use crate::decide::base::object::{self, ObjectKey};
use crate::decide::base::text;
use crate::decide::base::version::Version;
use crate::decide::bundle::Files;
use crate::decide::change::ChangeSet;
use crate::decide::change::olm;
use crate::decide::fleet::ownership::Chart;
use crate::decide::record::Record;
use crate::decide::takeover::convert::{self, Converted};
use crate::decide::takeover::predecessor::Predecessor;
use first_step::FirstStep;
use helm::Handover;

#[derive(clap::Args)]
pub struct Args {
    /// The Subscription to hand over
    #[arg(value_name = "NAMESPACE/SUBSCRIPTION", value_parser = within, required_unless_present = "helm")]
    subscription: Option<(String, String)>,
    /// The Helm release to hand over
    #[arg(long, value_name = "NAMESPACE/RELEASE", value_parser = within, requires = "package", conflicts_with = "subscription")]
    helm: Option<(String, String)>,
    /// With --helm: the package that holds the same operator
    #[arg(long, value_name = "NAME", conflicts_with = "subscription")]
    package: Option<String>,
    /// With --helm: the version to start at [default: the chart's appVersion]
    #[arg(long, value_parser = query::exact, conflicts_with = "subscription")]
    version: Option<Version>,
    /// With --helm: a file that holds the extension's spec.config.inline
    #[arg(long, value_name = "FILE", conflicts_with = "subscription")]
    config: Option<PathBuf>,
    /// Do it; without this, only print what would be done
    #[arg(long, short)]
    yes: bool,
    /// The extension's name [default: the Subscription's, or the package's]
    #[arg(long)]
    name: Option<String>,
    /// How long to wait for the controller, which goes on regardless; 0 does not wait
    #[arg(long, value_name = "SECONDS", default_value_t = 120)]
    timeout: u64,
    #[command(flatten)]
    catalogs: CatalogArgs,
    #[command(flatten)]
    records: Records,
}

fn within(text: &str) -> Result<(String, String), &'static str> {
    let parts = text.split_once('/').filter(|(namespace, name)| !namespace.is_empty() && !name.is_empty());
    parts.map(|(namespace, name)| (namespace.to_owned(), name.to_owned())).ok_or("write NAMESPACE/NAME")
}

pub async fn run(args: Args) -> Result<ExitCode, Error> {
    let cluster = args.catalogs.connection.cluster().await?;
    if let (Some((namespace, name)), Some(package)) = (args.helm.clone(), &args.package) {
        let handover = Handover {
            cluster,
            catalogs: &args.catalogs,
            records: &args.records,
            chart: &Chart { namespace, name },
            package,
            version: args.version.as_ref(),
            config: args.config.as_deref(),
            name: args.name.as_ref().unwrap_or(package),
            yes: args.yes,
            patience: Duration::from_secs(args.timeout),
        };
        return handover.run().await.map(|()| ExitCode::SUCCESS);
    }
    let (namespace, name) = args.subscription.clone().ok_or("name a Subscription, or a release with --helm")?;
    let from = &olm::key("Subscription", &namespace, &name);
    let to = ObjectKey::new(GROUP, "ClusterExtension", "", args.name.as_ref().unwrap_or(&from.name));
    let existing: Option<Value> = cluster.get(&to).await?;
    let in_place = existing.as_ref().filter(|extension| extension["spec"]["namespace"] == *from.namespace);
    if in_place.is_some_and(|extension| extension["metadata"]["annotations"][marks::ADOPT] == *from.name) {
        say(&format!("{from} is being handed over to {to}."))?;
    } else if in_place.is_some() && cluster.metadata(from).await?.is_none() {
        say(&format!("Nothing to do: {from} is gone, and {to} is there."))?;
        return Ok(ExitCode::SUCCESS);
    } else {
        start(&cluster, &args, from, &to, existing).await?;
    }
    if args.yes && args.timeout > 0 {
        wait(&cluster, &to, Duration::from_secs(args.timeout)).await?;
        say(&format!("{to} has taken over; OLM v0 no longer acts on this operator."))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Prints what the handover will do and, if `yes`, creates or annotates the extension `to`.
async fn start(
    cluster: &Cluster,
    args: &Args,
    from: &ObjectKey,
    to: &ObjectKey,
    existing: Option<Value>,
) -> Result<(), Error> {
    let yes = args.yes;
    let limits = &args.catalogs.pull.limits;
    let install = Install::read(cluster, &from.namespace, &from.name).await?;
    let files = installed_bundle(cluster, &args.catalogs, &install).await;
    let writer = if yes { cluster.clone() } else { cluster.dry_run() };
    let writer = Own::Extension.on(&writer);
    let extension = match existing {
        // What `ratline convert` printed may have been applied already, and be waiting for these very objects.
        Some(mut extension) => {
            let fits = extension["spec"]["namespace"] == *from.namespace
                && extension["spec"]["source"]["catalog"]["packageName"] == install.subscription["spec"]["name"];
            if !fits || !extension["status"]["install"].is_null() {
                return Err(format!("{to} exists and is another install; choose another name with --name").into());
            }
            say(&format!("Use {to}, with the spec that it has."))?;
            let mut patch = json!({"metadata": {"annotations": {marks::ADOPT: from.name}}});
            let before = extension["spec"]["config"].clone();
            hand_edits::keep(cluster, &install, &files, limits, &mut extension).await?;
            if extension["spec"]["config"] != before {
                patch["spec"] = json!({"config": extension["spec"]["config"]});
                output::print(&format!(
                    "To keep edits, its config becomes:\n\n{}\n",
                    document::to_yaml(&patch["spec"])?
                ))?;
            }
            writer.patch::<IgnoredAny>(to, &patch).await?;
            extension
        }
        None => {
            let mut extension = translate(cluster, &install).await?;
            object::set(&mut extension, &["metadata", "name"], to.name.as_str());
            hand_edits::keep(cluster, &install, &files, limits, &mut extension).await?;
            output::print(&format!("Create this extension:\n\n{}\n", document::to_yaml(&extension)?))?;
            object::set(&mut extension, &["metadata", "annotations", marks::ADOPT], from.name.as_str());
            writer.create::<IgnoredAny>(&extension).await?;
            extension
        }
    };
    say(&format!(
        "It starts at version {}, and restarts the operator once.",
        object::text(&install.csv, "/spec/version")
    ))?;
    let csv = ObjectKey::of(&install.csv);
    if let Ok(files) = &files {
        match preview(cluster, args, (&to.name, &serde_json::from_value(extension["spec"].clone())?), install, files)
            .await
        {
            Ok(set) => output::changes(&set.shown())?,
            Err(error) => {
                output::note("warning", &format!("the controller will wait, because {}", text::causes(&*error)))
            }
        }
    }
    for key in [from, &csv] {
        say(&format!("  delete  {key}"))?;
    }
    say("Custom objects are not touched.")?;
    if !yes {
        say("Nothing was changed. Run again with --yes.")?;
    }
    Ok(())
}

async fn installed_bundle(cluster: &Cluster, catalogs: &CatalogArgs, install: &Install) -> Result<Files, Error> {
    let name = object::text(&install.csv, "/metadata/name");
    let image = match install.image(cluster).await? {
        Some(image) => image,
        None => {
            let sources =
                catalogs.list(&[]).await?.sources(None, object::text(&install.subscription, "/spec/name")).await??;
            let image = sources.iter().find_map(|source| Some(source.package.bundle(name)?.image.clone()));
            image.ok_or_else(|| format!("no catalog has {name}"))?
        }
    };
    Ok(catalogs.pull.puller().bundle(&image).await?.files)
}

/// What the controller will change, and its checks, with the record that it will start from.
async fn preview(
    cluster: &Cluster,
    args: &Args,
    (name, spec): (&str, &ClusterExtensionSpec),
    install: Install,
    files: &Files,
) -> Result<ChangeSet, Error> {
    let home = &args.records.controller_namespace;
    let Predecessor { origin, installed, objects, .. } = install.predecessor(cluster).await?;
    let installed = installed.ok_or("the Subscription has installed nothing")?;
    let fleet = records::read_fleet(cluster, home).await?;
    let step = FirstStep::render(
        cluster,
        (&installed.name, &installed.version),
        files,
        (name, spec),
        &fleet,
        &args.catalogs.pull.limits,
    )
    .await?;
    let mut record = Record { installed: Some(step.release.clone()), taking_over: Some(origin), ..step.record.clone() };
    record.inventory.aim_at(objects);
    Ok(step.preview(&Applier::of_command(cluster, &fleet, name, spec), spec, &record, None, home).await?)
}

/// The extension that stands for the Subscription.
async fn translate(cluster: &Cluster, install: &Install) -> Result<Value, Error> {
    let namespace = object::text(&install.subscription, "/metadata/namespace");
    let mut group = v0::operator_group(cluster, namespace).await?;
    // The CSV lists the namespaces that the OperatorGroup's selector matches at present.
    if let Some(watch) = install.watch.as_deref().filter(|watch| !watch.is_empty()) {
        object::set(group.get_or_insert_default(), &["spec", "targetNamespaces"], Vec::from_iter(watch.split(',')));
    }
    let Converted { output: mut extension, mut warnings } =
        convert::subscription(&install.subscription, group.as_ref())?;
    let source = object::text(&install.subscription, "/spec/source");
    if source.is_empty() || cluster.metadata(&ObjectKey::new(GROUP, "ClusterCatalog", "", source)).await?.is_none() {
        extension.pointer_mut("/spec/source/catalog").and_then(Value::as_object_mut).map(|it| it.remove("selector"));
        warnings.push(format!("there is no ClusterCatalog {source:?}, so the extension looks in all catalogs"));
    }
    let mut deployments: Vec<Value> = Vec::new();
    for key in install.objects.iter().filter(|key| key.kind == object::DEPLOYMENT) {
        deployments.extend(cluster.get(key).await?);
    }
    let condition = olm::key("OperatorCondition", namespace, object::text(&install.csv, "/metadata/name"));
    let carried =
        convert::carry_over(&mut extension, &install.csv, &deployments, cluster.get(&condition).await?.as_ref());
    carried.iter().for_each(|note| output::note("note", note));
    warnings.iter().for_each(|warning| output::note("warning", warning));
    Ok(extension)
}

/// Waits until the controller has removed the annotation, which is the last thing that it does in a takeover.
async fn wait(cluster: &Cluster, key: &ObjectKey, patience: Duration) -> Result<(), Error> {
    let start = Instant::now();
    let mut shown = String::new();
    while start.elapsed() < patience {
        let extension: Value = cluster.get(key).await?.ok_or_else(|| format!("{key} was deleted"))?;
        if extension["metadata"]["annotations"][marks::ADOPT].is_null() {
            return Ok(());
        }
        let progressing = object::items(&extension, "/status/conditions").iter().find(|it| it["type"] == "Progressing");
        if let Some(message) = progressing.map(|it| object::text(it, "/message")).filter(|message| *message != shown) {
            output::note("waiting", message);
            message.clone_into(&mut shown);
        }
        tokio::time::sleep(POLL).await;
    }
    let why = if shown.is_empty() { UNSEEN } else { &shown };
    Err(format!("{key} has not taken over yet, and keeps trying: {why}").into())
}
