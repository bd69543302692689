//! From the extensions in files to the images and catalogs of their mirror. Each bundle is pulled and rendered, since
//! only its files tell all its images and requirements.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::StreamExt;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::sources;
use crate::cli::case::Case;
use crate::cli::catalogs::{CatalogList, Opened};
use crate::cli::pull::{self, Pull};
use crate::cli::query::Query;
use crate::cli::rehearsal::RenderArgs;
use crate::cli::{Error, output, resources, solving};
use crate::decide::api::{ClusterCatalog, marks};
use crate::decide::base::reference::Reference;
use crate::decide::base::{text, version};
use crate::decide::check::requirements::{self, Need, Requirement};
use crate::decide::fbc::Bundle;
use crate::decide::plan::{self, Previewed, RenderInput, Rendered};
use crate::decide::resolve::audit::{self, Severity};
use crate::decide::resolve::mirror::{self, Exclusion, Heading, Journey, Stop, Trimmed};
use crate::decide::resolve::solve::Universe;
use crate::decide::resolve::{Approval, Request};
use crate::registry::catalog::Catalog;
use crate::registry::image::Puller;
use crate::registry::image::copy::Failure;

const PARALLEL_PULLS: usize = 4;

#[derive(Default)]
pub struct Selection {
    pub images: BTreeSet<String>,
    /// Those of the images that are bundles.
    bundles: BTreeSet<String>,
    pub catalogs: Vec<Trimmed>,
    /// Each extension, with the bundle that it runs.
    pub purposes: BTreeSet<String>,
    pub failures: Vec<Failure>,
}

/// The selection while it grows.
struct Selector<'a> {
    pull: &'a Pull,
    puller: Puller,
    list: &'a CatalogList<'a>,
    /// The catalogs that have been read, by name.
    opened: BTreeMap<String, Opened>,
    /// Every package, read when a requirement is first found lacking.
    everything: Option<Universe>,
    stops: Vec<Stop>,
    /// The stops whose bundles are still to be read, each with how its extension renders it.
    unread: Vec<(Stop, RenderInput)>,
    /// The stops that the solver picked.
    picked: Vec<Stop>,
    journeys: Vec<Journey>,
    selection: Selection,
}

impl Selection {
    pub async fn of(files: &[PathBuf], query: &Query) -> Result<Self, Error> {
        let pull = &query.catalogs.pull;
        let (extensions, catalogs) = resources::read_of_clusters(files, &pull.limits)?;
        let catalogs = sources::catalogs(catalogs, &query.catalogs).await?;
        let list = &query.catalogs.list(&catalogs).await?;
        let cases = query.cases(&extensions, list, &RenderArgs::default()).await?;
        let (opened, everything, stops, unread, picked, journeys, selection) = Default::default();
        let puller = pull.puller();
        let mut selector =
            Selector { pull, puller, list, opened, everything, stops, unread, picked, journeys, selection };
        for case in &cases {
            selector.add_path(case).await?;
        }
        while !selector.unread.is_empty() {
            // The last hops come first, so that a provider which suits the target is tried for the earlier ones too.
            for (stop, requirements) in selector.read_bundles().await.into_iter().rev() {
                selector.add_providers(&stop, &requirements).await?;
            }
        }
        selector.add_catalogs(&cases, &catalogs)?;
        Ok(selector.selection)
    }

    /// Takes out the images that match, and returns them. A catalog must not lead to a bundle that is not there.
    pub fn exclude(&mut self, exclusions: &[Exclusion]) -> BTreeSet<Reference> {
        let mut excluded = BTreeSet::new();
        for exclusion in exclusions {
            let matching =
                Vec::from_iter(self.images.difference(&self.bundles).filter(|image| exclusion.matches(image)));
            if matching.is_empty() {
                output::note("warning", &format!("--exclude-image {exclusion} matches no image that can be left out"));
            }
            excluded.extend(matching.into_iter().cloned());
        }
        self.images.retain(|image| !excluded.contains(image));
        // What is no reference is in no folder either.
        excluded.iter().filter_map(|image| image.parse().ok()).collect()
    }
}

