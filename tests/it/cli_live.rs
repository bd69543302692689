//! The command line against a cluster, its catalogs and its extensions.

use serde_json::{Value, json};

use crate::rig::{self, Bundle, Scene, output};

fn ratline(scene: &Scene, line: &str) -> String {
    let mut command = scene.ratline();
    command.args(line.split(' '));
    if !line.starts_with("status") {
        command.args(["--plain-http", &scene.registry_proxy.address]);
    }
    output(&mut command)
}

fn json_of(scene: &Scene, line: &str) -> Value {
    serde_json::from_str(&ratline(scene, &format!("{line} -o json"))).unwrap()
}

#[test]
fn a_plan_for_an_extension_judges_crds_by_its_live_objects() {
    let scene = Scene::shared();
    let without_colour = json!({"size": {"type": "integer"}});
    let last = scene.bundle("1.2.0").replaces("1.1.0").spec_schema(without_colour);
    scene.publish(scene.chain(&["1.0.0", "1.1.0"]).into_iter().chain([last]));
    let extension = scene.install_at("1.0.0");
    let name = &scene.name;
    assert_eq!(json_of(&scene, &format!("plan -e {name}")), json!({"steps": []}));
    assert!(ratline(&scene, &format!("graph {name} -e {name}")).contains("@ 1.0.0 (installed)"));

    let finding =
        || json_of(&scene, &format!("plan -e {name} --version 1.2.0 --diff"))["steps"][1]["crdFindings"][0].take();
    assert_eq!(finding()["effect"], "allowed");
    scene.widget("v1", "painted", json!({"colour": "red"}));
    let finding = finding();
    assert_eq!((&finding["effect"], &finding["object"]), (&json!("refused"), &json!(scene.within("painted"))));
    assert_eq!(extension.history(), ["1.0.0"]);
}

#[test]
fn the_edit_that_status_gives_frees_the_extension() {
    let scene = Scene::shared();
    scene.publish(scene.chain(&["1.0.0", "1.1.0"]));
    let extension = scene.install_at("1.0.0");
    let status = || json_of(&scene, &format!("status {}", scene.name));
    assert_eq!(status()["stuck"], Value::Null);

    extension
        .edit(json!({"paused": true, "upgrade": {"approval": "Manual"}, "source": {"catalog": {"version": null}}}));
    for (kind, state) in [("Progressing", "False/Paused"), ("Progressing", "True/Succeeded")] {
        extension.shows(kind, state);
        extension.shows("UpgradeAvailable", "True/AwaitingApproval");
        let listing = ratline(&scene, "status");
        let command = listing.lines().find(|line| line.contains(&format!("patch clusterextension {} ", scene.name)));
        output(scene.tool("bash").args(["-c", command.expect(&listing)]));
    }
    extension.reaches("1.1.0");
    let history: Vec<_> = rig::items(&status()["history"]).iter().map(|step| rig::text(&step["version"])).collect();
    assert_eq!(history, ["1.0.0", "1.1.0"]);

    extension.pin("9.0.0");
    extension.shows("Progressing", "True/Retrying");
    assert!(rig::text(&status()["stuck"]["why"]).contains("the versions to choose from are 1.1.0, 1.0.0"));
}

#[test]
fn it_works_as_a_kubectl_plugin_and_obeys_the_context() {
    let cluster = rig::Cluster::shared();
    cluster.prepare();
    let folder = tempfile::tempdir().unwrap();
    let binary = std::fs::canonicalize(rig::ratline().get_program()).unwrap();
    std::os::unix::fs::symlink(binary, folder.path().join("kubectl-ratline")).unwrap();
    let kubectl = |line: &str| {
        let script = format!("PATH=$PATH:{} kubectl ratline {line} 2>&1", folder.path().display());
        String::from_utf8(cluster.tool("bash").args(["-c", &script]).output().unwrap().stdout).unwrap()
    };
    let context = cluster.kubectl(&["config", "current-context"]);
    assert!(kubectl("plan --help").contains("Usage: kubectl ratline plan"));
    assert!(kubectl(&format!("status --context {}", context.trim())).contains("INSTALLED"));
    assert!(kubectl("status --context absent").contains("absent"));
}

mod corpus {
    use super::*;

    /// The example in the docs, but for the times.
    #[test]
    fn status_shows_a_real_operator_as_the_docs_do() {
        let scene = Scene::private();
        let real =
            |version: &str| Bundle::from_dir(&rig::corpus::dir("argocd-operator").join(version)).channels(&["alpha"]);
        scene.publish(["0.1.0", "0.2.0", "0.2.1"].map(real));
        scene.create_namespace("argocd");
        let spec = json!({"namespace": "argocd", "source": {"catalog": {"version": "0.1.0"}}});
        let extension = scene.install_as("argocd", "argocd-operator", spec);
        extension.reaches("0.1.0");
        extension.edit(json!({"upgrade": {"approval": "Manual", "approvedVersion": "0.2.0"}, "source": {"catalog": {"version": null}}}));
        extension.reaches("0.2.0");
        extension.shows("UpgradeAvailable", "True/AwaitingApproval");

        let shown = rig::documented("cli.md", "ratline status argocd");
        let times = regex::Regex::new(r"\S+T\S+Z|\d+s +sha256:\S+").unwrap();
        let printed = ratline(&scene, "status argocd");
        assert_eq!(times.replace_all(&printed, ""), times.replace_all(&shown, ""), "{printed}");

        // With no --catalog, the cluster's catalogs are read, and its extension is found.
        assert!(ratline(&scene, "search argo").contains("0.2.1"));
        assert!(ratline(&scene, "graph argocd-operator").contains("@ 0.2.0 (installed)"));
    }
}
