//! One reconcile of one extension: open the record, then do what `step` says until it says to stay.

use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::jiff::Timestamp;
use kube::core::ObjectMeta;
use serde_json::json;

use super::converge::{Converged, Observed};
use super::failure::Failure;
use super::fetch::{self, Fetcher};
use super::render::Rendered;
use super::status::Report;
use super::{Context, Inbox};
use crate::api::{self, ClusterExtension, ClusterExtensionSpec, ClusterExtensionStatus, marks};
use crate::apply::ownership::Owner;
use crate::apply::{Applier, Flaps};
use crate::cluster::Metadata;
use crate::controller::catalogs::Unreadable;
use crate::object::ObjectKey;
use crate::record::{Outcome, Record, StepKind};
use crate::resolve::{self};
use crate::step::{self, Action, Catalogs, Refused, Route, Situation, Standing, Target, Wish};

/// For this long after a start, catalogs that are still being loaded leave a status as it is.
const WARM_UP: Duration = Duration::from_secs(30);

/// What a task remembers between reconciles. All of it can be lost: it only saves requests and paces retries.
#[derive(Default)]
pub(super) struct Memory {
    /// `None` if the record has to be read, as after a write whose outcome is unknown.
    pub held: Option<Held>,
    pub converged: Option<Converged>,
    pub fetcher: Fetcher,
    pub flaps: Flaps,
    pub anchored: bool,
    pub failing_since: Option<Instant>,
}

#[derive(Clone)]
pub(super) struct Held {
    pub record: Record,
    /// Of its Secret; `None` if there is none yet.
    pub version: Option<String>,
}

pub(super) struct Pass<'a> {
    pub context: &'a Context,
    pub inbox: &'a Arc<Inbox>,
    pub name: &'a str,
    pub metadata: ObjectMeta,
    pub spec: &'a ClusterExtensionSpec,
    pub status: Option<&'a ClusterExtensionStatus>,
    pub memory: &'a mut Memory,
    pub applier: Applier<'a>,
    pub held: Held,
    /// A write of the record failed, so `held` may be out of date.
    pub in_doubt: bool,
    /// The rendering of a step that began in this reconcile.
    pub rendered: Option<Rendered>,
    pub report: Report,
}

impl<'a> Pass<'a> {
    pub fn new(
        context: &'a Context,
        inbox: &'a Arc<Inbox>,
        extension: &'a ClusterExtension,
        memory: &'a mut Memory,
    ) -> Self {
        let ClusterExtension { metadata, spec, status } = extension;
        let name = metadata.name.as_deref().unwrap_or_default();
        let account = spec.account().map(|account| ObjectKey::new("", "ServiceAccount", &spec.namespace, account));
        let owner = Owner { extension: name, package: spec.package() };
        Self {
            context,
            inbox,
            name,
            metadata: metadata.clone(),
            spec,
            status: status.as_ref(),
            memory,
            applier: Applier::new(&context.shared.cluster, &context.watches, owner, account),
            held: Held { record: Record::new(spec.package(), &spec.namespace), version: None },
            in_doubt: false,
            rendered: None,
            report: Report::default(),
        }
    }

    /// Returns the report, and the extension's metadata as this pass left it.
    pub async fn run(mut self) -> (Report, ObjectMeta) {
        let outcome = match self.metadata.deletion_timestamp {
            Some(_) => self.uninstall().await,
            None => self.reconcile().await,
        };
        self.memory.fetcher.sweep();
        let mut report = self.report;
        report.failure = outcome.err().or(report.failure);
        report.is_provisional |= matches!(report.failure, Some(Failure::Outdated));
        report.waits_on_others |= report.failure.as_ref().is_some_and(Failure::waits_on_others);
        (report, self.metadata)
    }

    async fn reconcile(&mut self) -> Result<(), Failure> {
        if self.is_olms() {
            if self.spec.is_paused() {
                self.report.standing = Standing::Paused;
                return Ok(());
            }
            self.take_over().await?;
        }
        self.open_record().await?;
        self.finish_takeover().await?;
        let outcome = self.advance().await;
        let record: &Record = &self.held.record;
        // A record that names no bundle, over objects that exist, is no knowledge of what is installed.
        let is_known =
            record.current().is_some() || (record.strays.is_empty() && record.inventory.keys().next().is_none());
        self.report.record = is_known.then(|| record.clone());
        self.memory.held = (!self.in_doubt && record.current().is_some()).then(|| self.held.clone());
        outcome
    }

    async fn advance(&mut self) -> Result<(), Failure> {
        if self.held.record.current().is_some() {
            self.attach().await?;
        }
        let (wish, catalogs) = (Wish::of(self.spec), self.read_catalogs().await);
        let mut route = self.route(&catalogs).await?;
        let (mut observed, mut refused, mut hopped): (Option<Observed>, Refused, bool) = Default::default();
        self.report.standing = loop {
            let health = observed.as_ref().map(|observed| &observed.health);
            let record: &Record = &self.held.record;
            match step::next(&Situation { record, wish: &wish, route: &route, health, refused, now: Timestamp::now() })
            {
                Action::Observe => observed = Some(self.converge().await),
                // Each hop begins from a fresh look at the spec, and after a status that names the last one.
                Action::Begin(Target::Hop(hop)) if hopped => {
                    break Standing::RollingOut(format!("upgrading to {}", hop.bundle.name), Some(Timestamp::now()));
                }
                Action::Begin(target) => match self.begin(&target, &wish, &route).await {
                    Ok(()) => {
                        hopped |= matches!(target, Target::Hop(_));
                        (observed, route) = (None, self.route(&catalogs).await?);
                    }
                    Err(failure) => {
                        refused.add(&target);
                        self.report.failure.get_or_insert(failure);
                    }
                },
                Action::Commit(outcome) => {
                    self.commit(outcome).await?;
                    (observed, refused, route) = (None, Refused::default(), self.route(&catalogs).await?);
                    self.report.failure = None;
                }
                Action::Amend(record) => self.save(*record).await?,
                Action::Stay(standing) => break standing,
            }
            if self.in_doubt {
                return observed.and_then(|observed| observed.failure).map_or(Ok(()), Err);
            }
        };
        self.describe(&catalogs, route, observed)
    }

