//! One extension on an imagined cluster, driven by the real planner in the order in which the controller drives it.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use crate::decide::api::{ClusterExtension, ClusterExtensionSpec, ClusterExtensionStatus, WayOut};
use crate::decide::base::version::Version;
use crate::decide::change::need::{self, Decision, KnownObject, Live};
use crate::decide::check::Problem;
use crate::decide::check::requirements::{self, Requirement};
use crate::decide::plan::program::DefaultOperands;
use crate::decide::plan::program::job::Job;
use crate::decide::plan::*;
use crate::decide::record::tests::at;
use crate::decide::record::{HookOutcome, HookRun, Record, Release};
use crate::decide::resolve::tests::source;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pods {
    Starting,
    Healthy,
    Failed,
}

#[derive(Clone)]
pub struct World {
    pub spec: Arc<ClusterExtensionSpec>,
    pub sources: Arc<Sources>,
    pub record: Arc<Record>,
    pub neighbours: crate::decide::fleet::neighbours::Neighbours,
    pub kubernetes: Version,
    pub now: Timestamp,
    /// Stands for the digest of the Deployment on the cluster.
    pub deployed: String,
    pub pods: Pods,
    /// Someone has edited the Deployment.
    pub has_drifted: bool,
    /// An admission policy denies every write of an object.
    pub denies_writes: bool,
    /// The checks on the cluster refuse every hop.
    pub refuses_hops: bool,
    /// Each hop moves a storage version.
    pub is_one_way: bool,
    /// What the bundle of each version requires.
    pub requirements: Arc<Vec<(Version, Requirement)>>,
    /// What other extensions have installed.
    pub packages: Vec<(String, Version)>,
    /// What reading the default operands would show.
    pub operands: DefaultOperands,
    /// The hooks' Jobs, by name.
    pub jobs: BTreeMap<String, Job>,
    /// Stands for the digest of every bundle image.
    pub build: u8,
    /// What the reconcile under way has found. A kill loses it.
    pub maintained: Option<Maintained>,
    pub refused: Refused,
}

pub enum Decided {
    Wrote(Option<Box<Draft>>),
    Refused,
    Stayed(Box<Report>),
}

/// In the shorthand of the resolver's tests.
pub fn catalog(channels: &[&str]) -> Arc<Sources> {
    Arc::new(Ok(vec![source("main", 0, channels)]))
}

pub fn merge(target: &mut Value, patch: &Value) {
    let Value::Object(fields) = patch else { return target.clone_from(patch) };
    if !target.is_object() {
        *target = json!({});
    }
    for (name, value) in fields {
        match value {
            Value::Null => crate::decide::base::object::remove(target, "", name),
            value => merge(&mut target[name], value),
        }
    }
}

pub fn pin(version: &str) -> Value {
    json!({"source": {"catalog": {"version": version}}})
}

pub fn config(inline: Value) -> Value {
    json!({"config": {"configType": "Inline", "inline": inline}})
}

impl World {
    /// With nothing installed.
    pub fn new(channels: &[&str]) -> Self {
        let mut spec = ClusterExtensionSpec { namespace: "ops".into(), ..Default::default() };
        spec.source.catalog.package_name = "op".into();
        Self {
            spec: spec.into(),
            sources: catalog(channels),
            record: Record::new("op", "ops").into(),
            neighbours: Default::default(),
            kubernetes: Version::new(1, 34, 0),
            now: at(0),
            deployed: String::new(),
            pods: Pods::Starting,
            has_drifted: false,
            denies_writes: false,
            refuses_hops: false,
            is_one_way: false,
            requirements: Arc::default(),
            packages: Vec::new(),
            operands: DefaultOperands::Ready,
            jobs: BTreeMap::new(),
            build: 0,
            maintained: None,
            refused: Refused::default(),
        }
    }

    /// With `version` installed and healthy, and the pin taken out again.
    pub fn installed(channels: &[&str], version: &str) -> Self {
        let mut world = Self::new(channels);
        world.edit(pin(version)).run(&[]);
        world.edit(json!({"source": {"catalog": {"version": null}}}));
        world
    }

    /// Merges `patch` into the spec. The next reconcile starts from it.
    pub fn edit(&mut self, patch: Value) -> &mut Self {
        let mut spec = json!(self.spec);
        merge(&mut spec, &patch);
        self.spec = serde_json::from_value(spec).unwrap();
        self.kill();
        self
    }

