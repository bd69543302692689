//! A model checker for one extension. It explores the real planner, and judges it by rules of its own.
//!
//! The controller's moves, the pods' outcomes, kills and lost writes interleave in every order and without limit.
//! Between any two of them a *disturbance* may happen: an edit, a catalog update, or a change in the cluster. The depth
//! is the number of disturbances in a run. `MODEL_DEPTH` and `MODEL_GRAPHS` raise the bounds; see `hack/model`.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;
use std::sync::Arc;

use serde_json::{Value, json};

use super::world::{Decided, Pods, World, catalog, config, pin};
use crate::decide::api::{Approval, OnFailure, UpgradeConstraintPolicy};
use crate::decide::base::version::{Range, Version};
use crate::decide::check::Problem;
use crate::decide::fbc::Package;
use crate::decide::plan::program::job::Job;
use crate::decide::plan::*;
use crate::decide::record::tests::at;
use crate::decide::record::{HookOutcome, HookRun, Release, StepKind};

/// The catalogs that a publisher switches between, and where the extension starts.
struct Scenario {
    catalogs: Vec<Vec<String>>,
    installed: Option<&'static str>,
    /// The first edit, which costs no depth.
    spec: Value,
}

enum Disturbance {
    Edit(Value),
    Publish(usize),
    Cluster(&'static str, fn(&mut World)),
}

/// Which parts of the spec the user has edited since a release was chosen. The planner does not see this.
#[derive(Clone, Copy, Debug, Default, Hash)]
struct Edited {
    range: bool,
    channels: bool,
}

#[derive(Clone)]
struct State {
    world: World,
    catalog: usize,
    /// For the installed release, and for the running one.
    edited: [Edited; 2],
    trail: Option<Rc<Trail>>,
}

struct Trail(String, Option<Rc<Trail>>);

struct Checker {
    catalogs: Vec<Arc<Sources>>,
    /// `true` while the search is still below that state.
    seen: HashMap<u64, bool>,
    /// The states that are new at this depth.
    found: Vec<State>,
    /// The states whose previews and ways out have been followed to their ends.
    followed: HashSet<u64>,
}

impl State {
    fn then(&self, what: impl Into<String>) -> Self {
        Self { trail: Some(Rc::new(Trail(what.into(), self.trail.clone()))), ..self.clone() }
    }

    /// Covers all that the planner can see, and the edits.
    fn key(&self) -> u64 {
        let (world, mut hasher) = (&self.world, DefaultHasher::new());
        let record = &world.record;
        let release = |it: &Release| (it.image.clone(), it.config.clone(), format!("{:?}", it.chosen_under));
        let pending = record
            .pending
            .as_ref()
            .map(|it| (it.kind as u8, release(&it.release), it.began, &it.request_digest, it.one_way));
        record.pending.as_ref().is_some_and(|it| it.paused_at.is_some()).hash(&mut hasher);
        let failed = record.rolled_back.as_ref().map(|it| (&it.image, &it.spec));
        (
            record.installed.as_ref().map(release),
            pending,
            failed,
            record.healthy_since,
            record.continued(),
            record.trial.has_recovered,
        )
            .hash(&mut hasher);
        let Refused { hop, config, back } = &world.refused;
        let maintained = world.maintained.as_ref().map(|it| format!("{:?}", it.health));
        (maintained, [hop, config, back].map(Option::is_some), world.pods as u8, &world.deployed, world.build)
            .hash(&mut hasher);
        [world.has_drifted, world.denies_writes, world.refuses_hops, world.is_one_way].hash(&mut hasher);
        format!("{:?}", (&record.before_hook, &record.trial.after_hook, record.trial.skips_hooks, &world.jobs))
            .hash(&mut hasher);
        (serde_json::to_string(&world.spec).unwrap(), self.catalog, self.edited).hash(&mut hasher);
        hasher.finish()
    }

    #[track_caller]
    fn assert(&self, holds: bool, broken: impl FnOnce() -> String) {
        if !holds {
            let trail = std::iter::successors(self.trail.as_deref(), |trail| trail.1.as_deref());
            let mut lines = Vec::from_iter(trail.map(|trail| trail.0.as_str()));
            lines.reverse();
            panic!("{}\n  {}", broken(), lines.join("\n  "));
        }
    }

    fn package(&self) -> Option<&Package> {
        Some(&self.world.sources.as_ref().as_ref().ok()?.first()?.package)
    }

