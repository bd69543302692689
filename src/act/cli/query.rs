//! What to resolve: flags, or a live extension with flags laid over its spec to ask "what if".

use std::sync::Arc;

use super::catalogs::Catalogs;
use super::live::{self, Records};
use super::{Error, output};
use crate::api::ClusterExtensionSpec;
use crate::bundle::Files;
use crate::cluster::Cluster;
use crate::fbc::Bundle;
use crate::record::Release;
use crate::release::{self};
use crate::resolve::{Approval, Installed, Request, Source};
use crate::step;
use crate::version::{self, Version};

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
    /// A channel to follow (repeatable) [default: all]
    #[arg(long = "channel", value_name = "NAME")]
    channels: Vec<String>,
    /// Ignore the edges, as upgradeConstraintPolicy: SelfCertified does
    #[arg(long)]
    self_certified: bool,
    /// Go no higher, as under Manual approval
    #[arg(long, value_name = "VERSION", value_parser = exact)]
    approved_version: Option<Version>,
    #[command(flatten)]
    pub catalogs: Catalogs,
    #[command(flatten)]
    records: Records,
}

/// All that resolving takes.
pub struct Asked {
    pub request: Request,
    pub sources: Vec<Source>,
    pub live: Option<Live>,
}

pub struct Live {
    pub cluster: Cluster,
    pub spec: ClusterExtensionSpec,
    pub installed: Option<Release>,
    name: String,
    controller_namespace: String,
}

impl Live {
    /// A release's files as the controller stored them, if they are intact.
    pub async fn files(&self, release: &Release) -> Result<Option<Files>, Error> {
        let stored = release::fetch(&self.cluster, &self.controller_namespace, &self.name, &release.files).await?;
        Ok(stored.map(|archive| archive.unpack()).transpose()?)
    }
}

fn exact(text: &str) -> Result<Version, semver::Error> {
    text.strip_prefix('v').unwrap_or(text).parse()
}

impl Query {
    pub fn names_a_start(&self) -> bool {
        self.extension.is_some() || self.installed.is_some() || self.installed_bundle.is_some()
    }

    /// Reads the extension and the catalogs. `package` is needed only without an extension.
    pub async fn load(&self, package: Option<&str>) -> Result<Asked, Error> {
        let range = self.version.as_deref().map(str::parse).transpose()?;
        let live = match &self.extension {
            Some(name) => Some(self.live(name).await?),
            None => None,
        };
        let mut request: Request = match (&live, package) {
            (Some(live), Some(package)) if package != live.spec.package() => {
                return Err(format!("the extension is of package {:?}, not {package:?}", live.spec.package()).into());
            }
            (Some(live), _) => step::request(&live.spec, live.installed.as_ref())?,
            (None, Some(package)) => Request { package: package.to_owned(), ..Request::default() },
            (None, None) => return Err("name a package with --package, or an extension with --extension".into()),
        };
        request.range = range.or(request.range);
        request.self_certified |= self.self_certified;
        if !self.channels.is_empty() {
            request.channels.clone_from(&self.channels);
        }
        if self.approved_version.is_some() {
            request.approval = Approval::Manual(self.approved_version.clone());
        }
        let selector = live.as_ref().and_then(|live| live.spec.source.catalog.selector.as_ref());
        let sources = self.catalogs.sources(selector, &request.package).await?;
        request.installed = self.start(&request, &sources)?.or(request.installed);
        Ok(Asked { request, sources, live })
    }

    async fn live(&self, name: &str) -> Result<Live, Error> {
        let cluster = self.catalogs.connection.cluster().await?;
        let extension = live::extension(&cluster, name).await?;
        let record = self.records.of(&cluster, &extension).await?;
        if extension.spec.is_paused() {
            output::note("warning", &format!("{name} is paused, so it takes no hop until spec.paused is cleared"));
        }
        Ok(Live {
            cluster,
            spec: extension.spec,
            installed: record.and_then(|record| record.installed),
            name: name.to_owned(),
            controller_namespace: self.records.controller_namespace.clone(),
        })
    }

    /// The installed bundle that the flags name, completed from the catalogs.
    fn start(&self, request: &Request, sources: &[Source]) -> Result<Option<Installed>, Error> {
        let bundles = || sources.iter().flat_map(|source| source.package.bundles.iter().rev());
        let (name, version): (String, Version) = match (&self.installed_bundle, &self.installed) {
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
                let name = found.first().map_or(format!("{}.v{version}", request.package), |b| b.name.clone());
                if !sources.is_empty() && (found.is_empty() || found.iter().any(|bundle| bundle.name != name)) {
                    let count = if found.is_empty() { "no bundle has" } else { "several bundles have" };
                    let message =
                        format!("{count} version {version}; taking it to be {name} (--installed-bundle names another)");
                    output::note("warning", &message);
                }
                (name, version.clone())
            }
        };
        let catalog = request.installed.as_ref().and_then(|installed| installed.catalog.clone());
        Ok(Some(Installed { name, version, catalog }))
    }
}
