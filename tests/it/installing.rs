//! `ratline install`.

use std::process::{Command, Output};

use serde_json::{Value, json};

use crate::rig::{self, Bundle, Catalog, Extension, Scene};

fn requires(bundle: Bundle, package: &str, range: &str) -> Bundle {
    bundle.property("olm.package.required", json!({"packageName": package, "versionRange": range}))
}

fn widget(package: &str) -> Value {
    json!({"group": format!("{package}.example.com"), "version": "v1", "kind": "Widget"})
}

fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

fn export(catalog: &std::path::Path, package: &str) -> Command {
    let mut command = rig::ratline();
    command.args(["install", package, "-n", "ops", "--export", "-o", "json", "--catalog"]).arg(catalog);
    command
}

#[test]
fn export_needs_no_cluster_and_writes_channels_and_only_the_ranges_that_are_needed() {
    let app = requires(Bundle::sample("app", "1.0.0"), "lib", "<2.0.0").property("olm.gvk.required", widget("db"));
    let app = app.property("olm.gvk.required", json!({"group": "apps", "version": "v1", "kind": "Deployment"}));
    let db = |version| Bundle::sample("db", version).property("olm.gvk", widget("db"));
    let lost = requires(Bundle::sample("lost", "1.0.0"), "app", ">=2.0.0");
    let bundles = [app, db("1.0.0"), db("2.0.0").channels(&["beta"]), lost];
    let dir = tempfile::tempdir().unwrap();
    let catalog = Catalog::from(bundles.into_iter().chain(Bundle::chain("lib", &["1.0.0", "2.0.0"])));
    rig::write_files(dir.path(), &catalog.files("example.com"));

    let list: Value = serde_json::from_str(&rig::output(&mut export(dir.path(), "app"))).unwrap();
    let (namespace, extensions) = rig::items(&list["items"]).split_first().unwrap();
    assert_eq!([&namespace["kind"], &namespace["metadata"]["name"]], ["Namespace", "ops"]);
    assert_eq!(
        json!(Vec::from_iter(extensions.iter().map(|extension| &extension["spec"]["source"]["catalog"]))),
        json!([
            {"packageName": "lib", "channels": ["stable"], "version": "<2.0.0"},
            {"packageName": "db", "channels": ["stable"]},
            {"packageName": "app", "channels": ["stable"]},
        ])
    );

    let refused = export(dir.path(), "lost").output().unwrap();
    assert_eq!((refused.status.code(), refused.stdout.len()), (Some(1), 0));
    assert!(stderr(&refused).contains("lost 1.0.0 requires package app >=2.0.0\n    the catalogs have only 1.0.0"));
}