    fn range(&self) -> Option<Range> {
        self.world.spec.source.catalog.version.as_ref()?.parse().ok()
    }

    fn entries(&self) -> impl Iterator<Item = &crate::decide::fbc::Entry> {
        let channels = self.package().into_iter().flat_map(|it| it.selected(&self.world.spec.source.catalog.channels));
        channels.flat_map(|(_, channel)| &channel.entries)
    }

    fn is_listed(&self, release: &Release) -> bool {
        self.entries().any(|entry| entry.name == release.name)
    }

    fn has_completed(&self, run: &HookRun) -> bool {
        matches!(self.world.jobs.get(&run.job), Some(Job::Ended(HookOutcome::Completed(_))))
    }

    /// For a pending step that ends healthy in this state.
    fn check_end(&self) {
        let (spec, record) = (&self.world.spec, &self.world.record);
        if spec.hooks().after.is_some() && record.pending_upgrade().is_some() && !record.trial.skips_hooks {
            let is_tested = record.trial.after_hook.as_ref().is_some_and(|run| self.has_completed(run));
            self.assert(is_tested, || "a hop ends healthy, but its after hook has not completed".into());
        }
    }

    /// Invariants 1 to 3, for a step that begins in this state.
    fn check_step(&self, draft: &Draft) {
        let (spec, record, new) = (&self.world.spec, &self.world.record, &draft.step.release);
        let (upgrade, range) = (spec.upgrade(), self.range());
        let is_certified = spec.source.catalog.upgrade_constraint_policy == UpgradeConstraintPolicy::SelfCertified;
        if let Some(digest) =
            spec.source.catalog.digests.get(&new.version.to_string()).filter(|_| draft.hop().is_some())
        {
            self.assert(new.image.ends_with(digest), || format!("{} begins, but {digest} is listed", new.image));
        }
        let is_allowed_down = upgrade.allow_downgrade_to == Some(new.version.to_string())
            && record.running().is_some_and(|running| new.version < running.version);
        let replaces_failure = record.pending.is_some() || record.rests_on_failure();
        if spec.hooks().before.is_some()
            && draft.hop().is_some()
            && record.installed.is_some()
            && !is_allowed_down
            && !replaces_failure
        {
            let is_backed_up =
                record.before_hook.as_ref().is_some_and(|run| run.to == new.version && self.has_completed(run));
            self.assert(is_backed_up, || format!("{} begins, but its before hook has not completed", new.version));
        }
        if draft.hop().is_some()
            && !is_allowed_down
            && (upgrade.approval == Approval::Manual || upgrade.approved_version.is_some())
        {
            let approved: Option<Version> = upgrade.approved_version.map(|text| text.parse().unwrap());
            let is_pinned = range.as_ref().and_then(Range::exact).is_some();
            let is_exempt = record.installed.is_none() && (is_pinned || approved.is_none());
            let holds = is_exempt || approved.as_ref().is_some_and(|approved| new.version <= *approved);
            self.assert(holds, || format!("invariant 3: {} begins, but {approved:?} is approved", new.version));
        }
        let Some(running) = record.running().filter(|_| record.installed.is_some() && !is_certified) else { return };
        if new.version < running.version {
            let excludes = |range: &Range| !range.matches(&running.version);
            let reaches_down = |range: &Range| {
                VERSIONS.iter().map(|it| it.parse().unwrap()).any(|it| it < running.version && range.matches(&it))
            };
            let by_range = self.edited[1].range && range.is_some_and(|range| excludes(&range) && reaches_down(&range));
            let by_channel = self.edited[1].channels && !self.is_listed(running);
            let by_policy = matches!(draft.to, Move::Back(Some(_))) && upgrade.on_failure == OnFailure::Rollback;
            let holds = by_range || by_channel || by_policy;
            self.assert(holds, || {
                format!("invariant 1: it goes down from {} to {} unasked", running.version, new.version)
            });
        } else if new.version > running.version && draft.hop().is_some() {
            let has_edge = self.entries().filter(|entry| entry.name == new.name).any(|entry| {
                entry.replaces.iter().chain(&entry.skips).any(|name| *name == running.name)
                    || entry.skip_range.iter().flatten().any(|range| range.matches(&running.version))
            });
            self.assert(has_edge, || format!("invariant 2: no edge leads from {} to {}", running.version, new.version));
        }
    }

