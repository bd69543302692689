//! `ratline adopt --helm`: hand a Helm release over to a new extension.
//!
//! Every check comes first. The extension is then created paused, and Helm's release is touched only once a controller
//! has answered for it. Its annotation says that the handover is unfinished, and `paused` that the chart's operator
//! may still run. So the command can be stopped and run again.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::first_step::FirstStep;
use crate::cli::catalogs::CatalogArgs;
use crate::cli::live::Records;
use crate::cli::output::say;
use crate::cli::solving::{self, Installation};
use crate::cli::{Error, live, output, render, wait};
use crate::cluster::takeover::chart;
use crate::cluster::write::Own;
use crate::cluster::{Applier, Cluster, observe, pursue, records};
use crate::decide::api::{self, ClusterExtension, ClusterExtensionSpec, marks};
use crate::decide::base::object::{self, CRD, ObjectKey};
use crate::decide::base::version::{self, Version};
use crate::decide::base::{document, text};
use crate::decide::bundle::{Bundle, Config, Files};
use crate::decide::change::{Action, Change, Goal, Removal};
use crate::decide::check::crd::{self, Crd, Waivers};
use crate::decide::fleet::Fleet;
use crate::decide::fleet::ownership::{self, Chart};
use crate::decide::plan::{self, RenderInput};
use crate::decide::record::Inventory;
use crate::decide::resolve::Request;
use crate::decide::resolve::solve::{Filter, Pick};
use crate::decide::takeover::helm::{self, Installed, Release, Values};

/// The least time to wait for a controller's answer, and for the chart's pods to end.
const LEAST_PATIENCE: Duration = Duration::from_secs(60);

pub struct Handover<'a> {
    pub cluster: Cluster,
    pub catalogs: &'a CatalogArgs,
    pub records: &'a Records,
    pub chart: &'a Chart,
    pub package: &'a str,
    pub version: Option<&'a Version>,
    pub config: Option<&'a Path>,
    /// The extension's.
    pub name: &'a str,
    pub yes: bool,
    pub patience: Duration,
}

