//! Taking an extension over from OLM. It comes before the record is opened, and before an uninstall.
//!
//! OLM's marks on the extension are removed last, so they say whether there is anything to do here.

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use serde_json::json;

use super::failure::Failure;
use super::fetch::Fetched;
use super::pass::Pass;
use super::render::{Order, Rendered};
use crate::api::{self, InstallStatus, marks};
use crate::apply::{Admission, Admitted, Manifest, ownership};
use crate::cluster::{Cluster, Metadata};
use crate::controller::Shared;
use crate::object::{self, ObjectKey};
use crate::record::{Origin, Record, Release, Step, StepKind};
use crate::release::Found;
use crate::resolve::Source;
use crate::step::Catalogs;
use crate::takeover::{self, Known, Predecessor, v0, v1};

impl Pass<'_> {
    fn has_olms_finalizers(&self) -> bool {
        self.metadata.finalizers.iter().flatten().any(|name| v1::is_finalizer(name))
    }

    fn reported(&self) -> Option<&InstallStatus> {
        self.status?.install.as_ref()
    }

    /// Helm's Secrets are no sign: they stay, and soon name an old version. Only OLM reports an install with no image.
    pub(super) fn is_olms(&self) -> bool {
        self.has_olms_finalizers()
            || ownership::annotation(&self.metadata, marks::ADOPT).is_some()
            || self.reported().is_some_and(|install| install.image.is_none())
    }

    pub(super) async fn take_over(&mut self) -> Result<(), Failure> {
        let Shared { cluster, olm_namespaces, limits, .. } = &self.context.shared;
        let subscription = ownership::annotation(&self.metadata, marks::ADOPT).map(str::to_owned);
        let is_leaving = self.metadata.deletion_timestamp.is_some();
        if subscription.is_none() || self.has_olms_finalizers() {
            v1::check_stopped(cluster, olm_namespaces, self.name, Timestamp::now()).await?;
        }
        self.memory.held = None;
        let predecessor = match (self.load().await?, &subscription) {
            (Some(Found { record: Ok(record), .. }), _) => {
                self.held.record = record;
                None
            }
            (_, Some(_)) if is_leaving => None,
            (_, Some(name)) => {
                Some(v0::Install::read(cluster, &self.spec.namespace, name).await?.predecessor(cluster).await?)
            }
            (_, None) => v1::survey(cluster, olm_namespaces, self.name, self.spec, self.reported(), limits).await?,
        };
        match predecessor {
            Some(predecessor) if is_leaving => self.record_for_uninstall(predecessor).await?,
            Some(predecessor) => self.record_takeover(&predecessor).await?,
            None => {}
        }
        self.finish_takeover().await?;
        if !is_leaving && (subscription.is_some() || self.has_olms_finalizers()) {
            self.remove_marks().await?;
        }
        Ok(())
    }

    pub(super) async fn finish_takeover(&mut self) -> Result<(), Failure> {
        // Finalizers beside a finished record mean that OLM v1 has run again, and may have taken the objects back.
        let again = self.has_olms_finalizers().then_some(Origin::OlmV1);
        let Some(origin) = self.held.record.taking_over.clone().or(again) else { return Ok(()) };
        if self.metadata.deletion_timestamp.is_some() && self.applier.check_account().await.is_err() {
            self.applier.act_as_controller();
        }
        let cluster: &Cluster = &self.context.shared.cluster;
        takeover::finish(cluster, self.applier.writer(), self.name, &self.held.record, &origin).await?;
        if self.held.record.taking_over.is_some() {
            self.save(Record { taking_over: None, ..self.held.record.clone() }).await?;
            let from = if origin == Origin::OlmV1 { "OLM v1" } else { "OLM v0" };
            self.inform("TakenOver", &format!("took the operator over from {from}"));
        }
        Ok(())
    }

    async fn remove_marks(&mut self) -> Result<(), Failure> {
        let mut finalizers = self.metadata.finalizers.clone().unwrap_or_default();
        finalizers.retain(|name| !v1::is_finalizer(name));
        let patch = json!({"metadata": {
            "resourceVersion": self.metadata.resource_version, "finalizers": finalizers, "annotations": {marks::ADOPT: null},
        }});
        let key = api::extension_key(self.name);
        self.metadata =
            self.context.shared.cluster.patch::<Metadata>(&key, &patch).await?.ok_or(Failure::Outdated)?.metadata;
        Ok(())
    }

    /// An uninstall needs the inventory but no bundle, so it waits for no registry.
    async fn record_for_uninstall(&mut self, predecessor: Predecessor) -> Result<(), Failure> {
        let known = predecessor.installed.or(predecessor.pending);
        let mut record = Record::new(self.spec.package(), &self.spec.namespace);
        record.installed =
            known.map(|known| Release::new(&known.name, known.version, &known.image.unwrap_or_default()));
        record.taking_over = Some(predecessor.origin);
        record.inventory.aim_at(predecessor.objects);
        self.save(record).await
    }

    /// Makes every check, and only then stores the bundles and writes the record.
    ///
    /// The installed bundle gets no step, so it is applied as in a repair, which leaves the CRDs' schemas alone.
    async fn record_takeover(&mut self, predecessor: &Predecessor) -> Result<(), Failure> {
        self.refuse_own_namespace("spec.namespace", &self.spec.namespace)?;
        let catalogs = self.read_catalogs().await;
        let mut record = Record::new(self.spec.package(), &self.spec.namespace);
        record.taking_over = Some(predecessor.origin.clone());
        record.inventory.aim_at(predecessor.objects.iter().cloned());
        let mut bundles: Vec<Arc<Fetched>> = Vec::new();
        if let Some(known) = &predecessor.installed {
            let (mut release, files, rendered) = self.prepare_known(known, predecessor, &catalogs).await?;
            if predecessor.pending.is_none() {
                self.check_takeover(predecessor, &record, &rendered).await?;
                release.pod_annotations = predecessor.pod_annotations(&rendered.desired, release.config.as_ref());
                record.inventory.aim_at(rendered.desired.keys());
            }
            record.installed = Some(release);
            bundles.push(files);
        }
        if let Some(known) = &predecessor.pending {
            let (release, files, rendered) = self.prepare_known(known, predecessor, &catalogs).await?;
            self.check_takeover(predecessor, &record, &rendered).await?;
            let crds: Vec<&Manifest> = rendered.desired.manifests.iter().filter(|manifest| manifest.is_crd()).collect();
            let admission =
                Admission { inventory: None, watch_namespace: "", safety: &self.spec.crd_safety(), going_back: false };
            let Admitted { one_way, .. } = self.applier.check_crds(&crds, &admission).await?;
            let kind = if record.installed.is_some() { StepKind::Upgrade } else { StepKind::Install };
            // With nothing asked, the step stays only if the present spec leads through it.
            let step = Step { kind, release, began: Timestamp::now(), asked: String::new(), one_way };
            record = record.begin(step, rendered.desired.keys());
            bundles.push(files);
        }
        // A status that OLM had yet to rewrite is no sign that this record is out of date.
        record.strays.extend(
            self.reported().and_then(|install| install.bundle.version.parse().ok()).filter(|v| record.is_behind(v)),
        );

        self.claim(&record.inventory.keys().cloned().collect::<Vec<ObjectKey>>())?;
        self.attach().await?;
        for files in bundles {
            self.context.store.store(self.name, &files.image, &files.archive).await?;
        }
        self.save(record).await
    }

    async fn check_takeover(
        &self,
        predecessor: &Predecessor,
        record: &Record,
        rendered: &Rendered,
    ) -> Result<(), Failure> {
        self.refuse_own_namespace("watchNamespace", &rendered.watch_namespace)?;
        let owner = ownership::Owner { extension: self.name, package: self.spec.package() };
        predecessor.check_ownership(&self.context.shared.cluster, owner, &rendered.desired.keys()).await?;
        Ok(self.applier.check_rights(&rendered.desired, Some(&record.inventory)).await?)
    }

    /// Pulls and renders a bundle as OLM ran it.
    async fn prepare_known(
        &mut self,
        known: &Known,
        predecessor: &Predecessor,
        catalogs: &Catalogs,
    ) -> Result<(Release, Arc<Fetched>, Rendered), Failure> {
        let (sources, is_final): (&[Source], bool) = match catalogs {
            Catalogs::Read(sources) => (sources, true),
            Catalogs::NoneSelected(_) => (&[], true),
            Catalogs::Unreadable(_) => (&[], false),
        };
        let listed = sources.iter().find_map(|source| Some((source, source.package.bundle(&known.name)?)));
        let spare = predecessor.spare_image.as_ref().filter(|_| is_final && listed.is_none() && known.image.is_none());
        let mut pulled: Result<Arc<Fetched>, Failure> = Err(takeover::Error::NoImage(known.name.clone()).into());
        for image in [known.image.as_ref(), listed.map(|(_, bundle)| &bundle.image), spare].into_iter().flatten() {
            pulled = self.pull(image).await;
            if !matches!(pulled, Err(Failure::Pull(_))) {
                break;
            }
        }
        let files = pulled?;

        let mut release = Release::new(&known.name, known.version.clone(), &files.image);
        (release.catalog, release.files) = (listed.map(|(source, _)| source.catalog.clone()), files.archive.stored());
        release.config = self.spec.inline_config().cloned();
        // If the spec asks for another scope than the operator has, that is a step of its own, with its checks.
        if let (Some(config), Some(watch)) =
            (release.config.as_mut().filter(|it| it.get("watchNamespace").is_some()), &predecessor.watch)
        {
            object::set(config, &["watchNamespace"], watch.as_str());
        }
        let order = Order { recorded_scope: predecessor.watch.clone(), ..self.order(&release) };
        let rendered = self
            .context
            .renderer
            .render(files.clone(), order)
            .await
            .map_err(|failure| failure.of(&known.name, &known.version))?;
        release.watch_namespace.clone_from(&rendered.watch_namespace);
        release.requirements = rendered.requirements.as_ref().cloned().unwrap_or_default();
        Ok((release, files, rendered))
    }
}
