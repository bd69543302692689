//! `plan -f --strict` never passes what it has not checked.

use std::fs;

use serde_json::{Value, json};

use crate::planning::{Ran, plan, run, save};
use crate::rig::{self, Bundle, Catalog, Cluster, Scene, items};

#[track_caller]
fn fails(ran: &Ran, words: &[&str]) {
    assert!(ran.code == 1 && words.iter().all(|word| ran.stderr.contains(word)), "{words:?}: {}", ran.stderr);
}

/// A folder with a catalog of `db` in `catalog/`, its bundles in `bundles/` and an extension in `git/db.yaml`.
fn workspace() -> tempfile::TempDir {
    let dir = tempfile::tempdir().unwrap();
    let bundles = Bundle::chain("db", &["1.0.0", "1.1.0"]);
    for bundle in &bundles {
        rig::write_files(&dir.path().join("bundles").join(&bundle.version), &bundle.files());
    }
    rig::write_files(&dir.path().join("catalog"), &Catalog::from(bundles).files("example.com"));
    fs::create_dir_all(dir.path().join("git/.hidden")).unwrap();
    fs::write(dir.path().join("git/.hidden/broken.yaml"), "{{").unwrap();
    fs::write(dir.path().join("git/README.md"), "{{").unwrap();
    fs::write(dir.path().join("git/db.yaml"), EXTENSION).unwrap();
    dir
}

const EXTENSION: &str = "apiVersion: olm.operatorframework.io/v1
kind: ClusterExtension
metadata: {name: db}
spec:
  namespace: db
  source: {sourceType: Catalog, catalog: {packageName: db}}
";

fn offline(dir: &tempfile::TempDir, kubeconfig: &str, flags: &str) -> Ran {
    let mut command = rig::ratline();
    command.current_dir(dir.path()).env("KUBECONFIG", kubeconfig);
    run(command, format!("plan -f git --catalog catalog --bundles bundles {flags}").trim())
}

#[test]
fn without_a_cluster_a_first_install_must_be_meant_and_a_damaged_kubeconfig_is_not_none() {
    let dir = workspace();
    for absent in ["/dev/null", "absent"] {
        fails(&offline(&dir, absent, "--strict"), &["checked as a first install", "--first-install"]);
    }
    let lenient = offline(&dir, "/dev/null", "");
    assert!(lenient.code == 0 && lenient.stderr.contains("checked as a first install"), "{}", lenient.stderr);
    for flags in ["--strict --first-install", "--strict --installed 1.0.0"] {
        let passed = offline(&dir, "/dev/null", flags);
        assert_eq!((passed.code, passed.stderr.as_str()), (0, ""));
    }
    let cluster = Cluster::shared();
    let mut expired: Value = serde_yaml::from_slice(&fs::read(cluster.kubeconfig()).unwrap()).unwrap();
    expired["users"][0]["user"] = json!({"token": "expired"});
    for damaged in ["clusters: [".to_owned(), "current-context: gone".to_owned(), expired.to_string()] {
        fs::write(dir.path().join("kubeconfig"), damaged).unwrap();
        for flags in ["", "--strict --first-install", "--strict --installed 1.0.0"] {
            fails(&offline(&dir, "kubeconfig", flags), &["to plan without the cluster"]);
        }
    }
}

#[test]
fn a_file_that_does_not_say_what_it_seems_to_is_refused_by_name() {
    let dir = workspace();
    let other = EXTENSION.replace("{name: db}", "{name: other}");
    for (content, words) in [
        (other.replace("ClusterExtension", "ClusterExtention"), "no kind \"ClusterExtention\""),
        (other.replace("framework", "framwork"), "its apiVersion is not"),
        (other.clone() + "upgrade: {approval: Manual}\n", "unknown field upgrade"),
        (other.clone() + &other, "line 7: the key \"apiVersion\" is repeated"),
        (EXTENSION.to_owned(), "here and in git/db.yaml"),
    ] {
        fs::write(dir.path().join("git/more.yml"), content).unwrap();
        fails(&offline(&dir, "/dev/null", "--strict --first-install"), &["git/more.yml", words]);
    }
}

