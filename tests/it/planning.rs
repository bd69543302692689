//! `ratline plan` and `ratline status` give the controller's answers.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::rig::{self, Bundle, Catalog, Cluster, Controller, Extension, Scene, items, text};

pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

pub fn run(mut command: std::process::Command, line: &str) -> Ran {
    let output = command.args(line.split(' ')).output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Ran { code: output.status.code().unwrap(), stdout, stderr }
}

pub fn plan(scene: &Scene, flags: &str) -> Ran {
    run(scene.ratline(), &format!("plan {flags} --plain-http {}", scene.registry_proxy.address))
}

impl Ran {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("{}", self.stderr))
    }
}

pub fn save(scene: &Scene, documents: &[Value]) -> String {
    let file = scene.dir.join(format!("{}-{}.yaml", scene.name, fastrand::u32(..)));
    std::fs::write(&file, String::from_iter(documents.iter().map(|document| format!("---\n{document}\n")))).unwrap();
    file.display().to_string()
}

/// With rights in its namespace, so that its scope decides which roles it gets.
fn scoped(bundle: Bundle) -> Bundle {
    let rules = json!([{"apiGroups": [""], "resources": ["secrets"], "verbs": ["get"]}]);
    let permissions = json!([{"serviceAccountName": bundle.package, "rules": rules}]);
    bundle
        .install_modes(&["AllNamespaces", "OwnNamespace"])
        .edit_csv(|csv| csv["spec"]["install"]["spec"]["permissions"] = permissions)
}

#[test]
fn a_scope_that_widens_along_with_a_hop_shows_in_the_plan() {
    let scene = Scene::shared();
    scene.publish(scene.chain(&["1.0.0", "1.1.0"]).into_iter().map(scoped));
    let config = json!({"configType": "Inline", "inline": {"watchNamespace": scene.name}});
    scene.install(json!({"source": {"catalog": {"version": "1.0.0"}}, "config": config})).reaches("1.0.0");
    let file = save(&scene, &[scene.extension_manifest(&scene.name, &scene.name, json!({}))]);
    let step = plan(&scene, &format!("-f {file} --diff --strict -o json")).json()["steps"][0].take();
    let gained = items(&step["rbacGained"]).iter().filter(|rule| text(&rule["namespace"]).is_empty());
    assert!(gained.clone().any(|rule| rule.to_string().contains("secrets")), "{step}");
    let values = items(&step["changed"]).iter().flat_map(|object| items(&object["values"]));
    let image = |version: &str| json!(format!("example.com/{}:{version}", scene.name));
    assert!(values.clone().any(|change| change["old"] == image("1.0.0") && change["new"] == image("1.1.0")), "{step}");
}

#[test]
fn a_step_that_the_controller_refuses_is_refused_in_the_same_words() {
    let stranger = |scene: &Scene| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": scene.name, "name": "taken"}});
    for words in ["waiting for what it requires", "already exists", "lacks these rights", "runs again"] {
        let scene = Scene::shared();
        let (mut next, mut spec) =
            (scene.bundle("1.1.0").replaces("1.0.0"), json!({"source": {"catalog": {"version": "1.1.0"}}}));
        match words {
            "already exists" => next = (scene.apply(&stranger(&scene)), next.config_map("taken")).1,
            "runs again" => (next, spec["upgrade"]) = (next.crashing(2), json!({"onFailure": "Rollback"})),
            "lacks these rights" => spec["serviceAccount"] = json!({"name": "default"}),
            _ => {
                next = next.property("olm.package.required", json!({"packageName": "absent", "versionRange": ">0.0.0"}))
            }
        }
        scene.publish([scene.bundle("1.0.0"), next]);
        let extension = scene.install_at("1.0.0");
        scene.object("ServiceAccount", &scene.within("default"));
        extension.edit(spec);
        let said = extension.says("Progressing", words).message;
        let (lenient, strict) =
            (plan(&scene, &format!("-e {} -o json", scene.name)), plan(&scene, &format!("-e {} --strict", scene.name)));
        assert_eq!((text(&lenient.json()["steps"][0]["refused"]), lenient.code), (said, 0));
        assert!(
            strict.code == 1 && strict.stdout.contains("refused") && strict.stderr.contains(words),
            "{}",
            strict.stderr
        );
    }
}

/// By kind, namespace and name: all that an apply sets of each object that the record lists.
fn objects(scene: &Scene, extension: &Extension) -> BTreeMap<String, Value> {
    let inventory = extension.record().unwrap().release["inventory"].take();
    let read = |item: &Value| {
        let mut object =
            scene.object(&text(&item["kind"]), &format!("{}/{}", text(&item["namespace"]), text(&item["name"])));
        (object["metadata"], object["status"]) = (Value::Null, Value::Null);
        (key(item), object)
    };
    items(&inventory).iter().map(read).collect()
}

fn key(object: &Value) -> String {
    ["kind", "namespace", "name"].map(|part| text(&object[part])).join(" ")
}

