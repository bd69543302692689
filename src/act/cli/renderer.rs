//! Pulls and renders the bundles of a path, one at a time, as the controller would. It writes nothing.

use std::path::PathBuf;

use serde_json::Value;

use super::pull::{self, Pull};
use super::query::Asked;
use super::{Error, manifests, output, render};
use crate::bundle::{Bundle, Config, Files, Rendering, WebhookService};
use crate::image::Puller;
use crate::limits::Limits;
use crate::preflight::requirements;
use crate::resolve::Installed;
use crate::version::Version;
use crate::{fbc, text};

#[derive(clap::Args)]
#[group(id = "rendering")]
pub struct Options {
    /// The namespace to render for [default: the extension's, or the package's name]
    #[arg(long, short, value_name = "NAME", value_parser = manifests::namespace)]
    pub namespace: Option<String>,
    /// A file that holds spec.config.inline [default: the extension's]
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Read each bundle from DIR/VERSION instead of pulling it
    #[arg(long, value_name = "DIR")]
    bundles: Option<PathBuf>,
}

pub struct Renderer<'a> {
    options: &'a Options,
    asked: &'a Asked,
    puller: Puller,
    limits: Limits,
    pub namespace: &'a str,
    config: Config,
    /// The watch scope, which each hop inherits.
    watch: Option<String>,
    /// Any scope that a bundle supports will do, as when only its images are wanted.
    pub any_scope: bool,
}

#[derive(Default)]
pub struct Rendered {
    pub objects: Vec<Value>,
    pub webhook_services: Vec<WebhookService>,
    pub related_images: Vec<String>,
}

impl<'a> Renderer<'a> {
    pub fn new(options: &'a Options, pull: &Pull, asked: &'a Asked) -> Result<Self, Error> {
        let live = asked.live.as_ref();
        let config = match &options.config {
            Some(file) => render::read_config(file, &pull.limits)?,
            None => Config::parse(live.and_then(|live| live.spec.inline_config()))?,
        };
        let namespace = options.namespace.as_ref().or(live.map(|live| &live.spec.namespace));
        Ok(Self {
            options,
            asked,
            puller: pull.puller(),
            limits: pull.limits,
            namespace: namespace.unwrap_or(&asked.request.package),
            config,
            watch: live.and_then(|live| Some(live.installed.as_ref()?.watch_namespace.clone())),
            any_scope: false,
        })
    }

    /// The installed bundle's objects, under the config that it was installed with. None before a first install.
    pub async fn installed(&mut self) -> Result<Rendered, Error> {
        let Asked { request, sources, live } = self.asked;
        let Some(Installed { name, version, .. }) = &request.installed else { return Ok(Rendered::default()) };
        if let Some(live) = live
            && let Some(release) = live.installed.as_ref().filter(|release| release.name == *name)
        {
            let (stored, config) = (live.files(release).await?, Config::parse(release.config.as_ref())?);
            return self.render(version, &release.image, stored, &config, None).await;
        }
        let image = sources.iter().find_map(|source| Some(source.package.bundle(name)?.image.as_str()));
        if image.is_none() && self.options.bundles.is_none() {
            output::note("warning", &format!("no catalog has {name}, so the first hop is taken as a new install"));
            return Ok(Rendered::default());
        }
        self.render(version, image.unwrap_or_default(), None, &self.config.clone(), None).await
    }

    pub async fn hop(&mut self, next: &fbc::Bundle) -> Result<Rendered, Error> {
        self.render(&next.version, &next.image, None, &self.config.clone(), Some(&next.requires)).await
    }

    /// `requires` is what the catalog says of a bundle that is yet to be installed.
    async fn render(
        &mut self,
        version: &Version,
        image: &str,
        stored: Option<Files>,
        config: &Config,
        requires: Option<&[fbc::Property]>,
    ) -> Result<Rendered, Error> {
        let outcome: Result<Rendered, Error> = async {
            let files = match (stored, &self.options.bundles) {
                (Some(files), _) => files,
                (None, Some(folder)) => pull::read_bundle(&folder.join(version.to_string()), &self.limits)?,
                (None, None) => self.puller.bundle(image).await?.files,
            };
            let bundle = Bundle::parse(&files, &self.limits)?;
            if bundle.package() != self.asked.request.package {
                return Err(format!("it is of another package, {:?}", bundle.package()).into());
            }
            requires.map(|requires| requirements::collect(&bundle, requires)).transpose()?;
            let scope = |recorded: Option<&str>| bundle.watch_scope(config, self.namespace, recorded);
            let watch = match scope(self.watch.as_deref()) {
                Err(_) if self.any_scope => scope(None).or_else(|_| scope(Some(&format!("not-{}", self.namespace))))?,
                watch => watch?,
            };
            let watch = self.watch.insert(watch);
            let related_images = bundle.related_images().to_vec();
            let Rendering { objects, webhook_services } = bundle.render(self.namespace, watch, config)?;
            Ok(Rendered { objects, webhook_services, related_images })
        }
        .await;
        outcome.map_err(|error| format!("the bundle of version {version}: {}", text::causes(&*error)).into())
    }
}
