//! What to plan: a package, a live extension or the extensions in files, with flags laid over them to ask "what if".

use std::path::PathBuf;
use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use super::case::{Case, Live};
use super::catalogs::{CatalogArgs, CatalogList};
use super::live::{self, Records};
use super::rehearsal::RenderArgs;
use super::resources::Resources;
use super::{Error, output};
use crate::cluster::Cluster;
use crate::cluster::observe::{self, Watches};
use crate::cluster::records;
use crate::decide::api::{Approval, ClusterExtension, ClusterExtensionSpec, InstallStatus, UpgradeConstraintPolicy};
use crate::decide::base::text;
use crate::decide::base::version::{self, Range, Version};
use crate::decide::fbc::{Bundle, Platform};
use crate::decide::fleet::Fleet;
use crate::decide::fleet::neighbours::Neighbours;
use crate::decide::record::{Outsiders, Record, Release};
use crate::decide::resolve::Source;

#[derive(clap::Args)]
pub struct Query {
    /// Start from this ClusterExtension's spec and record; other flags override them
    #[arg(long, short, value_name = "NAME")]
    pub extension: Option<String>,
    /// The installed version [default: none, a first install]
    #[arg(long, value_name = "VERSION", value_parser = exact)]
    installed: Option<Version>,
    /// The installed bundle's name, if it has left the catalog
    #[arg(long, value_name = "NAME")]
    installed_bundle: Option<String>,
    /// The version or range to reach [default: any]
    #[arg(long, value_name = "RANGE")]
    version: Option<String>,
    /// A channel to follow (repeatable) [default: all, but an upgrade aims for the default channel]
    #[arg(long = "channel", value_name = "NAME")]
    channels: Vec<String>,
    /// Ignore the edges, as upgradeConstraintPolicy: SelfCertified does
    #[arg(long)]
    self_certified: bool,
    /// Go no higher, as spec.upgrade.approvedVersion does
    #[arg(long, value_name = "VERSION", value_parser = exact)]
    approved_version: Option<Version>,
    /// Leave out bundles that need a newer Kubernetes, and warn if one supports only older ones [default: the cluster's, if one is used]
    #[arg(long, value_name = "VERSION", value_parser = kubernetes)]
    kubernetes_version: Option<Version>,
    /// Warn if the bundle at the end does not support this OpenShift [default: the cluster's, if one is used]
    #[arg(long, value_name = "VERSION", value_parser = kubernetes)]
    openshift_version: Option<Version>,
    #[command(flatten)]
    pub catalogs: CatalogArgs,
    #[command(flatten)]
    records: Records,
}

/// Parses a version flag.
pub fn exact(text: &str) -> Result<Version, semver::Error> {
    text.strip_prefix('v').unwrap_or(text).parse()
}

fn kubernetes(text: &str) -> Result<Version, &'static str> {
    version::of_kubernetes(text).ok_or("write a version such as 1.33 or 1.33.4")
}

impl Query {
    pub fn names_a_start(&self) -> bool {
        self.extension.is_some() || self.installed.is_some() || self.installed_bundle.is_some()
    }

    /// The extension that `--extension` names, or else one of `package` that is made up from the flags.
    pub async fn load(&self, package: Option<&str>, rendering: &RenderArgs) -> Result<Case, Error> {
        self.version.as_deref().map(str::parse::<Range>).transpose()?;
        let (extension, cluster) = match (&self.extension, package) {
            (Some(name), _) => {
                let cluster = self.catalogs.connection.cluster().await?;
                (live::extension(&cluster, name).await?, Some(cluster))
            }
            (None, Some(package)) => {
                let mut spec = ClusterExtensionSpec { namespace: package.to_owned(), ..Default::default() };
                package.clone_into(&mut spec.source.catalog.package_name);
                (ClusterExtension::new(package, spec), None)
            }
            (None, None) => return Err("name a package with --package, or an extension with --extension".into()),
        };
        if let Some(package) = package.filter(|package| *package != extension.spec.package()) {
            return Err(format!("the extension is of package {:?}, not {package:?}", extension.spec.package()).into());
        }
        let catalogs = self.catalogs.list(&[]).await?;
        let on_cluster = cluster.as_ref().map(|cluster| (cluster, Some(&extension)));
        let case = self
            .case(&ClusterExtension { status: None, ..extension.clone() }, on_cluster, &catalogs, rendering)
            .await?;
        Ok(Case { lacks_namespace: cluster.is_none() && rendering.namespace.is_none(), ..case })
    }