#[test]
fn what_a_plan_announces_is_what_the_controller_then_writes() {
    let versions = ["1.0.0", "1.1.0", "1.2.0", "1.3.0", "1.4.0"];
    for seed in 0..3 {
        let (scene, mut random) = (Scene::shared(), fastrand::Rng::with_seed(seed));
        let bundle = |(index, bundle): (usize, Bundle)| {
            let mut bundle = scoped(bundle).config_map(["a", "b"][random.usize(..2)]);
            bundle = if random.bool() { bundle.webhook("validate") } else { bundle };
            if index > 1 && random.bool() { bundle.skips(&[versions[random.usize(..index - 1)]]) } else { bundle }
        };
        scene.publish(Vec::from_iter(scene.chain(&versions).into_iter().enumerate().map(bundle)));
        let extension = scene.install_at("1.0.0");
        for target in [versions[random.usize(..4)], versions[4]] {
            let level = json!({"env": [{"name": "LEVEL", "value": random.u8(..).to_string()}]});
            let inline = json!({"watchNamespace": random.bool().then_some(&scene.name), "deploymentConfig": level});
            let config = json!({"configType": "Inline", "inline": inline});
            extension.edit(json!({"paused": true, "source": {"catalog": {"version": target}}, "config": config}));
            extension.shows("Progressing", "False/Paused");
            let announced = plan(&scene, &format!("-e {} --diff -o json", scene.name)).json();
            let (before, past) = (objects(&scene, &extension), extension.history());
            extension.edit(json!({"paused": false}));
            extension.reaches(target);

            let hops = Vec::from_iter(items(&announced["steps"]).iter().map(|step| text(&step["version"])));
            assert_eq!(extension.history(), [past, hops].concat(), "seed {seed}");
            let (mut keys, mut touched) = (BTreeSet::from_iter(before.keys().cloned()), BTreeSet::new());
            let after = objects(&scene, &extension);
            let steps = [items(&announced["changes"]), items(&announced["steps"])].concat();
            for step in &steps {
                keys.extend(items(&step["added"]).iter().map(key));
                keys.retain(|held| !items(&step["removed"]).iter().map(key).any(|removed| removed == *held));
                touched.extend([items(&step["added"]), items(&step["changed"])].concat().iter().map(key));
            }
            assert_eq!(keys, BTreeSet::from_iter(after.keys().cloned()), "seed {seed}");
            let written = after.iter().filter(|(key, object)| before.get(*key) != Some(object));
            assert_eq!(Vec::from_iter(written.filter(|(key, _)| !touched.contains(*key))), [], "seed {seed}");
            for changed in items(&steps.last().unwrap()["changed"]) {
                for change in items(&changed["values"])
                    .iter()
                    .filter(|change| change["new"].is_string() && change["new"] != "(masked)")
                {
                    let pointer = text(&change["path"]).replace(['.', '['], "/").replace(']', "");
                    assert_eq!(after[&key(changed)].pointer(&pointer), Some(&change["new"]), "seed {seed}");
                }
            }
        }
    }
}

#[test]
fn files_are_planned_without_a_cluster_and_strict_fails_on_any_hop_ahead() {
    let scene = Scene::on(&Cluster::shared());
    let needs = json!({"packageName": "lib", "versionRange": ">=1.0.0"});
    let reference = scene.push(Catalog::from([
        scene.bundle("1.0.0"),
        scene.bundle("1.1.0").replaces("1.0.0").deprecated("it leaks").property("olm.package.required", needs),
        scene.bundle("1.2.0").replaces("1.1.0").channels(&["beta"]).crd_versions(&["v2"]),
    ]));
    let plan = |spec: Value, flags: &str| {
        let mut extension = scene.extension_manifest("db", &scene.name, spec);
        extension["status"] =
            json!({"install": {"bundle": {"name": format!("{}.v1.0.0", scene.name), "version": "1.0.0"}}});
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "other"}});
        let file = save(&scene, &[namespace, scene.catalog_manifest("main", &reference, json!({})), extension]);
        run(rig::ratline(), &format!("plan -f {file} {flags} --plain-http {}", scene.registry_proxy.address))
    };

    let in_beta = json!({"source": {"catalog": {"version": "1.2.0"}}});
    let unsafe_ahead = plan(in_beta.clone(), "--strict -o json");
    let steps = unsafe_ahead.json()["steps"].take();
    assert_eq!(
        (&steps[0]["extension"], &steps[0]["deprecated"], &steps[0]["refused"]),
        (&json!("db"), &json!("it leaks"), &Value::Null)
    );
    assert_eq!(steps[0]["requirements"], json!([{"requirement": "package lib >=1.0.0", "met": null}]));
    assert!(unsafe_ahead.code == 1 && text(&steps[1]["refused"]).contains("v1"), "{steps}");
    assert!(unsafe_ahead.stderr.contains("is not in the package's default channel"));
    assert_eq!(plan(in_beta, "-o json").code, 0);

    let mut approved = json!({"upgrade": {"approval": "Manual", "approvedVersion": "1.1.0"}});
    approved["source"] = json!({"catalog": {"version": "1.2.0"}});
    let (gated, table) = (plan(approved.clone(), "--strict --diff -o json"), plan(approved, "--diff"));
    assert_eq!((gated.code, items(&gated.json()["steps"]).len()), (0, 1));
    assert_eq!(gated.json()["gated"][0]["gate"]["reason"], "AwaitingApproval");
    assert!(table.stdout.contains("Hop 2, to 1.2.0 (gated)"), "{}", table.stdout);

    assert_eq!(plan(json!({}), "--installed 1.2.0 -o json").json(), json!({"steps": []}));
    let left_empty = json!({"schedule": "0 1 * * *", "durationMinutes": 60, "timeZone": null});
    assert_eq!(plan(json!({"upgrade": {"windows": [left_empty]}}), "-o json").code, 0);
    for (spec, words) in [
        (json!({"upgrade": {"aproval": "Manual"}}), "unknown field spec.upgrade.aproval"),
        (json!({"namespace": "A"}), "DNS1123"),
    ] {
        let refused = plan(spec, "--strict");
        assert!(refused.code == 1 && refused.stderr.contains(words), "{}", refused.stderr);
    }
}