    /// Invariants 5 and 6, for a reconcile that has ended in this state.
    fn check_rest(&self, report: &Report) {
        let (world, status) = (&self.world, self.world.status(report));
        let is_repaired = world.wanted().is_none_or(|wanted| !world.has_drifted && wanted == world.deployed);
        let will_be = world.spec.is_paused() || report.retries()[0];
        self.assert(is_repaired || will_be, || "invariant 5: a repair has failed, and is not tried again".into());

        let find = |kind: &str| status.conditions.iter().find(|condition| condition.type_ == kind).unwrap();
        let (progressing, outlook) = (find("Progressing"), find("UpgradeAvailable"));
        self.assert(!progressing.message.is_empty(), || {
            format!("invariant 6: {} with no reason why", progressing.reason)
        });
        if progressing.reason == "Succeeded" {
            let installed = world.record.installed.as_ref().filter(|_| world.record.pending.is_none());
            let is_reached = installed.is_some_and(|installed| {
                self.range().is_none_or(|range| range.matches(&installed.version))
                    && installed.config.as_ref() == world.spec.inline_config()
            });
            self.assert(is_reached, || "invariant 6: Succeeded, but the spec is not reached".into());
            let is_newer =
                |name: &String| self.package().unwrap().bundle(name).unwrap().version > installed.unwrap().version;
            let is_silent = outlook.reason == "UpToDate" && self.entries().any(|entry| is_newer(&entry.name));
            self.assert(!is_silent, || {
                "invariant 6: a newer version is listed, and nothing says why it is not taken".into()
            });
        }
        let is_fault = report.advanced.problem.as_ref().is_some_and(Problem::may_pass);
        self.assert(!is_fault || report.retries()[1], || "invariant 6: a refused step is not tried again".into());
        if let Standing::Gated(Gate { until: Some(_), .. }) = &report.advanced.standing {
            self.assert(report.advanced.wake.after.is_some(), || {
                "invariant 6: nothing wakes it when its gate opens".into()
            });
        }
    }

    /// What the preview announces is what then begins, and each way out leads out.
    fn check_forecasts(&self, report: &Report) {
        let mut calm = World { denies_writes: false, refuses_hops: false, ..self.world.clone() };
        calm.delete_failed_jobs();
        let is_valid = crate::decide::bundle::Config::parse(calm.spec.inline_config()).is_ok();
        if is_valid && !calm.spec.is_paused() && calm.spec.upgrade().settle_seconds == 0 {
            calm.maintain();
            let facts = calm.facts(&Planner::new(calm.situation()));
            let steps = preview(calm.situation(), &facts).steps.into_iter().take_while(|it| it.refusal.is_none());
            let announced =
                Vec::from_iter(steps.filter(|it| !it.needs_edit).map(|it| it.hop().map(|hop| hop.bundle.name.clone())));
            let begun =
                Vec::from_iter(calm.run(&[]).begun.iter().map(|it| it.hop().map(|hop| hop.bundle.name.clone())));
            self.assert(announced == begun, || {
                format!("invariant 8: {announced:?} is announced, but {begun:?} begins")
            });
        }
        for way in &self.world.status(report).ways_out {
            let mut freed = self.world.clone();
            let (mut begun, one_way) = (Vec::new(), freed.record.pending.as_ref().filter(|step| step.one_way).cloned());
            let after = freed.take(way).reconcile(&mut begun);
            let helps = !begun.is_empty() || freed.status(&after).conditions != self.world.status(report).conditions;
            self.assert(helps, || format!("the way out {way:?} changes nothing"));
            let goes_down = one_way.is_some_and(|step| {
                step.kind != StepKind::Install && begun.iter().any(|it| it.step.release.version < step.release.version)
            });
            self.assert(!goes_down, || format!("invariant 4: {way:?} leads back over a moved storage version"));
        }
    }
}

impl Checker {
    /// Follows every move that costs no depth. A circle among the controller's own moves would be an endless loop.
    fn explore(&mut self, start: State) {
        let mut starts = vec![start];
        while let Some(state) = starts.pop() {
            self.search(state, &mut starts);
        }
    }

