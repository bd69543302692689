//! Patches, ignored fields and windows, on the real API server.

use k8s_openapi::jiff::tz::Offset;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::bundles::inline;
use crate::rig::{self, Bundle, Extension, Scene};

fn install_at(scene: &Scene, version: &str, mut spec: Value) -> Extension {
    rig::merge(&mut spec, json!({"source": {"catalog": {"version": version}}}));
    let extension = scene.install(spec);
    extension.reaches(version);
    extension
}

fn event(extension: &Extension, words: &str) -> String {
    rig::eventually(words, || extension.events().into_iter().find(|event| event.contains(words)))
}

#[test]
fn a_patch_that_a_later_version_breaks_stops_that_hop_before_any_write() {
    let scene = Scene::shared();
    let with_settings = |version: &str| scene.bundle(version).config_map("settings");
    scene.publish([
        with_settings("1.0.0"),
        with_settings("1.1.0").replaces("1.0.0"),
        scene.bundle("1.2.0").replaces("1.1.0"),
    ]);
    let mut patch = json!({"target": {"kind": "ConfigMap"}, "patch": "data: {level: debug}"});
    let extension = install_at(&scene, "1.0.0", inline(json!({"patches": [patch]})));
    let refusal =
        format!("patches[0] does not apply to {}.v1.2.0: its target {{kind: ConfigMap}} matches nothing", scene.name);

    let mut plan = scene.ratline();
    plan.args(["plan", "-e", &scene.name, "--version", "1.2.0", "--strict", "--plain-http"]);
    let plan = plan.arg(scene.image_prefix().split('/').next().unwrap()).output().unwrap();
    let printed = String::from_utf8_lossy(&[plan.stdout, plan.stderr].concat()).into_owned();
    assert!(plan.status.code() == Some(1) && printed.contains(&refusal), "{printed}");

    extension.pin("1.2.0");
    assert!(extension.says("Progressing", &refusal).is("False/InvalidConfiguration"));
    assert_eq!(
        (extension.history(), scene.deployed().unwrap()),
        (vec!["1.0.0".into(), "1.1.0".into()], "1.1.0".into())
    );
    assert_eq!(
        scene.object("ConfigMap", &scene.within("settings"))["data"],
        json!({"level": "debug", "version": "1.1.0"})
    );
    patch["optional"] = json!(true);
    extension.edit(inline(json!({"patches": [patch]})));
    extension.reaches("1.2.0");

    let generation = scene.deployment().unwrap()["metadata"]["generation"].take();
    for (typo, words) in [
        ("replica: 3", "the cluster knows no field .spec.replica;"),
        ("replicas: three", "expected numeric"),
        ("replicas: -1", "must be greater than or equal to 0"),
    ] {
        extension.edit(inline(
            json!({"patches": [{"target": {"kind": "Deployment"}, "patch": format!("spec: {{{typo}}}")}]}),
        ));
        assert!(extension.says("Progressing", words).is("False/InvalidConfiguration"));
    }
    assert_eq!(scene.deployment().unwrap()["metadata"]["generation"], generation);
}

#[test]
fn ignored_fields_cause_no_write_and_outlast_a_restart_a_hop_and_a_recreation() {
    let scene = Scene::private();
    let bundle = |version: &str| -> Bundle {
        let secret =
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login"}, "data": {"token": ""}});
        scene
            .bundle(version)
            .config_map("settings")
            .manifest(secret)
            .edit_deployment(|spec| spec["replicas"] = json!(1))
    };
    let with_new_selector = bundle("1.2.0").replaces("1.1.0").edit_deployment(|spec| {
        spec["selector"]["matchLabels"]["tier"] = json!("new");
        spec["template"]["metadata"]["labels"]["tier"] = json!("new");
    });
    scene.publish([bundle("1.0.0"), bundle("1.1.0").replaces("1.0.0"), with_new_selector]);
    let ignore = json!([
        {"target": {"kind": "Deployment"}, "paths": ["/spec/replicas"]},
        {"target": {"kind": "ConfigMap|Secret"}, "paths": ["/data/version", "/data/token"]},
    ]);
    let extension = install_at(&scene, "1.0.0", inline(json!({"ignore": ignore})));
    let (operator, settings, login) = (scene.within(&scene.name), scene.within("settings"), scene.within("login"));
    assert_eq!(scene.object("ConfigMap", &settings)["data"]["version"], "1.0.0");
    scene.rests(1);

    let before = scene.writes().len();
    let writes = |resources: &[&str]| {
        Vec::from_iter(scene.writes().split_off(before).into_iter().filter(|it| resources.contains(&&*it.resource)))
    };
    scene.patch("Deployment", &format!("{operator}/scale"), json!({"spec": {"replicas": 3}}));
    scene.patch("ConfigMap", &settings, json!({"data": {"version": "mine"}}));
    scene.patch("Secret", &login, json!({"stringData": {"token": "mine"}}));
    let edits_stand = || {
        assert_eq!(scene.deployment().unwrap()["spec"]["replicas"], 3);
        assert_eq!(scene.object("ConfigMap", &settings)["data"]["version"], "mine");
        assert_eq!(scene.object("Secret", &login)["data"]["token"], "bWluZQ==");
    };
    rig::until("three replicas", || scene.deployment().unwrap()["status"]["availableReplicas"] == 3);
    scene.rests(1);
    scene.controller().restart();
    scene.rests(2);
    edits_stand();
    assert_eq!(writes(&["deployments", "configmaps", "secrets", "events"]), []);

    let uid = scene.deployment().unwrap()["metadata"]["uid"].take();
    for version in ["1.1.0", "1.2.0"] {
        extension.pin(version);
        extension.reaches(version);
        edits_stand();
    }
    assert_ne!(scene.deployment().unwrap()["metadata"]["uid"], uid);
    assert!(writes(&["configmaps", "secrets"]).iter().all(|write| write.namespace != scene.name));

    // The rest of the object is still repaired.
    let image =
        json!({"spec": {"template": {"spec": {"containers": [{"name": "manager", "image": "example.com/x:9"}]}}}});
    scene.patch("Deployment", &operator, image);
    event(&extension, "/spec/template/spec/containers/0/image (changed by");
    assert_eq!(scene.deployed().unwrap(), "1.2.0");
    edits_stand();
}