#[test]
fn one_extension_in_the_files_meets_what_another_requires() {
    let scene = Scene::shared();
    let library = scene.named("lib");
    let api = json!({"group": format!("{library}.example.com"), "version": "v1", "kind": "Widget"});
    let user = scene.bundle("1.0.0").property("olm.gvk.required", api.clone());
    let user = user.property("olm.package.required", json!({"packageName": library, "versionRange": ">=1.0.0"}));
    scene.publish([user, Bundle::sample(&library, "1.0.0").property("olm.gvk", api)]);
    scene.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": scene.name}}));
    let extensions = [&scene.name, &library].map(|name| scene.extension_manifest(name, name, json!({})));
    for (count, is_met) in [(1, false), (2, true)] {
        let planned = plan(&scene, &format!("-f {} --strict -o json", save(&scene, &extensions[..count])));
        let step = planned.json()["steps"][0].take();
        let met = Vec::from_iter(items(&step["requirements"]).iter().map(|it| it["met"] == true));
        assert_eq!((planned.code == 0, met), (is_met, vec![is_met; 2]), "{step} {}", planned.stderr);
    }
}

#[test]
fn a_file_gives_the_same_plan_however_it_is_saved() {
    let scene = Scene::on(&Cluster::shared());
    let reference = scene.push(scene.chain(&["1.0.0", "1.1.0"]));
    let objects =
        [scene.catalog_manifest("main", &reference, json!({})), scene.extension_manifest("db", &scene.name, json!({}))];
    let [catalog, extension] = objects.each_ref().map(|object| serde_yaml::to_string(object).unwrap());
    let clean = format!("{catalog}---\n{extension}");
    for saved in [
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        format!("# operators\n---\n---\n{extension}--- # where from\n{catalog}---\n"),
        json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string(),
        clean,
    ] {
        let file = scene.dir.join(format!("{}.yaml", scene.name));
        std::fs::write(&file, &saved).unwrap();
        let flags = format!("--installed 1.0.0 -o json --plain-http {}", scene.registry_proxy.address);
        let steps = run(rig::ratline(), &format!("plan -f {} {flags}", file.display())).json()["steps"].take();
        let bundle = format!("{}.v1.1.0", scene.name);
        assert_eq!(
            steps,
            json!([{"extension": "db", "bundle": bundle, "version": "1.1.0", "edge": "replaces"}]),
            "{saved}"
        );
    }
}

#[test]
fn status_offers_no_way_back_over_a_moved_storage_version() {
    let scene = Scene::shared();
    scene.publish([
        scene.bundle("1.0.0"),
        scene.bundle("1.1.0").replaces("1.0.0").crd_versions(&["v1", "v2"]).crashing(2),
    ]);
    let extension = scene.install_at("1.0.0");
    extension.pin("1.1.0");
    extension.shows("Progressing", "False/ProgressDeadlineExceeded");
    let stuck = run(scene.ratline(), &format!("status {} -o json", scene.name)).json()["stuck"].take();
    assert!(text(&stuck["why"]).contains("has failed") && stuck["edits"] == json!([]), "{stuck}");
}

#[test]
fn status_says_when_no_controller_is_there_and_does_not_call_an_approval_stuck() {
    let cluster = Cluster::private();
    let scene = Scene::on(&cluster).under(&Controller::on(&cluster).start());
    scene.publish(scene.chain(&["1.0.0", "1.1.0"]));
    scene.install(json!({"upgrade": {"approval": "Manual", "approvedVersion": "1.0.0"}})).reaches("1.0.0");
    let status = |flags: &str| run(scene.ratline(), &format!("status {}{flags}", scene.name));
    let waiting = status("").stdout;
    assert!(waiting.contains("is waiting:") && waiting.contains("Healthy:") && !waiting.contains("stuck"), "{waiting}");
    assert_eq!(status(" -o json").json()["stuck"]["edits"][0]["to"], "approve it");

    scene.controller().kill();
    rig::until("the status to be called stale", || status(" -o json").json()["stale"] == true);
    let stale = status("").stdout;
    assert!(stale.contains("these facts are stale") && !stale.contains("Healthy:"), "{stale}");
}