impl Handover<'_> {
    pub async fn run(&self) -> Result<(), Error> {
        let Self { cluster, chart, .. } = self;
        let key = self.key();
        let installed = chart::read(cluster, chart, &self.catalogs.pull.limits).await?;
        let existing: Option<ClusterExtension> = cluster.get(&key).await?;
        let mark = existing.as_ref().and_then(|it| ownership::annotation(&it.metadata, marks::ADOPT_HELM));
        match &existing {
            Some(it) if it.spec.package() != self.package || it.spec.namespace != chart.namespace => {
                return Err(format!("{key} exists and is another install; choose another name with --name").into());
            }
            Some(_) if mark == Some(&chart.to_string()) => {
                say(&format!("Helm release {chart} is being handed over to {key}."))?
            }
            Some(it) if mark.is_some() || it.status.as_ref().is_some_and(|status| status.install.is_some()) => {
                if !installed.is_saved {
                    return Err(format!("{key} has an operator already; choose another name with --name").into());
                }
                return Ok(say(&format!("Nothing to do: Helm release {chart} is gone, and {key} is there."))?);
            }
            _ => self.start(&installed, existing.as_ref()).await?,
        }
        if !self.yes {
            return Ok(say("Nothing was changed. Run again with --yes.")?);
        }
        self.switch(&installed).await?;
        if self.patience.is_zero() {
            return Ok(say("Once it is ready, run this again to delete what is left of the chart's operator.")?);
        }
        let ready = wait::until_ready(cluster, &[self.name.to_owned()], self.patience).await;
        ready.map_err(|error| {
            format!("{error}\nHelm no longer has the release; mend this, and run the command again")
        })?;
        self.finish().await
    }

    fn key(&self) -> ObjectKey {
        api::extension_key(self.name)
    }

    /// Makes every check, prints the plan and, with `--yes`, writes the paused extension.
    ///
    /// An `existing` extension has installed nothing, most likely because the release's objects are in its way.
    async fn start(&self, installed: &Installed, existing: Option<&ClusterExtension>) -> Result<(), Error> {
        let given = match self.config {
            Some(file) => render::read_config(file, &self.catalogs.pull.limits)?.unwrap_or_default(),
            None => existing.and_then(|it| it.spec.inline_config().cloned()).unwrap_or_default(),
        };
        let Values { mut config, mut lost } = Values::carry(&installed.release, given.clone());
        let (pick, filter) = self.pick(&installed.release, &config).await?;
        let files = self.catalogs.pull.puller().bundle(&pick.bundle.image).await?.files;
        // A plain bundle is the chart itself, rendered with its values. So its objects are taken as they run.
        let is_in_place = Bundle::parse(&files, &self.catalogs.pull.limits)?.is_plain();
        if is_in_place {
            config = given;
            lost.clear();
        } else {
            self.keep_scope(&installed.release, &files, &mut config)?;
        }
        let mut extension = filter.extension(self.name, &self.chart.namespace, Some(&config));
        object::set(&mut extension, &["spec", "install", "takeOver"], "All");
        let mut spec = existing.map_or_else(|| json!({}), |existing| json!(existing.spec));
        json_patch::merge(&mut spec, &extension["spec"]);
        let spec: ClusterExtensionSpec = serde_json::from_value(spec)?;
        let fleet = records::read_fleet(&self.cluster, &self.records.controller_namespace).await?;
        let applier = Applier::of_command(&self.cluster, &fleet, self.name, &spec);
        let limits = &self.catalogs.pull.limits;
        let bundle = (pick.bundle.name.as_str(), &pick.bundle.version);
        let step = FirstStep::render(&self.cluster, bundle, &files, (self.name, &spec), &fleet, limits).await?;
        let changes = self.check(installed, &step, &applier, &spec).await?;

        let verb = if existing.is_some() { "Merge this into the existing" } else { "Create this" };
        output::print(&format!("{verb} extension:\n\n{}\n", document::to_yaml(&extension)?))?;
        let watch = &step.release.watch_namespace;
        let watched = if watch.is_empty() { "all namespaces" } else { watch };
        say(&format!("It starts at version {}, and watches {watched}.", pick.bundle.version))?;
        output::changes(&changes)?;
        let operator = match is_in_place {
            true => "The operator runs on. It gets the values that the bundle was rendered with.",
            false => "The chart's operator stops before the bundle's starts.",
        };
        say(&format!("Helm's Secrets are saved and removed first. {operator}"))?;
        say(
            "Custom objects stay. Nothing but webhook configurations is deleted until the bundle's operator is healthy.",
        )?;
        if !lost.is_empty() {
            say(&format!("These values cannot be carried over: {}", text::list(lost, ", ", 200)))?;
        }

        object::set(&mut extension, &["spec", "paused"], true);
        object::set(&mut extension, &["metadata", "annotations", marks::ADOPT_HELM], self.chart.to_string());
        if is_in_place {
            object::set(&mut extension, &["metadata", "annotations", marks::IN_PLACE], "true");
        }
        let cluster = if self.yes { self.cluster.clone() } else { self.cluster.dry_run() };
        match existing {
            Some(_) => drop(Own::Extension.on(&cluster).patch::<IgnoredAny>(&self.key(), &extension).await?),
            None => drop(Own::Extension.on(&cluster).create::<IgnoredAny>(&extension).await?),
        }
        Ok(())
    }

    /// Has the extension watch what the chart's operator does, unless the config says otherwise or the bundle cannot.
    fn keep_scope(&self, release: &Release, files: &Files, config: &mut Value) -> Result<(), Error> {
        let namespace = &self.chart.namespace;
        let render = |config: &Value| {
            let input = RenderInput {
                namespace: namespace.clone(),
                config: Some(config.clone()),
                any_scope: true,
                ..RenderInput::default()
            };
            plan::render_packed(files, &input, &self.catalogs.pull.limits)
        };
        if Config::parse(Some(config))?.watch_namespace.is_some() {
            return Ok(());
        }
        let rendered = render(config)?;
        let watched = Vec::from_iter(helm::watched_by_chart(&release.objects, &rendered.rendering.objects, namespace));
        let mut scoped = config.clone();
        match &watched[..] {
            [] => {}
            [only] => object::set(&mut scoped, &["watchNamespace"], only.as_str()),
            several => object::set(&mut scoped, &["watchNamespaces"], several),
        }
        if render(&scoped).is_ok_and(|rendered| rendered.watch_namespace == watched.join(",")) {
            *config = scoped;
        } else {
            let watched =
                if watched.is_empty() { "all namespaces".to_owned() } else { format!("only {}", watched.join(", ")) };
            output::note(
                "warning",
                &format!("the chart's operator watches {watched}, which the bundle does not support"),
            );
        }
        Ok(())
    }

    /// The bundle of the release's version. All that it requires must be there.
    async fn pick(&self, release: &Release, config: &Value) -> Result<(Pick, Filter), Error> {
        let Some(version) = self.version.cloned().or(release.version()) else {
            return Err(format!(
                "the chart's appVersion is {:?}; name the bundle's with --version",
                release.app_version
            )
            .into());
        };
        if let Some(running) = release.version().filter(|running| version::compare(&version, running).is_lt()) {
            output::note("warning", &format!("{version} is lower than the chart's appVersion, {running}"));
        }
        let request = Request {
            package: self.package.to_owned(),
            range: Some(version.to_string().parse()?),
            ..Request::default()
        };
        let mut others: Vec<ClusterExtension> = live::all(&self.cluster).await?;
        others.retain(|other| other.metadata.name.as_deref() != Some(self.name));
        let installation = Installation { request: &request, namespace: &self.chart.namespace, config: Some(config) };
        let solved = solving::solve(&installation, self.catalogs, Some(&self.cluster), &others).await;
        let hint =
            if self.version.is_some() { "" } else { "\nthat is the chart's appVersion; --version names another" };
        let (picks, problem) = solved.map_err(|error| format!("{}{hint}", text::causes(&*error)))?;
        match <[Pick; 1]>::try_from(picks) {
            Ok([pick]) => {
                let mut filter = Filter::of(&pick, Some(&request), &problem);
                filter.catalog.take_if(|_| !self.catalogs.are_on_cluster());
                Ok((pick, filter))
            }
            Err(picks) => {
                let line = |pick: &Pick| {
                    let (because, Pick { package, bundle, .. }) = (pick.because.as_ref()?, pick);
                    Some(format!(
                        "{because}: ratline install {package} -n {} --version {}",
                        self.chart.namespace, bundle.version
                    ))
                };
                Err(format!("install what it requires first:\n{}", text::list(picks.iter().filter_map(line), "\n", 20))
                    .into())
            }
        }
    }

    /// Fails if the extension would be refused once the chart's operator is stopped. Returns all that will change.
    async fn check(
        &self,
        installed: &Installed,
        step: &FirstStep,
        applier: &Applier<'_>,
        spec: &ClusterExtensionSpec,
    ) -> Result<Vec<Change>, Error> {
        let Self { cluster, chart, package, .. } = self;
        let is_in_place = step.desired.is_plain;
        let stopped = stopped_objects(installed, is_in_place);
        let home = &self.records.controller_namespace;
        let set = step.preview(applier, spec, &step.record, Some((chart, &stopped)), home).await?;
        set.admitted.warning().iter().for_each(|warning| output::note("warning", warning));
        let mut taken = BTreeMap::new();
        for (key, _) in &set.admitted.to_take {
            taken.extend(cluster.metadata(key).await?.map(|live| (key.clone(), live)));
        }
        let bundle = &Vec::from_iter(step.desired.manifests.iter().map(|manifest| manifest.object.clone()));
        let converting = &observe::list(cluster, &helm::crds_with_conversion(chart)).await?;
        for warning in
            (helm::Handover { chart, installed, package, bundle, taken: &taken, converting, is_in_place }).check()?
        {
            output::note("warning", &warning);
        }
        for crd in
            step.desired.manifests.iter().filter(|it| !is_in_place && it.key.kind == CRD && taken.contains_key(&it.key))
        {
            self.check_conversion(
                &crd.key,
                &crd.whole(),
                &spec.crd_safety().waived(&crd.key.name, &step.release.version),
            )
            .await?;
        }
        let mut inventory = Inventory::default();
        inventory.aim_at(step.desired.keys());
        let left = Vec::from_iter(installed.objects.keys().filter(|key| step.desired.get(key).is_none()).cloned());
        let removal = pursue::look(applier, &Goal::Remove(&left, Removal::Chart(chart)), &inventory, true).await?;
        Ok([set.shown(), removal.shown()].concat())
    }

    /// The controller repeats the check of a CRD's objects, and by then nothing serves conversion.
    async fn check_conversion(&self, key: &ObjectKey, new: &Value, waived: &[&str]) -> Result<(), Error> {
        let Some(live) = self.cluster.get::<Value>(key).await?.filter(|live| Crd(live).converts()) else {
            return Ok(());
        };
        let waivers = Waivers::new(waived);
        if crd::compare(&live, new).probes.iter().any(|probe| probe.is_needed(&waivers)) {
            let way_out = "first bring the release to the bundle's version";
            return Err(format!(
                "the bundle narrows {key}, which cannot be checked while its webhook is stopped; {way_out}"
            )
            .into());
        }
        Ok(())
    }

    /// Pursues a goal about the chart's objects, with the rights of whoever runs the command.
    async fn reach(
        &self,
        goal: &Goal<'_>,
        extension: &ClusterExtension,
        inventory: &Inventory,
    ) -> Result<Vec<Change>, Error> {
        let fleet = Fleet::default();
        let applier = Applier::of_command(&self.cluster, &fleet, self.name, &extension.spec).with_rights(false);
        let start = tokio::time::Instant::now();
        let mut made = Vec::new();
        loop {
            let outcome = pursue::reach(&applier, goal, inventory, false).await;
            made.extend(outcome.written.iter().filter(|change| change.action == Action::Delete).cloned());
            match outcome.result()? {
                None => return Ok([made, outcome.settled].concat()),
                Some(waiting) if start.elapsed() > self.patience.max(LEAST_PATIENCE) => {
                    return Err(format!("{waiting}; run this again once that has ended").into());
                }
                Some(_) => tokio::time::sleep(wait::POLL).await,
            }
        }
    }

    /// Ends Helm's hold and the chart's operator, and lets the extension begin.
    async fn switch(&self, installed: &Installed) -> Result<(), Error> {
        let Self { cluster, chart, .. } = self;
        let patience = self.patience.max(LEAST_PATIENCE);
        let seen = wait::until_seen(cluster, self.name, patience).await;
        let extension = seen.map_err(|error| format!("{error}\nrun this again once it does"))?;
        if !extension.spec.is_paused() {
            return Ok(());
        }
        let is_in_place = ownership::annotation(&extension.metadata, marks::IN_PLACE).is_some();
        let stopped = stopped_objects(installed, is_in_place);
        self.reach(&Goal::LeaveHelm(chart, &stopped), &extension, &Inventory::default()).await?;
        if !is_in_place {
            output::note("stopped", "the chart's operator");
        }
        Own::Extension.on(cluster).patch::<IgnoredAny>(&self.key(), &json!({"spec": {"paused": null}})).await?;
        Ok(())
    }

    async fn finish(&self) -> Result<(), Error> {
        let Self { cluster, chart, .. } = self;
        let installed = chart::read(cluster, chart, &self.catalogs.pull.limits).await?;
        let extension = live::extension(cluster, self.name).await?;
        let inventory = self.records.trusted(cluster, &extension).await?.inventory;
        // Also what has gone already, since a run that was cut off may have left what hung on it.
        let listed = installed
            .release
            .objects
            .iter()
            .map(|it| ObjectKey { namespace: chart.namespace.clone(), ..ObjectKey::of(it) });
        let mut left =
            Vec::from_iter(installed.objects.keys().cloned().chain(listed.filter(|key| key.kind == "Service")));
        left.retain(|key| inventory.get(key).is_none());
        left.sort();
        left.dedup();
        let made = self.reach(&Goal::Remove(&left, Removal::Chart(chart)), &extension, &inventory).await?;
        let shown = made.into_iter().filter(|change| change.action == Action::Delete || !change.reason.is_empty());
        let shown: BTreeMap<ObjectKey, Change> = shown.map(|change| (change.key.clone(), change)).collect();
        output::changes(&Vec::from_iter(shown.into_values()))?;
        // `takeOver` must not outlast the handover, and an empty `install` is invalid.
        let extension: Value = cluster.get(&self.key()).await?.unwrap_or_default();
        let has_more =
            extension["spec"]["install"].as_object().is_some_and(|it| it.keys().any(|key| key != "takeOver"));
        let install = has_more.then(|| json!({"takeOver": null}));
        let patch = json!({"metadata": {"annotations": {marks::ADOPT_HELM: null, marks::IN_PLACE: null}}, "spec": {"install": install}});
        Own::Extension.on(cluster).patch::<IgnoredAny>(&self.key(), &patch).await?;
        Ok(say(&format!("{} has taken over from Helm. To let it upgrade, remove or raise its version.", self.key()))?)
    }
}

/// The objects whose operator a handover stops. One that is taken over in place runs on.
fn stopped_objects(installed: &Installed, is_in_place: bool) -> Vec<ObjectKey> {
    if is_in_place { Vec::new() } else { installed.objects.keys().cloned().collect() }
}