    pub fn take(&mut self, way: &WayOut) -> &mut Self {
        self.edit(serde_json::from_str::<Value>(&way.patch).unwrap()["spec"].take())
    }

    pub fn kill(&mut self) {
        (self.maintained, self.refused) = (None, Refused::default());
    }

    pub fn situation(&self) -> Situation<'_> {
        Situation {
            spec: &self.spec,
            record: &self.record,
            sources: &self.sources,
            neighbours: &self.neighbours,
            kubernetes: Some(&self.kubernetes),
        }
    }

    pub fn wanted(&self) -> Option<String> {
        self.record.running().map(|Release { image, config, .. }| format!("{image} {config:?}"))
    }

    pub fn maintain(&mut self) {
        let mut maintained = Maintained::default();
        if let Some(wanted) = &self.wanted() {
            let stamp = if self.has_drifted { "edited" } else { "applied" };
            let live = Some(Live { manifest: &self.deployed, stamp });
            let known = KnownObject {
                wanted,
                live,
                stamp: Some("applied"),
                in_step: self.record.pending.is_some(),
                ..KnownObject::default()
            };
            match need::decide(&known) {
                Decision::Write { .. } if self.spec.is_paused() => {}
                Decision::Write { .. } if self.denies_writes => maintained.problem = Some(Problem::fault("denied")),
                Decision::Write { .. } if self.deployed == *wanted => self.has_drifted = false,
                Decision::Write { .. } => {
                    (self.deployed, self.pods, self.has_drifted) = (wanted.clone(), Pods::Starting, false)
                }
                _ => {}
            }
            let workloads = match self.pods {
                Pods::Healthy => Health::Healthy,
                Pods::Starting => Health::Unhealthy("it is starting".into()),
                Pods::Failed => Health::Failed("it crashes".into()),
            };
            maintained.health =
                maintained.problem.as_ref().map_or(workloads.clone(), |it| Health::Unhealthy(it.to_string()));
            maintained.workloads = Some(workloads);
        }
        self.maintained = Some(maintained);
    }

    pub fn facts(&self, planner: &Planner) -> Facts {
        let health = self.maintained.as_ref().map_or(Health::Healthy, |maintained| maintained.health.clone());
        let checked_image = planner.image_to_check().map(|reference| self.by_digest(reference));
        let mut facts = Facts { checked_image, refused: self.refused.clone(), ..Facts::new(self.now, health) };
        let job = |run: &HookRun| (run.job.clone(), self.jobs.get(&run.job).cloned().unwrap_or(Job::Absent));
        facts.jobs = self.record.open_hooks().map(job).collect();
        if planner.awaits_default_operands(&facts) {
            facts.program.default_operands = self.operands.clone();
        }
        facts
    }

    fn by_digest(&self, reference: &str) -> String {
        if reference.contains('@') { reference.to_owned() } else { format!("{reference}@{}", self.build) }
    }

    /// Asks the planner once, after [`Self::maintain`], and does what it says.
    pub fn decide(&mut self) -> Decided {
        let before = self.clone();
        let planner = Planner::new(before.situation());
        let (facts, record) = (self.facts(&planner), Record::clone(&self.record));
        let (record, draft) = match planner.next(&facts) {
            Action::Begin(mut draft) => {
                let is_refused = self.refuses_hops && draft.hop().is_some();
                let checked =
                    crate::decide::bundle::Config::parse(draft.step.release.config.as_ref()).map_err(Problem::from);
                if let Some(problem) = checked
                    .err()
                    .or(is_refused.then(|| Problem::fault("a check refuses it")))
                    .or_else(|| self.admit(&mut draft).err())
                {
                    draft.refuse(problem, &mut self.refused);
                    return Decided::Refused;
                }
                if let Some(run) = draft.hook.take() {
                    self.amend(Record { before_hook: Some(run), ..record });
                    return Decided::Wrote(None);
                }
                draft.step.release.image = self.by_digest(&draft.step.release.image);
                draft.step.one_way |= self.is_one_way && draft.hop().is_some();
                (draft.clone().begin(record, []), Some(draft))
            }
            Action::Commit(outcome) => (record.commit(outcome, self.now), None),
            Action::Amend(record) => {
                self.amend(*record);
                return Decided::Wrote(None);
            }
            Action::StartHook(run) => {
                assert_eq!(self.jobs.insert(run.job.clone(), Job::Running), None, "{} is started twice", run.job);
                return Decided::Wrote(None);
            }
            Action::GoRound(detour) => {
                self.amend(Record { detours: [record.detours.clone(), vec![detour]].concat(), ..record });
                self.refused.hop = None;
                return Decided::Wrote(None);
            }
            Action::Stay(standing) => {
                let (maintained, advanced) =
                    (before.maintained.clone().unwrap(), Advanced::staying(standing, &planner, &facts));
                self.kill();
                return Decided::Stayed(Box::new(Report { record: Some(record), maintained, advanced }));
            }
        };
        self.amend(record);
        self.kill();
        Decided::Wrote(draft)
    }

    /// A run's name holds the time, which stands still here. So a Job that no run names is forgotten.
    fn amend(&mut self, record: Record) {
        self.jobs
            .retain(|name, _| record.before_hook.iter().chain(&record.trial.after_hook).any(|run| run.job == *name));
        self.record = record.into();
    }

    pub fn delete_failed_jobs(&mut self) {
        self.jobs.retain(|_, job| !matches!(job, Job::Ended(HookOutcome::Failed(_))));
    }

    /// Ends the Jobs that run. Returns whether there were any.
    pub fn end_jobs(&mut self, outcome: &HookOutcome) -> bool {
        let running = self.jobs.values_mut().filter(|job| **job == Job::Running);
        running.map(|job| *job = Job::Ended(outcome.clone())).count() > 0
    }

    /// The checks of a hop that concern the neighbours.
    fn admit(&self, draft: &mut Draft) -> Result<(), Problem> {
        let (is_hop, release) = (draft.hop().is_some(), &mut draft.step.release);
        let own = self.requirements.iter().filter(|(version, _)| *version == release.version);
        release.requirements = own.map(|(_, requirement)| requirement.clone()).collect();
        let facts = requirements::ClusterFacts { packages: self.packages.clone(), ..Default::default() };
        if is_hop && !requirements::unmet(&release.requirements, &facts).is_empty() {
            return Err(Problem::fault("waiting for what it requires").awaiting(&release.requirements, &facts));
        }
        check_neighbours(draft, (&self.spec, &self.record), &self.neighbours)
    }

    /// Reconciles, with no news from the pods, until the planner says to stay. Adds each step that begins to `begun`.
    pub fn reconcile(&mut self, begun: &mut Vec<Draft>) -> Report {
        for _ in 0..50 {
            if self.maintained.is_none() {
                self.maintain();
            }
            match self.decide() {
                Decided::Wrote(draft) => begun.extend(draft.map(|draft| *draft)),
                Decided::Refused => {}
                Decided::Stayed(report) => return *report,
            }
        }
        panic!("it does not come to rest: {begun:#?}");
    }

    /// Reconciles until nothing moves. The pods of the `crashing` versions fail, all others get healthy, and hooks
    /// succeed.
    pub fn run(&mut self, crashing: &[&str]) -> Run {
        let mut begun = Vec::new();
        for _ in 0..50 {
            let report = self.reconcile(&mut begun);
            let crashes = crashing.iter().any(|version| self.deployed.contains(&format!(".v{version}@")));
            let pods = if crashes { Pods::Failed } else { Pods::Healthy };
            if !self.end_jobs(&HookOutcome::Completed(self.now)) && std::mem::replace(&mut self.pods, pods) == pods {
                return Run { status: self.status(&report), standing: report.advanced.standing, begun };
            }
        }
        panic!("it does not come to rest: {begun:#?}");
    }

    pub fn status(&self, report: &Report) -> ClusterExtensionStatus {
        status(&ClusterExtension::new("op", (*self.spec).clone()), report, self.now)
    }

    pub fn installed_version(&self) -> String {
        self.record.installed.as_ref().map(|release| release.version.to_string()).unwrap_or_default()
    }
}

pub struct Run {
    pub begun: Vec<Draft>,
    pub standing: Standing,
    pub status: ClusterExtensionStatus,
}

impl Run {
    /// The version of each step that began.
    pub fn versions(&self) -> String {
        Vec::from_iter(self.begun.iter().map(|draft| draft.step.release.version.to_string())).join(" ")
    }

    /// A condition as `Status/Reason: message`.
    pub fn says(&self, kind: &str) -> String {
        let condition = self.status.conditions.iter().find(|condition| condition.type_ == kind).unwrap();
        format!("{}/{}: {}", condition.status, condition.reason, condition.message)
    }

    pub fn ways_out(&self) -> Vec<&str> {
        self.status.ways_out.iter().map(|way| way.to.as_str()).collect()
    }
}
