//! `ratline adopt --helm`: hand a Helm release over to a new extension.
//!
//! Every check comes first. The extension is then created paused, and Helm's release is touched only once a controller
//! has answered for it. Its annotation says that the handover is unfinished, and `paused` that the chart's operator
//! may still run. So the command can be stopped and run again.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::cli::catalogs::CatalogArgs;
use crate::cli::output::say;
use crate::cli::solving::{self, Asked};
use crate::cli::{Error, live, output, render, wait};
use crate::cluster::Cluster;
use crate::cluster::apply::crd_safety;
use crate::cluster::takeover::{Chart, Installed};
use crate::decide::api::{self, ClusterExtension, CrdUpgradeSafety, marks};
use crate::decide::base::object::{self, CRD, ObjectKey};
use crate::decide::base::version::{self, Version};
use crate::decide::base::{document, text};
use crate::decide::bundle::Config;
use crate::decide::check::crd::{self, Crd, Waivers};
use crate::decide::fleet::ownership;
use crate::decide::resolve::Request;
use crate::decide::resolve::solve::{Filter, Pick};
use crate::decide::takeover::helm::{Fate, Release, Values};

/// The least time to wait for a controller's answer, and for the chart's pods to end.
const LEAST_PATIENCE: Duration = Duration::from_secs(60);