#[test]
fn a_repair_says_who_changed_what_and_its_entry_ends_the_repairs() {
    let scene = Scene::shared();
    scene.publish([scene.bundle("1.0.0").config_map("log.in")]);
    let (extension, login) = (scene.install_at("1.0.0"), scene.within("log.in"));
    let fill = || {
        scene.kubectl(&["-n", &scene.name, "patch", "configmap", "log.in", "-p", r#"{"data":{"version":"hunter2"}}"#])
    };
    fill();
    let said =
        event(&extension, &format!("Repaired: restored ConfigMap {login}: /data/version (changed by kubectl-patch)"));
    let labels = format!(
        r#"extension="{}",object="ConfigMap {login}",field="/data/version",manager="kubectl-patch""#,
        scene.name
    );
    assert!(scene.controller().metrics().contains(&format!("ratline_repairs_total{{{labels}}} 1")));
    let told = [said.clone(), scene.controller().log(), scene.controller().metrics()].concat();
    assert!(!told.contains("hunter2"));

    scene.delete("ConfigMap", &login);
    event(&extension, &format!("Repaired: recreated ConfigMap {login}"));

    let entry: Value = serde_json::from_str(said.split_once("spec.config.inline.ignore: ").unwrap().1).unwrap();
    extension.edit(inline(json!({"ignore": [entry]})));
    extension.reaches("1.0.0");
    fill();
    rig::stays(2, "the value", || scene.object("ConfigMap", &login)["data"]["version"] == "hunter2");
    extension.uninstall();
}

#[test]
fn a_hop_waits_for_its_window_while_repair_goes_on() {
    // India has no daylight saving.
    let window = |at: Timestamp, zone: &str| {
        let clock = Offset::from_seconds(5 * 3600 + 1800).unwrap().to_datetime(at);
        let schedule = format!("{} {} * * *", clock.minute(), clock.hour());
        json!({"upgrade": {"windows": [{"schedule": schedule, "durationMinutes": 30, "timeZone": zone}]}})
    };
    let minute_after =
        |seconds: i64| Timestamp::from_second((Timestamp::now().as_second() + seconds) / 60 * 60 + 60).unwrap();
    let (scene, later) = (Scene::shared(), minute_after(6 * 3600));
    scene.publish(scene.chain(&["1.0.0", "1.1.0"]));
    let extension = install_at(&scene, "1.0.0", window(later, "Asia/Kolkata"));

    extension.pin("1.1.0");
    assert!(extension.shows("UpgradeAvailable", "True/AwaitingWindow").contains(&later.to_string()));
    let uid = scene.deployment().unwrap()["metadata"]["uid"].take();
    scene.delete("Deployment", &scene.within(&scene.name));
    rig::until("the repair", || scene.deployment().is_some_and(|it| it["metadata"]["uid"] != uid));

    extension.edit(window(Timestamp::now() - SignedDuration::from_mins(1), "Asia/Kolkatta"));
    assert!(extension.shows("Progressing", "False/InvalidConfiguration").contains("did you mean \"Asia/Kolkata\"?"));
    assert_eq!(extension.history(), ["1.0.0"]);

    let soon = minute_after(2);
    extension.edit(window(soon, "Asia/Kolkata"));
    rig::until("the hop", || scene.deployed().unwrap() == "1.1.0");
    assert!(Timestamp::now() >= soon);
    extension.reaches("1.1.0");
}

#[test]
fn the_status_names_typos_broken_catalogs_deprecation_and_a_deleted_namespace() {
    let scene = Scene::shared();
    let status = || scene.ratline().args(["status", &scene.name, "--strict"]).output().unwrap().status.code();
    let shows = |line: String| rig::until(&line, || scene.controller().metrics().contains(&line));
    scene.apply(&scene.catalog_manifest(&scene.name, &format!("{}/absent:v1", scene.image_prefix()), json!({})));
    let typo = scene.install_as(&scene.named("typo"), &format!("{}x", scene.name), json!({}));
    let extension = scene.install(json!({}));
    assert!(extension.says("Progressing", "is not being served: ").message.contains("absent:v1"));
    shows(format!(r#"ratline_catalog_serving{{catalog="{}"}} 0"#, scene.name));
    assert_eq!(status(), Some(1));

    scene.publish([scene.bundle("1.0.0").deprecated("too old")]);
    extension.reaches("1.0.0");
    let hint = format!("did you mean {:?}?", scene.name);
    typo.says("Progressing", &hint);
    typo.uninstall();
    let dir = tempfile::tempdir().unwrap();
    rig::write_files(dir.path(), &rig::Catalog::from([scene.bundle("1.0.0")]).files("example.com"));
    for command in [&["plan", "--package"][..], &["graph"], &["install", "--export", "-n", "ops"]] {
        let run = rig::ratline()
            .args(command)
            .args([&format!("{}x", scene.name), "--catalog"])
            .arg(dir.path())
            .output()
            .unwrap();
        assert!(!run.status.success() && String::from_utf8_lossy(&run.stderr).contains(&hint), "{run:?}");
    }
    assert_eq!(status(), Some(0));
    shows(format!(r#"ratline_catalog_serving{{catalog="{}"}} 1"#, scene.name));
    shows(format!(r#"ratline_extension_deprecated{{extension="{}"}} 1"#, scene.name));
    let list = rig::output(scene.ratline().arg("status"));
    assert!(
        list.lines().any(|row| row.starts_with(&format!("{} ", scene.name)) && row.ends_with("deprecated")),
        "{list}"
    );

    scene.delete("Namespace", &scene.name);
    extension.says("Progressing", &format!("namespace {:?} ", scene.name));
    assert_eq!(status(), Some(1));
    extension.uninstall();
}

mod corpus {
    use serde_json::json;

    use crate::rig::{Bundle, Scene, corpus, items, output, ratline};

    #[test]
    fn a_search_for_postgres_finds_cloudnative_pg_by_its_keywords() {
        let bundle = Bundle::from_dir(&corpus::dir("chains").join("cloudnative-pg/1.27.1"));
        let csv = Bundle::csv_in(&bundle.files());
        let named = Bundle::sample("zalando-postgres", "1.0.0");
        let mentions =
            Bundle::sample("backups", "1.0.0").property("olm.csv.metadata", json!({"description": "For Postgres"}));
        let bundles = vec![
            bundle.property("olm.csv.metadata", csv["spec"].clone()),
            named,
            mentions,
            Bundle::sample("other", "1.0.0"),
        ];
        let dir = tempfile::tempdir().unwrap();
        crate::rig::write_files(dir.path(), &crate::rig::Catalog::from(bundles).files("example.com"));
        let table = output(ratline().args(["search", "postgres", "--catalog"]).arg(dir.path()));
        let found = Vec::from_iter(table.lines().skip(1).filter_map(|row| row.split(' ').next()));
        assert_eq!(found, ["zalando-postgres", "cloudnative-pg", "backups"]);
        let typo = ratline().args(["search", "cloudnativ-pg", "--catalog"]).arg(dir.path()).output().unwrap();
        assert!(String::from_utf8_lossy(&typo.stderr).contains("did you mean \"cloudnative-pg\"?"));
    }

    #[test]
    fn cert_manager_keeps_an_argument_and_three_webhook_replicas_over_six_versions() {
        let scene = Scene::private();
        let folders = corpus::folders(&corpus::dir("chains").join("cert-manager"));
        let mut bundles = Vec::from_iter(folders.iter().map(|dir| Bundle::from_dir(dir)));
        for at in 1..bundles.len() {
            bundles[at].entry = json!({"name": bundles[at].name, "replaces": bundles[at - 1].name});
        }
        let versions = Vec::from_iter(bundles.iter().map(|bundle| bundle.version.clone()));
        scene.publish(bundles);
        let patches = json!([
            {"target": {"kind": "Deployment", "name": "cert-manager"},
             "patch": "- {op: add, path: /spec/template/spec/containers/0/args/-, value: --enable-gateway-api}"},
            {"patch": "{kind: Deployment, metadata: {name: cert-manager-webhook}, spec: {replicas: 3}}"},
        ]);
        let config = json!({"configType": "Inline", "inline": {"patches": patches}});
        let spec = json!({"source": {"catalog": {"version": versions[0]}}, "config": config});
        let extension = scene.install_as(&scene.name, "cert-manager", spec);
        for version in &versions {
            extension.pin(version);
            extension.reaches(version);
            let spec = |name: &str| scene.object("Deployment", &scene.within(name))["spec"].take();
            let container = spec("cert-manager")["template"]["spec"]["containers"][0].take();
            assert_eq!(items(&container["args"]).last().unwrap(), "--enable-gateway-api", "{version}");
            assert_eq!(
                [&spec("cert-manager-webhook")["replicas"], &spec("cert-manager-cainjector")["replicas"]],
                [3, 1]
            );
        }
        assert_eq!((extension.history(), 6), (versions.clone(), versions.len()));
    }
}
