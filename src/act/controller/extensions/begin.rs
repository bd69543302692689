//! Beginning a step: pull, render and preflight, all before any write; then store the bundle and record it as pending.
//!
//! A first install, an upgrade, a change of config and a way back all come through here.

use std::collections::BTreeSet;
use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use super::Context;
use super::failure::Failure;
use super::fetch::Fetched;
use super::pass::Pass;
use super::render::{Order, Rendered};
use crate::apply::ownership::Collision;
use crate::apply::{self, Admission, Admitted, Flaps};
use crate::fbc::Gvk;
use crate::object::ObjectKey;
use crate::preflight::requirements::{self, Facts, Requirement};
use crate::record::{Record, Release, Step};
use crate::step::{Route, Target, Wish};
use crate::{text, version};

impl Pass<'_> {
    pub(super) async fn begin(&mut self, target: &Target, wish: &Wish, route: &Route) -> Result<(), Failure> {
        let Some(step) = target.draft(&self.held.record, wish) else { return Ok(()) };
        let (name, version) = (step.release.name.clone(), step.release.version.clone());
        let begun = self.prepare(step, target, route).await;
        if begun.is_err() && !self.in_doubt {
            self.enter_ledger(self.held.version.is_some());
        }
        begun.map_err(|failure| match failure {
            // OLM v1 gives these without a prefix, and they are about the spec.
            Failure::Config(_) if !matches!(target, Target::Hop(_)) || self.held.record.installed.is_none() => failure,
            _ => failure.of(&name, &version),
        })
    }

    async fn prepare(&mut self, mut step: Step, target: &Target, route: &Route) -> Result<(), Failure> {
        self.refuse_own_namespace("spec.namespace", &self.spec.namespace)?;
        let (files, requires) = match target {
            Target::Hop(hop) => (self.pull(&hop.bundle.image).await?, hop.bundle.requires.clone()),
            _ => (self.stored_files(&step.release).await?, Vec::new()),
        };
        let order = Order { recorded_scope: self.scope_to_keep(target), requires, ..self.order(&step.release) };
        let mut rendered = self.context.renderer.render(files.clone(), order).await?;
        self.refuse_own_namespace("watchNamespace", &rendered.watch_namespace)?;
        if let Target::Hop(_) = target {
            step.release.requirements = std::mem::replace(&mut rendered.requirements, Ok(Vec::new()))?;
            self.check_requirements(&step.release.requirements).await?;
        }
        step.release.image = files.image.clone();
        let Admitted { held_crds, one_way, notes } = self.admit(&step.release, &rendered).await?;
        let objects = rendered.desired.keys();
        self.claim(&objects)?;
        if self
            .inbox
            .extension
            .borrow()
            .as_ref()
            .is_none_or(|latest| latest.metadata.generation != self.metadata.generation)
        {
            return Err(Failure::Outdated);
        }

        self.attach().await?;
        self.context.store.store(self.name, &files.image, &files.archive).await?;
        let (watch_namespace, stored) = (rendered.watch_namespace.clone(), files.archive.stored());
        step.release = Release { watch_namespace, files: stored, held_crds, ..step.release };
        step.one_way |= one_way;
        step.began = Timestamp::now();
        self.save(target.begin(self.held.record.clone(), step, objects)).await?;

        if let Target::Hop(hop) = target {
            self.memory.fetcher.release(&hop.bundle.image);
        }
        self.announce_findings(target, route, &notes, &rendered.left_out);
        (self.memory.converged, self.memory.flaps, self.rendered) = (None, Flaps::default(), Some(rendered));
        Ok(())
    }

    pub(super) async fn pull(&mut self, reference: &str) -> Result<Arc<Fetched>, Failure> {
        self.memory.fetcher.get(&self.context.shared, self.inbox, reference).await
    }

    /// A release's files from their Secrets or, if those were lost, from the registry by digest.
    pub(super) async fn stored_files(&mut self, release: &Release) -> Result<Arc<Fetched>, Failure> {
        if let Some(archive) = self.context.store.fetch(self.name, &release.files).await? {
            return Ok(Arc::new(Fetched { image: release.image.clone(), archive }));
        }
        let files = self.pull(&release.image).await?;
        self.context.store.store(self.name, &files.image, &files.archive).await?;
        let mut record = self.held.record.clone();
        record
            .releases_mut()
            .filter(|kept| kept.image == release.image)
            .for_each(|kept| kept.files = files.archive.stored());
        if record != self.held.record {
            self.save(record).await?;
        }
        Ok(files)
    }

    /// How to render a release as it is recorded.
    pub(super) fn order(&self, release: &Release) -> Order {
        Order {
            extension: self.name.to_owned(),
            namespace: self.spec.namespace.clone(),
            package: self.spec.package().to_owned(),
            version: release.version.clone(),
            config: release.config.clone(),
            recorded_scope: Some(release.watch_namespace.clone()),
            requires: Vec::new(),
            pod_annotations: release.pod_annotations.clone(),
        }
    }

    /// A scope that ratline chose stays through every later step. One that the user set goes with the setting.
    fn scope_to_keep(&self, target: &Target) -> Option<String> {
        let Some(installed) = &self.held.record.installed else {
            return self.status?.install.as_ref()?.watch_namespace.clone();
        };
        let was_set =
            installed.config.as_ref().and_then(|config| config.get("watchNamespace")).is_some_and(Value::is_string);
        (!was_set || matches!(target, Target::Back(_))).then(|| installed.watch_namespace.clone())
    }

    pub(super) fn refuse_own_namespace(&self, field: &'static str, namespace: &str) -> Result<(), Failure> {
        if namespace == self.context.shared.namespace {
            return Err(Failure::OwnNamespace { field, namespace: namespace.to_owned() });
        }
        Ok(())
    }

    async fn admit(&self, release: &Release, rendered: &Rendered) -> Result<Admitted, Failure> {
        let record: &Record = &self.held.record;
        let below = |step: &Step| version::compare(&release.version, &step.release.version).is_lt();
        let admission = Admission {
            inventory: Some(&record.inventory)
                .filter(|inventory| record.current().is_some() || inventory.keys().next().is_some()),
            watch_namespace: &rendered.watch_namespace,
            safety: &self.spec.crd_safety(),
            going_back: record.pending.as_ref().is_some_and(below)
                || record.releases().any(|kept| kept.image == release.image),
        };
        self.applier.admit(&rendered.desired, &admission).await.map_err(|error| match error {
            apply::Error::Unrecorded(_) => self.stop(&format!("is missing, but {error}")),
            error => error.into(),
        })
    }

    pub(super) fn claim(&self, objects: &[ObjectKey]) -> Result<(), apply::Error> {
        let Context { store, inboxes, .. } = self.context;
        loop {
            let Err((key, holder)) = store.ledger().claim(self.name, objects) else { return Ok(()) };
            if store.version(&holder).is_some() || inboxes.lock().contains_key(&holder) {
                let holder = format!("ClusterExtension {holder}");
                return Err(apply::Error::Collision(vec![Collision { key: key.clone(), holder }]));
            }
            // Its record outlived it and has been deleted since, with no task left to notice.
            store.ledger().enter(&holder, None);
        }
    }

    async fn check_requirements(&self, requirements: &[Requirement]) -> Result<(), Failure> {
        if requirements.is_empty() {
            return Ok(());
        }
        let mut apis: BTreeSet<Gvk> = BTreeSet::new();
        for api in requirements::apis(requirements) {
            if self.context.shared.cluster.serves(&api.group, &api.version, &api.kind).await? {
                apis.insert(api);
            }
        }
        let kubernetes = self.context.shared.cluster.version().await?;
        let facts = Facts { kubernetes, apis, packages: self.context.store.ledger().packages_beside(self.name) };
        let describe = |requirement: &Requirement| -> String {
            let providers: BTreeSet<String> = requirement
                .missing_apis(&facts)
                .into_iter()
                .filter_map(|api| self.context.catalogs.provider(api))
                .collect();
            match text::list(providers, " and ", 5) {
                none if none.is_empty() => requirement.to_string(),
                providers => format!("{requirement} (package {providers} provides it)"),
            }
        };
        match text::list(requirements::unmet(requirements, &facts).into_iter().map(describe), "; ", 20) {
            none if none.is_empty() => Ok(()),
            unmet => Err(Failure::Unmet(unmet)),
        }
    }
}