    pub async fn read_catalogs(&mut self) -> Catalogs {
        match self.context.catalogs.sources(self.spec.source.catalog.selector.as_ref(), self.spec.package()).await {
            Ok(sources) => Catalogs::Read(sources),
            Err(error @ Unreadable::NoneSelected) => Catalogs::NoneSelected(error.to_string()),
            Err(error) => Catalogs::Unreadable(error.to_string()),
        }
    }

    async fn route(&mut self, catalogs: &Catalogs) -> Result<Route, Failure> {
        let record: &Record = &self.held.record;
        let mut route = Route::of(&step::request(self.spec, record.installed.as_ref())?, record, catalogs);
        let tried = [
            record.pending.as_ref().map(|step| &step.release.name),
            record.rolled_back.as_ref().map(|failed| &failed.name),
        ];
        if let Some(hop) = route.next().filter(|hop| tried.contains(&Some(&hop.bundle.name))) {
            route.next_image = self.memory.fetcher.pin(&self.context.shared, &hop.bundle.image).await;
            self.report.recheck_in(fetch::TAG_LIFETIME);
        }
        Ok(route)
    }

    async fn commit(&mut self, outcome: Outcome) -> Result<(), Failure> {
        let before = self.held.record.clone();
        self.save(before.clone().commit(outcome, Timestamp::now())).await?;
        self.memory.flaps.end_step();
        self.announce_step(&before, outcome);
        Ok(())
    }

    /// Writes the record, by compare-and-swap.
    pub async fn save(&mut self, record: Record) -> Result<(), Failure> {
        let saved = self.context.store.save(self.name, &record, self.held.version.as_deref()).await;
        let version = saved.inspect_err(|_| self.in_doubt = true)?;
        self.held = Held { record, version: Some(version) };
        self.memory.failing_since = None;
        self.enter_ledger(true);
        Ok(())
    }

    /// Makes the ledger agree with the record, or with its absence.
    pub fn enter_ledger(&self, exists: bool) {
        if self.context.store.ledger().enter(self.name, exists.then_some(&self.held.record)) {
            self.context.surroundings.send_modify(|count| *count += 1);
        }
    }

    /// Makes sure that a deletion of the extension will be seen, and seen for what it is. It precedes any other write.
    pub async fn attach(&mut self) -> Result<(), Failure> {
        let mut finalizers = self.metadata.finalizers.clone().unwrap_or_default();
        let is_new = !finalizers.iter().any(|finalizer| finalizer == marks::UNINSTALL);
        if is_new {
            finalizers.push(marks::UNINSTALL.to_owned());
            self.set_finalizers(finalizers).await?;
        }
        if !self.memory.anchored {
            self.set_anchor(is_new).await?;
            self.memory.anchored = true;
        }
        Ok(())
    }

    pub async fn set_finalizers(&mut self, finalizers: Vec<String>) -> Result<(), Failure> {
        let patch = json!({"metadata": {"resourceVersion": self.metadata.resource_version, "finalizers": finalizers}});
        let key = api::extension_key(self.name);
        let patched: Option<Metadata> = self.context.shared.cluster.patch(&key, &patch).await?;
        self.metadata.resource_version = patched.ok_or(Failure::Outdated)?.metadata.resource_version;
        self.metadata.finalizers = Some(finalizers);
        Ok(())
    }

    /// Fills in what the status says beside the standing.
    fn describe(&mut self, catalogs: &Catalogs, route: Route, observed: Option<Observed>) -> Result<(), Failure> {
        let request = step::request(self.spec, self.held.record.installed.as_ref())?;
        self.report.outlook = match catalogs {
            Catalogs::Read(sources) => {
                self.report.deprecations =
                    route.path.as_ref().map(|path| resolve::deprecations(&request, sources, &path.catalog));
                Ok(resolve::outlook(&request, sources))
            }
            Catalogs::NoneSelected(why) | Catalogs::Unreadable(why) => Err(why.clone()),
        };
        // The next bundle is pulled while this one rolls out.
        if let (Some(step), Some([this, next, ..])) = (&self.held.record.pending, route.hops.as_deref())
            && step.kind == StepKind::Upgrade
            && step.release.name == this.bundle.name
            && !self.spec.is_paused()
        {
            self.memory.fetcher.start(&self.context.shared, self.inbox, &next.bundle.image);
        }
        if let Standing::RollingOut(_, Some(at)) = self.report.standing {
            self.report.recheck_at(at);
        }
        if let Some(observed) = observed {
            self.report.failure = self.report.failure.take().or(observed.failure);
            self.report.workloads = observed.workloads;
        }
        let warming_up = self.context.started.elapsed() < WARM_UP && !self.context.catalogs.is_loaded();
        if warming_up
            && matches!(catalogs, Catalogs::Unreadable(_))
            && self.report.is_as_ready_as(self.status, self.metadata.generation)
        {
            self.report.is_provisional = true;
            self.report.recheck_in(Duration::from_secs(1));
        }
        self.report.route = route;
        Ok(())
    }
}
