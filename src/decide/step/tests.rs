use std::sync::Arc;

use serde_json::json;

use super::*;
use crate::api::UpgradeConfig;
use crate::fbc::PackageBuilder;
use crate::record::tests::at;
use crate::resolve::Source;

/// An extension on a cluster where applying always works, and only the versions in `crashing` are unhealthy.
struct World {
    spec: ClusterExtensionSpec,
    catalogs: Catalogs,
    record: Record,
    crashing: Vec<String>,
    one_way: bool,
    now: i64,
    /// The version of each step that began.
    applied: Vec<String>,
}

/// Each entry is a version, the one that it replaces, and the ones that it skips.
fn catalog(entries: &[(&str, &str, &[&str])], build: &str) -> Catalogs {
    let name = |version: &str| format!("db.v{version}");
    let mut package = PackageBuilder::new("db");
    let edges = entries.iter().map(|(version, replaces, skips)| {
        json!({"name": name(version), "replaces": name(replaces), "skips": Vec::from_iter(skips.iter().map(|v| name(v)))})
    });
    let channel = json!({"schema": "olm.channel", "package": "db", "name": "stable", "entries": Vec::from_iter(edges)});
    let bundles = entries.iter().map(|(version, ..)| {
        let properties = json!([{"type": "olm.package", "value": {"packageName": "db", "version": version}}]);
        let image = format!("registry.example/db@sha256:{version}{build}");
        json!({"schema": "olm.bundle", "package": "db", "name": name(version), "image": image, "properties": properties})
    });
    for document in [json!({"schema": "olm.package", "name": "db"}), channel].into_iter().chain(bundles) {
        package.add(document.to_string().as_bytes()).unwrap();
    }
    Catalogs::Read(vec![Source { catalog: "main".into(), priority: 0, package: Arc::new(package.finish().unwrap()) }])
}

const CHAIN: [(&str, &str, &[&str]); 3] = [("1.0.0", "", &[]), ("1.1.0", "1.0.0", &[]), ("1.2.0", "1.1.0", &[])];

impl World {
    /// 1.0.0 is installed, anything is allowed, and 1.1.0 crashes.
    fn new(on_failure: OnFailure) -> Self {
        let mut spec = ClusterExtensionSpec::default();
        spec.source.catalog.package_name = "db".into();
        spec.upgrade = Some(UpgradeConfig { on_failure, ..UpgradeConfig::default() });
        let (record, crashing) = (crate::record::tests::installed("1.0.0"), vec!["1.1.0".to_owned()]);
        Self { spec, catalogs: catalog(&CHAIN, ""), record, crashing, one_way: false, now: 0, applied: Vec::new() }
    }

    fn pin(&mut self, version: &str) -> &mut Self {
        self.spec.source.catalog.version = Some(version.into());
        self
    }

    fn installed(&self) -> String {
        self.record.installed.as_ref().unwrap().version.to_string()
    }

    fn run(&mut self) -> Standing {
        let (wish, mut health) = (Wish::of(&self.spec), None);
        for _ in 0..200 {
            let request = request(&self.spec, self.record.installed.as_ref()).unwrap();
            let mut route = Route::of(&request, &self.record, &self.catalogs);
            route.next_image = route.next().map(|hop| hop.bundle.image.clone());
            let (refused, now, record) = (Refused::default(), at(self.now), self.record.clone());
            let current = record.current().map(|release| release.version.to_string()).unwrap_or_default();
            match next(&Situation {
                record: &record,
                wish: &wish,
                route: &route,
                health: health.as_ref(),
                refused,
                now,
            }) {
                Action::Observe if self.crashing.contains(&current) => {
                    health = Some(Health::Failed("it crashes".into()))
                }
                Action::Observe => health = Some(Health::Healthy),
                Action::Begin(target) => {
                    let step = Step { began: now, one_way: self.one_way, ..target.draft(&record, &wish).unwrap() };
                    self.applied.push(step.release.version.to_string());
                    (self.record, health) = (target.begin(record, step, []), None);
                }
                Action::Commit(outcome) => (self.record, health) = (record.commit(outcome, now), None),
                Action::Amend(record) => self.record = *record,
                Action::Stay(standing) => return standing,
            }
        }
        panic!("it loops: {:?}", self.applied);
    }
}