    fn search(&mut self, state: State, starts: &mut Vec<State>) {
        let key = state.key();
        if let Some(is_open) = self.seen.get(&key) {
            return state.assert(!is_open, || "invariant 6: it loops".into());
        }
        self.seen.insert(key, true);
        let outcomes: &[Pods] = match state.world.pods {
            _ if state.world.deployed.is_empty() => &[],
            Pods::Starting => &[Pods::Healthy, Pods::Failed],
            Pods::Failed => &[Pods::Healthy],
            Pods::Healthy => &[],
        };
        for &pods in outcomes {
            let mut next = state.then(format!("the pods are {pods:?}"));
            next.world.pods = pods;
            self.search(next, starts);
        }
        for outcome in [HookOutcome::Completed(state.world.now), HookOutcome::Failed("it exits".into())] {
            let mut next = state.then(format!("the hook's Job ends as {outcome:?}"));
            if next.world.end_jobs(&outcome) {
                self.search(next, starts);
            }
        }
        // A write that is lost leaves the same state as a kill before it, and a lost reply as a kill after it.
        let mut killed = state.then("a kill, or a lost write or reply");
        killed.world.kill();
        starts.push(killed);
        if let Some(next) = self.step(&state, starts) {
            self.search(next, starts);
        }
        self.seen.insert(key, false);
        self.found.push(state);
    }

    /// The controller's next move. `None` if that ends its reconcile.
    fn step(&mut self, state: &State, starts: &mut Vec<State>) -> Option<State> {
        let mut next = state.clone();
        if state.world.maintained.is_none() {
            next.world.maintain();
            return Some(next);
        }
        match next.world.decide() {
            Decided::Refused => Some(next.then("a step is refused")),
            Decided::Wrote(Some(draft)) => {
                state.check_step(&draft);
                next.edited[1] = match draft.to {
                    Move::Hop(_) => Edited::default(),
                    Move::Reconfigure => next.edited[1],
                    Move::Back(_) => next.edited[0],
                };
                Some(next.then(format!("{:?} of {} begins", draft.step.kind, draft.step.release.version)))
            }
            Decided::Wrote(None) => {
                if next.world.record.pending.is_none() {
                    next.edited[0] = next.edited[1];
                    if state.world.record.pending.is_some() && !next.world.record.continued() {
                        state.check_end();
                    }
                }
                Some(next.then(format!("the record says {} is installed", next.world.installed_version())))
            }
            Decided::Stayed(_) => {
                // The controller has now seen that the selected channels list the running bundle.
                let has_seen = !next.world.spec.is_paused()
                    && (next.range().is_some() || next.world.spec.source.catalog.version.is_none());
                if has_seen && next.world.record.running().is_some_and(|running| next.is_listed(running)) {
                    next.edited[1].channels = false;
                    next.edited[0].channels &= next.world.record.pending.as_ref().is_some_and(|step| step.is_hop());
                }
                // What this reconcile saw may be out of date by now, so the checks are made after a fresh one.
                if self.followed.insert(next.key()) {
                    let mut rested = next.then("it reconciles again");
                    rested.world.reconcile(&mut Vec::new());
                    let record = rested.world.record.clone();
                    let report = rested.world.reconcile(&mut Vec::new());
                    rested.assert(rested.world.record == record, || "invariant 6: it writes again at rest".into());
                    rested.check_rest(&report);
                    rested.check_forecasts(&report);
                }
                starts.push(next);
                None
            }
        }
    }