impl Selector<'_> {
    /// The running bundle and every hop to the target, also those that still await approval.
    async fn add_path(&mut self, case: &Case) -> Result<(), Error> {
        let preview = case.preview(&self.puller).await;
        let package = case.spec.package();
        let start = case.record.running().map_or("a first install", |release| &release.name);
        self.selection.purposes.insert(format!("{} ({start})", case.name));
        if let Some(obstacle) = &preview.obstacle {
            self.fail("", format!("{}: {obstacle}", case.name));
        }
        // That no catalog can be used is the obstacle above.
        self.remember(self.list.open(case.spec.source.catalog.selector.as_ref()).await?.unwrap_or_default());
        let sources = case.sources.as_deref().unwrap_or_default();
        let namespace = case.spec.namespace.clone();
        let config = case.spec.inline_config().cloned();
        let input = RenderInput { namespace, config, ..RenderInput::default() };
        for release in case.record.installed.iter().chain(case.record.pending.as_ref().map(|step| &step.release)) {
            let listed = sources.iter().filter_map(|source| Some((source, source.package.bundle(&release.name)?)));
            let listed =
                listed.max_by_key(|(source, _)| (release.catalog.as_ref() == Some(&source.catalog), source.priority));
            let (catalog, bundle) = match listed {
                Some((source, bundle)) => (Some(source.catalog.clone()), bundle.clone()),
                None if release.image.is_empty() => {
                    output::note(
                        "warning",
                        &format!("{}: no catalog has {}, so it is not copied", case.name, release.name),
                    );
                    continue;
                }
                None => (None, Arc::new(Bundle::unlisted(&release.name, release.version.clone(), &release.image))),
            };
            // The catalog's tag may have moved since this digest was installed.
            self.selection.images.extend(Some(release.image.clone()).filter(|image| !image.is_empty()));
            self.selection.bundles.insert(release.image.clone());
            self.add(
                Stop { package: package.to_owned(), catalog, bundle },
                RenderInput { config: release.config.clone(), ..input.clone() },
            );
        }
        for hop in preview.steps.iter().filter_map(Previewed::hop) {
            self.add(Stop::of_hop(package, hop), input.clone());
        }
        // A range that cannot be read, or a path that cannot be found, has been reported as an obstacle.
        if let Ok(request) = plan::request_in(&case.situation(), case.record.running()) {
            self.journeys.extend(Journey::plan(Request { approval: Approval::Automatic, ..request }, sources));
        }
        Ok(())
    }

    fn add(&mut self, stop: Stop, input: RenderInput) {
        self.selection.bundles.insert(stop.bundle.image.clone());
        let is_new = !self.stops.iter().any(|held| held.is(&stop));
        // Another extension's patches can name other images for the same bundle.
        if is_new || input.config.is_some() {
            self.unread.push((stop.clone(), input));
        }
        self.stops.extend(is_new.then_some(stop));
    }

    /// Notes the images of each unread bundle, and returns its requirements.
    async fn read_bundles(&mut self) -> Vec<(Stop, Vec<Requirement>)> {
        let puller = self.puller.clone();
        let limits = self.pull.limits;
        let render = async |stop: &Stop, input: RenderInput| -> Result<Rendered, Error> {
            let files = puller.bundle(&stop.bundle.image).await?.files;
            let input = RenderInput { any_scope: true, requires: stop.bundle.requires.clone(), ..input };
            // A config that is meant for another hop need not fit this one.
            let plain = |_| plan::render(&files, &RenderInput { config: None, ..input.clone() }, &limits);
            Ok(plan::render(&files, &input, &limits).or_else(plain)?)
        };
        let unread = futures::stream::iter(std::mem::take(&mut self.unread));
        let read = unread.map(async |(stop, input)| (render(&stop, input).await, stop));
        let mut read = read.buffered(PARALLEL_PULLS);
        let mut found = Vec::new();
        while let Some((rendered, stop)) = read.next().await {
            let (objects, related, requirements) = match rendered {
                Ok(it) => (it.rendering.objects, it.related_images, it.requirements),
                Err(error) => {
                    let image =
                        stop.bundle.image.parse().map_or(stop.bundle.image.clone(), |it: Reference| it.to_string());
                    self.fail(
                        &image,
                        format!("cannot find the images of {}: {}", stop.bundle.name, text::causes(&*error)),
                    );
                    (Vec::new(), Vec::new(), requirements::of_entry(&stop.package, &stop.bundle))
                }
            };
            self.selection.images.extend(mirror::images(&stop.bundle, &objects, &related));
            match requirements {
                Ok(requirements) => found.push((stop, requirements)),
                Err(error) => self.fail("", format!("{}: {error}", stop.bundle.name)),
            }
        }
        found
    }

    async fn add_providers(&mut self, stop: &Stop, requirements: &[Requirement]) -> Result<(), Error> {
        let lacking = mirror::lacking(requirements, &self.stops);
        if lacking.is_empty() {
            return Ok(());
        }
        let mut universe = match self.everything.take() {
            Some(universe) => universe,
            None => self.read_everything().await?,
        };
        universe.served.extend(solving::served(None, requirements::apis(&lacking)).await?);
        let (picks, unmet) = mirror::providers(stop, &lacking, &self.stops, &universe);
        for (requirement, why) in unmet {
            let message = format!("{} requires {requirement}, which cannot be mirrored:\n{why}", stop.bundle.name);
            // An API may come with the platform, but a package can come only from a catalog.
            match requirement.need() {
                Need::Package { .. } => self.fail("", message),
                _ => output::note("warning", &message),
            }
        }
        for pick in picks {
            let stop = Stop { package: pick.package, catalog: Some(pick.catalog), bundle: pick.bundle };
            if self.stops.iter().any(|held| held.is(&stop)) {
                continue;
            }
            output::note("picked", &format!("{}, because {}", stop.bundle.name, pick.because.unwrap_or_default()));
            for other in self.picked.clone().iter().filter(|other| other.package == stop.package) {
                let is_lower = version::compare(&other.bundle.version, &stop.bundle.version).is_lt();
                let (from, to) = if is_lower { (other, &stop) } else { (&stop, other) };
                let Some(journey) = Journey::between(from, to, &universe.sources) else {
                    let [from, to] = [from, to].map(|stop| &stop.bundle.name);
                    output::note(
                        "warning",
                        &format!("{from} and {to} are both required, and no upgrade leads from the one to the other"),
                    );
                    continue;
                };
                journey.hops.iter().for_each(|hop| self.add(Stop::of_hop(&stop.package, hop), RenderInput::default()));
                self.journeys.push(journey);
            }
            self.picked.push(stop.clone());
            self.add(stop, RenderInput::default());
        }
        self.everything = Some(universe);
        Ok(())
    }

    /// A provider may come from a catalog that its dependent does not select.
    async fn read_everything(&mut self) -> Result<Universe, Error> {
        match self.list.open(None).await? {
            Ok(opened) => self.remember(opened),
            Err(why) => output::note("warning", &format!("looking for providers in the selected catalogs only: {why}")),
        }
        let sources = self.opened.values().flat_map(|opened| solving::sources(std::slice::from_ref(opened))).collect();
        let universe = Universe { sources, ..Universe::default() };
        Ok(Universe { served: solving::served(None, universe.apis()).await?, ..universe })
    }

    /// One new catalog for each that has supplied a bundle.
    fn add_catalogs(&mut self, cases: &[Case], resources: &[ClusterCatalog]) -> Result<(), Error> {
        for (name, opened) in &self.opened {
            let mut packages: BTreeMap<&str, BTreeSet<String>> = BTreeMap::new();
            for stop in self.stops.iter().filter(|stop| stop.catalog.as_ref() == Some(name)) {
                packages.entry(&stop.package).or_default().insert(stop.bundle.name.clone());
            }
            let mut lines = String::new();
            for (package, bundles) in &packages {
                lines += &self.trim(opened, package, bundles)?;
            }
            if !lines.is_empty() {
                let users = cases.iter().filter(|case| packages.contains_key(case.spec.package()));
                let source = match resources.iter().find(|resource| resource.name_any() == *name) {
                    Some(resource) => Some(resource.spec.source.image.reference.clone()),
                    // One from `--catalog` is named by its place.
                    None => Some(name.clone()).filter(|place| !Path::new(place).exists()),
                };
                let heading = Heading { source, ..self.heading(opened, users) };
                self.selection.catalogs.push(Trimmed { heading, lines, graph: graph(&opened.content)? });
            }
        }
        Ok(())
    }

    fn trim(
        &self,
        Opened { name, content, .. }: &Opened,
        package: &str,
        bundles: &BTreeSet<String>,
    ) -> Result<String, Error> {
        let mut documents = Vec::new();
        for schema in ["olm.package", "olm.channel", "olm.bundle", "olm.deprecations"] {
            for document in pull::documents(content, schema, package)? {
                let is_wanted = |it: &Value| schema != "olm.bundle" || bundles.iter().any(|name| it["name"] == *name);
                documents.extend(Some(document?).filter(is_wanted));
            }
        }
        let serves = |trimmed: &_| self.journeys.iter().all(|journey| journey.is_kept_by(name, trimmed));
        let trimmed = content.package(package)?.and_then(|whole| mirror::trim(&whole, &documents, bundles, &serves));
        let (lines, trimmed) =
            trimmed.ok_or_else(|| format!("catalog {name}: package {package} cannot be rewritten"))?;
        let errors = audit::audit(&trimmed).into_iter().filter(|finding| finding.severity == Severity::Error);
        let other_path = (!serves(&trimmed)).then(|| "it leads along another path than the original".to_owned());
        for fault in errors.map(|finding| finding.message).chain(other_path) {
            output::note("warning", &format!("{package}, in the mirror's catalog: {fault}"));
        }
        Ok(lines)
    }

    /// A ClusterCatalog keeps its name and labels. One from `--catalog` has none, and takes what its `users` select.
    fn heading<'a>(&self, Opened { name, priority, .. }: &Opened, users: impl Iterator<Item = &'a Case>) -> Heading {
        let selectors = users.filter_map(|case| case.spec.source.catalog.selector.as_ref()?.match_labels.clone());
        let mut labels = self.list.labels(name).cloned().unwrap_or_else(|| selectors.flatten().collect());
        let is_free = |name: &String| self.selection.catalogs.iter().all(|other| other.heading.name != *name);
        let by_rank = || if *priority == 0 { "mirror".to_owned() } else { format!("mirror-{}", 1 - priority) };
        let name = labels.remove(marks::CATALOG_NAME).filter(is_free).unwrap_or_else(by_rank);
        Heading { name, priority: *priority, labels, source: None }
    }

    fn remember(&mut self, opened: Vec<Opened>) {
        self.opened.extend(opened.into_iter().map(|catalog| (catalog.name.clone(), catalog)));
    }

    /// `image` is empty if the failure is not about one.
    fn fail(&mut self, image: &str, message: String) {
        self.selection.failures.push(Failure { image: image.to_owned(), message });
    }
}

/// What a catalog says of edges and deprecations, with one document on each line.
fn graph(catalog: &Catalog) -> Result<String, Error> {
    let mut lines = String::new();
    for package in catalog.packages() {
        for document in pull::documents(catalog, "olm.package", package)? {
            lines += &format!(
                "{}\n",
                json!({"schema": "olm.package", "name": package, "defaultChannel": document?["defaultChannel"]})
            );
        }
        for schema in ["olm.channel", "olm.deprecations"] {
            for document in pull::documents(catalog, schema, package)? {
                lines += &format!("{}\n", document?);
            }
        }
    }
    Ok(lines)
}
