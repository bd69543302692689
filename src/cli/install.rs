//! `ratline install`: an extension for a package, and one for each package that it requires.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use kube::{CustomResourceExt, ResourceExt};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::catalogs::CatalogArgs;
use super::manifests::{self, Format};
use super::solving::Installation;
use super::{Error, live, output, render, solving, wait};
use crate::cluster::Cluster;
use crate::cluster::write::Own;
use crate::decide::api::{self, ClusterExtension};
use crate::decide::base::object::{self, ObjectKey};
use crate::decide::base::text;
use crate::decide::plan;
use crate::decide::resolve::Request;
use crate::decide::resolve::solve::{Filter, Pick, Universe};

#[derive(clap::Args)]
pub struct Args {
    /// The package to install
    package: String,
    /// The namespace for it and for what it requires; created if it is missing
    #[arg(long, short, value_name = "NAME", value_parser = manifests::namespace)]
    namespace: String,
    /// The extension's name [default: the package's]
    #[arg(long)]
    name: Option<String>,
    /// The version or range to install [default: any]
    #[arg(long, value_name = "RANGE")]
    version: Option<String>,
    /// A channel to follow (repeatable) [default: the package's default channel]
    #[arg(long = "channel", value_name = "NAME")]
    channels: Vec<String>,
    /// A file that holds the extension's spec.config.inline, or - for stdin
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print the manifests and create nothing; with --catalog, no cluster is asked
    #[arg(long)]
    export: bool,
    /// With --export: YAML documents, or a List in JSON
    #[arg(long, short, value_enum, default_value_t, requires = "export")]
    output: Format,
    /// How long to wait for the controller, which goes on regardless; 0 does not wait
    #[arg(long, value_name = "SECONDS", default_value_t = 600)]
    timeout: u64,
    #[command(flatten)]
    catalogs: CatalogArgs,
}

pub async fn run(args: Args) -> Result<ExitCode, Error> {
    let range = args.version.as_deref().map(str::parse).transpose()?;
    let from_flags =
        Request { package: args.package.clone(), range, channels: args.channels.clone(), ..Request::default() };
    let config =
        args.config.as_deref().map(|file| render::read_config(file, &args.catalogs.pull.limits)).transpose()?.flatten();
    let is_offline = args.export && !args.catalogs.are_on_cluster();
    let offline = |error| format!("{error}\nto work without a cluster, pass --export and --catalog DIR|IMAGE");
    let cluster = if is_offline { None } else { Some(args.catalogs.connection.cluster().await.map_err(offline)?) };
    let mut others: Vec<ClusterExtension> = Vec::new();
    if let Some(cluster) = &cluster {
        others = live::all(cluster).await?;
    }
    let own = args.take_own(&mut others)?;
    let (request, config) = match &own {
        Some(own) => (request_of(own)?, own.spec.inline_config().cloned()),
        None => (from_flags, config),
    };

    let installation = Installation { request: &request, namespace: &args.namespace, config: config.as_ref() };
    let (picks, universe) = solving::solve(&installation, &args.catalogs, cluster.as_ref(), &others).await?;
    let mut extensions = Vec::new();
    for pick in picks.iter().filter(|pick| pick.because.is_some() || own.is_none()) {
        extensions.push(args.extension(pick, &request, config.as_ref(), &universe, &others)?);
    }

    let mut namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": args.namespace}});
    let target = if args.export { None } else { cluster };
    let Some(cluster) = target else {
        // Pruning the namespace would delete the custom objects in it, which an uninstall keeps.
        let marks = json!({"argocd.argoproj.io/sync-options": "Prune=false,Delete=false", "kustomize.toolkit.fluxcd.io/prune": "disabled"});
        object::set(&mut namespace, &["metadata", "annotations"], marks);
        args.output.print([namespace].into_iter().chain(extensions).collect())?;
        return Ok(ExitCode::SUCCESS);
    };
    let names = extensions.iter().map(|it| object::text(it, "/metadata/name").to_owned());
    let names = Vec::from_iter(names.chain(own.map(|own| own.name_any())));
    create(&cluster, namespace, extensions).await?;
    if args.timeout > 0 {
        wait::until_ready(&cluster, &names, Duration::from_secs(args.timeout)).await?;
    }
    Ok(ExitCode::SUCCESS)
}

