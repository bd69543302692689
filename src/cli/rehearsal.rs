//! Goes through the steps of a preview as the controller would, one at a time, and writes nothing.

use std::future::ready;
use std::path::PathBuf;

use futures::FutureExt;
use k8s_openapi::jiff::Timestamp;

use super::case::{Case, Live};
use super::pull::{self, Pull};
use super::{Error, manifests, render};
use crate::cluster::admit::{self, Depth, RestOfCluster};
use crate::cluster::{Applier, observe, records};
use crate::decide::api::{ClusterExtensionSpec, ConfigType, ExtensionConfig};
use crate::decide::base::limits::Limits;
use crate::decide::base::object::ObjectKey;
use crate::decide::base::text;
use crate::decide::base::version::Version;
use crate::decide::bundle::desired::Desired;
use crate::decide::bundle::{self, Files};
use crate::decide::change::ChangeSet;
use crate::decide::check::Problem;
use crate::decide::fleet::{self, Fleet};
use crate::decide::plan::{self, Draft, Move, Prepared, Preview, RenderInput, Rendered, Situation, detour};
use crate::decide::record::{Detour, Record, Release};
use crate::registry::image::Puller;

#[derive(clap::Args, Default)]
#[group(id = "rendering")]
pub struct RenderArgs {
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

impl RenderArgs {
    pub fn lay_over(&self, spec: &mut ClusterExtensionSpec, limits: &Limits) -> Result<(), Error> {
        if let Some(namespace) = &self.namespace {
            spec.namespace.clone_from(namespace);
        }
        if let Some(file) = &self.config {
            let inline = render::read_config(file, limits)?;
            spec.config =
                inline.map(|inline| ExtensionConfig { config_type: ConfigType::Inline, inline: Some(inline) });
        }
        Ok(())
    }
}

pub struct Rehearsal<'a> {
    case: &'a Case,
    folder: Option<&'a PathBuf>,
    puller: Puller,
    limits: Limits,
    /// As the steps so far leave it.
    record: Record,
    is_scope_known: bool,
    /// Any scope that a bundle supports will do, as when only its images are wanted.
    pub any_scope: bool,
    /// Give every generated name the suffix that it gets when another extension holds it.
    pub suffixes_all: bool,
}

/// Why a step could not be rehearsed.
pub enum Setback {
    /// The controller would refuse the step in these words.
    Refused(Problem),
    /// This command could not read the bundle. The controller, with its own credentials, may be able to.
    Unread(String),
}

/// A release that is in the record already, as it renders.
pub struct Recorded {
    pub desired: Desired,
    pub related_images: Vec<String>,
}

impl<'a> Rehearsal<'a> {
    pub fn new(case: &'a Case, preview: &Preview, args: &'a RenderArgs, pull: &Pull) -> Self {
        let puller = pull.puller();
        let limits = pull.limits;
        let record = preview.start.clone();
        let is_scope_known = case.is_scope_known || case.record.pending.is_some();
        Self {
            case,
            folder: args.bundles.as_ref(),
            puller,
            limits,
            record,
            is_scope_known,
            any_scope: false,
            suffixes_all: false,
        }
    }

    /// Whether there is a way to read the release's bundle.
    pub fn can_read(&self, release: &Release) -> bool {
        !release.image.is_empty() || self.folder.is_some()
    }

    /// Renders the installed or the pending release. A record that was made up from flags learns its scope from it.
    pub async fn recorded(&mut self, release: &Release) -> Result<Recorded, Setback> {
        let (files, _) = self.read(release, !self.case.is_assumed).await?;
        let mut input = RenderInput::of(release, &self.case.spec);
        input.kept_scope.take_if(|_| !self.is_scope_known);
        let rendered = self
            .render(&files, input)
            .await
            .map_err(|it| Setback::Refused(it.about(&release.name, &release.version)))?;
        if self.case.is_assumed
            && let Some(installed) = self.record.installed.as_mut()
        {
            installed.watch_namespace = rendered.watch_namespace;
            installed.declared = Some(rendered.declared);
            self.is_scope_known = true;
        }
        let desired = plan::desired(rendered.rendering, release, &self.case.name, &self.case.spec.namespace);
        Ok(Recorded { desired, related_images: rendered.related_images })
    }

