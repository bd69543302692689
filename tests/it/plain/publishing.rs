//! `ratline publish`, on a real registry.

use std::io::Write;
use std::process::Stdio;

use serde_json::{Value, json};

use super::{object, placed, publish, release, serve};
use crate::planning::{run, save};
use crate::rig::{self, Cluster, Fault, Scene, items, text};

/// The catalog's documents, as crane exports them from `latest`.
fn catalog(scene: &Scene) -> Vec<Value> {
    let image = format!("{}/{}/catalog:latest", scene.registry.address, scene.name);
    let lines = rig::output(scene.tool("bash").args(["-c", r#"crane export --insecure "$0" - | tar -xO"#, &image]));
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn check(scene: &Scene) {
    let line =
        format!("check --strict {}/catalog:latest --plain-http {}", scene.image_prefix(), scene.registry_proxy.address);
    let ran = run(rig::ratline(), &line);
    assert_eq!(ran.code, 0, "{}{}", ran.stdout, ran.stderr);
}

#[test]
fn the_entry_lists_apis_and_images_and_what_is_left_out_is_named() {
    let scene = Scene::on(&Cluster::shared());
    let hook = |name: &str, events: &str| {
        object("v1", "ConfigMap", name, json!({"metadata": {"annotations": {"helm.sh/hook": events}}}))
    };
    let mut objects = placed(scene.bundle("1.0.0").manifests(), &["Deployment"], "home");
    objects.extend([
        object("v1", "Namespace", "home", json!({})),
        object("cert-manager.io/v1", "Issuer", "own", json!({})),
        object(
            "monitoring.coreos.com/v1",
            "PrometheusRule",
            "alerts",
            json!({"spec": {"summary": "{{ $labels.pod }} is down"}}),
        ),
        hook("tests", "test"),
        hook("cleans", "pre-delete,post-rollback"),
        hook("migrates", "pre-upgrade, pre-rollback"),
    ]);
    let flags = format!("-f {} --package {} --version v1.0.0", save(&scene, &objects), scene.name);
    assert!(publish(&scene, &format!("{flags} --dry-run")).stdout.contains("would be added"));
    assert!(scene.pulls().iter().all(|request| !request.is_write()));

    let ran = publish(&scene, &flags);
    let left_out =
        Vec::from_iter(ran.stderr.lines().filter_map(|line| line.split_once("left out ")?.1.split(',').next()));
    assert_eq!(left_out, ["ConfigMap tests", "ConfigMap cleans", "Namespace home"], "{}", ran.stderr);
    let bundle = catalog(&scene).pop().unwrap();
    let kinds = |property: &str| {
        let listed = items(&bundle["properties"]).iter().filter(|it| it["type"] == property);
        Vec::from_iter(listed.map(|it| text(&it["value"]["kind"])))
    };
    assert_eq!([kinds("olm.gvk"), kinds("olm.gvk.required")], [["Widget"], ["Issuer"]]);
    assert_eq!(bundle["relatedImages"][0]["image"], format!("example.com/{}:1.0.0", scene.name));
    assert!(text(&bundle["image"]).contains("@sha256:"));
    check(&scene);
    assert!(publish(&scene, &flags).stdout.contains("is already in"));
}

/// The digest stands here, so that it is known to be the same on every machine that runs this.
#[test]
fn the_same_manifests_give_the_same_digest_however_they_are_saved() {
    let scene = Scene::on(&Cluster::shared());
    let clean = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndata: {x: '1', z: b}\n---\nkind: ServiceAccount\napiVersion: v1\nmetadata: {name: a}\n";
    let saved = "\u{feff}# Source: chart\r\n---\r\napiVersion: v1\r\nkind: ServiceAccount\r\nmetadata:\r\n  name: a\r\n---\r\n---\r\n\
                 data:\r\n  z: b\r\n  x: \"1\"\r\nmetadata: {name: a}\r\nkind: ConfigMap\r\napiVersion: v1\r\n";
    for manifests in [clean, saved] {
        let mut command = rig::ratline();
        command.args(["publish", "-f", "-", "--package", "db", "--version", "1.0.0", "-o", "json"]);
        command.args(["--to", &scene.image_prefix(), "--plain-http", &scene.registry_proxy.address]);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(manifests.as_bytes()).unwrap();
        let report: Value = serde_json::from_slice(&child.wait_with_output().unwrap().stdout).unwrap();
        assert_eq!(
            text(&report["image"]).split_once('@').unwrap().1,
            "sha256:9c022ffd1446c312ef0aff242529b8daac71fd47599e5aa9a67f2483d53db267"
        );
    }
}

#[test]
fn bad_input_and_a_refused_push_leave_the_catalog_as_it_was() {
    let scene = Scene::on(&Cluster::shared());
    let good = scene.bundle("1.0.0").manifests();
    release(&scene, "1.0.0", &good);
    let before = catalog(&scene);
    let with = |more: &[Value]| save(&scene, &[&good[..], more].concat());
    let raw = |content: &str| {
        let file = save(&scene, &[]);
        std::fs::write(&file, content).unwrap();
        file
    };
    let workload =
        |namespace: &str| object("apps/v1", "DaemonSet", "agent", json!({"metadata": {"namespace": namespace}}));
    let secret = with(&[object("v1", "Secret", "keys", json!({"stringData": {"key": "hunter2"}}))]);
    let refuses = |file: &str, version: &str, cause: &str| {
        let ran = publish(&scene, &format!("-f {file} --package {} --version {version}", scene.name));
        assert!(
            ran.code == 1 && ran.stderr.contains(cause) && !ran.stderr.contains("hunter2"),
            "{cause}: {}",
            ran.stderr
        );
        assert_eq!(catalog(&scene), before, "{cause}");
    };
    for (file, cause) in [
        (raw("# nothing\n---\n"), "there are no objects"),
        (raw("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {{ .Release.Name }}\n"), "Line 4 has {{ }}"),
        (raw("{{- if .Values.on }}\napiVersion: v1\nkind: ConfigMap\n{{- end }}\n"), "has {{ }}"),
        (
            with(&[object("v1", "ConfigMap", "a", json!({"data": {"a": "{{ .Values.a }}"}}))]),
            "ConfigMap a still has the template",
        ),
        (with(&good[1..2]), "duplicate ServiceAccount"),
        (with(&[workload("a"), workload("b")]), "DaemonSet a/agent and DaemonSet b/agent are in different namespaces"),
        (with(&[json!({"kind": "ConfigMap", "metadata": {"name": "a"}})]), "has no apiVersion"),
        (secret.clone(), "--allow-secret keys"),
    ] {
        refuses(&file, "1.1.0", cause);
    }
    refuses(&with(&[workload("a")]), "1.0.0", "exists with other content");
    for repository in ["-bundle/", "/catalog/"] {
        scene.disturb_registry(move |it| {
            if it.is_write() && it.path.contains(repository) { Fault::Status(403) } else { Fault::None }
        });
        refuses(&with(&[]), "1.1.0", "the push was refused");
        scene.registry_up();
    }
    assert_eq!(
        publish(&scene, &format!("-f {secret} --package {} --version 1.1.0 --allow-secret keys", scene.name)).code,
        0
    );
}

#[test]
fn publishers_at_once_lose_no_entry() {
    let scene = Scene::on(&Cluster::shared());
    let file = save(&scene, &[object("v1", "ConfigMap", "a", json!({}))]);
    let wanted = Vec::from_iter(
        ["a", "b"].iter().flat_map(|package| (0..3).map(move |minor| (package, format!("1.{minor}.0")))),
    );
    let succeeded = std::thread::scope(|scope| {
        let runs = Vec::from_iter(wanted.iter().map(|(package, version)| {
            let flags = format!("-f {file} --package {package} --version {version}");
            (
                format!("{package}.v{version}"),
                scope.spawn({
                    let scene = &scene;
                    move || publish(scene, &flags)
                }),
            )
        }));
        let ended = runs.into_iter().map(|(name, run)| (name, run.join().unwrap()));
        Vec::from_iter(ended.filter(|(_, ran)| !ran.stderr.contains("try again")).map(|(name, ran)| {
            assert_eq!(ran.code, 0, "{}", ran.stderr);
            name
        }))
    });
    let catalog = catalog(&scene);
    assert!(
        succeeded.len() > 1 && succeeded.iter().all(|name| catalog.iter().any(|it| it["name"] == **name)),
        "{succeeded:?}"
    );
    check(&scene);
}

#[test]
fn an_ordinary_bundle_is_published_from_its_folder() {
    let scene = Scene::shared();
    let folder = scene.dir.join(scene.named("bundle"));
    let mut report = Value::Null;
    for version in ["1.0.0", "1.1.0"] {
        rig::write_files(&folder, &scene.bundle(version).files());
        let flags = format!("--bundle {} --package {} -o json --version", folder.display(), scene.name);
        assert!(publish(&scene, &format!("{flags} 2.0.0")).stderr.contains(&format!("holds version {version}")));
        report = publish(&scene, &format!("{flags} {version}")).json();
    }
    check(&scene);
    serve(&scene, &report);
    let extension = scene.install_at("1.0.0");
    extension.pin("1.1.0");
    extension.reaches("1.1.0");
}