#[test]
fn a_failed_hop_holds_and_points_both_ways() {
    let mut world = World::new(OnFailure::Hold);
    let Standing::Failed(message) = world.run() else { panic!() };
    assert!(
        message.contains("version to 1.0.0") && message.contains("db.v1.2.0, set spec.upgrade.onFailure to Continue")
    );
    world.crashing.clear();
    assert_eq!((world.run(), world.applied), (Standing::Reached, vec!["1.1.0".into(), "1.2.0".into()]));
}

#[test]
fn a_pending_step_is_dropped_for_the_user_but_not_for_the_catalog() {
    let mut world = World::new(OnFailure::Hold);
    world.run();
    for catalogs in
        [catalog(&CHAIN[..1], ""), Catalogs::NoneSelected("none".into()), Catalogs::Unreadable("down".into())]
    {
        world.catalogs = catalogs;
        assert!(matches!(world.run(), Standing::Failed(_)));
    }
    world.pin("1.0.0").run();
    assert_eq!((world.record.pending, world.applied), (None, vec!["1.1.0".into(), "1.0.0".into()]));
}

#[test]
fn a_fix_takes_a_pending_steps_place_only_if_it_succeeds_that_too() {
    let mut world = World::new(OnFailure::Hold);
    world.run();
    world.catalogs = catalog(&[CHAIN[0], CHAIN[1], ("1.2.0", "1.0.0", &[])], "");
    assert!(matches!(world.run(), Standing::Failed(_)));
    world.catalogs = catalog(&[CHAIN[0], CHAIN[1], ("1.2.0", "1.0.0", &["1.1.0"])], "");
    assert_eq!((world.run(), world.installed()), (Standing::Reached, "1.2.0".into()));
}

#[test]
fn a_rollback_is_retried_only_for_a_new_spec_or_a_new_image() {
    let mut world = World::new(OnFailure::Rollback);
    for _ in 0..3 {
        assert!(matches!(world.run(), Standing::RolledBack(_)));
    }
    assert_eq!(world.applied, ["1.1.0", "1.0.0"]);
    world.catalogs = catalog(&CHAIN, "-rebuilt");
    world.run();
    world.pin("1.1.0").run();
    assert_eq!(world.applied, ["1.1.0", "1.0.0"].repeat(3));
}

#[test]
fn a_one_way_step_and_a_first_install_hold_instead_of_rolling_back() {
    let mut world = World { one_way: true, ..World::new(OnFailure::Rollback) };
    assert!(
        matches!(world.run(), Standing::Failed(message) if message.contains("storage version") && !message.contains("go back"))
    );
    let mut world = World { record: Record::new("db", "ops"), ..World::new(OnFailure::Rollback) };
    assert!(matches!(world.pin("1.1.0").run(), Standing::Failed(_)));
    assert_eq!((world.pin("1.0.0").run(), world.applied), (Standing::Reached, vec!["1.1.0".into(), "1.0.0".into()]));
}

#[test]
fn continue_passes_through_a_failed_bundle_but_never_ends_on_one() {
    let mut world = World::new(OnFailure::Continue);
    assert!(matches!(world.pin("1.1.0").run(), Standing::Failed(_)));
    assert_eq!(world.installed(), "1.0.0");
    assert_eq!((world.pin("1.2.0").run(), world.installed()), (Standing::Reached, "1.2.0".into()));
}

#[test]
fn a_hop_must_stay_healthy_without_a_break() {
    let mut world = World { crashing: Vec::new(), now: 60, ..World::new(OnFailure::Hold) };
    world.spec.upgrade.as_mut().unwrap().settle_seconds = 60;
    assert!(matches!(world.run(), Standing::RollingOut(_, until) if until == Some(at(120))));
    (world.now, world.crashing) = (100, vec!["1.1.0".into()]);
    world.run();
    (world.now, world.crashing) = (130, Vec::new());
    assert!(matches!(world.run(), Standing::RollingOut(_, until) if until == Some(at(190))));
    world.now = 190;
    assert_eq!((world.run(), world.installed()), (Standing::Reached, "1.2.0".into()));
}