pub struct Handover<'a> {
    pub cluster: Cluster,
    pub catalogs: &'a CatalogArgs,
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
        let (key, installed) = (self.key(), chart.read(cluster, &self.catalogs.pull.limits).await?);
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
            format!("{error}\nthe chart's operator is stopped; mend this, and run the command again")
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
        let Values { config, lost } = Values::carry(&installed.release, given);
        let (pick, filter) = self.pick(&installed.release, &config).await?;
        let bundle = self.catalogs.pull.parsed_bundle(&pick.bundle.image).await?;
        let (namespace, parsed) = (&self.chart.namespace, Config::parse(Some(&config))?);
        let watch = bundle.watch_scope(&parsed, namespace, None)?;
        let objects = bundle.render(namespace, &watch, &parsed)?.objects;
        let safety = existing.map(|it| it.spec.crd_safety()).unwrap_or_default();
        let taken = self.check(installed, &objects, &safety, &pick.bundle.version).await?;

        let mut extension = filter.extension(self.name, namespace, Some(&config));
        object::set(&mut extension, &["spec", "install", "takeOver"], "All");
        let verb = if existing.is_some() { "Merge this into the existing" } else { "Create this" };
        output::print(&format!("{verb} extension:\n\n{}\n", document::to_yaml(&extension)?))?;
        let watched = if watch.is_empty() { "all namespaces" } else { &watch };
        say(&format!("It starts at version {}, and watches {watched}.", pick.bundle.version))?;
        self.describe(installed, &taken)?;
        if !lost.is_empty() {
            say(&format!("These values cannot be carried over: {}", text::list(lost, ", ", 200)))?;
        }

        object::set(&mut extension, &["spec", "paused"], true);
        object::set(&mut extension, &["metadata", "annotations", marks::ADOPT_HELM], self.chart.to_string());
        let writer = if self.yes { self.cluster.clone() } else { self.cluster.dry_run() };
        match existing {
            Some(_) => drop(writer.patch::<IgnoredAny>(&self.key(), &extension).await?),
            None => drop(writer.create::<IgnoredAny>(&extension).await?),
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
        let asked = Asked { request: &request, namespace: &self.chart.namespace, config: Some(config) };
        let solved = solving::solve(&asked, self.catalogs, Some(&self.cluster), &others).await;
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

    /// Fails if the extension would be refused once the chart's operator is stopped, or would take what is neither the
    /// release's nor a CRD. Returns the objects that it takes.
    async fn check(
        &self,
        installed: &Installed,
        objects: &[Value],
        safety: &CrdUpgradeSafety,
        step: &Version,
    ) -> Result<BTreeSet<ObjectKey>, Error> {
        if let Some(key) = installed.objects.keys().find(|key| key.kind == "APIService") {
            return Err(format!("the release has {key}, and ratline installs no APIServices").into());
        }
        let mut taken = BTreeSet::new();
        for (key, object) in objects.iter().map(|object| (ObjectKey::of(object), object)) {
            let Some(live) = self.cluster.metadata(&key).await? else { continue };
            let is_kept = ownership::annotation(&live, marks::KEPT_FOR) == Some(self.package);
            // The chart's operator, or an issuer, made the Secret for its certificate.
            let is_free = key.kind == CRD || is_kept || (key.kind == "Secret" && object["data"].is_null());
            match (ownership::extension(&live), ownership::annotation(&live, "meta.helm.sh/release-name")) {
                (Some(_), _) if self.is_shared(&key, object).await? => continue,
                (Some(other), _) => return Err(format!("{key} belongs to ClusterExtension {other}").into()),
                _ if self.chart.holds(&live) => {}
                (_, Some(other)) if key.kind == CRD => {
                    output::note(
                        "warning",
                        &format!("{key} is of Helm release {other}: uninstalling that would delete its objects"),
                    );
                }
                _ if is_free => {}
                _ => {
                    return Err(format!(
                        "the bundle has {key}, which exists and is not the release's; rename that one"
                    )
                    .into());
                }
            }
            if key.kind == CRD {
                self.check_crd(&key, object, safety, step).await?;
            }
            taken.insert(key);
        }
        let mut crds = installed.objects.keys().filter(|key| key.kind == CRD).peekable();
        if crds.peek().is_some() && !crds.any(|key| taken.contains(key)) {
            return Err(
                format!("package {} has none of the release's CRDs, so it is another operator", self.package).into()
            );
        }
        Ok(taken)
    }

    /// Extensions share a cluster-wide object that they declare alike.
    async fn is_shared(&self, key: &ObjectKey, object: &Value) -> Result<bool, Error> {
        let live = self.cluster.get::<Value>(key).await?;
        Ok(key.kind != CRD && key.namespace.is_empty() && live.is_some_and(|live| object::contains(&live, object)))
    }

    async fn check_crd(
        &self,
        key: &ObjectKey,
        new: &Value,
        safety: &CrdUpgradeSafety,
        step: &Version,
    ) -> Result<(), Error> {
        let Some(live) = self.cluster.get::<Value>(key).await? else { return Ok(()) };
        let waived = safety.waived(&key.name, step);
        let refusals = crd_safety::check(&self.cluster, &live, new, &waived).await.refusals;
        if !refusals.is_empty() {
            return Err(crd::explain(&refusals, self.name, step).into());
        }
        // The controller repeats the check, and by then nothing serves conversion.
        let waivers = Waivers::new(&waived);
        if Crd(&live).converts() && crd::compare(&live, new).probes.iter().any(|probe| probe.is_needed(&waivers)) {
            let way_out = "first bring the release to the bundle's version";
            return Err(format!(
                "the bundle narrows {key}, which cannot be checked while its webhook is stopped; {way_out}"
            )
            .into());
        }
        Ok(())
    }

    fn describe(&self, installed: &Installed, taken: &BTreeSet<ObjectKey>) -> Result<(), Error> {
        let fate = |key: &ObjectKey| match (Fate::of(key), installed.objects.get(key).filter(|it| self.chart.holds(it)))
        {
            (Fate::Unhook, Some(_)) => "delete",
            _ if taken.contains(key) => "take",
            (fate, Some(live)) if fate.prunes(live) => "prune",
            (Fate::Stop, Some(_)) => "stop",
            _ => "keep",
        };
        let keys = BTreeSet::from_iter(installed.objects.keys().chain(taken));
        for word in ["take", "delete", "stop", "prune", "keep"] {
            keys.iter().filter(|key| fate(key) == word).try_for_each(|key| say(&format!("  {word:<7} {key}")))?;
        }
        for key in keys.iter().filter(|key| ["StatefulSet", "DaemonSet"].contains(&key.kind.as_str())) {
            output::note("warning", &format!("{key} keeps running; if it is the operator, stop it first"));
        }
        say("Helm's Secrets are saved and removed first. The chart's operator stops before the bundle's starts.")?;
        Ok(say("Custom objects stay. Nothing is pruned until the bundle's operator is healthy.")?)
    }

    /// Ends Helm's hold and the chart's operator, and lets the extension begin.
    async fn switch(&self, installed: &Installed) -> Result<(), Error> {
        let Self { cluster, chart, .. } = self;
        let patience = self.patience.max(LEAST_PATIENCE);
        let seen = wait::until_seen(cluster, self.name, patience).await;
        if !seen.map_err(|error| format!("{error}\nrun this again once it does"))?.spec.is_paused() {
            return Ok(());
        }
        chart.save(cluster).await?;
        chart.stop(cluster, installed).await?;
        let start = tokio::time::Instant::now();
        while let Some(key) = chart.running(cluster, installed).await? {
            if start.elapsed() > patience {
                return Err(format!("{key} still has pods; run this again once they have ended").into());
            }
            tokio::time::sleep(wait::POLL).await;
        }
        output::note("stopped", "the chart's operator");
        cluster.patch::<IgnoredAny>(&self.key(), &json!({"spec": {"paused": null}})).await?;
        Ok(())
    }

    async fn finish(&self) -> Result<(), Error> {
        let Self { cluster, chart, .. } = self;
        let installed = chart.read(cluster, &self.catalogs.pull.limits).await?;
        let pruned = chart.prune(cluster, &installed, self.name).await?;
        for (key, _) in installed.objects.iter().filter(|(_, live)| ownership::extension(live).is_none()) {
            say(&format!("  {:<7} {key}", if pruned.contains(key) { "pruned" } else { "kept" }))?;
        }
        // `takeOver` must not outlast the handover, and an empty `install` is invalid.
        let extension: Value = cluster.get(&self.key()).await?.unwrap_or_default();
        let has_more =
            extension["spec"]["install"].as_object().is_some_and(|it| it.keys().any(|key| key != "takeOver"));
        let install = has_more.then(|| json!({"takeOver": null}));
        let patch = json!({"metadata": {"annotations": {marks::ADOPT_HELM: null}}, "spec": {"install": install}});
        cluster.patch::<IgnoredAny>(&self.key(), &patch).await?;
        Ok(say(&format!("{} has taken over from Helm. To let it upgrade, remove or raise its version.", self.key()))?)
    }
}