/// What an existing extension needs next: the bundle of its next hop, or else the one that it has.
fn request_of(extension: &ClusterExtension) -> Result<Request, Error> {
    let mut request = plan::request(&extension.spec, None)?;
    let status = extension.status.clone().unwrap_or_default();
    let next = status.upgrade.and_then(|upgrade| upgrade.path.into_iter().next());
    match next.or(status.install.map(|install| install.bundle)) {
        Some(bundle) => (request.range, request.channels) = (Some(bundle.version.parse()?), Vec::new()),
        // With neither range nor channel the solver would keep to the default channel, but an extension follows all.
        None if request.range.is_none() => request.range = Some(">=0.0.0-0".parse()?),
        None => {}
    }
    Ok(request)
}

impl Args {
    fn name(&self) -> &str {
        self.name.as_ref().unwrap_or(&self.package)
    }

    /// Takes the extension that was asked for out of `all`, if it exists. Then only what it lacks is installed.
    fn take_own(&self, all: &mut Vec<ClusterExtension>) -> Result<Option<ClusterExtension>, Error> {
        let fits = |it: &ClusterExtension| it.spec.package() == self.package && it.spec.namespace == self.namespace;
        let is_meant = |it: &ClusterExtension| fits(it) && self.name.as_ref().is_none_or(|name| it.name_any() == *name);
        let Some(own) = all.iter().position(is_meant).map(|at| all.remove(at)) else { return Ok(None) };
        let name = own.name_any();
        let filter = &own.spec.source.catalog;
        if own.metadata.deletion_timestamp.is_some() {
            return Err(format!("ClusterExtension {name} is being deleted; wait until it is gone").into());
        }
        if (self.version.is_some() && self.version != filter.version)
            || (!self.channels.is_empty() && self.channels != filter.channels)
        {
            return Err(
                format!("ClusterExtension {name} exists with another version or channel; edit it instead").into()
            );
        }
        output::note("note", &format!("ClusterExtension {name} exists, and keeps its spec"));
        Ok(Some(own))
    }

    /// The manifest for a pick. It says on stderr what was picked, and why.
    fn extension(
        &self,
        pick: &Pick,
        request: &Request,
        config: Option<&Value>,
        universe: &Universe,
        others: &[ClusterExtension],
    ) -> Result<Value, Error> {
        let package = &pick.package;
        let version = &pick.bundle.version;
        let is_asked = pick.because.is_none();
        let name = if is_asked { self.name() } else { package };
        if let Some(other) = others.iter().find(|other| other.name_any() == name) {
            let (its_package, namespace) = (other.spec.package(), &other.spec.namespace);
            return Err(format!(
                "ClusterExtension {name} exists, for package {its_package} in namespace {namespace}; \
                 mend it, or choose another name: ratline install {package} -n {} --name NAME",
                self.namespace
            )
            .into());
        }
        let mut filter = Filter::of(pick, is_asked.then_some(request), universe);
        let because = pick.because.as_ref().map(|because| format!(", because {because}")).unwrap_or_default();
        output::note("picked", &format!("{package} {version}{because}"));
        if let Some(chain) = &pick.passed_over {
            output::note("warning", &format!("a better version of {package} was passed over:\n{chain}"));
        }
        if !self.catalogs.are_on_cluster()
            && let Some(place) = filter.catalog.take()
        {
            output::note("warning", &format!("{package} must come from {place}; give its extension a selector"));
        }
        let extension = filter.extension(name, &self.namespace, if is_asked { config } else { None });
        match api::violations(&json!(ClusterExtension::crd()), &extension).as_slice() {
            [] => Ok(extension),
            faults => Err(format!("ClusterExtension {name} would be invalid: {}", text::list(faults, "; ", 5)).into()),
        }
    }
}

/// Creates all or, if the API server would refuse one, nothing.
async fn create(cluster: &Cluster, namespace: Value, mut objects: Vec<Value>) -> Result<(), Error> {
    if cluster.metadata(&ObjectKey::of(&namespace)).await?.is_none() {
        objects.insert(0, namespace);
    }
    let kind = |object: &Value| if object["kind"] == "Namespace" { Own::Namespace } else { Own::Extension };
    for object in &objects {
        kind(object).on(&cluster.dry_run()).create::<IgnoredAny>(object).await?;
    }
    for object in &objects {
        kind(object).on(cluster).create::<IgnoredAny>(object).await?;
        output::say(&format!("created {}", ObjectKey::of(object)))?;
    }
    Ok(())
}