    fn disturb(&self, state: &State, disturbance: &Disturbance) -> State {
        match disturbance {
            Disturbance::Edit(patch) => {
                let mut next = state.then(format!("the user edits {patch}"));
                next.world.edit(patch.clone());
                let (old, new) = (&state.world.spec.source.catalog, &next.world.spec.source.catalog);
                for edited in &mut next.edited {
                    edited.range |= old.version != new.version;
                    edited.channels |= old.channels != new.channels;
                }
                next
            }
            Disturbance::Publish(index) => {
                let mut next = state.then(format!("catalog {index} is published"));
                (next.catalog, next.world.sources) = (*index, self.catalogs[*index].clone());
                next
            }
            Disturbance::Cluster(what, change) => {
                let mut next = state.then(*what);
                change(&mut next.world);
                next
            }
        }
    }
}

const LOCKED: &str = "sha256:1111111111111111111111111111111111111111111111111111111111111111";
const VERSIONS: [&str; 6] = ["1.0.0", "1.1.0", "1.2.0", "1.3.0", "1.4.0", "2.0.0"];

fn disturbances(catalogs: usize) -> Vec<Disturbance> {
    let filter = |patch: Value| json!({"source": {"catalog": patch}});
    let upgrade = |patch: Value| json!({"upgrade": patch});
    let edits = [
        pin("1.0.0"),
        pin("1.1.0"),
        pin("1.3.0"),
        pin("2.0.0"),
        pin("!=1.1.0"),
        pin("1.1.0-rc.01"),
        filter(json!({"version": null})),
        filter(json!({"channels": ["stable"]})),
        filter(json!({"channels": ["fast"]})),
        filter(json!({"upgradeConstraintPolicy": "SelfCertified"})),
        upgrade(json!({"approval": "Manual", "approvedVersion": null})),
        upgrade(json!({"approval": "Manual", "approvedVersion": "1.1.0"})),
        upgrade(json!({"approval": "Automatic", "approvedVersion": null})),
        json!({"source": {"catalog": {"version": "<1.2.0"}}, "upgrade": {"allowDowngradeTo": "1.0.0"}}),
        filter(json!({"digests": {"1.1.0": LOCKED}})),
        upgrade(json!({"onFailure": "Rollback"})),
        upgrade(json!({"onFailure": "Continue"})),
        upgrade(json!({"settleSeconds": 60})),
        upgrade(json!({"hooks": {"before": "backup", "after": "smoke"}})),
        json!({"paused": true}),
        json!({"paused": null, "uninstall": {"policy": "Orphan"}}),
        config(json!({"deploymentConfig": {}})),
        config(json!({"typo": true})),
    ];
    type Change = fn(&mut World);
    let cluster: [(&str, Change); 7] = [
        ("healthy pods fail", |world| world.pods = if world.pods == Pods::Healthy { Pods::Failed } else { world.pods }),
        ("an object is edited while writes are denied", |world| {
            (world.has_drifted, world.denies_writes) = (true, true)
        }),
        ("hops are refused, or no longer", |world| world.refuses_hops ^= true),
        ("hops move a storage version", |world| world.is_one_way = true),
        ("the images are pushed again", |world| world.build += 1),
        ("the failed Jobs are deleted", World::delete_failed_jobs),
        ("time passes", |world| {
            let record = Arc::make_mut(&mut world.record);
            record.healthy_since = record.healthy_since.map(|_| at(-1000));
        }),
    ];
    let cluster = cluster.map(|(what, change)| Disturbance::Cluster(what, change));
    edits.map(Disturbance::Edit).into_iter().chain((0..catalogs).map(Disturbance::Publish)).chain(cluster).collect()
}

fn setting(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

/// Explores to `depth`, or to `MODEL_DEPTH` if that is set.
fn check(Scenario { catalogs, installed, spec }: Scenario, depth: usize) {
    let channels = |index: usize| Vec::from_iter(catalogs[index].iter().map(String::as_str));
    let down = Arc::new(Err(NoSources::NotServing("main".into())));
    let all = Vec::from_iter((0..catalogs.len()).map(|index| catalog(&channels(index))).chain([down]));
    let mut world = World::new(&channels(0));
    if let Some(version) = installed {
        world.edit(spec.clone()).edit(pin(version)).run(&[]);
        assert_eq!(world.installed_version(), version);
        world.edit(json!({"source": {"catalog": {"version": null}}}));
    }
    world.edit(spec.clone());
    let disturbances = disturbances(all.len());
    let mut checker = Checker { catalogs: all, seen: HashMap::new(), found: Vec::new(), followed: HashSet::new() };
    let start = State { world, catalog: 0, edited: [Edited { range: true, channels: false }; 2], trail: None };
    checker.explore(
        start.then(format!("{installed:?} is installed, the spec has {spec}, and the catalogs are {catalogs:?}")),
    );
    let depth = setting("MODEL_DEPTH", depth);
    for _ in 0..depth {
        for state in std::mem::take(&mut checker.found) {
            for disturbance in &disturbances {
                checker.explore(checker.disturb(&state, disturbance));
            }
        }
    }
    println!("{} states to depth {depth}", checker.seen.len());
}

fn scenario(catalogs: &[&[&str]], installed: Option<&'static str>, spec: Value) -> Scenario {
    let catalogs = catalogs.iter().map(|channels| channels.iter().map(ToString::to_string).collect()).collect();
    Scenario { catalogs, installed, spec }
}

#[test]
fn a_shorter_way_lies_below_the_pending_hop() {
    let graph = "stable: 1.0.0; 1.1.0 r=1.0.0; 1.3.0 [>=1.0.0 <1.3.0]; 1.4.0 r=1.3.0; 2.0.0 r=1.4.0 s=1.1.0";
    check(scenario(&[&[graph, "fast: 1.0.0; 1.1.0 r=1.0.0"]], Some("1.0.0"), pin("1.3.0")), 1);
}

#[test]
fn a_shortcut_passes_the_pending_hop() {
    let graph = "stable: 1.0.0; 1.1.0 r=1.0.0; 1.2.0 r=1.1.0; 2.0.0 r=1.2.0 s=1.0.0";
    let fixed = "stable: 1.0.0; 1.1.0 r=1.0.0; 1.2.0 r=1.0.0 s=1.1.0";
    check(
        scenario(&[&[graph, "fast: 1.0.0; 2.0.0 s=1.0.0"], &[fixed], &["stable: 1.0.0"]], Some("1.0.0"), pin("1.1.0")),
        1,
    );
}

#[test]
fn an_edge_points_down_and_bundles_change_channels() {
    let before = ["stable: 1.1.0 [>=1.0.0 <2.0.0]; 1.3.0 r=1.1.0", "fast: 1.3.0; 1.4.0 r=1.3.0"];
    let after = ["stable: 1.1.0 [>=1.0.0 <2.0.0]", "fast: 1.3.0; 1.4.0 r=1.3.0"];
    let swapped = ["stable: 1.3.0", "fast: 1.1.0 [>=1.0.0 <2.0.0]"];
    let spec = json!({"source": {"catalog": {"channels": ["stable"]}}});
    check(scenario(&[&before, &after, &swapped], Some("1.3.0"), spec), 2);
}

#[test]
fn a_first_install_is_approved_in_part() {
    let chain = "stable: 1.0.0; 1.1.0 r=1.0.0; 1.3.0 r=1.1.0";
    let spec = json!({"upgrade": {"approval": "Manual", "approvedVersion": "1.0.0"}});
    check(scenario(&[&[chain], &["stable: 1.1.0; 2.0.0 future"]], None, spec), 2);
}

#[test]
fn hops_fail_and_are_rolled_back() {
    let (chain, fixed) = ("stable: 1.0.0; 1.1.0 r=1.0.0; 1.3.0 r=1.1.0", "stable: 1.0.0; 1.2.0 s=1.0.0 s=1.1.0");
    check(scenario(&[&[chain], &[fixed]], Some("1.0.0"), json!({"upgrade": {"onFailure": "Rollback"}})), 1);
}

#[test]
fn hooks_hold_and_fail_hops() {
    let chain = "stable: 1.0.0; 1.1.0 r=1.0.0; 1.3.0 r=1.1.0";
    for on_failure in ["Hold", "Rollback", "Continue"] {
        let spec = json!({"upgrade": {"onFailure": on_failure, "hooks": {"before": "backup", "after": "smoke"}}});
        check(scenario(&[&[chain]], Some("1.0.0"), spec), 1);
    }
}

/// Two channels over five versions, with any `replaces`, `skips` and skipRange, upward or not.
#[test]
fn seeded_graphs() {
    for seed in 0..setting("MODEL_GRAPHS", 3) {
        let mut random = fastrand::Rng::with_seed(seed as u64);
        let mut channel = |name: &str| {
            let mut entries = vec!["1.0.0".to_owned()];
            for (index, version) in VERSIONS.iter().enumerate().skip(1) {
                let (lower, any) = (VERSIONS[random.usize(..index)], VERSIONS[random.usize(..6)]);
                let skips = ["", "", &format!("s={any}"), &format!("[>=1.0.0 <={any}]")][random.usize(..4)].to_owned();
                entries.extend((random.u8(..4) > 0).then(|| format!("{version} r={lower} {skips}")));
            }
            format!("{name}: {}", entries.join("; "))
        };
        let catalogs = Vec::from_iter((0..2).map(|_| vec![channel("stable"), channel("fast")]));
        let on_failure = ["Hold", "Rollback", "Continue"][seed % 3];
        let spec = json!({"source": {"catalog": {"channels": ["stable"]}}, "upgrade": {"onFailure": on_failure}});
        check(Scenario { catalogs, installed: Some("1.0.0"), spec }, 1);
    }
}