#[test]
fn a_bundle_that_does_not_settle_names_the_way_on_and_lets_the_user_go_down() {
    let mut world = World { record: crate::record::tests::installed("1.1.0"), ..World::new(OnFailure::Hold) };
    world.spec.upgrade.as_mut().unwrap().settle_seconds = 60;
    assert!(matches!(world.run(), Standing::RollingOut(why, _) if why.contains("it crashes. To go on regardless")));
    world.spec.source.catalog.upgrade_constraint_policy = crate::api::UpgradeConstraintPolicy::SelfCertified;
    assert_eq!((world.pin("1.0.0").run(), world.installed()), (Standing::Reached, "1.0.0".into()));
}

#[test]
fn a_config_that_was_rolled_back_with_its_hop_is_not_reported_as_reached() {
    let mut world = World::new(OnFailure::Rollback);
    world.spec.config = serde_json::from_value(json!({"configType": "Inline", "inline": {"n": 1}})).ok();
    world.run();
    world.catalogs = catalog(&CHAIN[..1], "");
    assert!(matches!(world.run(), Standing::RolledBack(_)));
}

#[test]
fn a_step_fails_at_its_own_deadline() {
    let mut world = World::new(OnFailure::Hold);
    world.spec.progress_deadline_minutes = Some(10);
    world.run();
    let (wish, route, health) = (Wish::of(&world.spec), Route::default(), Health::Unhealthy("waiting".into()));
    let (record, health, refused) = (&world.record, Some(&health), Refused::default());
    let at_second = |second| next(&Situation { record, wish: &wish, route: &route, health, refused, now: at(second) });
    assert!(matches!(at_second(599), Action::Stay(Standing::RollingOut(_, until)) if until == Some(at(600))));
    assert!(matches!(at_second(600), Action::Stay(Standing::Failed(_))));
}

#[test]
fn whatever_happens_it_comes_to_rest_within_what_was_approved() {
    let versions = ["1.0.0", "1.1.0", "1.2.0", "1.3.0", "1.4.0"];
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut world = World::new(OnFailure::Hold);
        for _ in 0..12 {
            let (any, upgrade) = (versions[random.usize(..5)], world.spec.upgrade.as_mut().unwrap());
            match random.u8(..8) {
                0 => world.spec.source.catalog.version = random.bool().then(|| any.into()),
                1 => {
                    upgrade.on_failure = [OnFailure::Hold, OnFailure::Rollback, OnFailure::Continue][random.usize(..3)]
                }
                2 => (upgrade.approval, upgrade.approved_version) = (crate::api::Approval::Manual, Some(any.into())),
                3 => world.crashing = versions.iter().filter(|_| random.bool()).map(ToString::to_string).collect(),
                4 => {
                    world.spec.config =
                        serde_json::from_value(json!({"configType": "Inline", "inline": {"n": any}})).ok()
                }
                5 => world.catalogs = Catalogs::Unreadable("down".into()),
                _ => {
                    let edge =
                        |at: usize| (versions[at], versions[random.usize(..=at)], &versions[random.usize(..=at)..at]);
                    world.catalogs = catalog(&Vec::from_iter((0..5).map(edge)), "");
                }
            }
            let before = world.record.clone();
            world.applied.clear();
            let standing = world.run();
            let approved = world.spec.upgrade().approved_version.unwrap_or("9".into());
            let known = |version: &String| before.releases().any(|release| release.version.to_string() == *version);
            assert!(world.applied.iter().all(|version| *version <= approved || known(version)), "seed {seed}");
            assert!(world.installed() >= before.installed.unwrap().version.to_string(), "seed {seed}");
            let settled = world.record.clone();
            assert_eq!((world.run(), &world.record), (standing, &settled), "seed {seed}");
        }
    }
}