#[test]
fn a_backup_in_a_catalog_folder_is_named_beside_its_original() {
    let dir = workspace();
    fs::copy(dir.path().join("catalog/db/catalog.json"), dir.path().join("catalog/db/catalog.json~")).unwrap();
    let both = "catalog/db/catalog.json and catalog/db/catalog.json~";
    fails(&offline(&dir, "/dev/null", "--strict --first-install"), &[both]);
    let mut check = rig::ratline();
    check.current_dir(dir.path());
    assert!(run(check, "check catalog").stdout.contains(both));
}

#[test]
fn a_resource_is_refused_exactly_if_the_api_server_refuses_it() {
    let scene = Scene::on(&Cluster::shared());
    scene.prepare();
    let definitions = ratline::decide::api::definitions().unwrap();
    let extension = |spec: Value| scene.extension_manifest(&scene.name, "db", spec);
    let catalog = |reference: &str, spec: Value| scene.catalog_manifest(&scene.name, reference, spec);
    let with_metadata = |metadata: Value| {
        let mut resource = extension(json!({}));
        rig::merge(&mut resource["metadata"], metadata);
        resource
    };
    let filter = |filter: Value| extension(json!({"source": {"catalog": filter}}));
    let waive = |waiver: Value| extension(json!({"install": {"preflight": {"crdUpgradeSafety": {"waive": [waiver]}}}}));
    let digest = format!("a.io/c@sha256:{}", "1".repeat(64));
    let resources = [
        extension(json!({})),
        extension(json!({"progressDeadlineMinutes": 5})),
        extension(json!({"progressDeadlineMinutes": 10})),
        extension(json!({"progressDeadlineMinutes": 721})),
        extension(json!({"progressDeadlineMinutes": "10"})),
        extension(json!({"install": {}})),
        extension(json!({"install": {"preflight": {}}})),
        extension(json!({"install": {"takeOver": "All"}})),
        extension(json!({"install": {"takeOver": "all"}})),
        extension(json!({"install": {"allowSubjects": [{"kind": "User", "name": "a"}]}})),
        extension(json!({"install": {"allowSubjects": [{"kind": "Robot", "name": "a"}]}})),
        extension(json!({"config": {"configType": "Inline"}})),
        extension(json!({"config": {"configType": "Inline", "inline": {}}})),
        extension(json!({"config": {"configType": "Inline", "inline": {"any": [1]}}})),
        extension(json!({"namespace": "A"})),
        extension(json!({"namespace": null})),
        extension(json!({"paused": "yes"})),
        extension(json!({"serviceAccount": {"name": ""}})),
        extension(json!({"source": {"catalog": null}})),
        extension(json!({"upgrade": {"settleSeconds": -1}})),
        extension(json!({"upgrade": {"approvedVersion": "1.2"}})),
        extension(json!({"upgrade": {"approvedVersion": "1.2.0-rc.1+2", "operands": []}})),
        extension(json!({"upgrade": {"operands": vec![json!({"kind": "K"}); 65]}})),
        extension(json!({"upgrade": {"windows": [{"schedule": "* * * * *", "durationMinutes": 0}]}})),
        filter(json!({"version": ">=1.2 <2 || ~3.x"})),
        filter(json!({"version": "latest"})),
        filter(json!({"channels": [""]})),
        filter(json!({"channels": [1.0]})),
        filter(json!({"selector": {"matchLabels": {"a": 1}}})),
        filter(json!({"selector": {"matchExpressions": [{"key": "a"}]}})),
        waive(json!({"crd": "a", "path": "b", "version": "1.0.0"})),
        waive(json!({"crd": "a", "path": "b", "version": "1"})),
        with_metadata(json!({"name": "a".repeat(64)})),
        with_metadata(json!({"name": "Db"})),
        with_metadata(json!({"lables": {"a": "b"}})),
        with_metadata(json!({"labels": {"a": "b c"}})),
        with_metadata(json!({"labels": {"a.io/b": ""}, "annotations": {"A.io/b": "b c"}})),
        catalog("a.io/c:1", json!({"priority": -1})),
        catalog("a.io/c", json!({})),
        catalog("a.io/c:1", json!({"priority": 3_000_000_000_u64})),
        catalog(&digest, json!({})),
        catalog(&digest, json!({"source": {"image": {"pollIntervalMinutes": 5}}})),
    ];
    for resource in resources {
        let kind = rig::text(&resource["kind"]);
        let path = scene.path(&kind, "").unwrap() + "?dryRun=All&fieldValidation=Strict";
        let theirs = scene.request(reqwest::Method::POST, &path, Some(("application/json", &resource)));
        let crd = definitions.iter().find(|crd| crd["spec"]["names"]["kind"] == kind).unwrap();
        let ours = ratline::decide::api::violations(crd, &resource);
        assert_eq!(ours.is_empty(), theirs.is_ok(), "{resource}\n{ours:?}\n{theirs:?}");
    }
}