    /// The ClusterExtensions in files, as if those had been applied. The cluster is used if there is one, and under
    /// `is_strict` it must answer.
    pub async fn load_files(
        &self,
        files: &[PathBuf],
        rendering: &RenderArgs,
        is_strict: bool,
    ) -> Result<Vec<Case>, Error> {
        let Resources { mut extensions, mut catalogs, namespaces } =
            Resources::read(files, &self.catalogs.pull.limits)?;
        let cluster = self.find_cluster(is_strict || self.needs_start(&extensions)).await?;
        // Applying a file ignores its status. Only without a cluster does that of an extension tell what is installed.
        catalogs.iter_mut().for_each(|catalog| catalog.status = None);
        if cluster.is_some() {
            extensions.iter_mut().for_each(|extension| extension.status = None);
        }
        let mut cases = self.cases_on(cluster, &extensions, &self.catalogs.list(&catalogs).await?, rendering).await?;
        for live in cases.iter_mut().filter_map(|case| case.live.as_mut()) {
            live.coming_namespaces.clone_from(&namespaces);
        }
        Ok(cases)
    }

    /// The extensions with no cluster, each from its own status if it has one.
    pub async fn cases_offline(
        &self,
        extensions: &[ClusterExtension],
        catalogs: &CatalogList<'_>,
        rendering: &RenderArgs,
    ) -> Result<Vec<Case>, Error> {
        self.cases_on(None, extensions, catalogs, rendering).await
    }

    /// The extensions, each from its own status if it has one. That may be of another cluster than the one at hand.
    pub async fn cases(
        &self,
        extensions: &[ClusterExtension],
        catalogs: &CatalogList<'_>,
        rendering: &RenderArgs,
    ) -> Result<Vec<Case>, Error> {
        self.cases_on(self.find_cluster(self.needs_start(extensions)).await?, extensions, catalogs, rendering).await
    }

    /// Whether only the cluster can tell what is installed.
    fn needs_start(&self, extensions: &[ClusterExtension]) -> bool {
        !self.names_a_start() && extensions.iter().any(|it| reported(it).is_none())
    }

    async fn cases_on(
        &self,
        cluster: Option<(Cluster, Vec<ClusterExtension>)>,
        extensions: &[ClusterExtension],
        catalogs: &CatalogList<'_>,
        rendering: &RenderArgs,
    ) -> Result<Vec<Case>, Error> {
        let mut cases: Vec<Case> = Vec::new();
        for extension in extensions {
            let name = extension.name_any();
            let on_cluster =
                cluster.as_ref().map(|(cluster, all)| (cluster, all.iter().find(|it| it.name_any() == name)));
            let case = self.case(extension, on_cluster, catalogs, rendering).await;
            cases.push(case.map_err(|error| format!("{name}: {}", text::causes(&*error)))?);
        }
        Ok(cases)
    }

    /// The cluster with its extensions, if one is configured. One that cannot be used is an error if it `is_needed`,
    /// or if a flag names it.
    async fn find_cluster(&self, is_needed: bool) -> Result<Option<(Cluster, Vec<ClusterExtension>)>, Error> {
        let connection = &self.catalogs.connection;
        let found = async {
            let Some(cluster) = connection.cluster_if_any().await? else { return Ok(None) };
            live::all(&cluster).await.map(|all| Some((cluster, all)))
        };
        match found.await.map_err(|error: Error| text::causes(&*error)) {
            Ok(found) => Ok(found),
            Err(cause) if is_needed || connection.is_named() => Err(format!(
                "{cause}\nto plan without the cluster, set KUBECONFIG=/dev/null, and pass --installed for an upgrade"
            )
            .into()),
            Err(cause) => {
                output::note("warning", &format!("planning without the cluster: {cause}"));
                Ok(None)
            }
        }
    }