#[test]
fn it_installs_what_the_catalog_and_the_bundles_files_require_and_then_has_nothing_to_do() {
    // The extensions select all catalogs, and the shared cluster has broken ones.
    let scene = Scene::private();
    let [app, lib, base, namespace] = ["app", "lib", "base", "new"].map(|suffix| scene.named(suffix));
    let dependencies = json!({"dependencies": [{"type": "olm.gvk", "value": widget(&base)}]});
    let bundles = [
        requires(Bundle::sample(&app, "1.0.0"), &lib, "<2.0.0"),
        Bundle::sample(&lib, "1.0.0").file("metadata/dependencies.yaml", dependencies.to_string()),
        Bundle::sample(&lib, "2.0.0").replaces("1.0.0"),
        Bundle::sample(&base, "1.0.0").property("olm.gvk", widget(&base)),
        requires(Bundle::sample(&scene.name, "1.0.0"), &lib, ">=2.0.0"),
        requires(Bundle::sample("lost", "1.0.0"), "nowhere", ">=1.0.0").property("olm.gvk.required", widget("none")),
        requires(Bundle::sample("early", "1.0.0"), "late", ">=1.0.0"),
        Bundle::sample("late", "1.0.0"),
    ];
    scene.publish(bundles);
    let registry = &scene.registry_proxy.address;
    let install = |package: &str| {
        scene.ratline().args(["install", package, "-n", &namespace, "--plain-http", registry]).output().unwrap()
    };

    let first = install(&app);
    assert!(first.status.success() && stderr(&first).contains(&format!("ready: {app} 1.0.0")), "{}", stderr(&first));
    assert!(scene.exists("Namespace", &namespace));
    let extensions = [&app, &lib, &base].map(|name| Extension::follow(&scene.cluster, name));
    assert!(extensions.iter().all(|extension| extension.installed().as_deref() == Some("1.0.0")));

    let again = install(&app);
    assert!(again.status.success() && again.stdout.is_empty(), "{}", stderr(&again));
    let refused = install(&scene.name);
    assert!(stderr(&refused).contains(&format!("extension {lib} has 1.0.0")), "{}", stderr(&refused));
    assert!(!refused.status.success() && !scene.exists("ClusterExtension", &scene.name));

    // Extensions that were applied by hand say what they lack, and their line adds it.
    scene
        .install(json!({}))
        .says("Progressing", &format!("({lib} 1.0.0 is installed, and a catalog has it in that range)"));
    let lost =
        scene.install_as("lost", "lost", json!({})).says("Progressing", "nowhere is not installed, and no catalog has");
    assert!(lost.message.contains("no catalog has a provider of Widget"), "{}", lost.message);
    let early = scene.install_as("mine", "early", json!({"namespace": namespace}));
    let message = early.says("Progressing", &format!("`ratline install early -n {namespace}`")).message;
    let mut plan = scene.ratline();
    let plan = plan.args(["plan", "-e", "mine", "--strict", "--plain-http", registry]).output().unwrap();
    assert!(String::from_utf8_lossy(&[plan.stdout, plan.stderr].concat()).contains(&message));
    assert_eq!(String::from_utf8_lossy(&install("early").stdout), "created ClusterExtension late\n");
    early.reaches("1.0.0");
}

mod corpus {
    use ratline::decide::base::limits::Limits;
    use ratline::registry::catalog::Catalog;

    use super::*;
    use crate::rig::corpus;

    #[test]
    fn every_package_with_requirements_is_solved_or_lacks_what_its_catalog_lacks() {
        let mut outcomes = Vec::new();
        // The other catalogs declare no requirement.
        for name in ["community-v4.16", "community-v4.18", "community-v4.21", "okderators"] {
            let dir = corpus::dir("catalogs").join(name);
            let catalog = Catalog::from_dir(&dir, &Limits::DEFAULT).unwrap();
            let packages = Vec::from_iter(catalog.packages().map(|name| catalog.package(name).unwrap().unwrap()));
            for package in packages.iter().filter(|it| it.bundles.iter().any(|bundle| !bundle.requires.is_empty())) {
                let output = export(&dir, &package.name).output().unwrap();
                let said = stderr(&output);
                outcomes.push(match said.split_once(" requires API ").filter(|_| !output.status.success()) {
                    Some((_, rest)) => {
                        let api = rest.lines().next().unwrap();
                        let mut provided = packages.iter().flat_map(|it| &it.bundles).flat_map(|it| &it.provides);
                        assert!(!provided.any(|provided| provided.to_string() == api), "{said}");
                        format!("{} lacks {api}", package.name)
                    }
                    None => {
                        let list: Value = serde_json::from_slice(&output.stdout).expect(&said);
                        let names = rig::items(&list["items"])[1..].iter().map(|it| rig::text(&it["metadata"]["name"]));
                        Vec::from_iter(names).join(" ")
                    }
                });
            }
        }
        let shipwright = "shipwright-operator lacks cert-manager.io/v1 Certificate";
        let rabbitmq = "rabbitmq-messaging-topology-operator lacks rabbitmq.com/v1beta1 RabbitmqCluster";
        let odf = "csi-addons noobaa-operator ocs-operator odf-operator";
        assert_eq!(outcomes, [shipwright, rabbitmq, shipwright, rabbitmq, odf]);
    }
}
