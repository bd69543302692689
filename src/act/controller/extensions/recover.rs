//! Opening the record, and what to do when it is missing, damaged, someone else's or older than the cluster.
//!
//! A lost record never reads as "nothing installed" while the status or labelled objects say otherwise: that would
//! jump to the newest version. Nor is an old one applied over a newer cluster: that would be a downgrade.

use super::failure::Failure;
use super::pass::{Held, Pass};
use crate::api::{InstallStatus, UpgradeConstraintPolicy};
use crate::object::{self, ObjectKey};
use crate::record::{Record, Release, Unreadable};
use crate::release::{self, Found};
use crate::version::{Range, Version};

impl Pass<'_> {
    pub(super) async fn open_record(&mut self) -> Result<(), Failure> {
        let unchanged = |held: &Held| held.version.is_some() && held.version == self.context.store.version(self.name);
        if let Some(held) = self.memory.held.take().filter(unchanged) {
            self.held = held;
            return Ok(());
        }
        // A step may have ended or begun without this task learning of it.
        self.memory.converged = None;
        self.memory.flaps.end_step();
        let problem = match self.load().await? {
            Some(Found { record: Ok(record), consistent, .. }) => match self.newer_than(&record).await? {
                None if consistent => {
                    self.held.record = record;
                    return Ok(());
                }
                None => return self.save(record).await,
                Some(evidence) => {
                    self.held.record.inventory = record.inventory;
                    return self.certify(&format!("is older than the cluster: {evidence}")).await;
                }
            },
            Some(Found { record: Err(damage), .. }) => damage.to_string(),
            None => "is missing".to_owned(),
        };
        let rebuilt = self.status.and_then(|status| self.rebuild(status.install.as_ref()?));
        match (self.newer_than(rebuilt.as_ref().unwrap_or(&self.held.record)).await?, rebuilt) {
            (Some(evidence), _) => self.certify(&format!("{problem}, and {evidence}")).await,
            (None, Some(record)) => {
                self.save(record).await?;
                self.warn("RecordRebuilt", &format!("{} {problem}; it was rebuilt from the status", self.record_key()));
                Ok(())
            }
            (None, None) if self.is_certified() => self.certify(&problem).await,
            (None, None) if self.held.version.is_some() => Err(self.stop(&problem)),
            (None, None) => Ok(()),
        }
    }

    /// The record's Secret, unless it is one that this extension must leave untouched.
    pub(super) async fn load(&mut self) -> Result<Option<Found>, Failure> {
        let Some(found) = self.context.store.load(self.name).await? else { return Ok(None) };
        self.held.version = Some(found.version.clone());
        let key = self.record_key();
        let (package, namespace): (Option<&str>, &str) = match &found.record {
            Err(newer @ Unreadable::Newer(_)) => {
                return Err(Failure::Record(format!("{key} {newer}. It is left untouched: run the newer ratline")));
            }
            Err(Unreadable::Damaged(_)) => (found.package.as_deref(), &self.spec.namespace),
            Ok(record) => (Some(&record.package), &record.namespace),
        };
        match package {
            Some(package) if package != self.spec.package() || namespace != self.spec.namespace => {
                Err(Failure::ForeignRecord(format!(
                    "{key} records package {package:?} in namespace {namespace:?}, which this extension does not install. It is left \
                 untouched: give the extension another name, or delete the Secret if that operator is gone"
                )))
            }
            _ => Ok(Some(found)),
        }
    }

    /// What shows that the cluster has moved past `record`, if anything does.
    pub(super) async fn newer_than(&self, record: &Record) -> Result<Option<String>, Failure> {
        for (name, seen) in self.context.watches.deployments(&self.spec.namespace, self.name).await? {
            let version = seen.workload.as_ref().and_then(|workload| workload.bundle.as_ref());
            if version.map_or(record.current().is_none(), |version| record.is_behind(version)) {
                // The watch may lag behind an uninstall that has just ended.
                let key = ObjectKey::new("apps", object::DEPLOYMENT, &self.spec.namespace, &name);
                if self.context.shared.cluster.metadata(&key).await?.is_some() {
                    let version =
                        version.map_or_else(|| "this extension".to_owned(), |version| format!("version {version}"));
                    return Ok(Some(format!("{key} is of {version}")));
                }
            }
        }
        // The status trails the record, so after a step down it may still name a version that the history knows.
        let reported = self.status.and_then(|status| Some(status.install.as_ref()?.bundle.version.as_str()));
        let unknown = |text: &&str| match text.parse::<Version>() {
            Ok(version) => record.is_behind(&version) && record.history.iter().all(|past| past.version != version),
            Err(_) => record.current().is_none(),
        };
        Ok(reported.filter(unknown).map(|version| format!("the status says that {version} is installed")))
    }

    /// A record of what the status names. Its inventory is empty, so nothing will be pruned.
    fn rebuild(&self, InstallStatus { bundle, image, watch_namespace }: &InstallStatus) -> Option<Record> {
        let mut release: Release = Release::new(&bundle.name, bundle.version.parse().ok()?, image.as_ref()?);
        release.files = self.context.store.find(self.name, &release.image).unwrap_or_default();
        release.watch_namespace = watch_namespace.clone().unwrap_or_default();
        release.config = self.spec.inline_config().cloned();
        // If the spec asks for another scope by now, that is a step of its own, with its checks.
        if let Some(config) = release.config.as_mut().filter(|config| config.get("watchNamespace").is_some()) {
            object::set(config, &["watchNamespace"], release.watch_namespace.as_str());
        }
        Some(Record { installed: Some(release), ..Record::new(self.spec.package(), &self.spec.namespace) })
    }

    fn is_certified(&self) -> bool {
        let filter = &self.spec.source.catalog;
        let pinned = filter.version.as_ref().and_then(|range| range.parse::<Range>().ok()?.exact()).is_some();
        pinned && filter.upgrade_constraint_policy == UpgradeConstraintPolicy::SelfCertified
    }

    /// Goes on only if the user has said which version is to run: that one is then installed over what is there.
    async fn certify(&mut self, problem: &str) -> Result<(), Failure> {
        if !self.is_certified() {
            return Err(self.stop(problem));
        }
        let mut objects = self.applier.labelled().await?;
        objects.extend(self.held.record.inventory.keys().cloned());
        self.held.record.inventory.aim_at(objects);
        let deployments = self.context.watches.deployments(&self.spec.namespace, self.name).await?;
        let reported: Option<Version> =
            self.status.and_then(|status| status.install.as_ref()?.bundle.version.parse().ok());
        let running = deployments.iter().filter_map(|(_, seen)| seen.workload.as_ref()?.bundle.clone());
        self.held.record.strays = running.chain(reported).collect();
        Ok(())
    }

    pub(super) fn stop(&self, problem: &str) -> Failure {
        Failure::Record(format!(
            "{} {problem}. Nothing is changed. To go on, set spec.source.catalog.version to the exact version that should \
             run, with upgradeConstraintPolicy: SelfCertified; once it is installed, both can be taken out again",
            self.record_key()
        ))
    }

    fn record_key(&self) -> ObjectKey {
        release::record_key(&self.context.shared.namespace, self.name)
    }
}