    /// `on_cluster` is the cluster, with the extension of this name that it has now.
    async fn case(
        &self,
        extension: &ClusterExtension,
        on_cluster: Option<(&Cluster, Option<&ClusterExtension>)>,
        catalogs: &CatalogList<'_>,
        rendering: &RenderArgs,
    ) -> Result<Case, Error> {
        let name = extension.name_any();
        let mut spec = extension.spec.clone();
        self.lay_over(&mut spec);
        rendering.lay_over(&mut spec, &self.catalogs.pull.limits)?;
        if spec.is_paused() {
            output::note("warning", &format!("{name} is paused, so it takes no hop until spec.paused is cleared"));
        }
        let sources = catalogs.sources(spec.source.catalog.selector.as_ref(), spec.package()).await?;
        let mut case = Case {
            record: Record::new(spec.package(), &spec.namespace),
            // If there are none, `sources` says why.
            catalogs: catalogs.open(spec.source.catalog.selector.as_ref()).await?.unwrap_or_default(),
            fleet: Fleet::default(),
            neighbours: Neighbours::default(),
            platform: Platform {
                kubernetes: self.kubernetes_version.clone(),
                openshift: self.openshift_version.clone(),
            },
            lacks_namespace: false,
            is_assumed: false,
            is_scope_known: false,
            live: None,
            name,
            spec,
            sources,
        };
        if let Some((cluster, existing)) = on_cluster {
            existing.map(|existing| check_immutable(&existing.spec, &extension.spec, "on the cluster")).transpose()?;
            self.read_cluster(&mut case, cluster, existing).await?;
        }
        self.assume_start(&mut case, reported(extension))?;
        if case.record.running().is_none()
            && let Some(live) = case.live.as_ref()
        {
            let crds = Watches::new(&live.cluster, |_, _, _| {});
            case.record.trial.kept_version = crds.kept_version(&case.spec).await?;
        }
        Ok(case)
    }

    /// Adds what the cluster tells: the record of the `existing` extension, its neighbours, and Kubernetes' version.
    async fn read_cluster(
        &self,
        case: &mut Case,
        cluster: &Cluster,
        existing: Option<&ClusterExtension>,
    ) -> Result<(), Error> {
        let controller_namespace = self.records.controller_namespace.clone();
        if let Some(existing) = existing {
            case.record = self.records.trusted(cluster, existing).await?;
        }
        match records::read_fleet(cluster, &controller_namespace).await {
            Ok(fleet) => (case.neighbours, case.fleet) = (fleet.neighbours_of(&case.name), fleet),
            // The checks of a step read the fleet again, and fail if they cannot.
            Err(error) => output::note("warning", &format!("planning without its neighbours: {error}")),
        }
        if case.platform.kubernetes.is_none() {
            case.platform.kubernetes = version::of_kubernetes(&cluster.version().await?);
        }
        if case.platform.openshift.is_none() {
            // It is for a warning only, so a user who may not read it goes on without.
            case.platform.openshift = observe::openshift(cluster).await.unwrap_or_default();
        }
        let status = existing.and_then(|it| it.status.clone());
        case.live = Some(Live {
            cluster: cluster.clone(),
            controller_namespace,
            status,
            coming_namespaces: Default::default(),
        });
        Ok(())
    }

    /// If the flags, or else the `reported` status in a file, name another installed bundle than the record does, makes
    /// up a record in which that bundle is installed and has long been healthy.
    fn assume_start(&self, case: &mut Case, reported: Option<&InstallStatus>) -> Result<(), Error> {
        let sources = case.sources.as_deref().unwrap_or_default();
        let recorded = case.record.installed.as_ref();
        let (start, scope) = match (self.start(case.spec.package(), sources)?, reported) {
            (None, Some(status)) => (Some(start_of_status(status)?), status.watch_namespace.clone()),
            (from_flags, _) => (from_flags, None),
        };
        let scope = scope.or_else(|| Some(recorded?.watch_namespace.clone()));
        case.is_scope_known = scope.is_some();
        let Some(mut start) = start.filter(|start| recorded.is_none_or(|recorded| recorded.name != start.name)) else {
            return Ok(());
        };
        let entry = sources.iter().find_map(|source| source.package.bundle(&start.name));
        if start.image.is_empty()
            && let Some(entry) = entry
        {
            start.image.clone_from(&entry.image);
        }
        start.catalog = recorded.and_then(|recorded| recorded.catalog.clone());
        start.config = case.spec.inline_config().cloned();
        start.watch_namespace = scope.unwrap_or_default();
        start.outsiders = Some(Outsiders::allowed_by(&case.spec));
        case.is_assumed = true;
        case.record = Record {
            installed: Some(start),
            healthy_since: Some(Timestamp::UNIX_EPOCH),
            pending: None,
            rolled_back: None,
            trial: Default::default(),
            ..case.record.clone().fully_pruned()
        };
        Ok(())
    }