#[test]
fn the_cluster_beats_a_stale_status_and_a_namespace_in_the_files_counts() {
    let scene = Scene::shared();
    let other = scene.named("other");
    scene.publish([scene.chain(&["1.0.0", "1.1.0", "1.2.0"]), vec![Bundle::sample(&other, "1.0.0")]].concat());
    scene.install_at("1.0.0");
    let mut stale = scene.extension_manifest(&scene.name, &scene.name, json!({}));
    stale["status"] = json!({"install": {"bundle": {"name": format!("{}.v1.2.0", scene.name), "version": "1.2.0"}}});
    let planned = plan(&scene, &format!("-f {} --strict -o json", save(&scene, &[stale])));
    assert_eq!(items(&planned.json()["steps"]).len(), 2);

    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": other}});
    let documents = [scene.extension_manifest(&other, &other, json!({"namespace": other})), namespace];
    fails(&plan(&scene, &format!("-f {} --strict", save(&scene, &documents[..1]))), &["does not exist"]);
    let passed = plan(&scene, &format!("-f {} --strict", save(&scene, &documents)));
    assert_eq!(passed.code, 0, "{}", passed.stderr);
}

#[test]
fn a_catalogs_control_characters_are_escaped_in_every_format() {
    let dir = workspace();
    let odd = "a\u{1b}\u{7f}\u{9b}\u{202e}b";
    let bundles = [Bundle::sample("db", "1.0.0").deprecated(odd)];
    rig::write_files(&dir.path().join("catalog"), &Catalog::from(bundles).files("example.com"));
    for format in ["json", "yaml"] {
        let printed = offline(&dir, "/dev/null", &format!("--first-install -o {format}")).stdout;
        assert!(printed.chars().all(|c| c == '\n' || (' '..='~').contains(&c)), "{printed:?}");
        assert_eq!(serde_yaml::from_str::<Value>(&printed).unwrap()["steps"][0]["deprecated"], odd);
    }
    let way_out = ratline::decide::api::WayOut::of_filter(odd, json!({"channels": [odd]}));
    assert!((way_out.to + &way_out.patch).chars().all(|c| (' '..='~').contains(&c)));
}

#[test]
fn an_exported_namespace_is_marked_against_pruning() {
    let dir = workspace();
    let mut command = rig::ratline();
    command.current_dir(dir.path());
    let exported = run(command, "install db -n db --export --catalog catalog -o json").json();
    let marks = &exported["items"][0]["metadata"]["annotations"];
    assert_eq!(marks["argocd.argoproj.io/sync-options"], "Prune=false,Delete=false");
    assert_eq!(marks["kustomize.toolkit.fluxcd.io/prune"], "disabled");
}