    /// Reads and renders the next step, and makes the checks that need no cluster.
    pub async fn prepare(&self, to: &Move) -> Result<Prepared, Setback> {
        let Case { name, spec, live, .. } = self.case;
        let draft = Draft::new(to.clone(), spec, &self.record, Timestamp::now());
        let mut draft = draft.ok_or_else(|| Setback::Unread("nothing is installed".to_owned()))?;
        draft.kept_scope.take_if(|_| !self.is_scope_known);
        draft.trial.skips_hooks =
            self.record.running().is_some_and(|it| spec.allows_downgrade(&it.version, &draft.step.release.version));
        let (files, image) = self.read(&draft.step.release, draft.hop().is_none() && !self.case.is_assumed).await?;
        draft.step.release.image = image;
        let input = RenderInput::of_step(&draft, spec);
        let own_namespace = live.as_ref().map_or(super::live::CONTROLLER_NAMESPACE, |live| &live.controller_namespace);
        self.render(&files, input)
            .await
            .and_then(|rendered| {
                let mut draft = draft.clone();
                let is_held = |key: &_| self.suffixes_all || self.case.fleet.others(name, key).next().is_some();
                plan::choose_names(&mut draft.step.release, &rendered, &self.record, is_held);
                plan::prepare(draft, rendered, (name, spec), &self.record, own_namespace)
            })
            .map_err(|problem| Setback::Refused(draft.explain(problem)))
    }

    async fn render(&self, files: &Files, input: RenderInput) -> Result<Rendered, Problem> {
        let input = RenderInput { any_scope: self.any_scope, any_namespace: self.case.lacks_namespace, ..input };
        let mut rendered = plan::render(files, &input, &self.limits)?;
        if let Some(live) = &self.case.live {
            observe::settle_scopes(&live.cluster, &mut rendered.rendering).await?;
        }
        Ok(rendered)
    }

    /// Makes the controller's checks on the cluster, and returns what the step would change.
    pub async fn admit(
        &self,
        prepared: &Prepared,
        live: &Live,
        (fleet, coming): (&mut Fleet, &[(String, Version)]),
        depth: Depth,
    ) -> Result<ChangeSet, Problem> {
        let Case { name, spec, catalogs, neighbours, .. } = self.case;
        let holders = &fleet.holders(name, &prepared.contested());
        let mut coming_namespaces = Vec::new();
        for name in bundle::watched(&prepared.draft.step.release.watch_namespace).chain([spec.namespace.as_str()]) {
            if live.coming_namespaces.contains(name)
                && live.cluster.metadata(&ObjectKey::new("", "Namespace", "", name)).await?.is_none()
            {
                coming_namespaces.push(name.to_owned());
            }
        }
        let rest = RestOfCluster {
            coming_namespaces: &coming_namespaces,
            holders,
            packages: fleet.packages_beside(name).into_iter().chain(coming.iter().cloned()).collect(),
            // With several extensions in the files, the others are about to change.
            neighbours: (depth != Depth::Later && coming.len() <= 1).then_some(neighbours),
            provider: &|need| ready(catalogs.iter().find_map(|catalog| catalog.content.meeting(&need))).boxed(),
            secret: records::record_key(&live.controller_namespace, name),
        };
        let checks = async {
            let applier = Applier::of_command(&live.cluster, fleet, name, spec);
            let set = admit::admit(&applier, prepared, &self.record, &rest, depth).await?;
            fleet
                .claim(name, &prepared.desired.keys(), holders)
                .map_err(|(key, holder)| fleet::held_by(key, &holder))?;
            Ok(set)
        };
        checks.await.map_err(|problem| prepared.draft.explain(problem))
    }

    /// The detour that the controller would take on this refusal of the next hop.
    pub fn detour(&self, refusal: &Problem) -> Option<Detour> {
        detour::find(&Situation { record: &self.record, ..self.case.situation() }, refusal)
    }

    /// The release that runs after the steps so far.
    pub fn running(&self) -> Option<&Release> {
        self.record.running()
    }

    /// Takes a prepared step to have ended healthy.
    pub fn finish(&mut self, prepared: &Prepared) {
        self.record = prepared.draft.clone().finish(self.record.clone(), prepared.desired.keys());
        self.is_scope_known = true;
    }

    /// A bundle's files, with its image by digest if that becomes known. `is_stored` says that the controller may have
    /// kept them on the cluster.
    async fn read(&self, release: &Release, is_stored: bool) -> Result<(Files, String), Setback> {
        let read = async {
            if is_stored
                && let Some(Live { cluster, controller_namespace, .. }) = &self.case.live
                && let Some(archive) =
                    records::fetch(cluster, controller_namespace, &self.case.name, &release.files).await?
            {
                return Ok((archive.unpack()?, release.image.clone()));
            }
            if let Some(folder) = self.folder {
                return Ok((
                    pull::read_bundle(&folder.join(release.version.to_string()), &self.limits)?,
                    release.image.clone(),
                ));
            }
            let pulled = self.puller.bundle(&release.image).await?;
            Ok::<_, Error>((pulled.files, pulled.reference))
        };
        let unread = |error: Error| format!("the bundle of version {}: {}", release.version, text::causes(&*error));
        read.await.map_err(|error| Setback::Unread(unread(error)))
    }
}

impl From<Setback> for Error {
    fn from(setback: Setback) -> Self {
        match setback {
            Setback::Refused(problem) => problem.into(),
            Setback::Unread(cause) => cause.into(),
        }
    }
}