    fn lay_over(&self, spec: &mut ClusterExtensionSpec) {
        let filter = &mut spec.source.catalog;
        filter.version = self.version.clone().or(filter.version.take());
        if self.self_certified {
            filter.upgrade_constraint_policy = UpgradeConstraintPolicy::SelfCertified;
        }
        if !self.channels.is_empty() {
            filter.channels.clone_from(&self.channels);
        }
        if let Some(version) = &self.approved_version {
            let upgrade = spec.upgrade.get_or_insert_default();
            upgrade.approval = Approval::Manual;
            upgrade.approved_version = Some(version.to_string());
        }
    }

    /// The installed bundle that the flags name, completed from the catalogs.
    fn start(&self, package: &str, sources: &[Source]) -> Result<Option<Release>, Error> {
        let bundles = || sources.iter().flat_map(|source| source.package.bundles.iter().rev());
        let (name, version) = match (&self.installed_bundle, &self.installed) {
            (None, None) => return Ok(None),
            (Some(name), Some(version)) => (name.clone(), version.clone()),
            (Some(name), None) => match bundles().find(|bundle| bundle.name == *name) {
                Some(bundle) => (name.clone(), bundle.version.clone()),
                None => return Err(format!("no catalog has bundle {name:?}; give its version with --installed").into()),
            },
            (None, Some(version)) => {
                let mut found: Vec<&Arc<Bundle>> = bundles().filter(|bundle| bundle.version == *version).collect();
                // Build metadata that is no release number does not tell two versions apart.
                if found.is_empty() {
                    found.extend(bundles().filter(|bundle| version::compare(&bundle.version, version).is_eq()));
                }
                let name = found.first().map_or(format!("{package}.v{version}"), |bundle| bundle.name.clone());
                if !sources.is_empty() && (found.is_empty() || found.iter().any(|bundle| bundle.name != name)) {
                    let count = if found.is_empty() { "no bundle has" } else { "several bundles have" };
                    let message =
                        format!("{count} version {version}; taking it to be {name} (--installed-bundle names another)");
                    output::note("warning", &message);
                }
                (name, version.clone())
            }
        };
        Ok(Some(Release::new(&name, version, "")))
    }
}

fn reported(extension: &ClusterExtension) -> Option<&InstallStatus> {
    extension.status.as_ref()?.install.as_ref()
}

fn start_of_status(InstallStatus { bundle, image, .. }: &InstallStatus) -> Result<Release, Error> {
    let version = bundle.version.parse().map_err(|error| format!("status.install.bundle.version: {error}"))?;
    Ok(Release::new(&bundle.name, version, image.as_deref().unwrap_or_default()))
}

/// Fails if the API server would refuse to apply `wanted` over `live`.
pub fn check_immutable(live: &ClusterExtensionSpec, wanted: &ClusterExtensionSpec, place: &str) -> Result<(), String> {
    let fields = [
        ("namespace", Some(live.namespace.as_str()), Some(wanted.namespace.as_str())),
        ("source.catalog.packageName", Some(live.package()), Some(wanted.package())),
        ("serviceAccount.name", live.account(), wanted.account()),
    ];
    match fields.into_iter().find_map(|(field, was, is)| (was? != is?).then_some((field, was?))) {
        Some((field, was)) => Err(format!("spec.{field} is immutable, and is {was:?} {place}")),
        None => Ok(()),
    }
}
